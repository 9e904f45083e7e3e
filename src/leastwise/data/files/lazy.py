"""Polars lazy frames, with their rows in the same order on every pass."""

import threading
from collections.abc import Iterator

import polars as pl

from leastwise.data.files.dataset import Loader, Progress, Source
from leastwise.data.files.store import Held, Store

NAME = "the lazy frame"
PIECE_ROWS = 2**17


class LazySource(Source):
    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame
        self.columns = frame.collect_schema().names()
        self._store = Store()
        self._kept: dict[str, list[Held]] = {}
        self._lock = threading.Lock()

    def row_estimate(self) -> int | None:
        return None

    def pieces(self, columns: list[str], progress: Progress | None) -> Iterator[pl.DataFrame]:
        with self._lock:
            if not self._kept:
                frames = list(self._frame.collect_batches(chunk_size=PIECE_ROWS)) or [self._frame.clear().collect()]
                self._kept = {name: [self._store.put(f[name]) for f in frames] for name in self.columns}
        for held in zip(*(self._kept[name] for name in columns), strict=True):
            yield pl.DataFrame({name: self._store.get(one) for name, one in zip(columns, held, strict=True)})

    def parts(self, columns: list[str]) -> list[Loader]:
        return [self._frame.select(columns).collect]
