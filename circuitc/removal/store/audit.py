"""Checking a store with plain NumPy. It shares no arithmetic with the code that made the receipts."""

import math
import os
from typing import Any, NamedTuple

import numpy as np

from circuitc.removal.accounting.noise import keyed_uniform
from circuitc.removal.model.problem import Examples
from circuitc.removal.store import ledger
from circuitc.removal.store.contents import Contents
from circuitc.removal.store.database import DamageError
from circuitc.removal.store.description import Description


class Audit(NamedTuple):
    residual: float
    spent: float
    budget: float
    rows: int
    problems: list[str]
    erasure_owed: bool = False  # the certificate holds all the same

    @property
    def ok(self) -> bool:
        return not self.problems


def audit(contents: Contents) -> Audit:
    try:
        return _audit(contents)
    except DamageError as error:
        now = contents.figures
        return Audit(math.inf, now.spent, now.budget, now.rows, [error.fault], now.erasure_owed)


def _audit(contents: Contents) -> Audit:
    database, described = contents.database, Description.read(contents.database)
    settings, receipts = described.options, ledger.receipts(database, described.key)
    examples, state = contents.examples(), ledger.state(database, described.full_width)
    ridge = settings.lam * math.fsum(examples.weights) + settings.ridge
    gradient = ridge * state.working.astype(np.longdouble) + state.perturbation
    coef, intercept = state.working[:, : described.width], state.working[:, described.width :].sum(axis=1)
    end = 0
    with np.errstate(all="ignore"):
        for piece in examples.features.read():
            rows, x = slice(end, end := end + piece.shape[0]), piece.astype(np.longdouble)
            part = Examples(x, examples.targets[rows], examples.ids[rows], examples.weights[rows])
            slopes = _slopes(described, x @ coef.T + intercept, part)
            gradient[:, : described.width] += (x.T @ slopes).T
            gradient[:, described.width :] += slopes.sum(axis=0)[:, None]
    residual = float(np.sqrt(np.sum(gradient * gradient)))
    added, removed, replaced = (
        sum(receipt.get(key, 0) for receipt in receipts) for key in ("added_rows", "rows", "replaced_rows")
    )
    checks = {
        "SQLite finds the file damaged": database.value("PRAGMA integrity_check") == "ok",
        "others than its owner can use the file": os.name != "posix"
        or not database.path.stat().st_mode & 0o077,
        "a removed row is not erased": ledger.removed(receipts).keys().isdisjoint(examples.ids),
        "the receipts miscount the removed rows": receipts[-1]["total_rows"]
        == removed
        == added - replaced - len(examples.ids),
        "the residual is more than the receipt says": residual <= state.spent,
        "the receipt spends more than its budget": state.spent <= state.budget,
    }
    released_as_is = bool((state.released == state.working).all())
    if described.loss == "squared":
        checks["the released weights are not the solution"] = released_as_is
    else:
        paper = settings.accounting == "paper"
        noise = (state.perturbation if paper else state.released - state.working) / state.noise_scale
        shift = (state.budget if paper else state.budget / ridge) / state.noise_scale
        checks["the noise cannot hide the budget"] = _hides(shift, receipts[-1], noise.size)
        # An erasure moves the working state and leaves the release.
        checks["the noise is not of the stated size"] = _plausible(
            noise, settings.delta == 0, slack=2 * shift
        )
        checks["the released weights are not the working ones"] = not paper or released_as_is
    problems = [problem for problem, holds in checks.items() if not holds]
    owed = ledger.figures(database).erasure_owed
    return Audit(residual, state.spent, state.budget, len(examples.ids), problems, owed)


def _slopes(described: Description, scores: np.ndarray, rows: Examples) -> np.ndarray:
    targets, weights = rows.targets[:, None], rows.weights[:, None]
    if described.classes is None:
        return 2 * weights * (scores - targets)
    heads, settings = scores.shape[1], described.options
    for name, weight in (described.class_weight or {}).items():
        weights = np.where(targets == described.classes.index(name), weight * weights, weights)
    own = targets == (np.arange(heads) if heads > 1 else 1)
    if settings.multi_class == "multinomial" and heads > 1:
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        return weights * (powers / powers.sum(axis=1, keepdims=True) - own)
    rate = settings.negative_rate
    sampled = keyed_uniform(bytes.fromhex(described.key), rows.ids, heads) < rate if rate < 1 else True
    weights = weights * np.where(own, 1, sampled * (settings.negative_weight or 1 / settings.negative_rate))
    signs = np.where(own, 1, -1)
    return -weights * signs / (1 + np.exp(signs * scores))


def _hides(r: float, receipt: dict[str, Any], dimension: int) -> bool:
    epsilon, delta = receipt["epsilon"], receipt["delta"]
    if delta == 0:
        return r * math.sqrt(dimension + 1) <= epsilon
    first, second = (math.erfc((epsilon / r + side * r / 2) / math.sqrt(2)) / 2 for side in (-1, 1))
    return first - (math.exp(epsilon + math.log(second)) if second else 0) <= delta


def _plausible(noise: np.ndarray, pure: bool, slack: float) -> bool:
    """By Chernoff's bound on a Gamma variable, honest noise fails with a probability under 1e-12."""
    size, length = noise.size, float(np.linalg.norm(noise))
    square = float(np.clip(math.sqrt(size), length - slack, length + slack)) ** 2
    shape, value = (size, math.sqrt(square * (size + 1))) if pure else (size / 2, square / 2)
    return 0 < value < math.inf and value - shape - shape * math.log(value / shape) < 29
