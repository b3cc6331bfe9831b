"""The command on files as people save them, its defaults, and how it tells whether a model is any good."""

import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from removal_reference import customers
from scipy import sparse
from sklearn import metrics

from circuitc.cli.main import main
from circuitc.removal import ModelStore, Release
from circuitc.removal.solving import rows

TRAIN, TEST = customers(400), customers(200, seed=1)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TRAIN.to_csv("train.csv", index=False)
    TEST.to_csv("test.csv", index=False)

    def command(line, status=0):
        assert main(["model", *line.split()]) == status
        captured = capsys.readouterr()
        return json.loads(captured.out) if "--json" in line else captured.out + captured.err

    return command


@pytest.fixture
def fitted(run):
    assert "warning" not in run("fit train.csv --label left --id customer --seed 0 -o s")
    return run


def test_every_file_of_ids_counts_and_removing_nobody_fails(fitted):
    Path("a").write_text("c0-0001\n")
    Path("b").write_text('{"customer": "c0-0002"}\n')
    assert fitted("remove s --file a --file b --json")["ids"] == ["c0-0001", "c0-0002"]
    assert "nobody was removed" in fitted("remove s ghost --skip-unknown", status=1)
    Path("a").write_text("c0-0005\nportal|77\n")
    assert fitted("remove s --file a --skip-unknown --json")["unknown"] == ["portal|77"]
    for line, message in [("c0-0003,2024-01-01", "several cells"), ("3.90E+16", "lost its last digits")]:
        Path("a").write_text(f"c0-0004\n{line}\n")
        assert message in fitted("remove s --file a --skip-unknown", status=1)


def test_many_added_ids_are_counted_and_not_all_listed(fitted):
    lines = dict(line.split(maxsplit=1) for line in reversed(fitted("add s test.csv").splitlines()))
    assert lines["added"] == f"{', '.join(TEST.customer[:10])} and {len(TEST) - 10} more"
    assert "rows" not in lines


def test_a_line_of_several_cells_is_not_remembered_as_an_id(fitted):
    Path("a").write_text("c1-0000,2024-01-01\n")
    assert "several cells" in fitted("remove s --file a --remember", status=1)
    Path("a").write_text("customer,asked\nc1-0000,2024-01-01\n")
    assert fitted("remove s --file a --remember --json")["remembered"] == ["c1-0000"]


@pytest.mark.parametrize("kind", ["csv", "parquet", "excel"])
def test_an_index_that_is_not_the_row_numbers_is_warned_of(run, kind):
    frame = TRAIN[:100].drop(columns="customer")
    for number, part in enumerate([frame, frame[1:], frame.sample(frac=1, random_state=0)]):
        getattr(part, f"to_{kind}")("t.xlsx")
        assert ("the file's index" in run(f"fit t.xlsx --label left -o s{number}")) == (number > 0)


def test_ids_as_r_and_a_german_pandas_write_them(run):
    TRAIN.assign(customer=["1e+05", *range(1, 400)]).to_csv("r.csv", index=False)
    run("fit r.csv --label left --id customer -o s")
    run("remove s 1e+05 7")
    TRAIN[:3].assign(customer=[100000.0, 7.0, 900.0]).to_csv("new.csv", sep=";", decimal=",", index=False)
    assert run("add s new.csv --skip-removed --json")["skipped"] == ["100000,0", "7,0"]


def test_a_day_of_changes_and_a_restored_backup(fitted):
    shutil.copy("s", "backup")
    assert fitted("remove s c0-0001 c1-0000 --remember --defer-erasure --json")["erasure_owed"]
    assert fitted("add s test.csv --skip-removed --json")["skipped"] == ["c1-0000"]
    assert fitted("status s --json")["erasure_owed"]
    receipt = fitted("update s train.csv --skip-removed --json")
    assert (receipt["replaced_rows"], receipt["skipped"], receipt["erasure_owed"]) == (
        399,
        ["c0-0001"],
        False,
    )
    handed = fitted("receipt s c0-0001 --json")["hash"]
    assert fitted(f"verify s --hash {handed} --json")["rows"] == 598
    assert "an older copy" in fitted(f"verify backup --hash {handed}", status=1)
    assert fitted("replay backup s --json")["ids"] == ["c0-0001"]
    assert "nobody was removed" in fitted("replay backup s")


