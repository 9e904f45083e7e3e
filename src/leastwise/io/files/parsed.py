"""Files that are slow to parse: each column is parsed once, converted as its first rows suggest, and kept."""

import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from leastwise.blocks.arrays import Array
from leastwise.errors import LeastwiseError
from leastwise.io.files.converters import Converter, trimmed
from leastwise.io.files.dataset import Loader, Progress, Reader
from leastwise.io.files.dtypes import blank_codes, common_type
from leastwise.io.files.location import File, reading
from leastwise.io.files.store import Held, Store
from leastwise.io.options import Options, spelled


class RawCells(NamedTuple):
    """A run of rows, the fraction of the file that is `done`, and for each `empty` record the rows before it."""

    frame: pl.DataFrame
    done: float
    empty: Sequence[int] | Array = ()


def without_rows(cells: RawCells, dropped: Sequence[int] | Array) -> RawCells:
    """These rows become empty records."""
    if not len(dropped):
        return cells
    kept = np.ones(cells.frame.height, bool)
    kept[dropped] = False
    before = np.append(0, np.cumsum(kept))
    empty = np.sort(np.concatenate([before[np.asarray(cells.empty, np.intp)], before[dropped]]))
    return RawCells(cells.frame.filter(pl.Series(kept)), cells.done, empty)


class FileTable(ABC):
    """The cells of one file, under names that may repeat. It is picklable."""

    file: File
    columns: list[str]

    @abstractmethod
    def chunks(self, columns: list[str], floats: Collection[str]) -> Iterator[RawCells]:
        """The cells of `columns`. One in `floats` may come as Float64 where its cells are all plain numbers."""

    @abstractmethod
    def row_estimate(self) -> int | None: ...

    def sections(self) -> Sequence["FileTable"]:
        """Tables that can be read apart, and together have these rows."""
        return [self]


class TextTable(FileTable):
    """A table whose cells are all text. `head` has the first of each column, with "" for an empty one."""

    head: dict[str, Sequence[str]]


class _Column(NamedTuple):
    pieces: list[Held]
    dtype: pl.DataType


class ParsedReader(Reader):
    """A column is parsed again only if a later cell refutes its converter."""

    def __init__(self, tables: Sequence[FileTable], options: Options) -> None:
        self._tables = tables
        self._options = options
        self.columns = list(dict.fromkeys(name for table in tables for name in table.columns))
        self._store = Store(slow_to_read=True)
        # By name, and whether the spelling is kept.
        self._kept: dict[tuple[str, bool], _Column] = {}
        self._rows: int | None = None
        self._empty = np.empty(0, np.intp)
        self._lock = threading.Lock()

    @abstractmethod
    def _converter(self, name: str, verbatim: bool, refuting: list[pl.Series]) -> Converter:
        """For a column whose earlier converters failed on the `refuting` cells. In the end one must not fail."""

    def row_estimate(self) -> int | None:
        estimates = [table.row_estimate() for table in self._tables] if self._rows is None else [self._rows]
        return None if None in estimates else sum(filter(None, estimates))

    def empty_records(self) -> Array:
        if self._rows is None:
            for _ in self._frames(self.columns[:1], [], None):
                pass
        return self._empty

    def prepare(
        self, columns: list[str], verbatim: Collection[str], progress: Progress | None
    ) -> dict[str, pl.DataType]:
        with self._lock:
            refuting: dict[str, list[pl.Series]] = {n: [] for n in columns if (n, n in verbatim) not in self._kept}
            self._check(list(refuting))
            while refuting:
                converters = {name: self._converter(name, name in verbatim, cells) for name, cells in refuting.items()}
                parsed, refuted = self._parse(converters, progress)
                self._kept |= {(name, name in verbatim): column for name, column in parsed.items()}
                refuting = {name: [*refuting[name], cells] for name, cells in refuted.items()}
        return {name: self._kept[name, name in verbatim].dtype for name in columns}

    def pieces(self, columns: list[str], verbatim: Collection[str]) -> Iterator[pl.DataFrame]:
        kept = {name: self._kept[name, name in verbatim] for name in columns}
        return self._store.frames({n: own.pieces for n, own in kept.items()}, {n: own.dtype for n, own in kept.items()})

    def parts(self, columns: list[str], verbatim: Collection[str]) -> list[Loader]:
        self._check(columns)
        converters = {name: self._converter(name, name in verbatim, []) for name in columns}
        whole = any(name in self._options.fill for name in columns)
        sections = [section for table in self._tables for section in ([table] if whole else table.sections())]
        return [partial(_load, section, converters, self._options) for section in sections]

    def _parse(
        self, converters: dict[str, Converter], progress: Progress | None
    ) -> tuple[dict[str, _Column], dict[str, pl.Series]]:
        """The columns that were converted, and for the others some cells that could not be."""
        pieces: dict[str, list[Held]] = {name: [] for name in converters}
        dtypes: dict[str, list[pl.DataType]] = {name: [] for name in converters}
        refuted = {}
        try:
            for frame in self._frames(list(converters), _floats(converters), progress):
                for name in list(pieces):
                    if (values := converters[name](frame.get_column(name))) is None:
                        refuted[name] = frame.get_column(name)
                        self._store.release(pieces.pop(name))
                    else:
                        pieces[name].append(self._store.put(blank_codes(values, self._options.missing)))
                        dtypes[name].append(values.dtype)
                if not pieces:
                    break
            for table in self._tables:
                table.file.check_unchanged()
            return {name: _Column(own, common_type(name, dtypes[name])) for name, own in pieces.items()}, refuted
        except BaseException:
            for own in pieces.values():
                self._store.release(own)
            raise

    def _frames(self, names: list[str], floats: list[str], progress: Progress | None) -> Iterator[pl.DataFrame]:
        """One pass, which also counts the rows and finds the empty records."""
        total, done, rows, empty = sum(table.file.size for table in self._tables), 0, 0, []
        for table in self._tables:
            for cells in _cells(table, names, floats, self._options):
                yield cells.frame
                empty.append(np.asarray(cells.empty, np.intp) + rows)
                rows += cells.frame.height
                if progress is not None:
                    progress((done + min(cells.done, 1) * table.file.size) / total)
            done += table.file.size
        self._empty, self._rows = np.concatenate(empty), rows

    def _check(self, names: list[str]) -> None:
        for table in self._tables:
            counts = Counter(table.columns) if names else Counter[str]()
            for name in names:
                if not counts[name]:
                    raise LeastwiseError(f"{table.file.name!r} has no column {name!r}. Leave out the file or column.")
                if counts[name] > 1:
                    raise LeastwiseError(
                        f"{table.file.name!r} has {counts[name]} columns named {name!r}. Rename them, or call "
                        f"the second {name + '_2'!r} with " + spelled("duplicates", "number") + "."
                    )


