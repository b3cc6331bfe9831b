"""Opening a table. The format is told from the file's first bytes, not from its name."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.extras import require
from circuitc.ir.errors import FormatError, InputError
from circuitc.tables.decoding import decode
from circuitc.tables.delimited import read_delimited
from circuitc.tables.table import Table
from circuitc.tables.workbooks import read_workbook

_PARQUET, _ZIP, _XLS = b"PAR1", (b"PK\3\4", b"PK\5\6"), b"\xd0\xcf\x11\xe0"
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}


def read_table(
    path: str | os.PathLike[str], expected: Iterable[str | None] = (), decimal: str | None = None
) -> Table:
    """Read CSV, TSV, xlsx, Parquet or NPZ. In an NPZ file, a matrix `X` is the columns `X[0]`, `X[1]`, ...

    Parameters
    ----------
    path
        The file.
    expected
        Names of columns, which help to tell the header from a title above it, and to choose a sheet.
    decimal
        "." or ",", for text whose numbers leave the decimal mark open.

    Returns
    -------
    Table
        The file's columns.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from circuitc.tables import read_table
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "prices.csv")
    ...     _ = path.write_text("item;price\\n007;1,5\\n")
    ...     table = read_table(path)
    >>> table.text("item"), table.numbers(["price"]).tolist()
    (['007'], [[1.5]])
    """
    return parse_table(Path(path).read_bytes(), str(path), expected, decimal)


def is_binary_table(content: bytes) -> bool:
    return content.startswith((_PARQUET, *_ZIP, _XLS))


def parse_table(
    content: bytes, source: str, expected: Iterable[str | None] = (), decimal: str | None = None
) -> Table:
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark is '.' or ',', not {decimal!r}")
    names = [name for name in expected if name]
    if not is_binary_table(content):
        return read_delimited(decode(content, source), source, names, decimal)
    if content.startswith(_PARQUET):
        return _read_parquet(content, source, decimal)
    if content.startswith(_XLS) or _is_workbook(content, source):
        return read_workbook(content, source, names, decimal)
    return Table(source, _npz_columns(content, source), decimal=decimal)


def _is_workbook(content: bytes, source: str) -> bool:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return not _WORKBOOK_PARTS.isdisjoint(archive.namelist())
    except zipfile.BadZipFile as error:
        raise FormatError(f"{source} is a damaged workbook or NPZ file: {error}") from None


def _read_parquet(content: bytes, source: str, decimal: str | None) -> Table:
    arrow = require("pyarrow", "tables")
    try:
        table = require("pyarrow.parquet", "tables").ParquetFile(arrow.BufferReader(content)).read()
    except (arrow.ArrowException, OSError) as error:
        raise FormatError(f"{source} is a damaged Parquet file: {error}") from None
    columns = [
        (name, _plain(values))
        for name, values in zip(table.column_names, table.columns)
        if not name.startswith("__index_level_")  # where pandas keeps an index without a name
    ]
    ranges = _range_indices(table)
    return Table(source, [*columns, *ranges.items()], decimal=decimal, implied=ranges)


def _plain(values: Any) -> Any:
    """A column without the packings that Arrow's text functions lack."""
    arrow = require("pyarrow", "tables")
    if arrow.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    return values.cast(arrow.large_string()) if arrow.types.is_string_view(values.type) else values


def _range_indices(table: Any) -> dict[str, Any]:
    """pandas keeps an index that counts evenly as three numbers in the file's metadata."""
    columns = {}
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == len(table):  # another tool may have dropped rows, and kept the metadata
                columns[str(index["name"])] = require("pyarrow", "tables").array(values)
    return columns


def _npz_columns(content: bytes, source: str) -> list[tuple[str, Any]]:
    arrow = require("pyarrow", "tables")
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise FormatError(f"{source} is not an NPZ file of plain numbers and text: {error}") from None
    columns: list[tuple[str, np.ndarray]] = []
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise FormatError(f"{source} is a zip file but neither NPZ nor a workbook; unpack it")
        if array.ndim == 0 or array.dtype.kind not in "biufUS":
            raise FormatError(f"{source}: {name!r} is not a column or a matrix of real numbers or text")
        flat = array.reshape(len(array), -1 if array.size else 0).T
        columns += [(name, flat[0])] if len(flat) == 1 else [(f"{name}[{i}]", c) for i, c in enumerate(flat)]
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise FormatError(f"the arrays of {source} differ in length: {lengths}")
    return [(name, arrow.array(c.astype(c.dtype.newbyteorder("=")))) for name, c in columns]
