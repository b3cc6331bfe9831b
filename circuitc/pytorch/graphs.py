"""A function of a module, recorded once from PyTorch, and then replayed on traced values."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from circuitc.dsl import step
from circuitc.dsl.functions import zeros
from circuitc.dsl.source import at_user_line
from circuitc.dsl.tensor import Tensor, traced
from circuitc.ir import build
from circuitc.ir.errors import CircuitError, IndexRangeError, TraceError, UnsupportedError
from circuitc.ir.nested import placeholder
from circuitc.ir.node import Node
from circuitc.pytorch import tensors
from circuitc.pytorch.blocks import as_call, repeated_blocks
from circuitc.pytorch.draws import Draw
from circuitc.pytorch.hollow import Hollow
from circuitc.pytorch.layouts import channels_first, channels_last, has_channels_last
from circuitc.pytorch.operators import RULES, with_type
from circuitc.pytorch.recording import record
from circuitc.pytorch.state import state_of
from circuitc.pytorch.tape import Backward, Call, Value, mapped, values_in
from circuitc.training.custom import CustomGradient

# How and where a tensor is stored means nothing to a circuit.
_IGNORED_KEYWORDS = frozenset({"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"})


class Replayed(NamedTuple):
    outputs: list[Tensor]
    written: dict[str, Tensor]  # the new value of each parameter or buffer in `changed`
    custom: list[CustomGradient]
    masks: list[Node | None]  # for each draw, the learner's own mask if it took one


class Graph:
    """`function(model, *inputs)`, a list of tensors, for inputs of these shapes and types.

    `changed` names the weights and buffers that it writes to, apart from counters that nothing reads.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        function: Callable[..., Any],
        inputs: Sequence[torch.Tensor],
        by_inputs: bool = False,
    ) -> None:
        state = state_of(model)
        try:
            with Hollow(inputs) if repeated_blocks(model) else contextlib.nullcontext():
                self.tape = tape = record(model, function, inputs, by_inputs)
        except CircuitError as error:
            raise at_user_line(error) from None
        except Exception as error:
            shapes = f" on tensors of shapes {[tuple(own.shape) for own in inputs]}" if inputs else ""
            message = f"the function fails in PyTorch{shapes}: {type(error).__name__}: {error}"
            raise at_user_line(
                (IndexRangeError if isinstance(error, IndexError) else TraceError)(message)
            ) from error
        floats = [own for own in tape.written.values() if own.dtype.is_floating_point]
        read = {tape.stored[own] for own in tape.needed_for(tape.outputs + floats) if own in tape.stored}
        self.changed = [name for name, own in tape.written.items() if own in floats or name in read]
        self.needed = tape.needed_for([*tape.outputs, *(tape.written[name] for name in self.changed)])
        self.constants = {
            value: _kept(state[source] if isinstance(source, str) else source)
            for value, source in tape.stored.items()
            if value in self.needed
        }
        self.blocks = set() if self.has_own_gradients else repeated_blocks(model)
        self.kinds = {path: type(module).__name__ for path, module in model.named_modules()}

    @property
    def draws(self) -> list[Draw]:
        return list(self.tape.draws.values())

    @property
    def has_only_masks(self) -> bool:
        return all(draw.kept_share is not None for own, draw in self.tape.draws.items() if own in self.needed)

    @property
    def has_own_gradients(self) -> bool:
        return bool(self.tape.hooks) or any(isinstance(call.op, Backward) for call in self.tape.calls)

    def run(
        self,
        parameters: Mapping[str, Tensor],
        inputs: Sequence[Tensor],
        drawn: Sequence[Tensor] | None = None,
        own_gradients: bool = False,
    ) -> Replayed:
        """What `parameters` leaves out is a constant, with the value that it had when the graph was made.

        `drawn` has the draws that are needed. Without it dropout takes a learner's own masks, or none.
        With `own_gradients`, hooks and custom backwards are followed.
        """
        tape, replay = self.tape, _Replay(self, own_gradients)
        replay.values.update(zip(tape.inputs, inputs, strict=True))
        replay.values.update(zip([own for own in tape.draws if own in self.needed], drawn or ()))
        for value, kept in self.constants.items():
            name = tape.stored[value]
            given = parameters.get(name) if isinstance(name, str) else None
            replay.define(value, kept() if given is None else tensors.as_kind(given, value.dtype))
        replay.run(None)
        written = {name: replay.traced(tape.written[name]) for name in self.changed}
        masks = [getattr(replay.values.get(own), "node", None) for own in tape.draws]
        return Replayed(list(map(replay.traced, tape.outputs)), written, replay.custom, masks)


