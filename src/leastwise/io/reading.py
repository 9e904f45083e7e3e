"""`read`: data together with the options that settle how it is read."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from leastwise.errors import LeastwiseError, listing
from leastwise.io.files.dataset import Dataset
from leastwise.io.files.opening import open_files
from leastwise.io.inputs import Input, is_path
from leastwise.io.options import CELL_OPTIONS, Options, texts

Format = Literal[
    "csv", "excel", "parquet", "arrow", "jsonl", "stata", "spss", "por", "sas", "xport", "sqlite", "duckdb"
]
Cells = str | float | Iterable[str | float]


def read(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Any,
    *,
    format: Format | None = None,
    sheet: str | int | None = None,
    table: str | None = None,
    query: str | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    dates: str | None = None,
    first_year: int | None = None,
    header: int | None = None,
    footer: int | None = None,
    totals: Literal["drop", "keep"] | None = None,
    fill: str | Iterable[str] | None = None,
    missing: Cells | None = None,
    literal: Cells | None = None,
    spellings: Literal["merge"] | None = None,
    duplicates: Literal["number"] | None = None,
    labels: Literal["codes"] | None = None,
) -> "Dataset | Any":
    """Open a data file, or say how to read the text in a frame. The options are needed only where an error asks.

    Pass the result as `data`. For files it also has `columns`, and `collect()` for a polars frame.

    Args:
        path: A local file, glob or folder, a list of them, "-" for standard input, or a frame of any kind.
        format: "csv", "excel", "parquet", "arrow", "jsonl", "stata", "spss", "por", "sas", "xport", "sqlite" or
            "duckdb".
        sheet: The name of a worksheet or of a data set in a SAS transport file, or its position from 1.
        table, query: In a SQLite or DuckDB file, the table to read, or the SQL that selects the rows. The file is
            opened read-only.
        separator: The mark between fields, such as ";", or "tab" or "space".
        decimal: "." or ",". The other mark then separates thousands.
        encoding: The encoding of the text, such as "cp1252".
        dates: "dmy", "mdy", "ymd", a format such as "%Y%m%d", or "text" to leave dates as they are written.
        first_year: The earliest year that two digits can mean; 1950 if not given.
        header: The line with the column names, from 1, or 0 if there is none.
        footer: How many lines below the data to leave out, not counting empty ones.
        totals: "drop" leaves out rows of totals and subtotals, and "keep" takes them as data.
        fill: Columns in which an empty cell repeats the value above it.
        missing: Further values that mean missing in every column, such as -99 or "NA".
        literal: Values that are meant as they stand, such as the label "NA" or a labelled code that is an amount.
        spellings: "merge" makes one label of those that differ only in letter case, accents or punctuation.
        duplicates: "number" renames the later columns of one name `x_2`, `x_3` and so on.
        labels: "codes" keeps the numbers of variables that have value labels.

    Returns:
        Data to pass to any other call.

    Example:
        >>> lw.read(lw.example("wages"), missing=-99).collect(["wage"]).shape
        (526, 1)
    """
    options = Options(
        format=format,
        sheet=sheet,
        table=table,
        query=query,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        dates=dates,
        first_year=first_year,
        header=int(header) if isinstance(header, bool) else header,
        footer=footer,
        totals=totals,
        fill=texts(fill),
        missing=texts(missing),
        literal=texts(literal),
        spellings=spellings,
        duplicates=duplicates,
        labels=labels,
    )
    if is_path(path):
        return open_files(path, options)
    data = Input(path, options)
    if data.paths:
        raise LeastwiseError("This is already the result of lw.read. Give the options to that call.")
    if others := options.given().keys() - set(CELL_OPTIONS):
        raise LeastwiseError(
            f"A frame takes the options {listing(CELL_OPTIONS, 9)}, and not {listing(sorted(others))}."
        )
    return data
