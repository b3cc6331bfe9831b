"""Loops, roots, linear algebra, transforms and the choice of a tier. It needs casadi and galois."""

import time
import timeit
from collections.abc import Callable
from typing import Any

import harness  # isort: skip
import numpy as np
import scipy.fft

import circuitc as cc
from circuitc.dsl.loops import while_loop
from circuitc.dsl.roots import find_root

BABY_BEAR = 2013265921
GENERATOR = np.random.default_rng(0)


def microseconds(*functions: Callable[[], object]) -> list[float]:
    """The least processor time of a call of each, over runs of about 20 ms that take turns."""

    def measure(function: Callable[[], object]) -> Callable[[], float]:
        calls = max(int(0.02 / harness.best_time(function)), 1)
        return lambda: timeit.timeit(function, timer=time.process_time, number=calls) / calls * 1e6

    return harness.best_in_turns(*map(measure, functions), turns=9)


def compare(
    case: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object], per: int = 1
) -> None:
    own, other = microseconds(ours, theirs)
    harness.row(case, own / per, peer, other / per, "µs")


def van_der_pol() -> None:
    import casadi

    def residual(y: Any, x: Any, mu: Any) -> list[Any]:
        return [y[0] - x[0] - 0.1 * y[1], y[1] - x[1] - 0.1 * (mu * (1 - y[0] ** 2) * y[1] - y[0])]

    def energy(p: Any) -> Any:
        def step(x: Any, _: None) -> tuple[Any, None]:
            return find_root(lambda y: residual(y, x, p[2]), x), None

        return (cc.scan(step, p[:2], length=100)[0] ** 2).sum()

    circuit, point = cc.trace(energy, p=(3,)), np.array([2.0, 0.0, 1.5])
    gradient = cc.compile(cc.value_and_grad(circuit))
    y, known, p = casadi.SX.sym("y", 2), casadi.SX.sym("known", 3), casadi.MX.sym("p", 3)
    equations = casadi.Function("g", [y, known], [casadi.vertcat(*residual(y, known, known[2]))])
    for method in ("newton", "fast_newton"):
        solver, x = casadi.rootfinder("step", method, equations), p[:2]
        for _ in range(100):
            x = solver(x, casadi.vertcat(x, p[2]))
        value = casadi.dot(x, x)
        # A buffer spares CasADi the conversion of its arguments.
        buffer, run = casadi.Function("f", [p], [value, casadi.gradient(value, p)]).buffer()
        results = np.zeros(1), np.zeros(3)
        buffer.set_arg(0, memoryview(point))
        for position, result in enumerate(results):
            buffer.set_res(position, memoryview(result))
        compare("gradient, 100 implicit Euler steps", lambda: gradient(point), f"CasADi, {method}", run)
        np.testing.assert_allclose(gradient(point)[1], results[1], rtol=1e-9)
    theirs = np.array(casadi.Function("h", [p], [casadi.hessian(value, p)[0]])(point))
    gap = abs(cc.compile(cc.hessian(circuit))(point) - theirs).max() / abs(theirs).max()
    print(f"| its Hessian, relative difference | {gap:.1e} | CasADi | | |")


def early_end() -> None:
    def smoothed(steps: int) -> Any:
        def loop(x: Any) -> Any:
            return while_loop(lambda v: v[0] > 1, lambda v: v / 2 + np.sin(v) / 100, x, steps)

        return cc.compile(cc.trace(loop, x=(8,)), threads=1)

    long, short = smoothed(1000), smoothed(5)
    for case, x in (("one point", np.full(8, 20.0)), ("4,096 points", np.full((4096, 8), 20.0))):
        for _ in range(600):
            long(x[:8]), short(x[:8])
        compare(f"5 steps of 1,000, {case}", lambda x=x: long(x), "max_steps=5", lambda x=x: short(x))


def linear_system() -> None:
    a, b = GENERATOR.normal(size=(200, 200)), GENERATOR.normal(size=200)
    solve = cc.compile(cc.trace(np.linalg.solve, a=a.shape, b=b.shape))
    np.testing.assert_allclose(solve(a, b), np.linalg.solve(a, b), atol=1e-9)
    compare("solve, n = 200", lambda: solve(a, b), "NumPy", lambda: np.linalg.solve(a, b))


def tall_jacobian() -> None:
    times, p = np.linspace(0.1, 4, 4000), np.array([2.0, 0.5, 0.1])
    circuit = cc.trace(lambda p: p[0] * np.exp(-p[1] * times) + p[2], p=(3,))
    dense, sparse = cc.compile(cc.jacobian(circuit)), cc.compile(cc.sparse_jacobian(circuit).circuit)
    np.testing.assert_allclose(dense(p).ravel(), sparse(p))
    compare("dense Jacobian, 4,000 × 3", lambda: dense(p), "the sparse one's entries", lambda: sparse(p))


