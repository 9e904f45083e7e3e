"""Parse what stands inside a function call, where operators have their arithmetic meaning."""

import math
from functools import lru_cache, reduce
from typing import Any

from leastwise.errors import LeastwiseError, suggestion
from leastwise.formula.expressions import (
    COMPARISON_PRECEDENCE,
    PRECEDENCE,
    UNARY_PRECEDENCE,
    UNBRACKETED,
    Call,
    Constant,
    Expression,
    Name,
    Operation,
    columns_of,
    height,
    walk,
)
from leastwise.formula.tokens import Token, Tokens
from leastwise.hints import keyword

# Each keeps the tree of an expression within Python's limit on recursion.
MAX_DEPTH = 200
MAX_CHAIN = 16

CALENDAR_FUNCTIONS = ("year", "quarter", "month", "weekday")
_ACROSS_ROWS = ("C", "center", "scale", "poly", "bs", "fourier", "lag", "diff")
# Each function's options, in positional order.
FUNCTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        ("log10", "log2", "log1p", "exp", "sqrt", "abs", "asinh", "sin", "cos", "I", "center", "scale"), ()
    ),
    "missing": (),
    **dict.fromkeys(CALENDAR_FUNCTIONS, ()),
    "log": ("base",),
    "C": ("ref", "min_count"),
    "fourier": ("period", "terms"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree"),
    "lag": ("steps",),
    "diff": ("steps",),
}
_ALIASES = {"factor": "C", "as.factor": "C", "ln": "log", "arcsinh": "asinh", "standardize": "scale"}
_OTHER_SPELLINGS = {
    "lead": "Write lag(x, -1) for the next value.",
    "shift": ("Write lag(x), with " + keyword("time") + "."),
    "i": "Write C(x) for a category, and z:C(x, ref=...) for its interaction with z.",
}
_TRUTH = {"True": True, "TRUE": True, "False": False, "FALSE": False}
_WHOLE_RANGES = {"degree": (1, 30), "df": (1, 500), "steps": (-1_000_000, 1_000_000)}
_WHOLE_RANGES |= {"min_count": (1, 10**12), "terms": (1, 250)}
_DAYS = {"year": 365.25, "week": 7.0, "day": 1.0}


