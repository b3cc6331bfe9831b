"""Text files with one record on each line."""

import os
import unicodedata
from pathlib import Path

from circuitc.ir.errors import FormatError
from circuitc.tables.decoding import decode


def normalise(text: str, keep_case: bool = False) -> str:
    """Without surrounding space or invisible marks, with composed accents, and in lower case."""
    visible = text.replace("\ufeff", "").replace("\u200b", "").replace("\xa0", " ").strip()
    return unicodedata.normalize("NFC", visible if keep_case else visible.lower())


def read_lines(path: str | os.PathLike[str], keep_case: bool = False) -> list[str]:
    """Read a text file with one record on each line, such as a list of names.

    Parameters
    ----------
    path
        A file in UTF-8, UTF-16 or Windows-1252.
    keep_case
        Whether capitals stay as they are.

    Returns
    -------
    list of str
        The lines that are not blank, without padding and with composed accents.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "names.txt")
    ...     _ = path.write_text("Anna\\n\\n Max\\n")
    ...     cc.models.read_lines(path)
    ['anna', 'max']
    """
    text = decode(Path(path).read_bytes(), str(path)).rstrip("\x1a")
    records = [record for line in text.splitlines() if (record := normalise(line, keep_case))]
    if not records:
        raise FormatError(f"{path} holds no text")
    return records
