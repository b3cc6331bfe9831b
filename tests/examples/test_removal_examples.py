import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example, and gives the numbers that `pattern` finds in what it prints."""
    pyplot = pytest.importorskip("matplotlib.pyplot")
    monkeypatch.syspath_prepend(EXAMPLES)

    def numbers(name, pattern):
        monkeypatch.setattr(sys, "argv", [name, "--quick", "-o", str(tmp_path / "plot.png")])
        runpy.run_path(str(EXAMPLES / f"removal_{name}.py"), run_name="__main__")
        pyplot.close("all")
        assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
        return list(map(float, re.findall(pattern, capsys.readouterr().out)))

    return numbers


def test_more_regularisation_supports_more_removals(run):
    removals = run("tradeoff", r"σ 0.1: .* about (\S+)")
    assert len(removals) == 3 and removals == sorted(removals)


def test_the_bounds_are_in_order(run):
    worst, corollary, taylor, true = run("bounds", r": (\S+)")
    assert worst > corollary > taylor > true > 0


def test_costs_differ_widely(run):
    least, most = run("costs", r"(?:from|to) (\S+)")
    assert most > 10 * least > 0


def test_one_vs_rest_stays_accurate(run):
    accuracies = run("one_vs_rest", r"and (\S+)%")
    assert len(accuracies) == 4 and min(accuracies) > 80


def test_a_head_beats_the_private_network(run):
    pytest.importorskip("dp_accounting")
    private, certified = run("private", r"(\S+)%")
    assert certified > private


def test_a_head_on_text_keeps_up_with_retraining(run):
    certified, retrained = run("text_encoder", r"(\S+)%")[-2:]
    assert certified > 75 and abs(certified - retrained) < 4
