"""Leverage: the diagonal of the hat matrix, with any absorbed effects."""

from dataclasses import dataclass

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.fixed_effects import Directions, WeighedEffects
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.hints import keyword
from leastwise.vcov.estimate import Estimate

FULL_LEVERAGE = 1 - 1e-10
QUICK_EXPLICIT_GROUPS, MAX_EXPLICIT_GROUPS = 500, 3000
# The most rows × groups² for which the largest effect is spelled out too.
EXPLICIT_WORK = 2e8


def squared_lengths(columns: Array) -> Array:
    return np.asarray(np.einsum("...ij,...ij->...j", columns, columns))


@dataclass(frozen=True, eq=False)
class Leverage:
    """Leverage from the regressors, the effects in `directions`, and those that are `swept` by their groups' totals.

    It is exact with one swept effect. Several are taken to overlap as if by chance.
    """

    estimate: Estimate
    directions: Directions
    swept: WeighedEffects = ()

    @classmethod
    def of(cls, sample: Sample, estimate: Estimate, *, explicit: bool = False) -> "Leverage":
        """With `explicit`, all effects become directions if that is cheap, so that pairs of rows can be compared.

        And where even the smaller effects would be slow to spell out, all are swept.
        """
        fixed_effects = sample.fixed_effects
        if fixed_effects is None:
            return cls(estimate, Directions(()))
        largest, *others = fixed_effects.solved
        if explicit and estimate.nobs * sum(map(fixed_effects.groups, fixed_effects.solved)) ** 2 <= EXPLICIT_WORK:
            return cls(estimate, fixed_effects.directions([], fixed_effects.solved))
        swept = fixed_effects.weighed()
        if (count := sum(map(fixed_effects.groups, others))) > QUICK_EXPLICIT_GROUPS and explicit:
            return cls(estimate, Directions(()), swept)
        if count > MAX_EXPLICIT_GROUPS:
            raise LeastwiseError(
                f"Leverage is out of reach with {count:,} groups beside the largest absorbed effect (the "
                f"limit is {MAX_EXPLICIT_GROUPS:,}). Use " + keyword("vcov", "HC1") + " or clustered errors."
            )
        return cls(estimate, fixed_effects.directions([largest], others), swept[:1])

    def basis(self, rows: Rows) -> Array:
        """Directions × rows, for one copy of each row."""
        basis = self.directions.below(rows.matrix.combine(self.estimate.basis), rows)
        return basis if rows.frequencies is None else basis / np.sqrt(rows.frequencies)

    def values(self, rows: Rows, basis: Array | None = None) -> Array:
        """The leverage of one copy of each row."""
        if basis is None and rows.matrix.indicators:
            own = rows.matrix.quadratic(self.estimate.basis.T @ self.estimate.basis)
            return own if rows.frequencies is None else own / rows.frequencies
        leverage = squared_lengths(self.basis(rows) if basis is None else basis)
        if self.swept:
            weight = (
                1.0
                if rows.sqrt_weights is None
                else rows.sqrt_weights**2 / (1.0 if rows.frequencies is None else rows.frequencies)
            )
            first, *others = (
                weight * key.loaded(1.0, rows.block) ** 2 / totals[key.codes(rows.block)] for key, totals in self.swept
            )
            leverage += first
            for share in others:
                leverage += share * (1 - leverage)
        return leverage
