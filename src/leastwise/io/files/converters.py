"""A reading of text cells, applied to polars columns. Polars casts the cells that programs write."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from leastwise.blocks.columns import Coded, Numbers, label_text
from leastwise.errors import LeastwiseError, LeastwiseWarning, listing
from leastwise.io.frames import ZONED_FIELDS, to_column
from leastwise.io.interpretation import is_daily, text_of, tidied
from leastwise.io.options import spelled
from leastwise.io.text.cells import BLANKS, MISSING_AMONG_VALUES, Reading, tidy
from leastwise.io.text.dates import DAY, Dates, Durations
from leastwise.io.text.evidence import Conventions
from leastwise.io.text.numbers import Formatted, Plain, Truth

_ISO_DAY = r"^\d{4}-\d\d-\d\d$"
_ISO_TIME = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?"


class Converter(ABC):
    """`parsed_as_floats` lets the tokeniser make the numbers, which is quickest."""

    parsed_as_floats: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, cells: pl.Series) -> pl.Series | None:
        """The typed values, or None if some cell does not follow the convention."""


@dataclass(frozen=True)
class AsStored(Converter):
    def __call__(self, cells: pl.Series) -> pl.Series:
        return cells


def trimmed(cells: pl.Series, codes: Collection[str]) -> pl.Series:
    """Cells without their padding, and null where they hold one of `codes`."""
    cells = cells.str.strip_chars(BLANKS)
    coded = cells.is_in(list(codes))
    return pl.select(pl.when(~coded).then(cells)).to_series() if coded.any() else cells


@dataclass(frozen=True)
class Integers(Converter):
    """Whole numbers with no leading zero or plus sign, and with `decimals` other plain numbers too."""

    decimals: bool

    def __call__(self, cells: pl.Series) -> pl.Series | None:
        if cells.dtype != pl.String:
            return cells
        values = cells.cast(pl.Int64, strict=False)
        if values.null_count() > cells.null_count():
            cells = trimmed(cells, MISSING_AMONG_VALUES)
            values = cells.cast(pl.Int64, strict=False)
        if values.null_count() > cells.null_count():
            values = cells.cast(pl.Float64, strict=False)
            is_plain = self.decimals and values.null_count() == cells.null_count()
            return (
                values if is_plain and (self.parsed_as_floats or not cells.str.contains(r"^\d{16,}$").any()) else None
            )
        return None if not self.parsed_as_floats and _respelled(cells) else values


def _respelled(integers: pl.Series) -> bool:
    if len(integers) <= 1000:
        return any(cell != str(int(cell)) for cell in set(integers.to_list()) if cell)
    cell = pl.first()
    odd = (
        (cell.str.starts_with("0") & (cell.str.len_bytes() > 1))
        | cell.str.starts_with("+")
        | cell.str.starts_with("-0")
    )
    return bool(integers.to_frame("cell").select(odd.any()).item())


class Floats(Integers):
    parsed_as_floats = True


@dataclass(frozen=True)
class Values(Converter):
    """Any reading, applied to each distinct cell. Dates may have offsets only if they are `zoned`."""

    reading: Reading
    zoned: bool = False

    def __call__(self, cells: pl.Series) -> pl.Series | None:
        cells = trimmed(cells, MISSING_AMONG_VALUES)
        if (values := self._cast(cells)) is not None and values.null_count() == cells.null_count():
            return values
        column = to_column(cells.name, cells)
        assert isinstance(column, Coded)
        found = list(self.reading.values(tidy(column.labels.tolist())))
        if None in found or (isinstance(self.reading, Dates) and not self.zoned and any(one.offset for one in found)):
            return None
        return _picked(_typed(self.reading, found, self.zoned), column).alias(cells.name)

    def _cast(self, cells: pl.Series) -> pl.Series | None:
        """The commonest spellings, without a visit to Python."""
        if isinstance(self.reading, Formatted):
            return _amounts(self.reading, cells) if len(cells) > 2000 else None
        if self.reading != Dates("iso"):
            return None
        if not self.zoned and cells.str.contains(_ISO_DAY).all():
            return cells.str.to_date("%Y-%m-%d", strict=False)
        if not cells.str.contains(_ISO_TIME + (r"[-+]\d\d:\d\d$" if self.zoned else "Z?$")).all():
            return None
        plain, layout = cells.str.strip_suffix("Z").str.replace("T", " ", literal=True), "%Y-%m-%d %H:%M:%S%.f"
        wall = (plain.str.head(-6) if self.zoned else plain).str.to_datetime(layout, time_unit="us", strict=False)
        if not self.zoned:
            return wall.dt.date() if (wall == wall.dt.truncate("1d")).all() else wall
        instants = plain.str.to_datetime(layout + "%:z", time_unit="us", strict=False).dt.replace_time_zone(None)
        both = pl.when(wall.is_not_null()).then(_zoned(wall, instants))
        return pl.select(both.alias(cells.name)).to_series()


@dataclass(frozen=True)
class IsoDays(Converter):
    """Dates that would be written the same way again."""

    def __call__(self, cells: pl.Series) -> pl.Series | None:
        return (
            Values(Dates("iso"))(cells) if trimmed(cells, MISSING_AMONG_VALUES).str.contains(_ISO_DAY).all() else None
        )


def _amounts(reading: Formatted, cells: pl.Series) -> pl.Series | None:
    """The digits as numbers. One cell of each shape shows whether that is how the reading takes them, and the sign."""
    if reading == Formatted(",") and cells.str.contains(r"^-?\d{1,15}(,\d+)?$").all():
        kind = pl.Float64 if cells.str.contains(",", literal=True).any() else pl.Int64
        return cells.str.replace(",", ".", literal=True).cast(kind, strict=False)
    shapes = cells.str.replace_many(list("12345678"), ["9"])
    digits = cells.str.replace_all(f"[^0-9{reading.decimal}]", "")
    digits = digits.str.replace(",", ".", literal=True) if reading.decimal == "," else digits
    sizes = digits.cast(pl.Float64 if digits.str.contains(".", literal=True).any() else pl.Int64, strict=False)
    examples = shapes.arg_unique()
    negative = []
    for cell, shape, size in zip(cells[examples], shapes[examples], sizes[examples], strict=True):
        value = None if cell is None else reading.value(tidy([cell])[0])
        if cell is not None and (value is None or abs(value) != size):
            return None
        negative += [shape] if value and value < 0 else []
    return sizes * (1 - 2 * shapes.is_in(negative).cast(pl.Int8)) if negative else sizes


def _zoned(wall: pl.Series, instants: pl.Series) -> pl.Series:
    return pl.DataFrame(dict(zip(ZONED_FIELDS, (wall, instants), strict=True))).to_struct()


def _typed(reading: Reading, values: list[Any], zoned: bool) -> pl.Series:
    if isinstance(reading, Truth):
        return pl.Series(values, dtype=pl.Boolean)
    if isinstance(reading, Durations):
        return pl.Series([round(days * DAY) for days in values], dtype=pl.Duration("us"))
    if isinstance(reading, Dates):
        wall, offsets = np.array(values, np.int64).reshape(-1, 2).T
        local, instants = (pl.Series(times).cast(pl.Datetime("us")) for times in (wall, wall - offsets))
        return _zoned(local, instants) if zoned else local if (wall % DAY).any() else local.dt.date()
    if all(type(value) is int for value in values):
        return pl.Series(values, dtype=pl.Int64 if max(map(abs, values), default=0) < 2**63 else pl.Int128)
    return pl.Series(np.array(values, np.float64))


def _picked(by_label: pl.Series, column: Coded) -> pl.Series:
    return by_label.extend_constant(None, 1).gather(column.codes)


def plain_floats(cells: pl.Series) -> pl.Series | None:
    """Text as floats, if they would be written the same way again."""
    if cells.dtype != pl.String:
        return None
    cells = trimmed(cells, MISSING_AMONG_VALUES)
    values = cells.cast(pl.Float64, strict=False)
    again = values.cast(pl.String).str.strip_suffix(".0")
    return values if again.eq_missing(cells.str.strip_suffix(".0")).all() else None


def finished(series: pl.Series, conventions: Conventions, value_labels: Mapping[float, str]) -> pl.Series:
    """A whole column as a user should get it, where a fit would go on from its text or its two clocks."""
    if value_labels and series.dtype.is_numeric():
        _warn_of_codes(series, value_labels)
    if series.dtype == pl.String and not conventions.typed:
        series = _read(series, conventions)
    if series.dtype == pl.Struct and series.struct.fields == list(ZONED_FIELDS):
        times = to_column(series.name, series)
        assert isinstance(times, Numbers)
        return series.struct.field(ZONED_FIELDS[not is_daily(times)]).alias(series.name)
    return series


def _read(series: pl.Series, conventions: Conventions) -> pl.Series:
    column = tidied(to_column(series.name, series), conventions.options)
    assert isinstance(column, Coded)
    text = text_of(series.name, column, conventions)
    if text.choice.ambiguity:
        raise LeastwiseError(text.choice.ambiguity)
    reading, labels = text.choice.reading, column.labels.tolist()
    if not text.evidence.cells:
        return pl.Series(series.name, dtype=pl.Float64).extend_constant(None, len(series))
    if reading or text.advice.nearly:
        column = column.relabelled([None if label in MISSING_AMONG_VALUES else label for label in labels])
    elif text.merged:
        column = column.relabelled([text.merged.get(label, label) for label in labels])
    values = list(reading.values(column.labels.tolist())) if reading and text.numeric else []
    rounded = (
        isinstance(reading, Plain)
        and len(set(map(type, values))) > 1
        and any(type(v) is int and abs(v) >= 2**53 for v in values)
    )
    if values and isinstance(reading, Plain | Formatted | Dates | Truth | Durations) and not rounded:
        return _picked(_typed(reading, values, text.zoned), column).alias(series.name)
    return _picked(pl.Series(series.name, column.labels.tolist(), pl.String), column)


def _warn_of_codes(series: pl.Series, labels: Mapping[float, str]) -> None:
    values = series.cast(pl.Float64)
    if codes := values.filter(values.is_in(list(labels))).unique().sort().to_list():
        found = listing(f"{label_text(code)} = {labels[code]}" for code in codes)
        warnings.warn(
            f"Only some values of {series.name!r} have labels ({found}), so it holds numbers, these included. "
            "If one means missing, say so, as in " + spelled("missing", label_text(codes[-1])) + ".",
            LeastwiseWarning,
            stacklevel=3,
        )
