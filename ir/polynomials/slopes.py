"""Proved bounds on a gate's derivative over a part of the complex plane, from the gate's record."""

import math
from fractions import Fraction

from flint import acb, arb, fmpq

from circuitc.ir.balls import Ball, magnitude
from circuitc.ir.gates import GATES
from circuitc.ir.gates.term import Number, run

_FIRST_PIECES = 32
_MOST_HALVINGS = 40
_MOST_PIECES = 4000


class _Boxes:
    """The algebra of complex balls. A gate gives no finite result on a box that meets its cut or a pole."""

    def constant(self, value: Number) -> Ball:
        return acb(fmpq(*value.as_integer_ratio())) if isinstance(value, int | Fraction) else acb(value)

    def add(self, left: Ball, right: Ball) -> Ball:
        return left + right

    def sub(self, left: Ball, right: Ball) -> Ball:
        return left - right

    def mul(self, left: Ball, right: Ball) -> Ball:
        return left * right

    def neg(self, operand: Ball) -> Ball:
        return -operand

    def evaluate(self, op: str, *operands: Ball) -> Ball:
        if op in ("sqrt", "rsqrt", "log"):
            return getattr(operands[0], op)(analytic=True)
        has_cut = GATES[op].domain != (-math.inf, math.inf) or op in ("arctan", "arcsinh", "softplus", "pow")
        return acb(math.nan) if has_cut else GATES[op].on_balls(*operands)


def largest_on_box(name: str, left: Ball, right: Ball, height: Ball) -> Ball:
    """At least |f′| from `left` to `right`, within `height` of the real axis.

    It is finite only if f′ is analytic there, and then so is f. The box is halved where Arb cannot tell.
    """
    gate = GATES[name]
    slope = gate.ball_slope or (lambda z: run(gate.slopes[0], _Boxes(), z))  # type: ignore[arg-type]
    step = (right - left) / _FIRST_PIECES
    # A real function takes mirrored values below the axis.
    pending = [(left + n * step, step, arb(0), height, 0) for n in range(_FIRST_PIECES)]
    largest = 0.0
    for _ in range(_MOST_PIECES):
        if not pending:
            return arb(largest)
        x, width, y, rise, halvings = pending.pop()
        size = magnitude(slope(acb(x.union(x + width), y.union(y + rise))))
        if size < math.inf:
            largest = max(largest, size)
        elif halvings == _MOST_HALVINGS:
            break
        elif width > rise:
            pending += [(start, width / 2, y, rise, halvings + 1) for start in (x, x + width / 2)]
        else:
            pending += [(x, width, start, rise / 2, halvings + 1) for start in (y, y + rise / 2)]
    return arb(math.inf)
