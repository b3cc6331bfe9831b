"""A user's loss in PyTorch: run as it is, or imported for one layout of batch."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from circuitc.dsl import step
from circuitc.dsl.tensor import Tensor
from circuitc.ir.errors import CircuitError, TraceError
from circuitc.ir.node import Node
from circuitc.pytorch.blocks import repeated_blocks
from circuitc.pytorch.graphs import Graph
from circuitc.pytorch.spool import Layout, layout_of, put_together
from circuitc.pytorch.state import in_modes
from circuitc.training.losses import Terms


class ImportMismatch(UserWarning):
    """What circuitc computes differs from what PyTorch does, or a deleted row still acts.

    Examples
    --------
    >>> import warnings
    >>> from circuitc import pytorch
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", pytorch.ImportMismatch)  # to stop, and not only to warn
    """


def warn(message: str) -> None:
    warnings.warn(message, ImportMismatch, stacklevel=4)


class Objective:
    """`loss(model, batch)`, with each module in the mode that it has now."""

    def __init__(
        self, model: torch.nn.Module, loss: Callable[[Any, Any], Any], tier: str | None = None
    ) -> None:
        self.model, self.loss = model, loss
        # Only the default tier skips the unused part of an axis, and only a large model repays it.
        self.may_pack = tier is None and bool(repeated_blocks(model))
        self.modes = {module: module.training for module in model.modules()}
        self.graphs: dict[Layout, Graph] = {}
        self.masks: dict[Layout, list[Node | None]] = {}  # a learner's own for each draw, from the keys

    def terms(self, skeleton: Any, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """The loss's terms, and then any mask of those that count."""
        with in_modes(self.modes):
            result = self.loss(self.model, put_together(skeleton, tensors))
        parts = list(result) if isinstance(result, tuple | list) else [result]
        if not (0 < len(parts) <= 2 and all(isinstance(own, torch.Tensor) for own in parts)):
            raise TraceError(
                "the loss must return one tensor, or one and a mask of its tokens, not "
                f"{type(result).__name__}"
            )
        return parts

    def plainly(self, skeleton: Any, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """`terms`, on copies, with PyTorch's errors as ours."""
        try:
            return self.terms(skeleton, [own.clone() for own in tensors])
        except CircuitError:
            raise
        except Exception as error:
            shapes = [tuple(own.shape) for own in tensors]
            message = (
                f"the loss fails in PyTorch on a batch of shapes {shapes}: {type(error).__name__}: {error}"
            )
            raise TraceError(message) from error

    def graph(self, skeleton: Any, tensors: Sequence[torch.Tensor]) -> Graph:
        layout = layout_of(skeleton, tensors)
        if layout not in self.graphs:
            self.graphs[layout] = Graph(self.model, lambda _, *own: self.terms(skeleton, own), tensors)
        return self.graphs[layout]

    def traced(
        self,
        skeleton: Any,
        example: Sequence[torch.Tensor],
        params: Mapping[str, Tensor],
        columns: Sequence[Tensor],
        drawn: Sequence[Tensor] | None = None,
    ) -> Terms:
        """The loss in the DSL, for a batch with the layout of `example`."""
        graph = self.graph(skeleton, example)
        replayed = graph.run(params, columns, drawn, own_gradients=True)
        self.masks[layout_of(skeleton, example)] = replayed.masks
        for name, value in replayed.written.items():
            if name not in params:
                raise TraceError(f"the loss changes {name} on some batches only, and not on the first")
            step.update(params[name], value.astype(float))
        values, *counted = replayed.outputs
        return Terms(values, counted[0] if counted else None, replayed.custom)
