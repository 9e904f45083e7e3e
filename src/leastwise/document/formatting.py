"""Numbers and users' text, made fit for a terminal, a page or a spreadsheet."""

import math
import shutil
import textwrap
import unicodedata
from collections.abc import Sequence

from leastwise.hints import for_reader


def number(value: float, digits: int = 4) -> str:
    """`digits` significant digits, so that no estimate prints as 0.000. Missing is a dot."""
    if math.isnan(value):
        return "."
    if value == 0 or math.isinf(value):
        return f"{value + 0.0:g}"
    scientific = f"{value:.{digits - 1}e}"
    if not -5 < (magnitude := int(scientific.partition("e")[2])) < 9:
        return scientific
    return f"{value:{',' if magnitude > 3 else ''}.{max(digits - 1 - magnitude, 0)}f}"


def p_value(value: float) -> str:
    return "." if math.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def percent(level: float) -> str:
    return f"{100 * level:.10g}%"


def printable(text: str) -> str:
    """Text with control and direction characters spelled out, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or char == "\xa0" else char.encode("unicode_escape").decode() for char in text
    )


def inert_cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula when it opens a CSV file."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def terminal_width() -> int:
    return max(40, min(shutil.get_terminal_size((100, 24)).columns, 120))


def paragraph(text: str, indent: str = "", hanging: str = "  ") -> str:
    """Wrapped to the terminal."""
    return textwrap.fill(
        printable(for_reader(text)),
        terminal_width(),
        initial_indent=indent,
        subsequent_indent=indent + hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are aligned left. A table too wide for the terminal continues below."""
    columns = [_aligned(cells, at < left) for at, cells in enumerate(zip(header, *rows, strict=True))]
    widths = [display_width(cells[0]) for cells in columns]
    panels: list[list[int]] = [[]]
    for column in range(1, len(header)):
        if panels[-1] and sum(widths[shown] + 2 for shown in (0, *panels[-1], column)) - 2 > terminal_width():
            panels.append([])
        panels[-1].append(column)
    parts = []
    for shown in ([0, *panel] for panel in panels):
        head, *body = ("  ".join(row).rstrip() for row in zip(*(columns[column] for column in shown), strict=True))
        parts.append("\n".join([head, "-" * (sum(widths[column] + 2 for column in shown) - 2), *body]))
    return "\n\n".join(parts)


def _aligned(column: Sequence[str], left: bool) -> list[str]:
    cells = list(map(printable, column))
    widths = list(map(display_width, cells))
    widest, pad = max(widths), str.ljust if left else str.rjust
    return [pad(cell, len(cell) + widest - width) for cell, width in zip(cells, widths, strict=True)]


def p_clause(p: float) -> str:
    """What follows "p" in a sentence."""
    text = p_value(p)
    return f"< {text[1:]}" if text.startswith("<") else f"= {text}"
