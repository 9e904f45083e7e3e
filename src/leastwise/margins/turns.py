"""Where a fitted curve turns, and how well the data places the turn."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.margins.contrasts import Answer, Contrast, changes_at
from leastwise.margins.jacobian import FocalVariable
from leastwise.margins.profile import SampleProfile
from leastwise.model.fit import Fit

_GRID = 513


class Turn(NamedTuple):
    """`slope` is the focal variable's slope at the turning point, whose estimate is zero."""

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


def _root(function: Callable[[Array], Array], start: float, stop: float) -> float:
    """Within a step over which the function changes sign, whether it passes through zero or jumps."""
    from scipy.optimize import brentq

    def finite(at: float) -> float:
        return float(np.nan_to_num(function(np.array([at]))[0], posinf=1e100, neginf=-1e100))

    precision = 1e-12 * abs(stop - start)
    found = float(brentq(finite, start, stop, xtol=precision, maxiter=500, disp=False))
    return 0.0 if abs(found) <= 4 * precision else found


def find_turns(profile: SampleProfile, focal: FocalVariable, coef: Array) -> tuple[Turn, ...]:
    """Where the slope changes sign inside the data."""
    extent, own = profile.extents[focal.slot], coef[focal.columns]

    def slope_at(grid: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(own @ changes_at(profile, focal, {focal.slot: grid}, None))

    turns = []
    for first, last, peak in _crossings(slope_at, extent.low, extent.high):
        at = _root(slope_at, first, last)
        # Just short of it, a kink has the slope of its first side.
        low = at - 1e-10 * (last - first)
        near, far, *ends = np.abs(slope_at(np.array([low, first, extent.low, extent.high])))
        # Towards a pole the slope grows, and towards a turning point it does not.
        if near <= 1e3 * far or near <= np.max(ends):
            slope = Contrast.of(focal.columns, changes_at(profile, focal, {focal.slot: low}, None)[:, 0])
            turns.append(Turn(at, peak, slope))
    return tuple(turns)


def turn_interval(
    fit: Fit, profile: SampleProfile, focal: FocalVariable, turn: Turn, slope: Answer
) -> tuple[float, float]:
    """The run of values around the turn where the slope's interval includes zero: for a square, Fieller's interval.

    An end is infinite if the run reaches the edge of the data. A kink, which the formula places, has no interval.
    """
    if not slope.low < 0 < slope.high or abs(slope.t) > 0.01:
        return math.nan, math.nan
    _, own, places = np.intersect1d(focal.columns, fit.solution.columns, return_indices=True)
    coef, bread_factor = fit.solution.coef[places], fit.variance.bread_factor[places]
    critical = (slope.high - slope.low) / 2 / slope.se

    def excess(grid: Array) -> Array:
        weights = changes_at(profile, focal, {focal.slot: grid}, None)[own].T
        with np.errstate(all="ignore"):
            return np.asarray(np.abs(weights @ coef) - critical * fit.variance.standard_errors(weights @ bread_factor))

    def end(edge: float, beyond: float) -> float:
        steps = _crossings(excess, turn.at, edge)
        return _root(excess, *steps[0][:2]) if steps else beyond

    extent = profile.extents[focal.slot]
    return end(extent.low, -math.inf), end(extent.high, math.inf)
