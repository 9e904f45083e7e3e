"""The estimated absorbed effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import Key
from leastwise.estimators.solution import Solution


@dataclass(frozen=True, eq=False)
class AbsorbedEffect:
    """One value per group of `key`; NaN for a group with no rows in the fit.

    `slack` is a random change to all the effects that leaves every fitted value as it is. Where it does not cancel
    for a new combination of groups, the data cannot say what that combination's effect is.
    """

    key: Key
    values: Array
    slack: Array


def estimated_effects(solution: Solution) -> tuple[AbsorbedEffect, ...]:
    """The first effect carries the level; each other one averages zero over the rows.

    An effect whose groups are unions of another's is zero throughout.
    """
    sample = solution.sample
    if (absorption := sample.absorption) is None:
        return ()
    outcome_less_terms = np.zeros(sample.design.width)
    outcome_less_terms[-1], outcome_less_terms[solution.columns] = 1.0, -solution.estimate.coef
    values = [np.zeros(key.size) for key in absorption.effects]
    for key, table in sample.recipe.effects:
        values[absorption.effects.index(key)] += table @ outcome_less_terms[1:]
    first, *others = sorted(absorption.solved)
    for other in others:
        mean = np.average(values[other], weights=absorption.cells.group_weights[other])
        values[other] -= mean
        values[first] += mean
    parts = zip(absorption.effects, values, absorption.used, absorption.slack(), strict=True)
    return tuple(AbsorbedEffect(key, np.where(used, own, np.nan), slack) for key, own, used, slack in parts)


def effects_columns(effects: Sequence[AbsorbedEffect]) -> dict[str, Any]:
    names: list[str] = []
    levels: list[str] = []
    estimates = []
    for effect in effects:
        groups = np.flatnonzero(~np.isnan(effect.values))
        groups = groups[effect.key.sort_order(groups)]
        names += [effect.key.name] * len(groups)
        levels += effect.key.group_names(groups)
        estimates.append(effect.values[groups])
    return {"effect": names, "level": levels, "estimate": np.concatenate(estimates)}
