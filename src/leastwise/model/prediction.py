"""Predictions for new rows, with their intervals."""

import math
import warnings
from collections.abc import Iterator, Sized
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.columns import label_text
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.machine import core_count
from leastwise.blocks.memory import require_memory
from leastwise.blocks.sources import Source, fold_chunk
from leastwise.design.design import Design, labelled, labels_of
from leastwise.design.evaluate import evaluate
from leastwise.design.labels import label_column
from leastwise.design.matrix import Matrix
from leastwise.design.selection import either
from leastwise.engine.ordering import in_time_order
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import DataLeftBehind, LeastwiseError, LeastwiseWarning, listing
from leastwise.estimators.row_view import RowModel, RowView
from leastwise.formula.expressions import Call, Expression, columns_of
from leastwise.hints import Message, keyword
from leastwise.io.frames import build_frame
from leastwise.io.inputs import Input
from leastwise.model.residuals import unwhitened
from leastwise.model.results import Results
from leastwise.model.sampling import key_columns
from leastwise.vcov.distributions import checked_level, t_critical
from leastwise.vcov.wald import ample_degrees, degrees_of_freedom

# Each prediction gets its own exact degrees of freedom while rows × fitted rows × terms stays below this.
# Beyond it, only those do that have few.
EXACT_DF_WORK = 2e7
_LOG_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


def log_base(design: Design) -> float | None:
    """The base of the outcome's logarithm, if it is one."""
    outcome = design.formula.outcome.expression
    if isinstance(outcome, Call) and outcome.function in _LOG_BASES:
        return float(outcome.option("base", _LOG_BASES[outcome.function]))
    return None


def _smearing_sum(model: RowModel, base: float, rows: Rows) -> float:
    view = RowView(model, rows)
    return float(view.counted(np.exp(view.residual * math.log(base))).sum())


def smearing_factor(fit: Results, sample: Sample | None) -> float:
    """Duan's factor from the typical outcome to its mean. A quantile passes through the log unchanged."""
    base = log_base(fit.design)
    if base is None or fit.estimator.likelihood:
        raise LeastwiseError(
            Message("original_units", "--original-units") + f" undoes a log, but the outcome is {fit.design.names[-1]}."
        )
    if fit.estimator.quantile is not None:
        return 1.0
    if sample is None:
        raise DataLeftBehind
    sample, model = unwhitened(fit, sample)
    return sample.fold(partial(_smearing_sum, model, base)) / fit.nobs


class _Predictions(NamedTuple):
    """Each block's values, the levels that the fit has not seen, and the count of rows that it cannot determine."""

    values: list[Array]
    unseen: dict[str, list[str]]
    undetermined: int


