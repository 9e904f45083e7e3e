"""Choosing the reader for what the user gave."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from leastwise.errors import LeastwiseError
from leastwise.io.files.dataset import Dataset, Reader
from leastwise.io.files.finding import locate
from leastwise.io.files.location import File, reading
from leastwise.io.options import Options

if TYPE_CHECKING:
    import polars as pl

Opened = TypeVar("Opened")


def open_files(path: Any, options: Options) -> Dataset:
    """`path` is a file, glob or folder, or a list of them."""
    names = [os.fsdecode(one) for one in (path if isinstance(path, list | tuple) else [path])]
    files = locate(names)
    with reading(", ".join(names)):
        return Dataset(_source(files, options), names, files, options.given())


def scan(frame: "pl.LazyFrame") -> Dataset:
    """A polars lazy frame as a dataset."""
    from leastwise.io.files.lazy import NAME, LazyReader

    with reading(NAME):
        return Dataset(LazyReader(frame), [NAME], [], {})


def _source(files: list[File], options: Options) -> Reader:
    """Each reader is imported on use, to keep start-up short."""
    formats = {options.format or file.format(): file for file in files}
    if len(formats) > 1:
        found = " and ".join(f"{file.name!r} is {format}" for format, file in formats.items())
        raise LeastwiseError(f"The files differ in format: {found}. Choose one kind with a glob such as '*.csv'.")
    (format,) = formats
    if options.sheet is not None and format not in ("excel", "xport"):
        raise LeastwiseError(f"{files[0].name!r} is not a workbook, so it has no sheets. Leave out `sheet`.")
    if format not in ("csv", "excel") and (options.totals or (options.fill and format != "jsonl")):
        raise LeastwiseError(
            f"`totals` and `fill` are for text files and worksheets, and {files[0].name!r} is neither."
        )
    if format in ("sqlite", "duckdb"):
        from leastwise.io.files.database import database_reader

        return database_reader(files, format, options)
    if options.table is not None or options.query is not None:
        raise LeastwiseError(f"{files[0].name!r} is not a database, so it takes no `table` or `query`.")
    if format in ("parquet", "arrow"):
        from leastwise.io.files.columnar import ColumnarReader

        return ColumnarReader(files, format, options)
    if format not in ("csv", "excel", "jsonl"):
        from leastwise.io.files.labelled import Labelled, LabelledReader

        return LabelledReader(_opened(lambda file, _: Labelled(file, format, options), files, options), options)
    from leastwise.io.files.untyped import UntypedReader

    if format == "excel":
        from leastwise.io.files.excel import Worksheet

        return UntypedReader(_opened(Worksheet, files, options), options)
    if format == "jsonl":
        from leastwise.io.files.jsonlines import JsonLines

        return UntypedReader(_opened(JsonLines, files, options), options)
    from leastwise.io.files.delimited import Delimited

    tables = _opened(Delimited, files, options)
    quoted = ("NA",) if all(table.dialect.bare_na for table in tables) else ()
    return UntypedReader(tables, options, tables[0].dialect.separator, quoted)


def _opened(reader: Callable[[File, Options], Opened], files: list[File], options: Options) -> list[Opened]:
    opened = []
    for file in files:
        with reading(file.name):
            opened.append(reader(file, options))
    return opened
