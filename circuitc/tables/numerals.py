"""Numbers written as text, with either decimal mark. Columns are Arrow arrays."""

import re
from typing import Any

import numpy as np

from circuitc.extras import require

_OTHER_MARK = {".": ",", ",": "."}
_SPACES = " '’\u00a0\u202f"  # these only ever separate thousands
_VOTERS = 2000


def is_text(values: Any) -> bool:
    types = require("pyarrow", "tables").types
    return types.is_string(values.type) or types.is_large_string(values.type)


def is_numeric(values: Any) -> bool:
    types = require("pyarrow", "tables").types
    return types.is_integer(values.type) or types.is_floating(values.type) or types.is_decimal(values.type)


def cast(values: Any) -> np.ndarray | None:
    """A column of numbers, or of text in Python's own spelling of them. None for any other."""
    arrow = require("pyarrow", "tables")
    try:
        values[:64].cast(arrow.float64(), safe=False)  # Arrow is slow to fail on a long column of words
        return values.cast(arrow.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (arrow.ArrowInvalid, arrow.ArrowNotImplementedError):
        return None


def parse(values: Any, decimal: str) -> np.ndarray:
    """Text as numbers, with NaN for whatever is not one."""
    compute = require("pyarrow.compute", "tables")
    cells = _tidy(values)
    digits = compute.replace_substring_regex(cells, f"[{_SPACES}{_OTHER_MARK[decimal]}]", "")
    numbers = compute.if_else(_reads(cells, decimal), compute.replace_substring(digits, ",", "."), "nan")
    return numbers.cast("float64").to_numpy(zero_copy_only=False)


def votes(values: Any, decimal: str) -> int:
    """How many cells are numbers with this decimal mark, and not with the other."""
    cells = _marked(values)
    return int((_reads(cells, decimal) & ~_reads(cells, _OTHER_MARK[decimal])).sum())


def shown_mark(values: Any) -> str | None:
    """The decimal mark that has more votes, if either has."""
    point, comma = votes(values, "."), votes(values, ",")
    return None if point == comma else "." if point > comma else ","


def first_ambiguous(values: Any) -> int | None:
    """The first row that is one number with one decimal mark, and another with the other."""
    cells = _tidy(values)
    rows = np.flatnonzero(_reads(cells, ".") & _reads(cells, ",") & _matches(cells, "[.,]"))
    return int(rows[0]) if rows.size else None


def has_marks(values: Any) -> bool:
    return len(_marked(values)) > 0


def _marked(values: Any) -> Any:
    """The first cells that hold a mark, which are enough to vote."""
    compute = require("pyarrow.compute", "tables")
    marked = compute.or_(compute.match_substring(values, "."), compute.match_substring(values, ","))
    return _tidy(values.filter(marked)[:_VOTERS])


def first_grouped(values: Any, decimal: str) -> int | None:
    """The first row that is a number only if the other mark separates thousands."""
    compute = require("pyarrow.compute", "tables")
    if not compute.any(compute.match_substring(values, _OTHER_MARK[decimal])).as_py():
        return None
    cells = _tidy(values)
    rows = np.flatnonzero(_reads(cells, decimal) & _matches(cells, re.escape(_OTHER_MARK[decimal])))
    return int(rows[0]) if rows.size else None


def _tidy(values: Any) -> Any:
    compute = require("pyarrow.compute", "tables")
    cells = compute.replace_substring(compute.utf8_trim_whitespace(values.fill_null("")), "−", "-")
    for word, digit in (("true", "1"), ("false", "0")):
        cells = compute.replace_substring_regex(cells, f"(?i)^{word}$", digit)
    return cells


def _reads(cells: Any, decimal: str) -> np.ndarray:
    mark = re.escape(decimal)
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_SPACES}{_OTHER_MARK[decimal]}]\d{{3}})+)"
    return _matches(cells, rf"^[+-]?({whole}({mark}\d*)?|{mark}\d+)([eE][+-]?\d+)?$")


def _matches(cells: Any, pattern: str) -> np.ndarray:
    found = require("pyarrow.compute", "tables").match_substring_regex(cells, pattern)
    return found.to_numpy(zero_copy_only=False)
