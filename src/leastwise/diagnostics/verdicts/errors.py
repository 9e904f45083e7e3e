"""Verdicts on the errors: their variance, their serial correlation, their shape and their outliers."""

import re
from dataclasses import replace

import numpy as np

from leastwise.diagnostics import thresholds as limits
from leastwise.diagnostics.findings import Remedy, Ruling
from leastwise.diagnostics.remedies.changes import (
    changed_conclusions,
    comparable_terms,
    error_change,
    largest_move,
    slopes_of,
    try_refit,
    try_vcov,
)
from leastwise.diagnostics.remedies.respecify import logged_outcome
from leastwise.diagnostics.tests.analysis import ResidualAnalysis
from leastwise.diagnostics.tests.heteroskedasticity import VarianceTests
from leastwise.diagnostics.tests.normality import Shape, shapiro_wilk
from leastwise.diagnostics.tests.outliers import MOST_ROWS, Extremes, outlier_p
from leastwise.diagnostics.tests.serial import SerialTests
from leastwise.diagnostics.verdicts.data_notes import OutcomeEnds
from leastwise.diagnostics.verdicts.model import has_lagged_outcome
from leastwise.errors import listing
from leastwise.formula.expressions import Call, columns_of
from leastwise.formula.terms import Term, Variable
from leastwise.model.fit import Fit
from leastwise.model.units import time_columns
from leastwise.vcov.serial import Bartlett, automatic_lags

_PERIOD = re.compile(
    r"((^|[^a-z])(t|yq|ym)|year|yr|quarter|qtr|month|week|day|date|time|period|wave|hour|season)s?(_?(id|fe))?[^a-z]*$",
    re.IGNORECASE,
)


def _no_errors(fit: Fit) -> str:
    return f"{fit.estimator.abbreviation} reports no standard errors for this to distort."


def _by_error_change(fit: Fit, robust: Fit | None, fault: str, clear: bool, description: str) -> Ruling:
    """`problem` or `minor`, by how far the standard errors move. `clear` says that the fault itself is sizeable."""
    change = error_change(fit, robust, 0.0 if clear else limits.NOISE_MULTIPLE) if robust else None
    if robust is None or change is None:
        return Ruling("minor", f"{fault}, but robust standard errors differ from these by no more than their noise.")
    if change.size < limits.MATERIAL_CHANGE:
        return Ruling("minor", f"{fault}, but allowing for it moves no standard error by more than {change.size:.1%}.")
    conclusions = changed_conclusions(fit, robust, slopes_of(fit))
    consequence = f" Then {', and '.join(conclusions)}." if conclusions else ""
    summary = f"{fault}, which these standard errors ignore. Allowing for it, {change}.{consequence}"
    return Ruling("problem", summary, Remedy.of(description, robust.specification))


def judge_variance(fit: Fit, tests: VarianceTests, significant: bool) -> Ruling:
    if not significant:
        if fit.estimator.models_variance:
            return Ruling("handled", "The estimated weights leave no sign of unequal variance.")
        return Ruling("no evidence", "The spread of the residuals does not change detectably with the regressors.")
    fault = "The spread of the errors changes with the regressors"
    if not fit.estimator.has_standard_errors:
        return Ruling("minor", f"{fault}. {_no_errors(fit)}")
    kind, robust_by_default = fit.variance.kind, fit.estimator.default_covariance.robust
    if kind.robust:
        # Only where the fit allows for nothing else is the whole difference due to the variance.
        classical = (
            try_vcov(fit, "iid") if robust_by_default and not (kind.allows_dependence or kind.resamples) else None
        )
        change = error_change(classical, fit) if classical else None
        size = f" Against the classical one, {change}." if change else ""
        return Ruling(
            "handled",
            f"{fault}, and the standard errors allow for that.{size} Prediction intervals still assume one spread.",
        )
    robust = try_vcov(fit, None if robust_by_default else "HC3")
    clear = tests.variation >= limits.CLEAR_VARIATION
    ruling = _by_error_change(fit, robust, fault, clear, "Use robust standard errors.")
    if fit.estimator.models_variance and ruling.verdict == "minor":
        return Ruling("handled", "The estimated weights leave too little unequal variance to matter.")
    return ruling


def _share_captured(persistence: float, lags: int) -> float:
    """The share of an AR(1) score's long-run standard deviation that Bartlett weights capture."""
    phi, window = min(max(persistence, 0.0), 0.999), lags + 1
    return float(np.sqrt(1 - 2 * phi * (1 - phi**window) / (window * (1 - phi**2))))


def _differenced(fit: Fit) -> Fit | None:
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


def _too_persistent(fit: Fit, summary: str, rho: float) -> Ruling:
    better = None
    if rho < limits.NEAR_UNIT_ROOT and fit.estimator.ordinary:
        better = try_refit(fit, None, "gls", errors="ar1", vcov=None, lags=None, draws=None)
        description = "Model the errors as AR(1)."
    if better is None or (better.rho or 0) >= limits.NEAR_UNIT_ROOT:
        summary += " Series that wander like this can look related when they are not."
        better, description = _differenced(fit), "Fit the changes instead of the levels."
    return Ruling("problem", summary, Remedy.of(description, better.specification) if better else None)


