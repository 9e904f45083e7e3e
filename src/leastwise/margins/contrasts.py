"""Linear combinations of coefficients: how each average effect is made, and its interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.margins.jacobian import FocalVariable
from leastwise.margins.profile import SampleProfile
from leastwise.model.fit import Fit
from leastwise.vcov.wald import AMPLE_DF, Inference, fewest_degrees, infer

# Beyond this many rows, a pass for degrees of freedom is spared where a bound shows them to be ample.
EXACT_DF_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Contrast:
    """Weights on some of the design's columns."""

    columns: Array
    weights: Array

    @classmethod
    def of(cls, columns: Any, weights: Any) -> "Contrast":
        used = np.flatnonzero(weights)
        return cls(np.asarray(columns)[used], np.asarray(weights, dtype=float)[used])

    @classmethod
    def unknown(cls) -> "Contrast":
        return cls.of([0], [math.nan])

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.weights).all())


class Answer(NamedTuple):
    """`non_estimable` names the dropped terms that the contrast cannot be told apart from."""

    estimate: float = math.nan
    se: float = math.nan
    t: float = math.nan
    df: float = math.nan
    p: float = math.nan
    low: float = math.nan
    high: float = math.nan
    non_estimable: tuple[str, ...] = ()


def changes_at(
    profile: SampleProfile, focal: FocalVariable, chosen: dict[str, Any], between: tuple[float, float] | None
) -> Array:
    """Columns × points: the focal variable's slope or, `between` two of its settings, the second less the first."""
    with np.errstate(all="ignore"):
        if between is None:
            return profile.jacobian.slopes_at(focal, profile.points(focal, chosen))
        first, second = (
            profile.jacobian.values_at(focal, profile.points(focal, chosen | {focal.slot: setting}))
            for setting in between
        )
        return np.asarray(second - first)


def average_slope(profile: SampleProfile, focal: FocalVariable) -> Contrast:
    """For a 0/1 number, the change from 0 to 1, which is its slope unless it sits inside a curve or has a cutoff."""
    stepped = (focal.curved and profile.extents[focal.slot].binary) or focal.slot in profile.cutoffs
    if not len(focal.columns) or focal.slot in profile.absorbed:
        return Contrast.unknown()
    if focal.plain or stepped:
        weights = changes_at(profile, focal, {}, (0, 1) if stepped else None)[:, 0]
        # Columns that never move were dropped, and must give no estimate rather than zero.
        return Contrast.of(focal.columns, weights if weights.any() else np.ones(len(weights)))
    return Contrast.of(focal.columns, np.concatenate([mean.ravel("F") for mean in profile.averages[focal.slot]]))


def average_difference(profile: SampleProfile, focal: FocalVariable, level: int, against: int) -> Contrast:
    """Every row at one level of a category, less every row at another."""
    if focal.slot in profile.absorbed:
        return Contrast.unknown()
    if focal.slot in profile.cutoffs:
        return Contrast.of(focal.columns, changes_at(profile, focal, {}, (against, level))[:, 0])
    columns, weights = [], []
    for term, mean in zip(focal.terms, profile.averages.get(focal.slot, [np.ones(1)]), strict=True):
        axis = next(at for at, part in enumerate(term.parts) if part.variable == focal.category)
        sizes = [part.size for part in term.parts]
        cells = np.indices(mean.shape).reshape(mean.ndim, -1)
        for own, sign in ((level, 1), (against, -1)):
            if own >= term.parts[axis].reference and mean.size:
                cells[axis] = own - term.parts[axis].reference
                columns.append(term.start + np.ravel_multi_index(tuple(cells), sizes, order="F"))
                weights.append(sign * mean.ravel())
    return Contrast.of(np.concatenate(columns), np.concatenate(weights)) if columns else Contrast.of([], [])


def answer(fit: Fit, contrasts: Sequence[Contrast]) -> dict[Contrast, Answer]:
    """All at once, since degrees of freedom may take a pass. One that leans on a dropped term has no answer."""
    position = np.full(fit.design.width, -1)
    position[fit.solution.columns] = np.arange(len(fit.terms))
    regressors = fit.design.columns["exogenous"] + fit.design.columns["endogenous"]
    dropped = [column for column in regressors if position[column] < 0]
    answers, combined = {}, []
    for contrast in contrasts:
        usable = contrast.finite and len(contrast.columns)
        non_estimable = _non_estimable(fit, contrast, dropped) if usable and dropped else ()
        places = position[contrast.columns] if usable else position[:0]
        if not len(contrast.columns):
            answers[contrast] = Answer(0.0, 0.0, low=0.0, high=0.0)
        elif not usable or (non_estimable and (places < 0).any()):
            answers[contrast] = Answer(non_estimable=non_estimable)
        elif len(places) == 1 and places[0] >= 0:
            answers[contrast] = _multiple(fit, int(places[0]), float(contrast.weights[0]))._replace(
                non_estimable=non_estimable
            )
        else:
            weights = np.zeros(len(fit.terms))
            weights[places[places >= 0]] = contrast.weights[places >= 0]
            combined.append((contrast, weights, non_estimable))
    if combined:
        stacked = np.array([weights for _, weights, _ in combined])
        results = combinations(fit, stacked, stacked @ fit.solution.coef)
        answers |= {
            one[0]: result._replace(non_estimable=one[2]) for one, result in zip(combined, results, strict=True)
        }
    return answers


def _non_estimable(fit: Fit, contrast: Contrast, dropped: list[int]) -> tuple[str, ...]:
    """A contrast is estimable only if it is orthogonal to each combination of columns that is zero in every row."""
    factor = fit.solution.factor
    lengths = fit.solution.column_lengths
    nulls = factor.mix[contrast.columns[:, None], dropped]
    real = np.abs(nulls) * lengths[contrast.columns, None] > 1e-7 * lengths[dropped]
    # A column that the absorbed effects leave as rounding error is tied to no other.
    real &= factor.coordinates[:, dropped].any(axis=0)
    parts = contrast.weights[:, None] * nulls * (real | (contrast.columns[:, None] == dropped))
    leaning = np.abs(parts.sum(axis=0)) > 1e-7 * np.abs(parts).sum(axis=0)
    return tuple(fit.design.names[dropped[at]] for at in np.flatnonzero(leaning))


def single_answer(found: Inference, place: int = 0) -> Answer:
    return Answer(*np.array(found)[:, place].tolist())


def _multiple(fit: Fit, place: int, weight: float) -> Answer:
    estimate, se, t, df, p, low, high, _ = single_answer(fit.statistics.inference, place)
    low, high = (low, high) if weight > 0 else (high, low)
    return Answer(estimate * weight, se * abs(weight), t * math.copysign(1, weight), df, p, low * weight, high * weight)


def combinations(fit: Fit, weights: Array, estimates: Array) -> list[Answer]:
    """For `estimates` whose errors are those of `weights` (combinations × terms) times the coefficients."""
    vcov = fit.variance
    fewest = fewest_degrees(vcov, weights)
    ample = fit.nobs > EXACT_DF_ROWS and (fewest > AMPLE_DF).all()
    inference = infer(vcov, estimates, fit.level, weights, fewest if ample else None)
    return [Answer(*row) for row in np.array(inference).T.tolist()]
