"""Who supplies the blocks and who runs the function: memory, or a stream of batches."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.data.blocks import Block, Chunk
from leastwise.data.columns import Numbers, concatenate
from leastwise.data.frames import to_column
from leastwise.data.machine import core_count
from leastwise.data.memory import require_memory
from leastwise.data.progress import Progress
from leastwise.data.summaries import merge
from leastwise.data.threads import in_parallel

if TYPE_CHECKING:
    from leastwise.data.files import Dataset

BLOCK_ROWS = 65_536
WHOLE_BYTES = 128 << 20
CONVERTED_CELLS = 5_000_000
# The column, its sorted copy, and a share of the order.
GATHERED_CELL_BYTES = 24.0

BlockFunction = Callable[[Block], Any]


def fold_chunk(
    chunk: Chunk, function: BlockFunction, block_rows: int, threads: int = 1, progress: Progress | None = None
) -> Any:
    """The merged summaries of a chunk's blocks. Each thread takes a fixed run, so results repeat exactly."""
    if chunk.length <= block_rows:
        with np.errstate(all="ignore"):
            return function(Block.whole(chunk)) if chunk.length else None
    threads = min(threads, -(-chunk.length // block_rows))
    stop = threading.Event()

    def run(share: int) -> Any:
        first, last = chunk.length * share // threads, chunk.length * (share + 1) // threads
        total = None
        with np.errstate(all="ignore"):
            for start in range(first, last, block_rows):
                if stop.is_set():
                    break
                total = merge(total, function(Block(chunk, slice(start, min(start + block_rows, last)))))
                if progress is not None and share == 0:
                    progress.update(start / last)
        return total

    return reduce(merge, in_parallel(run, range(threads), stop))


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
    def fold(self, function: BlockFunction, block_rows: int = 0) -> Any:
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

    def fold_chunks(self, function: BlockFunction) -> Any:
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

    def fold(self, function: BlockFunction, block_rows: int = 0) -> Any:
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


def _chunk_of(batch: Any, names: Mapping[str, str], offset: int = 0) -> Chunk:
    return Chunk({name: to_column(name, batch.get_column(own)) for name, own in names.items()}, offset)


def _read_ahead(chunks: Generator[Chunk, None, None]) -> Generator[Chunk, None, None]:
    """Each chunk is read while the one before it is in use."""
    from concurrent.futures import ThreadPoolExecutor

    with closing(chunks), ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = reader.submit(next, chunks, None)
            yield chunk


@dataclass(eq=False)
class StreamSource(Source):
    """Files and lazy frames, a batch at a time.

    `names` maps each column to its name in the dataset, where those in `verbatim` are read with their spelling.
    """

    dataset: "Dataset"
    names: Mapping[str, str]
    verbatim: Collection[str]
    text_columns: frozenset[str]
    zoned_columns: frozenset[str]
    singles: frozenset[str]
    changes: tuple[Callable[[Chunk], Chunk], ...] = ()

    @property
    def single_precision_columns(self) -> frozenset[str]:
        return self.singles

    def mapped(self, change: Callable[[Chunk], Chunk], text_columns: frozenset[str]) -> Source:
        return replace(self, changes=(*self.changes, change), text_columns=text_columns)

    def only(self, columns: Sequence[str]) -> Source:
        return replace(self, names={name: self.names[name] for name in columns})

    def _batches(self) -> Iterator[Any]:
        return self.dataset.batches(list(self.names.values()), verbatim=self.verbatim)

    def _chunk(self, batch: Any, offset: int = 0) -> Chunk:
        return reduce(lambda chunk, change: change(chunk), self.changes, _chunk_of(batch, self.names, offset))

    def _read(self) -> Generator[Chunk, None, None]:
        offset = 0
        for batch in self._batches():
            yield self._chunk(batch, offset)
            offset += batch.height

    def chunks(self) -> Generator[Chunk, None, None]:
        expected = self.dataset.row_estimate()
        with Progress("Reading") as progress, closing(_read_ahead(self._read())) as chunks:
            for chunk in chunks:
                yield chunk
                progress.update((chunk.offset + chunk.length) / expected if expected else None)

    def fold(self, function: BlockFunction, block_rows: int = 0) -> Any:
        total = None
        with closing(self.chunks()) as chunks:
            for chunk in chunks:
                total = merge(total, fold_chunk(chunk, function, block_rows or BLOCK_ROWS, core_count()))
        return total

    def gathered(self, purpose: str, arrange: Callable[[Chunk], Chunk] | None = None) -> Source:
        import polars as pl

        rows = self.dataset.row_estimate() or sum(batch.height for batch in self._batches())
        size = GATHERED_CELL_BYTES * rows * len(self.names)
        require_memory(size, f"{purpose} holds every row, and", "Use fewer rows or columns.")
        return MemorySource(self._chunk(pl.concat(self._batches()))).gathered(purpose, arrange)


def open_dataset(dataset: "Dataset", names: Mapping[str, str], verbatim: Collection[str]) -> Source:
    """Columns that are small enough become one chunk, so that their labels are coded once."""
    import polars as pl

    columns = list(dict.fromkeys(names.values()))
    with Progress("Reading") as progress:
        empty = dataset.prepare(columns, verbatim=verbatim, progress=progress.update)
        most, rows, batches = WHOLE_BYTES // (8 * len(columns)), 0, []
        if (dataset.row_estimate() or 0) <= most:
            for batch in dataset.batches(columns, verbatim=verbatim):
                batches.append(batch)
                progress.update(None)
                if (rows := rows + batch.height) > most:
                    break
            else:
                return MemorySource(_chunk_of(pl.concat(batches), names))
    types = _chunk_of(empty, names)
    return StreamSource(dataset, names, verbatim, types.text_columns, types.zoned_columns, single_precision(types))
