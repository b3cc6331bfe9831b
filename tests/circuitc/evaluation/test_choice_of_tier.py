"""The default tier's race, and the ways that a batch reaches the tensor tier."""

from types import SimpleNamespace

import numpy as np
import pytest

import circuitc as cc
from circuitc import rings
from circuitc.backends import racing
from circuitc.backends.tiers import Interpreted, make_engine


@pytest.mark.parametrize(("ticks", "winner"), [((9, 1), "interpreter"), ((1, 9), "tape"), ((10, 9), "tape")])
def test_only_a_clear_winner_takes_over(ticks, winner, monkeypatch):
    circuit, ring, spent = cc.trace(lambda x: 2 * x, x=()), rings.Float64(), []
    first, rival = make_engine(circuit, ring, "tape"), Interpreted(circuit, ring)
    for own, cost in zip((first, rival), ticks):
        own.point = lambda arguments, run=own.point, cost=cost: spent.append(cost) or run(arguments)
    monkeypatch.setattr(racing, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    engine = racing.Racing(first, lambda: [rival])
    for call in range(racing.CALLS_BEFORE_RACING + 2):
        assert engine.point([np.array(float(call))]) == [2 * call]
    assert engine.tier == winner


def test_results_stay_through_the_real_race():
    run, x = cc.compile(cc.trace(lambda x: x @ x, x=(5,)), rings.PrimeField(101)), np.arange(5)
    for _ in range(racing.CALLS_BEFORE_RACING + 1):
        assert run(x) == 30 and run([x, 2 * x]).tolist() == [30, 19]


@pytest.mark.parametrize("size", [11, 5000])
@pytest.mark.parametrize("ring", [rings.Float32(), rings.Series(2), rings.PrimeField(2013265921)], ids=str)
def test_batches_in_lanes_and_one_by_one(ring, size):
    circuit = cc.trace(lambda x, w, y: (x * w + y, (x * x)[:3]), x=(size,), w=(size,), y=())
    generator = np.random.default_rng(size)
    arguments = [
        generator.integers(99, size=own + ring.element_shape) for own in ((37, size), (size,), (37,))
    ]
    found, expected = (
        cc.compile(circuit, ring, tier=tier, threads=2)(*arguments) for tier in ("tensor", "interpreter")
    )
    for got, wanted in zip(found, expected):
        assert got.dtype == wanted.dtype and np.array_equal(got, wanted)
