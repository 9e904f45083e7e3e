"""A fit as a reader sees it: a heading, the table, and what to know about it."""

import math
from typing import TYPE_CHECKING

from leastwise.blocks.one_reading import OneReading
from leastwise.document.formatting import (
    html_paragraph,
    html_table,
    notebook_html,
    number,
    p_value,
    paragraph,
    percent,
    text_table,
)
from leastwise.errors import DataChanged
from leastwise.vcov.distributions import t_critical

if TYPE_CHECKING:
    from leastwise.model.fit import Fit

_TITLES = {
    "ols": "Ordinary least squares",
    "iv": "Two-stage least squares",
    "ar1": "GLS with AR(1) errors (Prais-Winsten)",
    "hetero": "GLS with estimated weights",
    "known": "GLS with a known error covariance",
    "ridge": "Ridge regression",
    "lad": "Least absolute deviations",
    "eiv": "Errors-in-variables regression",
}


def method_title(fit: "Fit") -> str:
    if fit.method == "ols" and "weights" in fit.call.options:
        return "Weighted least squares"
    quantile = fit.solution.details.get("quantile", 0.5)
    return _TITLES[fit.method] if quantile == 0.5 else f"Quantile regression at {quantile:g}"


def coefficient_table(fit: "Fit") -> tuple[list[str], list[list[str]]]:
    if fit.method == "ridge":
        return ["Term", "Estimate"], [[term, number(value)] for term, value in fit.coef.items()]
    own, level, with_df = fit.inference, percent(fit.level), fit.spread.term_df is not None
    rows = []
    for at, term in enumerate(fit.terms):
        t, df = own.t[at], own.df[at]
        shown_df = ["." if math.isnan(df) else f"{df:.1f}" if df < 100 else f"{df:,.0f}"] * with_df
        test = [f"{t:.2f}" if abs(t) < 1e5 else number(t, 3), *shown_df, p_value(own.p[at])]
        rows.append(
            [term, number(own.estimate[at]), number(own.se[at]), *test, number(own.low[at]), number(own.high[at])]
        )
    return ["Term", "Estimate", "Std. error", "t", *["df"] * with_df, "p", f"{level} low", f"{level} high"], rows


def lead_lines(fit: "Fit") -> list[str]:
    """What belongs above the table, after the title."""
    options = fit.call.options
    parts = [f"{fit.nobs:,} observations" + (f" where {options['where']}" if "where" in options else "")]
    parts += [
        f"{role} {options[name]}"
        for name, role in (("weights", "weighted by"), ("freq", "rows repeated by"))
        if name in options
    ]
    if fit.absorbed_groups:
        parts.append("absorbed: " + ", ".join(f"{name} ({count:,})" for name, count in fit.absorbed_groups.items()))
    lines = ["; ".join(parts)]
    if (instruments := fit.instrument_summary) and instruments.weak:
        warning = f"The instruments are weak (first-stage F = {number(instruments.weakest.statistic, 3)})"
        if instruments.anderson_rubin:
            interval = f"{percent(fit.level)} Anderson-Rubin interval for {fit.terms[-1]}: {instruments.anderson_rubin}"
            lines.append(f"{interval}. {warning}, so rely on this and not on the table's interval.")
        else:
            lines.append(f"{warning}, so the table's tests and intervals are unreliable.")
    return lines


def summary_lines(fit: "Fit") -> list[str]:
    """Measures of fit, the method's own results, and the kind of standard error."""
    formula, details = fit.design.formula, fit.solution.details
    r2 = "R²" if formula.intercept or formula.effects else "Uncentred R²"
    measures = {r2: fit.r2, "adjusted": fit.adj_r2, "within": fit.r2_within}
    first = ", ".join(f"{name} = {value:.4f}" for name, value in measures.items() if not math.isnan(value))
    lines = [first] if first else []
    if fit.method == "lad":
        name = "Sum of absolute residuals" if details["quantile"] == 0.5 else "Twice the check loss"
        lines.append(f"{name} = {number(details['objective'], 6)}")
    elif fit.df_resid > 0:
        degrees = f"{fit.df_resid:,.1f}".removesuffix(".0")
        lines.append(f"Standard error of the regression = {number(fit.sigma)} on {degrees} degrees of freedom")
    overall = [] if math.isnan(fit.f.statistic) else [f"All slopes zero: {fit.f.result}"]
    overall += [f"AIC = {fit.aic:,.1f}, BIC = {fit.bic:,.1f}"] if math.isfinite(fit.aic) else []
    lines += ["; ".join(overall)] if overall else []
    lines += _method_lines(fit)
    errors = f"Standard errors: {fit.spread.label}."
    if fit.spread.shrink != 1:
        width = t_critical(fit.level, fit.spread.df) / fit.spread.shrink
        errors += f" The intervals reach {width:.2f} standard errors each way."
    if fit.method == "lad":
        errors = errors.replace(": ", ": kernel sandwich, ", 1)
    elif fit.method != "ridge" and fit.vcov != "iid" and "vcov" not in fit.call.options:
        errors += ' vcov="iid" gives the textbook ones.'
    return [*lines, errors]


def _method_lines(fit: "Fit") -> list[str]:
    details, lines = fit.solution.details, []
    if fit.rho is not None:
        lines.append(f"ρ = {fit.rho:.4f}")
    if fit.timing and fit.vcov not in ("NW", "DK"):
        lines.append(f"Lags count in {fit.timing[0].column} (time step {fit.timing[0].step_text})")
    if fit.penalty is not None:
        how = " (by generalised cross-validation)" * details["penalty_chosen"]
        lines.append(f"Penalty = {number(fit.penalty)}{how}; effective degrees of freedom = {fit.effective_df:.2f}")
    if "reliability" in details:
        lines.append("Reliability: " + ", ".join(f"{name} {share:g}" for name, share in details["reliability"].items()))
    if instruments := fit.instrument_summary:
        lines += [f"{test.name} for {name}: {test.result}" for name, test in instruments.strength.items()]
        tests = [instruments.wu_hausman] + [instruments.sargan] * bool(instruments.sargan.df)
        lines += [f"{test.name} (null: {test.null}): {test.result}" for test in tests]
        if instruments.anderson_rubin and not instruments.weak:
            lines.append(
                f"{percent(fit.level)} Anderson-Rubin interval for {fit.terms[-1]}: {instruments.anderson_rubin}"
            )
    return lines


def _heading(fit: "Fit") -> str:
    return f"{method_title(fit)}: {' '.join(fit.formula.split())}"


def _around_table(fit: "Fit") -> tuple[list[str], list[str]]:
    try:
        with OneReading():
            return [_heading(fit), *lead_lines(fit)], [*summary_lines(fit), *fit.notes]
    except DataChanged:
        changed = "The data has changed since this fit, so its further tests cannot be computed."
        return [_heading(fit), f"{fit.nobs:,} observations"], [
            f"Standard errors: {fit.spread.label}.",
            *fit.notes,
            changed,
        ]


def fit_text(fit: "Fit") -> str:
    above, below = _around_table(fit)
    return "\n".join([*map(paragraph, above), "", text_table(*coefficient_table(fit)), "", *map(paragraph, below)])


def fit_html(fit: "Fit") -> str:
    above, below = _around_table(fit)
    return notebook_html(*map(html_paragraph, above), html_table(*coefficient_table(fit)), *map(html_paragraph, below))
