"""The package works when it is installed away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SKETCH = """
import circuitc as cc
from learners import query, small_learner
learner = small_learner()
found = cc.sketch(learner).predict(query, [3])  # the sketch holds this change, in float32
assert abs(found.after - learner.retrain(query, [3])) < 1e-6 * abs(found.change)
import circuitc.backends.cpu.program, circuitc.ir.node
print(cc.__file__, circuitc.ir.node.__file__, circuitc.backends.cpu.program.__file__)
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("route", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_copy_runs_a_sketch(route, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("circuitc", "ir", "backends"):
        shutil.copytree(
            ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if route == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "x"],
        ):
            run("git", *words, cwd=source)
        requirement = f"git+{source.as_uri()}"
    run(*pip, "install", *offline, "--target", site, requirement)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"circuitc", "bin"}
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), str(ROOT / "tests/support")])}
    files = run(sys.executable, "-c", SKETCH, cwd=tmp_path, env=environment).split()
    assert all(file.startswith(str(site)) for file in files)


def test_importing_loads_no_heavy_library():
    loaded = run(sys.executable, "-c", "import sys, circuitc.cli.main; print(*sys.modules)").split()
    assert not {
        "numba",
        "llvmlite",
        "scipy",
        "sympy",
        "networkx",
        "sklearn",
        "pandas",
        "flint",
        "torch",
        "jax",
    } & set(loaded)
