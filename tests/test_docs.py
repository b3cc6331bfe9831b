"""The Python blocks of the docs run, and so do the examples about sketches."""

import math
import re
import runpy
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest

import circuitc as cc
from circuitc.backends import tiers
from circuitc.cli.main import main
from circuitc.deletion.storing import design
from circuitc.models import mlp
from circuitc.removal.store import database

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """What a program prints in an empty folder. It runs here, as a new process would import all anew."""

    def printed_by(script, *arguments):
        monkeypatch.setattr(sys, "argv", [str(script), *arguments])
        monkeypatch.syspath_prepend(script.parent)
        runpy.run_path(str(script), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return printed_by


# What the text says of the results that a page only prints. Each runs after its page.
CLAIMS = {
    "README.md": """
        before, after = learner.retrain(query), learner.retrain(query, delete=top)
        assert abs(before + effects[top].sum() - after) < (after - before) / 5
        assert re.findall(r"\\b\\d+", printed[1]) == ["35", "18", "4", "8", "12"]
    """,
    "certifier.md": """
        assert abs(model.predict([[1.0]])[0] - 2) < 1  # the label 1e6 does not drag it away
        score, label = map(float, printed[0].split())
        assert score * label < 0  # where a sigmoid of their negated product is concave
    """,
    "deletion.md": """
        before, after = learner.retrain(query), learner.retrain(query, delete=[0, 7])
        predicted = sketch.predict(query, [0, 7])
        assert abs(predicted.after - after) < abs(after - before) / 5
        assert predicted.interval[0] < after < predicted.interval[1]
        assert found.reached and abs(found.after - learner.retrain(query, delete=found.ids)) < 1e-9
    """,
    "inspecting.md": """
        assert float(printed[-2]) < 1e-30
        point = cc.equivalent(square, cc.from_sympy(x**2 + y**2)).counterexample
        assert point["x"] * point["y"] != 0
    """,
    "polynomials.md": """
        assert 0 < q.report.measured_error < 1e-5
        assert any("the input of gelu is 8.8, outside the range [-8.0, 8.0]" in line for line in printed)
        analytic = microgpt.learner(["max", "maxine", "anna", "felix"]).retrain(microgpt.loss_on("max"), [1])
        assert abs(learner.retrain(query, delete=[1]) - analytic) < 1e-5
    """,
    "pytorch.md": """
        ours = cc.compile(circuit, cc.rings.Float32())(x[:8].numpy())
        assert torch.allclose(torch.tensor(ours), model(x[:8]), atol=1e-5)
    """,
    "removal-store.md": """
        assert receipt.rows == 1 and (Release.load("iris.json").predict(X) == y.astype(str)).mean() > 0.9
    """,
    "removal-tables.md": """
        assert set(model.predict(table.assign(city="Kyiv"))) <= {"stays", "leaves"}
        assert model.predict(table.drop(2)).tolist() == ["stays", "leaves", "leaves"]
    """,
    "training.md": """
        assert ((features @ params["weight"].T + params["bias"]).argmax(1) == labels).mean() > 0.9
        assert abs(without_one["weight"] - params["weight"]).max() > 1e-4
        full, half, gone = (learner.retrain(margin, delete={"customer 0": share}) for share in (0, 0.5, 1))
        assert min(full, gone) < half < max(full, gone)
        assert (network.train()["first"] == start["first"]).all()
    """,
    "tutorial-pytorch.md": """
        assert estimate < learner.retrain(query) and retrained < 0
    """,
    "tutorial-removal.md": """
        assert [len(pd.read_csv(name)) for name in ("customers.csv", "tomorrow.csv")] == [2000, 100]
    """,
}
SLOW_PAGES = ("deletion", "evaluating", "polynomials", "tutorial-proof")
KEEP_WHAT_IS_PRINTED = (
    'import re\nprinted = []\nprint = lambda *values: printed.append(" ".join(map(str, values)))'
)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.stem in SLOW_PAGES))
        for page in PAGES
        if python_blocks(page)
    ],
)
def test_a_page_does_what_it_says(page, run, tmp_path):
    program = "\n".join(
        [KEEP_WHAT_IS_PRINTED, *python_blocks(page), textwrap.dedent(CLAIMS.get(page.name, ""))]
    )
    assert re.search(r"^\s*assert ", program, re.MULTILINE), "nothing is checked; add the page to CLAIMS"
    (tmp_path / "page.py").write_text(program)
    run(tmp_path / "page.py")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    for path, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_readme_lists_each_page_once():
    listed = re.findall(r"\(docs/(.*?)\)", PAGES[0].read_text().split("\n## Documentation\n")[1])
    assert sorted(listed) == sorted(set(listed))


