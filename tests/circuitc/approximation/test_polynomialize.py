import inspect
import pickle
import re
from fractions import Fraction

import numpy as np
import pytest
from precise import differences

import circuitc as cc
from circuitc.evaluation.guards import RangeError
from circuitc.ir.polynomials.guards import guards_in


def layers(x):
    return cc.nn.softmax(cc.nn.gelu(x))


SMOOTH = cc.trace(layers, x=(5,))
LINE = f"test_polynomialize.py:{inspect.getsourcelines(layers)[1] + 1}"
POINTS = np.random.default_rng(0).uniform(-8, 8, (2000, 5))


@pytest.fixture(scope="module")
def pure():
    return cc.polynomialize(SMOOTH, ranges={"x": (-8, 8)}, tolerance=1e-6, derivatives=2)


def test_the_bound_holds_and_is_not_far_off(pure):
    cc.verify(pure.circuit, ring_only=True)
    seen = np.abs(cc.compile(pure.circuit)(POINTS) - cc.compile(SMOOTH)(POINTS)).max()
    assert pure.error_bound / 2 < seen <= pure.error_bound <= 1e-6
    assert 0 < pure.report.rounding < 1e-9


def test_report_and_plot(pure, tmp_path):
    gelu, softmax = pure.report.gates
    assert (gelu.gate, gelu.range, gelu.degree, gelu.products, gelu.depth) == ("gelu", (-8, 8), 38, 9, 6)
    assert len(softmax.errors) == 3 and 0.9 * gelu.error < np.abs(gelu.curve()[1]).max() <= gelu.error
    text = str(pickle.loads(pickle.dumps(pure)).report)
    assert LINE in text and "derivative 2" in text and "an estimate" in text
    assert pure.error_bound <= float(re.search(r"at most (\S+), proved", text)[1])
    figure = pure.report.plot()
    figure.savefig(tmp_path / "errors.png")
    assert len(figure.axes) == 2


def test_a_transformer_block_gets_a_proved_bound():
    weights = np.random.default_rng(0).normal(0, 0.3, (5, 8, 8))

    def block(x, length):
        h = cc.nn.rms_norm(x, eps=1e-2)
        x = x + cc.nn.causal_attention(*(cc.nn.linear(h, w) for w in weights[:3]), heads=2, length=length)
        hidden = cc.nn.gelu(cc.nn.linear(cc.nn.layer_norm(x, eps=1e-2), weights[3]))
        return cc.nn.cross_entropy(cc.nn.linear(hidden, weights[4]), np.arange(4), length)

    circuit = cc.trace(block, x=(4, 8), length=cc.Index())
    result = cc.polynomialize(circuit, {"x": (-3, 3), "length": (1, 4)}, 1e-2)
    x = np.random.default_rng(1).uniform(-3, 3, (4, 8))
    for length in (1, 3):
        assert differences(circuit, result.circuit, [x, length])[0].max() <= result.error_bound <= 1e-2
        assert (
            abs(cc.compile(result.circuit)(x, length) - cc.compile(circuit)(x, length)) <= result.error_bound
        )


def test_a_degree_in_place_of_a_tolerance():
    circuit = cc.trace(lambda x: cc.exp(cc.tanh(cc.nn.gelu(x))), x=())
    result = cc.polynomialize(circuit, {"x": (-3, 3)}, degree=8)
    x = np.linspace(-3, 3, 1001)
    assert [gate.degree for gate in result.report.gates] == [8, 8, 8]
    assert np.abs(cc.compile(result.circuit)(x) - cc.compile(circuit)(x)).max() <= result.error_bound < 0.1


def test_each_use_of_a_function_and_each_leaf_gets_its_own_range():
    squash = cc.function(lambda x: cc.tanh(x))
    circuit = cc.trace(lambda p: squash(p["a"]) + squash(p["b"]) + cc.exp(1) * 0, p={"a": (2,), "b": (2,)})
    result = cc.polynomialize(circuit, {"p.b": ([0, -3], 2), "p": (-1, 1)})
    assert [gate.range for gate in result.report.gates[:2]] == [(-1, 1), (-3, 2)]


