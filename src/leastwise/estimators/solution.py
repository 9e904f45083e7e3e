"""What every estimator returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.design.design import Design
from leastwise.design.selection import Cause
from leastwise.engine.factor import Factor
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError, listing
from leastwise.vcov.estimate import Estimate


@dataclass(frozen=True, eq=False)
class Extras:
    """An estimator's own results. One that has any adds them as the fields of a subclass."""

    # Parameters of the errors, beside their variance, that count in AIC and BIC.
    error_parameters: ClassVar[int] = 0

    def statistics(self) -> dict[str, float]:
        """By the names that `Fit` and `to_dict` give them."""
        return {}

    def lines(self) -> list[str]:
        """For the printed fit."""
        return []

    def notes(self) -> list[str]:
        return []

    def loss(self) -> str:
        """A line to print in place of the standard error of the regression."""
        return ""

    def clause(self) -> str:
        """What follows the estimator's description in a paper."""
        return ""

    def unexplained(self, ssr: float) -> float:
        """The part of the residual sum of squares that counts against R²."""
        return ssr

    def leverage_basis(self, estimate: Estimate) -> Array:
        """Combinations of the working columns whose squared length is a row's leverage."""
        return estimate.hat.basis

    def relative_variance(self, columns: Array) -> Array | float:
        """The variance of a new error in units of σ², given the design's columns × rows."""
        return 1.0


@dataclass(frozen=True, eq=False)
class Solution:
    """Coefficients for the design's `columns`, with all else that needs no further pass over the data.

    With instruments, they and the exogenous terms span the first `instrument_rank` directions of the factor.
    `controls` are columns that were adjusted for, and have no coefficient of their own.
    """

    design: Design
    factor: Factor
    estimate: Estimate
    columns: list[int]
    extras: Extras = field(default_factory=Extras)
    instrument_rank: int | None = None
    controls: list[int] = field(default_factory=list)

    @property
    def coef(self) -> Array:
        return self.estimate.coef

    @property
    def coef_by_column(self) -> Array:
        """For each of the design's columns, with zero for one that has no coefficient."""
        full = np.zeros(self.design.width)
        full[self.columns] = self.coef
        return full

    @cached_property
    def terms(self) -> tuple[str, ...]:
        names = self.design.names
        return tuple(names[column] for column in self.columns)

    @property
    def dropped_terms(self) -> tuple[str, ...]:
        used = {*self.columns, *self.controls, *self.design.chosen_references}
        used |= set(self.design.columns["instrument"]) & set(self.factor.kept.tolist())
        names = self.design.names
        return tuple(
            name
            for term in self.design.terms
            for name in ([names[column] for column in term.span if column not in used] if term.size else [term.name])
        )

    @property
    def references(self) -> list[str]:
        """The levels that `ref=` chose, and whose place the absorbed effects took."""
        left_out = (column for column in self.design.chosen_references if column not in self.columns)
        return [self.design.names[column] for column in left_out if not self.controls]

    @property
    def dropped_rows(self) -> dict[Cause, int]:
        return self.factor.moments.dropped_rows

    @property
    def input_rows(self) -> int:
        """The number of rows in the data, used or not."""
        return self.factor.moments.rows + sum(self.dropped_rows.values())

    @property
    def coordinates(self) -> Array:
        """The design's columns in an orthonormal basis, so that regressions among them need no pass."""
        return self.factor.coordinates

    @property
    def total_weight(self) -> float:
        return float(self.factor.moments.gram[0, 0])

    @property
    def column_lengths(self) -> Array:
        """The norm of each working column."""
        return np.asarray(np.sqrt(self.factor.moments.gram.diagonal()))

    @property
    def standard_deviations(self) -> Array:
        """Of each column as the fit sees it: weighted, within any absorbed effects, and on the divisor n."""
        gram = self.factor.moments.gram
        return np.asarray(np.sqrt(np.maximum(gram.diagonal() - gram[0] ** 2 / gram[0, 0], 0.0) / gram[0, 0]))

    def first_stage_residual(self, columns: list[int], weights: Array) -> Array | None:
        """What the instruments leave of a weighted sum of columns, as a combination of the working columns."""
        if self.instrument_rank is None:
            return None
        beyond = slice(self.instrument_rank, None)
        return np.asarray(self.coordinates[beyond, columns] @ weights @ self.factor.to_basis[beyond])


def absorbed_rank(sample: Sample) -> int:
    return sample.fixed_effects.rank if sample.fixed_effects else 0


def require_enough_rows(sample: Sample, nobs: int) -> None:
    design = sample.design
    if nobs < (
        count := len(design.columns["exogenous"])
        + max(len(design.columns["endogenous"]), len(design.columns["instrument"]))
    ):
        largest = max(design.terms, key=lambda term: term.size)
        hint = f" {largest.name} alone makes {largest.size:,}." if largest.size > 1 else ""
        raise LeastwiseError(
            f"There are fewer rows ({nobs:,}) than terms ({count:,}).{hint} Use fewer terms, or ridge."
        )


def require_regressor(sample: Sample, columns: list[int]) -> None:
    """A model whose every regressor was dropped answers nothing that was asked."""
    formula = sample.design.formula
    if not any(columns) and (names := [term.name for term in sample.design.terms if term.role != "instrument"]):
        cause = "is absorbed by the effects" if formula.effects else "has no variation in the rows used"
        subject = listing(names) if len(names) == 1 else f"Each of {listing(names)}"
        raise LeastwiseError(f"{subject} {cause}, so no slope can be estimated.")
    if not columns and not formula.effects:
        raise LeastwiseError("The formula has no terms. Write 'y ~ 1' for the mean.")
