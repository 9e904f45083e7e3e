"""Summaries by group. `values` are variables × rows, and `codes` number each row's group from zero.

Long blocks are summed by sparse products, which scale and add in one step and, unlike `bincount` and `reduceat`,
release the interpreter lock throughout.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array, RowIndex
from leastwise.blocks.products import cross, cross_each

LONG_BLOCK = 30_000
_PREVIEW = 256


def _run_starts(codes: Array) -> Array | None:
    """Where each run of equal codes begins, if the block is long and its runs are too, as in a sorted panel."""
    if (
        not LONG_BLOCK <= len(codes) < 2**31
        or 3 * np.count_nonzero(codes[1:_PREVIEW] != codes[: _PREVIEW - 1]) > _PREVIEW
    ):
        return None
    changes = np.empty(len(codes), bool)
    changes[0] = True
    np.not_equal(codes[1:], codes[:-1], out=changes[1:])
    return changes.nonzero()[0]


@lru_cache(maxsize=2)
def _constants(bits: int) -> tuple[Array, Array]:
    return np.arange(1 << bits, dtype=np.int32), np.ones(1 << bits)


def _products(members: Any, values: Array, counts: Array | None) -> Array:
    """`members` (groups × rows) times each variable, under any `counts`."""
    return np.array([*([counts] if counts is not None else []), *(members @ row for row in values)], np.float64)


def _even_sums(lengths: Array, values: Array, counted: bool) -> Array:
    """For a balanced panel, whose runs are the rows of a matrix, but for the two that the block's ends cut."""
    sums, last = np.empty((counted + len(values), len(lengths))), values.shape[1] - lengths[-1]
    sums[:counted] = lengths
    inner = values[:, lengths[0] : last].reshape(len(values), len(lengths) - 2, lengths[1])
    np.matmul(inner, np.ones(lengths[1]), out=sums[counted:, 1:-1])
    sums[counted:, 0], sums[counted:, -1] = values[:, : lengths[0]].sum(axis=1), values[:, last:].sum(axis=1)
    return sums


def _run_sums(starts: Array, values: Array, scale: Array | None, counted: bool) -> Array:
    count = values.shape[1]
    (steps, ones), bounds = _constants(count.bit_length()), np.append(starts, count).astype(np.int32)
    lengths = bounds[1:] - bounds[:-1]
    if len(lengths) > 2 and not np.ptp(lengths[1:-1]):
        return _even_sums(lengths, values if scale is None else values * scale, counted)
    from scipy.sparse import csr_array

    members = csr_array((ones[:count] if scale is None else scale, steps[:count], bounds), (len(starts), count))
    return _products(members, values, lengths if counted else None)


def _code_sums(codes: Array, span: int, values: Array, scale: Array | None, counted: bool) -> Array:
    count, counts = len(codes), np.bincount(codes, None, span) if counted else None
    if not LONG_BLOCK <= count < 2**31 or len(values) < 2:
        sums = [np.bincount(codes, row, span) for row in (values if scale is None else values * scale)]
        return np.array([counts, *sums] if counted else sums, np.float64)
    from scipy.sparse import csc_array

    steps, ones = _constants(count.bit_length())
    entries = ones[:count] if scale is None else scale, codes.astype(np.int32), steps[: count + 1]
    return _products(csc_array(entries, (span, count)), values, counts)


class Grouped:
    """Sums by group of `values` times `scale`; if `counted`, after a first row that counts the group's rows.

    The cost follows the block, not the number of groups: only the span of codes that it touches is summed.
    """

    def __init__(
        self, codes: Array, values: Array, size: int, scale: Array | None = None, *, counted: bool = False
    ) -> None:
        if (starts := _run_starts(codes)) is not None:
            codes, values = codes.take(starts), _run_sums(starts, values, scale, counted)
            scale, counted = None, False
        low = int(codes.min())
        span = int(codes.max()) + 1 - low
        self._shape = counted + len(values), size
        # Each piece has the groups that it covers, as a slice or one by one, and a value or row for each variable.
        self._pieces: list[tuple[RowIndex, Any]]
        if span > 4 * len(codes):
            self._pieces = [(codes, [*[1.0] * counted, *(values if scale is None else values * scale)])]
        elif scale is None and not counted and span == len(codes) and (codes[1:] > codes[:-1]).all():
            self._pieces = [(slice(low, low + span), values.copy())]
        else:
            sums = _code_sums(codes - low if low else codes, span, values, scale, counted)
            self._pieces = [(slice(low, low + span), sums)]
        self._held = min(span, 4 * len(codes))

    @property
    def sums(self) -> Array:
        """Variables × groups."""
        whole, (groups, first) = slice(0, self._shape[1]), self._pieces[0]
        complete = isinstance(groups, slice) and groups == whole
        total: Array = first if complete else np.zeros(self._shape)
        for groups, values in self._pieces[complete:]:
            if isinstance(groups, slice):
                total[:, groups] += values
                continue
            for sums, row in zip(total, values, strict=True):
                np.add.at(sums, groups, row)
        self._pieces, self._held = [(whole, total)], self._shape[1]
        return total

    def merge(self, other: "Grouped") -> "Grouped":
        """The blocks of a sorted panel barely overlap, so they are added up only once they outgrow the table."""
        self._pieces += other._pieces
        self._held += other._held
        if self._held > 1.1 * self._shape[1]:
            _ = self.sums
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
