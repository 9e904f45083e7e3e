"""What a table says, apart from any format."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias, TypeVar

from leastwise.document.formatting import printable

T = TypeVar("T")

MAX_DECIMALS = 7
# In widths of a digit, in the usual book faces.
_BRACKET_WIDTH = 0.7


@dataclass(frozen=True)
class Figure:
    """A number and how it is shown. With `scientific`, `decimals` are those of the mantissa."""

    value: float
    decimals: int
    scientific: bool = False
    opening: str = ""
    closing: str = ""
    stars: int = 0

    @property
    def digits(self) -> str:
        return f"{self.value:z{'' if self.scientific else ','}.{self.decimals}{'e' if self.scientific else 'f'}}"

    @property
    def halves(self) -> tuple[str, str]:
        """The text before the decimal point, and the rest."""
        whole, point, rest = self.digits.partition(".")
        return self.opening + whole, point + rest + self.closing + "*" * self.stars

    def __str__(self) -> str:
        return "".join(self.halves)


@dataclass(frozen=True)
class Interval:
    low: Figure
    high: Figure

    def __str__(self) -> str:
        return f"[{self.low}, {self.high}]"


Cell: TypeAlias = Figure | Interval | str


class Row(NamedTuple):
    """The line below an estimate has no label. `name` is the row's name in JSON and CSV."""

    label: str
    cells: Sequence[Cell]
    name: str = ""


class Estimates(NamedTuple):
    """One term in every fit. `values` has the numbers of `tidy()`, or None where a fit lacks the term."""

    term: str
    label: str
    values: Sequence[dict[str, float] | None]
    rows: Sequence[Row]


@dataclass(frozen=True)
class Content:
    """`header` has the columns' names, then their outcomes if these differ. `reported` names the numbers shown."""

    title: str
    header: Sequence[Sequence[str]]
    formulas: Sequence[str]
    estimates: Sequence[Estimates]
    reported: Sequence[str]
    summary: Sequence[Row]
    notes: Sequence[str]
    stars: Sequence[float]

    @property
    def names(self) -> Sequence[str]:
        return self.header[0]

    @property
    def body(self) -> list[Row]:
        return [row for term in self.estimates for row in term.rows]

    @property
    def note(self) -> str:
        key = ", ".join(f"{'*' * count} p < {level:g}" for count, level in enumerate(self.stars, 1))
        return " ".join([*self.notes, *([f"{key}."] if key else [])])

    def panel(self, columns: Sequence[int]) -> "Content":
        """Some of the fits, without the rows that are then empty."""

        def chosen(cells: Sequence[T]) -> list[T]:
            return [cells[column] for column in columns]

        def narrowed(rows: Sequence[Row]) -> list[Row]:
            return [row._replace(cells=cells) for row in rows if any(cells := chosen(row.cells))]

        terms = (term._replace(values=chosen(term.values), rows=narrowed(term.rows)) for term in self.estimates)
        return replace(
            self,
            header=list(map(chosen, self.header)),
            formulas=chosen(self.formulas),
            estimates=[term for term in terms if term.rows],
            summary=narrowed(self.summary),
        )

    def reaches(self, measure: Callable[[str], float] = len) -> list[tuple[float, float]]:
        """For each column, how far its numbers extend to the left and right of the decimal point."""
        body, reaches = self.body, []
        for column in range(len(self.names)):
            halves = [cell.halves for row in body if isinstance(cell := row.cells[column], Figure)] or [("", "")]
            reaches.append((max(measure(left) for left, _ in halves), max(measure(right) for _, right in halves)))
        return reaches


def one_line(text: object) -> str:
    """No format can hold control characters, and a line break would end a row."""
    return printable(" ".join(str(text).split()))


def typeset_width(text: str) -> float:
    """About how many digits wide the text of a number is, in a proportional face."""
    return sum(_BRACKET_WIDTH if char in "()" else 0.5 if char in ".," else 1.15 if char == "-" else 1 for char in text)


def typeset(cell: Cell) -> str:
    """With a true minus sign."""
    return cell if isinstance(cell, str) else str(cell).replace("-", "−")


def _leading(value: float) -> int:
    """The power of ten of the first digit."""
    return math.floor(math.log10(abs(value)))


def decimals_for(estimate: float, error: float) -> int:
    """Three, or as many as two digits of the standard error need; fewer once it has three digits before them."""
    scale = error if error > 1e-9 * abs(estimate) and math.isfinite(error) else abs(estimate) / 10
    if not scale or not math.isfinite(scale):
        return 3
    return max(0, min(3, 2 - _leading(scale)), 1 - _leading(scale))


def figure(value: float, decimals: int, opening: str = "", closing: str = "", stars: int = 0) -> Figure | str:
    """Only zero is shown as zero. What is missing leaves the cell empty."""
    if not math.isfinite(value):
        return ""
    if value and not round(value, decimals):
        decimals = -_leading(value)
    scientific = bool(value) and (abs(value) >= 1e12 or (decimals > MAX_DECIMALS and abs(value) < 1e-4))
    if scientific or not value:
        decimals = 2 if scientific else min(decimals, MAX_DECIMALS)
    return Figure(value, decimals, scientific, opening, closing, stars)
