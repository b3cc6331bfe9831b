"""Matching a call's arguments to a circuit's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from circuitc.backends.rings.base import Ring
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import CircuitError, ShapeError, TraceError


class Signature:
    """The inputs "params.w" and "params.b" are the leaves of one parameter, "params"."""

    def __init__(self, circuit: Circuit, ring: Ring) -> None:
        self.title = circuit.name
        self.names = circuit.input_names
        self.positions = {name: position for position, name in enumerate(self.names)}
        roots = (name.partition(".")[0] for name in self.names)
        self.parameters = tuple(
            dict.fromkeys(name if root in self.positions else root for name, root in zip(self.names, roots))
        )
        self.shapes = [node.shape + (() if node.control else ring.element_shape) for node in circuit.inputs]
        self._ring = ring
        self._converters = [_as_indices if node.control else ring.asarray for node in circuit.inputs]
        self._has_trees = self.parameters != self.names

    def bind(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> list[np.ndarray]:
        """An array of elements for each input. Shapes are not checked yet."""
        if keywords or self._has_trees or len(positional) != len(self.names):
            positional = self._leaves(positional, keywords)
        arrays = []
        for convert, value, name in zip(self._converters, positional, self.names):
            if (
                type(value) is not np.ndarray
                and getattr(value, "_mask", None) is not None
                and np.ma.is_masked(value)
            ):
                raise TraceError(f"argument {name!r} has masked entries; fill or drop them first")
            try:
                arrays.append(convert(value, name))
            except CircuitError:
                raise
            except ValueError:
                raise ShapeError(f"the rows of argument {name!r} have different lengths") from None
        return arrays

    def batch(self, arrays: Sequence[np.ndarray]) -> tuple[list[bool], int]:
        """Which arguments have an extra first axis, and its length."""
        lengths: dict[str, int] = {}
        for array, shape, name in zip(arrays, self.shapes, self.names):
            if array.shape[1:] == shape and array.ndim > len(shape):
                lengths[name] = len(array)
            elif array.shape != shape:
                raise self._wrong_shape(name, array.shape, shape)
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
            raise ShapeError(f"the arguments of a batch need one number of points, but {found}")
        return [name in lengths for name in self.names], max(lengths.values())

    def _wrong_shape(self, name: str, found: tuple[int, ...], shape: tuple[int, ...]) -> ShapeError:
        batch = f"({', '.join(['n', *map(str, shape)])}{'' if shape else ','})"
        message = f"argument {name!r} should have shape {shape}, or {batch} for a batch, not {found}"
        if self._ring.element_shape and self._converters[self.positions[name]] is not _as_indices:
            message += f"; an element of {self._ring} has shape {self._ring.element_shape}"
        return ShapeError(message)

    def _leaves(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        # More values than parameters can only be the leaves themselves.
        names = self.parameters if len(positional) <= len(self.parameters) else self.names
        if len(positional) > len(names):
            raise TraceError(f"{self._usage()} got {len(positional)} arguments")
        found: dict[str, Any] = {}
        pending = [*zip(names, positional), *keywords.items()]
        for path, value in pending:
            if path in self.positions:
                if path in found:
                    raise TraceError(f"{self._usage()} got argument {path!r} twice")
                found[path] = value
            elif value is None and "." in path:
                continue
            elif not (below := self._below(path)):
                raise TraceError(f"{self._usage()} has no argument {path!r}")
            elif isinstance(value, Mapping):
                pending += [(f"{path}.{key}", child) for key, child in value.items()]
            elif isinstance(value, list | tuple) and any(
                name[len(path) + 1 :][:1].isdigit() for name in below
            ):
                pending += [(f"{path}.{key}", child) for key, child in enumerate(value)]
            elif len(below) == 1:
                pending.append((below[0], value))
            else:
                raise TraceError(f"argument {path!r} should be a dict or list that holds {_some(below)}")
        missing = [name for name in self.names if name not in found]
        if missing:
            raise TraceError(f"{self._usage()} is missing {_some(missing)}")
        return [found[name] for name in self.names]

    def _below(self, path: str) -> list[str]:
        prefix = f"{path}."
        return [name for name in self.names if name.startswith(prefix)]

    def _usage(self) -> str:
        shown = [*self.parameters[:8], "..."] if len(self.parameters) > 8 else self.parameters
        return f"{self.title}({', '.join(shown)})"


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more


def _as_indices(values: Any, name: str) -> np.ndarray:
    array = np.asarray(values)
    fits = array.dtype.kind in "bi" or not array.size or (array.dtype.kind == "u" and array.max() < 2**63)
    if not fits:
        raise TraceError(
            f"argument {name!r} is an index and must hold 64-bit integers, not {array.dtype} values"
        )
    return array.astype(np.int64, copy=False)
