"""Decide which columns each term makes: R's rules for keeping indicators of full rank, and their names."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from leastwise.blocks.levels import Levels
from leastwise.design.transforms import width
from leastwise.errors import LeastwiseError
from leastwise.formula.expressions import Call
from leastwise.formula.terms import Formula, Term, Variable, term_name

MAX_COLUMNS = 10_000
# From about this many indicators on, grouped sums beat a dense product.
SPARSE_FROM = 16


@dataclass(frozen=True, eq=False)
class Part:
    """One variable of a term. A category has `levels`, and leaves out the first if it has a `reference`."""

    variable: Variable
    levels: Levels | None = None
    reference: bool = False

    @property
    def size(self) -> int:
        if self.levels is not None:
            return len(self.levels) - self.reference
        expression = self.variable.expression
        return (width(expression) if isinstance(expression, Call) else 0) or 1

    @property
    def has_chosen_reference(self) -> bool:
        return isinstance(expression := self.variable.expression, Call) and expression.option("ref") is not None

    @property
    def spares_reference(self) -> bool:
        """Whether it keeps all its levels, although one was chosen as the reference."""
        return self.has_chosen_reference and not self.reference

    @property
    def names(self) -> list[str]:
        name, expression = self.variable.name, self.variable.expression
        if self.levels is not None:
            prefix = "T." if self.reference else ""
            return [f"{name}[{prefix}{level}]" for level in self.levels.names[self.reference :]]
        numbered = isinstance(expression, Call) and width(expression)
        return [f"{name}[{number + 1}]" for number in range(self.size)] if numbered else [name]


@dataclass(frozen=True, eq=False)
class CodedTerm:
    """Columns `start` to `start + size`: products of the parts, the first varying fastest.

    `role` is "exogenous", "instrument" or "endogenous".
    """

    term: Term
    role: str
    parts: tuple[Part, ...]
    start: int
    size: int

    @property
    def name(self) -> str:
        return term_name(self.term)

    @property
    def span(self) -> range:
        return range(self.start, self.start + self.size)

    @property
    def names(self) -> list[str]:
        return [":".join(reversed(names)) for names in product(*(part.names for part in reversed(self.parts)))]

    @property
    def sparse(self) -> bool:
        return self.size >= SPARSE_FROM and all(part.levels is not None for part in self.parts)


def _parts(terms: Sequence[Term], constant: bool, levels: Mapping[Variable, Levels]) -> dict[Term, tuple[Part, ...]]:
    """A category drops its reference where the rest of its term is already spanned by simpler terms."""
    # For each product of numeric variables, the sets of categories that it has been crossed with.
    spanned: dict[frozenset[Variable], list[set[Variable]]] = {frozenset(): [set()]} if constant else {}
    coded = {}
    for term in sorted(terms, key=len):
        categories = {variable for variable in term if variable in levels}
        earlier = spanned.setdefault(frozenset(term) - categories, [])
        coded[term] = tuple(
            Part(variable, levels[variable], any(categories - {variable} <= other for other in earlier))
            if variable in categories
            else Part(variable)
            for variable in term
        )
        earlier.append(categories)
    return coded


def code_terms(formula: Formula, levels: Mapping[Variable, Levels]) -> tuple[CodedTerm, ...]:
    """Terms in the engine's order: exogenous, instruments, endogenous. Column 0 is the constant."""
    constant = formula.intercept or bool(formula.effects)
    coded: list[CodedTerm] = []
    start = 1
    roles = {"exogenous": formula.terms, "instrument": formula.instruments, "endogenous": formula.endogenous}
    for role, terms in roles.items():
        parts = _parts(terms if role == "exogenous" else formula.terms + terms, constant, levels) if terms else {}
        for term in terms:
            coded.append(CodedTerm(term, role, parts[term], start, math.prod(part.size for part in parts[term])))
            start += coded[-1].size
    if start > MAX_COLUMNS:
        largest = max(coded, key=lambda term: term.size)
        raise LeastwiseError(
            f"The formula makes {start:,} columns, {largest.size:,} of them for {largest.name}; more than "
            f"{MAX_COLUMNS:,} cannot be fitted in memory. Absorb a large category, as in 'y ~ x | firm'."
        )
    return tuple(coded)
