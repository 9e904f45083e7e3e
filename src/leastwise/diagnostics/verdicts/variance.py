"""The verdict on constant variance."""

from leastwise.diagnostics.findings import Ruling, by_remedy
from leastwise.diagnostics.question import Question
from leastwise.diagnostics.remedies.changes import beyond_noise, changes, gravest, try_vcov
from leastwise.diagnostics.tests.analysis import ResidualAnalysis
from leastwise.diagnostics.tests.heteroskedasticity import VarianceTests
from leastwise.diagnostics.thresholds import CLEAR_VARIATION
from leastwise.model.fit import Fit


def no_errors(fit: Fit, fault: str) -> Ruling:
    return Ruling(
        "handled", f"{fault}, but {fit.estimator.description} reports no standard errors for that to distort."
    )


def robust_to_variance(analysis: ResidualAnalysis) -> Fit | None:
    """With errors that allow for unequal variance and nothing else, so that any change in them is due to that."""
    fit, usual = analysis.fit, analysis.fit.estimator.default_covariance
    if not usual.robust:
        return try_vcov(fit, "HC3")
    named = analysis.dependence.allows_dependence or fit.estimator.inverts_tests
    return try_vcov(fit, usual.spelling if named else None)  # type: ignore[arg-type]


def judge_variance(question: Question, analysis: ResidualAnalysis, tests: VarianceTests, significant: bool) -> Ruling:
    fit, fault = question.fit, "The spread of the errors changes with the regressors"
    if not significant:
        if fit.estimator.models_variance:
            return Ruling("handled", "The estimated weights leave no sign of unequal variance.")
        return Ruling("no evidence", "The spread of the residuals does not change detectably with the regressors.")
    if not fit.estimator.has_standard_errors:
        return no_errors(fit, fault)
    ruling = by_robust_errors(question, analysis, fault, clear=tests.variation >= CLEAR_VARIATION)
    if fit.estimator.models_variance and ruling.verdict == "minor":
        return Ruling("handled", "The estimated weights leave too little unequal variance to matter.")
    return ruling


def by_robust_errors(question: Question, analysis: ResidualAnalysis, fault: str, *, clear: bool) -> Ruling:
    """For a variance that is not as the classical errors assume. `clear` is as for `beyond_noise`."""
    if question.fit.variance.kind.robust:
        return Ruling("handled", f"{fault}, and the standard errors allow for that.{_against_classical(question)}")
    if (robust := robust_to_variance(analysis)) is None:
        return Ruling("problem", f"{fault}, which these standard errors ignore.")
    change = gravest([beyond_noise(one, clear) for one in changes(question, question.under(robust), None).values()])
    return by_remedy(question, fault, change, "Use robust standard errors.", robust, "With robust errors")


def _against_classical(question: Question) -> str:
    """Only where the fit allows for nothing else is the whole difference due to the variance."""
    kind = question.fit.variance.kind
    if kind.allows_dependence or kind.resamples or kind.inverted or not (classical := try_vcov(question.fit, "iid")):
        return ""
    change = gravest(list(changes(question, question.answers, None, question.under(classical)).values()))
    return f" From classical errors to these, {change}." if change else ""
