import concurrent.futures
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import filelock
import numpy as np
import pytest
import safetensors.numpy
from learners import query, regression_data, small_learner, squared_error

import circuitc as cc
from circuitc.deletion.building.parts import PartMaker
from circuitc.deletion.storing.container import Container
from circuitc.ir.errors import LimitError

OPTIONS = {"directions": 44, "own_terms": True, "seed": 3}
IMPORTS = os.pathsep.join([str(Path(__file__).parents[2] / "support"), str(Path(cc.__file__).parents[1])])


@pytest.fixture(scope="module")
def learner():
    return small_learner()


@pytest.fixture(scope="module")
def content(learner, tmp_path_factory):
    path = tmp_path_factory.mktemp("sketch") / "good"
    cc.sketch(learner, workers=1, **OPTIONS).save(path)
    return path.read_bytes()


@pytest.fixture
def computed(monkeypatch):
    keys, original = [], PartMaker.__call__
    monkeypatch.setattr(
        PartMaker, "__call__", lambda self, key, *rest: keys.append(key) or original(self, key, *rest)
    )
    return keys


def test_threads_and_processes_give_the_same_bytes(learner, content, tmp_path):
    cc.sketch(learner, workers=3, path=tmp_path / "threads", **OPTIONS)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        cc.sketch(learner, executor=pool, path=tmp_path / "processes", **OPTIONS)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "threads": content,
        "processes": content,
    }


def test_a_saved_sketch_is_private_safetensors_and_predicts_alone(learner, tmp_path):
    sketch = cc.sketch(learner, **OPTIONS)
    sketch.save(tmp_path / "s")
    assert (tmp_path / "s").stat().st_mode & 0o077 == 0
    assert safetensors.numpy.load_file(tmp_path / "s")["plain.parameters"][0, 3] == learner.train()["b"]
    assert (
        cc.load_sketch(tmp_path / "s").predict(query, [1, 2]).interval
        == sketch.predict(query, [1, 2]).interval
    )


def test_a_sketch_of_format_version_1_still_predicts():
    sketch = cc.load_sketch(Path(__file__).with_name("version1.sketch"))
    learner = small_learner(8, units=list("abcdabcd"))
    assert sketch.validate(learner, query, size=1).coverage == 1
    expected = learner.retrain(query, ["c"])
    assert sketch.predict(query, ["c"]).after == pytest.approx(expected, abs=1e-12)


