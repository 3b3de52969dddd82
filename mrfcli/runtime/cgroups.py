"""The CPU and memory quotas of a Linux container or Slurm job, which the host's counts omit. Elsewhere they are inf."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def _read_limits(controller: str, *file_names: str) -> Iterator[list[float]]:
    """Yield the numbers in `file_names` for the process's group and each ancestor that sets a limit.

    `controller` names a hierarchy of cgroup v1, or is "" for v2.
    """
    groups = {Path()}
    with suppress(OSError):
        for _, controllers, group in (line.split(":", 2) for line in MEMBERSHIP.read_text().splitlines()):
            if controller in controllers.split(","):
                groups |= {Path(group.lstrip("/")), *Path(group.lstrip("/")).parents}
    for directory in (ROOT / controller / group for group in groups):
        with suppress(OSError, ValueError):
            numbers = [float(word) for name in file_names for word in (directory / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers


@cache  # called by every solve
def read_core_quota() -> float:
    quotas = [*_read_limits("", "cpu.max"), *_read_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((quota[0] / quota[-1] for quota in quotas), default=math.inf)


def read_memory_quota() -> float:
    return min([*_read_limits("", "memory.max"), *_read_limits("memory", "memory.limit_in_bytes"), [math.inf]])[0]
