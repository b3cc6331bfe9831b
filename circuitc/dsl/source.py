"""Finding the user's line, for error messages."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar

from circuitc.ir.errors import CircuitError, Source, located

P = ParamSpec("P")
R = TypeVar("R")

LIBRARIES = ("numpy", "scipy", "sklearn")
_is_library: dict[str, bool] = {}
_sources: dict[tuple[str, int], Source] = {}


def user_line() -> Source | None:
    """The innermost line on the stack that is not circuitc's or a library's. Models count as users."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        file = frame.f_code.co_filename
        library = _is_library.get(file)
        if library is None:
            package, _, rest = frame.f_globals.get("__name__", "").partition(".")
            library = package in ("circuitc", *LIBRARIES) and not rest.startswith("models")
            _is_library[file] = library
        if not library:
            key = (file, frame.f_lineno)
            return _sources.get(key) or _sources.setdefault(key, Source(*key))
        frame = frame.f_back
    return None


def at_user_line(error: CircuitError) -> CircuitError:
    """The error, with the user's line in front of its message, once."""
    if not getattr(error, "has_line", False):
        error.args = (located(user_line(), str(error)),)
        error.has_line = True  # type: ignore[attr-defined]
    return error


def names_line(function: Callable[P, R]) -> Callable[P, R]:
    """Make a DSL function's errors name the user's line."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except CircuitError as error:
            at_user_line(error)
            raise

    return wrapper
