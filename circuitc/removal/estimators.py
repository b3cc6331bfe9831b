"""The scikit-learn estimators. docs/removal.md describes their parameters."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from circuitc.ir.errors import CircuitError, FormatError, InputError, NumericalError
from circuitc.ir.passes.certify import Certificate
from circuitc.removal import losses
from circuitc.removal.model import Model, Task, as_ids, number_classes
from circuitc.removal.noise import Randomness
from circuitc.removal.receipts import Receipt
from circuitc.removal.settings import Settings
from circuitc.removal.store.release import probabilities

_PICKLE_VERSION = 1
_FLOATS = [np.float64, np.float32]  # the model makes its own float64 copy, so validation needs none


@contextlib.contextmanager
def checking_input() -> Iterator[None]:
    """Give scikit-learn's complaints about input the type that all of circuitc's have."""
    try:
        yield
    except ValueError as error:
        raise error if isinstance(error, CircuitError) else InputError(str(error)) from None


@contextlib.contextmanager
def all_or_nothing(estimator: BaseEstimator) -> Iterator[None]:
    """A fit that fails leaves the estimator as it was."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


class _Certified(BaseEstimator):
    """A linear model that keeps its rows, so that it can remove them. Release `coef_`, never the object."""

    random_state: Any
    _gamma = 0.0
    _flat = False  # whether there is one head and, as for a regressor, no axis for it

    def fit(self, X: Any, y: Any, ids: Any = None, perturbation: Any = None) -> Self:
        """`ids` names each row's owner, by default its number. `perturbation` is the paper's b."""
        names = {field.name for field in dataclasses.fields(Settings)}
        chosen = {name: value for name, value in self.get_params(deep=False).items() if name in names}
        settings = Settings(**chosen, gamma=self._gamma)
        randomness = Randomness.of(self.random_state)
        with all_or_nothing(self):
            self.certificate_ = self._certify()
            with checking_input():
                X, targets, classes, declared = self._validate(X, y)
            task = Task(self.certificate_, settings, classes, declared, randomness.secret(32))
            self._model = Model(
                task, X, targets, range(len(targets)) if ids is None else as_ids(ids), randomness
            )
            self._publish(self._model.fit(perturbation))
        return self

    def remove(self, ids: Any) -> Receipt:
        """Remove every row of one id or of several, and release new weights."""
        check_is_fitted(self)
        return self._publish(self._model.remove(ids))

    def removal_cost(self, ids: Any = None) -> np.ndarray:
        """For each of `ids`, by default `ids_`, an estimate of what removing it alone would spend."""
        check_is_fitted(self)
        return self._model.costs(ids)

    def rebuild(self) -> Receipt:
        """Rebuild the private working state from the remaining rows, which clears it of the removed ones."""
        check_is_fitted(self)
        return self._publish(self._model.rebuild())

    @property
    def ids_(self) -> list[Any]:
        """The remaining ids, in the order of their first rows."""
        return list(self._model.owned)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_circuitc_format": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.pop("_circuitc_format")
        if version != _PICKLE_VERSION:
            raise FormatError(f"this estimator was pickled in format {version}, by a newer circuitc")
        super().__setstate__(state)

    def _certify(self) -> Certificate:
        raise NotImplementedError

    def _validate(self, X: Any, y: Any) -> tuple[Any, np.ndarray, Sequence[Any] | None, bool]:
        raise NotImplementedError

    def _publish(self, receipt: Receipt) -> Receipt:
        self.coef_, self.intercept_ = self._split(self._model.state.released)
        self.private_coef_, self.private_intercept_ = self._split(self._model.state.working)
        self.receipt_ = receipt
        return receipt

    def _split(self, weights: np.ndarray) -> tuple[np.ndarray, Any]:
        width = self.n_features_in_
        coef, intercept = weights[:, :width].copy(), weights[:, width:].sum(axis=1)
        return (coef[0], float(intercept[0])) if self._flat else (coef, intercept)

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        with checking_input():
            X = validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, reset=False)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = X @ self.coef_.T + self.intercept_
        if not np.isfinite(scores).all():
            raise NumericalError("a score overflowed; the features are far larger than those of training")
        return scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class _Classifier(ClassifierMixin, _Certified):
    classes: Any

    def decision_function(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def _validate(self, X: Any, y: Any) -> tuple[Any, np.ndarray, Sequence[Any] | None, bool]:
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=_FLOATS)
        check_classification_targets(y)
        self.classes_, targets = number_classes(y, self.classes)
        return X, targets, self.classes_.tolist(), self.classes is not None


