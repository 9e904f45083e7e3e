"""Which terms of several fits are the same, and what a reader calls them."""

from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

from leastwise.design.coding import Part
from leastwise.design.design import labelled
from leastwise.errors import LeastwiseError, suggestion
from leastwise.formula.expressions import PRECEDENCE, Call, Constant, Expression, Name, Operation, render, walk
from leastwise.formula.hypotheses import loose
from leastwise.formula.terms import Variable
from leastwise.margins.slopes import Slope
from leastwise.margins.wording import as_names
from leastwise.model.fit import Fit

_POWERS = {2.0: "²", 3.0: "³"}


class Component(NamedTuple):
    """One column of one variable: a level against its reference, a column of a basis, or the variable itself."""

    variable: Variable
    level: str | None
    reference: str | None
    name: str


@dataclass(eq=False)
class SharedTerm:
    """One row of the table. `own` has its name in each fit that has it, by the fit's position."""

    name: str
    group: str
    factors: tuple[Component, ...]
    own: dict[int, str] = field(default_factory=dict)
    spellings: set[str] = field(default_factory=set)


def _factors(part: Part) -> list[Component]:
    if part.levels is None:
        numbers = [None] if part.names == [part.variable.name] else [str(at + 1) for at in range(part.size)]
        return [Component(part.variable, number, None, name) for number, name in zip(numbers, part.names, strict=True)]
    levels = part.levels.names
    reference = levels[0] if part.reference else None
    pairs = zip(levels[part.reference :], part.names, strict=True)
    return [Component(part.variable, level, reference, name) for level, name in pairs]


class Shown(NamedTuple):
    """A number of one fit: its name, that of the term which it is part of, and what it is a product of."""

    name: str
    group: str
    factors: tuple[Component, ...]


def _coefficients(fit: Fit) -> Iterator[Shown]:
    for term in sorted(fit.design.terms, key=lambda term: term.role != "endogenous"):
        if term.role != "instrument":
            crossed = zip(term.names, product(*map(_factors, reversed(term.parts))), strict=True)
            yield from (Shown(name, term.name, factors[::-1]) for name, factors in crossed if name in fit.coef)
    if fit.design.formula.intercept and "Intercept" in fit.coef:
        yield Shown("Intercept", "Intercept", ())


def shown_slope(slope: Slope) -> Shown:
    focal, levels = slope.focal, slope.focal.levels
    level, reference = (None if levels is None else levels.names[at or 0] for at in (slope.level, focal.reference))
    variable = focal.category or Variable.of(focal.expression)
    return Shown(slope.name, focal.name, (Component(variable, level, reference, slope.name),))


def shared(columns: Iterable[Iterable[Shown]]) -> list[SharedTerm]:
    """In order of appearance, with the intercept last. a:b is b:a, but a level against another reference is not."""
    found: dict[Hashable, SharedTerm] = {}
    for position, column in enumerate(columns):
        for name, group, factors in column:
            key = frozenset((labelled(one.variable), one.level, one.reference) for one in factors)
            term = found.setdefault(key, SharedTerm(name, group, factors))
            term.own[position] = name
            term.spellings |= {loose(name), loose(group)}
            if len(factors) == 1 and factors[0].level:
                term.spellings.add(loose(render(labelled(factors[0].variable))))
    return sorted(found.values(), key=lambda term: not term.factors)


def shared_terms(fits: Sequence[Fit]) -> list[SharedTerm]:
    """A fit's instrumented terms come first."""
    return shared(map(_coefficients, fits))


def matching(terms: Sequence[SharedTerm], names: Sequence[str]) -> list[SharedTerm]:
    """The terms named, in that order. The name of a category stands for all its levels."""
    chosen: dict[SharedTerm, None] = {}
    for name in names:
        exact = [term for term in terms if name in term.own.values()]
        spelling = loose(name)
        if not (found := exact or [term for term in terms if spelling in term.spellings]):
            known = dict.fromkeys(known for term in terms for known in (term.group, term.name))
            raise LeastwiseError(f"No fit has the term {name!r}. {suggestion(name, known)}")
        chosen |= dict.fromkeys(found)
    return list(chosen)


def _bare(name: str) -> bool:
    return not any(mark in name for mark in "([:^*`")


