"""A local straight line with tricube weights (Cleveland 1979), through a cloud's slices."""

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.output.plots.cloud import Cloud

SPAN = 0.6
STEPS = 60


def _reach(grid: Array, x: Array, weight: Array) -> Array:
    """How far each window goes: over `SPAN` of the weight, and past three distinct values however many rows tie."""
    distances = np.abs(x - grid[:, None])
    order = np.argsort(distances, axis=1)
    enough = (np.cumsum(weight[order], axis=1) < SPAN * weight.sum()).sum(axis=1).clip(3, len(x) - 1)
    return np.asarray(np.sort(distances, axis=1)[np.arange(len(grid)), enough] * 1.001)


def _levels(offsets: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """The level and slope of each window's weighted line."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    centre, mean = (weights * offsets).sum(axis=1), weights @ y
    apart = offsets - centre[:, None]
    slope = (weights * apart) @ y / ((weights * apart**2).sum(axis=1) + 1e-12)
    return mean - slope * centre, slope


def smooth(cloud: Cloud, quantile: float | None = None) -> tuple[Array, Array]:
    """The local mean of y along x or, from the sample, a local quantile. Too few slices give their own values."""
    x, y, weight = cloud.slices
    if len(x) < 5:
        return (x, y) if quantile is None else (x, slice_quantiles(cloud, quantile))
    # The line stops short of stragglers, where it would rest on a row or two.
    share = np.cumsum(weight) / weight.sum()
    inside = x[np.searchsorted(share, 0.005) : np.searchsorted(share, 0.995) + 1]
    # It is fitted only where there are rows. In a gap, a window would extend the slope of one side across it.
    above = np.searchsorted(inside, np.linspace(inside[0], inside[-1], STEPS)[1:-1])
    grid = inside[np.unique([0, *np.maximum(above - 1, 0), *above, len(inside) - 1])]
    reach = _reach(grid, x, weight)
    if quantile is not None:
        x, y, weight = cloud.sample
    offsets = (x - grid[:, None]) / reach[:, None]
    window = np.maximum(1 - np.abs(offsets * offsets * offsets), 0.0) ** 3 * weight + 1e-300
    level, slope = _levels(offsets, y - y.mean(), window)
    if quantile is not None:
        floor = 0.02 * np.median(np.abs(y - np.median(y))) + 1e-150
        for _ in range(20):
            errors = y - y.mean() - level[:, None] - slope[:, None] * offsets
            tilt = np.abs(quantile - (errors < 0)) / np.maximum(np.abs(errors), floor)
            level, slope = _levels(offsets, y - y.mean(), window * tilt)
    return grid, level + y.mean()


def slice_quantiles(cloud: Cloud, quantile: float) -> Array:
    centres, (x, y, weight) = cloud.slices[0], cloud.sample
    nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, x)
    members = (nearest == at for at in range(len(centres)))
    return np.array(
        [
            np.quantile(y[own], quantile, weights=weight[own], method="inverted_cdf") if own.any() else np.nan
            for own in members
        ]
    )
