"""Runs a function of a module once, eagerly, and writes down the operators that PyTorch dispatches."""

import contextlib
import functools
import inspect
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from circuitc.ir.errors import CircuitError, TraceError
from circuitc.pytorch import draws
from circuitc.pytorch.aliases import Alias, Memory, View, strided
from circuitc.pytorch.operators import RULES
from circuitc.pytorch.state import own_randomness, preserved, random_state, state_of
from circuitc.pytorch.tape import Backward, Call, Tape, Value, mapped, values_in

aten = torch.ops.aten

DEPENDS_ON_DATA = (
    "the model's control flow, or the shape of one of its tensors, depends on the data, and a circuit is the "
    "same for all data; choose with torch.where in place of `if` and .item(), and multiply by a mask in "
    "place of indexing with one"
)
_ADVICE = {
    "BatchNorm": "BatchNorm(momentum=None) counts its batches in Python; give it a momentum such as 0.1",
    "_pack_padded_sequence": "pack_padded_sequence makes shapes depend on the data; run the layer on the "
    "padded batch, and take each row's output at its own length",
    **{
        name: f"aten.{name} draws from a distribution that depends on the data; draw with fixed parameters"
        for name in draws.WITH_PARAMETERS
    },
}
# Their results depend on no operand's numbers.
_FACTORIES = {f"new_{name}" for name in ("empty", "empty_strided", "zeros", "ones", "full")}
_FACTORIES |= {f"{name}_like" for name in ("empty", "zeros", "ones", "full")} | {"empty", "empty_strided"}
_RESHAPES = {"view", "_unsafe_view", "_reshape_alias"}
# They refuse weights that require a gradient, as any input of `from_torch` does while it is recorded.
_WEIGHING_CLASSES = (torch.nn.functional.cross_entropy, torch.nn.functional.nll_loss)
# Operators that turn a tensor's numbers into a Python value or into a shape.
_LOOKING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def record(
    model: torch.nn.Module,
    function: Callable[..., Any],
    inputs: Sequence[torch.Tensor],
    by_inputs: bool = False,
) -> Tape:
    """`function(model, *inputs)` gives a list of tensors. The model and the generators are left as they were.

    `by_inputs` says that gradients by the inputs matter too.
    """
    with preserved(model), own_randomness(), torch.enable_grad(), _as_when_exporting():
        recorder = _Recorder(model)
        copies = [
            own.detach().requires_grad_(by_inputs and own.is_floating_point()).clone() for own in inputs
        ]
        recorder.tape.inputs = [
            recorder.start(own, Value(tuple(own.shape), own.dtype, True, own.requires_grad)) for own in copies
        ]
        before = pickle.dumps(random_state()[1:])
        with recorder.watching():
            outputs = function(model, *copies)
        recorder.tape.is_repeatable = pickle.dumps(random_state()[1:]) == before
        return recorder.finish(outputs)


@contextlib.contextmanager
def _as_when_exporting() -> Iterator[None]:
    """Libraries then skip the shortcuts that look at the data, and recurrent layers show their steps."""
    import torch._dynamo  # now, or PyTorch imports it later, and the operators that this runs are recorded

    # None leaves a setting as it is. Which settings there are depends on the version of PyTorch.
    settings: dict[str, Any] = dict.fromkeys(inspect.signature(torch.backends.mkldnn.flags).parameters)
    with (
        mock.patch.multiple(torch.compiler, _is_compiling_flag=True, _is_exporting_flag=True),
        torch.backends.mkldnn.flags(**settings | {"enabled": False}),
    ):
        yield


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    from torch._decomp import decomposition_table, get_decompositions

    core = torch._decomp._core_aten_decompositions_post_autograd()
    plain = {
        op: own for op, own in decomposition_table.items() if own.__module__ == "torch._decomp.decompositions"
    }
    others = ["addcmul", "addcdiv", "mv", "dot"]
    return plain | dict(core) | dict(get_decompositions([getattr(aten, name) for name in others]))


class _Escapes(TorchFunctionMode):
    """What must be seen above the operators, such as numbers that leave a tensor without one."""

    def __init__(self, recorder: "_Recorder") -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__):
            self._recorder.require_fixed(args[0])
        if function is torch.nn.functional.one_hot:  # which reads the labels to check them
            given = dict(zip(["tensor", "num_classes"], args)) | kwargs
            if given.get("num_classes", -1) >= 0:
                return (given["tensor"][..., None] == torch.arange(given["num_classes"])).long()
        if function in _WEIGHING_CLASSES and kwargs.get("weight") is not None:
            kwargs = kwargs | {"weight": kwargs["weight"].detach()}
        return function(*args, **kwargs)


