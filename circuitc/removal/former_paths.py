"""Pickles name their classes' modules, so the paths that modules had in a release can still be imported."""

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MOVED = {
    "accounting": ("account", "measured", "noise", "paper", "receipts", "settings"),
    "encoding": ("cells",),
    "estimators": ("encoder", "layers", "pipeline", "private"),
    "model": ("owners", "problem"),
    "solving": ("losses", "matrices", "objective", "rows", "tracker"),
}
_PATHS = {
    f"circuitc.removal.{name}": f"circuitc.removal.{package}.{name}"
    for package, names in _MOVED.items()
    for name in names
}


class FormerPaths(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name in _PATHS else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_PATHS[module.__name__])
