"""`impute="indicator"`: a missing number becomes its column's mean, beside an indicator that it was missing."""

from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.sources import Source
from leastwise.design.evaluate import evaluate
from leastwise.design.labels import compared_labels
from leastwise.design.selection import Selection, either
from leastwise.design.transforms import Filled, Transform
from leastwise.formula.expressions import Call, Expression, Name, columns_of
from leastwise.formula.terms import Formula, Variable


def _sums(formula: Formula, selection: Selection, names: list[str], block: Block) -> Array:
    """For each column: the rows that have it, their sum, and the rows that lack it."""
    _, frequencies, unwanted = selection.weigh(block)
    lacking = either(unwanted, *map(block.missing, columns_of(formula.outcome.expression)))
    copies = np.where(False if lacking is None else lacking, 0.0, 1.0 if frequencies is None else frequencies)
    values = np.array([evaluate(Name(name), block, {}) for name in names])
    present = np.isfinite(values)
    return np.array([present @ copies, np.where(present, values, 0.0) @ copies, ~present @ copies])


def with_filled_means(
    formula: Formula, categories: list[Variable], source: Source, selection: Selection
) -> tuple[Formula, dict[Expression, Transform]]:
    """The formula with an indicator for each number that has gaps. Every number gets a mean, for the rows to come."""
    numbers = [
        v.expression for term in formula.terms for v in term if v not in categories and "missing" not in v.functions
    ]
    labelled = {name for expression in numbers for name, _ in compared_labels(expression)}
    read = (name for expression in numbers for name in columns_of(expression))
    names = [name for name in dict.fromkeys(read) if name not in {*labelled, *columns_of(formula.outcome.expression)}]
    if not names or (sums := source.fold(partial(_sums, formula, selection, names))) is None:
        return formula, {}
    means: dict[Expression, Transform] = {
        Name(name): Filled(float(total / max(count, 1))) for name, (count, total, _) in zip(names, sums.T, strict=True)
    }
    marks = ((Variable.of(Call("missing", Name(name))),) for name, gaps in zip(names, sums[2], strict=True) if gaps)
    return replace(formula, terms=tuple(dict.fromkeys([*formula.terms, *marks]))), means