class _Recorder(TorchDispatchMode):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.tape, self._model = Tape(), model
        self._state = state_of(model)
        self._names = {id(tensor): name for name, tensor in self._state.items()}
        self._paths = {module: path for path, module in model.named_modules()}
        self._aliases: dict[int, Alias] = {}
        self._by_address: dict[int, Alias] = {}
        self._modules: tuple[str, ...] = ()
        self._below_autograd = 0  # within an operator, or a function with a backward of its own
        self._within: Backward | None = None
        self._foreign: dict[Memory, tuple[torch.Tensor, torch.Tensor | None]] = {}
        self._read_in_python: dict[Value, str] = {}  # each with what to say if it proves to change
        self._first = {name: self._stored(tensor) for name, tensor in self._state.items()}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        hooks, base = torch.nn.modules.module, torch.autograd.function._SingleLevelFunction

        def apply(kind: Any, *args: Any) -> Any:
            return self._custom(kind, super(base, kind).apply, args)  # type: ignore[misc]

        def enter(module: torch.nn.Module, _: Any) -> None:
            self._modules += (self._paths[module],) if module in self._paths else ()

        def leave(module: torch.nn.Module, *_: Any) -> None:
            self._modules = self._modules[: len(self._modules) - (module in self._paths)]

        try:
            with (
                hooks.register_module_forward_pre_hook(enter),
                hooks.register_module_forward_hook(leave, always_call=True),
                mock.patch.object(base, "apply", classmethod(apply), create=True),
                _Escapes(self),
                self,
            ):
                yield
        finally:
            for tensor, before in self._foreign.values():
                if before is not None:
                    tensor.data.copy_(before)

    def emit(
        self, op: Any, arguments: Sequence[Any], like: Any, keywords: dict[str, Any] | None = None
    ) -> Any:
        """Add a call, whose results have the shapes of the tensors or values `like`."""
        call = Call(op, tuple(arguments), keywords or {}, None, self._modules, self._within)
        reads = call.reads
        varies = isinstance(op, draws.Draw) or any(own.varies for own in reads)
        live = op != "stop_gradient" and any(own.live for own in reads)

        def value(own: Any) -> Value:
            return Value(tuple(own.shape), own.dtype, varies, live and own.dtype.is_floating_point)

        call.results = mapped(like, (torch.Tensor, Value), value)
        self.tape.calls.append(call)
        return call.results

    def start(self, tensor: torch.Tensor, value: Value | None = None, varies: bool = False) -> Value:
        """From now on the tensor is a memory of its own, with this value."""
        value = value or Value(tuple(tensor.shape), tensor.dtype, varies)
        alias = Alias(tensor, _address(tensor), Memory(value), (), value, value)
        self._aliases[id(tensor)] = self._by_address[alias.address] = alias
        return value

    def _stored(self, tensor: torch.Tensor) -> Value:
        name = self._names.get(id(tensor))
        value = self.start(tensor, varies=tensor.requires_grad and name is not None)
        value.live = value.varies
        self.tape.stored[value] = name or tensor.detach().clone()
        self._foreign[self._aliases[id(tensor)].memory] = tensor.data, None
        return value

    def _alias(self, tensor: torch.Tensor) -> Alias:
        """A tensor that no operator gave may share memory with one that is known, as `.data` does."""
        address, alias = _address(tensor), self._aliases.get(id(tensor))
        if alias is None or alias.address != address:
            known = self._by_address.get(address) if address else None
            view = known and strided(known.tensor, tensor)
            if known and view:
                detached = View(aten.detach.default, (), known.value)
                self._view(tensor, known, view.of(known.read(self.emit), self.emit), detached, view)
            else:
                self._stored(tensor)
        return self._aliases[id(tensor)]

    def _view(self, tensor: torch.Tensor, parent: Alias, value: Value, *views: View) -> None:
        memory = parent.memory
        self._aliases[id(tensor)] = Alias(
            tensor, _address(tensor), memory, parent.views + views, value, memory.value
        )

    def read(self, tensor: torch.Tensor) -> Value:
        """Autograd itself says where gradients stop, after `detach`, `no_grad`, `.data` or anything else."""
        value = self._alias(tensor).read(self.emit)
        is_trained = id(tensor) in self._names and tensor.requires_grad
        if value.live and not self._below_autograd and tensor.grad_fn is None and not is_trained:
            return self.emit("stop_gradient", (value,), value)
        return value

    def _write(self, tensor: torch.Tensor, value: Value) -> None:
        alias = self._alias(tensor)
        alias.write(value, torch.is_grad_enabled() or self._below_autograd > 1, self.emit)

    def _before_write(self, tensor: torch.Tensor) -> None:
        memory = self._alias(tensor).memory
        if memory in self._foreign and self._foreign[memory][1] is None:
            self._foreign[memory] = self._foreign[memory][0], self._foreign[memory][0].clone()

    def require_fixed(self, tensor: torch.Tensor, op: str = "") -> None:
        """Python is about to see the tensor's numbers, so they must be the same at every step."""
        alias = self._aliases.get(id(tensor))
        if alias is None:
            return
        path = self._modules[-1] if self._modules else None
        kind = "" if path is None else type(self._model.get_submodule(path)).__name__
        advice = next((own for key, own in _ADVICE.items() if key in kind + op), DEPENDS_ON_DATA)
        place = "" if path is None else f"in {path or 'the model'} ({kind}): "
        if alias.memory.value.varies:
            raise TraceError(place + advice)
        self._read_in_python[alias.memory.value] = place + advice

    def _require_no_state_in_python(self) -> None:
        """A buffer looks fixed within one run. If the run changes it, the next one may take another path."""
        tape = self.tape
        changed = {self._first[name]: name for name in tape.written}
        if not changed.keys() & tape.needed_for(list(self._read_in_python)):
            return
        for value, message in self._read_in_python.items():
            if sources := changed.keys() & tape.needed_for([value]):
                raise TraceError(
                    f"{message} (Python reads {changed[sources.pop()]}, which changes as it trains)"
                )

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        self._below_autograd += 1
        try:
            yield
        finally:
            self._below_autograd -= 1

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        if name in _FACTORIES or name == "_is_all_true":  # the last is for checks of arguments alone
            return self._constant(op, args, kwargs)
        if draws.is_draw(op):
            return self._drawn(op, args, kwargs)
        arguments, keywords = mapped(args, torch.Tensor, self.read), mapped(kwargs, torch.Tensor, self.read)
        if op is aten.lt.Scalar and args[1] <= 0 and self._is_uniform_draw(arguments[0]):
            return self._constant(op, args, kwargs)  # a layer that is dropped with probability 0
        if (torch.Tag.inplace_view in op.tags or op.is_view) and not (
            self._below_autograd and op._can_decompose()
        ):
            return self._viewed(op, args, kwargs, arguments)
        if name == "native_batch_norm":
            return self._batch_norm(op, args, arguments)
        is_composed = op in draws.COMPOSED or op._schema.is_mutable
        is_known = (name in RULES and name != "batch_norm") or name in _RESHAPES
        if (is_composed or not is_known) and (
            result := self._in_parts(op, args, kwargs, arguments)
        ) is not NotImplemented:
            return result
        return self._plain(op, args, kwargs, arguments, keywords)

    def _is_uniform_draw(self, value: Value) -> bool:
        return value in self.tape.draws and self.tape.draws[value].name == "rand"

    def _plain(self, op: Any, args: Any, kwargs: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """An operator that changes nothing, and whose results are new memory."""
        result, name = op(*args, **kwargs), op.overloadpacket.__name__
        if name == "index":
            seen = [own for own in args[1] if own is not None and own.dtype == torch.bool]
        else:
            seen = args if name in _ADVICE or not _LOOKING.isdisjoint(op.tags) else []
        mapped(seen, torch.Tensor, functools.partial(self.require_fixed, op=name))
        if not any(isinstance(own, torch.Tensor) for own in _listed(result)):
            return result
        if name in _RESHAPES:
            op, arguments = aten.reshape.default, arguments[:2]
        for tensor, value in zip(_listed(result), _listed(self.emit(op, arguments, result, keywords))):
            if isinstance(tensor, torch.Tensor):
                self.start(tensor, value)
        return result

    def _constant(self, op: Any, args: Any, kwargs: Any) -> torch.Tensor:
        result = op(*args, **kwargs)
        if "empty" in op.__name__:
            result.zero_()
        fill = result.reshape(-1)[0].item() if result.numel() else 0
        value = self.emit(aten.full.default, (result.shape, fill), result, {"dtype": result.dtype})
        value.like = self.read(args[0]) if op is aten.empty_like.default else None
        self.start(result, value)
        return result

    def _drawn(self, op: Any, args: Any, kwargs: Any) -> torch.Tensor:
        draw, is_in_place = draws.Draw.of(op, args, kwargs), op._schema.is_mutable
        if draw.name in draws.WITH_PARAMETERS:
            mapped(args, torch.Tensor, functools.partial(self.require_fixed, op=draw.name))
        if is_in_place:
            self._before_write(args[0])
        result = op(*args, **kwargs)
        value = self.emit(draw, (), result)
        self.tape.draws[value] = draw
        if is_in_place:
            value.like = self._alias(result).value.like
            self._write(result, value)
        else:
            self.start(result, value)
        return result

    def _viewed(self, op: Any, args: Any, kwargs: Any, arguments: list[Any]) -> Any:
        source, name = args[0], op.overloadpacket.__name__
        parent, before = self._alias(source), aten.alias(source)
        if name == "detach":  # `read` finds the stop, and autograd may attach what it saved again
            arguments = [parent.read(self.emit)]
        result = op(*args, **kwargs)
        if name.endswith("_") or name == "as_strided" or result is source:
            view = strided(before, result)
        elif name in _RESHAPES and result.dtype == source.dtype:
            view = View(aten.reshape.default, [result.shape], result)
        elif name == "detach" and not parent.memory.value.live:  # as factories do to what they make
            view = View(aten.alias.default, [], result)
        else:
            view = None if name in _RESHAPES else View(op, [*arguments[1:], *kwargs.values()], result)
        if view is None and not source.numel():  # an empty tensor that is resized, to be written to
            self.start(
                result, self.emit(aten.full.default, (result.shape, 0), result, {"dtype": result.dtype})
            )
        elif view is None:
            self.start(
                result, self.emit(f"aten.{name}, which reads memory as other entries", arguments[:1], result)
            )
        elif isinstance(result, torch.Tensor):
            self._view(result, parent, view.of(arguments[0], self.emit), view)
        else:
            values = self.emit(op, (arguments[0], *view.arguments), result)
            for position, (tensor, value) in enumerate(zip(result, values)):
                self._view(tensor, parent, value, view._replace(position=position))
        return result

    def _batch_norm(self, op: Any, args: Any, arguments: list[Any]) -> Any:
        """It moves the running statistics in place, though its schema does not say so."""
        running = [own for own in args[3:5] if own is not None and args[5]]
        mapped(running, torch.Tensor, self._before_write)
        result = op(*args)
        value, *moved = self.emit("batch_norm", arguments, [result[0], *running])
        self.start(result[0], value)
        for tensor, own in zip(running, moved):
            own.live = False
            self._write(tensor, own)
        return result

    def _in_parts(self, op: Any, args: Any, kwargs: Any, arguments: list[Any]) -> Any:
        """The result by way of other operators, or NotImplemented. An operand's stop holds for them all."""
        twins = iter(values_in(arguments))

        def twin(tensor: torch.Tensor) -> torch.Tensor:
            value = next(twins)
            if value is self._alias(tensor).value:
                return tensor
            self.start(other := tensor.clone(), value)
            return other

        given, name = mapped(args, torch.Tensor, twin), op.overloadpacket.__name__
        with self._nested():
            if op in draws.COMPOSED or not op._schema.is_mutable:
                spelled = draws.COMPOSED.get(op) or _decompositions().get(op) or op.decompose
                with self:
                    return spelled(*given, **kwargs)
            target, keywords = kwargs.get("out", args[0]), {k: v for k, v in kwargs.items() if k != "out"}
            pure = getattr(getattr(torch.ops, op.namespace), name.removesuffix("_"), None)
            if (
                pure is None
                or not (name.endswith("_") or "out" in kwargs)
                or not isinstance(target, torch.Tensor)
            ):
                raise TraceError(f"{op} changes a tensor in place, and has no form that does not; replace it")
            with self:
                result = pure(*given, **keywords).to(target.dtype)
            self._before_write(target)
            if target.shape != result.shape:
                self.start(target.resize_(result.shape))
            self._write(target.copy_(result), self.read(result))
            return target

    def _custom(self, kind: type, apply: Callable[..., Any], args: Sequence[Any]) -> Any:
        """An `autograd.Function`: its forward as it is, and its backward as the rule of its results."""
        if kind.__name__ == "CheckpointFunction" and kind.__module__ == "torch.utils.checkpoint":
            function, _, *inputs = args
            reaches = any(isinstance(own, torch.Tensor) and own.requires_grad for own in inputs)
            with torch.set_grad_enabled(reaches and torch.is_grad_enabled()):
                return function(*inputs)
        with _unwatched():
            operands = {n: self.read(own) for n, own in enumerate(args) if isinstance(own, torch.Tensor)}
        with self._nested(), self._nested():
            result = apply(*args)
        outputs = list(result) if isinstance(result, tuple) else [result]
        tracked: list[Any] = [
            own for own in outputs if isinstance(own, torch.Tensor) and own.grad_fn is not None
        ]
        operands = {position: value for position, value in operands.items() if value.live}
        # A module's hook is not followed, and an operator of a library has our rule's own gradient.
        is_plain = kind.__name__.startswith(("BackwardHookFunction", "GeneratedBackwardFor"))
        if self._below_autograd or is_plain or not (tracked and operands):
            return result

        def backward(*adjoints: torch.Tensor) -> list[Any]:
            supply = iter(adjoints)
            given = [
                next(supply)
                if any(own is other for other in tracked)
                else mapped(own, torch.Tensor, torch.zeros_like)
                for own in outputs
            ]
            gains = tracked[0].grad_fn.apply(*given)
            return [(gains if isinstance(gains, tuple) else (gains,))[position] for position in operands]

        if rule := self._backward(
            f"the backward of {kind.__name__}", list(operands.values()), tracked, backward
        ):
            with _unwatched():
                values = [self._alias(own).read(self.emit) for own in tracked]
                for tensor, value in zip(tracked, self.emit(rule, values, tracked)):
                    value.live = value.varies = True
                    self.start(tensor, value)
        return result

    def _backward(
        self,
        what: str,
        operands: list[Value],
        results: Sequence[torch.Tensor],
        run: Callable[..., Sequence[Any]],
    ) -> Backward | None:
        with _unwatched():
            adjoints = [torch.ones_like(own) for own in results]
            rule = self._within = Backward(operands, [self.start(own, varies=True) for own in adjoints])
        try:
            with self._nested(), self._nested(), torch.no_grad(), own_randomness():
                gains = run(*adjoints)
                with _unwatched():
                    rule.gains = mapped(gains, torch.Tensor, self.read)
            if any(call.within is rule and isinstance(call.op, draws.Draw) for call in self.tape.calls):
                raise TraceError("it draws random numbers")
            return rule
        except (CircuitError, RuntimeError) as error:
            self.tape.doubts.append(f"{what} could not be followed ({error})")
            self.tape.draws = {
                value: self.tape.draws[value]
                for call in self.tape.calls
                if call.within is not rule
                for value in values_in(call.results)
                if value in self.tape.draws
            }
            return None
        finally:
            self._within = None

    def finish(self, outputs: Sequence[torch.Tensor]) -> Tape:
        tape = self.tape
        tape.outputs = list(map(self.read, outputs))
        tape.with_gradient = {self._names.get(id(own), "") for own in _leaves(outputs)} - {""}
        with self._nested():
            for name, tensor in state_of(self._model).items():
                if name in self._first and (value := self.read(tensor)) is not self._first[name]:
                    tape.written[name] = value
        self._require_no_state_in_python()
        for alias in list(self._aliases.values()):
            hooks = list((alias.tensor._backward_hooks or {}).values())
            if hooks and alias.value.live:
                with self.watching():
                    rule = self._backward("a gradient's hook", [alias.value], [alias.tensor], _chained(hooks))
                if rule and rule.gains != rule.adjoints:
                    tape.hooks[alias.value] = rule
        return tape


def _listed(result: Any) -> Sequence[Any]:
    return result if isinstance(result, list | tuple) else [result]


def _unwatched() -> contextlib.AbstractContextManager[Any]:
    return torch.utils._python_dispatch._disable_current_modes()


def _address(tensor: torch.Tensor) -> int:
    if tensor.layout != torch.strided:
        raise TraceError(
            f"a tensor of layout {tensor.layout} has no rule; use a dense one, or index_add over its entries"
        )
    return tensor.untyped_storage().data_ptr()


def _chained(hooks: Sequence[Callable[..., Any]]) -> Callable[[torch.Tensor], list[torch.Tensor]]:
    def run(gradient: torch.Tensor) -> list[torch.Tensor]:
        for hook in hooks:
            result = hook(gradient)
            gradient = gradient if result is None else result
        return [gradient]

    return run


def _leaves(outputs: Sequence[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The tensors in which autograd would leave a gradient."""
    pending = [own.grad_fn for own in outputs if own.grad_fn]
    seen = set(pending)
    while pending:
        node = pending.pop()
        if hasattr(node, "variable"):
            yield node.variable
        following = {own for own, _ in node.next_functions if own is not None} - seen
        seen |= following
        pending += following
