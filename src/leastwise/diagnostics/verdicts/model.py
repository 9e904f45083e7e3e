"""Verdicts on the model itself: its functional form, its exogeneity and its collinearity."""

import numpy as np

from leastwise.causal import ControlReview
from leastwise.diagnostics.findings import Remedy, Ruling
from leastwise.diagnostics.remedies.changes import comparable_terms, largest_move, try_refit
from leastwise.diagnostics.remedies.respecify import Proposal, proposals
from leastwise.diagnostics.tests.analysis import ResidualAnalysis, Untestable
from leastwise.diagnostics.tests.collinearity import (
    LARGEST_VIF,
    condition_index,
    inflation_between_variables,
    term_positions,
)
from leastwise.diagnostics.tests.curvature import Curvature
from leastwise.diagnostics.tests.reset import CurveTests, numeric_terms
from leastwise.diagnostics.thresholds import ALPHA, HIGH_VIF, MATERIAL_R2, NOTABLE_VIF
from leastwise.document.formatting import number
from leastwise.errors import listing
from leastwise.formula.expressions import Call, columns_of, walk
from leastwise.hints import function, keyword
from leastwise.model.fit import Fit
from leastwise.model.squares import ready_made_squares
from leastwise.vcov.records import Test
from leastwise.vcov.wald import joint_test

LARGE_CURVE = 0.2


def _straight(fit: Fit) -> bool:
    """Whether a fit would escape the verdict `problem` on its functional form."""
    try:
        analysis = ResidualAnalysis.of(fit)
        terms = numeric_terms(analysis)
        curvature = Curvature.of(CurveTests.run(analysis, analysis.dependence, terms), terms)
        return curvature.tests[0].p >= ALPHA or curvature.partial_r2 < MATERIAL_R2
    except Untestable:
        return True


def _respecified(analysis: ResidualAnalysis, curvature: Curvature) -> tuple[Proposal, Fit, bool] | None:
    """The first proposal that removes the curvature, or else the most promising one."""
    first, squares = None, ready_made_squares(analysis.fit, numeric_terms(analysis))
    for found in proposals(analysis, curvature.curved, squares):
        twins = {square.name for square, base in squares.items() if base.name in found.touched}
        proposal = found._replace(touched=found.touched | twins)
        if better := try_refit(analysis.fit, str(proposal.formula)):
            if _straight(better):
                return proposal, better, True
            first = first or (proposal, better, False)
    return first


def _effect_of(proposal: Proposal, fit: Fit, better: Fit) -> str:
    if proposal.formula.outcome != fit.design.formula.outcome:
        return "Under the remedy, effects are proportional changes in the outcome."
    reads = {
        name: {column for variable in term.term for column in columns_of(variable.expression)}
        for term in fit.design.terms
        for name in term.names
    }
    others = [term for term in comparable_terms(fit, better) if not reads.get(term, set()) & proposal.touched]
    move = largest_move(fit, better, others)
    change = f"the residual standard deviation goes from {number(fit.sigma, 3)} to {number(better.sigma, 3)}"
    if move is None:
        return f"Under the remedy, {change}."
    moved = move if move.errors >= 0.5 else "no other variable's estimate moves by half a standard error"
    return f"Under the remedy, {change}, and {moved}."


def judge_linearity(analysis: ResidualAnalysis, curvature: Curvature, significant: bool) -> Ruling:
    if not significant:
        summary = "No curve in the fitted values or in a regressor improves the fit by more than chance could."
        if curvature.partial_r2 >= LARGE_CURVE:
            summary += (
                f" One explains {curvature.partial_r2:.0%} of the residual variation, but rests on too few "
                "independent rows to tell, so plot the residuals."
            )
        return Ruling("no evidence", summary)
    share = curvature.partial_r2
    size = f"The relation is curved: a curve explains {number(100 * share, 2)}% of the residual variation"
    if share < MATERIAL_R2:
        return Ruling("minor", f"{size}, too little to matter.")
    if (found := _respecified(analysis, curvature)) is None:
        advice = "No power, log or product that was tried removes it. Plot the residuals against each regressor."
        return Ruling("problem", f"{size}. {advice}")
    proposal, better, cured = found
    left = "" if cured else " Some curvature remains after it, so plot the residuals too."
    summary = f"{size}. {_effect_of(proposal, analysis.fit, better)}{left}"
    return Ruling("problem", summary, Remedy.of(proposal.description, better.specification))


def has_lagged_outcome(fit: Fit) -> bool:
    outcome = set(columns_of(fit.design.formula.outcome.expression))
    nodes = (node for term in fit.design.formula.terms for variable in term for node in walk(variable.expression))
    return any(isinstance(n, Call) and n.function == "lag" and outcome & set(columns_of(n)) for n in nodes)


def without_instruments(fit: Fit) -> Ruling:
    summary = (
        "Residuals cannot show an omitted cause, reverse causation or a mismeasured regressor, because "
        "fitting makes them uncorrelated with the regressors. A causal graph ("
        + keyword("dag")
        + "), an instrument or a sensitivity analysis would help."
    )
    if fit.estimator.corrects_measurement_error:
        summary += " The fit corrects for measurement error, if the reliabilities given are right."
    if fit.design.formula.effects and has_lagged_outcome(fit):
        summary += " A lagged outcome with absorbed unit effects is biased, by about 1/T for T periods (Nickell)."
    return Ruling("not testable", summary)


def with_graph(fit: Fit, review: ControlReview, instruments: Ruling | None) -> Ruling:
    """The graph's verdict, or the instruments' if that is graver."""
    remedy = None
    if review.formula:
        remedy = Remedy.of("Fit the model that the graph calls for.", fit.specification.changed(review.formula))
    if instruments is None:
        return Ruling(review.verdict, review.summary, remedy)
    gravity = ["no evidence", "not testable", "handled", "minor", "problem"]
    verdict = max(review.verdict, instruments.verdict, key=gravity.index)
    return Ruling(verdict, review.summary + " " + instruments.summary, remedy, instruments.decided_by)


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
    if len(inflation) < 2:
        alone = "There are no two variables that could be collinear."
        return (), Ruling("minor", exact.strip()) if aliased else Ruling("no evidence", alone)
    worst = max(inflation, key=inflation.__getitem__)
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
        little = f"regressors overlap little: the largest VIF is {largest:.1f}."
        return tests, Ruling("minor", f"{exact.strip()} The other {little}") if aliased else Ruling(
            "no evidence", f"The {little}"
        )
    if fit.estimator.shrinks:
        return tests, Ruling("handled", f"Ridge steadies the estimates. Under least squares: {size}")
    entangled = [term for term, value in inflation.items() if value >= HIGH_VIF]
    positions = term_positions(analysis)
    if not _masked(analysis, [at for term in entangled for at in positions[term]]):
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
