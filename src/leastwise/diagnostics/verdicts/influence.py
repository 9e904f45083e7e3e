"""The verdict on influential rows."""

import numpy as np

from leastwise.diagnostics import thresholds as limits
from leastwise.diagnostics.findings import Ruling, by_remedy
from leastwise.diagnostics.question import Question
from leastwise.diagnostics.remedies.changes import between_samples, change_under, try_refit
from leastwise.diagnostics.tests.analysis import ResidualAnalysis
from leastwise.diagnostics.tests.outliers import Extremes, outlier_p
from leastwise.model.fit import Fit
from leastwise.model.row_names import index_labels, rows_text
from leastwise.vcov.records import Test

# A row of this leverage fits itself more than all the others do, so its residual cannot show that it is wrong.
SELF_FITTING = 0.5
LARGEST_PULL = "Largest pull of a row"
ADVICE = "Look for errors in these rows. If they are right, report the fit with and without them."


def _calm(fit: Fit, pull: float, outliers: list[int], exact: str) -> Ruling:
    """An outlier that moves nothing is no influential row."""
    whose = "the focus" if fit.focus else "an estimate"
    summary = f"No {'other' if exact else 'single'} row moves {whose} by more than {np.ceil(100 * pull) / 100:.2f} "
    summary += f"standard errors{f', not even the outlying {rows_text(fit, outliers)}' if outliers else ''}.{exact}"
    size = (
        Test(LARGEST_PULL, "no row moves an estimate", pull, None, np.nan, "DFBETAS")
        if outliers or not fit.estimator.linear
        else None
    )
    return Ruling("minor" if exact and not fit.focus else "no evidence", summary, decided_by=size)


def judge_influence(question: Question, analysis: ResidualAnalysis, extremes: Extremes, significant: bool) -> Ruling:
    fit, (positions, measures) = question.fit, extremes.rows(analysis)
    if analysis.intercept and 0 < len(fit.terms) - 1 <= len(extremes.exact):
        return Ruling("problem", f"Without {rows_text(fit, extremes.exact)}, no slope can be estimated at all.")
    exact = f" A coefficient rests entirely on {rows_text(fit, extremes.exact)}." if extremes.exact else ""
    pulls = np.nan_to_num(np.abs(measures.dfbetas).max(axis=0, initial=0.0))
    outlying = (outlier_p(analysis, measures.studentized) < limits.ALPHA) & significant
    if not fit.estimator.linear:
        # Counts and rare events have skewed residuals, whose tail is taken to fall as exp(-z/2).
        outlying &= np.abs(measures.studentized) > 2 * np.log(fit.nobs / limits.ALPHA)
    named = pulls > np.where(outlying, limits.OUTLIER_DFBETAS, limits.INFLUENTIAL_DFBETAS)
    if not named.any():
        return _calm(fit, float(pulls.max()), positions[outlying].tolist(), exact)
    rows = positions[named].tolist()
    which, several = rows_text(fit, rows), len(rows) > 1
    if fit.estimator.quantile is not None and outlying[named].any():
        resists = "Quantile regression resists outlying outcomes, though not outlying regressors."
        return Ruling("handled", f"Least squares would be pulled by {which}. {resists}")
    verbs = ("lie", "lies", "far from") if outlying[named].all() else ("pull", "pulls", "hard on")
    fault = f"{f'{len(rows)} rows {verbs[0]}' if several else f'One row {verbs[1]}'} {verbs[2]} the fit"
    if (without := try_refit(fit, exclude=sorted([*fit.specification.options.get("exclude", ()), *rows]))) is None:
        return Ruling("problem", f"{fault}. Without {which}, the model cannot be fitted.")
    change = change_under(question, question.under(without), between_samples)
    advice = ADVICE + (" The call counts rows by position, from 0." if index_labels(fit, rows) else "")
    ruling = by_remedy(question, fault, change, advice, without, f"Without {which}")
    if outlying[named].any() or (measures.leverage[named] > SELF_FITTING).any():
        return ruling._replace(summary=ruling.summary + exact)
    # In a small sample some row always pulls hard. If it fits the model, leaving it out only loses information.
    effect = f" Without {which}, {change}." if change else ""
    return Ruling("no evidence", f"No row is an outlier. {fault}, as some do by chance.{effect}{exact}", change=change)
