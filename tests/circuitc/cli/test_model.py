import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from removal_reference import blobs, customers

from circuitc.cli.main import main

X, Y = blobs(rows=90, width=3, classes=3)
KINDS = np.array(["=sum(1)", "cat", "dog"])[Y]
FRAME = pd.DataFrame(
    {"User": [f"{row // 2:03}" for row in range(90)], **dict(zip("abc", X.T)), "kind": KINDS}
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("data.csv", index=False, sep=";", decimal=",")

    def command(line, status=0):
        assert main(["model", *line.split()]) == status
        captured = capsys.readouterr()
        return json.loads(captured.out) if "--json" in line else captured.out + captured.err

    assert command("fit data.csv --label KIND --id user -o store --no-encode --seed 0 --json")["rows"] == 90
    return command


def test_a_days_work(run, tmp_path):
    receipt = run("remove store --json 007 010")
    assert (receipt["ids"], receipt["rows"], receipt["epsilon"], receipt["delta"]) == (
        ["007", "010"],
        4,
        1,
        1e-4,
    )
    assert "already removed  007" in run("remove store 007")
    assert "no remaining row has the id '7'" in run("remove store 011 7", status=1)
    assert run("status store --json")["removed_rows"] == 4
    assert [entry["event"] for entry in run("status store --receipts --json")] == ["fit", "remove"]
    audit = run("verify store --json")
    assert audit["ok"] and audit["residual"] <= receipt["spent"] <= receipt["budget"]
    run("export store -o weights.json")
    run("rebuild store")
    run("export store -o weights.npz")
    weights = json.loads((tmp_path / "weights.json").read_text())
    public = (
        "format version loss features classes coef intercept epsilon delta seeded multi_class encoding id"
    )
    assert " ".join(weights) == f"{public} label decimals" and weights["seeded"]
    with np.load("weights.npz") as again:
        assert again["coef"].tolist() == weights["coef"]
    FRAME[["c", "b", "a", "User"]].to_parquet("new.parquet")
    predictions = run("predict store new.parquet --json")
    expected = np.array(weights["classes"])[
        (X @ np.transpose(weights["coef"]) + weights["intercept"]).argmax(1)
    ]
    assert [row["prediction"] for row in predictions] == expected.tolist() and np.mean(
        expected == KINDS
    ) > 0.8
    rows = list(csv.DictReader(io.StringIO(run("predict store data.csv"))))
    assert rows[14]["id"] == "007" and {row["prediction"] for row in rows} == {"'=sum(1)", "cat", "dog"}


@pytest.mark.parametrize(
    "content",
    [
        b"001\n002\n",
        b'\xef\xbb\xbf 001\r\n\r\n"002"',
        b"USER\n001\n002\n",
        b"Today\nwhen;user\n1;001\n2;002\n",
    ],
)
def test_files_of_ids(run, tmp_path, content):
    (tmp_path / "ids.txt").write_bytes(content)
    assert run("remove store --file ids.txt --json")["ids"] == ["001", "002"]


def test_regression(run):
    run("fit data.csv --label a --ignore user kind --loss squared -o ridge")
    assert run("remove ridge 0 --json")["epsilon"] == 0 and run("verify ridge --json")["ok"]
    assert (
        np.corrcoef([row["prediction"] for row in run("predict ridge data.csv --json")], X[:, 0])[0, 1] > 0.2
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit data.csv --label kind -o store", "exists"),
        ("fit data.csv --label sort -o new", "no column 'sort'"),
        ("fit data.csv --label user --no-encode -o new", "row 1 (line 2), column 'kind'"),
        ("fit data.csv --label kind --lam 0 -o new", "lam must be"),
        ("fit absent.csv --label kind -o new", "absent.csv"),
        ("remove new 1", "no store"),
        ("remove store", "no id"),
        ("status data.csv", "not a circuitc model store"),
        ("export store -o store", "would destroy"),
        ("export store -o new", ".json or .npz"),
    ],
)
def test_errors(run, tmp_path, line, message):
    assert message in run(line, status=1)
    assert not (tmp_path / "new").exists() and run("verify store --json")["ok"]


@pytest.mark.parametrize("labels", [("Cat", "cat"), ("1", "1.0")])
def test_two_spellings_of_a_class(run, labels):
    FRAME.assign(kind=labels * 45).to_csv("typed.csv", index=False)
    assert "may be one class" in run("fit typed.csv --label kind --id user -o new", status=1)
    run(f"fit typed.csv --label kind --id user -o new --classes {' '.join(labels)}")


