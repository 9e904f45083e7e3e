"""What a block reports, and how two reports become one."""

from typing import Any

import numpy as np

from leastwise.data.arrays import Array


def merge(left: Any, right: Any) -> Any:
    """Join the summaries of two runs of rows, possibly changing `left`.

    None is empty. Tuples and dicts merge by entry, lists are chained, numbers and arrays add,
    and any other object has a `merge` method.
    """
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, tuple):
        return tuple(map(merge, left, right))
    if isinstance(left, dict):
        for key, value in right.items():
            left[key] = merge(left.get(key), value)
        return left
    if isinstance(left, list):
        left.extend(right)
        return left
    return left.merge(right) if hasattr(left, "merge") else left + right


class Range:
    """The lowest and highest value along the last axis."""

    def __init__(self, values: Array) -> None:
        self.low, self.high = values.min(axis=-1), values.max(axis=-1)

    def merge(self, other: "Range") -> "Range":
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return self


class Spread:
    """Weighted count, mean and sum of squared deviations of one variable (Chan, Golub and LeVeque)."""

    def __init__(self, values: Array, weights: Array | None = None) -> None:
        self.count = float(len(values) if weights is None else weights.sum())
        self.mean = float((values.sum() if weights is None else values @ weights) / self.count)
        deviations = values - self.mean
        self.squares = float(deviations @ (deviations if weights is None else deviations * weights))

    def merge(self, other: "Spread") -> "Spread":
        count, gap = self.count + other.count, other.mean - self.mean
        self.squares += other.squares + gap * gap * self.count * other.count / count
        self.mean += gap * other.count / count
        self.count = count
        return self


class Distinct:
    """The sorted distinct values."""

    def __init__(self, values: Array) -> None:
        self._parts = [values if (values[1:] > values[:-1]).all() else np.unique(values)]

    def merge(self, other: "Distinct") -> "Distinct":
        self._parts += other._parts
        if sum(map(len, self._parts[1:])) > 4 * len(self._parts[0]) + 2_000_000:
            self._parts = [self.values]
        return self

    @property
    def values(self) -> Array:
        return self._parts[0] if len(self._parts) == 1 else Distinct(np.concatenate(self._parts))._parts[0]


class Grouped:
    """Sums by group of each row of `values` (variables × rows). A row that is None counts.

    The cost follows the block, not the number of groups: only the span of codes that it touches is summed.
    """

    def __init__(self, codes: Array, values: Any, size: int) -> None:
        self._size, self._low = size, int(codes.min())
        span = int(codes.max()) + 1 - self._low
        self._scattered: tuple[Array, Any] | None = None
        self._sums = np.empty((len(values), 0 if span > 4 * len(codes) else span))
        if span > 4 * len(codes):
            self._scattered = codes, values
            return
        if span * 4 <= len(codes) and (codes[1:] >= codes[:-1]).all():
            self._sum_runs(codes, values)
            return
        local = codes - self._low if self._low else codes
        for sums, row in zip(self._sums, values, strict=True):
            sums[:] = np.bincount(local, row, span)

    def _sum_runs(self, codes: Array, values: Any) -> None:
        """For sorted codes, where bincount would wait on one cell again and again."""
        starts = np.flatnonzero(np.append(True, codes[1:] != codes[:-1]))
        places = slice(None) if len(starts) == self._sums.shape[1] else codes[starts] - self._low
        self._sums[:] = 0.0
        for sums, row in zip(self._sums, values, strict=True):
            sums[places] = np.diff(starts, append=len(codes)) if row is None else np.add.reduceat(row, starts)

    def _add_to(self, total: Array) -> None:
        if self._scattered is None:
            total[:, self._low : self._low + self._sums.shape[1]] += self._sums
            return
        codes, values = self._scattered
        for sums, row in zip(total, values, strict=True):
            np.add.at(sums, codes, 1.0 if row is None else row)

    @property
    def sums(self) -> Array:
        """Variables × groups."""
        if self._sums.shape[1] < self._size:
            total = np.zeros((len(self._sums), self._size))
            self._add_to(total)
            self._sums, self._low, self._scattered = total, 0, None
        return self._sums

    def merge(self, other: "Grouped") -> "Grouped":
        other._add_to(self.sums)
        return self


class GroupedProducts:
    """The matrix of cross-products of `values` (variables × rows) within each group."""

    def __init__(self, codes: Array, values: Array, size: int) -> None:
        counts = np.bincount(codes)
        self._size, self._groups = size, np.flatnonzero(counts)
        width, counts = len(values), counts[self._groups]
        if (codes[1:] < codes[:-1]).any():
            values = values.take(sort_order(codes, size), axis=1)
        starts = np.cumsum(counts) - counts
        self._products = np.empty((len(counts), width, width))
        # Groups of like size are padded with zeros and multiplied as one batch.
        classes = np.where(counts * width > 2000, -1, np.ceil(2 * np.log2(counts)))
        for members in (np.flatnonzero(classes == value) for value in np.unique(classes)):
            if classes[members[0]] < 0:
                for group in members:
                    part = values[:, starts[group] : starts[group] + counts[group]]
                    np.matmul(part, part.T, out=self._products[group])
            else:
                batch = padded(values, starts[members], counts[members])
                self._products[members] = batch @ batch.transpose(0, 2, 1)

    @property
    def products(self) -> Array:
        """Groups × variables × variables."""
        if len(self._groups) < self._size:
            total = np.zeros((self._size, *self._products.shape[1:]))
            total[self._groups] = self._products
            self._groups, self._products = np.arange(self._size), total
        return self._products

    def merge(self, other: "GroupedProducts") -> "GroupedProducts":
        self.products[slice(None) if len(other._groups) == self._size else other._groups] += other._products
        return self


def sort_order(codes: Array, size: int) -> Array:
    """A stable order by code, in linear time: NumPy sorts 16-bit integers by radix."""
    order = np.argsort(codes.astype(np.uint16), kind="stable")
    for shift in range(16, (size - 1).bit_length(), 16):
        order = order[np.argsort((codes[order] >> shift).astype(np.uint16), kind="stable")]
    return order


def padded(values: Array, starts: Array, counts: Array) -> Array:
    """Runs of rows as groups × variables × longest run, filled with zeros."""
    steps = np.arange(counts.max())
    batch = values.take(starts[:, None] + steps, axis=1, mode="clip")
    if counts.min() < len(steps):
        batch *= steps < counts[:, None]
    return batch.transpose(1, 0, 2)