def test_a_killed_run_resumes_to_the_same_bytes(learner, content, tmp_path, computed):
    script = f"""
import os, signal, circuitc as cc
from learners import small_learner
from circuitc.deletion.storing.container import Container
original, writes = Container.write, []
def write(self, key, part):
    original(self, key, part)
    writes.append(key)
    if len(writes) == 9:
        os.kill(os.getpid(), signal.SIGKILL)
Container.write = write
cc.sketch(small_learner(), path="s", **{OPTIONS})
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env={**os.environ, "PYTHONPATH": IMPORTS}
    )
    assert result.returncode == -signal.SIGKILL
    with pytest.raises(cc.CircuitError, match="unfinished"):
        cc.load_sketch(tmp_path / "s")
    with pytest.raises(cc.CircuitError, match=r"what differs: data$"):
        cc.sketch(small_learner(seed=1), path=tmp_path / "s", **OPTIONS)
    with pytest.raises(cc.CircuitError, match=r"what differs: optimiser$"):
        cc.sketch(small_learner(optimizer=cc.optim.SGD(0.05, momentum=0.6)), path=tmp_path / "s", **OPTIONS)
    with pytest.raises(cc.CircuitError, match="seed was 3 and is now 4"):
        cc.sketch(learner, path=tmp_path / "s", **OPTIONS | {"seed": 4})
    cc.sketch(learner, path=tmp_path / "s", **OPTIONS)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]
    assert len(computed) == len(Container.open(tmp_path / "s").parts()) - 9


def test_extending_computes_only_the_new_directions(learner, content, tmp_path, computed):
    small = cc.sketch(learner, path=tmp_path / "s", **OPTIONS | {"directions": 20})
    computed.clear()
    small.extend(learner, 44).save(tmp_path / "memory")
    cc.sketch(learner, path=tmp_path / "s", **OPTIONS)
    assert sorted(computed) == [("random", index) for index in (3, 3, 4, 4, 5, 5)]
    assert (tmp_path / "s").read_bytes() == (tmp_path / "memory").read_bytes() == content


def test_a_damaged_part_is_found_and_recomputed_alone(learner, content, tmp_path, computed):
    damaged = bytearray(content)
    damaged[len(content) // 2] ^= 1
    (tmp_path / "s").write_bytes(damaged)
    for use in (cc.load_sketch, lambda path: cc.load_sketch(path, verify=False).predict(query, [1])):
        with pytest.raises(cc.CircuitError, match=r"s is damaged.*part \d+ of"):
            use(tmp_path / "s")
    cc.sketch(learner, path=tmp_path / "s", **OPTIONS)
    assert len(computed) == 1
    assert (tmp_path / "s").read_bytes() == content


def test_other_files_are_refused_by_name_and_left_alone(learner, content, tmp_path):
    files = {
        "empty": (b"", "not a circuitc sketch"),
        "text": (b"anna\nmax\n" * 50, "not a circuitc sketch"),
        "tensors": (safetensors.numpy.save({"w": np.ones(3)}), "not a circuitc sketch"),
        "stub": (content[:400], "truncated"),
        "cut": (content[:-1], "truncated"),
        "newer": (content.replace(b'"version": "3"', b'"version": "4"'), "version 4"),
        "relabelled": (content.replace(b'"labels": null', b'"labels": true'), "damaged"),
        "edited": (content.replace(b'seed\\": 3', b'seed\\": 4'), "damaged"),
    }
    for name, (data, message) in files.items():
        (tmp_path / name).write_bytes(data)
        for use in (cc.load_sketch, lambda path: cc.sketch(learner, path=path, **OPTIONS)):
            with pytest.raises(cc.CircuitError, match=f"{name} .*{message}"):
                use(tmp_path / name)
        assert (tmp_path / name).read_bytes() == data


def test_groups_are_repaired_and_sent_to_executors_to_the_same_bytes(learner, tmp_path, computed):
    for name, options in {"all": {"groups": {"a": [1, 5]}}, "some": {"queries": query, "seeds": 2}}.items():
        cc.sketch(learner, path=tmp_path / name, **options)
        good = (tmp_path / name).read_bytes()
        container = Container.open(tmp_path / name)
        damaged = bytearray(good)
        damaged[container._span(("groups", 1), "members").start] ^= 1
        (tmp_path / name).write_bytes(damaged)
        computed.clear()
        with ThreadPoolExecutor(2) as pool:
            cc.sketch(learner, path=tmp_path / name, executor=pool, **options)
        assert computed == [("groups", 1)]
        assert (tmp_path / name).read_bytes() == good
    with pytest.raises(cc.CircuitError, match="the groups differ"):
        cc.sketch(learner, path=tmp_path / "all", groups={"a": [1, 6]})
    with pytest.raises(cc.CircuitError, match="the queries differ"):
        cc.sketch(learner, path=tmp_path / "some", queries=lambda params: params["b"], seeds=2)


def test_a_loss_traced_into_other_gates_is_known_by_the_model_that_it_trains(learner):
    def with_loss(factor):
        def loss(params, example):
            return (squared_error(params, example) + 1) * factor

        start = {"w": np.array([0.1, 0.2, -0.1]), "b": 0.0}
        return cc.Learner(start, loss, regression_data(), cc.optim.SGD(0.05, 0.5), cc.Batches(4, 2, 1))

    sketch = cc.sketch(learner)
    assert sketch.validate(with_loss(1), query).error == pytest.approx(sketch.validate(learner, query).error)
    with pytest.raises(cc.CircuitError, match=r"what differs: loss$"):
        sketch.validate(with_loss(1.001), query)


def test_labels_stay_out_of_the_header(tmp_path):
    labels = ["é" * 1000 + str(row) for row in range(40)]
    cc.sketch(small_learner(labels=labels), path=tmp_path / "s")
    assert int.from_bytes((tmp_path / "s").read_bytes()[:8], "little") < 10_000
    assert cc.load_sketch(tmp_path / "s").labels == labels


def test_a_second_build_of_one_file_is_refused(learner, tmp_path):
    with filelock.FileLock(tmp_path / ".s.lock"), pytest.raises(cc.CircuitError, match="another process"):
        cc.sketch(learner, path=tmp_path / "s")
    with pytest.raises(FileNotFoundError, match="missing"):
        cc.sketch(learner, path=tmp_path / "missing" / "s")


@pytest.mark.skipif(sys.platform != "linux", reason="sets limits as ulimit does")
def test_limits_on_open_files_and_on_the_address_space(tmp_path):
    script = """
