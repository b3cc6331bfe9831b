"""The structure of a model's parameters, and measurements of them."""

import contextlib
import inspect
import math
import weakref
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from circuitc import pytree
from circuitc.dsl.convert import to_ring
from circuitc.dsl.step import during
from circuitc.dsl.tensor import Tensor
from circuitc.dsl.tracing import name_of
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, ShapeError, TraceError
from circuitc.ir.node import Node
from circuitc.ir.ops import Shape
from circuitc.ir.passes.composite import without_stops
from circuitc.ir.table import Table
from circuitc.ir.verify import require_closed
from circuitc.training.queries import Measured, Queries

# A function of the parameters in the DSL, or a circuit with one input for each parameter array.
Measurement = Callable[..., Any] | Circuit


def listed(queries: Measurement | Sequence[Measurement]) -> list[Any]:
    return list(queries) if isinstance(queries, Sequence) and not isinstance(queries, str) else [queries]


def common_shape(shapes: Iterable[Shape]) -> Shape:
    distinct = set(shapes)
    if len(distinct) != 1:
        raise ShapeError(f"give one or more measurements of one shape, not of shapes {sorted(distinct)}")
    return distinct.pop()


def checked_dtype(dtype: Any) -> str:
    """The name of a precision that training has."""
    with contextlib.suppress(TypeError):
        if np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype).name
    raise InputError(f'the dtype of a learner is "float32" or "float64", not {dtype!r}')


def is_within(path: str, name: str) -> bool:
    """Whether the array at `path`, such as "params.layers.0.weight", is `name` or lies under it."""
    return not name or f"{path}.".startswith(f"params.{name}.")


# The frozen arrays of the learners in this process, by digest. A sketch file holds the digests alone.
_FROZEN: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()


class _Missing(Tensor):
    """Stands for a frozen array that is not at hand, and fails once it is used."""

    __slots__ = ("path",)

    def __init__(self, path: str) -> None:
        self.path = path

    @property
    def node(self) -> Node:  # type: ignore[override]
        raise InputError(
            f"{self.path} was frozen, and a sketch does not store frozen parameters; make the learner again "
            "before you load the sketch, or use the array itself in the measurement"
        )


