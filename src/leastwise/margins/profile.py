"""One pass over a fit's rows: where each lever lies, and the average derivative of the design."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.matrix import Matrix
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.formula.expressions import Call, Expression, Name
from leastwise.margins.jacobian import Lever, Surface
from leastwise.model.fit import Fit

_TOGETHER_CELLS = 40_000


@dataclass(frozen=True)
class Extent:
    """Where one number lies. `binary` says that it takes the values 0 and 1 and no other."""

    mean: float
    sd: float
    low: float
    high: float
    binary: bool
    dated: bool = False


class _Extents:
    """The extents of several variables, merged by the rule of Chan, Golub and LeVeque."""

    def __init__(self, variables: list[Array], copies: Array | None) -> None:
        length = len(variables[0])
        self.count = float(length if copies is None else copies.sum())
        # A few variables at a time stay in cache through all the sweeps.
        step = max(1, _TOGETHER_CELLS // length)
        parts = [self._sweep(np.array(variables[at : at + step]), copies) for at in range(0, len(variables), step)]
        self.low, self.high, self.binary, self.mean, self.squares = map(np.concatenate, zip(*parts, strict=True))

    def _sweep(self, values: Array, copies: Array | None) -> tuple[Array, ...]:
        low, high = values.min(axis=1), values.max(axis=1)
        binary = ((low == 0) | (low == 1)) & ((high == 0) | (high == 1))
        if binary.any():
            binary &= ((values == 0) | (values == 1)).all(axis=1)
        mean = (np.einsum("ij->i", values) if copies is None else values @ copies) / self.count
        values -= mean[:, None]
        return low, high, binary, mean, np.vecdot(values, values if copies is None else values * copies)

    def merge(self, other: "_Extents") -> "_Extents":
        count, gap = self.count + other.count, other.mean - self.mean
        self.squares += other.squares + gap * gap * (self.count * other.count / count)
        self.mean += gap * (other.count / count)
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        self.count, self.binary = count, self.binary & other.binary
        return self

    def extent(self, at: int) -> Extent:
        low, high = float(self.low[at]), float(self.high[at])
        sd = math.sqrt(self.squares[at] / max(self.count - 1, 1))
        return Extent(float(self.mean[at]), sd, low, high, bool(self.binary[at]) and low < high)


def _column(expression: Expression) -> str | None:
    while isinstance(expression, Call) and expression.function in ("lag", "I"):
        expression = expression.argument
    return expression.column if isinstance(expression, Name) else None


def _observe(surface: Surface, columns: dict[str, str], rows: Rows) -> tuple[Any, ...]:
    block, copies = rows.block, rows.copies
    settings = surface.settings(block)
    extents = _Extents([*(settings[lever.slot] for lever in surface.numeric), surface.design.outcome(block)], copies)
    levers = surface.levers.items()
    counts = {slot: np.bincount(settings[slot], copies, len(lever.levels)) for slot, lever in levers if lever.levels}
    totals = {slot: surface.totals(lever, settings, copies) for slot, lever in levers if not lever.plain}
    return extents, counts, totals, {slot: 1 for slot, name in columns.items() if block.chunk.numbers(name).dated}


def raw_rows(fit: Fit) -> Sample:
    """The fit's rows, without the work of shifting, absorbing or whitening them."""
    return fit.sample.changed(shift=np.zeros(fit.design.width), effects=(), whitening=None, dense=False)


def _lever_columns(surface: Surface, means: dict[str, float | None], block: Block, matrix: Matrix) -> Array:
    """Numbers less their means. A category stands in as a number that no pattern in its levels lines up with."""
    settings = surface.settings(block)
    return np.array([np.sin(settings[s] ** 2.0) if mean is None else settings[s] - mean for s, mean in means.items()])


def _absorbed(fit: Fit, surface: Surface, extents: dict[str, Extent]) -> frozenset[str]:
    """The levers in curves or interactions that the absorbed effects determine, as they do both in `treated:post`."""
    absorption, kept = fit.sample.absorption, set(fit.solution.columns)

    def has_own_term(lever: Lever) -> bool:
        alone = (term for term in lever.terms if len(term.term) == 1 and not kept.isdisjoint(term.span))
        return any(lever.category or surface.formulas[term.term[0]] == Name(lever.slot) for term in alone)

    slots = [slot for slot, lever in surface.levers.items() if absorption and not (lever.plain or has_own_term(lever))]
    if absorption is None or not slots:
        return frozenset()
    means = {slot: extents[slot].mean if slot in extents else None for slot in slots}
    squares = absorption.remove_effects(fit.sample.extended(partial(_lever_columns, surface, means)))[1].gram.diagonal()
    left = dict(zip(slots, np.sqrt(squares[-len(slots) :] / squares[0]), strict=True))
    return frozenset(slot for slot in slots if left[slot] <= 1e-6 * (extents[slot].sd if slot in extents else 1.0))


@dataclass(frozen=True, eq=False)
class Survey:
    """All by slot. Averages count each row once, or `freq` times; `weights` are precisions and play no part.

    `averages` holds `Surface.totals` per row, for each lever that is not plain. Those in `absorbed` vary only with
    the absorbed effects, or not at all, so the fit cannot estimate an effect of their own.
    """

    surface: Surface
    extents: dict[str, Extent]
    outcome: Extent
    shares: dict[str, Array]
    averages: dict[str, list[Array]]
    absorbed: frozenset[str]

    @classmethod
    def of(cls, fit: Fit, *, logs: bool) -> "Survey":
        surface = Surface.of(fit.design, logs=logs)
        columns = {lever.slot: name for lever in surface.numeric if (name := _column(lever.expression))}
        found, counts, totals, dated = raw_rows(fit).fold(partial(_observe, surface, columns))
        extents = {
            lever.slot: replace(found.extent(at), dated=lever.slot in dated) for at, lever in enumerate(surface.numeric)
        }
        constant = {slot for slot, one in extents.items() if one.low == one.high and not surface.levers[slot].plain}
        return cls(
            surface,
            extents,
            found.extent(-1),
            {slot: count / found.count for slot, count in counts.items()},
            {slot: [total / found.count for total in sums] for slot, sums in totals.items()},
            _absorbed(fit, surface, extents) | constant,
        )

    def points(self, lever: Lever, chosen: dict[str, Any]) -> dict[str, Array]:
        """Settings with the `chosen` values or level numbers, and the lever's other partners at their means."""
        count, points = max((np.size(values) for values in chosen.values()), default=1), {}
        for slot in (lever.slot, *lever.partners):
            if slot not in self.shares:
                points[slot] = np.full(count, chosen.get(slot, self.extents[slot].mean), dtype=float)
            elif slot in chosen:
                points[slot] = 1.0 * (np.arange(len(self.shares[slot]))[:, None] == np.full(count, chosen[slot]))
            else:
                points[slot] = np.repeat(self.shares[slot][:, None], count, axis=1)
        return points
