"""Choosing one reading for a column, or saying why its cells do not settle it."""

from itertools import combinations, pairwise
from typing import NamedTuple

from leastwise.formula.expressions import quote
from leastwise.hints import joined
from leastwise.io.options import spelled
from leastwise.io.text.cells import Reading
from leastwise.io.text.dates import FIRST_YEAR, Dates, Durations, Pattern
from leastwise.io.text.evidence import Conventions, Evidence
from leastwise.io.text.numbers import Formatted, Plain, Truth, could_be_choices, is_symbol
from leastwise.io.text.periods import Seasons

# With few distinct values, "5 mg" and "10 mg" are more likely the arms of a trial than amounts.
MOST_LEVELS_WITH_UNITS = 12


class Choice(NamedTuple):
    """`reading` is None for words, and where `ambiguity` says what the user must settle.

    A column that is not `numeric` is a category, unless a number is asked of it.
    A `settled` choice could not be changed by further cells that follow the reading.
    """

    reading: Reading | None = None
    numeric: bool = False
    settled: bool = False
    ambiguity: str | None = None


def choose(name: str, evidence: Evidence, conventions: Conventions) -> Choice:
    if evidence.near_miss is not None:
        return Choice(
            ambiguity=(
                f"Column {name!r} holds dates in the format {conventions.options.dates}, but for "
                f"{evidence.near_miss!r}. Correct that cell, or make it missing with "
                + spelled("missing", evidence.near_miss)
                + "."
            )
        )
    if not evidence.cells:
        return Choice()
    # A lone 2011-12 is a month.
    fitting = [one for one in evidence.fitting if not isinstance(one, Seasons) or len(evidence.cells) > 1]
    match first := next(iter(fitting or evidence.fitting), None):
        case None:
            return Choice()
        case Plain():
            return Choice(first, _are_amounts(evidence, conventions), settled="padded" not in evidence.traits)
        case Formatted():
            return _formatted(name, [one for one in fitting if isinstance(one, Formatted)], evidence, conventions)
        case Dates():
            return _dates(name, [one for one in fitting if isinstance(one, Dates)], evidence, conventions)
        case Truth():
            return Choice(first, numeric=not conventions.typed, settled=True)
        case Durations():
            # Round times of day, such as 08:00:00, are slots.
            are_slots = all(len(cell) <= 8 and cell.zfill(8) < "24" and cell.endswith(":00") for cell in evidence.cells)
            return Choice(first, numeric=not are_slots)
        case _:
            return Choice(first, numeric=not isinstance(first, Seasons) and conventions.options.dates != "text")


def _are_amounts(evidence: Evidence, conventions: Conventions) -> bool:
    """Rather than identifiers, which are whole numbers that were stored as text or that leading zeros tell apart."""
    if "fraction" in evidence.traits:
        return True
    if conventions.typed or "long" in evidence.traits:
        return False
    return "padded" not in evidence.traits or len(set(Plain().values(evidence.cells))) == len(evidence.cells)


def _formatted(name: str, fitting: list[Formatted], evidence: Evidence, conventions: Conventions) -> Choice:
    units = set(evidence.units) - {""}
    if len(units) > 1 or (units == {"%"} and "" in evidence.units):
        return Choice()
    unit = units.pop() if units else ""
    numeric = not unit or is_symbol(unit) or len(evidence.cells) > MOST_LEVELS_WITH_UNITS
    if len(fitting) == 1:
        if _may_be_choices(fitting[0], evidence, conventions):
            cell = next(cell for cell in evidence.cells if "," in cell)
            return Choice(
                ambiguity=(
                    f"In column {name!r}, {cell!r} could be a list of choices or a number. For choices "
                    f"write C({quote(name)}); for a decimal comma use " + spelled("decimal", ",") + "."
                )
            )
        return Choice(Formatted(fitting[0].decimal, unit), numeric, settled=numeric)
    disputed = evidence.disputes.get((fitting[0], fitting[1]))
    if disputed is None or ("," not in disputed and conventions.plain_point):
        return Choice(Formatted(".", unit), numeric, settled=numeric and conventions.proven == {"."})
    if len(conventions.proven) == 1 and ("," in disputed or conventions.separator == ";"):
        return Choice(Formatted(*conventions.proven, unit), numeric, settled=numeric)  # type: ignore[call-arg]
    if "," in disputed and unit in ("$", "US$", "£", "¥", "₹", "USD", "GBP"):
        return Choice(Formatted(".", unit), numeric)
    if not numeric:
        return Choice()
    point, comma = (reading.value(disputed) for reading in fitting)
    return Choice(
        ambiguity=(
            f"In column {name!r}, the number {disputed!r} could be {point} or {comma}: nothing shows the decimal "
            f"mark. For {point} use " + spelled("decimal", ".") + f"; for {comma} use " + spelled("decimal", ",") + "."
        )
    )


def _may_be_choices(reading: Formatted, evidence: Evidence, conventions: Conventions) -> bool:
    known = conventions.options.decimal or "," in conventions.proven
    usual = conventions.separator == ";" and "." not in conventions.proven
    return reading.decimal == "," and not (known or usual) and could_be_choices(evidence.cells)


def _dates(name: str, fitting: list[Dates], evidence: Evidence, conventions: Conventions) -> Choice:
    first = fitting[0]
    if conventions.options.dates == "text":
        return Choice(first if first.order == "iso" else None)
    fitting = [first] if first.order == "iso" or isinstance(first, Pattern) else fitting
    for pair in combinations(fitting, 2):
        if cell := evidence.disputes.get(pair):
            ways = (f"for {_day(way, cell)} use " + spelled("dates", way.order) for way in fitting)
            return Choice(
                ambiguity=f"In column {name!r}, the order of the date {cell!r} is ambiguous: "
                + joined("; ", ways)
                + "."
            )
    years = [] if conventions.options.first_year else sorted(evidence.short_years[first])
    gap, after = max(((later - earlier, later) for earlier, later in pairwise(years)), default=(0, 0))
    # Two-digit years lie on a circle, and the century must begin in its widest gap.
    if years and gap >= years[0] + 100 - years[-1]:
        return Choice(
            ambiguity=(
                f"The dates in column {name!r} have years of two digits, and both {years[-1] % 100:02} and "
                f"{years[0] % 100:02} occur, so the usual span from {FIRST_YEAR} to {FIRST_YEAR + 99} may put "
                "them a century apart. Give the earliest year, as in "
                + spelled("first_year", after - 100 if gap > 1 else FIRST_YEAR)
                + "."
            )
        )
    return Choice(first, numeric=True, settled=len(fitting) == 1 and not years)


def _day(dates: Dates, cell: str) -> str:
    moment = dates.value(cell)
    assert moment is not None
    return str(moment.clock.date())
