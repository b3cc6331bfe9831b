"""Memory comes back, a fork does not hang, and Ctrl-C stops a single long kernel."""

import gc
import os
import signal
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import circuitc as cc


def test_dropped_learners_give_their_memory_back():
    def use_one(seed):
        features = np.random.default_rng(seed).normal(size=(1000, 250))
        learner = cc.Learner(
            np.ones(250), lambda w, x: (w @ x) ** 2, features, cc.optim.SGD(1e-3), cc.Batches(50)
        )
        learner.retrain_many(lambda w: (features @ w).sum(), [[0]])

    use_one(0)
    tracemalloc.start()
    try:
        for seed in range(1, 9):
            use_one(seed)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2_000_000  # what one of the eight took


FORK = """
import os, threading, time
import circuitc as cc
from circuitc.backends.cpu import jit

compiling, machine_code = threading.Event(), jit.machine_code

def slowly(*arguments):
    compiling.set()
    time.sleep(0.5)
    return machine_code(*arguments)

def run(size):
    return cc.compile(cc.trace(lambda x: x.sum(), x=(size,)), tier="tensor")([1.0] * size)

jit.machine_code = slowly
threading.Thread(target=run, args=(3,)).start()
compiling.wait()
if os.fork() == 0:
    import signal
    signal.alarm(30)
    print(run(4), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_child_forked_during_a_compile_can_compile(tmp_path):
    environment = {**os.environ, "CIRCUITC_CACHE": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", FORK], capture_output=True, text=True, env=environment)
    assert result.stdout.strip() == "4.0", result.stderr


@pytest.mark.parametrize(
    "kernel",
    [lambda x: (x[:, None] * x).sum(), lambda x: cc.broadcast_to(x, (x.size, x.size)).max(1)],
    ids=["terms", "results"],
)
def test_ctrl_c_stops_one_long_kernel(kernel):
    size = 4_000_000  # it would run for hours, and so past the time limit of a test
    run = cc.compile(cc.trace(kernel, x=(size,)), tier="tensor")
    assert run.source
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run(np.ones(size))


def test_cached_code_that_calls_back_runs_in_a_new_process():
    program = (
        "import circuitc as cc\n"
        "for tier in ('tape', 'compiled', 'tensor'):\n"
        "    low, high = cc.compile(cc.trace(cc.exp, x=()), cc.rings.Interval(), tier=tier)([0.0, 1.0])\n"
        "    assert 0.99 < low <= 1 and 2.718 < high < 2.72"
    )
    for _ in range(2):
        subprocess.run([sys.executable, "-c", program], check=True)


INTERRUPTED = """
import gc
from unittest import mock
from circuitc.backends.cpu import jit

def interrupt():
    try:
        with mock.patch.object(jit, "_machine", side_effect=KeyboardInterrupt):
            jit.machine_code("define i64 @f() { ret i64 1 }")
    except KeyboardInterrupt as error:
        kept = error  # its traceback holds this frame, so only the collector frees them

interrupt()
gc.collect()
"""


def test_ctrl_c_in_a_compile_does_not_crash_later():
    subprocess.run([sys.executable, "-c", INTERRUPTED], check=True)
