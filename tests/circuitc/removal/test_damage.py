"""No changed byte passes for part of a store, and nothing trains on a damaged row."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys

import numpy as np
import pytest
from removal_reference import blobs

from circuitc import CircuitError
from circuitc.removal import ModelStore

X, Y = blobs(rows=30, width=3)
IDS, LABELS = [f"user{row:02}" for row in range(30)], np.array(["stays", "leaves"])[Y]


@pytest.fixture
def path(tmp_path):
    with ModelStore.create(tmp_path / "s", X, LABELS, IDS) as store:
        for id_ in IDS[:2]:
            store.remove(id_)
        store.export(tmp_path / "weights.json")
    return tmp_path / "s"


def change(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new))


def told(path):
    """All that a store says of itself, or None if it says that it is damaged."""
    try:
        with ModelStore(path) as store:
            if store.verify().ok:
                return store.status(), store.receipts(), store.release().coef.tolist(), store.description
    except CircuitError:
        pass
    return None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"leaves", b"leavez"),
        (b'"time": "2', b'"time": "1'),
        (b"user01", b"user0x"),
        (b"user20", b"user2x"),
        (b'"lam": 0.001', b'"lam": 0.002'),
        (X[9, 1].tobytes(), np.nextafter(X[9, 1], 9).tobytes()),
    ],
)
def test_a_changed_part_fails_verify_and_every_change(path, old, new):
    change(path, old, new)
    damaged = path.read_bytes()
    assert told(path) is None
    for request in (
        lambda store: store.remove("user05", erase=True),
        lambda store: store.remove("user05"),
        lambda store: store.add(X[:1], LABELS[:1], ["new"]),
        lambda store: store.update(X[:1], LABELS[:1], ["user05"]),
        lambda store: store.rebuild(),
        lambda store: store.refit(lam=0.1),
    ):
        with pytest.raises(CircuitError, match="is damaged"), ModelStore(path) as store:
            request(store)
    assert path.read_bytes() == damaged


def test_any_byte_either_matters_to_nothing_or_is_noticed(path):
    content, before = path.read_bytes(), told(path)
    places = np.random.default_rng(0).choice(np.flatnonzero(np.frombuffer(content, "u1")), 300, replace=False)
    outcomes = []
    for place in places:
        path.write_bytes(content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :])
        outcomes.append(told(path))
    assert all(outcome in (None, before) for outcome in outcomes) and outcomes.count(None) > 250


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM receipts WHERE number = 2",
        "DELETE FROM receipts WHERE number = 3",
        "DELETE FROM exports",
        "DELETE FROM blocks",
    ],
)
def test_a_lost_record_is_noticed(path, statement):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute(statement)
    connection.close()
    assert told(path) is None


def test_the_removals_of_a_store_with_damaged_rows_can_be_replayed(path):
    backup = shutil.copy(path, path.with_name("backup"))
    with ModelStore(path) as store:
        store.remove("user07")
    change(path, b"user20", b"user2x")
    with ModelStore(path) as damaged, ModelStore(backup) as restored:
        assert damaged.verify().problems == ["block 0 of its rows has a wrong checksum"]
        assert restored.replay(path).ids == ("user07",) and restored.verify().ok


KILLS = """
import contextlib, io, json, os, shutil, signal, sys
from circuitc.cli.main import main
from circuitc.removal import ModelStore
from circuitc.removal.store.database import Database
execute, left = Database.execute, [0]

def dying(self, statement, *arguments):
    left[0] -= statement.split()[0] in ("INSERT", "DROP", "CREATE", "COMMIT") and self.changes > 0
    if left[0] == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    self.connection.execute("PRAGMA cache_size = 1")  # so that the file itself is half written
    return execute(self, statement, *arguments)

def run(words):
    with contextlib.redirect_stdout(io.StringIO()):
        return main(["model", words[0], "store", *words[1:]])

def state():
    with ModelStore("store") as store:
        assert store.verify().ok
        return [store.status()[key] for key in ("rows", "removed_ids", "receipts", "erasure_owed")]

for words in json.loads(sys.argv[1]):
    shutil.copy("s", "store")
    before = state()
    assert run(words) == 0 and (after := state()) != before
    torn = 0
    for statements in range(1, 100):
        shutil.copy("s", "store")
        if (child := os.fork()) == 0:
            Database.execute, left[0] = dying, statements
            os._exit(run(words))
        finished = os.waitpid(child, 0)[1] == 0
        torn += os.path.exists("store-journal")
        assert state() == after if finished else state() in (before, after)
        if finished:
            break
    print(finished and torn > 0)
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
def test_a_kill_before_any_write_leaves_a_command_done_or_undone(tmp_path):
    with ModelStore.create(
        tmp_path / "s", X, LABELS, IDS, id_name="id", label_name="y", feature_names=list("abc")
    ) as store:
        store.remove("user00")
    with ModelStore(shutil.copy(tmp_path / "s", tmp_path / "later")) as later:
        later.remove(["user03", "early"], remember=True)
    (tmp_path / "rows.csv").write_text("id,a,b,c,y\nuser00,1,2,3,stays\nuser04,0,1,0,leaves\n")
    commands = [
        "update rows.csv --skip-removed",
        "update rows.csv --skip-removed --defer-erasure",
        "add rows.csv --skip-removed",
        "remove user05",
        "remove user05 --defer-erasure",
        "remove early --remember",
        "replay later",
    ]
    command = [sys.executable, "-c", KILLS, json.dumps([line.split() for line in commands])]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.check_output(command, text=True, env=environment, cwd=tmp_path, timeout=300)
    assert printed.split() == ["True"] * len(commands)
