"""Swinging up a pole on a cart, by multiple shooting: sparse derivatives for SciPy's `trust-constr`.

The variables are the state and the force at each knot. Each constraint ties two neighbouring knots, so
nearly all of the Jacobian and of the Hessian is zero. Give a number of intervals: 600 make 3,004 variables.
"""

import sys
from typing import Any

import numpy as np
from scipy.optimize import NonlinearConstraint, minimize

import circuitc as cc

CART, POLE, LENGTH, GRAVITY, DURATION = 1.0, 0.3, 0.5, 9.81, 2.0
START, GOAL = np.zeros(4), np.array([1, np.pi, 0, 0])  # position, angle from hanging, and their speeds


def rates(state: list[Any], force: Any) -> list[Any]:
    _, angle, speed, spin = state
    sin, cos = np.sin(angle), np.cos(angle)
    push = (force + POLE * sin * (LENGTH * spin**2 + GRAVITY * cos)) / (CART + POLE * sin**2)
    return [speed, spin, push, -(push * cos + GRAVITY * sin) / LENGTH]


def runge_kutta(state: list[Any], force: Any, step: float) -> list[Any]:
    slopes = [rates(state, force)]
    for share in (0.5, 0.5, 1):
        slopes.append(rates([x + share * step * k for x, k in zip(state, slopes[-1])], force))
    return [x + step / 6 * (a + 2 * (b + c) + d) for x, a, b, c, d in zip(state, *slopes)]


def unpack(variables: cc.Tensor) -> tuple[cc.Tensor, cc.Tensor]:
    """The states, with a column for each knot, and then the force in each interval."""
    intervals = len(variables) // 5
    return variables[:-intervals].reshape(4, intervals + 1), variables[-intervals:]


def effort(variables: cc.Tensor) -> cc.Tensor:
    return np.mean(unpack(variables)[1] ** 2) * DURATION


def defects(variables: cc.Tensor) -> cc.Tensor:
    states, forces = unpack(variables)
    reached = np.stack(runge_kutta(list(states[:, :-1]), forces, DURATION / len(forces)))
    return np.concatenate([(reached - states[:, 1:]).ravel(), states[:, 0] - START, states[:, -1] - GOAL])


def main(intervals: int = 40) -> None:
    size = 5 * intervals + 4
    cost, constraints = cc.trace(effort, variables=size), cc.trace(defects, variables=size)
    weighted = cc.trace(lambda x, weights: weights @ defects(x), x=size, weights=4 * intervals + 8)
    jacobian, hessian = cc.sparse_jacobian(constraints), cc.sparse_hessian(weighted, wrt="x")
    print(f"{size:,} variables; the Jacobian has {jacobian.pattern.nnz:,} entries")

    guess = np.concatenate([np.linspace(START, GOAL, intervals + 1).T.ravel(), np.zeros(intervals)])
    result = minimize(
        cc.compile(cc.value_and_grad(cost)),
        guess,
        method="trust-constr",
        jac=True,
        hess=cc.sparse_hessian(cost).compile(),
        constraints=NonlinearConstraint(cc.compile(constraints), 0, 0, jacobian.compile(), hessian.compile()),
    )
    print(
        f"effort {result.fun:.2f} after {result.nit} iterations; largest defect {result.constr_violation:.1e}"
    )


if __name__ == "__main__":
    main(*(int(word) for word in sys.argv[1:2] if word.isdigit()))
