"""Errors that NumPy and SciPy raise when they meet a traced value in a call that we never see."""

import contextlib
import traceback
from collections.abc import Iterator

from circuitc.ir.errors import CircuitError, Source, TraceError, located

_LIBRARIES = ("numpy", "scipy")
_NEAREST = {
    "logsumexp": "cc.logsumexp",
    "softmax": "cc.nn.softmax",
    "log_softmax": "cc.nn.log_softmax",
    **{name: f"numpy.linalg.{name}" for name in ("solve", "inv", "det", "cholesky", "norm")},
}
# What NumPy says when its compiled code meets an array of objects, or a traced key.
_ABOUT_OBJECTS = ("dtype('O')", "object arrays", "has no callable", "are valid indices", "must be of integer")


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
        if package == "scipy":
            nearest = f"the nearest call that can is {_NEAREST[call]}" if call in _NEAREST else None
            message = f"SciPy's {call} cannot be traced; {nearest or 'docs/dsl.md lists the calls that can'}"
        elif ours is error:
            raise
        else:
            message = (
                f"NumPy cannot do this with traced values in a plain array, or as its key ({error}). "
                "Make the array a traced value with cc.asarray first, and change it with x.at[key].set(value)"
            )
        raise TraceError(located(line, message)) from error


def _culprit(error: BaseException) -> tuple[Source | None, str | None, str | None]:
    """The user's last line, and the package and the name of the library's function that it called."""
    line = package = call = None
    for frame, number in traceback.walk_tb(error.__traceback__):
        own = frame.f_globals.get("__name__", "").partition(".")[0]
        if own not in (*_LIBRARIES, "circuitc", "contextlib"):
            line, package, call = Source(frame.f_code.co_filename, number), None, None
        elif own in _LIBRARIES and call in (None, "wrapper"):  # SciPy decorates its functions
            package, call = own, frame.f_code.co_name
    return line, package, call
