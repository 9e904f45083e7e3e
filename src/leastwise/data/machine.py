"""The cores and memory that this process may use: the machine's, or its container's share."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
MAX_THREADS = 8


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's Linux control group and those above it, as a limit on any of them applies."""
    for line in _words(MEMBERSHIP):
        _, controllers, group = [*line.split(":", 2), "", ""][:3]
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            yield from (CGROUPS / controllers / folder for folder in (relative, *relative.parents))


def _words(*paths: Path) -> list[str]:
    with suppress(OSError):
        return [word for path in paths for word in path.read_text().split()]
    return []


@cache
def _core_quota() -> float:
    quotas = [math.inf]
    for group in _control_groups("cpu"):
        words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if words and words[0].isdecimal():
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas)


def core_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(cores, _core_quota(), MAX_THREADS))


@cache
def memory_limit() -> float:
    """In bytes."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for group in _control_groups("memory"):
        words = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdecimal()]
    return min(limits)
