import functools
import itertools
import math
import operator
import random
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest
import sympy
from random_circuits import assert_same_values, evaluate, flat_circuit, random_point, tensor_circuit
from sympy.combinatorics import Permutation

import circuitc as cc
from circuitc.backends.interpreter import interpret
from circuitc.ir import build
from circuitc.ir.build import add, const, gate, mul, neg, sub
from circuitc.ir.errors import InputError
from circuitc.ir.passes.optimize import OBJECTIVES
from circuitc.ir.passes.rewrites.balance import rebalance
from circuitc.ir.passes.rewrites.guards import CANCEL, GUARDS, NUMBERS, ROUND, Context
from circuitc.ir.passes.rewrites.horner import commonest_first, regroup, regroup_by_search
from circuitc.ir.passes.rewrites.loops import hoist
from circuitc.ir.passes.rewrites.powers import addition_chain, double_by_adding, shorten_powers
from circuitc.ir.passes.rewrites.simplify import RULES, simplify

PASSES = [simplify, hoist, shorten_powers, double_by_adding, rebalance, regroup_by_search] + [
    functools.partial(regroup, through_shared=through, order=order)
    for through in (False, True)
    for order in (None, commonest_first)
]


def scalars(function):
    return cc.trace(
        function, **dict.fromkeys(function.__code__.co_varnames[: function.__code__.co_argcount], ())
    )


def with_gradient(circuit):
    return cc.value_and_grad(circuit.with_outputs(circuit.outputs[:1]))


X, Y, M = build.input_("x"), build.input_("y"), build.input_("m", (2, 3))
WIDE_X, WIDE_Y, PAIR = build.broadcast(X, (2,)), build.broadcast(Y, (2,)), build.table(np.array([1, 2]))
REWRITES = {  # before and after, modulo 101
    "fold constants": (mul(const(2), const(3)), const(6)),
    "fold tables": (add(PAIR, PAIR), build.table(np.array([2, 4], object))),
    "reduce a constant": (const(103), const(2)),
    "x + 0": (add(const(0), X), X),
    "x − 0": (sub(const(0), X), neg(X)),
    "x ± −y": (add(neg(X), Y), sub(Y, X)),
    "x − x": (sub(X, X), const(0)),
    "±1·x": (mul(X, const(-1)), neg(X)),
    "0·x": (mul(X, const(0)), const(0)),
    "−x·−y": (mul(neg(X), neg(Y)), mul(X, Y)),
    "−−x": (neg(neg(X)), X),
    "−(x − y)": (neg(sub(X, Y)), sub(Y, X)),
    "1/(1/x)": (gate("reciprocal", gate("reciprocal", X)), X),
    "even gate of −x": (gate("cos", neg(X)), gate("cos", X)),
    "idempotent gate": (gate("relu", gate("relu", X)), gate("relu", X)),
    "known mask": (build.mask(X, const(1, control=True)), X),
    "known condition": (gate("select", const(0), X, Y), Y),
    "known index": (gate("lift", const(3, control=True)), const(3)),
    "compute before broadcasting": (sub(WIDE_X, WIDE_Y), build.broadcast(sub(X, Y), (2,))),
    "view of a constant": (build.slice_(PAIR, 0, 1, 2), build.table(np.array([2]))),
    "view of a view": (build.transpose(build.transpose(M, (1, 0)), (1, 0)), M),
    "slice of a join": (build.slice_(build.concat([WIDE_X, WIDE_Y], 0), 0, 2, 4), WIDE_Y),
}


@pytest.mark.parametrize("name", sorted({rule.name for row in RULES.values() for rule in row} | {*REWRITES}))
def test_each_rewrite_before_and_after(name):
    (before, after), context = REWRITES[name], Context(frozenset(GUARDS), modulus=101)
    assert simplify(cc.Circuit([X, Y, M], [before]), context).outputs == (after,)
    assert context.applied[name] == 1


