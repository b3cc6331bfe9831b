import pickle
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from learners import query, small_learner

import circuitc as cc
from circuitc.evaluation.guards import RangeError
from circuitc.models import microgpt

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture(scope="module")
def pair():
    return [small_learner(optimizer=cc.optim.Adam(0.05), polynomial=option) for option in (True, False)]


def test_every_route_agrees_with_the_analytic_learner(pair):
    cc.verify(pair[0].circuit, ring_only=True)
    cc.verify(pair[0].measurement(query), ring_only=True)
    assert pair[0].polynomial_report.measured_error < 1e-6 and pair[1].polynomial_report is None
    direction = np.linspace(-1, 1, 40)
    for route in (
        lambda learner: learner.retrain(query, [1, 2]),
        lambda learner: learner.retrain_many(query, [[1], [2, 3], range(40)]),
        lambda learner: learner.taylor(query, direction),
        lambda learner: learner.influence(query),
        lambda learner: learner.predict(query, [4]).after,
        lambda learner: cc.sketch(learner, directions=16).predict(learner.measurement(query), [4]).after,
    ):
        np.testing.assert_allclose(*map(route, pair), atol=1e-6)


def test_the_option_is_part_of_the_fingerprint(pair):
    looser = small_learner(optimizer=cc.optim.Adam(0.05), polynomial={"tolerance": 1e-4})
    for maker, other in (pair, pair[::-1], (pair[0], looser)):
        with pytest.raises(cc.CircuitError, match=r"what differs: polynomial option$"):
            cc.sketch(maker, directions=8).validate(other, query)


def test_a_training_that_leaves_its_ranges_is_stopped(pair):
    upweights = np.full(40, -1000.0)
    with pytest.raises(RangeError, match=r"learners\.py:\d+: the input of rsqrt"):
        pickle.loads(pickle.dumps(pair[0].training.driver)).train(upweights)
    with pytest.raises(RangeError):
        cc.compile(pair[0].circuit)(upweights)


def test_a_measurement_that_leaves_its_ranges_is_stopped(pair):
    circuit = cc.trace(lambda params: cc.exp(params["b"]), params={"w": (3,), "b": ()})
    before = float(pair[1].train()["b"])
    narrow = cc.polynomialize(circuit, {"params": (before - 1e-4, before + 1e-4)}).circuit
    assert pair[1].retrain(narrow) == pytest.approx(np.exp(before))
    with pytest.raises(RangeError):
        pair[1].retrain(narrow, range(20))
    with pytest.raises(RangeError):
        pair[1].retrain_many(narrow, [[], range(20)])


@pytest.mark.parametrize(
    "option", [1e-6, "yes", None, {"degree": 3}, {"tolerance": -1}, {"tolerance": 1e-20}]
)
def test_bad_options(option):
    with pytest.raises(cc.CircuitError, match=r"polynomial is True|tolerance"):
        small_learner(polynomial=option)


@pytest.mark.slow
def test_microgpt_matches_the_reference_figures(reference_data):
    names = (reference_data / "microgpt_train.txt").read_text().split()
    learner = microgpt.learner(names, np.fromfile(reference_data / "microgpt_init.f64"), polynomial=True)
    loss, with_x = microgpt.loss_on("max"), np.array(["x" in name for name in names])
    cc.verify(learner.circuit, ring_only=True)
    cc.verify(learner.measurement(loss), ring_only=True)
    assert learner.retrain(loss, with_x) == pytest.approx(3.5767602620381, abs=1e-7)
    expected = [3.0913238794422, 0.2596584473384, 0.1116351267984, 0.0679755958046]
    np.testing.assert_allclose(learner.taylor(loss, with_x), expected, rtol=0, atol=1e-7)


@pytest.mark.slow
def test_microgpt_example(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["polynomial_microgpt.py", "--quick"])
    runpy.run_path(str(EXAMPLES / "polynomial_microgpt.py"), run_name="__main__")
    figures = np.array(re.findall(r"\d\.\d{9}", capsys.readouterr().out), float).reshape(2, 3)
    np.testing.assert_allclose(*figures, rtol=0, atol=1e-6)


def test_digits_example():
    example = runpy.run_path(str(EXAMPLES / "polynomial_digits.py"), run_name="__main__")
    original, polynomial, pure = example["original"], example["polynomial"], example["pure"]
    assert (polynomial.argmax(axis=1) == original.argmax(axis=1)).all()
    assert np.mean(original.argmax(axis=1) == example["truth"]) > 0.9
    assert np.abs(polynomial - original).max() <= pure.error_bound <= 1e-4
    reference = cc.compile(pure.circuit, cc.rings.PrimeField(example["PRIME"]), tier="interpreter")
    np.testing.assert_array_equal(reference(example["images"][0]), example["residues"][0])
