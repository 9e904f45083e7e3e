"""Files that are slow to parse: each column is parsed once, typed as a whole, and kept."""

import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import polars as pl

from leastwise.data.files.dataset import Loader, Progress, Source
from leastwise.data.files.dtypes import blank_codes, common_type
from leastwise.data.files.location import File, reading
from leastwise.data.files.options import Options, spelled
from leastwise.data.files.readings import Floats, Formatted, Plain, Reading, Values, present, trimmed
from leastwise.data.files.store import Held, Store
from leastwise.errors import LeastwiseError, LeastwiseWarning, listing

Chunks = Callable[[], Iterable[pl.Series]]


class Choice(NamedTuple):
    """A reading, and whether it is `settled`: further cells that follow it could not change the choice."""

    reading: Reading
    settled: bool = True
    warning: str | None = None


class Table(ABC):
    """The cells of one file, under names that may repeat. It is picklable."""

    file: File
    columns: list[str]

    @abstractmethod
    def chunks(self, columns: list[str], floats: Collection[str]) -> Iterator[tuple[pl.DataFrame, float]]:
        """The cells of `columns`, a run of rows at a time, each with the fraction done.

        A column in `floats` may come as Float64 where its cells are all plain numbers.
        """

    @abstractmethod
    def row_estimate(self) -> int | None: ...

    def sections(self) -> Sequence["Table"]:
        """Tables that can be read apart, and together have these rows."""
        return [self]


class TextTable(Table):
    """A table whose cells are all text. `head` has the first of each column, with "" for an empty one."""

    head: dict[str, Sequence[str]]


class _Column(NamedTuple):
    pieces: list[Held]
    dtypes: list[pl.DataType]


class ParsedSource(Source):
    """Converts by the reading that the head suggests, and looks at a whole column only where that fails."""

    def __init__(self, tables: Sequence[Table], options: Options) -> None:
        self._tables = tables
        self._missing = options.missing
        self.columns = list(dict.fromkeys(name for table in tables for name in table.columns))
        self._store = Store(slow_to_read=True)
        self._kept: dict[str, list[Held]] = {}
        self._types: dict[str, pl.DataType] = {}
        self._rows: int | None = None
        self._lock = threading.Lock()

    @abstractmethod
    def _choose(self, name: str, chunks: Chunks) -> Choice:
        """The reading for these cells of a column."""

    @abstractmethod
    def _heads(self, name: str) -> list[pl.Series]:
        """A column's first cells in each table."""

    def row_estimate(self) -> int | None:
        estimates = [table.row_estimate() for table in self._tables] if self._rows is None else [self._rows]
        return None if None in estimates else sum(filter(None, estimates))

    def prepare(self, columns: list[str], progress: Progress | None) -> dict[str, pl.DataType]:
        with self._lock:
            if absent := [name for name in columns if name not in self._kept]:
                self._parse(absent, progress)
        return {name: self._types[name] for name in columns}

    def pieces(self, columns: list[str]) -> Iterator[pl.DataFrame]:
        return self._store.frames({name: self._kept[name] for name in columns}, self._types)

    def parts(self, columns: list[str]) -> list[Loader]:
        self._check_named_once(columns)
        readings = {name: self._guess(name) or self._look_further(name) for name in columns}
        sections = [section for table in self._tables for section in table.sections()]
        return [partial(_load, section, readings, self._missing) for section in sections]

    def _parse(self, names: list[str], progress: Progress | None) -> None:
        self._check_named_once(names)
        guesses = {name: guess for name in names if (guess := self._guess(name))}
        columns = {name: _Column([], []) for name in names}
        try:
            refuted = self._fill(columns, guesses, progress)
            if refuted:
                self._fill({name: columns[name] for name in refuted}, {}, progress)
            for name, column in columns.items():
                if name in refuted or name not in guesses:
                    self._convert(name, column)
            for table in self._tables:
                table.file.check_unchanged()
            self._types |= {name: common_type(name, column.dtypes) for name, column in columns.items()}
            self._kept |= {name: column.pieces for name, column in columns.items()}
        except BaseException:
            for column in columns.values():
                self._store.release(column.pieces)
            raise

    def _fill(self, columns: dict[str, _Column], guesses: dict[str, Reading], progress: Progress | None) -> list[str]:
        """Store each column, converted if it has a guess. Returns those whose guess a cell refutes, left empty."""
        refuted: list[str] = []
        rows = 0
        for frame in self._frames(list(columns), _floats(guesses), progress):
            rows += frame.height
            for name in (name for name in columns if name not in refuted):
                cells = frame.get_column(name)
                values = guesses[name].convert(cells) if name in guesses else cells
                if values is None:
                    refuted.append(name)
                    self._store.release(columns[name].pieces)
                    columns[name].dtypes.clear()
                else:
                    self._append(columns[name], blank_codes(values, self._missing) if name in guesses else values)
            if len(refuted) == len(columns):
                return refuted
        self._rows = rows
        return refuted

    def _convert(self, name: str, column: _Column) -> None:
        cells = column.pieces.copy()
        column.pieces.clear()
        column.dtypes.clear()
        try:
            chosen = _announced(self._choose(name, lambda: map(self._store.get, cells)))
            while cells:
                values = _converted(chosen, self._store.get(cells[0]), self._missing)
                self._store.release([cells.pop(0)])
                self._append(column, values)
        finally:
            self._store.release(cells)

    def _append(self, column: _Column, values: pl.Series) -> None:
        column.pieces.append(self._store.put(values))
        # A piece of nulls says nothing about the type, unless there is no other.
        if values.count() or values.dtype != pl.Float64:
            column.dtypes.append(values.dtype)

    def _frames(self, names: list[str], floats: list[str], progress: Progress | None) -> Iterator[pl.DataFrame]:
        total, done = sum(table.file.size for table in self._tables), 0
        for table in self._tables:
            for frame, fraction in _cells(table, names, floats, self._missing):
                yield frame
                if progress is not None:
                    progress((done + min(fraction, 1) * table.file.size) / total)
            done += table.file.size

    def _guess(self, name: str) -> Reading | None:
        heads = [_without_codes(cells, self._missing) for cells in self._heads(name)]
        with suppress(LeastwiseError):
            choice = self._choose(name, lambda: heads)
            return choice.reading if choice.settled else None
        return None

    def _look_further(self, name: str) -> Reading:
        """For workers, who must all use one reading: the first that a chunk settles, or else the whole column's."""

        def chunks() -> Iterator[pl.Series]:
            return (frame[name] for frame in self._frames([name], [], None))

        for chunk in chunks():
            with suppress(LeastwiseError):
                choice = self._choose(name, partial(list, [chunk]))
                if choice.settled:
                    return choice.reading
        return _announced(self._choose(name, chunks))

    def _check_named_once(self, names: list[str]) -> None:
        for table in self._tables:
            for name in names:
                if name not in table.columns:
                    raise LeastwiseError(f"{table.file.name!r} has no column {name!r}. Leave out the file or column.")
                if (count := table.columns.count(name)) > 1:
                    raise LeastwiseError(
                        f"{table.file.name!r} has {count} columns named {name!r}. Rename them, or call the second "
                        f"{name + '_2'!r} with {spelled('duplicates', 'number')}."
                    )


