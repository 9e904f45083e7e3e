"""A fit as a reader sees it: a heading, the table, and what to know about it."""

import math
from collections.abc import Sequence
from contextlib import suppress

from leastwise.blocks.one_reading import OneReading
from leastwise.document.formatting import (
    number,
    p_value,
    percent,
)
from leastwise.document.parts import Grid, Lines, Part
from leastwise.errors import DataChanged
from leastwise.estimators.confidence_set import ConfidenceSet
from leastwise.formula.parser import parse
from leastwise.hints import Message
from leastwise.model.results import Results, evident_event_study, focus_terms
from leastwise.vcov.distributions import t_critical
from leastwise.vcov.wald import Inference


def coefficient_table(fit: Results, focus: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """The terms of the focus come first."""
    header, rows = _in_formula_order(fit)
    leading = {term: at for at, term in enumerate(focus_terms(fit, focus))}
    return header, sorted(rows, key=lambda row: leading.get(row[0], len(leading)))


def _in_formula_order(fit: Results) -> tuple[list[str], list[list[str]]]:
    if not fit.estimator.has_standard_errors:
        return ["Term", "Estimate"], [[term, number(value)] for term, value in fit.coef.items()]
    level, with_df = percent(fit.level), fit.variance.term_df is not None
    rows = _rows(fit.terms, fit.statistics.inference, with_df)
    with suppress(DataChanged):
        for other, inference in fit.statistics.other_contrasts:
            rows += _rows(other.names, inference, with_df)
    test = ["t", "df", "p"] if with_df else ["z" if fit.variance.df == math.inf else "t", "p"]
    return ["Term", "Estimate", "Std. error", *test, f"{level} low", f"{level} high"], rows


def _rows(names: Sequence[str], inference: Inference, with_df: bool) -> list[list[str]]:
    rows = []
    for name, estimate, se, t, df, p, low, high in zip(names, *inference, strict=True):
        shown_df = ["." if math.isnan(df) else f"{df:.1f}" if df < 100 else f"{df:,.0f}"] if with_df else []
        test = [f"{t:.2f}" if abs(t) < 1e5 else number(t, 3), *shown_df, p_value(p)]
        rows.append([name, number(estimate), number(se), *test, number(low), number(high)])
    return rows


def _set_line(fit: Results, found: ConfidenceSet) -> str:
    return f"{percent(fit.level)} {found.test} interval for {fit.terms[-1]}: {found}"


def lead_lines(fit: Results) -> list[str]:
    """What belongs above the table, after the title."""
    options = fit.specification.options
    parts = [f"{fit.nobs:,} observations" + (f" where {options['where']}" if "where" in options else "")]
    parts += [
        f"{role} {options[name]}"
        for name, role in (("weights", "weighted by"), ("freq", "rows repeated by"), ("offset", "offset by"))
        if name in options
    ]
    if fit.statistics.absorbed_groups:
        parts.append(
            "absorbed: " + ", ".join(f"{name} ({count:,})" for name, count in fit.statistics.absorbed_groups.items())
        )
    if fit.estimator.likelihood and fit.design.formula.outcome != parse(fit.formula).outcome:
        parts.append(f"event: {fit.design.names[-1].removeprefix('I(').removesuffix(')')}")
    lines = ["; ".join(parts + ([f"focus: {', '.join(fit.focus)}"] if fit.focus else []))]
    lines += filter(None, [fit.statistics.lost_rows])
    if (instruments := fit.statistics.instruments) and instruments.weak:
        warning = f"The instruments are weak ({instruments.measure})"
        if (found := instruments.robust_set) is None:
            lines.append(f"{warning}, so the table's tests and intervals are unreliable.")
        elif fit.variance.kind.inverted:
            lines.append(f"{_set_line(fit, found)}. {warning}, so rely on intervals and not on estimates.")
        else:
            lines.append(f"{_set_line(fit, found)}. {warning}, so rely on this and not on the table's interval.")
    return lines


def summary_lines(fit: Results) -> list[str]:
    """Measures of fit, the method's own results, and the kind of standard error."""
    formula = fit.design.formula
    r2 = "R²" if formula.intercept or formula.effects else "Uncentred R²"
    measures = {r2: fit.r2, "adjusted": fit.adj_r2, "within": fit.r2_within}
    first = ", ".join(f"{name} = {value:.4f}" for name, value in measures.items() if not math.isnan(value))
    lines = [first] if first else []
    if fit.estimator.likelihood:
        pseudo = "" if math.isnan(fit.pseudo_r2) else f"; pseudo-R² = {fit.pseudo_r2:.4f}"
        lines.append(f"Deviance = {number(fit.deviance, 6)} on {fit.df_resid:,} degrees of freedom{pseudo}")
    elif loss := fit.solution.extras.loss():
        lines.append(loss)
    elif fit.df_resid > 0 and fit.estimator.linear:
        degrees = f"{fit.df_resid:,.1f}".removesuffix(".0")
        lines.append(f"Standard error of the regression = {number(fit.sigma)} on {degrees} degrees of freedom")
    overall = [] if not fit.estimator.fits_rows or math.isnan(fit.f.statistic) else [f"All slopes zero: {fit.f.result}"]
    overall += [f"AIC = {fit.aic:,.1f}, BIC = {fit.bic:,.1f}"] if math.isfinite(fit.aic) else []
    lines += ["; ".join(overall)] if overall else []
    lines += _method_lines(fit)
    errors: str = f"Standard errors: {errors_label(fit)}."
    if fit.variance.fixed_b_scale != 1:
        width = t_critical(fit.level, fit.variance.df) / fit.variance.fixed_b_scale
        errors += f" The intervals reach {width:.2f} standard errors each way."
    by_default = fit.estimator.has_standard_errors and fit.specification.covariance is None
    if by_default and fit.variance.kind.robust and not fit.estimator.sandwich and fit.estimator.fits_rows:
        errors += Message(' vcov="iid"', " --vcov iid") + " gives the textbook ones."
    return [*lines, errors]


def errors_label(fit: Results, *, counts: bool = True) -> str:
    """The kind of standard errors, with the `counts` of any clusters."""
    return ", ".join(filter(None, [fit.estimator.sandwich, fit.variance.described(counts=counts)]))


def _method_lines(fit: Results) -> list[str]:
    lines, clock = fit.solution.extras.lines(), fit.statistics.new_rows.clock
    if clock and not fit.variance.kind.serial:
        lines.append(f"Lags count in {clock.column} (time step {clock.step_text})")
    if (study := evident_event_study(fit, fit.focus)) and (test := study.pretrend).p >= 0:
        lines.append(f"{test.name} (null: {test.null}): {test.result}")
    if instruments := fit.statistics.instruments:
        lines += [f"{test.name} for {name}: {test.result}" for name, test in instruments.strength.items()]
        if instruments.deciding.statistic != instruments.weakest.statistic and instruments.sargan.df:
            lines.append(f"{instruments.deciding.name}: {instruments.deciding.result}")
        tests = [instruments.wu_hausman] + ([instruments.sargan] if instruments.sargan.df else [])
        lines += [f"{test.name} (null: {test.null}): {test.result}" for test in tests]
        # The table has the fit's own set, unless that is in pieces.
        found = instruments.robust_set
        if found and not instruments.weak and (len(found.intervals) > 1 or not fit.variance.kind.inverted):
            lines.append(_set_line(fit, found))
    return lines


def fit_parts(fit: Results) -> list[Part]:
    heading = f"{fit.estimator.title}: {' '.join(fit.formula.split())}"
    try:
        with OneReading():
            above, below = lead_lines(fit), [*summary_lines(fit), *fit.notes]
    except DataChanged:
        changed = "The data has changed since this fit, so its further tests cannot be computed."
        above, below = [f"{fit.nobs:,} observations"], [f"Standard errors: {fit.variance.label}.", *fit.notes, changed]
    return [Lines([heading, *above]), Grid(*coefficient_table(fit, fit.focus)), Lines(below)]
