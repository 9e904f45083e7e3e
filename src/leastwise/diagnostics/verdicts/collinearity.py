"""The verdict on collinearity."""

import numpy as np

from leastwise.diagnostics.findings import Remedy, Ruling
from leastwise.diagnostics.tests.analysis import ResidualAnalysis
from leastwise.diagnostics.tests.collinearity import (
    LARGEST_VIF,
    condition_index,
    inflation_between_variables,
    term_positions,
)
from leastwise.diagnostics.tests.reset import numeric_terms
from leastwise.diagnostics.thresholds import ALPHA, HIGH_VIF, NOTABLE_VIF
from leastwise.document.formatting import number
from leastwise.errors import listing
from leastwise.hints import function
from leastwise.model.focus import focus_columns
from leastwise.model.results import focus_terms
from leastwise.model.squares import ready_made_squares
from leastwise.vcov.records import Test
from leastwise.vcov.wald import joint_test


def _masked(analysis: ResidualAnalysis, positions: list[int]) -> bool:
    """Whether these coefficients matter together while at least two of them seem not to on their own."""
    fit = analysis.fit
    if (fit.statistics.inference.p[positions] >= ALPHA).sum() < 2:
        return False
    unclear = [at for at in positions if fit.statistics.inference.p[at] >= ALPHA]
    weights = np.eye(len(fit.terms))[unclear]
    return joint_test(fit.variance, weights, fit.statistics.inference.estimate[unclear], "", "").p < ALPHA / 5


def judge_collinearity(analysis: ResidualAnalysis) -> tuple[tuple[Test, ...], Ruling]:
    fit, inflation = analysis.fit, inflation_between_variables(analysis)
    if max(inflation.values(), default=1.0) >= NOTABLE_VIF and (
        squares := ready_made_squares(analysis.fit, numeric_terms(analysis))
    ):
        inflation = inflation_between_variables(analysis, squares)
    used = set(analysis.solution.columns)
    aliased = [fit.design.names[c] for c in fit.design.columns["exogenous"] if c not in used]
    exact = f" Other terms or effects determine {listing(aliased, prose=True)} exactly." if aliased else ""
    if lost := [name for name in fit.focus if not focus_terms(fit, [name])]:
        return (), Ruling("problem", f"The fit has no estimate for {listing(lost, prose=True)}.{exact}")
    if len(inflation) < 2:
        alone = "There are no two variables that could be collinear."
        return (), Ruling("minor", exact.strip()) if aliased else Ruling("no evidence", alone)
    wanted = set(focus_columns(fit.design, fit.focus))
    # A term that is left out of the comparison, such as an interaction, is judged by the variables that make it.
    read = {variable for term in fit.design.terms if wanted.intersection(term.span) for variable in term.term}
    counted = [term for term in inflation if read.intersection(term.term)] or list(inflation)
    worst = max(counted, key=inflation.__getitem__)
    largest, null = inflation[worst], "the regressors are uncorrelated"
    note = f"For {worst.name}, per column. A variable's own powers and interactions are left out."
    tests = (
        Test(LARGEST_VIF, null, largest, None, np.nan, "VIF", note),
        Test(
            "Condition index", null, condition_index(fit), None, np.nan, "κ", "Uncentred, so it rises with the means."
        ),
    )
    size = (
        f"Overlap with the other regressors makes the standard error of {worst.name} {number(largest**0.5, 2)} "
        f"times as large (VIF {number(largest, 3)}).{exact}"
    )
    if largest < NOTABLE_VIF:
        if fit.focus:
            return tests, Ruling("no evidence", f"The focus overlaps little with the rest (VIF {largest:.1f}).{exact}")
        little = f"regressors overlap little: the largest VIF is {largest:.1f}."
        if aliased:
            return tests, Ruling("minor", f"{exact.strip()} The other {little}")
        return tests, Ruling("no evidence", f"The {little}")
    if fit.estimator.shrinks:
        return tests, Ruling("handled", f"Ridge steadies the estimates. Under least squares: {size}")
    entangled = [term for term, value in inflation.items() if value >= HIGH_VIF]
    positions = term_positions(analysis)
    unclear = (fit.statistics.inference.p[positions[term]] >= ALPHA for term in entangled if term in counted)
    if not any(map(np.any, unclear)) or not _masked(analysis, [at for term in entangled for at in positions[term]]):
        return tests, Ruling("minor", f"{size} The intervals already show this, and it biases nothing.")
    summary = (
        f"{listing([term.name for term in entangled], prose=True)} matter together, but the data cannot tell "
        f"their effects apart. {size} Test them jointly with "
        + function("wald", "fit --wald")
        + ". Keep any that is a confounder: dropping it adds bias."
    )
    if not fit.estimator.ordinary or fit.design.formula.effects:
        return tests, Ruling("problem", summary)
    call = fit.specification.changed(estimator="ridge", vcov=None, lags=None, draws=None)
    return tests, Ruling("problem", summary, Remedy.of("If the aim is prediction, shrink the estimates.", call))