@pytest.mark.parametrize("name", ["architecture.md", "targets.md"])
def test_the_files_that_a_page_names_exist(name):
    text = prose(ROOT / "docs" / name)
    files = [path for top in ("ir", "backends", "circuitc", "tests") for path in (ROOT / top).rglob("*.py")]
    paths = [f"/{path.relative_to(ROOT).as_posix()}" for path in files]
    named = re.findall(r"`([\w/]+(?:\.py|/))`", text)
    assert len(named) > 10 and [own for own in named if not any(f"/{own}" in path for path in paths)] == []
    defined = re.findall(r"`(\w+)` (?:of |in |\()`([\w/]+\.py)`", text)
    assert defined
    for symbol, file in defined:
        assert re.search(rf"^(class |def )?{symbol}\b", (ROOT / file).read_text(), re.MULTILINE), symbol


def test_the_target_of_the_guide_runs_every_route_once_it_is_registered(monkeypatch):
    module = types.ModuleType("plain_target")
    exec(python_blocks(ROOT / "docs/targets.md")[0], vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(tiers._TARGETS, "plain", (module.__name__, "PlainEngine", "Lanes"))
    monkeypatch.setattr(tiers, "TIERS", (*tiers.TIERS, "plain"))
    rows, labels = np.random.default_rng(0).normal(size=(4, 2)), np.arange(4) % 2
    query = mlp.loss_on(rows[0], labels[0])

    def answers(tier):
        learner = mlp.learner(rows, labels, (2,), batches=cc.Batches(2), tier=tier)
        sketch = cc.sketch(learner, directions=3, workers=1, progress=False)
        return [learner.retrain(query, [1]), *learner.influence(query), sketch.predict(query, [1]).change]

    np.testing.assert_allclose(answers("plain"), answers(None), rtol=1e-9)


def test_the_architecture_names_every_package_and_the_versions_that_are_written():
    text = (ROOT / "docs/architecture.md").read_text()
    packages = [
        path.parent for top in ("backends", "circuitc") for path in (ROOT / top).glob("*/__init__.py")
    ]
    assert [own.name for own in packages if f"{own.name}/` |" not in text] == []
    versions = {"sketch files": design.VERSION, "removal stores and exported models": database.VERSION}
    assert [name for name, version in versions.items() if f"| {name} | {version} |" not in text] == []


def test_demo_predicts_the_retraining(run):
    output = run(ROOT / "examples/demo.py", "--names", "250")
    before = float(re.search(r"is (\d\.\d{4})\. Had", output)[1])
    found = re.findall(r"(\d\.\d{4}) +(\S+) to (\S+) +(\d\.\d{4})$", output, re.MULTILINE)
    rows = [tuple(map(float, row)) for row in found]
    assert len(rows) == 5 and sum(low < high for _, low, high, _ in rows) >= 2
    for predicted, low, high, retrained in rows:
        assert -math.inf < low <= retrained <= high < math.inf
        assert abs(predicted - retrained) < abs(retrained - before) / 2  # which predicting no change fails


def test_digits_sketch(run):
    output = run(ROOT / "examples/digits_sketch.py", "--quick")
    assert min(map(float, re.findall(r"LDS ([\d.]+),", output))) > 0.95


@pytest.mark.slow
def test_flipped_labels_are_found(run):
    found = re.findall(r": (\d+) of the top 60", run(ROOT / "examples/flipped_labels.py"))
    assert len(found) == 3 and min(map(int, found)) >= 45


@pytest.mark.slow
def test_sketch_experiments_draw(run, tmp_path):
    output = run(ROOT / "examples/sketch_experiments.py", "--quick")
    errors = [abs(float(a) - float(b)) for a, b in re.findall(r": (\S+), retrained (\S+)", output)]
    assert len(errors) == 3 and errors[2] == min(errors)  # the default sketch is the closest
    assert (tmp_path / "sketch_experiments.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_picture_of_the_readme_is_drawn(run, tmp_path):
    output = run(ROOT / "examples/predicted_against_retrained.py", "--names", "40")
    assert min(map(float, re.findall(r"LDS ([\d.]+),", output))) > 0.9
    assert (tmp_path / "prediction.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_sketch_commands_of_the_docs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "names.txt").write_text("Maxine\nMax\nAnna\nHanna\nFelix\nAlex\n")
    commands = re.findall(r"^circuitc (sketch .*)$", (ROOT / "docs/deletion.md").read_text(), re.MULTILINE)
    assert len(commands) >= 5
    for command in commands:
        assert main(command.split()) == 0 and capsys.readouterr().out
