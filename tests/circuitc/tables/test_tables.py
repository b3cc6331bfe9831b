import numpy as np
import pandas as pd
import pytest

from circuitc import CircuitError
from circuitc.tables import read_table

CLEAN = "id,size,weight,kind\n007,1.5,1200.25,café\n8,-2,0.125,tea\n"
SAVED = {
    "clean": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "semicolons with points": CLEAN.replace(",", ";").encode(),
    "grouped": "id;size;weight;kind\n007;1,5;1.200,25;café\n8;−2;0,125;tea\n".encode(),
    "quoted thousands": CLEAN.replace("1200.25", '"1,200.25"').encode(),
    "title": ("Orders, by id\n\n" + CLEAN).encode(),
    "padded title": ("Orders,,,\n,,,\n" + CLEAN).encode(),
    "separator line": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n").encode(),
    "names": CLEAN.replace("id,size,weight", " ID , Size,WEIGHT ").encode(),
    "padded cells": CLEAN.replace(",", " , ").encode(),
    "trailing delimiter": CLEAN.replace("\n", ",\n").encode(),
    "index": ",id,size,weight,kind\n0,007,1.5,1200.25,café\n1,8,-2,0.125,tea\n".encode(),
}


def check(table):
    assert table.text("id") == ["007", "8"]
    assert table.text("kind") == ["café", "tea"]
    assert table.numbers(table.names_except("id", "kind")).tolist() == [[1.5, 1200.25], [-2, 0.125]]


@pytest.mark.parametrize("expected", [(), ("id", "kind")])
@pytest.mark.parametrize("form", SAVED)
def test_text_as_people_save_it(tmp_path, form, expected):
    (tmp_path / "t.csv").write_bytes(SAVED[form])
    check(read_table(tmp_path / "t.csv", expected))


def test_parquet_and_npz(tmp_path):
    columns = {"id": ["007", "8"], "size": [1.5, -2], "weight": [1200.25, 0.125], "kind": ["café", "tea"]}
    pd.DataFrame(columns, index=[9, 4]).astype({"kind": "category"}).to_parquet(tmp_path / "t.parquet")
    check(read_table(tmp_path / "t.parquet"))
    np.savez(tmp_path / "t.npz", id=columns["id"], X=[[1.5, 1200.25], [-2, 0.125]], kind=columns["kind"])
    check(read_table(tmp_path / "t.npz"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n\n3,\n", r"row 2 \(line 4\), column 'b': the value is missing"),
        ("a,b\n1,2\n3\n", r"row 2 \(line 3\), column 'b': the value is missing"),
        ("a,b\n1,2\nten,4\n", r"row 2 \(line 3\), column 'a': 'ten' is not a finite number"),
        ("a,b\n1,inf\n", "'inf' is not a finite number"),
        ("a,b\n1,1e999\n", "'1e999' is not a finite number"),
        ("a;b\n1,5;2,5\n3;0.25\n", "'0.25' is not a finite number"),
        ('a,b\n"1,234",2\n', "could be a decimal mark"),
        ("a;b\n1.234;2\n", "could be a decimal mark"),
        ("a,b\n1,2\n1,2\n1,2,3\n", "line 4 has 3 values"),
        ("a,b,a\n1,2,3\n", "two columns named 'a'"),
        ("a,c\n1,2\n", "no column 'b'"),
        ("a,b\n", "no rows"),
        ("", "empty"),
        ("PAR1 and no more", "damaged Parquet"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(CircuitError, match=message):
        read_table(tmp_path / "t.csv").numbers(["a", "b"])


@pytest.mark.parametrize(("decimal", "value"), [(".", 1.234), (",", 1234)])
def test_a_declared_decimal_mark_settles_the_question(tmp_path, decimal, value):
    (tmp_path / "t.csv").write_text("a;b\n1.234;2\n")
    assert read_table(tmp_path / "t.csv", decimal=decimal).numbers(["a"]).item() == value


def test_pickled_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "t.npz", a=np.array([{}, {}]))
    with pytest.raises(CircuitError, match="plain numbers"):
        read_table(tmp_path / "t.npz")


def test_a_row_of_totals_is_refused_but_a_customer_called_total_is_not(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(CLEAN + "Total,-0.5,1200.375,\n")
    with pytest.raises(CircuitError, match=r"line 4.*row of totals"):
        read_table(path).numbers(["size", "weight"])
    path.write_text(CLEAN + "Total,3,4,oil\n")
    assert read_table(path).numbers(["size", "weight"])[-1].tolist() == [3, 4]
