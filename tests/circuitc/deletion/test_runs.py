"""A long run of `influence`: resuming, budgets and workers. And queries as data."""

import concurrent.futures
import os
import pickle
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest
from learners import query, small_learner, vector_query

import circuitc as cc
from circuitc.training import checkpoints, passes, reversal

POINTS = np.random.default_rng(0).normal(size=(5, 3))
QUERIES = cc.Queries(lambda params, x: cc.tanh(params["w"] @ x + params["b"]), POINTS)


def written_out(params):
    return cc.tanh(POINTS @ params["w"] + params["b"])


def test_a_run_that_is_killed_anywhere_gives_the_same_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "RECORDED_BYTES", 600)
    monkeypatch.setattr(reversal, "_WORK_FOR_A_SAVE", 0)
    save, saved = checkpoints.DiskCheckpoints.save, []

    def counting(store, name, arrays):
        if len(saved) == fatal:
            raise RuntimeError("killed")
        saved.append(save(store, name, arrays))

    monkeypatch.setattr(checkpoints.DiskCheckpoints, "save", counting)
    fatal = -1
    expected, total = small_learner().influence(vector_query, path=tmp_path / "whole"), len(saved)
    assert total > 8
    for fatal in range(1, total, 2):
        saved.clear()
        with pytest.raises(RuntimeError, match="killed"):
            small_learner().influence(vector_query, path=tmp_path / str(fatal))
        done, fatal = fatal, -1
        np.testing.assert_array_equal(
            small_learner().influence(vector_query, path=tmp_path / str(done)), expected
        )
        assert len(saved) == total  # nothing was done twice
    np.testing.assert_allclose(expected, small_learner().influence(vector_query), rtol=1e-10)


KILLED = """
import os, signal, sys
import numpy as np
from learners import small_learner, vector_query
from circuitc.training import passes, reversal

passes.RECORDED_BYTES, reversal._WORK_FOR_A_SAVE = 600, 0
savez, calls = np.savez, []

def dying(file, *arrays):
    savez(file, *arrays)
    calls.append(file)
    if len(calls) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

np.savez = dying
print(small_learner().influence(vector_query, path=sys.argv[1]).tobytes().hex())
"""


@pytest.mark.slow
def test_a_process_that_is_killed_while_it_writes_carries_on(tmp_path):
    def run(folder, fatal):
        command = [sys.executable, "-c", KILLED, str(tmp_path / folder), str(fatal)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)

    expected = run("whole", 0).stdout
    assert [run("killed", 5).returncode for _ in range(2)] == [-signal.SIGKILL] * 2
    assert expected and run("killed", 0).stdout == expected
    assert not list((tmp_path / "killed").glob(".*.tmp"))


def test_a_damaged_file_is_named_and_can_be_deleted(tmp_path):
    expected = small_learner().influence(query, path=tmp_path)
    last = max(tmp_path.glob("state-*.npz"), key=lambda path: int(path.stem.split("-")[1]))
    for path in [last, tmp_path / "marks.npz", tmp_path / "check.npz", *tmp_path.glob("slopes-*.npz")]:
        path.write_bytes(path.read_bytes()[:-30])
        with pytest.raises(cc.CircuitError, match=f"{path.name} is damaged"):
            small_learner().influence(query, path=tmp_path)
        path.unlink()
        np.testing.assert_array_equal(small_learner().influence(query, path=tmp_path), expected)


def test_a_folder_or_a_budget_that_will_not_do_is_named(tmp_path, monkeypatch):
    small_learner().influence(query, path=tmp_path / "run")
    for learner, options, message in [
        (small_learner(rows=39), {"path": tmp_path / "run"}, "another run; what differs: data"),
        (small_learner(), {"path": tmp_path / "run", "at": 0.5}, "what differs: at"),
        (small_learner(), {"path": tmp_path}, "holds other files"),
        (small_learner(), {"path": tmp_path / "run", "memory": 2500}, "begun with more memory"),
        (small_learner(), {"memory": 10}, "needs about .* of memory"),
        (small_learner(), {"by": "token"}, "a term for each token"),
    ]:
        with pytest.raises(cc.CircuitError, match=message):
            learner.influence(query, **options)
    monkeypatch.setattr(passes.shutil, "disk_usage", lambda _: type("Usage", (), {"free": 0}))
    with pytest.raises(cc.CircuitError, match=r"checkpoints need .* free"):
        small_learner().influence(query, path=tmp_path / "full")


