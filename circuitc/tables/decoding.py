"""Turning a file's bytes into text."""

import codecs

from circuitc.ir.errors import FormatError

_EMPTY = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UNMARKED = ["utf-8", "cp1252"]
_ACCEPTED = [*_UNMARKED, "utf-16le", "utf-16be", "utf-32le", "utf-32be"]


def decode(content: bytes, source: str) -> str:
    """Text as Unicode editors or Windows save it."""
    # Statistical detectors misread short files: one takes the UTF-8 of "€5" for Windows-1252.
    from bs4 import UnicodeDammit

    if content in _EMPTY:
        return ""
    decoded = UnicodeDammit(content, user_encodings=_UNMARKED)
    text = decoded.unicode_markup or ""
    if decoded.original_encoding not in _ACCEPTED or decoded.contains_replacement_characters or "\0" in text:
        raise FormatError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return text
