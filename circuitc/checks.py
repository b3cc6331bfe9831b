"""Checks of plain arguments."""

import math
import numbers
from typing import Any

from circuitc.backends.rings import Float64, Ring
from circuitc.backends.threads import available_cores
from circuitc.ir.errors import InputError, TraceError


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def real_number(name: str, value: Any, least: float = 0, below: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not least <= float(value) < below:
        upper = "" if below == math.inf else f" and below {below}"
        raise InputError(f"{name} must be a finite number of at least {least}{upper}, not {value!r}")
    return float(value)


def ring_or_floats(ring: Ring | None) -> Ring:
    if ring is not None and not isinstance(ring, Ring):
        raise TraceError(f"the ring should be an object such as cc.rings.Float64(), not {ring!r}")
    return Float64() if ring is None else ring


def thread_count(workers: int | None) -> int:
    return available_cores() if workers is None else whole_number("workers", workers)
