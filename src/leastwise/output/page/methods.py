"""The paragraph that a paper needs: the model, the rows, the standard errors and the checks."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from leastwise.diagnostics.tests.collinearity import LARGEST_VIF
from leastwise.diagnostics.tests.dispersion import CALIBRATION
from leastwise.diagnostics.tests.outliers import LARGEST_RESIDUAL
from leastwise.diagnostics.tests.timing import DIFFERENCE
from leastwise.diagnostics.verdicts.influence import LARGEST_PULL
from leastwise.diagnostics.verdicts.serial import LINEAR_TREND
from leastwise.document.formatting import number, percent
from leastwise.errors import counted, in_prose, listing
from leastwise.formula.terms import Term, term_name
from leastwise.model.event_study import PRETREND
from leastwise.model.fit import Fit
from leastwise.output.plots.request import PlotRequest
from leastwise.vcov.records import Test
from leastwise.version import __version__

if TYPE_CHECKING:
    from leastwise.diagnostics import Check

MAX_NAMES = 15


def _model(request: PlotRequest) -> Iterator[str]:
    fit = request.fit
    formula, options = fit.design.formula, fit.specification.options

    def names(terms: tuple[Term, ...]) -> str:
        return listing((request.label(term_name(term)) for term in terms), MAX_NAMES, prose=True)

    regressors = names(formula.endogenous + formula.terms) or ("fixed effects alone" if formula.effects else "")
    without = " with no intercept" if not formula.intercept and not formula.effects else ""
    method = fit.estimator.description + fit.solution.extras.clause()
    if fit.estimator.fits_rows:
        yield f"We regressed {request.outcome_label} on {regressors or 'a constant'}{without} by {method}."
    else:
        effects = in_prose([request.label("^".join(effect)) for effect in formula.effects])
        yield f"We estimated the average effect of {names(formula.terms[:1])} on {request.outcome_label} by {method}."
        trends = "".join(f", a trend for each {'^'.join(slope.groups)}" for slope in formula.slopes)
        controls = f", and controls for {names(formula.terms[1:])}" if formula.terms[1:] else ""
        yield f"The comparison had effects for {effects}{trends}{controls}."
    if formula.endogenous:
        yield f"We instrumented {names(formula.endogenous)} with {names(formula.instruments)}."
    if instruments := fit.statistics.instruments:
        lowest = "lowest " if len(instruments.strength) > 1 else ""
        yield f"The {lowest}first-stage F statistic was {number(instruments.weakest.statistic, 3)}."
        if instruments.deciding is instruments.effective_f and instruments.sargan.df:
            yield f"The effective F statistic was {number(instruments.effective_f.statistic, 3)}."
    if fit.statistics.absorbed_groups:
        effects = in_prose(
            [f"{request.label(name)} ({count:,} groups)" for name, count in fit.statistics.absorbed_groups.items()]
        )
        yield f"The model absorbed fixed effects for {effects}."
    if "offset" in options:
        yield f"The offset was {request.label(options['offset'])}."
    if "weights" in options:
        yield f"Observations were weighted by {request.label(options['weights'])}."
    if "freq" in options:
        yield f"Each row counted as many times as {request.label(options['freq'])} states."


def _sample(fit: Fit) -> Iterator[str]:
    causes = ", ".join(f"{count:,} {cause}" for cause, count in fit.dropped_rows.items())
    total = sum(fit.dropped_rows.values())
    left_out = f", after we left out {counted(total, 'row')} ({causes})" if total else ""
    yield f"The sample had {fit.nobs:,} observations{left_out}."
    if fit.dropped_terms:
        yield f"We dropped {listing(fit.dropped_terms, MAX_NAMES, prose=True)} for lack of independent variation."


def _errors(fit: Fit) -> str:
    if not fit.estimator.has_standard_errors:
        return f"{fit.estimator.abbreviation} estimates are biased by design, so we report no standard errors."
    if fit.df_resid <= 0:
        return "No degrees of freedom were left for standard errors."
    kind = f"{fit.estimator.sandwich} estimates, {fit.variance.label}" if fit.estimator.sandwich else fit.variance.label
    return f"Standard errors are {kind}, and intervals are two-sided at the {percent(fit.level)} level."


def _test_name(test: Test) -> str:
    """In lower case unless it starts with a proper name."""
    return (
        test.family.lower()
        if test.family in (LARGEST_RESIDUAL, LARGEST_PULL, LARGEST_VIF, LINEAR_TREND, CALIBRATION, PRETREND, DIFFERENCE)
        else test.family
    )


def _checks(checked: "Check", graph: bool) -> Iterator[str]:
    deciding = {
        key: _test_name(one.tests[0]) for key, one in checked.items() if one.tests and one.verdict != "not testable"
    }
    if graph and "exogeneity" in deciding:
        deciding["exogeneity"] = "the independences that a causal graph implies"
    tested = [f"{key.replace('_', ' ')} ({name})" for key, name in deciding.items()]
    found = [
        f"{words} {in_prose(keys)}"
        for verdict, words in (("problem", "a problem with"), ("minor", "only minor concerns about"))
        if (keys := [key.replace("_", " ") for key, finding in checked.items() if finding.verdict == verdict])
    ]
    if tested:
        yield f"We checked {in_prose(tested)}, with Holm's correction for the number of tests."
        if checked.focus:
            yield f"We judged each fault by what its remedy did to the estimate for {in_prose(list(checked.focus))}."
        yield f"The checks showed {', and '.join(found) or 'no departure that the model does not allow for'}."
    if any(finding.remedy and finding.verdict == "problem" for finding in checked.values()):
        yield "The estimates are those of the model as first specified, before any remedy."


def methods(request: PlotRequest, checked: "Check") -> str:
    fit = request.fit
    software = f"Computations used leastwise {__version__}."
    return " ".join(
        [
            *_model(request),
            *_sample(fit),
            _errors(fit),
            *_checks(checked, request.dag is not None and not fit.estimator.instrumented),
            software,
        ]
    )
