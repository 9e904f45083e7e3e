"""Polars lazy frames, with their rows in the same order on every pass."""

import re
import threading
from collections.abc import Collection, Iterator
from functools import partial

import polars as pl
from xxhash import xxh3_128

from leastwise.errors import LeastwiseError
from leastwise.io.files.columnar import literal_names
from leastwise.io.files.dataset import Loader, Progress, Source
from leastwise.io.files.location import reading
from leastwise.io.files.store import Held, Store
from leastwise.io.frames import SAVED_INDEX

NAME = "the lazy frame"
PIECE_ROWS = 2**18

# Steps and functions known to give the same rows in the same order each time.
_STEADY_STEP = re.compile(
    r"(?i:Parquet|Ipc|Csv|NDJson) SCAN |DF \[|PROJECT |ESTIMATED ROWS|SELECT |WITH_COLUMNS|FILTER |FROM$|\["
)
_TEXT_SCAN = re.compile(r"(?i:Csv|NDJson) SCAN ")
_ROW_FUNCTIONS = frozenset({
    "col", "alias", "cast", "strict_cast", "abs", "log", "log1p", "exp", "sqrt", "pow", "round", "when", "then",
    "otherwise", "fill_null", "is_null", "is_not_null", "is_finite", "is_nan", "is_not_nan", "is_in", "is_between",
    "not", "all_horizontal", "any_horizontal", "year", "month", "quarter", "day", "weekday", "hour", "date", "clip",
    "floor", "ceil", "sign", "sum_horizontal", "coalesce", "contains", "starts_with", "ends_with", "to_lowercase",
    "to_uppercase", "strip_chars", "replace",
})  # fmt: skip


class LazySource(Source):
    """Row-wise work on Parquet, Arrow or a frame is repeated on each pass. On text, which is slow, columns are kept.

    Any other query is run once and kept whole: joins, groups and samples can change their order from run to run.
    """

    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame.clone()
        self._schema = frame.collect_schema()
        self.columns = [name for name in self._schema.names() if not re.fullmatch(SAVED_INDEX, name)]
        plan = re.sub(r'"[^"]*"', "", frame.explain(optimized=False))
        steps = [line.strip() for line in plan.splitlines() if line.strip()]
        calls = {call for step in steps if " SCAN " not in step for call in re.findall(r"(\w+)\(", step)}
        self._steady = all(map(_STEADY_STEP.match, steps)) and calls <= _ROW_FUNCTIONS and "Series" not in plan
        self._repeated = self._steady and not any(map(_TEXT_SCAN.match, steps))
        self._sliceable = self._repeated and not any(step.startswith("FILTER") for step in steps)
        self._store = Store(slow_to_read=False)
        self._kept: dict[str, list[Held]] = {}
        self._digests: dict[str, bytes] = {}
        self._rows: int | None = None
        self._lock = threading.Lock()

    def row_estimate(self) -> int | None:
        if self._rows is None and self._sliceable:
            self._rows = self._frame.select(pl.len()).collect().item()
        return self._rows

    def prepare(
        self, columns: list[str], verbatim: Collection[str], progress: Progress | None
    ) -> dict[str, pl.DataType]:
        with self._lock:
            if absent := [name for name in columns if name not in self._kept]:
                rows = self.row_estimate()
                if not self._repeated:
                    self._keep(absent if self._steady else self.columns, progress)
                elif rows is not None and self._store.has_room(8 * len(absent) * rows):
                    self._keep(absent, progress)
        return {name: self._schema[name] for name in columns}

    def pieces(self, columns: list[str], verbatim: Collection[str]) -> Iterator[pl.DataFrame]:
        if not all(name in self._kept for name in columns):
            return self._checked(columns, columns)
        return self._store.frames({name: self._kept[name] for name in columns}, self._schema)

    def parts(self, columns: list[str], verbatim: Collection[str]) -> list[Loader]:
        if not self._sliceable:
            raise LeastwiseError("This lazy frame cannot be split among workers. Save it with `sink_parquet` first.")
        return [partial(_collect, query) for query in self._slices(columns)]

    def _keep(self, columns: list[str], progress: Progress | None) -> None:
        kept: dict[str, list[Held]] = {name: [] for name in columns}
        # Every run reads this column, to show that the files are still the same.
        witness = next(iter(self._kept or columns))
        try:
            for frame in self._checked(list(dict.fromkeys([*columns, witness])), [witness] * self._steady):
                for name, pieces in kept.items():
                    pieces.append(self._store.put(frame[name]))
                if progress is not None:
                    progress(None)
        except BaseException:
            for pieces in kept.values():
                self._store.release(pieces)
            raise
        self._kept |= kept

    def _checked(self, columns: list[str], witnesses: list[str]) -> Iterator[pl.DataFrame]:
        """A pass that ends in an error if the files behind the query have changed since an earlier one."""
        rows, sums = 0, {name: xxh3_128() for name in witnesses if not self._schema[name].is_object()}
        for frame in self._run(columns):
            rows += frame.height
            for name, total in sums.items():
                total.update(frame[name].hash().to_numpy().data)
            yield frame
        changed = any(self._digests.setdefault(name, total.digest()) != total.digest() for name, total in sums.items())
        if changed or self._rows not in (None, rows):
            raise LeastwiseError("The data behind the lazy frame has changed since it was first read. Fit again.")
        self._rows = rows

    def _run(self, columns: list[str]) -> Iterator[pl.DataFrame]:
        # Slices bound memory, where polars' own streaming reads far ahead.
        if self._sliceable:
            yield from map(_collect, self._slices(columns))
            return
        query = self._frame.select(literal_names(columns))
        yield pl.DataFrame(schema=query.collect_schema())
        yield from query.collect_batches(chunk_size=PIECE_ROWS, maintain_order=True)

    def _slices(self, columns: list[str]) -> list[pl.LazyFrame]:
        query = self._frame.select(literal_names(columns))
        return [query.slice(start, PIECE_ROWS) for start in range(0, self.row_estimate() or 1, PIECE_ROWS)]


def _collect(query: pl.LazyFrame) -> pl.DataFrame:
    with reading(NAME):
        return query.collect()
