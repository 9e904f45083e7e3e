"""`predict`: from new data to a stream of predictions, and the warnings that go with them."""

import warnings
from collections.abc import Iterator, Sized
from contextlib import suppress
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.accumulators import merge
from leastwise.blocks.arrays import Array
from leastwise.blocks.machine import core_count
from leastwise.blocks.memory import require_memory
from leastwise.blocks.sources import Source, fold_chunk
from leastwise.design.design import labelled
from leastwise.design.labels import label_column
from leastwise.engine.ordering import in_time_order
from leastwise.errors import LeastwiseError, LeastwiseWarning, counted, listing
from leastwise.formula.expressions import columns_of
from leastwise.hints import Message, for_reader, keyword
from leastwise.io.frames import build_frame
from leastwise.io.inputs import Input
from leastwise.model.linear_part import regressor_variables
from leastwise.model.new_errors import log_base
from leastwise.model.predictor import Doubts, Predictor, uses_textbook
from leastwise.model.results import Results
from leastwise.model.sampling import key_columns
from leastwise.vcov.distributions import checked_level


class Asked(NamedTuple):
    """The options of `predict`."""

    interval: str | None = None
    level: float | None = None
    original_units: bool = False
    unseen: str | None = None

    def check(self, fit: Results) -> None:
        if not fit.estimator.fits_rows:
            raise LeastwiseError(
                f"predict needs a model of every row, and {fit.estimator.name} estimates only average effects."
            )
        if self.unseen not in (None, "average"):
            raise LeastwiseError(f"unseen must be 'average' or None, not {self.unseen!r}.")
        if self.interval not in (None, "confidence", "prediction"):
            raise LeastwiseError(f"interval must be 'confidence', 'prediction' or None, not {self.interval!r}.")
        if self.original_units and (
            log_base(fit.design.formula.outcome.expression) is None or fit.estimator.likelihood
        ):
            option = Message("original_units", "--original-units")
            raise LeastwiseError(option + f" undoes a log, but the outcome is {fit.design.names[-1]}.")
        if self.interval and fit.df_resid <= 0:
            raise LeastwiseError("The fit has as many parameters as rows, so its predictions have no intervals.")
        if self.interval == "confidence" and (fit.design.formula.effects or not fit.estimator.has_standard_errors):
            lacking = "Absorbed effects" if fit.design.formula.effects else f"{fit.estimator.abbreviation} estimates"
            raise LeastwiseError(
                f"{lacking} have no standard errors, so the mean has no interval. For one new outcome, use "
                + keyword("interval", "prediction")
                + (". Or put the effects in the formula as C(...)." if fit.design.formula.effects else ".")
            )


def label_keys(fit: Results) -> list[str]:
    """The columns of new data that must keep their spelling."""
    categories = (label_column(labelled(variable)) or "" for variable in fit.design.levels)
    return [*key_columns(fit.design.formula), *fit.statistics.new_rows.panel, *categories]


def open_new(fit: Results, data: Input, weights: list[str]) -> Source:
    formula = fit.design.formula
    names = [name for variable in regressor_variables(fit.design) for name in columns_of(variable.expression)]
    names += formula.absorbed_columns + weights
    reading = fit.statistics.new_rows
    clock, panel = reading.clock, reading.panel
    names += columns_of(reading.offset) if reading.offset else []
    names += [clock.column, *panel] if clock else []
    source, meanings = data.open(list(dict.fromkeys(names)) or data.columns[:1], label_keys(fit), reading.universal)
    for name in _dated_levels(fit):
        if name in meanings.texts and (ambiguity := meanings.texts[name].choice.ambiguity):
            raise LeastwiseError(ambiguity)
    return source.gathered("Finding lags", partial(in_time_order, clock, panel, None)) if clock else source


def _dated_levels(fit: Results) -> list[str]:
    """The columns whose labels are matched as dates."""
    keys = (effect.key for effect in fit.statistics.absorbed_effects)
    absorbed = [name for key in keys for name, own in zip(key.columns, key.levels, strict=True) if own.dated]
    return [*absorbed, *(label_column(labelled(v)) or "" for v, own in fit.design.levels.items() if own.dated)]


