"""A source whose chunks live on Dask's workers. Block functions go out and summaries come back."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from leastwise.blocks import sources
from leastwise.blocks.accumulators import S, merge
from leastwise.blocks.chunks import Chunk
from leastwise.blocks.columns import Numbers
from leastwise.blocks.memory import require_memory
from leastwise.blocks.progress import Progress
from leastwise.blocks.sources import GATHERED_CELL_BYTES, BlockFunction, Source, fold_chunk, joined, single_precision
from leastwise.blocks.threads import single_threaded_blas
from leastwise.errors import DataChanged, LeastwiseError
from leastwise.io.frames import to_column
from leastwise.io.scheduler import current_client, require_dask
from leastwise.io.snapshot import digest

FAN_IN = 16
_POLL_SECONDS = 0.25


def partitions_of(frame: Any) -> list[Any]:
    """Without a cluster each pass computes them anew, and Dask's default shuffle would reorder the rows each time."""
    with require_dask().config.set({} if current_client() else {"dataframe.shuffle.method": "tasks"}):
        return list(frame.to_delayed())


def _to_chunk(names: Mapping[str, str], frame: Any) -> Chunk:
    frame = frame() if callable(frame) else frame
    labels = {str(label): label for label in frame.columns}
    return Chunk(
        {name: to_column(name, frame[labels[own]] if own in labels else frame.index) for name, own in names.items()}
    )


def _digests(chunk: Chunk) -> list[int]:
    return list(map(digest, chunk.columns.values()))


def _outline(chunk: Chunk) -> tuple[int, list[int], list[frozenset[str]]]:
    kinds = [chunk.text_columns, chunk.zoned_columns, single_precision(chunk)]
    # The types of an empty partition are only Dask's guess.
    return chunk.length, _digests(chunk), kinds if chunk.length else [frozenset()] * len(kinds)


def _verified(expected: "_Task", chunk: Chunk) -> Chunk:
    """A partition that is computed again must come out the same."""
    if _digests(chunk) != expected.content:
        raise DataChanged
    return chunk


def _changed(change: "_Task", chunk: Chunk) -> Chunk:
    changed: Chunk = change.content(chunk)
    return changed


def _placed(chunk: Chunk, offset: int) -> Chunk:
    """An array that came in a message can be unaligned, which slows NumPy and which SciPy rejects."""
    for name, column in chunk.columns.items():
        if isinstance(column, Numbers) and isinstance(column.values, np.ndarray) and not column.values.flags.aligned:
            chunk.columns[name] = replace(column, values=column.values.copy())
    chunk.offset = offset
    return chunk


