"""From columns as they are stored to what they mean, decided once for all the rows of the input.

Text goes through the rule in `data.text`, value labels meet their codes, and times in a zone get one clock.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from leastwise.blocks.accumulators import Distinct
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block, Chunk
from leastwise.blocks.columns import Coded, Column, Numbers
from leastwise.blocks.sources import Source
from leastwise.io.options import Options
from leastwise.io.text.advice import Advice, advice
from leastwise.io.text.cells import ALWAYS_MISSING, MISSING_AMONG_VALUES, Reading, tidy
from leastwise.io.text.choice import Choice, choose
from leastwise.io.text.dates import DAY, Dates
from leastwise.io.text.evidence import Conventions, Evidence
from leastwise.io.text.numbers import Plain, Truth
from leastwise.io.text.spellings import Doubt, doubts, twins

ValueLabels = Mapping[float, str]


@dataclass(frozen=True, eq=False)
class Text:
    """How a column of text is read. `merged` maps a label to the commoner spelling that replaces it."""

    name: str
    evidence: Evidence
    conventions: Conventions
    categorical: bool = False
    merged: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def choice(self) -> Choice:
        return choose(self.name, self.evidence, self.conventions)

    @property
    def numeric(self) -> bool:
        return self.choice.numeric and not self.categorical

    @property
    def zoned(self) -> bool:
        return self.numeric and isinstance(self.choice.reading, Dates) and "offset" in self.evidence.traits

    @cached_property
    def advice(self) -> Advice:
        """For a column that has no reading."""
        ambiguity = self.choice.ambiguity
        return Advice(ambiguity, nearly=True) if ambiguity else advice(self.name, self.evidence, self.conventions)

    def refusal(self) -> str:
        return self.advice.message

    def doubts(self, named: Collection[str] = (), among: Collection[str] | None = None) -> Iterator[Doubt]:
        """`named` labels stand in the call. `among` are those of a subsample."""
        if self.choice.reading is None:
            labels = self.evidence.labels.difference(self.merged) if among is None else among
            yield from doubts(self.name, labels, self.conventions.options.literal, named)

    def __call__(self, column: Column) -> Column:
        reading = self.choice.reading
        if isinstance(column, Numbers) or not column.is_text:
            return column
        labels = column.labels.tolist()
        if reading is None:
            column = column.relabelled([self.merged.get(label, label) for label in labels]) if self.merged else column
            # With nothing but marks of missing, the column serves as labels or as numbers.
            numbers = None if self.evidence.cells else np.full(len(column.labels), np.nan)
            return replace(column, numbers=numbers, refusal=self.refusal)
        if not MISSING_AMONG_VALUES.isdisjoint(labels) or "point zero" in self.evidence.traits:
            column = column.relabelled(list(map(self._spelling, labels)))
        return self._valued(column, reading)

    def _spelling(self, label: str) -> str | None:
        """2.0 and 2 are one label, unless they stand among codes such as 250, 250.0 and 250.1."""
        if label in MISSING_AMONG_VALUES:
            return None
        are_codes = {"fraction", "bare whole"} <= self.evidence.traits
        return label if are_codes or not isinstance(self.choice.reading, Plain) else label.removesuffix(".0") or "0"

    def _valued(self, column: Coded, reading: Reading) -> Column:
        values, traits = reading.values(column.labels.tolist()), self.evidence.traits
        dated, wall = reading.kind == "dates", None
        # An unused label of a category may follow no reading, and gets NaN.
        if dated:
            moments = np.fromiter(chain.from_iterable(one or (np.nan, 0) for one in values), np.float64).reshape(-1, 2)
            wall, numbers = moments[:, 0] / DAY, (moments[:, 0] - moments[:, 1]) / DAY
        else:
            is_plain = isinstance(reading, Plain) and not self.categorical
            numbers = column.labels.astype(np.float64) if is_plain else np.array(list(values), np.float64)
        spelling = replace(column, numbers=numbers if wall is None else wall, dated=dated)
        if not self.numeric:
            return spelling
        by_row = _by_row(numbers, column)
        if isinstance(reading, Dates):
            return Numbers(by_row, dated, _by_row(spelling.numbers, column) if self.zoned else None)  # type: ignore[arg-type]
        if isinstance(reading, Truth):
            return Numbers(by_row if np.isnan(by_row).any() else by_row.astype(bool))
        is_lossless = isinstance(reading, Plain) and traits.isdisjoint(("padded", "long", "respelled"))
        are_codes = {"fraction", "bare whole", "point zero"} <= traits
        return Numbers(by_row, dated, spelling=None if is_lossless and not are_codes else spelling)


def _by_row(values: Array, column: Coded) -> Array:
    return np.asarray(np.append(values, np.nan).take(column.codes))


def tidied(column: Column, options: Options) -> Column:
    """Without padding, and missing where a cell is empty or one of the user's codes."""
    missing = options.missing
    if isinstance(column, Numbers):
        return _without_codes(column, missing) if missing and not column.dated else column
    if not column.is_text:
        absent = np.isin(column.labels, _numeric_codes(missing)) if missing and not column.dated else None
        return (
            column
            if absent is None
            else replace(column, codes=np.where(np.append(absent, True)[column.codes], -1, column.codes))
        )
    labels, marks = column.labels.tolist(), ALWAYS_MISSING.difference(options.literal).union(missing)
    if (cells := tidy(labels)) is labels and marks.isdisjoint(labels) and not missing:
        return column
    codes = set(_numeric_codes(missing))
    return column.relabelled(
        [None if cell in marks or (codes and Plain().value(cell) in codes) else cell for cell in cells]
    )


def _numeric_codes(missing: tuple[str, ...]) -> list[float]:
    return [code for code in Plain().values(missing) if code is not None]


