"""The columns of one block. Large sets of indicators stay as codes, so their products are grouped sums."""

from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array, RowIndex
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.products import cross, mixed


class Indicators(NamedTuple):
    """Columns `start` to `start + size`. A row's code is its column among them, or `size` for none."""

    start: int
    size: int
    codes: Array

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    def sums(self, values: Array | None) -> Array:
        return np.bincount(self.codes, values, self.size + 1)[:-1]

    def pick(self, table: Array) -> Array:
        """For each row, the entry of `table` (... × all columns) at its column."""
        own = np.zeros((*table.shape[:-1], self.size + 1))
        own[..., :-1] = table[..., self.span]
        return own.take(self.codes, axis=-1)


class Matrix:
    """Columns × rows: each variable is one contiguous row of `dense`.

    With `indicators`, `places` says which columns `dense` holds, and the indicators take the value of
    the first one, which is the constant times any weight.
    """

    __slots__ = ("dense", "indicators", "places")

    def __init__(self, dense: Array, indicators: tuple[Indicators, ...] = (), places: RowIndex = slice(None)) -> None:
        self.dense, self.indicators, self.places = dense, indicators, places

    @property
    def width(self) -> int:
        return len(self.dense) + sum(group.size for group in self.indicators)

    def take(self, rows: Array) -> "Matrix":
        indicators = tuple(group._replace(codes=group.codes[rows]) for group in self.indicators)
        return Matrix(self.dense.take(rows, axis=1, mode="wrap"), indicators, self.places)

    def incomplete(self) -> Array:
        """A mask of the rows with a value that is not finite."""
        return np.asarray(~np.isfinite(self.dense).all(axis=0))

    def toarray(self) -> Array:
        if not self.indicators:
            return self.dense
        full = np.zeros((self.width, self.dense.shape[1]))
        full[self.places] = self.dense
        for group in self.indicators:
            rows = np.flatnonzero(group.codes < group.size)
            full[group.start + group.codes[rows], rows] = self.dense[0, rows]
        return full

    def combine(self, weights: Array) -> Array:
        """`weights @ columns`, for one combination (width) or several (count × width)."""
        result = mixed(weights[..., self.places], self.dense)
        for group in self.indicators:
            picked = group.pick(weights)
            picked *= self.dense[0]
            result += picked
        return result

    def dot(self, values: Array) -> Array:
        """`columns @ values`, for one value per row."""
        result = np.empty(self.width)
        result[self.places] = self.dense.dot(values)
        for group in self.indicators:
            result[group.span] = group.sums(values * self.dense[0])
        return result

    def gram(self, scale: Array | None = None) -> Array:
        """Cross-products of the columns, each row multiplied by `scale`."""
        dense = self.dense if scale is None else self.dense * scale
        if not self.indicators:
            return cross(dense)
        gram = np.zeros((self.width, self.width))
        gram[np.ix_(self.places, self.places)] = cross(dense)  # type: ignore[arg-type]
        products = dense * (dense[0] if scale is None else self.dense[0] * scale)
        for number, group in enumerate(self.indicators):
            sums = np.array([group.sums(row) for row in products])
            gram[self.places, group.span], gram[group.span, self.places] = sums, sums.T
            np.fill_diagonal(gram[group.span, group.span], sums[0])
            for other in self.indicators[:number]:
                shape = (group.size + 1, other.size + 1)
                pairs = np.bincount(group.codes * shape[1] + other.codes, products[0], shape[0] * shape[1])
                gram[group.span, other.span] = pairs.reshape(shape)[:-1, :-1]
                gram[other.span, group.span] = gram[group.span, other.span].T
        return gram

    def quadratic(self, form: Array) -> Array:
        """x'Ax for each row x, with A the symmetric `form`."""
        part = form[self.places]
        half = mixed(part[:, self.places], self.dense)
        for group in self.indicators:
            half += group.pick(part) * (2 * self.dense[0])
        result: Array = np.einsum("ij,ij->j", half, self.dense)
        for group in self.indicators:
            for other in self.indicators:
                table = np.pad(form[group.span, other.span], (0, 1))
                result += table[group.codes, other.codes] * self.dense[0] ** 2
        return result

    def grouped(self, codes: Array, size: int, scale: Array) -> tuple[Grouped, ...]:
        """Sums by group of each column times `scale`, to be merged and then passed to `Matrix.ungroup`."""
        parts = [Grouped(codes, self.dense, size, scale, counted=True)]
        for group in self.indicators:
            cells = group.size + 1
            parts.append(Grouped(codes * cells + group.codes, self.dense[:1], size * cells, scale))
        return tuple(parts)

    def ungroup(self, parts: tuple[Grouped, ...]) -> tuple[Array, Array]:
        """Rows per group, and sums as columns × groups, given a matrix with the same layout."""
        counts, dense = parts[0].sums[0], parts[0].sums[1:]
        if not self.indicators:
            return counts, dense
        sums = np.empty((self.width, len(counts)))
        sums[self.places] = dense
        for group, part in zip(self.indicators, parts[1:], strict=True):
            sums[group.span] = part.sums.reshape(len(counts), -1)[:, :-1].T
        return counts, sums

    def merge(self, other: "Matrix") -> "Matrix":
        """As part of a summary, an emptied matrix stands for the layout, which all blocks share."""
        return self
