"""The interface of whatever supplies blocks to a pass, and the source for data in memory."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Generic

import numpy as np

from leastwise.blocks.accumulators import S, merge
from leastwise.blocks.chunks import Block, Chunk
from leastwise.blocks.columns import Numbers, concatenate
from leastwise.blocks.machine import MAX_THREADS, core_count
from leastwise.blocks.progress import Progress
from leastwise.blocks.threads import in_parallel

BLOCK_ROWS = 65_536
REUSED_BYTES = 30 << 20
CONVERTED_CELLS = 5_000_000
# The column, its sorted copy, and a share of the order.
GATHERED_CELL_BYTES = 24.0

BlockFunction = Callable[[Block], S | None]


@cache
def _reuse_memory() -> None:
    """Once an array this large has been freed, glibc reuses the blocks' arrays. Paging each in anew would more than
    double the time of a pass. The array is never touched, so it takes no memory."""
    np.empty(REUSED_BYTES, np.uint8)


def fold_chunk(
    chunk: Chunk, function: BlockFunction[S], block_rows: int, threads: int = 1, progress: Progress | None = None
) -> S | None:
    """The merged summaries of a chunk's blocks. The runs and the order of merging do not depend on the cores."""
    _reuse_memory()
    if chunk.length <= block_rows:
        with np.errstate(all="ignore"):
            return function(Block.whole(chunk)) if chunk.length else None
    # An even number of equal blocks shares out well among the cores.
    blocks = 2 * -(-chunk.length // (2 * block_rows))
    runs, block_rows = min(MAX_THREADS, blocks), -(-chunk.length // blocks)
    stop, done = threading.Event(), [0] * runs

    def run(share: int) -> S | None:
        first, last = (min(blocks * at // runs * block_rows, chunk.length) for at in (share, share + 1))
        total = None
        with np.errstate(all="ignore"):
            for start in range(first, last, block_rows):
                if stop.is_set():
                    break
                total = merge(total, function(Block(chunk, slice(start, min(start + block_rows, last)))))
                done[share] = start - first
                if progress is not None and threading.get_ident() == caller:
                    progress.update(sum(done) / chunk.length)
        return total

    caller, merged = threading.get_ident(), _InOrder[S]()
    if threads > 1:
        in_parallel(lambda share: merged.add(share, run(share)), range(runs), stop)
    else:
        for share in range(runs):
            merged.add(share, run(share))
    return merged.total


class _InOrder(Generic[S]):
    """Merges the runs' summaries in their own order, each as soon as it can, so that few are held at once."""

    def __init__(self) -> None:
        self.total: S | None = None
        self._waiting: dict[int, S | None] = {}
        self._next, self._lock = 0, threading.Lock()

    def add(self, run: int, summary: S | None) -> None:
        with self._lock, np.errstate(all="ignore"):
            self._waiting[run] = summary
            while self._next in self._waiting:
                self.total = merge(self.total, self._waiting.pop(self._next))
                self._next += 1


def joined(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    return Chunk({name: concatenate([chunk.columns[name] for chunk in chunks]) for name in chunks[0].columns})


def single_precision(chunk: Chunk) -> frozenset[str]:
    return frozenset(name for name, c in chunk.columns.items() if isinstance(c, Numbers) and c.single_precision)


class Source(ABC):
    """The columns that one call uses, readable any number of times."""

    text_columns: frozenset[str]
    zoned_columns: frozenset[str]

    @property
    @abstractmethod
    def single_precision_columns(self) -> frozenset[str]:
        """The columns that are stored as float32."""

    @abstractmethod
    def fold(self, function: BlockFunction[S], block_rows: int = 0) -> S | None:
        """One pass: `function` on every block, merged in row order. None if there are no rows."""

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]:
        """The rows themselves, a run at a time; at least one chunk, which may be empty."""

    @abstractmethod
    def gathered(self, purpose: str, arrange: Callable[[Chunk], Chunk] | None = None) -> "Source":
        """The same rows as a single chunk, for the methods that must hold them all."""

    @abstractmethod
    def mapped(self, change: Callable[[Chunk], Chunk], text_columns: frozenset[str]) -> "Source":
        """The same rows with each chunk changed, after which `text_columns` are the ones that hold labels."""

    def only(self, columns: Sequence[str]) -> "Source":
        """The same rows for a pass that needs just these columns, where reading fewer saves time."""
        return self

    @property
    def only_chunk(self) -> Chunk | None:
        """The whole data, if it is one chunk in this process."""
        return None

    def first_chunk(self) -> Chunk | None:
        """None unless it can be had in this process, without a pass."""
        return self.only_chunk

    def fold_chunks(self, function: BlockFunction[S]) -> S | None:
        """One pass, with each chunk as one block."""
        return self.fold(function, 1 << 62)


class MemorySource(Source):
    """`guard` raises an error if the user has changed the arrays that the chunk refers to."""

    def __init__(self, chunk: Chunk, guard: Callable[[], None] | None = None) -> None:
        self._chunk, self._guard = chunk, guard
        self.text_columns, self.zoned_columns = chunk.text_columns, chunk.zoned_columns
        # Converting a column with gaps once spares doing so in every pass, as far as memory allows.
        spare = CONVERTED_CELLS
        for name, column in chunk.columns.items():
            if isinstance(column, Numbers) and not isinstance(column.values, np.ndarray) and spare >= chunk.length:
                chunk.columns[name], spare = column.converted(), spare - chunk.length

    @property
    def only_chunk(self) -> Chunk:
        return self._chunk

    @property
    def single_precision_columns(self) -> frozenset[str]:
        return single_precision(self._chunk)

    def fold(self, function: BlockFunction[S], block_rows: int = 0) -> S | None:
        block_rows = block_rows or BLOCK_ROWS
        if self._verified().length <= block_rows:
            return fold_chunk(self._chunk, function, block_rows)
        with Progress("Computing") as progress:
            return fold_chunk(self._chunk, function, block_rows, core_count(), progress)

    def chunks(self) -> Iterator[Chunk]:
        yield self._verified()

    def gathered(self, purpose: str, arrange: Callable[[Chunk], Chunk] | None = None) -> Source:
        return MemorySource(arrange(self._verified()), self._guard) if arrange else self

    def mapped(self, change: Callable[[Chunk], Chunk], text_columns: frozenset[str]) -> Source:
        return MemorySource(change(self._chunk), self._guard)

    def _verified(self) -> Chunk:
        if self._guard:
            self._guard()
        return self._chunk
