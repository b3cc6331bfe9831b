"""What a rewrite may assume, and a tally of those that were applied."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from circuitc.ir.errors import InputError, TraceError, UnsupportedError

NUMBERS = "numbers"  # constants add and multiply as numbers do: false in the tropical semiring
ROUND = "round"  # sums and products may be regrouped, which changes rounding and overflow
CANCEL = "cancel"  # x − x and 0·x are 0, which can hide a NaN, an infinity or a division by zero
MODULAR = "modular"  # p is 0 and x^p is x: true in one prime field only
GUARDS = (NUMBERS, ROUND, CANCEL, MODULAR)


@dataclass(frozen=True)
class Context:
    guards: frozenset[str]
    objective: str = "gates"
    modulus: int | None = None  # set only with MODULAR
    applied: Counter[str] = field(default_factory=Counter)


def guards_for(ring: Any, allow: str | Iterable[str]) -> frozenset[str]:
    """What holds in `ring`, and what the user allows besides."""
    extra = frozenset([allow] if isinstance(allow, str) else allow)
    if unknown := extra.difference(GUARDS):
        raise InputError(f"allow takes {', '.join(map(repr, GUARDS))}, not {min(map(repr, unknown))}")
    if ring is not None and (isinstance(ring, type) or not hasattr(ring, "element_shape")):
        raise TraceError(f"ring must be a ring such as cc.rings.Float64(), not {ring!r}")
    if MODULAR in extra and (ring is None or not hasattr(ring, "modulus") or ring.element_shape):
        raise InputError(f"allow={MODULAR!r} needs ring=cc.rings.PrimeField(p)")
    if ring is None:
        return extra | {NUMBERS, ROUND}
    exact = ring.dtype.kind not in "fc"
    try:
        ring.neg(ring.constant(0))
    except UnsupportedError:
        return extra | ({ROUND} if exact else set())
    return extra | ({NUMBERS, ROUND, CANCEL} if exact else {NUMBERS})
