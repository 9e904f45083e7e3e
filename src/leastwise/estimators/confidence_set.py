"""The values of one coefficient that a test does not reject."""

import math
from dataclasses import dataclass

from leastwise.document.parts import Displayed, Line, Part


@dataclass(frozen=True, repr=False)
class ConfidenceSet(Displayed):
    """A union of closed intervals, which may be unbounded or empty. `test` names the test that was inverted."""

    intervals: tuple[tuple[float, float], ...]
    level: float
    test: str = "Anderson-Rubin"

    def __contains__(self, value: float) -> bool:
        return any(low <= value <= high for low, high in self.intervals)

    @property
    def bounded(self) -> bool:
        return all(math.isfinite(end) for interval in self.intervals for end in interval)

    def _parts(self) -> list[Part]:
        pieces = [
            f"{'(' if low == -math.inf else '['}{low:.4g}, {high:.4g}{')' if high == math.inf else ']'}"
            for low, high in self.intervals
        ]
        return [Line(" or ".join(pieces) or "empty (the instruments contradict each other)")]
