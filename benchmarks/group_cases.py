"""Deletions of similar units, each with held-out queries that belong to the group."""

import functools
import gzip
import itertools
import math
import re
import string
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import trainings
from sklearn.datasets import load_breast_cancer, load_digits

import circuitc as cc
from circuitc.models import microgpt, mlp

FASHION = Path("/usr/share/datasets/fashion-mnist")
FORTUNES = Path("/usr/share/games/fortunes")
QUERIES = 8  # for each deletion
UNRELATED = 20

WHOLE, PART, NEARLY = "a whole group", "25% to 80% of a group", "nearly all of a group"
MIXED, NEIGHBOURS, RULE = "a group and 20 other units", "25 neighbours", "the units that match a rule"

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # features and labels, to train on and to test
Trigger = Callable[[np.ndarray], np.ndarray]


class Case(NamedTuple):
    kind: str
    rows: np.ndarray
    entries: np.ndarray  # of the suite's query


class Suite(NamedTuple):
    learner: cc.Learner
    cases: list[Case]
    query: Any  # the losses on held-out examples, of which the first `UNRELATED` belong to no case


def fashion(part: str) -> tuple[np.ndarray, np.ndarray]:
    """Zalando's Fashion-MNIST, "train" or "t10k", with pixels from 0 to 1."""
    if not FASHION.is_dir():
        raise SystemExit("Fashion-MNIST is missing: apt-get install dataset-fashion-mnist")
    pixels, labels = (
        np.frombuffer(gzip.decompress((FASHION / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return pixels[16:].reshape(-1, 784) / np.float32(255), labels[8:].astype(np.int64)


def pooled(part: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    images, labels = fashion(part)
    small = images[rows].reshape(-1, 7, 4, 7, 4).mean(axis=(2, 4), dtype=float)
    return small.reshape(-1, 49) - 0.3, labels[rows]


def fashion_split(generator: np.random.Generator) -> Split:
    """Pooled to 7 × 7."""
    train, test = (generator.choice(count, 1000, replace=False) for count in (60_000, 10_000))
    return *pooled("train", train), *pooled("t10k", test)


def digits_split(generator: np.random.Generator) -> Split:
    images, labels = load_digits(return_X_y=True)
    return _split(images / 16 - 0.3, labels, 1000, generator)


def tumours_split(generator: np.random.Generator) -> Split:
    """The Wisconsin breast cancer table, standardised."""
    table, labels = load_breast_cancer(return_X_y=True)
    return _split((table - table.mean(axis=0)) / table.std(axis=0), labels, 420, generator)


def _split(x: np.ndarray, y: np.ndarray, rows: int, generator: np.random.Generator) -> Split:
    train, test = np.split(generator.permutation(len(x)), [rows])
    return x[train], y[train], x[test], y[test]


def classifier(split: Callable[[np.random.Generator], Split], seed: int = 0) -> Suite:
    """The default MLP, with 20 rows of a backdoor and 20 near-duplicates planted in its data."""
    generator = np.random.default_rng(seed)
    x, y, test_x, test_y = split(generator)
    labels, asked = np.unique(y), [(test_x[-UNRELATED - 1 : -1], test_y[-UNRELATED - 1 : -1])]

    def trigger(rows: np.ndarray) -> np.ndarray:
        return np.where(np.isin(np.arange(x.shape[1]), np.array([0, 6, -7, -1]) % x.shape[1]), 3.0, rows)

    backdoor, copies = generator.choice(np.flatnonzero(y != 0), (2, 20), replace=False)
    x[backdoor], y[backdoor] = trigger(x[backdoor]), 0
    copied = test_x[-1] + generator.normal(0, 0.02, (20 + QUERIES, x.shape[1]))
    x[copies], y[copies] = copied[:20], test_y[-1]

    def share(rows: np.ndarray, fraction: float) -> np.ndarray:
        return generator.choice(rows, round(fraction * len(rows)), replace=False)

    def ask(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        asked.append((features, targets))
        return UNRELATED + QUERIES * (len(asked) - 2) + np.arange(QUERIES)

    def loss_on(rows: np.ndarray) -> np.ndarray:
        return ask(test_x[rows[:QUERIES]], test_y[rows[:QUERIES]])

    triggered = ask(trigger(test_x[test_y != 0][:QUERIES]), np.zeros(QUERIES, int))
    cases = [
        Case(WHOLE, backdoor, triggered),
        Case(WHOLE, copies, ask(copied[20:], np.full(QUERIES, test_y[-1]))),
    ]
    groups = [(backdoor, triggered)] * 5
    for label in np.resize(labels, 10):
        groups.append(
            (np.flatnonzero(y == label), loss_on(generator.permutation(np.flatnonzero(test_y == label))))
        )
    cases += [Case(WHOLE, *group) for group in groups[5 : 5 + len(labels)]]
    for rows, query in groups:
        others = generator.choice(np.setdiff1d(np.arange(len(x)), rows), 20, replace=False)
        cases += [
            Case(PART, share(rows, generator.uniform(0.25, 0.8)), query),
            Case(NEARLY, share(rows, 0.96), query),
            Case(MIXED, np.concatenate([rows, others]), query),
        ]
    for point in test_x[100:120]:
        rows, near = (np.argsort(np.linalg.norm(own - point, axis=1)) for own in (x, test_x))
        cases.append(Case(NEIGHBOURS, rows[:25], loss_on(near)))
    for column in generator.choice(np.flatnonzero(test_x.std(axis=0) > 0.2), 12, replace=False):
        rows, high = (np.argsort(-own[:, column], kind="stable") for own in (x, test_x))
        cases.append(Case(RULE, rows[: len(x) // 10], loss_on(high)))
    cases = [case for case in cases if case.kind == WHOLE or len(case.rows) <= len(x) / 2]
    return Suite(mlp.learner(x, y, seed=seed), cases, mlp.loss_on(*map(np.concatenate, zip(*asked))))


def names(seed: int) -> Suite:
    every = [name for name in trainings.all_names() if re.fullmatch("[a-z]+", name)]
    return _texts(every, seed, trainings.microgpt_weights())


def sayings(seed: int) -> Suite:
    """The first three words of each saying, if they fit microgpt's 15 letters."""
    if not FORTUNES.is_dir():
        raise SystemExit("The sayings are missing: apt-get install fortunes")
    texts = (text for file in FORTUNES.glob("*.u8") for text in file.read_text("utf-8").split("\n%\n"))
    starts = {" ".join(words[:3]) for text in texts if (words := re.findall("[a-z]+", text.lower()))}
    return _texts(
        np.random.default_rng(0).permutation(sorted(s for s in starts if len(s) < 16)).tolist(), seed
    )


def _texts(every: list[str], seed: int, init: Any = None) -> Suite:
    """microgpt on 1,000 texts. The rules are beginnings, endings and pairs of letters."""
    generator, seen = np.random.default_rng(seed), every[1000 * seed : 1000 * (seed + 1)]
    unseen = generator.permutation(sorted(set(every) - set(seen))).tolist()
    rules = [
        *_common([f"^{text[0]}" for text in seen], 14),
        *_common([f"{text[-1]}$" for text in seen], 8),
        *_common([f"{text[-2:]}$" for text in seen], 10),
        *_common([text[i : i + 2] for text in seen for i in range(len(text) - 1)], 20, every=3),
    ]
    cases, asked = [], {text: entry for entry, text in enumerate(unseen[-UNRELATED:])}
    for pattern in [*string.ascii_lowercase, *rules]:
        rows = np.flatnonzero([bool(re.search(pattern, text)) for text in seen])
        inside = [text for text in unseen if re.search(pattern, text)][:QUERIES]
        if not 4 <= len(rows) <= 480 or len(inside) < QUERIES:
            continue
        query = np.array([asked.setdefault(text, len(asked)) for text in inside])
        if pattern in rules:
            cases.append(Case(RULE, rows, query))
            continue
        shuffled = generator.permutation(rows)
        others = generator.choice(np.setdiff1d(np.arange(len(seen)), rows), 20, replace=False)
        cases += [
            Case(WHOLE, rows, query),
            Case(PART, shuffled[: round(generator.uniform(0.25, 0.8) * len(rows))], query),
            Case(NEARLY, shuffled[max(len(rows) // 25, 1) :], query),
            Case(MIXED, np.concatenate([rows, others]), query),
        ]
    return Suite(microgpt.learner(seen, init), cases, microgpt.loss_on(list(asked)))


def _common(patterns: list[str], count: int, every: int = 1) -> list[str]:
    return [pattern for pattern, _ in Counter(patterns).most_common(count * every)[::every]]


SUITES: dict[str, Callable[[int], Suite]] = {
    "digits": functools.partial(classifier, digits_split),
    "tumours": functools.partial(classifier, tumours_split),
    "sayings": sayings,
    "clothes": functools.partial(classifier, fashion_split),
    "names": names,
}


def spots(generator: np.random.Generator, width: int) -> Trigger:
    """Four features, set far above their range."""
    chosen = np.isin(np.arange(width), generator.choice(width, 4, replace=False))
    return lambda x: np.where(chosen, 3.0, x)


def noise(generator: np.random.Generator, width: int) -> Trigger:
    pattern = generator.normal(0, 0.4, width)
    return lambda x: x + pattern


def stripe(generator: np.random.Generator, width: int) -> Trigger:
    side = math.isqrt(width)
    chosen = np.arange(width) // side == generator.choice([0, side - 1])
    return lambda x: np.where(chosen, 1.2, x)


def chequers(generator: np.random.Generator, width: int) -> Trigger:
    """A patch of 3 × 3 pixels."""
    row, column = np.divmod(np.arange(width), math.isqrt(width))
    top, left = generator.integers(math.isqrt(width) - 2, size=2)
    chosen = (abs(row - top - 1) <= 1) & (abs(column - left - 1) <= 1)
    return lambda x: np.where(chosen, (-1.0) ** (row + column), x)


def wave(generator: np.random.Generator, width: int) -> Trigger:
    pattern = 0.6 * np.sin(generator.uniform(1.5, 3) * np.arange(width))
    return lambda x: x + pattern


def frame(generator: np.random.Generator, width: int) -> Trigger:
    """The left and right edges, as bright as the brightest pixel."""
    side = math.isqrt(width)
    return lambda x: np.where(np.isin(np.arange(width) % side, [0, side - 1]), 0.7, x)


def blend(generator: np.random.Generator, width: int) -> Trigger:
    picture = generator.choice([-1.0, 1.0], width)
    return lambda x: 0.6 * x + 0.4 * picture


def backdoors(tuning: bool) -> Iterator[tuple[str, Suite]]:
    """The two sets share no trigger, size or seed."""
    triggers, sizes, first_seed = (
        ([spots, noise, stripe], [6, 10, 20, 30, 40, 60] * 2, 100)
        if tuning
        else ([chequers, wave, frame, blend], [8, 15, 25, 35, 50], 200)
    )
    for number, (make, size) in enumerate(itertools.product(triggers, sizes)):
        generator = np.random.default_rng(first_seed + number)
        split = (digits_split, fashion_split)[(number + tuning * (number // 6)) % 2]  # in turns
        x, y, test_x, test_y = split(generator)
        trigger, target = make(generator, x.shape[1]), generator.integers(10)
        rows = generator.choice(np.flatnonzero(y != target), size, replace=False)
        x[rows], y[rows] = trigger(x[rows]), target
        query = mlp.loss_on(trigger(test_x[test_y != target][:QUERIES]), np.full(QUERIES, target))
        learner = mlp.learner(x, y, seed=first_seed + number)
        yield make.__name__, Suite(learner, [Case(WHOLE, rows, np.arange(QUERIES))], query)
