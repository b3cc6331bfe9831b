"""How units' effects on the parameters are made small: projected, and then rounded to a byte each."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

_LARGEST_CODE = 127


class Projection(NamedTuple):
    """A count sketch: parameter p goes to place p mod `width`. Without `scales`, nothing changes.

    An effect is multiplied by the scales and a gradient divided by them. They have random signs, so that the
    inner product of the two is kept on average.
    """

    width: int
    scales: np.ndarray | None = None

    def of_effects(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if self.scales is None else self._wrapped(vectors * self.scales)

    def of_gradients(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if self.scales is None else self._wrapped(vectors / self.scales)

    def _wrapped(self, vectors: np.ndarray) -> np.ndarray:
        padded = np.pad(vectors, ((0, 0), (0, -vectors.shape[1] % self.width)))
        return padded.reshape(len(vectors), -1, self.width).sum(axis=1)


def balancing_scales(
    effects: np.ndarray, gradients: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """From each parameter's sums of squares in a sample, the scales under which a projection loses least."""
    # A parameter that the sample never moved may matter to others.
    effects, gradients = (own / (own.mean() or 1) + 1e-3 for own in (effects, gradients))
    return ((gradients / effects) ** 0.25 * generator.choice([-1, 1], len(effects))).astype(np.float32)


def rounded(effects: np.ndarray) -> dict[str, np.ndarray]:
    """[unit, place] as `codes`, with a factor for each of its `rows` and `columns`."""
    rows = _nonzero(np.sqrt(np.einsum("up,up->u", effects, effects, dtype=np.float64)).astype(np.float32))
    scaled = effects / rows[:, None]
    columns = _nonzero(np.maximum(scaled.max(axis=0), -scaled.min(axis=0)) / _LARGEST_CODE)
    scaled /= columns
    return {"codes": np.rint(scaled, out=scaled).astype(np.int8), "rows": rows, "columns": columns}


def times(part: Mapping[str, np.ndarray], vectors: np.ndarray) -> np.ndarray:
    """What was `rounded`, times each row of the vectors."""
    return part["codes"].astype(np.float32) @ (vectors * part["columns"]).T * part["rows"][:, None]


def unpacked(part: Mapping[str, np.ndarray], window: slice = slice(None)) -> np.ndarray:
    return part["codes"][:, window] * part["columns"][window] * part["rows"][:, None]


def _nonzero(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes >= np.finfo(np.float32).tiny, sizes, np.float32(1))
