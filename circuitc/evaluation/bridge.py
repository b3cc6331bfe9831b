"""Calls from a user's `@njit` function: a Numba function that goes straight to the machine code."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba.core import types
from numba.extending import overload

from circuitc.backends import status
from circuitc.backends.engine import RUN, Engine, Entry, encodes_in_place
from circuitc.backends.memory import ALIGNMENT
from circuitc.backends.rings import Interval, PrimeField, Ring
from circuitc.backends.rings.builder import WORD_DTYPES
from circuitc.backends.rings.series import scalars_of
from circuitc.ir.errors import ConvergenceError, IndexRangeError, NumericalError, ShapeError, TraceError

# Numba writes addresses into the user's machine code, and never says when that code is gone.
_kept_alive: list[object] = []
_FIRST_CHECK, _CHECK_FAULTS = min(status.CHECK_FAULTS), tuple(status.CHECK_FAULTS.values())


def numba_type(evaluator: Callable[..., Any], engine: Engine, guarded: bool) -> types.Dispatcher:
    """The type of a function of one point, with an argument for each input. Scalar results are numbers."""
    entry = engine.entry() if _is_direct(engine.ring) and not guarded else None
    source, names = _through_python(evaluator, engine) if entry is None else _direct(engine, entry)
    # The text holds only numbers and names made here. What users wrote reaches it as values.
    exec(source, names)
    function = numba.njit(names["call"])
    _kept_alive.append((evaluator, function, entry))
    return types.Dispatcher(function)


def _is_direct(ring: Ring) -> bool:
    """Whether native code can check and encode the arguments by itself."""
    scalars = scalars_of(ring)
    if ring.block > 1 or ring.dtype == object or isinstance(scalars, Interval):
        return False
    return isinstance(scalars, PrimeField) or encodes_in_place(ring)


def _header(engine: Engine) -> str:
    return f"def call({', '.join(f'a{n}' for n in range(len(engine.circuit.inputs)))}):"


def _through_python(evaluator: Callable[..., Any], engine: Engine) -> tuple[str, dict[str, Any]]:
    """Numba steps back into Python for the call, where the evaluator has checks of its own to run."""
    if engine.ring.dtype == object:
        raise TraceError(f"Numba has no type for the elements of {engine.ring}")
    rings = [engine.ring_of(node) for node in engine.circuit.outputs]
    ranks = [len(node.shape + ring.element_shape) for node, ring in zip(engine.circuit.outputs, rings)]
    scalars = [numba.from_dtype(ring.dtype) for ring in rings]
    results = [types.Array(scalar, rank, "C") if rank else scalar for scalar, rank in zip(scalars, ranks)]

    def evaluate(*arguments: Any) -> Any:
        outputs = evaluator(*arguments)
        arrays = outputs if isinstance(outputs, tuple) else (outputs,)
        if [array.ndim for array in arrays] != ranks:
            raise ShapeError("in an @njit function an evaluator takes one point, so loop over the batch")
        values = tuple(np.array(array, order="C")[()] for array in arrays)
        return values[0] if len(values) == 1 else values

    arguments = ", ".join(f"a{n}" for n in range(len(engine.circuit.inputs)))
    lines = [
        _header(engine),
        "with objmode(result=kind):",
        f"    result = evaluate({arguments})",
        "return result",
    ]
    kind = results[0] if len(results) == 1 else types.Tuple(results)
    return "\n    ".join(lines), {"objmode": numba.objmode, "evaluate": evaluate, "kind": kind}


def _direct(engine: Engine, entry: Entry) -> tuple[str, dict[str, Any]]:
    """One allocation holds the status, the pointers, every argument and result, and the arena."""
    names: dict[str, Any] = {**_HELPERS, "run": RUN(entry.address), "table": entry.pointers}
    inputs, end = len(engine.circuit.inputs), 8 * status.WORDS

    def reserve(size: int) -> int:
        nonlocal end
        start, end = end, end + -(-size // ALIGNMENT) * ALIGNMENT
        return start

    pointers_at = reserve(entry.pointers.nbytes)
    before, after = [], []
    for n, (node, port) in enumerate(zip(engine.circuit.inputs + engine.circuit.outputs, entry.ports)):
        ring = engine.ring_of(node)
        shape, word = node.shape + ring.element_shape, np.dtype(WORD_DTYPES[ring.word])
        start = reserve(node.size * ring.parts * word.itemsize)
        names[f"word{n}"], names[f"type{n}"], names[f"offsets{n}"] = (
            word.type,
            ring.dtype.type,
            np.array(port.offsets),
        )
        names[f"encode{n}"], names[f"decode{n}"] = _codec(ring)
        names[f"zero{n}"] = ring.encode(np.asarray(ring.constant(0), ring.dtype))
        before.append(f"words{n} = memory[{start}:{end}].view(word{n})")
        before.append(f"pointers[{port.pointer}] = base + {start}")
        if n < inputs:
            names[f"message{n}"] = f"argument {node.attrs.name!r} should be one point, of shape {shape}"
            before.append(f"if np.shape(a{n}) != {shape}: raise ShapeError(message{n})")
            before.append(f"put(encode{n}(flat(a{n}, type{n})), words{n}, offsets{n}, {port.stride})")
        else:
            words = f"take(words{n}, offsets{n}, {port.stride}, {node.size}, zero{n})"
            after.append(f"decode{n}({words})" + (f".reshape({shape})" if shape else "[0]"))
    arena_at = reserve(entry.arena_bytes)
    lines = [
        _header(engine),
        f"whole = np.empty({end + ALIGNMENT}, np.uint8)",
        f"memory = whole[-np.int64(whole.ctypes.data) % {ALIGNMENT}:]",
        "base = np.int64(memory.ctypes.data)",
        f"state = memory[:{8 * status.WORDS}].view(np.int64)",
        "state[:] = 0",
        f"pointers = memory[{pointers_at}:{pointers_at + entry.pointers.nbytes}].view(np.int64)",
        "for n in range(len(table)): pointers[n] = table[n]",
        *before,
        f"run(base, base + {pointers_at}, base + {arena_at})",
        f"check(state[{status.FAULT}])",
        f"return {', '.join(after)}",
    ]
    return "\n    ".join(lines), names


def _codec(ring: Ring) -> Sequence[Callable[[np.ndarray], np.ndarray]]:
    """Functions from a flat array of elements to the ring's words, and back."""
    word, dtype, field = WORD_DTYPES[ring.word], ring.dtype.type, scalars_of(ring)
    if not isinstance(field, PrimeField):
        return (
            numba.njit(lambda values: values.astype(dtype).view(word)),
            numba.njit(lambda words: words.view(dtype)),
        )
    modulus = np.uint64(field.modulus)
    radix, inverse = (np.uint64(pow(field.radix, power, field.modulus)) for power in (1, -1))
    return (
        numba.njit(lambda values: _scaled(values, radix, modulus)),
        numba.njit(lambda words: _scaled(words, inverse, modulus)),
    )


