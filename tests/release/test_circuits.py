"""Circuits and evaluators that the releases stored open whole."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import circuitc as cc

FOLDER = Path(__file__).parent / "circuits"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


RELEASES = {"0d4b92e": FOLDER, "447fe0f": FOLDER.parent / "447fe0f/circuits"}


def unpickled(name):
    return pickle.loads(Path(name).read_bytes())


OPEN = {
    "text": lambda name: cc.compile(cc.parse(Path(f"{name}.txt").read_text())),
    "pickle": lambda name: cc.compile(unpickled(f"{name}.pickle")),
    "graph": lambda name: cc.compile(cc.from_networkx(unpickled(f"{name}.graph.pickle"))),
    "evaluator": lambda name: unpickled(f"{name}.evaluator.pickle"),
}


@pytest.mark.parametrize("form", OPEN)
@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_circuit_gives_its_values(release, name, form):
    values = OPEN[form](RELEASES[release] / name)(*EXPECTED[name]["point"])
    for value, expected in zip(values, EXPECTED[name]["values"], strict=True):
        np.testing.assert_allclose(value, expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("form", OPEN)
@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_polynomial_keeps_its_guards(release, form):
    with pytest.raises(cc.CircuitError, match="outside the range"):
        OPEN[form](RELEASES[release] / "guarded")([0.5, 3.0])


def test_evaluators_of_every_ring_open():
    single, complexes, series, wide, words, interval, integers, rationals = unpickled(
        FOLDER / "rings.evaluators.pickle"
    )
    assert [run(3) for run in (single, wide, words, integers, rationals)] == [33] * 5
    assert complexes(1j) == 1j
    assert series([5, 1, 0]).tolist() == [135 % 97, 77, 15]
    assert interval([3.0, 3.0]).tolist() == pytest.approx([33, 33])
