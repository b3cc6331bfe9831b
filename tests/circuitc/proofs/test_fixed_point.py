"""`cc.fixed_point`: its bound against the floats, and its circuit against the witness."""

import numpy as np
import pytest
from random_circuits import tensor_circuit
from scipy import special

import circuitc as cc
from circuitc.backends.interpreter import interpret
from circuitc.dsl.loops import while_loop
from circuitc.dsl.roots import find_root

INTEGERS = cc.rings.Integers()
HERE = r"test_fixed_point\.py:\d+: "
RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(0, 0.5, (12, 4, 4))


def points_in(circuit, low, high, count=24):
    """Half of them lie at corners."""
    rng = np.random.default_rng(1)
    points = [rng.uniform(low, high, (count, *node.shape)) for node in circuit.inputs]
    for own in points:
        own[::2] = np.where(own[::2] < (low + high) / 2, low, high)
    return points


def flat(results):
    results = results if isinstance(results, tuple) else [results]
    return np.concatenate([np.reshape(own, (len(own), -1)) for own in results], axis=1)


def largest_error(circuit, q, points, proved=4):
    """It also holds the witnesses of the first points to the constraints and to the integer circuit."""
    found = flat(q.decode(cc.compile(q.circuit, INTEGERS)(*q.encode(*points))))
    system = cc.r1cs(q)
    witnesses = system.witness(*(own[:proved] for own in points))
    assert system.is_satisfied(witnesses)
    assert flat(system.outputs(witnesses)).tolist() == found[:proved].tolist()
    return np.abs(found - flat(cc.compile(circuit, tier="interpreter")(*points))).max()


def network(x, activation, depth):
    return cc.scan(lambda y, w: (activation(w @ y + 0.1), None), x, WEIGHTS[:depth])[0]


# A function of four numbers from −2 to 2, and what its bound may be at 16 bits.
FUNCTIONS = {
    "relu": (lambda x: network(x, cc.nn.relu, 2), 1e-3),
    "deep relu": (lambda x: network(x, cc.nn.relu, 12), 0.1),
    "tanh": (lambda x: network(10 * x, cc.tanh, 2), 1e-2),
    "pieces": (lambda x: (x.max(), abs(x), np.clip(x, -0.3, 1), cc.minimum(x, x[::-1])), 1e-4),
    "powers": (lambda x: (x / 2) ** 64, 1e-2),
    "vanishing": (lambda x: x + (x / 8) ** 1024 + (x / 8) ** 100, 1e-4),
    "library": (lambda x: (cc.logsumexp(x / 2), np.linalg.det(x.reshape(2, 2)), np.isfinite(x)), 1e-2),
    "scales": (lambda x: (x * [1e-9, 1e-7, 0, 1e-5] + 1e-12)[:2] * [1e9, 1], 1e-2),
    "exp": (lambda x: cc.exp(3 * x), 0.1),
    "roots": (lambda x: (cc.log(x * x + 1), cc.rsqrt(x @ x + 1), x / (x + 3)), 1e-3),
    "gelu": (lambda x: (cc.nn.gelu(x), special.expit(40 * x)), 1e-3),
    "softmax": (lambda x: (cc.nn.softmax(8 * x), cc.nn.log_softmax(x, mask=np.arange(4) > 0)), 1e-2),
    "leaky": (lambda x: (np.where(x > 0, x, 0.01 * x), np.where(2 * x <= 1, 0, x - 0.5)), 1e-4),
    "elu": (lambda x: (np.where(x > 0, x, 1.7 * np.expm1(x)), np.where(x < 0, WEIGHTS[0, 0] * x, x)), 1e-3),
    "flat": (lambda x: (np.expm1(cc.minimum(x + 3, 0)), special.expit(x - 9000), cc.exp(x - 100)), 1e-4),
    "cliff": (lambda x: np.where(x > 0, x + 1, x), 6),
    "lookups": (lambda x: (x[np.argmin(x)], (x > -3).sum() / (x > -3)[1:].sum()), 20),
    "jumps": (lambda x: (np.floor(3 * x), x > 0.3, np.sign(x), np.argmax(x)), 8),
    "while": (lambda x: while_loop(lambda y: y.max() > 0.3, lambda y: y / 2, x, max_steps=4), 20),
    "constants": (lambda x: (cc.tanh(cc.asarray([0.3, 9])) * x[:2], cc.asarray(0.1), cc.arange(3)), 1e-4),
}


