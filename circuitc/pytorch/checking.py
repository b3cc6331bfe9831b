"""Runs an import's first steps in PyTorch too, and says where the two differ."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch

from circuitc.backends.interpreter import interpret
from circuitc.backends.rings import Float64
from circuitc.dsl.tensor import Tensor
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import CircuitError, TraceError
from circuitc.pytorch.graphs import Graph
from circuitc.pytorch.objectives import Objective, warn
from circuitc.pytorch.optimizers import Settings, copied
from circuitc.pytorch.state import nudged, own_randomness, preserved, state_of
from circuitc.pytorch.tensors import to_array
from circuitc.training.measuring import measure, pulled_back
from circuitc.training.steps import update_circuit
from circuitc.training.training import Training

STEPS = 2
# Of the change in an array. Some models round to float32 inside, even in float64.
TOLERANCE = {"float64": 1e-5, "float32": 3e-3}
# A gradient's entry this far below the others may be rounding, whose sign Adam turns into a whole step.
_NOISE = {"float64": 1e-5, "float32": 1e-3}

_OTHER_CAUSES = (
    "Python state that changes between steps, a hook of the optimiser, or a point where an operator has no "
    "one slope"
)


class Batch(NamedTuple):
    """One batch as PyTorch takes it. Within `randomness()` the loss draws what the learner's does."""

    skeleton: Any
    tensors: Sequence[torch.Tensor]
    randomness: Callable[[], contextlib.AbstractContextManager[Any]]


@contextlib.contextmanager
def errors_as_ours(what: str) -> Iterator[None]:
    try:
        yield
    except CircuitError:
        raise
    except Exception as error:
        raise TraceError(f"{what} fails in PyTorch itself: {type(error).__name__}: {error}") from error


class Witness:
    """What PyTorch's first steps did to a model."""

    def __init__(self, model: torch.nn.Module, written: Iterable[str] = ()) -> None:
        self._model, self.steps, written = model, 0, set(written)
        self._names = [
            name
            for name, own in state_of(model).items()
            if own.requires_grad
            or name in written
            or (own.is_floating_point() and not isinstance(own, torch.nn.Parameter))
        ]
        self.before, self.after = self._arrays(), dict[str, np.ndarray]()
        self.early: dict[str, np.ndarray] = {}  # the buffers as the first step left them
        self.doubtful: dict[str, np.ndarray] = {}
        self.causes: list[str] = []
        self._attributes = [_plain_attributes(model)]  # at the start, and before each step

    def _arrays(self) -> dict[str, np.ndarray]:
        state = state_of(self._model)
        return {name: to_array(state[name]).copy() for name in self._names}

    def see_gradients(self) -> None:
        """Just before a step."""
        state = {name: own for name, own in state_of(self._model).items() if name in self.before}
        if not self.steps:
            self.early = {name: to_array(own).copy() for name, own in state.items() if not own.requires_grad}
        gradients = {name: own.grad for name, own in state.items() if own.is_leaf and own.grad is not None}
        sizes = {name: np.abs(to_array(own.to_dense())) for name, own in gradients.items() if own.numel()}
        means = {name: float(own.mean()) for name, own in sizes.items()}
        least = 0.01 * max(means.values(), default=0)
        for name, own in sizes.items():
            floor = _NOISE[own.dtype.name] * max(means[name], least)
            is_noise = own < floor
            if not 0 < means[name] < floor:  # among true gradients, an exact 0 is true too
                is_noise &= own > 0
            self.doubtful[name] = self.doubtful[name] | is_noise if name in self.doubtful else is_noise
        self._attributes.append(_plain_attributes(self._model))
        self.steps += 1

    def see_end(self) -> None:
        self.after = self._arrays()
        first, last = self._attributes[0], self._attributes[-1]
        self.causes = [
            f"the Python attribute {name} changes from step to step; make it a buffer"
            for name in last
            if first.get(name) != last[name]
        ]

    def counters(self) -> list[str]:
        """The Python numbers that each step has moved by the same amount, or by the same factor."""
        courses = {name: [own.get(name) for own in self._attributes] for name in self._attributes[0]}
        return [name for name, course in courses.items() if len(course) > 2 and _is_regular(*course[:3])]


