"""Loops compiled by Numba and kept in our own cache, so that later processes need not import Numba.

Built without wrappers or reference counts, a loop is one function that needs nothing of Numba's or Python's.
It is called as Numba calls its own: status = function(&result, &exception, arguments...).
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from circuitc.backends.cpu import jit

Loop = Callable[..., int]


class _NeedsRuntime(Exception):
    """This version of Numba made code that calls into its runtime, and so cannot be loaded without it."""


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
    result, exception = np.zeros((2, 1), np.int64)
    arguments = [result.ctypes.data, exception.ctypes.data]
    for array in arrays:  # the fields of Numba's array, whose first two name an owner that it can do without
        arguments += [0, 0, array.size, array.itemsize, array.ctypes.data, *array.shape, *array.strides]
    status = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * len(arguments))(address)(*arguments)
    assert status == 0
    return int(result[0])


@functools.cache
def _load(loop: Loop, types: tuple[tuple[str, int], ...], may_compile: bool) -> tuple[int, object]:
    """The function's address, and what keeps it alive."""
    compiled = functools.cache(lambda: _compile(loop, types))

    def generate() -> tuple[str, dict[str, Any]]:
        if not may_compile:
            raise _NotCompiledYet
        text = compiled().library.get_llvm_str()
        if not _stands_alone(text):
            raise _NeedsRuntime
        return text, {"name": compiled().fndesc.llvm_func_name}

    try:
        library = jit.load(repr((loop.__module__, loop.__name__, types)), generate)
    except _NeedsRuntime:
        return compiled().library.get_pointer_to_function(compiled().fndesc.llvm_func_name), compiled
    return library.address(library.metadata["name"]), library


def _compile(loop: Loop, types: tuple[tuple[str, int], ...]) -> Any:
    import numba

    arrays = [numba.types.Array(numba.from_dtype(np.dtype(dtype)), rank, "C") for dtype, rank in types]
    bare: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    (compiled,) = numba.njit(numba.int64(*arrays), error_model="numpy", **bare)(loop).overloads.values()
    return compiled


def _stands_alone(text: str) -> bool:
    import llvmlite.binding as llvm

    module = llvm.parse_assembly(text, llvm.create_context())
    symbols = [*module.functions, *module.global_variables]
    return all(symbol.name.startswith("llvm.") for symbol in symbols if symbol.is_declaration)
