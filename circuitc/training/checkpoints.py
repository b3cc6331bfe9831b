"""Lists of arrays, kept by name in memory or in a folder."""

import os
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from circuitc.backends.files import atomic_write
from circuitc.ir.errors import FormatError

_PRIVATE = 0o600  # a checkpoint is as sensitive as the data


class Checkpoints:
    def __init__(self) -> None:
        self._arrays: dict[str, list[np.ndarray]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def load(self, name: str) -> list[np.ndarray]:
        return self._arrays[name]

    def save(self, name: str, arrays: Sequence[np.ndarray]) -> None:
        self._arrays[name] = list(arrays)

    def drop(self, name: str) -> None:
        self._arrays.pop(name, None)


class DiskCheckpoints(Checkpoints):
    """Without a folder they go to a temporary one, which is removed with them."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self._is_temporary = folder is None
        self.folder = Path(tempfile.mkdtemp(prefix="circuitc-") if folder is None else folder)
        if folder is None:
            weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.npz"

    def __contains__(self, name: str) -> bool:
        return self._path(name).exists()

    def load(self, name: str) -> list[np.ndarray]:
        try:
            with np.load(self._path(name), allow_pickle=False) as archive:
                return [archive[key] for key in archive.files]
        except (zipfile.BadZipFile, ValueError, EOFError) as error:
            raise FormatError(f"{self._path(name)} is damaged ({error}); delete it, and run again") from None

    def save(self, name: str, arrays: Sequence[np.ndarray]) -> None:
        path = self._path(name)
        with open(path, "wb") if self._is_temporary else atomic_write(path, _PRIVATE) as file:
            np.savez(file, *arrays)

    def drop(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)
