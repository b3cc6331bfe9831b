"""The encoding of tables, as a scikit-learn transformer."""

from collections.abc import Mapping
from typing import Any, Self

from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from circuitc.removal.encoding.features import WIDTH, Encoding
from circuitc.tables.frames import as_table


class RowEncoder(TransformerMixin, BaseEstimator):
    """Turns a table into sparse features, and learns nothing from its rows.

    A cell's features depend on that cell and on the schema alone, so a certificate covers them. `fit` notes
    each column's name and usual kind in `kinds_`, only so that a stray cell can be refused.

    Parameters
    ----------
    schema
        The kinds of some columns: "number", "money", "percentage", "date", "yes/no", "category", "text" or
        "ignore". An entry may also be `{"range": [low, high]}`, or for dates `{"order": "day"}` or "month".
    width
        The number of features. Raise it for much text.
    decimal
        The decimal mark of numbers that are written as text.
    version
        Which constants make the features. The command uses 2, which is finer, and suits a `lam` near 1e-4.

    Examples
    --------
    >>> encoder = cc.removal.RowEncoder()
    >>> encoder.fit_transform({"income": ["$52,000", None], "city": ["Oslo", "Lima"]}).shape
    (2, 4096)
    >>> encoder.kinds_
    {'income': 'money', 'city': 'category'}
    """

    version = 1  # of pickles that hold none

    def __init__(
        self,
        schema: Mapping[str, Any] | None = None,
        width: int = WIDTH,
        decimal: str = ".",
        version: int = 1,
    ) -> None:
        self.schema = schema
        self.width = width
        self.decimal = decimal
        self.version = version

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> sparse.csr_array:
        table = as_table(X, self.decimal)
        self.encoding_, features = Encoding.fit(table, table.names, self.schema, self.width, self.version)
        self.kinds_, self.n_features_in_ = self.encoding_.kinds, len(table.names)
        return features.whole()

    def transform(self, X: Any) -> sparse.csr_array:
        """Columns are matched by name. It needs no `fit` before it."""
        table = as_table(X, self.decimal)
        if hasattr(self, "encoding_"):
            return self.encoding_.transform(table).whole()
        return Encoding.fit(table, table.names, self.schema, self.width, self.version)[1].whole()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags
