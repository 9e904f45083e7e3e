"""The tree of one variable, such as log(x + 1), and its printed name."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Name:
    """A column of the data."""

    column: str


@dataclass(frozen=True)
class Constant:
    value: float | str


@dataclass(frozen=True)
class Operation:
    """An arithmetic, comparison or logical operator with one or two operands."""

    operator: str
    operands: tuple["Expression", ...]
    spelling: str = field(default="", compare=False)

    @cached_property
    def height(self) -> int:
        return 1 + max(map(height, self.operands))


@dataclass(frozen=True)
class Call:
    """A function of one expression. Its other arguments are constants, held by name."""

    function: str
    argument: "Expression"
    options: tuple[tuple[str, Any], ...] = ()

    @cached_property
    def height(self) -> int:
        return 1 + height(self.argument)

    def option(self, name: str, default: Any = None) -> Any:
        return dict(self.options).get(name, default)


Expression: TypeAlias = Name | Constant | Operation | Call

PRECEDENCE = {
    "|": 1,
    "&": 2,
    "==": 3,
    "!=": 3,
    "<": 3,
    "<=": 3,
    ">": 3,
    ">=": 3,
    "+": 4,
    "-": 4,
    "*": 5,
    "/": 5,
    "^": 7,
}
COMPARISON_PRECEDENCE, UNARY_PRECEDENCE = 3, 6
# The spelling of an operation whose two sides were written as one run, without brackets.
UNBRACKETED = "..."


def height(expression: Expression) -> int:
    """How deeply operations nest in it."""
    return expression.height if isinstance(expression, Operation | Call) else 0


def children(expression: Expression) -> tuple[Expression, ...]:
    if isinstance(expression, Operation):
        return expression.operands
    return (expression.argument,) if isinstance(expression, Call) else ()


def walk(expression: Expression) -> Iterator[Expression]:
    """The expression and everything in it, innermost first."""
    pending, found = [expression], []
    while pending:
        found.append(pending.pop())
        pending += children(found[-1])
    return reversed(found)


def columns_of(expression: Expression) -> list[str]:
    return list(dict.fromkeys(node.column for node in walk(expression) if isinstance(node, Name)))


def quote(column: str) -> str:
    """A column name as a formula must spell it."""
    if column.isidentifier():
        return column
    return f"`{column}`" if "`" not in column else f"Q({_constant(column)})"


def _constant(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}'" if '"' in value else f'"{value}"'
    if isinstance(value, tuple):
        return f"[{', '.join(map(_constant, value))}]"
    return repr(value).removesuffix(".0")


def render(expression: Expression, *, runnable: bool = False, outer: int = 0) -> str:
    """The name of a variable or, if `runnable`, text that parses back to it."""
    match expression:
        case Name(column):
            return quote(column) if runnable else column
        case Constant(value):
            return _constant(value)
        case Call(function, argument, options):
            shown = [render(argument, runnable=runnable)]
            for name, value in options:
                if function == "fourier" or (function, name) in (
                    ("poly", "degree"),
                    ("lag", "steps"),
                    ("diff", "steps"),
                ):
                    shown.append(_constant(value))
                elif runnable or function != "C":
                    shown.append(f"{name}={_constant(value)}")
            return f"{function}({', '.join(shown)})"
        case Operation(operator, operands, spelling):
            level = UNARY_PRECEDENCE if len(operands) == 1 else PRECEDENCE[operator]
            unchained = operator == "^" or (runnable and level == COMPARISON_PRECEDENCE)
            first = render(operands[0], runnable=runnable, outer=level + unchained)
            if len(operands) == 1:
                text = operator + first
            else:
                second = render(operands[1], runnable=runnable, outer=level + (spelling != UNBRACKETED))
                text = first + ((spelling or "^") if operator == "^" else f" {operator} ") + second
            # '!' takes a whole comparison after it.
            level = COMPARISON_PRECEDENCE if runnable and operator == "!" else level
            return f"({text})" if level < outer else text
