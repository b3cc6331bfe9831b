"""What circuitc 0.1.0 stored opens whole, and behaves as it did. write_files.py made the files."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from removal_reference import residual

from circuitc.removal import ModelStore

HERE = Path(__file__).parent
RECORD = json.loads((HERE / "record.json").read_text())
X, Y, TARGET, IDS = (np.array(RECORD[name]) for name in ("X", "y", "target", "ids"))
REMOVED = ["user03", "user11", "user20"]
# These depend on the removed rows, so a store may erase them.
PRIVATE = {"spent", "budget", "noise_scale", "bounds", "retrained", "draws"}


def public(entry, names):
    return {name: entry[name] for name in names if name not in PRIVATE}


def unpickled(name):
    return pickle.loads((HERE / f"{name}.pickle").read_bytes())


@pytest.fixture(params=RECORD["stores"])
def old(request, tmp_path):
    path = Path(shutil.copy(HERE / f"{request.param}.db", tmp_path))
    path.chmod(0o600)
    return path, RECORD["stores"][request.param]


def test_a_store_opens_whole(old):
    path, then = old
    with ModelStore(path) as store:
        assert public(store.status(), then["status"]) == public(then["status"], then["status"])
        assert len(store.receipts()) == len(then["receipts"])
        for receipt, before in zip(store.receipts(), then["receipts"]):
            assert public(receipt, before) == public(before, before)
        assert store.verify().ok
        np.testing.assert_allclose(store.release().scores(X), then["scores"], rtol=1e-12)
        assert store.release().predict(X).tolist() == pytest.approx(then["predictions"])


def test_a_store_goes_on_removing(old):
    path, then = old
    with ModelStore(path) as store:
        receipt = store.remove(["user03", "user04"])
    assert (receipt.ids, receipt.already_removed, receipt.total_rows) == (("user04",), ("user03",), 8)
    with ModelStore(path) as store:
        audit = store.verify()
        assert audit.ok and audit.rows == 52
        assert [entry["ids"] for entry in store.receipts()[:-1]] == [r["ids"] for r in then["receipts"]]


def test_a_store_exports_what_it_did(old, tmp_path):
    path, _ = old
    with ModelStore(path) as store:
        for suffix in ("json", "npz"):
            store.release().save(tmp_path / f"again.{suffix}")
    before, now = (json.loads(p.read_text()) for p in (HERE / f"{path.stem}.json", tmp_path / "again.json"))
    assert {name: now[name] for name in before} == before
    with np.load(HERE / f"{path.stem}.npz") as before, np.load(tmp_path / "again.npz") as now:
        assert all(np.array_equal(before[name], now[name]) for name in before)


@pytest.mark.parametrize("name", RECORD["pickles"])
def test_a_pickle_predicts_as_it_did(name):
    np.testing.assert_allclose(unpickled(name).predict(X), RECORD["pickles"][name], rtol=1e-12)


@pytest.mark.parametrize("name", sorted(set(RECORD["pickles"]) - {"extractor"}))
def test_a_pickle_goes_on_removing(name):
    model = unpickled(name)
    assert model.receipt_.ids == ("user11", "user20") and repr(model)
    receipt = model.remove(["user03", "user04"])
    assert (receipt.ids, receipt.already_removed, receipt.total_rows) == (("user04",), ("user03",), 8)
    assert receipt.spent <= receipt.budget
    kept = ~np.isin(IDS, [*REMOVED, "user04"])
    losses = {
        "sparse": ("logistic", 2 * (Y % 2) - 1),
        "classifier": ("logistic", np.where(Y[:, None] == np.arange(3), 1, -1)),
        "regressor": ("pseudo-huber", TARGET),
        "ridge": ("squared", TARGET),
    }
    if name in losses:
        loss, labels = losses[name]
        assert residual(loss, model.private_coef_, X[kept], labels[kept], model.lam) <= receipt.spent
    if name != "network":
        assert model.rebuild().retrained and len(model.ids_) == 26
    assert model.fit(X, TARGET if name in ("regressor", "ridge") else Y).receipt_.total_rows == 0


def test_the_other_pickles():
    np.testing.assert_allclose(unpickled("extractor").transform(X), RECORD["features"], rtol=1e-12)
    np.testing.assert_allclose(unpickled("release").scores(X), RECORD["stores"]["squared"]["scores"])
    receipt = unpickled("receipt")
    assert receipt.as_json()["ids"] == ["user11", "user20"] and receipt.bounds.taylor > 0
