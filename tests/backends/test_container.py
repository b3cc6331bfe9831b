import math

import psutil
import pytest

from circuitc.backends import container, threads
from circuitc.backends.memory import memory_bytes

UNLIMITED = (math.inf, math.inf)
CASES = {
    "docker, version 2": ("0::/", {"memory.max": "5000000", "cpu.max": "50000 100000"}, (5_000_000, 1)),
    "docker, version 1, whose own group is mounted as the root": (
        "4:memory:/docker/a1\n2:cpu,cpuacct:/docker/a1\n1:name=systemd:/docker/a1",
        {
            "memory/memory.limit_in_bytes": "5000000",
            "cpu/cpu.cfs_quota_us": "250000",
            "cpu/cpu.cfs_period_us": "100000",
        },
        (5_000_000, 3),
    ),
    "a step of a job, whose limit is on the job": (
        "0::/jobs/7/step",
        {
            "jobs/memory.max": "9000000",
            "jobs/7/memory.max": "5000000",
            "jobs/7/step/memory.max": "max",
            "jobs/8/memory.max": "1000000",
            "jobs/7/cpu.max": "100000 100000",
        },
        (5_000_000, 1),
    ),
    "no limit, version 2": ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, UNLIMITED),
    "no limit, version 1": (
        "1:cpu:/",
        {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
        UNLIMITED,
    ),
    "not Linux": (None, {}, UNLIMITED),
}


@pytest.mark.parametrize("case", CASES)
def test_the_limits_of_a_container_are_kept(case, tmp_path, monkeypatch):
    membership, files, (memory, cores) = CASES[case]
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(container, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(container, "_MOUNT", tmp_path)
    monkeypatch.setattr(threads, "_core_limit", container.core_limit)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: set(range(64)), raising=False)
    assert memory_bytes() == min(memory, psutil.virtual_memory().total)
    assert threads.available_cores() == min(cores, 64)
