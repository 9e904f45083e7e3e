"""Refuse work that cannot fit in memory, before it starts where that can be foreseen."""

from collections.abc import Iterator
from contextlib import contextmanager

from leastwise.blocks.machine import memory_limit
from leastwise.errors import LeastwiseError


def require_memory(size: float, what: str, way_out: str, limit: float | None = None) -> None:
    """`limit` is for work that another process does."""
    if size > 1e8 and size > 0.8 * (most := limit or memory_limit()):
        raise LeastwiseError(f"{what} needs about {size / 1e9:,.1f} GB of memory, of {most / 1e9:,.1f} GB. " + way_out)


@contextmanager
def within_memory() -> Iterator[None]:
    """For what no estimate foresaw, such as a cap on the address space."""
    try:
        yield
    except MemoryError:
        raise LeastwiseError(
            "The machine ran out of memory. Use fewer terms or rows, or absorb large categories."
        ) from None
