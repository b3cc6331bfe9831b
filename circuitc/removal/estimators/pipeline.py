"""A pipeline that removes by id, and admits only steps that remember no row."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, PolynomialFeatures
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from circuitc.ir.errors import InputError
from circuitc.removal.accounting.receipts import Receipt
from circuitc.removal.model.owners import warn_if_numbers_mislead


class CertifiedPipeline(Pipeline):
    """A scikit-learn pipeline that ends in a certified model."""

    def fit(self, X: Any, y: Any = None, ids: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        self._require_certifiable()
        if ids is None:
            warn_if_numbers_mislead(X)
        routing = get_config()["enable_metadata_routing"]
        for name, value in (("ids", ids), ("sample_weight", sample_weight)):
            if value is not None:
                params[name if routing else f"{self.steps[-1][0]}__{name}"] = value
                if routing:  # these two are the pipeline's own arguments, so the user need not request them
                    self[-1].set_fit_request(**{name: True})
        super().fit(X, y, **params)
        self._require_rows_apart(X)
        return self

    def remove(self, ids: Any, **options: bool) -> Receipt:
        check_is_fitted(self)
        return self[-1].remove(ids, **options)

    def add(self, X: Any, y: Any, ids: Any = None, sample_weight: Any = None, **options: bool) -> Receipt:
        check_is_fitted(self)
        return self[-1].add(self._features(X), y, ids, sample_weight, **options)

    def _features(self, X: Any) -> Any:
        return self[:-1].transform(X) if len(self.steps) > 1 else X

    def _require_certifiable(self) -> None:
        if not self.steps or not hasattr(self.steps[-1][1], "remove"):
            raise InputError("the last step must be a certified model, such as CertifiedLogisticRegression")
        for _, step in self.steps[:-1]:
            _require_unfitted(step)

    def _require_rows_apart(self, X: Any) -> None:
        """A function that fits nothing can still mix rows, as subtracting a column's mean does."""
        rows = getattr(X, "iloc", X)
        if isinstance(X, dict) or len(self.steps) == 1:
            return
        alone, among_others = (
            sparse.csr_array(self._features(rows[:count]), dtype=float)[:1] for count in (1, 64)
        )
        if (
            alone.shape != among_others.shape
            or not abs(alone - among_others).max() <= 1e-5 * np.abs(alone.data).sum()
        ):
            self.steps[-1] = (self.steps[-1][0], clone(self[-1]))  # as it was before the fit
            raise InputError(
                "the steps give the first row other features when it is alone, so they mix rows, "
                "which a certificate does not cover"
            )


def certified_pipeline(*steps: Any) -> CertifiedPipeline:
    """Put preprocessing in front of a certified model, and refuse any that would remember a removed row.

    The pipeline has `fit(X, y, ids=None, sample_weight=None)`, `add` and `remove`, as its last step does.

    Parameters
    ----------
    *steps
        Transformers that learn nothing from the rows, and then a certified estimator.

    Returns
    -------
    sklearn.pipeline.Pipeline
        The steps, named as `make_pipeline` names them.

    Examples
    --------
    >>> model = cc.removal.certified_pipeline(cc.removal.RowEncoder(), cc.removal.CertifiedRidge())
    >>> table = {"city": ["Oslo", "Lima", "Oslo"], "rooms": [3, None, 4]}
    >>> model.fit(table, [5.0, 2.0, 6.0], ids=["ann", "bo", "cy"]).remove("bo").rows
    1
    """
    pipeline = CertifiedPipeline(make_pipeline(*steps).steps)
    pipeline._require_certifiable()
    return pipeline


def _require_unfitted(step: Any) -> None:
    if isinstance(step, Pipeline | FeatureUnion):
        parts = [part for _, part in (step.steps if isinstance(step, Pipeline) else step.transformer_list)]
    elif isinstance(step, ColumnTransformer):
        parts = [step.remainder, *(part for _, part, _ in step.transformers)]
    elif step is None or isinstance(step, str) or _learns_nothing(step):
        return
    else:
        raise InputError(
            f"{type(step).__name__} is fitted on the rows, so it would remember a removed one, which "
            "the certificate does not cover; use RowEncoder, or a step whose constants are declared"
        )
    for part in parts:
        _require_unfitted(part)


def _learns_nothing(step: Any) -> bool:
    if type(step) in (OneHotEncoder, OrdinalEncoder):
        return not isinstance(step.categories, str) and step.min_frequency is step.max_categories is None
    if type(step) is SimpleImputer:
        return step.strategy == "constant" and step.keep_empty_features and not step.add_indicator
    if type(step) is CountVectorizer:
        return step.vocabulary is not None
    return type(step) is PolynomialFeatures or (
        hasattr(step, "__sklearn_tags__") and not get_tags(step).requires_fit
    )
