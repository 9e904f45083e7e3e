"""What a block reports, and how two reports become one."""

from copy import copy
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array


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

    def without(self, part: "Spread") -> "Spread":
        """The spread of the values that are not in `part`."""
        opposite = copy(part)
        opposite.count, opposite.squares = -part.count, -part.squares
        return copy(self).merge(opposite)


def distinct(values: Array) -> Array:
    """The distinct values, none of them NaN, in order. `np.unique` hashes, which is far slower for many numbers."""
    if (values[1:] > values[:-1]).all():
        return values
    if values.dtype.kind == "i" and int(values.max()) - (low := int(values.min())) < 8 * len(values):
        present = np.zeros(int(values.max()) + 1 - low, bool)
        present[values.astype(np.intp, copy=False) - low] = True
        return (present.nonzero()[0] + low).astype(values.dtype)
    ordered = np.sort(values)
    return np.asarray(ordered[np.append(True, ordered[1:] != ordered[:-1])])


class Distinct:
    """The sorted distinct values."""

    def __init__(self, values: Array) -> None:
        self._parts = [distinct(values)]

    def merge(self, other: "Distinct") -> "Distinct":
        self._parts += other._parts
        if sum(map(len, self._parts[1:])) > 4 * len(self._parts[0]) + 2_000_000:
            self._parts = [self.values]
        return self

    @property
    def values(self) -> Array:
        return self._parts[0] if len(self._parts) == 1 else distinct(np.concatenate(self._parts))