@pytest.mark.quick_one_in(3)
@pytest.mark.parametrize("seed", range(25))
def test_each_pass_keeps_random_polynomials(seed):
    tensors = tensor_circuit(seed, steps=4)
    context = Context(
        frozenset({NUMBERS, ROUND, CANCEL} if seed % 2 else {NUMBERS, ROUND}), OBJECTIVES[seed % 3]
    )
    for circuit in flat_circuit(seed), with_gradient(flat_circuit(seed, 25)), tensors, cc.flatten(tensors):
        for transform in PASSES:
            result = transform(circuit, context)
            cc.verify(result)
            assert cc.equivalent(circuit, result, error=1e-9, seed=seed), transform


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("seed", range(12))
def test_random_circuits_keep_their_values_and_get_no_worse(seed, objective):
    figure = operator.attrgetter({"gates": "gates", "products": "muls", "depth": "depth"}[objective])
    tensors = tensor_circuit(seed, analytic=True, nonsmooth=seed % 2, indices=seed % 3 == 0)
    for circuit in flat_circuit(seed, 80), tensors, with_gradient(tensors):
        result = cc.optimize(circuit, objective)
        cc.verify(result)
        assert result.inputs == circuit.inputs
        assert figure(result.stats(exact=False)) <= figure(circuit.stats(exact=False))
        assert_same_values(circuit, result)


@pytest.mark.parametrize("ring", [cc.rings.Float64(), cc.rings.Float32()])
@pytest.mark.parametrize("seed", range(15))
def test_for_a_float_ring_no_value_changes(seed, ring):
    circuit = with_gradient(flat_circuit(seed, 80))
    result = cc.optimize(circuit, ring=ring)
    for special in 0.1, math.inf, math.nan, 1e30:
        point = [np.asarray(value, ring.dtype) for value in (special, *random_point(circuit, seed)[1:])]
        np.testing.assert_array_equal(interpret(result, ring, point), interpret(circuit, ring, point))


@pytest.mark.parametrize("modulus", [2, 3, 7, 2**61 - 1])
@pytest.mark.parametrize("seed", range(8))
def test_modular_rewrites_keep_values_in_their_field(seed, modulus):
    ring, circuit = cc.rings.PrimeField(modulus), flat_circuit(seed, 60, inputs=2, max_degree=40)
    result = cc.optimize(circuit, ring=ring, allow="modular")
    for point in itertools.product(range(min(modulus, 4)), repeat=2):
        arrays = [ring.asarray(value, "x") for value in point]
        assert interpret(result, ring, arrays) == interpret(circuit, ring, arrays)


@pytest.mark.parametrize(
    ("function", "gates"),
    [
        (lambda x: (x * 1 + 0) * (cc.asarray(2) * 3 - 5), 0),
        (lambda x: 2 * (x * 3) + 4 + x - 1, 2),
        (lambda x: x + 3 - 3, 0),
        (lambda x, y: (x + y) * (y + x), 2),
        (lambda x, y: -x * -y + -y, 2),
        (lambda a, b, c: (cc.sin((a + b) + c), cc.sin(a + (c + b))), 3),
        (lambda a, b, c, d: (a * c * b, b * d * a), 3),
        (lambda a, b, c, d: a * c + a * d + b * c + b * d, 3),
        (lambda x: x**15, 5),
        (lambda x: x * x * x * x * x * x * x * x, 3),
        (lambda x: 2 * x**4 + 3 * x**3 + 5 * x**2 + 7 * x + 11, 8),
        (lambda x: x * cc.exp(0) * cc.reciprocal(4), 1),
        (lambda x: x * (cc.asarray([1, 2]) * 3 - 2)[0], 0),
        (lambda x, y: cc.broadcast_to(x, 9) * cc.broadcast_to(y, 9), 1),
        (lambda x, y: cc.stack([x * y, x + y])[1], 1),
        (lambda x: abs(abs(-x)), 1),
    ],
)
def test_small_cases(function, gates):
    result = cc.optimize(scalars(function))
    assert result.stats(exact=False).gates == gates
    assert_same_values(scalars(function), result)


@pytest.mark.parametrize(
    "function",
    [lambda x, y: x * 0 + y, lambda x, y: x - x + y, lambda x, y: (x + y) - x, lambda x, y: 1 / (1 / y)],
)
def test_nothing_cancels_unless_allowed(function):
    circuit = scalars(function)
    np.testing.assert_equal(evaluate(cc.optimize(circuit), math.inf, 2), evaluate(circuit, math.inf, 2))
    assert cc.optimize(circuit).stats().gates > 0
    assert cc.optimize(circuit, allow="cancel").outputs == circuit.inputs[1:]
    assert cc.optimize(circuit, ring=cc.rings.PrimeField(7)).outputs == circuit.inputs[1:]


