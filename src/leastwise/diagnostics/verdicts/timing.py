"""The verdict on a treatment's timing: comparisons with rows already treated, and trends before treatment."""

import math
from dataclasses import replace

import numpy as np

from leastwise.diagnostics.findings import Remedy, Ruling
from leastwise.diagnostics.question import Question
from leastwise.diagnostics.remedies.changes import Change, changes, one_error, try_refit
from leastwise.diagnostics.tests.timing import Timing
from leastwise.diagnostics.thresholds import ALPHA, MATERIAL_CHANGE, OVERTURNED, SUGGESTIVE
from leastwise.document.formatting import number, p_clause
from leastwise.formula.terms import Slope
from leastwise.hints import function
from leastwise.margins.contrasts import Answer, combinations, single_answer
from leastwise.margins.treatment import average_effect
from leastwise.model.event_study import EventStudy
from leastwise.model.fit import Fit
from leastwise.vcov.records import Test

_OWN_TRENDS = "Give each unit its own trend. That mends only a steady drift."
_GRAVITY = ("not testable", "no evidence", "minor", "problem")


def _own_answer(timing: Timing) -> Answer:
    if timing.study:
        return average_effect(timing.fit, timing.study)
    return combinations(timing.fit, timing.weights[None], timing.weights[None] @ timing.fit.solution.coef)[0]


def _change(question: Question, timing: Timing, before: Answer, better: Fit) -> Change:
    key = timing.fit.design.names[timing.term.start] if timing.term else better.terms[0]
    after = single_answer(better.statistics.inference)
    change = changes(question, {key: after}, one_error, {key: before})[key]
    return replace(change, variable="the average effect") if timing.study and timing.study.written else change


def _weights_clause(timing: Timing) -> str:
    if (found := timing.negative_weights()) is None:
        return ""
    if not found.negative:
        return " No treated row gets a negative weight."
    return (
        f" {found.negative / found.rows:.0%} of the treated rows ({found.negative:,} of {found.rows:,}) get negative "
        f"weights, which sum to {number(found.total, 2)}."
    )


def _interacts(timing: Timing) -> bool:
    own = set(timing.term.term) if timing.term else None
    return own is not None and any(own < set(term) for term in timing.fit.design.formula.terms)


def _overturned(change: Change, test: Test) -> bool:
    """With few untreated units the test has little power, and the comparisons are known to be unsound."""
    sizes = (change.before.estimate, change.after.estimate)
    large = abs(sizes[0] - sizes[1]) > OVERTURNED * max(map(abs, sizes))
    return large and "estimate" in change.grounds and abs(test.statistic) > SUGGESTIVE


def _staggering(question: Question, timing: Timing) -> Ruling | None:
    """None if no treated row is compared with one that was treated before it."""
    if timing.obstacle:
        lead = f"Two-way effects can mislead where the effect changes over time.{_weights_clause(timing)} "
        return Ruling("not testable", lead + function("did") + " cannot check it here. " + timing.obstacle)
    if not (timing.staggered and timing.robust and (rollout := timing.rollout)):
        return None
    when = (
        f"staggered over {len(rollout.dates):,} dates"
        if len(rollout.dates) > 1
        else "earlier for some units than the data"
    )
    fault = f"Adoption is {when}, so the fit uses already treated rows as comparisons.{_weights_clause(timing)}"
    remedy = Remedy.of("Compare only with rows that are not yet treated.", timing.robust.specification)
    if timing.fit.estimator.likelihood or _interacts(timing):
        reason = "is linear" if timing.fit.estimator.likelihood else "has no interactions"
        return Ruling("not testable", f"{fault} The remedy {reason}, so the two estimates do not compare.", remedy)
    test, change = timing.difference(), _change(question, timing, _own_answer(timing), timing.robust)
    if test.p >= ALPHA and not _overturned(change, test):
        summary = f"{fault} By imputation, {replace(change, grounds=())}, a gap that chance could explain."
        return Ruling("no evidence", summary, remedy, further=(test,))
    if not change.grounds:
        return Ruling("minor", f"{fault} The answer stands: by imputation, {change}.", remedy, change, test)
    return Ruling("problem", f"{fault} By imputation, {change}.", remedy, change, test, cause="staggered adoption")


def _with_trends(robust: Fit | None) -> Fit | None:
    if robust is None or (formula := robust.design.formula).slopes:
        return None
    slope = Slope(robust.estimator.followed_unit, robust.specification.options["time"])
    return try_refit(robust, str(replace(formula, slopes=(slope,))), method=None)


def _typical_lead(study: EventStudy) -> float:
    """Their root mean square by treated weight, less what noise adds to it."""
    found, leads = study.pointwise, study.leads
    return math.sqrt(
        max(np.average(found.estimate[leads] ** 2 - found.se[leads] ** 2, weights=study.path.sizes[leads]), 0.0)
    )


def _pretrends(question: Question, timing: Timing, significant: bool) -> Ruling:
    if (study := timing.leads) is None or not study.pretrend.p >= 0:
        return Ruling(
            "not testable", f"Trends before treatment cannot be compared. {study.pretrend.note}" if study else ""
        )
    p = p_clause(study.pretrend.p)
    if not significant:
        doubt = (
            "That is significant on its own, but not among several tests."
            if study.pretrend.p < ALPHA
            else "A small drift would go unseen."
        )
        return Ruling("no evidence", f"Trends before treatment do not differ clearly (p {p}). {doubt}")
    # Staggered adoption distorts the fit's own estimate, which is no fault of the trends.
    robust = timing.robust if timing.staggered or timing.fit.estimator.likelihood else None
    before = single_answer(robust.statistics.inference) if robust else _own_answer(timing)
    lead, trended = _typical_lead(study), None if timing.fit.estimator.likelihood else _with_trends(timing.robust)
    fault = f"Trends were not parallel before treatment (p {p}): the leads are about {number(lead, 2)} in size, "
    fault += f"against an effect of {number(before.estimate, 3)}."
    change = _change(question, timing, before, trended) if trended else None
    remedy = Remedy.of(_OWN_TRENDS, trended.specification) if trended else None
    summary = fault + (f" With a trend for each unit, {change}." if change else "")
    if lead > MATERIAL_CHANGE * abs(before.estimate) or (change and "estimate" in change.grounds):
        return Ruling("problem", summary, remedy, change, cause="trends before treatment")
    return Ruling("minor", summary, remedy, change)


def judge_timing(question: Question, timing: Timing, significant: bool = False) -> Ruling:
    """The graver of the two, with the words of both. `significant` is about the trends before treatment."""
    trends, staggering = _pretrends(question, timing, significant), _staggering(question, timing)
    if staggering is None:
        return trends
    graver = max(staggering, trends, key=lambda ruling: _GRAVITY.index(ruling.verdict))
    if trends.verdict == "problem":
        # Its remedy compares with untreated rows too, and so mends both.
        graver = trends
    elif staggering.verdict == "not testable":
        graver = staggering
    further = tuple(filter(None, (staggering.decided_by, *staggering.further)))
    summary = staggering.summary + (" " + trends.summary if trends.summary else "")
    return graver._replace(summary=summary, further=() if graver.decided_by else further)
