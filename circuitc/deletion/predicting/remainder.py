"""What the direct part leaves out, learnt from the exact influences of a few probes.

A probe is a mixture of gradients that resemble the queries'. Most probes are the leading singular directions
of those gradients' direct influences. A few are random mixtures, which stand for the queries as a whole: two
fit the damping of the direct part, and three measure the error. Their places are fixed, so that more probes
only add to fewer. Arrays of influences are [unit, probe or query].
"""

import itertools

import numpy as np

_CHECKING, _FITTING = (0, 4, 6), (1, 7)
MOST_PROBES = 2048  # and gradients that are mixed; the singular directions take the cube of this in time
_SMALLEST = 1e-30  # of direct influences that float32 can scale up to 1
HELD_OUT = 9  # one stand-in of this many serves only to measure the error
_NOISE = 1e-5  # of float32 sums, beside the largest singular value
# The direct part is damped by a broken line in the share of the training that is left after a visit.
KNOTS = (0, 0.1, 0.35, 1)
_LEAST_FACTOR = 0.01  # probes are matched by the damped part, which must not vanish
POOR_ESTIMATE = 0.7  # with a larger error, less than half of the variance is explained


def knot_weights(batches: int) -> np.ndarray:
    """[batch, knot]: how much each knot's factor counts in a batch's."""
    left = 1 - np.arange(1, batches + 1) / batches
    return np.stack([np.interp(left, KNOTS, own) for own in np.eye(len(KNOTS))], axis=1).astype(np.float32)


def mixtures(direct: np.ndarray, generator: np.random.Generator, are_stand_ins: bool = False) -> np.ndarray:
    """[probe, gradient], for as many probes as there can be. Gradients of all sizes count alike.

    Where the gradients only stand in for the queries, each checking probe mixes some that no other probe has
    seen. Else the error would fall to 0 as the probes came to span the stand-ins.
    """
    count, sizes = direct.shape[1], np.sqrt(np.einsum("uq,uq->q", direct, direct, dtype=np.float64))
    is_felt = sizes > _SMALLEST
    sizes[~is_felt] = np.median(sizes[is_felt]) if is_felt.any() else 1  # so that the error still sees them
    order = generator.permutation(count)
    felt = order[is_felt[order]]
    held = felt[: min(max(len(felt) // HELD_OUT, len(_CHECKING)), len(felt) // 2) * are_stand_ins]
    mixed = np.sort(order[~np.isin(order, held)][:MOST_PROBES])
    columns = direct[:, mixed] / sizes[mixed].astype(np.float32)
    leading = np.linalg.eigh((columns.T @ columns).astype(np.float64))[1].T[::-1]
    leading *= np.sign(np.take_along_axis(leading, np.abs(leading).argmax(axis=1)[:, None], axis=1))
    weights = np.zeros((min(count, MOST_PROBES), count))
    is_random = np.isin(np.arange(len(weights)), _CHECKING + _FITTING)
    singular = np.flatnonzero(~is_random)[: len(mixed)]
    weights[np.ix_(singular, mixed)] = leading[: len(singular)]
    weights[is_random] = generator.normal(size=(is_random.sum(), count)) / np.sqrt(count)
    if len(held):
        weights[:, held] = 0
        for turn, place in enumerate(own for own in _CHECKING if own < count):
            share, weights[place] = held[turn :: len(_CHECKING)], 0
            weights[place, share] = generator.choice([-1, 1], len(share)) / np.sqrt(len(share) or 1)
    return (weights / sizes).astype(np.float32)


def damping(by_knot: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """The factor at each knot that best explains what the singular probes leave of the fitting ones.

    `by_knot` is the probes' direct influences, [knot, unit, probe]. Without evidence, a factor stays 1.
    """
    places = np.arange(exact.shape[1])
    fitting, singular = np.isin(places, _FITTING), ~np.isin(places, _CHECKING + _FITTING)
    by_knot, direct = by_knot.astype(np.float64), by_knot.sum(axis=0, dtype=np.float64)
    shares = _inverse(direct[:, singular]) @ direct[:, fitting]
    causes = (by_knot[..., fitting] - by_knot[..., singular] @ shares).reshape(len(KNOTS), -1).T
    missed = (exact[:, fitting] - exact[:, singular] @ shares).reshape(-1) - causes.sum(axis=1)
    doubt = (10 * _NOISE * np.linalg.norm(direct[:, fitting])) ** 2 * np.eye(len(KNOTS))
    return (1 + _bounded_fit(causes.T @ causes + doubt, causes.T @ missed)).astype(np.float32)


def _bounded_fit(gram: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The least squares change that leaves no factor below the least.

    Where every step sees the same rows, the knots' parts are nearly parallel. Free factors then come out
    large and cancel, so the bound cannot be put on afterwards.
    """
    fits = []
    for is_free in map(np.array, itertools.product([True, False], repeat=len(target))):
        change = np.where(is_free, 0, _LEAST_FACTOR - 1)
        change[is_free] = np.linalg.lstsq(gram[np.ix_(is_free, is_free)], (target - gram @ change)[is_free])[
            0
        ]
        fits.append(np.maximum(change, _LEAST_FACTOR - 1))
    return min(fits, key=lambda change: change @ (gram @ change - 2 * target))


def _inverse(direct: np.ndarray) -> np.ndarray:
    """With about as many probes as units, some directions are weak by chance, and would magnify noise."""
    units, probes = direct.shape
    if 4 * abs(probes - units) >= units:
        return np.linalg.pinv(direct, _NOISE)
    left, values, right = np.linalg.svd(direct, full_matrices=False)
    kept, ridge = values > _NOISE * values[0], values[3 * units // 4] ** 2
    return right[kept].T * (values[kept] / (values[kept] ** 2 + ridge)) @ left[:, kept].T


class Remainder:
    """From the probes' damped direct influences and their exact ones."""

    def __init__(self, direct: np.ndarray, exact: np.ndarray) -> None:
        self._direct, self._exact = direct.astype(np.float64), exact
        self.missed, self.shares = exact - self._direct, _inverse(self._direct)

    def added_to(self, direct: np.ndarray) -> np.ndarray:
        return direct + self.missed @ (self.shares @ direct)

    def error(self) -> float:
        """Each checking probe is estimated from the others: ‖estimate − exact‖ / ‖exact‖ over them all."""
        places = np.arange(self._exact.shape[1])
        checking = places[np.isin(places, _CHECKING)]
        misses = [
            Remainder(self._direct[:, places != own], self._exact[:, places != own]).added_to(
                self._direct[:, own]
            )
            - self._exact[:, own]
            for own in checking
        ]
        missed, size = np.linalg.norm(misses), np.linalg.norm(self._exact[:, checking])
        return float(missed / size) if size else float(missed > 0)


def poor_estimate(error: float, passes: int, route: str, can_add: bool = True) -> str | None:
    if error <= POOR_ESTIMATE:
        return None
    if error == np.inf:
        return (
            "the training rows have no gradient on the trained model, so they can neither correct the "
            f"estimated effects nor measure their error; instead, {route}"
        )
    return (
        f"{passes} passes explain little of the influences: their error is {error:.2g}, where predicting "
        f"none scores 1; {'use more passes, or ' * can_add}{route}"
    )
