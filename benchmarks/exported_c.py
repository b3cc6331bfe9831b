"""Exported C against CasADi's generated C: value and gradient at one point, built with the same flags."""

import harness  # isort: skip

import ctypes
import subprocess
import tempfile
from pathlib import Path

import casadi
import numpy as np
import workloads

import circuitc as cc

FLAGS = ["-O2", "-march=native"]
CALLS = 100

# The loop is in a file of its own, so that the compiler cannot see that each call does the same.
OURS = """
int circuit_evaluate(const double *, double *, double *, void *);
void repeat(const double *x, double *out, void *work, long calls) {
    while (calls--) circuit_evaluate(x, out, out + 1, work);
}"""
THEIRS = """
int f(const double **, double **, long long *, double *, int);
void repeat(const double *x, double *out, void *work, long calls) {
    while (calls--) f(&x, &out, 0, work, 0);
}"""


def built(source: str, caller: str, folder: Path) -> tuple[ctypes.CDLL, float]:
    """The library, and the seconds that gcc took."""
    folder.mkdir()
    (folder / "circuit.c").write_text(source)
    (folder / "caller.c").write_text(caller)
    command = ["gcc", *FLAGS, "-shared", "-fPIC", "circuit.c", "caller.c", "-o", "circuit.so", "-lm"]
    seconds = harness.timed(lambda: subprocess.run(command, cwd=folder, check=True))
    return ctypes.CDLL(str(folder / "circuit.so")), seconds


def casadi_source(workload: workloads.Workload) -> str:
    x = casadi.SX.sym("x", workload.inputs)
    value = workload.function(casadi.vertsplit(x))
    results = casadi.densify(casadi.vertcat(value, casadi.gradient(value, x)))
    generator = casadi.CodeGenerator("f")
    generator.add(casadi.Function("f", [x], [casadi.cse(results)]))
    return generator.dump()


def main() -> None:
    workload = workloads.irregular(10**4)
    circuit = cc.value_and_grad(cc.trace(lambda x: workload.function(x), x=(workload.inputs,)))
    point = np.random.default_rng(0).uniform(*workload.range, workload.inputs)
    results, work = np.empty((2, workload.inputs + 1)), np.empty(10**6)
    with tempfile.TemporaryDirectory() as folder:
        ours, our_build = built(cc.export(circuit, "c"), OURS, Path(folder, "ours"))
        theirs, their_build = built(casadi_source(workload), THEIRS, Path(folder, "theirs"))

    def microseconds(library: ctypes.CDLL, out: np.ndarray) -> float:
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (point, out, work)]
        return harness.timed(lambda: library.repeat(*pointers, ctypes.c_long(CALLS))) / CALLS * 1e6

    times = harness.best_in_turns(
        lambda: microseconds(ours, results[0]), lambda: microseconds(theirs, results[1]), turns=500
    )
    np.testing.assert_allclose(*results, rtol=1e-9)
    harness.heading(f"Exported C, 10⁴ gates, gcc {' '.join(FLAGS)}")
    harness.row("value and gradient at one point", times[0], "CasADi's C", times[1], "µs")
    harness.row("gcc's time to compile it", our_build, "CasADi's C", their_build)


if __name__ == "__main__":
    main()
