"""A formula in the terms of a graph: its exposure, outcome, controls and instruments, and how to change them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from leastwise.causal.dag import Dag
from leastwise.errors import LeastwiseError, listing, suggestion
from leastwise.formula.expressions import Call, Expression, Name, children, columns_of, render
from leastwise.formula.terms import Formula, Term, Variable
from leastwise.hints import keyword

Terms = tuple[Term, ...]


def nodes_of(expression: Expression, dag: Dag) -> Iterator[str]:
    """Its columns, unless the graph names the expression itself. An earlier value is a variable of its own."""
    lagged = isinstance(expression, Call) and expression.function == "lag"
    if lagged or isinstance(expression, Name) or render(expression) in dag.nodes:
        yield render(expression)
    else:
        for child in children(expression):
            yield from nodes_of(child, dag)


def _nodes(terms: Iterable[Term], dag: Dag) -> set[str]:
    return {node for term in terms for variable in term for node in nodes_of(variable.expression, dag)}


@dataclass(frozen=True)
class GraphModel:
    """Absorbed effects count as `controls`. `instrumented` holds the variables that appear only in endogenous terms."""

    formula: Formula
    dag: Dag
    exposure: str
    outcome: str
    controls: set[str]
    instrumented: set[str]
    instruments: set[str]

    @classmethod
    def of(cls, formula: Formula, dag: Dag, exposure: str | None) -> "GraphModel":
        outcome = _outcome(formula, dag)
        exogenous = _nodes(formula.terms, dag) - {outcome}
        instrumented = _nodes(formula.endogenous, dag) - exogenous - {outcome}
        exposure = _exposure(formula, dag, exposure, exogenous | instrumented, instrumented or exogenous)
        controls = exogenous.union(*formula.effects) - {exposure, outcome}
        instruments = _nodes(formula.instruments, dag) - controls - {exposure, outcome}
        return cls(formula, dag, exposure, outcome, controls, instrumented, instruments)

    def rewritten(self, controls: Iterable[str], instruments: Iterable[str] = ()) -> str:
        """The formula with these controls and instruments. Controls that the graph lacks stay as they are."""
        controls, formula = set(controls), self.formula
        removed = self.controls.intersection(self.dag.nodes) - controls

        def kept(terms: Terms) -> Terms:
            shortened = (tuple(v for v in term if not _nodes([(v,)], self.dag) & removed) for term in terms)
            return tuple(dict.fromkeys(term for term in shortened if term))

        def plain(names: Iterable[str]) -> Terms:
            return tuple((Variable.of(Name(name)),) for name in sorted(names))

        terms = kept(formula.terms + formula.endogenous)
        effects = tuple(filter(None, (tuple(n for n in effect if n not in removed) for effect in formula.effects)))
        terms += plain((controls | {self.exposure}) - _nodes(terms, self.dag).union(*effects))
        excluded = plain(instruments)
        endogenous = tuple(term for term in terms if excluded and self.exposure in _nodes([term], self.dag))
        terms = tuple(term for term in terms if term not in endogenous)
        if endogenous:
            endogenous, excluded = self._matched(endogenous, excluded)
        intercept = formula.intercept or bool(formula.effects)
        slopes = tuple(slope for slope in formula.slopes if removed.isdisjoint((*slope.groups, slope.variable)))
        return str(Formula(formula.outcome, terms, intercept, effects, endogenous, excluded, slopes=slopes))

    def _matched(self, endogenous: Terms, instruments: Terms) -> tuple[Terms, Terms]:
        """One form of the exposure, as each needs an instrument; its interactions get those of the instruments."""
        by_partners: dict[Term, Term] = {}
        for term in endogenous:
            by_partners.setdefault(tuple(v for v in term if self.exposure not in _nodes([(v,)], self.dag)), term)
        products = (instrument + partners for partners in [(), *by_partners] for instrument in instruments)
        return tuple(by_partners.values()), tuple(dict.fromkeys(products))


def _outcome(formula: Formula, dag: Dag) -> str:
    names = list(dict.fromkeys(nodes_of(formula.outcome.expression, dag)))
    known = [name for name in names if name in dag.nodes]
    if dag.outcome in known:
        return str(dag.outcome)
    if len(known) > 1:
        raise LeastwiseError(f"The outcome is made of {listing(known)}. Mark one with [outcome] in the graph.")
    if not known:
        name = names[0] if names else formula.outcome.name
        raise LeastwiseError(f"The graph has no variable {name!r}, the outcome. {suggestion(name, dag.nodes)}")
    return known[0]


def _exposure(formula: Formula, dag: Dag, asked: str | None, regressors: set[str], likely: set[str]) -> str:
    choices = sorted(regressors)
    if asked is None:
        asked = dag.exposure or (next(iter(likely)) if len(likely) == 1 else None)
    if not isinstance(asked, str):
        raise LeastwiseError(
            "A graph judges the effect of one variable. Name it with "
            + keyword("exposure")
            + f", one of {listing(choices, most=12)}."
        )
    if asked in regressors:
        return asked
    for variable in formula.variables[1:]:
        named = asked == variable.name or asked.startswith(f"{variable.name}[")
        if named and len(columns_of(variable.expression)) == 1 and (found := _nodes([(variable,)], dag) & regressors):
            return min(found)
    raise LeastwiseError(f"The exposure {asked!r} is not a regressor of this fit. {suggestion(asked, choices)}")
