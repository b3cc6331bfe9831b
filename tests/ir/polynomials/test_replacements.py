"""Each gate's replacement: its cost, and its proved errors against those seen in high precision."""

import itertools

import numpy as np
import pytest
from precise import differences, taylor_terms
from ring_cases import UNARY_ANALYTIC

import circuitc as cc
from circuitc.ir import build
from circuitc.ir.node import make
from circuitc.ir.polynomials.functions import FUNCTIONS, image, largest_slope
from circuitc.ir.polynomials.replacement import Request
from circuitc.ir.polynomials.softmax import Row, approximate_softmax
from circuitc.ir.polynomials.unary import approximate

LEAST_DEGREES = {
    ("gelu", -4.0, 4.0): (12, 22, 28),
    ("gelu", -8.0, 8.0): (24, 38, 50),
    ("gelu", -16.0, 16.0): (46, 74, 96),
    ("exp", -8.0, 0.0): (7, 11, 15),
    ("exp", -16.0, 0.0): (9, 15, 19),
    ("sigmoid", -8.0, 8.0): (15, 33, 51),
    ("reciprocal", 1.0, 64.0): (25, 53, 80),
    ("rsqrt", 0.01, 10.0): (115, 219, 326),
    ("log", 0.01, 1.0): (26, 57, 89),
}
RANGES = {
    **dict.fromkeys(["gelu", "erf", "sin", "cos"], ((-6.0, 6.0), (-2.5, 4.0))),
    **dict.fromkeys(["sqrt", "rsqrt", "log"], ((0.05, 3.0), (100.0, 130.0))),
    **dict.fromkeys(["tanh", "sigmoid", "softplus"], ((-6.0, 6.0), (-2.5, 4.0), (3.0, 300.0))),
    **dict.fromkeys(["arctan", "arcsinh", "sinh", "cosh", "expm1", "exp2", "erfc"], ((-2.5, 4.0),)),
    **dict.fromkeys(["arcsin", "arccos", "arctanh", "log1p"], ((-0.9, 0.8),)),
    **dict.fromkeys(["arccosh", "log2", "log10", "gammaln"], ((1.2, 9.0),)),
    "tan": ((1.7, 4.5),),
    "exp": ((-8.0, 0.0), (1.0, 5.0)),
    "reciprocal": ((1.0, 64.0), (-3.0, -0.2)),
}
CASES = [(gate, *ends) for gate, ranges in RANGES.items() for ends in ranges]


def circuits(gate, replacement, shape, masked=False):
    inputs = [build.input_("x", shape), build.input_("keep", shape, control=True)][: 1 + masked]
    return cc.Circuit(inputs, [make(gate, tuple(inputs))]), cc.Circuit(inputs, [replacement.emit(*inputs)])


def grid(low, high, points):
    return (low + (high - low) * (1 - np.cos(np.linspace(0, np.pi, points))) / 2).clip(low, high)


def seen_errors(gate, replacement, x, order=0):
    return differences(*circuits(gate, replacement, x.shape), [x], [1], order)[0].max(axis=0)


def test_every_analytic_gate_has_a_row():
    assert set(FUNCTIONS) == set(RANGES) <= set(UNARY_ANALYTIC)


@pytest.mark.parametrize("case", LEAST_DEGREES, ids=str)
def test_degrees_are_the_least_possible_and_bounds_are_tight(case):
    for tolerance, least in zip((1e-3, 1e-6, 1e-9), LEAST_DEGREES[case]):
        replacement = approximate(*case, Request(tolerance, method="minimax"))
        assert replacement.degree == least
        (seen,) = seen_errors(case[0], replacement, grid(*case[1:], 1001))
        assert seen <= replacement.errors[0] <= min(tolerance, 1.1 * seen)


@pytest.mark.parametrize(
    ("case", "degree", "error"),
    [
        (("gelu", -8.0, 8.0), 16, 1.07e-2),
        (("gelu", -8.0, 8.0), 48, 2.61e-9),
        (("gelu", -4.0, 4.0), 16, 3.45e-5),
        (("exp", -8.0, 0.0), 12, 6.52e-8),
    ],
)
def test_a_fixed_degree_gives_the_minimax_error(case, degree, error):
    assert approximate(*case, Request(None, degree)).errors[0] == pytest.approx(error, rel=0.03)


@pytest.mark.parametrize("goal", ["products", "depth"])
def test_products_and_depth_of_a_degree(goal):
    for depth, general, even in zip(range(3, 8), (4, 7, 11, 16, 24), (3, 5, 8, 12, 17)):
        request = Request(None, 2**depth, goal)
        for case, products in ((("log", 0.001, 1.0), general), (("gelu", -30.0, 30.0), even)):
            replacement = approximate(*case, request)
            assert (replacement.degree, *replacement.cost) == (2**depth, products, depth)


def test_wide_ranges_are_iterated_for_products_and_fitted_for_depth():
    newton = approximate("rsqrt", 0.01, 10.0, Request(4e-14))
    assert (newton.method, *newton.cost) == ("8 Newton steps", 21, 14)
    assert approximate("reciprocal", 1.0, 64.0, Request(1e-9)).method == "7 Goldschmidt steps"
    assert approximate("rsqrt", 0.01, 10.0, Request(1e-3, minimize="depth")).cost.depth == 7