def _is_regular(first: Any, second: Any, third: Any) -> bool:
    if first == second or not all(isinstance(own, int | float) for own in (first, second, third)):
        return False
    return math.isclose(third - second, second - first) or (
        second != 0 and math.isclose(second * second, first * third)
    )


def _plain_attributes(model: torch.nn.Module) -> dict[str, Any]:
    return {
        f"{path}.{name}".lstrip("."): f"tensor {id(value)}" if isinstance(value, torch.Tensor) else value
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, int | float | torch.Tensor) and name != "training"
    }


def first_batches(training: Training, steps: int = STEPS) -> int:
    """How many batches the steps that are checked take."""
    return int(np.flatnonzero(training.source.schedule.ends)[:steps][-1]) + 1


def run_in_pytorch(
    training: Training,
    objective: Objective,
    batches: Sequence[Batch],
    optimizer: torch.optim.Optimizer | None,
    settings: Sequence[Sequence[Settings]],
) -> Witness:
    """Without an `optimizer`, the learner's own rule takes PyTorch's gradients."""
    model, schedule, clip = objective.model, training.source.schedule, training.course.updates.clip
    written = [name for graph in objective.graphs.values() for name in graph.changed]
    with preserved(model, written), own_randomness(), torch.enable_grad(), errors_as_ours("a step"):
        witness = Witness(model, written)
        take_step = _their_step(optimizer, settings, clip) if optimizer else _our_step(training, model)
        for number, batch in enumerate(batches):
            with batch.randomness():
                values, *counted = objective.plainly(batch.skeleton, batch.tensors)
                values = torch.where(counted[0] != 0, values, 0) if counted else values
                shares = torch.tensor(schedule.shares[number, : len(values)], dtype=values.dtype)
                (values.movedim(0, -1) * shares).sum().backward()
            if schedule.ends[number]:
                witness.see_gradients()
                take_step(witness.steps - 1)
                model.zero_grad()
        witness.see_end()
    return witness


def _their_step(
    original: torch.optim.Optimizer, settings: Sequence[Sequence[Settings]], clip: float | None
) -> Callable[[int], None]:
    held = [own for group in original.param_groups for own in group["params"]]
    optimizer = copied(original)
    vars(optimizer).update({name: own for name, own in vars(original).items() if name.endswith("_hooks")})

    def take_step(step: int) -> None:
        for group, own in zip(optimizer.param_groups, settings[step]):
            group.update(own)
        if clip is not None:
            torch.nn.utils.clip_grad_norm_(held, clip)
        optimizer.step()

    return take_step


def _our_step(training: Training, model: torch.nn.Module) -> Callable[[int], None]:
    course, names = training.course, [path.partition(".")[2] for path in training.layout.paths]
    parameters, moments = course.start[: course.count], course.start[course.count :]
    circuit = update_circuit(course.updates, parameters, course.moments, list(course.coefficients))

    def take_step(step: int) -> None:
        tensors = [state_of(model)[name] for name in names]
        moved = [tensors[place] for place in course.updates.moved]
        gradients = [torch.zeros_like(own) if own.grad is None else own.grad.to_dense() for own in moved]
        numbers = [own[step] for own in course.coefficients.values()]
        arguments = [*map(to_array, tensors), *moments, *map(to_array, gradients), *numbers]
        results = interpret(circuit, Float64(), [np.asarray(own, float) for own in arguments])
        moments[:] = results[len(tensors) :]
        for place in course.updates.moved:
            tensors[place].data.copy_(torch.tensor(results[place]))

    return take_step


