"""Run the benchmarks, or those named, and print Markdown tables: each figure's median, with its range."""

import argparse
import importlib.metadata
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import medians

from circuitc.backends.cpu.host import host

SCRIPTS = [
    "sketch",
    "startup",
    "sketch_scaling",
    "sketch_costs",
    "accuracy",
    "groups",
    "flips",
    "few_passes",
    "attribution",
    "removal",
    "removal_tasks",
    "authoring",
    "finetune",
    "planted_facts",
    "import_check",
    "influence_memory",
    "accelerator",
    "store",
    "store_accuracy",
    "circuits",
    "targets",
    "exported_c",
    "fields",
    "poseidon2",
    "proofs",
    "sparse",
    "long_series",
    "optimizer",
    "polynomial",
    "torch_training",
    "real_influence",
]
PACKAGES = [
    "numpy",
    "numba",
    "llvmlite",
    "jax",
    "torch",
    "scikit-learn",
    "casadi",
    "symengine",
    "sympy",
    "python-flint",
    "galois",
]


def processor() -> str:
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    name = next(
        (line.partition(":")[2].strip() for line in lines if line.startswith("model name")),
        platform.processor(),
    )
    return f"{name} ({host().cpu}, {8 * host().vector_bytes}-bit vectors)"


def versions() -> str:
    compiler = subprocess.run("g++ -dumpfullversion", shell=True, capture_output=True, text=True)
    installed = {package.name: package.version for package in importlib.metadata.distributions()}
    packages = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return f"Python {platform.python_version()}, g++ {compiler.stdout.strip() or 'missing'}, {packages}"


def run_once(name: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    """In its own process and from an empty cache, so that no run gains from the one before."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, str(Path(__file__).with_name(f"{name}.py")), *arguments]
        environment = {**os.environ, "CIRCUITC_CACHE": cache}
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "scripts", nargs="*", default=SCRIPTS, help="a name; quote it together with any arguments of its own"
    )
    parser.add_argument("--runs", type=int, default=3, help="runs of each script (default: 3)")
    options = parser.parse_args()
    chosen = [shlex.split(script) for script in options.scripts]
    if unknown := sorted({name for name, *_ in chosen} - set(SCRIPTS)):
        parser.error(f"no benchmark is called {unknown}; choose from {SCRIPTS}")
    print(f"{processor()}\n{versions()}\nRuns of each script: {options.runs}", flush=True)
    failed = False
    for script in chosen:
        runs = [run_once(*script) for _ in range(options.runs)]
        print(medians.joined([run.stdout for run in runs]), flush=True)
        failed |= any(run.returncode for run in runs)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
