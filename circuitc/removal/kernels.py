"""The circuits of a certified model, generated from its loss's certificate.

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

Kernel = Callable[..., Any]

# A block is read twice, for its scores and for its gradient. The second time it is in the cache.
BLOCK_ROWS = 64
_WIDE_BLOCK_ROWS = 8  # for one head and long rows, where memory is the limit


class _Extended(Float64):
    """The platform's long double, for the interpreter."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.longdouble)

    def constant(self, value: Any) -> np.ndarray:
        rest = Fraction(value) - Fraction(float(value))
        return np.asarray(np.longdouble(float(value)) + float(rest))


def _runner(circuit: cc.Circuit, native: bool, extended: bool = False) -> Kernel:
    """Small problems are interpreted: they would be over before the compiler was."""
    if native:
        return cc.compile(circuit, tier="tensor")
    ring = _Extended() if extended else Float64()

    def run(*arguments: Any) -> Any:
        outputs = interpret(circuit, ring, [np.asarray(value, ring.dtype) for value in arguments])
        return outputs[0] if len(outputs) == 1 else outputs

    return run


def _derivatives(certificate: Certificate, scores: Any, labels: Any, weights: Any) -> list[cc.Tensor]:
    each = cc.vmap(lambda score, label: cc.call(certificate.evaluator, score, label))
    parts = each(scores.ravel(), labels.ravel())
    return [(part * weights.ravel()).reshape(scores.shape) for part in parts]


@functools.lru_cache(maxsize=128)
def pointwise(certificate: Certificate, size: int, native: bool, extended: bool = False) -> Kernel:
    """(scores, labels, row weights) → the weighted ℓ′ and ℓ″, and bounds on their rounding."""

    def derivatives(scores: Any, labels: Any, weights: Any) -> Any:
        return _derivatives(certificate, scores, labels, weights)

    return _runner(cc.trace(derivatives, scores=size, labels=size, weights=size), native, extended)


@functools.lru_cache(maxsize=128)
def sweep(certificate: Certificate, rows: int, width: int, heads: int, native: bool) -> Kernel:
    """(rows, labels, row weights, w) → Σ∇ℓ, the scores, and what `pointwise` gives, in one pass."""

    def gradient(x: Any, labels: Any, weights: Any, w: Any) -> Any:
        def add_block(total: Any, block: Any) -> tuple[Any, Any]:
            scores = cc.einsum("nd,kd->nk", block[0], w)
            parts = _derivatives(certificate, scores, *block[1:])
            return total + cc.einsum("nk,nd->kd", parts[0], block[0]), [scores, *parts]

        if not native:
            return add_block(0, (x, labels, weights))
        size = _WIDE_BLOCK_ROWS if heads == 1 and width >= 256 else BLOCK_ROWS
        blocks = [part.reshape(rows // size, size, -1) for part in (x, labels, weights)]
        total, parts = cc.scan(add_block, cc.zeros(w.shape), blocks)
        return total, [part.reshape(rows, heads) for part in parts]

    column = (rows, heads)
    return _runner(
        cc.trace(gradient, x=(rows, width), labels=column, weights=column, w=(heads, width)), native
    )


@functools.lru_cache(maxsize=128)
def moment(rows: int, width: int, native: bool) -> Kernel:
    """(rows, c ≥ 0) → Σ cᵢxᵢxᵢᵀ, which is the loss's Hessian when c is ℓ″."""

    def hessian(x: Any, c: Any) -> Any:
        scaled = x * cc.sqrt(c)[:, None]
        return cc.einsum("ni,nj->ij", scaled, scaled)

    return _runner(cc.trace(hessian, x=(rows, width), c=rows), native)


@functools.lru_cache(maxsize=128)
def newton(width: int, native: bool) -> Kernel:
    """(inverse, Hessian, λn, gradient) → the step, and the gradient after it if the loss were quadratic."""

    def newton_step(inverse: Any, hessian: Any, ridge: Any, gradient: Any) -> Any:
        step = -(inverse @ gradient)
        return step, gradient + hessian @ step + ridge * step

    square = (width, width)
    return _runner(cc.trace(newton_step, inverse=square, hessian=square, ridge=(), gradient=width), native)


@functools.lru_cache(maxsize=128)
def remainder(certificate: Certificate, rows: int, heads: int) -> Kernel:
    """(|Xv|, row weights, ‖v‖, ‖X‖₂, γR) → Corollary 1 and the Taylor remainder, for each head."""

    def bounds(moves: Any, weights: Any, step: Any, spectral: Any, lipschitz: Any) -> Any:
        def norm(values: Any) -> Any:
            return cc.sqrt((values * values).sum(0))

        corollary = lipschitz * spectral * step * norm(weights * moves)
        return corollary, certificate.M / 2 * spectral * norm(weights * moves * moves)

    column = (rows, heads)
    return _runner(
        cc.trace(bounds, moves=column, weights=column, step=heads, spectral=(), lipschitz=()), False
    )