def call_overhead() -> None:
    circuit, x = cc.trace(lambda x: x * 2, x=(4,)), np.ones(4)
    tensor, tape = (cc.compile(circuit, tier=tier) for tier in ("tensor", "tape"))
    compare("x * 2 on the tensor tier", lambda: tensor(x), "the tape", lambda: tape(x))


def transforms() -> None:
    import galois

    x = GENERATOR.normal(size=(64, 4096))
    z = x + 1j * x[::-1]
    circuit = cc.trace(np.fft.fft, a=(4096,))
    fft = cc.compile(circuit, cc.rings.Complex128(), threads=1)
    np.testing.assert_allclose(fft(z), scipy.fft.fft(z), atol=1e-10)
    compare("complex FFT of 4,096, each of 64", lambda: fft(z), "SciPy", lambda: scipy.fft.fft(z), len(z))
    power = cc.compile(
        cc.trace(lambda x: (np.fft.rfft(x) * np.fft.rfft(x).conj()).real, x=(4096,)), threads=1
    )

    def power_in_scipy() -> np.ndarray:
        spectrum = scipy.fft.rfft(x)
        return (spectrum * spectrum.conj()).real

    compare("power spectrum of 4,096 reals", lambda: power(x), "SciPy", power_in_scipy, len(x))
    residues = GENERATOR.integers(BABY_BEAR, size=x.shape, dtype=np.uint64)
    ntt, elements = (
        cc.compile(circuit, cc.rings.PrimeField(BABY_BEAR), threads=1),
        galois.GF(BABY_BEAR)(residues),
    )
    np.testing.assert_array_equal(ntt(residues)[0], np.fft.fft(elements[0]).tolist())
    compare(
        "the same in BabyBear", lambda: ntt(residues), "galois", lambda: [*map(np.fft.fft, elements)], len(x)
    )


def lennard_jones(x: Any) -> Any:
    first, second = np.triu_indices(len(x), 1)
    inverse = ((x[first] - x[second]) ** 2).sum(1) ** -3
    return 4 * (inverse * inverse - inverse).sum()


def pendulum(x: Any) -> Any:
    return cc.scan(lambda s, _: (s + 0.01 * np.stack([s[1], -np.sin(s[0])]), None), x, length=200)[0].sum()


def irregular(x: Any) -> Any:
    values, generator = list(x), np.random.default_rng(1)
    for _ in range(1000):
        a, b = (values[-1 - n] for n in generator.integers(32, size=2))
        values.append((a * b if generator.random() < 0.25 else a + b) / 2)
    return sum(values[-32:])


def network(x: Any) -> Any:
    for weights in np.random.default_rng(2).normal(size=(3, 48, 48)) / 7:
        x = np.tanh(weights @ x)
    return x @ x


CIRCUITS: dict[str, tuple[Callable[[Any], Any], tuple[int, ...]]] = {
    "Lennard-Jones, 20 atoms": (lennard_jones, (20, 3)),
    "Rosenbrock": (lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(), (100,)),
    "a pendulum's 200 steps": (pendulum, (2,)),
    "an irregular graph": (irregular, (32,)),
    "a small network": (network, (48,)),
    "a determinant": (np.linalg.det, (4, 4)),
    "logsumexp": (cc.logsumexp, (150,)),
    "a polynomial": (lambda x: np.polyval(np.arange(60) / 60, x / 4).sum(), (8,)),
    "a stencil": (lambda x: (np.diff(x, 2, 0)[:, 1:-1] * np.diff(x, 2, 1)[1:-1]).sum(), (24, 24)),
    "sorting": (lambda x: np.sort(x) @ np.arange(16), (16,)),
}


def default_tier() -> None:
    for name, (function, shape) in CIRCUITS.items():
        circuit = cc.value_and_grad(cc.trace(lambda x, function=function: function(x), x=shape))
        x, tiers = GENERATOR.normal(size=shape), (None, "tape", "compiled", "tensor")
        runs = [cc.compile(circuit, tier=tier) for tier in tiers]
        for _ in range(1000):
            runs[0](x)
        default, *others = microseconds(*(lambda run=run, x=x: run(x) for run in runs))
        best = tiers[1 + int(np.argmin(others))]
        harness.row(
            f"default tier ({runs[0].tier}), gradient of {name}", default, f"{best}", min(others), "µs"
        )


def main() -> None:
    harness.heading("Loops, roots, linear algebra and tiers")
    for part in (
        van_der_pol,
        early_end,
        linear_system,
        tall_jacobian,
        call_overhead,
        transforms,
        default_tier,
    ):
        part()


if __name__ == "__main__":
    main()
