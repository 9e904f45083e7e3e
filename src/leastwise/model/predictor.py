"""Predictions for one block of rows, with their intervals."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.accumulators import Range
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.formula.expressions import Expression
from leastwise.model.fitted_range import FittedRange
from leastwise.model.linear_part import LinearPart
from leastwise.model.new_errors import NewErrors, features_of, model_size, outcome_limits, precision_of, unlogged
from leastwise.model.results import Results
from leastwise.vcov.distributions import normal_quantile, t_critical
from leastwise.vcov.wald import ample_degrees


def _critical(level: float, df: Any) -> Any:
    """For many rows, interpolated in 1/df, since the exact quantile is slow and this is smooth."""
    if np.size(df) < 2000:
        return t_critical(level, df)
    grid = np.linspace(np.nanmin(1 / df, initial=1.0), np.nanmax(1 / df, initial=1e-12), 1000)
    return np.exp(np.interp(1 / df, grid, np.log(t_critical(level, 1 / grid))))


class Doubts(NamedTuple):
    """Why some predictions are missing or should be doubted. Counts are of rows."""

    unseen: dict[str, list[str]]
    gaps: dict[tuple[str, bool], int]
    undetermined: int
    without_interval: int
    far: dict[int, tuple[int, Range]]


def uses_textbook(fit: Results) -> bool:
    """Whether the call asked for errors that are normal and alike."""
    return fit.estimator.has_textbook_interval and not fit.variance.kind.robust


@dataclass(frozen=True, eq=False)
class Predictor:
    """`weights` give a new row's precision, if they are read. `errors` are needed for a prediction interval and for
    `original_units`, and `seen` to notice rows that are far outside."""

    fit: Results
    interval: str | None
    level: float
    original_units: bool
    average: bool
    weights: Expression | None
    errors: NewErrors | None
    seen: FittedRange | None
    # The fit's notes already say why any of its own rows has a gap.
    own_rows: bool

    def __call__(self, block: Block) -> tuple[list[Array], Doubts]:
        part, precision = LinearPart(self.fit, block, self.average), precision_of(self.weights, block)
        result = self.fit.estimator.mean(part.values)[None]
        if self.interval == "confidence":
            result = np.vstack([result, self.fit.estimator.mean(part.values + self._margin(part) * [[-1], [1]])])
        elif self.interval:
            result = np.vstack([result, self._new_outcome(part, result[0], precision)])
        if self.original_units:
            # The limits for one new outcome are quantiles, which need no correction.
            corrected = np.arange(len(result))[:, None] < (1 if self.interval == "prediction" else 3)
            factors = np.where(corrected, self._smearing(part, precision), 1.0)
            result = unlogged(self.fit.design.formula.outcome.expression, result, factors)
        without_interval = int(np.count_nonzero(np.isnan(result[-1]) & ~np.isnan(part.values)))
        far = self.seen.far_outside(self.fit.design, block) if self.seen else {}
        gaps = {} if self.own_rows else part.gaps()
        return [result], Doubts(part.unseen, gaps, int(part.undetermined.sum()), without_interval, far)

    def _terms(self, part: LinearPart) -> Array:
        return np.asarray(part.columns[self.fit.solution.columns].T)

    def _margin(self, part: LinearPart) -> Array:
        vcov, terms = self.fit.variance, self._terms(part)
        df = vcov.df if vcov.term_df is None else ample_degrees(vcov, terms)
        return np.asarray(
            _critical(self.level, df) * vcov.standard_errors(terms @ vcov.bread_factor) / vcov.fixed_b_scale
        )

    def _leverage(self, part: LinearPart) -> Array:
        """Of a row of weight 1. Beside absorbed effects, the regressors' part is taken to be even."""
        solution = self.fit.solution
        if self.fit.design.formula.effects:
            return np.asarray(part.shares + len(solution.columns) / solution.total_weight)
        return np.asarray(np.square(self._terms(part) @ solution.estimate.bread_factor).sum(axis=1))

    def _new_outcome(self, part: LinearPart, mean: Array, precision: Array) -> Array:
        fit, errors, vcov = self.fit, self.errors, self.fit.variance
        if uses_textbook(fit):
            known = fit.sigma**2 * self._leverage(part) if fit.design.formula.effects else self._estimation(part)
            noise = fit.sigma**2 * fit.solution.extras.relative_variance(part.columns) / precision
            return np.asarray(
                mean + t_critical(self.level, fit.df_resid) * np.sqrt(known + noise + part.between) * [[-1], [1]]
            )
        assert errors is not None
        features = features_of(part.values, precision, part.columns)
        limits = errors.spread.limits(features, self.level) * model_size(fit.estimator, mean, precision)
        leverage = precision * self._leverage(part) if errors.by_leverage else 0.0
        # A normal error with these limits would have this variance, to which the others are added.
        own = np.square((limits[1] - limits[0]) / (2 * normal_quantile((1 + self.level) / 2)))
        further = own * leverage
        if vcov.kind.allows_dependence and errors.by_leverage and not fit.design.formula.effects:
            further = np.fmax(further, self._estimation(part))
        further = further + part.between * (1.0 if fit.estimator.linear else model_size(fit.estimator, mean, 1.0) ** 4)
        limits *= np.sqrt(1 + further / np.maximum(own, 1e-300))
        return outcome_limits(fit.estimator, errors.whole, mean, limits, self.level)

    def _estimation(self, part: LinearPart) -> Array:
        """The variance of the fitted mean."""
        return np.square(self.fit.variance.standard_errors(self._terms(part) @ self.fit.variance.bread_factor))

    def _smearing(self, part: LinearPart, precision: Array) -> Array | float:
        """A quantile passes through the log unchanged."""
        fit, errors = self.fit, self.errors
        if errors is None or fit.estimator.quantile is not None:
            return 1.0
        if uses_textbook(fit) or (fit.statistics.new_rows.weights and not self.weights):
            return errors.smearing.constant
        sizes = errors.spread.size(features_of(part.values, precision, part.columns)) / np.sqrt(precision)
        return np.where(np.isnan(sizes), errors.smearing.constant, errors.smearing.factors(sizes))
