"""The Python blocks of the docs run, and so do the examples about sketches."""

import math
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(script, *arguments, folder):
    result = subprocess.run([sys.executable, script, *arguments], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(python_blocks(page)))
    run(tmp_path / "page.py", folder=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_demo_predicts_the_retraining(tmp_path):
    output = run(ROOT / "examples/demo.py", "--names", "250", folder=tmp_path)
    before = float(re.search(r"is (\d\.\d{4})\. Had", output)[1])
    found = re.findall(r"(\d\.\d{4}) +(\S+) to (\S+) +(\d\.\d{4})$", output, re.MULTILINE)
    rows = [tuple(map(float, row)) for row in found]
    assert len(rows) == 5 and sum(low < high for _, low, high, _ in rows) >= 2
    for predicted, low, high, retrained in rows:
        assert -math.inf < low <= retrained <= high < math.inf
        assert abs(predicted - retrained) < abs(retrained - before) / 2  # which predicting no change fails


def test_digits_sketch(tmp_path):
    output = run(ROOT / "examples/digits_sketch.py", "--quick", folder=tmp_path)
    assert min(map(float, re.findall(r"LDS ([\d.]+),", output))) > 0.95


def test_flipped_labels_are_found(tmp_path):
    assert int(run(ROOT / "examples/flipped_labels.py", folder=tmp_path).split()[0]) >= 45


def test_sketch_experiments_draw(tmp_path):
    run(ROOT / "examples/sketch_experiments.py", "--quick", folder=tmp_path)
    assert (tmp_path / "sketch_experiments.png").read_bytes().startswith(b"\x89PNG")


def test_the_picture_of_the_readme_is_drawn(tmp_path):
    output = run(ROOT / "examples/predicted_against_retrained.py", "--names", "40", folder=tmp_path)
    assert min(map(float, re.findall(r"LDS ([\d.]+),", output))) > 0.9
    assert (tmp_path / "prediction.png").read_bytes().startswith(b"\x89PNG")


def test_the_sketch_commands_of_the_docs(tmp_path):
    (tmp_path / "names.txt").write_text("Maxine\nMax\nAnna\nHanna\nFelix\nAlex\n")
    commands = re.findall(r"^circuitc (sketch .*)$", (ROOT / "docs/deletion.md").read_text(), re.MULTILINE)
    assert len(commands) >= 5
    for command in commands:
        assert run("-m", "circuitc", *command.split(), folder=tmp_path)
