"""`circuitc export` writes what `cc.r1cs` does."""

import numpy as np
import pytest
from iden3 import holds, read_r1cs, read_wtns

import circuitc as cc
from circuitc.cli.main import main

CIRCUIT = cc.trace(lambda x, y: cc.nn.relu(x @ x - y), x=(2,), y=())
RANGES = "--range x=[-4,4] --range y=[0,9] --public y"


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.circuit").write_text(str(CIRCUIT))

    def call(words, status=0):
        assert main(["export", "f.circuit", *words.split()]) == status
        return capsys.readouterr()[status]

    return call


def test_integers(export, tmp_path):
    assert "constraints" in export(f"-o f.r1cs {RANGES} --prime 65537")
    export(f"-o f.wtns {RANGES} --prime 65537 --value x=[3,-4] --value y=5")
    prime, witness = read_wtns(tmp_path / "f.wtns")
    assert (prime, witness[:5]) == (65537, [1, 20, 5, 3, 65533])
    assert holds(read_r1cs(tmp_path / "f.r1cs"), witness)
    assert (tmp_path / "f.wtns").stat().st_mode & 0o077 == 0


def test_real_numbers(export, tmp_path):
    np.savez("point.npz", x=[1.5, 0.1], y=0.25)
    export(f"-o f.r1cs {RANGES} --bits 10")
    export(f"--to wtns -o witness {RANGES} --bits 10 --inputs point.npz")
    system = cc.r1cs(cc.fixed_point(CIRCUIT, {"x": (-4, 4), "y": (0, 9)}, bits=10), public="y")
    assert (tmp_path / "witness").read_bytes() == system.witness_bytes([1.5, 0.1], 0.25)
    assert holds(read_r1cs(tmp_path / "f.r1cs"), read_wtns(tmp_path / "witness")[1])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o f.r1cs", "compares or rounds"),
        ("--to r1cs", "name it with -o"),
        (f"-o f.r1cs {RANGES} --ring float32", "prime field"),
        (f"-o f.r1cs {RANGES} --value y=1", "for a .wtns"),
        ("-o f.c --bits 8", "for .r1cs"),
        (f"-o f.wtns {RANGES} --value y=1", "missing 'x'"),
        (f"-o f.wtns {RANGES} --value y=10 --value x=[0,0]", "outside its range"),
        (f"-o f.wtns {RANGES} --value y=[1,2] --value x=[0,0]", "one witness"),
    ],
)
def test_refusals(export, tmp_path, words, message):
    assert message in export(words, status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["f.circuit"]
