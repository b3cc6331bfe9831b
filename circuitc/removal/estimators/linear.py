"""The scikit-learn estimators. docs/removal.md describes their parameters."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from circuitc.ir.errors import CircuitError, FormatError, InputError, NumericalError
from circuitc.ir.passes.certify import Certificate
from circuitc.removal.accounting.noise import Randomness
from circuitc.removal.accounting.receipts import Receipt
from circuitc.removal.accounting.settings import Settings
from circuitc.removal.model.model import Model
from circuitc.removal.model.owners import (
    as_ids,
    warn_if_numbers_mislead,
    warn_of_confusable,
    warn_of_lookalikes,
)
from circuitc.removal.model.problem import Examples, Problem, class_weights, number_classes, sample_weights
from circuitc.removal.solving import losses

_PICKLE_VERSION = 2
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
    classes: Any = None
    class_weight: Any = None
    _gamma = 0.0
    _flat = False  # whether there is one head and, as for a regressor, no axis for it

    def fit(
        self, X: Any, y: Any, ids: Any = None, perturbation: Any = None, sample_weight: Any = None
    ) -> Self:
        """`ids` names each row's owner, by default its number. `perturbation` is the paper's b."""
        names = {field.name for field in dataclasses.fields(Settings)}
        chosen = {name: value for name, value in self.get_params(deep=False).items() if name in names}
        settings = Settings(**chosen, gamma=self._gamma)
        randomness = Randomness.of(self.random_state)
        if ids is None:
            warn_if_numbers_mislead(X)
        with all_or_nothing(self):
            with checking_input():
                X, targets = self._validate(X, y, reset=True)
            classes = self.classes_.tolist() if hasattr(self, "classes_") else None
            loss = self._certify()
            self.certificate_ = loss.convexity if isinstance(loss, losses.Softmax) else loss
            problem = Problem(
                loss,
                settings,
                classes,
                declared=self.classes is not None,
                key=randomness.secret(32),
                class_weights=class_weights(self.class_weight, classes),
                names=getattr(self, "feature_names_in_", None),
            )
            owners = range(len(targets)) if ids is None else as_ids(ids)
            examples = Examples(X, targets, owners, sample_weights(sample_weight, len(targets)))
            self._model = Model(problem, randomness, numbered=ids is None)
            self._publish(self._model.fit(examples, perturbation))
        if ids is not None:
            warn_of_confusable(self._model.owners.confusable())
        return self

    def add(
        self, X: Any, y: Any, ids: Any = None, sample_weight: Any = None, *, allow_removed: bool = False
    ) -> Receipt:
        """Learn from more rows, and release new weights. A removed id comes back only if that is allowed."""
        check_is_fitted(self)
        with checking_input():
            X, targets = self._validate(X, y, reset=False)
        owners = self._model.next_numbers(len(targets)) if ids is None else as_ids(ids)
        examples = Examples(X, targets, owners, sample_weights(sample_weight, len(targets)))
        first = self._model.rows.used
        receipt = self._publish(self._model.add(examples, allow_removed, numbered=ids is None))
        warn_of_confusable(self._model.owners.confusable(first))
        return receipt

    def remove(self, ids: Any, *, skip_unknown: bool = False, dry_run: bool = False) -> Receipt:
        """Remove every row of one id or of several, and release new weights."""
        check_is_fitted(self)
        receipt = self._model.remove(self._model.owners.request(ids, skip_unknown), dry_run)
        if not dry_run:
            self._publish(receipt)
        warn_of_lookalikes(receipt.lookalikes)
        return receipt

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
        return self._model.owners.remaining()

    @property
    def removed_ids_(self) -> frozenset[Any]:
        return frozenset(self._model.owners.removed)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_circuitc_format": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.pop("_circuitc_format")
        if version > _PICKLE_VERSION:
            raise FormatError(f"this estimator was pickled in format {version}, by a newer circuitc")
        super().__setstate__(state)

    def _certify(self) -> losses.ProvedLoss:
        raise NotImplementedError

    def _validate(self, X: Any, y: Any, reset: bool) -> tuple[Any, np.ndarray]:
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
    classes_: np.ndarray
    fit_intercept: bool

    def decision_function(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def _validate(self, X: Any, y: Any, reset: bool) -> tuple[Any, np.ndarray]:
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=_FLOATS, reset=reset)
        if not reset:
            return X, number_classes(y, self.classes_)[1]
        check_classification_targets(y)
        self.classes_, targets = number_classes(y, self.classes)
        return X, targets

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # A boundary through the origin cannot follow the class weights of scikit-learn's check.
        tags.classifier_tags.poor_score = not self.fit_intercept
        return tags


class _Regressor(RegressorMixin, _Certified):
    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)

    def _validate(self, X: Any, y: Any, reset: bool) -> tuple[Any, np.ndarray]:
        X, y = validate_data(
            self, X, y, accept_sparse="csr", dtype=_FLOATS, multi_output=True, y_numeric=True, reset=reset
        )
        targets = np.asarray(y, np.float64)
        if reset:
            self._flat = targets.ndim == 1
        elif targets[0].size != self._model.rows.heads:
            raise InputError(f"the model has {self._model.rows.heads} outputs, but y has {targets[0].size}")
        return X, targets

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class CertifiedLogisticRegression(_Classifier):
    """Logistic regression from which rows can be removed, with an (ε, δ) certificate.

    It minimises Σ log(1 + exp(−y·wᵀx)) + (λn/2)‖w‖², so scikit-learn's C is 1/(λn).

    Parameters
    ----------
    lam
        The regularisation λ.
    epsilon, delta
        The guarantee. A δ of 0 chooses pure-ε noise.
    fit_intercept
        Whether to add a feature that is always 1.
    accounting
        "measured", or "paper" for Algorithm 2 of Guo et al.
    random_state
        A seed for experiments. With one, the noise is no longer secret.
    sigma
        The noise's deviation in each coordinate. The default costs no visible accuracy.
    bound
        What `paper` accounting charges: "corollary" or "taylor".
    classes
        The classes, declared in advance so that one may lose all its rows.
    negative_rate, negative_weight
        The share of its negatives that each head keeps, and their weight.
    multi_class
        For more than two classes: "ovr" gives each a head against the rest, and "multinomial" one softmax.
    class_weight
        A mapping from classes to weights.

    Examples
    --------
    >>> X, y = np.array([[-2.0], [-1.0], [1.0], [2.0]]), ["no", "no", "yes", "yes"]
    >>> model = cc.removal.CertifiedLogisticRegression().fit(X, y, ids=["ann", "bo", "cy", "di"])
    >>> model.remove("bo").rows, model.add([[3.0]], ["yes"], ids=["ed"]).added
    (1, ('ed',))
    >>> model.predict([[5.0]]).tolist()
    ['yes']
    """

    multi_class = "ovr"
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
        multi_class: str = "ovr",
        class_weight: Mapping[Any, float] | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def predict_proba(self, X: Any) -> np.ndarray:
        return losses.probabilities(self._scores(X), self._model.problem.settings.multi_class)

    def _certify(self) -> losses.ProvedLoss:
        return losses.for_classes(len(self.classes_), self.multi_class)


class CertifiedClassifier(_Classifier):
    """A classifier with any loss ℓ(score, label) that `certify` proves; by default, logistic.

    Parameters
    ----------
    loss
        A function of a score and a label, or a circuit.
    labels
        The loss's label for a negative and for a positive row.
    lam, epsilon, delta, fit_intercept, accounting, random_state, sigma, bound
        As for `CertifiedLogisticRegression`.
    classes, negative_rate, negative_weight, class_weight
        As for `CertifiedLogisticRegression`.

    Examples
    --------
    >>> model = cc.removal.CertifiedClassifier(lambda s, y: cc.sqrt(1 + s * s) - y * s)
    >>> model.fit([[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1]).remove(0).rows
    1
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
        class_weight: Mapping[Any, float] | None = None,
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
    """A regressor with any loss of score − label that `certify` proves; by default, pseudo-Huber.

    Parameters
    ----------
    loss
        A function of a score and a label, or a circuit.
    lam, epsilon, delta, fit_intercept, accounting, random_state, sigma, bound
        As for `CertifiedLogisticRegression`.

    Examples
    --------
    >>> model = cc.removal.CertifiedRegressor().fit([[1.0], [2.0], [3.0], [4.0]], [2.0, 4.0, 6.0, 800.0])
    >>> model.remove(3).rows, model.predict([[2.0]]).round().tolist()
    (1, [4.0])
    """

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

    Parameters
    ----------
    lam
        The regularisation λ.
    fit_intercept
        Whether to add a feature that is always 1.

    Examples
    --------
    >>> model = cc.removal.CertifiedRidge().fit([[1.0], [2.0], [3.0]], [2.0, 4.0, 90.0])
    >>> model.remove(2).epsilon, model.coef_.round(2).tolist()
    (0.0, [2.0])
    """

    random_state = None

    def __init__(self, lam: float = 1e-3, fit_intercept: bool = False) -> None:
        keep_arguments(self, locals())

    def _certify(self) -> Certificate:
        return losses.certify(losses.squared, None)


def keep_arguments(estimator: BaseEstimator, arguments: dict[str, Any]) -> None:
    """Store a constructor's arguments unchanged, as scikit-learn asks."""
    vars(estimator).update({name: value for name, value in arguments.items() if name != "self"})
