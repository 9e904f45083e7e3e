"""Parse linear hypotheses such as "a + 2*b = 1" or "a = b = 0" over the names of a fit's terms."""

import re
from collections.abc import Sequence
from itertools import pairwise

from leastwise.errors import LeastwiseError, suggestion
from leastwise.formula.tokens import pointing
from leastwise.hints import keyword

MAX_LENGTH = 20_000
MAX_DEPTH = 50

# Weight by position of the term; None holds the constant.
Linear = dict[int | None, float]

_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_BREAK = re.compile(r"[-+*/=),]|$")


def loose(name: str) -> str:
    """A term's name without the differences that are only spelling."""
    name = re.sub(r"[\s`]|\bnp\.|,\s*ref\s*=[^)]*", "", name).replace("**", "^").replace("factor(", "C(")
    name = re.sub(r"""\bQ\(["'](.*?)["']\)""", r"\1", name)
    name = re.sub(r"\bI\(([^()]*\^[^()]*)\)", r"\1", name).replace("(Intercept)", "Intercept")
    name = re.sub(("\\b((?:lag|diff)\\([^,]*),(?:" + keyword("steps") + ")?1\\)"), r"\1)", name)
    return ":".join(sorted(re.findall(r"(?:\[[^\]]*\]|[^:])+", name))) if ":" in name.strip(":") else name


def parse_hypothesis(text: str, terms: Sequence[str]) -> list[Linear]:
    """Linear forms that the hypothesis sets to zero. A bare expression is tested against zero."""
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise LeastwiseError(f"A hypothesis is text of at most {MAX_LENGTH:,} characters, such as 'a = b'.")
    return _HypothesisParser(text, terms).restrictions()


def _combined(left: Linear, right: Linear, factor: float) -> Linear:
    return {key: left.get(key, 0.0) + factor * right.get(key, 0.0) for key in left.keys() | right.keys()}


class _HypothesisParser:
    def __init__(self, text: str, terms: Sequence[str]) -> None:
        self.text, self.at, self.terms = text, 0, terms
        self.known = {loose(name): index for index, name in enumerate(terms)}
        self.exact = {name: index for index, name in enumerate(terms)}
        self.longest = max(map(len, terms), default=0) + 30

    def accept(self, *symbols: str) -> str | None:
        while self.text[self.at : self.at + 1].isspace():
            self.at += 1
        symbol = next((symbol for symbol in symbols if self.text.startswith(symbol, self.at)), None)
        self.at += len(symbol or "")
        return symbol

    def restrictions(self) -> list[Linear]:
        forms: list[Linear] = []
        while True:
            sides = [self.sum(0)]
            while self.accept("==", "="):
                sides.append(self.sum(0))
            forms += [_combined(a, b, -1) for a, b in pairwise(sides)] or sides
            if not self.accept(","):
                break
        if self.at < len(self.text):
            raise pointing(self.text, self.at, "Expected +, -, *, / or = here in the hypothesis.")
        for form in forms:
            if not all(abs(w) < 1e100 for w in form.values()) or not any(
                w for key, w in form.items() if key is not None
            ):
                raise LeastwiseError(f"The hypothesis {self.text!r} must restrict some term, with numbers below 1e100.")
        return forms

    def sum(self, depth: int) -> Linear:
        total = self.product(depth)
        while sign := self.accept("+", "-"):
            total = _combined(total, self.product(depth), -1 if sign == "-" else 1)
        return total

    def product(self, depth: int) -> Linear:
        left = self.atom(depth)
        while operator := self.accept("*", "/"):
            start, right = self.at, self.atom(depth)
            if operator == "*" and set(left) == {None}:
                left, right = right, left
            if set(right) != {None} or (operator == "/" and not right[None]):
                raise pointing(self.text, start, "A hypothesis must be linear: multiply or divide only by a number.")
            left = _combined({}, left, right[None] if operator == "*" else 1 / right[None])
        return left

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
            return _combined({}, self.atom(depth + 1), -1 if sign == "-" else 1)
        if self.accept("("):
            inner = self.sum(depth + 1)
            if not self.accept(")"):
                raise pointing(self.text, self.at, "Expected ')' here in the hypothesis.")
            return inner
        word = re.split(r"[-+*/=,]", self.text[self.at :], maxsplit=1)[0].strip()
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
