"""From a value of the outcome, such as 100 * diff(log(gdp)), back to the column that it is made from."""

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.evaluate import evaluate
from leastwise.formula.expressions import Call, Constant, Expression, Name, Operation, children
from leastwise.model.new_errors import log_base, unlogged


def _inside(outcome: Expression) -> Expression | None:
    """What is left after one step that can be undone."""
    match outcome:
        case Call(function, argument) if function in ("diff", "I", "sqrt") or log_base(outcome):
            return argument
        case Operation("*" | "/" | "+" | "-", (inner, Constant())) | Operation("*" | "+", (Constant(), inner)):
            return inner
    return None


def column_of(outcome: Expression) -> str | None:
    """None if the outcome cannot be undone all the way."""
    if isinstance(outcome, Name):
        return outcome.column
    return None if (inner := _inside(outcome)) is None else column_of(inner)


def undone(outcome: Expression, values: Array, block: Block) -> Array:
    """`block` has the rows that the `values` are for, in a chunk that holds their past."""
    if column_of(outcome) is None or (inner := _inside(outcome)) is None:
        return values
    if isinstance(outcome, Operation):
        constant = next(side.value for side in children(outcome) if isinstance(side, Constant))
        inverse = {"*": np.divide, "/": np.multiply, "+": np.subtract, "-": np.add}[outcome.operator]
        values = inverse(values, float(constant))
    elif log_base(outcome):
        values = unlogged(outcome, values)
    elif isinstance(outcome, Call) and outcome.function == "diff":
        values = values + evaluate(Call("lag", inner, outcome.options), block, {})
    elif isinstance(outcome, Call) and outcome.function == "sqrt":
        values = np.square(np.maximum(values, 0.0))
    return undone(inner, values, block)
