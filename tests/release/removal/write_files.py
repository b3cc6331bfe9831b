"""The record of how circuitc 0.1.0 wrote the files beside this one. Do not run it with a later version."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
from scipy import sparse

from circuitc import removal
from circuitc.removal import losses

HERE = Path(sys.argv[1])
random = np.random.default_rng(0)
y = np.arange(60) % 3
X = ((random.normal(size=(60, 4)) + 2 * random.normal(size=(3, 4))[y]) / 4).round(6)
target = (X @ [1, -2, 0.5, 3] + random.normal(size=60) / 10).round(6)
ids = [f"user{row // 2:02}" for row in range(60)]
names = np.array(["ant", "bee", "cat"])
record = {"X": X, "y": y, "target": target, "ids": ids, "stores": {}, "pickles": {}}

STORES = {
    "measured": (names[y], {"fit_intercept": True, "negative_rate": 0.5}),
    "pure": (names[y % 2], {"delta": 0, "classes": ["ant", "bee"], "random_state": 3}),
    "paper": (names[y % 2], {"accounting": "paper", "sigma": 30.0, "lam": 0.1}),
    "squared": (target, {"loss": "squared", "fit_intercept": True}),
}
for name, (labels, options) in STORES.items():
    columns = {"feature_names": list("abcd"), "id_name": "user"}
    with removal.ModelStore.create(HERE / f"{name}.db", X, labels, ids, **columns, **options) as store:
        store.remove(["user03"])
        if name == "pure":
            store.rebuild()
        store.remove(["user03", "user11", "user20"])
        release = store.release()
        for suffix in ("json", "npz"):
            release.save(HERE / f"{name}.{suffix}")
        record["stores"][name] = {
            "status": store.status(),
            "receipts": store.receipts(),
            "scores": release.scores(X),
            "predictions": release.predict(X),
        }

extractor = removal.PrivateExtractor(4, steps=10, sampling_rate=0.5, classes=[0, 1, 2], random_state=0)
PICKLES = {
    "logistic": (removal.CertifiedLogisticRegression(fit_intercept=True, negative_rate=0.5), X, y),
    "sparse": (removal.CertifiedLogisticRegression(random_state=1), sparse.csr_array(X), y % 2),
    "paper": (removal.CertifiedLogisticRegression(0.1, accounting="paper", sigma=30.0), X, y % 2),
    "classifier": (removal.CertifiedClassifier(losses.logistic), X, y),
    "regressor": (removal.CertifiedRegressor(), X, target),
    "ridge": (removal.CertifiedRidge(), X, target),
    "network": (removal.CertifiedNetwork(extractor), X, y),
    "extractor": (extractor, X, y),
}
for name, (model, rows, labels) in PICKLES.items():
    if name == "extractor":
        model.fit(rows, labels)
        record["features"] = model.transform(X)
    else:
        model.fit(rows, labels, ids)
        model.remove("user03")
        model.remove(["user11", "user20"])
    (HERE / f"{name}.pickle").write_bytes(pickle.dumps(model))
    record["pickles"][name] = model.predict(X)
(HERE / "release.pickle").write_bytes(pickle.dumps(release))
(HERE / "receipt.pickle").write_bytes(pickle.dumps(PICKLES["paper"][0].receipt_))
(HERE / "record.json").write_text(json.dumps(record, default=np.ndarray.tolist) + "\n")
