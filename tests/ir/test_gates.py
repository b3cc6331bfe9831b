"""Every gate's record: its forms agree with each other, in every ring and tier."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy
from random_circuits import evaluate

import circuitc as cc
from circuitc.backends.rings.complexes import Complexified
from circuitc.ir import build
from circuitc.ir.gates import CHECKS, GATES
from circuitc.ir.ops import EVALUATED

rings = cc.rings
POINT = [0.625, 1.75, -0.375]


def point_for(name):
    inside = name not in GATES or GATES[name].domain[0] < POINT[0]
    return POINT[: EVALUATED[name]] if inside else [GATES[name].domain[0] + POINT[0]]


def circuit_of(name, shape=()):
    inputs = [build.input_(f"x{i}", shape) for i in range(EVALUATED[name])]
    return cc.Circuit(inputs, [build.gate(name, *inputs)], name)


def all_gates(names):
    names = [name for name in names if name not in (*CHECKS, "unity")]
    inputs = [build.input_(f"x{i}", (3,)) for i in range(3)]
    shifted = {
        name: [build.add(x, build.full(at, x)) for x, at in zip(inputs, point_for(name))] for name in names
    }
    return cc.Circuit(inputs, [build.gate(name, *shifted[name]) for name in names])


@pytest.mark.parametrize("name", sorted(set(GATES) - {"at_zero", "imag_adjoint", "unity", *CHECKS}))
def test_value_slope_and_series_agree_with_sympy(name):
    gate, point, direction = GATES[name], point_for(name), [Fraction(1, 2), Fraction(-1, 4)]
    z = sympy.Symbol("z", real=True)
    along = sympy.lambdify(
        z, gate.in_sympy(*(sympy.Rational(x) + d * z for x, d in zip(point, direction))), "mpmath"
    )
    with mpmath.workdps(60):
        expected = [float(term) for term in mpmath.taylor(along, 0, 10)]
    value, *slopes = evaluate(cc.value_and_grad(circuit_of(name)), *point)
    np.testing.assert_allclose(
        [value, np.dot(slopes, np.array(direction[: gate.arity], float))], expected[:2], atol=1e-14
    )
    lines = [[x, d, *[0] * 9] for x, d in zip(point, direction)]
    found = cc.compile(circuit_of(name), rings.Series(10), tier="interpreter")(*lines)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-13)
    lower, upper = cc.compile(circuit_of(name), rings.Interval(), tier="interpreter")(
        *([x, x] for x in point)
    )
    assert lower <= expected[0] <= upper and upper - lower < 1e-13


@pytest.mark.quick_one_in(3)
@pytest.mark.parametrize("tier", ["tape", "tensor"])
@pytest.mark.parametrize(
    "ring",
    [
        *(rings.Float64(), rings.Float32(), rings.Complex128(), rings.Interval()),
        *(
            rings.Series(3),
            rings.Series(10),
            rings.Series(2, Complexified()),
            rings.Series(1, rings.Series(1)),
        ),
    ],
    ids=str,
)
def test_native_gates_agree_with_the_interpreter(ring, tier):
    circuit = all_gates([name for name in EVALUATED if name in ring.gates or name == "stop_gradient"])
    real, imaginary = np.random.default_rng(0).uniform(-0.2, 0.2, (2, 3, 5, 3, *ring.element_shape))
    points = real + 1j * imaginary if ring.dtype.kind == "c" else real
    if ring == rings.Interval():
        points = np.sort(points, axis=-1)
    if ring == rings.Series(2, Complexified()):
        points[..., 0] = points[..., 0].real
    found, expected = (cc.compile(circuit, ring, tier=own)(*points) for own in (tier, "interpreter"))
    tolerance = 1e-5 if ring == rings.Float32() else 1e-10
    for node, got, wanted in zip(circuit.outputs, found, expected):
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, equal_nan=False, err_msg=node.op)


def test_intervals_enclose_every_point_inside():
    circuit, generator = all_gates(list(EVALUATED)), np.random.default_rng(1)
    ends = np.sort(generator.uniform(-0.6, 1.5, (3, 30, 3, 2)), axis=-1)
    enclosures = cc.compile(circuit, rings.Interval(), tier="interpreter")(*ends)
    for share in (0, 0.3, 1):
        values = cc.compile(circuit, tier="interpreter")(*(ends @ [1 - share, share]))
        for node, value, (lower, upper) in zip(circuit.outputs, values, (own.T for own in enclosures)):
            assert not ((lower > value.T) | (upper < value.T)).any(), node.op


@pytest.mark.parametrize("tier", ["interpreter", "tape", "tensor"])
def test_the_constant_term_chooses_in_a_series(tier):
    def pieces(x, y):
        return cc.nn.relu(x), abs(x), cc.maximum(x, y), cc.stack([x, y, x * y]).max()

    run = cc.compile(cc.trace(pieces, x=(), y=()), rings.Series(2), tier=tier)
    assert np.array(run([-1, 5, 7], [2, -3, 4])).tolist() == [[0, 0, 0], [1, -5, -7], [2, -3, 4], [2, -3, 4]]
    assert np.array(run([3, 5, 7], [2, 1, 0])).tolist() == [[3, 5, 7], [3, 5, 7], [3, 5, 7], [6, 13, 19]]


@pytest.mark.parametrize("tier", ["interpreter", "tape", "tensor"])
def test_hard_points(tier):
    def at(name, *point, ring=None, slopes=False):
        circuit = cc.value_and_grad(circuit_of(name)) if slopes else circuit_of(name)
        return np.array(cc.compile(circuit, ring, tier=tier)(*point)).tolist()

    assert at("div", [49, 1e-310], [49, 1e-310]) == [1, 1]
    assert at("pow", [-2, 0, 10], [3, 0, 15]) == [-8, 1, 1e15]
    assert at("pow", 0, 1.5, slopes=True) == [0, 0, 0]
    assert at("pow", [-2, 1, 0], [3, 0, 0], ring=rings.Series(2)) == pytest.approx([-8, 12, -6])
    assert at("sigmoid", 40, slopes=True)[1] == pytest.approx(4.248354255291589e-18, rel=1e-13, abs=0)
    assert at("tanh", 20, slopes=True)[1] == pytest.approx(1.6993417021166355e-17, rel=1e-13, abs=0)
    assert at("tanh", [20, 1], ring=rings.Series(1))[1] == pytest.approx(
        1.6993417021166e-17, rel=1e-12, abs=0
    )
    roots = cc.trace(lambda x: (cc.sqrt(-x), cc.log(-x).ravel()[0], cc.rsqrt(-x)), x=())
    found = cc.compile(roots, rings.Complex128(), tier=tier)(4)
    np.testing.assert_allclose(found, [2j, np.log(4) + np.pi * 1j, -0.5j], atol=1e-15)


def test_exact_rings_divide_and_only_ordered_ones_compare():
    assert cc.compile(circuit_of("div"), rings.PrimeField(7))(3, 2) == 5
    assert cc.compile(circuit_of("div"), rings.Rationals())(3, 2) == Fraction(3, 2)
    assert cc.compile(circuit_of("floor"), rings.Rationals())(Fraction(-1, 3)) == -1
    assert cc.compile(circuit_of("below"), rings.Rationals())(10**30, 10**30 + 1) == 1
    for ring in (rings.PrimeField(7), rings.Complex128(), rings.Series(2, rings.Complex128())):
        with pytest.raises(cc.CircuitError, match="below"):
            cc.compile(circuit_of("below"), ring)
