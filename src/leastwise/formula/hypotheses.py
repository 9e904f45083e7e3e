"""Parse hypotheses such as "a + 2*b = 1", "a = b = 0", "a > 0" or "a / b = 1" over the names of a fit's terms."""

import math
import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import NamedTuple

from leastwise.errors import LeastwiseError, suggestion
from leastwise.formula.tokens import pointing
from leastwise.hints import keyword

MAX_LENGTH = 20_000
MAX_DEPTH = 50

# Weight by position of the term; None holds the constant.
Linear = dict[int | None, float]

_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_BREAK = re.compile(r"[-+*/^=<>),]|$")
# Each with its derivative.
_FUNCTIONS: dict[str, tuple[Callable[[float], float], Callable[[float], float]]] = {
    "exp(": (math.exp, math.exp),
    "log(": (math.log, lambda value: 1 / value),
    "sqrt(": (math.sqrt, lambda value: 0.5 / math.sqrt(value)),
}


def loose(name: str) -> str:
    """A term's name without the differences that are only spelling."""
    name = re.sub(r"[\s`]|\bnp\.|,\s*ref\s*=[^)]*", "", name).replace("**", "^").replace("factor(", "C(")
    name = re.sub(r"""\bQ\(["'](.*?)["']\)""", r"\1", name)
    name = re.sub(r"\bI\(([^()]*\^[^()]*)\)", r"\1", name).replace("(Intercept)", "Intercept")
    name = re.sub(("\\b((?:lag|diff)\\([^,]*),(?:" + keyword("steps") + ")?1\\)"), r"\1)", name)
    return ":".join(sorted(re.findall(r"(?:\[[^\]]*\]|[^:])+", name))) if ":" in name.strip(":") else name


class Hypothesis(NamedTuple):
    """`forms` are set to zero, or else the one form has the `relation` to zero, such as ">".

    A hypothesis that is not `linear` has its tangents at the estimates. `divisors` are what it divides by.
    """

    forms: list[Linear]
    relation: str = "="
    linear: bool = True
    divisors: tuple[Linear, ...] = ()


def parse_hypothesis(text: str, estimates: Mapping[str, float]) -> Hypothesis:
    """A bare expression is tested against zero."""
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise LeastwiseError(f"A hypothesis is text of at most {MAX_LENGTH:,} characters, such as 'a = b'.")
    try:
        return _HypothesisParser(text, estimates).hypothesis()
    except (ArithmeticError, ValueError) as error:
        if isinstance(error, LeastwiseError):
            raise
        raise LeastwiseError(
            f"The hypothesis {text!r} has no value at the estimates: it divides by zero, overflows, or takes the "
            "log or root of a number that is not positive."
        ) from None


def _combined(left: Linear, right: Linear, factor: float) -> Linear:
    return {key: left.get(key, 0.0) + factor * right.get(key, 0.0) for key in left.keys() | right.keys()}


def _is_number(form: Linear) -> bool:
    return set(form) == {None}


