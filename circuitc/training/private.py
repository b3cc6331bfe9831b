"""DP-SGD as generated circuits: the sum of clipped per-example gradients, and a noisy update."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from circuitc import pytree
from circuitc.compiler import compile
from circuitc.dsl.functions import maximum, rsqrt
from circuitc.dsl.tensor import Tensor
from circuitc.dsl.tracing import Index, call, trace, vmap
from circuitc.ir import build
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import NumericalError
from circuitc.ir.node import Node
from circuitc.ir.passes.gradient import value_and_grad
from circuitc.optim import Optimizer

_BLOCK = 128  # examples at once; a Poisson sample of any size is a number of blocks


def clipped_gradient(loss: Circuit, parameters: int, clip: float) -> Circuit:
    """(parameters, a block of each example input, a mask) → Σ maskᵢ·gᵢ / max(1, ‖gᵢ‖/clip).

    The first `parameters` inputs of `loss` are its parameters, and the rest describe one example.
    """
    gradient = value_and_grad(loss, loss.input_names[:parameters])
    factored = gradient.with_outputs(part for node in gradient.outputs[1:] for part in _factors(node))

    def clipped_sum(weights: list[Tensor], block: list[Tensor], mask: Tensor) -> list[Tensor]:
        each = vmap(lambda *example: call(factored, *weights, *example))(*block)
        flat = [part.reshape(_BLOCK, -1) for part in each]
        pairs = list(zip(flat[::2], flat[1::2]))
        squares = sum((left * left).sum(1) * (right * right).sum(1) for left, right in pairs)
        scales = (mask * clip * rsqrt(maximum(squares, clip * clip)))[:, None]
        return [((scales * left).T @ right).reshape(w.shape) for (left, right), w in zip(pairs, weights)]

    block = [
        Index((_BLOCK, *node.shape)) if node.control else (_BLOCK, *node.shape)
        for node in loss.inputs[parameters:]
    ]
    return trace(
        clipped_sum, weights=[node.shape for node in loss.inputs[:parameters]], block=block, mask=_BLOCK
    )


def _factors(node: Node) -> tuple[Node, Node]:
    """Two values whose outer product is `node`.

    A layer's gradient for one example is such a product, and need never be formed: its norm is the product
    of two norms, and the sum over examples is a matrix product.
    """
    inner = node.operands[0] if node.op == "transpose" else node
    if inner.op == "contract":
        (left, right), (first, second, result) = inner.operands, inner.attrs
        result = result if inner is node else tuple(result[axis] for axis in node.attrs)
        if result == first + second:
            return left, right
        if result == second + first:
            return right, left
    return build.const(1), node


def train_privately(
    loss: Circuit,
    initial: Sequence[np.ndarray],
    data: Sequence[np.ndarray],
    optimizer: Optimizer,
    *,
    steps: int,
    sampling_rate: float,
    clip: float,
    noise_multiplier: float,
    uniform: Callable[[int], np.ndarray],
    normal: Callable[[Sequence[int]], np.ndarray],
    users: np.ndarray | None = None,
) -> list[np.ndarray]:
    """The parameters after `steps` of the Poisson-sampled Gaussian mechanism.

    The optimiser sees the noisy sum, not a mean: the number of rows is as private as they are.

    `users` numbers each row's owner from 0. A user's rows are sampled together, and add the mean of their
    clipped gradients, so that the guarantee covers all of them at once.
    """
    users = np.arange(len(data[0])) if users is None else users
    sizes = np.bincount(users)
    summed = compile(clipped_gradient(loss, len(initial), clip))
    schedule = optimizer.coefficients(steps)
    weights, states = list(initial), [optimizer.init(weight) for weight in initial]
    updates = [
        compile(_update(optimizer, w, state, schedule, clip * noise_multiplier))
        for w, state in zip(weights, states)
    ]
    for step in range(steps):
        sample = np.flatnonzero((uniform(len(sizes)) <= sampling_rate)[users])
        totals = [np.zeros_like(weight) for weight in weights]
        for start in range(0, len(sample), _BLOCK):
            chosen = sample[start : start + _BLOCK]
            padded = np.resize(chosen, _BLOCK)
            shares = (np.arange(_BLOCK) < len(chosen)) / sizes[users[padded]]
            parts = summed(*weights, *(column[padded] for column in data), shares)
            for total, part in zip(totals, pytree.leaves(parts)):
                total += part
        now = [values[step] for values in schedule.values()]
        for i, (update, total) in enumerate(zip(updates, totals)):
            weights[i], *state = pytree.leaves(
                update(weights[i], total, normal(total.shape), *states[i], *now)
            )
            states[i] = tuple(state)
    if not all(np.isfinite(weight).all() for weight in weights):
        raise NumericalError(
            "private training overflowed; lower the rate, or divide the features by a constant"
        )
    return weights


def _update(
    optimizer: Optimizer,
    weight: np.ndarray,
    state: Sequence[np.ndarray],
    schedule: Mapping[str, Any],
    scale: float,
) -> Circuit:
    def noisy_update(parameter: Any, total: Any, noise: Any, state: Any, coefficients: Any) -> Any:
        return optimizer.update(parameter, total + scale * noise, tuple(state.values()), coefficients)

    shape, shapes = weight.shape, {str(i): part.shape for i, part in enumerate(state)}
    return trace(
        noisy_update,
        parameter=shape,
        total=shape,
        noise=shape,
        state=shapes,
        coefficients=dict.fromkeys(schedule, ()),
    )
