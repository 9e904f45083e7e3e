"""Where a fitted curve turns, and how well the data places the turn."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.margins.contrasts import Answer, Contrast, changes_at
from leastwise.margins.jacobian import Lever
from leastwise.margins.profile import Survey
from leastwise.model.fit import Fit

_GRID, _NARROWINGS = 513, 4


class Turn(NamedTuple):
    """`slope` is the lever's slope at the turning point, whose estimate is zero."""

    at: float
    peak: bool
    slope: Contrast


def _crossings(function: Callable[[Array], Array], start: float, stop: float) -> list[tuple[float, float, bool]]:
    """The steps of a grid over which the function changes sign, each with whether it was positive before."""
    grid = np.linspace(start, stop, _GRID)
    values = function(grid)
    signed = np.isfinite(values) & (values != 0)
    grid, positive = grid[signed], values[signed] > 0
    return [(grid[at], grid[at + 1], bool(positive[at])) for at in np.flatnonzero(positive[1:] != positive[:-1])]


def _narrowed(function: Callable[[Array], Array], start: float, stop: float) -> tuple[float, float]:
    for _ in range(_NARROWINGS):
        start, stop, _ = next(iter(_crossings(function, start, stop)), (start, stop, False))
    return float(start), float(stop)


def find_turns(survey: Survey, lever: Lever, coef: Array) -> tuple[Turn, ...]:
    """Where the slope changes sign inside the data."""
    extent, own = survey.extents[lever.slot], coef[lever.columns]

    def slope_at(grid: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(own @ changes_at(survey, lever, {lever.slot: grid}, None))

    turns = []
    for first, last, peak in _crossings(slope_at, extent.low, extent.high):
        low, high = _narrowed(slope_at, first, last)
        near, far, *ends = np.abs(slope_at(np.array([low, first, extent.low, extent.high])))
        # Towards a pole the slope grows, and towards a turning point it does not.
        if near <= 1e3 * far or near <= np.max(ends):
            slope = Contrast.of(lever.columns, changes_at(survey, lever, {lever.slot: low}, None)[:, 0])
            turns.append(Turn(0.0 if low <= 0 <= high else (low + high) / 2, peak, slope))
    return tuple(turns)


def turn_interval(fit: Fit, survey: Survey, lever: Lever, turn: Turn, slope: Answer) -> tuple[float, float]:
    """The run of values around the turn where the slope's interval includes zero: for a square, Fieller's interval.

    An end is infinite if the run reaches the edge of the data. A kink, which the formula places, has no interval.
    """
    if not slope.low < 0 < slope.high or abs(slope.t) > 0.01:
        return math.nan, math.nan
    _, own, places = np.intersect1d(lever.columns, fit.solution.columns, return_indices=True)
    coef, to_terms = fit.solution.estimate.coef[places], fit.spread.to_terms[places]
    critical = (slope.high - slope.low) / 2 / slope.se

    def excess(grid: Array) -> Array:
        weights = changes_at(survey, lever, {lever.slot: grid}, None)[own].T
        with np.errstate(all="ignore"):
            return np.asarray(np.abs(weights @ coef) - critical * fit.spread.standard_errors(weights @ to_terms))

    def end(edge: float, beyond: float) -> float:
        steps = _crossings(excess, turn.at, edge)
        return sum(_narrowed(excess, *steps[0][:2])) / 2 if steps else beyond

    extent = survey.extents[lever.slot]
    return end(extent.low, -math.inf), end(extent.high, math.inf)
