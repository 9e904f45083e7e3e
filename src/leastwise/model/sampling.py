"""From a call to the sample that it describes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from leastwise.blocks.chunks import Chunk
from leastwise.blocks.levels import GroupIndex, index_groups
from leastwise.blocks.sources import Source
from leastwise.design.design import labelled
from leastwise.design.labels import compared_labels, label_column
from leastwise.design.learning import learn_design, unusable
from leastwise.design.selection import HELD_OUT, Selection, outside
from leastwise.engine.demeaning import with_fixed_effects
from leastwise.engine.rows import Recipe
from leastwise.engine.sample import Sample, Timeline
from leastwise.errors import LeastwiseError
from leastwise.formula.expressions import columns_of
from leastwise.formula.terms import Formula
from leastwise.hints import keyword
from leastwise.model.events import with_event
from leastwise.model.specification import Specification
from leastwise.model.units import followed_unit
from leastwise.model.vetting import vet

GroupIndexes = Mapping[tuple[str, ...], GroupIndex]


def key_columns(formula: Formula) -> list[str]:
    """The columns that a formula uses by their labels."""
    categories = (label_column(labelled(v)) for v in formula.variables if "C" in v.functions)
    compared = (name for variable in formula.variables for name, _ in compared_labels(variable.expression))
    return [*filter(None, categories), *compared, *(name for effect in formula.effects for name in effect)]


def open_columns(
    call: Specification, formula: Formula, names: Sequence[str], by: Sequence[str] = ()
) -> tuple[Source, frozenset[str], tuple[str, ...]]:
    """The source of a call, its times that count in UTC, and notes on how its cells were read."""
    keys: list[str] = []
    if call.input.dataset:
        where = call.expression("where")
        keys += [*key_columns(formula), *by, *call.panel, *(name for cluster in call.clusters for name in cluster)]
        keys += [name for name, _ in compared_labels(where)] if where else []
    source, meanings = call.input.open(list(dict.fromkeys(names)), keys)
    # The rows of one group were vetted with all the others.
    notes = () if isinstance(call.input.frame, Chunk) else tuple(vet(call, formula, source, meanings))
    return source, meanings.universal, notes


def with_columns(call: Specification, sample: Sample, names: Sequence[str]) -> Sample:
    """The same rows, with further columns to group them by."""
    formula, call = sample.design.formula, replace(call, data=call.input.including(names))
    source = open_columns(call, formula, [*formula.columns, *call.option_columns, *names], names)[0]
    if sample.timeline and formula.has_lags:
        source = replace(sample.timeline, source=source).ordered
    return replace(sample, source=source)


def _timeline(call: Specification, formula: Formula, keys: GroupIndexes, source: Source) -> Timeline:
    """A series is one unit of the panel or else, if times repeat, a group of an absorbed effect."""
    time, where = call.options["time"], call.expression("where")
    timeline = Timeline(source, time, call.panel, partial(outside, where) if where else None)
    if call.panel or not formula.effects or not timeline.times.repeat:
        return timeline
    return replace(timeline, panel=followed_unit(source, [keys[effect] for effect in formula.effects], time))


def open_sample(call: Specification, formula: Formula) -> Sample:
    options, within = call.options, call.within
    extra = call.option_columns if options.keys() - {"vcov", "level"} else []
    names = [*formula.columns, *extra, *(within.formula.columns if within else ())]
    source, universal, notes = open_columns(call, formula, names)
    clusters = (call.clusters or ([call.panel] if call.panel else [])) if extra else []
    groupings = [*formula.effects, *clusters, *((slope.variable,) for slope in formula.slopes)]
    groupings += [call.panel] if call.panel and call.clusters else []
    groupings += [] if call.family.fits_rows else [(options["time"],)]
    keys = index_groups(source, groupings) if groupings else {}
    for slope in formula.slopes:
        if keys[slope.variable,].levels[0].values.dtype == object:
            raise LeastwiseError(f"An absorbed slope is on a number or a date, but {slope.variable!r} is text.")
    timeline, lagged = None, formula.has_lags or (within is not None and within.formula.has_lags)
    if "time" in options:
        timeline = _timeline(call, formula, keys, source)
        # Rows may share a time when something else in the call says how they are grouped.
        alone = not groupings and not (call.covariance and call.covariance.pools_periods)
        if lagged or (alone and timeline.times.repeat):
            # Putting the rows in order is also what reports a repeated time.
            source = timeline.ordered
    elif lagged:
        raise LeastwiseError(
            "lag() and diff() need " + keyword("time") + ", the column that says when each row was observed."
        )
    required = formula.absorbed_columns + (call.key_columns if extra else [])
    required += columns_of(offset) if (offset := call.expression("offset")) else []
    if call.family.likelihood and call.family.likelihood.binary:
        formula = with_event(formula, source, call.expression("where"))
    selection = Selection(
        weights=call.expression("weights"),
        freq=options.get("freq"),
        where=call.expression("where"),
        time=options.get("time"),
        required=tuple(dict.fromkeys(required)),
        excluded=tuple(options.get("exclude", ())),
        undefined=partial(unusable, within) if within else None,
        offset=offset,
        set_aside=((HELD_OUT, call.held_out),) if call.held_out else (),
    )
    recipe = Recipe(learn_design(formula, source, selection), selection)
    sample = Sample(
        source,
        recipe,
        timeline,
        keys=keys,
        universal=universal,
        notes=notes,
        panel=call.panel,
        grouping=next(iter(clusters), ()),
    )
    if formula.effects and call.family.fits_rows:
        sample = with_fixed_effects(sample, [keys[cluster] for cluster in clusters])
    return sample
