"""The estimated absorbed effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import GroupIndex
from leastwise.engine.sample import Sample
from leastwise.engine.slopes import Slopes
from leastwise.estimators.predictor import LinearPredictor
from leastwise.estimators.solution import Solution


@dataclass(frozen=True, eq=False)
class AbsorbedEffect:
    """One value per group of `key`; NaN for a group with no rows in the fit.

    `slack` is a random change to all the effects that leaves every fitted value as it is. Where it does not cancel
    for a new combination of groups, the data cannot say what that combination's effect is. `weights` are the groups'
    totals. An effect is `solved` for unless its groups are unions of another's.
    """

    key: GroupIndex
    values: Array
    slack: Array
    weights: Array
    solved: bool

    @property
    def average(self) -> tuple[float, float]:
        """The mean and the variance over the fitted rows."""
        values, shares = np.nan_to_num(self.values), self.weights / max(self.weights.sum(), 1e-300)
        return float(shares @ values), float(shares @ (values - shares @ values) ** 2)

    @property
    def in_own_units(self) -> Array:
        """A slope is per unit of its variable."""
        return (
            np.where(self.key.varied, self.values * self.key.scales, np.nan)
            if isinstance(self.key, Slopes)
            else self.values
        )


def estimated_effects(sample: Sample, solution: Solution) -> tuple[AbsorbedEffect, ...]:
    if sample.fixed_effects is None:
        return ()
    effects = sample.fixed_effects
    parts = zip(
        LinearPredictor.of(sample, solution).effects, effects.slack(), effects.cells.group_weights, strict=False
    )
    return tuple(
        AbsorbedEffect(
            key.without_values() if isinstance(key, Slopes) else key, values, slack, weights, at in effects.solved
        )
        for at, ((key, values), slack, weights) in enumerate(parts)
    )


def effects_columns(effects: Sequence[AbsorbedEffect]) -> dict[str, Any]:
    names: list[str] = []
    levels: list[str] = []
    estimates = []
    for effect in effects:
        groups = np.flatnonzero(~np.isnan(values := effect.in_own_units))
        groups = groups[effect.key.sort_order(groups)]
        names += [effect.key.name] * len(groups)
        levels += effect.key.group_names(groups)
        estimates.append(values[groups])
    return {"effect": names, "level": levels, "estimate": np.concatenate(estimates)}
