"""What to ask of each lever: its average effect, how that varies, where it turns and where it jumps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Literal

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.formula.expressions import Name, walk
from leastwise.margins.contrasts import Contrast, average_difference, average_slope, changes_at
from leastwise.margins.focal import threshold
from leastwise.margins.jacobian import Lever
from leastwise.margins.profile import Extent, Survey
from leastwise.margins.turns import Turn, find_turns

MAX_LISTED_GROUPS = 8
MAX_COMPARED_GROUPS = 300
MAX_PARTNERS = 5
MAX_INTERACTION_CELLS = 60

Kind = Literal["slope", "indicator", "level", "jump", "absorbed"]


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

    `at_mean` marks a slope that has no average. With `across`, the question is an interaction: how the effect differs
    between the reference (or 0) and that setting of another lever.
    """

    lever: Lever
    kind: Kind
    contrast: Contrast
    between: tuple[float, float] | None = None
    cases: tuple[Cases, ...] = ()
    turns: tuple[Turn, ...] = ()
    at_mean: bool = False
    from_first: Contrast | None = None
    across: tuple[Lever, int] | None = None

    @property
    def contrasts(self) -> list[Contrast]:
        extra = [self.from_first] if self.from_first else []
        extra += [turn.slope for turn in self.turns]
        return [self.contrast, *extra, *(contrast for cases in self.cases for contrast in cases.contrasts)]


def ask(survey: Survey, lever: Lever, coef: Array) -> Iterator[Question]:
    """`coef` is by design column."""
    if lever.slot in survey.absorbed:
        yield Question(lever, "absorbed", Contrast.unknown())
        return
    if lever.levels is not None:
        for level in lever.compared:
            against = level - 1 if lever.levels.ordered else lever.reference
            question = Question(lever, "level", average_difference(survey, lever, level, against), (against, level))
            if against != lever.reference:
                question = replace(question, from_first=average_difference(survey, lever, level, 0))
            yield _with_cases(survey, question, coef) if len(lever.levels) <= 2 * MAX_LISTED_GROUPS else question
        return
    contrast = average_slope(survey, lever)
    if survey.extents[lever.slot].binary:
        yield _with_cases(survey, Question(lever, "indicator", contrast, (0, 1)), coef)
        return
    question = Question(
        lever, "slope", contrast, turns=find_turns(survey, lever, coef) if lever.curved and len(lever.columns) else ()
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


def ask_interactions(survey: Survey) -> Iterator[Question]:
    """For each pair that a term crosses: how the effect of the more continuous one differs across the other."""
    surface = survey.surface
    pairs: dict[frozenset[str], list[Lever]] = {}

    def coarseness(lever: Lever) -> int:
        return 3 if lever.levels is not None else 2 if survey.extents[lever.slot].binary else int(not lever.curved)

    for term in (term for term in surface.design.terms if term.role != "instrument"):
        slots = dict.fromkeys(surface.reads[v][0] for v in term.term if len(surface.reads[v]) == 1)
        for pair in combinations(slots, 2):
            pairs.setdefault(frozenset(pair), sorted(map(surface.levers.__getitem__, pair), key=coarseness))
    for lever, other in pairs.values():
        # Between two curves there is no one number to give.
        if not coarseness(other) or len(lever.compared) * len(other.compared) > MAX_INTERACTION_CELLS:
            continue
        if any(one.low == one.high for one in map(survey.extents.get, (lever.slot, other.slot)) if one):
            continue
        for level, setting in product(lever.compared, other.compared):
            between = (lever.reference, level) if coarseness(lever) > 1 else None
            first, second = changes_at(survey, lever, {other.slot: np.array([other.reference, setting])}, between).T
            contrast = Contrast.of(lever.columns, second - first)
            kind: Kind = "level" if lever.levels else "indicator" if between else "slope"
            yield Question(lever, kind, contrast, between, across=(other, setting))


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
