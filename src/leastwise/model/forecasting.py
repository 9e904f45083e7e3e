"""`forecast`: the model run forward once with no errors, and many times with errors like its own."""

from collections.abc import Iterator
from datetime import UTC
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block, Chunk
from leastwise.blocks.columns import Numbers, as_dates, label_text
from leastwise.engine.later_times import later_times
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError, listing
from leastwise.formula.expressions import Call, Expression, children, columns_of, render
from leastwise.hints import Message, keyword
from leastwise.model.forecast_rows import forecast_rows
from leastwise.model.linear_part import LinearPart, regressor_variables
from leastwise.model.new_errors import features_of, model_size, precision_of
from leastwise.model.predictor import uses_textbook
from leastwise.model.results import Results
from leastwise.model.series_end import SeriesEnd
from leastwise.model.undoing import column_of, undone
from leastwise.vcov.distributions import checked_level, normal_scores, normal_share, t_quantile

PATHS, MOST_STEPS, MOST_PAST = 4000, 2000, 10_000


class Forecast(NamedTuple):
    """`values` are the forecasts of `name` at `times`, and their lower and upper limits."""

    end: SeriesEnd
    name: str
    times: Array
    values: Array

    def frame(self, fit: Results) -> Any:
        times: Any = self.times if (self.times % 1).any() else self.times.astype(int)
        times, column = as_dates(self.times) if self.end.dated else times, self.end.clock.column
        if column in fit.statistics.new_rows.universal:
            times = [moment.replace(tzinfo=UTC) for moment in times.astype("datetime64[ms]").tolist()]
        return fit.specification.frame({column: times, **dict(zip(("fit", "low", "high"), self.values, strict=True))})


def end_of_series(fit: Results) -> SeriesEnd:
    if (end := fit.statistics.series_end) is None:
        raise LeastwiseError(
            "A forecast needs a fit to one series at regular steps. Give the fit "
            + keyword("time")
            + ", and of several units choose one with "
            + keyword("where")
            + "."
        )
    return end


def _lags(expression: Expression) -> set[int]:
    """How many steps back it looks, with 0 for the row itself."""
    inner = {0}.union(*map(_lags, children(expression)))
    if isinstance(expression, Call) and expression.function in ("lag", "diff"):
        return inner | {lag + expression.option("steps", 1) for lag in inner}
    return inner


def _balanced(random: np.random.Generator, count: int) -> Array:
    """Rows of evenly spaced normal scores in random order, after a zero for the path that has no errors."""
    scores = np.tile(normal_scores((np.arange(PATHS) + 0.5) / PATHS), (count, 1))
    return np.pad(random.permuted(scores, axis=1), ((0, 0), (1, 0)))


class _Errors:
    """Each path's departure from the model, one step after another. The seed is fixed, so a forecast never varies."""

    def __init__(self, fit: Results, end: SeriesEnd) -> None:
        self._fit, self._end, self._random = fit, end, np.random.default_rng(0)
        scales = np.where(fit.variance.se > 0, fit.variance.se, 1.0)
        variances, axes = np.linalg.eigh(np.nan_to_num(fit.covariance / scales / scales[:, None]))
        root = scales[:, None] * (axes * np.sqrt(variances.clip(min=0))) @ axes.T
        self._coefficients = root @ _balanced(self._random, len(scales))
        self._state = _balanced(self._random, 1)[0] if end.error is None else np.full(PATHS + 1, end.error)

    def outcomes(self, part: LinearPart) -> Array:
        fit, rho, scores = self._fit, self._end.persistence, _balanced(self._random, 1)[0]
        estimator, precision = fit.estimator, precision_of(fit.statistics.new_rows.weights, part.block)
        mean = estimator.mean(part.values + (part.columns[fit.solution.columns] * self._coefficients).sum(axis=0))
        if self._end.error is not None:
            self._state = rho * self._state + self._textbook(scores, precision)
            return np.asarray(mean + self._state)
        # Errors persist on the scale of their normal scores, which leaves their own shape as it is.
        self._state = rho * self._state + np.sqrt(1 - rho**2) * scores
        if uses_textbook(fit) and estimator.ordinary:
            return np.asarray(mean + self._textbook(self._state, precision))
        errors = fit.statistics.new_errors
        assert errors is not None
        size = errors.spread.size(features_of(part.values, precision, part.columns))
        drawn = mean + errors.spread.quantile(part.values, self._state) * size * model_size(estimator, mean, precision)
        if likelihood := estimator.likelihood:
            drawn = (np.round(drawn) if errors.whole else drawn).clip(0.0, likelihood.highest)
            drawn = normal_share(self._state) < mean if likelihood.binary and errors.whole else drawn
        return np.concatenate([mean[:1], drawn[1:]])

    def _textbook(self, scores: Array, precision: Array) -> Array:
        grid = np.linspace(-6, 6, 241)
        errors = np.interp(scores, grid, t_quantile(normal_share(grid), self._fit.df_resid))
        return np.asarray(self._fit.sigma * errors / np.sqrt(precision))


