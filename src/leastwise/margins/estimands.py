"""What to estimate for each focal variable: its average effect, how that varies, where it turns and where it jumps."""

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
from leastwise.margins.jacobian import FocalVariable
from leastwise.margins.profile import Extent, SampleProfile
from leastwise.margins.turns import Turn, find_turns

MAX_LISTED_GROUPS = 8
MAX_COMPARED_GROUPS = 300
MAX_PARTNERS = 5
MAX_INTERACTION_CELLS = 60

Kind = Literal["slope", "indicator", "level", "jump", "absorbed"]


@dataclass(frozen=True)
class Cases:
    """The effect at some `settings` of the variable `along`. With `extremes`, they are the lowest and highest group."""

    along: FocalVariable
    settings: list[float]
    contrasts: list[Contrast]
    extremes: bool = False


@dataclass(frozen=True)
class Estimand:
    """`between` holds the two settings that a level, an indicator or a jump compares.

    `at_mean` marks a slope that has no average. With `across`, the estimand is an interaction: how the effect differs
    between the reference (or 0) and that setting of another focal variable.
    """

    focal: FocalVariable
    kind: Kind
    contrast: Contrast
    between: tuple[float, float] | None = None
    cases: tuple[Cases, ...] = ()
    turns: tuple[Turn, ...] = ()
    at_mean: bool = False
    from_first: Contrast | None = None
    across: tuple[FocalVariable, int] | None = None

    @property
    def contrasts(self) -> list[Contrast]:
        extra = [self.from_first] if self.from_first else []
        extra += [turn.slope for turn in self.turns]
        return [self.contrast, *extra, *(contrast for cases in self.cases for contrast in cases.contrasts)]


def estimands_of(profile: SampleProfile, focal: FocalVariable) -> Iterator[Estimand]:
    """One for a slope, and one for each level or jump."""
    if focal.slot in profile.absorbed:
        yield Estimand(focal, "absorbed", Contrast.unknown())
        return
    if focal.levels is not None:
        for level in focal.compared:
            against = level - 1 if focal.levels.ordered else focal.reference
            estimand = Estimand(focal, "level", average_difference(profile, focal, level, against), (against, level))
            if against != focal.reference:
                estimand = replace(estimand, from_first=average_difference(profile, focal, level, 0))
            yield estimand
        return
    contrast = average_slope(profile, focal)
    if profile.extents[focal.slot].binary:
        yield Estimand(focal, "indicator", contrast, (0, 1))
        return
    if at_mean := not contrast.finite and bool(len(focal.columns)):
        contrast = Contrast.of(focal.columns, changes_at(profile, focal, {}, None)[:, 0])
    yield Estimand(focal, "slope", contrast, at_mean=at_mean)
    for bound in _thresholds(profile, focal):
        around = (math.nextafter(bound, -math.inf), math.nextafter(bound, math.inf))
        jump = changes_at(profile, focal, {}, around)[:, 0]
        extent = profile.extents[focal.slot]
        across = np.abs(changes_at(profile, focal, {}, (extent.low, extent.high))[:, 0])
        if (real := np.abs(jump) > 1e-6 * across).any():
            yield Estimand(focal, "jump", Contrast.of(focal.columns, jump * real), (bound, bound))


def interaction_estimands(profile: SampleProfile) -> Iterator[Estimand]:
    """For each pair that a term crosses: how the effect of the more continuous one differs across the other."""
    jacobian = profile.jacobian
    pairs: dict[frozenset[str], list[FocalVariable]] = {}

    def coarseness(focal: FocalVariable) -> int:
        return 3 if focal.levels is not None else 2 if profile.extents[focal.slot].binary else int(not focal.curved)

    for term in (term for term in jacobian.design.terms if term.role != "instrument"):
        slots = dict.fromkeys(jacobian.reads[v][0] for v in term.term if len(jacobian.reads[v]) == 1)
        for pair in combinations(slots, 2):
            pairs.setdefault(frozenset(pair), sorted(map(jacobian.focals.__getitem__, pair), key=coarseness))
    for focal, other in pairs.values():
        # Between two curves there is no one number to give.
        if not coarseness(other) or len(focal.compared) * len(other.compared) > MAX_INTERACTION_CELLS:
            continue
        if any(one.low == one.high for one in map(profile.extents.get, (focal.slot, other.slot)) if one):
            continue
        for level, setting in product(focal.compared, other.compared):
            between = (focal.reference, level) if coarseness(focal) > 1 else None
            first, second = changes_at(profile, focal, {other.slot: np.array([other.reference, setting])}, between).T
            contrast = Contrast.of(focal.columns, second - first)
            kind: Kind = "level" if focal.levels else "indicator" if between else "slope"
            yield Estimand(focal, kind, contrast, between, across=(other, setting))


def _thresholds(profile: SampleProfile, focal: FocalVariable) -> list[float]:
    if not focal.curved:
        return []
    found = (threshold(node) for formula in profile.jacobian.formulas.values() for node in walk(formula))
    extent = profile.extents[focal.slot]
    bounds = {one[1] for one in found if one and one[0] == Name(focal.slot)}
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


def _settings(profile: SampleProfile, focal: FocalVariable) -> list[float]:
    if focal.levels is not None:
        return list(range(len(focal.levels))) if len(focal.levels) <= MAX_COMPARED_GROUPS else []
    extent = profile.extents[focal.slot]
    if bounds := _thresholds(profile, focal):
        edges = np.unique([extent.low, *bounds, extent.high])
        return list(((edges[1:] + edges[:-1]) / 2).tolist())
    return typical_values(extent)


def with_variation(profile: SampleProfile, estimand: Estimand, coef: Array) -> Estimand:
    """With its turns, and its values at other settings. `coef` is by design column."""
    focal = estimand.focal
    if estimand.across or estimand.kind in ("absorbed", "jump") or len(focal.levels or ()) > 2 * MAX_LISTED_GROUPS:
        return estimand
    if estimand.kind == "slope" and focal.curved and len(focal.columns):
        estimand = replace(estimand, turns=find_turns(profile, focal, coef))
    return replace(estimand, cases=tuple(_cases(profile, estimand, coef)))


def _cases(profile: SampleProfile, estimand: Estimand, coef: Array) -> Iterator[Cases]:
    focal, cutoff = estimand.focal, profile.cutoffs.get(estimand.focal.slot)
    own = [focal.slot] if focal.curved and estimand.kind == "slope" else []
    for along in (profile.jacobian.focals[slot] for slot in own + focal.partners[:MAX_PARTNERS]):
        settings = np.array(_settings(profile, along))
        if len(settings) < 2 or not len(focal.columns) or (cutoff and cutoff.running == along.slot):
            continue
        weights = changes_at(profile, focal, {along.slot: settings}, estimand.between)
        finite = np.isfinite(weights).all(axis=0)
        settings, weights = settings[finite], weights[:, finite]
        if np.allclose(weights, weights[:, :1], rtol=1e-9, atol=0):
            continue
        extremes = len(settings) > MAX_LISTED_GROUPS
        shown = np.argsort(coef[focal.columns] @ weights)[[0, -1]] if extremes else np.arange(len(settings))
        contrasts = [Contrast.of(focal.columns, weights[:, at]) for at in shown]
        yield Cases(along, settings[shown].tolist(), contrasts, extremes)
