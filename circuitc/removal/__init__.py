"""Models that honour deletion requests, each with a certificate. The estimators need the `removal` extra."""

import importlib
import sys
from typing import Any

from circuitc.extras import require
from circuitc.ir.passes.certify import Certificate, CertificationError, NotConvexError
from circuitc.removal.accounting.receipts import Receipt
from circuitc.removal.former_paths import FormerPaths
from circuitc.removal.solving.losses import certify, certify_multiclass

sys.meta_path.append(FormerPaths())

# Imported on first use: the command line does without scikit-learn.
_LAZY = {
    "CertifiedClassifier": "estimators",
    "CertifiedLogisticRegression": "estimators",
    "CertifiedRegressor": "estimators",
    "CertifiedRidge": "estimators",
    "CertifiedNetwork": "estimators.private",
    "PrivateExtractor": "estimators.private",
    "ModelStore": "store.store",
    "Release": "store.release",
    "RowEncoder": "estimators.encoder",
    "certified_pipeline": "estimators.pipeline",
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
    "Release",
    "RowEncoder",
    "certified_pipeline",
    "certify",
    "certify_multiclass",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'circuitc.removal' has no attribute {name!r}")
    if not _LAZY[name].startswith("store."):
        require("sklearn", "removal")
    return getattr(importlib.import_module(f"circuitc.removal.{_LAZY[name]}"), name)
