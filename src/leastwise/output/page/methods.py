"""The paragraph that a paper needs: the model, the rows, the standard errors and the checks."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from leastwise import __version__
from leastwise.document.formatting import number, percent
from leastwise.errors import in_prose, listing
from leastwise.formula.terms import Term, term_name
from leastwise.model.fit import Fit
from leastwise.output.plots.request import Request

if TYPE_CHECKING:
    from leastwise.diagnostics import Check

MAX_NAMES = 15
_ESTIMATORS = {
    "ols": "ordinary least squares",
    "iv": "two-stage least squares",
    "hetero": "feasible generalised least squares, with the log of the error variance linear in the regressors",
    "known": "generalised least squares with a known error covariance",
}


def _estimator(fit: Fit) -> str:
    details = fit.solution.details
    if fit.method == "ar1":
        return f"iterated Prais-Winsten generalised least squares with AR(1) errors (ρ = {number(details['rho'], 3)})"
    if fit.method == "ridge":
        how = ", chosen by generalised cross-validation" * details["penalty_chosen"]
        return f"ridge regression on standardised terms, with a penalty of {number(details['penalty'], 3)}{how}"
    if fit.method == "lad":
        quantile = details["quantile"]
        return "least absolute deviations" if quantile == 0.5 else f"quantile regression at the {quantile:g} quantile"
    if fit.method == "eiv":
        shares = in_prose([f"{share:g} for {name}" for name, share in details["reliability"].items()])
        return f"errors-in-variables regression, assuming a reliability of {shares}"
    return (
        "weighted least squares" if fit.method == "ols" and "weights" in fit.call.options else _ESTIMATORS[fit.method]
    )


def _model(request: Request) -> Iterator[str]:
    fit = request.fit
    formula, options = fit.design.formula, fit.call.options

    def names(terms: tuple[Term, ...]) -> str:
        return listing((request.label(term_name(term)) for term in terms), MAX_NAMES, prose=True)

    regressors = names(formula.endogenous + formula.terms) or "fixed effects alone" * bool(formula.effects)
    without = " with no intercept" * (not formula.intercept and not formula.effects)
    yield f"We regressed {request.outcome_label} on {regressors or 'a constant'}{without} by {_estimator(fit)}."
    if formula.endogenous:
        yield f"We instrumented {names(formula.endogenous)} with {names(formula.instruments)}."
    if instruments := fit.instrument_summary:
        lowest = "lowest " * (len(instruments.strength) > 1)
        yield f"The {lowest}first-stage F statistic was {number(instruments.weakest.statistic, 3)}."
    if fit.absorbed_groups:
        effects = in_prose([f"{request.label(name)} ({count:,} groups)" for name, count in fit.absorbed_groups.items()])
        yield f"The model absorbed fixed effects for {effects}."
    if "weights" in options:
        yield f"Observations were weighted by {request.label(options['weights'])}."
    if "freq" in options:
        yield f"Each row counted as many times as {request.label(options['freq'])} states."


def _sample(fit: Fit) -> Iterator[str]:
    causes = ", ".join(f"{count:,} {cause}" for cause, count in fit.dropped_rows.items())
    total = sum(fit.dropped_rows.values())
    left_out = f", after we left out {total:,} row{'s' * (total > 1)} ({causes})" * bool(total)
    yield f"The sample had {fit.nobs:,} observations{left_out}."
    if fit.dropped_terms:
        yield f"We dropped {listing(fit.dropped_terms, MAX_NAMES, prose=True)} for lack of independent variation."


def _errors(fit: Fit) -> str:
    if fit.method == "ridge":
        return "Ridge estimates are biased by design, so we report no standard errors."
    if fit.df_resid <= 0:
        return "No degrees of freedom were left for standard errors."
    kind = "kernel sandwich estimates, " * (fit.method == "lad") + fit.spread.label
    return f"Standard errors are {kind}, and intervals are two-sided at the {percent(fit.level)} level."


def _test_name(name: str) -> str:
    """Without its variant, and in lower case unless it starts with a proper name."""
    name = name.split(",")[0].split(" (")[0]
    return name[0].lower() + name[1:] if name.startswith("Largest") else name


def _checks(checked: "Check", graph: bool) -> Iterator[str]:
    deciding = {key: one.tests[0].name for key, one in checked.items() if one.tests and one.verdict != "not testable"}
    if graph and "exogeneity" in deciding:
        deciding["exogeneity"] = "the independences that a causal graph implies"
    tested = [f"{key} ({_test_name(name)})" for key, name in deciding.items()]
    found = [
        f"{words} {in_prose(keys)}"
        for verdict, words in (("problem", "a problem with"), ("minor", "only minor concerns about"))
        if (keys := [key for key, finding in checked.items() if finding.verdict == verdict])
    ]
    if tested:
        yield f"We checked {in_prose(tested)}, with Holm's correction for the number of tests."
        yield f"The checks showed {', and '.join(found) or 'no departure that the model does not allow for'}."
    if any(finding.remedy and finding.verdict == "problem" for finding in checked.values()):
        yield "The estimates are those of the model as first specified, before any remedy."


def methods(request: Request, checked: "Check") -> str:
    fit = request.fit
    software = f"Computations used leastwise {__version__}."
    return " ".join(
        [
            *_model(request),
            *_sample(fit),
            _errors(fit),
            *_checks(checked, request.dag is not None and fit.method != "iv"),
            software,
        ]
    )
