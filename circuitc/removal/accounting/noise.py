"""Secret randomness, and how far a noise lets the truth move unseen."""

import functools
import hashlib
import math
import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri

from circuitc.ir.errors import InputError


@dataclass
class Randomness:
    """The operating system's random bytes or, given a seed, a stream that never repeats a draw."""

    seed: int | None = None
    draws: int = 0

    @staticmethod
    def of(random_state: Any) -> "Randomness":
        if isinstance(random_state, np.random.RandomState | np.random.Generator):
            return Randomness(int.from_bytes(random_state.bytes(16)))
        if random_state is None or isinstance(random_state, numbers.Integral):
            return Randomness(None if random_state is None else int(random_state))
        raise InputError(f"random_state must be None, an integer or a NumPy generator, got {random_state!r}")

    def secret(self, size: int) -> bytes:
        self.draws += 1
        if self.seed is None:
            return os.urandom(size)
        return hashlib.shake_256(f"{self.seed}/{self.draws}".encode()).digest(size)

    def uniform(self, count: int) -> np.ndarray:
        """In (0, 1], and as fine near 0 as 64 bits allow."""
        return (np.frombuffer(self.secret(8 * count), "<u8") + 0.5) / 2.0**64

    def normal(self, shape: Sequence[int]) -> np.ndarray:
        count = math.prod(shape)
        signs = (np.frombuffer(self.secret(count), np.uint8) & 1) * 2.0 - 1
        return (signs * ndtri(self.uniform(count) / 2)).reshape(shape)

    def noise(self, shape: Sequence[int], scale: float, pure: bool) -> np.ndarray:
        """Noise of deviation `scale` a coordinate: Gaussian, or if `pure` with density ∝ e^(−‖z‖/θ)."""
        draw = self.normal(shape)
        if not pure:
            return scale * draw
        length = -np.log(self.uniform(draw.size)).sum() * scale / math.sqrt(draw.size + 1)
        return draw * (length / np.linalg.norm(draw))


@functools.lru_cache(maxsize=256)
def hidden_shift(epsilon: float, delta: float, dimension: int) -> float:
    """The longest shift, in units of the noise's scale, that keeps (ε, δ)."""
    if delta == 0:
        return epsilon / math.sqrt(dimension + 1)

    def allowed(r: float) -> bool:
        first = math.exp(log_ndtr(r / 2 - epsilon / r))
        second = math.exp(min(0, epsilon + log_ndtr(-r / 2 - epsilon / r)))
        return first * (1 + 1e-11) - second <= delta  # the margin covers rounding in the difference

    low, high = 1e-300, 1e3
    for _ in range(70):
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if allowed(middle) else (low, middle)
    return low


def keyed_uniform(key: bytes, ids: Sequence[Any], heads: int) -> np.ndarray:
    """A number in [0, 1) for each id and head, which depends on no other row."""
    digests = (hashlib.shake_256(key + str(id_).encode(errors="replace")).digest(4 * heads) for id_ in ids)
    return np.frombuffer(b"".join(digests), "<u4").reshape(len(ids), heads) / 2.0**32
