"""From Python functions to circuits, calls and loops."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuitc import pytree
from circuitc.dsl.convert import common_kind, constant_kind, kind_of, to_node
from circuitc.dsl.integers import lifted
from circuitc.dsl.randomness import warn_of_random_draws
from circuitc.dsl.source import at_user_line, names_line
from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir import build, nested
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, ShapeError, TraceError
from circuitc.ir.node import Node, bulk_allocation
from circuitc.ir.ops import Type
from circuitc.ir.passes.batch import apply_batched
from circuitc.ir.verify import require_closed

_VARIADIC = inspect.Parameter.VAR_POSITIONAL


@dataclass(frozen=True)
class Index:
    """In `trace`, the shape of an input that holds integers: indices, masks or lengths."""

    shape: int | Sequence[int] = ()


def trace(function: Callable[..., Any], /, **shapes: Any) -> Circuit:
    """Record `function` as a circuit. Each keyword names an argument and gives its shape.

    A dict or list of shapes is a pytree, whose leaves become inputs such as "params.weight".
    The circuit's inputs follow the order of the function's parameters.
    """
    inputs: list[Node] = []
    arguments = {}
    for name in _in_parameter_order(function, shapes):
        specs = pytree.named_leaves(shapes[name], name, _is_shape)
        nodes = [build.input_(path, *_type(spec, path)) for path, spec in specs]
        arguments[name] = pytree.rebuild(shapes[name], map(Tensor, nodes), _is_shape)
        inputs += nodes
    with bulk_allocation():
        with warn_of_random_draws(function):
            returned = _called(function, arguments)
        outputs = _nodes(returned)
        circuit = Circuit(inputs, outputs, name_of(function))
        if not outputs:
            raise at_user_line(TraceError(f"{circuit.name} returned nothing; return the values to compute"))
        if len(set(circuit.input_names)) < len(inputs):
            raise at_user_line(InputError(f"two inputs have one name: {circuit.input_names}"))
        require_closed(circuit)
        circuit.remember_lines()
    return circuit


def name_of(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else "circuit"


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter] | None:
    """None for a ufunc or a built-in function that does not say what it takes."""
    try:
        return None if isinstance(function, np.ufunc) else inspect.signature(function).parameters
    except ValueError:
        return None
    except TypeError as error:
        raise at_user_line(TraceError(f"cannot trace {name_of(function)}: {error}")) from None


def _in_parameter_order(function: Callable[..., Any], shapes: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys([*(name for name in _parameters(function) or () if name in shapes), *shapes]))


def _called(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Arguments go by name where they can. Those that no name can reach go by position, in their order."""
    parameters = _parameters(function)
    if parameters is None:
        return function(*arguments.values())
    kinds = {parameter.kind for parameter in parameters.values()}
    unnamed = [name for name in arguments if name not in parameters or parameters[name].kind == _VARIADIC]
    spills = bool(unnamed) and _VARIADIC in kinds and inspect.Parameter.VAR_KEYWORD not in kinds
    keywords, positional = dict(arguments), []
    for name, parameter in parameters.items():
        if parameter.kind == _VARIADIC and spills:
            positional += [keywords.pop(extra) for extra in unnamed]
        elif parameter.kind == parameter.POSITIONAL_ONLY or (spills and parameter.kind < _VARIADIC):
            if name not in keywords and parameter.default is parameter.empty:
                message = f"cannot trace {name_of(function)}: missing a required argument: {name!r}"
                raise at_user_line(TraceError(message))
            positional.append(keywords.pop(name, parameter.default))
    try:
        inspect.signature(function).bind(*positional, **keywords)
    except TypeError as error:
        raise at_user_line(TraceError(f"cannot trace {name_of(function)}: {error}")) from None
    return function(*positional, **keywords)


def _is_shape(spec: Any) -> bool:
    return isinstance(spec, tuple | list) and all(isinstance(size, int | np.integer) for size in spec)


def _type(spec: Any, name: str) -> Type:
    shape = spec.shape if isinstance(spec, Index) else spec
    shape = (shape,) if isinstance(shape, int | np.integer) else shape
    if not _is_shape(shape) or min(shape, default=0) < 0:
        message = f"{name} needs a shape such as () or (3, 4), or cc.Index(shape), not {spec!r}"
        raise at_user_line(ShapeError(message))
    return tuple(int(size) for size in shape), isinstance(spec, Index)


def _nodes(tree: Any) -> list[Node]:
    return [to_node(leaf) for leaf in pytree.leaves(tree)]


def tensors_like(tree: Any, nodes: Sequence[Node]) -> Any:
    """`tree` with `nodes` for leaves. What stands for booleans is still a mask."""
    return pytree.rebuild(tree, map(traced, nodes, _kinds(tree)))


def _kinds(tree: Any) -> list[str]:
    return [constant_kind(leaf) for leaf in pytree.leaves(tree)]


