"""microgpt on 1,000 names against hand-written C++, and two wider models against JAX's `jet`.

With the argument `more`, the comparisons that take longer: nested `jax.jvp`, microgpt in JAX, and AVX2.
"""

import harness  # isort: skip

import ctypes
import functools
import itertools
import os
import subprocess
import sys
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
JAX_METHODS = {"nested jax.jvp": jax_models.nested_jvp, "jax.experimental.jet": jax_models.taylor_mode}

# JAX's compiling is not timed, and would take most of each run.
jax.config.update("jax_compilation_cache_dir", str(Path.home() / ".cache" / "circuitc-benchmarks"))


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


def in_turns(*functions: Callable[[], object], turns: int = 5) -> list[float]:
    """Each one's best seconds, after a call that compiles it."""
    for function in functions:
        function()
    return harness.best_in_turns(*(functools.partial(harness.timed, own) for own in functions), turns=turns)


def against_baseline(case: str, degree: int, turns: int, cpu: str = "native") -> float:
    learner, mode = microgpt.learner(NAMES, WEIGHTS), Mode(degree, is_complex=True)
    trained = np.concatenate([array.ravel() for array in learner.training.trained])
    one_part = functools.partial(learner.training.driver.part, mode, DIRECTIONS)
    found = measure_parts(learner.measurement(QUERY), learner.training.layout, mode, [one_part()], trained)
    with tempfile.TemporaryDirectory() as folder:
        baseline = baseline_run(folder, degree, DIRECTIONS, cpu)
        ours, theirs = harness.best_in_turns(lambda: harness.timed(one_part) / PART, baseline, turns=turns)
        expected = np.fromfile(Path(folder, "out"), np.complex128).reshape(PART, degree + 1)
    np.testing.assert_allclose(found[..., 0], expected[:, 1:], atol=1e-11)
    harness.row(case, ours, "C++ baseline", theirs)
    return ours


def sketch_overhead() -> None:
    """All of a new learner's sketch but the runs that it keeps, of directions and without random sets."""
    design = cc.plan_sketch(microgpt.learner(NAMES, WEIGHTS), directions=PART).design
    driver, masks = microgpt.learner(NAMES, WEIGHTS).training.driver, np.eye(PART, len(NAMES))
    learners = [microgpt.learner(NAMES, WEIGHTS) for _ in range(5)]
    whole, directions, retrainings = in_turns(
        lambda: cc.sketch(learners.pop(), directions=PART, workers=1, progress=False),
        lambda: driver.part(Mode(3, is_complex=True), DIRECTIONS),
        lambda: driver.part(Mode(0), masks),
        turns=4,
    )
    overhead = whole - directions - design.calibrations / PART * retrainings
    harness.row(
        "what a sketch spends beside the runs that it keeps", overhead, "one direction", directions / PART
    )


def influence_and_retraining() -> None:
    """A learner keeps its last forward run, so the point moves a little to have each call make its own."""
    learner, points = microgpt.learner(NAMES, WEIGHTS), itertools.count(1e-12, 1e-12)
    retraining, unchecked, further, checked = in_turns(
        lambda: learner.retrain(QUERY),
        lambda: learner.influence(QUERY, at=next(points), check=False),
        functools.partial(microgpt.learner(NAMES, WEIGHTS).influence, QUERY),
        lambda: learner.influence(QUERY, at=next(points)),
        turns=15,
    )
    harness.row("influence, forwards and back", unchecked, "one retraining", retraining)
    harness.row("the same, with its check by eight retrainings", checked, "one retraining", retraining)
    harness.row("influence on a further query", further, "one retraining", retraining)
    with tempfile.TemporaryDirectory() as folder:
        baseline = baseline_run(folder, 0, np.zeros((4, len(NAMES))), "native")
        harness.row("plain retraining", retraining, "C++ baseline", min(baseline() for _ in range(5)))


def jitted(function: Callable[..., Any], argument: np.ndarray) -> Callable[[], Any]:
    compiled = jax.jit(function)
    return lambda: jax.block_until_ready(compiled(argument))


def initial_parameters(learner: cc.Learner) -> Any:
    return learner.training.layout.tree(learner.training.course.state)


