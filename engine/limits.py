"""What the machine, and any container or control group round this process, lets it use."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import loky

_MEMBERSHIPS, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's groups and of all above them, in both versions of cgroups."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (_MOUNT / controllers / each for each in (group, *group.parents))


def _numbers(*files: Path) -> list[int]:
    """Those in some files, or none if a file is missing or says that there is no limit."""
    try:
        words = [word for file in files for word in file.read_text().split()]
    except OSError:
        return []
    return list(map(int, words)) if all(map(str.isdecimal, words)) else []


@functools.cache
def usable_cpus() -> int:
    """By the affinity and the quotas. loky reads a container's, but none of a group from Slurm or systemd."""
    files = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
    quotas = (_numbers(*(group / name for name in names)) for group in _groups("cpu") for names in files)
    return int(min([loky.cpu_count(), *(math.ceil(time / period) for time, period in filter(None, quotas))]))


@functools.cache
def usable_memory() -> int:
    """In bytes."""
    files = (group / name for group in _groups("memory") for name in ("memory.max", "memory.limit_in_bytes"))
    limits = [limit for file in files for limit in _numbers(file)]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])