def test_a_polynomial_needs_no_range():
    result = cc.polynomialize(cc.trace(lambda x: 0.1 * x * x, x=()))
    assert result.error_bound == 0 and not result.report.gates
    assert cc.compile(result.circuit, cc.rings.Rationals())(2) == 4 * Fraction(0.1)


def test_a_prime_field_gives_the_exact_rational_result():
    circuit, prime = cc.trace(lambda x: cc.nn.gelu(x @ np.array([0.3, -0.7])), x=(2,)), 2**61 - 1
    result = cc.polynomialize(circuit, {"x": (-2, 2)}, 1e-4)
    exact = cc.compile(result.circuit, cc.rings.Rationals())([1, -2]).item()
    assert abs(exact - cc.compile(circuit)([1, -2])) <= result.error_bound
    residue = cc.compile(result.circuit, cc.rings.PrimeField(prime))([1, -2])
    assert int(residue) * exact.denominator % prime == exact.numerator % prime


def test_calibration_measures_and_does_not_claim_a_proof():
    result = cc.polynomialize(SMOOTH, calibrate={"x": POINTS / 4}, margin=1.5)
    seen = np.abs(cc.compile(result.circuit)(POINTS / 4) - cc.compile(SMOOTH)(POINTS / 4)).max()
    assert result.error_bound is None and "measured" in str(result.report)
    assert result.report.measured_error == pytest.approx(seen, rel=1e-3)
    assert result.report.gates[0].range == pytest.approx((-3, 3), abs=0.02)


def test_a_positive_range_is_widened_by_a_factor():
    result = cc.polynomialize(cc.trace(lambda x: cc.rsqrt(x), x=()), calibrate=[[1e-3, 0.1]])
    assert result.report.gates[0].range == pytest.approx((2.5e-4, 0.4), rel=0.01)


@pytest.mark.parametrize("tier", [None, "tensor", "interpreter"])
def test_a_guard_names_the_gate_the_line_the_value_and_the_range(pure, tier):
    run = cc.compile(pure.circuit, tier=tier)
    assert run([8, -8, 0, 0, 0]).argmax() == 0
    with pytest.raises(RangeError, match=rf"{LINE}: the input of gelu is 8\.8, .* \[-8\.0, 8\.0\]"):
        run([0, 8.8, 0, 0, 0])
    with pytest.raises(RangeError, match="gelu is nan at point 1 of the batch"):
        run([[0] * 5, [np.nan] * 5])


def test_guards_can_be_switched_off(pure):
    unguarded = pickle.loads(pickle.dumps(cc.compile(pure.circuit, guards=False)))
    assert not np.allclose(unguarded([0, 8.8, 0, 0, 0]), cc.compile(SMOOTH)([0, 8.8, 0, 0, 0]), atol=0.1)


@pytest.mark.parametrize(
    "change",
    [
        lambda c: pickle.loads(pickle.dumps(c)),
        lambda c: cc.parse(str(c)),
        lambda c: cc.optimize(c),
        lambda c: cc.jacobian(c),
        lambda c: cc.value_and_grad(cc.trace(lambda x: cc.call(c, x)[0], x=(5,))),
        lambda c: cc.trace(lambda x: cc.vmap(lambda row: cc.call(c, row))(cc.stack([x, x / 2])), x=(5,)),
        lambda c: cc.polynomialize(c).circuit,
    ],
)
def test_guards_survive(pure, change):
    run = cc.compile(change(pure.circuit))
    assert {guard.gate for guard in guards_in(run.circuit).values()} == {"gelu", "softmax"}
    run(POINTS[0])
    with pytest.raises(RangeError, match="gelu is -9"):
        run([0, 0, -9, 0, 0])


