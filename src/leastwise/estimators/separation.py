"""Rows whose outcome the model can predict perfectly. With them the likelihood has no maximum, so they are left out.

A group of an absorbed effect whose outcome is always at a bound is known by its sums. Any other separation shows as a
step that moves some rows towards their bound and leaves all the others where they are, since the loss falls along such
a direction without end (Albert and Anderson 1984; Correia, Guimarães and Zylkin 2019).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.accumulators import Range
from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import GroupIndex
from leastwise.design.design import Design
from leastwise.design.learning import learn_design
from leastwise.design.selection import CONSTANT_GROUP, SEPARATED, AtPositions, InGroups, SetAside
from leastwise.engine.demeaning import with_fixed_effects
from leastwise.engine.fingerprint import Fingerprint
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError, listing
from leastwise.estimators.irls import Iterate, require_in_range
from leastwise.estimators.likelihoods import Likelihood
from leastwise.estimators.predictor import LinearPredictor

# A step along a separating direction moves η by about 1 for logit and Poisson, and by about 1/η for probit.
LEAST_MOVE = 0.04
# As shares of the largest move: no other row may move by more than the first, and a separated one exceeds the second.
STILL, MOVED = 1e-5, 1e-2


class _Outcomes(NamedTuple):
    """`groups` counts, by effect, each group's rows that are off the lower bound, and off any upper one."""

    range: Range
    total: float
    weight: float
    groups: tuple[Grouped, ...]


def _outcomes(likelihood: Likelihood, design: Design, keys: Sequence[GroupIndex], rows: Rows) -> _Outcomes:
    outcome = design.outcome(rows.block)
    require_in_range(likelihood, design.names[-1], outcome)
    weights = np.ones(len(outcome)) if rows.sqrt_weights is None else rows.sqrt_weights**2
    inside = np.array([outcome > 0, *([outcome < 1] if likelihood.binary else [])], dtype=float)
    groups = tuple(Grouped(key.codes(rows.block), inside, key.size) for key in keys)
    return _Outcomes(Range(outcome), float(outcome.dot(weights)), float(weights.sum()), groups)


def _with_fewer_rows(sample: Sample, *more: SetAside) -> Sample:
    """Its effects and any reference level that was lost are found anew."""
    selection, design, effects = sample.recipe.selection.without(*more), sample.design, sample.fixed_effects
    sample = sample.changed(selection=selection, reweighting=None, effects=(), shift=None)
    sample = replace(sample, fixed_effects=None, fingerprint=Fingerprint())
    if design.levels:
        relearned = learn_design(design.formula, sample.source, selection)
        if effects or any(own.names[0] != design.levels[v].names[0] for v, own in relearned.levels.items()):
            sample = sample.changed(design=relearned)
    return with_fixed_effects(sample, effects.keys[effects.count :]) if effects else sample


def without_constant_groups(sample: Sample, likelihood: Likelihood) -> tuple[Sample, float]:
    """And the mean outcome. Dropping a group can leave one of another effect constant, so it repeats."""
    name = sample.design.names[-1]
    while True:
        effects = sample.fixed_effects
        found = sample.raw().fold(partial(_outcomes, likelihood, sample.design, effects.effects if effects else ()))
        if found.range.high == 0 or found.range.low == likelihood.highest:
            raise LeastwiseError(f"{name} is {found.range.low:g} in every row used, so there is nothing to explain.")
        if effects is None:
            return sample, found.total / found.weight
        constant = [used & (sums.sums == 0).any(axis=0) for used, sums in zip(effects.used, found.groups, strict=True)]
        if not (marked := [pair for pair in zip(effects.effects, constant, strict=True) if pair[1].any()]):
            return sample, found.total / found.weight
        for key in (
            key for key, own, used in zip(effects.effects, constant, effects.used, strict=True) if (own == used).all()
        ):
            raise LeastwiseError(f"{name} never varies within a group of {key.name}, so there is nothing to explain.")
        sample = _with_fewer_rows(sample, *((CONSTANT_GROUP, InGroups(*pair)) for pair in marked))


def _moves(likelihood: Likelihood, step: LinearPredictor, design: Design, rows: Rows) -> tuple[Array, Array]:
    """How far the step moves each row towards the bound that its outcome meets, and how far otherwise."""
    moves = step(rows.block, design.build(rows.block)[0])
    towards = np.maximum(moves * likelihood.bound_met(design.outcome(rows.block)), 0.0)
    return towards, np.abs(moves) - towards


def _largest_moves(likelihood: Likelihood, step: LinearPredictor, design: Design, rows: Rows) -> Range:
    return Range(np.array(_moves(likelihood, step, design, rows)))


def _moved_rows(likelihood: Likelihood, step: LinearPredictor, design: Design, least: float, rows: Rows) -> list[Array]:
    return [rows.block.positions[_moves(likelihood, step, design, rows)[0] > least]]


def _column_ranges(design: Design, rows: Rows) -> Range:
    return Range(design.build(rows.block)[0].toarray())


class Separation(NamedTuple):
    """The input `rows` that the `terms` predict perfectly."""

    rows: Array
    terms: list[str]


def find_separation(iterate: Iterate, likelihood: Likelihood) -> Separation | None:
    before, after, design = iterate.before, iterate.after, iterate.sample.design
    pairs = zip(before.effects, after.effects, strict=True)
    step = LinearPredictor(after.coef - before.coef, tuple((key, new - old) for (key, old), (_, new) in pairs))
    rows = iterate.sample.raw()
    towards, otherwise = rows.fold(partial(_largest_moves, likelihood, step, design)).high
    if towards < LEAST_MOVE or otherwise > STILL * towards:
        return None
    separated = np.concatenate(rows.fold(partial(_moved_rows, likelihood, step, design, MOVED * towards)))
    # Each column's part in the direction, by its range over all the rows.
    ends = rows.fold(partial(_column_ranges, design))
    moved = np.abs(step.coef) * (ends.high - ends.low) > 100 * STILL * towards
    columns = ((term, np.flatnonzero(moved[term.span])) for term in design.terms)
    return Separation(
        separated, [term.names[own[0]] if len(own) == 1 else term.name for term, own in columns if len(own)]
    )


def without_separated(sample: Sample, found: Separation, nobs: int) -> Sample:
    if len(found.rows) >= nobs:
        cause = listing(found.terms, prose=True) or "the absorbed effects"
        raise LeastwiseError(
            f"{sample.design.names[-1]} is predicted perfectly in every row by {cause}, so no finite estimate exists. "
            "If that restates the outcome, leave it out. Otherwise use more rows or fewer terms, or a linear model."
        )
    return _with_fewer_rows(sample, (SEPARATED, AtPositions(found.rows)))
