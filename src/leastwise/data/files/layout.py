"""Finding the table among the rows of a text file or worksheet: its header, its names and its end."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, zip_longest

from leastwise.data.files.cells import MISSING_AMONG_VALUES
from leastwise.data.files.options import Options, spelled
from leastwise.errors import LeastwiseError

Row = Sequence[str]

HEAD_ROWS = 200
_MOST_ROWS_OF_DETAILS = 30
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_AMOUNT = re.compile(r"(?i)\W*\d[\d\W]*$|[-+]?inf")
_TOTAL = re.compile(
    r"(?i)((grand |column )?totals?|sum|mean|average|summe|gesamt|insgesamt|totaal|totale|合计|合計):?( \(.*\))?"
)


def find_header(rows: Sequence[Row]) -> tuple[int, bool]:
    """The index of the table's first row, and whether that row holds names. Cells come stripped."""
    filled = [len(row) - row.count("") for row in rows]
    if not any(filled):
        return 0, True
    counts = sorted(filter(None, filled))
    typical = counts[len(counts) // 2]
    start = next(
        i for i, row in enumerate(rows) if filled[i] and (2 * filled[i] > typical or _is_sparse_header(rows, i))
    )
    for i in range(start + 1, min(len(rows) - 1, start + _MOST_ROWS_OF_DETAILS)):
        if filled[i] and not _numbers(rows[i]) and any(map(_numbers, rows[i + 1 : i + 4])):
            names = len(set(filter(None, rows[i])))
            fuller = names > max(len(set(filter(None, row))) for row in rows[start:i]) and not _numbers(rows[i - 1][:1])
            # In a table of two columns, details such as "Exported: today" are as full as the header.
            after_details = typical <= 2 and i <= 10 and not filled[i - 1] and names == filled[start] <= 2
            if (fuller and filled[i] >= typical) or (after_details and rows[i] != rows[start]):
                start = i
    cells = [cell for cell in rows[start] if cell]
    # Years can be names. They rise in even steps, which data seldom does.
    is_data = all(map(_NUMBER.fullmatch, cells)) and not _counts_up(cells)
    return start, not is_data


def rows_of_units(body: Sequence[Row]) -> int:
    """How many rows under the header describe the columns: units, or the two rows of a survey export.

    Such a row has no number, and different words above at least two columns that otherwise hold only numbers.
    Or it has nothing but dashes.
    """
    count = next((i for i, row in enumerate(body[:3]) if _numbers(row)), 0)
    if not count:
        return 0
    if all(set("".join(row)) == {"-"} for row in body[:count]):
        return count
    below = zip_longest(*body[count:], fillvalue="")
    values = (set(cells) - MISSING_AMONG_VALUES for cells in below)
    numeric = [i for i, cells in enumerate(values) if cells and all(map(_NUMBER.fullmatch, cells))]
    words = ({row[i] for i in numeric if i < len(row)} - MISSING_AMONG_VALUES for row in body[:count])
    return count if all(len(found) > 1 and not any(map(_AMOUNT.match, found)) for found in words) else 0


def _numbers(row: Row) -> bool:
    return any(map(_NUMBER.fullmatch, row))


def _is_sparse_header(rows: Sequence[Row], i: int) -> bool:
    """Words directly above full rows of numbers are the header, however few."""
    below = [cell for cell in rows[i + 1] if cell] if i + 1 < len(rows) else []
    same_width = bool(below) and len(rows[i]) == len(rows[i + 1])
    return same_width and all(map(_NUMBER.fullmatch, below)) and not _counts_up(below)


def _counts_up(cells: Row) -> bool:
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) <= 4 for cell in cells):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    return len(steps) == 1 and steps <= {1, 5, 10} and (int(cells[0]) == 0 or int(cells[0]) > 1500)


def column_names(header: Row, body: Sequence[Row], options: Options) -> dict[int, str]:
    """Names by position. A column with neither a name nor a value is no column."""
    used = {i for i, cells in enumerate(zip_longest(*body)) if any(cells)}
    names = {}
    for i in sorted(used | set(range(len(header)))):
        name = header[i] if i < len(header) else ""
        name = unicodedata.normalize("NFC", re.sub(r"\s*[\r\n]\s*", " ", name)).strip("\ufeff\u200b")
        if name or i in used:
            names[i] = name or f"column_{i + 1}"
    if options.duplicates == "number":
        taken, seen = set(names.values()), Counter[str]()
        for i, name in names.items():
            seen[name] += 1
            if seen[name] > 1:
                while f"{name}_{seen[name]}" in taken:
                    seen[name] += 1
                names[i] = f"{name}_{seen[name]}"
    return names


def head_cells(names: dict[int, str], body: Sequence[Row]) -> dict[str, Sequence[str]]:
    cells = dict(enumerate(zip_longest(*body, fillvalue="")))
    return {name: cells.get(i, ()) for i, name in names.items()}


def total_label(row: Row) -> str | None:
    """The word that marks `row` as a summary of the rows above, if it has one and otherwise only numbers."""
    words = [cell for cell in row if cell and not re.search(r"\d", cell)]
    return words[0] if len(words) == 1 and _TOTAL.fullmatch(words[0]) and sum(map(bool, row)) > 1 else None


def total_row_error(name: str, label: str, rows: int = 1) -> LeastwiseError:
    return LeastwiseError(
        f"{name!r} ends with a row marked {label!r}, which looks like a summary of the others. Leave it out with "
        f"{spelled('footer', rows)}, or keep it as data with {spelled('footer', 0)}."
    )