class _Regressor(RegressorMixin, _Certified):
    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)

    def _validate(self, X: Any, y: Any) -> tuple[Any, np.ndarray, Sequence[Any] | None, bool]:
        X, y = validate_data(
            self, X, y, accept_sparse="csr", dtype=_FLOATS, multi_output=True, y_numeric=True
        )
        targets = np.asarray(y, np.float64)
        self._flat = targets.ndim == 1
        return X, targets, None, False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class CertifiedLogisticRegression(_Classifier):
    """Logistic regression with (ε, δ)-certified removal; one head against the rest for each of many classes.

    It minimises Σ log(1 + exp(−y·wᵀx)) + (λn/2)‖w‖², so scikit-learn's C is 1/(λn).
    """

    _gamma = losses.PAPER_GAMMA

    def __init__(
        self,
        lam: float = 1e-3,
        epsilon: float = 1.0,
        delta: float = 1e-4,
        fit_intercept: bool = False,
        accounting: str = "measured",
        random_state: Any = None,
        *,
        sigma: float | None = None,
        bound: str = "corollary",
        classes: Any = None,
        negative_rate: float = 1.0,
        negative_weight: float | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def predict_proba(self, X: Any) -> np.ndarray:
        return probabilities(self._scores(X))

    def _certify(self) -> Certificate:
        return losses.certify(losses.logistic)


class CertifiedClassifier(_Classifier):
    """A classifier with any loss ℓ(score, label) that `certify` proves; by default, logistic.

    `labels` gives the loss's label for a negative and for a positive row.
    """

    loss: Any
    labels: Any

    def __init__(
        self,
        loss: losses.Loss | None = None,
        *,
        labels: tuple[float, float] = (-1, 1),
        lam: float = 1e-3,
        epsilon: float = 1.0,
        delta: float = 1e-4,
        fit_intercept: bool = False,
        accounting: str = "measured",
        random_state: Any = None,
        sigma: float | None = None,
        bound: str = "corollary",
        classes: Any = None,
        negative_rate: float = 1.0,
        negative_weight: float | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _certify(self) -> Certificate:
        certificate = losses.certify(losses.logistic if self.loss is None else self.loss, self.labels)
        if (
            certificate.labels is None
            or len(certificate.labels) != 2
            or certificate.labels != tuple(self.labels)
        ):
            raise InputError(
                f"labels must be two rising numbers, such as (-1, 1) or (0, 1); got {self.labels!r}"
            )
        return certificate


class CertifiedRegressor(_Regressor):
    """A regressor with any loss of score − label that `certify` proves; by default, pseudo-Huber."""

    loss: Any

    def __init__(
        self,
        loss: losses.Loss | None = None,
        *,
        lam: float = 1e-3,
        epsilon: float = 1.0,
        delta: float = 1e-4,
        fit_intercept: bool = False,
        accounting: str = "measured",
        random_state: Any = None,
        sigma: float | None = None,
        bound: str = "corollary",
    ) -> None:
        keep_arguments(self, locals())

    def _certify(self) -> Certificate:
        return losses.certify(losses.pseudo_huber if self.loss is None else self.loss, None)


class CertifiedRidge(_Regressor):
    """Least squares, whose removal is exact: ε = δ = 0, without noise.

    It minimises Σ (wᵀx − y)² + (λn/2)‖w‖², so scikit-learn's alpha is λn/2.
    """

    random_state = None

    def __init__(self, lam: float = 1e-3, fit_intercept: bool = False) -> None:
        keep_arguments(self, locals())

    def _certify(self) -> Certificate:
        return losses.certify(losses.squared, None)


def keep_arguments(estimator: BaseEstimator, arguments: dict[str, Any]) -> None:
    """Store a constructor's arguments unchanged, as scikit-learn asks."""
    vars(estimator).update({name: value for name, value in arguments.items() if name != "self"})
