"""What a store's file tells of a removed row, and of who asked."""

import json
import shutil
import warnings

import numpy as np
import pytest
from removal_reference import blobs
from scipy import sparse

from circuitc import CircuitError
from circuitc.removal import ModelStore
from circuitc.removal.store import ledger

X, Y = blobs(rows=90, width=6, classes=3)
NAMES = [f"person{row // 2}@example.org" for row in range(90)]


def contents(path):
    """All that a store holds, but for its release and its receipts' times, which their hashes cover."""
    with ModelStore(path) as store:
        database = store._database
        tables = [database.execute(f"SELECT * FROM {name}").fetchall() for name in ("blocks", "description")]
        receipts = [{**receipt, "time": None, "hash": None} for receipt in store.receipts()]
        working = ledger.state(database, store.description.width).working.tolist()
        return (
            tables,
            receipts,
            working,
            ledger.figures(database)._replace(seal=0),
            store.description,
            path.stat().st_size,
        )


@pytest.mark.parametrize("erase", [False, True])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_the_file_is_the_same_whatever_the_removed_row_was_and_wherever_it_stood(tmp_path, layout, erase):
    rest = np.c_[X, np.zeros((90, 2000))]
    for name, place, row, label in (("a", 3, np.eye(2006)[0], 0), ("b", 80, np.full(2006, 0.03), 2)):
        ids = [*NAMES[:place], "secret", *NAMES[place:]]
        rows, labels = layout(np.insert(rest, place, row, 0)), np.insert(Y, place, label)
        with ModelStore.create(tmp_path / name, rows, labels, ids, random_state=0) as store:
            store.remove("secret", erase=erase)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize("options", [{}, {"accounting": "paper", "sigma": 30.0, "lam": 0.1}], ids=str)
def test_an_open_store_owes_the_erasure_and_says_so_after_a_crash(tmp_path, options):
    with ModelStore.create(tmp_path / "s", X, Y, NAMES, **options) as store:
        assert not store.status()["erasure_owed"]
        store.remove(NAMES[0])
        store.add(X[:1], Y[:1], ["new"])
        released = store.release().coef
        crashed = shutil.copy(tmp_path / "s", tmp_path / "crashed")
        spent = store.status()["spent"]
    with ModelStore(crashed) as store:
        assert store.status()["erasure_owed"] and store.verify().erasure_owed and store.verify().ok
    with ModelStore(crashed) as store:
        assert store.receipt_for(NAMES[0])["erasure_owed"]
        assert store.remove(NAMES[0]).already_removed == (NAMES[0],)
    for path in (tmp_path / "s", crashed):
        assert np.float64(spent).tobytes() not in path.read_bytes()
        with ModelStore(path) as store:
            audit = store.verify()
            assert audit.ok and not audit.erasure_owed and (store.release().coef == released).all()


def test_the_papers_noise_becomes_a_function_of_the_release(tmp_path):
    with ModelStore.create(tmp_path / "s", X, Y, accounting="paper", sigma=30.0, lam=0.1) as store:
        assert not store.remove(0).retrained and store.verify().residual > 1e-8
        store.erase()
        assert store.verify().residual < 1e-10 and store.receipts()[-1]["bounds"] is None
        assert store.remove(1).retrained and store.verify().ok


def test_a_person_is_handed_nothing_of_anyone_else(tmp_path):
    with ModelStore.create(tmp_path / "s", X, Y, NAMES) as store:
        receipt = store.remove([NAMES[0], NAMES[2]])
        handed = store.receipt_for(NAMES[0])
        assert handed == {**receipt.for_owner(NAMES[0]), "erasure_owed": True, "hash": store.status()["hash"]}
        assert list(handed) == [
            "id",
            "time",
            "epsilon",
            "delta",
            "seeded",
            "statement",
            "caveats",
            "erasure_owed",
            "hash",
        ]
        assert NAMES[2] not in json.dumps(handed)
        for ask in (store.receipt_for, receipt.for_owner):
            with pytest.raises(CircuitError, match=r"not (been )?remove"):
                ask(NAMES[4])


@pytest.mark.parametrize("key", [None, b"sixteen good bytes"])
def test_ids_can_be_kept_as_keyed_hashes(tmp_path, key):
    path = tmp_path / "s"
    ModelStore.create(path, X, Y, NAMES, hash_ids=True, id_key=key, negative_rate=0.5).close()
    with ModelStore(path, id_key=key) as store:
        assert store.add(X[:1], Y[:1], ["Person0@example.org"]).added == ("Person0@example.org",)
        with pytest.warns(UserWarning, match="remains"):
            assert store.remove(NAMES[0]).ids == (NAMES[0],)
        with pytest.raises(CircuitError, match="the id 'nobody'"):
            store.remove("nobody")
        with pytest.raises(CircuitError, match=f"'{NAMES[0]}' was removed"):
            store.add(X[:1], Y[:1], [NAMES[0]])
        assert store.receipt_for(NAMES[0])["id"] == NAMES[0] and store.verify().ok
    assert b"example" not in path.read_bytes()
    for wrong in [None, b"sixteen other bytes"] if key else []:
        with ModelStore(path, id_key=wrong) as store, pytest.raises(CircuitError, match="key"):
            store.remove(NAMES[2], skip_unknown=True)


def test_exported_releases_compose(tmp_path):
    with (
        ModelStore.create(tmp_path / "s", X, Y, epsilon=0.5) as store,
        warnings.catch_warnings(action="error"),
    ):
        store.remove(0)
        store.remove(1)
        store.export(tmp_path / "first.json")
        store.rebuild()
        store.export(tmp_path / "again.npz")
        with pytest.raises(OSError):
            store.refit(epsilon=2.0, delta=1e-6) and store.export(tmp_path / "absent" / "second.json")
        assert store.status()["composed_epsilon"] == 0.5
        store.export(tmp_path / "second.json")
        now = store.status()
    assert (now["exported_releases"], now["composed_epsilon"], now["composed_delta"]) == (2, 2.5, 1e-4 + 1e-6)
