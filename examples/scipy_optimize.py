"""Generated gradients, Hessians and Jacobians for scipy.optimize, on Rosenbrock's function."""

import numpy as np
from scipy.optimize import least_squares, minimize

import circuitc as cc

SIZE = 10


def residuals(x: cc.Tensor) -> cc.Tensor:
    return cc.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x[:-1]])


def rosenbrock(x: cc.Tensor) -> cc.Tensor:
    return cc.sum(residuals(x) ** 2)


def main() -> None:
    loss, errors = cc.trace(rosenbrock, x=(SIZE,)), cc.trace(residuals, x=(SIZE,))
    value_and_grad = cc.compile(cc.value_and_grad(loss))
    hessian, hvp = cc.compile(cc.hessian(loss)), cc.compile(cc.hvp(loss))
    start = np.zeros(SIZE)
    results = {
        "Hessian": minimize(value_and_grad, start, jac=True, hess=hessian, method="trust-exact", tol=1e-9),
        "Hessian-vector": minimize(value_and_grad, start, jac=True, hessp=hvp, method="trust-ncg", tol=1e-9),
        "Jacobian": least_squares(cc.compile(errors), start, jac=cc.compile(cc.jacobian(errors))),
    }
    for name, result in results.items():
        print(
            f"{name:<15}{result.nfev:>4} evaluations, distance to the minimum {abs(result.x - 1).max():.1e}"
        )


if __name__ == "__main__":
    main()
