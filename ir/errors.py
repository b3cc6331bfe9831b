"""Errors that a user can cause. All derive from `CircuitError`."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple


class Source(NamedTuple):
    """The line of the user's program that made a node."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def located(source: Source | None, message: str) -> str:
    return message if source is None else f"{source}: {message}"


class CircuitError(Exception):
    """Base of every error that bad input can cause.

    Examples
    --------
    >>> try:
    ...     cc.trace(lambda x: x @ x, x=(2, 3))
    ... except cc.CircuitError as error:
    ...     print(type(error).__name__)
    ShapeError
    """


class InputError(CircuitError, ValueError):
    """An argument has a value that cannot be used."""


class ShapeError(InputError):
    """Shapes do not fit together."""


class IndexRangeError(InputError, IndexError):
    """An index lies outside its axis."""


class LimitError(InputError):
    """The work asked for is past a stated limit."""


class FormatError(InputError):
    """A file or text is damaged, foreign, or of an unknown version."""


class UnsupportedError(InputError):
    """A gate or constant has no meaning in the chosen ring or pass."""


class TraceError(CircuitError, TypeError):
    """A value was used in a way that a circuit cannot record."""


class NumericalError(CircuitError, ArithmeticError):
    """A computation overflowed, divided by zero or gave NaN."""


class ConvergenceError(NumericalError):
    """A loop did not end, a root was not found, or it has no derivative."""


class MissingExtraError(CircuitError, ImportError):
    """An optional dependency is not installed."""


class CompilerError(CircuitError, RuntimeError):
    """circuitc failed on input that it should have taken."""


@contextlib.contextmanager
def our_fault(task: str, source: Source | None) -> Iterator[None]:
    """Turn an error that no input should cause into one that says so, at the user's line."""
    try:
        yield
    except (LookupError, AssertionError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        if isinstance(error, CircuitError):
            raise
        message = (
            f"circuitc failed to compile {task} ({type(error).__name__}: {error}). This is a fault in "
            'circuitc, not in your program; please report it. tier="interpreter" may get around it'
        )
        raise CompilerError(located(source, message)) from error
