"""What each method gives: averages of the treated rows' effects, with what their standard errors need."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.rows import Rows
from leastwise.vcov.cluster_parts import ClusterParts


@dataclass(frozen=True, eq=False)
class Targets:
    """The event times from `first` to `last`: averaged into one estimate if `pooled`, or else one estimate each."""

    first: int
    last: int
    pooled: bool = False

    def __len__(self) -> int:
        return 1 if self.pooled else self.last + 1 - self.first

    def of(self, events: Array) -> Array:
        """The estimate that each event time enters, or -1."""
        return np.where((events >= self.first) & (events <= self.last), 0 if self.pooled else events - self.first, -1)


class Averages(NamedTuple):
    """`sizes` are the treated weight behind each estimate; one of size zero is none.

    `parts` is None where the clusters cut through the units, and `row_weights` then give the weight of each
    row's outcome, as estimates × rows.
    """

    estimates: Array
    sizes: Array
    parts: ClusterParts | None
    row_weights: Callable[[Rows], Array] | None


def nonzero(sizes: Array) -> Array:
    """A column to divide by."""
    return np.where(sizes > 0, sizes, 1.0)[:, None]
