"""The choices that a user declares before training."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuitc.ir.errors import InputError


def require_number(name: str, value: Any, wanted: str, low: float = 0, high: float = math.inf) -> None:
    """Refuse anything but a number strictly between `low` and `high`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low < float(value) < high:
        raise InputError(f"{name} must be {wanted}, got {value!r}")


def require_rate(name: str, value: Any) -> None:
    require_number(name, value, "above 0 and at most 1", high=math.nextafter(1, 2))


@dataclass(frozen=True)
class Settings:
    lam: float = 1e-3
    epsilon: float = 1.0
    delta: float = 1e-4
    fit_intercept: bool = False
    accounting: str = "measured"
    sigma: float | None = None
    bound: str = "corollary"
    negative_rate: float = 1.0
    negative_weight: float | None = None
    gamma: float = 0.0  # Corollary 1 uses this, or the proved M if that is larger

    def __post_init__(self) -> None:
        for name in ("lam", "epsilon", "sigma", "negative_weight"):
            if name in ("lam", "epsilon") or getattr(self, name) is not None:
                require_number(name, getattr(self, name), "a finite number above 0")
        require_number("delta", self.delta, "between 0 and 1, or 0 for pure ε", -math.ulp(0), 1)
        require_rate("negative_rate", self.negative_rate)
        for name, choices in (("accounting", ("measured", "paper")), ("bound", ("corollary", "taylor"))):
            if not isinstance(getattr(self, name), str) or getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {choices}, got {getattr(self, name)!r}")
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise InputError(f"fit_intercept must be True or False, got {self.fit_intercept!r}")
        for name, value in vars(self).items():
            if isinstance(value, np.generic | numbers.Real):
                plain = (
                    bool(value)
                    if name == "fit_intercept"
                    else value
                    if isinstance(value, str)
                    else float(value)
                )
                object.__setattr__(self, name, plain)
