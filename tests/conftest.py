import collections
import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# Tests never touch the user's own cache. Workers and subprocesses inherit the folder.
if "CIRCUITC_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="circuitc-tests-")
    os.environ["CIRCUITC_CACHE"] = _cache.name
os.environ.setdefault("MPLBACKEND", "Agg")
# Every core has a worker already, and idle threads of BLAS would spin against them.
for _library in ("OMP", "OPENBLAS", "MKL"):
    os.environ.setdefault(f"{_library}_NUM_THREADS", "1")
os.environ.setdefault("NUMBA_OPT", "1")  # Numba's full optimiser takes longer than any test gains by it

# A background job starts with SIGINT ignored, and so would the tests of Ctrl-C and their subprocesses.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    seen = collections.Counter()
    for item in items:
        if mark := item.get_closest_marker("quick_one_in"):
            if seen[item.function] % mark.args[0]:
                item.add_marker(pytest.mark.slow)
            seen[item.function] += 1


def pytest_collection_finish():
    gc.freeze()  # or each collection walks all of PyTorch and JAX again


@pytest.fixture(scope="session")
def reference_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data is not beside this checkout")
    return folder
