"""Why a column of text is not numbers or dates, and what would make it so."""

import re
from typing import NamedTuple

from leastwise.errors import listing
from leastwise.formula.expressions import Call, Constant, Name, Operation, quote, render
from leastwise.io.options import DATE_ORDERS, spelled
from leastwise.io.text.cells import Reading
from leastwise.io.text.dates import Dates, Durations
from leastwise.io.text.evidence import Conventions, Evidence
from leastwise.io.text.numbers import Formatted, is_symbol, unit_of
from leastwise.io.text.periods import Periods

_SHOWN = 5
# An amount has digits with no letter beside them. A date has two runs of digits, or a year.
_COULD_BE_VALUE = re.compile(r"(?<![^\W_])\d++(?![^\W_])|\d\D+\d|\d{4}")
_KINDS: list[list[Reading]] = [
    [*map(Dates, DATE_ORDERS)],
    [Periods()],
    [Durations()],
    [Formatted("."), Formatted(",")],
]


class Advice(NamedTuple):
    """With `nearly`, most cells are values, so the column is no category either unless the user says so."""

    message: str
    nearly: bool = False


def advice(name: str, evidence: Evidence, conventions: Conventions) -> Advice:
    if not (cells := evidence.cells):
        return Advice(f"Column {name!r} has no values.")
    candidates = list(filter(_COULD_BE_VALUE.search, cells))
    followed = [{reading: _followers(reading, candidates) for reading in kind} for kind in _KINDS if candidates]
    best = max(followed, key=lambda kind: len(set().union(*kind.values())), default={})
    readable = set().union(*best.values())
    if not readable:
        return Advice(_for_words(name, cells, any(map(str.isdigit, "".join(cells)))))
    kind, strays = next(iter(best)).kind, [cell for cell in cells if cell not in readable]
    nearly = len(readable) >= max(2, 2 * len(strays)) and not (kind == "dates" and conventions.options.dates == "text")
    category = f" If it is a category, write C({quote(name)})."
    if strays:
        return Advice(
            f"Column {name!r} holds {kind}, except for {listing(strays)}. " + _for_strays(name, strays) + category,
            nearly,
        )
    return Advice(f"Column {name!r} " + _for_mixture(best, evidence, conventions) + category, nearly)


def _followers(reading: Reading, cells: list[str]) -> set[str]:
    found = {cell for cell, value in zip(cells, reading.values(cells), strict=True) if value is not None}
    if not isinstance(reading, Formatted):
        return found
    # "1 Poor" and "2 Fair" are labels. Amounts share one unit.
    measures = [unit for unit in map(unit_of, found) if unit and not is_symbol(unit)]
    shared = len(set(measures)) == 1 and len(measures) > 12
    return found if shared else {cell for cell in found if not (unit := unit_of(cell)) or is_symbol(unit)}


def _for_words(name: str, cells: list[str], has_digits: bool) -> str:
    indicator = render(Call("I", Operation("==", (Name(name), Constant(cells[-1])))), runnable=True)
    dates = (" If they are dates, give their format, as in " + spelled("dates", "%b-%y") + ".") if has_digits else ""
    return (
        f"Column {name!r} is used as a number, but holds the text {listing(cells)}. "
        f"For 1 in the rows of one label and 0 in the others, write {indicator}." + dates
    )


def _for_strays(name: str, strays: list[str]) -> str:
    if len(strays) > _SHOWN:
        return "Correct those cells, or name each as missing, as in " + spelled("missing", strays[0]) + "."
    missing = spelled("missing", *strays)
    if name in strays:
        return "The header may be repeated among the rows. Leave those rows out with " + missing + "."
    if all(len(stray.split()) > 2 for stray in strays):
        return "If those are notes, leave their rows out with " + missing + "."
    if all(stray[0] in "<>≤≥" or stray[-1] in "+*" for stray in strays):
        return "Replace those bounds or flagged values by numbers, or make them missing with " + missing + "."
    return "Correct those cells, or make them missing with " + missing + "."


def _for_mixture(followed: dict[Reading, set[str]], evidence: Evidence, conventions: Conventions) -> str:
    """Each cell can be read, but not all in one way."""
    commonest, options = max(followed, key=lambda reading: len(followed[reading])), conventions.options
    odd = [cell for cell in evidence.cells if cell not in followed[commonest]]
    if isinstance(commonest, Formatted):
        if options.decimal and (unread := sorted(set(evidence.cells) - followed[Formatted(options.decimal)])):
            return (
                f"holds {listing(unread)}, which cannot be read with the decimal mark {options.decimal!r}. "
                "Correct those cells, or leave out `decimal`."
            )
        if odd:
            return f"mixes decimal points and decimal commas, as in {listing(odd)}. Correct those cells."
        examples = {unit_of(cell): cell for cell in evidence.cells} | evidence.units
        what = "percentages with plain numbers" if set(examples) == {"%", ""} else "units"
        return f"mixes {what}, as in {listing(examples.values())}, so their scales may differ. Write them all one way."
    if odd:
        return f"holds dates in more than one order, as in {listing(odd)}. Write them all one way."
    return (
        f"holds dates such as {evidence.cells[0]!r}, which " + spelled("dates", options.dates or "") + " does not read."
    )