def _flat(value: Any, dtype: Any) -> np.ndarray:
    """A number or an array as one axis, of its own type. Exists only within Numba."""
    raise NotImplementedError


@overload(_flat)
def _flat_for_types(value, dtype):  # type: ignore[no-untyped-def]
    given = value.dtype if isinstance(value, types.Array | types.UniTuple | types.List) else value
    kinds = (types.Boolean, types.Integer, types.Float, types.Complex)
    found, wanted = (
        next((rank for rank, kind in enumerate(kinds) if isinstance(own, kind)), len(kinds))
        for own in (given, dtype.instance_type)
    )
    if found > wanted:
        raise numba.TypingError(f"an evaluator's argument holds {given} values, not {dtype.instance_type}")
    return lambda value, dtype: np.asarray(value).ravel()


@numba.njit
def _scaled(values: np.ndarray, factor: np.uint64, modulus: np.uint64) -> np.ndarray:
    """values × factor mod modulus, for signed or unsigned values."""
    result = np.empty(len(values), np.uint64)
    for n, value in enumerate(values):
        size = (np.uint64(0) - np.uint64(value) if value < 0 else np.uint64(value)) % modulus
        term = (modulus - size) % modulus if value < 0 else size
        if factor == 1 or modulus >> np.uint64(32) == 0:
            result[n] = term * factor % modulus
            continue
        total, bits = np.uint64(0), factor
        while bits:  # doubling and adding, so that nothing overflows
            if bits & np.uint64(1):
                total = total - (modulus - term) if total >= modulus - term else total + term
            term = term - (modulus - term) if term >= modulus - term else term + term
            bits >>= np.uint64(1)
        result[n] = total
    return result


@numba.njit
def _put(values: np.ndarray, words: np.ndarray, offsets: np.ndarray, stride: int) -> None:
    for element in range(len(values) // len(offsets)):
        for part, offset in enumerate(offsets):
            words[offset + element * stride] = values[element * len(offsets) + part]


@numba.njit
def _take(words: np.ndarray, offsets: np.ndarray, stride: int, size: int, zero: np.ndarray) -> np.ndarray:
    values = np.empty(size * len(offsets), words.dtype)
    for element in range(size):
        for part, offset in enumerate(offsets):
            values[element * len(offsets) + part] = (
                zero[part] if offset < 0 else words[offset + element * stride]
            )
    return values


@numba.njit
def _check(fault: int) -> None:
    if fault == status.INDEX_OUT_OF_RANGE:
        raise IndexRangeError("an index is outside its axis")
    if fault == status.DIVISION_BY_ZERO:
        raise NumericalError("division by zero")
    if fault:
        raise ConvergenceError(_CHECK_FAULTS[fault - _FIRST_CHECK])


_HELPERS = {"np": np, "ShapeError": ShapeError, "flat": _flat, "put": _put, "take": _take, "check": _check}
