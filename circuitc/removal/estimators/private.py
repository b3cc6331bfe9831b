"""A differentially private feature extractor under a certified head (Theorem 5 of Guo et al.)."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

import circuitc as cc
from circuitc.checks import whole_number
from circuitc.extras import require
from circuitc.ir.errors import InputError
from circuitc.optim import Adam, Optimizer, cosine_decay
from circuitc.removal.accounting.noise import Randomness
from circuitc.removal.accounting.receipts import Receipt
from circuitc.removal.accounting.settings import require_number, require_rate
from circuitc.removal.estimators.layers import Layers
from circuitc.removal.estimators.linear import (
    CertifiedLogisticRegression,
    all_or_nothing,
    checking_input,
    keep_arguments,
)
from circuitc.removal.model.owners import as_ids, warn_if_numbers_mislead
from circuitc.removal.model.problem import number_classes
from circuitc.training.private import train_privately

_CLASSES_CAVEAT = "The list of classes comes from the rows, so (ε, δ) does not cover which classes occur."
_RENYI_ORDERS = [*range(2, 65), 80, 96, 128, 192, 256, 384, 512, 1024]
_LEAST_PLD_DELTA = 1e-13  # the accountant of privacy-loss distributions cuts off tails of about 1e-15


class PrivateExtractor(ClassifierMixin, TransformerMixin, BaseEstimator):
    """A tanh network trained with (ε, δ)-differential privacy. `transform` gives its last hidden layer.

    Parameters
    ----------
    hidden
        The widths of the dense layers. After convolutions there may be none.
    epsilon, delta
        The guarantee for one row, or with `by_user` for all the rows of one id.
    steps, sampling_rate
        The number of steps, and the chance of taking part in one. They are declared, since the number of
        rows is private too.
    clip
        The greatest length of one row's gradient, or of one id's.
    optimizer
        One from `cc.optim`. It sees the noisy sum of gradients, not their mean.
    classes
        The classes. Declare them: a list that comes from the rows is not private.
    random_state
        A seed for experiments. With one, the noise is no longer secret.
    image_shape
        For convolutions: each row as an image, (height, width) or (height, width, channels).
    convolutions
        The (channels, size, stride) of each convolution before the dense layers.
    by_user
        Whether to sample and clip the rows of each of `fit`'s ids together.

    Examples
    --------
    >>> extractor = cc.removal.PrivateExtractor(
    ...     (), image_shape=(4, 4), convolutions=[(3, 2, 2)], steps=5, classes=[0, 1]
    ... )
    >>> extractor.fit(np.eye(16), np.arange(16) % 2).transform(np.eye(16)).shape
    (16, 12)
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
    # Pickles of 0.1.0 lack these.
    image_shape: Sequence[int] | None = None
    convolutions: Sequence[Sequence[int]] = ()
    by_user = False
    _layers = Layers()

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
        image_shape: Sequence[int] | None = None,
        convolutions: Sequence[Sequence[int]] = (),
        by_user: bool = False,
    ) -> None:
        keep_arguments(self, locals())

    def fit(self, X: Any, y: Any, ids: Any = None) -> Self:
        require_number("epsilon", self.epsilon, "a finite number above 0")
        require_number("delta", self.delta, "between 0 and 1", high=1)
        require_number("clip", self.clip, "a finite number above 0")
        require_rate("sampling_rate", self.sampling_rate)
        steps = whole_number("steps", self.steps, least=1)
        randomness = Randomness.of(self.random_state)
        with all_or_nothing(self):
            with checking_input():
                X, y = validate_data(self, X, y, dtype=np.float64)
                check_classification_targets(y)
            self._layers = Layers.of(self.image_shape, self.convolutions, self.hidden, X.shape[1])
            self.classes_, targets = number_classes(y, self.classes)
            users = _number_users(ids, len(X)) if self.by_user else None
            if self.classes is None:
                warnings.warn(f"{_CLASSES_CAVEAT} Declare them with classes=.", stacklevel=2)
            self.noise_multiplier_, self.epsilon_ = _calibrate(
                self.epsilon, self.delta, self.sampling_rate, steps
            )
            self.delta_ = self.delta
            initial = self._layers.initial(X.shape[1], len(self.classes_), randomness.normal)
            shapes = [weight.shape for weight in initial]
            self.weights_ = train_privately(
                cc.trace(self._layers.loss, weights=shapes, x=X.shape[1], target=cc.Index()),
                initial,
                [X, targets],
                self.optimizer or Adam(cosine_decay(0.02)),
                steps=steps,
                sampling_rate=self.sampling_rate,
                clip=float(self.clip),
                noise_multiplier=self.noise_multiplier_,
                uniform=randomness.uniform,
                normal=randomness.normal,
                users=users,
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
            X = validate_data(self, X, dtype=np.float64, reset=False)
        return self._layers.features(self.weights_, X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on a few hundred rows, privacy leaves little signal
        return tags


def _number_users(ids: Any, rows: int) -> np.ndarray:
    owners = [] if ids is None else as_ids(ids)
    if len(owners) != rows:
        raise InputError(f"by_user needs an id for each of the {rows} rows, and got {len(owners)}")
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(id_, len(numbers)) for id_ in owners])