def test_rounding_tricks_survive():
    assert evaluate(cc.optimize(scalars(lambda x: (x + 1e16) - 1e16)), 0.5) == [0]
    absorbed = scalars(lambda x: x + (cc.asarray(2**60) + 1 - 2**60))
    assert evaluate(cc.optimize(absorbed, ring=cc.rings.Float64()), 0) == [0]


def test_constants_that_cannot_be_folded_stay():
    circuit = scalars(lambda x: (x + cc.reciprocal(0), cc.log(-1), cc.asarray(3) ** 2**70, (3 * x) ** 2**70))
    assert cc.optimize(circuit).stats().by_kind.keys() == circuit.stats().by_kind.keys()


def test_fermat_needs_its_own_guard():
    field, circuit = cc.rings.PrimeField(7), scalars(lambda x: x ** (2**64 + 1) + 14 * x)
    assert cc.equivalent(circuit, cc.optimize(circuit, ring=field))
    assert cc.equivalent(scalars(lambda x: x**5), cc.optimize(circuit, ring=field, allow="modular"))
    with pytest.raises(InputError, match="PrimeField"):
        cc.optimize(circuit, allow="modular")


@dataclass(frozen=True)
class MinPlus(cc.rings.Ring):
    def constant(self, value):
        return np.asarray(value or math.inf, float)

    add, mul = staticmethod(np.minimum), staticmethod(np.add)


def test_a_semiring_keeps_its_constants():
    circuit = scalars(lambda x, y: (x + x + x) * 1 * 2 * 3 + x * y * 9)
    result = cc.optimize(circuit, "products", ring=MinPlus(), allow="round")
    assert interpret(result, MinPlus(), [np.asarray(5.0), np.asarray(7.0)]) == [11]


def test_addition_chains():
    # The least exponents that need 0, 1, 2, ... products.
    for products, exponent in enumerate([1, 2, 3, 5, 7, 11, 19, 29, 47, 71, 127, 191]):
        assert len(addition_chain(exponent)) == products
    for exponent in [*range(2, 40), 301, 1023, 2**64 + 1, 2**255 - 21]:
        circuit = cc.trace(lambda x, n=exponent: x**n, x=())
        assert cc.equivalent(circuit, cc.optimize(circuit))
        assert cc.optimize(circuit, "depth").stats().depth == (exponent - 1).bit_length()
    assert cc.optimize(circuit).stats().muls < 0.65 * circuit.stats().muls


def test_depth_objective_balances_chains():
    circuit = cc.trace(lambda v: (functools.reduce(operator.sub, v), math.prod(v)), v=(64,))
    result = cc.optimize(circuit, "depth")
    assert (circuit.stats().depth, result.stats().depth, result.stats().gates) == (63, 6, 126)
    assert cc.equivalent(circuit, result)


def test_products_objective_trades_products_for_additions():
    assert cc.optimize(scalars(lambda x, y: 2 * x * y), "products").stats().muls == 1


def test_invariant_and_dead_work_leaves_a_loop():
    def function(x, w):
        def step(carry, same):
            total, weight, unread = carry
            return (total * cc.exp(weight) + cc.sin(same), weight, unread * unread), None

        return cc.scan(step, (x, w, x), cc.broadcast_to(w, 100))[0][0]

    circuit = scalars(function)
    result, report = cc.optimize(circuit, report=True)
    assert result.stats(exact=False).by_kind == {"add": 100, "mul": 100, "exp": 1, "sin": 1}
    assert {step.name: step.gates for step in report.steps} == {"dead code": 100, "hoist": 198}
    assert_same_values(circuit, result)


def test_a_determinant_factors_into_shared_minors():
    def leibniz(m):
        orders = itertools.permutations(range(5))
        return sum(Permutation(list(p)).signature() * math.prod(m[i, p[i]] for i in range(5)) for p in orders)

    circuit = cc.trace(leibniz, m=(5, 5))
    result, report = cc.optimize(circuit, report=True)
    assert cc.equivalent(circuit, result)
    assert result.stats().muls <= 5 * (2**4 - 1)
    assert sum(step.gates for step in report.steps) == circuit.stats().gates - result.stats().gates
    assert "Horner" in str(report)


