"""How far outcomes fall from their predictions: a model of the errors' size, and the quantiles of what is left.

The log of the size is a sum of broken lines in a few features, each on the scale of its normal scores. They are chosen
one by one, and fitted to the roots of the errors' sizes by quasi-likelihood. The errors over their size are then read
as conformal scores (Lei and others 2018), so neither a normal shape nor the right model of the size is assumed.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.vcov.distributions import normal_quantile, normal_scores, normal_share, t_quantile

KNOTS, BENDS, QUANTILES = np.linspace(-3.5, 3.5, 15), (-1.0, 0.0, 1.0), np.linspace(-4.5, 4.5, 73)
MOST_LINES, FEWEST_ROWS_BEHIND = 10, 8
# The shape of the errors may differ between up to this many bands of the prediction, of this many rows each.
MOST_BANDS, BAND_ROWS = 5, 800


class Line(NamedTuple):
    """A broken line in one feature, which is flat beyond the data."""

    feature: int
    knots: Array
    values: Array


def _candidates(features: Array) -> tuple[list[Line], Array]:
    """The lines that enough rows bear on, and their values on the rows, centred and of length 1."""
    lines, columns, count = [], [], features.shape[1]
    places = np.minimum(normal_share(KNOTS) * count, count - 1).astype(np.intp)
    for feature, (values, ordered) in enumerate(zip(features, np.sort(features), strict=True)):
        knots = np.unique(ordered[places])
        # Values that differ only by rounding are one.
        tolerance = 1e-9 * np.abs(knots).max()
        if len(knots := knots[np.diff(knots, prepend=-np.inf) > tolerance]) < 2:
            continue
        ranks = np.searchsorted(ordered, knots - tolerance) + np.searchsorted(ordered, knots + tolerance, "right")
        scores = normal_scores((ranks + 1) / (2 * count + 2))
        own = np.interp(values, knots, scores)
        bends = [scores[np.abs(scores - bend).argmin()] for bend in BENDS]
        for bend in (scores[0], *dict.fromkeys(bend for bend in bends if scores[0] < bend < scores[-1])):
            lines.append(Line(feature, knots, np.abs(scores - bend)))
            columns.append(np.abs(own - bend))
    table = np.array(columns).reshape(-1, count)
    means = table.mean(axis=1)
    table -= means[:, None]
    squares = np.square(table)
    lengths = np.sqrt(squares.sum(axis=1))
    kept = np.flatnonzero(lengths**4 >= FEWEST_ROWS_BEHIND * np.vecdot(squares, squares))
    scaled = [lines[at]._replace(values=(lines[at].values - means[at]) / lengths[at]) for at in kept]
    return scaled, table[kept] / lengths[kept, None]


def _fitted(basis: Array, sizes: Array, logs: Array) -> Array:
    """The log of the mean of `sizes`, in the span of an orthonormal `basis`, from a start in it."""
    for _ in range(50):
        step = basis @ (sizes * np.exp(-logs) - 1) @ basis
        logs = logs + step / max(largest := np.abs(step).max(), 1.0)
        if largest < 1e-3:
            break
    return logs


def _size_model(features: Array, errors: Array) -> tuple[list[Line], float, Array]:
    """The lines and the constant of the log size, and each row's size as the other rows predict it."""
    sizes = np.sqrt(np.abs(errors))
    sizes += 0.02 * sizes.mean()
    lines, table = _candidates(features)
    basis, logs = np.full((1, len(sizes)), len(sizes) ** -0.5), np.full(len(sizes), np.log(sizes.mean()))
    chosen, room = list[int](), np.ones(len(lines))
    while len(chosen) < min(MOST_LINES, len(lines)):
        left = sizes * np.exp(-logs) - 1
        gains = np.where(room > 1e-3, np.square(table @ left) / np.maximum(room, 1e-3), 0.0)
        # The prediction comes first among the features, and rounding must not put one that equals it ahead.
        best = int(np.argmax(gains >= gains.max() * (1 - 1e-6)))
        if not gains[best] > (2 * np.log(len(lines)) + 2) * left.var():
            break
        chosen.append(best)
        new = table[best] - basis @ table[best] @ basis
        basis = np.vstack([basis, new / np.linalg.norm(new)])
        room -= np.square(table @ basis[-1])
        logs = _fitted(basis, sizes, logs)
    slopes = np.linalg.lstsq(table[chosen].T, 2 * (logs - logs.mean()))[0]
    leverage = np.minimum(np.square(basis[1:]).sum(axis=0), 0.5)
    left_out = logs - np.minimum(leverage / (1 - leverage) * (sizes * np.exp(-logs) - 1), 1.0)
    found = [lines[at]._replace(values=lines[at].values * slope) for at, slope in zip(chosen, slopes, strict=True)]
    return found, 2 * float(logs.mean()), np.exp(2 * left_out)


def _quantiles(scores: Array) -> Array:
    """At `QUANTILES`. The i-th of n values stands at i/(n + 1), and the tails beyond them go on as t's do."""
    ordered, count = np.sort(scores), len(scores)
    own, middle = normal_scores(np.arange(1, count + 1) / (count + 1)), np.median(ordered)
    found, df = np.interp(QUANTILES, own, ordered), max(count - 1, 1)
    stretch = t_quantile(normal_share(-np.abs(QUANTILES)), df) / t_quantile(1 / max(count + 1, 3), df)
    return np.asarray(middle + (found - middle) * np.maximum(stretch, 1.0))


@dataclass(frozen=True, eq=False)
class Spread:
    """Features are features × rows, and the first is the prediction. `quantiles` has a row for each of its `bands`."""

    lines: list[Line]
    constant: float
    bands: Array
    quantiles: Array

    @classmethod
    def of(cls, features: Array, errors: Array) -> "Spread":
        """From errors that are held out, or adjusted to be like such."""
        if not errors.any():
            return cls([], 0.0, np.zeros(1), np.zeros((1, len(QUANTILES))))
        lines, constant, sizes = _size_model(features, errors)
        predictions, count = features[0], min(max(len(errors) // BAND_ROWS, 1), MOST_BANDS)
        edges = np.quantile(predictions, np.arange(1, count) / count) + 1e-9 * np.abs(predictions).max()
        numbers = np.searchsorted(edges, predictions)
        bands = [own for band in range(count) if (own := numbers == band).sum() >= min(BAND_ROWS / 2, len(errors))]
        centres = np.array([np.median(predictions[own]) for own in bands])
        return cls(lines, constant, centres, np.array([_quantiles((errors / sizes)[own]) for own in bands]))

    def size(self, features: Array) -> Array:
        logs = sum(np.interp(features[line.feature], line.knots, line.values) for line in self.lines)
        return np.asarray(np.exp(self.constant + logs + np.zeros(features.shape[1])))

    def quantile(self, predictions: Array, scores: Array | float) -> Array:
        """Of the errors over their size, at these standard normal scores."""
        place, bands = np.interp(predictions, self.bands, np.arange(len(self.bands))), enumerate(self.quantiles)
        return np.asarray(
            sum(np.maximum(1 - np.abs(place - at), 0) * np.interp(scores, QUANTILES, own) for at, own in bands)
        )

    def limits(self, features: Array, level: float) -> Array:
        """The errors' lower and upper limit in each row, with equal tails."""
        score = normal_quantile((1 + level) / 2)
        return np.asarray(self.size(features) * [self.quantile(features[0], side * score) for side in (-1, 1)])