@dataclass(frozen=True, eq=False)
class _Predictor:
    fit: Results
    interval: str | None
    level: float
    smearing: float | None
    weights: Expression | None
    exact_df: bool

    def __call__(self, block: Block) -> _Predictions:
        fit, design = self.fit, self.fit.design
        matrix, unknown = design.build(block, regressors_only=True)
        values, slack = matrix.combine(fit.solution.coef_by_column), np.zeros(1)
        unseen = self._unseen_levels(block) if unknown is not None else {}
        for effect in fit.statistics.absorbed_effects:
            codes = effect.key.codes(block)
            own = np.where(codes >= 0, effect.values.take(codes, mode="clip"), np.nan)
            unseen[effect.key.name] = _group_labels(
                effect.key, block.take(np.flatnonzero(np.isnan(own) & (codes != -1)))
            )
            values += effect.key.loaded(own, block)
            slack = slack + effect.key.loaded(effect.slack.take(codes, mode="clip"), block)
        if offset := fit.statistics.new_rows.offset:
            values += np.where(np.isfinite(shift := evaluate(offset, block, {})), shift, np.nan)
        values[either(matrix.incomplete(), unknown)] = np.nan
        undetermined = ((np.abs(slack) > 1e-4) | self._breaks_a_relation(matrix)) & ~np.isnan(values)
        values[undetermined] = np.nan
        result = values[None]
        if self.interval:
            margin = self._margin(block, np.where(np.isnan(values), 0.0, matrix.toarray()))
            result = np.stack([values, values - margin, values + margin])
        result = fit.estimator.mean(result) if self.smearing is None else self._unlogged(result, self.smearing)
        return _Predictions([result], unseen, int(undetermined.sum()))

    def _breaks_a_relation(self, matrix: Matrix) -> Any:
        """A dropped term adds nothing only in rows where it depends on the others as it did in the fit."""
        solution, design = self.fit.solution, self.fit.design
        dropped = sorted(set(design.columns["exogenous"]) - set(solution.columns))
        if not dropped or design.formula.effects or self.fit.estimator.shrinks:
            return False
        relations = solution.factor.mix[:, dropped].T
        typical = np.abs(relations) @ solution.column_lengths / math.sqrt(solution.total_weight)
        sizes = Matrix(np.abs(matrix.dense), matrix.indicators, matrix.places).combine(np.abs(relations))
        return (np.abs(matrix.combine(relations)) > 1e-6 * (sizes + typical[:, None])).any(axis=0)

    def _unseen_levels(self, block: Block) -> dict[str, list[str]]:
        design, unseen = self.fit.design, {}
        for variable in _regressor_variables(design):
            if variable in design.levels:
                labels = labels_of(variable, block, design.learned)
                new = labels.labels[np.unique(labels.codes[design.codes(variable, block) == -2])[:1000]]
                unseen[variable.name] = [label_text(label, labels.dated) for label in new.tolist()]
        return unseen

    def _margin(self, block: Block, columns: Array) -> Array:
        fit, vcov = self.fit, self.fit.variance
        weights = columns[fit.solution.columns].T
        variance = np.square(vcov.standard_errors(weights @ vcov.bread_factor))
        df: Any = vcov.df
        if vcov.term_df is not None:
            df = (degrees_of_freedom if self.exact_df else ample_degrees)(vcov, weights)
        if self.interval == "prediction":
            noise = fit.sigma**2 * self._relative_variance(block, columns)
            if vcov.term_df is not None or vcov.df != fit.df_resid:
                df = np.minimum((variance + noise) ** 2 / (variance**2 / df + noise**2 / fit.df_resid), fit.df_resid)
            variance = variance / vcov.fixed_b_scale**2 + noise
            return np.asarray(_critical(self.level, df) * np.sqrt(variance))
        return np.asarray(_critical(self.level, df) * np.sqrt(variance) / vcov.fixed_b_scale)

    def _relative_variance(self, block: Block, columns: Array) -> Any:
        """The variance of one new error, in units of σ²."""
        precision = evaluate(self.weights, block, {}) if self.weights else 1.0
        return self.fit.solution.extras.relative_variance(columns) / precision

    def _unlogged(self, result: Array, smearing: float) -> Array:
        result = np.power(log_base(self.fit.design) or 0.0, result)
        # The limits for one new outcome are quantiles, which need no correction.
        result[: 1 if self.interval == "prediction" else None] *= smearing
        return np.asarray(result - (getattr(self.fit.design.formula.outcome.expression, "function", "") == "log1p"))


def _group_labels(key: GroupIndex, block: Block) -> list[str]:
    columns = [block.chunk.coded(name).take(block.index[:1000]) for name in key.columns]
    texts = ([label_text(label, column.dated) for label in column.labels[column.codes].tolist()] for column in columns)
    return list(dict.fromkeys(map("^".join, zip(*texts, strict=True))))


def _critical(level: float, df: Any) -> Any:
    """For many rows, interpolated in 1/df, since the exact quantile is slow and this is smooth."""
    if np.size(df) < 2000:
        return t_critical(level, df)
    grid = np.linspace(np.nanmin(1 / df, initial=1.0), np.nanmax(1 / df, initial=1e-12), 1000)
    return np.exp(np.interp(1 / df, grid, np.log(t_critical(level, 1 / grid))))


def _regressor_variables(design: Design) -> list[Any]:
    return list(dict.fromkeys(v for term in design.terms if term.role != "instrument" for v in term.term))


def _check_interval(fit: Results, interval: str | None) -> None:
    if interval not in (None, "confidence", "prediction"):
        raise LeastwiseError(f"interval must be 'confidence', 'prediction' or None, not {interval!r}.")
    if interval and fit.df_resid <= 0:
        raise LeastwiseError("The fit has as many parameters as rows, so its predictions have no intervals.")
    if interval and not fit.estimator.has_standard_errors:
        raise LeastwiseError(
            f"{fit.estimator.abbreviation} estimates have no standard errors, so their predictions have no intervals."
        )
    if interval and fit.design.formula.effects:
        raise LeastwiseError(
            "Absorbed effects have no standard errors, so predictions with them have no intervals. "
            "Put the effects in the formula as C(...) to get them."
        )
    if interval == "prediction" and (way_out := fit.estimator.instead_of_prediction_interval):
        raise LeastwiseError(
            f"This fit does not say how a new error is spread, so it has no prediction interval. {way_out}"
        )


