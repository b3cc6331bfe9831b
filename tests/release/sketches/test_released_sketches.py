"""Sketches that version 0.1.0 wrote still open, predict, resume and extend as they did."""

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
FINISHED = [name for name in CASES if name != "unfinished"]


def assert_as_recorded(sketch, name):
    found = cases["answers"](sketch, name)
    assert found.keys() == RECORDED[name].keys()
    for key, values in RECORDED[name].items():
        np.testing.assert_allclose(found[key], values, rtol=1e-8, atol=1e-11, err_msg=key)


@pytest.mark.parametrize("name", FINISHED)
def test_it_predicts_as_it_did(name):
    assert_as_recorded(cc.load_sketch(FOLDER / f"{name}.sketch"), name)


@pytest.mark.parametrize("name", FINISHED)
def test_it_knows_its_learner_and_is_not_rewritten(name, tmp_path):
    make, options, _, _ = CASES[name]
    path = Path(shutil.copy(FOLDER / f"{name}.sketch", tmp_path))
    assert_as_recorded(cc.sketch(make(), path=path, **options), name)
    assert path.read_bytes() == (FOLDER / path.name).read_bytes()


def test_ids_and_labels_are_kept():
    sketch = cc.load_sketch(FOLDER / "owners.sketch")
    assert (list(sketch.ids), list(sketch.labels)) == ([f"owner {i}" for i in range(6)], list("uvwxyz"))


def test_an_unfinished_build_resumes(tmp_path):
    make, options, _, _ = CASES["unfinished"]
    shutil.copy(FOLDER / "unfinished.sketch.partial", tmp_path)
    with pytest.raises(cc.CircuitError, match="unfinished"):
        cc.load_sketch(tmp_path / "unfinished.sketch")
    assert_as_recorded(cc.sketch(make(), path=tmp_path / "unfinished.sketch", **options), "unfinished")


def test_more_directions_can_be_added():
    make, _, query, _ = CASES["directions"]
    learner = make()
    extended = cc.load_sketch(FOLDER / "directions.sketch").extend(learner, 24)
    np.testing.assert_allclose(extended.measure(query).effects, learner.influence(query), atol=1e-12)
