"""A table as CSV and as an Excel workbook. Numbers keep every digit, and text is never a formula."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from leastwise.document.formatting import inert_cell
from leastwise.output.tables.content import Cell, Content, Figure, Interval, Row
from leastwise.output.tables.plain_text import column_widths, sections


def csv_text(content: Content) -> str:
    """A column says what each number is, since a spreadsheet would read (0.05) as minus 0.05."""
    rows: list[list[Any]] = [["term", "statistic", *content.names]]
    rows += [["", "outcome", *outcomes] for outcomes in content.header[1:]]
    for term in content.estimates:
        for name in content.reported:
            rows.append(
                [term.label, name, *(own[name] if own and math.isfinite(own[name]) else "" for own in term.values)]
            )
    for row in content.summary:
        rows.append([row.label, row.name, *(cell.value if isinstance(cell, Figure) else cell for cell in row.cells)])
    for name, text in (("title", content.title), ("note", content.note)):
        if text:
            rows.append([text, name, *[""] * len(content.names)])
    written = io.StringIO()
    csv.writer(written, lineterminator="\n").writerows(
        [inert_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return written.getvalue()


def _number_format(figure: Figure, reach: tuple[float, float] | None) -> str:
    """Brackets and stars are part of the format. Each _0 keeps a digit's room, to line up the points."""
    point = "." + "0" * figure.decimals if figure.decimals else ""
    digits = f"0{point}E+00" if figure.scientific else f"#,##0{point}"
    left, right = figure.halves
    before, after = ("_0" * int(reach[side] - len(half)) if reach else "" for side, half in enumerate((left, right)))
    opening, closing = (f'"{text}"' if text else "" for text in (figure.opening, figure.closing + "*" * figure.stars))
    return ";".join(f"{before}{opening}{sign}{digits}{closing}{after}" for sign in ("", "-"))


def _one_number_each(rows: Sequence[Row]) -> Iterator[Row]:
    """An interval takes two rows."""
    for row in rows:
        if any(isinstance(cell, Interval) for cell in row.cells):
            yield Row(
                "", [replace(c.low, opening="[", closing=",") if isinstance(c, Interval) else c for c in row.cells]
            )
            yield Row("", [replace(c.high, closing="]") if isinstance(c, Interval) else "" for c in row.cells])
        else:
            yield row


def workbook(content: Content) -> bytes:
    import xlsxwriter

    written = io.BytesIO()
    with xlsxwriter.Workbook(written, {"in_memory": True}) as book:
        sheet, style = book.add_worksheet("Table"), cache(lambda **settings: book.add_format(settings))
        content = replace(
            content, estimates=[term._replace(rows=list(_one_number_each(term.rows))) for term in content.estimates]
        )
        line = 0
        if content.title:
            sheet.write_string(line, 0, content.title, style(bold=True))
            line += 1
        sheet.freeze_panes(line + len(content.header), 1)
        parts = [[Row("", names) for names in content.header], content.body, content.summary]
        parts = [part for part in parts if part]
        for number, part in enumerate(parts):
            reaches = content.reaches() if number == 1 and content.estimates else None
            for at, row in enumerate(part):
                rules = {
                    "top": 0 if at else 1 if number else 2,
                    "bottom": 2 * (part is parts[-1] and at == len(part) - 1),
                }
                sheet.write_string(line, 0, row.label, style(**rules))
                for column, cell in enumerate(row.cells):
                    _write(sheet, line, column + 1, cell, reaches[column] if reaches else None, style, rules)
                line += 1
        widths = [min(width, 60) + 4 for width in column_widths(sections(content))]
        for column, width in enumerate(widths):
            sheet.set_column(column, column, width)
        note = style(text_wrap=True, valign="top", font_size=9)
        sheet.merge_range(line, 0, line, len(content.names), "", note)
        sheet.write_string(line, 0, content.note, note)
        sheet.set_row(line, min(400, 12.5 * (1 + math.ceil(len(content.note) / sum(widths)))))
        sheet.hide_gridlines(2)
        sheet.fit_to_pages(1, 0)
    return written.getvalue()


def _write(
    sheet: Any, line: int, column: int, cell: Cell, reach: tuple[float, float] | None, style: Any, rules: dict[str, int]
) -> None:
    if isinstance(cell, Figure):
        shown = style(align="center", num_format=_number_format(cell, reach), **rules)
        sheet.write_number(line, column, cell.value, shown)
    elif cell:
        sheet.write_string(line, column, str(cell), style(align="center", **rules))
    else:
        sheet.write_blank(line, column, None, style(**rules))