class _HypothesisParser:
    def __init__(self, text: str, estimates: Mapping[str, float]) -> None:
        self.text, self.at, self.terms, self.estimates = text, 0, list(estimates), list(estimates.values())
        self.known = {loose(name): index for index, name in enumerate(self.terms)}
        self.exact = {name: index for index, name in enumerate(self.terms)}
        self.longest = max(map(len, self.terms), default=0) + 30
        self.linear, self.divisors = True, list[Linear]()

    def accept(self, *symbols: str) -> str | None:
        while self.text[self.at : self.at + 1].isspace():
            self.at += 1
        symbol = next((symbol for symbol in symbols if self.text.startswith(symbol, self.at)), None)
        self.at += len(symbol or "")
        return symbol

    def hypothesis(self) -> Hypothesis:
        forms: list[Linear] = []
        relations: list[str] = []
        while True:
            sides = [self.sum(0)]
            while relation := self.accept("==", "=", ">=", "<=", ">", "<"):
                relations.append(relation)
                sides.append(self.sum(0))
            forms += [_combined(a, b, -1) for a, b in pairwise(sides)] or sides
            if not self.accept(","):
                break
        if self.at < len(self.text):
            raise pointing(self.text, self.at, "Expected +, -, *, /, ^, =, < or > here in the hypothesis.")
        for form in forms:
            if not all(abs(w) < 1e100 for w in form.values()) or not any(
                w for key, w in form.items() if key is not None
            ):
                raise LeastwiseError(f"The hypothesis {self.text!r} must restrict some term, with numbers below 1e100.")
        relation = next((one for one in relations if one[0] in "<>"), "=")
        return Hypothesis(forms, relation, self.linear, tuple(self.divisors))

    def value(self, form: Linear) -> float:
        return sum(weight * (1.0 if key is None else self.estimates[key]) for key, weight in form.items())

    def tangent(self, value: float, *arguments: tuple[Linear, float]) -> Linear:
        """Of a function with this value, given each argument with the derivative by it."""
        form: Linear = {None: value}
        for argument, derivative in (pair for pair in arguments if not _is_number(pair[0])):
            form, self.linear = _combined(form, argument, derivative), False
            form[None] -= derivative * self.value(argument)
        return form

    def sum(self, depth: int) -> Linear:
        total = self.product(depth)
        while sign := self.accept("+", "-"):
            total = _combined(total, self.product(depth), -1 if sign == "-" else 1)
        return total

    def product(self, depth: int) -> Linear:
        left = self.power(depth)
        while operator := self.accept("*", "/"):
            right = self.power(depth)
            if operator == "*" and _is_number(left):
                left, right = right, left
            a, b = self.value(left), self.value(right)
            if _is_number(right):
                left = _combined({}, left, b if operator == "*" else 1 / b)
            elif operator == "*":
                left = self.tangent(a * b, (left, b), (right, a))
            else:
                left = self.tangent(a / b, (left, 1 / b), (right, -a / b / b))
                self.divisors.append(right)
        return left

    def power(self, depth: int) -> Linear:
        base = self.atom(depth)
        if not self.accept("^", "**"):
            return base
        start, exponent = self.at, self.atom(depth)
        if not _is_number(exponent):
            raise pointing(self.text, start, "An exponent in a hypothesis must be a number.")
        a, b = self.value(base), exponent[None]
        self.divisors += [base] if b < 0 and not _is_number(base) else []
        return self.tangent(math.pow(a, b), (base, b * math.pow(a, b - 1)))

    def atom(self, depth: int) -> Linear:
        if depth > MAX_DEPTH:
            raise pointing(self.text, self.at, f"The hypothesis nests more than {MAX_DEPTH} deep.")
        self.accept()
        number = _NUMBER.match(self.text, self.at)
        if term := self.term(beyond=number.end() if number else self.at):
            return term
        if number:
            self.at = number.end()
            return {None: float(number[0])}
        if sign := self.accept("+", "-"):
            return _combined({}, self.power(depth + 1), -1 if sign == "-" else 1)
        if opening := self.accept("(", *_FUNCTIONS):
            inner = self.sum(depth + 1)
            if not self.accept(")"):
                raise pointing(self.text, self.at, "Expected ')' here in the hypothesis.")
            if opening == "(":
                return inner
            function, derivative = _FUNCTIONS[opening]
            return self.tangent(function(self.value(inner)), (inner, derivative(self.value(inner))))
        word = re.split(r"[-+*/=,<>]", self.text[self.at :], maxsplit=1)[0].strip()
        raise pointing(self.text, self.at, f"The fit has no term {word!r}. {suggestion(word, self.terms)}")

    def term(self, beyond: int) -> Linear | None:
        """The longest term name here, since names may hold operators themselves."""
        window = self.text[self.at : self.at + self.longest]
        for stop in reversed([match.start() for match in _BREAK.finditer(window)]):
            name = window[:stop].rstrip()
            index = self.exact.get(name, self.known.get(loose(name)))
            if index is not None and self.at + len(name) > beyond:
                self.at += stop
                return {index: 1.0}
        return None
