"""Value and gradient of irregular circuits, against CasADi, heyoka, JAX, SymEngine and SymPy.

heyoka is on conda-forge. If it lives in another environment, set HEYOKA_PYTHON to that Python's path.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import harness
import numpy as np

RUNNER = Path(__file__).with_name("circuit_runners.py")
NAMES = {
    "casadi": "CasADi VM",
    "heyoka": "heyoka",
    "jax": "JAX",
    "symengine": "SymEngine",
    "lambdify": "SymPy lambdify",
}
# Each workload, with the peers to run on it and their time-outs in seconds.
CASES = {
    ("irregular", 1000): {"casadi": 20, "heyoka": 20, "jax": 90, "symengine": 30, "lambdify": 30},
    ("irregular", 10_000): {"casadi": 20, "heyoka": 60},
    ("irregular", 100_000): {"casadi": 30},
    ("irregular", 1_000_000): {"casadi": 90},
    ("permanent", 8): {"casadi": 20, "heyoka": 30},
    ("permanent", 12): {"casadi": 30},
}
Record = dict[str, Any] | None


def python_for(library: str) -> str | None:
    if library == "heyoka" and "HEYOKA_PYTHON" in os.environ:
        return os.environ["HEYOKA_PYTHON"]
    is_missing = library in NAMES and library != "lambdify" and importlib.util.find_spec(library) is None
    return None if is_missing else sys.executable


def measure(library: str, case: tuple[str, int], seconds: float, like: Record = None) -> Record:
    command = [str(python_for(library)), str(RUNNER), library, *map(str, case)]
    installed = os.environ["CIRCUITC_CACHE"]
    with harness.empty_cache():  # a copy, so that no run finds its circuit compiled by an earlier one
        shutil.copytree(installed, os.environ["CIRCUITC_CACHE"], dirs_exist_ok=True)
        try:
            finished = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
        except subprocess.TimeoutExpired:
            return None
    if finished.returncode:
        print(f"{library} failed on {case}: {finished.stderr.strip().splitlines()[-1:]}", file=sys.stderr)
        return None
    record = json.loads(finished.stdout)
    if like is not None:
        expected = np.array(like["sample"])
        np.testing.assert_allclose(record["sample"], expected, rtol=1e-7, atol=1e-9 * abs(expected).max())
    return record


def measure_in_turns(case: tuple[str, int], seconds: dict[str, float]) -> dict[str, Record]:
    """Each library's better figures from two rounds. The first is the one that the others must agree with."""
    best: dict[str, Record] = {}
    for library, limit in seconds.items():
        best[library] = measure(library, case, limit, next(iter(best.values()), None))
    for library, first in best.items():
        if first and (second := measure(library, case, seconds[library])):
            first.update({name: min(first[name], second[name]) for name in first if name != "sample"})
    return best


def compare(case: str, ours: Record, peer: str, theirs: Record, figure: str) -> None:
    assert ours is not None, f"circuitc did not finish {case}"
    scale, unit = (1, "s") if figure == "prepare" else (1e6, "µs")
    harness.row(case, ours[figure] * scale, NAMES[peer], theirs and theirs[figure] * scale, unit)


def main() -> None:
    for peer in NAMES:
        if python_for(peer) is None:
            print(f"{NAMES[peer]} is not installed, and is skipped.")
    results: dict[str, dict[str, Record]] = {}
    with harness.empty_cache():
        for gates in ("300", "30000"):  # builds what an installation builds once: interpreters, scheduler
            subprocess.check_output([sys.executable, RUNNER, "tape", "irregular", gates])
        harness.heading("Value and gradient in a batch, on the tape: time a point")
        for case, peers in CASES.items():
            name = f"{case[0]} {case[1]:,}"
            tiers = dict.fromkeys(["tape", "compiled"] if "heyoka" in peers else ["tape"], 120)
            installed = {peer: seconds for peer, seconds in peers.items() if python_for(peer)}
            own = results[name] = measure_in_turns(case, tiers | installed)
            for peer in installed:
                compare(name, own["tape"], peer, own[peer], "batch")
    for title, tier, peers, figure in (
        ("The same, compiled: time a point", "compiled", ("heyoka", "casadi"), "batch"),
        ("From a Python function to compiled code", "compiled", ("heyoka",), "prepare"),
        ("From a Python function to the first gradient, on the tape", "tape", ("casadi",), "prepare"),
        ("One point a call, on the tape", "tape", ("casadi",), "point"),
        ("One point a call, compiled", "compiled", ("casadi",), "point"),
    ):
        harness.heading(title)
        for name, own in results.items():
            for peer in peers:
                if peer in own and figure in (own.get(tier) or {}):
                    compare(name, own[tier], peer, own[peer], figure)


if __name__ == "__main__":
    main()
