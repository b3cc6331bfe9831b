"""What the processor offers."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

from circuitc.ir.errors import InputError


class Host(NamedTuple):
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    cache_bytes: int = 2**19  # of a core's second level. Where it is unknown, that of most smaller processors


# CIRCUITC_CPU may name one of these, to share a cache between machines or to compare instruction sets.
_LEVELS = {"x86-64-v2": (16, 16), "x86-64-v3": (32, 16), "x86-64-v4": (64, 32)}
_SECOND_LEVEL_SIZE = "/sys/devices/system/cpu/cpu0/cache/index2/size"


def host() -> Host:
    level = os.environ.get("CIRCUITC_CPU")
    native = _native()
    if not level:
        return native
    allowed = [
        name
        for name, (size, _) in _LEVELS.items()
        if "+sse4.2" in native.features and size <= native.vector_bytes
    ]
    if level not in allowed:
        raise InputError(f"CIRCUITC_CPU is {level!r}, but this processor can run only {allowed}")
    return Host(level, "", *_LEVELS[level])


@functools.cache
def _native() -> Host:
    import llvmlite.binding as llvm

    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    present = set(features.split(","))
    if "+avx512f" in present:
        level = _LEVELS["x86-64-v4"]
    elif "+avx2" in present:
        level = _LEVELS["x86-64-v3"]
    else:
        level = (16, 32 if llvm.get_process_triple().startswith(("aarch64", "arm64")) else 16)
    native = Host(llvm.get_host_cpu_name(), features, *level)
    try:
        size = 1024 * int(Path(_SECOND_LEVEL_SIZE).read_text().rstrip("K\n"))
    except (OSError, ValueError):
        return native
    return native._replace(cache_bytes=size) if size > 0 else native
