"""Opening a table. The format is told from the file's first bytes, not from its name."""

import os
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.extras import require
from circuitc.ir.errors import FormatError, InputError
from circuitc.tables.delimited import read_delimited
from circuitc.tables.table import Table


def read_table(
    path: str | os.PathLike[str], expected: Iterable[str | None] = (), decimal: str | None = None
) -> Table:
    """Read CSV, TSV, Parquet or NPZ.

    `expected` names columns that help to tell the header from a title above it. `decimal` is "." or ",",
    for text whose numbers leave that open. In an NPZ file, a matrix `X` is the columns `X[0]`, `X[1]`, ...
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark is '.' or ',', not {decimal!r}")
    path = Path(path)
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return Table(str(path), _parquet_columns(path), decimal=decimal)
    if magic in (b"PK\3\4", b"PK\5\6"):
        return Table(str(path), _npz_columns(path), decimal=decimal)
    return read_delimited(path, [name for name in expected if name], decimal)


def _parquet_columns(path: Path) -> list[tuple[str, Any]]:
    arrow = require("pyarrow", "tables")
    try:
        table = require("pyarrow.parquet", "tables").ParquetFile(path).read()
    except (arrow.ArrowException, OSError) as error:
        raise FormatError(f"{path} is a damaged Parquet file: {error}") from None
    return [
        (name, values.cast(values.type.value_type) if arrow.types.is_dictionary(values.type) else values)
        for name, values in zip(table.column_names, table.columns)
        if not name.startswith("__index_level_")  # where pandas keeps an index without a name
    ]


def _npz_columns(path: Path) -> list[tuple[str, Any]]:
    arrow = require("pyarrow", "tables")
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise FormatError(f"{path} is not an NPZ file of plain numbers and text: {error}") from None
    columns: list[tuple[str, np.ndarray]] = []
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise FormatError(f"{path} is a zip file but not NPZ; save a workbook as CSV")
        if array.ndim == 0 or array.dtype.kind not in "biufUS":
            raise FormatError(f"{path}: {name!r} is not a column or a matrix of real numbers or text")
        flat = array.reshape(len(array), -1 if array.size else 0).T
        columns += [(name, flat[0])] if len(flat) == 1 else [(f"{name}[{i}]", c) for i, c in enumerate(flat)]
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise FormatError(f"the arrays of {path} differ in length: {lengths}")
    return [(name, arrow.array(c.astype(c.dtype.newbyteorder("=")))) for name, c in columns]
