"""What `optimize` saves, against SymPy's horner and cse; and how the pipeline grows with the circuit."""

import harness

# isort: split
import itertools
import math
import multiprocessing
import random
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy
from sympy.combinatorics import Permutation

import circuitc as cc

PEER_SECONDS = 20


def determinant(size: int) -> tuple[sympy.Expr, list[sympy.Symbol]]:
    entries = list(sympy.symbols(f"a:{size}:{size}"))
    terms = (
        Permutation(list(order)).signature()
        * sympy.Mul(*(entries[size * i + j] for i, j in enumerate(order)))
        for order in itertools.permutations(range(size))
    )
    return sympy.Add(*terms), entries


def resultant(first: int, second: int) -> tuple[sympy.Expr, list[sympy.Symbol]]:
    """Of two polynomials with these degrees and unknown coefficients."""
    x, a, b = sympy.Symbol("x"), sympy.symbols(f"a:{first + 1}"), sympy.symbols(f"b:{second + 1}")
    return sympy.expand(sympy.Poly(a, x).resultant(sympy.Poly(b, x)).as_expr()), [*a, *b]


def sympy_operations(expression: sympy.Expr, symbols: list[sympy.Symbol]) -> tuple[int, int]:
    """The gates, and `count_ops` (to which any power is one operation), at the better setting of cse."""
    nested, counts = sympy.horner(expression, *symbols), []
    for optimizations in (None, "basic"):
        definitions, reduced = sympy.cse(nested, optimizations=optimizations)
        circuit = cc.from_sympy(reduced, symbols, definitions=definitions)
        assert cc.equivalent(circuit, cc.from_sympy(expression, symbols))
        counts.append((circuit.stats().gates, sympy.count_ops([value for _, value in definitions] + reduced)))
    return min(gates for gates, _ in counts), int(min(operations for _, operations in counts))


def in_own_process(seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result, or None if it takes too long."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(function, arguments).get(seconds)
        except multiprocessing.TimeoutError:
            return None


def operation_counts() -> None:
    harness.heading("Operations after optimising an expanded polynomial")
    cases = {f"determinant {n} × {n}": determinant(n) for n in (4, 5, 6)}
    cases |= {
        f"resultant of degrees {m} and {n}": resultant(m, n) for m, n in [(3, 3), (4, 3), (4, 4), (5, 4)]
    }
    for name, (expression, symbols) in cases.items():
        circuit = cc.from_sympy(expression, symbols)
        optimised = cc.optimize(circuit)
        assert cc.equivalent(circuit, optimised)
        theirs = in_own_process(PEER_SECONDS, sympy_operations, expression, symbols)
        case = f"{name}, {circuit.stats().gates:,} gates"
        for measure, figure in zip(["as gates", "by count_ops"], theirs or [None]):
            harness.row(case, optimised.stats().gates, f"sympy.cse after horner, {measure}", figure, "ops")


def chain(gates: int, x: list[Any]) -> Any:
    """As deep as it is large."""
    value = x[0]
    for step in range(gates // 2):
        value = value * x[step % 31] + x[step % 29]
    return value


def irregular(gates: int, x: list[Any]) -> Any:
    """A quarter of the gates multiply, by an input, which keeps values small. No gate is dead."""
    rng, made, value = random.Random(0), list(x), x[0]
    for step in range(gates):
        if step % 4 == 3:
            value = value * rng.choice(x)
            made.append(value)
        else:
            other = made[-rng.randint(2, 32)] if rng.random() < 0.98 else rng.choice(made)
            value = value + other if rng.random() < 0.5 else other - value
    return value


def pipeline(shape: Callable[[int, list[Any]], Any], gates: int, budget: int) -> tuple[list[float], float]:
    """The seconds to trace, differentiate, optimise and run, and the peak memory in GB."""
    point = np.linspace(0.1, 0.3, 32)
    # Large enough to load the native scheduler, which would otherwise count against the smaller circuit.
    cc.compile(cc.value_and_grad(cc.trace(lambda x: shape(20_000, list(x)), x=(32,))))(point)
    times = [time.perf_counter()]
    circuit = cc.trace(lambda x: shape(gates, list(x)), x=(32,))
    times.append(time.perf_counter())
    circuit = cc.value_and_grad(circuit)
    times.append(time.perf_counter())
    circuit = cc.optimize(circuit, budget=budget)
    times.append(time.perf_counter())
    value, _ = cc.compile(circuit)(point)
    times.append(time.perf_counter())
    assert math.isclose(value, shape(gates, point.tolist()), rel_tol=1e-9)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return np.diff(times).tolist(), peak / 1e9


def recurrence_times() -> tuple[float, float, int, int]:
    def recurrence(x: Any, y: Any) -> Any:
        for _ in range(4000):
            x, y = y * 0.5 + 0.25, x * y * 0.5 + 0.125
        return x + y

    optimize, start = cc.optimize, time.perf_counter()
    circuit = cc.value_and_grad(cc.trace(recurrence, x=(), y=()))
    traced = time.perf_counter()
    result = optimize(circuit)
    return traced - start, time.perf_counter() - traced, circuit.stats().gates, result.stats().gates


def long_recurrence() -> None:
    tracing, optimising, before, after = np.min(
        [in_own_process(120, recurrence_times) for _ in range(3)], axis=0
    )
    harness.heading("Optimising the gradient of 4,000 steps of a recurrence")
    harness.row(
        f"{before:,.0f} gates to {after:,.0f}", optimising, "our tracing and differentiating", tracing
    )


def scaling() -> None:
    print("\n### From a Python function to a gradient, with the optimiser's local passes\n")
    print("| circuit | trace | differentiate | optimise | compile and run | total | growth | peak memory |")
    print("|---|---|---|---|---|---|---|---|")
    for shape in (irregular, chain):
        smaller = None
        for gates in (10**5, 10**6):
            # The default budget would give only the smaller circuit every pass, and flatter the growth.
            result = in_own_process(120, pipeline, shape, gates, 0)
            if result is None:
                print(f"| {shape.__name__}, {gates:,} gates | did not finish |")
                break
            stages, peak = result
            growth = f"{sum(stages) / smaller:.1f}×" if smaller else "–"
            seconds = " | ".join(f"{stage:.2f} s" for stage in [*stages, sum(stages)])
            print(f"| {shape.__name__}, {gates:,} gates | {seconds} | {growth} | {peak:.2f} GB |", flush=True)
            smaller = sum(stages)


if __name__ == "__main__":
    operation_counts()
    long_recurrence()
    scaling()
