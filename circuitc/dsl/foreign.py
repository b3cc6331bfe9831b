"""Errors that NumPy and SciPy raise when they meet a traced value in a call that we never see."""

import contextlib
import os
import traceback
from collections.abc import Iterator

from circuitc.dsl.source import LIBRARIES
from circuitc.ir.errors import CircuitError, Source, TraceError, located

_NEAREST = {
    "logsumexp": "cc.logsumexp",
    "softmax": "cc.nn.softmax",
    "log_softmax": "cc.nn.log_softmax",
    **{name: f"cc.{name}" for name in ("expm", "solve_triangular")},
    **{name: f"numpy.linalg.{name}" for name in ("solve", "inv", "det", "cholesky", "norm")},
}
# What NumPy says when its compiled code meets an array of objects, or a traced key.
_ABOUT_OBJECTS = (
    "dtype('O')",
    "object arrays",
    "has no callable",
    "are valid indices",
    "must be of integer",
    "not supported for the input types",
)


@contextlib.contextmanager
def explain_foreign_errors() -> Iterator[None]:
    """Within the block, such an error becomes ours, and names the user's line and the call."""
    try:
        yield
    except (TypeError, ValueError, IndexError) as error:
        line, package, call = _culprit(error)
        ours = error if isinstance(error, CircuitError) else error.__cause__
        if not (isinstance(ours, TraceError) or any(phrase in str(error) for phrase in _ABOUT_OBJECTS)):
            raise
        if package in ("scipy", "sklearn"):
            nearest = f"the nearest call that can is {_NEAREST[call]}" if call in _NEAREST else None
            owner = "SciPy" if package == "scipy" else "scikit-learn"
            message = (
                f"{owner}'s {call} cannot be traced; {nearest or 'docs/dsl.md lists the calls that can'}"
            )
            if package == "scipy" and not os.environ.get("SCIPY_ARRAY_API"):
                message += ". Many more of SciPy's trace if SCIPY_ARRAY_API=1 is set before it is imported"
        elif ours is error:
            raise
        else:
            message = (
                f"NumPy cannot do this with traced values in a plain array, or as its key ({error}). "
                "Make the array a traced value with cc.asarray first, or start from cc.zeros"
            )
        raise TraceError(located(line, message)) from error


def _culprit(error: BaseException) -> tuple[Source | None, str | None, str | None]:
    """The user's last line, and the package and the name of the library's function that it called."""
    line = package = call = None
    for frame, number in traceback.walk_tb(error.__traceback__):
        own = frame.f_globals.get("__name__", "").partition(".")[0]
        if own not in (*LIBRARIES, "circuitc", "contextlib"):
            line, package, call = Source(frame.f_code.co_filename, number), None, None
        elif own in LIBRARIES and (call is None or call.endswith(("wrapper", "wrapped", "__"))):  # decorators
            package, call = own, frame.f_code.co_name
    return line, package, call
