"""Value and gradient of one workload in one library, in a process of its own so that it can time out.

usage: circuit_runners.py LIBRARY WORKLOAD SIZE. Prints one line of JSON.
"""

import importlib
import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import harness
import numpy as np
import workloads
from workloads import Workload

# Gives a row of (value, gradient) for each point, in any form that `table` takes.
Batch = Callable[[], Any]
Prepared = tuple[Batch, Callable[[Any], np.ndarray], Callable[[], object] | None]


def circuitc_tier(tier: str | None) -> Callable[[Workload, np.ndarray], Prepared]:
    def prepare(workload: Workload, points: np.ndarray) -> Prepared:
        import circuitc as cc

        circuit = cc.trace(lambda x: workload.function(x), x=(workload.inputs,))
        run = cc.compile(cc.value_and_grad(circuit), tier=tier, threads=1)
        out, first = (np.empty(len(points)), np.empty(points.shape)), points[0]
        run(points[:64])
        return lambda: run(points, out=out), np.column_stack, lambda: run(first)

    return prepare


def casadi(workload: Workload, points: np.ndarray) -> Prepared:
    import casadi as ca

    x = ca.SX.sym("x", workload.inputs)
    value = workload.function(ca.vertsplit(x))
    function = ca.Function("f", [x], [ca.densify(ca.vertcat(value, ca.gradient(value, x)))])

    def through_buffers(count: int) -> Batch:
        """CasADi's quickest way in: nothing is converted at a call."""
        mapped, out = function.map(count) if count > 1 else function, np.empty((count, workload.inputs + 1))
        buffer, call = mapped.buffer()
        buffer.set_arg(0, memoryview(points[:count]))
        buffer.set_res(0, memoryview(out))
        return lambda alive=(mapped, buffer): call() or out

    return through_buffers(len(points)), np.asarray, through_buffers(1)


def heyoka(workload: Workload, points: np.ndarray) -> Prepared:
    import heyoka as hy

    hy.set_nthreads(1)
    x = hy.make_vars(*(f"x{i}" for i in range(workload.inputs)))
    value = workload.function(x)
    gradient = hy.diff_tensors([value], diff_args=x, diff_order=1).gradient
    function = hy.cfunc([value, *gradient], vars=x, batch_size=8, fast_math=True)
    columns, out = np.ascontiguousarray(points.T), np.empty((workload.inputs + 1, len(points)))
    return lambda: function(columns, outputs=out), np.transpose, None


def jax(workload: Workload, points: np.ndarray) -> Prepared:
    import jax

    columns = [jax.numpy.asarray(column) for column in points.T]
    function = jax.jit(jax.vmap(jax.value_and_grad(workload.function))).lower(columns).compile()
    return lambda: jax.block_until_ready(function(columns)), lambda r: np.column_stack([r[0], *r[1]]), None


def symengine(workload: Workload, points: np.ndarray) -> Prepared:
    import symengine as se

    x = se.symbols(f"x:{workload.inputs}")
    value = workload.function(x)
    function = se.Lambdify(x, [value, *(value.diff(symbol) for symbol in x)], cse=True)
    return lambda: function(points), np.asarray, None


def lambdify(workload: Workload, points: np.ndarray) -> Prepared:
    import sympy

    x = sympy.symbols(f"x:{workload.inputs}")
    value = workload.function(x)
    function = sympy.lambdify(x, [value, *(value.diff(symbol) for symbol in x)], cse=True)
    columns = np.ascontiguousarray(points.T)
    return lambda: function(*columns), lambda rows: np.column_stack(np.broadcast_arrays(*rows)), None


LIBRARIES = {
    "tape": circuitc_tier("tape"),
    "compiled": circuitc_tier("compiled"),
    **{function.__name__: function for function in (casadi, heyoka, jax, symengine, lambdify)},
}


def main(library: str, family: str, size: str) -> None:
    if resource.getrlimit(resource.RLIMIT_AS)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (12 * 2**30, resource.RLIM_INFINITY))  # some peers swell
    workload = getattr(workloads, family)(int(size))
    count = 4096 if workload.gates < 50_000 else 256 if workload.gates < 500_000 else 128
    points = np.random.default_rng(0).uniform(*workload.range, (count, workload.inputs))
    ours = ["circuitc.compiler", "llvmlite.binding"]
    for module in {"tape": ours, "compiled": ours, "lambdify": ["sympy"]}.get(library, [library]):
        importlib.import_module(module)  # no library's import is timed
    start = time.perf_counter()
    batch, table, point = LIBRARIES[library](workload, points)
    record = {"prepare": time.perf_counter() - start, "sample": table(batch())[:4].tolist()}
    seconds = harness.timed(batch)
    record["batch"] = (
        min([seconds, *(harness.timed(batch) for _ in range(min(int(1 / seconds), 50)))]) / count
    )
    if point is not None and workload.gates < 50_000:
        record["point"] = harness.best_time(lambda: [point() for _ in range(200)], 5) / 200
    print(json.dumps(record))


if __name__ == "__main__":
    main(*sys.argv[1:])
