"""Optional dependencies."""

import importlib
from types import ModuleType

from circuitc.ir.errors import MissingExtraError


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'this needs {module.partition(".")[0]}: in the circuitc folder, run pip install ".[{extra}]"'
        ) from error
