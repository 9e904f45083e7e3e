"""Where a fitted series stops, and how its errors carry on from one step to the next."""

from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.accumulators import Range
from leastwise.blocks.arrays import Array
from leastwise.engine.clock import Clock
from leastwise.engine.rows import Rows
from leastwise.estimators.row_view import RowModel, RowView
from leastwise.model.estimation import Estimation


class SeriesEnd(NamedTuple):
    """`time` is that of the last row fitted. `persistence` is the errors' autocorrelation, or 0 if that may be chance.

    `error` is the last one, if the estimator carries it forward.
    """

    clock: Clock
    time: float
    dated: bool
    persistence: float
    error: float | None


def _times(name: str, rows: Rows) -> tuple[Range, int]:
    return Range(rows.block.floats(name)), rows.block.chunk.numbers(name).dated


def _serial_sums(model: RowModel, name: str, last: float, rows: Rows, first: int) -> Array:
    """Squared errors, their products with the ones before, and the last error."""
    errors, start = RowView(model, rows).residual, max(first - 1, 0)
    products = (errors[1:] * errors[:-1] * (np.diff(rows.block.ticks) == 1))[start:]
    own, times = errors[first:], rows.block.floats(name)[first:]
    return np.array([own @ own, products.sum(), own[times == last].sum()])


def series_end(fit: Estimation) -> SeriesEnd | None:
    """None unless the rows are one series at regular steps."""
    if (timeline := fit.sample.timeline) is None or not fit.estimator.fits_rows or timeline.times.repeat:
        return None
    if not timeline.is_regular:
        return None
    sample = fit.sample.changed(whitening=None)
    times, dated = sample.fold(partial(_times, timeline.time))
    model = RowModel.of(fit.estimator, sample, fit.solution)
    squares, products, error = sample.fold_in_time(partial(_serial_sums, model, timeline.time, times.high), 1)
    if fit.estimator.models_autocorrelation:
        return SeriesEnd(timeline.clock, float(times.high), bool(dated), fit.solution.extras.statistics()["rho"], error)
    count, found = fit.solution.estimate.nobs, products / max(squares, 1e-300)
    # An estimate of autocorrelation is biased toward zero (Kendall 1954).
    persistence = min(found + (1 + 3 * found) / count, 0.999) if abs(found) > 2 / count**0.5 else 0.0
    return SeriesEnd(timeline.clock, float(times.high), bool(dated), max(persistence, -0.999), None)
