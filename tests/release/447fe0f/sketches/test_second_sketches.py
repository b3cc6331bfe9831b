"""Sketches that the release 447fe0f wrote still open, predict as they did, and know their learners."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import circuitc as cc

FOLDER = Path(__file__).parent
cases = runpy.run_path(str(FOLDER / "cases.py"))
CASES, RECORDED = cases["CASES"], json.loads((FOLDER / "answers.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_it_predicts_as_it_did_and_knows_its_learner(name, tmp_path):
    make, options, _, _ = CASES[name]
    path = Path(shutil.copy(FOLDER / f"{name}.sketch", tmp_path))
    for sketch in (cc.load_sketch(path), cc.sketch(make(), path=path, **options)):
        np.testing.assert_allclose(cases["answers"](sketch, name), RECORDED[name], rtol=1e-8, atol=1e-11)
    assert path.read_bytes() == (FOLDER / path.name).read_bytes()


@pytest.mark.parametrize("name", cases["GROUPS"])
def test_its_units_interact_as_they_did(name):
    sketch, recorded = (
        cc.load_sketch(FOLDER / f"{name}.sketch"),
        json.loads((FOLDER / "interactions.json").read_text()),
    )
    np.testing.assert_allclose(cases["interacting"](sketch, name), recorded[name], rtol=1e-8, atol=1e-11)
    response, rows = sketch.measure(CASES[name][2]), cases["GROUPS"][name][1:]
    assert response.predict(rows).change != pytest.approx(response.effects[rows].sum(), rel=0.01)


@pytest.mark.parametrize(
    "name, other", [("imported", "loader"), ("loader", "imported"), ("queries", "polynomial")]
)
def test_it_refuses_another_learner(name, other):
    with pytest.raises(cc.CircuitError, match="another learner"):
        cc.load_sketch(FOLDER / f"{name}.sketch").validate(CASES[other][0](), CASES[name][2])
