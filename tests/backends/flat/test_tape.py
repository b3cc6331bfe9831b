import random
import subprocess
import sys

import numpy as np
import pytest
from random_circuits import flat_circuit
from ring_cases import (
    BABY_BEAR,
    MERSENNE,
    UNARY_ANALYTIC,
    UNARY_NONSMOOTH,
    check_against_interpreter,
    random_elements,
)

import circuitc as cc
from circuitc.backends.cpu.flat import compiled, jitted, program
from circuitc.backends.cpu.host import host
from circuitc.backends.tapes import scheduling
from circuitc.backends.tapes.instructions import NUMBERS
from circuitc.backends.tapes.lowering import lower, unrolled_size
from circuitc.ir.passes.composite import EXPANSIONS

FLAT_TIERS = ["tape", "compiled"]


def tangle(x, gates=10_000):
    rng, values = random.Random(0), list(x)
    for _ in range(gates):
        a, b = values[-1], rng.choice(values if rng.random() < 0.1 else values[-64:])
        values.append(a * b if rng.random() < 0.5 else a - b if rng.random() < 0.5 else a + b + 1)
    return values[-1]


def test_every_gate_has_an_instruction():
    assert set(UNARY_ANALYTIC + UNARY_NONSMOOTH) <= {*NUMBERS, *EXPANSIONS}


@pytest.mark.parametrize("tier", FLAT_TIERS)
@pytest.mark.parametrize("ring", [cc.rings.Float64(), cc.rings.Float32(), cc.rings.Series(1)], ids=repr)
def test_every_batch_size_and_row_length_is_moved_in_and_out(ring, tier):
    def shift(x, v, w, empty):
        return x + 1, v + x, w[::-1], empty, cc.asarray(7)

    run = cc.compile(cc.trace(shift, x=(), v=(3,), w=(35,), empty=(0,)), ring, tier=tier)
    reference, rng = cc.compile(run.circuit, ring, tier="interpreter"), np.random.default_rng(0)
    for count in (1, 7, 16, 65, 131):
        arguments = [random_elements(ring, (count, *node.shape), rng) for node in run.circuit.inputs]
        for shared in (None, 0, 2):
            own = [array[0] if n == shared else array for n, array in enumerate(arguments)]
            for got, expected in zip(run(*own), reference(*own)):
                np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.slow
def test_a_large_gradient_goes_through_numba_and_prefetching():
    ring = cc.rings.PrimeField(MERSENNE)
    circuit = cc.value_and_grad(cc.trace(tangle, x=(32,)))
    gates = lower(circuit)
    assert len(gates.kinds) > program._PYTHON_GATES
    assert scheduling.schedule(gates, in_runs=True).slots > scheduling.FEW_SLOTS
    check_against_interpreter(
        circuit, ring, "tape", [random_elements(ring, (2, 32), np.random.default_rng(0))]
    )


def test_the_compiled_scheduler_is_pythons(monkeypatch):
    monkeypatch.setattr(scheduling, "FEW_SLOTS", 0)
    gates = lower(cc.value_and_grad(cc.trace(lambda x: tangle(x, 2000), x=(32,))))
    found = scheduling.schedule(gates, in_runs=True, run=jitted.run_jitted)
    np.testing.assert_array_equal(found.code, scheduling.schedule(gates, in_runs=True).code)


def test_a_loop_that_needs_numbas_runtime_still_runs(monkeypatch):
    def total(numbers):
        return numbers[0] + numbers[1]

    monkeypatch.setattr(jitted, "_stands_alone", lambda text: False)
    assert jitted.run_jitted(total, np.array([3, 4])) == 7


def test_a_later_process_schedules_without_importing_numba():
    code = (
        "import circuitc as cc, sys; "
        "run = cc.compile(cc.trace(lambda x: sum([x] * 20_000), x=())); "
        "print(run(2), 'numba' in sys.modules)"
    )
    assert cc.compile(cc.trace(lambda x: sum([x] * 20_000), x=()))(2) == 40_000
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"40000.0", b"False"]


@pytest.mark.parametrize("seed", range(4))
def test_values_cross_between_chunks(seed, monkeypatch):
    monkeypatch.setattr(compiled, "CHUNK", 9)
    ring, rng = cc.rings.UInt64(), np.random.default_rng(seed)
    circuit = cc.value_and_grad(flat_circuit(seed, gates=200, outputs=1))
    check_against_interpreter(circuit, ring, "compiled", [random_elements(ring, (9,), rng) for _ in range(4)])


def test_products_fuse_and_slots_are_reused():
    def horner(x):
        total = x
        for coefficient in range(1, 501):
            total = total * x + coefficient
        return total

    tape = scheduling.schedule(lower(cc.trace(horner, x=())), in_runs=True)
    assert (len(tape.code), tape.slots, tape.depth) == (500, 2, 500)


def test_a_last_reader_runs_early():
    def two_sums(x):
        terms = [x + n for n in range(1, 200)]
        return sum(terms), sum(term * term for term in terms)

    assert scheduling.schedule(lower(cc.trace(two_sums, x=())), in_runs=False).slots < 8


def test_a_gate_of_constants_holds_no_reader_back():
    def late_sign(x):
        terms = [x + n for n in range(1, 200)]
        return sum(terms), sum(term * -cc.asarray(2) for term in terms)

    assert scheduling.schedule(lower(cc.trace(late_sign, x=())), in_runs=False).slots < 8


def test_the_gradient_of_picked_entries_costs_no_padding():
    circuit = cc.value_and_grad(cc.trace(lambda x: sum(x[i] * x[i - 1] for i in range(100)), x=(100,)))
    assert len(scheduling.schedule(lower(circuit), in_runs=False).code) <= 300


def test_size_is_known_without_unrolling():
    circuit = cc.trace(lambda x: cc.scan(lambda c, _: (c * c, None), x, length=10**9)[0], x=(10,))
    assert unrolled_size(circuit) >= 10**10
    with pytest.raises(cc.CircuitError, match="unrolls to about"):
        cc.compile(circuit, tier="tape")


@pytest.mark.parametrize("count", [None, 40])
def test_a_busy_tape_is_compiled_and_gives_the_same_bits(count, monkeypatch):
    monkeypatch.setattr(program, "CALLS_BEFORE_COMPILING", 3)
    monkeypatch.setattr(program, "POINTS_BEFORE_COMPILING", 120)
    circuit = cc.value_and_grad(flat_circuit(1, gates=200, outputs=1))
    arguments = np.random.default_rng(0).uniform(-1, 1, (4, count) if count else 4)
    run, pinned = cc.compile(circuit), cc.compile(circuit, tier="tape")
    for tier in ("tape", "tape", "compiled", "compiled"):
        np.testing.assert_array_equal(run(*arguments), pinned(*arguments))
        assert (run.tier, pinned.tier) == (tier, "tape")


@pytest.mark.parametrize("level", ["x86-64-v2", "x86-64-v3"])
def test_narrower_vectors(level, monkeypatch):
    if "+avx2" not in host().features:
        pytest.skip("this processor is not an x86-64 with AVX2")
    monkeypatch.setenv("CIRCUITC_CPU", level)
    circuit, rng = flat_circuit(3), np.random.default_rng(0)
    for ring in (cc.rings.PrimeField(BABY_BEAR), cc.rings.Series(12, cc.rings.Complex128())):
        for tier in FLAT_TIERS:
            check_against_interpreter(
                circuit, ring, tier, [random_elements(ring, (11,), rng) for _ in range(4)]
            )
