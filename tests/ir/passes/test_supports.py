"""The branch that is not chosen never reaches a gradient, even as NaN."""

import numpy as np
import pytest
from random_circuits import evaluate

import circuitc as cc
from circuitc.ir import build

X = np.array([4.0, -1.0, 9.0])
WEIGHTS = np.array([[1.0, 2.0], [3.0, 4.0]])


def by_value(x, chosen, otherwise):
    positive = build.gate("below", build.full(0, x.node), x.node)
    operands = (cc.broadcast_to(value, x.shape).node for value in (chosen, otherwise))
    return cc.Tensor(build.gate("select", positive, *operands))


def by_mask(x, chosen, otherwise):
    return cc.where(X > 0, chosen, otherwise)


def loop(x):
    return cc.scan(lambda carry, _: (cc.sqrt(carry * x), None), x * x, length=3)[0]


BRANCHES = {
    "a gate": cc.sqrt,
    "a product": lambda x: cc.log(x) * x * x,
    "views": lambda x: cc.concatenate([cc.sqrt(x)[:1], cc.sqrt(x[1:])]).reshape(1, 3).T.sum(1),
    "a gather": lambda x: cc.sqrt(x[::-1])[np.array([2, 1, 0])],
    "a contraction": lambda x: (cc.stack([cc.sqrt(x), x], 1) @ (WEIGHTS * x[0])).sum(1),
    "a maximum": lambda x: cc.stack([cc.sqrt(x), 2 * cc.sqrt(x)]).max(0),
    "a call": cc.function(lambda x: cc.sqrt(x) * x),
    "a loop": loop,
    "a loop's stacked results": lambda x: cc.scan(lambda c, entry: (c, cc.sqrt(entry) * c), x[0], x)[1],
}


@pytest.mark.parametrize("where", [by_value, by_mask])
@pytest.mark.parametrize("branch", BRANCHES)
def test_the_gradient_is_that_of_the_chosen_entries(branch, where):
    function = BRANCHES[branch]
    circuit = cc.value_and_grad(cc.trace(lambda x: where(x, function(x), 2 * x).sum(), x=(3,)))
    # Where every entry is in the domain, a weight of zero does the same.
    weighted = cc.value_and_grad(cc.trace(lambda x: (function(x) * (X > 0) + 2 * x * (X < 0)).sum(), x=(3,)))
    expected = evaluate(weighted, np.abs(X))[1]
    for tier in ("interpreter", "tensor"):
        np.testing.assert_allclose(cc.compile(circuit, tier=tier)(X)[1], expected, rtol=1e-12)


@pytest.mark.parametrize("where", [by_value, by_mask])
def test_a_choice_inside_a_body_protects_what_feeds_it(where):
    def inside_call(x):
        return cc.function(lambda x, root: where(x, root, 0))(x, cc.sqrt(x)).sum()

    def inside_loop(x):
        root = cc.sqrt(x)
        return cc.scan(lambda total, _: (total + where(x, root * total, 0).sum(), None), 1, length=1)[0]

    for function in (inside_call, inside_loop):
        circuit = cc.trace(function, x=(3,))
        np.testing.assert_allclose(evaluate(cc.value_and_grad(circuit), X)[1], [1 / 4, 0, 1 / 6])
        np.testing.assert_allclose(evaluate(cc.hessian(circuit), X)[0], np.diag([-1 / 32, 0, -1 / 108]))