def _differences(
    training: Training, witness: Witness, expected: Mapping[str, np.ndarray], steps: int
) -> dict[str, float]:
    """The arrays that are not as expected after some steps, each with its gap as a share of its change."""
    dtype = training.layout.dtype
    ours = dict(zip(training.layout.paths, training.driver.state_at(first_batches(training, steps))))
    narrowest = min([dtype, *(own.dtype.name for own in expected.values() if own.dtype.kind == "f")])
    # A cache that grows is no part of the training.
    expected = {name: own for name, own in expected.items() if own.shape == witness.before[name].shape}
    changes, gaps = {}, {}
    for name, theirs in expected.items():
        start = witness.before[name].astype(dtype, copy=False)
        own, change = ours.get(f"params.{name}", start), _norm(theirs - start)
        changes[name], gaps[name] = change, _norm(own - theirs)
        if (
            not gaps[name] < TOLERANCE[narrowest] * change / 2
        ):  # which most arrays need no closer look to pass
            sure = np.isfinite(theirs) & ~witness.doubtful.get(name, np.False_)
            own, theirs, start = own[sure], theirs[sure], start[sure]
            changes[name] = max(_norm(theirs - start), _norm(own - start))
            gaps[name] = _norm(np.maximum(np.abs(own - theirs) - 4 * np.finfo(dtype).eps * np.abs(theirs), 0))
    floor = max(1e-2 * max(filter(math.isfinite, changes.values()), default=0), 1e-300)
    errors = {
        name: gap / max(changes[name], floor) if math.isfinite(gap) else math.inf
        for name, gap in gaps.items()
    }
    return {name: error for name, error in errors.items() if error > TOLERANCE[narrowest]}


def compare(training: Training, witness: Witness, objective: Objective) -> None:
    """Warn of the array that differs most, if any does."""
    wrong = _differences(training, witness, witness.after, STEPS)
    if wrong and wrong.keys() <= witness.early.keys() and any(map(np.any, witness.doubtful.values())):
        # A bias before a batch norm moves by rounding alone, and takes the running mean with it.
        wrong = wrong if _differences(training, witness, witness.early, 1) else {}
    if wrong:
        worst, steps = max(wrong, key=wrong.__getitem__), f"{witness.steps} step{'s' * (witness.steps > 1)}"
        more = f", as do {len(wrong) - 1} more" if len(wrong) > 1 else ""
        cause = likely_cause(objective.model, objective.graphs.values(), witness.causes)
        warn(
            f"after {steps}, {worst} differs from PyTorch's by {wrong[worst]:.2g} of its change{more}, so "
            f"this is not the same training. The likely cause: {cause}"
        )
    elif counters := witness.counters():
        warn(
            f"the Python attribute {counters[0]} counts the steps, and the learner keeps its first value. "
            "If the loss depends on it later on, this is not the same training; make it a buffer"
        )


def _norm(array: np.ndarray) -> float:
    with np.errstate(over="ignore"):
        norm = float(np.linalg.norm(array))
    return norm if 1e-15 < norm < math.inf else float(np.linalg.norm(array.astype(np.float64)))


def likely_cause(model: torch.nn.Module, graphs: Iterable[Graph], seen: Sequence[str] = ()) -> str:
    graphs = list(graphs)
    causes = [*(doubt for graph in graphs for doubt in graph.tape.doubts), *seen]
    if any(value.dtype in (torch.float16, torch.bfloat16) for graph in graphs for value in graph.needed):
        causes.append(
            "PyTorch rounds to half precision, and circuitc does not; use model.float() and no autocast"
        )
    causes += [
        f"{path or 'the model'} has a backward hook, which is not followed; use Tensor.register_hook"
        for path, module in model.named_modules()
        if module._backward_hooks or module._backward_pre_hooks
    ]
    causes += [
        f"{name} has a hook that runs after its gradient is accumulated, which is not followed"
        for name, own in model.named_parameters()
        if own._post_accumulate_grad_hooks
    ]
    return causes[0] if causes else _OTHER_CAUSES


