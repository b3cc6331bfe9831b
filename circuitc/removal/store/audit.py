"""Checking a store with plain NumPy. It shares no arithmetic with the code that made the receipts."""

import math
import os
from typing import Any, NamedTuple

import numpy as np

from circuitc.removal.noise import keyed_uniform
from circuitc.removal.store.database import Database

_ROWS_AT_ONCE = 1024


class Audit(NamedTuple):
    residual: float
    spent: float
    budget: float
    rows: int
    problems: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems


def audit(database: Database) -> Audit:
    described, receipt = database.description(), database.last_receipt()
    settings, count = described["settings"], len(described["features"])
    records, ids, remains = database.records(count + 1)
    width = count + settings["fit_intercept"]
    released, working, perturbation = database.read_array("weights", 0, width).reshape(3, -1, width)
    kept = np.flatnonzero(remains)
    ridge = settings["lam"] * len(kept)
    gradient = ridge * working.astype(np.longdouble) + perturbation
    with np.errstate(all="ignore"):
        for start in range(0, len(kept), _ROWS_AT_ONCE):
            rows = kept[start : start + _ROWS_AT_ONCE]
            x = np.column_stack([records[rows, :-1], np.ones((len(rows), width - count))]).astype(
                np.longdouble
            )
            gradient += _slopes(described, x @ working.T, records[rows, -1], [ids[row] for row in rows]).T @ x
    residual = float(np.sqrt(np.sum(gradient * gradient)))
    spent, budget, scale = receipt["spent"], receipt["budget"], receipt["noise_scale"]
    checks = {
        "SQLite finds the file damaged": database.value("PRAGMA integrity_check") == "ok",
        "others than its owner can use the file": os.name != "posix"
        or not database.path.stat().st_mode & 0o077,
        "a removed row is not erased": not records[~remains].any(),
        "the receipts miscount the removed rows": receipt["total_rows"] == len(ids) - len(kept),
        "the residual is more than the receipt says": residual <= spent,
        "the receipt spends more than its budget": spent <= budget,
    }
    if described["loss"] == "squared":
        checks["the released weights are not the solution"] = bool((released == working).all())
    else:
        paper = settings["accounting"] == "paper"
        noise, shift = (perturbation, budget) if paper else (released - working, budget / ridge)
        # A rebuild moves the working weights and leaves the release.
        slack = 2 * shift / scale if receipt["event"] == "rebuild" else 0.0
        checks["the noise cannot hide the budget"] = _hides(shift / scale, receipt, noise.size)
        checks["the noise is not of the stated size"] = _plausible(
            noise / scale, receipt["delta"] == 0, slack
        )
        checks["the released weights are not the working ones"] = not paper or bool(
            (released == working).all()
        )
    return Audit(
        residual, spent, budget, len(kept), [problem for problem, holds in checks.items() if not holds]
    )


def _slopes(described: dict[str, Any], scores: np.ndarray, targets: np.ndarray, ids: list[str]) -> np.ndarray:
    if described["loss"] == "squared":
        return 2 * (scores - targets[:, None])
    heads, settings = scores.shape[1], described["settings"]
    signs = np.where(targets[:, None] == (np.arange(heads) if heads > 1 else 1), 1, -1)
    rate = settings["negative_rate"]
    sampled = keyed_uniform(bytes.fromhex(described["key"]), ids, heads) < rate
    weights = np.where(signs > 0, 1, sampled * (settings["negative_weight"] or 1 / rate))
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