def test_the_next_question_shares_the_forward_run(monkeypatch):
    learner = small_learner()
    expected = learner.influence(vector_query)
    monkeypatch.setattr(reversal.Reversal, "record", None)
    np.testing.assert_allclose(learner.influence(lambda params: vector_query(params)[1]), expected[:, 1])


def test_a_budget_and_workers_change_no_score(tmp_path, capsys):
    from distributed import Client

    expected = small_learner().influence(written_out)
    np.testing.assert_allclose(
        small_learner().influence(QUERIES, memory=2500, progress=True), expected, rtol=1e-10
    )
    assert "going back through it 100%" in capsys.readouterr().err
    with (
        concurrent.futures.ThreadPoolExecutor(2) as pool,
        Client(processes=False, dashboard_address=None) as cluster,
    ):
        for number, executor in enumerate([pool, cluster]):
            found = small_learner().influence(QUERIES, executor=executor, path=tmp_path / str(number))
            np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_queries_are_a_measurement_traced_once():
    calls, learner = [], small_learner()
    queries = cc.Queries(lambda params, x: calls.append(x) or params["w"] @ x, POINTS)
    np.testing.assert_allclose(learner.retrain(queries, [3]), POINTS @ learner.train([3])["w"])
    assert len(calls) == 1
    assert learner.retrain(queries[2]) == pytest.approx(learner.retrain(lambda params: queries(params)[2]))
    assert pickle.loads(pickle.dumps(learner.measurement(queries))).one is not None
    with pytest.raises(cc.CircuitError, match="one number for an example"):
        learner.retrain(cc.Queries(lambda params, x: x, POINTS))


def test_a_sketch_knows_its_queries_by_place_and_by_example():
    sketch = cc.sketch(small_learner(), queries=QUERIES)
    expected = sketch.predict(QUERIES, [4]).after
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [sketch.predict(own, [4]).after for own in (3, QUERIES[3])] == pytest.approx([expected[3]] * 2)
        np.testing.assert_allclose(sketch.predict(QUERIES[[4, 0]], [4]).after, expected[[4, 0]])
    for other in (cc.Queries(QUERIES._function, POINTS + 1e-6)[0], 5):
        with pytest.raises(cc.CircuitError, match=r"outside this sketch's family|none at place 5"):
            sketch.predict(other, [4])


def test_a_report_cannot_retrain_a_query_by_its_place(tmp_path):
    learner = small_learner()
    with pytest.raises(cc.CircuitError, match="needs the measurement itself"):
        cc.sketch(learner, queries=QUERIES).report(2, tmp_path / "report.html", learner=learner)


def test_a_sketch_does_not_answer_for_a_query_that_it_lacks():
    mean = cc.Learner(0.0, lambda m, x: (m - x) ** 2 / 2, np.array([4.0, 8.0]), cc.optim.SGD(0.5))
    with pytest.raises(cc.CircuitError, match="outside this sketch's family"):
        cc.sketch(mean, queries=lambda m: m).predict(lambda m: cc.maximum(m, 4.5), [1])
    points = np.random.default_rng(1).normal(size=(32, 3))
    sketch = cc.sketch(small_learner(), queries=lambda params: 1.0 * (points[:20] @ params["w"] > 0))
    for point in points[20:]:
        with pytest.raises(cc.CircuitError, match="outside this sketch's family"):
            sketch.predict(lambda params, point=point: 1.0 * (point @ params["w"] > 0), [1])


@pytest.mark.filterwarnings("ignore:the influences explain little")
def test_a_part_of_a_test_set_that_is_often_zero_is_answered():
    def hinges(points):
        return lambda params: cc.maximum(points @ params["w"] - 0.1, 0)

    points = np.random.default_rng(2).normal(size=(12, 3))
    sketch = cc.sketch(small_learner(), queries=hinges(points))
    for place, point in enumerate(points):
        with pytest.warns(UserWarning, match="not certain"):
            part = sketch.predict(hinges(point), [4])
        assert part.after == pytest.approx(sketch.predict(place, [4]).after)


def test_a_part_of_a_rough_test_set_is_answered_with_a_doubt():
    sketch = cc.sketch(small_learner(), queries=lambda params: abs(POINTS @ params["w"]))
    with pytest.warns(UserWarning, match="not certain"):
        part = sketch.predict(lambda params: abs(POINTS[2] @ params["w"]), [4])
    assert part.after == pytest.approx(sketch.predict(2, [4]).after)
