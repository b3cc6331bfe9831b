"""Import and compile times, each in a new process."""

import harness  # isort: skip

import subprocess
import sys
from pathlib import Path

SETUP = """
import time, numpy as np, trainings
names = (trainings.all_names() * 20)[:{steps}]
"""
OURS = """
import circuitc as cc, circuitc.deletion.api, llvmlite.binding
from circuitc.models import microgpt
from circuitc.backends.lanes import Mode
start = time.perf_counter()
learner = microgpt.learner(names)
made = time.perf_counter()
for mode in {modes}:
    learner.training.driver.prepare(mode)
print(time.perf_counter() - {since})
"""
JAX = """
import functools, jax, jax_models
from circuitc.models import microgpt
learner = microgpt.learner(names)
params = learner.training.layout.tree(learner.training.course.state)
vocabulary = learner.training.layout.context["vocabulary"]
training = jax_models.microgpt(params, *microgpt.encode(names, vocabulary, 16))
jax.jit(lambda x: x + 1)(1.0)
start = time.perf_counter()
jax.jit(functools.partial(jax_models.nested_jvp, training)).lower(np.zeros(len(names))).compile()
print(time.perf_counter() - start)
"""
# One kernel, a product of complex series, sent through Numba's front end and written as LLVM directly.
KERNEL = """
import numba, circuitc as cc
from circuitc.backends.cpu.program import Program
lines = ["def kernel(a, b, out):", " for i in range(len(out)):"]
lines += [f"  a{k} = a[i, {k}]; b{k} = b[i, {k}]" for k in range(8)]
for r in range(0, 8, 2):
    pairs = [(i, r - i) for i in range(0, r + 1, 2)]
    lines.append(f"  out[i, {r}] = " + " + ".join(f"a{i} * b{j} - a{i + 1} * b{j + 1}" for i, j in pairs))
    lines.append(f"  out[i, {r + 1}] = " + " + ".join(f"a{i} * b{j + 1} + a{i + 1} * b{j}" for i, j in pairs))
exec("\\n".join(lines))
numba.njit("f8(f8)")(lambda x: x + 1)
Program(cc.trace(lambda x: x + 1, x=()), cc.rings.Float64())
start = time.perf_counter()
if THROUGH_NUMBA:
    numba.njit("void(f8[:, ::1], f8[:, ::1], f8[:, ::1])", fastmath={"contract"})(kernel)
else:
    Program(cc.trace(lambda a, b: a * b, a=(1000,), b=(1000,)), cc.rings.Series(3, cc.rings.Complex128()))
print(time.perf_counter() - start)
"""
WHOLE_SKETCH = "[None, Mode(3, True), Mode(0)]"


def reported(code: str, steps: int = 1000) -> float:
    command = [sys.executable, "-c", SETUP.format(steps=steps) + code]
    return float(subprocess.check_output(command, cwd=Path(__file__).parent))


def cold(code: str, steps: int = 1000) -> float:
    times = []
    for _ in range(3):
        with harness.empty_cache():
            times.append(reported(code, steps))
    return min(times)


def process_seconds(*words: str) -> float:
    return harness.best_time(
        lambda: subprocess.run([sys.executable, *words], check=True, capture_output=True), 5
    )


def main() -> None:
    harness.heading("Starting and compiling")
    whole, theirs = OURS.format(modes=WHOLE_SKETCH, since="start"), min(reported(JAX) for _ in range(2))
    first = cold(whole)
    harness.row(
        "cold: trace and compile the degree-3 training",
        cold(OURS.format(modes="[Mode(3, True)]", since="start")),
        "JAX, nested jvp",
        theirs,
    )
    harness.row("cold: that, plain training and calibration", first, "JAX, nested jvp", theirs)
    with harness.empty_cache():
        harness.row("the same with a warm cache", min(reported(whole) for _ in range(4)), "cold", first)
    compiling = OURS.format(modes=WHOLE_SKETCH, since="made")
    harness.row("cold compile for 100,000 steps", cold(compiling, 100_000), "100 steps", cold(compiling, 100))
    direct, through_numba = (cold(f"THROUGH_NUMBA = {flag}{KERNEL}") for flag in (False, True))
    harness.row("compile one kernel, written as LLVM", direct, "through Numba's front end", through_numba)
    numba = process_seconds("-c", "import numba")
    harness.row("import circuitc", process_seconds("-c", "import circuitc"), "import numba", numba)
    harness.row("circuitc --help", process_seconds("-m", "circuitc", "--help"), "import numba", numba)


if __name__ == "__main__":
    main()
