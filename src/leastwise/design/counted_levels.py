"""Choices among a category's levels that follow from how many rows each has."""

from dataclasses import replace

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import Levels
from leastwise.formula.expressions import Call
from leastwise.formula.terms import Variable

OTHER, ABSENT, MOST_COMMON = "(other)", "(missing)", "most_common"


def option_of(variable: Variable, name: str) -> object:
    return variable.expression.option(name) if isinstance(variable.expression, Call) else None


def needs_counts(variable: Variable, levels: Levels) -> bool:
    commonest = option_of(variable, "ref") == MOST_COMMON and levels.position(MOST_COMMON) is None
    return commonest or option_of(variable, "min_count") is not None


def by_counts(variable: Variable, levels: Levels, counts: Array) -> Levels:
    """`counts` has the rows that lack a label, and then those of each level."""
    absent, counts = counts[0], counts[1:]
    if option_of(variable, "ref") == MOST_COMMON and levels.position(MOST_COMMON) is None and len(counts):
        order = np.argsort(np.arange(len(counts)) != counts.argmax(), kind="stable")
        levels, counts = levels.take(order), counts[order]
    if isinstance(least := option_of(variable, "min_count"), int) and (counts < least).any():
        levels = replace(levels.take(np.flatnonzero(counts >= least)).with_level(OTHER), rest=OTHER)
    return replace(levels.with_level(ABSENT), absent=ABSENT) if absent else levels