class Namer:
    """Applies labels, which may name a column, a variable such as log(x), or one term."""

    def __init__(self, labels: Mapping[str, str], terms: Sequence[SharedTerm]) -> None:
        self._labels = labels
        # "a b" and "ab" may be two columns, so only a term or function is found by another spelling.
        self._loose = {loose(name): label for name, label in labels.items() if not _bare(name)}
        self._references: dict[Expression, set[str]] = defaultdict(set)
        for factor in (factor for term in terms for factor in term.factors if factor.reference is not None):
            self._references[labelled(factor.variable)].add(str(factor.reference))

    def _given(self, name: str) -> str | None:
        return self._labels.get(name, self._loose.get(loose(name)))

    def column(self, name: str) -> str:
        return self._labels.get(name, name)

    def _relabelled(self, expression: Expression) -> Expression:
        if isinstance(expression, Constant):
            return expression
        if (given := self._given(render(expression))) is not None:
            return Name(given)
        if isinstance(expression, Call):
            inner = self._relabelled(expression.argument)
            return inner if expression.function in ("C", "I") else replace(expression, argument=inner)
        if isinstance(expression, Operation):
            operands = tuple(map(self._relabelled, expression.operands))
            last = operands[-1]
            if expression.operator == "^" and isinstance(last, Constant) and last.value in _POWERS:
                return Name(render(operands[0], outer=PRECEDENCE["^"] + 1) + _POWERS[float(last.value)])
            return Operation(expression.operator, operands)
        return expression

    def variable(self, variable: Variable) -> str:
        return self._operand(variable, False)

    def crossed(self, variables: Sequence[Variable]) -> str:
        """A term of the formula, without its levels."""
        return " × ".join(self._operand(variable, len(variables) > 1) for variable in variables)

    def _operand(self, variable: Variable, in_product: bool) -> str:
        """In a product, a sum or a comparison needs the brackets of its I(...)."""
        outer = PRECEDENCE["*"] * in_product
        return self._given(variable.name) or render(self._relabelled(variable.expression), outer=outer)

    def _factor(self, factor: Component, in_product: bool = False) -> str:
        variable = self._operand(factor.variable, in_product)
        if factor.level is None:
            return variable
        varies = factor.reference is not None and len(self._references[labelled(factor.variable)]) > 1
        return self._given(factor.name) or f"{variable}: {factor.level}{f' (vs {factor.reference})' if varies else ''}"

    def term(self, term: SharedTerm) -> str:
        given = next(filter(None, map(self._given, term.own.values())), None)
        return given or " × ".join(self._factor(one, len(term.factors) > 1) for one in term.factors) or "Intercept"

    def group(self, term: SharedTerm) -> str:
        """A term without its levels."""
        return self.crossed([factor.variable for factor in term.factors]) or "an intercept"

    def names(self, fits: Sequence[Fit], terms: Sequence[SharedTerm]) -> dict[str, str]:
        """The text for each term, level, variable and part of a variable, by its name in the fits."""
        variables = [variable for fit in fits for variable in fit.design.formula.variables]
        nodes = (node for variable in variables for node in walk(variable.expression))
        return {
            **{render(node): render(self._relabelled(node)) for node in nodes},
            **{term.group: self.group(term) for term in terms},
            **{variable.name: self.variable(variable) for variable in variables},
            **{factor.name: self._factor(factor) for term in terms for factor in term.factors},
            **{name: self.term(term) for term in terms for name in term.own.values()},
        }

    def references(self, terms: Sequence[SharedTerm]) -> list[str]:
        """The reference of each category in `terms`, unless the rows already name it."""
        factors = (factor for term in terms for factor in term.factors if factor.reference is not None)
        fixed = (factor for factor in factors if len(self._references[labelled(factor.variable)]) == 1)
        return list(dict.fromkeys(f"{factor.reference} ({self.variable(factor.variable)})" for factor in fixed))


def file_labels(fits: Iterable[Fit]) -> dict[str, str]:
    """The variable labels of the fits' files. Where they differ, the first fit's hold."""
    return dict(ChainMap(*(as_names(fit.specification.data.labels) for fit in fits if fit.specification.data)))


def relabelled(fits: Sequence[Fit], labels: Mapping[str, str]) -> dict[str, str]:
    """The labels, and the text of every other name that they reach into."""
    if not labels:
        return {}
    terms = shared_terms(fits)
    plain, shown = (Namer(own, terms).names(fits, terms) for own in ({}, labels))
    return {name: text for name, text in shown.items() if text != plain[name]} | dict(labels)
