"""The fitted value as some variables move and the rest are held fixed.

A term that none of the moving variables enters stays at its average. Inside the other terms, a variable that does
not move is at its mean, and a category at its shares of the rows.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.design.evaluate import evaluate
from leastwise.engine.rows import Rows
from leastwise.errors import LeastwiseError
from leastwise.formula.expressions import columns_of
from leastwise.margins.jacobian import Lever
from leastwise.margins.profile import Extent, Survey
from leastwise.model.fit import Fit
from leastwise.output.plots.request import Request, named
from leastwise.output.plots.row_values import Reading, RowValues

MAX_LEVELS = 500


def lever_values(lever: Lever, values: RowValues) -> Array:
    if lever.category:
        return values.design.codes(lever.category, values.block)
    return evaluate(lever.expression, values.block, values.design.learned)


def lever_positions(lever: Lever, values: RowValues) -> Array:
    """Along an axis, where a category's rows are spread out around their level."""
    own = lever_values(lever, values)
    return own + 0.56 * values.jitter if lever.category else own


def level_edges(lever: Lever) -> Array | None:
    return None if lever.levels is None else np.arange(len(lever.levels) - 1) + 0.5


def _totals(reading: Reading, rows: Rows) -> tuple[Array, float]:
    values = RowValues(reading, rows)
    copies = np.ones(rows.block.length) if rows.copies is None else rows.copies
    return values.design.build(rows.block)[0].dot(copies), float(values.plain_residual @ copies)


@dataclass(frozen=True, eq=False)
class Response:
    """It holds no data, so it can go to a worker.

    `centre` is the mean and `coef` the coefficient of each design column. `level` is the mean fitted value.
    """

    survey: Survey
    estimated: frozenset[int]
    centre: Array
    coef: Array
    level: float

    @classmethod
    def of(cls, fit: Fit, *, logs: bool) -> "Response":
        """With `logs`, a variable that enters only by its logarithm is taken on that scale."""
        sums, residuals = fit.sample.changed(whitening=None).fold(partial(_totals, Reading.of(fit)))
        coef = np.zeros(fit.design.width)
        coef[fit.solution.columns] = fit.solution.estimate.coef
        level = float((sums[-1] - residuals) / sums[0])
        return cls(Survey.of(fit, logs=logs), frozenset(fit.solution.columns), sums / sums[0], coef, level)

    @cached_property
    def levers(self) -> list[Lever]:
        """Those that have a coefficient."""
        return [one for one in self.survey.surface.levers.values() if self.estimated.intersection(one.columns.tolist())]

    def extent(self, lever: Lever) -> Extent:
        return self.survey.extents[lever.slot]

    def grid(self, lever: Lever, steps: int = 61) -> Array:
        if lever.levels is not None:
            return np.arange(len(lever.levels))
        extent = self.extent(lever)
        return np.linspace(extent.low, extent.high, steps)

    def partners(self, lever: Lever) -> list[Lever]:
        return [self.survey.surface.levers[slot] for slot in lever.partners]

    def find(self, name: str) -> Lever:
        """By its own name, its column's, or that of a term that it alone makes."""
        known: dict[str, Lever] = {}
        for lever in reversed(self.levers):
            alone = (term for term in lever.terms if not any(term in other.terms for other in self.partners(lever)))
            known |= {spelling: lever for term in alone for spelling in (term.name, *term.names)}
            known |= dict.fromkeys(columns_of(lever.expression), lever)
        lever = named(name, known | {lever.name: lever for lever in self.levers}, "variable")
        if len(lever.levels or ()) > MAX_LEVELS:
            raise LeastwiseError(f"{name!r} has more than {MAX_LEVELS} levels, too many to plot. Choose another term.")
        return lever

    def chosen(self, request: Request) -> list[Lever]:
        levers = list(dict.fromkeys(map(self.find, request.terms)))
        if not (levers := levers or [lever for lever in self.levers if len(lever.levels or ()) <= MAX_LEVELS]):
            raise LeastwiseError("The model has no regressor to plot against. Use kind='qq' to see its residuals.")
        return levers

    def _moves(self, at: Mapping[Lever, Array]) -> Iterator[tuple[Array, Array]]:
        """The design columns that move, each once, and their values less their means."""
        chosen, seen = {lever.slot: values for lever, values in at.items()}, np.zeros(len(self.coef), bool)
        for lever in at:
            with np.errstate(all="ignore"):
                values = self.survey.surface.values_at(lever, self.survey.points(lever, chosen))
            new = ~seen[lever.columns]
            seen[lever.columns] = True
            yield lever.columns[new], (values if new.all() else values[new]) - self.centre[lever.columns[new], None]

    def value(self, at: Mapping[Lever, Array]) -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray(self.level + sum(self.coef[columns] @ values for columns, values in self._moves(at)))

    def weights(self, at: Mapping[Lever, Array]) -> Array:
        """Points × design columns: the combination of coefficients whose error is that of `value`.

        Absorbed effects have no standard errors, so with them it leaves out the level.
        """
        weights = np.zeros((len(next(iter(at.values()))), len(self.coef)))
        for columns, values in self._moves(at):
            weights[:, columns] = values.T
        return weights if self.survey.surface.design.formula.effects else weights + self.centre
