"""The table of NumPy's and SciPy's calls that accept traced values. The modules of `calls` fill it in."""

import difflib
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from circuitc.dsl.convert import Traced
from circuitc.dsl.source import names_line
from circuitc.ir.errors import CircuitError, ShapeError, TraceError
from circuitc.ir.node import Node

F = TypeVar("F", bound=Callable[..., Any])

# Keyed by the name after "numpy.", such as "sum" or "linalg.det". SciPy's ufuncs have their bare names.
CALLS: dict[str, Callable[..., Any]] = {}

# NumPy gives views for these, and so do the slices, transposes and reshapes that they are made of here.
_VIEWING = {
    *("reshape", "ravel", "squeeze", "expand_dims", "atleast_1d", "atleast_2d", "atleast_3d", "astype"),
    *("transpose", "matrix_transpose", "moveaxis", "swapaxes", "flip", "fliplr", "flipud", "rot90"),
    *("split", "array_split", "hsplit", "vsplit", "unstack", "nan_to_num"),
    *(
        "copy",
        "empty_like",
        "full_like",
        "ones_like",
        "zeros_like",
    ),  # these are new already, and have a layout
}
_READ_ONLY = {"broadcast_to", "diag", "diagonal"}

# The nearest call in meaning, where the spelling would not find it.
_NEAREST = {
    **dict.fromkeys(["nonzero", "flatnonzero", "argwhere", "extract", "putmask", "place"], "where"),
    **dict.fromkeys(["unique", "partition"], "sort"),
    **dict.fromkeys(["linalg.lstsq", "linalg.pinv", "linalg.tensorsolve", "polyfit"], "linalg.solve"),
    **dict.fromkeys(["linalg.eig", "linalg.eigh", "linalg.svd", "linalg.qr"], "linalg.cholesky"),
    **dict.fromkeys(["histogram", "bincount"], "searchsorted"),
    "put": "take",
    "insert": "concatenate",
    "isin": "equal",
}


def traces(*names: str) -> Callable[[F], F]:
    """Register a function, whose positional parameters follow NumPy's, under each of `names`."""

    def register(function: F) -> F:
        CALLS.update(dict.fromkeys(names, function))
        return function

    return register


def name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, np.ufunc):
        return function.__name__
    return f"{function.__module__}.{function.__name__}".removeprefix("numpy.")


def _shown(name: str) -> str:
    return f"numpy.{name}" if hasattr(np, name.partition(".")[0]) else f"scipy.special.{name}"


@names_line
def apply(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if name not in CALLS:
        nearest = _NEAREST.get(name) or difflib.get_close_matches(name, CALLS, n=1, cutoff=0)[0]
        raise TraceError(
            f"{_shown(name)} cannot be traced; the nearest call that can is {_shown(nearest)}, "
            "and docs/dsl.md lists them all"
        )
    try:
        result = CALLS[name](*args, **kwargs)
        if name in _VIEWING:
            return result
        return _unshared(result, args if _may_view(name, args, result) else (), name in _READ_ONLY)
    except CircuitError:
        raise
    except (ValueError, IndexError) as error:  # from NumPy, which works out shapes and positions for us
        raise ShapeError(f"{_shown(name)}: {error}") from error
    except TypeError as error:
        signature = inspect.signature(CALLS[name])
        try:
            signature.bind(*args, **kwargs)
        except TypeError as mismatch:
            known = ", ".join(signature.parameters)
            raise TraceError(f"{_shown(name)} is traced with the arguments ({known}): {mismatch}") from None
        raise TraceError(f"{_shown(name)}: {error}") from error


def _may_view(name: str, args: Sequence[Any], result: Any) -> bool:
    arrays = [own.node for own in args if isinstance(own, Traced)]
    if name in ("diff", "linalg.matrix_power"):  # of order 0 and 1, they give the array itself
        return result.node in arrays
    if name == "einsum":
        return len(args) < 4 and len(arrays) == 1 and not _sums_or_multiplies(result.node, arrays[0])
    if name == "diag":
        return len(result.node.shape) == 1
    return name in _READ_ONLY or name in ("broadcast_arrays", "real", "imag")


def _sums_or_multiplies(node: Node, source: Node) -> bool:
    while node is not source and node.operands and node.op not in ("sum", "contract", "mul"):
        node = node.operands[0]
    return node is not source and bool(node.operands)


def _unshared(result: Any, viewed: Sequence[Any], is_read_only: bool) -> Any:
    """New arrays, whatever views the call made on its way. In NumPy they may be views of `viewed`."""
    if type(result) in (tuple, list):
        pairs = zip(result, viewed if len(viewed) == len(result) else itertools.repeat(None))
        return type(result)(_unshared(part, [own], is_read_only) for part, own in pairs)
    if not isinstance(result, Traced):
        return result
    fresh = type(result)(result.node)
    sources = [own for own in viewed if isinstance(own, Traced)]
    if len(sources) == 1 and fresh.node.shape:
        sources[0]._share(fresh, None, is_read_only)
    return fresh


def require_no_out(out: object) -> None:
    if out is not None:
        raise TraceError("a traced value cannot be written into an array; use the result in place of `out`")
