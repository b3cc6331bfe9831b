"""The range on which a polynomial follows the gate that it replaced."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_NUMBER = r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)"
_NAME = re.compile(rf"(\w+) on \[{_NUMBER}, {_NUMBER}\](?:_grad)*")


class Guard(NamedTuple):
    """Every entry of a body's first input must lie from `low` to `high`."""

    gate: str
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.gate} on [{self.low!r}, {self.high!r}]"


def version_1_guard(name: str, input_names: Sequence[str]) -> Guard | None:
    """Version 1 of the stored formats kept a guard in its body's name."""
    match = _NAME.fullmatch(name)
    # Pruning drops the operand of a body that does not read it.
    if match is None or tuple(input_names[:1]) != ("a0",):
        return None
    return Guard(match[1], float(match[2]), float(match[3]))