import resource, circuitc as cc
from learners import query, small_learner
learner = small_learner()
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
sketch = cc.sketch(learner, directions=2048, degree=1, path="s")
print(sketch.predict(query, [1]).change - learner.influence(query)[1])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, used + 2**28))
try:
    cc.sketch(learner, directions=10**6)
except cc.CircuitError as error:
    print(type(error).__name__, error)
"""
    environment = {**os.environ, "PYTHONPATH": IMPORTS}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    missed, refusal = output.splitlines()
    assert abs(float(missed)) < 1e-12
    assert refusal.startswith("LimitError") and "path=" in refusal


def test_a_container_limits_a_sketch_in_memory(learner, monkeypatch):
    monkeypatch.setattr("circuitc.backends.container.memory_limit", lambda: 10**7)
    with pytest.raises(LimitError, match=r"there is 10\.0 MB of memory"):
        cc.sketch(learner, directions=10**5)


def test_a_process_gets_the_data_once_or_twice(learner):
    class Pool(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            sent.append(any(isinstance(argument, PartMaker) for argument in arguments))
            return super().submit(function, *arguments)

    sent = []
    with Pool(1) as pool:
        cc.sketch(learner, executor=pool, **OPTIONS)
    assert len(sent) > 30 and 1 <= sum(sent) <= 2


def test_a_dask_cluster_that_starts_empty_is_kept_busy(learner, content, tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=0, **settings) as cluster, Client(cluster) as client:
        in_flight, wait = [], concurrent.futures.wait
        carried, submit = [], Client.submit

        def waiting(running, *arguments):
            if not in_flight:
                cluster.scale(3)
                client.wait_for_workers(3)
            in_flight.append(len(running))
            return wait(running, *arguments)

        def submitting(self, function, *arguments, **options):
            carried.append(any(isinstance(argument, bytes | PartMaker) for argument in arguments))
            return submit(self, function, *arguments, **options)

        monkeypatch.setattr(concurrent.futures, "wait", waiting)
        monkeypatch.setattr(Client, "submit", submitting)
        cc.sketch(learner, executor=client, path=tmp_path / "s", **OPTIONS)
    assert (max(in_flight), sum(carried)) == (6, 1)
    assert (tmp_path / "s").read_bytes() == content


def test_dask_survives_the_loss_of_a_worker(learner, content, tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))
        killed, original = threading.Event(), Container.write

        def write(self, key, part):
            if key[0] == "own" and not killed.is_set():
                os.kill(victim, signal.SIGKILL)
                killed.set()
            original(self, key, part)

        monkeypatch.setattr(Container, "write", write)
        cc.sketch(learner, executor=client, path=tmp_path / "s", **OPTIONS)
    assert killed.is_set()
    assert (tmp_path / "s").read_bytes() == content
