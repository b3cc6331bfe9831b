import pickle

import pytest
from sklearn.datasets import load_iris

from circuitc import CircuitError
from circuitc.removal import CertifiedLogisticRegression
from circuitc.removal.estimators import linear


def test_a_pickled_estimator_goes_on_removing_and_carries_its_version(monkeypatch):
    model = CertifiedLogisticRegression().fit(*load_iris(return_X_y=True))
    assert pickle.loads(pickle.dumps(model)).remove([3]).rows == 1
    with monkeypatch.context() as patch:
        patch.setattr(linear, "_PICKLE_VERSION", 3)
        newer = pickle.dumps(model)
    with pytest.raises(CircuitError, match="format 3"):
        pickle.loads(newer)