def test_evaluate_agrees_with_scikit_learn_and_changes_nothing(fitted):
    fitted("export s -o s.json")
    before, shares = Path("s").read_bytes(), Release.load("s.json").predict_proba(TEST)
    found = fitted("evaluate s.json test.csv --json")
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(TEST["left"], shares[:, 1]))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(TEST["left"], shares))
    assert found["accuracy"] > found["constant_accuracy"] == TEST["left"].value_counts().max() / 200
    present, strong, other = fitted("evaluate s test.csv --lam 10 0.01 --json")
    assert found.items() <= present.items() and strong["log_loss"] > other["log_loss"]
    assert len(fitted("evaluate s test.csv --lam 10").splitlines()) == 3 and Path("s").read_bytes() == before
    fitted("refit s --lam 0.01")
    assert fitted("evaluate s test.csv --json")["log_loss"] == pytest.approx(other["log_loss"], abs=0.03)
    assert "needs the rows" in fitted("evaluate s.json test.csv --lam 1", status=1)


def test_evaluate_a_regression(run):
    run("fit train.csv --label income --ignore customer --loss squared -o s")
    predictions = [row["prediction"] for row in run("predict s test.csv --json")]
    incomes = TEST["income"].str.replace("[$,]", "", regex=True).astype(float)
    assert run("evaluate s test.csv --json")["r2"] == pytest.approx(metrics.r2_score(incomes, predictions))


def test_weights_are_what_a_value_adds_to_the_score(fitted):
    fitted("export s -o s.npz")
    basic, pro = (row["weight_yes"] for row in fitted("weights s.npz PLAN=basic PLAN=pro --json"))
    first, second = Release.load("s.npz").scores(TEST.iloc[[0, 0]].assign(plan=["basic", "pro"]))[:, 0]
    assert basic - pro == pytest.approx(first - second) and basic > pro + 1
    TEST[["plan"]].to_csv("values.csv", index=False)
    assert len(fitted("weights s --file values.csv").splitlines()) == 4
    assert "reads no column 'size'" in fitted("weights s size=1", status=1)


def test_a_model_no_better_than_a_constant_is_warned_of(run):
    TRAIN.assign(left=np.random.default_rng(0).permutation(TRAIN["left"])).to_csv("noise.csv", index=False)
    assert "no better than a constant" in run("fit noise.csv --label left --id customer -o s")


@pytest.mark.parametrize(("centre", "scale"), [(0, 1e-3), (1.7e9, 1e7)])
def test_plain_numbers_need_no_scaling(run, centre, scale):
    random = np.random.default_rng(0)
    x = random.normal(size=2000)
    frame = pd.DataFrame(
        {"x": centre + scale * x, "other": random.normal(size=2000), "y": random.logistic(size=2000) < 3 * x}
    )
    frame[:1500].to_csv("train.csv", index=False)
    frame[1500:].to_csv("test.csv", index=False)
    run("fit train.csv --label y -o s")
    assert (
        run("evaluate s test.csv --json")["auc"] > metrics.roc_auc_score(frame["y"][1500:], x[1500:]) - 0.01
    )


def test_a_table_of_numbers_is_used_as_before_it_was_encoded(run):
    X = np.random.default_rng(0).normal(size=(200, 3))
    X[:, 2] = X[:, 2] > 0
    frame = pd.DataFrame(X, columns=["b", "a", "flag"]).assign(y=X.argmax(axis=1))
    frame.to_csv("t.csv", index=False)
    frame.astype({"flag": bool}).to_csv("words.csv", index=False)
    assert run("fit t.csv --label y --accounting paper -o paper --json")["features"] == 3
    run("fit t.csv --label y -o s")
    assert run("predict s words.csv") == run("predict s t.csv")
    with ModelStore("s") as store:
        for matrix in (X, X.tolist(), sparse.csr_array(X), pd.DataFrame(X)):
            np.testing.assert_array_equal(store.release().scores(matrix), store.release().scores(frame))
        assert store.add(X[:2], ["0", "1"]).added == ("200", "201")
        store.refit(accounting="paper")
        assert store.status()["multi_class"] == "ovr"


def test_the_names_alone_tell_an_embedding_from_a_wide_table(run):
    X = np.random.default_rng(0).normal(size=(40, 260))
    frame = pd.DataFrame(X).add_prefix("e").assign(y=X[:, 0] > 0)
    frame.to_csv("embedding.csv", index=False)
    assert run("fit embedding.csv --label y -o e --json")["columns"] is None
    frame.columns = [*(f"{'abc'[number % 3]}{number}" for number in range(260)), "y"]
    frame.assign(a0=1e10 * X[:, 0]).to_csv("wide.csv", index=False)
    assert run("fit wide.csv --label y -o w --json")["columns"]["a0"] == "number"


