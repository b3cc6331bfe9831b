"""The files against the tools that they are for. `make test-all` installs those."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from iden3 import read_r1cs, read_wtns

import circuitc as cc

ROOT = Path(__file__).parents[3]
snarks = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/snarks.py")))
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not snarks.MODULES.is_dir(), reason="snarkjs and circom are not installed"),
]


def test_poseidon_is_circomlibs_in_no_more_constraints(tmp_path):
    chain = runpy.run_path(str(ROOT / "examples/poseidon.py"))["chain"]
    system, items = cc.r1cs(cc.trace(chain, seed=(), items=(20,))), [7**80 + n for n in range(20)]
    snarks.circom("chain", snarks.POSEIDON_CHAIN, tmp_path, ("poseidon",))
    snarks.circom_witness("chain", {"seed": [5], "items": items}, tmp_path)
    assert len(system) <= snarks.constraints("chain", tmp_path)
    witness = system.witness(5, items)
    assert witness[:23].tolist() == read_wtns(tmp_path / "chain.wtns")[1][:23]
    system.write(tmp_path / "ours.r1cs")
    system.write_witness(witness, tmp_path / "ours.wtns")
    assert "WITNESS IS CORRECT" in snarks.snarkjs("wtns check ours.r1cs ours.wtns", folder=tmp_path)


def test_the_tutorial_ends_in_a_proof(tmp_path):
    printed = snarks.run(sys.executable, ROOT / "examples/prove_digit.py", folder=tmp_path)
    floats, field = map(float, re.findall(r"accuracy in .*: ([\d.]+)", printed))
    assert floats > 0.9 and abs(floats - field) <= 0.005
    (tmp_path / "tau.ptau").symlink_to(snarks.powers_of_tau())
    commands = re.findall(r"^npx snarkjs (.*)$", (ROOT / "docs/tutorial-proof.md").read_text(), re.MULTILINE)
    for command in (own for own in commands if not own.startswith("powersoftau")):
        output = snarks.snarkjs("", *shlex.split(command), folder=tmp_path)
    assert "OK!" in output
    assert json.loads((tmp_path / "public.json").read_text()) == [printed.split()[-1]]
    (tmp_path / "public.json").write_text(json.dumps([str(int(printed.split()[-1]) + 1)]))
    with pytest.raises(RuntimeError, match="Invalid proof"):
        snarks.snarkjs(commands[-1], folder=tmp_path)


def test_a_pytorch_model_with_tanh_and_a_public_input(tmp_path):
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 3)

        def forward(self, x, shift):
            return torch.tanh(self.layer(x) + shift)

    torch.manual_seed(0)
    model, x, shift = Model(), torch.rand(8), torch.tensor([-0.5, 0, 0.5])
    q = cc.fixed_point(cc.from_torch(model, x, shift), {"x": (0, 1), "shift": (-1, 1)}, bits=10)
    system = cc.r1cs(q, public=["shift"])
    system.write(tmp_path / "m.r1cs")
    system.write_witness(system.witness(x.numpy(), shift.numpy()), tmp_path / "m.wtns")
    for step in (snarks.set_up, snarks.prove, snarks.verify):
        step("m", tmp_path)
    shown = snarks.public("m", tmp_path)
    assert len(shown) == 6 and read_r1cs(tmp_path / "m.r1cs").private == 8
    assert np.abs(q.decode(shown[:3]) - model(x, shift).detach().numpy()).max() <= q.error_bound < 0.01


def test_a_proof_binds_a_public_input_that_nothing_reads(tmp_path):
    system = cc.r1cs(cc.trace(lambda x, recipient: x * x, x=(), recipient=()), public="recipient")
    system.write(tmp_path / "m.r1cs")
    system.write_witness(system.witness(3, 77), tmp_path / "m.wtns")
    for step in (snarks.set_up, snarks.prove, snarks.verify):
        step("m", tmp_path)
    assert snarks.public("m", tmp_path) == ["9", "77"]
    (tmp_path / "m.public.json").write_text('["9", "78"]')
    with pytest.raises(RuntimeError, match="Invalid proof"):
        snarks.verify("m", tmp_path)
