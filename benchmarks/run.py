"""Run the benchmarks, or those named, each in its own process, and print Markdown tables."""

import importlib.metadata
import platform
import subprocess
import sys
from pathlib import Path

from circuitc.backends.cpu.host import host

SCRIPTS = [
    "sketch",
    "startup",
    "sketch_scaling",
    "sketch_costs",
    "accuracy",
    "groups",
    "flips",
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


def main() -> int:
    chosen = sys.argv[1:] or SCRIPTS
    if unknown := sorted(set(chosen) - set(SCRIPTS)):
        sys.exit(f"no benchmark is called {unknown}; choose from {SCRIPTS}")
    compiler = subprocess.run(
        "g++ -dumpfullversion", shell=True, capture_output=True, text=True
    ).stdout.strip()
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES)
    print(
        f"{processor()}\nPython {platform.python_version()}, g++ {compiler or 'missing'}, {versions}",
        flush=True,
    )
    codes = [
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")]).returncode for name in chosen
    ]
    return int(any(codes))


if __name__ == "__main__":
    sys.exit(main())