@pytest.mark.parametrize("seed", range(20))
def test_random_expanded_polynomials(seed):
    rng = random.Random(seed)

    def expanded(v):
        def term():
            coefficient = rng.choice([1, -1, 2, -2, 4, 6, -3, Fraction(1, 2)])
            return coefficient * math.prod(entry ** rng.choice([0, 0, 1, 1, 2, 5]) for entry in v)

        return [sum(term() for _ in range(rng.randint(1, 15))) for _ in range(3)]

    circuit = cc.trace(expanded, v=(rng.randint(1, 4),))
    result = cc.optimize(circuit, OBJECTIVES[seed % 3], allow="cancel" if seed % 2 else ())
    assert cc.equivalent(circuit, result, seed=seed)


def test_a_resultant_takes_fewer_operations_than_sympy():
    x, a, b = sympy.Symbol("x"), sympy.symbols("a:5"), sympy.symbols("b:4")
    resultant = sympy.expand(sympy.resultant(sympy.Poly(a, x).as_expr(), sympy.Poly(b, x).as_expr(), x))
    definitions, reduced = sympy.cse(sympy.horner(resultant), optimizations="basic")
    circuit = cc.from_sympy(resultant, a + b)
    assert cc.equivalent(circuit, cc.optimize(circuit))
    assert cc.optimize(circuit).stats().gates < sympy.count_ops([value for _, value in definitions] + reduced)


@pytest.mark.slow
def test_long_polynomials_and_chains_need_no_recursion():
    def powers(x):
        return sum(
            Fraction(1, n + 2) * p for n, p in enumerate(itertools.accumulate([x] * 3000, operator.mul))
        )

    assert cc.optimize(scalars(powers)).stats().gates == 5999
    assert cc.optimize(scalars(lambda x, y: sum([y] * 20_000, x))).stats().gates == 2


def test_past_the_budget_only_local_passes_run():
    result, report = cc.optimize(scalars(lambda x: x**15 * 1), report=True, budget=3)
    assert result.stats().gates == 6
    assert "past the budget of 3" in report.stopped
    assert cc.optimize(scalars(lambda x: x**15), report=True, budget=8)[1].stopped == "the budget is spent"


@pytest.mark.parametrize("options", [{"objective": "speed"}, {"allow": "fast"}, {"ring": cc.rings.Float64}])
def test_bad_options_are_named(options):
    with pytest.raises(cc.CircuitError, match=next(iter(options))):
        cc.optimize(flat_circuit(0), **options)


@pytest.mark.slow
def test_a_long_chain_is_factored_once_and_then_only_at_its_ends(monkeypatch):
    def chain(x, y):
        for _ in range(600):
            x, y = y * 0.5 + 0.25, x * y * 0.5 + 0.125
        return x + y

    circuit = cc.value_and_grad(cc.trace(chain, x=(), y=()))
    focused, report = cc.optimize(circuit, report=True)
    assert [step.name for step in report.steps] == ["simplify", "factor", "focus"]
    assert cc.equivalent(focused, circuit)
    monkeypatch.setattr("circuitc.ir.passes.optimize._LARGE", math.inf)
    assert focused.stats().gates <= cc.optimize(circuit).stats().gates


@pytest.mark.parametrize("seed", range(20))
def test_focusing_keeps_the_values(seed, monkeypatch):
    monkeypatch.setattr("circuitc.ir.passes.optimize._LARGE", 0)
    monkeypatch.setattr("circuitc.ir.passes.rewrites.focus._LARGEST_SHARE", 1)
    monkeypatch.setattr("circuitc.ir.passes.rewrites.focus._REACH", seed % 3)
    circuit = with_gradient(flat_circuit(seed, 80))
    assert cc.equivalent(circuit, cc.optimize(circuit))


def test_less_depth_takes_no_longer_chain_of_products():
    circuit = cc.polynomialize(cc.trace(cc.tanh, x=()), ranges={"x": (-8, 8)}, degree=63).circuit
    for each in (circuit, cc.flatten(circuit)):
        assert cc.optimize(each, "depth").stats().mul_depth <= each.stats().mul_depth
