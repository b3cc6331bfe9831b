"""Input values from the command line and from files. Nothing is evaluated or unpickled."""

import json
import re
import zipfile
import zlib
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.backends.rings import Interval, Rationals, Ring
from circuitc.backends.rings.series import scalars_of
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import FormatError, InputError

_WORD = re.compile(r"[^\[\],\s]+")
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")


def read_assignments(words: list[str], circuit: Circuit, ring: Ring, given: dict[str, Any]) -> dict[str, Any]:
    """What is `given` already, and the value of each NAME=VALUE."""
    values = dict(given)
    for word in words:
        name, value = _assignment(word, circuit, ring)
        if name in values:
            raise InputError(f"{name!r} is given twice")
        values[name] = value
    return values


def _assignment(word: str, circuit: Circuit, ring: Ring) -> tuple[str, Any]:
    """NAME=VALUE, where the value is a number, a nested list of them, or @ and a .npy file."""
    # An input's name may itself hold an equals sign.
    names = [name for name in circuit.input_names if word.startswith(f"{name}=")]
    name = max(names, key=len, default=word.partition("=")[0])
    text = word[len(name) + 1 :].strip()
    if not text:
        raise InputError(f"expected NAME=VALUE, not {word!r}; the inputs are {list(circuit.input_names)}")
    if text.startswith("@"):
        return name, _load_arrays(text[1:], many=False)
    try:
        words = json.loads(_WORD.sub(lambda match: json.dumps(match[0]), text))
    except (ValueError, RecursionError):
        raise InputError(f"{name!r} should be a number or a list such as [1, 2.5], not {text!r}") from None
    return name, _numbers(words, name, ring)


def read_values(path: str, circuit: Circuit, ring: Ring, decimal: str | None) -> dict[str, Any]:
    suffix = Path(path).suffix.lower()
    if suffix == ".npz":
        return _load_arrays(path, many=True)
    return _read_json(path, ring) if suffix == ".json" else _read_points(path, circuit, ring, decimal)


def _numbers(words: Any, name: str, ring: Ring) -> Any:
    if isinstance(words, list):
        return [_numbers(word, name, ring) for word in words]
    if isinstance(words, dict):
        return {key: _numbers(child, f"{name}.{key}", ring) for key, child in words.items()}
    # Where 0.1 can be held or enclosed exactly, it must not be rounded to a float first.
    exact = isinstance(scalars_of(ring), Rationals | Interval) and _DECIMAL.fullmatch(str(words))
    for kind in (int, Fraction if exact or "/" in str(words) else float, complex):
        try:
            return kind(words)
        except (ValueError, TypeError, ZeroDivisionError):
            continue
    raise InputError(f"{name!r} holds {words!r}, which is not a number")


def _load_arrays(path: str, many: bool) -> Any:
    wanted = "a .npz" if many else "a .npy"
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray) != many:
                return dict(loaded) if many else loaded
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        pass
    raise FormatError(f"{path}: this is not {wanted} file of numbers")


def _read_json(path: str, ring: Ring) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        names = [name for name, _ in pairs]
        if len(set(names)) < len(names):
            raise ValueError(f"{max(names, key=names.count)!r} is given twice")
        return dict(pairs)

    try:
        words = json.loads(
            Path(path).read_bytes(), parse_float=str, parse_constant=str, object_pairs_hook=without_repeats
        )
        if not isinstance(words, dict):
            raise ValueError('expected an object such as {"x": 2, "v": [1, 2.5]}')
        return {name: _numbers(value, name, ring) for name, value in words.items()}
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path}: {error}") from None


def _read_points(path: str, circuit: Circuit, ring: Ring, decimal: str | None) -> dict[str, Any]:
    """A column for each scalar input, and columns v[0], v[1], ... for the entries of the others."""
    from circuitc.tables import read_table

    shapes = [node.shape + (() if node.control else ring.element_shape) for node in circuit.inputs]
    columns = [
        [f"{name}[{n}]" for n in range(int(np.prod(shape)))] if shape else [name]
        for name, shape in zip(circuit.input_names, shapes)
    ]
    table = read_table(path, expected=[own[0] for own in columns if own], decimal=decimal)
    values = {}
    for name, node, shape, own in zip(circuit.input_names, circuit.inputs, shapes, columns):
        if not any(column in table for column in own):
            continue
        if ring.dtype.kind == "f" and not (node.control or isinstance(scalars_of(ring), Interval)):
            entries = table.numbers(own)
        elif decimal == "," and not node.control:
            raise InputError(f"tables for {ring} are read digit for digit, and need a decimal point")
        else:
            cells = _numbers([table.text(column) for column in own], name, ring)
            entries = np.array(cells, None if node.control or ring.dtype.kind == "c" else object).T
        values[name] = entries.reshape(len(table), *shape)
    if not values:
        raise FormatError(f"{path}: no column is named for an input; they are {list(circuit.input_names)}")
    return values
