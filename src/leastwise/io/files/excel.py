"""Excel and OpenDocument worksheets, as text cells that lose nothing."""

import logging
from collections.abc import Callable, Collection, Iterator
from datetime import timedelta
from typing import Literal

import fastexcel
import numpy as np
import polars as pl

from leastwise.blocks.arrays import Array
from leastwise.errors import LeastwiseError, listing
from leastwise.io.files.layout import HEAD_ROWS, column_names, count_notes, find_header, head_cells
from leastwise.io.files.location import File, reading
from leastwise.io.files.parsed import RawCells, TextTable, without_rows
from leastwise.io.files.totals import MENTION, rows_to_drop
from leastwise.io.files.workbook import Merged, Package
from leastwise.io.options import Options, chosen_sheet, spelled

# fastexcel logs each column whose type it cannot guess, and Python prints what no handler takes.
logging.getLogger("fastexcel").addHandler(logging.NullHandler())


class Worksheet(TextTable):
    """A worksheet is at most a million rows and cannot be read in part, so it is read whole, once."""

    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        content = b"".join(piece for piece, _ in file.pieces(2**23))
        with reading(file.name, fastexcel.FastExcelError):
            package = Package(file.name, content)
            book = fastexcel.read_excel(content)
            sheet = _choose_sheet(book, package, file.name, options.sheet)
            merged = package.merged_cells(sheet)
            grid = _filled_down(_grid(book, sheet, options), merged)
        places = list(map(int, grid.columns))
        skipped = max((options.header or 0) - 1, 0)
        if skipped >= grid.height > 0:
            raise LeastwiseError(f"{file.name!r} has {grid.height} rows, so row {options.header} cannot be the header.")
        if not any(map(any, top := _rows(grid.slice(skipped, HEAD_ROWS)))):
            raise LeastwiseError(
                f"The sheet in {file.name!r} is empty. Choose another, as in " + spelled("sheet", 2) + "."
            )
        header = find_header(top, options)
        body, _, empty = _body(file.name, grid.slice(skipped + header.first), options)
        names = column_names(header.names, [["value" if cells.count() else "" for cells in body]], options, places)
        self.columns = list(names.values())
        self._cells = RawCells(pl.DataFrame({name: body[:, i] for i, name in names.items()}), 1.0, empty)
        self.head = head_cells(names, _rows(body.head(HEAD_ROWS)))

    def chunks(self, columns: list[str], floats: Collection[str]) -> Iterator[RawCells]:
        yield self._cells

    def row_estimate(self) -> int:
        return self._cells.frame.height


def _rows(grid: pl.DataFrame) -> list[list[str]]:
    return [[cell or "" for cell in row] for row in grid.rows()]


def _filled_down(grid: pl.DataFrame, merged: list[Merged]) -> pl.DataFrame:
    """A cell that is merged over several rows belongs to each."""
    sources: dict[int, Array] = {}
    filled = set(map(int, grid.columns))
    for column, first, last in merged:
        if column in filled and first < grid.height:
            if column not in sources:
                sources[column] = np.arange(grid.height)
            sources[column][first : last + 1] = first
    return grid.with_columns(grid[str(column)].gather(rows) for column, rows in sources.items())


def _body(name: str, grid: pl.DataFrame, options: Options) -> RawCells:
    """Without notes, the footer, empty rows and any totals."""
    if options.footer is None:
        grid = grid.head(grid.height - count_notes(reversed(_rows(grid.tail(50))), grid.width))
    filled = np.flatnonzero(grid.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy())
    filled = filled[: max(len(filled) - (options.footer or 0), 0)]
    end = filled[-1] + 1 if len(filled) else 0
    cells = without_rows(RawCells(grid.head(end), 1.0), np.setdiff1d(np.arange(end), filled, assume_unique=True))
    body = cells.frame
    unlabelled = body.height and body[-1, 0] is None
    if unlabelled or body.select(pl.any_horizontal(pl.all().str.contains(MENTION.pattern)).any()).item():
        return without_rows(cells, rows_to_drop(name, _rows(body), options, ends=True))
    return cells