def _warnings(predictor: Predictor, doubts: Doubts) -> Iterator[str]:
    missing = "Their predictions are missing."
    for name, labels in (pair for pair in doubts.unseen.items() if pair[1]):
        way_out = " " + keyword("unseen", "average") + " gives them the average level."
        yield f"{name} has levels that the fit has not seen: {listing(labels)}. {missing}" + way_out
    if doubts.undetermined:
        rows = f"{doubts.undetermined:,} row(s)"
        yield f"{rows} combine terms or groups in a way that the fitted data cannot speak to. {missing}"
    gaps = doubts.gaps
    if plain := [f"{name} in {counted(count, 'row')}" for (name, lagged), count in gaps.items() if not lagged]:
        yield f"There is no value of {listing(plain, 6, prose=True)}. {missing}"
    if lags := [f"{name} in {counted(count, 'row')}" for (name, lagged), count in gaps.items() if lagged]:
        yield (
            f"There is no value of {listing(lags, 6, prose=True)}. {missing} Lags are taken from the new rows alone, "
            "so these must include the earlier periods. To go on from predicted values, use "
            + Message("fit.forecast.", "leastwise forecast.")
        )
    if doubts.without_interval:
        cause = (
            "their weight is missing or zero"
            if predictor.weights and predictor.interval == "prediction"
            else (f"they rest on a single {predictor.fit.variance.unit} of the fitted data, whose error cannot be seen")
        )
        yield f"The predictions of {counted(doubts.without_interval, 'row')} have no interval, as {cause}."
    if predictor.seen:
        yield from (predictor.seen.sentence(at, *found) for at, found in doubts.far.items())


def _batches(source: Source, predictor: Predictor) -> Iterator[dict[str, Array]]:
    names, doubts = ("fit", "low", "high")[: 3 if predictor.interval else 1], Doubts({}, {}, 0, 0, {})
    for chunk in source.chunks():
        parts, found = fold_chunk(chunk, predictor, max(1024, 300_000 // predictor.fit.design.width), core_count()) or (
            [np.empty((len(names), 0))],
            None,
        )
        values, doubts = np.hstack(parts), merge(doubts, found)
        doubts.unseen.update({name: list(dict.fromkeys(labels))[:1000] for name, labels in doubts.unseen.items()})
        if chunk.positions is not None:
            values[:, chunk.positions] = values.copy()
        yield dict(zip(names, values, strict=True))
    for text in _warnings(predictor, doubts):
        warnings.warn(str.__str__(for_reader(text)), LeastwiseWarning, stacklevel=4)


def new_rows(fit: Results, new: Any) -> Input:
    """In a dict, a single value stands for every row."""
    if type(new) is dict:
        single = {name for name, value in new.items() if isinstance(value, str | bytes) or not isinstance(value, Sized)}
        count = max((np.size(value) for name, value in new.items() if name not in single), default=1) if single else 0
        new = new | {name: [new[name]] * count for name in single}
    return fit.specification.input if new is None else Input.of(new)


def predicted_batches(fit: Results, data: Input, asked: Asked) -> Iterator[dict[str, Array]]:
    """Predictions in input order, a run of rows at a time. Bad arguments are refused before the first."""
    asked.check(fit)
    own_rows, for_outcome, seen = data is fit.specification.data, asked.interval == "prediction", None
    weights = fit.statistics.new_rows.weights if for_outcome or asked.original_units else None
    if lacking := [name for name in (columns_of(weights) if weights else ()) if not data.find(name)]:
        if for_outcome:
            raise LeastwiseError(
                f"A prediction interval depends on the new row's precision, so the data needs {listing(lacking)}."
            )
        weights = None
    source = open_new(fit, data, list(columns_of(weights)) if weights else [])
    # The coefficients still serve if the fitted data has changed or gone.
    with suppress(*() if asked.unseen or fit.design.formula.filled else [LeastwiseError]):
        seen = None if own_rows and not asked.unseen else fit.statistics.fitted_range
    needs_errors = asked.original_units or (for_outcome and not uses_textbook(fit))
    predictor = Predictor(
        fit=fit,
        interval=asked.interval,
        level=fit.level if asked.level is None else checked_level(asked.level),
        original_units=asked.original_units,
        average=asked.unseen is not None,
        weights=weights,
        errors=fit.statistics.new_errors if needs_errors else None,
        seen=seen,
        own_rows=own_rows,
    )
    return _batches(source, predictor)


def predict(fit: Results, new: Any, asked: Asked, output: str | PathLike[str] | None) -> Any:
    data = new_rows(fit, new)
    batches, interval = predicted_batches(fit, data, asked), asked.interval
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
    # A frame gets its own kind back, and anything else the kind that was fitted.
    return build_frame(
        data.library or fit.specification.library,
        {name: data.by_record(np.concatenate([part[name] for part in parts])) for name in parts[0]},
        data.index,
    )