def _common_length(nodes: Sequence[Node], given: int | None, what: str) -> int:
    lengths = {node.shape[0] if node.shape else -1 for node in nodes} | ({given} - {None})
    length = lengths.pop() if len(lengths) == 1 else None
    if length is None or length < 0:
        shapes = [node.shape for node in nodes]
        raise ShapeError(
            f"{what} needs one length along the first axis, got shapes {shapes} and length {given}"
        )
    return int(length)


@names_line
def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Loop `carry, y = step(carry, x)` over the first axis of `xs`; gives the last carry and the stacked ys.

    The carry, `xs` and `y` are pytrees, and may be None. The loop is recorded once, never unrolled.
    Integer arrays in `xs` are indices, which turn into ring elements where arithmetic needs that.
    """
    sequences = [to_node(leaf, index=True) for leaf in pytree.leaves(xs)]
    paths = [path for path, _ in pytree.named_leaves(init, "carry")]
    kinds = _kinds(init)
    results: list[Any] = []

    def body(carries: list[Node], entries: list[Node]) -> tuple[list[Node], list[Node]]:
        entering = list(map(traced, carries, kinds))
        returned = step(pytree.rebuild(init, entering), tensors_like(xs, entries))
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise TraceError("the step of a scan must return (carry, y); y may be None")
        following = dict(pytree.named_leaves(returned[0], "carry"))
        if sorted(following) != sorted(paths):
            raise ShapeError(f"the step of a scan got {paths} and returned {list(following)}")
        widened = [common_kind([old, following[path]]) for path, old in zip(paths, entering)]
        if any(kind_of(traced(old.node, kind)) != kind_of(old) for old, kind in zip(entering, widened)):
            kinds[:] = widened  # say, a carry that starts as False and then counts
            return body(carries, entries)
        results.append(returned[1])
        return [_as_carry(following[path], old, path) for path, old in zip(paths, carries)], _nodes(
            returned[1]
        )

    count = _common_length(sequences, length, "scan")
    final, stacked = nested.scan(body, _nodes(init), sequences, count, bool(reverse), name_of(step))
    return pytree.rebuild(init, map(traced, final, kinds)), tensors_like(results[0], stacked)


def _as_carry(value: Any, old: Node, path: str) -> Node:
    node = to_node(value, index=old.control)
    if node.shape != old.shape:
        raise ShapeError(f"{path} enters the scan with shape {old.shape} and leaves with {node.shape}")
    if old.control and not node.control:
        raise TraceError(f"{path} enters the scan as an index and leaves as a ring value")
    return node if old.control else lifted(node)


@names_line
def call(circuit: Circuit, *arguments: Any) -> Any:
    """Apply a circuit within a trace. One output gives a traced value, several a tuple."""
    values = arguments if len(arguments) == len(circuit.inputs) else pytree.leaves(arguments)
    if len(values) == 1 and isinstance(values[0], dict):
        values = pytree.leaves(values)
    if len(values) != len(circuit.inputs):
        raise ShapeError(f"{circuit.name} takes {circuit.input_names}, got {len(values)} values")
    nodes = [to_node(value, index=input_.control) for value, input_ in zip(values, circuit.inputs)]
    nodes = [node if input_.control else lifted(node) for node, input_ in zip(nodes, circuit.inputs)]
    outputs = tuple(map(traced, nested.call(circuit, nodes)))
    return outputs[0] if len(outputs) == 1 else outputs


def function(body: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator that records each use of a function as a named subcircuit.

    Arguments that are not traced are passed as they are, and become part of the subcircuit.
    """

    @functools.wraps(body)
    @names_line
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        leaves = pytree.leaves((args, kwargs))
        slots = {
            i: nested.placeholder(*leaf.node.type)
            for i, leaf in enumerate(leaves)
            if isinstance(leaf, Tensor)
        }
        inner = [type(leaf)(slots[i]) if i in slots else leaf for i, leaf in enumerate(leaves)]
        inner_args, inner_kwargs = pytree.rebuild((args, kwargs), inner)
        result = body(*inner_args, **inner_kwargs)
        circuit, captured = nested.enclose(list(slots.values()), _nodes(result), name_of(body))
        return tensors_like(result, nested.call(circuit, [*(leaves[i].node for i in slots), *captured]))

    return wrapper


def vmap(body: Callable[..., Any]) -> Callable[..., Any]:
    """`body`, mapped over the first axis of all its arguments. What it closes over is shared."""

    @functools.wraps(body)
    @names_line
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        batched = [to_node(leaf, index=True) for leaf in pytree.leaves((args, kwargs))]
        size = _common_length(batched, None, "vmap")
        slots = [nested.placeholder(node.shape[1:], node.control) for node in batched]
        inner_args, inner_kwargs = tensors_like((args, kwargs), slots)
        result = body(*inner_args, **inner_kwargs)
        circuit, captured = nested.enclose(slots, _nodes(result), name_of(body))
        return tensors_like(result, apply_batched(circuit, batched + captured, size))

    return wrapper
