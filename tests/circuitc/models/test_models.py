import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from learners import NAMES, reference_weights
from sklearn.datasets import load_digits

import circuitc as cc
from circuitc.models import convnet, logistic, microgpt, mlp, read_lines

QUERY = microgpt.loss_on("max")


def test_the_eight_name_case():
    learner = microgpt.learner(NAMES, init=reference_weights())
    generator = np.random.default_rng(0)
    direction = generator.normal(size=8) + 1j * generator.normal(size=8)
    expected = [
        3.414523744246287,
        0.0038226935679604 + 0.0035275903887035j,
        0.0011628295606759 - 0.0006898601601865j,
        -0.0002046505030775 - 0.0003755146188778j,
    ]
    np.testing.assert_allclose(
        learner.taylor(QUERY, direction / np.linalg.norm(direction)), expected, atol=1e-13, rtol=0
    )
    # Eight units have 120 terms of order 3, so 64 complex directions determine every order.
    sketched = cc.sketch(learner, directions=64).predict(QUERY, [2, 5]).terms
    np.testing.assert_allclose(sketched, learner.taylor(QUERY, np.isin(range(8), [2, 5])), atol=1e-10, rtol=0)


def test_the_thousand_name_case(reference_data):
    names = (reference_data / "microgpt_train.txt").read_text().split()
    learner = microgpt.learner(names, init=np.fromfile(reference_data / "microgpt_init.f64"))
    with_x = np.array(["x" in name for name in names])
    assert learner.retrain(QUERY, np.flatnonzero(with_x)) == pytest.approx(3.5767602620381, abs=1e-9)
    expected = [3.0913238794422, 0.2596584473384, 0.1116351267984, 0.0679755958046]
    expected += [0.0320592059187, 0.0135698308616, 0.0065516269695]
    np.testing.assert_allclose(learner.taylor(QUERY, with_x, 6), expected, atol=1e-9, rtol=0)
    influence = learner.influence(QUERY)
    assert np.linalg.norm(influence) == pytest.approx(0.17262537227, abs=1e-9)
    assert influence @ with_x == pytest.approx(expected[1], abs=1e-9)
    largest = {names[i]: round(influence[i], 4) for i in np.argsort(-influence)[:4]}
    assert largest == {"jaxi": 0.0587, "maxi": 0.054, "mak": 0.0531, "madyx": 0.0396}


@pytest.mark.slow
def test_a_deeper_batched_microgpt_with_its_own_vocabulary():
    names = ["zoë", "andré", "", "a very long name indeed", "éa"]
    learner = microgpt.learner(names, layers=2, width=6, heads=2, block=8, batches=cc.Batches(2, epochs=2))
    query = microgpt.loss_on(["zoé", "and"])
    terms = learner.taylor(query, [1e-4, 0, 0, 0, 0], degree=2)
    np.testing.assert_allclose(terms.sum(axis=0), learner.retrain(query, {0: 1e-4}), rtol=1e-11)
    with pytest.raises(cc.CircuitError, match=r"outside the vocabulary.*\['x'\]"):
        learner.retrain(QUERY)


@pytest.mark.quick_one_in(3)
@pytest.mark.parametrize(("model", "shape"), [(mlp, (64,)), (logistic, (64,)), (convnet, (8, 8, 1))])
def test_classifiers_learn_and_their_influences_predict(model, shape):
    images, digits = load_digits(return_X_y=True)
    images = (images / 8 - 0.6).reshape(-1, *shape)
    learner, query = (
        model.learner(images[500:], digits[500:]),
        model.loss_on(images[400:500], digits[400:500], mean=True),
    )
    loss = learner.retrain(query)
    assert loss < 1.2
    slope = (learner.retrain(query, {9: 1e-5}) - loss) / 1e-5
    assert learner.influence(query)[9] == pytest.approx(slope, rel=1e-3)


def test_weights_load_from_files_and_may_leave_the_head_new(tmp_path):
    features, targets = np.eye(3), [0, 1, 1]
    body = {"layers.0.weight": np.arange(6, dtype=np.float32).reshape(2, 3)}
    np.savez(tmp_path / "w.npz", **body)
    safetensors.numpy.save_file(body, tmp_path / "w.safetensors")

    def start(init):
        return mlp.learner(features, targets, [2], init=init, optimizer=cc.optim.SGD(0.0)).train()["layers"]

    for name in ("w.npz", "w.safetensors"):
        first, head = start(tmp_path / name)
        np.testing.assert_array_equal(first["weight"], body["layers.0.weight"])
        np.testing.assert_array_equal(head["weight"], start(None)[1]["weight"])
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "cut.safetensors").write_bytes(b"\x10\0\0")
    mistakes = {"objects.npy": "not a .npy", "cut.safetensors": "not a safetensors"}
    for init, message in [
        *((tmp_path / k, v) for k, v in mistakes.items()),
        ({"w": 1}, "'w'"),
        ([1.0], "14 parameters"),
    ]:
        with pytest.raises(cc.CircuitError, match=message):
            start(init)


@pytest.mark.parametrize("kind", ["BF16", "F16"])
def test_half_precision_weights_load_in_a_fresh_process(tmp_path, kind):
    header = json.dumps({"w": {"dtype": kind, "shape": [2], "data_offsets": [0, 4]}}).encode()
    values = {"BF16": b"\xc0\x3f\x00\xc0", "F16": b"\x00\x3e\x00\xc0"}[kind]
    (tmp_path / "w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + values)
    code = (
        "from circuitc.models import *; print(load_weights({'w': range(2)}, 'w.safetensors')['w'].tolist())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "[1.5, -2.0]\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_files_as_people_save_them(tmp_path, encoding):
    accent = "é" if encoding == "cp1252" else "e\u0301"
    (tmp_path / "names.txt").write_bytes(f"Anna \r\n\r\n  ANDR{accent.upper()}\r\nmax".encode(encoding))
    assert read_lines(tmp_path / "names.txt") == ["anna", "andré", "max"]
