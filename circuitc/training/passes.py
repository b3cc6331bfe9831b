"""Reverse passes for a measurement: within a budget of memory, resumable, and here or on a worker."""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from circuitc.backends.files import atomic_write
from circuitc.backends.lanes import PART
from circuitc.backends.memory import memory_bytes, size_text
from circuitc.ir.circuit import Circuit
from circuitc.ir.digest import digest
from circuitc.ir.errors import FormatError, InputError, LimitError
from circuitc.training.checkpoints import DiskCheckpoints
from circuitc.training.course import Course
from circuitc.training.driver import Driver
from circuitc.training.measuring import measurement_gradients
from circuitc.training.reversal import Record, Reversal, Slopes

RUN_VERSION = 1
RECORDED_BYTES = 2**27  # of states in memory; past that, the disk is about as quick
_WORK_TO_SPILL = (
    200  # products in a step for each byte of its state, at which writing it costs next to nothing
)
_LARGE_STATE = 2**23
_ADJOINT_BYTES = 2**26  # past which more lanes gain nothing
_MOST_STAGED = 64  # queries that share each step's replay


class Budget(NamedTuple):
    room: int  # bytes of states that are kept in memory
    together: int  # entries of a measurement in one pass


def budget_for(course: Course, memory: float | None) -> Budget:
    """`memory` is what a run may take beside the model and the data. By default, half of the machine's."""
    state, limit = course.state_bytes, memory_bytes() // 2 if memory is None else memory
    least = (
        5 * state
        + max(map(_working_entries, (step.circuit for step in course.steps)))
        * np.dtype(course.dtype).itemsize
    )
    if least > (memory_bytes() if memory is None else memory):
        given = (
            f"this machine has {size_text(memory_bytes())}"
            if memory is None
            else f"memory= is {size_text(memory)}"
        )
        raise LimitError(
            f"a reverse pass needs about {size_text(least)} of memory, and {given}; smaller batches with "
            "accumulation, or fewer trained parameters, need less"
        )
    spare = max(int(limit - least) // 2, 0)
    spills = state >= _LARGE_STATE and course.products >= _WORK_TO_SPILL * state * course.batches
    most = _MOST_STAGED if course.steps[0].is_staged else PART * max(_ADJOINT_BYTES // (PART * state), 1)
    together = min(1 + spare // (3 * state), most)
    return Budget(
        0 if spills else min(spare, RECORDED_BYTES),
        together - together % PART if together > PART else together,
    )


def _working_entries(step: Circuit) -> int:
    """An estimate: the step's products and its layers' results, with their slopes, and a few more."""
    held = sum(node.size for node in step.nodes if node.op in ("contract", "output"))
    return 3 * held + 4 * max(
        node.size for node in step.nodes if node.op in ("contract", "output", "add", "sub", "mul")
    )


class Passes:
    """The reverse passes through one training at the downweights `point`, which share its forward run.

    With a `folder`, all that is worked out is kept there, and a later process carries on from it.
    """

    def __init__(self, driver: Driver, point: np.ndarray, budget: Budget, folder: Path | None = None) -> None:
        self.driver, self.point, self.budget, self.folder = driver, point, budget, folder
        self.reversal = Reversal(driver, budget.room)
        self._record: Record | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Passes, (self.driver, self.point, self.budget)

    def record(self, status: np.ndarray | None = None) -> Record:
        if self._record is None:
            store = self.folder and DiskCheckpoints(self.folder)
            self._record = self.reversal.record(self.point, status, store or None)
        return self._record

    @property
    def is_recorded(self) -> bool:
        return self._record is not None

    def pieces(self, measurement: Circuit, most: int | None = None) -> list[range]:
        entries, size = (
            range(measurement.outputs[0].size),
            min(self.budget.together, most or self.budget.together),
        )
        return [entries[start : start + size] for start in range(0, len(entries), size)]

    def slopes(
        self, measurement: Circuit, entries: range, by_token: bool = False, status: np.ndarray | None = None
    ) -> Slopes:
        record = self.record(status)
        name = self.name(measurement, entries) if self.folder else None
        return self.reversal.pull_back(
            lambda: measurement_gradients(measurement, record.parameters, entries),
            len(entries),
            record,
            status,
            by_token,
            name,
        )

    @staticmethod
    def name(measurement: Circuit, entries: range) -> str:
        return f"slopes-{digest(measurement)[:24]}-{entries.start}-{entries.stop}"


def require_disk(passes: Passes) -> None:
    """A reverse pass can do with a few states on the disk, since it can work out the others again."""
    folder, state = passes.folder or Path(tempfile.gettempdir()), passes.driver.course.state_bytes
    if passes.folder is None and passes.reversal.fits_in_memory:
        return
    kept = sum(path.stat().st_size for path in folder.glob("*.npz")) if passes.folder else 0
    needed = state * (
        2 * len(passes.reversal.segments).bit_length() + 2 * passes.budget.together * bool(passes.folder)
    )
    if needed > kept + (free := shutil.disk_usage(folder).free):
        raise LimitError(
            f"the checkpoints need at least {size_text(needed)}, and the disk of {folder} has "
            f"{size_text(free)} free"
        )


@contextlib.contextmanager
def run_folder(path: str | os.PathLike[str], identity: Mapping[str, str], budget: Budget) -> Iterator[Budget]:
    """Take a folder for the run with this identity. It gives the budget that the run was begun with.

    That decides how the work is cut up, and so how it rounds.
    """
    import filelock

    folder = Path(path)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    manifest = folder / "run.json"
    if not manifest.exists() and any(not own.name.startswith(".") for own in folder.iterdir()):
        raise InputError(f"{folder} holds other files, and is no run of influence; choose another path")
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"another process is working in {folder}") from None
    with lock:
        if not manifest.exists():
            with atomic_write(manifest) as file:
                file.write(
                    json.dumps({"version": RUN_VERSION, "identity": identity, "budget": budget}).encode()
                )
        for leftover in [*folder.glob(".*.tmp"), *folder.glob("again-*.npz")]:
            leftover.unlink()
        yield _stored_budget(manifest, identity)


def _stored_budget(manifest: Path, identity: Mapping[str, str]) -> Budget:
    try:
        stored = json.loads(manifest.read_bytes())
        version, theirs, budget = (
            stored["version"],
            dict(stored["identity"]),
            Budget(*map(int, stored["budget"])),
        )
    except (ValueError, KeyError, TypeError):
        raise FormatError(f"{manifest} is damaged, or is not that of a run of influence") from None
    if version != RUN_VERSION:
        raise FormatError(f"{manifest.parent} has the format {version}, from a newer circuitc")
    if changed := [name for name, own in identity.items() if theirs.get(name) != own]:
        raise InputError(
            f"{manifest.parent} is from another run; what differs: {', '.join(changed)}. Choose another path"
        )
    return budget


def point_digest(point: np.ndarray) -> str:
    return hashlib.sha256(point.tobytes()).hexdigest()
