"""From the arguments of `cc.Learner` to a training."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from circuitc import pytree
from circuitc.ir.errors import InputError, TraceError
from circuitc.training.batches import Batches
from circuitc.training.data import count_rows, numeric_leaves
from circuitc.training.parameters import ParameterTree, checked_dtype
from circuitc.training.sources import Arrays, Source
from circuitc.training.training import Settings, Training
from circuitc.training.units import UnitId
from circuitc.training.updates import Optimizers, Updates


def make_training(
    params: Any,
    source_for: Callable[[ParameterTree], Source],
    optimizer: Optimizers,
    *,
    units: Iterable[UnitId] | None = None,
    labels: Sequence[str] | None = None,
    context: Mapping[str, Any] | None = None,
    polynomial: bool | Mapping[str, Any] = False,
    tier: str | None = None,
    dtype: str = "float64",
    frozen: str | Iterable[str] = (),
    clip: float | None = None,
    moments: Mapping[str, Sequence[np.ndarray]] | None = None,
) -> Training:
    """A front end gives `moments`, its optimiser's state by path, and says itself what is not moved."""
    if any(kind.__module__.startswith("torch.nn") for kind in type(params).__mro__):
        raise TraceError(
            "cc.Learner takes arrays and a loss in the DSL; for a PyTorch module, call "
            "circuitc.pytorch.learner(model, loss, data, optimizer, batches)"
        )
    draw = params if callable(params) else None
    params = draw(0) if draw else params
    arrays = numeric_leaves(params, "params", keep_integers=False, dtype=checked_dtype(dtype))
    frozen = [frozen] if isinstance(frozen, str) else list(frozen)
    layout = ParameterTree.of(params, arrays, frozen, _as_json(context))
    source = source_for(layout)
    updates = Updates.of(optimizer, layout.paths, clip, source.losses[0].updated if moments is None else ())
    brought = {layout.paths.index(path): own for path, own in (moments or {}).items() if path in layout.paths}
    updates = replace(updates, moments=brought)
    settings = Settings(updates, polynomial, tier, draw)
    return Training(layout, layout.trained(arrays), source, settings, units, labels)


def from_arrays(
    loss: Callable[[Any, Any], Any], data: Any, batches: Any, batched: bool, accumulate: int = 1
) -> Callable[[ParameterTree], Source]:
    def source_for(layout: ParameterTree) -> Source:
        if not isinstance(batches, Batches):
            raise TraceError(
                "a learner needs an optimiser from cc.optim, and then cc.Batches(size, epochs, seed)"
            )
        arrays = numeric_leaves(data, "data", keep_integers=True, dtype=layout.dtype)
        count_rows(arrays)
        columns = dict(zip((path for path, _ in pytree.named_leaves(data, "data")), arrays))
        kinds = pytree.rebuild(data, [np.zeros((), np.asarray(leaf).dtype) for leaf in pytree.leaves(data)])
        return Arrays(loss, kinds, layout, columns, batches, batched, accumulate)

    return source_for


def _as_json(context: Mapping[str, Any] | None) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(dict(context or {})))
    except (TypeError, ValueError) as error:
        raise InputError(f"the context must be JSON data, so that a sketch can store it: {error}") from None
