"""A source whose chunks live on Dask's workers. Block functions go out and summaries come back."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial, reduce
from itertools import accumulate
from typing import Any

from leastwise.data import sources
from leastwise.data.blocks import Chunk
from leastwise.data.frames import to_column
from leastwise.data.sources import BlockFunction, Source, fold_chunk, joined
from leastwise.data.summaries import merge
from leastwise.data.threads import single_threaded_blas
from leastwise.errors import LeastwiseError

FAN_IN = 16


def _dask() -> Any:
    try:
        import dask
    except ImportError:
        raise LeastwiseError("Running on a cluster needs Dask. Install leastwise with its 'dask' extra.") from None
    return dask


def connect(address: str) -> Any:
    """A client of the scheduler at `address`, to be used as a context manager."""
    _dask()
    from distributed import Client

    try:
        return Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise LeastwiseError(f"No Dask scheduler answers at {address!r}: {error}") from None


def current_client() -> Any:
    _dask()
    from distributed import default_client

    try:
        return default_client()
    except ValueError:
        return None


def _to_chunk(columns: Sequence[str], frame: Any) -> Chunk:
    frame = frame() if callable(frame) else frame
    labels = {str(label): label for label in frame.columns}
    return Chunk({name: to_column(name, frame[labels[name]]) for name in columns})


def _outline(chunk: Chunk) -> tuple[int, frozenset[str]]:
    return chunk.length, chunk.text_columns


def _placed(chunk: Chunk, offset: int) -> Chunk:
    chunk.offset = offset
    return chunk


class _Task:
    """Opaque to Dask, which would otherwise take tuples, dicts and dataclasses apart."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _fold(task: _Task, chunk: Chunk, offset: int, block_rows: int) -> _Task:
    with single_threaded_blas():
        return _Task(fold_chunk(_placed(chunk, offset), task.content, block_rows))


def _merge(*summaries: _Task) -> _Task:
    # Merging works in place, and Dask reuses a task's inputs if a worker dies.
    return _Task(reduce(merge, (deepcopy(summary.content) for summary in summaries)))


def _gather(task: _Task, *chunks: Chunk) -> Chunk:
    chunk = _placed(joined(chunks), 0)
    return chunk if task.content is None else task.content(chunk)  # type: ignore[no-any-return]


class DaskSource(Source):
    def __init__(self, chunks: list[Any]) -> None:
        dask = _dask()
        # Workers can spill to disk; the local scheduler cannot, so it reads the partitions on each pass.
        self._chunks = list(dask.persist(*chunks)) if current_client() else chunks
        lengths, texts = zip(*dask.compute(*map(dask.delayed(_outline), self._chunks)), strict=True)
        self.text_columns = frozenset().union(*texts)
        self._offsets = [0, *accumulate(lengths)][:-1]

    @classmethod
    def of_partitions(cls, partitions: Sequence[Any], columns: Sequence[str]) -> "DaskSource":
        """From delayed frames, or from functions that each load one."""
        convert = _dask().delayed(partial(_to_chunk, list(columns)), name="leastwise-read", traverse=False)
        return cls([convert(partition) for partition in partitions])

    def fold(self, function: BlockFunction, block_rows: int = 0) -> Any:
        delayed = _dask().delayed
        task, block_rows = delayed(_Task(function), traverse=False), block_rows or sources.BLOCK_ROWS
        pairs = zip(self._chunks, self._offsets, strict=True)
        summaries = [delayed(_fold)(task, chunk, offset, block_rows) for chunk, offset in pairs]
        while len(summaries) > 1:
            summaries = [delayed(_merge)(*summaries[at : at + FAN_IN]) for at in range(0, len(summaries), FAN_IN)]
        return summaries[0].compute().content

    def chunks(self) -> Iterator[Chunk]:
        for chunk, offset in zip(self._chunks, self._offsets, strict=True):
            yield _placed(chunk.compute(), offset)

    def gathered(self, purpose: str, arrange: Callable[[Chunk], Chunk] | None = None) -> Source:
        dask = _dask()
        return DaskSource(list(dask.persist(dask.delayed(_gather)(_Task(arrange), *self._chunks))))
