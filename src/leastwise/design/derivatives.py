"""Exact derivatives of expressions without lags. Comparisons and parts of dates are flat between their jumps."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from leastwise.blocks.chunks import Block
from leastwise.design.evaluate import Learned, evaluate
from leastwise.formula.arithmetic import CALENDAR_FUNCTIONS
from leastwise.formula.expressions import Call, Expression, Name, Operation, columns_of

_SLOPES: dict[str, Callable[[Any], Any]] = {
    "log": lambda x: 1 / x,
    "log10": lambda x: 1 / (x * math.log(10)),
    "log2": lambda x: 1 / (x * math.log(2)),
    "log1p": lambda x: 1 / (1 + x),
    "exp": np.exp,
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "abs": np.sign,
    "asinh": lambda x: 1 / np.hypot(1, x),
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "I": lambda x: 1.0,
    **dict.fromkeys((*CALENDAR_FUNCTIONS, "missing"), np.zeros_like),
}
ARITHMETIC = frozenset("+-*/^")


def derivative(expression: Expression, column: str, block: Block, learned: Learned) -> Any:
    """With respect to `column`: a number, or an array shaped as `evaluate` gives it."""
    if column not in columns_of(expression):
        return 0.0
    if isinstance(expression, Operation):
        return _operation(expression, column, block, learned) if expression.operator in ARITHMETIC else 0.0
    if not isinstance(expression, Call):
        return 1.0
    values = evaluate(expression.argument, block, learned)
    if expression.function in _SLOPES:
        outer = _SLOPES[expression.function](values) / math.log(expression.option("base") or math.e)
    else:
        outer = learned[expression](values, derivative=1)
    if isinstance(expression.argument, Name):
        return outer
    return outer * derivative(expression.argument, column, block, learned)


def _operation(operation: Operation, column: str, block: Block, learned: Learned) -> Any:
    operator, operands = operation.operator, operation.operands
    slopes = [derivative(operand, column, block, learned) for operand in operands]
    if len(operands) == 1:
        return -slopes[0]
    if operator in "+-":
        return slopes[0] + slopes[1] if operator == "+" else slopes[0] - slopes[1]
    left, right = (evaluate(operand, block, learned) for operand in operands)
    if operator == "*":
        return slopes[0] * right + left * slopes[1]
    if operator == "/":
        return (slopes[0] - left / right * slopes[1]) / right
    in_base, in_exponent = (column in columns_of(operand) for operand in operands)
    result = left ** (right - 1) * (right * slopes[0]) if in_base else 0.0
    return result + left**right * np.log(left) * slopes[1] if in_exponent else result


def is_linear(expression: Expression, column: str) -> bool:
    """Whether the derivative with respect to `column` is free of it."""
    if isinstance(expression, Name) or column not in columns_of(expression):
        return True
    if isinstance(expression, Call):
        return expression.function in ("I", "center", "scale") and is_linear(expression.argument, column)
    assert isinstance(expression, Operation)
    inside = [column in columns_of(operand) for operand in expression.operands]
    allowed = {"+": True, "-": True, "*": not all(inside), "/": not inside[-1]}.get(expression.operator, False)
    return allowed and all(is_linear(operand, column) for operand in expression.operands)