@functools.lru_cache(maxsize=32)
def _calibrate(epsilon: float, delta: float, rate: float, steps: int) -> tuple[float, float]:
    """The least noise multiplier with which one of Google's accountants grants (ε, δ), and the ε it gives."""
    dp = require("dp_accounting", "privacy")

    def event(multiplier: float) -> Any:
        return dp.SelfComposedDpEvent(dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(multiplier)), steps)

    accountants = [functools.partial(dp.rdp.RdpAccountant, _RENYI_ORDERS)]
    if delta >= _LEAST_PLD_DELTA:  # a coarser grid is quicker, and the accountant rounds against us
        accountants.append(
            functools.partial(dp.pld.PLDAccountant, value_discretization_interval=epsilon / 1000)
        )
    granted = []
    for accountant in accountants:
        with checking_input(), contextlib.suppress(dp.mechanism_calibration.NoBracketIntervalFoundError):
            multiplier = dp.calibrate_dp_mechanism(accountant, event, epsilon, delta, tol=1e-2)
            granted.append(
                (float(multiplier), float(accountant().compose(event(multiplier)).get_epsilon(delta)))
            )
    if not granted:
        raise InputError(
            f"no noise can be shown to give epsilon {epsilon} with delta {delta}; raise one of them"
        )
    return min(granted)


def group_guarantee(epsilon: float, delta: float, units: int) -> tuple[float, float]:
    """What (ε, δ)-privacy for one unit gives for several. A δ of 1 promises nothing."""
    return units * epsilon, math.exp(
        min(0.0, math.log(units * delta) + (units - 1) * epsilon)
    ) if units else 0.0


class CertifiedNetwork(ClassifierMixin, BaseEstimator):
    """A `PrivateExtractor` under a certified head. Receipts give the (ε, δ) of both, for all rows removed.

    Parameters
    ----------
    extractor
        A `PrivateExtractor`.
    head
        A certified classifier. The default is logistic regression with an intercept.

    Examples
    --------
    >>> extractor = cc.removal.PrivateExtractor(4, epsilon=0.5, steps=5, classes=[0, 1], by_user=True)
    >>> network = cc.removal.CertifiedNetwork(extractor).fit(np.eye(6), [0, 1] * 3, ids=list("aabbcc"))
    >>> network.remove("a").epsilon <= 1 + 0.5
    True
    """

    def __init__(self, extractor: PrivateExtractor | None = None, head: Any = None) -> None:
        self.extractor = extractor
        self.head = head

    def fit(self, X: Any, y: Any, ids: Any = None) -> Self:
        head = CertifiedLogisticRegression(fit_intercept=True) if self.head is None else clone(self.head)
        extractor = PrivateExtractor() if self.extractor is None else clone(self.extractor)
        declared = head.classes if head.classes is not None else extractor.classes
        if ids is None:
            warn_if_numbers_mislead(X)
        with all_or_nothing(self):
            with checking_input():
                X, y = validate_data(self, X, y, dtype=np.float64)
            self.extractor_ = extractor.set_params(classes=declared).fit(X, y, ids)
            self.head_ = head.set_params(classes=declared).fit(extractor.transform(X), y, ids)
            self.classes_ = head.classes_
            self._compose(head.receipt_)
        return self

    def remove(self, ids: Any, *, skip_unknown: bool = False) -> Receipt:
        check_is_fitted(self)
        return self._compose(self.head_.remove(ids, skip_unknown=skip_unknown))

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
        extractor = self.extractor_
        units = len(self.head_.removed_ids_) if extractor.by_user else receipt.total_rows
        epsilon, delta = group_guarantee(extractor.epsilon_, extractor.delta_, units)
        self.receipt_ = dataclasses.replace(
            receipt,
            epsilon=receipt.epsilon + epsilon,
            delta=min(1.0, receipt.delta + delta),
            seeded=receipt.seeded or extractor.random_state is not None,
            caveats=(_CLASSES_CAVEAT,) if extractor.classes is None else (),
        )
        return self.receipt_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = getattr(self.extractor, "random_state", None) is None
        return tags
