"""Making, resuming, extending and repairing a sketch's container."""

import contextlib
import errno
import os
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from circuitc.backends.lanes import PART
from circuitc.backends.memory import memory_bytes, size_text, within_memory
from circuitc.checks import thread_count
from circuitc.deletion.building.effects import fill_effects, fill_estimates
from circuitc.deletion.building.grouping import choose_groups, value_groups
from circuitc.deletion.building.parts import PartMaker, compute_parts, work
from circuitc.deletion.building.planning import (
    SketchRequest,
    SketchSettings,
    make_plan,
    probe_training,
)
from circuitc.deletion.executors import worker_count
from circuitc.deletion.influence.exact import Run
from circuitc.deletion.influence.sampled import require_scratch
from circuitc.deletion.predicting.contents import Contents, roughness, stability_of
from circuitc.deletion.prediction import UnreliablePrediction
from circuitc.deletion.progress import progress_bar
from circuitc.deletion.storing.container import PRIVATE, Container, Part, PartKey
from circuitc.deletion.storing.design import EFFECTS, GROUPS, PLAIN, PROBES, SLOPES, Design, with_directions
from circuitc.deletion.storing.family import Family
from circuitc.ir.circuit import Circuit
from circuitc.ir.errors import InputError, LimitError
from circuitc.training.measuring import measure
from circuitc.training.parameters import flat
from circuitc.training.training import Training

_LONG_SECONDS = 10
# These hash circuits, which another version of circuitc may trace into other gates.
_TRACED = {"loss", "optimiser", "polynomial option"}
_SAME_RESULT = {"float64": 1e-12, "float32": 1e-5}


def require_made_by(container: Container, training: Training, family: Sequence[Circuit] = ()) -> None:
    """A sketch of `queries=` holds no parameters, so its training is known by the values of that `family`."""
    stored, own = container.manifest["fingerprint"], training.fingerprint
    changed = [name for name, value in own.items() if stored.get(name, value) != value]
    # An earlier release read a loader's data into arrays, and hashed those.
    is_read_otherwise = ("batches" in own) != ("batches" in stored)
    if not (changed or is_read_otherwise):
        return
    if set(changed) <= _TRACED and container.has((PLAIN, 0)):
        part, trained = container.read((PLAIN, 0)), training.trained
        before = part["values" if container.design.entries else "parameters"]
        now = flat([measure(circuit, trained) for circuit in family] if family else trained)
        tolerance = _SAME_RESULT[training.layout.dtype] * np.linalg.norm(before)
        if now.shape == before.shape and np.linalg.norm(now - before) <= tolerance:
            return
    differences = ", ".join(changed + ["batches"] * is_read_otherwise)
    raise InputError(f"{container.name} was made by another learner; what differs: {differences}")


