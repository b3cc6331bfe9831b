import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_exported_series_predicts_the_retraining(tmp_path, compiled):
    script = Path(__file__).parents[2] / "examples" / "whole_way.py"
    command = [sys.executable, script, "--tiny", "--degree", "1", "--directions", "40"]
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "0" if compiled else "1"}
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    others = re.findall(r"^\S.* ([\d,]+)$", printed, re.MULTILINE)[:3]
    assert others[0] != "0" and others[1:] == ["0", "0"]
    rows = re.findall(r"(\d\.\d{6}) ± \S+ +(\S+)$", printed, re.MULTILINE)
    (constant, before), (predicted, retrained) = (map(float, row) for row in rows[:2])
    assert constant == before
    assert abs(predicted - retrained) < abs(before - retrained) / 2
    assert "import circuitc" not in (tmp_path / "microgpt_series.py").read_text()
