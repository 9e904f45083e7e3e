"""Holding parsed columns: in memory up to a budget, and beyond it in an anonymous temporary file."""

import io
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import IO, NamedTuple

import polars as pl

from leastwise.blocks.machine import memory_limit
from leastwise.errors import LeastwiseError

MEMORY_BUDGET = 512 * 2**20
"""The bytes of parsed columns that one dataset keeps in memory. What is quick to read again gets a quarter."""


class Spilled(NamedTuple):
    """Where a piece of a column lies in the temporary file."""

    offset: int
    size: int


Held = pl.Series | Spilled


def size_of(series: pl.Series) -> int:
    """Bytes in memory. Polars leaves the 16-byte view of each string out of its estimate."""
    return int(series.estimated_size()) + (16 * len(series) if series.dtype == pl.String else 0)


class Store:
    """Pieces of columns, safe to use from several threads."""

    def __init__(self, *, slow_to_read: bool) -> None:
        self._budget = min(MEMORY_BUDGET, memory_limit() / 4) / (1 if slow_to_read else 4)
        self._used = 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def has_room(self, size: int) -> bool:
        return self._used + size <= self._budget

    def put(self, series: pl.Series) -> Held:
        size = size_of(series)
        with self._lock:
            if self.has_room(size):
                self._used += size
                return series
        buffer = io.BytesIO()
        series.to_frame("values").write_ipc_stream(buffer)
        try:
            with self._lock:
                file = self._opened()
                return Spilled(file.seek(0, io.SEEK_END), file.write(buffer.getbuffer()))
        except OSError as error:
            raise LeastwiseError(
                f"The columns used do not fit in memory or in the temporary folder ({error.strerror}). "
                "Point TMPDIR at a disk with more room, or save the data as Parquet."
            ) from error

    def get(self, held: Held) -> pl.Series:
        if isinstance(held, pl.Series):
            return held
        with self._lock:
            file = self._opened()
            file.seek(held.offset)
            data = file.read(held.size)
        return pl.read_ipc_stream(data).to_series()

    def frames(self, columns: Mapping[str, list[Held]], types: Mapping[str, pl.DataType]) -> Iterator[pl.DataFrame]:
        """Columns of one length side by side, though their pieces may be cut at different rows. Nothing is copied."""
        coming = [map(self.get, pieces) for pieces in columns.values()]
        current = [next(pieces) for pieces in coming]
        while True:
            rows = min(map(len, current))
            parts = (one if len(one) == rows else one.head(rows) for one in current)
            yield pl.DataFrame({name: part.cast(types[name]) for name, part in zip(columns, parts, strict=True)})
            following = [
                one.slice(rows) if len(one) > rows else next(filter(len, pieces), None)
                for one, pieces in zip(current, coming, strict=True)
            ]
            current = [one for one in following if one is not None]
            if len(current) < len(following):
                assert not current, "The columns differ in length."
                return

    def release(self, pieces: list[Held]) -> None:
        """Empty `pieces` and return their memory to the budget."""
        with self._lock:
            self._used -= sum(size_of(held) for held in pieces if isinstance(held, pl.Series))
        pieces.clear()

    def _opened(self) -> IO[bytes]:
        if self._file is None:
            # The file has no name, so it goes even if the process is killed.
            self._file = tempfile.TemporaryFile(prefix="leastwise-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        return self._file
