"""Where the fitted rows lie: the range of each number and the share of each level, to set new rows against."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.accumulators import Range
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.columns import label_text
from leastwise.design.design import Design
from leastwise.design.evaluate import evaluate
from leastwise.design.transforms import width
from leastwise.document.formatting import number
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import counted
from leastwise.formula.arithmetic import CALENDAR_FUNCTIONS
from leastwise.formula.expressions import Call, Expression, Name, Operation, children, render, walk
from leastwise.formula.terms import Variable

# A value is far outside if it passes an end of the fitted range by this share of the range.
FAR = 0.5
_BOUNDED = {"sin", "cos", "fourier", "missing", *CALENDAR_FUNCTIONS} - {"year"}


def _measures(expression: Expression) -> Iterator[Expression]:
    """The columns, on the scale of any log or change that the model takes of them. Cycles and conditions have ends."""
    if isinstance(expression, Name) or (
        isinstance(expression, Call) and expression.function.startswith(("log", "diff", "lag"))
    ):
        yield expression
    elif not (expression.function in _BOUNDED if isinstance(expression, Call) else _is_condition(expression)):
        for child in children(expression):
            yield from _measures(child)


def _is_condition(expression: Expression) -> bool:
    return isinstance(expression, Operation) and expression.operator not in "+-*/^"


class _Found(NamedTuple):
    ranges: Range | None
    counts: dict[Variable, Array]
    dated: Array


def _found(design: Design, measures: list[Expression], rows: Rows) -> _Found:
    block, values = rows.block, np.array([evaluate(one, rows.block, design.learned) for one in measures])
    counts = {v: np.bincount(design.codes(v, block), rows.copies, len(own)) for v, own in design.levels.items()}
    dated = np.array([isinstance(one, Name) and block.chunk.numbers(one.column).dated for one in measures], int)
    return _Found(Range(values) if measures else None, counts, dated)


@dataclass(frozen=True, eq=False)
class FittedRange:
    measures: list[Expression]
    low: Array
    high: Array
    dated: Array
    shares: dict[Variable, Array]

    @classmethod
    def of(cls, sample: Sample) -> "FittedRange":
        design = sample.design
        numbers = (v for term in design.terms if term.role != "instrument" for v in term.term if v not in design.levels)
        found = (one for variable in numbers for one in _measures(variable.expression))
        measures = [
            one for one in dict.fromkeys(found) if not any(width(node) for node in walk(one) if isinstance(node, Call))
        ]
        seen = sample.raw().fold(partial(_found, design, measures))
        low, high = (seen.ranges.low, seen.ranges.high) if seen.ranges else np.empty((2, 0))
        return cls(measures, low, high, seen.dated > 0, {v: own / own.sum() for v, own in seen.counts.items()})

    def far_outside(self, design: Design, block: Block) -> dict[int, tuple[int, Range]]:
        """By measure: how many rows are far outside, and the range of those."""
        found = {}
        for at, (measure, margin) in enumerate(zip(self.measures, FAR * (self.high - self.low), strict=True)):
            values = evaluate(measure, block, design.learned)
            far = values[(values < self.low[at] - margin) | (values > self.high[at] + margin)]
            if len(far := far[np.isfinite(far)]):
                found[at] = len(far), Range(far)
        return found

    def sentence(self, at: int, count: int, found: Range) -> str:
        farthest = found.high if found.high - self.high[at] > self.low[at] - found.low else found.low
        shown = (
            label_text(float(v), True) if self.dated[at] else number(v, 6)
            for v in (farthest, self.low[at], self.high[at])
        )
        value, low, high = (text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text for text in shown)
        return (
            f"{render(self.measures[at])} is far outside the fitted data in {counted(count, 'row')}: it reaches "
            f"{value}, where the fit saw {low} to {high}. Check for a mistake, since such a prediction rests on the "
            "formula alone."
        )
