"""The intercept, explained only where the case that it describes is like those in the data."""

import math
from collections.abc import Iterator

import numpy as np

from leastwise.design.coding import Part
from leastwise.document.formatting import number, percent
from leastwise.errors import in_prose
from leastwise.margins.accounts import Context
from leastwise.margins.contrasts import Contrast, answer
from leastwise.margins.profile import Survey
from leastwise.margins.records import Effect
from leastwise.margins.wording import capital

MAX_BASELINE_SETTINGS = 8
USUAL_SDS = 3


def intercepts(context: Context) -> Iterator[Effect]:
    """The intercept or, without one, the levels of the category that takes its place."""
    fit, surface = context.fit, context.survey.surface
    zeros = None if fit.design.formula.effects else _baseline(context.survey)
    if zeros is None:
        return
    where = {slot: subject.at(zeros.get(slot, 0)) for slot, subject in context.subjects.items()}

    def listed(settings: dict[str, str]) -> list[str]:
        phrases = list(settings.values())
        if len(phrases) <= MAX_BASELINE_SETTINGS:
            return phrases
        return [*phrases[:3], "the other terms are zero"]

    places = {0: where}
    for term in (term for term in fit.design.terms if len(term.parts) == 1 and term.role != "instrument"):
        if term.parts[0].levels is not None and not term.parts[0].reference:
            (slot,) = surface.reads[term.term[0]]
            for level, column in enumerate(term.span):
                own = {slot: context.subjects[slot].at(level)}
                places[column] = own | where | own
    contrasts = {column: Contrast.of([column], [1.0]) for column in fit.solution.columns if column in places}
    answers = answer(fit, list(contrasts.values()))
    for column, contrast in contrasts.items():
        # One that stands in for a dropped term describes some other case.
        if not answers[contrast].tangled:
            yield _effect(context, column, listed(places[column]))


def _baseline(survey: Survey) -> dict[str, float] | None:
    """The numeric settings at which every numeric variable is zero, if they all lie among the usual values."""
    surface, found = survey.surface, {}
    parts = {part.variable: part for term in surface.design.terms for part in term.parts}
    readers: dict[str, list[Part]] = {lever.slot: [] for lever in surface.numeric}
    for variable in surface.formulas:
        if len(surface.reads[variable]) != 1:
            return None
        readers[surface.reads[variable][0]].append(parts[variable])
    for lever in surface.numeric:
        extent, own = survey.extents[lever.slot], readers[lever.slot]
        with np.errstate(all="ignore"):
            mean = {lever.slot: np.array([extent.mean])}
            root = extent.mean - surface.factor(own[0], mean)[0, 0] / surface.factor(own[0], mean, lever)[0, 0]
            tried = np.array([0.0, root, extent.low, extent.high])
            values = np.abs(np.vstack([surface.factor(part, {lever.slot: tried}) for part in own]))
            vanish = (values[:, :3] <= 1e-9 * values[:, 2:].max(axis=1, keepdims=True)).all(axis=0)
        inside = [value for value in tried[:3][vanish].tolist() if extent.low <= value <= extent.high]
        if not inside or (not extent.binary and abs(inside[0] - extent.mean) > USUAL_SDS * extent.sd):
            return None
        found[lever.slot] = inside[0]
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
        change="",
        scale="percent" if suffix == "%" else outcome.units or "units",
        p=fit.p[name],
    )
