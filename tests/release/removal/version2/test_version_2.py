"""What the release 447fe0f stored opens whole, and behaves as it did. write_files.py made the files."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from circuitc import CircuitError
from circuitc.removal import ModelStore, Release, RowEncoder

HERE = Path(__file__).parent
RECORD = json.loads((HERE / "record.json").read_text())
X, CELLS = np.array(RECORD["X"]), pd.read_csv(HERE / "table.csv").drop(columns=["user", "kind", "spend"])


def rows_for(name):
    return CELLS if name in ("declared", "command", "pipeline") else X


def unpickled(name):
    return pickle.loads((HERE / f"{name}.pickle").read_bytes())


def known(now, then):
    return {name: now[name] for name in then}


def opened(name, folder):
    path = folder / f"{name}.db"
    if not path.exists():
        shutil.copy(HERE / path.name, path)
        path.chmod(0o600)
    return ModelStore(path, id_key=b"sixteen good bytes" if name == "keyed" else None)


@pytest.mark.parametrize("name", RECORD["stores"])
def test_a_store_opens_whole(name, tmp_path):
    then = RECORD["stores"][name]
    with opened(name, tmp_path) as store:
        assert known(store.status(), then["status"]) == then["status"]
        assert [known(*pair) for pair in zip(store.receipts(), then["receipts"], strict=True)] == then[
            "receipts"
        ]
        assert known(store.receipt_for("1011"), then["receipt"]) == then["receipt"]
        assert store.verify().ok
        for release in (
            store.release(),
            *(Release.load(HERE / f"{name}.{kind}") for kind in ("json", "npz")),
        ):
            np.testing.assert_allclose(release.scores(rows_for(name)), then["scores"], atol=1e-12)


@pytest.mark.parametrize("name", RECORD["stores"])
def test_a_store_goes_on(name, tmp_path):
    row, label = rows_for(name)[:1], [0.5 if name == "declared" else "ant"]
    with opened(name, tmp_path) as store:
        receipt = store.remove(["1003", "1004", "1005"])
        assert (receipt.ids, receipt.already_removed, receipt.rows) == (("1004", "1005"), ("1003",), 3)
        with pytest.raises(CircuitError, match="was removed"):
            store.add(row, label, ["1011"])
        assert store.add(row, label, ["new"]).added_rows == 1 and store.verify().ok
    with opened(name, tmp_path) as store:
        audit = store.verify()
        assert (audit.problems, audit.rows, audit.erasure_owed) == ([], 51, False)


@pytest.mark.parametrize("name", RECORD["pickles"])
def test_a_pickle_predicts_as_it_did_and_goes_on(name):
    model = unpickled(name)
    np.testing.assert_allclose(model.predict(rows_for(name)), RECORD["pickles"][name], atol=1e-12)
    receipt = model.remove(["1003", "1004"])
    assert (receipt.ids, receipt.already_removed, receipt.total_rows) == (("1004",), ("1003",), 8)
    assert receipt.spent <= receipt.budget and repr(model)


def test_encoders_give_the_features_that_they_gave():
    # The release read 01.02.2024 day first even where the month was declared to come first.
    new = RowEncoder({**unpickled("encoder").schema, "joined": {"order": "day"}}, width=128)
    unfitted = unpickled("unfitted").set_params(schema=new.schema)
    for encoder in (unpickled("encoder"), unfitted, new):
        np.testing.assert_allclose(encoder.transform(CELLS[:12]).toarray(), RECORD["features"], atol=1e-12)


def test_the_other_pickles():
    np.testing.assert_allclose(unpickled("release").scores(CELLS), RECORD["stores"]["command"]["scores"])
    assert unpickled("receipt").as_json()["ids"] == ["1011", "1020"]
