"""The fitted value as some variables move and the rest are held fixed.

A term that none of the moving variables enters stays at its average. Inside the other terms, a variable that does
not move is at its mean, and a category at its shares of the rows.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.design.evaluate import evaluate
from leastwise.engine.rows import Rows
from leastwise.errors import LeastwiseError
from leastwise.estimators.row_view import RowModel, RowView
from leastwise.formula.expressions import columns_of
from leastwise.hints import keyword
from leastwise.margins.jacobian import FocalVariable
from leastwise.margins.profile import Extent, SampleProfile
from leastwise.model.fit import Fit
from leastwise.model.focus import focus_columns
from leastwise.output.plots.request import PlotRequest, named
from leastwise.output.plots.row_values import jitter, row_model

MAX_LEVELS = 500


def focal_values(focal: FocalVariable, values: RowView) -> Array:
    if focal.category:
        return values.design.codes(focal.category, values.block)
    return evaluate(focal.expression, values.block, values.design.learned)


def focal_positions(focal: FocalVariable, values: RowView) -> Array:
    """Along an axis, where a category's rows are spread out around their level."""
    own = focal_values(focal, values)
    return axis_places(focal, own) + 0.56 * jitter(values) if focal.category else own


def axis_places(focal: FocalVariable, settings: Array) -> Array:
    """Levels that are numbers or dates run in their own order, wherever the reference falls."""
    if focal.levels is None or focal.levels.values.dtype == object or focal.levels.ordered:
        return settings
    return np.asarray(np.argsort(focal.levels.order)[settings])


def level_edges(focal: FocalVariable) -> Array | None:
    return None if focal.levels is None else np.arange(len(focal.levels) - 1) + 0.5


class _Totals(NamedTuple):
    columns: Array
    fitted: float


def _totals(model: RowModel, rows: Rows) -> _Totals:
    values = RowView(model, rows)
    frequencies = rows.copies
    return _Totals(values.design.build(rows.block)[0].dot(frequencies), float(values.linear_predictor @ frequencies))


@dataclass(frozen=True, eq=False)
class Response:
    """It holds no data, so it can go to a worker.

    `centre` is the mean and `coef` the coefficient of each design column. `level` is the mean linear predictor.
    `leading` are the columns of the focus.
    """

    profile: SampleProfile
    estimated: frozenset[int]
    centre: Array
    coef: Array
    level: float
    leading: tuple[int, ...]

    @classmethod
    def of(cls, fit: Fit, *, logs: bool) -> "Response":
        """With `logs`, a variable that enters only by its logarithm is taken on that scale."""
        totals = fit.sample.changed(whitening=None).fold(partial(_totals, row_model(fit)))
        sums, coef = totals.columns, fit.solution.coef_by_column
        level = float(totals.fitted / sums[0])
        return cls(
            SampleProfile.of(fit, logs=logs),
            frozenset(fit.solution.columns),
            sums / sums[0],
            coef,
            level,
            tuple(focus_columns(fit.design, fit.focus)),
        )

    @cached_property
    def focals(self) -> list[FocalVariable]:
        """Those that have a coefficient."""
        focals = self.profile.jacobian.focals.values()
        estimated = [one for one in focals if self.estimated.intersection(one.columns.tolist())]
        # A variable of the focus has only the focus's columns, and its partner has others too.
        return sorted(estimated, key=lambda one: -np.isin(one.columns, self.leading).mean())

    def extent(self, focal: FocalVariable) -> Extent:
        return self.profile.extents[focal.slot]

    def grid(self, focal: FocalVariable, steps: int = 61) -> Array:
        if focal.levels is not None:
            return np.arange(len(focal.levels))
        extent = self.extent(focal)
        return np.linspace(extent.low, extent.high, steps)

    def partners(self, focal: FocalVariable) -> list[FocalVariable]:
        return [self.profile.jacobian.focals[slot] for slot in focal.partners]

    def find(self, name: str) -> FocalVariable:
        """By its own name, its column's, or that of a term that it alone makes."""
        known: dict[str, FocalVariable] = {}
        for focal in reversed(self.focals):
            alone = (term for term in focal.terms if not any(term in other.terms for other in self.partners(focal)))
            known |= {spelling: focal for term in alone for spelling in (term.name, *term.names)}
            known |= dict.fromkeys(columns_of(focal.expression), focal)
        focal = named(name, known | {focal.name: focal for focal in self.focals}, "variable")
        if len(focal.levels or ()) > MAX_LEVELS:
            raise LeastwiseError(f"{name!r} has more than {MAX_LEVELS} levels, too many to plot. Choose another term.")
        return focal

    def chosen(self, request: PlotRequest) -> list[FocalVariable]:
        focals = list(dict.fromkeys(map(self.find, request.terms)))
        if not (focals := focals or [focal for focal in self.focals if len(focal.levels or ()) <= MAX_LEVELS]):
            raise LeastwiseError(
                "The model has no regressor to plot against. Use " + keyword("kind", "qq") + " to see its residuals."
            )
        return focals

    def _moves(self, at: Mapping[FocalVariable, Array]) -> Iterator[tuple[Array, Array]]:
        """The design columns that move, each once, and their values less their means."""
        chosen, seen = {focal.slot: values for focal, values in at.items()}, np.zeros(len(self.coef), bool)
        focals, cutoffs = self.profile.jacobian.focals, self.profile.cutoffs
        following = (focals[slot] for slot, cutoff in cutoffs.items() if cutoff.running in chosen)
        for focal in (*at, *following):
            with np.errstate(all="ignore"):
                values = self.profile.jacobian.values_at(focal, self.profile.points(focal, chosen))
            new = ~seen[focal.columns]
            seen[focal.columns] = True
            yield focal.columns[new], (values if new.all() else values[new]) - self.centre[focal.columns[new], None]

    def value(self, at: Mapping[FocalVariable, Array]) -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray(self.level + sum(self.coef[columns] @ values for columns, values in self._moves(at)))

    def weights(self, at: Mapping[FocalVariable, Array]) -> Array:
        """Points × design columns: the combination of coefficients whose error is that of `value`.

        Absorbed effects have no standard errors, so with them it leaves out the level.
        """
        weights = np.zeros((len(next(iter(at.values()))), len(self.coef)))
        for columns, values in self._moves(at):
            weights[:, columns] = values.T
        return weights if self.profile.jacobian.design.formula.effects else weights + self.centre
