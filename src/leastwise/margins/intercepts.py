"""The intercept, explained only where the case that it describes is like those in the data."""

import math
from collections.abc import Iterator

import numpy as np

from leastwise.design.coding import Part
from leastwise.document.formatting import number, percent
from leastwise.errors import in_prose
from leastwise.margins.accounts import Context
from leastwise.margins.contrasts import Contrast, answer
from leastwise.margins.profile import SampleProfile
from leastwise.margins.records import Effect
from leastwise.margins.wording import capital

MAX_BASELINE_SETTINGS = 8
USUAL_SDS = 3


def intercepts(context: Context) -> Iterator[Effect]:
    """The intercept or, without one, the levels of the category that takes its place."""
    fit, jacobian = context.fit, context.profile.jacobian
    zeros = None if fit.design.formula.effects or not fit.estimator.linear else _baseline(context.profile)
    if zeros is None:
        return
    where = {slot: phrasing.at(zeros.get(slot, 0)) for slot, phrasing in context.phrasings.items()}

    def listed(settings: dict[str, str]) -> list[str]:
        phrases = list(settings.values())
        if len(phrases) <= MAX_BASELINE_SETTINGS:
            return phrases
        return [*phrases[:3], "the other terms are zero"]

    places = {0: where}
    for term in (term for term in fit.design.terms if len(term.parts) == 1 and term.role != "instrument"):
        if term.parts[0].levels is not None and not term.parts[0].reference:
            (slot,) = jacobian.reads[term.term[0]]
            for level, column in enumerate(term.span):
                own = {slot: context.phrasings[slot].at(level)}
                places[column] = own | where | own
    contrasts = {column: Contrast.of([column], [1.0]) for column in fit.solution.columns if column in places}
    answers = answer(fit, list(contrasts.values()))
    for column, contrast in contrasts.items():
        # One that stands in for a dropped term describes some other case.
        if not answers[contrast].non_estimable:
            yield _effect(context, column, listed(places[column]))


def _baseline(profile: SampleProfile) -> dict[str, float] | None:
    """The numeric settings at which every numeric variable is zero, if they all lie among the usual values."""
    jacobian, found = profile.jacobian, {}
    parts = {part.variable: part for term in jacobian.design.terms for part in term.parts}
    readers: dict[str, list[Part]] = {focal.slot: [] for focal in jacobian.numeric}
    for variable in jacobian.formulas:
        if len(jacobian.reads[variable]) != 1:
            return None
        readers[jacobian.reads[variable][0]].append(parts[variable])
    for focal in jacobian.numeric:
        extent, own = profile.extents[focal.slot], readers[focal.slot]
        with np.errstate(all="ignore"):
            mean = {focal.slot: np.array([extent.mean])}
            zero = extent.mean - jacobian.factor(own[0], mean)[0, 0] / jacobian.factor(own[0], mean, focal)[0, 0]
            tried = np.array([0.0, zero, extent.low, extent.high])
            values = np.abs(np.vstack([jacobian.factor(part, {focal.slot: tried}) for part in own]))
            vanish = (values[:, :3] <= 1e-9 * values[:, 2:].max(axis=1, keepdims=True)).all(axis=0)
        inside = [value for value in tried[:3][vanish].tolist() if extent.low <= value <= extent.high]
        if not inside or (not extent.binary and abs(inside[0] - extent.mean) > USUAL_SDS * extent.sd):
            return None
        found[focal.slot] = inside[0]
    return found


def _effect(context: Context, column: int, where: list[str]) -> Effect:
    """The fitted outcome where every other column is zero."""
    fit, outcome, name = context.fit, context.outcome, context.fit.design.names[column]

    def convert(value: float) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(value * outcome.factor)) if outcome.mode == "log" else outcome.convert(value)

    estimate, low, high = (convert(values[name]) for values in (fit.coef, fit.ci_low, fit.ci_high))
    suffix = "%" if outcome.mode in ("probability", "growth") else f" {outcome.units}".rstrip()
    kind = {"probability": "", "log": "geometric mean of "}.get(outcome.mode, "average ") * (outcome.quantile is None)
    interval = (
        ""
        if math.isnan(low)
        else f" ({percent(fit.level)} interval {number(low, 3)}{suffix * (suffix == '%')} to {number(high, 3)}{suffix})"
    )
    opening = f"where {in_prose(where)}, " if where else ""
    return Effect(
        variable=name,
        estimate=estimate,
        low=low,
        high=high,
        sentence=capital(
            f"{opening}the estimated {kind}{outcome.statistic} is {number(estimate, 3)}{suffix}{interval}."
        ),
        line=f"{number(estimate, 3)}{suffix}{interval}",
        change="",
        scale="percent" if suffix == "%" else outcome.units or "units",
        p=fit.p[name],
    )
