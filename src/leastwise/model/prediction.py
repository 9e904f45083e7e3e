"""Predictions for new rows, and fitted values and residuals aligned to the input rows."""

import math
import warnings
from collections.abc import Iterator, Sized
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.columns import label_text
from leastwise.blocks.levels import Key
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
from leastwise.errors import LeastwiseError, LeastwiseWarning, listing
from leastwise.formula.expressions import Call, Expression, columns_of
from leastwise.io.frames import build_frame
from leastwise.io.inputs import Input
from leastwise.model.sampling import key_columns
from leastwise.vcov.distributions import checked_level, t_critical
from leastwise.vcov.wald import degrees_of_freedom

if TYPE_CHECKING:
    from leastwise.model.fit import Fit

# Each prediction gets its own exact degrees of freedom while rows × fitted rows × terms stays below this.
EXACT_DF_WORK = 2e7
_LOG_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


def _residuals(residual: Array, rows: Rows) -> Array:
    values = rows.matrix.combine(residual)
    return values if rows.root is None else np.asarray(values / rows.root)


def _row_values(design: Design, residual: Array, kinds: tuple[str, ...], rows: Rows) -> list[tuple[Any, ...]]:
    """The chunk's offset, the input rows counted from there, and each kind of value: "fitted" or "residual"."""
    values, block = _residuals(residual, rows), rows.block
    where = block.rows if block.chunk.positions is None else block.positions
    return [(block.chunk.offset, where, [values if k == "residual" else design.outcome(block) - values for k in kinds])]


def aligned(fit: "Fit", kind: str) -> Any:
    function = partial(_row_values, fit.design, fit.solution.estimate.residual, (kind,))
    require_memory(24.0 * fit.input_rows, f"One {kind} value per row", "Use predict(output=...) to stream to a file.")
    values = np.full(fit.input_rows, np.nan)
    for offset, where, (part,) in fit.sample.changed(whitening=None).fold(function):
        values[offset:][where] = part
    return build_frame(fit.frame_library, {kind: fit.call.input.by_record(values)}, fit.call.input.index)[kind]


def residual_batches(fit: "Fit") -> Iterator[dict[str, Array]]:
    """Fitted values and residuals in input order, a run of rows at a time; NaN where a row was dropped."""
    kinds = ("fitted", "residual")
    function = partial(_row_values, fit.design, fit.solution.estimate.residual, kinds)
    for chunk, parts in fit.sample.changed(whitening=None).fold_by_chunk(function):
        values = np.full((len(kinds), chunk.length), np.nan)
        for _, where, part in parts or ():
            values[:, where] = part
        yield dict(zip(kinds, values, strict=True))


def log_base(design: Design) -> float | None:
    """The base of the outcome's logarithm, if it is one."""
    outcome = design.formula.outcome.expression
    if isinstance(outcome, Call) and outcome.function in _LOG_BASES:
        return float(outcome.option("base", _LOG_BASES[outcome.function]))
    return None


def _smearing_sums(residual: Array, base: float, rows: Rows) -> tuple[float, int]:
    factors = np.exp(_residuals(residual, rows) * math.log(base))
    return float(factors.sum() if rows.copies is None else factors @ rows.copies), rows.count


def smearing_factor(fit: "Fit") -> float:
    """Duan's factor from the typical outcome to its mean. A quantile passes through the log unchanged."""
    base = log_base(fit.design)
    if base is None:
        raise LeastwiseError(f"original_units undoes a log, but the outcome is {fit.design.names[-1]}.")
    if fit.method == "lad":
        return 1.0
    total, count = fit.sample.changed(whitening=None).fold(
        partial(_smearing_sums, fit.solution.estimate.residual, base)
    )
    return float(total / count)


