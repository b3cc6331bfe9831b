import io

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from circuitc import CircuitError
from circuitc.tables import delimited, json_rows, read_table
from circuitc.tables.decoding import decode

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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("text", ["é", "€5", "Zoë\n", "ß", "½ °", "Šárka;Žižka", "naïve – “x”", "+AGE-", "a"])
def test_short_text_decodes(text, encoding):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    assert decode((mark + text).encode(encoding), "file") == text


@pytest.mark.parametrize("content", [b"a\0b\0", b"\x81\x8d caf\xe9", "abc".encode("utf-16")[:-1]])
def test_what_is_not_text_is_refused(content):
    with pytest.raises(CircuitError, match="file is not text"):
        decode(content, "file")


@pytest.mark.parametrize(
    "rest", ["\n3,bolt\n4,nut\n", "", "\n", '\n3,bolt\n4,"7 inch\n5,nut\n', '\n3,"bolt"\n4,nut\n']
)
def test_a_quote_left_open_is_refused_with_its_line(tmp_path, rest):
    (tmp_path / "t.csv").write_text('a,b\n1,screw\n2,"5 inch' + rest)
    with pytest.raises(CircuitError, match="line 3: a quote is left open"):
        read_table(tmp_path / "t.csv")


def test_long_cells_inches_and_cells_of_several_lines(tmp_path):
    long = "word " * 28_000 + "end"
    (tmp_path / "t.csv").write_text(f'a,b\n1,{long}\n2,5" nail\n"3" ,"two\n""lines""" \n4,"{long}"')
    assert read_table(tmp_path / "t.csv").text("b") == [long, '5" nail', 'two\n"lines"', long]


def test_parquet_with_a_range_index_and_string_views(tmp_path):
    pd.DataFrame({"a": [1.0, 2.0]}, index=pd.RangeIndex(10, 14, 2, name="id")).to_parquet(tmp_path / "t")
    table = read_table(tmp_path / "t")
    assert table.text("id") == ["10", "12"] and table.names_except() == ["a"]
    parquet.write_table(pa.table({"a": pa.array(["1,5", " 2"], pa.string_view())}), tmp_path / "t")
    assert read_table(tmp_path / "t").numbers(["a"]).tolist() == [[1.5], [2]]


def test_workbooks(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Orders"], [], ["id", "size", "weight", "kind"], ["007", 1.5, 1200.25, "café"]):
        book.active.append(row)
    book.active.append([8, -2, 0.125, "tea"])
    book.save(tmp_path / "t.xlsx")
    check(read_table(tmp_path / "t.xlsx", decimal=","))
    book.create_sheet("Notes").append(["from", "the shop"])
    book.active.append([9, None, 1, "oil"])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(CircuitError, match=r"row 3 \(line 6\), column 'size': the value is missing"):
        read_table(tmp_path / "t.xlsx", ["id"]).numbers(["size"])
    with pytest.raises(CircuitError, match=r"any of the sheets \['Sheet', 'Notes'\]"):
        read_table(tmp_path / "t.xlsx")
    (tmp_path / "cut.xlsx").write_bytes((tmp_path / "t.xlsx").read_bytes()[:900])
    with pytest.raises(CircuitError, match="damaged workbook"):
        read_table(tmp_path / "cut.xlsx")


def test_compressed_files_json_feather_and_folders(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN), dtype={"id": str})
    frame.index = [9, 4]
    writers = {
        "shuffled.csv.gz": frame.to_csv,
        "t.csv.bz2": frame.to_csv,
        "t.jsonl.xz": lambda path: frame.to_json(path, orient="records", lines=True),
        "t.json": lambda path: frame.to_json(path, orient="records", indent=2),
        "t.feather": frame.to_feather,
        "folder": lambda path: frame.to_parquet(path, partition_cols=["id"]),
    }
    for name, write in writers.items():
        write(tmp_path / name)
        check(read_table(tmp_path / name))
    (tmp_path / "cut.gz").write_bytes((tmp_path / "shuffled.csv.gz").read_bytes()[:-9])
    for path, message in [(tmp_path / "cut.gz", "cut off"), (tmp_path, "not one of Parquet files")]:
        with pytest.raises(CircuitError, match=message):
            read_table(path)


def test_json_keeps_text_and_long_ids_and_takes_late_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(json_rows, "_BATCH_ROWS", 1)
    rows = '{"day": "2024-01-01", "id": 12345678901234567890123, "x": 1.234}\n\n'
    rows += '{"day": "b", "id": 7, "x": "2,5", "z": 1}\n'
    (tmp_path / "t").write_text(rows)
    table = read_table(tmp_path / "t")
    assert (table.text("day"), table.ids("id")) == (["2024-01-01", "b"], ["12345678901234567890123", "7"])
    assert table.numbers(["x"]).tolist() == [[1.234], [2.5]] and table.distinct("z")[1] == ["", "1"]
    (tmp_path / "t").write_text(rows[:-5])
    with pytest.raises(CircuitError, match="line 3 is not whole JSON"):
        read_table(tmp_path / "t")


def test_a_workbooks_numbers_stay_numbers_beside_text(tmp_path):
    pd.DataFrame({"a": [1.234, "2,5"]}).to_excel(tmp_path / "t.xlsx", index=False)
    table = read_table(tmp_path / "t.xlsx")
    assert table.numbers(["a"]).tolist() == [[1.234], [2.5]] and table.text("a") == ["1.234", "2,5"]


def test_a_file_cut_off_in_a_row_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN[:-8])
    with pytest.raises(CircuitError, match=r"line 3.*cut off"):
        read_table(tmp_path / "t.csv")


@pytest.mark.filterwarnings("ignore:.*fewer than")
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "odd",
    [
        "",
        ",,",
        "a,b,c",
        "1,2",
        '1,"two\nlines",3',
        '1, "x,y",3',
        '1,5" nail,3',
        '1,2,"open',
        " 1, 2 ,3",
        '1,"a" ,"b""c"',
        "1,2,3,4",
        "1,2,3\r4,5,6",
    ],
)
def test_a_long_file_is_read_as_a_short_one_is(tmp_path, monkeypatch, odd, ending):
    def read():
        try:
            table = read_table(tmp_path / "t.csv", ["a"])
        except CircuitError as error:
            return str(error)
        return [
            (table.place(row, name), table.cell(row, name)) for row in range(len(table)) for name in "abc"
        ]

    for place in (0, 5, 6, 7, 12):
        lines = [f"{row},x{row},{row}.5" for row in range(12)]
        (tmp_path / "t.csv").write_bytes(
            ending.join(["Title", "", "a,b,c", *lines[:place], odd, *lines[place:], ""]).encode()
        )
        with monkeypatch.context() as patch:
            patch.setattr(delimited, "_CHUNK_BYTES", 20)
            in_chunks = read()
        assert in_chunks == read()
