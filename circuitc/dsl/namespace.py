"""The array API standard, through which SciPy and scikit-learn compute with another library's arrays.

A ring value has the dtype `object`, which here stands for every floating type: the ring chooses the width.
"""

import builtins
import functools
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from circuitc.dsl import dispatch, functions
from circuitc.dsl.convert import holds_traced
from circuitc.dsl.tensor import DEVICE, Tensor
from circuitc.ir.errors import TraceError

__array_api_version__ = "2024.12"

e, inf, nan, newaxis, pi = np.e, np.inf, np.nan, None, np.pi
float32 = float64 = np.dtype(object)
_DTYPES = {name: np.dtype(name) for name in ("bool", "complex64", "complex128")} | {
    f"{sign}int{bits}": np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_NUMPY_NAMES = {
    **{f"a{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh", "tan2")},
    **{f"bitwise_{name}": name for name in ("invert", "left_shift", "right_shift")},
    "abs": "absolute",
    "concat": "concatenate",
    "conj": "conjugate",
    "permute_dims": "transpose",
    "pow": "power",
}
_CREATING = ("arange", "empty", "eye", "full", "linspace", "ones", "zeros")


def _in_numpy(dtype: Any) -> Any:
    """The dtype, or that of an array, with float64 for ring values. A Python number stays as it is."""
    if isinstance(dtype, builtins.bool | int | float | complex) or dtype is None:
        return dtype
    dtype = np.dtype(dtype.dtype if isinstance(dtype, Tensor | np.ndarray | np.generic) else dtype)
    return np.dtype(float) if dtype.hasobject else dtype


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: builtins.bool | None = None
) -> Tensor:
    if holds_traced(obj):
        value = functions.asarray(obj)
    else:
        array = np.asarray(obj, _in_numpy(dtype))
        value = functions.asindex(array) if array.dtype.kind in "biu" else functions.asarray(array)
    return astype(value, value.dtype if dtype is None else dtype, copy=builtins.bool(copy))


def astype(x: Any, dtype: Any, /, *, copy: builtins.bool = True, device: Any = None) -> Tensor:
    return functions.asarray(x).astype(dtype, copy)


def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    dtype = np.result_type(*map(_in_numpy, arrays_and_dtypes))
    return float64 if dtype.kind == "f" else dtype


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    kinds = kind if isinstance(kind, tuple) else (kind,)
    return np.isdtype(
        _in_numpy(dtype), tuple(own if isinstance(own, str) else _in_numpy(own) for own in kinds)
    )


def can_cast(from_: Any, to: Any, /) -> builtins.bool:
    return np.can_cast(_in_numpy(from_), _in_numpy(to))


def finfo(type: Any, /) -> np.finfo:
    return np.finfo(_in_numpy(type))


def iinfo(type: Any, /) -> np.iinfo:
    return np.iinfo(_in_numpy(type))


def reshape(x: Tensor, /, shape: Any, *, copy: builtins.bool | None = None) -> Tensor:
    return x.reshape(shape).copy() if copy else x.reshape(shape)


def sort(x: Tensor, /, *, axis: int = -1, descending: builtins.bool = False, stable: Any = True) -> Tensor:
    ascending = dispatch.apply("sort", (x, axis), {})
    return dispatch.apply("flip", (ascending, axis), {}) if descending else ascending


def argsort(x: Tensor, /, *, axis: int = -1, descending: builtins.bool = False, stable: Any = True) -> Tensor:
    return dispatch.apply("argsort", (-x.astype(float) if descending else x, axis), {})


def __array_namespace_info__() -> SimpleNamespace:
    defaults = {"real floating": float64, "complex floating": _DTYPES["complex128"]}
    defaults |= dict.fromkeys(["integral", "indexing"], _DTYPES["int64"])
    every = {"float32": float32, "float64": float64, **_DTYPES}
    return SimpleNamespace(
        capabilities=lambda: {
            "boolean indexing": False,
            "data-dependent shapes": False,
            "max dimensions": 32,
        },
        default_device=lambda: DEVICE,
        devices=lambda: [DEVICE],
        default_dtypes=lambda device=None: defaults,
        dtypes=lambda device=None, kind=None: {
            name: dtype for name, dtype in every.items() if kind is None or isdtype(dtype, kind)
        },
    )


def _created(name: str, *args: Any, dtype: Any = None, device: Any = None, **kwargs: Any) -> Tensor:
    if name == "full" and holds_traced(fill := kwargs.get("fill_value", args[-1])):
        return functions.broadcast_to(asarray(fill, dtype=dtype), args[0]).copy()
    if any(map(holds_traced, args)):
        return dispatch.apply(name, args, kwargs)
    return asarray(getattr(np, "zeros" if name == "empty" else name)(*args, dtype=_in_numpy(dtype), **kwargs))


def _function(name: str) -> Callable[..., Any]:
    def function(*args: Any, device: Any = None, **kwargs: Any) -> Any:
        if "correction" in kwargs:
            kwargs["ddof"] = kwargs.pop("correction")
        if args and not holds_traced(args[0]) and not any(map(holds_traced, args[1:])):
            if name not in dispatch.CALLS and not name.endswith("freq"):
                raise TraceError(f"{name} cannot be traced; docs/dsl.md lists the calls that can")
            result = operator.attrgetter(name)(np)(*args, **kwargs)
            return asarray(result)
        return dispatch.apply(name, args, kwargs)

    return function


class _Extension:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not hasattr(getattr(np, self._name), name):
            raise AttributeError(name)
        return _function(f"{self._name}.{name}")


linalg, fft = _Extension("linalg"), _Extension("fft")
# SciPy looks here for the functions of `scipy.special`.
special = SimpleNamespace(
    **{
        name: functools.partial(lambda name, *args: dispatch.apply(name, args, {}), name)
        for name in dispatch.CALLS
        if name.isidentifier() and not hasattr(np, name)
    }
)


def __getattr__(name: str) -> Any:
    if name in _DTYPES:
        return _DTYPES[name]
    if name in _CREATING:
        return functools.partial(_created, name)
    known = _NUMPY_NAMES.get(name, name)
    # The standard's functions whose shapes depend on values exist, so that they give our own error.
    if (known in dispatch.CALLS and hasattr(np, known)) or name == "nonzero" or name.startswith("unique_"):
        return _function(known)
    raise AttributeError(f"circuitc's array namespace has no {name!r}")
