"""A user's rows as a store's features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from circuitc.ir.errors import InputError, ShapeError
from circuitc.removal.encoding.features import Encoding
from circuitc.tables import Table
from circuitc.tables.frames import as_frame, as_table


def plain_features(X: Any, names: Sequence[str] | None) -> tuple[Any, list[str]]:
    """A matrix to fit, and the names of its columns."""
    if isinstance(X, Table):
        names = X.names if names is None else list(map(X.find, names))
        return X.numbers(names), names
    features = _as_matrix(X)
    if features.ndim != 2 or 0 in features.shape:
        raise InputError(f"expected a matrix with a row for each example, got shape {features.shape}")
    names = getattr(X, "columns", _default_names(features.shape[1])) if names is None else names
    if len(names) != features.shape[1]:
        raise InputError(f"there are {features.shape[1]} features but {len(names)} names")
    return features, list(map(str, names))


def encoded_features(
    X: Any, names: Sequence[str] | None, schema: Mapping[str, Any] | None, width: int, version: int
) -> tuple[Encoding, Any]:
    table = as_table(X)
    columns = table.names if names is None else list(map(table.find, names))
    return Encoding.fit(table, columns, schema, width, version)


def features_of(
    X: Any, names: Sequence[str], encoding: Encoding | None, decimals: Mapping[str, str] | None
) -> Any:
    """More rows for a fitted model. Columns are matched by name wherever both sides have names."""
    if encoding is not None and not isinstance(X, Table):
        X = _named_by_position(X, names)
    if "," in (decimals or {}).values() and (encoding is not None or hasattr(X, "columns")):
        X = as_table(X, decimal=None)
    if isinstance(X, Table):
        X.expect_marks(decimals or {})
    if encoding is not None:
        return encoding.transform(as_table(X))
    given = list(getattr(X, "columns", ()))
    named = any(isinstance(name, str) for name in given) and list(names) != _default_names(len(names))
    reordered = given != list(names) and (named or sorted(map(str, given)) == sorted(names))
    if isinstance(X, Table) or reordered:
        return as_table(X).numbers(names)
    features = _as_matrix(X)
    if features.shape[1:] != (len(names),):
        raise ShapeError(f"expected rows of {len(names)} features, got shape {features.shape}")
    return features


def _named_by_position(X: Any, names: Sequence[str]) -> Any:
    """A matrix has no names, so its columns are those of the fit in their order. A table stays as it is."""
    frame = as_frame(X.toarray() if sparse.issparse(X) else X)
    unnamed = list(frame.columns) == list(range(len(names))) or list(names) == _default_names(frame.shape[1])
    return frame.set_axis(names, axis=1) if unnamed and set(map(str, frame.columns)) != set(names) else frame


def as_layout(features: Any, is_sparse: bool) -> Any:
    if is_sparse:
        return sparse.csr_array(features)
    return features.toarray() if sparse.issparse(features) else features


def _default_names(count: int) -> list[str]:
    return [f"X[{column}]" for column in range(count)]


def _as_matrix(X: Any) -> Any:
    try:
        return sparse.csr_array(X, dtype=np.float64) if sparse.issparse(X) else np.asarray(X, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"the features must be numbers, unless the store encodes them: {error}") from None
