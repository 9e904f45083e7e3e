"""`validate`: fits ranked by their errors on rows that they did not see."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np

from leastwise.blocks.accumulators import merge
from leastwise.document.formatting import number, percent
from leastwise.document.parts import Displayed, Grid, Lines, Part
from leastwise.document.plain import plain
from leastwise.errors import LeastwiseError, counted, listing
from leastwise.formula.expressions import render
from leastwise.io.frames import Frame
from leastwise.model.fit import Fit, require_rows
from leastwise.model.held_out import Plan, Tally, is_logged, own_units, plan_folds, refitted_tally
from leastwise.model.held_out_linear import has_shortcut, shortcut_tally
from leastwise.model.new_errors import unlogged
from leastwise.vcov.distributions import checked_level, t_critical


class Score(NamedTuple):
    """In the outcome's own units. `coverage` and `width` are those of the prediction intervals."""

    model: str
    rank: int
    rmse: float
    mae: float
    r2: float
    coverage: float
    width: float


def _least_coverage(level: float, rows: int) -> float:
    """A shortfall must both matter and be beyond chance."""
    return level - max(0.03, 3 * math.sqrt(level * (1 - level) / rows))


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Displayed):
    """`results[i]` belongs to `fits[i]`. They were scored on `rows` rows of the `outcome`, held out as `folds` says."""

    fits: tuple[Fit, ...]
    results: tuple[Score, ...]
    outcome: str
    rows: int
    folds: str
    level: float
    notes: tuple[str, ...]

    @property
    def best(self) -> Fit:
        """The fit with the least RMSE."""
        return self.fits[[score.rank for score in self.results].index(1)]

    @property
    def scores(self) -> Frame:
        """A frame of `model`, `rank`, `rmse`, `mae`, `r2`, `coverage` and `width`, in the order of the fits."""
        columns = map(list, zip(*self.results, strict=True))
        return self.fits[0].specification.frame(dict(zip(Score._fields, columns, strict=True)))

    def covers_too_little(self, score: Score) -> bool:
        return score.coverage < _least_coverage(self.level, self.rows)

    def to_dict(self) -> dict[str, Any]:
        names = ("outcome", "rows", "folds", "level", "notes")
        return dict(plain({"scores": [one._asdict() for one in self.results]} | {n: getattr(self, n) for n in names}))

    def _parts(self) -> list[Part]:
        ranked = sorted(self.results, key=lambda score: score.rank)
        header = ["Rank", "RMSE", "MAE", "R²", f"In {percent(self.level)} interval", "Mean width"]
        rows = [
            [str(rank), number(rmse), number(mae), f"{r2:.3f}".replace("nan", "."), f"{coverage:.1%}", number(width)]
            for _, rank, rmse, mae, r2, coverage, width in ranked
        ]
        heading = f"Held-out error in {self.outcome}, on {counted(self.rows, 'row')}, with {self.folds}."
        models = Lines([f"{score.rank}: {score.model}" for score in ranked])
        return [heading, Grid(header, rows), models, *([Lines(self.notes)] if self.notes else [])]


def _named(given: Sequence[Any]) -> tuple[list[str], list[Fit]]:
    several = given[0] if len(given) == 1 and isinstance(given[0], Mapping | list | tuple) else given
    if not (
        fits := [require_rows(f, "validate") for f in (several.values() if isinstance(several, Mapping) else several)]
    ):
        raise LeastwiseError("validate takes one or more fits.")
    if isinstance(several, Mapping):
        return list(map(str, several)), fits
    alike = len({fit.estimator.abbreviation for fit in fits}) == 1
    names = [fit.formula if alike else f"{fit.estimator.abbreviation}: {fit.formula}" for fit in fits]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} (fit {at})" for at, name in enumerate(names, 1)], fits


def _tally(fit: Fit, plan: Plan, centre: float) -> Tally:
    found, left = shortcut_tally(fit, plan, centre) if has_shortcut(fit, plan) else (None, list(plan.folds.tested))
    total: Tally = merge(found, refitted_tally(fit, plan, left, centre))
    return total


def _centre(fit: Fit) -> float:
    """A typical outcome, so that its sum of squares keeps its digits."""
    outcome, shift = fit.design.formula.outcome.expression, fit.solution.factor.moments.shift
    typical = shift[fit.design.width - 1] if shift is not None and fit.estimator.linear else 0.0
    return float(unlogged(outcome, np.array(typical)) if is_logged(fit) else typical)


def _score(name: str, rank: int, tally: Tally) -> Score:
    (rows, squares), (judged, covered, widths) = tally.by_set.sum(axis=1), tally.intervals
    total = tally.outcome[1] - tally.outcome[0] ** 2 / rows
    values = (np.sqrt(squares / rows), tally.absolute / rows, 1 - squares / total, covered / judged, widths / judged)
    return Score(name, rank, *map(float, values))


