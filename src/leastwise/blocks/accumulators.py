"""What a pass gathers from each block, and how the summaries of two runs of rows become one."""

from dataclasses import dataclass
from functools import singledispatch
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from leastwise.blocks.arrays import Array


class Accumulator(Protocol):
    """Made from one block. `merge` takes in the rows that follow, and may change this one in place."""

    def merge(self, other: Self, /) -> Self: ...


# Numbers and arrays add, and lists are chained. Records (named tuples) and dicts merge entry by entry,
# which is how several summaries share one pass.
Summary: TypeAlias = Accumulator | float | Array | list[Any] | tuple[Any, ...] | dict[Any, Any]
S = TypeVar("S", bound=Summary)


def merge(left: S | None, right: S | None) -> Any:
    """The summary of both runs, where None stands for no rows. `left` may be changed."""
    if left is None or right is None:
        return right if left is None else left
    return _merge(left, right)


@singledispatch
def _merge(left: Any, right: Any) -> Any:
    return left.merge(right)


@_merge.register(int | float | np.number | np.ndarray)
def _add(left: Any, right: Any) -> Any:
    return left + right


@_merge.register(list)
def _chain(left: list[Any], right: list[Any]) -> list[Any]:
    left.extend(right)
    return left


@_merge.register(tuple)
def _by_position(left: Any, right: Any) -> Any:
    parts = map(merge, left, right)
    return tuple(parts) if type(left) is tuple else left._make(parts)


@_merge.register(dict)
def _by_key(left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
    for key, value in right.items():
        left[key] = merge(left.get(key), value)
    return left


class Range:
    """The lowest and highest value along the last axis."""

    def __init__(self, values: Array) -> None:
        self.low, self.high = values.min(axis=-1), values.max(axis=-1)

    def merge(self, other: "Range") -> "Range":
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return self


@dataclass
class RunningVariance:
    """Weighted counts, means and sums of squared deviations, as numbers or as arrays of any one shape.

    Merging follows Chan, Golub and LeVeque, so a large mean costs no digits.
    """

    count: Any
    mean: Any
    squares: Any

    @classmethod
    def of(cls, values: Array, weights: Array | None = None) -> "RunningVariance":
        """Along the last axis."""
        count = float(values.shape[-1] if weights is None else weights.sum())
        mean = (np.einsum("...j->...", values) if weights is None else values @ weights) / count
        deviations = values - mean[..., None]
        return cls(count, mean, np.vecdot(deviations, deviations if weights is None else deviations * weights))

    def merge(self, other: "RunningVariance") -> "RunningVariance":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.where(count > 0, count, 1.0)
        return RunningVariance(
            count, self.mean + gap * share, self.squares + other.squares + gap * (self.count * share) * gap
        )

    def without(self, part: "RunningVariance") -> "RunningVariance":
        """Of the values that are not in `part`."""
        return self.merge(RunningVariance(-part.count, part.mean, -part.squares))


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
