"""Block summaries for `describe`. A value that is not finite is missing."""

from collections import Counter

import numpy as np

from leastwise.blocks.accumulators import RunningVariance
from leastwise.blocks.arrays import Array
from leastwise.blocks.columns import Coded, label_text
from leastwise.blocks.products import cross

MAX_LEVELS = 1000


def _mean(sums: Array, counts: Array) -> Array:
    return np.asarray(sums / np.maximum(counts, 1))


def by_group(values: Array, codes: Array, size: int) -> RunningVariance:
    """Variables × groups, for `values` as variables × rows. A negative code is in no group."""
    cells = np.empty((3, len(values), size))
    for at, row in enumerate(values):
        usable = np.isfinite(row) & (codes >= 0)
        row, groups = row[usable], codes[usable]
        count = np.bincount(groups, minlength=size)
        mean = _mean(np.bincount(groups, row, size), count)
        cells[:, at] = count, mean, np.bincount(groups, np.square(row - mean[groups]), size)
    return RunningVariance(*cells)


def mean_error_and_sd(found: RunningVariance) -> tuple[Array, Array, Array]:
    """The mean, its standard error and the standard deviation; NaN where there are too few values."""
    sd = np.where(found.count > 1, np.sqrt(_mean(found.squares, found.count - 1)), np.nan)
    return np.where(found.count > 0, found.mean, np.nan), sd / np.sqrt(np.maximum(found.count, 1)), sd


class Pairs:
    """For variables i and j, on the rows that have both: `own[i, j]` describes i, and `products` both."""

    def __init__(self, values: Array) -> None:
        present, size = np.isfinite(values), len(values)
        complete = bool(present.all())
        values = values if complete else np.where(present, values, np.nan)
        self.low, self.high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        # A constant must be its own mean exactly, or its rounding errors would have correlations.
        shift = np.where(self.low == self.high, self.low, _mean(np.nansum(values, axis=1), present.sum(axis=1)))
        deviations = values - shift[:, None]
        if complete:
            count = np.full((size, size), float(values.shape[1]))
            sums, squares = (np.tile(part.sum(axis=1)[:, None], size) for part in (deviations, deviations**2))
        else:
            deviations[~present], marks = 0.0, present.astype(float)
            count, sums, squares = cross(marks), cross(deviations, marks), cross(deviations**2, marks)
        offset = _mean(sums, count)
        self.own = RunningVariance(count, shift[:, None] + offset, np.maximum(squares - sums * offset, 0.0))
        self.products = cross(deviations) - sums * offset.T

    def merge(self, other: "Pairs") -> "Pairs":
        gap, count = other.own.mean - self.own.mean, self.own.count
        self.products += other.products + gap * _mean(count * other.own.count, count + other.own.count) * gap.T
        self.low, self.high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        self.own = self.own.merge(other.own)
        return self

    def matrices(self) -> tuple[Array, Array]:
        """Covariances and correlations."""
        count, lengths = self.own.count, np.sqrt(self.own.squares)
        scale = np.where((count > 1) & (lengths * lengths.T > 0), lengths * lengths.T, np.nan)
        return np.where(count > 1, _mean(self.products, count - 1), np.nan), np.clip(self.products / scale, -1, 1)


class LabelCounts:
    """Rows by label. `counts` is None beyond `MAX_LEVELS`, so that a column of names takes no memory."""

    def __init__(self, column: Coded) -> None:
        codes, counts = np.unique(column.codes[column.codes >= 0], return_counts=True)
        self.present = int(counts.sum())
        self.counts: Counter[str] | None = None
        if len(codes) <= MAX_LEVELS:
            labels = (label_text(label, column.dated) for label in column.labels[codes].tolist())
            self.counts = Counter(dict(zip(labels, counts.tolist(), strict=True)))

    def merge(self, other: "LabelCounts") -> "LabelCounts":
        self.present += other.present
        joined = None if self.counts is None or other.counts is None else self.counts + other.counts
        self.counts = joined if joined is not None and len(joined) <= MAX_LEVELS else None
        return self