def warn_if_rows_mix(objective: Objective, batch: Batch, rows: int) -> None:
    """Changing one row must change no other row's loss, and no buffer. Batch norm sees to that itself."""
    changed = [_with_other_first_row(own) if own.shape[:1] == (rows,) else own for own in batch.tensors]
    if rows < 2 or all(map(torch.equal, changed, batch.tensors)):
        return
    graphs = objective.graphs.values()
    model, written = objective.model, [name for graph in graphs for name in graph.changed]

    def outcome(tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        # Gradients stay on for a loss that takes one itself.
        with (
            nudged(model, written, only_zeros=True),
            own_randomness(),
            torch.enable_grad(),
            _without_batch_norm(),
        ):
            values, *counted = objective.plainly(batch.skeleton, tensors)
            values = torch.where(counted[0] != 0, values, 0) if counted else values
            state = state_of(model) if written else {}
            buffers = {name: state[name].detach().clone() for name in written}
            return {"the loss of the other rows": values[1:].detach()} | buffers

    # Two rows are cheaper than all. But a loss may refuse so few, and mixup's draw may not pair them.
    for count in [2, rows] if all(graph.has_only_masks for graph in graphs) else [rows]:
        with contextlib.suppress(CircuitError):
            before, after = (
                outcome([own[:count] if own.shape[:1] == (rows,) else own for own in tensors])
                for tensors in (batch.tensors, changed)
            )
            break
    else:
        return
    for what, old in before.items():
        gap, size = (float(own.double().nan_to_num().norm()) for own in (after[what] - old, old))
        if gap > (1e-9 if old.dtype == torch.float64 else 1e-5) * size:
            warn(
                f"a deleted row still acts on this training: changing one row of a batch changes {what} by "
                f"{gap / max(size, gap):.2g} of its size. Deleting takes away a row's own term, and "
                "leaves it in the others'"
            )
            return


def _with_other_first_row(tensor: torch.Tensor) -> torch.Tensor:
    other = next((row for row in tensor[1:] if not torch.equal(row, tensor[0])), None)
    other = tensor[0] / 2 if other is None and tensor.is_floating_point() else other
    return tensor if other is None else torch.cat([other[None], tensor[1:]])


@contextlib.contextmanager
def _without_batch_norm() -> Iterator[None]:
    with mock.patch.object(torch.nn.functional, "batch_norm", lambda x, *_, **__: x / (1 + x.abs())):
        yield


def own_masks(masks: Sequence[Any], keys: np.ndarray) -> list[torch.Tensor | None]:
    """The masks that a learner with `cc.Batches` takes for a batch with these keys."""
    circuit = Circuit([build.input_("keys", keys.shape, control=True)], filter(None, masks))
    arrays = iter(interpret(circuit, Float64(), [keys]))
    return [own and torch.tensor(next(arrays)) for own in masks]


def check_measurement(
    model: torch.nn.Module,
    function: Callable[[Any], torch.Tensor],
    graph: Graph,
    replay: Callable[[Mapping[str, Any]], Any],
) -> None:
    """Compare the value, and the gradient of a random sum of its entries, at the model's present weights."""
    state = state_of(model)
    names = [name for name in state if name in graph.tape.with_gradient]
    with preserved(model), own_randomness(), torch.enable_grad(), errors_as_ours("the measurement"):
        value = function(model)
        seed = torch.tensor(np.random.RandomState(0).uniform(0.5, 1.5, tuple(value.shape)))
        theirs = (
            torch.autograd.grad((value * seed).sum(), [state[name] for name in names], materialize_grads=True)
            if names
            else ()
        )
    if not names or not all(own.isfinite().all() for own in (value, *theirs)):
        return
    dtype = "float64" if any(state[name].dtype == torch.float64 for name in names) else "float32"
    every = [name for name, own in state.items() if own.requires_grad]
    inputs = [build.input_(f"params.{name}", tuple(state[name].shape)) for name in every]
    circuit = Circuit(inputs, [replay(dict(zip(every, map(Tensor, inputs)))).astype(float).node])
    arrays = [to_array(state[name]).astype(dtype, copy=False) for name in every]
    try:
        found = dict(zip(every, pulled_back(circuit, arrays, seed.numpy()[None])))
        pairs = {"value": [(measure(circuit, arrays), to_array(value).reshape(-1))]}
        pairs["gradient"] = [(found[name][0], to_array(own.to_dense())) for name, own in zip(names, theirs)]
        errors = {
            what: _norm(np.array([_norm(ours - other) for ours, other in own]))
            / max(_norm(np.array([_norm(other) for _, other in own])), 1e-4)
            for what, own in pairs.items()
        }
    except ArithmeticError:
        errors = {"value or gradient": np.inf}
    for what, error in errors.items():
        if error > TOLERANCE[dtype]:
            own_rules = ["a measurement takes its true slope, and follows no hook or custom backward"]
            cause = likely_cause(model, [graph], own_rules if graph.has_own_gradients else [])
            warn(
                f"the measurement's {what} differs from PyTorch's by {error:.2g} of its size. "
                f"The likely cause: {cause}"
            )
            return