@pytest.mark.quick_one_in(3)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_fits_bound_the_value_three_derivatives_and_rounding(case):
    replacement = approximate(*case, Request(1e-7, derivatives=3, method="minimax"))
    x = grid(*case[1:], 401)
    seen = seen_errors(case[0], replacement, x, order=3)
    assert (seen <= replacement.errors).all() and (np.array(replacement.errors) <= 1.1 * seen).all()
    assert_rounding_is_covered(case[0], approximate(*case, Request(1e-11, method="minimax")), x)


def assert_rounding_is_covered(gate, replacement, x):
    exact, replaced = (cc.compile(c, tier="interpreter")(x) for c in circuits(gate, replacement, x.shape))
    assert np.abs(exact - replaced).max() <= replacement.errors[0] + replacement.rounding


@pytest.mark.parametrize("tolerance", [0.1, 1e-6])
@pytest.mark.parametrize(
    "case",
    [
        *itertools.product(["reciprocal", "rsqrt", "sqrt"], [1e-4, 0.9], [1.0, 500.0]),
        ("reciprocal", -9.0, -0.1),
    ],
    ids=str,
)
def test_iterations_bound_the_value_three_derivatives_and_rounding(case, tolerance):
    x = np.concatenate([np.geomspace(*case[1:], 150), grid(*case[1:], 100)])
    for order in (0, 3):
        replacement = approximate(*case, Request(tolerance, derivatives=order, method="iteration"))
        assert (seen_errors(case[0], replacement, x, order) <= replacement.errors).all()
        assert replacement.errors[0] <= tolerance
        assert_rounding_is_covered(case[0], replacement, x)


@pytest.mark.parametrize("case", [*CASES, ("gelu", -5.0, -1.0), ("gelu", -0.7, 1.0)], ids=str)
def test_images_and_slopes_hold(case):
    x = grid(*case[1:], 501)
    circuit = cc.Circuit([node := build.input_("x", x.shape)], [build.gate(case[0], node)])
    values, slopes = taylor_terms(circuit, [x], [1], order=1)[0].T
    low, high = image(*case)
    assert low <= min(map(float, values)) and max(map(float, values)) <= high
    assert max(abs(float(slope)) for slope in slopes) <= largest_slope(*case)


@pytest.mark.quick_one_in(3)
@pytest.mark.parametrize(
    ("bound", "size", "depths"),
    [
        (8.0, 8, (18, 19)),
        (8.0, 27, (20, 21)),
        (8.0, 128, (22, 23)),
        (16.0, 8, (23, 24)),
        (16.0, 27, (25, 26)),
        (16.0, 128, (29, 30)),
    ],
)
def test_softmax_costs(bound, size, depths):
    for tolerance, depth in zip((1e-3, 1e-6), depths):
        row = Row(size, False, -bound, bound)
        shallow, lean = (
            approximate_softmax("softmax", row, Request(tolerance, minimize=goal))
            for goal in ("depth", "products")
        )
        assert shallow.cost.depth <= depth and lean.cost.products <= shallow.cost.products <= 16.5
        assert max(shallow.errors[0], lean.errors[0]) <= tolerance


@pytest.mark.parametrize("gate", ["softmax", "log_softmax"])
@pytest.mark.parametrize(
    "row",
    [Row(2, False, -1.0, 1.0), Row(6, False, -8.0, 8.0), Row(6, True, 90.0, 130.0), Row(1, True, 0.0, 3.0)],
    ids=str,
)
@pytest.mark.parametrize(
    "asked",
    [Request(1e-2), Request(1e-6, minimize="depth"), Request(1e-4, derivatives=3), Request(None, 8)],
    ids=str,
)
def test_softmaxes_bound_the_value_and_derivatives(gate, row, asked):
    generator, shape = np.random.default_rng(0), (60, row.size)
    # Rows at the corners of the box, and rows with near ties, are the hard ones.
    position = np.concatenate(
        [
            generator.integers(0, 2, shape),
            generator.random(shape),
            generator.random(shape) ** 0.1,
            np.tri(row.size),
        ]
    )
    logits = row.low + (row.high - row.low) * position
    keep = generator.integers(0, 3, logits.shape) if row.masked else np.ones(logits.shape, int)
    keep[:, 0] |= ~keep.any(axis=1)
    replacement = approximate_softmax(gate, row, asked)
    pair = circuits(gate, replacement, logits.shape, row.masked)
    arguments = [np.where(keep, logits, -1e30), keep][: 1 + row.masked]
    (seen,) = differences(*pair, arguments, [generator.choice([-1, 1], logits.shape)], asked.derivatives)
    assert (seen.max(axis=(0, 1)) <= replacement.errors).all() and replacement.errors[0] <= (
        asked.tolerance or 1
    )
    exact, replaced = (cc.compile(circuit, tier="interpreter")(*arguments) for circuit in pair)
    assert np.abs(exact - replaced).max() <= replacement.errors[0] + replacement.rounding
