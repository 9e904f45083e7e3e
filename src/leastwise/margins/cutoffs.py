"""Indicators that another variable determines, as the running variable does the treatment in a discontinuity design."""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.accumulators import Range
from leastwise.blocks.arrays import Array
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.margins.jacobian import Jacobian


class Cutoff(NamedTuple):
    """The indicator has the setting `above` wherever the variable in the slot `running` is beyond `at`."""

    running: str
    at: float
    above: int

    def side(self, values: Array) -> Array:
        return np.where(values > self.at, self.above, 1 - self.above)


def _ranges(jacobian: Jacobian, pairs: list[tuple[str, str]], rows: Rows) -> dict[tuple[str, str, int], Range]:
    settings, found = jacobian.settings(rows.block), {}
    for indicator, running in pairs:
        for setting in (0, 1):
            if len(values := settings[running].compress(settings[indicator] == setting)):
                found[indicator, running, setting] = Range(values)
    return found


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits in a gap."""
    if low <= 0 <= high:
        return 0.0
    digits, middle = -math.ceil(math.log10(max(-low, high))), (low + high) / 2
    while not low <= (rounded := round(middle, digits)) <= high:
        digits += 1
    return rounded


def find_cutoffs(rows: Sample, jacobian: Jacobian, two_valued: Mapping[str, bool]) -> dict[str, Cutoff]:
    """By the slot of each indicator that a number it is crossed with determines. That takes a pass, if any is."""
    pairs = [
        (slot, other)
        for slot, focal in jacobian.focals.items()
        for other in focal.partners
        if two_valued[slot] and not two_valued[other] and jacobian.focals[other].levels is None
    ]
    ranges, cutoffs = rows.fold(partial(_ranges, jacobian, pairs)) if pairs else {}, dict[str, Cutoff]()
    for indicator, running in pairs:
        for above in (0, 1):
            lower, upper = (ranges.get((indicator, running, setting)) for setting in (1 - above, above))
            if lower and upper and lower.high < upper.low:
                # A variable that is constant on one side, as a dose is among the untreated, meets the other there.
                constant = [float(side.low) for side in (lower, upper) if side.low == side.high]
                at = constant[0] if constant else roundest(float(lower.high), float(upper.low))
                cutoffs.setdefault(indicator, Cutoff(running, at, above))
    return cutoffs
