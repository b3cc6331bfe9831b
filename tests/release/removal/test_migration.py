import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from circuitc import CircuitError
from circuitc.removal import ModelStore, Release
from circuitc.removal.store import database

HERE = Path(__file__).parent

KILLS = """
import os, shutil, signal, sqlite3, sys
from circuitc.removal import ModelStore
from circuitc.removal.store.database import Database
original, path, rows = sys.argv[1:]
execute, left = Database.execute, [0]

def dying(self, *arguments):
    left[0] -= 1
    if left[0] == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    self.connection.execute("PRAGMA cache_size = 1")  # so that the file itself is half written
    return execute(self, *arguments)

for statements in range(1, 200):
    shutil.copy(original, path)
    os.chmod(path, 0o600)
    if (child := os.fork()) == 0:
        Database.execute, left[0] = dying, statements
        ModelStore(path)
        os._exit(0)
    finished = os.waitpid(child, 0)[1] == 0
    torn = open(path, "rb").read() != open(original, "rb").read() and os.path.exists(path + "-journal")
    connection = sqlite3.connect(path)
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    connection.close()
    assert version == 3 or open(path, "rb").read() == open(original, "rb").read()
    with ModelStore(path) as store:
        assert store.verify().ok and store.status()["rows"] == int(rows)
    print(version, torn)
    if finished:
        break
"""


@pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
@pytest.mark.parametrize(("name", "version", "rows"), [("measured", 1, "54"), ("version2/sparse", 2, "53")])
def test_a_kill_before_any_statement_leaves_one_version_or_the_other(tmp_path, name, version, rows):
    command = [sys.executable, "-c", KILLS, HERE / f"{name}.db", tmp_path / "store", rows]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    outcomes = subprocess.check_output(command, text=True, env=environment, timeout=120).splitlines()
    assert set(outcomes) == {f"{version} False", f"{version} True", "3 False"}


def test_a_read_only_store_is_read_and_left_as_it_is(tmp_path, monkeypatch):
    path, connect = shutil.copy(HERE / "paper.db", tmp_path), sqlite3.connect
    monkeypatch.setattr(
        database.sqlite3, "connect", lambda name, **options: connect(name.replace("=rw", "=ro"), **options)
    )
    with contextlib.closing(ModelStore(path)) as store:
        assert store.status()["removed_ids"] == 3
        with pytest.raises(CircuitError, match="readonly"):
            store.rebuild()
        with pytest.warns(UserWarning, match="will not count"):
            store.export(tmp_path / "weights.json")
    assert Path(path).read_bytes() == (HERE / "paper.db").read_bytes()


@pytest.mark.parametrize("name", ["measured.json", "pure.npz", "paper.json", "squared.npz", "squared.json"])
def test_an_export_of_the_release_loads(tmp_path, name):
    with ModelStore(shutil.copy(HERE / f"{Path(name).stem}.db", tmp_path)) as store:
        rows = [[0.5, -1, 2, 0], [1, 1, -1, 3]]
        assert Release.load(HERE / name).predict(rows).tolist() == store.release().predict(rows).tolist()
