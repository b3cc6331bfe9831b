"""Predictions for groups that the sketch was not told of, against retraining. Nothing here is timed.

The model was chosen on what --tuning gives, and the docs report the other set.
"""

import argparse
import dataclasses
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import group_cases
import numpy as np
from group_cases import UNRELATED, Case, Suite

import circuitc as cc
from circuitc.deletion import UnreliablePrediction
from circuitc.deletion.building import grouping
from circuitc.deletion.predicting.interaction import Interaction
from circuitc.deletion.predicting.predictor import Correction, Predictor
from circuitc.deletion.predicting.stored import StoredSets
from circuitc.deletion.storing.design import HALF, NEIGHBOURS
from circuitc.training.units import Deletion

ABLATED = ("digits", "tumours", "sayings")
HELPFUL = "a query's 20 most helpful units"
Scores = dict[str, np.ndarray]  # for each kind of deletion, [case, (error, coverage, open share, width)]


class Trial:
    """One sketch of a suite. Each set is retrained once, and `folder` keeps the sketch for the next run."""

    def __init__(self, name: str, suite: Suite, folder: Path) -> None:
        self.suite, self.cases = suite, list(suite.cases)
        self.sketch = cc.sketch(suite.learner, path=folder / f"{name}.sketch", progress=False)
        self.response = self.sketch.measure(suite.query)
        self.predictor = self.response._predictor
        stored = (own.positions.tobytes() for own in self.predictor.stored.deletions)
        self._retrained = dict(zip(stored, self.predictor.retrained))

    def with_unrelated_queries(self) -> "Trial":
        generator, entries = np.random.default_rng(5), np.arange(UNRELATED)
        for entry, ranked in enumerate(np.argsort(-self.response.effects[:, entries], axis=0).T):
            self.cases += [
                Case(HELPFUL, ranked[:20], entries[[entry]]),
                Case("its 20 most harmful units", ranked[-20:], entries[[entry]]),
                Case("10 or 50 random units", generator.permutation(ranked)[: (10, 50)[entry % 2]], entries),
            ]
        return self

    def retrained(self, sets: list[np.ndarray]) -> np.ndarray:
        if new := [rows for rows in map(np.sort, sets) if rows.tobytes() not in self._retrained]:
            values = self.suite.learner.retrain_many(self.suite.query, new)
            self._retrained.update(zip((rows.tobytes() for rows in new), values))
        return np.array([self._retrained[np.sort(rows).tobytes()] for rows in sets])

    def scores(self, predictor: Predictor) -> Scores:
        found = defaultdict(list)
        for (kind, rows, entries), truth in zip(
            self.cases, self.retrained([case.rows for case in self.cases])
        ):
            terms, _, reach, _ = predictor.answer(Deletion(np.sort(rows), np.ones(len(rows))))
            missed, change = (np.abs(truth - own)[entries] for own in (terms.sum(axis=0), terms[0]))
            error, reach = np.linalg.norm(missed) / np.linalg.norm(change), reach[entries]
            found[kind].append(
                (error, np.mean(missed <= reach), np.isinf(reach).mean(), np.median(reach / change))
            )
        return {kind: np.array(own) for kind, own in found.items()}

    def summed(self) -> Predictor:
        return dataclasses.replace(self.predictor, correction=Correction.NONE)

    def with_model(self, **methods: Any) -> Predictor:
        return dataclasses.replace(self.predictor, model=type("Ablated", (Interaction,), methods))

    def with_groups(self, values: bool = True, **functions: Any) -> Predictor:
        """The other ways of choosing groups fill the room that this leaves."""
        stored, training, design = self.predictor.stored, self.suite.learner.training, self.sketch.design
        named = list(grouping.value_groups(training, design.groups // 2).values()) if values else []
        with mock.patch.dict(vars(grouping), functions):
            groups = grouping.choose_groups(named, stored.coherence, design.groups, design.seed, training)
        sets = [own.positions for own in (*stored.deletions[: design.calibrations], *groups)]
        members = np.array([np.isin(np.arange(design.units), rows) for rows in sets])
        stored = StoredSets(members, [""] * len(sets), design.calibrations, stored.coherence)
        return dataclasses.replace(self.predictor, stored=stored, retrained=self.retrained(sets))


def without(origin: int, between: Callable[..., Iterator[grouping.Group]] = grouping.sets_between) -> Any:
    return lambda *arguments: (group for group in between(*arguments) if group.origin != origin)


ABLATIONS: dict[str, Callable[[Trial], Predictor]] = {
    "nothing": lambda trial: trial.predictor,
    "everything but the sum of own effects": Trial.summed,
    "the fit of κ": lambda trial: trial.with_model(_share=lambda self, alike: 0 * alike),
    "the weights by overlap": lambda trial: trial.with_model(_weights=staticmethod(np.ones_like)),
    "the weights by relevance": lambda trial: trial.with_model(
        _relevance=lambda self, own: np.ones_like(own)
    ),
    "the feedback S·I": lambda trial: trial.with_model(
        _causes=lambda self: self._sums.pairs, _solved=lambda self, strength, sums, _: strength * sums.pairs
    ),
    "the shrinkage by likeness": lambda trial: trial.with_model(_share=lambda self, alike: 1),
    "its floor from random sets": lambda trial: trial.with_model(_share=lambda self, own: np.minimum(own, 1)),
    "inheritance": lambda trial: trial.with_model(_inherited=lambda self, shares: (0, 0)),
    "groups by value": lambda trial: trial.with_groups(values=False),
    "clusters": lambda trial: trial.with_groups(clusters=lambda *_: ()),
    "redrawing clusters by their data": lambda trial: trial.with_groups(unit_traits=lambda _: None),
    "halves of groups": lambda trial: trial.with_groups(sets_between=without(HALF)),
    "neighbours of units": lambda trial: trial.with_groups(sets_between=without(NEIGHBOURS)),
}


def table(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n{'|---' * (1 + ' | '.join(columns).count('|'))}|")


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def kinds_table(trials: dict[str, Trial]) -> None:
    table("deleted", *trials)
    added = [trial.scores(trial.summed()) for trial in trials.values()]
    scores = [trial.scores(trial.predictor) for trial in trials.values()]
    for kind in scores[0]:
        cells = (
            f"{own[kind][:, 0].mean():.2f} ({plain[kind][:, 0].mean():.2f})" if kind in own else ""
            for own, plain in zip(scores, added)
        )
        row(kind, *cells)
    every = [np.concatenate([own[kind] for kind in own if kind != group_cases.WHOLE]) for own in scores]
    row("coverage", *(f"{own[:, 1].mean():.0%}" for own in every))
    row(
        "coverage of the worst kind",
        *(f"{min(one[:, 1].mean() for one in own.values()):.0%}" for own in scores),
    )
    row("open intervals", *(f"{own[:, 2].mean():.0%}" for own in every))
    row("width", *(f"{np.median(own[:, 3]):.1f}" for own in every))


def ablation_table(trials: dict[str, Trial]) -> None:
    table("taken away", *ABLATED)
    for name, ablated in ABLATIONS.items():
        scores = [trials[own].scores(ablated(trials[own])) for own in ABLATED]
        means = [np.mean([one[:, 0].mean() for one in own.values()]) for own in scores]
        row(name, *(f"{mean:.3f} ({own[HELPFUL][:, 0].mean():.2f})" for mean, own in zip(means, scores)))


def backdoor_table(tuning: bool, folder: Path) -> None:
    found = defaultdict(list)
    for number, (trigger, suite) in enumerate(group_cases.backdoors(tuning)):
        trial, planted = Trial(f"{trigger}{number}", suite, folder), set(suite.cases[0].rows)
        first = trial.sketch.measure(lambda params, query=suite.query: query(params).mean()).groups(1)[0]
        added, own, plain = (
            trial.scores(predictor)[group_cases.WHOLE][0]
            for predictor in (
                trial.summed(),
                trial.predictor,
                ABLATIONS["redrawing clusters by their data"](trial),
            )
        )
        found[trigger].append((added[0], *own[:3], set(first.ids) == planted, plain[0]))
    table("trigger | backdoors | sum | median | worst | mean | mean, not redrawn | coverage | open | first")
    for trigger, own in {**found, "all": np.concatenate(list(found.values()))}.items():
        added, errors, covered, opened, listed, plain = np.array(own).T
        figures = np.median(added), np.median(errors), errors.max(), errors.mean(), plain.mean()
        shares = f"{covered.mean():.0%}", f"{opened.mean():.0%}"
        row(trigger, str(len(own)), *(f"{figure:.2f}" for figure in figures), *shares, f"{listed.sum():.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["backdoors", "suites"])
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the sketches, for one of the two sets")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UnreliablePrediction)
    with tempfile.TemporaryDirectory() as scratch:
        folder, seed = arguments.keep or Path(scratch), 0 if arguments.tuning else 2
        if arguments.only != "suites":
            backdoor_table(arguments.tuning, folder)
        if arguments.only != "backdoors":
            suites = group_cases.SUITES.items()
            trials = {name: Trial(name, make(seed), folder).with_unrelated_queries() for name, make in suites}
            kinds_table(trials)
            ablation_table(trials)


if __name__ == "__main__":
    main()