def _lacking(fit: Results, part: LinearPart, end: SeriesEnd, time: float) -> LeastwiseError:
    start = f"There is no forecast for {label_text(time, end.dated)}, as "
    for name, labels in (pair for pair in part.unseen.items() if pair[1]):
        return LeastwiseError(start + f"{name} has a level that the fit has not seen: {listing(labels)}.")
    weights = fit.statistics.new_rows.weights
    names = [name for name, _ in part.gaps()] or [render(weights or fit.design.formula.outcome.expression)]
    past = "" if fit.specification.data else ", with the last rows that were fitted"
    return LeastwiseError(
        Message(start + f"it needs {listing(names, prose=True)}. Give the values in ") + keyword("new") + f"{past}."
    )


def _paths(fit: Results, end: SeriesEnd, rows: Chunk, lags: Array) -> Iterator[Array]:
    """Each step's value in every path. A step sees, for each path, just the rows that its lags reach."""
    outcome, past, errors = fit.design.formula.outcome.expression, int(lags[0]), _Errors(fit, end)
    name, ticks = column_of(outcome), (np.arange(PATHS + 1)[:, None] * (2 * past + 2) - lags).ravel()
    history = list(Block.whole(rows).floats(name)[:past, None] if name else ())
    for row in range(past, rows.length):
        columns = {own: column.take(np.tile(row - lags, PATHS + 1)) for own, column in rows.columns.items()}
        if name:
            earlier = np.broadcast_arrays(*(history[row - lag] for lag in lags[:-1]), np.full(PATHS + 1, np.nan))
            columns[name] = Numbers(np.column_stack(earlier).ravel())
        block = Block(Chunk(columns, ticks=ticks), np.arange(len(lags) - 1, len(ticks), len(lags)))
        values = undone(outcome, errors.outcomes(part := LinearPart(fit, block, average=False)), block)
        if np.isnan(values).mean() > 0.5:
            raise _lacking(fit, part, end, later_times(end.clock, end.time, np.array([row - past + 1])).item())
        history.append(values)
        yield values


def _require_given(rows: Chunk, outcome: str | None, steps: int) -> None:
    """A fit that imputes would take a value that was never given for one that is missing."""
    block = Block.whole(rows)
    if names := [name for name in rows.columns if block.missing(name)[: -steps if name == outcome else None].any()]:
        raise LeastwiseError(
            f"A forecast imputes nothing, and it needs {listing(names)}. Give the values in " + keyword("new") + "."
        )


def forecast(fit: Results, sample: Sample | None, steps: int, new: Any, level: float | None) -> Forecast:
    end, level = end_of_series(fit), fit.level if level is None else checked_level(level)
    if not isinstance(steps, Integral) or not 1 <= steps <= MOST_STEPS:
        raise LeastwiseError(f"steps must be a whole number from 1 to {MOST_STEPS:,}, not {steps!r:.60}.")
    if fit.df_resid <= 0:
        raise LeastwiseError("The fit has as many parameters as rows, so its forecasts have no intervals.")
    outcome, reading = fit.design.formula.outcome, fit.statistics.new_rows
    inputs = [variable.expression for variable in regressor_variables(fit.design)]
    inputs += filter(None, [reading.offset, reading.weights])
    names, name = [column for one in inputs for column in columns_of(one)], column_of(outcome.expression)
    if name is None and set(names) >= set(columns_of(outcome.expression)):
        raise LeastwiseError(
            f"Forecasts of {outcome.name} cannot be fed back to its lags. Make it a column of its own."
        )
    lags = np.array(sorted(set().union(*map(_lags, [outcome.expression, *inputs])), reverse=True))
    if lags[-1] < 0 or lags[0] > MOST_PAST:
        raise LeastwiseError(f"A forecast can look back by up to {MOST_PAST:,} steps, and cannot look ahead.")
    names = list(dict.fromkeys([*names, *fit.design.formula.absorbed_columns, *filter(None, [name])]))
    rows = forecast_rows(fit, sample, end, new, names, np.arange(1 - lags[0], steps + 1))
    if fit.design.formula.filled:
        _require_given(rows, name, steps)
    tails = [(1 - level) / 2, (1 + level) / 2]
    with np.errstate(all="ignore"):
        found = [[own[0], *np.nanquantile(own[1:], tails, method="nearest")] for own in _paths(fit, end, rows, lags)]
    return Forecast(end, name or outcome.name, rows.numbers(end.clock.column)[-int(steps) :], np.array(found).T + 0.0)
