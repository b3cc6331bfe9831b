"""From Python functions to circuits, calls and loops."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuitc import pytree
from circuitc.dsl.convert import common_kind, constant_kind, kind_of, to_node
from circuitc.dsl.foreign import explain_foreign_errors
from circuitc.dsl.integers import lifted
from circuitc.dsl.randomness import warn_of_random_draws
from circuitc.dsl.sharing import scope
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
    """In `trace`, the shape of an input that holds integers: indices, masks or lengths.

    Parameters
    ----------
    shape : int or tuple of int
        By default a scalar.

    Examples
    --------
    >>> pick = cc.trace(lambda v, i: v[i], v=(3,), i=cc.Index())
    >>> float(cc.compile(pick)([10, 20, 30], 1))
    20.0
    """

    shape: int | Sequence[int] = ()


def trace(function: Callable[..., Any], /, **shapes: Any) -> Circuit:
    """Call `function` once on symbolic values, and record what it computes.

    Parameters
    ----------
    function : callable
        It returns a value, or a pytree of values.
    **shapes : tuple of int, Index, or a dict or list of those
        The shape of each argument. A pytree's leaves become inputs with names such as "params.weight".

    Returns
    -------
    Circuit
        Its inputs follow the order of the function's parameters.

    Examples
    --------
    >>> cc.trace(lambda x, v: x * v.sum(), x=(), v=(3,))
    <Circuit circuit(x, v) with 1 outputs>
    """
    inputs: list[Node] = []
    arguments = {}
    with bulk_allocation(), scope():
        for name in _in_parameter_order(function, shapes):
            specs = pytree.named_leaves(shapes[name], name, _is_shape)
            nodes = [build.input_(path, *_type(spec, path)) for path, spec in specs]
            arguments[name] = pytree.rebuild(shapes[name], map(Tensor, nodes), _is_shape)
            inputs += nodes
        with warn_of_random_draws(function), explain_foreign_errors():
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
    """Loop `carry, y = step(carry, x)`. The loop is recorded once, and never unrolled.

    Parameters
    ----------
    step : callable
        It takes the carry and one entry of `xs`, and returns the next carry and a result, which may be None.
    init : pytree
        The first carry.
    xs : pytree, optional
        Arrays to step through along their first axis. Integer arrays arrive as indices.
    length : int, optional
        The number of steps, where there is no `xs`.
    reverse : bool
        Whether to start from the last entry.

    Returns
    -------
    carry, ys
        The last carry, and the results stacked along a new first axis.

    Examples
    --------
    >>> running = cc.trace(lambda v: cc.scan(lambda total, x: (total + x, total), 0, v), v=(3,))
    >>> [result.tolist() for result in cc.compile(running)([1, 2, 3])]
    [6.0, [0.0, 1.0, 3.0]]
    """
    carry, entry = parameter_names(step, ["carry", "x"])
    names = [
        path for tree, name in ((init, carry), (xs, entry)) for path, _ in pytree.named_leaves(tree, name)
    ]
    return named_scan(step, init, xs, length, reverse, name_of(step), names)


def parameter_names(function: Callable[..., Any], defaults: Sequence[str]) -> list[str]:
    """What a function calls its first arguments."""
    own = [name for name, known in (_parameters(function) or {}).items() if known.kind < _VARIADIC]
    return [*own, *defaults[len(own) :]][: len(defaults)]


def named_scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any,
    length: int | None,
    reverse: bool,
    title: str,
    names: Sequence[str],
) -> tuple[Any, Any]:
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
        leaving = [as_carry(following[path], old, path, "scan") for path, old in zip(paths, carries)]
        return leaving, _nodes(returned[1])

    count = _common_length(sequences, length, "scan")
    with scope():
        final, stacked = nested.scan(body, _nodes(init), sequences, count, bool(reverse), title, names)
    return pytree.rebuild(init, map(traced, final, kinds)), tensors_like(results[0], stacked)


def as_carry(value: Any, old: Node, path: str, loop: str) -> Node:
    node = to_node(value, index=old.control)
    if node.shape != old.shape:
        raise ShapeError(f"{path} enters the {loop} with shape {old.shape} and leaves with {node.shape}")
    if old.control and not node.control:
        raise TraceError(f"{path} enters the {loop} as an index and leaves as a ring value")
    return node if old.control else lifted(node)


@names_line
def call(circuit: Circuit, *arguments: Any) -> Any:
    """Apply a finished circuit within a trace.

    Parameters
    ----------
    circuit : Circuit
    *arguments : array_like or pytree
        One for each of its inputs.

    Returns
    -------
    Tensor, or a tuple of them for several outputs

    Examples
    --------
    >>> square = cc.trace(lambda x: x * x, x=())
    >>> float(cc.compile(cc.trace(lambda y: cc.call(square, y + 1), y=()))(2))
    9.0
    """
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

    Parameters
    ----------
    body : callable
        Arguments that are not traced are passed as they are, and become part of the subcircuit.

    Returns
    -------
    callable

    Examples
    --------
    >>> @cc.function
    ... def cube(x):
    ...     return x**3
    >>> [body.name for body in cc.trace(lambda y: cube(y) + cube(2 * y), y=()).bodies]
    ['cube']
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
        with scope():
            inner = [type(leaf)(slots[i]) if i in slots else leaf for i, leaf in enumerate(leaves)]
            inner_args, inner_kwargs = pytree.rebuild((args, kwargs), inner)
            result = body(*inner_args, **inner_kwargs)
        given = [leaves[i].node for i in slots]

        def applied(outputs: list[Node]) -> list[Node]:
            circuit, captured = nested.enclose(list(slots.values()), outputs, name_of(body))
            return nested.call(circuit, [*given, *captured])

        returned = tensors_like(result, applied(_nodes(result)))
        _write_back([(leaves[i], inner[i], slot) for i, slot in slots.items()], applied)
        return returned

    return wrapper


def _write_back(
    arguments: Sequence[tuple[Any, Tensor, Node]], applied: Callable[[list[Node]], list[Node]]
) -> None:
    """Each is the caller's argument, what the body got for it, and the node that that had at first."""
    for outer, inner, first in arguments:
        if inner.current is None and isinstance(outer, Tensor):
            outer._forget()
        elif inner.current is not first and isinstance(outer, Tensor):
            outer[...] = traced(applied([inner.node])[0], kind_of(inner))


def vmap(body: Callable[..., Any]) -> Callable[..., Any]:
    """Map a function over the first axis of all its arguments, without a loop.

    Parameters
    ----------
    body : callable
        What it closes over is shared by all entries.

    Returns
    -------
    callable
        Its results gain a first axis.

    Examples
    --------
    >>> cc.vmap(lambda row: row @ row)(cc.zeros((5, 3)))
    Tensor(shape=(5,))
    """

    @functools.wraps(body)
    @names_line
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        batched = [to_node(leaf, index=True) for leaf in pytree.leaves((args, kwargs))]
        size = _common_length(batched, None, "vmap")
        slots = [nested.placeholder(node.shape[1:], node.control) for node in batched]
        with scope():
            inner_args, inner_kwargs = tensors_like((args, kwargs), slots)
            inner = pytree.leaves((inner_args, inner_kwargs))
            result = body(*inner_args, **inner_kwargs)

        def applied(outputs: list[Node]) -> list[Node]:
            circuit, captured = nested.enclose(slots, outputs, name_of(body))
            return apply_batched(circuit, batched + captured, size)

        returned = tensors_like(result, applied(_nodes(result)))
        _write_back(list(zip(pytree.leaves((args, kwargs)), inner, slots)), applied)
        return returned

    return wrapper
