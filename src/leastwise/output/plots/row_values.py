"""What can be plotted for each row of a block, computed when it is asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.rows import Recipe, Rows
from leastwise.engine.sample import MAX_BLOCK_CELLS
from leastwise.errors import LeastwiseError
from leastwise.estimators.instruments import Stages
from leastwise.model.fit import Fit


@dataclass(frozen=True, eq=False)
class Reading:
    """The parts of a fit that a worker needs, as combinations of a block's working columns.

    `unexplained` is the part of the fitted value that the instruments do not predict. A model of the mean alone
    has its fitted value in `constant`, since outcome less residual would spread rounding errors along the axis.
    """

    recipe: Recipe
    residual: Array
    unexplained: Array | None
    constant: float | None

    @classmethod
    def of(cls, fit: Fit) -> "Reading":
        solution = fit.solution
        unexplained = first_stage_residual(fit, solution.columns, solution.estimate.coef)
        constant = float(solution.estimate.coef[0]) if solution.columns == [0] else None
        return cls(fit.sample.recipe, solution.estimate.residual, unexplained, constant)


def first_stage_residual(fit: Fit, columns: list[int], weights: Array) -> Array | None:
    """Of a weighted sum of design columns; None without instruments."""
    if fit.method != "iv":
        return None
    factor = fit.solution.factor
    beyond = slice(Stages.of(fit.sample, factor).instrumented, None)
    return np.asarray(factor.coordinates[beyond, columns] @ weights @ factor.to_basis[beyond])


def fold_rows(fit: Fit, function: Callable[[Rows], Any]) -> Any:
    """One pass, in blocks short enough that a large category's indicators can be spelled out."""
    sample = fit.sample
    short = min(sample.block_rows(), max(512, MAX_BLOCK_CELLS // fit.design.width))
    return sample.fold(function, sample.fixed_block_rows or short)


def require_residuals(fit: Fit) -> None:
    if not fit.ssr or fit.df_resid <= 0:
        raise LeastwiseError("The fit is exact, so it has no residuals to plot. Use kind='fit' to see it.")


def residual_name(fit: Fit) -> str:
    if fit.method in ("ar1", "known"):
        return "Whitened residual"
    return "Weighted residual" if fit.method == "hetero" or "weights" in fit.call.options else "Residual"


class RowValues:
    def __init__(self, reading: Reading, rows: Rows) -> None:
        self.reading, self.rows, self.block, self.design = reading, rows, rows.block, reading.recipe.design

    @cached_property
    def unwhitened(self) -> Rows:
        recipe = self.reading.recipe
        return self.rows if recipe.whitening is None else replace(recipe, whitening=None).load(self.block)

    def weighted(self, combination: Array) -> Array:
        """On the scale where errors are meant to be alike, for one copy of each row."""
        values = self.rows.matrix.combine(combination)
        return values if self.rows.copies is None else values / np.sqrt(self.rows.copies)

    def plain(self, combination: Array) -> Array:
        """In the data's own units."""
        values = self.unwhitened.matrix.combine(combination)
        return values if self.unwhitened.root is None else values / self.unwhitened.root

    @cached_property
    def residual(self) -> Array:
        return self.weighted(self.reading.residual)

    @cached_property
    def plain_residual(self) -> Array:
        return self.plain(self.reading.residual)

    @cached_property
    def fitted(self) -> Array:
        """With instruments, from the first stage, since an endogenous regressor is meant to move with the error."""
        if self.reading.constant is not None:
            return np.full(self.block.length, self.reading.constant)
        fitted = self.design.outcome(self.block) - self.plain_residual
        return fitted if self.reading.unexplained is None else fitted - self.plain(self.reading.unexplained)

    @cached_property
    def lottery(self) -> Array:
        """A fixed, evenly spread number in [0, 1) for each row, to sample by."""
        return np.asarray((self.block.positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) / 2.0**64)

    @cached_property
    def jitter(self) -> Array:
        """From -0.5 to 0.5, and unrelated to who wins the lottery."""
        return np.asarray((self.block.positions.astype(np.uint64) * np.uint64(0xC13FA9A902A6328F)) / 2.0**64 - 0.5)
