"""The choices that a user declares before training."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuitc.ir.errors import InputError

_CHOICES = {
    "accounting": ("measured", "paper"),
    "bound": ("corollary", "taylor"),
    "multi_class": ("ovr", "multinomial"),
}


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
    multi_class: str = "ovr"
    gamma: float = 0.0  # Corollary 1 uses this, or the proved M if that is larger
    ridge: float = 0.0  # the penalty is (λn + ridge)/2 times ‖w‖², so this part matters when rows are few

    def __post_init__(self) -> None:
        for name in ("lam", "epsilon", "sigma", "negative_weight"):
            if name in ("lam", "epsilon") or getattr(self, name) is not None:
                require_number(name, getattr(self, name), "a finite number above 0")
        require_number("delta", self.delta, "between 0 and 1, or 0 for pure ε", -math.ulp(0), 1)
        require_number("ridge", self.ridge, "a finite number, 0 or more", -math.ulp(0))
        require_rate("negative_rate", self.negative_rate)
        for name, choices in _CHOICES.items():
            if not isinstance(getattr(self, name), str) or getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {choices}, got {getattr(self, name)!r}")
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise InputError(f"fit_intercept must be True or False, got {self.fit_intercept!r}")
        if self.multi_class == "multinomial" and self.accounting == "paper":
            raise InputError(
                "the paper's bounds are for one score a head; multinomial needs accounting measured"
            )
        if self.multi_class == "multinomial" and (self.negative_rate, self.negative_weight) != (1, None):
            raise InputError(
                "negative_rate and negative_weight are for one head against the rest, not multinomial"
            )
        for name, value in vars(self).items():  # as plain Python values, which JSON can hold
            if name == "fit_intercept":
                object.__setattr__(self, name, bool(value))
            elif isinstance(value, numbers.Real):
                object.__setattr__(self, name, float(value))