def _without_codes(column: Numbers, missing: tuple[str, ...]) -> Column:
    values = column[:]
    coded = np.isin(values, np.array(_numeric_codes(missing), np.float32 if column.single_precision else np.float64))
    if not coded.any():
        return column
    if np.nanmax(np.abs(values.astype(np.float64))) < 2**53:
        return Numbers(np.where(coded, np.nan, values))
    # Long identifiers stay exact as labels.
    labels = column.coded()
    spelling = replace(labels, codes=np.where(coded, -1, labels.codes))
    return Numbers(np.where(coded, np.nan, values), spelling=spelling)


def _with_value_labels(labels: ValueLabels, column: Column) -> Column:
    if isinstance(column, Numbers):
        return replace(column, value_labels=labels)
    codes = {label: code for code, label in labels.items()}
    return replace(column, numbers=np.array([codes[label] for label in column.labels.tolist()], np.float64))


class _Survey:
    """What one chunk's part of a text column shows."""

    def __init__(self, column: Coded, conventions: Conventions) -> None:
        labels, self.categorical = column.labels, column.categorical
        self.counts: Counter[str] = Counter()
        if column.categorical or conventions.options.spellings:
            counts = np.bincount(column.codes + 1, minlength=len(labels) + 1)[1:]
            labels, counts = labels[counts > 0], counts[counts > 0]
            if conventions.options.spellings:
                self.counts.update(dict(zip(labels.tolist(), counts.tolist(), strict=True)))
        self.evidence = Evidence(labels.tolist(), conventions)

    def merge(self, other: "_Survey") -> "_Survey":
        self.evidence.merge(other.evidence)
        self.counts.update(other.counts)
        self.categorical |= other.categorical
        return self

    def concluded(self, name: str, conventions: Conventions) -> Text:
        merged: dict[str, str] = {}
        for group in twins(self.counts, conventions.options.literal) if self.counts else ():
            commonest = max(group, key=lambda label: (self.counts[label], label.istitle(), -len(label)))
            merged |= {label: commonest for label in group if label != commonest}
        return Text(name, self.evidence, conventions, self.categorical, merged)


def _survey(conventions: Mapping[str, Conventions], block: Block) -> dict[str, _Survey]:
    columns = {name: block.chunk.columns[name] for name in conventions}
    return {
        name: _Survey(column, conventions[name])
        for name, column in columns.items()
        if isinstance(column, Coded) and column.is_text
    }


def text_of(name: str, column: Coded, conventions: Conventions) -> Text:
    """For a tidied column that is all in one piece."""
    return _Survey(column, conventions).concluded(name, conventions)


class _Days:
    """The distinct times of a column on its wall clock, until two fall on one day."""

    def __init__(self, column: Numbers) -> None:
        wall = column.on_wall_clock()[:]
        self._times: Distinct | None = Distinct(wall[np.isfinite(wall)])

    def merge(self, other: "_Days") -> "_Days":
        self._times = self._times.merge(other._times) if self._times and other._times else None
        self._times = self._times if self.daily else None
        return self

    @property
    def daily(self) -> bool:
        return self._times is not None and bool(np.diff(np.floor(self._times.values)).all())


def is_daily(column: Numbers) -> bool:
    return _Days(column).daily


def _days(names: Collection[str], block: Block) -> dict[str, _Days]:
    return {name: _Days(block.chunk.numbers(name)) for name in names}


def _on_wall_clock(column: Column) -> Column:
    return column.on_wall_clock() if isinstance(column, Numbers) else column


class Meanings(NamedTuple):
    """What was decided about the columns of a source. `universal` ones are times in a zone that count in UTC."""

    texts: Mapping[str, Text] = {}
    value_labels: Mapping[str, ValueLabels] = {}
    universal: frozenset[str] = frozenset()


def _changed(changes: Mapping[str, Callable[[Column], Column]], chunk: Chunk) -> Chunk:
    columns = {name: changes[name](column) if name in changes else column for name, column in chunk.columns.items()}
    return Chunk(columns, chunk.offset)


def interpreted(
    source: Source,
    conventions: Callable[[str], Conventions],
    value_labels: Mapping[str, ValueLabels],
    blanked: Collection[str] = (),
    universal: frozenset[str] | None = None,
) -> tuple[Source, Meanings]:
    """`blanked` columns may still hold the user's missing codes. `universal` repeats the choice made for a fit."""
    own = {name: conventions(name) for name in source.text_columns if name not in value_labels}
    zoned, texts = source.zoned_columns, dict[str, Text]()
    if own or blanked:
        tidying = {name: partial(tidied, options=conventions(name).options) for name in {*own, *blanked}}
        source = source.mapped(partial(_changed, tidying), source.text_columns)
    if own:
        surveys = source.only(list(own)).fold_chunks(partial(_survey, own)) or {}
        texts = {name: survey.concluded(name, own[name]) for name, survey in surveys.items()}
        zoned |= {name for name, text in texts.items() if text.zoned}
    if texts or value_labels:
        changes = {name: partial(_with_value_labels, labels) for name, labels in value_labels.items()}
        numeric = {name for name, text in texts.items() if text.numeric}
        source = source.mapped(partial(_changed, {**changes, **texts}), source.text_columns - numeric)
    if universal is None:
        # One time a day keeps the local calendar; several need a clock without daylight saving.
        found = (source.only(list(zoned)).fold_chunks(partial(_days, zoned)) if zoned else None) or {}
        universal = frozenset(name for name, times in found.items() if not times.daily)
    if local := zoned - universal:
        source = source.mapped(partial(_changed, dict.fromkeys(local, _on_wall_clock)), source.text_columns)
    return source, Meanings(texts, value_labels, universal)
