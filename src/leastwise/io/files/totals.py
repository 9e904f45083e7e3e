"""Rows of totals and subtotals among the rows of a text file or worksheet."""

import re
from collections.abc import Sequence

from leastwise.errors import LeastwiseError
from leastwise.io.files.layout import Row
from leastwise.io.options import Options, spelled
from leastwise.io.text.numbers import Formatted

_WORD = (
    r"(?:sub-?)?totals?|sum|mean|average|(?:zwischen)?summe|gesamt|insgesamt|ergebnis|totaal|totale|合计|合計|小计|小計"
)
MENTION = re.compile(rf"(?i)\b(?:{_WORD})\b")
_STEMS = ("tota", "sum", "mean", "average", "gesamt", "ergebnis", "计", "計")
_ALONE = re.compile(rf"(?i)(?:grand |column |sub )?(?:{_WORD}):?(?: \(.*\))?")
_UNMISTAKABLE = re.compile(r"(?i)\b(?:grand total|sub[- ]?total|zwischensumme)\b")
_LONGEST_LABEL = 60


def mentions_total(text: str) -> bool:
    """Looking for plain stems first is many times quicker."""
    return any(map(text.lower().__contains__, _STEMS)) and bool(MENTION.search(text))


def rows_to_drop(name: str, rows: Sequence[Row], options: Options, *, ends: bool) -> list[int]:
    """Those that sum up others, if the user asked to drop them; else there must be none. `ends`: the table does."""
    found = [] if options.totals == "keep" else _summaries(rows, ends and options.footer is None)
    if options.totals or not found:
        return found
    if found == [len(rows) - 1] and ends and options.footer == 0:
        return []
    label = _label(rows[found[0]])
    marked = f"marked {label!r}" if label else "of sums"
    if found == [len(rows) - 1] and ends and options.footer is None:
        raise LeastwiseError(
            f"{name!r} ends with a row {marked}, which looks like a summary of the others. Leave it out with "
            + spelled("totals", "drop")
            + ", or keep it as data with "
            + spelled("totals", "keep")
            + "."
        )
    raise LeastwiseError(
        f"{name!r} has rows that look like totals of others, such as the one {marked}. Leave them out with "
        + spelled("totals", "drop")
        + ", or keep them as data with "
        + spelled("totals", "keep")
        + "."
    )


def _label(row: Row) -> str | None:
    return next((cell for cell in row if len(cell) <= _LONGEST_LABEL and MENTION.search(cell)), None)


def _summaries(rows: Sequence[Row], ends: bool) -> list[int]:
    labels = {at: label for at, row in enumerate(rows) if mentions_total(" ".join(row)) and (label := _label(row))}
    places = [-1, *labels, len(rows)]
    found, testable = set(), 0
    adding: tuple[set[int], set[int]] = set(), set()
    for before, at, after in zip(places, places[1:], places[2:], strict=False):
        above, below = rows[before + 1 : at], rows[at + 1 : after]
        group = MENTION.sub("", labels[at]).strip(" :-")
        if _UNMISTAKABLE.search(labels[at]) or (group and any(group in row for row in (*above[-1:], *below[:1]))):
            found.add(at)
        testable += max(len(above), len(below)) > 1
        for matches, parts in zip(adding, (above, below), strict=True):
            matches.update([at] if _adds_up(rows[at], parts) else [])
    # Among many rows of a category such as "Total knee", some add up by chance.
    found.update(*(matches for matches in adding if len(matches) >= 0.75 * testable))
    found |= {at for at, label in labels.items() if found and _ALONE.fullmatch(label)}
    # Several summaries may follow each other at the end, as Total and Mean do.
    last = len(rows) - 1
    while ends and last > 0 and _closes(rows, last, labels):
        found.add(last)
        last -= 1
    return sorted(found)


def _closes(rows: Sequence[Row], at: int, labels: dict[int, str]) -> bool:
    row = rows[at]
    words = [cell for cell in row if cell and not re.search(r"\d", cell)]
    if at in labels:
        # A label that recurs is a category, as in Male, Female, Total.
        is_alone = words == [labels[at]] and _ALONE.fullmatch(labels[at]) and sum(map(bool, row)) > 1
        return bool(is_alone) and list(labels.values()).count(labels[at]) == 1
    return (
        at >= 5
        and not words
        and not row[0]
        and all(other[0] for other in rows[:at])
        and _adds_up(row, rows[:at], all_of_them=True)
    )


def _adds_up(row: Row, parts: Sequence[Row], *, all_of_them: bool = False) -> bool:
    """Whether at least half of the row's numbers are the sums of the `parts`, or their means if it says so."""
    if len(parts) < 2:
        return False
    averages = bool(re.search(r"(?i)mean|average", " ".join(row)))
    matches = []
    for column, cell in enumerate(row):
        cells = [part[column] for part in parts if column < len(part)]
        if re.search(r"\d", cell) and set(cells) != {cell}:
            matches.append(any(_sums_to(Formatted(mark), cell, cells, averages) for mark in ".,"))
    return any(matches) and sum(matches) * (1 if all_of_them else 2) >= len(matches)


def _sums_to(reading: Formatted, cell: str, cells: list[str], averages: bool) -> bool:
    values = [value for value in reading.values(cells) if value is not None]
    if not (total := reading.value(cell)) or sum(map(bool, values)) < 2:
        return False
    # Each part may have been rounded as the total was.
    rounding = 10.0 ** -len(re.sub(r"\D", "", cell.partition(reading.decimal)[2])) * len(values) ** 0.5
    gap = abs(sum(values) / (len(values) if averages else 1) - total)
    return bool(gap <= max(min(rounding, 0.005 * abs(total)), 1e-9 * abs(total)))
