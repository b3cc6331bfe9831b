import _thread
import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from removal_reference import blobs, residual
from scipy import sparse

from circuitc import CircuitError
from circuitc.removal import ModelStore, Release
from circuitc.removal.store import ledger
from circuitc.removal.store.database import Database

X, Y = blobs(rows=600, width=6, classes=3)
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and file modes")


@pytest.fixture
def path(tmp_path):
    ModelStore.create(tmp_path / "store.db", X, Y, random_state=0).close()
    return tmp_path / "store.db"


def weights_of(store):
    """The released weights, the working ones and the perturbation."""
    return ledger.state(store._database, X.shape[1])[:3]


def script(source, *arguments):
    """Forking is for a process of its own, which has no threads."""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    command = [
        sys.executable,
        "-c",
        "from circuitc.removal import ModelStore\n" + source,
        *map(str, arguments),
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"delta": 0, "fit_intercept": True, "negative_rate": 0.5},
        {"accounting": "paper", "sigma": 5.0, "lam": 0.01},
        {"accounting": "paper", "delta": 0},
        {"loss": "squared", "fit_intercept": True},
    ],
    ids=str,
)
def test_removals_survive_reopening(tmp_path, options):
    ModelStore.create(tmp_path / "s", X, Y, **options).close()
    for row in range(5):
        with ModelStore(tmp_path / "s") as store:
            receipt = store.remove([row, 0])
            audit = store.verify()
            assert audit.problems == [] and audit.spent == receipt.spent and audit.rows == 599 - row
    with ModelStore(tmp_path / "s") as store:
        store.rebuild()
        assert store.remove(range(7)).ids == ("5", "6") and store.verify().ok
        assert [entry["ids"] for entry in store.receipts()] == [
            [],
            *([str(i)] for i in range(5)),
            [],
            ["5", "6"],
        ]


def test_labels_become_text(tmp_path):
    with ModelStore.create(tmp_path / "s", X, Y == 1) as store:
        assert store.release().classes == ["False", "True"]
    with pytest.raises(CircuitError, match="missing"):
        ModelStore.create(tmp_path / "t", X, np.where(Y == 1, np.nan, Y))


def test_verify_computes_the_true_residual(path):
    with ModelStore(path) as store:
        store.remove(range(9))
        signs = np.where(Y[9:, None] == np.arange(3), 1, -1)
        assert store.verify().residual == pytest.approx(
            residual("logistic", weights_of(store)[1], X[9:], signs, 1e-3)
        )


@pytest.mark.quick_one_in(3)
@pytest.mark.parametrize("shape", [(40, 2), (3000, 1), (300, 700)])
def test_a_removed_rows_bytes_are_in_no_file(tmp_path, shape):
    random = np.random.default_rng(0)
    features, targets = random.normal(size=shape), random.normal(size=shape[0])
    with ModelStore.create(tmp_path / "s", features, targets, loss="squared", lam=1.0) as store:
        before, rows = (tmp_path / "s").read_bytes(), [0, 17, shape[0] - 1]
        secrets = [
            value.tobytes() for value in np.r_[features[rows].ravel(), targets[rows], store.release().coef[0]]
        ]
        assert np.mean([secret in before for secret in secrets[::7]]) > 0.9  # a few straddle two pages
        store.remove(rows)
        assert os.listdir(tmp_path) == ["s"]
        after = (tmp_path / "s").read_bytes()
    assert not any(secret in after for secret in secrets)


def test_a_seeded_store_never_repeats_its_noise(path):
    noises = []
    for row in range(3):
        with ModelStore(path) as store:
            scale = store.remove(row).noise_scale
            noises.append(np.subtract(*weights_of(store)[:2]) / scale)
    assert not np.allclose(noises[0], noises[1]) and not np.allclose(noises[1], noises[2])


def test_bad_and_repeated_requests_leave_the_file_alone(path):
    with ModelStore(path) as store:
        store.remove(1)
        before = path.read_bytes()
        with pytest.raises(CircuitError, match="'nobody'"):
            store.remove([2, "nobody"])
        assert store.remove(1).already_removed == ("1",)
        with pytest.raises(CircuitError, match="exists"):
            ModelStore.create(path, X, Y)
        assert store.remove([2, "nobody"], skip_unknown=True, dry_run=True).rows == 1
        assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("part", "value", "problem"),
    [
        ("working", 3.0, "more than the receipt"),
        ("working", np.nan, "more than the receipt"),
        ("released", 0.0, "not of the stated size"),
    ],
)
def test_verify_notices_wrong_weights_whose_checksum_is_right(path, part, value, problem):
    with ModelStore(path) as store:
        state = ledger.state(store._database, X.shape[1])
        getattr(state, part)[0] = value
        ledger.write_state(store._database, state)
        assert problem in " ".join(store.verify().problems)


