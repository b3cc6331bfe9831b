"""microgpt on 1,000 names against hand-written C++ and JAX, and two wider models against JAX."""

import harness  # isort: skip

import ctypes
import functools
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax_models
import numpy as np
import trainings

import circuitc as cc
from circuitc.backends.cpu import jit
from circuitc.backends.cpu.builder import LLVMBuilder, Module
from circuitc.backends.cpu.host import host
from circuitc.backends.lanes import PART, Mode
from circuitc.models import microgpt, mlp
from circuitc.training.measuring import measure_parts

NAMES, WEIGHTS = trainings.all_names()[:1000], trainings.microgpt_weights()
DIRECTIONS = trainings.unit_directions(PART, len(NAMES))
QUERY = microgpt.loss_on("max")
LETTERS = "abcdefghijklmnopqrstuvwxyz"


def baseline_run(folder: str, degree: int, directions: np.ndarray, cpu: str) -> Callable[[], float]:
    """Builds the C++ program. A run gives its seconds a direction, and writes the series to `out`."""
    files = [Path(folder, name) for name in ("init", "train", "directions", "queries", "out")]
    WEIGHTS.tofile(files[0])
    files[1].write_text("\n".join(NAMES))
    directions.astype(np.complex128).tofile(files[2])
    files[3].write_text("max")
    program, source = Path(folder, "baseline"), Path(__file__).with_name("microgpt_series.cpp")
    flags = ["-O3", f"-march={cpu}", "-ffp-contract=fast", f"-DS={degree}"]
    subprocess.run(["g++", *flags, source, "-o", program], check=True)
    return lambda: float(subprocess.check_output([program, *files]).split()[0])


def steady_time(function: Callable[[], object]) -> float:
    """The best of as many runs as take about three seconds, and of at least two."""
    return harness.best_time(function, max(2, min(200, int(3 / harness.timed(function)))))


def direction_seconds(learner: cc.Learner, mode: Mode, directions: np.ndarray) -> float:
    return steady_time(lambda: learner.training.driver.part(mode, directions)) / PART


def against_baseline(case: str, degree: int, cpu: str = "native") -> float:
    learner, mode = microgpt.learner(NAMES, WEIGHTS), Mode(degree, is_complex=True)
    trained = np.concatenate([array.ravel() for array in learner.training.trained])
    one_part = functools.partial(learner.training.driver.part, mode, DIRECTIONS)
    found = measure_parts(learner.measurement(QUERY), learner.training.layout, mode, [one_part()], trained)
    with tempfile.TemporaryDirectory() as folder:
        baseline = baseline_run(folder, degree, DIRECTIONS, cpu)
        ours, theirs = harness.best_in_turns(lambda: harness.timed(one_part) / PART, baseline, turns=7)
        expected = np.fromfile(Path(folder, "out"), np.complex128).reshape(PART, degree + 1)
    np.testing.assert_allclose(found[..., 0], expected[:, 1:], atol=1e-11)
    harness.row(case, ours, "C++ baseline", theirs)
    return ours


def jax_seconds(function: Callable[..., Any], argument: np.ndarray) -> tuple[float, Any]:
    compiled = jax.jit(function)
    result = jax.block_until_ready(compiled(argument))
    first = harness.timed(lambda: jax.block_until_ready(compiled(argument)))
    return first if first > 5 else steady_time(lambda: jax.block_until_ready(compiled(argument))), result


def initial_parameters(learner: cc.Learner) -> Any:
    return learner.training.layout.tree(learner.training.course.state)


def against_jax(case: str, learner: cc.Learner, training: jax_models.Training) -> float:
    """Real directions at degree 3. JAX gets the better of one direction and eight under vmap."""
    directions = trainings.unit_directions(PART, len(learner.ids)).real
    ours, third_order = (
        direction_seconds(learner, Mode(3), directions),
        learner.training.driver.part(Mode(3), directions)[:, 2, 0],
    )
    expected = jax.tree.leaves(learner.training.layout.tree(learner.training.layout.split(third_order)))
    times = []
    for peer, method in (
        ("nested jax.jvp", jax_models.nested_jvp),
        ("jax.experimental.jet", jax_models.taylor_mode),
    ):
        alone, derivatives = jax_seconds(functools.partial(method, training), directions[0])
        for theirs, own in zip(jax.tree.leaves(derivatives[2]), expected):
            np.testing.assert_allclose(theirs / 6, own, atol=1e-10)
        mapped, _ = jax_seconds(jax.vmap(functools.partial(method, training)), directions)
        times.append(min(alone, mapped / PART))
        harness.row(
            case, ours, f"{peer} ({'one at a time' if times[-1] == alone else 'vmap of 8'})", times[-1]
        )
    return times[0]