def _kept(tensor: torch.Tensor) -> Callable[[], Any]:
    """A weight becomes a table, which views do not copy. A buffer stays a tensor, for PyTorch to fold."""
    if isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point():
        return functools.partial(_table, tensors.snapshot(tensor))
    return tensor.detach().cpu().clone().detach


def _table(array: Any) -> Tensor:
    return Tensor(build.table(array))


class _Replay:
    def __init__(self, graph: Graph, own_gradients: bool) -> None:
        self.graph, self.own_gradients = graph, own_gradients
        self.values: dict[Value, Any] = {}
        self.custom: list[CustomGradient] = []
        self._unsupported: dict[str, dict[str, None]] = {}

    def traced(self, value: Value) -> Tensor:
        return _traced(self.values[value])

    def define(self, value: Value, result: Any) -> None:
        self.values[value] = result
        if self.own_gradients and value in self.graph.tape.hooks:
            (self.values[value],) = self._cut(self.graph.tape.hooks[value], [value])

    def run(self, within: Backward | None) -> None:
        graph, tape = self.graph, self.graph.tape
        calls = [
            own
            for own in tape.calls
            if own.within is within and not graph.needed.isdisjoint(values_in(own.results))
        ]
        last_read = {value: place for place, call in enumerate(calls) for value in call.reads}
        last_read |= dict.fromkeys([*tape.outputs, *tape.written.values()], len(calls))
        done = 0
        for block, group in itertools.groupby(
            calls, lambda call: next((own for own in call.modules if own in graph.blocks), None)
        ):
            own = list(group)
            done += len(own)
            made = dict.fromkeys(value for call in own for value in values_in(call.results))
            self._in_turn(own)
            if block:
                given = [self.values[value] for call in own for value in call.reads if value not in made]
                given += [
                    self.values[value] for value in made if value in tape.draws and value in self.values
                ]
                self._as_call(given, [value for value in made if last_read.get(value, 0) >= done])
        if self._unsupported:
            raise at_user_line(UnsupportedError(_listed(self._unsupported)))

    def _as_call(self, given: Sequence[Any], results: Sequence[Value]) -> None:
        results = [value for value in results if isinstance(self.values[value], Tensor)]
        nodes = as_call(
            (own.node for own in given if isinstance(own, Tensor)), [self.values[own].node for own in results]
        )
        self.values.update(
            {value: traced(node, tensors.kind_of(value.dtype)) for value, node in zip(results, nodes)}
        )

    def _in_turn(self, calls: Sequence[Call]) -> None:
        needed = self.graph.needed
        for call in calls:
            if next(values_in(call.results)) in self.values:  # a draw that was given
                continue
            try:
                found = self._call(call)
            except UnsupportedError as error:
                self._unsupported.setdefault(str(error), {})[self._module_of(call)] = None
                found = mapped(call.results, Value, _stand_in)
            for value, result in zip(
                *(own if isinstance(own, list) else [own] for own in (call.results, found))
            ):
                if value in needed:
                    self.define(value, result)

    def _cut(self, rule: Backward, values: Sequence[Value]) -> list[Tensor]:
        """Stand-ins for the values, whose adjoints go through the user's rule."""
        operands = [self.traced(own).node for own in rule.operands]

        def pull(adjoints: Sequence[Node]) -> list[Node]:
            self.values.update(zip(rule.adjoints, map(Tensor, adjoints)))
            self.run(rule)
            gains = [
                zeros(own.shape) if gain is None else self.traced(gain)
                for own, gain in zip(operands, rule.gains)
            ]
            return [tensors.summed_to(gain, own.shape).node for gain, own in zip(gains, operands)]

        results = [placeholder(value.shape) for value in values]
        self.custom.append(CustomGradient(results, [self.traced(own).node for own in values], operands, pull))
        return list(map(Tensor, results))

    def _call(self, call: Call) -> Any:
        op = call.op
        if isinstance(op, Draw):
            return self._mask(op, call.results)
        if isinstance(op, Backward):
            return (
                self._cut(op, call.arguments)
                if self.own_gradients
                else list(map(self.traced, call.arguments))
            )
        arguments, keywords = mapped([call.arguments, call.keywords], Value, self.values.__getitem__)
        is_op = not isinstance(op, str)
        if is_op and not any(isinstance(self.values[own], Tensor) for own in call.reads):
            result = op(*arguments, **(keywords | {"device": "cpu"} if "device" in keywords else keywords))
            return list(result) if isinstance(result, tuple) else result
        name = op.overloadpacket.__name__ if is_op else op
        if name not in RULES or any(own.dtype.is_complex for own in values_in(call.results)):
            raise UnsupportedError(str(op))
        arguments, keywords = mapped([arguments, keywords], torch.Tensor, tensors.constant)
        result = RULES[name](*arguments, **{k: v for k, v in keywords.items() if k not in _IGNORED_KEYWORDS})
        if isinstance(call.results, Value):
            return self._like(result, call.results, op)
        result = [*result, *[None] * (len(call.results) - len(result))]
        return [
            self._like(own, value, op) if value in self.graph.needed else None
            for own, value in zip(result, call.results)
        ]

    def _like(self, result: Tensor | None, expected: Value, op: Any) -> Tensor:
        """The result with the kind that PyTorch gives it. A rule gives None for a result that it lacks."""
        if result is None:
            raise UnsupportedError(f"the indices or statistics that {op} also gives")
        assert result.shape == expected.shape, f"{op} gave {result.shape}, not {expected.shape}"
        return with_type(result, expected.dtype)

    def _mask(self, draw: Draw, value: Value) -> Any:
        """Outside training a mask is its mean, which makes dropout do nothing."""
        if draw.kept_share is None:
            raise UnsupportedError(f"aten.{draw.name}, a random draw outside a learner's loss")
        if not step.is_training():
            return torch.full(value.shape, draw.kept_share, dtype=value.dtype)
        like = self.values.get(value.like) if value.like else None
        if like is not None and has_channels_last(like):
            return channels_first(step.kept_at_random(channels_last(like).shape, draw.kept_share))
        return step.kept_at_random(value.shape, draw.kept_share)

    def _module_of(self, call: Call) -> str:
        if not call.modules:
            return "the function around the model"
        return f"{call.modules[-1] or 'the model'} ({self.graph.kinds[call.modules[-1]]})"


def _traced(value: Any) -> Any:
    return tensors.constant(value) if isinstance(value, torch.Tensor) else value


def _stand_in(expected: Value) -> Tensor:
    """Something of the right type, so that the replay can go on to find every op that is missing."""
    if expected.dtype.is_floating_point or expected.dtype.is_complex:
        return zeros(expected.shape)
    return tensors.constant(torch.zeros(expected.shape, dtype=expected.dtype))


def _listed(unsupported: Mapping[str, Mapping[str, None]]) -> str:
    lines = ["circuitc has no rule for these PyTorch operators; replace them, or the modules that use them:"]
    for op, modules in unsupported.items():
        more = f", and {len(modules) - 4} more" if len(modules) > 4 else ""
        lines.append(f"  {op} in {', '.join(list(modules)[:4])}{more}")
    return "\n".join(lines)