@dataclass(frozen=True, eq=False)
class _Predictor:
    fit: "Fit"
    interval: str | None
    level: float
    smearing: float | None
    weights: Expression | None
    exact_df: bool

    def __call__(self, block: Block) -> tuple[list[Array], dict[str, list[str]], int]:
        """The predictions, the levels that the fit has not seen, and the count of rows that it cannot determine."""
        fit, design = self.fit, self.fit.design
        matrix, unknown = design.build(block, regressors_only=True)
        coef = np.zeros(design.width)
        coef[fit.solution.columns] = fit.solution.estimate.coef
        values, slack = matrix.combine(coef), np.zeros(1)
        unseen = self._unseen_levels(block) if unknown is not None else {}
        for effect in fit.absorbed_effects:
            codes = effect.key.codes(block)
            own = np.where(codes >= 0, effect.values.take(codes, mode="clip"), np.nan)
            unseen[effect.key.name] = _group_labels(
                effect.key, block.take(np.flatnonzero(np.isnan(own) & (codes != -1)))
            )
            values += own
            slack = slack + effect.slack.take(codes, mode="clip")
        values[either(matrix.incomplete(), unknown)] = np.nan
        undetermined = ((np.abs(slack) > 1e-4) | self._breaks_a_relation(matrix)) & ~np.isnan(values)
        values[undetermined] = np.nan
        result = values[None]
        if self.interval:
            margin = self._margin(block, np.where(np.isnan(values), 0.0, matrix.toarray()))
            result = np.stack([values, values - margin, values + margin])
        result = result if self.smearing is None else self._unlogged(result, self.smearing)
        return [result], unseen, int(undetermined.sum())

    def _breaks_a_relation(self, matrix: Matrix) -> Any:
        """A dropped term adds nothing only in rows where it depends on the others as it did in the fit."""
        solution, design = self.fit.solution, self.fit.design
        dropped = sorted(set(design.columns["exogenous"]) - set(solution.columns))
        if not dropped or design.formula.effects or solution.method == "ridge":
            return False
        relations, moments = solution.factor.mix[:, dropped].T, solution.factor.moments
        typical = np.abs(relations) @ np.sqrt(moments.gram.diagonal() / moments.gram[0, 0])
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
        fit, spread = self.fit, self.fit.spread
        weights = columns[fit.solution.columns].T
        variance = np.square(spread.standard_errors(weights @ spread.to_terms))
        df: Any = spread.df
        if spread.term_df is not None:
            df = degrees_of_freedom(spread, weights, exact=self.exact_df)
        if self.interval == "prediction":
            noise = fit.sigma**2 * self._relative_variance(block, columns)
            if spread.term_df is not None or spread.df != fit.df_resid:
                df = np.minimum((variance + noise) ** 2 / (variance**2 / df + noise**2 / fit.df_resid), fit.df_resid)
            variance = variance / spread.shrink**2 + noise
            return np.asarray(_critical(self.level, df) * np.sqrt(variance))
        return np.asarray(_critical(self.level, df) * np.sqrt(variance) / spread.shrink)

    def _relative_variance(self, block: Block, columns: Array) -> Any:
        """The variance of one new error, in units of σ²."""
        solution, variance = self.fit.solution, 1 / evaluate(self.weights, block, {}) if self.weights else 1.0
        if solution.method == "ar1":
            return variance / (1 - solution.details["rho"] ** 2)
        if solution.method == "hetero":
            shift, log_variance = solution.factor.moments.shift, solution.details["log_variance"]
            return variance * np.exp(log_variance @ columns - (0.0 if shift is None else log_variance @ shift))
        return variance

    def _unlogged(self, result: Array, smearing: float) -> Array:
        result = np.power(log_base(self.fit.design) or 0.0, result)
        # The limits for one new outcome are quantiles, which need no correction.
        result[: 1 if self.interval == "prediction" else None] *= smearing
        return np.asarray(result - (getattr(self.fit.design.formula.outcome.expression, "function", "") == "log1p"))


def _group_labels(key: Key, block: Block) -> list[str]:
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


def _check_interval(fit: "Fit", interval: str | None) -> None:
    if interval not in (None, "confidence", "prediction"):
        raise LeastwiseError(f"interval must be 'confidence', 'prediction' or None, not {interval!r}.")
    if interval and fit.df_resid <= 0:
        raise LeastwiseError("The fit has as many parameters as rows, so its predictions have no intervals.")
    if interval and fit.method == "ridge":
        raise LeastwiseError("Ridge estimates have no standard errors, so their predictions have no intervals.")
    if interval and fit.design.formula.effects:
        raise LeastwiseError(
            "Absorbed effects have no standard errors, so predictions with them have no intervals. "
            "Put the effects in the formula as C(...) to get them."
        )
    if interval == "prediction" and fit.method in ("lad", "known"):
        way_out = "Fit the two quantiles that bound it." if fit.method == "lad" else "Use interval='confidence'."
        raise LeastwiseError(
            f"This fit does not say how a new error is spread, so it has no prediction interval. {way_out}"
        )