def test_guards_look_at_the_constant_term_of_a_series(pure):
    run, x = cc.compile(pure.circuit, cc.rings.Series(2)), np.zeros((5, 3))
    x[:, 0], x[0, 1] = POINTS[0] / 2, 100
    np.testing.assert_allclose(
        run(x) / [1, 1e2, 1e4], cc.compile(SMOOTH, run.ring)(x) / [1, 1e2, 1e4], atol=1e-4
    )
    with pytest.raises(RangeError):
        run(x + [20, 0, 0])


def test_in_a_loop_the_first_value_out_of_range_is_named():
    def recur(x):
        return cc.scan(lambda state, entry: (cc.exp(cc.tanh(state + entry)), None), x[0], x)[0]

    circuit, x = cc.trace(recur, x=(6,)), np.array([0.5, 1, -1, 0, 1, 1])
    result = cc.polynomialize(circuit, {"x": (-1, 1)}, 1e-4)
    assert abs(cc.compile(result.circuit)(x) - cc.compile(circuit)(x)) <= result.error_bound
    with pytest.raises(RangeError, match=r"tanh is 10[12]\."):
        cc.compile(result.circuit)(x + [0, 0, 0, 100, 0, 0])


@pytest.mark.parametrize("gate", [cc.nn.softmax, cc.nn.log_softmax])
@pytest.mark.parametrize("tier", ["tensor", "interpreter"])
def test_masked_entries_and_empty_rows_do_no_harm(gate, tier):
    circuit = cc.trace(
        lambda x, keep: (gate(x, mask=keep) * np.arange(3)).sum(), x=(2, 3), keep=cc.Index((2, 3))
    )
    result = cc.polynomialize(circuit, {"x": (20, 30)}, 1e-7, derivatives=1)
    x, keep = np.array([[21, np.inf, 22], [1e30, 0, -5]]), np.array([[1, 0, 1], [0, 0, 0]])
    value, gradient = cc.compile(cc.value_and_grad(result.circuit), tier=tier)(x, keep)
    expected = cc.compile(cc.value_and_grad(cc.trace(lambda x: 2 * gate(x)[1], x=(2,))))([21, 22])
    assert value == pytest.approx(expected[0], abs=1e-7)
    np.testing.assert_allclose(gradient, [[expected[1][0], 0, expected[1][1]], [0, 0, 0]], atol=1e-5)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (
            lambda x, y: cc.tanh(y) + x,
            {"ranges": {"x": (0, 1)}},
            r"py:\d+: .*tanh is unbounded without a range for 'y'",
        ),
        (
            lambda x, y: cc.tanh(y) * x,
            {"ranges": {"y": (0, 1)}},
            "outputs is unbounded without a range for 'x'",
        ),
        (lambda x, y: cc.tanh(y), {}, "range for 'y'"),
        (lambda x, y: cc.tanh(y), {"ranges": {"y": (0, np.inf)}}, "range of 'y' is unbounded"),
        (lambda x, y: cc.tanh(y), {"ranges": {"y": (2, 1)}}, "low end above"),
        (lambda x, y: cc.tanh(y), {"ranges": {"y": 3}}, r"should be \(low, high\)"),
        (lambda x, y: cc.tanh(y), {"ranges": {"y": (0, 1j)}}, r"should be \(low, high\)"),
        (lambda x, y: cc.tanh(y), {"ranges": {"z": (0, 1)}}, "no input 'z'"),
        (
            lambda x, y: 1 / y,
            {"ranges": {"y": (-1, 1)}},
            r"py:\d+: .*\[-1, 1\].*singular at 0.*one side of 0",
        ),
        (lambda x, y: cc.log(y), {"ranges": {"y": (0, 1)}}, "any range above 0"),
        (lambda x, y: cc.log(y), {"calibrate": (0, [-1, 1])}, "any range above 0"),
        (lambda x, y: cc.exp(y), {"calibrate": (0, [np.nan, 1])}, "NaN or infinite"),
        (lambda x, y: cc.exp(y), {"calibrate": (0, [])}, "at least one sample"),
        (lambda x, y: cc.exp(y), {"ranges": {"y": (0, 1000)}}, "overflow"),
        (lambda x, y: cc.tanh(cc.exp(y)), {"ranges": {"y": (0, 1000)}}, "overflows"),
        (lambda x, y: cc.log(y), {"ranges": {"y": (1e-5, 1)}}, "degree above 1024; a tolerance of"),
        (lambda x, y: 1 / cc.exp(y), {"ranges": {"y": (-8, 2)}, "degree": 2}, "a higher degree helps"),
        (lambda x, y: cc.nn.relu(y), {"ranges": {"y": (0, 1)}}, r"py:\d+: relu is not smooth.*gelu"),
        (lambda x, y: cc.tanh(y * 1j), {"ranges": {"y": (0, 1)}}, "real constants"),
        (lambda x, y: y, {"tolerance": 0}, "above 0"),
        (lambda x, y: y, {"tolerance": np.nan}, "finite"),
        (lambda x, y: y, {"tolerance": 1e-3, "degree": 3}, "not both"),
        (lambda x, y: y, {"ranges": {}, "calibrate": (0, 0)}, "not both"),
        (lambda x, y: y, {"degree": 10**6}, "at most 1024"),
        (lambda x, y: y, {"minimize": "time"}, "one of"),
        (lambda x, y: y, {"margin": 0.5}, "at least 1"),
        (lambda x, y: cc.scan(lambda c, _: (cc.sin(c), None), y, length=10**6)[0], {}, "needs calibrate="),
    ],
)
def test_bad_input(function, options, message):
    with pytest.raises(cc.CircuitError, match=message):
        cc.polynomialize(cc.trace(function, x=(), y=()), **options)


