"""What to ask of each lever: its average effect, how that varies, where it turns and where it jumps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from leastwise.data.arrays import Array
from leastwise.design.coding import Part
from leastwise.effects.contrasts import Contrast, average_difference, average_slope, changes_at
from leastwise.effects.levers import threshold
from leastwise.effects.surface import Lever
from leastwise.effects.survey import Extent, Survey
from leastwise.formula.expressions import Name, walk

MAX_LISTED_GROUPS = 8
MAX_COMPARED_GROUPS = 300
MAX_PARTNERS = 5
USUAL_SDS = 3
_GRID = 513


@dataclass(frozen=True)
class Cases:
    """The effect at some `settings` of the lever `along`. With `extremes`, they are the lowest and highest group."""

    along: Lever
    settings: list[float]
    contrasts: list[Contrast]
    extremes: bool = False


@dataclass(frozen=True)
class Question:
    """`between` holds the two settings that a level, an indicator or a jump compares.

    `at_mean` marks a slope that has no average. `turns` pairs each turning point with whether it is a peak.
    """

    lever: Lever
    kind: Literal["slope", "indicator", "level", "jump"]
    contrast: Contrast
    between: tuple[float, float] | None = None
    cases: tuple[Cases, ...] = ()
    turns: tuple[tuple[float, bool], ...] = ()
    at_mean: bool = False
    from_first: Contrast | None = None

    @property
    def contrasts(self) -> list[Contrast]:
        extra = [self.from_first] if self.from_first else []
        return [self.contrast, *extra, *(contrast for cases in self.cases for contrast in cases.contrasts)]


def ask(survey: Survey, lever: Lever, coef: Array) -> Iterator[Question]:
    """`coef` is by design column."""
    if lever.levels is not None:
        for level in range(1, len(lever.levels)):
            against = level - 1 if lever.levels.ordered else 0
            question = Question(lever, "level", average_difference(survey, lever, level, against), (against, level))
            if against:
                question = replace(question, from_first=average_difference(survey, lever, level, 0))
            yield _with_cases(survey, question, coef) if len(lever.levels) <= 2 * MAX_LISTED_GROUPS else question
        return
    contrast = average_slope(survey, lever)
    if survey.extents[lever.slot].binary:
        yield _with_cases(survey, Question(lever, "indicator", contrast, (0, 1)), coef)
        return
    question = Question(
        lever, "slope", contrast, turns=_turns(survey, lever, coef) if lever.curved and len(lever.columns) else ()
    )
    if not contrast.finite and len(lever.columns):
        at_mean = Contrast.of(lever.columns, changes_at(survey, lever, {}, None)[:, 0])
        question = replace(question, contrast=at_mean, at_mean=True)
    yield _with_cases(survey, question, coef)
    for bound in _thresholds(survey, lever):
        around = (math.nextafter(bound, -math.inf), math.nextafter(bound, math.inf))
        jump = changes_at(survey, lever, {}, around)[:, 0]
        extent = survey.extents[lever.slot]
        across = np.abs(changes_at(survey, lever, {}, (extent.low, extent.high))[:, 0])
        if (real := np.abs(jump) > 1e-6 * across).any():
            yield Question(lever, "jump", Contrast.of(lever.columns, jump * real), (bound, bound))


def _thresholds(survey: Survey, lever: Lever) -> list[float]:
    if not lever.curved:
        return []
    found = (threshold(node) for formula in survey.surface.formulas.values() for node in walk(formula))
    extent = survey.extents[lever.slot]
    bounds = {one[1] for one in found if one and one[0] == Name(lever.slot)}
    return sorted(bound for bound in bounds if extent.low <= bound <= extent.high)


def typical_values(extent: Extent) -> list[float]:
    """The mean and one standard deviation either side, rounded, and kept inside the data."""
    if extent.binary:
        return [0.0, 1.0]
    digits = 1 - math.floor(math.log10(extent.sd)) if extent.sd > 0 else 0
    values = (
        round(extent.mean + side * extent.sd, 0 if extent.dated and digits < 1 else digits) for side in (-1, 0, 1)
    )
    return list(dict.fromkeys(min(max(value, extent.low), extent.high) for value in values))


def _settings(survey: Survey, lever: Lever) -> list[float]:
    if lever.levels is not None:
        return list(range(len(lever.levels))) if len(lever.levels) <= MAX_COMPARED_GROUPS else []
    extent = survey.extents[lever.slot]
    if bounds := _thresholds(survey, lever):
        edges = np.unique([extent.low, *bounds, extent.high])
        return list(((edges[1:] + edges[:-1]) / 2).tolist())
    return typical_values(extent)


def _with_cases(survey: Survey, question: Question, coef: Array) -> Question:
    lever, found = question.lever, []
    own = [lever.slot] * (lever.curved and question.kind == "slope")
    for along in (survey.surface.levers[slot] for slot in own + lever.partners[:MAX_PARTNERS]):
        settings = np.array(_settings(survey, along))
        if len(settings) < 2 or not len(lever.columns):
            continue
        weights = changes_at(survey, lever, {along.slot: settings}, question.between)
        finite = np.isfinite(weights).all(axis=0)
        settings, weights = settings[finite], weights[:, finite]
        if np.allclose(weights, weights[:, :1], rtol=1e-9, atol=0):
            continue
        extremes = len(settings) > MAX_LISTED_GROUPS
        shown = np.argsort(coef[lever.columns] @ weights)[[0, -1]] if extremes else np.arange(len(settings))
        contrasts = [Contrast.of(lever.columns, weights[:, at]) for at in shown]
        found.append(Cases(along, settings[shown].tolist(), contrasts, extremes))
    return replace(question, cases=tuple(found))


def _turns(survey: Survey, lever: Lever, coef: Array) -> tuple[tuple[float, bool], ...]:
    """Where the slope changes sign: found on a grid over the data, which is then narrowed."""
    extent, own = survey.extents[lever.slot], coef[lever.columns]

    def slope_at(grid: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(own @ changes_at(survey, lever, {lever.slot: grid}, None))

    def crossings(low: float, high: float) -> list[tuple[float, float, bool]]:
        grid = np.linspace(low, high, _GRID)
        slope = slope_at(grid)
        signed = np.isfinite(slope) & (slope != 0)
        grid, rising = grid[signed], slope[signed] > 0
        return [(grid[at], grid[at + 1], bool(rising[at])) for at in np.flatnonzero(rising[1:] != rising[:-1])]

    turns = []
    for low, high, peak in crossings(extent.low, extent.high):
        first = low
        for _ in range(4):
            low, high, _ = next(iter(crossings(low, high)), (low, high, peak))
        middle = float(low + high) / 2
        near, far = np.abs(slope_at(np.array([low, first])))
        # Towards a pole the slope grows, and towards a turning point it does not.
        if near <= 1e3 * far or near <= np.abs(slope_at(np.array([extent.low, extent.high]))).max():
            turns.append((0.0 if low <= 0 <= high else middle, peak))
    return tuple(turns)


def baseline(survey: Survey) -> dict[str, float] | None:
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