def _open(fit: "Fit", data: Input, weights: list[str]) -> Source:
    formula = fit.design.formula
    names = [name for variable in _regressor_variables(fit.design) for name in columns_of(variable.expression)]
    names += [name for effect in formula.effects for name in effect] + weights
    clock, panel = fit.timing or (None, ())
    names += [clock.column, *panel] if clock else []
    keys = [*key_columns(formula), *panel, *(label_column(labelled(variable)) or "" for variable in fit.design.levels)]
    source, meanings = data.open(list(dict.fromkeys(names)) or data.columns[:1], keys, fit.universal)
    for name in _dated_levels(fit):
        if name in meanings.texts and (ambiguity := meanings.texts[name].choice.ambiguity):
            raise LeastwiseError(ambiguity)
    return source.gathered("Finding lags", partial(in_time_order, clock, panel, None)) if clock else source


def _dated_levels(fit: "Fit") -> list[str]:
    """The columns whose labels are matched as dates."""
    keys = (effect.key for effect in fit.absorbed_effects)
    absorbed = [name for key in keys for name, own in zip(key.columns, key.levels, strict=True) if own.dated]
    return [*absorbed, *(label_column(labelled(v)) or "" for v, own in fit.design.levels.items() if own.dated)]


def _batches(source: Source, predictor: _Predictor, block_rows: int) -> Iterator[dict[str, Array]]:
    names, undetermined = ("fit", "low", "high")[: 3 if predictor.interval else 1], 0
    unseen: dict[str, dict[str, None]] = {}
    lacks_past = predictor.fit.design.formula.has_lags
    for chunk in source.chunks():
        parts, labels, count = fold_chunk(chunk, predictor, block_rows, core_count()) or (
            [np.empty((len(names), 0))],
            {},
            0,
        )
        values, undetermined = np.hstack(parts), undetermined + count
        lacks_past = lacks_past and bool(np.isnan(values).all())
        if chunk.positions is not None:
            values[:, chunk.positions] = values.copy()
        for name, new in labels.items():
            unseen.setdefault(name, {}).update(dict.fromkeys(new[:1000]))
        yield dict(zip(names, values, strict=True))
    causes = [f"{name} has levels that the fit has not seen: {listing(new)}." for name, new in unseen.items() if new]
    if undetermined:
        causes.append(f"{undetermined:,} row(s) combine terms or groups in a way that the fitted data cannot speak to.")
    if lacks_past and not causes:
        causes.append("Lags are taken from the new rows alone, so these must include the earlier periods.")
    for cause in causes:
        warnings.warn(f"{cause} Their predictions are missing.", LeastwiseWarning, stacklevel=4)


def _new_rows(fit: "Fit", new: Any) -> Input:
    """In a dict, a single value stands for every row."""
    if type(new) is dict:
        single = {name for name, value in new.items() if isinstance(value, str | bytes) or not isinstance(value, Sized)}
        count = max((np.size(value) for name, value in new.items() if name not in single), default=1) if single else 0
        new = new | {name: [new[name]] * count for name in single}
    return fit.call.input if new is None else Input.of(new)


def predicted_batches(
    fit: "Fit", new: Any, interval: str | None, level: float | None, original_units: bool
) -> Iterator[dict[str, Array]]:
    """Predictions in input order, a run of rows at a time. Bad arguments are refused before the first."""
    _check_interval(fit, interval)
    data = _new_rows(fit, new)
    weights = fit.weights if interval == "prediction" else None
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
        smearing=smearing_factor(fit) if original_units else None,
        weights=weights,
        exact_df=rows * fit.nobs * len(fit.terms) <= EXACT_DF_WORK,
    )
    return _batches(source, predictor, max(1024, 300_000 // fit.design.width))


def predict(
    fit: "Fit", new: Any, interval: str | None, level: float | None, original_units: bool, output: str | Path | None
) -> Any:
    data = _new_rows(fit, new)
    batches = predicted_batches(fit, data, interval, level, original_units)
    if output is not None:
        from leastwise.io.writing import with_empty_records, write_batches

        frames = with_empty_records((build_frame("polars", batch) for batch in batches), data.empty_records)
        return write_batches(frames, output, [data.origin, fit.origin])
    expected = (data.dataset.row_estimate() if data.dataset else 0) or 0
    require_memory(
        (48.0 if interval else 16.0) * expected, "Holding these predictions", "Give output= to stream them to a file."
    )
    parts = list(batches)
    return data.build_frame(
        {name: data.by_record(np.concatenate([part[name] for part in parts])) for name in parts[0]}, data.index
    )
