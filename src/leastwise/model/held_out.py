"""Errors on rows that a fit did not see: which rows are held out together, and the scores from fitting without them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.accumulators import merge
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.memory import require_memory
from leastwise.design.evaluate import evaluate
from leastwise.design.selection import HELD_OUT
from leastwise.engine.folds import Folds, by_position, cluster_folds, forward_folds, shuffled
from leastwise.engine.rows import Rows
from leastwise.errors import LeastwiseError
from leastwise.formula.expressions import Call, Expression
from leastwise.hints import Message, keyword
from leastwise.model.fit import Fit, run
from leastwise.model.new_errors import log_base
from leastwise.model.predictor import Predictor, uses_textbook

MOST_REFITS = 3000
# Errors are summed in at most this many sets of folds, to show how much a score varies.
SETS = 50


def is_logged(fit: Fit) -> bool:
    """Whether the outcome is a log that `original_units` undoes."""
    return fit.estimator.linear and log_base(fit.design.formula.outcome.expression) is not None


def own_units(fit: Fit) -> Expression:
    """The outcome, with any log undone."""
    outcome = fit.design.formula.outcome.expression
    return outcome.argument if isinstance(outcome, Call) and is_logged(fit) else outcome


@dataclass(frozen=True, eq=False)
class Plan:
    """`numbers` gives each input row's fold, or -1 unless every fit can use it. `single` folds are one row each."""

    folds: Folds
    numbers: Array
    single: bool
    level: float

    def held_out(self, fold: int | None, block: Block) -> Array:
        """The rows that do not train the fit for a fold; with None, those that train no fit."""
        own = self.numbers[block.positions]
        return np.asarray((own < 0) | (fold is not None and (own >= fold if self.folds.forward else own == fold)))


def _listed(folds: Folds | None, rows: Rows) -> tuple[list[Array], list[Array]]:
    return [rows.block.positions], [folds.assign(rows)] if folds else []


def _common_rows(fits: Sequence[Fit]) -> Array:
    common = np.ones(fits[0].solution.input_rows, bool)
    for fit in (fit for fit in fits if fit.solution.dropped_rows):
        used = np.zeros(len(common), bool)
        used[np.concatenate(fit.sample.fold(partial(_listed, None))[0])] = True
        common &= used
    if common.sum() < 4:
        raise LeastwiseError(f"The fits have {common.sum()} rows in common, which is too few to hold any out.")
    return common


def _outside(common: Array, block: Block) -> Array:
    return np.asarray(~common[block.positions])


def plan_folds(fits: Sequence[Fit], count: int | None, seed: int, level: float) -> Plan:
    """By the time of the first fit that has one, or else by the first clusters. With no `count`, one at a time."""
    require_memory(24.0 * fits[0].solution.input_rows, "Validation", "Validate on a sample of the rows.")
    common = _common_rows(fits)
    leading = min(fits, key=lambda fit: (not fit.sample.timeline, not fit.sample.grouping)).sample
    numbers, rows = np.full(len(common), -1, np.int32), int(common.sum())
    if leading.timeline or leading.grouping:
        sample = leading.changed(whitening=None).without((HELD_OUT, partial(_outside, common)))
        if sample.timeline:
            folds = forward_folds(sample, sample.timeline.time, count)
        else:
            folds = cluster_folds(sample, sample.keys[sample.grouping], count, seed)
        positions, found = map(np.concatenate, sample.fold(partial(_listed, folds)))
        numbers[positions] = found
        return Plan(replace(folds, assign=partial(by_position, numbers)), numbers, False, level)
    single = (count := min(count or rows, rows)) == rows
    numbers[common] = np.arange(rows) if single else np.resize(shuffled(rows, count, seed), rows)
    description = "each row left out in turn" if single else f"{count:,} random folds"
    return Plan(Folds(count, partial(by_position, numbers), description), numbers, single, level)


class Tally(NamedTuple):
    """`by_set` has the rows and their squared errors in each set of folds. `outcome` sums it, less a centre: as it
    is, squared, and times the set. `intervals` counts the rows judged and those covered, and sums their widths."""

    by_set: Array
    absolute: float
    outcome: Array
    intervals: Array

    @classmethod
    def of(cls, folds: Array, copies: Array, centred: Array, errors: Array) -> "Tally":
        sets, counted = folds % SETS, copies * errors
        by_set = np.array([np.bincount(sets, copies, SETS), np.bincount(sets, counted * errors, SETS)])
        own = copies * centred
        return cls(by_set, np.abs(counted).sum(), np.array([own.sum(), own @ centred, own @ sets]), np.zeros(3))


def interval_sums(copies: Array, outcome: Array, limits: Array) -> Array:
    covered = (outcome >= limits[0]) & (outcome <= limits[1])
    return np.array([copies.sum(), copies @ covered, copies @ (limits[1] - limits[0])])


def _scored(plan: Plan, fold: int, predictor: Predictor, target: Expression, centre: float, rows: Rows) -> list[Tally]:
    if not len(kept := np.flatnonzero(plan.folds.assign(rows) == fold)):
        return []
    block, copies = rows.block.take(kept), rows.copies[kept]
    found, outcome = predictor(block)[0][0], evaluate(target, block, predictor.fit.design.learned)
    tally = Tally.of(np.full(len(kept), fold), copies, outcome - centre, outcome - found[0])
    return [tally._replace(intervals=interval_sums(copies, outcome, found[1:]))]


def _predictor(fit: Fit, level: float) -> Predictor:
    statistics, logged = fit.statistics, is_logged(fit)
    if fit.df_resid <= 0:
        raise LeastwiseError("It has as many parameters as rows.")
    # Each takes a pass, which must not start inside another.
    _ = statistics.absorbed_effects, fit.design.levels and statistics.fitted_range
    errors = statistics.new_errors if logged or not uses_textbook(fit) else None
    return Predictor(fit, "prediction", level, logged, True, statistics.new_rows.weights, errors, None, own_rows=True)


def refitted_tally(fit: Fit, plan: Plan, folds: Iterable[int], centre: float) -> Tally | None:
    """Everything is learned again without each fold: levels, knots, means, penalties and intervals."""
    if len(folds := list(folds)) > MOST_REFITS:
        raise LeastwiseError(
            f"{fit.formula} would be fitted {len(folds):,} times, and the limit is {MOST_REFITS:,}. Use "
            + keyword("folds", 10)
            + "."
        )
    # Neither the bootstrap nor the focus changes a prediction, and the focus may be a level that a fold lacks.
    unwanted = ["focus", *(("vcov", "draws") if fit.variance.kind.resamples else ())]
    call = replace(fit.specification, options={k: v for k, v in fit.specification.options.items() if k not in unwanted})
    total, sample = None, fit.sample.changed(whitening=None, reweighting=None, effects=())
    for fold in folds:
        try:
            predictor = _predictor(run(replace(call, held_out=partial(plan.held_out, fold))), plan.level)
        except LeastwiseError as error:
            reason = error.args[0] if error.args else str(error)
            raise LeastwiseError(
                Message(f"{fit.formula} cannot be fitted without one of the folds. ") + reason
            ) from None
        for tally in sample.fold(partial(_scored, plan, fold, predictor, own_units(fit), centre)):
            total = merge(total, tally)
    return total