def _open(fit: Results, data: Input, weights: list[str]) -> Source:
    formula = fit.design.formula
    names = [name for variable in _regressor_variables(fit.design) for name in columns_of(variable.expression)]
    names += formula.absorbed_columns + weights
    reading = fit.statistics.new_rows
    clock, panel = reading.clock, reading.panel
    names += columns_of(reading.offset) if reading.offset else []
    names += [clock.column, *panel] if clock else []
    keys = [*key_columns(formula), *panel, *(label_column(labelled(variable)) or "" for variable in fit.design.levels)]
    source, meanings = data.open(list(dict.fromkeys(names)) or data.columns[:1], keys, reading.universal)
    for name in _dated_levels(fit):
        if name in meanings.texts and (ambiguity := meanings.texts[name].choice.ambiguity):
            raise LeastwiseError(ambiguity)
    return source.gathered("Finding lags", partial(in_time_order, clock, panel, None)) if clock else source


def _dated_levels(fit: Results) -> list[str]:
    """The columns whose labels are matched as dates."""
    keys = (effect.key for effect in fit.statistics.absorbed_effects)
    absorbed = [name for key in keys for name, own in zip(key.columns, key.levels, strict=True) if own.dated]
    return [*absorbed, *(label_column(labelled(v)) or "" for v, own in fit.design.levels.items() if own.dated)]


def _batches(source: Source, predictor: _Predictor, block_rows: int) -> Iterator[dict[str, Array]]:
    names, undetermined = ("fit", "low", "high")[: 3 if predictor.interval else 1], 0
    unseen: dict[str, dict[str, None]] = {}
    lacks_past = predictor.fit.design.formula.has_lags
    for chunk in source.chunks():
        found = fold_chunk(chunk, predictor, block_rows, core_count()) or _Predictions(
            [np.empty((len(names), 0))], {}, 0
        )
        values, undetermined = np.hstack(found.values), undetermined + found.undetermined
        lacks_past = lacks_past and bool(np.isnan(values).all())
        if chunk.positions is not None:
            values[:, chunk.positions] = values.copy()
        for name, new in found.unseen.items():
            unseen.setdefault(name, {}).update(dict.fromkeys(new[:1000]))
        yield dict(zip(names, values, strict=True))
    causes = [f"{name} has levels that the fit has not seen: {listing(new)}." for name, new in unseen.items() if new]
    if undetermined:
        causes.append(f"{undetermined:,} row(s) combine terms or groups in a way that the fitted data cannot speak to.")
    if lacks_past and not causes:
        causes.append("Lags are taken from the new rows alone, so these must include the earlier periods.")
    for cause in causes:
        warnings.warn(f"{cause} Their predictions are missing.", LeastwiseWarning, stacklevel=4)


def _new_rows(fit: Results, new: Any) -> Input:
    """In a dict, a single value stands for every row."""
    if type(new) is dict:
        single = {name for name, value in new.items() if isinstance(value, str | bytes) or not isinstance(value, Sized)}
        count = max((np.size(value) for name, value in new.items() if name not in single), default=1) if single else 0
        new = new | {name: [new[name]] * count for name in single}
    return fit.specification.input if new is None else Input.of(new)


def predicted_batches(
    fit: Results, new: Any, interval: str | None, level: float | None, smearing: float | None
) -> Iterator[dict[str, Array]]:
    """Predictions in input order, a run of rows at a time. Bad arguments are refused before the first."""
    _check_interval(fit, interval)
    data = _new_rows(fit, new)
    weights = fit.statistics.new_rows.weights if interval == "prediction" else None
    needed = columns_of(weights) if weights else []
    if lacking := [name for name in needed if not data.find(name)]:
        raise LeastwiseError(
            f"A prediction interval depends on the new row's precision, so the data needs {listing(lacking)}."
        )
    source = _open(fit, data, needed)
    rows = source.only_chunk.length if source.only_chunk else math.inf
    predictor = _Predictor(
        fit=fit,
        interval=interval,
        level=fit.level if level is None else checked_level(level),
        smearing=smearing,
        weights=weights,
        exact_df=rows * fit.nobs * len(fit.terms) <= EXACT_DF_WORK,
    )
    return _batches(source, predictor, max(1024, 300_000 // fit.design.width))


def predict(
    fit: Results,
    new: Any,
    interval: str | None,
    level: float | None,
    smearing: float | None,
    output: str | PathLike[str] | None,
) -> Any:
    data = _new_rows(fit, new)
    batches = predicted_batches(fit, data, interval, level, smearing)
    if output is not None:
        from leastwise.io.writing import with_empty_records, write_batches

        frames = with_empty_records((build_frame("polars", batch) for batch in batches), data.empty_records)
        return write_batches(frames, output, [data.origin, fit.specification.origin])
    expected = (data.dataset.row_estimate() if data.dataset else 0) or 0
    require_memory(
        (48.0 if interval else 16.0) * expected,
        "Holding these predictions",
        ("Give " + keyword("output") + " to stream them to a file."),
    )
    parts = list(batches)
    return data.build_frame(
        {name: data.by_record(np.concatenate([part[name] for part in parts])) for name in parts[0]}, data.index
    )
