"""Few shapes for many: batches are padded, but only where PyTorch shows that the loss does not notice."""

import collections
import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from circuitc import pytree
from circuitc.ir.errors import CircuitError
from circuitc.ir.ops import Shape
from circuitc.pytorch.draws import Drawing, drawn_again
from circuitc.pytorch.loading import Recording
from circuitc.pytorch.spool import Layout, put_together
from circuitc.pytorch.state import nudged, own_randomness, state_of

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


def choose_layouts(recording: Recording, may_pack: bool) -> tuple[dict[Layout, Layout], bool]:
    """The layout in which the batches of each layout run, and whether their tokens can be packed.

    Packed padding costs next to nothing, so then all are padded to the longest.
    """
    layouts = list(recording.draws)
    ways = (
        [(True, True)]
        if may_pack
        and all(attention_mask(*recording.batch(recording.layouts.index(own))) is not None for own in layouts)
        else []
    )
    ways += [(True, False), (False, False)] if len(layouts) > _FEW_LAYOUTS else []
    for with_rows, packs in ways:
        chosen = _rounded(layouts, with_rows, packs)
        by_target = collections.defaultdict[Layout, list[Layout]](list)
        for layout, target in chosen.items():
            by_target[target] += [layout] if layout != target or packs else []
        # For each layout, the shortest batch is tried, and the one with the fewest rows.
        tried = [
            (min(own, key=key), target)
            for target, own in by_target.items()
            for key in [_by_length, _by_rows][: 1 if packs and not recording.is_random else 2]
            if own
        ]
        # Those may have no padding of their own, which can be on the other side.
        ragged = [own for own in layouts if (packs or own != chosen[own]) and _has_padding(recording, own)]
        tried += [(own, chosen[own]) for own in sorted(ragged, key=_by_length)[:1]]
        if all(
            _is_harmless(recording, recording.layouts.index(own), target, packs)
            for own, target in dict.fromkeys(tried)
        ):
            return chosen, packs
    return {layout: layout for layout in layouts}, False


def attention_mask(skeleton: Any, tensors: Sequence[Any]) -> Any:
    """Hugging Face's name for the [row, place] that are no padding."""
    batch = put_together(skeleton, tensors)
    mask = batch.get("attention_mask") if isinstance(batch, dict) else None
    return mask if getattr(mask, "ndim", 0) == 2 else None


def _has_padding(recording: Recording, layout: Layout) -> bool:
    mask = attention_mask(*recording.batch(recording.layouts.index(layout)))
    return mask is not None and not mask.all()


def tokens_that_matter(mask: np.ndarray, counted: np.ndarray | None, rows: int) -> np.ndarray:
    """Those that are no padding, and those with a term that counts, whichever end of a row the terms lack."""
    matter = mask != 0
    if counted is not None and counted.shape[1] <= mask.shape[1]:
        matter[: len(counted), : counted.shape[1]] |= counted
        matter[: len(counted), mask.shape[1] - counted.shape[1] :] |= counted
    matter[rows:] = False
    return matter


class _Scrambling(TorchDispatchMode):
    """Gives each token that does not matter the products of another, as packing does."""

    def __init__(self, matter: np.ndarray) -> None:
        super().__init__()
        self._matter = torch.tensor(matter).reshape(-1)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = op(*args, **kwargs or {}), op.overloadpacket.__name__
        is_lookup = name == "index" and args[0].ndim == 2 and result.ndim == 3
        if is_lookup or name in ("mm", "addmm", "embedding"):
            rows = result.view(-1, result.shape[-1])
            if len(rows) == len(self._matter):
                rows[~self._matter] = rows[self._matter.int().argmax()].clone()
        return result


def _by_length(layout: Layout) -> tuple[int, ...]:
    return (sum(math.prod(shape[1:]) for shape in layout.shapes),)


def _by_rows(layout: Layout) -> tuple[int, ...]:
    return layout.shapes[0][:1] + _by_length(layout)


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


def _is_harmless(recording: Recording, number: int, target: Layout, packs: bool) -> bool:
    objective, (skeleton, tensors) = recording.objective, recording.batch(number)
    drawn, rows = (
        drawn_again(recording.draws[recording.layouts[number]], recording.generator(number)),
        len(recording.rows[number]),
    )

    if packs and not drawn and all(own.shape[:1] == (rows,) for own in tensors):
        # A large model is tried on its two shortest rows, and one row of padding.
        shortest = attention_mask(skeleton, tensors).sum(1).argsort()[:2]
        tensors, rows = [own[shortest] for own in tensors], len(shortest)
        target = target._replace(shapes=tuple((rows + 1, *shape[1:]) for shape in target.shapes))

    def outcome(own: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        model = objective.model
        with nudged(model), own_randomness(), torch.no_grad(), Drawing(iter(drawn)):
            values, *counted = (part[:rows] for part in objective.plainly(skeleton, own))
            buffers = [
                own.clone()
                for name, own in state_of(model).items()
                if not isinstance(own, torch.nn.Parameter)
            ]
        counts = counted[0] != 0 if counted else torch.ones_like(values, dtype=torch.bool)
        return [torch.where(counts, values, 0), counts, *buffers]

    try:
        before, longer = outcome(tensors), padded_batch(skeleton, tensors, target, junk=True)
        scrambling: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if packs:
            mask, counted = attention_mask(skeleton, longer).numpy(), before[1].numpy()
            if counted.ndim == 2:
                counted = np.pad(
                    counted, [(0, 0), (0, mask.shape[1] - attention_mask(skeleton, tensors).shape[1])]
                )
            scrambling = _Scrambling(tokens_that_matter(mask, counted if counted.ndim == 2 else None, rows))
        with scrambling:
            after = outcome(longer)
        tolerance = _TOLERANCE.get(before[0].dtype, 1e-2)
        return all(
            torch.allclose(padded(old, tuple(new.shape)).double(), new.double(), tolerance, tolerance * 1e-2)
            for old, new in zip(before, after, strict=True)
        )
    except (CircuitError, RuntimeError, IndexError):
        return False
