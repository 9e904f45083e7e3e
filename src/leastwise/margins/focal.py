"""The focal variables of a formula: the things that can move while all the others are held fixed.

`x + x^2` has one focal variable. `x + lag(x)` has two. `I(a / b)` has one, unless a or b also appears elsewhere.
"""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

from leastwise.design.derivatives import ARITHMETIC
from leastwise.design.transforms import LEARNED_FUNCTIONS
from leastwise.formula.arithmetic import CALENDAR_FUNCTIONS
from leastwise.formula.expressions import Call, Constant, Expression, Name, Operation, children, columns_of, walk

LOGS = ("log", "log2", "log10")
# Whether a variable that only enters through its log moves in logs; or else which of them do.
Logs: TypeAlias = bool | Container[Expression]


def is_condition(expression: Expression) -> bool:
    return isinstance(expression, Operation) and expression.operator not in ARITHMETIC


def threshold(expression: Expression) -> tuple[Expression, float] | None:
    """For a comparison such as `x > 5`, what is compared and with which number."""
    if isinstance(expression, Operation) and expression.operator in ("<", "<=", ">", ">="):
        for compared, bound in (expression.operands, expression.operands[::-1]):
            if isinstance(bound, Constant) and not isinstance(bound.value, str):
                return compared, float(bound.value)
    return None


def _stands_apart(expression: Expression) -> bool:
    """A lag, a difference, a part of a date or a mark of missing values, each of which is a variable of its own."""
    return isinstance(expression, Call) and expression.function in ("lag", "diff", "missing", *CALENDAR_FUNCTIONS)


def present(expression: Expression) -> Iterator[Expression]:
    """The expression and everything in it, except what lies inside a variable of its own."""
    yield expression
    for child in () if _stands_apart(expression) else children(expression):
        yield from present(child)


def with_shared_lags(expressions: list[Expression]) -> list[Expression]:
    """Beside `lag(x)`, `lag(x^2)` becomes `lag(x)^2`, so that the two move together."""
    lags = {node for expression in expressions for node in present(expression) if _stands_apart(node)}

    def rewritten(node: Expression) -> Expression:
        if not isinstance(node, Call) or node.function != "lag":
            return node
        calls = {call.function for call in walk(node.argument) if isinstance(call, Call)}
        earlier: dict[Expression, Expression] = {Name(c): replace(node, argument=Name(c)) for c in columns_of(node)}
        shared = lags.issuperset(earlier.values()) and not calls & {"lag", "diff", *LEARNED_FUNCTIONS}
        return substituted(node.argument, earlier) if shared else node

    return list(map(rewritten, expressions))


def _smallest(expression: Expression, moving: frozenset[Expression] = frozenset()) -> Iterator[Expression]:
    """Columns, conditions and variables in time. A threshold on something in `moving` moves with it."""
    if (found := threshold(expression)) and found[0] in moving:
        yield found[0]
    elif (
        _stands_apart(expression)
        or isinstance(expression, Name)
        or (is_condition(expression) and columns_of(expression))
    ):
        yield expression
    else:
        for child in children(expression):
            yield from _smallest(child, moving)


def numeric_focals(expressions: list[Expression], *, logs: Logs) -> list[Expression]:
    """In order of appearance."""
    moving = frozenset(piece for expression in expressions for piece in _smallest(expression))
    uses = Counter(piece for expression in expressions for piece in _smallest(expression, moving))
    copies = Counter(node for expression in expressions for node in present(expression))

    def stands_alone(node: Expression) -> bool:
        inside = Counter(_smallest(node, moving))
        if any(uses[piece] != count * copies[node] for piece, count in inside.items()):
            return False
        if isinstance(node, Call):
            allowed = logs if isinstance(logs, bool) else node in logs
            return allowed and node.function in LOGS and (node.argument in inside or len(inside) > 1)
        return len(inside) > 1

    def largest(node: Expression) -> Iterator[Expression]:
        if node in uses or stands_alone(node):
            yield node
        else:
            for child in children(node):
                yield from largest(child)

    return list(dict.fromkeys(focal for expression in expressions for focal in largest(expression)))


def substituted(expression: Expression, changes: Mapping[Expression, Expression]) -> Expression:
    if expression in changes:
        return changes[expression]
    if isinstance(expression, Call):
        return replace(expression, argument=substituted(expression.argument, changes))
    if isinstance(expression, Operation):
        return replace(expression, operands=tuple(substituted(operand, changes) for operand in expression.operands))
    return expression
