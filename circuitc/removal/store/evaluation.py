"""How well a model predicts held-out rows, beside the best constant."""

import math
from typing import Any

import numpy as np

from circuitc.removal.accounting.noise import Randomness
from circuitc.removal.model.model import Model
from circuitc.removal.model.problem import Examples
from circuitc.removal.solving.losses import probabilities
from circuitc.removal.store.description import Description

_TRIAL_ROWS = 20_000
_LEAST_GAIN, _SHORTFALL = 0.005, 0.05  # of the constant's loss


def figures(scores: np.ndarray, targets: np.ndarray, loss: str, multi_class: str) -> dict[str, Any]:
    """The constant is the best one for these very rows."""
    if loss == "squared":
        errors, variance = scores[:, 0] - targets, float(np.var(targets))
        square = float(np.mean(errors**2))
        return {
            "rows": len(targets),
            "r2": 1 - square / variance if variance else None,
            "rmse": math.sqrt(square),
            "mae": float(np.mean(np.abs(errors))),
            "constant_rmse": math.sqrt(variance),
        }
    shares, targets = probabilities(scores, multi_class), targets.astype(int)
    rates = np.bincount(targets) / len(targets)
    return {
        "rows": len(targets),
        "accuracy": float(np.mean(shares.argmax(axis=1) == targets)),
        "auc": _auc(scores[:, 0], targets == 1) if scores.shape[1] == 1 else None,
        "log_loss": float(-np.mean(np.log(np.maximum(shares[np.arange(len(targets)), targets], 1e-300)))),
        "constant_accuracy": float(rates.max()),
        "constant_log_loss": float(np.mean(np.log(1 / rates[targets]))),
    }


def _auc(scores: np.ndarray, positive: np.ndarray) -> float | None:
    """The chance that a positive row scores above a negative one. A tie counts half."""
    if positive.all() or not positive.any():
        return None
    negatives = np.sort(scores[~positive])
    below = sum(negatives.searchsorted(scores[positive], side).mean() for side in ("left", "right"))
    return float(below / (2 * len(negatives)))


def trial(described: Description, examples: Examples) -> np.ndarray:
    """The released weights of a model that is thrown away."""
    model = Model(described.problem(), Randomness(described.seed), described.numbered)
    model.fit(examples)
    return model.state.released


def scores_of(features: Any, weights: np.ndarray, width: int) -> np.ndarray:
    return features @ weights[:, :width].T + weights[:, width:].sum(axis=1)


def beats_a_constant(model: Model, described: Description) -> bool:
    """An estimate for a model that has just been fitted.

    The training loss flatters, so rows are held out unless it gains more than chance could give.
    """
    rows, count = model.rows, model.rows.used
    scores = rows.project(rows.narrowed(model.state.released))[:count]
    gain, loss = _gain(scores, model.targets, described)
    chance = rows.heads * rows.width / count * (2 if described.loss == "squared" else 1 / loss)
    if gain < _LEAST_GAIN or gain > _LEAST_GAIN + chance or count < 20:
        return gain >= _LEAST_GAIN
    chosen = np.random.default_rng(0).permutation(count)[:_TRIAL_ROWS]
    held, kept = np.split(chosen, [len(chosen) // 3])
    if not model.masses[kept].any():
        return True
    ids = [model.owners.ids[row] for row in kept]
    weights = trial(described, Examples(rows.as_given(kept), model.targets[kept], ids, model.masses[kept]))
    scores = scores_of(rows.as_given(held), weights, described.width)
    gain = _gain(scores, model.targets[held], described)[0]
    # The trial has fewer rows than the model, so it may fall a little short if it plainly follows the labels.
    return gain >= _LEAST_GAIN or (gain > -_SHORTFALL and _follows(scores, model.targets[held], described))


def _follows(scores: np.ndarray, targets: np.ndarray, described: Description) -> bool:
    """Whether scores and labels vary together, by three standard errors."""
    wanted = targets[:, None] == np.arange(described.heads) if described.heads > 1 else targets[:, None]
    products = ((scores - scores.mean(axis=0)) * (wanted - wanted.mean(axis=0))).sum(axis=1)
    return bool(products.sum() > 3 * np.linalg.norm(products))


def _gain(scores: np.ndarray, targets: np.ndarray, described: Description) -> tuple[float, float]:
    """The share of the constant's loss that the model saves, and that loss."""
    found = figures(scores, targets, described.loss, described.options.multi_class)
    if described.loss == "squared":
        return found["r2"] or 0.0, found["constant_rmse"] ** 2
    loss = found["constant_log_loss"] or 1e-300
    return 1 - found["log_loss"] / loss, loss
