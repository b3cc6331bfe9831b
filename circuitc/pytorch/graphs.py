"""A function of a module, exported once by PyTorch, and then replayed on traced values."""

import contextlib
import functools
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.node import map_aggregate

from circuitc.dsl.functions import zeros
from circuitc.dsl.source import at_user_line
from circuitc.dsl.tensor import Tensor
from circuitc.ir import build
from circuitc.ir.errors import TraceError, UnsupportedError
from circuitc.pytorch import tensors
from circuitc.pytorch.operators import KEPT_WHOLE, RULES

# How and where a tensor is stored means nothing to a circuit.
_IGNORED_KEYWORDS = frozenset({"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"})
_PREFIX = "model."


class _Wrapper(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self.function = functools.partial(function)  # so that a module given here is not registered

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(self.model, *inputs)


def state_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters and buffers by name. Tied weights stand once, under their first name."""
    if not isinstance(model, torch.nn.Module):
        raise TraceError(f"expected a torch.nn.Module, not {type(model).__name__}")
    return dict(model.named_parameters()) | dict(model.named_buffers())


class Graph:
    """`function(model, *inputs)`, for inputs of these shapes and types.

    `read` names the weights that it uses, and `changed` the floating-point buffers that it updates.
    """

    def __init__(
        self, model: torch.nn.Module, function: Callable[..., Any], inputs: Sequence[torch.Tensor]
    ) -> None:
        state = state_of(model)
        program = _exported(_Wrapper(model, function), inputs)
        self._graph, self._signature = program.graph, program.graph_signature
        first_names = {id(tensor): name for name, tensor in state.items()}
        every_name = [
            *model.named_parameters(remove_duplicate=False),
            *model.named_buffers(remove_duplicate=False),
        ]
        self._names = {_PREFIX + name: first_names[id(tensor)] for name, tensor in every_name}
        self._stored: dict[str, tuple[str | None, Any]] = {}
        for spec in self._signature.input_specs:
            if spec.kind is not InputKind.USER_INPUT:
                name = self._names.get(spec.target or "")
                tensor = state[name] if name else program.constants[spec.target]
                self._stored[spec.arg.name] = name or first_names.get(id(tensor)), _kept(tensor)
        used = [node.name for node in self._graph.nodes if node.users and node.name in self._stored]
        self.read = {self._stored[name][0] for name in used}
        mutated = (self._names.get(target) for target in self._signature.buffers_to_mutate.values())
        self.changed = [name for name in mutated if name and state[name].is_floating_point()]

    def run(
        self, parameters: Mapping[str, Tensor], inputs: Sequence[Tensor]
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """The outputs, and the new value of each buffer in `changed`.

        What `parameters` leaves out is a constant, with the value that it had when the graph was made.
        """
        values: dict[torch.fx.Node, Any] = {}
        given = iter(inputs)
        unsupported: dict[str, dict[str, None]] = {}
        for node in self._graph.nodes:
            arguments, keywords = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "placeholder" and node.name in self._stored:
                name, kept = self._stored[node.name]
                values[node] = parameters[name] if name and name in parameters else kept()
            elif node.op == "placeholder":
                values[node] = next(given)
            elif node.op == "call_function":
                try:
                    values[node] = _call(node, arguments, dict(keywords))
                except UnsupportedError as error:
                    unsupported.setdefault(str(error), {})[_module_of(node)] = None
                    values[node] = _stand_in(node)
            else:
                values[node] = arguments[0] if node.op == "output" else None
        if unsupported:
            raise at_user_line(UnsupportedError(_listed(unsupported)))
        results = list(zip(self._signature.output_specs, map(_traced, values[node])))
        outputs = [value for spec, value in results if spec.kind is OutputKind.USER_OUTPUT]
        updates = {
            self._names[spec.target]: value
            for spec, value in results
            if spec.kind is OutputKind.BUFFER_MUTATION and self._names.get(spec.target) in self.changed
        }
        return [value for value in outputs if value is not None], updates


def _kept(tensor: torch.Tensor) -> Callable[[], Any]:
    """A weight becomes a table, which views do not copy. A buffer stays a tensor, for PyTorch to fold."""
    if isinstance(tensor, torch.nn.Parameter):
        array = tensors.snapshot(tensor)
        return lambda: Tensor(build.table(array))
    copy = tensor.detach().cpu().clone()
    return lambda: copy


def _exported(module: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> torch.export.ExportedProgram:
    table = torch.export.default_decompositions()
    for op in KEPT_WHOLE:
        if op in table:
            table.pop(op)
    with _without_noise(), torch.enable_grad():
        try:
            program = torch.export.export(module, tuple(inputs), strict=False)
        except GuardOnDataDependentSymNode as error:
            raise at_user_line(
                TraceError(
                    "the model's control flow, or the shape of one of its tensors, depends on the data, and "
                    "a circuit is the same for all data; choose with torch.where in place of `if` and "
                    ".item(), and multiply by a mask in place of indexing with one"
                )
            ) from error
        _mark_stopped_gradients(program.graph_module)
        return program.run_decompositions(table)


@contextlib.contextmanager
def _without_noise() -> Iterator[None]:
    """Exporting warns of PyTorch's own internals, and prints the graph so far when it fails."""
    with warnings.catch_warnings(), contextlib.redirect_stderr(None):
        warnings.simplefilter("ignore")
        yield


@torch.library.custom_op("circuitc::stop_gradient", mutates_args=())
def _stop_gradient(x: torch.Tensor) -> torch.Tensor:
    return x.detach().clone()


_stop_gradient.register_fake(torch.empty_like)


def _mark_stopped_gradients(module: torch.fx.GraphModule) -> None:
    """Decomposition forgets `detach` and `no_grad`, so their results go through an op that it keeps."""
    for part in [own for own in module.modules() if isinstance(own, torch.fx.GraphModule)]:
        for node in list(part.graph.nodes):
            source = node.args[0] if node.target is operator.getitem else None
            is_switch = getattr(source, "target", None) is torch.ops.higher_order.wrap_with_set_grad_enabled
            stops = node.target is torch.ops.aten.detach.default or (is_switch and source.args[0] is False)  # type: ignore[union-attr]
            if (
                stops
                and isinstance(node.meta.get("val"), torch.Tensor)
                and node.meta["val"].is_floating_point()
            ):
                with part.graph.inserting_after(node):
                    marker = part.graph.call_function(torch.ops.circuitc.stop_gradient.default, (node,))
                marker.meta = dict(node.meta)
                node.replace_all_uses_with(marker, lambda user, marker=marker: user is not marker)
        part.recompile()


def _traced(value: Any) -> Any:
    return tensors.constant(value) if isinstance(value, torch.Tensor) else value


def _call(node: torch.fx.Node, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    target: Any = node.target
    name = target.__name__.partition(".")[0]
    if target is operator.getitem:
        return target(*arguments)
    if name.startswith(("_assert", "sym_constrain")):
        return None
    leaves: list[Any] = []
    map_aggregate((arguments, keywords), leaves.append)
    is_op = isinstance(target, torch._ops.OpOverload)
    is_random = is_op and torch.Tag.nondeterministic_seeded in target.tags
    if is_op and not is_random and not any(isinstance(leaf, Tensor) for leaf in leaves):
        return target(*arguments, **(keywords | {"device": "cpu"} if "device" in keywords else keywords))
    if name == "_to_copy" and _truncates(node):
        name = "trunc"
    shape = getattr(node.meta.get("val"), "shape", ())
    if name not in RULES or not all(isinstance(size, int) for size in shape):
        raise UnsupportedError(str(target))
    arguments, keywords = map_aggregate((arguments, keywords), _traced)
    result = RULES[name](*arguments, **{k: v for k, v in keywords.items() if k not in _IGNORED_KEYWORDS})
    return _like(result, node.meta["val"], node)


def _truncates(node: torch.fx.Node) -> bool:
    old, new = (tensors.kind_of(own.meta["val"].dtype) for own in (node.all_input_nodes[0], node))
    return (old, new) == ("f", "i")


def _like(result: Any, expected: Any, node: torch.fx.Node) -> Any:
    """The result with the kind that PyTorch gives it. A rule gives None for a result that it lacks."""
    if isinstance(expected, list | tuple):
        read = {user.args[1] for user in node.users if user.users}
        if any(position >= len(result) or result[position] is None for position in read):  # type: ignore[operator]
            raise UnsupportedError(f"the indices or statistics that {node.target} also gives")
        return [None if own is None else _like(own, wanted, node) for own, wanted in zip(result, expected)]
    assert result.shape == tuple(expected.shape), f"{node.target} gave {result.shape}, not {expected.shape}"
    return tensors.as_kind(result, expected.dtype)


def _stand_in(node: torch.fx.Node) -> Any:
    """Something of the right type, so that the replay can go on to find every op that is missing."""

    def zero(expected: Any) -> Tensor:
        if not isinstance(expected, torch.Tensor) or not all(isinstance(n, int) for n in expected.shape):
            message = (
                f"{node.target} in {_module_of(node)} makes a number or a shape depend on the data; keep it "
                "a tensor, and multiply by a mask in place of indexing with one"
            )
            raise at_user_line(TraceError(message))
        if expected.is_floating_point():
            return zeros(tuple(expected.shape))
        return tensors.constant(torch.zeros(expected.shape, dtype=expected.dtype))

    expected = node.meta.get("val")
    return list(map(zero, expected)) if isinstance(expected, list | tuple) else zero(expected)


def _module_of(node: torch.fx.Node) -> str:
    path, kind = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
    if not f"{path}.".startswith(_PREFIX):
        return "the function around the model"
    return f"{path[len(_PREFIX) :] or 'the model'} ({kind.rpartition('.')[2]})"


def _listed(unsupported: Mapping[str, Mapping[str, None]]) -> str:
    lines = ["circuitc has no rule for these PyTorch operators; replace them, or the modules that use them:"]
    for op, modules in unsupported.items():
        more = f", and {len(modules) - 4} more" if len(modules) > 4 else ""
        lines.append(f"  {op} in {', '.join(list(modules)[:4])}{more}")
    return "\n".join(lines)
