"""Refuse work that cannot fit in memory, before it starts."""

import os
from functools import cache
from pathlib import Path

from leastwise.errors import LeastwiseError


@cache
def memory_limit() -> float:
    """Bytes that this process may use: the machine's memory, or its container's share."""
    limits = [float("inf")]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (text := container.read_text().strip()).isdigit():
        limits.append(int(text))
    return min(limits)


def require_memory(size: float, what: str, way_out: str, limit: float | None = None) -> None:
    """`limit` is for work that another process does."""
    if size > 1e8 and size > 0.8 * (most := limit or memory_limit()):
        raise LeastwiseError(f"{what} needs about {size / 1e9:,.1f} GB of memory, of {most / 1e9:,.1f} GB. {way_out}")
