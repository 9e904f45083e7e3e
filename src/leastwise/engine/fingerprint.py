"""Noticing that a later pass read other rows than the first."""

from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.errors import DataChanged


class Checksum(NamedTuple):
    """A weighted sum of each column, and the `sizes` of the blocks' sums, to which its rounding is relative."""

    sums: Array
    sizes: Array

    @classmethod
    def of(cls, sums: Array) -> "Checksum":
        return cls(sums, np.abs(sums))


class Fingerprint:
    """Remembers the checksum of the first pass. Samples on the same raw rows share one."""

    def __init__(self) -> None:
        self._first: Checksum | None = None

    def verify(self, found: Checksum) -> None:
        if self._first is None:
            self._first = found
        elif (np.abs(found.sums - self._first.sums) > 1e-11 * (found.sizes + self._first.sizes)).any():
            raise DataChanged
