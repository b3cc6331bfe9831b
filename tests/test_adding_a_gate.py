"""The two changes that docs/architecture.md shows are all that a new gate needs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
USES = """
import numpy as np, circuitc as cc
f = cc.trace(cc.nn.gudermannian, x=())
value, slope = 2 * np.arctan(np.tanh(1)), 1 / np.cosh(2)
for tier in ("interpreter", "tape", "tensor", "numba"):
    assert np.allclose(cc.compile(cc.value_and_grad(f), tier=tier)(2), [value, slope])
for degree in (2, 12):
    terms = cc.compile(f, cc.rings.Series(degree))([2, 1] + [0] * (degree - 1))
    assert np.allclose(terms[:3], [value, slope, -slope * np.tanh(2) / 2])
assert np.allclose(cc.compile(f, cc.rings.Interval())([0, 2]), [0, value])
assert np.isclose(cc.compile(cc.polynomialize(f, ranges={"x": (1, 3)}).circuit)(2), value)
assert cc.parse(str(f)) == f and np.isclose(float(f.to_sympy().subs("x", 2)), value)
"""


@pytest.mark.slow
def test_a_gate_takes_two_files(tmp_path):
    for name in ("circuitc", "ir", "backends"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    record, function = re.findall(
        r"^```text\n(.*?)^```", (ROOT / "docs/architecture.md").read_text(), re.S | re.M
    )
    gates, layers = tmp_path / "ir/gates/transcendental.py", tmp_path / "circuitc/nn.py"
    gates.write_text(gates.read_text().replace("GATES = (\n", "GATES = (\n" + record))
    layers.write_text(layers.read_text() + function)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", USES], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
