"""Fitted values and residuals, aligned to the rows of the input."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array, RowIndex
from leastwise.blocks.memory import require_memory
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.estimators.row_view import RowModel, RowView
from leastwise.hints import keyword
from leastwise.io.frames import Series, build_frame
from leastwise.model.results import Results

# Residuals are binned from this many halvings of their standard deviation up to four times it.
_DOUBLINGS, _BINS_PER_DOUBLING = 40, 128


class _Placed(NamedTuple):
    """Values for the input rows `where`, counted from the chunk's `offset`."""

    offset: int
    where: RowIndex
    values: list[Array]


def unwhitened(fit: Results, sample: Sample) -> tuple[Sample, RowModel]:
    """The rows in the data's own order and units, with the model that views them."""
    sample = sample.changed(whitening=None)
    return sample, RowModel.of(fit.estimator, sample, fit.solution)


def _placed(model: RowModel, kinds: tuple[str, ...], rows: Rows) -> list[_Placed]:
    view, block = RowView(model, rows), rows.block
    where = block.rows if block.chunk.positions is None else block.positions
    return [_Placed(block.chunk.offset, where, [view.residual if kind == "residual" else view.mean for kind in kinds])]


def aligned(fit: Results, sample: Sample, kind: str) -> Series:
    """`kind` is "fitted" or "residual"."""
    count, data = fit.solution.input_rows, fit.specification.input
    require_memory(
        24.0 * count, f"One {kind} value per row", ("Use predict(" + keyword("output") + "...) to stream to a file.")
    )
    (sample, model), values = unwhitened(fit, sample), np.full(count, np.nan)
    for part in sample.fold(partial(_placed, model, (kind,))):
        values[part.offset :][part.where] = part.values[0]
    return build_frame(data.library, {kind: data.by_record(values)}, data.index)[kind]


def residual_batches(fit: Results, sample: Sample) -> Iterator[dict[str, Array]]:
    """Fitted values and residuals in input order, a run of rows at a time; NaN where a row was dropped."""
    (sample, model), kinds = unwhitened(fit, sample), ("fitted", "residual")
    for chunk, parts in sample.fold_by_chunk(partial(_placed, model, kinds)):
        values = np.full((len(kinds), chunk.length), np.nan)
        for part in parts or ():
            values[:, part.where] = part.values
        yield dict(zip(kinds, values, strict=True))


def _binned_sizes(model: RowModel, sigma: float, rows: Rows) -> Array:
    with np.errstate(divide="ignore"):
        doublings = np.log2(np.abs(RowView(model, rows).residual / sigma).astype(np.float32))
    bins = ((doublings.clip(-_DOUBLINGS, 2) + _DOUBLINGS) * _BINS_PER_DOUBLING).astype(np.intp)
    return np.bincount(bins, rows.frequencies, (_DOUBLINGS + 2) * _BINS_PER_DOUBLING + 1)


def median_miss(fit: Results, sample: Sample) -> float:
    """The median size of the residuals, to within 0.3%. A pass counts them in bins, and so holds nothing per row."""
    sample, model = unwhitened(fit, sample)
    counts = sample.fold(partial(_binned_sizes, model, fit.sigma)).cumsum()
    middle = np.array([np.searchsorted(counts, counts[-1] / 2, side) for side in ("left", "right")])
    return float(fit.sigma * np.where(middle > 0, 2 ** ((middle + 0.5) / _BINS_PER_DOUBLING - _DOUBLINGS), 0.0).mean())