def peak_fmas() -> float:
    """Vector fused multiply-adds a second, from twelve independent chains."""
    module, turns, lanes = Module(), 10**8, host().vector_bytes // 8
    builder = LLVMBuilder(module)
    pointer = builder.parameter("ptr")
    factor, *start = (
        builder.load(builder.offset(pointer, "double", lanes * i), "double", lanes) for i in range(13)
    )
    with builder.loop(0, turns, 1, start) as loop:
        loop.values = [builder.intrinsic("fmuladd", factor, factor, value) for value in loop.values]
    for position, value in enumerate(loop.values):
        builder.store(value, builder.offset(pointer, "double", lanes * position))
    module.define("chains", builder, export=True)
    library, memory = jit.load(None, lambda: (str(module), {})), np.zeros(13 * lanes)
    chains = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(library.address("chains"))
    return 12 * turns / harness.best_time(lambda: chains(None, memory.ctypes.data), 40)


def main() -> None:
    harness.heading("Sketching and retraining")
    complex_seconds = against_baseline("microgpt, a complex direction at degree 3", 3)
    against_baseline("microgpt, a complex direction at degree 6", 6)
    if host().vector_bytes == 64:
        os.environ["CIRCUITC_CPU"] = "x86-64-v3"
        against_baseline("degree 3, both held to AVX2", 3, "x86-64-v3")
        del os.environ["CIRCUITC_CPU"]

    learner = microgpt.learner(NAMES, WEIGHTS)
    training = jax_models.microgpt(initial_parameters(learner), *microgpt.encode(NAMES, LETTERS, 16))
    nested = against_jax("microgpt, a real direction at degree 3", learner, training)
    harness.row(
        "microgpt, a complex direction at degree 3", complex_seconds, "nested jax.jvp, a real one", nested
    )

    retraining, zeros = steady_time(lambda: learner.retrain(QUERY)), np.zeros(len(NAMES))
    with tempfile.TemporaryDirectory() as folder:
        baseline = baseline_run(folder, 0, np.zeros((4, len(NAMES))), "native")
        harness.row("plain retraining", retraining, "C++ baseline", min(baseline() for _ in range(5)))
    tokens, lengths = microgpt.encode(["max"], LETTERS, 4)

    def measured(downweights: jax.Array) -> jax.Array:
        return jax_models.microgpt_loss(training(downweights), tokens[0], lengths[0])

    harness.row("plain retraining", retraining, "JAX's jitted scan", jax_seconds(measured, zeros)[0])
    influence = steady_time(lambda: learner.influence(QUERY))
    theirs, gradient = jax_seconds(jax.grad(measured), zeros)
    np.testing.assert_allclose(learner.influence(QUERY), gradient, atol=1e-10)
    harness.row("influence", influence, "jax.grad through training", theirs)

    names = NAMES[:128]
    wide = microgpt.learner(names, layers=2, width=64, batches=cc.Batches(8))
    training = jax_models.microgpt(initial_parameters(wide), *microgpt.encode(names, LETTERS, 16), batch=8)
    against_jax("transformer, 2 layers of width 64, 16 batches of 8", wide, training)
    features, targets = np.random.default_rng(2).normal(size=(512, 784)), np.arange(512) % 10
    perceptron = mlp.learner(features, targets, [128], optimizer=cc.optim.SGD(0.01), batches=cc.Batches(32))
    training = jax_models.mlp(initial_parameters(perceptron), features, targets, 32, 0.01)
    against_jax("MLP of 101,770 parameters, 16 batches of 32", perceptron, training)

    # Products of two series in the matrix products, attention and Adam; each is 24 vector FMAs.
    lengths = microgpt.encode(NAMES, LETTERS, 16)[1]
    fmas = 24 * (3 * 3504 * lengths + 6 * 16 * lengths * (lengths + 1) // 2 + 3 * 4192).sum()
    rate, peak = fmas / (complex_seconds * host().vector_bytes / 8), peak_fmas()
    print(f"\nAt degree 3, {fmas:.3g} vector FMAs run at {rate / peak:.0%} of the peak, {peak:.3g}/s.")


if __name__ == "__main__":
    main()
