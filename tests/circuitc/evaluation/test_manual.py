"""The tropical semiring and the shell commands, exactly as the manual gives them."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from exported import needs_gcc
from ring_cases import TIERS

import circuitc as cc
from circuitc.cli.main import main

DOCS = Path(__file__).resolve().parents[3] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def tropical():
    names = {"cc": cc, "np": np, "__name__": "builtins"}
    exec(blocks("rings.md", "python")[-1], names)
    return names["Tropical"]()


@pytest.mark.parametrize("tier", TIERS)
def test_the_tropical_semiring_finds_shortest_paths(tropical, tier):
    from scipy.sparse.csgraph import floyd_warshall

    def closure(a):
        return cc.scan(lambda paths, _: (paths @ paths, None), a + np.eye(7, dtype=int), length=3)[0]

    rng = np.random.default_rng(0)
    graphs = np.where(rng.random((11, 7, 7)) < 0.3, rng.integers(1, 9, (11, 7, 7)), np.inf)
    run = cc.compile(cc.trace(closure, a=(7, 7)), tropical, tier=tier)
    np.testing.assert_array_equal(run(graphs), [floyd_warshall(graph) for graph in graphs])
    with pytest.raises(cc.CircuitError, match="no subtraction"):
        cc.compile(cc.trace(lambda x, y: x - y, x=(), y=()), tropical, tier=tier)(1, 2)


def test_the_shell_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    python = blocks("evaluating.md", "python")
    exec(python[0] + python[-1], {})
    for line in blocks("evaluating.md", "sh")[0].splitlines():
        assert main(shlex.split(line)[1:]) == 0
    assert capsys.readouterr().out.startswith("35.0\n70/9\n")
    assert np.load("results.npz")["arr_0"].tolist() == [35, 3.75]


@needs_gcc
def test_the_tutorial_from_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("tutorial-circuit.md", "python")), {})
    export, *others = map(shlex.split, blocks("tutorial-circuit.md", "sh")[-1].splitlines())
    assert main(export[1:]) == 0
    printed = "".join(subprocess.check_output(command, text=True) for command in others)
    assert [printed] == blocks("tutorial-circuit.md", "text")


def test_the_export_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    circuit = cc.trace(lambda w, x: cc.tanh(w @ x), w=(2, 2), x=(2,))
    Path("settle.circuit").write_text(str(circuit))
    for line in blocks("exporting.md", "sh")[0].splitlines():
        assert main(shlex.split(line)[1:]) == 0
    assert "const float *in0" in Path("settle.c").read_text()
    assert "def evaluate(" in capsys.readouterr().out
    assert all(line in cc.export(circuit, "c") for line in blocks("exporting.md", "c")[0].splitlines())
