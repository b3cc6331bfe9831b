"""The sparse Jacobian and Hessian of the cart-pole example at 3,004 variables, against CasADi's SX.

Each side prepares in a process of its own, from an empty cache of compiled code, after its imports.
"""

import json
import resource
import runpy
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import harness
import numpy as np

INTERVALS = 600
SIZE, CONSTRAINTS = 5 * INTERVALS + 4, 4 * INTERVALS + 8
EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "cart_pole.py"))

Calls = list[Callable[[], np.ndarray]]  # each evaluates a matrix, and gives its entries


def with_circuitc() -> Callable[[np.ndarray, np.ndarray], Calls]:
    import circuitc as cc
    from circuitc.sparse import sparse_hessian, sparse_jacobian

    def prepare(x: np.ndarray, weights: np.ndarray) -> Calls:
        effort, defects = EXAMPLE["effort"], EXAMPLE["defects"]
        lagrangian = cc.trace(
            lambda x, weights: effort(x) + weights @ defects(x), x=SIZE, weights=CONSTRAINTS
        )
        jacobian = sparse_jacobian(cc.trace(defects, variables=SIZE)).compile(threads=1)
        hessian = sparse_hessian(lagrangian, "x").compile(threads=1)
        return [lambda: jacobian(x).data, lambda: hessian(x, weights).data]

    return prepare


def with_casadi(merge: bool) -> Callable[[np.ndarray, np.ndarray], Calls]:
    import casadi

    warnings.simplefilter("ignore", FutureWarning)  # about NumPy's functions on its symbols

    def buffered(
        inputs: list[casadi.SX], matrix: casadi.SX, arguments: list[np.ndarray]
    ) -> Callable[[], np.ndarray]:
        """CasADi's quickest call: it writes the entries into our array, and builds no matrix."""
        buffer, run = casadi.Function("f", inputs, [matrix], {"cse": merge}).buffer()
        entries = np.zeros(matrix.nnz())
        for position, array in enumerate(arguments):
            buffer.set_arg(position, memoryview(array))
        buffer.set_res(0, memoryview(entries))
        return lambda keep=buffer: (run(), entries)[1]

    def prepare(point: np.ndarray, multipliers: np.ndarray) -> Calls:
        x, weights = casadi.SX.sym("x", SIZE), casadi.SX.sym("weights", CONSTRAINTS)
        states, forces = casadi.reshape(x[:-INTERVALS], INTERVALS + 1, 4), x[-INTERVALS:]
        step = EXAMPLE["DURATION"] / INTERVALS
        reached = EXAMPLE["runge_kutta"]([states[:-1, n] for n in range(4)], forces, step)
        gaps = [own - states[1:, n] for n, own in enumerate(reached)]
        defects = casadi.vertcat(*gaps, states[0, :].T - EXAMPLE["START"], states[-1, :].T - EXAMPLE["GOAL"])
        hessian, _ = casadi.hessian(step * casadi.sumsqr(forces) + casadi.dot(weights, defects), x)
        return [
            buffered([x], casadi.jacobian(defects, x), [point]),
            buffered([x, weights], hessian, [point, multipliers]),
        ]

    return prepare


def measure(side: str) -> None:
    prepare = with_circuitc() if side == "circuitc" else with_casadi(merge=side == "casadi-cse")
    rng, start = np.random.default_rng(0), time.perf_counter()
    calls = prepare(rng.normal(size=SIZE), rng.normal(size=CONSTRAINTS))
    norms = [float(np.linalg.norm(call())) for call in calls]
    seconds = time.perf_counter() - start
    times = [harness.best_time(call, 300) * 1e3 for call in calls]
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(json.dumps({"norms": norms, "figures": [*times, seconds, megabytes]}))


def in_a_process(side: str) -> dict[str, list[float]]:
    return json.loads(
        subprocess.run([sys.executable, __file__, side], check=True, stdout=subprocess.PIPE).stdout
    )


def main() -> None:
    turns = []
    for _ in range(3):
        with harness.empty_cache():
            turns.append([in_a_process(side) for side in ("circuitc", "casadi", "circuitc")])
    np.testing.assert_allclose(turns[0][0]["norms"], turns[0][1]["norms"], rtol=1e-10)
    ours, theirs, cached = np.min([[own["figures"] for own in turn] for turn in turns], axis=0)
    # Merging equal expressions makes CasADi a little quicker to evaluate, and much slower to prepare.
    theirs = np.minimum(theirs, in_a_process("casadi-cse")["figures"])
    harness.heading(f"Cart-pole by multiple shooting, {SIZE:,} variables")
    cases = {"Jacobian": "ms", "Hessian of the Lagrangian": "ms", "preparing both": "s", "peak memory": "MB"}
    for (case, unit), own, other in zip(cases.items(), ours, theirs):
        harness.row(case, own, "CasADi SX", other, unit)
    harness.row("preparing both, with the code cached", cached[2], "CasADi SX", theirs[2])


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
