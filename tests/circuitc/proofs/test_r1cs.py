"""`cc.r1cs`: witnesses against the interpreter, costs, files and refusals."""

import random
import re
from fractions import Fraction

import numpy as np
import pytest
from iden3 import holds, read_r1cs, read_wtns
from random_circuits import flat_circuit, tensor_circuit

import circuitc as cc
from circuitc.dsl.tensor import gate
from circuitc.proofs.options import BN254

FIELDS = [cc.rings.PrimeField(p) for p in (BN254, 2013265921, 2**64 - 2**32 + 1, 2**61 - 1, 2**64 - 59)]
HERE = r"test_r1cs\.py:\d+: "


def listed(results):
    return [np.asarray(own).tolist() for own in (results if isinstance(results, tuple) else [results])]


def point_in(circuit, seed, low, high):
    rng = random.Random(seed)
    draws = ([rng.randint(low, high) for _ in range(node.size)] for node in circuit.inputs)
    return [np.array(own, object).reshape(node.shape) for own, node in zip(draws, circuit.inputs)]


@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(n, marks=pytest.mark.slow) for n in range(20, 40))]
)
def test_random_circuits_agree_with_the_interpreter(seed, tmp_path):
    circuit, field = (tensor_circuit if seed % 2 else flat_circuit)(seed), FIELDS[seed // 2 % 5]
    system = cc.r1cs(circuit, field, public=circuit.input_names[1:2])
    point = point_in(circuit, seed, 0, field.modulus - 1)
    witness = system.witness(*point)
    assert listed(system.outputs(witness)) == listed(cc.compile(circuit, field, tier="interpreter")(*point))
    system.write(tmp_path / "m.r1cs")
    system.write_witness(witness, tmp_path / "m.wtns")
    file = read_r1cs(tmp_path / "m.r1cs")
    assert (tmp_path / "m.wtns").read_bytes() == system.witness_bytes(*point)
    assert read_wtns(tmp_path / "m.wtns") == (field.modulus, witness.tolist())
    assert (len(file.constraints), file.wires) == (len(system), len(witness))
    assert witness[1 + file.outputs :][: file.public].tolist() == point[1].ravel().tolist()
    assert system.is_satisfied(witness) and holds(file, witness.tolist())
    made = [*range(1 + file.outputs), *range(1 + file.outputs + file.public + file.private, file.wires)]
    for wire in random.Random(seed).sample(made, min(len(made), 8)):
        changed = witness.tolist()
        changed[wire] += 1
        assert not system.is_satisfied(changed)


def test_integers_in_ranges_compare_in_loops_and_batches():
    def ranked(v, limit):
        def step(best, entry):
            return cc.maximum(best, abs(entry)), cc.nn.relu(entry - best)

        best, gains = cc.scan(step, limit, v, reverse=True)
        return best, gains, np.argmax(v), np.sort(v), np.where(v > limit, v, 0).sum()

    circuit = cc.trace(ranked, v=(5,), limit=())
    system = cc.r1cs(circuit, ranges={"v": (-1000, 1000), "limit": (0, 10**30)})
    points = np.random.default_rng(0).integers(-1000, 1001, (20, 5))
    witnesses = system.witness(points, limit=300)
    assert witnesses.shape == (20, system.wires) and system.is_satisfied(witnesses)
    expected = cc.compile(circuit, cc.rings.Integers())(points, 300)
    assert listed(system.outputs(witnesses)) == listed(tuple(own % BN254 for own in expected))
    assert system.witness(points[3], 300).tolist() == witnesses[3].tolist()
    assert system.witness(points[:0], 300).shape == (0, system.wires)


@pytest.mark.parametrize("tier", ["interpreter", "tape", "tensor"])
@pytest.mark.parametrize("field", FIELDS, ids=lambda field: str(field.modulus)[:8])
def test_the_witness_is_an_ordinary_circuit(field, tier):
    system = cc.r1cs(cc.trace(lambda x: (cc.nn.relu(x), x == 3), x=(2,)), field, ranges={"x": (-40, 50)})
    circuit = cc.parse(str(system.witness_circuit))
    witnesses = cc.compile(circuit, field, tier=tier)([[-40, 50], [3, -1], [0, 17]])
    assert system.is_satisfied(witnesses)
    assert listed(system.outputs(witnesses)) == [[[0, 50], [3, 0], [0, 17]], [[0, 0], [1, 0], [0, 0]]]


def test_sums_and_products_by_constants_cost_nothing():
    weights = np.random.default_rng(0).integers(-9, 10, (3, 2000))
    assert len(cc.r1cs(cc.trace(lambda x: weights @ x / 7 + Fraction(1, 3), x=(2000,)))) == 3
    assert len(cc.r1cs(cc.trace(lambda x, y: x @ y, x=(2000,), y=(2000,)))) == 2000
    running = cc.trace(lambda x: cc.scan(lambda total, own: (total + own * own, None), 0, x)[0], x=(2000,))
    assert len(cc.r1cs(running)) == 2000


def test_a_running_total_that_is_read_at_each_step_stays_sparse():
    def weighted(x):
        return cc.scan(lambda total, own: (total + own, (total + 1) * own), 0, x)[1].sum()

    system = cc.r1cs(cc.trace(weighted, x=(3000,)))
    assert len(system) < 3020 and len(system._matrices.rows.wires) < 3000 * 150
    witness = system.witness(range(3000))
    assert system.is_satisfied(witness)
    assert system.outputs(witness) == sum((n * (n - 1) // 2 + 1) * n for n in range(3000))


def test_counts_are_listed_by_line():
    def model(x, y):
        cubes = x**3
        return cubes.sum() / y

    system, first = cc.r1cs(cc.trace(model, x=(5,), y=())), model.__code__.co_firstlineno
    assert system.counts == {f"{__file__}:{first + 1}": 10, f"{__file__}:{first + 2}": 2}
    assert re.search(rf"2  test_r1cs.py:{first + 2}  \(1 (inverse|product), 1 ", str(system))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: cc.tanh(x), {}, HERE + "cc.r1cs has no rule for tanh"),
        (lambda x: cc.nn.softmax(x), {}, HERE + "cc.r1cs has no rule for softmax"),
        (lambda x: 0.5 * x, {}, HERE + "a float is not in a prime field"),
        (lambda x: x // 3, {"ranges": {"x": (0, 9)}}, HERE + ".* only by a constant power of two"),
        (lambda x: x < 3, {}, HERE + "this compares or rounds a value that could be any element"),
        (lambda x: x / 2 < 3, {"ranges": {"x": (0, 9)}}, HERE + "this compares or rounds"),
        (lambda x: x**9 < 3, {"ranges": {"x": (0, 2**32)}}, HERE + ".* overflow"),
        (lambda x: x < 3, {"ranges": {"x": (0, BN254 - 1)}}, HERE + ".* overflow"),
        (lambda x: x + 1, {"ranges": {"x": (0, BN254)}}, HERE + ".* overflows"),
        (lambda x: x + 1, {"ranges": {"x": (0, 1.5)}}, "integers"),
        (lambda x: x + 1, {"ranges": {"x": (2, 1)}}, "low end above"),
        (lambda x: x + 1, {"public": ["y"]}, "has no input 'y'"),
        (lambda x: x + 1, {"ring": cc.rings.Float64()}, "PrimeField"),
        (lambda x: cc.scan(lambda y, _: (y * y, None), x, length=10**9)[0], {}, "scalar values"),
    ],
)
def test_refusals(function, options, message):
    with pytest.raises(cc.CircuitError, match=message):
        cc.r1cs(cc.trace(function, x=(2,)), **options)


def test_the_guard_of_a_polynomial_is_enforced_or_refused():
    circuit = cc.polynomialize(cc.trace(lambda x: cc.tanh(x), x=(2,)), ranges={"x": (-2, 2)}).circuit
    with pytest.raises(cc.CircuitError, match=HERE + "the input of tanh must lie in a range"):
        cc.r1cs(circuit)
    system = cc.r1cs(circuit, ranges={"x": (-9, 9)})
    assert system.is_satisfied(system.witness([[-2, 2], [0, 1]]))
    assert not system.is_satisfied(cc.compile(system.witness_circuit, system.ring)([0, 3]))
    with pytest.raises(
        cc.CircuitError, match=HERE + r"the input of tanh is 3 .* outside its range \[-2, 2\]"
    ):
        system.witness([0, 3])


@pytest.mark.parametrize("field", FIELDS[:2], ids=lambda field: str(field.modulus)[:8])
def test_an_argument_does_not_wrap_into_its_range(field):
    system = cc.r1cs(cc.trace(lambda x: x < 0, x=()), field, ranges={"x": (-9, 9)})
    assert system.outputs(system.witness([-3, field.modulus - 3, 3])).tolist() == [1, 1, 0]
    for value in (field.modulus + 3, 3 - field.modulus):
        with pytest.raises(cc.CircuitError, match=HERE + f"input 'x' is {value}, outside its range"):
            system.witness(value)


def test_the_steps_after_the_end_of_a_loop_do_not_divide_by_zero():
    divided = cc.function(lambda a, b: cc.scan(lambda own, _: (own / (b + own - own), None), a, length=2)[0])

    def step(state):
        return state[0] - 1, divided(state[1], state[0])

    circuit = cc.trace(
        lambda n, x: cc.while_loop(lambda state: state[0] != 0, step, (n, x), 5)[1], n=(), x=()
    )
    system = cc.r1cs(circuit)
    witnesses = system.witness([0, 1, 2, 3], 72)
    assert system.is_satisfied(witnesses) and system.outputs(witnesses).tolist() == [72, 72, 18, 2]


@pytest.mark.parametrize("tier", ["interpreter", "tape", "tensor"])
def test_a_flag_whose_limbs_are_those_of_p_is_zero(tier):
    """x + y is p before it is reduced, and a loop that took that for true would never end."""
    loop = cc.trace(lambda x, y: gate("unless_endless", x + y) * x, x=(), y=())
    run = cc.compile(loop, FIELDS[0], tier=tier)
    assert run(5, -5) == 5 and run([1, 2, 3] * 7, [-1, -2, -3] * 7).tolist() == [1, 2, 3] * 7
    with pytest.raises(cc.CircuitError, match="has not ended"):
        run(5, -4)


def test_an_index_input_is_refused():
    with pytest.raises(cc.CircuitError, match=HERE + "cc.r1cs has no rule for the index input 'i'"):
        cc.r1cs(cc.trace(lambda x, i: x[i], x=(2,), i=cc.Index()))


def test_bad_arguments_and_witnesses(tmp_path):
    system = cc.r1cs(cc.trace(lambda x, y: x / y, x=(2,), y=()), ranges={"x": (-3, 9)})
    with pytest.raises(
        cc.CircuitError, match=HERE + r"input 'x' is -4 at \[1\], outside its range \[-3, 9\]"
    ):
        system.witness([0, -4], 1)
    with pytest.raises(cc.CircuitError, match=HERE + "division by zero"):
        system.witness([0, 1], [1, 0])
    witness = system.witness([0, 1], 2)
    assert not system.is_satisfied([0] * system.wires)
    for bad, message in ((witness[1:], "wires"), (witness / 1, "integers"), (-witness, "residues")):
        with pytest.raises(cc.CircuitError, match=message):
            system.write_witness(bad, tmp_path / "m.wtns")
    assert not list(tmp_path.iterdir())
