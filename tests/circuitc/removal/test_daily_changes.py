"""Updates, remembered requests, ids that look alike, and bringing removals over to a backup."""

import json
import shutil

import numpy as np
import pytest
from removal_reference import blobs, residual
from scipy import sparse

from circuitc import CircuitError
from circuitc.removal import CertifiedLogisticRegression, ModelStore
from circuitc.removal.solving import rows as rows_module
from circuitc.removal.store import ledger, pseudonyms, records
from circuitc.removal.store import store as store_module

X, Y = blobs(rows=60, width=4)
IDS = [str(1000 + row // 2) for row in range(60)]
HASHING = [{}, {"hash_ids": True}]


@pytest.fixture(params=HASHING, ids=str)
def store(request, tmp_path):
    with ModelStore.create(tmp_path / "s", X, Y, IDS, **request.param) as made:
        yield made


@pytest.mark.parametrize(
    "spelling",
    [
        "1005.0",
        1005.0,
        "01005",
        " 1005",
        "+1005",
        "１００５",
        "1005,0",
        "1,005",
        "1 005,00",
        "1.005e+03",
        "'1005",
    ],
)
def test_a_removed_person_does_not_come_back_under_another_spelling(store, spelling):
    store.remove(1005)
    for request in (store.add, store.update):
        with pytest.raises(CircuitError, match="was removed"):
            request(X[:1], Y[:1], [spelling])
    receipt = store.add(X[:2], Y[:2], [spelling, "new"], skip_removed=True)
    assert (receipt.skipped, receipt.added) == ((str(spelling),), ("new",))
    with pytest.raises(CircuitError, match="which was, looks alike"):
        store.receipt_for(spelling)
    assert store.receipt_for(1005)["caveats"] == []
    store.add(X[:1], Y[:1], [spelling], allow_removed=True)
    with pytest.warns(UserWarning, match="remains"):
        assert "may be the same person" in store.receipt_for(1005)["caveats"][0]


def test_other_numbers_are_other_people(store):
    store.remove(1005)
    others = ["10,05", "1005,5", "1.005e2", "1005e0", "100,5", "1,005.5"]
    assert store.add(X[:6], Y[:6], others).added_rows == 6


def test_an_id_that_has_lost_digits_is_never_taken_in(store, tmp_path):
    for request in (
        lambda: store.add(X[:1], Y[:1], ["3.90E+16"]),
        lambda: store.remove("3.90E+16", remember=True),
        lambda: ModelStore.create(tmp_path / "new", X, Y, [*IDS[1:], "3.90E+16"]),
        lambda: store.add(X[:1], Y[:1], np.array([123456789], np.float32)),
    ):
        with pytest.raises(CircuitError, match="digits"):
            request()


def test_hashes_of_the_first_rule_are_still_found_and_replayed(tmp_path, monkeypatch):
    key, ids = b"sixteen good bytes", [f"{id_},0" for id_ in IDS]
    ModelStore.create(tmp_path / "new", X, Y, ids, id_key=key).close()
    former = {"check": pseudonyms.new_hashing(key)["check"]}
    monkeypatch.setattr(store_module, "new_hashing", lambda key: former)
    with ModelStore.create(tmp_path / "old", X, Y, ids, id_key=key) as old:
        old.remove("1005,0")
        # What the release 447fe0f stored for this id.
        assert old.receipts()[-1]["ids"] == ["03cc85fdb7f916d8-1d3220601572efba267ced52aaf3fd7e"]
    with ModelStore(tmp_path / "new", id_key=key) as new:
        assert new.replay(tmp_path / "old").rows == 2 and new.receipt_for("1005,0")


@pytest.mark.parametrize("count", [1, 3])
def test_a_skipped_row_uses_up_its_number(tmp_path, count):
    with ModelStore.create(tmp_path / "s", X, Y) as store:
        store.remove(59 + count, remember=True)
        assert store.add(X[:count], Y[:count], skip_removed=True).skipped == (str(59 + count),)
        assert store.add(X[:1], Y[:1]).added == (str(60 + count),)
        store.update(X[:2], Y[:2], [0, 0])
    with ModelStore(tmp_path / "s") as store:
        assert store.add(X[:1], Y[:1]).added == (str(61 + count),) and store.verify().ok


def test_an_estimator_keeps_the_same_rule():
    model = CertifiedLogisticRegression().fit(X, Y, IDS)
    model.remove("1005")
    with pytest.raises(CircuitError, match=r"'1005.0' was removed \(as '1005'\)"):
        model.add(X[:1], Y[:1], ["1005.0"])
    with pytest.raises(CircuitError, match="too large to keep all its digits"):
        model.add(X[:1], Y[:1], [3.9e16])


@pytest.mark.parametrize("options", HASHING, ids=str)
def test_fit_and_add_name_ids_that_may_be_one_person(tmp_path, options):
    with pytest.warns(UserWarning, match="'1000' and '1000.0' may be one person"):
        store = ModelStore.create(tmp_path / "s", X, Y, [*IDS[:-1], "1000.0"], **options)
    with store, pytest.warns(UserWarning, match="'01001' may be one person"):
        store.add(X[:1], Y[:1], ["01001"])


def test_skipping_every_row_changes_nothing(store):
    store.remove("1005")
    before = store.status()
    assert store.add(X[:1], Y[:1], ["1005"], skip_removed=True).added_rows == 0 and store.status() == before


def test_a_request_is_remembered_until_its_rows_come(store):
    released = store.release().coef
    assert store.remove("early", remember=True).remembered == ("early",)
    assert (store.release().coef == released).all() and not store.status()["erasure_owed"]
    with pytest.raises(CircuitError, match="looks alike"):
        store.remove("1005.0", remember=True)
    with ModelStore(store._database.path) as again:
        assert "is remembered" in again.receipt_for("early")["statement"]
        assert again.add(X[:2], Y[:2], ["Early", "late"], skip_removed=True).skipped == ("Early",)
        assert again.verify().ok


@pytest.mark.parametrize("erase", [False, True])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    "options", [{"ridge": 2.0}, {"accounting": "paper", "sigma": 30.0, "lam": 0.1}], ids=str
)
def test_an_update_replaces_rows_and_is_no_deletion_request(tmp_path, layout, options, erase):
    with ModelStore.create(tmp_path / "s", layout(X), Y, IDS, **options) as store:
        with pytest.raises(CircuitError, match="no remaining row has the id 'new'"):
            store.update(-X[:2], Y[:2], ["1001", "new"])
        receipt = store.update(-X[:2], Y[:2], ["1001", "new"], add_new=True, erase=erase)
        assert (receipt.replaced_rows, receipt.added_rows, receipt.ids, receipt.total_rows) == (2, 2, (), 0)
        now = store.status()
        assert (now["rows"], now["removed_ids"], now["erasure_owed"]) == (60, 0, not erase)
        assert store.verify().ok and X[2, 0].tobytes() not in (tmp_path / "s").read_bytes()
        if "ridge" in options:
            rows, signs = np.r_[X[:2], X[4:], -X[:2]], 2 * np.r_[Y[:2], Y[4:], Y[:2]] - 1
            working = ledger.state(store._database, 4).working
            assert residual("logistic", working, rows, signs, 1e-3 + 2 / 60) <= receipt.spent
        with pytest.raises(CircuitError, match="has not been removed"):
            store.receipt_for("1001")
        assert store.remove("1001").rows == 1 and store.verify().ok


def test_an_update_may_not_lose_a_class_but_may_replace_its_last_row(tmp_path):
    with ModelStore.create(tmp_path / "s", X, np.r_[2, Y[1:]]) as store:
        with pytest.raises(CircuitError, match="last row of class '2'"):
            store.update(X[:1], [0], [0])
        assert store.update(X[5:6], [2], [0]).replaced_rows == 1 and store.verify().ok


@pytest.mark.parametrize("saved", [False, True])
def test_a_restored_backup_catches_up(store, tmp_path, saved):
    store.remove("1001", erase=True)
    backup, source = shutil.copy(tmp_path / "s", tmp_path / "backup"), tmp_path / "s"
    store.add(X[:1], Y[:1], ["later"])
    store.remove(["1002", "1003", "later", "early"], remember=True)
    store.add(X[:1], Y[:1], ["1003"], allow_removed=True)
    if saved:
        (source := tmp_path / "receipts.json").write_text(json.dumps(store.receipts()), "utf-16")
    with ModelStore(backup) as restored:
        with pytest.warns(UserWarning, match="2 later requests added"):
            assert restored.replay(source, dry_run=True).rows == 4 and "1002" in restored
            receipt = restored.replay(source)
        assert (receipt.rows, len(receipt.remembered), restored.status()["erasure_owed"]) == (4, 2, False)
        assert restored.receipt_for("later") and restored.verify().ok
        restored.add(X[:1], Y[:1], ["1003"], allow_removed=True)
        assert restored.replay(source).rows == 0 and "1003" in restored


def test_replay_between_fits_needs_ids_that_can_be_matched(tmp_path):
    for name, ids, options in [("a", IDS, {}), ("b", IDS, {"hash_ids": True}), ("c", None, {})]:
        with ModelStore.create(tmp_path / name, X, Y, ids, **options) as store:
            store.remove("1001" if name == "a" else "1002" if ids else 3)
            (tmp_path / f"{name}.json").write_text(json.dumps(store.receipts()))
    with ModelStore(tmp_path / "b") as hashed:
        assert hashed.replay(tmp_path / "a").rows == 2 and "1001" not in hashed
    (tmp_path / "cut.json").write_text((tmp_path / "a.json").read_text().replace('"1001"', '"1009"'))
    faults = {
        "b": "another key",
        "c": "row numbers",
        "b.json": "another fit",
        "cut.json": "breaks at number 2",
    }
    with ModelStore(tmp_path / "a") as plain:
        for source, message in faults.items():
            with pytest.raises(CircuitError, match=message):
                plain.replay(tmp_path / source)


@pytest.mark.parametrize("multi_class", ["ovr", "multinomial"])
def test_many_blocks_and_a_sampled_hessian_end_as_a_fresh_fit_does(tmp_path, monkeypatch, multi_class):
    monkeypatch.setattr(records, "_BLOCK_ENTRIES", 50)
    monkeypatch.setattr(rows_module, "_SAMPLE_ROWS", 100)
    features, labels = blobs(rows=400, width=8, classes=3)
    features = sparse.csr_array(features * (np.abs(features) > 0.1))
    ids, options = np.arange(400) % 390, {"multi_class": multi_class, "fit_intercept": True}
    with ModelStore.create(tmp_path / "a", features[:350], labels[:350], ids[:350], **options) as store:
        assert store._contents.model().rows.stride == 3
        for row in range(350, 400):
            store.add(features[[row]], labels[[row]], ids[[row]])
            store.remove(ids[row - 335])
        assert store.verify().ok
    kept = ~np.isin(ids, ids[15:65])
    ModelStore.create(tmp_path / "b", features[kept], labels[kept], ids[kept], **options).close()
    with ModelStore(tmp_path / "a") as first, ModelStore(tmp_path / "b") as second:
        blocks = [store._database.column("SELECT data FROM blocks") for store in (first, second)]
    assert blocks[0] == blocks[1] and len(blocks[0]) > 20
