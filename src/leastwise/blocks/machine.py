"""The cores and memory that this process may use: the machine's, or its container's share."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

MAX_THREADS = 8


class ControlGroups(NamedTuple):
    """Linux's limits on a process, in version 1 or 2. One on its own group or on any above it applies."""

    root: Path = Path("/sys/fs/cgroup")
    membership: Path = Path("/proc/self/cgroup")

    def cores(self) -> float:
        quotas = [math.inf]
        for group in self._folders("cpu"):
            words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
            if words and words[0].isdecimal():
                quotas.append(math.ceil(int(words[0]) / int(words[1])))
        return min(quotas)

    def memory(self) -> float:
        files = (group / name for group in self._folders("memory") for name in ("memory.max", "memory.limit_in_bytes"))
        return min((int(word) for file in files for word in _words(file) if word.isdecimal()), default=math.inf)

    def _folders(self, controller: str) -> Iterator[Path]:
        for line in _words(self.membership):
            _, controllers, group = [*line.split(":", 2), "", ""][:3]
            if not controllers or controller in controllers.split(","):
                relative = Path(group.lstrip("/"))
                yield from (self.root / controllers / folder for folder in (relative, *relative.parents))


def _words(*paths: Path) -> list[str]:
    with suppress(OSError):
        return [word for path in paths for word in path.read_text().split()]
    return []


@cache
def _core_quota() -> float:
    return ControlGroups().cores()


def core_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(cores, _core_quota(), MAX_THREADS))


@cache
def memory_limit() -> float:
    """In bytes."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    return min(installed, ControlGroups().memory())
