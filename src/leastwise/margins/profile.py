"""One pass over a fit's rows: where each focal variable lies, and the average derivative of the design."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.accumulators import Range, RunningVariance
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.matrix import Matrix
from leastwise.engine.demeaning import remove_effects
from leastwise.engine.rows import Rows
from leastwise.formula.expressions import Call, Constant, Expression, Name, Operation
from leastwise.margins.cutoffs import Cutoff, find_cutoffs
from leastwise.margins.focal import Logs
from leastwise.margins.jacobian import FocalVariable, Jacobian
from leastwise.model.fit import Fit
from leastwise.model.squares import matching_squares

# So few variables at a time stay in cache through all the sweeps.
_TOGETHER = 2


@dataclass(frozen=True)
class Extent:
    """Where one number lies. `binary` says that it takes the values 0 and 1 and no other."""

    mean: float
    sd: float
    low: float
    high: float
    binary: bool
    dated: bool = False


class _Extents(NamedTuple):
    """Of several variables. `others` counts the blocks in which each has a value other than 0 and 1."""

    range: Range
    variance: RunningVariance
    others: Array

    @classmethod
    def of(cls, values: Array, frequencies: Array | None) -> "_Extents":
        ends = Range(values)
        binary = ((ends.low == 0) | (ends.low == 1)) & ((ends.high == 0) | (ends.high == 1))
        if binary.any():
            binary &= ((values == 0) | (values == 1)).all(axis=1)
        return cls(ends, RunningVariance.of(values, frequencies), 1 - binary)

    def extents(self) -> list[Extent]:
        sd = np.sqrt(self.variance.squares / max(self.variance.count - 1, 1))
        binary = (self.others == 0) & (self.range.low < self.range.high)
        columns = (self.variance.mean, sd, self.range.low, self.range.high, binary)
        return [Extent(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


class _Observed(NamedTuple):
    """By slot, apart from the `extents`, which are of the numeric variables and then the outcome, a few at a time."""

    extents: dict[int, _Extents]
    counts: dict[str, Array]
    totals: dict[str, tuple[Array, ...]]
    dated: dict[str, int]


def _column(expression: Expression) -> str | None:
    while isinstance(expression, Call) and expression.function in ("lag", "I"):
        expression = expression.argument
    return expression.column if isinstance(expression, Name) else None


def _observe(jacobian: Jacobian, columns: dict[str, str], rows: Rows) -> _Observed:
    block, frequencies = rows.block, rows.frequencies
    settings = jacobian.settings(block)
    numbers = [*(settings[focal.slot] for focal in jacobian.numeric), jacobian.design.outcome(block)]
    extents = {
        at: _Extents.of(np.array(numbers[at : at + _TOGETHER]), frequencies) for at in range(0, len(numbers), _TOGETHER)
    }
    focals = jacobian.focals.items()
    counts = {
        slot: np.bincount(settings[slot], frequencies, len(focal.levels)) for slot, focal in focals if focal.levels
    }
    totals = {slot: jacobian.totals(focal, settings, frequencies) for slot, focal in focals if not focal.plain}
    dated = {slot: 1 for slot, name in columns.items() if block.chunk.numbers(name).dated}
    return _Observed(extents, counts, totals, dated)


def _observed(fit: Fit, jacobian: Jacobian) -> tuple[_Observed, dict[str, Extent], Extent]:
    """With the extents by slot, and the outcome's."""
    columns = {focal.slot: name for focal in jacobian.numeric if (name := _column(focal.expression))}
    found = fit.sample.raw().fold(partial(_observe, jacobian, columns))
    *numeric, outcome = (extent for part in found.extents.values() for extent in part.extents())
    pairs = zip(numeric, jacobian.numeric, strict=True)
    return found, {focal.slot: replace(one, dated=focal.slot in found.dated) for one, focal in pairs}, outcome


def _ready_made_squares(jacobian: Jacobian, extents: dict[str, Extent], nobs: int) -> dict[Expression, Expression]:
    varying = {jacobian.focals[slot].expression: one for slot, one in extents.items() if one.sd}
    names = list(varying)
    low, high, mean, sd = np.array([(one.low, one.high, one.mean, one.sd) for one in varying.values()]).reshape(-1, 4).T
    pairs = matching_squares(low, high, mean, mean**2 + sd**2 * (nobs - 1) / nobs)
    squares: dict[Expression, Expression] = {}
    # A fourth power is the square of a square.
    for square, base in sorted(pairs, key=lambda pair: pair[1] in dict(pairs)):
        if isinstance(names[square], Name):
            squares[names[square]] = Operation("^", (squares.get(names[base], names[base]), Constant(2.0)))
    return squares


