"""Parquet and Arrow files, which are typed and cheap to read again."""

import re
import threading
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from urllib.parse import unquote

import polars as pl

from leastwise.errors import LeastwiseError
from leastwise.io.files.categories import as_labels, pandas_categories
from leastwise.io.files.dataset import Loader, Progress, Reader, batch_rows
from leastwise.io.files.dtypes import blank_codes, common_type
from leastwise.io.files.location import File, reading
from leastwise.io.files.store import Store, size_of
from leastwise.io.frames import SAVED_INDEX
from leastwise.io.options import Options
from leastwise.io.text.evidence import Conventions

PIECE_ROWS = 2**20
PIECE_BYTES = 48 * 2**20


@dataclass(frozen=True)
class _Table:
    file: File
    format: str
    constants: dict[str, str | int | None]

    def scan(self) -> pl.LazyFrame:
        if self.format == "parquet":
            return pl.scan_parquet(self.file.whole(), glob=False, hive_partitioning=False)
        if self.indexed:
            return pl.scan_ipc(self.file.whole(), glob=False)
        from leastwise.io.files.arrow import whole_stream

        return whole_stream(self.file).lazy()

    @cached_property
    def indexed(self) -> bool:
        """False for an Arrow stream."""
        if self.format == "parquet":
            return True
        with self.file.open() as (stream, _):
            return stream.read(6) == b"ARROW1"

    def typed(self, frame: pl.DataFrame, schema: dict[str, pl.DataType], missing: tuple[str, ...]) -> pl.DataFrame:
        """The stored columns and those from folder names, with the types that all the files share."""
        stored = set(frame.columns)
        columns = {
            name: frame[name] if name in stored else pl.Series([self.constants[name]]).new_from_index(0, frame.height)
            for name in schema
        }
        return pl.DataFrame({name: blank_codes(_cast(columns[name], schema[name]), missing) for name in schema})


class ColumnarReader(Reader):
    """Reads in pieces, so that memory does not grow with the file, and keeps what fits the budget."""

    def __init__(self, files: list[File], format: str, options: Options) -> None:
        self._tables = [_Table(file, format, keys) for file, keys in zip(files, _folder_keys(files), strict=True)]
        self._missing, self._options = options.missing, options
        self._scans, self._stored = [], []
        for table in self._tables:
            with reading(table.file.name):
                self._scans.append(table.scan())
                self._stored.append(dict(self._scans[-1].collect_schema()))
        self._schemas = [
            stored | {k: pl.Series([v]).dtype for k, v in table.constants.items() if k not in stored}
            for table, stored in zip(self._tables, self._stored, strict=True)
        ]
        self._types: dict[str, pl.DataType] = {}
        names = dict.fromkeys(name for schema in self._schemas for name in schema)
        self.columns = [name for name in names if not re.fullmatch(SAVED_INDEX, name)]
        self._store = Store(slow_to_read=False)
        self._kept: dict[str, pl.Series] = {}
        self._lock = threading.Lock()

    @cached_property
    def _heights(self) -> list[int]:
        return [scan.select(pl.len()).collect().item() for scan in self._scans]

    def conventions(self, name: str) -> Conventions:
        """A folder's name is untyped text, as a cell of a CSV file is."""
        return Conventions(self._options, typed=name in self._stored[0])

    def row_estimate(self) -> int:
        return sum(self._heights)

    def prepare(
        self, columns: list[str], verbatim: Collection[str], progress: Progress | None
    ) -> dict[str, pl.DataType]:
        with self._lock:
            if absent := [name for name in columns if name not in self._kept]:
                self._keep(absent)
        return self._schema(columns)

    def pieces(self, columns: list[str], verbatim: Collection[str]) -> Iterator[pl.DataFrame]:
        if all(name in self._kept for name in columns):
            return iter([pl.DataFrame({name: self._kept[name] for name in columns})])
        return self._stream(columns)

    def parts(self, columns: list[str], verbatim: Collection[str]) -> list[Loader]:
        schema, loaders = self._schema(columns), list[Loader]()
        for index, table in enumerate(self._tables):
            names = self._names_in(index, schema)
            if self._suits_pyarrow(index):
                from leastwise.io.files.arrow import group_runs

                runs = group_runs(table.file, table.format, self._heights[index], _piece_rows(schema))
                loaders += [partial(_load_groups, table, names, run, schema, self._missing) for run in runs]
            else:
                loaders += [partial(_load, table, names, r, schema, self._missing) for r in self._ranges(index, schema)]
        return loaders

    def _keep(self, columns: list[str]) -> None:
        if not self._store.has_room(self.row_estimate() * _row_bytes(self._schema(columns))):
            return
        pieces, size = [], 0
        for piece in self._stream(columns):
            pieces.append(piece)
            size += sum(map(size_of, piece))
            if not self._store.has_room(size):
                return
        for series in pl.concat(pieces):
            self._kept[series.name] = self._store.get(self._store.put(series))

    def _stream(self, columns: list[str]) -> Iterator[pl.DataFrame]:
        schema = self._schema(columns)
        for index, table in enumerate(self._tables):
            names, ranges = self._names_in(index, schema), self._ranges(index, schema)
            # Polars holds a whole row group, and rejects the missing categories in Arrow files from pandas.
            categorical = any(
                schema.get(name, self._stored[index][name]) in (pl.Categorical, pl.Enum)
                or self._stored[index][name] == pl.Categorical
                for name in names
            )
            if (len(ranges) > 1 if table.format == "parquet" else categorical) and self._suits_pyarrow(index):
                from leastwise.io.files.arrow import batches

                table.file.check_unchanged()
                for frame in batches(table.file, table.format, names, batch_rows(len(names))):
                    yield table.typed(frame, schema, self._missing)
            else:
                yield from (_load(table, names, rows, schema, self._missing, self._scans[index]) for rows in ranges)

    def _suits_pyarrow(self, index: int) -> bool:
        """It cannot open a file in which polars has put a 128-bit integer."""
        wide = any(dtype in (pl.Int128, pl.UInt128) for dtype in self._stored[index].values())
        return self._heights[index] > 0 and self._tables[index].indexed and not wide

    def _names_in(self, index: int, schema: dict[str, pl.DataType]) -> list[str]:
        """The columns to read from a file: at least one, to count its rows."""
        return [name for name in schema if name in self._stored[index]] or list(self._stored[index])[:1]

    def _ranges(self, index: int, schema: dict[str, pl.DataType]) -> list[range]:
        step, height = _piece_rows(schema), self._heights[index]
        return [range(start, min(start + step, height)) for start in range(0, max(height, 1), step)]

    def _schema(self, columns: list[str]) -> dict[str, pl.DataType]:
        for name in columns:
            if name not in self._types:
                self._types[name] = self._type(name)
        return {name: self._types[name] for name in columns}

    def _type(self, name: str) -> pl.DataType:
        for table, schema in zip(self._tables, self._schemas, strict=True):
            if name not in schema:
                raise LeastwiseError(f"{table.file.name!r} has no column {name!r}. Leave out the file or column.")
        dtype = common_type(name, [schema[name] for schema in self._schemas])
        first = self._tables[0]
        is_text = dtype in (pl.String, pl.Enum) or name not in self._stored[0]
        if is_text or not (dtype == pl.Categorical or name in self._saved_categories):
            return dtype
        filled = [index for index, height in enumerate(self._heights) if height]
        if not filled or not all(map(self._suits_pyarrow, filled)):
            return dtype
        from leastwise.io.files.arrow import declared_categories

        labels, *others = (declared_categories(self._tables[i].file, first.format, name) for i in filled)
        return pl.Enum(labels) if labels and all(other == labels for other in others) else pl.Categorical()

    @cached_property
    def _saved_categories(self) -> set[str]:
        """Polars gives a category of numbers or dates as its plain values."""
        table = self._tables[0]
        if table.format == "parquet":
            # Without pyarrow, which takes longer to import than a small file takes to fit.
            with reading(table.file.name):
                return pandas_categories(pl.read_parquet_metadata(table.file.whole()).get("pandas"))
        from leastwise.io.files.arrow import dictionary_columns

        return dictionary_columns(table.file) if self._suits_pyarrow(0) else set()


