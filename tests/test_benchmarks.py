import runpy
from pathlib import Path

joined = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "medians.py"))["joined"]


def test_a_figure_is_the_median_of_the_runs_with_its_range():
    runs = [f"### 1,000 names\n| degree 3 | {time} ms | 2e-06 |" for time in ("1,020", "98.5", "990")]
    assert joined(runs) == "### 1,000 names\n| degree 3 | 990 (98.5 to 1,020) ms | 2e-06 |"


def test_runs_that_differ_in_words_are_all_shown():
    assert joined(["| 1 s |", "| did not finish |"]) == "| 1 s |\n| did not finish |"
