"""Excel and OpenDocument worksheets, as text cells that lose nothing."""

from collections.abc import Collection, Iterator
from typing import Literal

import fastexcel
import polars as pl

from leastwise.data.files.layout import (
    HEAD_ROWS,
    column_names,
    find_header,
    head_cells,
    rows_of_units,
    total_label,
    total_row_error,
)
from leastwise.data.files.location import File, reading
from leastwise.data.files.options import Options, spelled
from leastwise.data.files.parsed import TextTable
from leastwise.errors import LeastwiseError, listing, suggestion


class Worksheet(TextTable):
    """A worksheet is at most a million rows and cannot be read in part, so it is read whole, once."""

    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        with reading(file.name, fastexcel.FastExcelError), file.open() as (stream, _):
            book = fastexcel.read_excel(stream.read())
            grid = _grid(book, _choose_sheet(book, file.name, options.sheet), options)
        top = [[cell or "" for cell in row] for row in grid.head(HEAD_ROWS + (options.header or 0)).rows()]
        if not any(map(any, top)):
            raise LeastwiseError(f"The sheet in {file.name!r} is empty. Choose another, as in {spelled('sheet', 2)}.")
        start, named = find_header(top) if options.header is None else (max(options.header - 1, 0), options.header > 0)
        if start >= len(top):
            raise LeastwiseError(f"{file.name!r} has {len(top)} rows, so row {options.header} cannot be the header.")
        units = rows_of_units(top[start + 1 :]) if named and options.header is None else 0
        body = grid.slice(start + named + units).filter(pl.any_horizontal(pl.all().is_not_null()))
        body = body.head(max(body.height - (options.footer or 0), 0))
        if options.footer is None:
            _refuse_total(body, file.name)
        any_value = ["value" if cells.count() else "" for cells in body]
        names = column_names(top[start] if named else [], [any_value], options)
        self.columns = list(names.values())
        self._cells = pl.DataFrame({name: body[:, i] for i, name in names.items()})
        self.head = head_cells(names, body.head(HEAD_ROWS).fill_null("").rows())

    def chunks(self, columns: list[str], floats: Collection[str]) -> Iterator[tuple[pl.DataFrame, float]]:
        yield self._cells, 1.0

    def row_estimate(self) -> int:
        return self._cells.height


def _choose_sheet(book: fastexcel.ExcelReader, name: str, sheet: str | int | None) -> str:
    sheets = book.sheet_names
    if sheet is None:
        loaded = (book.load_sheet(one, header_row=None, n_rows=1) for one in sheets) if len(sheets) > 1 else ()
        widths = {one.name: one.width for one in loaded if one.width and one.visible == "visible"}
        # Beside a table, a sheet of one column is notes.
        filled = [one for one, width in widths.items() if width > 1] or list(widths) or sheets[:1]
        if len(filled) != 1:
            raise LeastwiseError(
                f"{name!r} has the sheets {listing(filled, most=12)}. Choose one, as in {spelled('sheet', filled[0])}."
            )
        return filled[0]
    if str(sheet) in sheets and (isinstance(sheet, str) or sheet > len(sheets)):
        return str(sheet)
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(sheets):
        return sheets[int(sheet) - 1]
    raise LeastwiseError(f"{name!r} has no sheet {sheet!r}. {suggestion(str(sheet), sheets)}")


def _grid(book: fastexcel.ExcelReader, sheet: str, options: Options) -> pl.DataFrame:
    """Every cell as trimmed text. fastexcel rounds numbers that it turns into text, so they are fetched apart."""

    def load(dtype: Literal["string", "float", "boolean"]) -> pl.DataFrame:
        return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()

    texts, numbers = load("string"), load("float")
    if not texts.width:
        return texts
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


def _refuse_total(body: pl.DataFrame, name: str) -> None:
    # Notes often follow the totals.
    for from_end in range(1, min(body.height, 5) + 1):
        row = [cell or "" for cell in body.row(-from_end)]
        label = total_label(row)
        if label and (body[:, row.index(label)] == label).sum() == 1:
            raise total_row_error(name, label, from_end)
        if sum(map(bool, row)) > 1:
            return
