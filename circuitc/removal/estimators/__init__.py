"""All that needs scikit-learn: the estimators, the encoder, the pipeline and the private network."""

from circuitc.removal.estimators.linear import (
    CertifiedClassifier,
    CertifiedLogisticRegression,
    CertifiedRegressor,
    CertifiedRidge,
)

# As pickles name them.
__all__ = ["CertifiedClassifier", "CertifiedLogisticRegression", "CertifiedRegressor", "CertifiedRidge"]
