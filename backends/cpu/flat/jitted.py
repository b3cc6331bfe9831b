"""Loops compiled by Numba and kept in our own cache, so that later processes need not import Numba."""

import ctypes
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from circuitc.backends.cpu import jit

Loop = Callable[..., int]

# What Numba refers to in order to report an exception or free an array. These loops do neither.
_ERROR_CALLS = re.compile(
    r"^declare ([^@\n]*@(?:Py\w+|numba_gil_\w+|NRT_MemInfo_call_dtor)\(.*\)).*$", re.MULTILINE
)
_ERROR_TYPES = re.compile(r"^(@PyExc_\w+) = external .*$", re.MULTILINE)


class _NeedsRuntime(Exception):
    """The machine code calls into Numba's runtime, and so cannot be loaded without it."""


class _NotCompiledYet(Exception):
    pass


def run_without_waiting(loop: Loop, *arrays: np.ndarray) -> int:
    """By the machine code if the cache has it, and otherwise in Python."""
    try:
        return run_jitted(loop, *arrays, may_compile=False)
    except _NotCompiledYet:
        return loop(*arrays)


def run_jitted(loop: Loop, *arrays: np.ndarray, may_compile: bool = True) -> int:
    """`loop(*arrays)`, for a function of contiguous arrays that allocates nothing and raises nothing."""
    assert all(array.flags.c_contiguous for array in arrays)
    address, _ = _load(loop, tuple((array.dtype.name, array.ndim) for array in arrays), may_compile)
    arguments = [number for array in arrays for number in (array.ctypes.data, *array.shape)]
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(arguments))(address)(*arguments)


@functools.cache
def _load(loop: Loop, types: tuple[tuple[str, int], ...], may_compile: bool) -> tuple[int, object]:
    """The entry's address, and what keeps it alive."""
    compiled = functools.cache(lambda: _compile(loop, types))

    def generate() -> tuple[str, dict[str, Any]]:
        if not may_compile:
            raise _NotCompiledYet
        text = _ERROR_CALLS.sub(r"define internal \1 { unreachable }", compiled().inspect_llvm())
        text = _ERROR_TYPES.sub(r"\1 = internal global i8 0", text)
        if re.search(r"^declare [^@]*@(?!llvm\.)|^@\S+ = external ", text, re.MULTILINE):
            raise _NeedsRuntime
        return text, {"name": compiled().native_name}

    try:
        library = jit.load(repr((loop.__module__, loop.__name__, types)), generate)
    except _NeedsRuntime:
        return compiled().address, compiled
    return library.address(library.metadata["name"]), library


def _compile(loop: Loop, types: tuple[tuple[str, int], ...]) -> Any:
    import numba

    parameters, arrays, signature = [], [], []
    for n, (dtype, rank) in enumerate(types):
        lengths = [f"length{n}_{axis}" for axis in range(rank)]
        parameters += [f"data{n}", *lengths]
        arrays.append(f"carray(data{n}, ({', '.join(lengths)},))")
        signature += [numba.types.CPointer(numba.from_dtype(np.dtype(dtype))), *[numba.int64] * rank]
    options: dict[str, Any] = {"error_model": "numpy"}
    names = {"carray": numba.carray, "loop": numba.njit(inline="always", **options)(loop)}
    exec(f"def entry({', '.join(parameters)}): return loop({', '.join(arrays)})", names)
    return numba.cfunc(numba.int64(*signature), **options)(names["entry"])
