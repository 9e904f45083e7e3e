"""How far the results move from one fit to another."""

from typing import Any, NamedTuple

import numpy as np

from leastwise.design.transforms import LEARNED_FUNCTIONS
from leastwise.document.formatting import number
from leastwise.errors import LeastwiseError, listing
from leastwise.formula.expressions import Call, walk
from leastwise.model.fit import Fit
from leastwise.model.keywords import EstimatorName, Vcov

_REVERSED = "changes sign", "change sign"
_LOST = "is no longer significant", "are no longer significant"
_GAINED = "becomes significant", "become significant"


def try_refit(
    fit: Fit, formula: str | None = None, estimator: EstimatorName | None = None, **options: Any
) -> Fit | None:
    """The changed fit, or None if this model does not allow the change."""
    try:
        return fit.refit(formula, estimator=estimator, **options)
    except LeastwiseError:
        return None


def try_vcov(fit: Fit, vcov: Vcov | None = None, **options: Any) -> Fit | None:
    try:
        return fit.with_vcov(vcov, **options)
    except LeastwiseError:
        return None


def slopes_of(fit: Fit) -> list[str]:
    """The terms that conclusions rest on: all but the intercept, unless it is alone."""
    return list(fit.terms[int(fit.design.formula.intercept) :] or fit.terms)


def comparable_terms(before: Fit, after: Fit) -> list[str]:
    """Slopes that mean the same in both fits: not those whose levels, knots or scale were learned anew."""
    changed: set[str] = set()
    for term in before.design.terms:
        calls = (node for variable in term.term for node in walk(variable.expression) if isinstance(node, Call))
        relearned = any(call.function in LEARNED_FUNCTIONS - {"center"} for call in calls)
        levels = [(part.levels, after.design.levels.get(part.variable)) for part in term.parts if part.levels]
        if relearned or any(new is None or old.names[0] != new.names[0] for old, new in levels):
            changed.update(term.names)
    kept = set(after.terms) - changed
    return [term for term in slopes_of(before) if term in kept]


class ErrorChange(NamedTuple):
    """The largest change of a standard error: `ratio` is the robust one over the other.

    Fixed-b critical values make up for a standard error that is too small. With them, `width` is the intervals' ratio.
    """

    term: str
    ratio: float
    width: float | None

    @property
    def size(self) -> float:
        return abs(self.ratio - 1)

    def __str__(self) -> str:
        ratio, words = self.ratio, ("the standard error of", "large", "larger", "smaller")
        if self.width is not None:
            ratio, words = self.width, ("the interval for", "wide", "wider", "narrower")
        what, plain, more, less = words
        size = f"{ratio:.1f} times as {plain}" if ratio >= 2 else f"{abs(ratio - 1):.0%} {more if ratio > 1 else less}"
        return f"{what} {self.term} is {size}"


def error_change(plain: Fit, robust: Fit, noise: float = 0.0) -> ErrorChange | None:
    """Among the slopes whose change exceeds `noise` times the sampling error of a robust standard error."""
    first = len(plain.terms) - len(slopes_of(plain))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = (
            robust.variance.se / robust.variance.fixed_b_scale / (plain.variance.se / plain.variance.fixed_b_scale)
        )[first:]
        sizes = np.abs(np.log(ratios))
        usable = np.isfinite(sizes) & (sizes >= noise / np.sqrt(2 * robust.statistics.inference.df[first:]))
    if not usable.any():
        return None
    at = int(np.argmax(np.where(usable, np.abs(ratios - 1), -1)))
    term, width = plain.terms[first + at], None
    if robust.variance.kind.serial:
        width = (robust.ci_high[term] - robust.ci_low[term]) / (plain.ci_high[term] - plain.ci_low[term])
    return ErrorChange(term, float(ratios[at]), width)


class Move(NamedTuple):
    """The largest move of an estimate, with its size in the later fit's standard errors."""

    term: str
    before: float
    after: float
    errors: float

    def __str__(self) -> str:
        values = f"from {number(self.before, 3)} to {number(self.after, 3)}"
        return (
            f"the estimate for {self.term} moves {values} (a move of {self.errors:,.1f} times its new standard error)"
        )


def largest_move(before: Fit, after: Fit, terms: list[str]) -> Move | None:
    moves = [
        Move(term, before.coef[term], after.coef[term], abs(after.coef[term] - before.coef[term]) / error)
        for term in terms
        if (error := after.se[term] or before.se[term]) > 0
    ]
    return max(moves, key=lambda move: move.errors, default=None)


def changed_conclusions(before: Fit, after: Fit, terms: list[str]) -> list[str]:
    """Phrases for the terms whose interval gains or loses zero, or crosses it."""

    def side(fit: Fit, term: str) -> int:
        return (fit.ci_low[term] > 0) - (fit.ci_high[term] < 0)

    changed: dict[tuple[str, str], list[str]] = {}
    for term in terms:
        old, new = side(before, term), side(after, term)
        if old != new and not np.isnan(before.se[term] + after.se[term]):
            changed.setdefault(_REVERSED if old and new else _LOST if old else _GAINED, []).append(term)
    return [f"{listing(names, prose=True)} {verbs[len(names) > 1]}" for verbs, names in changed.items()]
