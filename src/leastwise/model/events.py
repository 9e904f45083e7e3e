"""An outcome of two labels, as the event that it is the second."""

from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.levels import GroupIndex, index_groups
from leastwise.blocks.sources import Source
from leastwise.design.selection import outside
from leastwise.errors import LeastwiseError, listing
from leastwise.formula.expressions import Call, Constant, Expression, Name, Operation, quote
from leastwise.formula.terms import Formula, Variable


def _counts(key: GroupIndex, where: Expression | None, block: Block) -> Array:
    codes = key.codes(block)
    return np.bincount(codes[(codes >= 0) & (True if where is None else ~outside(where, block))], minlength=key.size)


def with_event(formula: Formula, source: Source, where: Expression | None) -> Formula:
    """The labels are in the order that they would have as a regressor, so "yes" comes after "no"."""
    outcome = formula.outcome.expression
    if not isinstance(outcome, Name) or outcome.column not in source.text_columns:
        return formula
    key = index_groups(source, [(outcome.column,)])[outcome.column,]
    counts = source.fold(partial(_counts, key, where))
    present = np.flatnonzero(np.zeros(0) if counts is None else counts)
    labels = key.group_names(present[key.sort_order(present)])
    if len(labels) != 2:
        event = f" Name the event, as in I({quote(outcome.column)} == {labels[-1]!r})." if len(labels) > 2 else ""
        raise LeastwiseError(
            f"A binary outcome has two labels, but {outcome.column} has {len(labels):,}: {listing(labels)}.{event}"
        )
    return replace(formula, outcome=Variable.of(Call("I", Operation("==", (outcome, Constant(labels[1]))))))
