"""What the cells of a column show about how they are written, as a summary that merges."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, takewhile
from typing import Any

from leastwise.io.options import DATE_ORDERS, Options
from leastwise.io.text.cells import MISSING_AMONG_VALUES, Reading
from leastwise.io.text.dates import FIRST_YEAR, Dates, Durations, Pattern
from leastwise.io.text.numbers import Formatted, Plain, Truth, one_of_each_shape, unit_of
from leastwise.io.text.periods import Periods, Seasons

MOST_LABELS = 10_000
_COULD_BE_VALUE = re.compile(r"\d|^[-+]?(?:true|false|inf|infinity)$", re.IGNORECASE)


@dataclass(frozen=True)
class Conventions:
    """What is known beyond a column's own cells.

    `typed` says that the format could have held numbers, so that whole numbers held as text are likely identifiers.
    `proven` has the marks that other cells of the file show to be decimal marks.
    """

    options: Options = field(default_factory=Options)
    typed: bool = True
    separator: str | None = None
    proven: frozenset[str] = frozenset()

    @property
    def plain_point(self) -> bool:
        """Whether 1.234 is beyond doubt a little over one."""
        if self.options.decimal:
            return self.options.decimal == "."
        return self.proven == {"."} if self.separator == ";" else self.proven != {","}

    @cached_property
    def candidates(self) -> list[Reading]:
        """The readings that are open to a column. The first that suits all its cells is taken."""
        dates, first_year = self.options.dates or "", self.options.first_year or FIRST_YEAR
        pattern = [Pattern(dates, True, first_year)] if "%" in dates else []
        orders = [dates] if dates in DATE_ORDERS else DATE_ORDERS
        days = [Dates("iso"), *(Dates(order, order == dates, first_year) for order in orders)]
        formatted = map(Formatted, self.options.decimal or ".,")
        return [*pattern, Plain(self.plain_point), Truth(), Seasons(), Periods(), *days, Durations(), *formatted]


class Evidence:
    """From distinct, tidy cells.

    Attributes:
        labels: The cells, or if not `complete`, some that include the `marks` and a stray for each reading.
        marks: The cells that would mean missing among values.
        fitting: The readings that every other cell follows.
        disputes: For two of those, a cell to which they give different values.
        units: A cell for each unit that numbers carry, and under "" one that has none and is not zero.
        traits: Some of "fraction", "padded", "bare whole", "point zero", "long", "respelled" and "offset".
        short_years: For each reading of dates, the years that it makes of two digits.
        near_miss: A cell that breaks the user's format for dates, where most follow it.
    """

    def __init__(self, cells: list[str], conventions: Conventions) -> None:
        self.marks = set(MISSING_AMONG_VALUES.intersection(cells))
        self.labels, self.complete = {*cells[:MOST_LABELS], *self.marks}, len(cells) <= MOST_LABELS
        self.fitting: list[Reading] = []
        self.disputes: dict[tuple[Reading, Reading], str] = {}
        self.units: dict[str, str] = {}
        self.traits: set[str] = set()
        self.short_years: dict[Reading, set[int]] = {}
        self.near_miss: str | None = None
        cells = [cell for cell in cells if cell not in self.marks] if self.marks else cells
        if not cells or _COULD_BE_VALUE.search(cells[0]) or "%" in (conventions.options.dates or ""):
            self._try(conventions.candidates, cells)

    def _try(self, candidates: list[Reading], cells: list[str]) -> None:
        found: dict[Reading, dict[str, Any]] = {}
        shapes: list[str] = []
        for reading in candidates:
            if isinstance(reading, Pattern):
                self._look_for_near_miss(reading, cells)
            elif cells and reading.value(cells[0]) is None:
                continue
            if reading.kind == "numbers":
                shapes = shapes or one_of_each_shape(cells)
            tried = shapes if reading.kind == "numbers" else cells
            values = list(takewhile(lambda value: value is not None, reading.values(tried)))
            if len(values) < len(tried):
                self.labels.add(tried[len(values)])
                continue
            found[reading] = dict(zip(tried, values, strict=True))
            self._describe(reading, found[reading], cells)
        self.fitting = list(found)
        for a, b in combinations(found, 2):
            if type(a) is type(b) and (differ := [cell for cell, value in found[a].items() if found[b][cell] != value]):
                self.disputes[a, b] = max(differ, key=_telling)

    def _look_for_near_miss(self, pattern: Pattern, cells: list[str]) -> None:
        strays = [cell for cell, value in zip(cells, pattern.values(cells), strict=True) if value is None]
        if 0 < 2 * len(strays) < len(cells):
            self.near_miss = strays[0]

    def _describe(self, reading: Reading, values: dict[str, Any], cells: list[str]) -> None:
        if isinstance(reading, Formatted):
            self.units |= {unit: cell for cell, value in values.items() if (unit := unit_of(cell)) or value}
        elif isinstance(reading, Plain):
            self.traits.update(trait for cell, value in values.items() for trait in _traits(cell, value))
            if self.traits.isdisjoint(("padded", "long")) and not all(map(_is_as_programs_write, cells)):
                self.traits.add("respelled")
        elif isinstance(reading, Dates):
            if any(moment.offset for moment in values.values()):
                self.traits.add("offset")
            by_day = {moment.wall // 10**11: (cell, moment) for cell, moment in values.items()}.values()
            self.short_years[reading] = {moment.clock.year for cell, moment in by_day if reading.has_short_year(cell)}

    def merge(self, other: "Evidence") -> "Evidence":
        # The strays of a later part must be kept, but not all its labels.
        if self.complete or set(self.fitting) - set(other.fitting):
            self.labels |= other.labels
        self.labels |= other.marks
        self.marks |= other.marks
        self.complete = self.complete and other.complete and len(self.labels) <= MOST_LABELS
        self.fitting = [reading for reading in self.fitting if reading in other.fitting]
        for pair, cell in other.disputes.items():
            self.disputes[pair] = max(cell, self.disputes.get(pair, cell), key=_telling)
        for reading, years in other.short_years.items():
            self.short_years.setdefault(reading, set()).update(years)
        self.units = other.units | self.units
        self.traits |= other.traits
        self.near_miss = self.near_miss or other.near_miss
        return self

    @cached_property
    def cells(self) -> list[str]:
        """The labels that are no marks, in order."""
        return sorted(self.labels - self.marks)


def _telling(cell: str) -> tuple[bool, str]:
    """A comma leaves more in doubt than a point."""
    return "," in cell, cell


def _traits(cell: str, value: float) -> list[str]:
    digits = cell.lstrip("+-")
    traits = ["padded"] if digits[0] == "0" and digits[1:2].isdecimal() else []
    if digits.isdecimal():
        return [*traits, "bare whole" if isinstance(value, int) else "long"]
    return [*traits, "fraction" if value % 1 else "point zero"]


def _is_as_programs_write(cell: str) -> bool:
    """Whether the number, as a float, would be written this way again."""
    return repr(float(cell)).removesuffix(".0") == cell.removesuffix(".0")
