"""The verdict on normal errors."""

from leastwise.diagnostics.findings import Ruling, by_remedy
from leastwise.diagnostics.question import Question
from leastwise.diagnostics.remedies.changes import between_models, change_under, try_refit, try_vcov
from leastwise.diagnostics.remedies.respecify import logged_outcome
from leastwise.diagnostics.tests.ends import Ends
from leastwise.diagnostics.tests.normality import Shape, shapiro_wilk
from leastwise.diagnostics.thresholds import ALPHA, SMALL_SAMPLE_DF
from leastwise.model.predictor import uses_textbook

# The interval for a mean, unlike that for a slope, is poor in a small sample that is skewed by this much.
SKEWED = 1.0


def judge_shape(question: Question, shape: Shape, ends: Ends, significant: bool) -> Ruling:
    fit = question.fit
    if not significant:
        return Ruling("no evidence", "The residuals are not detectably different from normal.")
    fault = f"The residuals are not normal (skewness {shape.skewness:.2f}, excess kurtosis {shape.excess_kurtosis:.2f})"
    if fit.estimator.quantile is not None:
        return Ruling("handled", f"{fault}. Quantile regression does not assume that they are.")
    if fit.df_resid >= SMALL_SAMPLE_DF or fit.variance.kind.resamples or not fit.estimator.has_standard_errors:
        below, above = (shape.standardised < -1.96).mean(), (shape.standardised > 1.96).mean()
        reason = "The bootstrap does" if fit.variance.kind.resamples else f"With {fit.nobs:,} rows, the intervals do"
        prediction = (
            f"{below:.1%} of rows fall below a 95% prediction interval and {above:.1%} above, against 2.5% each"
        )
        if not uses_textbook(fit):
            return Ruling("handled", f"{fault}. {reason} not rely on that, and nor do those for new outcomes.")
        return Ruling("handled", f"{fault}. {reason} not rely on that. Predictions of single cases do: {prediction}.")
    fault += f", and there are only {fit.nobs:,} rows"
    ruling = _remedied(question, fault, shape.skewness > 0 and ends.lowest > 0)
    if not question.estimands and abs(shape.skewness) >= SKEWED:
        return Ruling("problem", f"{fault}, so the interval for the mean misses too often.", ruling.remedy)
    return ruling


def _remedied(question: Question, fault: str, may_log: bool) -> Ruling:
    """The log of the outcome, if that makes the residuals normal; else errors that do not assume that they are."""
    fit = question.fit
    formula = logged_outcome(fit.design.formula) if may_log else None
    if formula and (logged := try_refit(fit, str(formula))) and shapiro_wilk(logged).p >= ALPHA:
        change = change_under(question, question.under(logged), between_models)
        step = f"Take the log of {fit.design.formula.outcome.name}; its residuals look normal."
        return by_remedy(question, fault, change, step, logged, "With the log, in the original units")
    if not fit.variance.kind.serial and (resampled := try_vcov(fit, "bootstrap")):
        change = change_under(question, question.under(resampled), lambda before, after: before.se)
        return by_remedy(question, fault, change, "Use bootstrap intervals.", resampled, "With the bootstrap")
    return Ruling("minor", f"{fault}, so p-values close to a threshold are in doubt.")
