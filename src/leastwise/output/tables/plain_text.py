"""A table in characters of one width."""

import re
import sys
import textwrap
from collections.abc import Sequence

from leastwise.document.formatting import display_width
from leastwise.output.tables.content import Cell, Content, Figure

GAP = 3
_MIN_LABEL_WIDTH, _MIN_NOTE_WIDTH = 12, 60


def _aligned(cell: Cell, reach: tuple[float, float]) -> str:
    if not isinstance(cell, Figure):
        return str(cell)
    left, right = cell.halves
    return left.rjust(int(reach[0])) + right.ljust(int(reach[1]))


def sections(content: Content) -> list[list[list[str]]]:
    """The header, body and summary as rows of text, with the body's numbers padded to line up on the point."""
    reaches = content.reaches()
    body = [[row.label, *map(_aligned, row.cells, reaches)] for row in content.body]
    summary = [[row.label, *map(str, row.cells)] for row in content.summary]
    return [section for section in ([["", *row] for row in content.header], body, summary) if section]


def column_widths(parts: list[list[list[str]]]) -> list[int]:
    return [max(map(display_width, column)) for column in zip(*(row for part in parts for row in part), strict=True)]


def panels(content: Content, widths: Sequence[float], room: float) -> list[Content]:
    """The fits in as few even groups as fit beside the labels, whose width is the first of `widths`."""
    columns = range(len(content.names))
    for size in sorted({-(-len(columns) // count) for count in range(1, len(widths))}, reverse=True):
        groups = [columns[at : at + size] for at in columns[::size]]
        if all(widths[0] + sum(widths[column + 1] + GAP for column in group) <= room for group in groups):
            break
    return list(map(content.panel, groups))


def _wrapped_labels(rows: list[list[str]], room: int) -> list[list[str]]:
    """A long label runs on into the empty label below it, and into new rows if it must."""
    result: list[list[str]] = []
    rest: list[str] = []
    for label, *cells in rows:
        if label:
            result += [[line, *[""] * len(cells)] for line in rest]
            rest = textwrap.wrap(label, room, subsequent_indent="  ")
        result.append([rest.pop(0) if rest else "", *cells])
    return result + [[line, *[""] * len(cells)] for line in rest]


def _line(row: Sequence[str], widths: Sequence[int]) -> str:
    text = row[0] + " " * (widths[0] - display_width(row[0]))
    for cell, width in zip(row[1:], widths[1:], strict=True):
        spare = width - display_width(cell)
        text += " " * (GAP + spare // 2) + cell + " " * (spare - spare // 2)
    return text.rstrip()


def _grid(content: Content, label_room: int) -> list[str]:
    parts = [_wrapped_labels(part, label_room) for part in sections(content)]
    widths = column_widths(parts)
    rule = "-" * (sum(widths) + GAP * len(content.names))
    return [rule, *(line for part in parts for line in (*(_line(row, widths) for row in part), rule))]


def render(content: Content, room: int = sys.maxsize) -> str:
    """Labels wrap to fit in `room`, and columns that still do not fit continue below."""
    label_width, *widths = column_widths(sections(content))
    beside_all, beside_one = room - sum(widths) - GAP * len(widths), room - GAP - max(widths)
    label_room = max(_MIN_LABEL_WIDTH, beside_all if beside_all >= room // 4 else min(room // 2, beside_one))
    grids = [_grid(panel, label_room) for panel in panels(content, [min(label_width, label_room), *widths], room)]
    width = min(room, max(_MIN_NOTE_WIDTH, *(len(grid[0]) for grid in grids)))
    # A stand-in for its spaces keeps each key to the stars on one line. No control character is left in a note.
    whole = re.sub(r"\* p < (?=\d)", "*\0p\0<\0", content.note)
    title, note = (textwrap.fill(text, width, break_on_hyphens=False) for text in (content.title, whole))
    return "\n".join(filter(None, [title, "\n\n".join(map("\n".join, grids)), note.replace("\0", " ")]))