@pytest.mark.quick_one_in(4)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "deep relu")) for name in FUNCTIONS]
)
def test_the_bound_holds(name):
    function, most = FUNCTIONS[name]
    circuit = cc.trace(function, x=(4,))
    q = cc.fixed_point(circuit, {"x": (-2, 2)})
    assert largest_error(circuit, q, points_in(circuit, -2, 2)) <= q.error_bound <= most


@pytest.mark.quick_one_in(3)
@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.slow) for n in range(8, 60))]
)
def test_random_circuits(seed):
    circuit = tensor_circuit(seed, steps=3, analytic=seed % 2, nonsmooth=not seed % 2)
    q = cc.fixed_point(circuit, dict.fromkeys("xvm", (-0.5, 0.5)), bits=8 + seed % 13)
    assert largest_error(circuit, q, points_in(circuit, -0.5, 0.5, 8), 2) <= q.error_bound


def test_pieces_are_exact_on_the_grid():
    def pieces(x):
        return (
            cc.nn.relu(x),
            x.max(),
            x < 0.25,
            x == x[::-1],
            np.where(x >= 0, x * x, -x),
            np.argmax(x),
            x % 0.5,
        )

    circuit = cc.trace(pieces, x=(4,))
    q = cc.fixed_point(circuit, {"x": (-1, 1)}, bits=4)
    assert largest_error(circuit, q, [RNG.integers(-8, 9, (200, 4)) / 8], 20) == 0


def test_the_bound_covers_a_branch_that_rounding_turns():
    circuit = cc.trace(lambda x: np.where(x > 0.25, cc.tanh(x) + 3, 40 * x * x), x=())
    q = cc.fixed_point(circuit, {"x": (-1, 1)})
    assert 0.7 < largest_error(circuit, q, [0.25 + np.array([-1e-9, 0, 1e-9, 1e-4])]) <= q.error_bound < 0.8


def test_a_gate_that_is_nearly_constant_fits_a_small_field():
    circuit = cc.trace(lambda x: np.ceil(np.arctan(x)), x=())
    q = cc.fixed_point(circuit, {"x": (-1e4, -9e3)}, ring=cc.rings.PrimeField(2013265921))
    assert largest_error(circuit, q, points_in(circuit, -1e4, -9e3)) == 0


def test_a_polynomial_is_not_taken_outside_its_guard():
    circuit = cc.polynomialize(cc.trace(lambda x: cc.tanh(x), x=()), ranges={"x": (-2, 2)}).circuit
    assert cc.fixed_point(circuit, {"x": (-1, 1)}).error_bound < 1e-2
    with pytest.raises(cc.CircuitError, match=HERE + "the polynomial for tanh on .* original circuit"):
        cc.fixed_point(circuit, {"x": (-9, 9)})


def rescalings(q):
    return sum(node.op == "floor_divide" for node in q.circuit.nodes)


def test_it_rescales_only_where_the_field_is_too_small():
    circuit = cc.trace(lambda x: x**8, x=())
    assert rescalings(cc.fixed_point(circuit, {"x": (-1, 1)})) == 0
    goldilocks = cc.rings.PrimeField(2**64 - 2**32 + 1)
    q = cc.fixed_point(circuit, {"x": (-1, 1)}, bits=12, ring=goldilocks)
    assert rescalings(q) == 1 and largest_error(circuit, q, points_in(circuit, -1, 1)) <= q.error_bound < 1e-2
    sizes = []
    interpret(q.circuit, INTEGERS, q.encode(-1), lambda _, operands: sizes.extend(abs(x) for x in operands))
    assert 2**40 < max(sizes) < 2**62
    with pytest.raises(cc.CircuitError, match=HERE + ".* could overflow PrimeField"):
        cc.r1cs(cc.fixed_point(circuit, {"x": (-1, 1)}), goldilocks)


