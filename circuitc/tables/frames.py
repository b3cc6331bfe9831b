"""Tables that are already in memory."""

from typing import Any

from circuitc.extras import require
from circuitc.ir.errors import InputError
from circuitc.tables.table import Table, as_text


def as_table(X: Any, decimal: str | None = ".") -> Table:
    """A DataFrame, or whatever pandas makes one of, such as a mapping of columns or a list of rows."""
    if isinstance(X, Table):
        return X
    columns = [(str(name), _column(values)) for name, values in as_frame(X).items()]
    return Table("the table", columns, decimal=decimal)


def as_frame(X: Any) -> Any:
    pandas = require("pandas", "tables")
    try:
        return X.to_pandas() if hasattr(X, "to_pandas") else pandas.DataFrame(X)
    except (TypeError, ValueError) as error:
        raise InputError(f"expected a table, such as a DataFrame: {error}") from None


def _column(values: Any) -> Any:
    arrow = require("pyarrow", "tables")
    if values.dtype.kind in "iuf":
        return arrow.array(values)
    cells = [
        "" if missing else as_text(cell) for cell, missing in zip(values.tolist(), values.isna().tolist())
    ]
    return arrow.array(cells, arrow.large_string())
