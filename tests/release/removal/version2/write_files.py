"""The record of how the release 447fe0f wrote the files beside this one. Do not run it with a later one."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from circuitc import removal
from circuitc.cli.main import main

HERE = Path(sys.argv[1])
KEY = b"sixteen good bytes"
random = np.random.default_rng(0)
y = np.arange(60) % 3
X = ((random.normal(size=(60, 4)) + 2 * random.normal(size=(3, 4))[y]) / 4).round(6) * (
    random.random((60, 4)) < 0.8
)
target = (X @ [1, -2, 0.5, 3] + random.normal(size=60) / 10).round(6)
ids = [str(1000 + row // 2) for row in range(60)]
names = np.array(["ant", "bee", "cat"])
table = pd.DataFrame(
    {
        "user": ids,
        "income": [f"${value:,.2f}" for value in np.exp(10 + X[:, 0])],
        "age": np.where(X[:, 1] == 0, np.nan, (45 + 20 * X[:, 1]).round()),
        "plan": np.array(["basic", "Family plus", "pro"])[(y + (X[:, 2] > 0.3)) % 3],
        "joined": [f"{1 + row % 12:02}.{1 + row % 11:02}.{2015 + row % 9}" for row in range(60)],
        "paperless": X[:, 3] > 0,
        "note": [f"called {row % 4} times about the bill" for row in range(60)],
        "kind": names[y],
        "spend": target,
    }
)
table.to_csv(HERE / "table.csv", index=False)
cells = table.drop(columns=["user", "kind", "spend"])
record = {"X": X, "y": y, "target": target, "ids": ids, "stores": {}, "pickles": {}}

SCHEMA = {"age": {"range": [18, 90]}, "joined": {"order": "month"}}
STORES = {
    "softmax": (
        X,
        names[y],
        {"multi_class": "multinomial", "class_weight": {"bee": 2}, "sample_weight": 1 + y},
    ),
    "sparse": (
        sparse.csr_array(X),
        names[y % 2],
        {"hash_ids": True, "negative_rate": 0.5, "random_state": 3},
    ),
    "keyed": (X, names[y % 2], {"id_key": KEY, "accounting": "paper", "sigma": 30.0, "lam": 0.1}),
    "declared": (cells, target, {"loss": "squared", "schema": SCHEMA, "width": 128, "fit_intercept": True}),
    "command": (cells, names[y], {}),
}
for name, (rows, labels, options) in STORES.items():
    path = HERE / "open.db"
    if name == "command":
        flags = "--label kind --id user --ignore spend --width 128 -o"
        main(["model", "fit", str(HERE / "table.csv"), *flags.split(), str(path)])
    else:
        removal.ModelStore.create(path, rows, labels, ids, id_name="user", **options).close()
    with removal.ModelStore(path, id_key=options.get("id_key")) as store:
        store.remove(["1003", "1005"], erase=True)
        store.add(rows[10:11], labels[10:11], ["1005"], allow_removed=True)
        store.remove(["1003", "1011", "1020"], erase=name not in ("sparse", "declared"))
        for suffix in ("json", "npz"):
            release = store.export(HERE / f"{name}.{suffix}")
        record["stores"][name] = {
            "status": store.status(),
            "receipts": store.receipts(),
            "receipt": store.receipt_for("1011"),
            "scores": release.scores(rows),
        }
        shutil.copy(path, HERE / f"{name}.db")  # before the close, so that two of them owe an erasure
    path.unlink()

encoder = removal.RowEncoder(SCHEMA, width=128)
PICKLES = {
    "softmax": (removal.CertifiedLogisticRegression(multi_class="multinomial", class_weight={1: 2}), X, y),
    "sparse": (removal.CertifiedLogisticRegression(random_state=1), sparse.csr_array(X), y % 2),
    "paper": (removal.CertifiedLogisticRegression(0.1, accounting="paper", sigma=30.0), X, y % 2),
    "classifier": (removal.CertifiedClassifier(), X, y),
    "regressor": (removal.CertifiedRegressor(), X, target),
    "pipeline": (removal.certified_pipeline(encoder, removal.CertifiedRidge()), cells, target),
    "network": (
        removal.CertifiedNetwork(
            removal.PrivateExtractor(4, steps=10, sampling_rate=0.5, classes=[0, 1, 2], random_state=0)
        ),
        X,
        y,
    ),
}
for name, (model, rows, labels) in PICKLES.items():
    model.fit(rows, labels, ids)
    model.remove("1003")
    receipt = model.remove(["1011", "1020"])
    (HERE / f"{name}.pickle").write_bytes(pickle.dumps(model))
    record["pickles"][name] = model.predict(rows)
unfitted = removal.RowEncoder(SCHEMA, width=128)
for name, value in {"encoder": encoder, "unfitted": unfitted, "release": release, "receipt": receipt}.items():
    (HERE / f"{name}.pickle").write_bytes(pickle.dumps(value))
record["features"] = encoder.transform(cells[:12]).toarray()
(HERE / "record.json").write_text(json.dumps(record, default=np.ndarray.tolist) + "\n")
