"""Changed models for series: with a trend, with another lag, or in differences."""

from dataclasses import replace

from leastwise.diagnostics.remedies.changes import try_refit
from leastwise.diagnostics.tests.unit_roots import is_trend
from leastwise.formula.expressions import Call, Name, columns_of, walk
from leastwise.formula.terms import Term, Variable
from leastwise.model.fit import Fit


def has_lagged_outcome(fit: Fit) -> bool:
    outcome = set(columns_of(fit.design.formula.outcome.expression))
    nodes = (node for term in fit.design.formula.terms for variable in term for node in walk(variable.expression))
    return any(isinstance(n, Call) and n.function == "lag" and outcome & set(columns_of(n)) for n in nodes)


def _with_term(fit: Fit, added: Variable) -> Fit | None:
    formula = fit.design.formula
    return try_refit(fit, str(replace(formula, terms=(*formula.terms, (added,)))))


def with_trend(fit: Fit) -> Fit | None:
    """None if the model already has a trend, or an effect for each period."""
    time = fit.specification.options["time"]
    if any(is_trend(fit, term) for term in fit.design.terms) or time in fit.design.formula.absorbed_columns:
        return None
    trended = None if time in fit.sample.source.text_columns else _with_term(fit, Variable.of(Name(time)))
    return trended if trended and len(trended.terms) > len(fit.terms) else None


def with_another_lag(fit: Fit) -> tuple[str, Fit] | None:
    """The next lag of the outcome, and the fit that has it."""
    formula = fit.design.formula
    outcome = set(columns_of(formula.outcome.expression))
    lags = [v.expression for term in formula.terms for v in term if isinstance(v.expression, Call)]
    longest = max(
        (lag.option("steps", 1) for lag in lags if lag.function == "lag" and outcome & set(columns_of(lag))), default=1
    )
    added = Variable.of(Call("lag", formula.outcome.expression, (("steps", longest + 1),)))
    return (added.name, better) if (better := _with_term(fit, added)) else None


def differenced(fit: Fit) -> Fit | None:
    """The same model in changes. A trend becomes the intercept; categories and interactions stay as they are."""
    formula, time = fit.design.formula, fit.specification.options["time"]

    def change(term: Term) -> Term:
        single = any(coded.term == term and coded.size == 1 for coded in fit.design.terms)
        numeric = single and len(term) == 1 and term[0] not in fit.design.levels
        return (Variable.of(Call("diff", term[0].expression)),) if numeric else term

    changed = replace(
        formula,
        outcome=Variable.of(Call("diff", formula.outcome.expression)),
        terms=tuple(change(term) for term in formula.terms if [variable.name for variable in term] != [time]),
        endogenous=tuple(map(change, formula.endogenous)),
        instruments=tuple(map(change, formula.instruments)),
    )
    return try_refit(
        fit, str(changed), "ols" if fit.estimator.models_autocorrelation else None, vcov=None, lags=None, draws=None
    )