def _focal_columns(jacobian: Jacobian, means: dict[str, float | None], block: Block, matrix: Matrix) -> Array:
    """Numbers less their means. A category stands in as a number that no pattern in its levels lines up with."""
    settings = jacobian.settings(block)
    return np.array([np.sin(settings[s] ** 2.0) if mean is None else settings[s] - mean for s, mean in means.items()])


def _absorbed(fit: Fit, jacobian: Jacobian, extents: dict[str, Extent]) -> frozenset[str]:
    """The variables in curves or interactions that absorbed effects determine, as they do both in `treated:post`."""
    fixed_effects, kept = fit.sample.fixed_effects, set(fit.solution.columns)

    def has_own_term(focal: FocalVariable) -> bool:
        alone = (term for term in focal.terms if len(term.term) == 1 and not kept.isdisjoint(term.span))
        return any(focal.category or jacobian.formulas[term.term[0]] == Name(focal.slot) for term in alone)

    slots = [
        slot for slot, focal in jacobian.focals.items() if fixed_effects and not (focal.plain or has_own_term(focal))
    ]
    if fixed_effects is None or not slots:
        return frozenset()
    means = {slot: extents[slot].mean if slot in extents else None for slot in slots}
    squares = remove_effects(fit.sample.extended(partial(_focal_columns, jacobian, means)))[1].gram.diagonal()
    left = dict(zip(slots, np.sqrt(squares[-len(slots) :] / squares[0]), strict=True))
    return frozenset(slot for slot in slots if left[slot] <= 1e-6 * (extents[slot].sd if slot in extents else 1.0))


@dataclass(frozen=True, eq=False)
class SampleProfile:
    """All by slot. Averages count each row once, or `freq` times; `weights` are precisions and play no part.

    `averages` holds `Jacobian.totals` per row, for each variable that is not plain. Those in `absorbed` vary only with
    the absorbed effects, or not at all, so the fit cannot estimate an effect of their own. Those in `cutoffs` are
    determined by another variable. `squares` gives the columns that hold another's square, and so move with it.
    """

    jacobian: Jacobian
    extents: dict[str, Extent]
    outcome: Extent
    shares: dict[str, Array]
    averages: dict[str, list[Array]]
    absorbed: frozenset[str]
    cutoffs: dict[str, Cutoff]
    squares: dict[Expression, Expression]

    @classmethod
    def of(cls, fit: Fit, *, logs: Logs) -> "SampleProfile":
        jacobian = Jacobian.of(fit.design, logs=logs)
        found, extents, outcome = _observed(fit, jacobian)
        if squares := _ready_made_squares(jacobian, extents, fit.nobs):
            jacobian = Jacobian.of(fit.design, logs=logs, known=squares)
            found, extents, outcome = _observed(fit, jacobian)
        focals = jacobian.focals
        constant = {slot for slot, one in extents.items() if one.low == one.high and not focals[slot].plain}
        two_valued = {
            slot: len(one.levels) == 2 if one.levels else extents[slot].binary for slot, one in focals.items()
        }
        return cls(
            jacobian,
            extents,
            outcome,
            {slot: count / fit.nobs for slot, count in found.counts.items()},
            {slot: [total / fit.nobs for total in sums] for slot, sums in found.totals.items()},
            _absorbed(fit, jacobian, extents) | constant,
            find_cutoffs(fit.sample.raw(), jacobian, two_valued),
            squares,
        )

    def points(self, focal: FocalVariable, chosen: dict[str, Any]) -> dict[str, Array]:
        """Settings with the `chosen` values or level numbers, and the variable's other partners at their means.

        An indicator follows the variable that determines it. If it is chosen itself, that one is at the cutoff.
        """
        chosen = dict(chosen)
        for slot, cutoff in self.cutoffs.items():
            if slot in chosen:
                chosen.setdefault(cutoff.running, cutoff.at)
            else:
                chosen[slot] = cutoff.side(np.asarray(chosen.get(cutoff.running, self.extents[cutoff.running].mean)))
        count, points = max((np.size(values) for values in chosen.values()), default=1), {}
        for slot in (focal.slot, *focal.partners):
            if slot not in self.shares:
                points[slot] = np.full(count, chosen.get(slot, self.extents[slot].mean), dtype=float)
            elif slot in chosen:
                points[slot] = 1.0 * (np.arange(len(self.shares[slot]))[:, None] == np.full(count, chosen[slot]))
            else:
                points[slot] = np.repeat(self.shares[slot][:, None], count, axis=1)
        return points
