"""What the ends of the columns show: wild values, such as a code for missing, and piles at a limit."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from leastwise.diagnostics.findings import Note, Ruling, by_remedy
from leastwise.diagnostics.question import Question
from leastwise.diagnostics.remedies.changes import between_samples, change_under, try_refit
from leastwise.diagnostics.tests.ends import Ends, Lowest
from leastwise.errors import counted, in_prose
from leastwise.formula.expressions import Call, Expression, Name, children, columns_of, quote
from leastwise.margins.cutoffs import roundest
from leastwise.margins.focal import LOGS
from leastwise.model.fit import Fit

# A pile holds this share of the rows, at least this many, and this many times those at the next value.
PILE_SHARE, PILE_ROWS, PILE_RATIO = 0.02, 5, 4
# A value is wild if it lies this many times the range of the others away from them. One spelled like a code needs less.
WILD_GAP, CODE_GAP = 3.0, 0.5
# A long tail can leave such a gap, but hardly one of this size.
UNLIKELY_GAP = 20.0
MOST_WILD_SHARE, FEWEST_OTHERS = 0.25, 10
_CODE = re.compile(r"-?(9+[789]|(\d)\2{2,})(\.9+)?")


def piles(fit: Fit, ends: Ends) -> Iterator[Note]:
    if len(ends.low.counts) < 3:
        return
    for end, sign, side in zip(ends, (1, -1), ("lowest", "highest"), strict=True):
        (value, count), (_, beside), *_ = end.counts.items()
        if count >= max(PILE_SHARE * fit.nobs, PILE_ROWS, PILE_RATIO * beside + 4 * beside**0.5):
            yield Note(
                f"Possible censoring: {count:,.0f} rows ({count / fit.nobs:.0%}) have {fit.design.names[-1]} at "
                f"its {side} value, {sign * value + 0.0:g}. If that is a limit on what could be recorded, "
                "the slopes are biased, usually towards zero, and a censored (Tobit) model is needed."
            )


def _columns(expression: Expression, logged: bool = False) -> Iterator[tuple[Name, bool]]:
    if isinstance(expression, Name):
        yield expression, logged
    tamed = logged or (isinstance(expression, Call) and expression.function in (*LOGS, "log1p", "asinh"))
    for child in children(expression):
        yield from _columns(child, tamed)


def measured_columns(fit: Fit) -> dict[Name, bool]:
    """The columns that the model reads as numbers, each with whether it only ever takes their log."""
    design, found = fit.design, dict[Name, bool]()
    others = {*fit.sample.source.text_columns, fit.specification.options.get("time")}
    for variable in (one for one in design.formula.variables if one not in design.levels):
        for name, logged in _columns(variable.expression):
            if name.column not in others:
                found[name] = found.get(name, True) and logged
    return found


def _spelled(value: float) -> str:
    return f"{value + 0.0:.{15 if value.is_integer() else 6}g}"


class Wild(NamedTuple):
    """`values` lie at one end of a column, the outermost first. The others run from `near` to `far`."""

    column: str
    values: list[float]
    rows: float
    near: float
    far: float

    @property
    def _gap(self) -> list[float]:
        """Its middle half."""
        return sorted(self.near + share * (self.values[-1] - self.near) for share in (0.25, 0.75))

    @property
    def coded(self) -> bool:
        return all(_CODE.fullmatch(_spelled(value)) for value in self.values)

    @property
    def recurs(self) -> bool:
        return self.rows > len(self.values)

    @property
    def unlikely(self) -> bool:
        """Whether it is hardly a true value."""
        gap = abs(self.values[-1] - self.near) / abs(self.far - self.near)
        return self.coded or self.recurs or gap > UNLIKELY_GAP

    @property
    def condition(self) -> str:
        """That of the rows to keep."""
        return f"{quote(self.column)} {'>' if self.values[0] < self.near else '<'} {roundest(*self._gap):.15g}"

    def __str__(self) -> str:
        low, high = sorted((self.near, self.far))
        return (
            f"{self.column} is {in_prose(list(map(_spelled, self.values)), 'or')} in {counted(int(self.rows), 'row')}"
            f"{', which looks like a code for a missing value' if self.coded else ''}, while its other values run from "
            f"{low + 0.0:.6g} to {high + 0.0:.6g}"
        )


def _wild_end(column: str, end: Lowest, opposite: Lowest, sign: int, logged: bool, nobs: int) -> Wild | None:
    values, counts = [sign * value for value in end.counts], list(end.counts.values())
    # Codes at the other end are no part of the range.
    fars = [-sign * value for value in opposite.counts]
    far = next((value for value in fars[:-1] if not _CODE.fullmatch(_spelled(value))), fars[-1])
    for depth in range(len(values) - 1, 0, -1):
        found = Wild(column, values[:depth], sum(counts[:depth]), values[depth], far)
        gap, span = abs(found.near - found.values[-1]), sign * (far - found.near)
        if span <= 0 or nobs - found.rows < FEWEST_OTHERS:
            continue
        only_negatives = found.values[-1] < 0 <= found.near and found.rows > 1
        if found.coded and (gap > CODE_GAP * span or only_negatives):
            return found
        if not logged and gap > WILD_GAP * span and found.rows <= MOST_WILD_SHARE * nobs:
            return found
    return None


def wild_values(fit: Fit, ends: Mapping[Expression, Ends]) -> list[Wild]:
    found = (
        _wild_end(name.column, end, opposite, sign, logged, fit.nobs)
        for name, logged in measured_columns(fit).items()
        for end, opposite, sign in ((*ends[name], 1), (*ends[name][::-1], -1))
    )
    # A lone extreme outcome may follow from its regressors, which the test for outliers allows for.
    outcome = columns_of(fit.design.formula.outcome.expression)
    return [one for one in found if one and (one.column not in outcome or one.coded or one.recurs)]


def judge_wild(question: Question, wild: list[Wild]) -> Ruling | None:
    """None if the model cannot be fitted without them."""
    fit = question.fit
    own = [f"({fit.specification.options['where']})"] if "where" in fit.specification.options else []
    if (without := try_refit(fit, where=" & ".join([*own, *(one.condition for one in wild)]))) is None:
        return None
    change = change_under(question, question.under(without), between_samples)
    step = "Correct these values, or mark them as missing. Until then, leave their rows out."
    return by_remedy(question, "; ".join(map(str, wild)), change, step, without, "Without those rows")._replace(
        cause="wild values"
    )
