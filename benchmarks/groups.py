"""Predictions for groups that the sketch was not told of, against retraining. Nothing here is timed.

Usage: groups.py [SEED], where each seed has other data.
"""

import dataclasses
import sys
import warnings
from typing import Any

import group_cases
import numpy as np

import circuitc as cc
from circuitc.deletion import UnreliablePrediction
from circuitc.deletion.validation import random_deletions


def most_helpful(suite: group_cases.Suite, sketch: Any) -> list[group_cases.Case]:
    queries = [lambda params, entry=entry: suite.unrelated(params)[entry] for entry in range(0, 20, 2)]
    return [
        group_cases.Case("a query's 20 most helpful units", sketch.measure(query).extremes(20)[0], query)
        for query in queries
    ]


def group_rows(suite: group_cases.Suite, sketch: Any) -> None:
    scores: dict[str, list[tuple[float, ...]]] = {}
    for kind, rows, query in [*suite.cases, *most_helpful(suite, sketch)]:
        response, truth = sketch.measure(query), suite.learner.retrain(query, rows)
        prediction, added = response.predict(rows), response.effects[rows].sum(axis=0)
        change, (low, high) = truth - prediction.before, prediction.interval
        errors = (np.linalg.norm(own - change) / np.linalg.norm(change) for own in (added, prediction.change))
        width = np.median((high - low) / 2 / np.abs(change))
        covered = np.mean((low <= truth) & (truth <= high))
        scores.setdefault(kind, []).append((*errors, covered, np.isinf(high).mean(), width))
    for kind, found in scores.items():
        added, errors, covered, opened, widths = np.array(found).T
        print(
            f"| {kind} | {len(found)} | {added.mean():.2f} | {errors.mean():.2f} | {errors.max():.2f} "
            f"| {(errors > added).sum()} | {covered.mean():.0%} | {opened.mean():.0%} "
            f"| {np.median(widths):.2f} |",
            flush=True,
        )


def random_rows(suite: group_cases.Suite, sketch: Any) -> None:
    response = sketch.measure(suite.unrelated)
    for size in (10, 50):
        scores = sketch.validate(suite.learner, suite.unrelated, size, sets=100, groups=0)
        deletions = random_deletions(len(sketch.ids), size, 100, 0)
        added = scores.before + np.array([response.effects[own.positions].sum(axis=0) for own in deletions])
        warned = np.mean([bool(response.predict(own).warnings) for own in deletions])
        print(
            f"Random sets of {size}: error {scores.error:.3f}, against "
            f"{dataclasses.replace(scores, predicted=added).error:.3f} for the sum of own "
            f"effects; coverage {scores.coverage:.0%}, width {scores.width:.1f}, and {warned:.0%} warned."
        )


def main() -> None:
    warnings.simplefilter("ignore", UnreliablePrediction)
    seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
    for title, make in (("an MLP on images", group_cases.images), ("microgpt", group_cases.names)):
        suite = make(seed)
        sketch = cc.sketch(suite.learner, progress=False)
        columns = "deleted | cases | sum of own effects | error | worst | worse | coverage | open | width"
        print(f"\n### Groups, on {title}\n\n| {columns} |\n{'|---' * 9}|")
        group_rows(suite, sketch)
        print()
        random_rows(suite, sketch)


if __name__ == "__main__":
    main()
