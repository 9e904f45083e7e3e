"""Summaries by group. `values` are variables × rows, and `codes` number each row's group from zero.

Long blocks are summed by one sparse product. Unlike `bincount` and `reduceat`, that releases the interpreter lock
throughout, and the fewer calls a block makes, the less its thread waits for the others.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from leastwise.data.arrays import Array
from leastwise.data.products import cross, cross_each

LONG_BLOCK = 30_000
_PREVIEW = 256
_ONE = np.ones(1)


def _run_starts(codes: Array) -> Array | None:
    """Where each run of equal codes begins, if the block is long and its runs are too, as in a sorted panel."""
    if len(codes) < LONG_BLOCK or 3 * np.count_nonzero(codes[1:_PREVIEW] != codes[: _PREVIEW - 1]) > _PREVIEW:
        return None
    changes = np.empty(len(codes), bool)
    changes[0] = True
    np.not_equal(codes[1:], codes[:-1], out=changes[1:])
    return changes.nonzero()[0]


@lru_cache(maxsize=2)
def _steps(bits: int) -> Array:
    return np.arange(1 << bits, dtype=np.int32)


def _run_sums(starts: Array, values: Array, scale: Array | None, counted: bool) -> Array:
    from scipy.sparse import csr_array

    width, count = values.shape
    sums = np.empty((counted + width, len(starts)))
    if counted:
        np.subtract(starts[1:], starts[:-1], out=sums[0, :-1])
        sums[0, -1] = count - starts[-1]
    if width:
        bounds = np.full(width * len(starts) + 1, values.size, np.int32)
        np.add(starts, count * np.arange(width)[:, None], out=bounds[:-1].reshape(width, -1), casting="unsafe")
        places = (
            np.zeros(values.size, np.int32) if scale is None else np.tile(_steps(count.bit_length())[:count], width)
        )
        runs = csr_array((values.ravel(), places, bounds), (len(bounds) - 1, 1 if scale is None else count))
        sums[counted:] = (runs @ (_ONE if scale is None else scale)).reshape(width, -1)
    return sums


def _code_sums(codes: Array, span: int, values: Array, scale: Array | None, counted: bool) -> Array:
    sums, count = np.empty((counted + len(values), span)), len(codes)
    if counted:
        sums[0] = np.bincount(codes, None, span)
    if count < LONG_BLOCK or len(values) < 2:
        for total, row in zip(sums[counted:], values if scale is None else values * scale, strict=True):
            total[:] = np.bincount(codes, row, span)
        return sums
    from scipy.sparse import csc_array

    steps = _steps(count.bit_length())[: count + 1]
    members = csc_array((np.ones(count) if scale is None else scale, codes.astype(np.int32), steps), (span, count))
    for total, row in zip(sums[counted:], values, strict=True):
        total[:] = members @ row
    return sums


class Grouped:
    """Sums by group of `values` times `scale`; if `counted`, after a first row that counts the group's rows.

    The cost follows the block, not the number of groups: only the span of codes that it touches is summed.
    """

    def __init__(
        self, codes: Array, values: Array, size: int, scale: Array | None = None, *, counted: bool = False
    ) -> None:
        if values.size < 2**31 and (starts := _run_starts(codes)) is not None:
            codes, values = codes.take(starts), _run_sums(starts, values, scale, counted)
            scale, counted = None, False
        self._size, self._low = size, int(codes.min())
        span = int(codes.max()) + 1 - self._low
        self._scattered: tuple[Array, list[Any]] | None = None
        if span > 4 * len(codes):
            self._sums = np.empty((counted + len(values), 0))
            self._scattered = codes, [*[1.0] * counted, *(values if scale is None else values * scale)]
        elif scale is None and not counted and span == len(codes) and (codes[1:] > codes[:-1]).all():
            self._sums = values.copy()
        else:
            self._sums = _code_sums(codes - self._low if self._low else codes, span, values, scale, counted)

    def _add_to(self, total: Array) -> None:
        if self._scattered is None:
            total[:, self._low : self._low + self._sums.shape[1]] += self._sums
            return
        codes, values = self._scattered
        for sums, row in zip(total, values, strict=True):
            np.add.at(sums, codes, row)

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
    """The matrix of cross-products of `values` within each group, and the `counts` of their rows."""

    def __init__(self, codes: Array, values: Array, size: int) -> None:
        self.counts = np.bincount(codes, minlength=size)
        self._groups = self.counts.nonzero()[0]
        width, counts = len(values), self.counts[self._groups]
        order = sort_order(codes, size) if (codes[1:] < codes[:-1]).any() else None
        starts = np.cumsum(counts) - counts
        self._products = np.empty((len(counts), width, width))
        # Groups of like size are padded with zeros and multiplied as one batch.
        classes = np.ceil(2 * np.log2(counts)) if counts.max() * len(counts) > 1.3 * len(codes) + 500 else 0 * counts
        classes[counts * width**2 > 1_000_000] = -1
        for value in set(classes.tolist()):
            members = (classes == value).nonzero()[0]
            if value >= 0:
                self._products[members] = cross_each(padded(values, starts[members], counts[members], order))
                continue
            for group in members:
                rows = slice(starts[group], starts[group] + counts[group])
                self._products[group] = cross(values[:, rows] if order is None else values.take(order[rows], axis=1))

    @property
    def products(self) -> Array:
        """Groups × variables × variables."""
        if len(self._groups) < len(self.counts):
            total = np.zeros((len(self.counts), *self._products.shape[1:]))
            total[self._groups] = self._products
            self._groups, self._products = np.arange(len(total)), total
        return self._products

    def merge(self, other: "GroupedProducts") -> "GroupedProducts":
        self.products[slice(None) if len(other._groups) == len(self.counts) else other._groups] += other._products
        self.counts += other.counts
        return self


def sort_order(codes: Array, size: int) -> Array:
    """A stable order by code, in linear time: NumPy sorts 8-bit and 16-bit integers by radix."""
    order = np.argsort(codes.astype(np.uint8 if size <= 256 else np.uint16), kind="stable")
    for shift in range(16, (size - 1).bit_length(), 16):
        order = order[np.argsort((codes[order] >> shift).astype(np.uint16), kind="stable")]
    return order


def padded(values: Array, starts: Array, counts: Array, order: Array | None = None) -> Array:
    """Runs of the rows, taken in `order`, as groups × variables × longest run, filled with zeros."""
    steps = np.arange(counts.max())
    places = starts[:, None] + steps
    batch = values.take(places if order is None else order.take(places, mode="clip"), axis=1, mode="clip")
    if counts.min() < len(steps):
        batch.reshape(len(values), -1)[:, (steps >= counts[:, None]).ravel().nonzero()[0]] = 0.0
    return batch.transpose(1, 0, 2)
