"""Average effects on the outcome's own scale, for a model whose mean is a function μ(η) of the linear predictor.

A slope is the mean of μ'(η)·∂η, and a difference that of μ(η₁) - μ(η₀). Their errors are by the delta method. Absorbed
effects move with the coefficients, so η's gradient is the row less its effects.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.design.coding import CodedTerm
from leastwise.design.design import Design
from leastwise.design.selection import CONSTANT_GROUP
from leastwise.engine.fingerprint import Fingerprint
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.estimators.glm import LikelihoodResults
from leastwise.estimators.likelihoods import Likelihood
from leastwise.estimators.predictor import LinearPredictor
from leastwise.margins.averages import Grouping, all_rows
from leastwise.margins.contrasts import Answer, combinations
from leastwise.margins.profile import SampleProfile
from leastwise.model.fit import Fit

_BLOCK_CELLS = 500_000


class Move(NamedTuple):
    """The slope of the variable in `slot` or, `between` two of its settings, the second mean less the first.

    Every row is first set to `at`, and has the variables in `nudged` moved by so much. Both are by slot.
    """

    slot: str
    between: tuple[float, float] | None = None
    at: tuple[tuple[str, float], ...] = ()
    nudged: tuple[tuple[str, float], ...] = ()


class _BlockResponses:
    """Each result is the sum over the rows of its gradient by design column, and then of its value."""

    def __init__(self, model: "_Responses", rows: Rows) -> None:
        self._model, self._rows, self._jacobian = model, rows, model.profile.jacobian
        self._counts = rows.copies
        self._settings = self._jacobian.settings(rows.block)
        self._eta = model.predictor(rows.block, self._jacobian.design.build(rows.block)[0])
        self._observed: dict[CodedTerm, Array] = {}
        self._at_rest: tuple[Array, Array] | None = None

    def _points(self, terms: Sequence[CodedTerm], changed: Mapping[str, Array | float]) -> dict[str, Array]:
        points, length = {}, self._rows.block.length
        for slot in {slot for term in terms for variable in term.term for slot in self._jacobian.reads[variable]}:
            values, levels = changed.get(slot, self._settings[slot]), self._jacobian.focals[slot].levels
            values = 1.0 * (np.arange(len(levels))[:, None] == values) if levels else np.asarray(values, dtype=float)
            points[slot] = np.broadcast_to(values, (len(levels), length) if levels else length)
        return points

    def _changes(self, changed: Mapping[str, Array | float]) -> Iterator[tuple[CodedTerm, Array]]:
        """How the columns of each term change."""
        for term in dict.fromkeys(term for slot in changed for term in self._jacobian.focals[slot].terms):
            if term not in self._observed:
                self._observed[term] = self._jacobian.term_at(term, self._points([term], {}))
            yield term, self._jacobian.term_at(term, self._points([term], changed)) - self._observed[term]

    def _gradient(self, changes: Sequence[tuple[CodedTerm, Array]], weights: Array) -> Array:
        """Σ weights × the gradient of η."""
        rows = self._rows
        total = rows.matrix.dot(weights if rows.sqrt_weights is None else weights / rows.sqrt_weights)
        total += 0.0 if rows.shift is None else rows.shift * weights.sum()
        for term, change in changes:
            total[term.span] += change.dot(weights)
        return total

    def _moved(self, changed: Mapping[str, Array | float]) -> tuple[list[tuple[CodedTerm, Array]], Array]:
        changes, coef = list(self._changes(changed)), self._model.predictor.coef
        return changes, self._eta + sum(coef[term.span] @ change for term, change in changes)

    def _mean(self, changed: Mapping[str, Array | float]) -> Array:
        (changes, eta), likelihood = self._moved(changed), self._model.likelihood
        gradient = self._gradient(changes, likelihood.slope(eta) * self._counts)
        return np.append(gradient, likelihood.mean(eta).dot(self._counts))

    def _slope(self, slot: str, changed: Mapping[str, Array | float]) -> Array:
        focal, likelihood, (changes, eta) = self._jacobian.focals[slot], self._model.likelihood, self._moved(changed)
        if changed or self._at_rest is None:
            steepness, bend = likelihood.slope(eta) * self._counts, likelihood.bend(eta)
            self._at_rest = self._at_rest if changed else (steepness, bend)
        else:
            steepness, bend = self._at_rest
        derivatives = self._jacobian.slopes_at(focal, self._points(focal.terms, changed))
        effects = self._model.predictor.coef[focal.columns] @ derivatives * steepness
        gradient = self._gradient(changes, effects * bend)
        gradient[focal.columns] += derivatives.dot(steepness)
        return np.append(gradient, effects.sum())

    def _with_cutoffs(self, changed: dict[str, Array | float]) -> dict[str, Array | float]:
        for slot, cutoff in self._model.profile.cutoffs.items():
            if slot in changed:
                changed.setdefault(cutoff.running, cutoff.at)
            elif cutoff.running in changed:
                changed[slot] = cutoff.side(np.asarray(changed[cutoff.running]))
        return changed

    def of(self, move: Move) -> Array:
        changed: dict[str, Array | float] = {slot: self._settings[slot] + step for slot, step in move.nudged}
        changed |= dict(move.at)
        if move.between is None:
            return self._slope(move.slot, self._with_cutoffs(changed))
        first, second = (self._mean(self._with_cutoffs(changed | {move.slot: setting})) for setting in move.between)
        return np.asarray(second - first)


@dataclass(frozen=True, eq=False)
class _Responses:
    likelihood: Likelihood
    predictor: LinearPredictor
    profile: SampleProfile


def _sums(model: _Responses, moves: Sequence[Move], grouping: Grouping, block: Rows) -> dict[int, tuple[int, Array]]:
    with np.errstate(all="ignore"):
        return {
            group: (rows.count, np.array(list(map(_BlockResponses(model, rows).of, moves))))
            for group, rows in grouping(block)
        }


def _counts(grouping: Grouping, block: Rows) -> dict[int, int]:
    return {group: rows.count for group, rows in grouping(block)}


def _with_constant_groups(sample: Sample, design: Design) -> Sample:
    """A group of one row is constant too."""
    selection = sample.recipe.selection
    set_aside = tuple(pair for pair in selection.set_aside if pair[0] != CONSTANT_GROUP)
    selection = replace(
        selection, set_aside=set_aside, alive=tuple((key, np.ones_like(own)) for key, own in selection.alive)
    )
    return replace(sample.changed(design=design, selection=selection).raw(), fingerprint=Fingerprint())


def average_moves(
    fit: Fit, profile: SampleProfile, moves: Iterable[Move], sample: Sample | None = None, grouping: Grouping = all_rows
) -> dict[int, dict[Move, Array]]:
    """By group, in one pass: for each move, its gradient by design column and then its value.

    `sample` is the fit's own with any further columns that the grouping needs.
    """
    assert fit.estimator.likelihood is not None
    model = _Responses(fit.estimator.likelihood, LinearPredictor.of(fit.sample, fit.solution), profile)
    rows = (sample or fit.sample).changed(reweighting=None)
    block_rows = min(rows.block_rows(), max(_BLOCK_CELLS // fit.design.width, 512))
    distinct = list(dict.fromkeys(moves))
    found = rows.fold(partial(_sums, model, distinct, grouping), block_rows)
    results = fit.solution.extras
    assert isinstance(results, LikelihoodResults)
    counts = {group: count for group, (count, _) in found.items()}
    if results.full_design:
        counts = _with_constant_groups(rows, results.full_design).fold(partial(_counts, grouping))
    return {
        group: dict(zip(distinct, sums * (results.scale / counts[group]), strict=True))
        for group, (_, sums) in found.items()
    }


def answers_for(fit: Fit, averages: Array, on_link: Sequence[Answer]) -> list[Answer]:
    """Each has an estimate and a standard error only if the same effect has them `on_link`."""
    vcov, gradients = fit.variance, np.nan_to_num(averages[:, fit.solution.columns], posinf=0.0, neginf=0.0)
    for unidentified in (
        one.unidentified for one in vcov.each if one.unidentified is not None and len(one.unidentified)
    ):
        # A level that rests on one cluster has an error that cannot be seen, as an absorbed effect has.
        contrasts, axes = gradients @ vcov.bread_factor, np.linalg.svd(unidentified, full_matrices=False)[2]
        gradients = np.linalg.solve(vcov.bread_factor.T, (contrasts - contrasts @ axes.T @ axes).T).T
    results = []
    for found, link in zip(combinations(fit, gradients, averages[:, -1]), on_link, strict=True):
        if np.isnan(link.estimate) or link.se == 0:
            results.append(link)
        elif np.isnan(link.se) or not np.isfinite(found.estimate):
            results.append(link._replace(estimate=found.estimate if np.isfinite(found.estimate) else np.nan))
        else:
            results.append(found._replace(non_estimable=link.non_estimable))
    return results
