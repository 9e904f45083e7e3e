"""Random effects: generalised least squares where the rows of a unit share a part of their error.

Each row loses the share θ = 1 - √(σ²ₑ / (σ²ₑ + nσ²ᵤ)) of its unit's mean. The variances are Swamy and Arora's (1972),
in Baltagi and Chang's (1994) form for unbalanced panels. With weights, n is the unit's total weight.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.memory import require_memory
from leastwise.blocks.products import cross
from leastwise.design.matrix import Matrix
from leastwise.document.formatting import number
from leastwise.engine.rows import Loader, Rows, Whitening
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.least_squares import fit_least_squares
from leastwise.estimators.solution import Extras, Solution
from leastwise.estimators.whitened import WhitenedLeastSquares, require_residuals, whitened
from leastwise.vcov.estimate import Estimate

# A direction of the regressors with less than this share of its variance within units, or between them, has none.
NO_VARIATION = 1e-12


@dataclass(frozen=True, eq=False)
class VarianceComponents(Extras):
    """The variances of the `unit`'s shared error, and of a row's own."""

    unit: str
    between: float
    within: float

    error_parameters = 1

    def statistics(self) -> dict[str, float]:
        return {"sd_unit": math.sqrt(self.between), "sd_row": math.sqrt(self.within)}

    def lines(self) -> list[str]:
        shared, own = map(number, self.statistics().values())
        return [f"Standard deviation of the {self.unit} effects = {shared}, and of a row's own error = {own}"]

    def notes(self) -> list[str]:
        return [] if self.between else ["The units differ no more than chance implies, so the fit is pooled."]

    def clause(self) -> str:
        return f" for {self.unit}"

    def relative_variance(self, columns: Array) -> float:
        return 1 + self.between / self.within


class UnitMeans(NamedTuple):
    """The working columns' weighted means as columns × units, under `shift`, and the units' total `weights`."""

    means: Array
    weights: Array
    shift: Array | None

    @classmethod
    def of(cls, key: GroupIndex, fold: Callable[[Callable[[Rows], Any]], Any], shift: Array | None) -> "UnitMeans":
        sums = fold(partial(_column_sums, key)).sums
        return cls(sums / np.where(sums[0] > 0, sums[0], 1.0), sums[0], shift)

    def of_rows(self, key: GroupIndex, rows: Rows) -> Array:
        """Columns × rows, weighted and shifted as the rows are."""
        means = self.means.take(key.codes(rows.block), axis=1)
        if self.shift is not None and rows.shift is not None and rows.shift is not self.shift:
            means[: len(self.shift)] += (self.shift - rows.shift)[:, None]
        return means if rows.sqrt_weights is None else np.asarray(means * rows.sqrt_weights)


def _column_sums(key: GroupIndex, rows: Rows) -> Grouped:
    return Grouped(key.codes(rows.block), rows.matrix.toarray(), key.size, rows.sqrt_weights)


@dataclass(frozen=True, eq=False)
class QuasiDemeaning(Whitening):
    """`shares` has each unit's θ."""

    key: GroupIndex
    units: UnitMeans
    shares: Array

    def __call__(self, load: Loader, block: Block) -> Rows:
        if (rows := load(block)).block.length:
            taken = self.units.of_rows(self.key, rows) * self.shares.take(self.key.codes(rows.block))
            rows.matrix = Matrix(rows.matrix.toarray() - taken)
        return rows

    def for_columns(self, fold: Callable[[Callable[[Rows], Any]], Any]) -> Whitening:
        return replace(self, units=UnitMeans.of(self.key, fold, self.units.shift))


def _within_products(demeaning: QuasiDemeaning, combinations: Array, rows: Rows) -> Array:
    return cross(combinations @ (rows.matrix.toarray() - demeaning.units.of_rows(demeaning.key, rows)))


class _Regression(NamedTuple):
    ssr: float
    rank: int
    inverse: Array


def _regression(gram: Array) -> _Regression:
    """Of the last direction on the others, which are parts of an orthonormal basis."""
    values, vectors = np.linalg.eigh(gram[:-1, :-1])
    kept = values > NO_VARIATION
    inverse = vectors[:, kept] / values[kept] @ vectors[:, kept].T
    return _Regression(
        max(float(gram[-1, -1] - gram[-1, :-1] @ inverse @ gram[:-1, -1]), 0.0), int(kept.sum()), inverse
    )


def _components(sample: Sample, start: Estimate, demeaning: QuasiDemeaning) -> VarianceComponents:
    combinations, name = np.vstack([start.basis, start.residual]), demeaning.key.name
    means, weights = combinations @ demeaning.units.means, demeaning.units.weights
    count = int(np.count_nonzero(weights))
    within = _regression(sample.fold(partial(_within_products, demeaning, combinations)))
    between = _regression(cross(means * np.sqrt(weights)))
    if (within_df := start.nobs - count - within.rank) < 1 or within.ssr <= 1e-20 * start.ssr:
        raise LeastwiseError(f"Random effects need rows that vary within each {name}, beyond what the terms fit.")
    if count <= between.rank:
        raise LeastwiseError(
            f"Random effects need more units than terms that vary between them, but {name} has {count:,}. "
            f"Absorb it instead, with '| {name}'."
        )
    own = within.ssr / within_df
    room = weights.sum() - np.vdot(between.inverse, cross(means[:-1] * weights))
    return VarianceComponents(name, max(float((between.ssr - (count - between.rank) * own) / room), 0.0), own)


@dataclass(frozen=True, eq=False)
class RandomEffects(WhitenedLeastSquares):
    method = "random"
    title, abbreviation = "GLS with random effects", "Random effects"
    description = "generalised least squares with random effects"
    mixes_rows = models_unit_effects = True

    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        key = sample.keys[sample.panel]
        require_memory(24.0 * key.size * sample.design.width, f"The means by {key.name}", "Use fewer terms.")
        sample, start = fit_least_squares(sample)
        require_residuals(start.estimate)
        sample = sample.changed(dense=True)
        demeaning = QuasiDemeaning(key, UnitMeans.of(key, sample.fold, sample.recipe.shift), np.ones(key.size))
        found = _components(sample, start.estimate, demeaning)
        shares = 1 - np.sqrt(found.within / (found.within + demeaning.units.weights * found.between))
        return whitened(sample, replace(demeaning, shares=shares), found)
