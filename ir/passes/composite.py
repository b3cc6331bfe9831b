"""GELU and the softmaxes, spelled out in simpler gates."""

import math
from collections.abc import Callable
from fractions import Fraction

from circuitc.ir import build
from circuitc.ir.node import Node, make

# Far past float64's precision, so that a ring that rounds outwards still encloses the true values.
RSQRT_2 = Fraction("0.7071067811865475244008443621048490392848")
RSQRT_PI = Fraction("0.5641895835477562869480794515607725858441")


def normal_cdf(x: Node) -> Node:
    half = Fraction(1, 2)
    return build.add(build.scale(half, build.gate("erf", build.scale(RSQRT_2, x))), build.full(half, x))


def _shifted(x: Node, keep: Node | None) -> Node:
    """`x` less the largest kept entry of its row.

    Any shift gives the same softmax, so a ring without an order may compare leading real parts,
    and return just those: `maximum(x, x)` reduces x to that part before the row is searched.
    """
    lead = make("maximum", (x, x))
    if keep is not None:
        lead = build.add(
            build.mask(lead, keep), build.mask(build.full(-math.inf, x), build.logical_not(keep))
        )
    return build.sub(x, build.spread("max", lead, [len(x.shape) - 1]))


def _kept(x: Node, keep: Node | None) -> Node:
    return x if keep is None else build.mask(x, keep)


def _exponentials(x: Node, keep: Node | None) -> tuple[Node, Node]:
    terms = _kept(build.gate("exp", _shifted(x, keep)), keep)
    return terms, build.reduce("sum", terms, [len(x.shape) - 1], keepdims=True)


def _softmax(x: Node, keep: Node | None = None) -> Node:
    terms, total = _exponentials(x, keep)
    return _kept(build.mul(terms, build.broadcast(build.gate("reciprocal", total), x.shape)), keep)


def _log_softmax(x: Node, keep: Node | None = None) -> Node:
    _, total = _exponentials(x, keep)
    return _kept(build.sub(_shifted(x, keep), build.broadcast(build.gate("log", total), x.shape)), keep)


EXPANSIONS: dict[str, Callable[..., Node]] = {
    "gelu": lambda x: build.mul(x, normal_cdf(x)),
    "softmax": _softmax,
    "log_softmax": _log_softmax,
}
