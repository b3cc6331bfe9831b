import json
import os
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from learners import NAMES, query, small_learner

import circuitc as cc
from circuitc.cli.main import main
from circuitc.models import microgpt

LINES = [*NAMES, "<script>", "andré"]


@pytest.fixture
def run(capsys):
    def command(*words, fails=False):
        code = main(["sketch", *map(str, words), "--json"])
        output = capsys.readouterr()
        assert code == fails, output.err
        return output.err if fails else json.loads(output.out)

    return command


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    (folder / "names.txt").write_text("\r\n\r\n".join(LINES).upper(), "utf-8-sig")
    words = [
        "sketch",
        "build",
        str(folder / "names.txt"),
        "-o",
        str(folder / "s"),
        "--width",
        "4",
        "--heads",
        "2",
    ]
    assert main(words) == 0
    return folder


def test_predict_by_id_text_file_and_pattern(run, text, tmp_path):
    expected = microgpt.learner(LINES, width=4, heads=2).retrain(microgpt.loss_on("max"), [9])
    (tmp_path / "ids").write_text("Andre\u0301\r\n\r\n9\r\n", "utf-8-sig")
    for choice in (
        ["--delete", 9],
        ["--delete", "André"],
        ["--delete-file", tmp_path / "ids"],
        ["--match", "É$"],
    ):
        result = run("predict", text / "s", "--query", "Max", *choice)
        assert result["deleted"] == [9]
        assert result["predictions"][0]["after"] == pytest.approx(expected, abs=1e-7)


def test_top_and_validate(run, text):
    assert run("top", text / "s", "--query", "xavien")["helpful"][0]["label"] == "xavien"
    scores = run("validate", text / "s", "--data", text / "names.txt", "--query", "max", "anna", "--size", 2)
    queries = [microgpt.loss_on("max"), microgpt.loss_on("anna")]
    expected = cc.load_sketch(text / "s").validate(microgpt.learner(LINES, width=4, heads=2), queries, size=2)
    assert (scores["error"], scores["lds"]) == (expected.error, expected.lds)
    assert scores["groups"]["error"] == expected.groups.error


def test_the_report_is_self_contained_and_keeps_text_as_text(run, text, tmp_path):
    run("report", text / "s", "--query", "<script>", "--data", text / "names.txt", "-o", tmp_path / "r.html")
    tags, words, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, attributes)),
        words.append,
    )
    parser.feed((tmp_path / "r.html").read_text())
    assert "<script>" in words
    assert [tag for tag, _ in tags if tag in ("svg", "script", "link", "img")] == ["svg"] * 3
    assert all(
        value.startswith("#") for _, attributes in tags for name, value in attributes if name.endswith("href")
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--query", "max", "--match", "qq"], "'qq' matches none"),
        (["--query", "max", "--match", "("], "not a regular expression"),
        (["--query", "max", "--delete", "10"], "'10'"),
        (["--query", "max"], "say what to delete"),
        (["--query", "ma#", "--delete", "1"], "['#']"),
    ],
)
def test_bad_questions_are_named(run, text, words, message):
    assert message in run("predict", text / "s", *words, fails=True)


def test_a_table_with_owners(run, tmp_path):
    features = np.random.default_rng(0).normal(size=(60, 2))
    rows = [
        f"{row % 40:03d};{a:.3f};{b:.3f};{'yes' if a > b else 'no'}" for row, (a, b) in enumerate(features)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["Owner;a;b;y", *rows]).replace(".", ","))
    (tmp_path / "q.csv").write_text("b,a,y\n0.5,1.5,yes\n")
    assert "--label" in run("build", tmp_path / "t.csv", "-o", tmp_path / "s", fails=True)
    run("build", tmp_path / "t.csv", "-o", tmp_path / "s", "--label", "y", "--id", "owner", "--hidden")
    assert run("predict", tmp_path / "s", "--query", tmp_path / "q.csv", "--delete", "007")["deleted"] == [
        "007"
    ]
    assert (
        run(
            "validate",
            tmp_path / "s",
            "--data",
            tmp_path / "t.csv",
            "--query",
            tmp_path / "q.csv",
            "--size",
            3,
        )["lds"]
        > 0.95
    )


def test_a_table_that_may_be_misread_is_warned_of(run, tmp_path):
    (tmp_path / "t.csv").write_text("id,a,y\n5,0.1,Yes\n7,0.5,yes\n9,0.3,no\n")
    alike, ids = run("build", tmp_path / "t.csv", "--label", "y", "--dry-run")["warnings"]
    assert "'Yes' and 'yes' look alike" in alike and "row numbers" in ids and "'id'" in ids


def test_declared_groups_a_family_of_queries_and_a_dry_run(run, text, tmp_path):
    (tmp_path / "group").write_text("Jori\r\n0\r\n")
    (tmp_path / "queries").write_text("Max\nAnna\n")
    build = ["build", text / "names.txt", "--width", 4, "--heads", 2, "--group", f"two={tmp_path / 'group'}"]
    build += ["--queries", tmp_path / "queries"]
    planned = run(*build, "--dry-run")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["group", "queries"]
    assert planned["design"] == run(*build, "-o", tmp_path / "s")["design"]
    expected = microgpt.learner(LINES, width=4, heads=2).retrain(microgpt.loss_on("anna"), [0, 3])
    answer = run("predict", tmp_path / "s", "--query", "anna", "--group", "two")["predictions"][0]
    assert answer["after"] == pytest.approx(expected, abs=1e-12)
    assert run("top", tmp_path / "s", "--query", "anna")["groups"]
    run("report", tmp_path / "s", "--query", "max", "-o", tmp_path / "r.html")
    assert "Groups that matter" in (tmp_path / "r.html").read_text()
    message = run("top", tmp_path / "s", "--query", "nora", fails=True)
    assert "'nora'" in message and "outside" in message
    assert "'one'" in run("predict", tmp_path / "s", "--query", "anna", "--group", "one", fails=True)
    (tmp_path / "group").write_text("bob\n")
    assert "group 'two': no unit has the id or text 'bob'" in run(*build, "--dry-run", fails=True)


def test_a_learner_in_a_python_file(run, tmp_path):
    (tmp_path / "mine.py").write_text("from learners import query, small_learner as learner\n")
    run("build", tmp_path / "mine.py", "-o", tmp_path / "s", "--directions", 20)
    scores = run(
        "validate", tmp_path / "s", "--data", tmp_path / "mine.py", "--query", f"{tmp_path}/mine.py:query"
    )
    assert scores["error"] == cc.sketch(small_learner(), directions=20).validate(small_learner(), query).error
    assert "FILE.py:NAME" in run("top", tmp_path / "s", "--query", "max", fails=True)


def test_a_build_from_passes_tells_its_error(run, tmp_path):
    (tmp_path / "mine.py").write_text("from learners import small_learner as learner\n")
    built = run("build", tmp_path / "mine.py", "-o", tmp_path / "s", "--passes", 4)
    assert built["error"] == cc.load_sketch(tmp_path / "s").error > 0


def test_output_is_utf8_whatever_the_locale(text):
    command = [sys.executable, "-m", "circuitc", "sketch", "predict", text / "s", "--query", "andré"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "andré" in subprocess.check_output([*command, "--delete", "0"], env=environment).decode()
