"""PyArrow, for what polars cannot do: read part of a row group, and read categories as pandas and R save them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from leastwise.io.files.categories import as_labels, likely_order
from leastwise.io.files.location import File, reading

_BUFFER_BYTES = 2**18
_ORDERED_ROWS = 2**20


def _content(file: File) -> Any:
    content = file.whole()
    return pa.OSFile(content) if isinstance(content, str) else pa.BufferReader(content)


@contextmanager
def _parquet(file: File) -> Iterator[Any]:
    # With a small buffer and no reading ahead, memory holds a page per column however large the row group.
    with reading(file.name, pa.ArrowException), _content(file) as content:
        yield pq.ParquetFile(content, buffer_size=_BUFFER_BYTES, pre_buffer=False)


@contextmanager
def _ipc(file: File, columns: list[str]) -> Iterator[Any]:
    with reading(file.name, pa.ArrowException, TypeError), _content(file) as content:
        fields = list(map(pa.ipc.open_file(content).schema.get_field_index, columns))
        yield pa.ipc.open_file(content, options=pa.ipc.IpcReadOptions(included_fields=fields))


def whole_stream(file: File) -> pl.DataFrame:
    """An Arrow stream has no index, so it is read at once."""
    with reading(file.name, pa.ArrowException, TypeError), _content(file) as content:
        table = pa.ipc.open_stream(content).read_all()
    declared = {name: _agreed(table.schema, name, table.to_batches()) for name in table.column_names}
    frame = pl.DataFrame(table)
    return frame.with_columns(as_labels(frame[name]).cast(pl.Enum(own)) for name, own in declared.items() if own)


def batches(
    file: File, format: str, columns: list[str], rows: int, groups: Sequence[int] | None = None
) -> Iterator[pl.DataFrame]:
    """`columns` of the row `groups`, or of all, in order. Parquet comes `rows` at a time."""
    if format == "parquet":
        with _parquet(file) as parquet:
            yield from (pl.DataFrame(batch.select(columns)) for batch in parquet.iter_batches(rows, groups, columns))
    else:
        with _ipc(file, columns) as ipc:
            yield from (pl.DataFrame(ipc.get_batch(i)) for i in groups or range(ipc.num_record_batches))


def group_runs(file: File, format: str, height: int, rows: int) -> list[range]:
    """The row groups of a file of `height` rows, in runs of about `rows` rows or else of one group."""
    with _parquet(file) if format == "parquet" else _ipc(file, []) as opened:
        groups = range(opened.num_row_groups if format == "parquet" else opened.num_record_batches)
    step = max(rows * len(groups) // height, 1)
    return [groups[start : start + step] for start in groups[::step]]


def dictionary_columns(file: File) -> set[str]:
    """Of an Arrow file."""
    with reading(file.name, pa.ArrowException), _content(file) as content:
        try:
            return {field.name for field in pa.ipc.open_file(content).schema if pa.types.is_dictionary(field.type)}
        except TypeError:
            # Once pandas has been imported, pyarrow cannot open a file that has a category of intervals.
            return set()


def declared_categories(file: File, format: str, name: str) -> list[str] | None:
    """The levels of a pandas categorical or an R factor, if the whole file agrees on them."""
    if format == "parquet":
        with _parquet(file) as parquet:
            if not pa.types.is_dictionary(parquet.schema_arrow.field(name).type):
                few = parquet.metadata.num_rows <= _ORDERED_ROWS
                return likely_order(pl.DataFrame(parquet.read([name]))[name]) if few else None
            starts = (next(parquet.iter_batches(1, [i], [name]), None) for i in range(parquet.num_row_groups))
            return _agreed(parquet.schema_arrow, name, starts)
    with _ipc(file, [name]) as ipc:
        # An Arrow file has one dictionary for all its batches.
        return _agreed(ipc.schema, name, [ipc.get_batch(0)])


def _agreed(schema: Any, name: str, batches: Iterable[Any]) -> list[str] | None:
    kind = schema.field(name).type
    if not pa.types.is_dictionary(kind) or not (kind.ordered or {b"pandas", b"r"} & set(schema.metadata or ())):
        return None
    dictionaries = (pl.DataFrame(pa.table({name: batch.column(name).dictionary}))[name] for batch in batches if batch)
    found = {tuple(labels if labels.dtype == pl.String else as_labels(labels)) for labels in dictionaries}
    labels = list(found.pop()) if len(found) == 1 else []
    return labels if labels and None not in labels else None