def test_features_of_different_sizes_keep_their_precision():
    circuit = cc.trace(lambda x: x @ np.array([1e-6, 1e3]), x=(2,))
    assert cc.fixed_point(circuit, {"x": (0, [1e6, 1e-3])}).error_bound < 1e-4


def test_calibration():
    def normed(x):
        centred = x - x.mean()
        return cc.tanh(centred * cc.rsqrt((centred * centred).mean() + 1e-5))

    circuit, samples = cc.trace(normed, x=(16,)), RNG.normal(0, 1, (40, 16))
    q = cc.fixed_point(circuit, calibrate={"x": samples})
    assert q.error_bound is None and "measured" in repr(q)
    assert (
        largest_error(circuit, q, [samples], 1) == pytest.approx(q.measured_error) and q.measured_error < 1e-3
    )
    for call in (q.encode, cc.r1cs(q).witness):
        with pytest.raises(cc.CircuitError, match=HERE + "the input of rsqrt is .* calibrated range"):
            call(np.ones(16))


def test_outputs_decode_from_residues_and_text():
    q = cc.fixed_point(cc.trace(lambda x: -x, x=(2,)), {"x": (0, 1)}, bits=4)
    assert q.decode([str(q.ring.modulus - 4), 8]).tolist() == [-0.25, 0.5]
    for bad, message in (([0.5, 1], "integers"), ([1, 2, 3], "shape")):
        with pytest.raises(cc.CircuitError, match=message):
            q.decode(bad)


@pytest.mark.parametrize("value", [1.0001, -1e-9, np.nan, np.inf])
def test_an_input_outside_its_range_names_a_line(value):
    q = cc.fixed_point(cc.trace(lambda x: x * x, x=(2,)), {"x": (0, 1)})
    for call in (q.encode, cc.r1cs(q).witness):
        with pytest.raises(cc.CircuitError, match=HERE + r"input 'x' is \S+ at \[1\], outside its range"):
            call([0.5, value])


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: x + 1, {"ranges": None}, HERE + "the input 'x' needs a range"),
        (lambda x: x**128, {"ranges": {"x": (0, 10)}}, HERE + ".* could overflow"),
        (lambda x: cc.exp(1e4 * x), {}, HERE + "exp on .* overflows"),
        (lambda x: cc.log(x), {}, HERE + "the input of log lies in"),
        (lambda x: cc.sin(1e5 * x), {}, HERE + "sin on .* cannot be approximated"),
        (lambda x: x + np.inf, {}, HERE + "fixed point has no infinity"),
        (lambda x: np.fft.fft(x), {}, HERE + "cc.fixed_point has no rule for a Fourier"),
        (lambda x: find_root(lambda y: y * y - x, np.ones(2)), {}, HERE + ".* no rule for find_root"),
        (lambda x: x + 1j, {}, HERE + "the constant 1j"),
        (lambda x: x + 1, {"calibrate": [[0, 1]]}, "not both"),
        (lambda x: x + 1, {"ranges": None, "calibrate": [[0, np.nan]]}, "NaN"),
        (lambda x: x + 1, {"bits": 0}, "bits must be"),
        (lambda x: x + 1, {"bits": 100}, "at most"),
    ],
)
def test_refusals(function, options, message):
    with pytest.raises(cc.CircuitError, match=message):
        cc.fixed_point(cc.trace(function, x=(2,)), **{"ranges": {"x": (0, 1)}} | options)