def test_weights_of_typed_numbers_ignore_the_decimal_mark(run):
    TRAIN[["left"]].assign(age=TRAIN["age"] / 8).to_csv("comma.csv", sep=";", decimal=",", index=False)
    run("fit comma.csv --label left -o s")
    pd.DataFrame({"age": [4.125]}).to_parquet("ages")
    assert run("weights s --file ages --json") == run("weights s age=4,125 --json")


@pytest.mark.parametrize("flags", ["", "--no-encode"])
def test_the_decimal_mark_of_the_fit_is_kept(run, flags):
    Path("train.csv").write_text(
        "x\ty\n" + "".join(f"{row}.{row:03}\tbig\n{row}\tsmall\n" for row in range(100, 140))
    )
    run(f"fit train.csv --label y --decimal , -o s {flags}")
    run("export s -o s.json")
    scores = [Release.load("s.json").scores(pd.DataFrame({"x": [cell]})) for cell in ("123.370", 123370)]
    assert scores[0] == scores[1]
    for others in ("", "5,5\n"):
        Path("one.csv").write_text(f"x\tz\n123.370\t0\n{others}".replace("5\n", "5\t0\n"))
        Path("plain.csv").write_text("x\tz\n123370\t0\n")
        assert run("predict s.json one.csv --json")[0] == run("predict s plain.csv --json")[0]
    Path("one.csv").write_text("x\tz\n123.370\t0\n5.5\t0\n")
    assert "fitted with the decimal mark ','" in run("predict s one.csv", status=1)


def test_one_columns_new_decimal_mark_puts_the_others_in_doubt(run):
    Path("train.csv").write_text("count,share,y\n" + "1234,0.5,a\n7,0.25,b\n" * 10)
    run("fit train.csv --label y -o s")
    Path("new.csv").write_text("count;share\n1.234;0,5\n")
    assert "'1.234' could be either" in run("predict s new.csv", status=1)
    expected = run("predict s train.csv --json")[0]
    assert run("predict s new.csv --decimal , --json") == [expected]
    Path("new.csv").write_text("count;share\n1234;0,5\n")
    assert run("predict s new.csv --json") == [expected]


@pytest.mark.parametrize("first", [(True, False), ("Y", "N")])
def test_answers_in_any_spelling(run, first):
    def write(name, frame, spelling):
        frame.assign(paperless=np.where(frame["left"] == "yes", *spelling)).to_csv(name, index=False)

    write("train.csv", TRAIN, first)
    run("fit train.csv --label left --id customer -o s")
    results = []
    for spelling in [(True, False), (1, 0), (1.0, 0.0), ("Y", "N"), ("yes", "no")]:
        write("test.csv", TEST, spelling)
        results.append(run("predict s test.csv"))
    assert len(set(results)) == 1
    write("test.csv", TEST, ("ja", "nein"))
    assert "its kind was yes/no" in run("predict s test.csv")


def test_missing_marks_totals_and_prices_are_named(fitted):
    total = pd.DataFrame({"customer": ["Total"], "age": [TEST["age"].sum()]})
    pd.concat([TEST, total]).to_csv("total.csv", index=False)
    assert "row of totals" in fitted("predict s total.csv", status=1)
    TEST.assign(customer="NULL").to_csv("null.csv", index=False)
    assert "the value is missing (NULL)" in fitted("add s null.csv", status=1)
    TRAIN.replace({"left": {"no": "NA"}}).to_csv("na.csv", index=False)
    assert "NA is taken as a name" in fitted("fit na.csv --label left --id customer -o na")
    assert "--loss squared" in fitted("fit train.csv --label income --id customer -o prices", status=1)


def test_ids_that_a_spreadsheet_has_rounded_are_refused(run):
    for ids in ([390000000000000001.0, 7], [390000000000000001.0, "C7"], ["3.90E+16", "7"]):
        book = openpyxl.Workbook()
        for row in (["id", "x", "y"], *zip(ids, [1, 2], "ab")):
            book.active.append(row)
        book.save("t.xlsx")
        assert "is damaged" in run("fit t.xlsx --label y --id id -o s", status=1)


def test_what_cannot_fit_in_memory_is_refused_before_a_file_is_made(run, monkeypatch):
    assert "1 GB of weights" in run("fit train.csv --label plan --width 16000000 -o s", status=1)
    monkeypatch.setattr(rows, "memory_bytes", lambda: 10**5)
    assert "need about" in run("fit train.csv --label left -o s", status=1) and not Path("s").exists()
