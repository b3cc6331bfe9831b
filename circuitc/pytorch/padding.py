"""Few shapes for many: batches are padded, but only where PyTorch shows that the loss does not notice."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import torch

from circuitc import pytree
from circuitc.ir.errors import CircuitError
from circuitc.ir.ops import Shape
from circuitc.pytorch.draws import Drawing, drawn_again
from circuitc.pytorch.loading import Recording
from circuitc.pytorch.spool import Layout
from circuitc.pytorch.state import own_randomness, preserved, state_of

IGNORED_LABEL = -100
_FEW_LAYOUTS = 2
_SHORTEST = 32  # lengths are rounded up to this, and then to powers of two
_TOLERANCE = {torch.float64: 1e-6, torch.float32: 1e-4}


def padded(tensor: torch.Tensor, shape: Shape, fill: Any = 0) -> torch.Tensor:
    result = torch.full(shape, fill, dtype=tensor.dtype)
    result[tuple(map(slice, tensor.shape))] = tensor
    return result


def padded_batch(
    skeleton: Any, tensors: Sequence[torch.Tensor], layout: Layout, junk: bool = False
) -> list[torch.Tensor]:
    """More rows are copies of the first. More places hold zeros, or in labels the value that is ignored.

    With `junk`, they hold a large number where the values are neither whole nor a mask.
    """
    paths, results = [path for path, leaf in pytree.named_leaves(skeleton) if leaf is ...], []
    for path, tensor, shape in zip(paths, tensors, layout.shapes):
        is_label = "label" in path and tensor.dtype == torch.int64
        is_real = tensor.is_floating_point() and not ((tensor == 0) | (tensor == 1)).all()
        result = tensor
        if tensor.shape != shape:
            result = padded(tensor, shape, IGNORED_LABEL if is_label else 7.0 if junk and is_real else 0)
            result[len(tensor) :] = result[0]
        results.append(result)
    return results


def choose_layouts(recording: Recording, as_one: bool = False) -> dict[Layout, Layout]:
    """The layout in which the batches of each layout run. `as_one` pads all to the longest."""
    layouts = list(recording.draws)
    exact = {layout: layout for layout in layouts}
    if len(layouts) <= (1 if as_one else _FEW_LAYOUTS):
        return exact
    for with_rows in (True, False):
        chosen = _rounded(layouts, with_rows, as_one)
        by_target = collections.defaultdict(list)
        for layout, target in chosen.items():
            by_target[target] += [layout] if layout != target else []
        # The most padded batch of each layout is tried.
        tried = [(min(own, key=_entries), target) for target, own in by_target.items() if own]
        tried += [
            (min(own, key=lambda each: each.shapes[0][:1]), target)
            for target, own in by_target.items()
            if own
        ]
        if all(
            _is_harmless(recording, recording.layouts.index(own), target)
            for own, target in dict.fromkeys(tried)
        ):
            return chosen
    return exact


def _entries(layout: Layout) -> int:
    return sum(math.prod(shape[1:]) for shape in layout.shapes)


def _rounded(layouts: Sequence[Layout], with_rows: bool, as_one: bool) -> dict[Layout, Layout]:
    families = collections.defaultdict(list)
    for layout in layouts:
        families[layout.structure, layout.dtypes, tuple(map(len, layout.shapes))].append(layout)
    chosen = {}
    for family in families.values():
        largest = [tuple(map(max, zip(*shapes))) for shapes in zip(*(own.shapes for own in family))]
        for layout in family:
            shapes = [
                (
                    *(most if with_rows else shape)[:1],
                    *(
                        top if as_one else min(top, max(_SHORTEST, 1 << (n - 1).bit_length()))
                        for n, top in zip(shape[1:], most[1:])
                    ),
                )
                for shape, most in zip(layout.shapes, largest)
            ]
            chosen[layout] = layout._replace(shapes=tuple(shapes))
    return chosen


def _is_harmless(recording: Recording, number: int, target: Layout) -> bool:
    objective, (skeleton, tensors) = recording.objective, recording.batch(number)
    drawn, rows = (
        drawn_again(recording.draws[recording.layouts[number]], recording.generator(number)),
        len(recording.rows[number]),
    )

    def outcome(own: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        model = objective.model
        with preserved(model), own_randomness(), torch.no_grad(), Drawing(iter(drawn)):
            values, *counted = (part[:rows] for part in objective.plainly(skeleton, own))
            buffers = [
                own.clone()
                for name, own in state_of(model).items()
                if not isinstance(own, torch.nn.Parameter)
            ]
        counts = counted[0] != 0 if counted else torch.ones_like(values, dtype=torch.bool)
        return [torch.where(counts, values, 0), counts, *buffers]

    try:
        before, after = outcome(tensors), outcome(padded_batch(skeleton, tensors, target, junk=True))
        tolerance = _TOLERANCE.get(before[0].dtype, 1e-2)
        return all(
            torch.allclose(padded(old, tuple(new.shape)).double(), new.double(), tolerance, tolerance * 1e-2)
            for old, new in zip(before, after, strict=True)
        )
    except (CircuitError, RuntimeError, IndexError):
        return False