def _with_lagged_outcome(fit: Fit, fault: str) -> Ruling:
    formula = fit.design.formula
    outcome = set(columns_of(formula.outcome.expression))
    lags = [v.expression for term in formula.terms for v in term if isinstance(v.expression, Call)]
    longest = max(
        (lag.option("steps", 1) for lag in lags if lag.function == "lag" and outcome & set(columns_of(lag))), default=1
    )
    added = Variable.of(Call("lag", formula.outcome.expression, (("steps", longest + 1),)))
    better = try_refit(fit, str(replace(formula, terms=(*formula.terms, (added,)))))
    summary = (
        f"{fault}. With the outcome's own past as a regressor, that biases the estimates, whatever the covariance."
    )
    if better is None:
        return Ruling("problem", summary)
    if move := largest_move(fit, better, comparable_terms(fit, better)):
        summary += f" Under the remedy, {move}."
    return Ruling("problem", summary, Remedy.of(f"Add {added.name}.", better.specification))


def clusters_over_time(fit: Fit) -> list[str]:
    """The clusters that keep a unit's periods together. One that is named like a period gives no such assurance."""
    kind, time = fit.variance.kind, fit.specification.options.get("time")
    keys = (*kind.clusters, *kind.other_clusters)
    return [key.name for key in keys if not any(time_columns(key, time)) and not any(map(_PERIOD.search, key.columns))]


def judge_serial(fit: Fit, tests: SerialTests, significant: bool) -> Ruling:
    if not significant:
        if fit.estimator.models_autocorrelation:
            return Ruling("handled", f"The AR(1) model (ρ = {fit.rho:.2f}) leaves no sign of serial correlation.")
        return Ruling("no evidence", "The residuals are not detectably correlated with their recent past.")
    correlations = tests.correlations
    lag = int(np.argmax(np.abs(correlations)))
    rho, clear = float(correlations[0]), abs(correlations[lag]) >= limits.CLEAR_CORRELATION
    fault = (
        f"The errors are serially correlated (about {correlations[lag]:.2f} at lag {lag + 1}, corrected for fitting)"
    )
    if clear and has_lagged_outcome(fit) and not fit.estimator.models_autocorrelation:
        return _with_lagged_outcome(fit, fault)
    if not fit.estimator.has_standard_errors:
        return Ruling("minor", f"{fault}. {_no_errors(fit)}")
    if tests.unit and clusters_over_time(fit):
        return Ruling("handled", f"{fault}, and clustering allows for any correlation within a cluster.")
    persistence, own_lags = rho * tests.regressor_persistence, fit.variance.lags
    longest = automatic_lags(fit.nobs)
    # A seasonal correlation needs a window that reaches well past its lag.
    reaches = own_lags is not None and (not lag or own_lags >= min(longest, 4 * (lag + 1)))
    prewhitened = isinstance(kind := fit.variance.kind, Bartlett) and kind.prewhitens
    if prewhitened:
        # Beyond what the usual window can capture, the errors would rest on the estimate of ρ alone.
        if _share_captured(persistence, longest) < 1 / (1 + limits.MATERIAL_CHANGE):
            return _too_persistent(fit, f"{fault}, so persistently that even prewhitened errors may be too small.", rho)
        return Ruling("handled", f"{fault}, and the prewhitened standard errors allow for that.")
    if reaches and _share_captured(persistence, own_lags or 0) >= 1 / (1 + limits.MATERIAL_CHANGE):
        return Ruling("handled", f"{fault}, and the standard errors allow for that over {own_lags} lags.")
    if tests.unit:
        robust = try_vcov(fit, cluster="^".join(tests.unit))
        return _by_error_change(fit, robust, fault, clear, f"Cluster the errors by {'^'.join(tests.unit)}.")
    if _share_captured(persistence, longest) < 1 / (1 + limits.MATERIAL_CHANGE):
        wider = 1 / _share_captured(persistence, own_lags or 0) - 1
        summary = f"{fault}, too persistently for Newey-West: intervals should be roughly {wider:.0%} wider."
        return _too_persistent(fit, summary, rho)
    robust = try_vcov(fit, "NW-PW", cluster=None)
    return _by_error_change(fit, robust, fault, clear, "Use prewhitened Newey-West standard errors.")


def _shape_remedy(fit: Fit, shape: Shape, ends: OutcomeEnds) -> Remedy | None:
    formula = logged_outcome(fit.design.formula) if shape.skewness > 0 and ends.lowest > 0 else None
    if formula and (logged := try_refit(fit, str(formula))) and shapiro_wilk(logged).p >= limits.ALPHA:
        return Remedy.of(
            f"Take the log of {fit.design.formula.outcome.name}; its residuals look normal.", logged.specification
        )
    if fit.estimator.ordinary and (median := try_refit(fit, None, "lad", vcov=None, lags=None)):
        return Remedy.of("Fit the median, which long tails do not disturb.", median.specification)
    if fit.estimator.bootstraps and not fit.variance.kind.serial and len(fit.specification.clusters) < 2:
        return Remedy.of("Use bootstrap intervals.", fit.specification.changed(vcov="bootstrap"))
    return None