@posix
def test_only_the_owner_may_read(path):
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o644)
    with ModelStore(path) as store:
        assert "owner" in store.verify().problems[0]


@pytest.mark.parametrize(
    ("statement", "message"),
    [("PRAGMA user_version = 4", "version 4"), ("PRAGMA application_id = 5", "not a circuitc")],
)
def test_other_files_are_refused_by_name(path, statement, message):
    connection = sqlite3.connect(path)
    connection.execute(statement)
    connection.close()
    with pytest.raises(CircuitError, match=message):
        ModelStore(path)
    path.write_text("id,label\n" * 100)
    with pytest.raises(CircuitError, match="not a circuitc model store"):
        ModelStore(path)


def test_a_full_database_is_left_as_it_was(path):
    before = path.read_bytes()
    with ModelStore(path) as store:
        store._database.connection.execute("PRAGMA max_page_count = 1")
        with pytest.raises(CircuitError, match="full"):
            store.remove(range(590))
        assert path.read_bytes() == before
        store._database.connection.execute("PRAGMA max_page_count = 100000")
        assert store.remove(3).total_rows == 1 and store.verify().ok


FULL_DISK = """
import pathlib, resource, signal, sys
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
path = pathlib.Path(sys.argv[1])
before, unlimited = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
for size in (0, 5000, 20000, len(before) // 2):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, unlimited[1]))
    try:
        ModelStore(path).remove(range(590))
    except OSError as error:
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        print("unchanged" in str(error), ModelStore(path).verify().ok, path.read_bytes() == before)
"""


@posix
def test_writes_that_fail_at_any_stage_leave_the_store_as_it_was(path):
    assert script(FULL_DISK, path).communicate()[0] == "True True True\n" * 4


KILLS = """
import json, os, random, signal, sys, time
random.seed(0)
path, acknowledged, interrupted = sys.argv[1], set(), 0
with ModelStore(path) as store:
    store.remove(0)
for _ in range(200):
    with ModelStore(path) as store:
        following = store.status()["removed_ids"]
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            store = ModelStore(path)
            for row in range(following, following + 12):
                start = time.perf_counter()
                store.remove(row)
                os.write(writer, b"%d %f\\n" % (row, time.perf_counter() - start))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        lines = [pipe.readline(), pipe.readline()]
        time.sleep(random.random() * 1.5 * float(lines[1].split()[1]))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        acknowledged |= {line.split()[0] for line in lines + pipe.readlines()}
    interrupted += os.path.exists(path + "-journal")
    with ModelStore(path) as store:
        assert store.verify().ok
        assert acknowledged <= {id_ for receipt in store.receipts() for id_ in receipt["ids"]}
print(json.dumps([len(acknowledged), interrupted]))
"""


@posix
@pytest.mark.slow
def test_two_hundred_kills(tmp_path):
    ModelStore.create(tmp_path / "s", *blobs(rows=2500, width=3)).close()
    acknowledged, interrupted = json.loads(script(KILLS, tmp_path / "s").communicate()[0])
    assert acknowledged >= 400 and interrupted >= 5


RACE = """
import sys, time
store = ModelStore(sys.argv[1])
first = int(sys.argv[2])
store.remove(first)
deadline = time.time() + 60
while store.status()["removed_ids"] < 2 and time.time() < deadline:
    time.sleep(0.001)
for row in range(first + 2, 80, 2):
    assert store.remove(row).rows == 1
    time.sleep(0.002)
"""


def test_two_processes_remove_at_once(path):
    for process in [script(RACE, path, first) for first in (0, 1)]:
        process.communicate()
        assert process.returncode == 0
    with ModelStore(path) as store:
        assert store.status()["removed_ids"] == 80 and store.verify().ok


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [
        {"multi_class": "multinomial", "class_weight": {1: 2.5}, "fit_intercept": True},
        {"accounting": "paper", "sigma": 5.0, "negative_rate": 0.5},
        {"loss": "squared"},
    ],
    ids=str,
)
def test_a_store_lives_on(tmp_path, layout, options):
    rows, masses = X * (np.abs(X) > 0.2), 1 + np.arange(600) % 4
    ModelStore.create(
        tmp_path / "s", layout(rows[:500]), Y[:500], sample_weight=masses[:500], **options
    ).close()
    with ModelStore(tmp_path / "s") as store, ModelStore(tmp_path / "s") as other:
        assert store.add(rows[500:550], Y[500:550], sample_weight=masses[500:550]).added[0] == "500"
        assert other.remove([3, 520]).rows == 2 and store.verify().ok
        store.add(sparse.csr_array(rows[:1]), Y[:1], [3], allow_removed=True)
        other.refit(lam=0.1, fit_intercept=not options.get("fit_intercept"))
        assert store.remove([3, 520]).already_removed == ("520",) and other.verify().ok
    with ModelStore(tmp_path / "s") as store:
        assert [entry["event"] for entry in store.receipts()] == [
            "fit",
            "add",
            "remove",
            "add",
            "refit",
            "remove",
        ]
        now = store.status()
        assert (now["rows"], now["removed_rows"], now["lam"]) == (548, 3, 0.1) and store.verify().ok
        for name in ("w.json", "w.npz"):
            scores = store.export(tmp_path / name).scores(rows)
            np.testing.assert_allclose(Release.load(tmp_path / name).scores(layout(rows)), scores, atol=1e-12)