@dataclass
class SketchBuilder:
    request: SketchRequest
    path: str | os.PathLike[str] | None = None
    workers: int | None = None
    executor: Any = None
    progress: bool | None = None
    earlier: list[Container] = field(default_factory=list)  # whose parts can be reused
    warns: bool = True  # of a rough training

    def __post_init__(self) -> None:
        self.training = self.request.training
        self.threads = worker_count(self.executor, thread_count(self.workers))
        self._probed: dict[PartKey, Part] = {}

    def build(self) -> Container:
        if self.path is None:
            design, manifest = self._plan()
            with within_memory(_no_room(design, "this process may not take that much memory")):
                container = Container.in_memory(design, manifest)
                self._fill(container)
            return container
        target, partial = Path(self.path), Path(f"{os.fspath(self.path)}.partial")
        with _exclusive(target):
            with contextlib.ExitStack() as files:

                def opened(container: Container) -> Container:
                    return files.enter_context(contextlib.closing(container))

                on_disk = {
                    p: opened(Container.open(p, p == partial)) for p in (partial, target) if p.exists()
                }
                self.earlier += on_disk.values()
                design, manifest = self._plan()
                is_new = target not in on_disk or on_disk[target].design != design
                if is_new:
                    resumes = partial in on_disk and on_disk[partial].design == design
                    self._fill(
                        on_disk[partial] if resumes else opened(Container.create(partial, design, manifest))
                    )
                elif on_disk[target].missing():
                    self._fill(opened(Container.open(target, writable=True)))
            if is_new:  # only now, since Windows cannot rename an open file
                os.replace(partial, target)
            return Container.open(target)

    def _plan(self) -> tuple[Design, dict[str, Any]]:
        request, training = self.request, self.training
        units = training.units
        described = {
            "layout": training.layout.to_json(),
            "ids": units.given_ids,
            "labels": units.given_labels,
        }
        if self.earlier:
            for container in self.earlier:
                self._require_same(container)
            old = max(self.earlier, key=lambda own: (own.design.directions, own.design.passes))
            design, manifest = old.design, {**old.manifest, **described}
            if request.settings.directions is not None:
                design = with_directions(design, request.settings.directions)
                manifest["request"] = {**manifest["request"], "directions": design.directions, "passes": None}
            if request.adds_to(design):
                design = replace(design, passes=request.passes)
                manifest["request"] = {**manifest["request"], "passes": request.settings.passes}
            self._require_room(design)
            self._warn(roughness(stability_of(old), design))
            return design, manifest
        design = request.choose()
        if request.settings.max_seconds is None:
            self._require_room(design)
        probe = probe_training(training, design)
        design, self._probed = request.choose(probe, self.threads), probe.parts
        self._require_room(design)
        plan = make_plan(request, design, probe, self.threads)
        self._warn(plan.warning)
        if self.progress or (self.progress is None and plan.seconds > _LONG_SECONDS):
            print(replace(plan, warning=None), file=sys.stderr)
        family = Family.of(request.family, training.layout, training.trained) if request.family else None
        return design, {
            **described,
            "request": asdict(request.settings),
            "fingerprint": training.fingerprint,
            "stability": probe.stability.norms,
            "interaction": probe.stability.interaction,
            "groups": [name for name, _ in self._named_groups(design, request.groups)],
            "declared": {name: positions.tolist() for name, positions in request.groups.items()},
            **(family.to_manifest() if family else {"family": None}),
        }

    def _warn(self, caution: str | None) -> None:
        if caution and self.warns:
            warnings.warn(caution, UnreliablePrediction, stacklevel=5)

    def _named_groups(self, design: Design, declared: dict[str, np.ndarray]) -> list[tuple[str, np.ndarray]]:
        """The user's groups, then the values, which leave half of the lanes to any clusters."""
        spare = design.groups - len(declared)
        values = value_groups(self.training, spare // 2 if design.has_signatures else spare) if spare else {}
        return [*declared.items(), *values.items()]

    def _require_same(self, container: Container) -> None:
        require_made_by(
            container, self.training, list(self.request.family.values()) if container.design.entries else ()
        )
        wanted, family = self.request.settings, container.manifest.get("family")
        changed = wanted.differences(SketchSettings(**container.manifest["request"]))
        if wanted.directions is not None and wanted.directions >= container.design.directions:
            changed.pop("directions", None)
            changed.pop("passes", None)
        if self.request.adds_to(container.design):
            changed.pop("passes", None)
        if (family or self.request.family) and not (
            family
            and Family.from_manifest(container.manifest).is_same(self.request.family, self.training.layout)
        ):
            changed["queries"] = "the queries differ"
        if changed:
            raise InputError(
                f"{container.name} was made with other settings: {', '.join(changed.values())}; "
                "choose another path"
            )

    def _require_room(self, design: Design) -> None:
        require_scratch(design.units, design.width)
        if self.path is None:
            if design.size > memory_bytes() * 3 // 4:
                raise LimitError(_no_room(design, f"there is {size_text(memory_bytes())} of memory"))
        elif all(container.design != design for container in self.earlier):
            free = shutil.disk_usage(Path(self.path).parent).free
            if design.size > free:
                raise LimitError(f"{_needs(design)}, and the disk of {self.path} has {size_text(free)} free")

    def _fill(self, container: Container) -> None:
        design, training = container.design, self.training
        missing = [key for key in container.missing() if not self._copy(key, container)]
        trainings = [training, *(training.reseeded(seed) for seed in range(1, design.seeds))]
        maker = PartMaker(
            design,
            training.layout,
            [own.driver for own in trainings],
            [own.first_use for own in trainings],
            [training.measurement(circuit) for circuit in self.request.family.values()],
        )
        if design.passes:
            self._fill_from_passes(maker, container)
            missing = container.missing()
        first, last = ([key for key in missing if (key[0] == GROUPS) == late] for late in (False, True))
        done, total = (sum(work(maker, key) for key in keys) for keys in (first, missing))
        with progress_bar(self.progress) as report:
            self._compute(maker, first, container, lambda work: report(work / max(total, 1)))
            if last:  # the clusters are found in the units' own effects, so these parts wait for the others
                declared = {name: np.array(own) for name, own in container.manifest["declared"].items()}
                named = [positions for _, positions in self._named_groups(design, declared)]
                coherence = Contents(container, training.layout).coherence
                groups = choose_groups(named, coherence, design.groups, design.seed, training)
                maker = replace(maker, groups=groups, declared=len(declared))
                self._compute(maker, last, container, lambda work: report((done + work) / max(total, 1)))
        container.flush()

    def _fill_from_passes(self, maker: PartMaker, container: Container) -> None:
        def compute(keys: list[PartKey]) -> None:
            total = max(sum(work(maker, key) for key in keys), 1)
            with progress_bar(self.progress, "the reverse passes") as report:
                self._compute(maker, keys, container, lambda done: report(done / total))

        run = Run(executor=self.executor, progress=self.progress)
        for seed in range(container.design.seeds):
            if maker.family:
                fill_estimates(container, maker, seed, run)
            else:
                fill_effects(container, maker, seed, run, compute)

    def _copy(self, key: PartKey, container: Container) -> bool:
        """Take a part from the probe, or from an earlier sketch, where each seed may have had fewer parts."""
        if key in self._probed:
            container.write(key, self._probed.pop(key))
            return True
        kind, index = key
        seed, place = divmod(index, len(container.design.parts_of(kind, 0)))
        for old in self.earlier:
            parts = old.design.parts_of(kind, seed)
            # More passes change every estimate, and fill up the last part of probes.
            is_outdated = kind in (EFFECTS, SLOPES) or (kind == PROBES and place == old.design.passes // PART)
            if is_outdated and old.design.passes != container.design.passes:
                continue
            if old is not container and place < len(parts) and old.has((kind, parts[place])):
                container.write(key, old.read((kind, parts[place])))
                return True
        return False

    def _compute(
        self, maker: PartMaker, keys: list[PartKey], container: Container, report: Callable[[float], None]
    ) -> None:
        with contextlib.closing(compute_parts(maker, keys, self.threads, self.executor, report)) as parts:
            for key, part in parts:
                container.write(key, part)


@contextlib.contextmanager
def _exclusive(target: Path) -> Iterator[None]:
    """Two builds of one file would overwrite each other's parts. A killed build holds no lock."""
    import filelock

    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(target))
    path = target.with_name(f".{target.name}.lock")
    try:
        lock = filelock.FileLock(path, mode=PRIVATE).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"another process is building {target}") from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                path.unlink()


def _needs(design: Design) -> str:
    return f"a sketch of {design} takes {size_text(design.size)}"


def _no_room(design: Design, reason: str) -> str:
    return f"{_needs(design)}, and {reason}; give path= to write it to disk, or ask for a smaller one"
