"""The limits that Linux's control groups, of version 1 or 2, put on this process. psutil omits them."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, whose limits hold too.

    A container may see its own group as the root, and then the longer paths do not exist.
    """
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = PurePosixPath(name.lstrip("/"))
                yield from (_MOUNT / (controllers and controller) / own for own in (group, *group.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """What the files hold. It is empty where they are missing or set no limit, which is `max` or -1."""
    try:
        words = [word for name in names for word in (folder / name).read_text().split()]
    except OSError:
        return []
    return list(map(int, words)) if all(word.isdigit() for word in words) else []


def memory_limit() -> float:
    """In bytes, or infinity."""
    names = ("memory.max", "memory.limit_in_bytes")
    limits = [limit for folder in _groups("memory") for name in names for limit in _numbers(folder, name)]
    return min(limits, default=math.inf)


def core_limit() -> float:
    """The quota of processor time, rounded up to whole cores, or infinity."""
    shares = [
        _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for folder in _groups("cpu")
    ]
    return min((math.ceil(quota / period) for quota, period in filter(None, shares)), default=math.inf)