def _lead(first: Tally, second: Tally) -> list[str]:
    """By a paired t test over the folds, which share training rows and so give only a rough guide."""
    rows, gaps = (values[first.by_set[0] > 0] for values in (first.by_set[0], second.by_set[1] - first.by_set[1]))
    if len(rows) < 2 or not np.isfinite(gaps).all():
        return []
    error = math.sqrt(np.square(gaps - rows * gaps.sum() / rows.sum()).sum() * len(rows) / (len(rows) - 1))
    clear = gaps.sum() > t_critical(0.95, len(rows) - 1) * error
    return [f"The lead of 1 over 2 is {'clear of' if clear else 'within'} the variation between folds."]


def _notes(fits: Sequence[Fit], plan: Plan, results: Sequence[Score], rows: int) -> list[str]:
    notes, common = [], int(np.count_nonzero(plan.numbers >= 0))
    if (most := max(fit.solution.factor.moments.rows for fit in fits)) > common:
        notes.append(
            f"Each was fitted and scored on the {common:,} rows that all can use, though one can use {most:,}."
        )
    if any(fit.design.formula.has_lags for fit in fits):
        notes.append("Lags take their actual values, so these are errors one step ahead.")
    least = _least_coverage(plan.level, rows)
    if short := sorted(score.rank for score in results if score.coverage < least):
        notes.append(f"The intervals of {listing(short, prose=True)} miss too often, so do not rely on them.")
    if wild := sorted(score.rank for score in results if score.rmse > 4 * score.mae):
        notes.append(f"A few large errors make most of the RMSE of {listing(wild, prose=True)}. Look at the MAE too.")
    if useless := sorted(score.rank for score in results if score.r2 < 0):
        notes.append(f"The mean of the held-out rows would do better than {listing(useless, prose=True)}.")
    return notes


def validate(
    *fits: Fit | Sequence[Fit] | Mapping[str, Fit], folds: int | Literal["loo"] = 10, seed: int = 0, level: float = 0.95
) -> Validation:
    """Rank fits by their error on held-out rows, and measure how often their prediction intervals cover.

    All are scored on the same rows, in the outcome's own units, so `price` and `log(price)` compare. Penalties, knots,
    levels and imputed means are learned without the fold. Folds roll forward if a fit has `time`, and otherwise keep
    whole any `cluster` or `panel`.

    Args:
        fits: Fits of one outcome to the same data, or a list of them, or a dict by name.
        folds: How many, or `"loo"` to leave out one row, cluster or time after another.
        seed: Of random folds.
        level: Of the intervals.

    Returns:
        A `Validation`, with `scores` and the `best` fit.

    Example:
        >>> wages = lw.example("wages")
        >>> lw.validate(lw.ols("wage ~ tenure", wages), lw.ols("log(wage) ~ education + tenure", wages)).best.formula
        'log(wage) ~ education + tenure'
    """
    names, chosen = _named(fits)
    if folds != "loo" and (not isinstance(folds, Integral) or int(folds) < 2):
        raise LeastwiseError(f"folds must be a whole number of at least 2, or 'loo'; not {folds!r:.60}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise LeastwiseError(f"seed must be a whole number from 0 up, not {seed!r:.60}.")
    if len({render(own_units(fit)).casefold() for fit in chosen}) > 1:
        outcomes = listing(dict.fromkeys(render(own_units(fit)) for fit in chosen))
        raise LeastwiseError(f"validate compares fits of one outcome or its log, but these are of {outcomes}.")
    other_data = LeastwiseError("validate compares fits to the same data, but these differ in their rows.")
    if len({fit.solution.input_rows for fit in chosen}) > 1:
        raise other_data
    plan = plan_folds(chosen, None if folds == "loo" else int(folds), int(seed), checked_level(level))
    with np.errstate(all="ignore"):
        tallies = [_tally(fit, plan, _centre(chosen[0])) for fit in chosen]
        slack = 1e-6 * np.sqrt(tallies[0].outcome[1] * len(plan.numbers))
        if not all(np.allclose(one.outcome, tallies[0].outcome, rtol=1e-6, atol=slack) for one in tallies):
            raise other_data
        order = np.argsort([one.by_set[1].sum() for one in tallies], kind="stable")
        results = tuple(map(_score, names, (np.argsort(order) + 1).tolist(), tallies))
    rows = round(tallies[0].by_set[0].sum())
    notes = (_lead(*(tallies[at] for at in order[:2])) if len(order) > 1 else []) + _notes(chosen, plan, results, rows)
    outcome = render(own_units(chosen[0]))
    return Validation(tuple(chosen), results, outcome, rows, plan.folds.description, plan.level, tuple(notes))
