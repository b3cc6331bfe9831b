"""Making, resuming, extending and repairing a sketch."""

import contextlib
import fcntl
import math
import os
import shutil
import sys
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from circuitc.backends.lanes import PART
from circuitc.backends.memory import memory_bytes
from circuitc.checks import real_number, thread_count, whole_number
from circuitc.deletion.container import Container, Part, PartKey
from circuitc.deletion.design import (
    DEFAULT_BYTES,
    DEFAULT_DIRECTIONS,
    PLAIN,
    RANDOM,
    Design,
    choose_design,
    part_cost,
    with_directions,
)
from circuitc.deletion.executors import compute_parts, worker_count
from circuitc.deletion.learner import Learner
from circuitc.deletion.parts import PartMaker
from circuitc.deletion.prediction import UnreliablePrediction
from circuitc.deletion.progress import progress_bar
from circuitc.deletion.sketches import Sketch
from circuitc.deletion.stability import Stability
from circuitc.ir.errors import InputError, LimitError, TraceError

MAX_SKETCH_DEGREE = 8
_PROBE_DEGREE = 3
_LONG_SECONDS = 10


def sketch(
    learner: Learner,
    degree: int = 3,
    directions: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    *,
    own_terms: bool = False,
    max_seconds: float | None = None,
    max_bytes: float | None = None,
    path: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Sketch:
    """Precompute what is needed to predict any deletion's effect on any measurement.

    With no count of random `directions`, the design is chosen from the number of units and the budget.
    With a count, `own_terms` adds each unit's own terms to them. With `path`, the sketch is written as it
    is computed; calling again resumes it, repairs it, or extends it to more directions. `executor` is a
    `concurrent.futures` executor or a Dask client. `progress` defaults to whether stderr is a terminal.
    """
    if not isinstance(learner, Learner):
        raise TraceError(f"cc.sketch needs a cc.Learner, not {type(learner).__name__}")
    if whole_number("the degree", degree) > MAX_SKETCH_DEGREE:
        raise LimitError(f"a sketch's degree is at most {MAX_SKETCH_DEGREE}; Learner.taylor goes higher")
    if directions is not None and (max_seconds, max_bytes) != (None, None):
        raise InputError("give either a count of directions or a budget, not both")
    request = {
        "degree": int(degree),
        "seed": whole_number("the seed", seed, least=0),
        "directions": None if directions is None else whole_number("directions", directions),
        "own_terms": bool(own_terms),
        "max_seconds": None if max_seconds is None else real_number("max_seconds", max_seconds, least=1e-3),
        "max_bytes": None if max_bytes is None else real_number("max_bytes", max_bytes),
    }
    return _Builder(learner, request, path, workers, executor, progress).build()


def extend(
    old: Sketch,
    learner: Learner,
    directions: int,
    *,
    path: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Sketch:
    request = {**old._container.manifest["request"], "directions": whole_number("directions", directions)}
    return _Builder(learner, request, path, workers, executor, progress, [old._container]).build()


@dataclass
class _Builder:
    learner: Learner
    request: dict[str, Any]
    path: str | os.PathLike[str] | None
    workers: int | None
    executor: Any
    progress: bool | None
    earlier: list[Container] = field(default_factory=list)  # whose parts can be reused

    def __post_init__(self) -> None:
        self.threads = worker_count(self.executor, thread_count(self.workers))
        self.remaining = 1 - float(self.learner.training.first_use.mean()) / self.learner.steps
        self.ready: dict[PartKey, Part] = {}
        self.part_seconds: float | None = None

    def build(self) -> Sketch:
        if self.path is None:
            container = Container.in_memory(*self._plan())
            self._fill(container)
            return Sketch(container)
        target, partial = Path(self.path), Path(f"{os.fspath(self.path)}.partial")
        with _exclusive(target):
            on_disk = {
                path: Container.open(path, path == partial) for path in (partial, target) if path.exists()
            }
            self.earlier += on_disk.values()
            design, manifest = self._plan()
            if target in on_disk and on_disk[target].design == design:
                if on_disk[target].missing():
                    self._fill(Container.open(target, writable=True))
            else:
                resumes = partial in on_disk and on_disk[partial].design == design
                self._fill(on_disk[partial] if resumes else Container.create(partial, design, manifest))
                os.replace(partial, target)
            return Sketch(Container.open(target))

    def _plan(self) -> tuple[Design, dict[str, Any]]:
        learner, request = self.learner, self.request
        if self.earlier:
            for container in self.earlier:
                self._require_same(container)
            old = max(self.earlier, key=lambda container: container.design.directions)
            design = with_directions(old.design, request["directions"] or old.design.directions)
            stability = Stability(tuple(old.manifest["stability"]))
            self._require_room(design)
        else:
            own = request["own_terms"] and request["directions"] is not None
            base = Design(
                len(learner.ids),
                learner.training.layout.size,
                request["degree"],
                0,
                own,
                own,
                0,
                request["seed"],
            )
            design = self._chosen(base)
            self._require_room(design)
            stability = self._probe(base)
            if request["max_seconds"] is not None:
                design = self._chosen(base)
        if stability.warning:
            warnings.warn(stability.warning, UnreliablePrediction, stacklevel=4)
        return design, {
            "request": request,
            "fingerprint": learner.training.fingerprint,
            "layout": learner.training.layout.to_json(),
            "ids": learner.training.units.given_ids,
            "labels": learner.training.units.given_labels,
            "stability": stability.norms,
        }

    def _chosen(self, base: Design) -> Design:
        request = self.request
        if request["directions"] is not None:
            return with_directions(base, request["directions"])
        max_cost = DEFAULT_DIRECTIONS / PART
        if request["max_seconds"] is not None:
            max_cost = (
                request["max_seconds"] * self.threads / self.part_seconds if self.part_seconds else math.inf
            )
        return choose_design(
            base,
            self.remaining,
            max_cost,
            DEFAULT_BYTES if request["max_bytes"] is None else request["max_bytes"],
        )

    def _probe(self, base: Design) -> Stability:
        """Train once, then run eight random directions: they show roughness, and what a part costs."""
        probe = replace(base, degree=max(base.degree, _PROBE_DEGREE), directions=PART)
        maker = PartMaker(self.learner.training.trainer, probe, self.learner.training.first_use)
        self.ready[PLAIN, 0] = maker((PLAIN, 0))
        maker.trainer.prepare(probe.mode(RANDOM))
        start = time.perf_counter()
        part = maker((RANDOM, 0))
        self.part_seconds = (
            (time.perf_counter() - start) * part_cost(base.mode(RANDOM)) / part_cost(probe.mode(RANDOM))
        )
        self.ready[RANDOM, 0] = {**part, "parameters": part["parameters"][:, : base.mode(RANDOM).components]}
        return Stability.of_parts([part["parameters"]], base.units)

    def _require_same(self, container: Container) -> None:
        Sketch(container)._require_made_by(self.learner)
        stored, wanted = container.manifest["request"], self.request
        changed = [name for name in wanted if stored[name] != wanted[name]]
        if wanted["directions"] is not None and wanted["directions"] >= container.design.directions:
            changed = [name for name in changed if name != "directions"]
        if changed:
            differences = ", ".join(
                f"{name} was {stored[name]} and is now {wanted[name]}" for name in changed
            )
            raise InputError(
                f"{container.name} was made with other settings: {differences}; choose another path"
            )

    def _require_room(self, design: Design) -> None:
        needs = f"a sketch of {design} takes {_size_text(design.size)}"
        if self.path is None:
            if design.size > memory_bytes() * 3 // 4:
                raise LimitError(
                    f"{needs}, and this machine has {_size_text(memory_bytes())} of memory; "
                    "give path= to write it to disk, or ask for fewer directions"
                )
        elif all(container.design != design for container in self.earlier):
            free = shutil.disk_usage(Path(self.path).parent).free
            if design.size > free:
                raise LimitError(f"{needs}, and the disk of {self.path} has {_size_text(free)} free")

    def _fill(self, container: Container) -> None:
        design, missing = container.design, []
        for key in container.missing():
            source = next((old for old in self.earlier if old is not container and old.has(key)), None)
            if source is not None or key in self.ready:
                container.write(key, self.ready[key] if source is None else source.read(key))
            else:
                missing.append(key)
        if self.part_seconds is not None:
            seconds = self.part_seconds * design.cost(self.remaining) / self.threads
            if self.progress or (self.progress is None and seconds > _LONG_SECONDS):
                print(
                    f"sketching {design}\nexpect about {math.ceil(seconds)} s and {_size_text(design.size)}",
                    file=sys.stderr,
                )
        maker = PartMaker(self.learner.training.trainer, design, self.learner.training.first_use)
        with progress_bar(self.progress) as report:
            parts = compute_parts(maker, missing, self.threads, self.executor, report)
            with contextlib.closing(parts):
                for key, part in parts:
                    container.write(key, part)
        container.flush()


@contextlib.contextmanager
def _exclusive(target: Path) -> Iterator[None]:
    """Two builds of one file would overwrite each other's parts. A killed build holds no lock."""
    lock = target.with_name(f".{target.name}.lock")
    try:
        descriptor = os.open(lock, os.O_CREAT | os.O_WRONLY, 0o600)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    with open(descriptor, "wb"):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another process is building {target}") from None
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


def _size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