@pytest.mark.parametrize(
    ("function", "ends"),
    [
        (cc.nn.gelu, (-8, 8)),
        (cc.rsqrt, (1e-6, 1)),
        (layers, (-8, 8)),
        (cc.nn.log_softmax, (-8, 8)),
        (cc.log, (1e-2, 1)),
    ],
)
def test_a_refusal_names_a_tolerance_that_can_be_reached(function, ends):
    circuit = cc.trace(lambda x: function(x), x=(5,))
    with pytest.raises(cc.CircuitError, match="can be reached") as refusal:
        cc.polynomialize(circuit, {"x": ends}, 1e-20)
    tolerance = float(re.search(r"a tolerance of (\S+) can", str(refusal.value))[1])
    result = cc.polynomialize(circuit, {"x": ends}, tolerance)
    x = np.random.default_rng(0).uniform(*ends, (200, 5))
    seen = np.abs(cc.compile(result.circuit, tier="tape")(x) - cc.compile(circuit)(x)).max()
    assert result.error_bound <= tolerance < 1e-8 and seen <= result.error_bound + result.report.rounding


def test_the_other_analytic_functions():
    def function(x, y):
        smooth = [
            np.arctan2(x, y),
            np.hypot(x, y),
            np.logaddexp(x, y),
            y**x,
            y**1.5,
            np.arcsin(x / 2),
            np.tan(x),
        ]
        return cc.stack([*smooth, cc.logsumexp(cc.stack([x, y])), np.log1p(x * x), np.real(x)])

    circuit, rng = cc.trace(function, x=(), y=()), np.random.default_rng(0)
    x, y = rng.uniform(-1, 1, 200), rng.uniform(1, 2, 200)
    for options in ({"ranges": {"x": (-1, 1), "y": (1, 2)}}, {"calibrate": {"x": x, "y": y}}):
        result = cc.polynomialize(circuit, tolerance=1e-4, **options)
        cc.verify(result.circuit, ring_only=True)
        gap = abs(cc.compile(result.circuit)(x, y) - cc.compile(circuit)(x, y)).max()
        assert 0 < gap <= (result.error_bound or 2e-3)


@pytest.mark.parametrize(("function", "singular"), [(np.arcsin, "1"), (np.tan, "1.5708")])
def test_a_range_that_holds_a_singular_point_is_refused(function, singular):
    with pytest.raises(cc.CircuitError, match=f"is singular at {singular};"):
        cc.polynomialize(cc.trace(function, x=()), {"x": (0, 2)})