def _floats(converters: dict[str, Converter]) -> list[str]:
    return [name for name, converter in converters.items() if converter.parsed_as_floats]


def _cells(table: FileTable, names: list[str], floats: list[str], options: Options) -> Iterator[RawCells]:
    """At least one run of rows, after the user's `fill` and `missing`."""
    above: dict[str, str | None] = {name: None for name in names if name in options.fill}
    with reading(table.file.name):
        cells = None
        for cells in table.chunks(names, [name for name in floats if name not in above]):
            columns = {name: cells.frame[name] for name in names} if above or options.missing else {}
            for name, column in columns.items():
                is_text = column.dtype == pl.String
                if name in above and is_text and len(column):
                    column = (
                        trimmed(column, [""]).fill_null(strategy="forward").fill_null(pl.lit(above[name], pl.String))
                    )
                    above[name] = column[-1]
                columns[name] = trimmed(column, options.missing) if is_text else blank_codes(column, options.missing)
            yield cells._replace(frame=pl.DataFrame(columns)) if columns else cells
        if cells is None:
            yield RawCells(pl.DataFrame(schema=dict.fromkeys(names, pl.String)), 1.0)


def _converted(converter: Converter, cells: pl.Series, options: Options) -> pl.Series:
    if (values := converter(cells)) is not None:
        return blank_codes(values, options.missing)
    while len(cells) > 1:
        half = cells.head(len(cells) // 2)
        cells = half if converter(half) is None else cells.slice(len(half))
    raise LeastwiseError(
        f"Column {cells.name!r} is written differently further down, as in {cells[0]!r}, and workers must read it as "
        "its first rows suggest. Correct the cells, read the file without a cluster, or convert it to Parquet."
    )


def _load(table: FileTable, converters: dict[str, Converter], options: Options) -> pl.DataFrame:
    with reading(table.file.name):
        table.file.check_unchanged()
        frames = [
            pl.DataFrame({name: _converted(own, cells.frame[name], options) for name, own in converters.items()})
            for cells in _cells(table, list(converters), _floats(converters), options)
        ]
        return pl.concat(frames, how="vertical_relaxed")