def check_depth(tokens: Tokens, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise tokens.error(f"The formula nests more than {MAX_DEPTH} operations deep. Compute this part as a column.")


def arithmetic(tokens: Tokens, depth: int = 0, lowest: int = 1) -> Expression:
    """An expression whose operators bind at least as tightly as `lowest`."""
    check_depth(tokens, depth)
    if sign := tokens.accept("-", "+", "!"):
        left = arithmetic(tokens, depth + 1, COMPARISON_PRECEDENCE if sign == "!" else UNARY_PRECEDENCE)
        left = left if sign == "+" else Operation(sign, (left,))
    elif tokens.accept("("):
        left = arithmetic(tokens, depth + 1)
        tokens.expect(")")
    else:
        left = operand(tokens, depth)
    compared = False
    while tokens.sees("**", *PRECEDENCE):
        operator = tokens.peek().text.replace("**", "^")
        if PRECEDENCE[operator] < lowest:
            break
        if compared and PRECEDENCE[operator] == COMPARISON_PRECEDENCE:
            # Read from the left, it would compare 0 or 1 with the last value.
            raise tokens.error("Comparisons cannot be chained. For a range, write a < x & x < b.")
        compared = PRECEDENCE[operator] == COMPARISON_PRECEDENCE
        spelling, tighter = tokens.next().text, UNARY_PRECEDENCE if operator == "^" else PRECEDENCE[operator] + 1
        operands = [left, arithmetic(tokens, depth + 1, tighter)]
        while operator in "|&+*" and tokens.accept(operator):
            operands.append(arithmetic(tokens, depth + 1, tighter))
        left = _chain(operator, operands, spelling)
        check_depth(tokens, height(left))
    check_depth(tokens, height(left))
    return left


def _chain(operator: str, operands: list[Expression], spelling: str) -> Expression:
    """A run of one operator, from the left. A long one is halved again and again, so that it nests little."""
    if len(operands) <= MAX_CHAIN:
        return reduce(lambda left, right: Operation(operator, (left, right), spelling), operands)
    middle = len(operands) // 2
    halves = _chain(operator, operands[:middle], spelling), _chain(operator, operands[middle:], spelling)
    return Operation(operator, halves, UNBRACKETED)


@lru_cache(maxsize=64)
def parse_option(option: str, text: str) -> Expression:
    """An option that is computed from each row alone, such as where="age >= 18" or weights="1 / income"."""
    tokens = Tokens(text)
    expression = arithmetic(tokens)
    if tokens.peek().kind != "end":
        hint = "Compare with '==', join with '&' or '|', and put a name with spaces or symbols in `back-ticks`."
        raise tokens.error(f"Unexpected {tokens.peek().text!r} in {option}. {hint}")
    if not columns_of(expression):
        raise LeastwiseError(f"{option} must use a column. Write its name without quotes, or in `back-ticks`.")
    for node in walk(expression):
        if isinstance(node, Call) and node.function in _ACROSS_ROWS:
            raise LeastwiseError(f"{option} is computed from each row alone, so it cannot use {node.function}().")
    return expression


def operand(tokens: Tokens, depth: int) -> Expression:
    """A column, a constant or a call."""
    token = tokens.next()
    if token.kind == "name" and tokens.accept("("):
        return _call(tokens, token, depth + 1)
    if token.kind in ("name", "quoted"):
        return Name(token.text)
    if token.kind == "number" and math.isfinite(float(token.text)):
        return Constant(_number(token.text))
    if token.kind == "text":
        return Constant(token.text[1:-1])
    found = "the formula ends" if token.kind == "end" else f"found {token.text!r}"
    raise tokens.error(f"Expected a column name or a function here, but {found}.", token)


def _number(text: str) -> float:
    """An identifier that a float would round stays an integer."""
    return int(text) if text.isdecimal() and 2**53 <= float(text) < 2**128 else float(text)


def _call(tokens: Tokens, name: Token, depth: int) -> Expression:
    function = name.text.removeprefix("np.").removeprefix("numpy.").removeprefix("math.")
    function = _ALIASES.get(function, function)
    if function == "Q" and tokens.peek().kind == "text":
        column = tokens.next().text[1:-1]
        tokens.expect(")")
        return Name(column)
    if function not in FUNCTIONS:
        hint = _OTHER_SPELLINGS.get(function) or suggestion(function, FUNCTIONS, most=len(FUNCTIONS))
        raise tokens.error(f"Unknown function {name.text!r}. {hint}", name)
    argument = arithmetic(tokens, depth)
    if not columns_of(argument) and function in (*_ACROSS_ROWS, *CALENDAR_FUNCTIONS, "missing"):
        raise tokens.error(f"{function}() needs a column, written without quotes.", name)
    allowed = FUNCTIONS[function]
    options: dict[str, Any] = {}
    while tokens.accept(","):
        start = tokens.peek()
        key = allowed[len(options)] if len(options) < len(allowed) else ""
        if start.kind == "name" and tokens.sees("=", ahead=1):
            key = tokens.next().text
            tokens.next()
        if key not in allowed or key in options:
            raise tokens.error(f"{function}() takes one variable" + "".join(f", {o}=" for o in allowed) + ".", start)
        options[key] = _checked(tokens, start, key, _option(tokens, depth))
    hints = {"=": "To compare, write '=='.", ":": "Write each lag as a term of its own: x + lag(x) + lag(x, 2)."}
    tokens.expect(")", hints.get(tokens.peek().text, ""))
    if function == "fourier" and "period" not in options:
        raise tokens.error("fourier() needs the length of its cycle, as in fourier(date, 'year', 3).", name)
    return Call(function, argument, tuple((key, options[key]) for key in allowed if key in options))


def _option(tokens: Tokens, depth: int) -> Any:
    """A constant, or a list of them spelled [1, 2] or c(1, 2). Patsy's Treatment("a") is just "a"."""
    check_depth(tokens, depth)
    sign = -1 if tokens.accept("-") else 1
    token = tokens.next()
    if token.kind == "number":
        return sign * _number(token.text)
    if token.kind == "text":
        return token.text[1:-1]
    if token.text in _TRUTH:
        return _TRUTH[token.text]
    if token.text == "[" or (token.text in ("c", "Treatment") and tokens.accept("(")):
        if token.text == "Treatment" and tokens.sees("=", ahead=1):
            tokens.next()
            tokens.next()
        values = [_option(tokens, depth + 2)]
        while tokens.accept(","):
            values.append(_option(tokens, depth + 2))
        tokens.expect("]" if token.text == "[" else ")")
        return values[0] if token.text == "Treatment" else tuple(values)
    raise tokens.error("Expected a number or quoted text here.", token)


def _checked(tokens: Tokens, token: Token, key: str, value: Any) -> Any:
    if key in _WHOLE_RANGES:
        low, high = _WHOLE_RANGES[key]
        valid = isinstance(value, float) and value.is_integer() and low <= value <= high
        wanted = f"a whole number from {low:,} to {high:,}"
        value = int(value) if valid else value
    elif key == "knots":
        value = value if isinstance(value, tuple) else (value,)
        valid, wanted = all(type(knot) in (int, float) for knot in value), "a list of numbers"
    elif key == "base":
        valid, wanted = isinstance(value, float) and 1 < value < math.inf, "a number above 1"
    elif key == "period":
        value = _DAYS.get(value, value) if isinstance(value, str) else value
        valid, wanted = isinstance(value, float) and 0 < value < math.inf, "a positive number, 'year', 'week' or 'day'"
    elif key == "raw":
        valid, wanted = isinstance(value, bool), "True or False"
    else:
        valid, wanted = not isinstance(value, tuple), "one level"
    if not valid:
        raise tokens.error(f"{key} must be {wanted}.", token)
    return value
