"""Whether one slope misdescribes a variable of interest, once a remedy lets that slope vary."""

import math
from collections.abc import Iterator

import numpy as np

from leastwise.diagnostics.question import Question
from leastwise.diagnostics.thresholds import ALPHA, MISDESCRIBED
from leastwise.diagnostics.unlogged import mean_outcome
from leastwise.document.formatting import number
from leastwise.margins.contrasts import Contrast, answer, changes_at
from leastwise.margins.estimands import Estimand, with_variation

# Several slopes may be looked at, so each must vary well beyond chance.
_CLEAR = ALPHA / 5


def misdescriptions(question: Question, remedied: Question) -> Iterator[tuple[str, str]]:
    """The key and a clause for each effect that was the same in every row, and under the remedy varies much."""
    for key, old in question.estimands.items():
        new = remedied.effects.estimands.get(key)
        if new is None or key not in question.answers or not old.focal.plain or new.kind != old.kind:
            continue
        for first, second, clause in (*_halves(question, remedied, new), *_by_partner(question, remedied, new)):
            # A few far rows can make the one slope steeper than either half, which is no excuse.
            slope = old.contrast.weights @ question.fit.solution.coef_by_column[old.contrast.columns.astype(int)]
            whole = min(abs(slope), max(abs(first), abs(second)))
            large = abs(second - first) > MISDESCRIBED * whole
            if (
                question.matters(key, first, second)
                if key in question.thresholds and not question.effects.on_response
                else large
            ):
                scale = f" in {likelihood.scale}" if (likelihood := question.fit.estimator.likelihood) else ""
                noun = "slope" if old.kind == "slope" else "number"
                yield key, f"one {noun} misdescribes {question.name(key)}{scale}: {clause}"
                break


def _is_clear(remedied: Question, columns: np.ndarray, weights: np.ndarray) -> bool:
    contrast = Contrast.of(columns, weights)
    found = answer(remedied.fit, [contrast])[contrast]
    return found.p < _CLEAR or not remedied.fit.estimator.has_standard_errors or found.se == 0 != found.estimate


def _halves(question: Question, remedied: Question, estimand: Estimand) -> Iterator[tuple[float, float, str]]:
    """The slopes of the chords from the mean to two standard deviations either side, or to the ends of the data."""
    focal, profile, fit = estimand.focal, remedied.effects.profile, remedied.fit
    logged = fit.design.formula.outcome != question.fit.design.formula.outcome
    if estimand.kind != "slope" or not (focal.curved or logged):
        return
    extent = profile.extents[focal.slot]
    ends = max(extent.low, extent.mean - 2 * extent.sd), min(extent.high, extent.mean + 2 * extent.sd)
    rises = np.array([changes_at(profile, focal, {}, (extent.mean, end))[:, 0] for end in ends])
    runs, heights = np.array(ends) - extent.mean, rises @ fit.solution.coef_by_column[focal.columns]
    slopes = (mean_outcome(fit) * np.expm1(heights) if logged else heights) / runs
    # In logs any slope is a curve in the original units.
    bend = rises[1] - rises[0] if logged and not focal.curved else rises[1] / runs[1] - rises[0] / runs[0]
    if np.isfinite(slopes).all() and _is_clear(remedied, focal.columns, bend):
        phrasing = remedied.effects.phrasings[focal.slot]
        low, middle, high = (
            phrasing.value(value, _digits(extent.mean, extent.sd)) for value in (ends[0], extent.mean, ends[1])
        )
        first, second = slopes.tolist()
        lower = f"{number(first, 3)} as {phrasing.name} goes from {low} to {middle}"
        yield first, second, f"it is {lower}, and {number(second, 3)} from there to {high}"


def _digits(mean: float, sd: float) -> int:
    return 2 + max(0, int(math.log10(max(abs(mean) / sd, 1))))


def _by_partner(question: Question, remedied: Question, estimand: Estimand) -> Iterator[tuple[float, float, str]]:
    """An average over a control is still the right average, so only partners that count themselves are looked at."""
    fit, counted = remedied.fit, {one.focal.name for one in question.estimands.values()}
    if fit.design.formula.outcome != question.fit.design.formula.outcome or not estimand.focal.partners:
        return
    for cases in with_variation(remedied.effects.profile, estimand, fit.solution.coef_by_column).cases:
        if cases.along is estimand.focal or cases.along.name not in counted:
            continue
        weights = np.zeros((len(cases.contrasts), fit.design.width))
        for row, contrast in zip(weights, cases.contrasts, strict=True):
            row[contrast.columns.astype(int)] = contrast.weights
        values = weights @ fit.solution.coef_by_column
        ends = sorted([int(values.argmin()), int(values.argmax())])
        if _is_clear(remedied, np.arange(fit.design.width), weights[ends[1]] - weights[ends[0]]):
            along = remedied.effects.phrasings[cases.along.slot]
            places = (f"{number(values[at], 3)} where {along.at(cases.settings[at])}" for at in ends)
            yield values[ends[0]], values[ends[1]], f"it is {', and '.join(places)}"
