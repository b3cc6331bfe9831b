"""A differentially private feature extractor under a certified head (Theorem 5 of Guo et al.)."""

import dataclasses
import functools
import itertools
import math
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

import circuitc as cc
from circuitc.checks import whole_number
from circuitc.extras import require
from circuitc.optim import Adam, Optimizer, cosine_decay
from circuitc.removal.estimators import (
    CertifiedLogisticRegression,
    all_or_nothing,
    checking_input,
    keep_arguments,
)
from circuitc.removal.model import number_classes
from circuitc.removal.noise import Randomness
from circuitc.removal.receipts import Receipt
from circuitc.removal.settings import require_number, require_rate
from circuitc.training.private import train_privately


class PrivateExtractor(ClassifierMixin, TransformerMixin, BaseEstimator):
    """A tanh network trained with (ε, δ)-differential privacy. `transform` gives its last hidden layer.

    The sampling rate and the steps are declared, since the number of rows is private too.
    """

    hidden: Any
    epsilon: float
    delta: float
    steps: int
    sampling_rate: float
    clip: float
    optimizer: Optimizer | None
    classes: Any
    random_state: Any

    def __init__(
        self,
        hidden: int | tuple[int, ...] = 32,
        *,
        epsilon: float = 1.0,
        delta: float = 1e-5,
        steps: int = 200,
        sampling_rate: float = 0.05,
        clip: float = 1.0,
        optimizer: Optimizer | None = None,
        classes: Any = None,
        random_state: Any = None,
    ) -> None:
        keep_arguments(self, locals())

    def fit(self, X: Any, y: Any) -> Self:
        require_number("epsilon", self.epsilon, "a finite number above 0")
        require_number("delta", self.delta, "between 0 and 1", high=1)
        require_number("clip", self.clip, "a finite number above 0")
        require_rate("sampling_rate", self.sampling_rate)
        steps = whole_number("steps", self.steps, least=1)
        hidden = [
            whole_number("hidden", size, least=1) for size in np.atleast_1d(self.hidden).tolist() or [0]
        ]
        randomness = Randomness.of(self.random_state)
        with all_or_nothing(self):
            with checking_input():
                X, y = validate_data(self, X, y, dtype=np.float64)
                check_classification_targets(y)
            self.classes_, targets = number_classes(y, self.classes)
            self.noise_multiplier_, self.epsilon_ = _calibrate(
                self.epsilon, self.delta, self.sampling_rate, steps
            )
            self.delta_ = self.delta
            sizes = [X.shape[1], *hidden, len(self.classes_)]
            initial = []
            for inputs, outputs in itertools.pairwise(sizes):
                initial += [randomness.normal((outputs, inputs)) / math.sqrt(inputs), np.zeros(outputs)]
            shapes = [weight.shape for weight in initial]
            self.weights_ = train_privately(
                cc.trace(_loss, weights=shapes, x=X.shape[1], target=cc.Index()),
                initial,
                [X, targets],
                self.optimizer or Adam(cosine_decay(0.02)),
                steps=steps,
                sampling_rate=self.sampling_rate,
                clip=float(self.clip),
                noise_multiplier=self.noise_multiplier_,
                uniform=randomness.uniform,
                normal=randomness.normal,
            )
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Rows of length at most 1."""
        features = self._features(X)
        return features / math.sqrt(features.shape[1])

    def predict(self, X: Any) -> np.ndarray:
        """The wholly private network's own answer."""
        scores = self._features(X) @ self.weights_[-2].T + self.weights_[-1]
        return self.classes_[scores.argmax(axis=1)]

    def _features(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        with checking_input():
            return _hidden(self.weights_, validate_data(self, X, dtype=np.float64, reset=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on a few hundred rows, privacy leaves little signal
        return tags


def _hidden(weights: list[Any], x: Any) -> Any:
    """Works on arrays and on traced values alike."""
    for matrix, bias in zip(weights[:-2:2], weights[1::2]):
        x = np.tanh(x @ matrix.T + bias)
    return x


def _loss(weights: list[cc.Tensor], x: cc.Tensor, target: cc.Tensor) -> cc.Tensor:
    return cc.nn.cross_entropy(cc.nn.linear(_hidden(weights, x), *weights[-2:]), target)


@functools.lru_cache(maxsize=32)
def _calibrate(epsilon: float, delta: float, rate: float, steps: int) -> tuple[float, float]:
    """A noise multiplier that keeps (ε, δ), and the ε that Google's accountant gives it."""
    dp = require("dp_accounting", "privacy")

    def event(multiplier: float) -> Any:
        return dp.SelfComposedDpEvent(dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(multiplier)), steps)

    # A coarser grid is quicker, and the accountant rounds against us.
    accountant = functools.partial(dp.pld.PLDAccountant, value_discretization_interval=epsilon / 1000)
    with checking_input():
        multiplier = dp.calibrate_dp_mechanism(accountant, event, epsilon, delta, tol=1e-2)
    return float(multiplier), float(accountant().compose(event(multiplier)).get_epsilon(delta))


def group_guarantee(epsilon: float, delta: float, rows: int) -> tuple[float, float]:
    """What (ε, δ)-privacy for one row gives for several. A δ of 1 promises nothing."""
    return rows * epsilon, math.exp(min(0.0, math.log(rows * delta) + (rows - 1) * epsilon)) if rows else 0.0


class CertifiedNetwork(ClassifierMixin, BaseEstimator):
    """A `PrivateExtractor` under a certified head. Receipts give the (ε, δ) of both, for all rows removed."""

    def __init__(self, extractor: PrivateExtractor | None = None, head: Any = None) -> None:
        self.extractor = extractor
        self.head = head

    def fit(self, X: Any, y: Any, ids: Any = None) -> Self:
        head = CertifiedLogisticRegression(fit_intercept=True) if self.head is None else clone(self.head)
        extractor = PrivateExtractor() if self.extractor is None else clone(self.extractor)
        declared = head.classes if head.classes is not None else extractor.classes
        with all_or_nothing(self):
            with checking_input():
                X, y = validate_data(self, X, y, dtype=np.float64)
            self.extractor_ = extractor.set_params(classes=declared).fit(X, y)
            self.head_ = head.set_params(classes=declared).fit(extractor.transform(X), y, ids)
            self.classes_ = head.classes_
            self._compose(head.receipt_)
        return self

    def remove(self, ids: Any) -> Receipt:
        check_is_fitted(self)
        return self._compose(self.head_.remove(ids))

    def predict(self, X: Any) -> np.ndarray:
        features = self._features(X)
        return self.head_.predict(features)

    @available_if(lambda self: self.head is None or hasattr(self.head, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        features = self._features(X)
        return self.head_.predict_proba(features)

    def _features(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        with checking_input():
            return self.extractor_.transform(validate_data(self, X, dtype=np.float64, reset=False))

    def _compose(self, receipt: Receipt) -> Receipt:
        """The extractor still holds every removed row."""
        epsilon, delta = group_guarantee(self.extractor_.epsilon_, self.extractor_.delta_, receipt.total_rows)
        self.receipt_ = dataclasses.replace(
            receipt,
            epsilon=receipt.epsilon + epsilon,
            delta=min(1.0, receipt.delta + delta),
            seeded=receipt.seeded or self.extractor_.random_state is not None,
        )
        return self.receipt_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = getattr(self.extractor, "random_state", None) is None
        return tags