def against_jax(case: str, learner: cc.Learner, training: jax_models.Training, peer: str) -> None:
    """Real directions at degree 3. JAX gets the better of one direction and eight under vmap."""
    directions, layout = trainings.unit_directions(PART, len(learner.ids)).real, learner.training.layout
    method = functools.partial(JAX_METHODS[peer], training)
    part = functools.partial(learner.training.driver.part, Mode(3), directions)
    one, eight = jitted(method, directions[0]), jitted(jax.vmap(method), directions)
    expected = jax.tree.leaves(layout.tree(layout.split(part()[:, 2, 0])))
    for theirs, own in zip(jax.tree.leaves(one()[2]), expected):
        np.testing.assert_allclose(theirs / 6, own, atol=1e-10)
    ours, alone, mapped = in_turns(part, one, eight, turns=2)
    way = "the better of one and a vmap of 8"
    harness.row(f"{case}: a real direction", ours / PART, f"{peer}, {way}", min(alone, mapped / PART))


def wider_models(peer: str) -> None:
    names = NAMES[:128]
    wide = microgpt.learner(names, layers=2, width=64, batches=cc.Batches(8))
    training = jax_models.microgpt(initial_parameters(wide), *microgpt.encode(names, LETTERS, 16), batch=8)
    against_jax("transformer, 2 layers of width 64, 16 batches of 8", wide, training, peer)
    features, targets = np.random.default_rng(2).normal(size=(512, 784)), np.arange(512) % 10
    perceptron = mlp.learner(features, targets, [128], optimizer=cc.optim.SGD(0.01), batches=cc.Batches(32))
    training = jax_models.mlp(initial_parameters(perceptron), features, targets, 32, 0.01)
    against_jax("MLP of 101,770 parameters, 16 batches of 32", perceptron, training, peer)


def microgpt_in_jax() -> None:
    learner, zeros = microgpt.learner(NAMES, WEIGHTS), np.zeros(len(NAMES))
    training = jax_models.microgpt(initial_parameters(learner), *microgpt.encode(NAMES, LETTERS, 16))
    for peer in JAX_METHODS:
        against_jax("microgpt", learner, training, peer)
    (tokens, lengths), points = microgpt.encode(["max"], LETTERS, 4), itertools.count(1e-12, 1e-12)

    def measured(downweights: jax.Array) -> jax.Array:
        return jax_models.microgpt_loss(training(downweights), tokens[0], lengths[0])

    ours, theirs = in_turns(lambda: learner.retrain(QUERY), jitted(measured, zeros))
    harness.row("plain retraining", ours, "JAX's jitted scan", theirs)
    gradient = jitted(jax.grad(measured), zeros)
    np.testing.assert_allclose(learner.influence(QUERY), gradient(), atol=1e-10)
    ours, theirs = in_turns(lambda: learner.influence(QUERY, at=next(points), check=False), gradient)
    harness.row("influence, forwards and back", ours, "jax.grad through training", theirs)


def peak_fmas() -> float:
    """Vector fused multiply-adds a second, from twelve independent chains."""
    module, turns, lanes = Module(), 10**7, host().vector_bytes // 8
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


def more() -> None:
    harness.heading("Sketching and retraining: more peers")
    if host().vector_bytes == 64:
        os.environ["CIRCUITC_CPU"] = "x86-64-v3"
        against_baseline("microgpt, a complex direction at degree 3, both held to AVX2", 3, 3, "x86-64-v3")
        del os.environ["CIRCUITC_CPU"]
    microgpt_in_jax()
    wider_models("nested jax.jvp")


def main() -> None:
    harness.heading("Sketching and retraining")
    complex_seconds = against_baseline("microgpt, a complex direction at degree 3", 3, turns=7)
    against_baseline("microgpt, a complex direction at degree 6", 6, turns=2)
    sketch_overhead()
    influence_and_retraining()
    wider_models("jax.experimental.jet")

    # Products of two series in the matrix products, attention and Adam; each is 24 vector FMAs.
    lengths = microgpt.encode(NAMES, LETTERS, 16)[1]
    fmas = 24 * (3 * 3504 * lengths + 6 * 16 * lengths * (lengths + 1) // 2 + 3 * 4192).sum()
    rate, peak = fmas / (complex_seconds * host().vector_bytes / 8), peak_fmas()
    print(f"\nAt degree 3, {fmas:.3g} vector FMAs run at {rate / peak:.0%} of the peak, {peak:.3g}/s.")


if __name__ == "__main__":
    more() if sys.argv[1:] == ["more"] else main()
