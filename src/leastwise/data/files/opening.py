"""`read` and `scan`: choosing the reader for what the user gave."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from leastwise.data.files.dataset import Dataset, Source
from leastwise.data.files.heading import Heading
from leastwise.data.files.location import File, locate, reading
from leastwise.data.files.options import Options, missing_codes
from leastwise.data.files.small import IMPORT_BYTES, SmallText
from leastwise.errors import LeastwiseError

if TYPE_CHECKING:
    import polars as pl

    from leastwise.data.files.parsed import TextTable

PathLike = str | os.PathLike[str]
Opened = TypeVar("Opened")


def read(
    path: PathLike | Sequence[PathLike],
    *,
    format: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    dates: str | None = None,
    header: int | None = None,
    footer: int | None = None,
    missing: str | float | Iterable[str | float] | None = None,
    duplicates: str | None = None,
    labels: str | None = None,
) -> Dataset:
    """Open a data file. The options are needed only where an error asks for one.

    Args:
        path: A local file, glob or folder, a list of them, or "-" for standard input.
        format: "csv", "excel", "parquet", "arrow", "jsonl", "stata", "spss", "por", "sas" or "xport".
        sheet: The name of a worksheet, or its position from 1.
        separator: The mark between fields, such as ";", or "tab" or "space".
        decimal: "." or ",". The other mark then separates thousands.
        encoding: The encoding of the text, such as "cp1252".
        dates: "dmy", "mdy", "ymd", a format such as "%Y%m%d", or "text" to leave dates as they are written.
        header: The line with the column names, from 1, or 0 if there is none.
        footer: How many lines below the data to leave out, not counting empty ones.
        missing: Further values that mean missing in every column, such as -99 or "NA".
        duplicates: "number" renames the later columns of one name `x_2`, `x_3` and so on.
        labels: "codes" keeps the numbers of variables that have value labels.
    """
    options = Options(
        format=format,
        sheet=sheet,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        dates=dates,
        header=int(header) if isinstance(header, bool) else header,
        footer=footer,
        missing=missing_codes(missing),
        duplicates=duplicates,
        labels=labels,
    )
    paths: list[Any] = list(path) if isinstance(path, list | tuple) else [path]
    if not paths or not all(isinstance(one, str | os.PathLike) for one in paths):
        given = type(path).__name__ if paths else "an empty list"
        raise LeastwiseError(f"Give a path, a glob, a folder or a list of them, not {given}.")
    names = [os.fsdecode(one) for one in paths]
    name = ", ".join(names)
    files = locate(names)
    with reading(name):
        return Dataset(_source(files, options), names, files, options.given())


def scan(frame: "pl.LazyFrame") -> Dataset:
    """A polars lazy frame as a dataset."""
    from leastwise.data.files.lazy import NAME, LazySource

    with reading(NAME):
        return Dataset(LazySource(frame), [NAME], [], {})


def _source(files: list[File], options: Options) -> Source:
    """Each reader is imported on use, as all but that of small CSV files need polars."""
    formats = {options.format or file.format(): file for file in files}
    if len(formats) > 1:
        found = " and ".join(f"{file.name!r} is {format}" for format, file in formats.items())
        raise LeastwiseError(f"The files differ in format: {found}. Choose one kind with a glob such as '*.csv'.")
    (format,) = formats
    if options.sheet is not None and format != "excel":
        raise LeastwiseError(f"{files[0].name!r} is not a workbook, so it has no sheets. Leave out `sheet`.")
    if format == "csv":
        headings = _opened(Heading, files, options)
        if len(files) == 1 and files[0].size <= IMPORT_BYTES and not files[0].compression and not options.given():
            return SmallText(headings[0], partial(_delimited, headings, options))
        return _delimited(headings, options)
    if format in ("parquet", "arrow"):
        from leastwise.data.files.columnar import ColumnarSource

        return ColumnarSource(files, format, options)
    if format == "excel":
        from leastwise.data.files.excel import Worksheet

        return _text(_opened(Worksheet, files, options), options)
    if format == "jsonl":
        from leastwise.data.files.jsonlines import JsonLines

        return _text(_opened(JsonLines, files, options), options)
    from leastwise.data.files.labelled import Labelled, LabelledSource

    return LabelledSource([Labelled(file, format, options) for file in files], options)


def _opened(reader: Callable[[File, Options], Opened], files: list[File], options: Options) -> list[Opened]:
    opened = []
    for file in files:
        with reading(file.name):
            opened.append(reader(file, options))
    return opened


def _delimited(headings: list[Heading], options: Options) -> Source:
    from leastwise.data.files.delimited import Delimited

    return _text([Delimited(heading, options) for heading in headings], options, headings[0].dialect.separator)


def _text(tables: Sequence["TextTable"], options: Options, separator: str | None = None) -> Source:
    from leastwise.data.files.conventions import TextSource

    return TextSource(tables, options, separator)
