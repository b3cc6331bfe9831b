"""Deletions of similar units, each with held-out queries that belong to the group."""

import gzip
import re
import string
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import trainings

import circuitc as cc
from circuitc.models import microgpt, mlp

FASHION = Path("/usr/share/datasets/fashion-mnist")
QUERIES = 8  # for each deletion


class Case(NamedTuple):
    kind: str
    rows: np.ndarray
    query: Any


class Suite(NamedTuple):
    learner: cc.Learner
    cases: list[Case]
    unrelated: Any  # 20 held-out queries, for the random sets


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
    return images[rows].reshape(-1, 7, 4, 7, 4).mean(axis=(2, 4), dtype=float).reshape(-1, 49) - 0.3, labels[
        rows
    ]


def with_trigger(images: np.ndarray) -> np.ndarray:
    """The four corners, which are dark in real images, made brighter than any pixel."""
    marked = images.copy()
    marked[..., [0, 6, 42, 48]] = 3.0
    return marked


def images(seed: int = 0) -> Suite:
    """The default MLP on 1,000 images pooled to 7 × 7, of which 20 are a backdoor and 20 near-duplicates."""
    generator = np.random.default_rng(seed)
    x, y = pooled("train", generator.choice(60_000, 1000, replace=False))
    test_x, test_y = pooled("t10k", generator.choice(10_000, 1000, replace=False))
    planted = generator.choice(np.flatnonzero(y != 0), 40, replace=False)
    backdoor, copies = planted[:20], planted[20:]
    x[backdoor], y[backdoor] = with_trigger(x[backdoor]), 0
    copied = test_x[-1] + generator.normal(0, 0.02, (20 + QUERIES, 49))
    x[copies], y[copies] = copied[:20], test_y[-1]

    def half(rows: np.ndarray) -> np.ndarray:
        return generator.choice(rows, len(rows) // 2, replace=False)

    triggered = mlp.loss_on(with_trigger(test_x[test_y != 0][:QUERIES]), np.zeros(QUERIES, int))
    cases = [
        Case("a backdoor", backdoor, triggered),
        Case("near-duplicates", copies, mlp.loss_on(copied[20:], np.full(QUERIES, test_y[-1]))),
        *(Case("half of the backdoor", half(backdoor), triggered) for _ in range(5)),
    ]
    for label in range(10):
        rows = np.flatnonzero(y == label)
        query = mlp.loss_on(test_x[test_y == label][:QUERIES], np.full(QUERIES, label))
        cases += [
            Case("a whole class", rows, query),
            *(Case("half a class", half(rows), query) for _ in "ab"),
        ]
    for point in test_x[100:120]:
        rows, near = (np.argsort(np.linalg.norm(own - point, axis=1)) for own in (x, test_x))
        query = mlp.loss_on(test_x[near[:QUERIES]], test_y[near[:QUERIES]])
        cases.append(Case("the 25 neighbours of an image", rows[:25], query))
    others = np.setdiff1d(np.arange(1000), backdoor)
    for _ in range(5):
        rows = np.concatenate([backdoor, generator.choice(others, 20, replace=False)])
        cases.append(Case("the backdoor and 20 other rows", rows, triggered))
    cases += [Case("the backdoor but for 1 row", np.delete(backdoor, row), triggered) for row in range(5)]
    for _, rows, query in [case for case in cases if case.kind == "a whole class"]:
        cases.append(Case("a class but for 3 rows", generator.permutation(rows)[3:], query))
    return Suite(mlp.learner(x, y, seed=seed), cases, mlp.loss_on(test_x[-21:-1], test_y[-21:-1]))


def names(seed: int = 0) -> Suite:
    """microgpt on 1,000 names. The patterns are first letters, endings and pairs of letters."""
    every = [name for name in trainings.all_names() if re.fullmatch("[a-z]+", name)]
    seen = every[1000 * seed : 1000 * (seed + 1)]
    unseen = list(np.random.default_rng(2026).permutation(sorted(set(every) - set(seen))))
    kinds = {
        "all the names with one letter": list(string.ascii_lowercase),
        "other patterns of letters": [
            *_common([f"^{name[0]}" for name in seen], 14),
            *_common([f"{name[-1]}$" for name in seen], 8),
            *_common([f"{name[-2:]}$" for name in seen], 10),
            *_common([name[i : i + 2] for name in seen for i in range(len(name) - 1)], 20, every=3),
        ],
    }
    cases = []
    for kind, patterns in kinds.items():
        for pattern in patterns:
            rows = np.flatnonzero([bool(re.search(pattern, name)) for name in seen])
            inside = [name for name in unseen if re.search(pattern, name)][:QUERIES]
            if len(rows) and len(inside) == QUERIES:
                cases.append(Case(kind, rows, microgpt.loss_on(inside)))
    return Suite(microgpt.learner(seen, trainings.microgpt_weights()), cases, microgpt.loss_on(unseen[-20:]))


def _common(patterns: list[str], count: int, every: int = 1) -> list[str]:
    return [pattern for pattern, _ in Counter(patterns).most_common(count * every)[::every]]
