"""The circuits of a certified model, generated from its proved loss.

Weights have one row for each head. Labels, row weights and scores have one column for each. The circuits take
a fixed number of rows, so that one compiled kernel serves tables of any length.
"""

import functools
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

import circuitc as cc
from circuitc.backends.interpreter import interpret
from circuitc.backends.rings import Float64
from circuitc.ir.passes.certify import Certificate
from circuitc.removal.solving.losses import ProvedLoss, Softmax

Kernel = Callable[..., Any]

# A sum of k products is off by at most k·ROUNDOFF times the sum of their magnitudes, in any order.
ROUNDOFF = 1.01 * 2.0**-53
EXTENDED_ROUNDOFF = 1.01 * float(np.finfo(np.longdouble).eps) / 2
# A block is read twice, for its scores and for its gradient. The second time it is in the cache.
BLOCK_ROWS = 48


class _Extended(Float64):
    """The platform's long double, for the interpreter."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.longdouble)

    def constant(self, value: Any) -> np.ndarray:
        rest = Fraction(value) - Fraction(float(value))
        return np.asarray(np.longdouble(float(value)) + float(rest))


def _interpreted(circuit: cc.Circuit, ring: Float64) -> Kernel:
    return lambda *arguments: interpret(circuit, ring, [np.asarray(x, ring.dtype) for x in arguments])


def _derivatives(loss: ProvedLoss, scores: cc.Tensor, labels: cc.Tensor, weights: cc.Tensor) -> list[Any]:
    """The weighted slopes and curvatures, and bounds on their rounding in float64.

    A softmax's curvatures are its weighted probabilities.
    """
    if isinstance(loss, Softmax):
        targets = labels * weights
        slopes = cc.vmap(lambda *row: cc.call(loss.convexity.gradient, *row)[1])(scores, targets)
        errors = weights * (2 * (scores.shape[1] + 16) * ROUNDOFF)
        return [slopes, slopes + targets, errors, errors]
    each = cc.vmap(lambda score, label: cc.call(loss.evaluator, score, label))
    return [(part * weights.ravel()).reshape(scores.shape) for part in each(scores.ravel(), labels.ravel())]


def _terms(
    loss: ProvedLoss,
    scores: Any,
    labels: Any,
    weights: Any,
    lengths: Any,
    slack: Any,
    depth: Any,
    unit: float,
) -> list[cc.Tensor]:
    """Each row's slopes and curvatures, its share of the gradient's rounding, and the curvatures' rounding.

    `slack` bounds the rounding of the scores, and a slope goes through `depth` roundings in its sum.
    """
    slopes, curvatures, *errors = _derivatives(loss, scores, labels, weights)
    slope_errors, curvature_errors = (part * (unit / ROUNDOFF) for part in errors)
    if isinstance(loss, Certificate):
        slack = slack + 5 * unit * (abs(scores) + abs(labels) + loss.shift)
    curvature_errors = curvature_errors + 2 * ROUNDOFF * abs(curvatures) + loss.M * weights * slack
    curvatures = cc.maximum(curvatures, 0)
    slope_errors = slope_errors + slack * (curvatures + curvature_errors) + unit * depth * abs(slopes)
    return [slopes, curvatures, lengths[:, None] * slope_errors, curvature_errors]


@functools.lru_cache(maxsize=128)
def pointwise(loss: ProvedLoss, rows: int, heads: int, compiled: bool, extended: bool = False) -> Kernel:
    """`_terms` as a kernel. Small problems are interpreted: they would be over before the compiler was."""
    unit, column = EXTENDED_ROUNDOFF if extended else ROUNDOFF, (rows, heads)

    def terms(scores: Any, labels: Any, weights: Any, lengths: Any, slack: Any, depth: Any) -> Any:
        return _terms(loss, scores, labels, weights, lengths, slack, depth, unit)

    circuit = cc.trace(
        terms, scores=column, labels=column, weights=column, lengths=rows, slack=column, depth=()
    )
    if compiled:
        return cc.compile(circuit, tier="tensor")
    return _interpreted(circuit, _Extended() if extended else Float64())


@functools.lru_cache(maxsize=128)
def sweep(loss: ProvedLoss, rows: int, width: int, heads: int) -> Kernel:
    """Σ∇ℓ, the scores and `_terms`, in one pass. A score's slack is its row's length times `slack`.

    For a softmax, w and Σ∇ℓ lack the last head, whose scores are 0.
    """
    moving = heads - 1 if isinstance(loss, Softmax) else heads
    size = BLOCK_ROWS if heads > 1 else BLOCK_ROWS // 2

    def gradient(x: Any, labels: Any, weights: Any, lengths: Any, w: Any, slack: Any, depth: Any) -> Any:
        def add_block(total: Any, block: Any) -> tuple[Any, Any]:
            x, labels, weights, lengths = block
            scores = cc.einsum("nd,kd->nk", x, w)
            if moving < heads:
                scores = cc.concatenate([scores, cc.zeros((size, 1))], axis=1)
            parts = _terms(loss, scores, labels, weights, lengths, lengths[:, None] * slack, depth, ROUNDOFF)
            return total + cc.einsum("nk,nd->kd", parts[0][:, :moving], x), [scores, *parts]

        blocks = [part.reshape(-1, size, *part.shape[1:]) for part in (x, labels, weights, lengths)]
        total, parts = cc.scan(add_block, cc.zeros(w.shape), blocks)
        return total, [part.reshape(rows, heads) for part in parts]

    of_rows = {"x": (rows, width), "labels": (rows, heads), "weights": (rows, heads), "lengths": rows}
    return cc.compile(cc.trace(gradient, **of_rows, w=(moving, width), slack=heads, depth=()), tier="tensor")


@functools.lru_cache(maxsize=128)
def remainder(certificate: Certificate, rows: int, heads: int) -> Kernel:
    """(|Xv|, row weights, ‖v‖, ‖X‖₂, γR) → Corollary 1 and the Taylor remainder, for each head."""

    def bounds(moves: Any, weights: Any, step: Any, spectral: Any, lipschitz: Any) -> Any:
        def norm(values: Any) -> Any:
            return cc.sqrt((values * values).sum(0))

        corollary = lipschitz * spectral * step * norm(weights * moves)
        return corollary, certificate.M / 2 * spectral * norm(weights * moves * moves)

    column = (rows, heads)
    circuit = cc.trace(bounds, moves=column, weights=column, step=heads, spectral=(), lipschitz=())
    return _interpreted(circuit, Float64())
