"""The verdict on the strength of instruments."""

import numpy as np

from leastwise.diagnostics.findings import Remedy, Ruling
from leastwise.diagnostics.question import Question
from leastwise.diagnostics.remedies.changes import change_under, try_vcov
from leastwise.model.instrumented import InstrumentSummary


def judge_strength(question: Question, summary: InstrumentSummary) -> Ruling:
    fit = question.fit
    if np.isnan(summary.deciding.statistic):
        return Ruling("not testable", f"The instruments' strength cannot be measured. {summary.deciding.note}")
    if not summary.weak:
        return Ruling("no evidence", f"The instruments are strong enough ({summary.measure}).")
    fault = f"The instruments are weak ({summary.measure}), so the estimate is biased towards least squares"
    found, inverted = summary.robust_set, fit.variance.kind.inverted
    fault += "." if inverted else " and its interval is too narrow."
    if found is None:
        return Ruling("problem", f"{fault} Only stronger instruments avoid this.")
    if found.intervals == ((-np.inf, np.inf),):
        advice = f"{fault} The {found.test} interval excludes no value at all."
    else:
        advice = f"{fault} Report the {found.test} interval, {found}, which holds however weak they are."
    if inverted or (better := try_vcov(fit)) is None:
        return Ruling("problem", advice)
    change = change_under(question, question.under(better), None)
    remedy = Remedy.of("Use the default interval, which allows for weak instruments.", better.specification)
    return Ruling("problem", advice + (f" With the remedy, {change}." if change else ""), remedy, change)