def test_the_commands_in_the_docs(tmp_path, monkeypatch):
    page = (Path(__file__).resolve().parents[3] / "docs" / "removal-store.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    table = FRAME.rename(columns={"User": "customer", "kind": "plan"}).assign(city=["Oslo", "Lima"] * 45)
    table[:80].to_csv("customers.csv", index=False)
    table[80:].to_csv("held-out.csv", index=False)
    Path("requests.txt").write_text("001\n")
    commands = [line.split()[1:] for line in page.splitlines() if line.startswith("circuitc model")]
    assert [main(command) for command in commands] == [0] * 15


def test_a_real_table_from_fit_to_an_export_that_predicts_alone(run):
    customers(400).assign(zip=[10001, 94110] * 200).to_excel("old.xlsx", index=False)
    new = customers(100, seed=1).assign(zip=60601, plan="never seen")
    new.to_csv("new.csv", index=False)
    Path("schema.toml").write_text('ZIP = "category"\nage = {range = [18, 90]}\nnote = "ignore"\n', "utf-16")
    printed = run("fit old.xlsx --label left --id customer --schema schema.toml --hash-ids -o real")
    for line in ("income: money", "age: number from 18 to 90 (declared)", "joined: date", "zip: category"):
        assert line in printed
    assert "note" not in printed
    assert run("add real new.csv --json")["added_rows"] == 100
    assert run("remove real c1-0003 ghost --skip-unknown --dry-run --json")["unknown"] == ["ghost"]
    assert "has not been removed" in run("receipt real c1-0003", status=1)
    run("remove real c1-0003")
    assert run("receipt real c1-0003 --json")["erasure_owed"] is False
    assert "--allow-removed" in run("add real new.csv", status=1)
    now = run("refit real --lam 0.01 --class-weight yes=2 --json")
    assert (now["rows"], now["receipts"], now["lam"], now["class_weight"]) == (499, 4, 0.01, {"yes": 2})
    assert run("verify real --json")["ok"] and run("export real -o real.npz --json")["composed_epsilon"] == 1
    expected = run("predict real new.csv --probabilities --json")
    Path("real").unlink()
    assert run("predict real.npz new.csv --probabilities --json") == expected
    assert expected[0]["id"] == "c1-0000"
    assert expected[0]["probability_yes"] + expected[0]["probability_no"] == pytest.approx(1)
    new.assign(age="old").to_csv("bad.csv", index=False)
    assert "row 1 (line 2), column 'age': 'old'" in run("predict real.npz bad.csv", status=1)


def test_a_weighted_softmax_gives_each_class_its_probability(run):
    FRAME.assign(w=[1, 2, 0.5] * 30).to_csv("w.csv", index=False)
    run("fit w.csv --label kind --id user --weight w --no-encode -o soft")
    run("export soft -o soft.json")
    weights = json.loads(Path("soft.json").read_text())
    powers = np.exp(X @ np.transpose(weights["coef"]) + weights["intercept"])
    table = pd.read_csv(io.StringIO(run("predict soft.json w.csv --probabilities")))
    np.testing.assert_allclose(table.iloc[:, 3:], powers / powers.sum(axis=1, keepdims=True))
    assert weights["version"] == 2 and run("verify soft --json")["ok"]
    FRAME.assign(w=-1).to_csv("w.csv", index=False)
    assert "row 1 (line 2), column 'w': a weight cannot be negative" in run("add soft w.csv", status=1)


def test_a_store_of_row_numbers_says_so_and_takes_no_file_of_ids(run):
    FRAME.rename(columns={"User": "id"}).to_csv("ids.csv", index=False)
    assert "warning: ids are row numbers" in run("fit ids.csv --label kind -o rows")
    pd.DataFrame({"id": [1]}).to_parquet("ids.parquet")
    Path("ids.txt").write_text("id\n1\n2\n")
    for name in ("ids.txt", "ids.csv", "ids.parquet"):
        assert "fitted without --id" in run(f"remove rows --skip-unknown --file {name}", status=1)
    Path("ids.txt").write_text("row\n1\n2\n")
    assert run("remove rows --file ids.txt --json")["total_rows"] == 2


def test_ids_before_a_header_are_not_taken_for_a_title(run):
    Path("ids.txt").write_text("001\nuser\n002\n")
    assert "'001' comes before the header" in run("remove store --file ids.txt", status=1)


def test_a_numerical_refusal_names_the_column_and_the_flag_that_mends_it(run):
    FRAME.assign(b=FRAME["b"] * 1e14).to_csv("huge.csv", index=False)
    message = run("fit huge.csv --label kind --id user --no-encode -o huge", status=1)
    assert "column 'b'" in message and "--encode" in message
    run("fit huge.csv --label kind --id user -o huge")


def test_a_price_can_be_the_label(run):
    customers(60).to_csv("prices.csv", index=False)
    run("fit prices.csv --label income --id customer --loss squared -o prices")
    assert 2e4 < np.mean([row["prediction"] for row in run("predict prices prices.csv --json")]) < 8e4


def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).resolve().parents[3] / "docs" / "tutorial-removal.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    shown = 0
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        lines = block.splitlines()
        if language == "python":
            exec(block, {})
        elif language == "sh":
            assert all(main(line.split()[1:]) == 0 for line in lines if line.startswith("circuitc "))
            printed = capsys.readouterr().out.splitlines()
        else:
            assert set(lines) <= set(printed)
            shown += 1
    assert shown == 4 and len(pd.read_csv("predictions.csv")) == 100
