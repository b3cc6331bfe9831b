"""Models that honour deletion requests, each with a certificate. The estimators need the `removal` extra."""

import importlib
from typing import Any

from circuitc.extras import require
from circuitc.ir.passes.certify import Certificate, CertificationError, NotConvexError
from circuitc.removal.losses import certify
from circuitc.removal.receipts import Receipt

# Imported on first use: the command line does without scikit-learn.
_LAZY = {
    "CertifiedClassifier": "estimators",
    "CertifiedLogisticRegression": "estimators",
    "CertifiedRegressor": "estimators",
    "CertifiedRidge": "estimators",
    "CertifiedNetwork": "private",
    "PrivateExtractor": "private",
    "ModelStore": "store.store",
}

__all__ = [
    "Certificate",
    "CertificationError",
    "CertifiedClassifier",
    "CertifiedLogisticRegression",
    "CertifiedNetwork",
    "CertifiedRegressor",
    "CertifiedRidge",
    "ModelStore",
    "NotConvexError",
    "PrivateExtractor",
    "Receipt",
    "certify",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'circuitc.removal' has no attribute {name!r}")
    if name != "ModelStore":
        require("sklearn", "removal")
    return getattr(importlib.import_module(f"circuitc.removal.{_LAZY[name]}"), name)
