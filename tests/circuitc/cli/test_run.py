import json

import numpy as np
import pytest

import circuitc as cc
from circuitc.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    circuit = cc.trace(lambda x, v: (x * v.sum(), v * v), x=(), v=(2,))
    (tmp_path / "f.circuit").write_text(str(circuit))

    def call(words, status=0):
        assert main(["run", "f.circuit", *words.split()]) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return call


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("x=2 v=[1,1/2]", "3.0\n[1.0, 0.25]\n"),
        ("x=[1,2] v=[1,2] --ring uint64", "[3, 6]\n[[1, 4], [1, 4]]\n"),
        ("x=0.1 v=[1,1/3] --ring rationals", "2/15\n[1, 1/9]\n"),
        ("x=1j v=[1+1j,1/2] --ring complex", "-1+1.5j\n[2j, 0.25+0j]\n"),
        ("x=-1 v=[3,1/2] --prime 11 --tier compiled", "2\n[9, 3]\n"),
        ("x=[0,1] v=[[1,1],[2,0]] --series 1", "[0.0, 3.0]\n[[1.0, 2.0], [4.0, 0.0]]\n"),
        (f"x=1 v=[{10**3000},0] --ring integers", f"1{'0' * 3000}\n[1{'0' * 6000}, 0]\n"),
    ],
    ids=range(7),
)
def test_rings(run, words, expected):
    assert run(words) == expected


def test_json_is_strict_and_intervals_enclose_decimals(run):
    assert json.loads(run("x=inf v=[1,2] --json"))["outputs"] == ["inf", [1, 4]]
    lower, upper = json.loads(run("x=[0.1,0.1] v=[[10,10],[0,0]] --ring interval --json"))["outputs"][0]
    assert lower < 1 < upper


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_from_files(run, tmp_path, encoding):
    (tmp_path / "p.json").write_text('{"x": [1, 2.5],\r\n "v": [[1, 2], [3, 4]]}', encoding)
    (tmp_path / "p.csv").write_text("v[0];v[1];x\r\n1;2;1\r\n3;4;2,5\r\n", encoding)
    np.savez("p.npz", x=[1, 2.5], v=[[1, 2], [3, 4]])
    np.save("v.npy", [[1, 2], [3, 4]])
    for words in ("--inputs p.json", "--inputs p.csv", "--inputs p.npz", "x=[1,2.5] v=@v.npy"):
        assert run(words).startswith("[3.0, 17.5]\n")
    run("--inputs p.npz -o results.npz")
    assert np.load("results.npz")["arr_0"].tolist() == [3, 17.5]


def test_a_table_keeps_every_digit_in_a_field(run, tmp_path):
    (tmp_path / "p.csv").write_text(f"x\n{2**60 + 1}\n")
    assert run(f"v=[1,0] --inputs p.csv --prime {2**61 - 1}").startswith(f"[{2**60 + 1}]")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("x=1", "missing 'v'"),
        ("x=1 x=2 v=[1,2]", "'x' is given twice"),
        ("x v=[1,2]", "expected NAME=VALUE"),
        ("x=1,5 v=[1,2]", "'x' should be a number"),
        ("x=__import__('os') v=[1,2]", "not a number"),
        ("x=1/0 v=[1,2]", "not a number"),
        ("x=1 v=[1,2] out=3", "no input 'out'"),
        ("x=1 v=[1,2,3]", "'v' should have shape"),
        ("x=0.5 v=[1,2] --prime 7", "'x' holds float"),
        ("x=1 v=[1,2] --prime 8", "not prime"),
        ("x=1 v=@objects.npy", "not a .npy file of numbers"),
        ("x=1 v=@f.circuit", "not a .npy file of numbers"),
        ("--inputs twice.json", "'x' is given twice"),
        ("--inputs absent.json", "absent.json"),
    ],
)
def test_bad_input(run, tmp_path, words, message):
    np.save("objects.npy", np.array([1, None]))
    (tmp_path / "twice.json").write_text('{"x": 1, "x": 2}')
    assert message in run(words, status=1)
