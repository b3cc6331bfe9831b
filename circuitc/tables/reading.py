"""Opening a table. The format is told from the file's first bytes, not from its name."""

import bz2
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from circuitc.backends.memory import memory_bytes
from circuitc.ir.errors import FormatError, InputError, LimitError
from circuitc.tables.columnar import FEATHER, PARQUET, npz_columns, read_arrow, read_parquet_folder
from circuitc.tables.decoding import decode
from circuitc.tables.delimited import read_delimited
from circuitc.tables.json_rows import is_json, read_json
from circuitc.tables.table import Table
from circuitc.tables.workbooks import read_workbook

_ZIP, _XLS = (b"PK\3\4", b"PK\5\6"), b"\xd0\xcf\x11\xe0"
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}
_COPIES = 4  # reading takes about so many times a file's size


def read_table(
    path: str | os.PathLike[str], expected: Iterable[str | None] = (), decimal: str | None = None
) -> Table:
    """Read CSV, TSV, JSON lines, xlsx, Parquet, Feather or NPZ, which may be compressed.

    In an NPZ file, a matrix `X` is the columns `X[0]`, `X[1]`, ...

    Parameters
    ----------
    path
        The file, or a folder of Parquet files.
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
    _require_mark(decimal)
    if Path(path).is_dir():
        return read_parquet_folder(Path(path), decimal)
    _require_room(Path(path).stat().st_size, str(path))
    return parse_table(Path(path).read_bytes(), str(path), expected, decimal)


def unpacked(content: bytes, source: str) -> bytes:
    """The content of a file that gzip, bzip2 or xz compressed. Any other stays as it is."""
    opener = next((opener for start, opener in _COMPRESSED.items() if content.startswith(start)), None)
    if opener is None:
        return content
    plain = io.BytesIO()
    try:
        with opener(io.BytesIO(content)) as file:
            while plain.write(file.read(1 << 24)):
                _require_room(plain.tell(), source)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise FormatError(f"{source} is compressed, and is damaged or cut off: {error}") from None
    return plain.getvalue()


def is_binary_table(content: bytes) -> bool:
    return content.startswith((PARQUET, FEATHER, *_ZIP, _XLS))


def parse_table(
    content: bytes, source: str, expected: Iterable[str | None] = (), decimal: str | None = None
) -> Table:
    _require_mark(decimal)
    names, content = [name for name in expected if name], unpacked(content, source)
    if not is_binary_table(content):
        content = decode(content, source).encode(errors="replace")
        if is_json(content):
            return read_json(content, source, decimal)
        return read_delimited(content, source, names, decimal)
    if content.startswith((PARQUET, FEATHER)):
        return read_arrow(content, source, decimal)
    if content.startswith(_XLS) or _is_workbook(content, source):
        return read_workbook(content, source, names, decimal)
    return Table(source, npz_columns(content, source), decimal=decimal)


def _require_mark(decimal: str | None) -> None:
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark is '.' or ',', not {decimal!r}")


def _require_room(size: int, source: str) -> None:
    if _COPIES * size > memory_bytes():
        raise LimitError(
            f"{source} holds at least {size / 1e9:.3g} GB, which is too much to read into "
            f"{memory_bytes() / 1e9:.3g} GB of memory"
        )


def _is_workbook(content: bytes, source: str) -> bool:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return not _WORKBOOK_PARTS.isdisjoint(archive.namelist())
    except zipfile.BadZipFile as error:
        raise FormatError(f"{source} is a damaged workbook or NPZ file: {error}") from None
