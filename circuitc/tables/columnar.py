"""Files that hold typed columns: Parquet, Feather and NPZ."""

import io
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.extras import require
from circuitc.ir.errors import FormatError
from circuitc.tables.table import Table

PARQUET, FEATHER = b"PAR1", b"ARROW1"


def read_arrow(content: bytes, source: str, decimal: str | None) -> Table:
    arrow, is_parquet = require("pyarrow", "tables"), content.startswith(PARQUET)
    try:
        if is_parquet:
            table = require("pyarrow.parquet", "tables").ParquetFile(arrow.BufferReader(content)).read()
        else:
            table = arrow.ipc.open_file(content).read_all()
    except (arrow.ArrowException, OSError) as error:
        raise FormatError(
            f"{source} is a damaged {'Parquet' if is_parquet else 'Feather'} file: {error}"
        ) from None
    return _from_arrow(table, source, decimal)


def read_parquet_folder(folder: Path, decimal: str | None) -> Table:
    """As Spark and pandas write them. A subfolder such as `year=2024` gives a column."""
    arrow, datasets = require("pyarrow", "tables"), require("pyarrow.dataset", "tables")
    try:
        parts = datasets.dataset(folder, format="parquet", partitioning="hive")
        # Left alone, Arrow would drop the columns that the first file lacks, and read `007` as 7.
        own = arrow.unify_schemas(
            [part.physical_schema for part in parts.get_fragments()], promote_options="permissive"
        )
        keys = arrow.schema([(name, arrow.string()) for name in parts.schema.names if name not in own.names])
        options = {
            "schema": arrow.unify_schemas([own, keys]),
            "partitioning": datasets.HivePartitioning(keys),
        }
        table = datasets.dataset(folder, format="parquet", **options).to_table()
    except (arrow.ArrowException, ValueError, OSError) as error:
        raise FormatError(f"{folder} is a folder, but not one of Parquet files alone: {error}") from None
    return _from_arrow(table, str(folder), decimal)


def _from_arrow(table: Any, source: str, decimal: str | None) -> Table:
    columns = [
        (name, _plain(values))
        for name, values in zip(table.column_names, table.columns)
        if not name.startswith("__index_level_")  # where pandas keeps an index without a name
    ]
    ranges = _range_indices(table)
    return Table(
        source, [*columns, *ranges.items()], decimal=decimal, implied=ranges, indexed=_is_indexed(table)
    )


def _is_indexed(table: Any) -> bool:
    """Whether pandas' index has no name, and is not the rows' numbers from 0."""
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict):
            if index["name"] is None and (index["start"], index["step"]) != (0, 1):
                return True
        elif index.startswith("__index_level_") and index in table.column_names:
            return table[index].to_pylist() != list(range(len(table)))
    return False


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


def npz_columns(content: bytes, source: str) -> list[tuple[str, Any]]:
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