def _choose_sheet(book: fastexcel.ExcelReader, package: Package, name: str, sheet: str | int | None) -> str:
    sheets = book.sheet_names
    if sheet is not None:
        return chosen_sheet(name, sheets, sheet)
    widths = {}
    for one in sheets if len(sheets) > 1 else ():
        if package.is_too_large(one):
            widths[one] = 2
        elif (loaded := book.load_sheet(one, header_row=None, n_rows=1)).width and loaded.visible == "visible":
            widths[one] = loaded.width
    # Beside a table, a sheet of one column is notes.
    filled = [one for one, width in widths.items() if width > 1] or list(widths) or sheets[:1]
    if len(filled) != 1:
        raise LeastwiseError(
            f"{name!r} has the sheets {listing(filled, most=12)}. Choose one, as in "
            + spelled("sheet", filled[0])
            + "."
        )
    return filled[0]


def _grid(book: fastexcel.ExcelReader, sheet: str, options: Options) -> pl.DataFrame:
    """Every cell as trimmed text, in the columns that have any, which are named by their positions.

    fastexcel rounds numbers that it turns into text, so they are fetched apart.
    """

    def load(dtype: Literal["string", "float", "boolean", "duration"]) -> pl.DataFrame:
        cells = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
        cells.columns = list(map(str, range(cells.width)))
        return cells

    texts, numbers = pl.DataFrame([cells for cells in load("string") if cells.count()]), load("float")
    if not texts.width:
        return texts
    texts = _with_durations(texts, load)
    has_commas = options.decimal == "," or any(cells.str.contains(r"\d,\d").any() for cells in texts)
    # Only cells that are stored as numbers have a truth value.
    stored = load("boolean") if has_commas else None
    columns = {}
    for name in texts.columns:
        text, number = pl.lit(texts[name]).str.strip_chars(), pl.lit(numbers[name])
        exact = number.cast(pl.String)
        is_whole = (number == number.round()) & (number.abs() < 2.0**63)
        rounded = text.cast(pl.Float64, strict=False) != number
        cell = pl.when(rounded & is_whole).then(number.cast(pl.Int64, strict=False).cast(pl.String))
        if stored is not None and (options.decimal == "," or texts[name].str.contains(r"\d,\d").any()):
            # An exponent keeps a stored 1.234 from being read by the convention of its typed neighbours.
            is_stored = pl.lit(stored[name]).is_not_null() & ~is_whole & ~exact.str.contains("e")
            cell = cell.when(is_stored).then(exact + "e0")  # type: ignore[assignment]
        columns[name] = pl.select(cell.when(rounded).then(exact).when(text != "").then(text)).to_series()
    return pl.DataFrame(columns)


def _with_durations(texts: pl.DataFrame, load: Callable[[Literal["duration"]], pl.DataFrame]) -> pl.DataFrame:
    """A duration or a time of day comes as a moment in 1899 or 1900, and a date with a time of midnight."""
    cell, changes = pl.all(), []
    early = texts.select(
        cell.str.contains(r"^(1899|1900)-\d\d-\d\d \d\d:").any()
        & ~cell.str.contains(r"^(190[1-9]|19[1-9]\d|2\d\d\d)-\d\d-\d\d ").any()
    )
    names = [name for name in texts.columns if early[name].item()]
    durations = load("duration") if names else None
    for name in names:
        assert durations is not None
        spans = [
            None if span is None else f"{span.days} days {timedelta(0, span.seconds, span.microseconds)}"
            for span in durations[name]
        ]
        changes.append(pl.Series(name, spans, pl.String).fill_null(texts[name]))
    return texts.with_columns(changes).with_columns(cell.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}"))
