"""Held-out errors of least squares without fitting again: each fold's coefficients follow from its cross-products."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.design.design import Design
from leastwise.design.evaluate import evaluate
from leastwise.design.selection import HELD_OUT
from leastwise.design.transforms import Polynomial
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.formula.expressions import Expression
from leastwise.model.fit import Fit
from leastwise.model.held_out import Plan, Tally, interval_sums, own_units
from leastwise.model.new_errors import Smearing, features_of, log_base, sampled_rows, unlogged
from leastwise.model.predictor import uses_textbook
from leastwise.model.spread import Spread
from leastwise.vcov.distributions import t_critical

# A fold is fitted again if the other rows hold less than this share of some direction, as when a level is its alone.
LEAST_SHARE = 1e-6
MOST_CELLS, FEW_FOLDS = 2e7, 32


def has_shortcut(fit: Fit, plan: Plan) -> bool:
    """Whether it is plain least squares on columns whose span does not depend on which rows are fitted."""
    design, options = fit.design, fit.specification.options
    whole = design.formula.intercept and all(len(term.term) == 1 for term in design.terms)
    fixed = all(whole and isinstance(learned, Polynomial) for learned in design.learned.values())
    pooled = any(levels.rest or levels.absent for levels in design.levels.values())
    plain = fit.estimator.ordinary and not design.formula.effects and options.keys().isdisjoint(("weights", "freq"))
    small = plan.single or plan.folds.count * design.width**2 <= MOST_CELLS
    return bool(plain and fixed and small and not pooled and not plan.folds.forward)


@dataclass(frozen=True, eq=False)
class _Errors:
    """`residuals` combine the working columns into each fold's errors, and are NaN where that cannot be done.

    For single rows there is one, for all the rows together, and a `basis` that gives their leverage.
    """

    plan: Plan
    residuals: Array
    basis: Array | None = None

    @classmethod
    def of(cls, fit: Fit, sample: Sample, plan: Plan) -> "_Errors":
        estimate = fit.solution.estimate
        columns = np.vstack([estimate.basis, estimate.residual])
        folds = replace(plan.folds, count=1, assign=_together) if plan.single else plan.folds
        exact = sample.recipe.dense or fit.r2 > 1 - 1e-6
        products = folds.products(sample, columns) if exact else columns @ folds.products(sample) @ columns.T
        training = products if plan.single else folds.training(products)
        shares, axes = np.linalg.eigh(training[:, :-1, :-1])
        roots = axes / np.sqrt(np.where(shares > LEAST_SHARE, shares, np.nan))[:, None]
        changes = training[:, -1:, :-1] @ roots @ roots.swapaxes(1, 2)
        residuals = estimate.residual - changes[:, 0] @ estimate.basis
        return cls(plan, residuals, roots[0].T @ estimate.basis if plan.single else None)

    def __call__(self, rows: Rows, folds: Array) -> Array:
        matrix = rows.matrix
        if self.basis is not None:
            left = 1 - np.square(matrix.combine(self.basis)).sum(axis=0)
            return np.asarray(matrix.combine(self.residuals[0]) / np.where(left > LEAST_SHARE, left, np.nan))
        if len(self.residuals) > FEW_FOLDS:
            return np.asarray(np.einsum("ij,ji->i", self.residuals[folds], matrix.toarray()))
        return np.asarray(matrix.combine(self.residuals).take(folds * len(folds) + np.arange(len(folds))))


def _together(rows: Rows) -> Array:
    return np.zeros(rows.block.length, np.intp)


def _features(design: Design, rows: Rows, errors: Array) -> Array:
    columns = design.build(rows.block)[0].toarray()
    return features_of(columns[-1] - errors, np.ones(len(errors)), columns)


class _Calibration(NamedTuple):
    """For the rows of some folds, from the held-out errors of the others."""

    spread: Spread
    smearing: Smearing
    margin: float

    @classmethod
    def of(cls, fit: Fit, level: float, features: Array, errors: Array) -> "_Calibration":
        spread, base = Spread.of(features, errors), log_base(fit.design.formula.outcome.expression)
        logs = errors * math.log(base) if base else errors[:0]
        sizes = spread.size(features)[: 0 if uses_textbook(fit) else len(logs)]
        smearing = Smearing.of(logs, sizes, float(np.exp(logs).mean()) if base else 1.0)
        return cls(spread, smearing, float(t_critical(level, fit.df_resid) * np.sqrt(np.mean(errors**2))))


class _Found(NamedTuple):
    """`sampled` has the features of some rows, and then their errors and folds. `left` are folds with no errors."""

    tally: Tally | None
    sampled: list[Array]
    left: list[Array]


@dataclass(frozen=True, eq=False)
class _Scoring:
    """A log outcome is scored only once it has `calibrations`, by which its predictions are smeared."""

    design: Design
    errors: _Errors
    target: Expression
    centre: float
    share: float
    calibrations: list[_Calibration] | None = None

    def __call__(self, rows: Rows) -> _Found:
        folds = self.errors.plan.folds.assign(rows)
        errors, left, outcome = self.errors(rows, folds), [], self.design.formula.outcome.expression
        if (lacking := np.isnan(errors)).any():
            left = [np.unique(folds[lacking])]
            rows, folds, errors = rows.take(np.flatnonzero(~lacking)), folds[~lacking], errors[~lacking]
        kept = np.flatnonzero(rows.block.draws() < self.share)
        sampled = np.vstack([_features(self.design, rows.take(kept), errors[kept]), errors[kept], folds[kept]])
        actual = evaluate(self.target, rows.block, {})
        if self.calibrations:
            features, factors = _features(self.design, rows, errors), np.empty(len(errors))
            for at, (spread, smearing, _) in enumerate(self.calibrations):
                own = folds % len(self.calibrations) == at
                factors[own] = smearing.factors(spread.size(features[:, own]))
            errors = actual - unlogged(outcome, features[0], factors)
        return _Found(Tally.of(folds, rows.copies, actual - self.centre, errors), [sampled], left)


def shortcut_tally(fit: Fit, plan: Plan, centre: float) -> tuple[Tally | None, list[int]]:
    """The tally, and the folds that it leaves to be fitted again."""
    sample, design = fit.sample, fit.design
    if (rows := int(np.count_nonzero(plan.numbers >= 0))) < fit.nobs:
        sample = sample.without((HELD_OUT, partial(plan.held_out, None)))
    share, outcome = min(sampled_rows(design) / 2 / rows, 1.0), design.formula.outcome.expression
    scoring = _Scoring(design, _Errors.of(fit, sample, plan), own_units(fit), centre, share)
    tally, parts, left = sample.fold(scoring)
    sampled = np.hstack(parts)
    features, errors, folds = sampled[:-2], sampled[-2], sampled[-1].astype(np.intp)
    # Each set of folds is judged by intervals that the others calibrate. With many rows, half of them are enough.
    sets, sums = 2 if len(errors) > 4000 else min(plan.folds.count, 10), np.zeros(3)
    if tally is None or len(np.unique(folds % sets)) < 2:
        return None, list(plan.folds.tested)
    members = [folds % sets == at for at in range(sets)]
    calibrations = [_Calibration.of(fit, plan.level, features[:, ~own], errors[~own]) for own in members]
    for own, (spread, _, margin) in zip(members, calibrations, strict=True):
        limits = margin * np.array([[-1], [1]]) if uses_textbook(fit) else spread.limits(features[:, own], plan.level)
        values = features[0, own] + np.vstack([errors[own], limits + np.zeros(own.sum())])
        values = values if scoring.target == outcome else unlogged(outcome, values)
        sums += interval_sums(np.full(own.sum(), 1 / share), values[0], values[1:])
    if scoring.target != outcome:
        tally = sample.fold(replace(scoring, share=0.0, calibrations=calibrations)).tally or tally
    return tally._replace(intervals=sums), np.unique(np.concatenate(left)).tolist() if left else []
