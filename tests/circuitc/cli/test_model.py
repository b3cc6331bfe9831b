import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from removal_reference import blobs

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

    assert command("fit data.csv --label KIND --id user -o store --seed 0 --json")["rows"] == 90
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
    assert " ".join(weights) == public and weights["seeded"]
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
    FRAME.rename(columns={"User": "customer", "kind": "plan"}).to_csv("customers.csv", index=False)
    Path("requests.txt").write_text("001\n")
    commands = [line.split()[1:] for line in page.splitlines() if line.startswith("circuitc model")]
    assert [main(command) for command in commands] == [0] * 8
