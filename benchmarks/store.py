"""A store of 300,000 rows against scikit-learn's pipeline from the same CSV. `--million` runs every command.

Commands and the peer each run as a process of their own, so both times include starting Python.
"""

import harness  # isort: skip

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
ROWS, REMOVALS = 300_000, 1000


def measured(*words: Any) -> tuple[float, float]:
    """The seconds that Python takes, and its peak memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0, words
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def command(*words: Any) -> tuple[float, float]:
    return measured("-m", "circuitc", "model", *words)


def write(path: Path, rows: int, seed: int = 0) -> Path:
    """In another process, since a child's peak memory starts from its parent's."""
    measured(HERE / "store_table.py", "write", path, rows, seed)
    return path


def fit(table: Path, store: Path) -> tuple[float, float]:
    store.unlink(missing_ok=True)
    return command("fit", table, "--label", "left", "--id", "customer", "-o", store)


def against_the_pipeline(folder: Path) -> None:
    table, store = write(folder / "table.csv", ROWS), folder / "store.db"
    fits, peers = [], []
    for solver in ("lbfgs", "newton-cg"):
        peers.append(measured(HERE / "store_table.py", "fit", table, solver))
        fits.append(fit(table, store))
    peer, (seconds, memory) = "scikit-learn, the faster of two solvers", min(peers)
    harness.heading(f"A store of {ROWS:,} rows of 20 mixed columns")
    harness.row("`fit`", min(fits)[0], peer, seconds)
    harness.row("`fit`, peak memory", min(fits)[1], peer, memory, "MB")
    harness.row("the store", store.stat().st_size / 1e6, "the CSV", table.stat().st_size / 1e6, "MB")
    ids = [f"C0{row:07}" for row in np.random.default_rng(0).permutation(ROWS)[: REMOVALS + 4]]
    harness.row(
        "`remove`, with the erasure",
        min(command("remove", store, ids.pop()) for _ in "123")[0],
        peer,
        seconds,
    )
    harness.row(
        "`remove --defer-erasure`", command("remove", store, ids.pop(), "--defer-erasure")[0], peer, seconds
    )

    from circuitc.removal import ModelStore

    with ModelStore(store) as opened:
        times = 1e3 * np.array([harness.timed(lambda id_=id_: opened.remove(id_)) for id_ in ids])
        assert opened.verify().ok
    harness.row(f"a removal in an open store, mean of {REMOVALS:,}", times.mean(), peer, 1e3 * seconds, "ms")
    harness.row("the same, median", np.median(times), peer, 1e3 * seconds, "ms")
    print(
        f"\nThe mean includes reading the rows for the first removal. The slowest took {times.max():,.0f} ms."
    )


def a_million_rows(folder: Path) -> None:
    table, more = write(folder / "table.csv", 1_000_000), write(folder / "more.csv", 1000, seed=1)
    store, backup = folder / "store.db", folder / "backup.db"
    print("\n| a million rows | seconds | peak MB |\n|---|---|---|")
    print("| `fit` | {:.1f} | {:,.0f} |".format(*fit(table, store)), flush=True)
    shutil.copy(store, backup)
    for words in (
        ("add", store, more),
        ("update", store, more),
        ("remove", store, "C00000005"),
        ("remove", store, "C00000006", "--defer-erasure"),
        ("rebuild", store),
        ("replay", backup, store),
        ("refit", store, "--lam", "1e-4"),
        ("receipt", store, "C00000005"),
        ("status", store),
        ("verify", store),
        ("export", store, "-o", folder / "export.json"),
        ("weights", store, "plan=plan0"),
        ("predict", store, table, "-o", folder / "predictions.csv"),
        ("evaluate", store, table, "--lam", "1e-3"),
    ):
        name = " ".join([words[0], *(word for word in map(str, words) if word.startswith("--"))])
        print("| `{}` | {:.1f} | {:,.0f} |".format(name, *command(*words)), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (a_million_rows if "--million" in sys.argv else against_the_pipeline)(Path(scratch))
