"""Parquet and Arrow files, which are typed and cheap to read again."""

import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from urllib.parse import unquote

import polars as pl

from leastwise.data.files.dataset import Loader, Progress, Source
from leastwise.data.files.location import File, reading
from leastwise.data.files.options import Options
from leastwise.data.files.store import Store, size_of
from leastwise.errors import LeastwiseError

PIECE_ROWS = 2**20
PIECE_BYTES = 48 * 2**20


@dataclass(frozen=True)
class _Table:
    file: File
    format: str
    constants: dict[str, str | int | None]

    def scan(self) -> pl.LazyFrame:
        source = self.file.whole()
        if self.format == "parquet":
            frame = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        else:
            with self.file.open() as (stream, _):
                seekable = stream.read(6) == b"ARROW1"
            frame = pl.scan_ipc(source, glob=False) if seekable else pl.read_ipc_stream(source).lazy()
        stored = frame.collect_schema() if self.constants else {}
        return frame.with_columns(pl.lit(v).alias(k) for k, v in self.constants.items() if k not in stored)


class ColumnarSource(Source):
    """Reads by ranges of rows, so that memory does not grow with the file, and keeps what fits the budget."""

    def __init__(self, files: list[File], format: str, options: Options) -> None:
        self._tables = [_Table(file, format, keys) for file, keys in zip(files, _folder_keys(files), strict=True)]
        self._missing = options.missing
        self._scans, self._schemas = [], []
        for table in self._tables:
            with reading(table.file.name):
                self._scans.append(table.scan())
                self._schemas.append(self._scans[-1].collect_schema())
        names = dict.fromkeys(name for schema in self._schemas for name in schema)
        # pandas stores an unnamed index under such a name.
        self.columns = [name for name in names if not re.fullmatch(r"__index_level_\d+__|__null_dask_index__", name)]
        self._store = Store()
        self._kept: dict[str, pl.Series] = {}
        self._lock = threading.Lock()

    @cached_property
    def _heights(self) -> list[int]:
        return [scan.select(pl.len()).collect().item() for scan in self._scans]

    def row_estimate(self) -> int:
        return sum(self._heights)

    def pieces(self, columns: list[str], progress: Progress | None) -> Iterator[pl.DataFrame]:
        with self._lock:
            if absent := [name for name in columns if name not in self._kept]:
                self._keep(absent)
        if all(name in self._kept for name in columns):
            return iter([pl.DataFrame({name: self._kept[name] for name in columns})])
        return self._stream(columns)

    def parts(self, columns: list[str]) -> list[Loader]:
        schema = self._schema(columns)
        return [partial(_load, self._tables[i], rows, schema, self._missing) for i, rows in self._ranges(schema)]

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
        for index, rows in self._ranges(schema):
            yield _load(self._tables[index], rows, schema, self._missing, self._scans[index])

    def _ranges(self, schema: dict[str, pl.DataType]) -> Iterator[tuple[int, range]]:
        step = PIECE_ROWS
        while step > 1 and step * _row_bytes(schema) > PIECE_BYTES:
            step //= 2
        for index, height in enumerate(self._heights):
            for start in range(0, max(height, 1), step):
                yield index, range(start, min(start + step, height))

    def _schema(self, columns: list[str]) -> dict[str, pl.DataType]:
        for table, schema in zip(self._tables, self._schemas, strict=True):
            if absent := [name for name in columns if name not in schema]:
                raise LeastwiseError(f"{table.file.name!r} has no column {absent[0]!r}. Leave out the file or column.")
        return {name: common_type(name, [schema[name] for schema in self._schemas]) for name in columns}


def common_type(name: str, dtypes: list[pl.DataType]) -> pl.DataType:
    """The type that holds a column's values from every file."""
    distinct = [dtype for dtype in dict.fromkeys(dtypes) if dtype != pl.Null] or [pl.Float64()]
    if len(distinct) == 1:
        return pl.Float64() if distinct[0].is_decimal() and distinct[0].scale else distinct[0]  # type: ignore[attr-defined]
    if all(dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in distinct):
        return pl.String()
    if all(dtype.is_numeric() for dtype in distinct) or all(dtype in (pl.Date, pl.Datetime) for dtype in distinct):
        empty = [pl.DataFrame(schema={name: dtype}) for dtype in distinct]
        return pl.concat(empty, how="vertical_relaxed").dtypes[0]
    raise LeastwiseError(
        f"Column {name!r} is {distinct[0]} in one file and {distinct[1]} in another. Save it with one type."
    )


def blank_codes(series: pl.Series, codes: tuple[str, ...]) -> pl.Series:
    """`series` with the user's missing codes as nulls."""
    if not codes:
        return series
    if series.dtype.is_numeric():
        # Rounded as the column is, so that 99.9 matches in single precision.
        precision = pl.Float32 if series.dtype == pl.Float32 else pl.Float64
        coded = series.cast(precision).is_in(pl.Series(codes).cast(precision, strict=False).drop_nulls().to_list())
    elif series.dtype in (pl.String, pl.Categorical, pl.Enum):
        coded = series.cast(pl.String).is_in(codes)
    else:
        return series
    return pl.select(pl.when(~coded).then(series)).to_series()


def _load(
    table: _Table,
    rows: range,
    schema: dict[str, pl.DataType],
    missing: tuple[str, ...],
    scan: pl.LazyFrame | None = None,
) -> pl.DataFrame:
    with reading(table.file.name):
        table.file.check_unchanged()
        scan = table.scan() if scan is None else scan
        frame = scan.slice(rows.start, len(rows)).select(literal_names(schema)).collect()
        return pl.DataFrame({name: blank_codes(frame[name].cast(schema[name]), missing) for name in schema})


def literal_names(names: Iterable[str]) -> list[str]:
    """Column names that polars will not take for patterns."""
    return [f"^{re.escape(name)}$" if name == "*" or (name[:1], name[-1:]) == ("^", "$") else name for name in names]


def _row_bytes(schema: dict[str, pl.DataType]) -> int:
    return sum(24 if dtype == pl.String else 8 for dtype in schema.values())


def _folder_keys(files: list[File]) -> list[dict[str, str | int | None]]:
    """The columns that partitioned datasets keep in folder names, such as year=2020."""
    found = [dict(re.findall(r"(?:^|[/\\])([^/\\=]+)=([^/\\]*)(?=[/\\])", file.name)) for file in files]
    keys: list[dict[str, str | int | None]] = [{} for _ in files]
    for name in (name for name in found[0] if all(name in other for other in found)):
        values = [None if one[name] == "__HIVE_DEFAULT_PARTITION__" else unquote(one[name]) for one in found]
        whole = all(value is None or re.fullmatch(r"-?\d{1,18}", value) for value in values)
        for constants, value in zip(keys, values, strict=True):
            constants[unquote(name)] = int(value) if whole and value else value
    return keys
