"""What a fit's own errors say of the errors of new rows. It is learned once, from a sample of the rows."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.design import Design
from leastwise.design.evaluate import evaluate
from leastwise.engine.fixed_effects import Directions
from leastwise.engine.rows import Rows
from leastwise.estimators.estimator import Estimator
from leastwise.estimators.row_view import RowModel, RowView
from leastwise.formula.expressions import Call, Expression
from leastwise.model.estimation import Estimation
from leastwise.model.spread import Spread
from leastwise.vcov.leverage import Leverage

SAMPLED_ROWS, SAMPLED_CELLS = 20_000, 3_000_000
MOST_LEVERAGE = 1 - 1e-8
_LOG_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


def log_base(outcome: Expression) -> float | None:
    """The base of the outcome's logarithm, if it is one."""
    if isinstance(outcome, Call) and outcome.function in _LOG_BASES:
        return float(outcome.option("base", _LOG_BASES[outcome.function]))
    return None


def unlogged(outcome: Expression, values: Array, factors: Array | float = 1.0) -> Array:
    """The outcome whose log these are, times any smearing `factors`."""
    shift = isinstance(outcome, Call) and outcome.function == "log1p"
    return np.asarray(np.power(log_base(outcome) or 0.0, values) * factors - shift)


def precision_of(weights: Expression | None, block: Block) -> Array:
    values = np.ones(block.length) if weights is None else evaluate(weights, block, {})
    return np.where((values > 0) & np.isfinite(values), values, np.nan)


def features_of(predictor: Array, precision: Array, columns: Array) -> Array:
    """What the errors' size may depend on. `columns` are the design's, with its instruments and outcome at zero."""
    return np.vstack([predictor, precision, columns[1:-1]])


def model_size(estimator: Estimator, mean: Array, precision: Array | float) -> Array:
    """The errors' standard deviation as the model has it, up to a factor."""
    likelihood = estimator.likelihood
    variance = 1.0 if likelihood is None else np.maximum(mean * (1 - mean) if likelihood.binary else mean, 1e-300)
    return np.asarray(np.sqrt(variance / precision))


@dataclass(frozen=True, eq=False)
class Smearing:
    """The mean of exp(error), which takes a log outcome's prediction to its mean: Duan's (1983) `constant`, or the
    log of such a factor at each of some `sizes` of the errors."""

    constant: float
    sizes: Array
    logs: Array

    @classmethod
    def of(cls, errors: Array, sizes: Array, constant: float) -> "Smearing":
        """`errors` are in natural logs. None is scaled up beyond the largest that was seen."""
        if not len(sizes) or np.ptp(sizes) <= 1e-9 * sizes.max():
            return cls(constant, np.empty(0), np.empty(0))
        grid, scores, most = np.geomspace(sizes.min(), sizes.max(), 25), errors / sizes, min(errors.max(), 700)
        return cls(constant, grid, np.log([np.exp(np.minimum(size * scores, most)).mean() for size in grid]))

    def factors(self, sizes: Array) -> Array | float:
        return np.exp(np.interp(sizes, self.sizes, self.logs)) if len(self.sizes) else self.constant


class _Sampled(NamedTuple):
    """`smeared` sums the exponentiated residuals of all rows, and `fractions` counts outcomes that are not whole."""

    features: list[Array]
    values: list[Array]
    smeared: float
    fractions: int


def _sampled(
    model: RowModel, estimator: Estimator, weights: Expression | None, share: float, even: float, rows: Rows
) -> _Sampled:
    """Leverage is `even` unless the model measures it. Each sampled row is repeated as often as it counts."""
    design, smeared, fractions = model.recipe.design, 0.0, 0
    if (base := log_base(design.formula.outcome.expression)) and estimator.linear:
        smeared = float(rows.copies @ np.power(base, RowView(model, rows).residual))
    if estimator.likelihood:
        fractions = int(np.count_nonzero(design.outcome(rows.block) % 1))
    copies = (rows.copies * share + rows.block.draws()).astype(np.intp)
    if not len(kept := copies.nonzero()[0]):
        return _Sampled([], [], smeared, fractions)
    view = RowView(model, rows.take(kept))
    precision, columns = precision_of(weights, view.block), design.build(view.block, regressors_only=True)[0].toarray()
    leverage = np.full(len(kept), even) if model.leverage is None else model.leverage.values(view.rows)
    values = np.array([view.residual, model_size(estimator, view.mean, precision), leverage])
    features = features_of(view.linear_predictor, precision, columns)
    return _Sampled([features.repeat(copies[kept], axis=1)], [values.repeat(copies[kept], axis=1)], smeared, fractions)


@dataclass(frozen=True, eq=False)
class NewErrors:
    """`spread` is of errors over their `model_size`. With `by_leverage`, a new row's must be widened by
    √(1 + leverage); without it, they are leave-one-out errors already. `whole` outcomes are counts, or 0 and 1."""

    spread: Spread
    by_leverage: bool
    whole: bool
    smearing: Smearing

    @classmethod
    def of(cls, fit: Estimation) -> "NewErrors":
        estimator, solution, design = fit.estimator, fit.solution, fit.solution.design
        sample, estimate = fit.sample.changed(whitening=None), solution.estimate
        model = RowModel.of(estimator, sample, solution)
        if fit.sample.recipe.whitening is None:
            hat, effects = replace(estimate, basis=solution.extras.leverage_basis(estimate)), sample.fixed_effects
            model = replace(model, leverage=Leverage(hat, Directions(()), effects.weighed() if effects else ()))
        share, even = min(sampled_rows(design) / estimate.nobs, 1.0), 1 - estimate.df_resid / estimate.nobs
        weights = fit.specification.expression("weights")
        found = sample.fold(partial(_sampled, model, estimator, weights, share, even))
        features, (residuals, sizes, leverage) = np.hstack(found.features), np.hstack(found.values)
        # A row that is fitted exactly shows nothing of its error.
        free = leverage < MOST_LEVERAGE
        errors = (residuals / sizes)[free] / (1 - leverage[free]) ** (0.5 if estimator.ordinary else 1.0)
        spread, base = Spread.of(features[:, free], errors), log_base(design.formula.outcome.expression)
        logged = free & bool(base and estimator.linear)
        smearing = Smearing.of(
            residuals[logged] * math.log(base or 1.0),
            (spread.size(features) * sizes)[logged],
            found.smeared / estimate.nobs,
        )
        return cls(spread, estimator.ordinary, estimator.likelihood is not None and not found.fractions, smearing)


def sampled_rows(design: Design) -> int:
    return max(min(SAMPLED_ROWS, SAMPLED_CELLS // design.width), 2000)


def outcome_limits(estimator: Estimator, whole: bool, mean: Array, errors: Array, level: float) -> Array:
    """The limits of a new outcome, given those of its error. They keep within the values that it can take."""
    if (likelihood := estimator.likelihood) is None:
        return np.asarray(mean + errors)
    if whole and likelihood.binary:
        return np.where(np.isnan(mean), np.nan, [mean >= (1 + level) / 2, mean > (1 - level) / 2])
    return np.asarray((np.round(mean + errors) if whole else mean + errors).clip(0.0, likelihood.highest) + 0.0)