class _Task:
    """Opaque to Dask, which would otherwise take tuples, dicts and dataclasses apart."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # type: ignore[import-untyped]

        # Dask's own pickling gives arrays that are views of a message, and may be read-only or unaligned.
        return _unpickled, (cloudpickle.dumps(self.content, protocol=4),)


def _unpickled(content: bytes) -> _Task:
    return _Task(pickle.loads(content))


def _fold(task: _Task, chunk: Chunk, offset: int, block_rows: int) -> _Task:
    with single_threaded_blas():
        return _Task(fold_chunk(_placed(chunk, offset), task.content, block_rows))


def _merge(*summaries: _Task) -> _Task:
    # Merging works in place, and Dask reuses a task's inputs if a worker dies.
    return _Task(reduce(merge, (deepcopy(summary.content) for summary in summaries)))


def _gather(task: _Task, *chunks: Chunk) -> Chunk:
    chunk = _placed(joined(chunks), 0)
    return chunk if task.content is None else task.content(chunk)


def _run_locally(results: list[Any], progress: Progress) -> list[Any]:
    def report(_key: Any, _result: Any, _graph: Any, state: dict[str, Any], _worker: Any) -> None:
        done = len(state["finished"])
        progress.update(done / (done + sum(len(state[stage]) for stage in ("ready", "waiting", "running"))))

    return list(require_dask().compute(*results, callbacks=[(None, None, None, report, None)]))


def _run_on(client: Any, results: list[Any], steps: list[Any], progress: Progress) -> list[Any]:
    """`steps` are tasks on the way to the `results`. They are watched for the progress bar, and stay on the workers."""
    from distributed import KilledWorker

    if client.status != "running":
        raise LeastwiseError("The Dask client that holds this data is closed. Connect, and fit the model again.")
    futures = client.compute([*results, *steps], optimize_graph=False)
    try:
        for future in futures[: len(results)]:
            while not future.done():
                with suppress(TimeoutError):
                    future.exception(timeout=_POLL_SECONDS)
                progress.update(sum(other.done() for other in futures) / len(futures))
            if future.status == "error":
                future.result()
        return list(client.gather(futures[: len(results)]))
    except KilledWorker:
        raise LeastwiseError(
            "The same task killed several workers, most likely for lack of memory. "
            "Use smaller partitions or row groups, or workers with more memory."
        ) from None
    except CancelledError as error:
        raise LeastwiseError(f"The Dask cluster dropped the work ({error}). Check it, and fit again.") from None
    finally:
        # Without this, a traceback would keep the pass running after Ctrl-C.
        for future in futures:
            future.release()


class DaskSource(Source):
    def __init__(self, chunks: list[Any], width: int, client: Any) -> None:
        self._client, self._width = client, width
        chunks, delayed = self._kept(chunks), require_dask().delayed
        lengths, digests, kinds = zip(*self._run(list(map(delayed(_outline), chunks))), strict=True)
        self.text_columns, self.zoned_columns, self._singles = (
            frozenset().union(*of) for of in zip(*kinds, strict=True)
        )
        *self._offsets, self._rows = 0, *accumulate(lengths)
        self._chunks = self._kept(list(map(delayed(_verified), map(_Task, digests), chunks)))

    def _kept(self, chunks: list[Any]) -> list[Any]:
        """Workers can spill to disk; the local scheduler cannot, so it reads the partitions on each pass."""
        return list(self._client.persist(chunks)) if self._client else chunks

    def mapped(self, change: Callable[[Chunk], Chunk], text_columns: frozenset[str]) -> Source:
        delayed, other = require_dask().delayed, copy(self)
        task = delayed(_Task(change), traverse=False)
        other._chunks = self._kept([delayed(_changed)(task, chunk) for chunk in self._chunks])
        other.text_columns = text_columns
        return other

    @classmethod
    def of_partitions(cls, partitions: Sequence[Any], columns: Mapping[str, str]) -> "DaskSource":
        """From delayed frames, or from functions that each load one. `columns` maps each name to theirs."""
        convert = require_dask().delayed(partial(_to_chunk, dict(columns)), name="leastwise-read", traverse=False)
        try:
            return cls([convert(partition) for partition in partitions], len(columns), current_client())
        except LeastwiseError:
            raise
        except Exception as error:
            # Loading runs the user's own graph, which can raise anything.
            raise LeastwiseError(
                f"Dask could not load the data. {type(error).__name__}: {str(error)[:1000].strip()}\nCheck that the "
                "frame can be computed, and that the workers see its files and have this version of leastwise."
            ) from error

    @property
    def single_precision_columns(self) -> frozenset[str]:
        return self._singles

    def _run(self, results: list[Any], steps: Sequence[Any] = ()) -> list[Any]:
        with Progress("Computing") as progress:
            if self._client is None:
                return _run_locally(results, progress)
            return _run_on(self._client, results, list(steps), progress)

    def fold(self, function: BlockFunction[S], block_rows: int = 0) -> S | None:
        delayed = require_dask().delayed
        task, block_rows = delayed(_Task(function), traverse=False), block_rows or sources.BLOCK_ROWS
        pairs = zip(self._chunks, self._offsets, strict=True)
        summaries = [delayed(_fold)(task, chunk, offset, block_rows) for chunk, offset in pairs]
        # A watched summary stays in memory until the pass ends, so only a few are.
        steps = summaries[:: -(-len(summaries) // FAN_IN)] if len(summaries) > 1 else []
        while len(summaries) > 1:
            summaries = [delayed(_merge)(*summaries[at : at + FAN_IN]) for at in range(0, len(summaries), FAN_IN)]
        summary: S | None = self._run(summaries, steps)[0].content
        return summary

    def chunks(self) -> Iterator[Chunk]:
        with Progress("Reading") as progress:
            for chunk, offset in zip(self._chunks, self._offsets, strict=True):
                yield _placed(self._run([require_dask().delayed(_placed)(chunk, offset)])[0], offset)
                progress.update(offset / max(self._rows, 1))

    def gathered(self, purpose: str, arrange: Callable[[Chunk], Chunk] | None = None) -> Source:
        dask, client = require_dask(), self._client
        workers = client.scheduler_info(n_workers=-1)["workers"].values() if client else ()
        require_memory(
            GATHERED_CELL_BYTES * self._rows * self._width,
            f"{purpose} holds every row on one worker, and",
            "Use fewer rows or columns, or workers with more memory.",
            limit=min((worker["memory_limit"] or float("inf") for worker in workers), default=None),
        )
        whole = dask.delayed(_gather)(_Task(arrange), *self._chunks)
        return DaskSource([whole] if client else list(dask.persist(whole)), self._width, client)
