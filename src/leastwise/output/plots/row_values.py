"""Passes over the rows that a plot shows."""

from collections.abc import Callable

from leastwise.blocks.accumulators import S
from leastwise.blocks.arrays import Array
from leastwise.engine.rows import Rows
from leastwise.engine.sample import MAX_BLOCK_CELLS
from leastwise.errors import LeastwiseError
from leastwise.estimators.row_view import RowModel, RowView
from leastwise.hints import keyword
from leastwise.model.fit import Fit, require_average_effects

_JITTER_STEP = 0xC13FA9A902A6328F


def row_model(fit: Fit) -> RowModel:
    return RowModel.of(require_average_effects(fit, "This plot").estimator, fit.sample, fit.solution)


def jitter(view: RowView) -> Array:
    """From -0.5 to 0.5, and unrelated to the draws by which rows are sampled."""
    return view.block.draws(step=_JITTER_STEP) - 0.5


def fold_rows(fit: Fit, function: Callable[[Rows], S]) -> S:
    """One pass, in blocks short enough that a large category's indicators can be spelled out."""
    sample = fit.sample
    short = min(sample.block_rows(), max(512, MAX_BLOCK_CELLS // fit.design.width))
    return sample.fold(function, sample.fixed_block_rows or short)


def require_residuals(fit: Fit) -> None:
    if not fit.ssr or fit.df_resid <= 0:
        raise LeastwiseError(
            "The fit is exact, so it has no residuals to plot. Use " + keyword("kind", "fit") + " to see it."
        )


def require_error_term(fit: Fit, plot: str) -> None:
    if fit.estimator.likelihood:
        raise LeastwiseError(
            f"The {plot} plot is about an error term, and {fit.estimator.description} has none. Use "
            + keyword("kind", "binned_residuals")
            + "."
        )


def residual_name(fit: Fit) -> str:
    if fit.estimator.likelihood:
        return "Pearson residual"
    if fit.estimator.mixes_rows:
        return "Whitened residual"
    return "Weighted residual" if fit.estimator.weighs_rows or "weights" in fit.specification.options else "Residual"
