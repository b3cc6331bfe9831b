"""One Python module that needs only NumPy and Numba."""

import numpy as np

from circuitc.backends.rings import Ring, UInt64
from circuitc.backends.rings.series import scalars_of
from circuitc.backends.source.language import NOT_REDUCED, OUTSIDE_GUARD, listed, quoted
from circuitc.backends.source.python import ENTRY, PYTHON, prelude
from circuitc.backends.source.standalone import Argument, Standalone
from circuitc.backends.status import DIVISION_BY_ZERO, INDEX_OUT_OF_RANGE
from circuitc.ir.circuit import Circuit

_HEADER = f'''"""A circuit, exported by circuitc.

`evaluate` takes one point: an array for each of INPUTS, by position or by name. It gives an array for one
output, and a tuple for several.

Other @njit functions call `evaluate_into`. It takes the inputs and the outputs as flat arrays of WORD, or of
int64 for indices, and then the two arrays of `scratch()`. It gives 0, or else a fault:

{INDEX_OUT_OF_RANGE}  an index is outside its axis
{DIVISION_BY_ZERO}  an index or an element of a field is divided by zero
{OUTSIDE_GUARD}  the input of a polynomial is outside its range
{NOT_REDUCED}  an input is not below MODULUS

FAULTS names any others that this circuit has.
"""'''

_EVALUATE = f'''def _checked(value, name, shape, dtype):
    is_residue = MODULUS is not None and dtype != "int64"
    array = np.asarray(value, object if is_residue else None)
    if array.shape != shape:
        raise ValueError(f"argument {{name!r}} should have shape {{shape}}, not {{array.shape}}")
    if is_residue:
        if not all(isinstance(entry, (int, np.integer)) for entry in array.flat):
            raise TypeError(f"argument {{name!r}} should hold integers")
        return np.array([int(entry) % MODULUS for entry in array.flat], WORD)
    if array.size and not np.can_cast(array.dtype, dtype, "safe" if dtype == "int64" else "same_kind"):
        raise TypeError(f"argument {{name!r}} should hold {{dtype}} values, not {{array.dtype}}")
    return np.array(array, dtype, order="C")


def _words(array):
    return array.reshape(-1).view(np.int64 if array.dtype == np.int64 else WORD)


def evaluate(*positional, **named):
    """The outputs at one point."""
    names = [name for name, _, _ in INPUTS]
    if len(positional) > len(names) or set(named) != set(names[len(positional) :]):
        raise TypeError(f"evaluate takes each of {{names}} once")
    values = dict(zip(names, positional), **named)
    inputs = [_checked(values[name], name, shape, dtype) for name, shape, dtype in INPUTS]
    outputs = [np.empty(shape, WORD if MODULUS and dtype != "int64" else dtype) for shape, dtype in OUTPUTS]
    work, indices = scratch()
    fault = evaluate_into(*map(_words, inputs + outputs), work, indices)
    if fault == {INDEX_OUT_OF_RANGE}:
        raise IndexError("an index is outside its axis")
    if fault == {DIVISION_BY_ZERO}:
        raise ZeroDivisionError("division by zero")
    if fault == {OUTSIDE_GUARD}:
        raise ValueError(f"an input is outside the range of the polynomial for {{GUARDS[int(work[0]) - 1]}}")
    if fault in FAULTS:
        raise ArithmeticError(FAULTS[fault])
    results = tuple(own.astype(dtype, copy=False) for own, (_, dtype) in zip(outputs, OUTPUTS))
    return results[0] if len(results) == 1 else results'''


def numba_module(circuit: Circuit, ring: Ring) -> str:
    code = Standalone(circuit, ring, PYTHON)
    modulus = 2**64 if isinstance(scalars_of(ring), UInt64) else code.modulus
    facts = [
        f"# The circuit {code.title}.",
        f"INPUTS = [{listed([f'({own.name}, {_form(own)})' for own in code.inputs])}]",
        f"OUTPUTS = [{listed([f'({_form(own)})' for own in code.outputs])}]",
        f"GUARDS = [{listed([quoted(str(guard)) for guard in code.guards])}]",
        f"FAULTS = {code.faults!r}",
        f"WORD = np.{code.word}",
        f"MODULUS = {modulus}",
        *(_table(name, words) for name, words in code.tables.items()),
    ]
    scratch = (
        f"{ENTRY}\ndef scratch():\n    return np.empty({code.work}, WORD), np.empty({code.indices}, np.int64)"
    )
    sections = [
        "\n\n".join([_HEADER, prelude(len(code.functions.names)), "\n".join(facts)]),
        *code.definitions(),
        PYTHON.define("evaluate_into", code.entry),
        scratch,
        _EVALUATE,
    ]
    return "\n\n\n".join(sections) + "\n"


def _form(argument: Argument) -> str:
    return f'{argument.shape}, "{argument.dtype}"'


def _table(name: str, words: np.ndarray) -> str:
    plain = "float64" if words.dtype.kind == "f" else "int64"
    entries = [PYTHON.literal(number, plain).text for number in words.tolist()]
    return f"{name} = np.array([{listed(entries)}], np.{words.dtype})"
