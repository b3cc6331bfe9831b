"""Two ways to rebuild a removed row from a store's file. Both work on 0.1.0's, and neither does now."""

import contextlib
import json
import runpy
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

from circuitc.cli.main import main
from circuitc.removal import ModelStore

HERE = Path(__file__).parent
TABLES = runpy.run_path(str(HERE / "write_leaky_files.py"))
ROW = 7


def query(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return [value for (value,) in connection.execute(statement)]


def length_from_scales(before, after, rows):
    """The default scale was 0.03 over the rows' root-mean-square length."""
    return np.sqrt(abs(rows * (0.03 / before) ** 2 - (rows - 1) * (0.03 / after) ** 2))


def likeness_of_the_gradient(path, X, y):
    """The cosine between each row and the gradient of the remaining rows at the file's working weights."""
    padding = 4096 if query(path, "PRAGMA user_version") == [1] else 4096 + 8  # and a checksum
    w = np.frombuffer(query(path, "SELECT data FROM weights")[0], offset=padding).reshape(3, -1)[1]
    rest, signs = np.delete(X, ROW, 0), np.delete(2 * y - 1, ROW)
    gradient = (len(rest) + 1) * w - (signs / (1 + np.exp(signs * (rest @ w)))) @ rest
    gradient -= w * (np.linalg.norm(gradient - w) < 1e-3)  # a fresh fit has no term for the removed row
    return np.abs(X @ gradient) / np.linalg.norm(X, axis=1) / np.linalg.norm(gradient)


def old(name, folder):
    path = Path(shutil.copy(HERE / f"{name}.db", folder))
    path.chmod(0o600)
    return path


def test_the_receipts_of_the_release_give_away_an_income_until_they_are_migrated(tmp_path):
    path, (X, _, _) = old("incomes", tmp_path), TABLES["incomes"]()
    fit, removal = map(json.loads, query(path, "SELECT json FROM receipts"))
    length = length_from_scales(fit["noise_scale"], removal["noise_scale"], len(X))
    assert length == pytest.approx(np.linalg.norm(X[ROW])) == pytest.approx(X[ROW, 1], rel=0.01)
    ModelStore(path).close()
    for secret in (fit["noise_scale"], fit["budget"], fit["spent"]):
        assert repr(secret).encode() not in path.read_bytes()
        assert np.float64(secret).tobytes() not in path.read_bytes()


def test_the_scales_now_tell_nothing_of_an_income(tmp_path):
    X, y, _ = TABLES["incomes"]()
    guesses = set()
    for income in (20, 45, 70, 90):
        X[ROW, 1] = income
        with ModelStore.create(tmp_path / str(income), X, y) as store:
            guesses.add(
                length_from_scales(store.status()["noise_scale"], store.remove(ROW).noise_scale, len(X))
            )
            assert store.receipts()[0]["noise_scale"] is store.receipts()[0]["budget"] is None
    assert len(guesses) == 1


def test_the_working_weights_of_the_release_give_away_a_picture_until_it_is_erased(tmp_path):
    path, (X, y, _) = old("pictures", tmp_path), TABLES["pictures"]()
    assert likeness_of_the_gradient(path, X, y)[ROW] > 0.999
    with ModelStore(path) as store:
        assert store.status()["erasure_owed"]
        released = store.release().coef
    assert main(["model", "remove", str(path), str(ROW)]) == 0
    assert likeness_of_the_gradient(path, X, y)[ROW] < 0.5
    with ModelStore(path) as store:
        assert not store.status()["erasure_owed"] and (store.release().coef == released).all()


def test_the_working_weights_now_do_no_better_than_chance(tmp_path):
    while_open, closed = [], []
    for seed in range(12):
        X, y, options = TABLES["pictures"](seed)
        with ModelStore.create(tmp_path / str(seed), X, y, **options) as store:
            store.remove(ROW)
            while_open.append(likeness_of_the_gradient(tmp_path / str(seed), X, y)[ROW])
        closed.append(likeness_of_the_gradient(tmp_path / str(seed), X, y)[ROW])
    chance = np.sqrt(2 / np.pi / X.shape[1])  # the mean for a direction that knows nothing of the row
    assert min(while_open) > 0.999 and np.mean(closed) < 1.7 * chance