def test_a_refit_can_declare_another_class_and_a_bad_one_changes_nothing(path):
    before = path.read_bytes()
    with ModelStore(path) as store:
        for changes in ({"lam": -1}, {"classes": [0, 1]}, {"loss": "squared"}, {"sigma": 1e-30}):
            with pytest.raises(CircuitError):
                store.refit(**changes)
        assert path.read_bytes() == before
        store.refit(classes=["-1", 0, 1, 2])
        assert store.add(X[:1], ["-1"]).added_rows == 1 and store.verify().ok
        assert np.mean(store.release().predict(X) == Y.astype(str)) > 0.9


def test_a_release_matches_columns_by_name(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    with ModelStore.create(tmp_path / "s", frame, Y) as store:
        release = store.release()
    assert (release.scores(frame[list("fedcba")].assign(more="text")) == release.scores(X)).all()
    with pytest.raises(CircuitError, match="no column 'a'"):
        release.predict(frame.rename(columns={"a": "z"}))


def test_misuse_is_not_called_damage(path):
    with ModelStore(path) as store, ThreadPoolExecutor(1) as pool:
        with pytest.raises(CircuitError, match="another thread"):
            pool.submit(store.remove, 0).result()
        store.export(path.with_suffix(".json"))
        assert store._database.value("PRAGMA fullfsync") == 1
    with pytest.raises(CircuitError, match="is closed"):
        store.status()
    with pytest.raises(CircuitError, match="is an export"):
        ModelStore(path.with_suffix(".json"))


def test_an_error_after_the_commit_leaves_the_outcome_unknown(path, monkeypatch):
    execute, written = Database.execute, []

    def failing(database, statement, *parameters):
        cursor = execute(database, statement, *parameters)
        written.append(statement.startswith("INSERT"))
        if statement == "COMMIT" and any(written):
            error = sqlite3.OperationalError("disk I/O error")
            error.sqlite_errorcode = sqlite3.SQLITE_IOERR_DIR_FSYNC
            raise error
        return cursor

    with ModelStore(path) as store:
        with (
            monkeypatch.context() as patch,
            pytest.raises(OSError, match=r"outcome is unknown.*safe to retry"),
        ):
            patch.setattr(Database, "execute", failing)
            store.remove(4)
        assert store.remove(4).already_removed == ("4",) and store.verify().ok


@pytest.mark.parametrize("lock", ["BEGIN IMMEDIATE", "BEGIN EXCLUSIVE", "BEGIN; SELECT * FROM receipts"])
def test_waiting_for_a_lock_can_be_interrupted(path, lock):
    handler, other = signal.signal(signal.SIGINT, signal.default_int_handler), sqlite3.connect(path)
    try:
        with pytest.raises(KeyboardInterrupt), ModelStore(path) as store:
            store.remove(0, dry_run=True)
            other.executescript(lock)
            threading.Timer(0.3, _thread.interrupt_main).start()
            started = time.monotonic()
            store.remove(0)
        assert time.monotonic() - started < 30
    finally:
        signal.signal(signal.SIGINT, handler)
        other.close()
    with ModelStore(path) as store:
        assert store.status()["removed_ids"] == 0


ADDING_KILLS = """
import os, random, signal, sys, time
random.seed(0)
path, interrupted = sys.argv[1], 0
with ModelStore(path) as store:
    store.add([[0.0] * 6] * 2, [0, 1])
for _ in range(40):
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            store = ModelStore(path)
            for _ in range(12):
                start = time.perf_counter()
                last = store.add([[random.random() for _ in range(6)]] * 2, [0, 1]).added[-1]
                os.write(writer, f"{last} {time.perf_counter() - start}\\n".encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        lines = [pipe.readline(), pipe.readline()]
        time.sleep(random.random() * 1.5 * float(lines[1].split()[1]))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        lines += pipe.readlines()
    interrupted += os.path.exists(path + "-journal")
    with ModelStore(path) as store:
        assert store.verify().ok and lines[-1].split()[0] in store and store.status()["rows"] % 2 == 0
print(interrupted)
"""


@pytest.mark.slow
@posix
def test_kills_while_adding(tmp_path):
    ModelStore.create(tmp_path / "s", X[:100], Y[:100] % 2).close()
    assert int(script(ADDING_KILLS, tmp_path / "s").communicate()[0]) >= 1
