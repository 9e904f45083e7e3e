"""Polars lazy frames, with their rows in the same order on every pass."""

import re
import threading
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import polars as pl
from xxhash import xxh3_128

from leastwise.blocks.arrays import Array
from leastwise.errors import LeastwiseError
from leastwise.io.files.columnar import literal_names
from leastwise.io.files.dataset import Loader, Progress, Reader
from leastwise.io.files.store import Held, Store
from leastwise.io.frames import SAVED_INDEX

NAME = "the lazy frame"
PIECE_ROWS = 2**18


class LazyReader(Reader):
    """A query is run once and the columns used are kept, since joins and groups can change their order each run."""

    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame.clone()
        self._schema = frame.collect_schema()
        self.columns = [name for name in self._schema.names() if not re.fullmatch(SAVED_INDEX, name)]
        self._store = Store(slow_to_read=False)
        self._kept: dict[str, list[Held]] = {}
        self._rows: int | None = None
        self._lock = threading.Lock()

    def row_estimate(self) -> int | None:
        return self._rows

    def prepare(
        self, columns: list[str], verbatim: Collection[str], progress: Progress | None
    ) -> dict[str, pl.DataType]:
        with self._lock:
            if absent := [name for name in columns if name not in self._kept]:
                # The columns that are kept already are read again, to show how the rows line up.
                names = [*self._kept, *absent]
                if not self._keep(absent, self._run(names), progress):
                    self._keep(absent, [self._in_kept_order(pl.concat(self._run(names)))], progress)
        return {name: self._schema[name] for name in columns}

    def pieces(self, columns: list[str], verbatim: Collection[str]) -> Iterator[pl.DataFrame]:
        return self._store.frames({name: self._kept[name] for name in columns}, self._schema)

    def parts(self, columns: list[str], verbatim: Collection[str]) -> list[Loader]:
        raise LeastwiseError("A lazy frame cannot be split among workers. Save it with `sink_parquet` first.")

    def _run(self, columns: list[str]) -> Iterator[pl.DataFrame]:
        query = self._frame.select(literal_names(columns))
        yield pl.DataFrame(schema=query.collect_schema())
        yield from query.collect_batches(chunk_size=PIECE_ROWS, maintain_order=True)

    def _row_hashes(self, frames: Iterable[pl.DataFrame]) -> Iterator[Array]:
        """Of the columns that are kept, as far as polars can hash them."""
        names = [name for name in self._kept if not self._schema[name].is_object()]
        return (frame.select(literal_names(names)).hash_rows().to_numpy() for frame in frames if names and frame.height)

    def _keep(self, columns: list[str], frames: Iterable[pl.DataFrame], progress: Progress | None) -> bool:
        """False, with nothing kept, if the rows come in another order than before."""
        new: dict[str, list[Held]] = {name: [] for name in columns}
        rows, before, now = 0, xxh3_128(), xxh3_128()
        try:
            for frame in frames:
                rows += frame.height
                for hashes in self._row_hashes([frame]):
                    now.update(hashes.data)
                for name, pieces in new.items():
                    pieces.append(self._store.put(frame[name]))
                if progress is not None:
                    progress(None)
            for hashes in self._row_hashes(self.pieces(list(self._kept), ()) if self._kept else ()):
                before.update(hashes.data)
            if before.digest() != now.digest():
                return False
            self._kept, self._rows, new = self._kept | new, rows, {}
            return True
        finally:
            for pieces in new.values():
                self._store.release(pieces)

    def _in_kept_order(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The kept columns with the frame's others beside them.

        Rows that agree in every kept column cannot be told apart, so any pairing of them is right. Floats need agree
        only to rounding, since polars adds up a group in another order each time.
        """
        kept = pl.concat(self.pieces(list(self._kept), ()))
        floats = [name for name in kept.columns if self._schema[name].is_float()]
        exact = [name for name in kept.columns if name not in floats and not self._schema[name].is_object()]

        def order(rows: pl.DataFrame) -> Array:
            keys = [*(rows[name].hash() for name in exact), *(rows[name].cast(pl.Float32) for name in floats)]
            return np.asarray(np.lexsort([key.to_numpy() for key in (*keys, *map(rows.get_column, floats))][::-1]))

        if frame.height == kept.height:
            frame = frame[order(frame)[np.argsort(order(kept))]]
            if all(frame[name].equals(kept[name]) for name in exact) and all(_alike(frame[x], kept[x]) for x in floats):
                return kept.hstack([column for column in frame if column.name not in self._kept])
        raise LeastwiseError(
            "The data behind the lazy frame has changed since it was first read, or the query draws other rows "
            "each time. Fit again, or collect it first."
        )


def _alike(first: pl.Series, second: pl.Series) -> bool:
    ours, theirs = first.to_numpy(), second.to_numpy()
    rounding = 100 * np.finfo(ours.dtype).eps
    typical = np.median(np.abs(ours[np.isfinite(ours)])) if np.isfinite(ours).any() else 0.0
    return bool(np.allclose(ours, theirs, rtol=rounding, atol=rounding * typical, equal_nan=True))
