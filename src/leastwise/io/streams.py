"""Files and lazy frames as a source of blocks: whole if they are small, and else a batch at a time."""

from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from leastwise.blocks import sources
from leastwise.blocks.accumulators import S, merge
from leastwise.blocks.chunks import Chunk
from leastwise.blocks.machine import core_count
from leastwise.blocks.memory import require_memory
from leastwise.blocks.progress import Progress
from leastwise.blocks.sources import (
    GATHERED_CELL_BYTES,
    BlockFunction,
    MemorySource,
    Source,
    fold_chunk,
    single_precision,
)
from leastwise.io.files.dataset import Dataset
from leastwise.io.frames import to_column

WHOLE_BYTES = 128 << 20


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

    def first_chunk(self) -> Chunk | None:
        with closing(self._read()) as chunks:
            return next(chunks, None)

    def chunks(self) -> Generator[Chunk, None, None]:
        expected = self.dataset.row_estimate()
        with Progress("Reading") as progress, closing(_read_ahead(self._read())) as chunks:
            for chunk in chunks:
                yield chunk
                progress.update((chunk.offset + chunk.length) / expected if expected else None)

    def fold(self, function: BlockFunction[S], block_rows: int = 0) -> S | None:
        total = None
        with closing(self.chunks()) as chunks:
            for chunk in chunks:
                total = merge(total, fold_chunk(chunk, function, block_rows or sources.BLOCK_ROWS, core_count()))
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