def _load(
    table: _Table,
    names: list[str],
    rows: range,
    schema: dict[str, pl.DataType],
    missing: tuple[str, ...],
    scan: pl.LazyFrame | None = None,
) -> pl.DataFrame:
    with reading(table.file.name):
        table.file.check_unchanged()
        scan = table.scan() if scan is None else scan
        return table.typed(scan.slice(rows.start, len(rows)).select(literal_names(names)).collect(), schema, missing)


def _load_groups(
    table: _Table, names: list[str], groups: range, schema: dict[str, pl.DataType], missing: tuple[str, ...]
) -> pl.DataFrame:
    from leastwise.io.files.arrow import batches

    with reading(table.file.name):
        table.file.check_unchanged()
        frames = batches(table.file, table.format, names, PIECE_ROWS, groups)
        return pl.concat([table.typed(frame, schema, missing) for frame in frames] or [pl.DataFrame(schema=schema)])


def _cast(series: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype in (pl.Enum, pl.Categorical) and series.dtype not in (pl.String, pl.Enum, pl.Categorical, pl.Null):
        series = as_labels(series)
    elif series.dtype == pl.Float32 and dtype == pl.Float64:
        # Through its decimal, so that 0.2 is one value in all the files.
        series = series.cast(pl.String)
    return series if series.dtype == dtype else series.cast(dtype)


def literal_names(names: Iterable[str]) -> list[str]:
    """Column names that polars will not take for patterns."""
    return [f"^{re.escape(name)}$" if name == "*" or (name[:1], name[-1:]) == ("^", "$") else name for name in names]


def _piece_rows(schema: dict[str, pl.DataType]) -> int:
    rows = PIECE_ROWS
    while rows > 1 and rows * _row_bytes(schema) > PIECE_BYTES:
        rows //= 2
    return rows


def _row_bytes(schema: dict[str, pl.DataType]) -> int:
    return sum(24 if dtype == pl.String else 8 for dtype in schema.values())


def _folder_keys(files: list[File]) -> list[dict[str, str | int | None]]:
    """The columns that partitioned datasets keep in folder names, such as year=2020."""
    found = [dict(re.findall(r"(?:^|[/\\])([^/\\=]+)=([^/\\]*)(?=[/\\])", file.name)) for file in files]
    keys: list[dict[str, str | int | None]] = [{} for _ in files]
    for name in (name for name in found[0] if all(name in other for other in found)):
        values = [None if one[name] == "__HIVE_DEFAULT_PARTITION__" else unquote(one[name]) for one in found]
        whole = all(value is None or re.fullmatch(r"0|-?[1-9]\d{0,17}", value) for value in values)
        for constants, value in zip(keys, values, strict=True):
            constants[unquote(name)] = int(value) if whole and value else value
    return keys