def _floats(readings: dict[str, Reading]) -> list[str]:
    return [name for name, chosen in readings.items() if isinstance(chosen, Floats)]


def _announced(choice: Choice) -> Reading:
    if choice.warning:
        warnings.warn(choice.warning, LeastwiseWarning, stacklevel=2)
    return choice.reading


def _without_codes(cells: pl.Series, missing: tuple[str, ...]) -> pl.Series:
    return trimmed(cells, missing) if missing and cells.dtype == pl.String else blank_codes(cells, missing)


def _cells(
    table: Table, names: list[str], floats: list[str], missing: tuple[str, ...]
) -> Iterator[tuple[pl.DataFrame, float]]:
    with reading(table.file.name):
        empty = True
        for frame, fraction in table.chunks(names, floats):
            empty = False
            yield (pl.DataFrame({n: _without_codes(frame[n], missing) for n in names}) if missing else frame), fraction
        if empty:
            yield pl.DataFrame(schema=dict.fromkeys(names, pl.String)), 1.0


def _converted(chosen: Reading, cells: pl.Series, missing: tuple[str, ...]) -> pl.Series:
    values = chosen.convert(cells)
    if values is not None:
        return blank_codes(values, missing)
    odd = []
    if isinstance(chosen, Values):
        cells = present(cells).drop_nulls()
        odd = cells.filter(chosen.parse(cells).is_null()).unique(maintain_order=True).head(5).to_list()
    settle = f"set {spelled('decimal', ',')}, " if isinstance(chosen, Plain | Formatted) and "," in "".join(odd) else ""
    raise LeastwiseError(
        f"Column {cells.name!r} is written differently further down{f', as in {listing(odd)}' if odd else ''}, and "
        f"workers must read it as its first rows suggest. Correct the cells, {settle}or convert the data to Parquet."
    )


def _load(table: Table, readings: dict[str, Reading], missing: tuple[str, ...]) -> pl.DataFrame:
    with reading(table.file.name):
        table.file.check_unchanged()
        frames = [
            pl.DataFrame({name: _converted(chosen, frame[name], missing) for name, chosen in readings.items()})
            for frame, _ in _cells(table, list(readings), _floats(readings), missing)
        ]
        return pl.concat(frames, how="vertical_relaxed")
