"""Interpret an expression on a block. A missing or undefined value is NaN or infinite."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.calendar import calendar_count
from leastwise.blocks.chunks import Block
from leastwise.blocks.columns import Numbers
from leastwise.design.labels import LOGIC, compared_with_label, label_column
from leastwise.design.transforms import Transform, width
from leastwise.errors import LeastwiseError
from leastwise.formula.arithmetic import CALENDAR_FUNCTIONS
from leastwise.formula.expressions import Call, Constant, Expression, Name, Operation, columns_of, render, walk

Learned = Mapping[Expression, Transform]

_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "log": np.log,
    "log10": np.log10,
    "log2": np.log2,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "asinh": np.arcsinh,
    "sin": np.sin,
    "cos": np.cos,
    "I": np.asarray,
}
_ARITHMETIC: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply}


def evaluate(expression: Expression, block: Block, learned: Learned) -> Array:
    """One float64 per row; for poly and bs, columns × rows. The result may be a view of the user's data."""
    if isinstance(expression, Call) and width(expression):
        return learned[expression](evaluate_single(expression.argument, block, learned))
    return np.asarray(evaluate_single(expression, block, learned))


def evaluate_single(expression: Expression, block: Block, learned: Learned) -> Any:
    """As `evaluate`, where several columns are an error."""
    match expression:
        case Name(column):
            return learned[expression](block.floats(column)) if expression in learned else block.floats(column)
        case Constant(value):
            if isinstance(value, str):
                raise LeastwiseError(f"The text {value!r} can only be compared with a column. Quote names with `...`.")
            return np.float64(value)
        case Operation():
            return _operation(expression, block, learned)
        case Call(function, argument):
            if function == "C" or width(expression):
                raise LeastwiseError(f"{render(expression)} makes several columns, so it cannot be used in arithmetic.")
            if function in ("lag", "diff"):
                return (_lagged if function == "lag" else _change)(
                    argument, block, learned, expression.option("steps", 1)
                )
            if function == "missing":
                return _missing(argument, block, learned).astype(np.float64)
            if function in CALENDAR_FUNCTIONS:
                local = block.viewed(columns_of(argument), Numbers.on_wall_clock)
                return _calendar_part(expression, evaluate_single(argument, local, learned), block)
            values = evaluate_single(argument, block, learned)
            if function not in _FUNCTIONS:
                return learned[expression](values)
            base, values = expression.option("base"), _finite(values) if function == "exp" else values
            return np.log(values) / np.log(base) if base else _FUNCTIONS[function](values)


def _missing(argument: Expression, block: Block, learned: Learned) -> Array:
    if isinstance(argument, Name):
        return block.missing(argument.column)
    return np.asarray(~np.isfinite(evaluate_single(argument, block, learned)))


def _finite(values: Any) -> Any:
    """NaN for infinity, which 1/x or exp(x) would otherwise turn back into a number."""
    return values + 0 * values


def _calendar_part(call: Call, days: Array, block: Block) -> Array:
    """The year, the quarter from 1, the month from 1, or the weekday from 1 for Monday."""
    present = np.abs(days) < 1e9
    if present.any() and not any(block.chunk.numbers(name).dated for name in columns_of(call)):
        raise LeastwiseError(
            f"{render(call)} needs dates, such as 2024-03-31, but {render(call.argument)} is a number."
        )
    days = np.where(present, days, 0.0)
    if call.function == "weekday":
        return np.where(present, (calendar_count(days, "day") + 3) % 7 + 1, np.nan)
    count = calendar_count(days, call.function)
    part = count + 1970 if call.function == "year" else count % (4 if call.function == "quarter" else 12) + 1
    return np.where(present, part, np.nan)


def _lagged(argument: Expression, block: Block, learned: Learned, steps: int) -> Array:
    earlier = block.chunk.earlier(steps)[block.rows]
    return np.where(earlier >= 0, evaluate_single(argument, Block(block.chunk, earlier.clip(min=0)), learned), np.nan)


def _change(argument: Expression, block: Block, learned: Learned, steps: int) -> Array:
    if not any(isinstance(node, Call) and node.function == "diff" for node in walk(argument)):
        return np.asarray(evaluate_single(argument, block, learned) - _lagged(argument, block, learned, steps))
    # Each row is evaluated once, or the work would double with every diff inside.
    earlier = block.chunk.earlier(steps)[block.rows]
    rows, places = np.unique(np.concatenate([block.index, earlier.clip(min=0)]), return_inverse=True)
    now, before = evaluate_single(argument, Block(block.chunk, rows), learned)[places].reshape(2, -1)
    return np.where(earlier >= 0, now - before, np.nan)


def _operation(operation: Operation, block: Block, learned: Learned) -> Any:
    operator = operation.operator
    if operator in LOGIC:
        return _comparison(operation, block, learned)
    values = [evaluate_single(operand, block, learned) for operand in operation.operands]
    if len(values) == 1:
        return -values[0]
    if operator == "/":
        return values[0] / _finite(values[1])
    if operator != "^":
        return _ARITHMETIC[operator](*values)
    base, exponent = values
    if np.ndim(exponent) == 0 and exponent > 0:
        return base * base if exponent == 2 else base * base * base if exponent == 3 else base**exponent
    # NaN^0 and 1^NaN are 1, which would hide a missing value.
    return np.where(np.isfinite(base) & np.isfinite(exponent), base**exponent, np.nan)


def _comparison(operation: Operation, block: Block, learned: Learned) -> Any:
    """A float32 cell equals the decimal that it shows."""
    if (compared := compared_with_label(operation, block)) is not None:
        return compared
    operands = operation.operands
    sides = [side for side in operands if columns_of(side)]
    name = label_column(sides[0]) if len(sides) == 1 and operation.operator not in "&|!" else None
    if name and block.chunk.numbers(name).single_precision:
        # Rounding the one number is much quicker than finding the decimal of every cell.
        values = [evaluate_single(side, block, learned) for side in operands]
        rounded = [value if np.ndim(value) else np.float32(value) for value in values]
        if all(np.ndim(value) or float(str(single)) == value for value, single in zip(values, rounded, strict=True)):
            return np.where(
                np.isfinite(values[0]) & np.isfinite(values[1]), LOGIC[operation.operator](*rounded), np.nan
            )
    if operation.operator not in "&|!":
        block = block.viewed(columns_of(operation), Numbers.as_shown)
    values = [evaluate_single(side, block, learned) for side in operands]
    return np.where(np.isfinite(values[0]) & np.isfinite(values[-1]), LOGIC[operation.operator](*values), np.nan)