def judge_shape(fit: Fit, shape: Shape, ends: OutcomeEnds, significant: bool) -> Ruling:
    if not significant:
        return Ruling("no evidence", "The residuals are not detectably different from normal.")
    fault = (
        f"The residuals are not normal (skewness {shape.skewness:.2f}, excess kurtosis {shape.excess_kurtosis:.2f})."
    )
    below, above = (shape.standardised < -1.96).mean(), (shape.standardised > 1.96).mean()
    prediction = f"{below:.1%} of rows fall below a 95% prediction interval and {above:.1%} above, against 2.5% each."
    if fit.estimator.quantile is not None:
        return Ruling("handled", f"{fault} Quantile regression does not assume that they are.")
    if fit.variance.kind.resamples:
        return Ruling("handled", f"{fault} The bootstrap does not assume that they are, but {prediction}")
    strong = abs(shape.skewness) >= limits.MATERIAL_SKEWNESS or shape.excess_kurtosis >= limits.MATERIAL_KURTOSIS
    if fit.df_resid >= limits.SMALL_SAMPLE_DF or not strong or not fit.estimator.has_standard_errors:
        degree = "hardly affects" if fit.df_resid >= 200 or not strong else "has a modest effect on"
        reason = f"With {fit.nobs:,} rows, this {degree} the coefficients' intervals."
        lead = "It matters for" if max(abs(below - 0.025), abs(above - 0.025)) >= 0.01 else "It is slight even for"
        return Ruling("minor", f"{fault} {reason} {lead} single predictions: {prediction}")
    summary = f"{fault} With only {fit.nobs:,} rows, p-values and intervals rely on normality, and {prediction}"
    return Ruling("problem", summary, _shape_remedy(fit, shape, ends))


def _rows_text(rows: list[int]) -> str:
    return f"{'rows' if len(rows) > 1 else 'row'} {listing(sorted(rows), MOST_ROWS + 1, prose=True)} (counted from 0)"


def _influential(analysis: ResidualAnalysis, extremes: Extremes) -> tuple[list[int], float, bool]:
    """The rows to name, the largest DFBETAS of a slope, and whether a named row is an outlier."""
    positions, measures = extremes.rows(analysis)
    pulls = np.nan_to_num(np.abs(measures.dfbetas).max(axis=0, initial=0.0))
    outlying = outlier_p(analysis, measures.studentized) < limits.ALPHA
    named = pulls > np.where(outlying, limits.OUTLIER_DFBETAS, limits.INFLUENTIAL_DFBETAS)
    return positions[named].tolist(), float(pulls.max()), bool(outlying[named].any())


def judge_influence(analysis: ResidualAnalysis, extremes: Extremes, significant: bool) -> Ruling:
    fit, (rows, pull, outlying) = analysis.fit, _influential(analysis, extremes)
    exact = f" A coefficient rests entirely on {_rows_text(extremes.exact)}." if extremes.exact else ""
    if analysis.intercept and 0 < len(fit.terms) - 1 <= len(extremes.exact):
        return Ruling("problem", f"Without {_rows_text(extremes.exact)}, no slope can be estimated at all.")
    if not rows:
        calm = f"moves an estimate by more than {np.ceil(100 * pull) / 100:.2f} standard errors.{exact}"
        if significant:
            return Ruling("minor", f"Some rows lie unusually far from the fit, but none {calm}")
        return Ruling("minor" if exact else "no evidence", f"No {'other' if exact else 'single'} row {calm}")
    if fit.estimator.quantile is not None and outlying:
        return Ruling(
            "handled",
            f"Least squares would be pulled by {_rows_text(rows)}. Quantile regression resists "
            "outlying outcomes, though not outlying regressors.",
        )
    without = try_refit(fit, exclude=sorted([*fit.specification.options.get("exclude", ()), *rows]))
    terms = comparable_terms(fit, without) if without else []
    move = largest_move(fit, without, terms) if without else None
    conclusions = changed_conclusions(fit, without, terms) if without else []
    size = f"Without {_rows_text(rows)}, {move or f'an estimate moves by about {pull:,.1f} standard errors'}"
    summary = (
        ", and ".join([size, *conclusions])
        + ("; no conclusion changes" if move and not conclusions else "")
        + f".{exact}"
    )
    material = (move.errors if move else pull) >= limits.MATERIAL_MOVE / (2 if conclusions else 1)
    advice = "Look for errors in these rows. If they are right, report the fit with and without them."
    remedy = Remedy.of(advice, without.specification) if without else None
    if significant and outlying and material:
        return Ruling("problem", f"{summary} The model does not describe such rows.", remedy)
    usual = (
        "" if significant and outlying else f" {'None of them is' if len(rows) > 1 else 'It is not'} a clear outlier."
    )
    return Ruling("minor", summary + usual, remedy if conclusions else None)
