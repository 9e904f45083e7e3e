"""Finding the table among the rows of a text file or worksheet: its header, its names and its end.

Cells come stripped.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

from leastwise.io.options import Options
from leastwise.io.text.cells import MISSING_AMONG_VALUES

Row = Sequence[str]

HEAD_ROWS = 200
MOST_COLUMNS = 200_000
_MOST_ROWS_OF_DETAILS = 30
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_AMOUNT = re.compile(r"(?i)\W*\d[\d\W]*$|[-+]?inf")
_NOTE = re.compile(r"(?i)[*#†©]|\(?\w\) |(sources?|notes?|quelle|fuente|copyright|data from|last updated)\b")


class Header(NamedTuple):
    """The names of the columns, none if there is no header, and the index of its `row` and of the `first` of data."""

    names: list[str]
    row: int
    first: int


def find_header(rows: Sequence[Row], options: Options) -> Header:
    """With `options.header`, the rows must start at that one."""
    start, named = _find_header(rows) if options.header is None else (0, options.header > 0)
    if options.header is not None or not named:
        return Header(list(rows[start]) if named else [], start, start + named)
    names, below = list(rows[start]), _rows_of_units(rows[start + 1 :], options.missing)
    above = rows[start - 1] if start and sum(map(bool, rows[start - 1])) > 1 else []
    described = rows[start + 1 : start + 1 + below]
    if described and _spans(names, described[0]):
        names = _stacked(names, described[0], options)
    elif above and _spans(above, names) and len(above) == len(names):
        names = _stacked(above, names, options)
    elif described and options.duplicates is None:
        names = _told_apart(names, [f"{name} {more}" for name, more in zip_longest(names, described[0], fillvalue="")])
    if below > 1 and _names_index(described[-1]):
        names[0] = described[-1][0]
    return Header(names, start, start + 1 + below)


def _spans(upper: Row, lower: Row) -> bool:
    """Whether a heading stands over several names, as a merged cell does."""
    return any(
        upper[i - 1] and not upper[i] and lower[i - 1] and lower[i] for i in range(1, min(len(upper), len(lower)))
    )


def _stacked(upper: Row, lower: Row, options: Options) -> list[str]:
    """The lower names, with the upper ones where those are empty or repeat."""
    names, longer, heading = [], [], ""
    for over, name in zip_longest(upper, lower, fillvalue=""):
        heading = over or heading
        names.append(name or over)
        longer.append(f"{heading} {name}")
    return names if options.duplicates else _told_apart(names, longer)


def _told_apart(names: list[str], longer: list[str]) -> list[str]:
    uses, longer_uses = Counter(names), Counter(longer)
    pairs = zip(names, longer, strict=False)
    return [long.strip() if name and uses[name] > 1 and longer_uses[long] == 1 else name for name, long in pairs]


def _names_index(row: Row) -> bool:
    """pandas puts the name of the index in a row of its own, under a header of several rows."""
    return bool(row and row[0]) and not any(row[1:])


def _find_header(rows: Sequence[Row]) -> tuple[int, bool]:
    """The index of the table's first row, and whether that row holds names."""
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
    cells = [cell for cell in cells if cell not in MISSING_AMONG_VALUES] or cells
    # Years can be names. They rise in even steps, which data seldom does.
    is_data = all(map(_NUMBER.fullmatch, cells)) and not _counts_up(cells)
    return start, not is_data


def _rows_of_units(body: Sequence[Row], missing: Sequence[str]) -> int:
    """How many rows under the header describe the columns: units, or the two rows of a survey export.

    Such a row has no number, and different words above at least two columns that otherwise hold numbers or dates.
    Or it has nothing but dashes.
    """
    count = next((i for i, row in enumerate(body[:4]) if _numbers(row)), 0)
    if not count or (count == 3 and not _names_index(body[2])):
        return 0
    if all(set("".join(row)) == {"-"} for row in body[:count]):
        return count
    marks = MISSING_AMONG_VALUES.union(missing)
    values = (set(cells) - marks for cells in zip_longest(*body[count:], fillvalue=""))
    # A census marks a few estimates with a dash or a star.
    valued = [
        i for i, cells in enumerate(values) if cells and sum(map(bool, map(_AMOUNT.match, cells))) >= 0.8 * len(cells)
    ]
    described = body[: count - (count > 1 and _names_index(body[count - 1]))]
    words = ({row[i] for i in valued if i < len(row)} - marks for row in described)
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


def column_names(header: Row, body: Sequence[Row], options: Options, places: Sequence[int] = ()) -> dict[int, str]:
    """Names by position. A column with neither a name nor a value is no column.

    `places` are the columns' positions in the file, if some have been left out already.
    """
    used = {i for i, cells in enumerate(zip_longest(*body)) if any(cells)}
    names = {}
    for i in sorted(used | set(range(len(header)))):
        name = header[i] if i < len(header) else ""
        name = unicodedata.normalize("NFC", re.sub(r"\s*[\r\n]\s*", " ", name)).strip("\ufeff\u200b")
        if name or i in used:
            names[i] = name or f"column_{(places[i] if places else i) + 1}"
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


def count_notes(upwards: Iterable[Row], width: int) -> int:
    """How many of these rows, which come from the last one upwards, are notes or the empty rows around them.

    Notes are prose that does not fill a row of the table, and start after an empty row or with a word such as Source.
    """
    count, has_prose = 0, False
    for number, row in enumerate(upwards if width > 1 else (), 1):
        if not (filled := [cell for cell in row if cell]):
            count = number if has_prose else 0
            continue
        marked, words = bool(_NOTE.match(filled[0])), len(filled[0].split())
        if len(filled) == 1:
            is_prose = marked or words > 1
        else:
            is_prose = (marked or words > 2) if len(row) != width else marked and ": " in filled[0]
        if not is_prose or _AMOUNT.match(filled[0]):
            break
        count, has_prose = number if marked else count, True
    return count


def labels_only_first_rows(cells: Row, *, is_first: bool) -> bool:
    """Whether a column names each run of rows once, at its top. Numbers do that only in the `is_first` column."""
    places = [at for at, cell in enumerate(cells) if cell]
    values = [cells[at] for at in places]
    if len(places) < 2 or places[0] or 2 * len(places) > len(cells) or len(set(values)) < len(values):
        return False
    if any(map(_AMOUNT.match, values)) and not (is_first and all(map(str.isdecimal, values))):
        return False
    return 4 * sum(later == earlier + 1 for earlier, later in pairwise(places)) < len(places)
