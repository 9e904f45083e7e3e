"""Columns used by their labels: as categories, lagged or not, and in comparisons with text."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block, Chunk
from leastwise.blocks.columns import Coded, Numbers, label_text
from leastwise.errors import LeastwiseError
from leastwise.formula.expressions import Call, Constant, Expression, Name, Operation, render, walk
from leastwise.io.text.cells import tidy
from leastwise.io.text.dates import DAY, Dates
from leastwise.io.text.numbers import Plain
from leastwise.io.text.periods import Periods

LOGIC: dict[str, Any] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
    "!": np.logical_not,
}


def label_column(expression: Expression) -> str | None:
    """The column whose own cells an expression gives, from the same row or another."""
    while isinstance(expression, Call) and expression.function == "lag":
        expression = expression.argument
    return expression.column if isinstance(expression, Name) else None


def _picked(expression: Expression, by_row: Array, block: Block, missing: float) -> Array:
    """For the rows of a block, the entries of `by_row` after the expression's lags."""
    if not isinstance(expression, Call):
        return np.asarray(by_row[block.rows])
    earlier = block.chunk.earlier(expression.option("steps", 1))[block.rows]
    return np.where(
        earlier >= 0, _picked(expression.argument, by_row, Block(block.chunk, earlier.clip(min=0)), missing), missing
    )


def labels_in(expression: Expression, block: Block) -> Coded:
    """For an expression that has a `label_column`."""
    column = block.chunk.coded(str(label_column(expression)))
    return replace(column, codes=_picked(expression, column.codes, block, -1))


def label_comparison(expression: Expression) -> tuple[Expression, str] | None:
    """The column and the label, if this compares the two. An identifier too long for a float is a label too."""
    if not isinstance(expression, Operation) or expression.operator not in LOGIC or expression.operator in "&|!":
        return None
    for column, constant in (expression.operands, expression.operands[::-1]):
        value = constant.value if isinstance(constant, Constant) else None
        is_label = isinstance(value, str) or (isinstance(value, int) and expression.operator in ("==", "!="))
        if is_label and label_column(column):
            return column, tidy([str(value)])[0]
    return None


def compared_labels(expression: Expression) -> Iterator[tuple[str, str]]:
    """Each column that is compared with a label anywhere in the expression, and that label."""
    for column, label in filter(None, map(label_comparison, walk(expression))):
        yield str(label_column(column)), label


def day_of(label: str) -> float | None:
    moment = Dates("iso").value(label) or Periods().value(label)
    return None if moment is None else moment.wall / DAY


def known_labels(chunk: Chunk, name: str) -> list[str]:
    column = chunk.columns[name]
    named = column.value_labels if isinstance(column, Numbers) else None
    return [*map(label_text, chunk.coded(name).labels.tolist()), *(named or {}).values()]


def compared_with_label(operation: Operation, block: Block) -> Array | None:
    """Comparisons such as region == "west", or day >= "2020-03-01"."""
    if (found := label_comparison(operation)) is None:
        return None
    column, label = found
    by_row = block.chunk.derived(operation, lambda: _compared(operation, column, label, block.chunk))
    return np.where((own := _picked(column, by_row, block, -1)) < 0, np.nan, own)


def _compared(operation: Operation, side: Expression, label: str, chunk: Chunk) -> Array:
    """For each row 1 or 0, or -1 where it is missing."""
    name, by_equality = str(label_column(side)), operation.operator in ("==", "!=")
    column, compare = chunk.columns[name], LOGIC[operation.operator]
    if (number := _number_for(label, column, by_equality)) is not None:
        values = chunk.numbers(name).on_wall_clock()[:]
        if column.dated:
            # Days in floating point carry rounding that depends on the unit in which they were stored.
            values, number = np.round(values * 86_400_000), round(number * 86_400_000)
        sides = (values, number) if operation.operands[0] is side else (number, values)
        return np.where(np.isnan(values), -1, compare(*sides)).astype(np.int8)
    if isinstance(column, Numbers) and Block.whole(chunk).missing(name).all():
        return np.full(chunk.length, -1, np.int8)
    is_spelled = isinstance(column, Coded) or column.spelling is not None or column.value_labels
    if by_equality and (is_spelled or Plain().value(label) is not None):
        coded = chunk.coded(name)
        labels = coded.labels if coded.is_text else np.array(list(map(label_text, coded.labels.tolist())), object)
        return np.append(compare(labels, label), -1).astype(np.int8).take(coded.codes)
    if isinstance(column, Coded) and column.refusal and day_of(label) is not None:
        raise LeastwiseError(column.refusal())
    raise LeastwiseError(
        f"In {render(operation)}, text can be compared only by == or != with a text column, "
        'or with a column of dates if it is written as "2024-03-31".'
    )


def _number_for(label: str, column: Coded | Numbers, by_equality: bool) -> float | None:
    """The date or the code that a label stands for, where the comparison should use that."""
    if column.dated and (day := day_of(label)) is not None:
        return day
    if isinstance(column, Numbers):
        return next((code for code, text in (column.value_labels or {}).items() if text == label), None)
    if by_equality or column.numbers is None:
        return None
    return next(iter(column.numbers[column.labels == label].tolist()), None)