class ParameterTree:
    """`skeleton` is the parameters' pytree with 0 for each trained array, and a digest for each frozen one.

    `paths` and `shapes` are those of the trained arrays. `context` is what queries may need.
    """

    def __init__(
        self, skeleton: Any, shapes: Sequence[Shape], context: Mapping[str, Any], dtype: str = "float64"
    ) -> None:
        self.dtype = dtype
        self.skeleton = skeleton
        self.shapes = [tuple(shape) for shape in shapes]
        self.context = dict(context)
        self._leaves = list(pytree.named_leaves(skeleton, "params"))
        self.paths = [path for path, leaf in self._leaves if leaf == 0]
        self._frozen = {path: _FROZEN.get(leaf) for path, leaf in self._leaves if leaf != 0}
        ends = np.cumsum([math.prod(shape) for shape in self.shapes]).tolist()
        self.slices = [slice(start, end) for start, end in zip([0, *ends], ends)]
        self.size: int = ends[-1]

    def inputs(self) -> list[Node]:
        return [build.input_(path, shape) for path, shape in zip(self.paths, self.shapes)]

    @classmethod
    def of(
        cls, params: Any, arrays: Sequence[np.ndarray], frozen: Sequence[str], context: Mapping[str, Any]
    ) -> "ParameterTree":
        """`arrays` are the leaves of `params`. Those under a path of `frozen` are not trained."""
        paths = [path for path, _ in pytree.named_leaves(params, "params")]
        if unknown := [name for name in frozen if not any(is_within(path, name) for path in paths)]:
            known = [path.partition(".")[2] for path in paths[:8]]
            raise InputError(f"frozen names {unknown[0]!r}, but the parameters have paths such as {known}")
        leaves: list[int | str] = []
        for path, array in zip(paths, arrays):
            digest = Table(array).digest if any(is_within(path, name) for name in frozen) else None
            leaves.append(digest or 0)
            if digest:
                _FROZEN.setdefault(digest, array)
        shapes = [array.shape for array, leaf in zip(arrays, leaves) if leaf == 0]
        if not shapes:
            raise InputError("every parameter is frozen, so there is nothing to train")
        return cls(pytree.rebuild(params, leaves), shapes, context, arrays[0].dtype.name)

    def trained(self, leaves: Sequence[Any]) -> list[Any]:
        """Of the leaves of a whole tree, those that are trained."""
        return [leaf for leaf, (_, own) in zip(leaves, self._leaves, strict=True) if own == 0]

    def tree(self, trained: Iterable[Any]) -> Any:
        """The whole pytree. A frozen array that is not at hand is None."""
        return self._filled(trained, self._frozen)

    def traced(self, trained: Iterable[Tensor]) -> Any:
        frozen = {
            path: _Missing(path) if array is None else Tensor(build.table(array))
            for path, array in self._frozen.items()
        }
        return self._filled(trained, frozen)

    def _filled(self, trained: Iterable[Any], frozen: Mapping[str, Any]) -> Any:
        supply = iter(trained)
        leaves = [next(supply) if leaf == 0 else frozen[path] for path, leaf in self._leaves]
        return pytree.rebuild(self.skeleton, leaves)

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        return [
            flat[part].reshape(shape).astype(self.dtype, copy=False)
            for part, shape in zip(self.slices, self.shapes)
        ]

    def measurement(self, query: Measurement) -> Circuit:
        """`query` as a circuit from the parameter arrays to one output."""
        inputs = self.inputs()
        if isinstance(query, Measured) and list(query.inputs) == inputs:
            return query
        if isinstance(query, Queries):
            with during(None):
                return query._traced(self.traced(map(Tensor, inputs)), inputs, _finished)
        if isinstance(query, Circuit):
            outputs, name = query.apply(self._matched(query, inputs)), query.name
        elif callable(query):
            wants_context = "context" in inspect.signature(query).parameters
            keywords = {"context": self.context} if wants_context else {}
            with during(None):
                result = query(self.traced(map(Tensor, inputs)), **keywords)
            outputs, name = [to_ring(result)], name_of(query)
        else:
            raise TraceError(f"a measurement is a function of the parameters, or a circuit, not {query!r}")
        if len(outputs) != 1 or outputs[0].control:
            raise ShapeError(
                f"a measurement has one real output, and {name} has not; join several with cc.stack"
            )
        return _finished(Circuit(inputs, outputs, name))

    def _matched(self, query: Circuit, inputs: list[Node]) -> list[Node]:
        """Our inputs in the order of the circuit's: by path where the names are paths, else by position."""
        by_path = {path.partition(".")[2]: node for path, node in zip(self.paths, inputs)}
        for names in ([name.partition(".")[2] for name in query.input_names], list(query.input_names)):
            if len(set(names)) == len(names) and set(names) <= set(by_path):
                inputs = [by_path[name] for name in names]
                break
        if [node.type for node in query.inputs] != [node.type for node in inputs]:
            found = {name: node.shape for name, node in zip(query.input_names, query.inputs)}
            raise ShapeError(
                f"the measurement takes {found}, but the parameters are {dict(zip(self.paths, self.shapes))}"
            )
        return inputs

    def to_json(self) -> dict[str, Any]:
        return {
            "skeleton": _encoded(self.skeleton),
            "shapes": [list(s) for s in self.shapes],
            "context": self.context,
        } | ({} if self.dtype == "float64" else {"dtype": self.dtype})

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "ParameterTree":
        return cls(
            _decoded(fields["skeleton"]),
            fields["shapes"],
            fields["context"],
            checked_dtype(fields.get("dtype")),
        )


def _finished(measurement: Circuit) -> Circuit:
    require_closed(measurement)
    return without_stops(measurement)


def _encoded(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        if not all(isinstance(key, str | int) for key in tree):
            raise InputError(f"the keys of the parameters must be strings or integers: {list(tree)}")
        return {"dict": [[key, _encoded(child)] for key, child in tree.items()]}
    if isinstance(tree, tuple):
        return {"tuple": [_encoded(child) for child in tree], "fields": list(getattr(tree, "_fields", ()))}
    return [_encoded(child) for child in tree] if isinstance(tree, list) else tree


def _decoded(tree: Any) -> Any:
    if isinstance(tree, dict) and "dict" in tree:
        return {key: _decoded(child) for key, child in tree["dict"]}
    if isinstance(tree, dict):
        children = [_decoded(child) for child in tree["tuple"]]
        return namedtuple("Parameters", tree["fields"])(*children) if tree["fields"] else tuple(children)
    return [_decoded(child) for child in tree] if isinstance(tree, list) else tree


def flat(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.reshape(-1) for array in arrays])
