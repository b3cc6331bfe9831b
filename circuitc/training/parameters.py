"""The structure of a model's parameters, and measurements of them."""

import inspect
import math
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from circuitc import pytree
from circuitc.dsl.convert import to_ring
from circuitc.dsl.tensor import Tensor
from circuitc.dsl.tracing import name_of
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, ShapeError, TraceError
from circuitc.ir.node import Node
from circuitc.ir.ops import Shape
from circuitc.ir.verify import require_closed

# A function of the parameters in the DSL, or a circuit with one input for each parameter array.
Measurement = Callable[..., Any] | Circuit


def listed(queries: Measurement | Sequence[Measurement]) -> list[Any]:
    return list(queries) if isinstance(queries, Sequence) and not isinstance(queries, str) else [queries]


def common_shape(shapes: Iterable[Shape]) -> Shape:
    distinct = set(shapes)
    if len(distinct) != 1:
        raise ShapeError(f"give one or more measurements of one shape, not of shapes {sorted(distinct)}")
    return distinct.pop()


class ParameterTree:
    """`skeleton` is the parameters' pytree with 0 for each array. `context` is what queries may need."""

    def __init__(
        self, skeleton: Any, shapes: Sequence[Shape], context: Mapping[str, Any], dtype: str = "float64"
    ) -> None:
        self.dtype = dtype
        self.skeleton = skeleton
        self.shapes = [tuple(shape) for shape in shapes]
        self.context = dict(context)
        self.paths = [path for path, _ in pytree.named_leaves(skeleton, "params")]
        ends = np.cumsum([math.prod(shape) for shape in self.shapes]).tolist()
        self.slices = [slice(start, end) for start, end in zip([0, *ends], ends)]
        self.size: int = ends[-1]

    def inputs(self) -> list[Node]:
        return [build.input_(path, shape) for path, shape in zip(self.paths, self.shapes)]

    def tree(self, leaves: Any) -> Any:
        return pytree.rebuild(self.skeleton, leaves)

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        return [
            flat[part].reshape(shape).astype(self.dtype, copy=False)
            for part, shape in zip(self.slices, self.shapes)
        ]

    def measurement(self, query: Measurement) -> Circuit:
        """`query` as a circuit from the parameter arrays to one output."""
        inputs = self.inputs()
        if isinstance(query, Circuit):
            outputs, name = query.apply(self._matched(query, inputs)), query.name
        elif callable(query):
            wants_context = "context" in inspect.signature(query).parameters
            result = query(
                self.tree(map(Tensor, inputs)), **({"context": self.context} if wants_context else {})
            )
            outputs, name = [to_ring(result)], name_of(query)
        else:
            raise TraceError(f"a measurement is a function of the parameters, or a circuit, not {query!r}")
        if len(outputs) != 1 or outputs[0].control:
            raise ShapeError(
                f"a measurement has one real output, and {name} has not; join several with cc.stack"
            )
        circuit = Circuit(inputs, outputs, name)
        require_closed(circuit)
        return circuit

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
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "ParameterTree":
        return cls(_decoded(fields["skeleton"]), fields["shapes"], fields["context"])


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
