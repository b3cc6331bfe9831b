import json
from pathlib import Path

import pytest

import circuitc as cc
from circuitc.cli.main import main

CIRCUIT = cc.trace(lambda α, v: α**15 + cc.sum(v * v), α=(), v=(3,))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "f.circuit").write_text(str(CIRCUIT), "utf-8")
    return str(tmp_path / "f.circuit")


def test_statistics(path, capsys):
    assert main(["inspect", path]) == 0
    assert capsys.readouterr().out == f"circuit(α: [], v: [3]) -> []\n{CIRCUIT.stats()}\n"
    assert main(["inspect", path, "--flatten", "--optimize", "products", "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["version"], record["muls"], record["adds"], record["degree"]) == (1, 8, 3, 15)
    assert [(step["name"], step["products"]) for step in record["passes"]] == [("powers", 1)]


def test_text_and_drawings(path, tmp_path):
    for show, expected in ("text", str(CIRCUIT)), ("dot", CIRCUIT.to_dot()), ("svg", CIRCUIT.to_svg()):
        assert main(["inspect", path, "--show", show, "-o", str(tmp_path / show)]) == 0
        assert (tmp_path / show).read_text("utf-8") == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, capsys, encoding):
    (tmp_path / "f").write_text(str(CIRCUIT), encoding, newline="\r\n")
    assert main(["inspect", str(tmp_path / "f"), "--show", "text"]) == 0
    assert capsys.readouterr().out == str(CIRCUIT)


@pytest.mark.parametrize("content", [b"", b"\x80\x04pickle", b"circuitc 9", str(CIRCUIT).encode()[:60]])
def test_a_bad_file_is_named_with_its_line(tmp_path, capsys, content):
    (tmp_path / "bad").write_bytes(content)
    assert main(["inspect", str(tmp_path / "bad")]) == 1
    assert f"{tmp_path / 'bad'}: line " in capsys.readouterr().err


def test_the_commands_in_the_manual(path, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs" / "inspecting.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    assert [
        main(line.split()[1:]) for line in manual.splitlines() if line.startswith("circuitc inspect")
    ] == [0] * 4
    assert cc.equivalent(CIRCUIT, cc.parse((tmp_path / "shallow.circuit").read_text("utf-8")))
