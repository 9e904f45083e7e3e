"""A parsed formula: its variables, terms and parts."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from leastwise.formula.expressions import Call, Constant, Expression, Name, columns_of, quote, render, walk


def _label(node: Expression) -> str:
    if isinstance(node, Constant):
        return node.value if isinstance(node.value, str) else repr(node.value + 0.0)
    return node.column if isinstance(node, Name) else node.function if isinstance(node, Call) else node.operator


@dataclass(frozen=True)
class Variable:
    """One factor of a term. Spellings of one expression, such as x^2 and I(x**2), are equal."""

    expression: Expression
    name: str = field(compare=False)
    source: str = field(compare=False)

    @classmethod
    def of(cls, written: Expression) -> "Variable":
        expression = written
        # I(x) stays, since it asks for text to be read as numbers.
        if isinstance(written, Call) and written.function == "I" and not isinstance(written.argument, Name):
            expression = written.argument
        return cls(expression, render(written), render(written, runnable=True))

    def __hash__(self) -> int:
        """By a text, whose hash Python keeps, since walking the expression would be a visible share of a small fit."""
        return hash(self._outline)

    @cached_property
    def _outline(self) -> str:
        return " ".join(map(_label, walk(self.expression)))

    @cached_property
    def functions(self) -> frozenset[str]:
        return frozenset(node.function for node in walk(self.expression) if isinstance(node, Call))


Term: TypeAlias = tuple[Variable, ...]


def term_name(term: Term) -> str:
    return ":".join(variable.name for variable in term)


def _sum(terms: tuple[Term, ...]) -> list[str]:
    return [":".join(variable.source for variable in term) for term in terms]


class Slope(NamedTuple):
    """An absorbed slope on `variable` for each of some `groups`, written `state[year]`."""

    groups: tuple[str, ...]
    variable: str


@dataclass(frozen=True)
class Formula:
    """`outcome ~ terms | effects | endogenous ~ instruments`. `str` gives text that parses back.

    The groups of each of the `slopes` are among the `effects` too. With `filled`, which no text spells, a row is
    kept though a regressor is missing.
    """

    outcome: Variable
    terms: tuple[Term, ...]
    intercept: bool = True
    effects: tuple[tuple[str, ...], ...] = ()
    endogenous: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()
    removed: tuple[str, ...] = ()
    has_dot: bool = False
    slopes: tuple[Slope, ...] = ()
    filled: bool = False

    def __hash__(self) -> int:
        """Coarse, since walking every term would be a visible share of a small fit."""
        return len(self.terms)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        terms = (*self.terms, *self.endogenous, *self.instruments)
        return tuple(dict.fromkeys([self.outcome, *(variable for term in terms for variable in term)]))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Every column that the formula reads."""
        names = [name for variable in self.variables for name in columns_of(variable.expression)]
        return tuple(dict.fromkeys([*names, *self.absorbed_columns]))

    @property
    def absorbed_columns(self) -> list[str]:
        return [*(name for effect in self.effects for name in effect), *(slope.variable for slope in self.slopes)]

    @cached_property
    def functions(self) -> frozenset[str]:
        return frozenset().union(*(variable.functions for variable in self.variables))

    @property
    def has_lags(self) -> bool:
        return "lag" in self.functions or "diff" in self.functions

    def __str__(self) -> str:
        terms = _sum(self.terms) if self.intercept or self.effects else ["0", *_sum(self.terms)]
        parts = [f"{self.outcome.source} ~ {' + '.join(terms) or '1'}"]
        if self.effects:
            parts.append(" + ".join(map(self._absorbed, self.effects)))
        if self.endogenous:
            parts.append(f"{' + '.join(_sum(self.endogenous))} ~ {' + '.join(_sum(self.instruments)) or '1'}")
        return " | ".join(parts)

    def _absorbed(self, effect: tuple[str, ...]) -> str:
        variables = ", ".join(quote(slope.variable) for slope in self.slopes if slope.groups == effect)
        return "^".join(map(quote, effect)) + (f"[{variables}]" if variables else "")
