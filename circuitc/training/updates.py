"""Which optimiser moves which parameter, and the step that they take together."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from circuitc import pytree
from circuitc.checks import real_number
from circuitc.dsl.convert import to_ring
from circuitc.dsl.functions import maximum, minimum, sqrt
from circuitc.dsl.tensor import Tensor
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, TraceError
from circuitc.ir.node import Node
from circuitc.optim import Optimizer
from circuitc.training.parameters import is_within

# One for all the parameters, or one for each path. None leaves a parameter as it is.
Optimizers = Optimizer | Mapping[str, Optimizer | None]

_CLIP_EPS = 1e-6  # PyTorch's


@dataclass(frozen=True)
class Updates:
    optimizers: tuple[Optimizer, ...]
    groups: tuple[int | None, ...]  # each parameter's optimiser
    clip: float | None
    moments: Mapping[int, Sequence[np.ndarray]] = field(default_factory=dict)  # that some parameters bring

    @classmethod
    def of(
        cls, given: Optimizers, paths: Sequence[str], clip: float | None, fixed: Collection[int]
    ) -> "Updates":
        """The parameters at the positions `fixed` get no optimiser. The longest path that fits decides."""
        if clip is not None and real_number("clip", clip) == 0:
            raise InputError("clip is the largest norm of a step's gradient, and must be above 0")
        by_path = given if isinstance(given, Mapping) else {"": given}
        if given is None or not all(isinstance(own, Optimizer | None) for own in by_path.values()):
            raise TraceError(
                "a learner needs an optimiser from cc.optim, or a dict of them, and then "
                "cc.Batches(size, epochs, seed)"
            )
        if unused := [key for key in by_path if not any(is_within(path, key) for path in paths)]:
            raise InputError(f"an optimiser is given for {unused[0]!r}, which names no trained parameter")
        optimizers = {id(own): own for own in by_path.values() if own is not None}
        groups = []
        for position, path in enumerate(paths):
            keys = [key for key in by_path if is_within(path, key)]
            if not keys and position not in fixed:
                raise InputError(f'no optimiser is given for {path}; the key "" stands for all the others')
            own = None if position in fixed else by_path[max(keys, key=len)]
            groups.append(None if own is None else list(optimizers).index(id(own)))
        return cls(tuple(optimizers.values()), tuple(groups), clip)

    @property
    def moved(self) -> list[int]:
        return [position for position, group in enumerate(self.groups) if group is not None]

    def initial_state(self, parameters: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
        return [
            [
                np.asarray(array, own.dtype)
                for array in (
                    () if group is None else self.moments.get(place) or self.optimizers[group].init(own)
                )
            ]
            for place, (group, own) in enumerate(zip(self.groups, parameters))
        ]

    def coefficients(self, steps: int) -> dict[tuple[int, str], np.ndarray]:
        return {
            (group, name): values
            for group, optimizer in enumerate(self.optimizers)
            for name, values in optimizer.coefficients(steps).items()
        }

    def step(
        self,
        parameters: Sequence[Node],
        gradients: Sequence[Node],
        state: Sequence[Sequence[Node]],
        coefficients: Mapping[tuple[int, str], Node],
    ) -> list[Node]:
        """The next parameters, and then the next state. `gradients` are those of the `moved` parameters."""
        following, next_state = list(parameters), [list(own) for own in state]
        for position, gradient in zip(self.moved, self._clipped(list(map(Tensor, gradients)))):
            group = self.groups[position]
            assert group is not None
            numbers = {name: Tensor(value) for (own, name), value in coefficients.items() if own == group}
            new, own_state = self.optimizers[group].update(
                Tensor(parameters[position]), gradient, tuple(map(Tensor, state[position])), numbers
            )
            following[position], next_state[position] = to_ring(new), list(map(to_ring, own_state))
        return [*following, *itertools.chain(*next_state)]

    def _clipped(self, gradients: list[Tensor]) -> list[Tensor]:
        if self.clip is None:
            return gradients
        factor = self.clip_factor(sum_of_squares(gradients))
        return [gradient * factor for gradient in gradients]

    def clip_factor(self, squares: Tensor) -> Tensor:
        """What a gradient is multiplied by, given the sum of its squares."""
        assert self.clip is not None
        # The floor is where nothing is clipped, and keeps the root away from 0, where it has no slope.
        norm = sqrt(maximum(squares, (self.clip / 2) ** 2))
        return minimum(self.clip / (norm + _CLIP_EPS), 1)

    def identity(self, steps: int) -> list[object]:
        """What a sketch recognises the optimisers by."""
        usual = self.clip is None and set(self.groups) == {0}
        return [
            *map(_update_circuit, self.optimizers),
            *self.coefficients(steps).values(),
            *([] if usual else [self.groups, self.clip]),
        ]


def sum_of_squares(gradients: Sequence[Tensor]) -> Tensor:
    return Tensor(to_ring(sum((gradient * gradient).sum() for gradient in gradients)))


def _update_circuit(optimizer: Optimizer) -> Circuit:
    """The optimiser's update of one small matrix, which shows its constants."""
    names = ["parameter", "gradient", *(f"state{i}" for i in range(len(optimizer.init(np.zeros((2, 2))))))]
    shapes = [(2, 2), (2, 2), *(np.shape(array) for array in optimizer.init(np.zeros((2, 2))))]
    parameter, gradient, *state = inputs = [
        Tensor(build.input_(name, shape)) for name, shape in zip(names, shapes)
    ]
    numbers = {name: Tensor(build.input_(f"coefficient.{name}")) for name in optimizer.coefficients(1)}
    outputs = pytree.leaves(optimizer.update(parameter, gradient, tuple(state), numbers))
    return Circuit((value.node for value in [*inputs, *numbers.values()]), map(to_ring, outputs))
