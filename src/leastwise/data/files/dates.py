"""The usual spellings of dates and times."""

from dataclasses import dataclass

import polars as pl

from leastwise.data.files.readings import Values, present

_NAMES = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_MONTHS = {name[:length]: str(i) for i, name in enumerate(_NAMES, 1) for length in (3, 4, 9)}
_TIME = (
    r"(?:(?:t|:|,?\s+)(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d{1,9}))?)?"
    r"\s*(?<half>am|pm)?\s*(?:z|utc|gmt|(?<sign>[-+])(?<offset_hour>\d\d):?(?<offset_minute>\d\d)?)?)?"
)
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
    r"(?<a>\d{4}|\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?<mark>[-/. ]) ?(?<b>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?"
    rf"(?:[-/. ]|[.,] )(?<c>\d{{4}}|\d\d?){_TIME}$"
)
_LAST_SHORT_YEAR = 49


@dataclass(frozen=True)
class Dates(Values):
    """Dates whose parts come in `order` ("dmy", "mdy", "ymd" or a strptime format) where a cell leaves that open.

    Times with an offset are moved to UTC. The values are dates unless one has a time of day.
    """

    order: str
    chosen: bool = False

    def parse(self, cells: pl.Series) -> pl.Series:
        if "%" in self.order:
            stamps = cells.str.to_datetime(self.order, time_unit="us", strict=False).dt.replace_time_zone(None)
        elif cells.str.contains(r"^\d{4}-\d\d-\d\d$").all():
            return cells.str.to_date("%Y-%m-%d", strict=False)
        elif cells.str.contains(r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?Z?$").all():
            plain = cells.str.strip_suffix("Z").str.replace("T", " ", literal=True)
            stamps = plain.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
        else:
            distinct = cells.drop_nulls().unique()
            stamps = cells.replace_strict(distinct, self._stamps(distinct), return_dtype=pl.Datetime("us"))
        return stamps.dt.date() if (stamps == stamps.dt.truncate("1d")).all() else stamps

    def _stamps(self, cells: pl.Series) -> pl.Series:
        # Stata and SAS write 31jan2024.
        spaced = cells.str.to_lowercase().str.replace(r"^(\d\d?)([a-z]{3})(\d)", "${1} ${2} ${3}")
        parts = spaced.str.extract_groups(_DATE).struct.unnest()
        return parts.select(self._day() + _time_of_day()).to_series()

    def _day(self) -> pl.Expr:
        a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
        a_length, b_length, c_length = (part.str.len_bytes() for part in (a, b, c))
        short_year = (a_length < 4) & (c_length < 4)
        dotted = pl.col("mark") == "."
        year_first, month_first = a_length == 4, a.is_in(list(_MONTHS))
        day_first = b.is_in(list(_MONTHS)) if self.chosen else b.is_in(list(_MONTHS)) | dotted
        if self.order == "ymd":
            year_first |= short_year & ~month_first & (self.chosen | ~day_first)
        elif self.order == "mdy":
            month_first |= ~day_first
        year = pl.when(year_first).then(a).otherwise(c)
        month = pl.when(month_first & ~year_first).then(a).otherwise(b).replace(_MONTHS)
        day = pl.when(year_first).then(c).when(month_first).then(b).otherwise(a)
        valid = year.str.len_bytes().is_in([2, 4])
        if not self.chosen:
            # 1.2.10 is a version and 1 2 10 is a list.
            valid &= ~(dotted & short_year & ((a_length < 2) | (b_length < 2)))
            valid &= (pl.col("mark") != " ") | a.is_in(list(_MONTHS)) | b.is_in(list(_MONTHS))
        if self.order == "ymd":
            valid &= year_first | month_first | day_first
        number = year.cast(pl.Int32, strict=False)
        century = pl.when(year.str.len_bytes() == 4).then(0).when(number <= _LAST_SHORT_YEAR).then(2000).otherwise(1900)
        text = pl.when(valid).then(pl.concat_str(number + century, month, day, separator="-"))
        return text.str.to_date("%Y-%m-%d", strict=False).cast(pl.Datetime("us"))


class IsoDates(Dates):
    """Dates that all start with their year."""

    def convert(self, cells: pl.Series) -> pl.Series | None:
        return super().convert(cells) if present(cells).str.contains(r"^\d{4}-").all() else None


def _time_of_day() -> pl.Expr:
    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)

    half = pl.col("half")
    hour = pl.when(half.is_null()).then(number("hour")).otherwise(number("hour") % 12 + 12 * (half == "pm"))
    offset = (60 * number("offset_hour") + number("offset_minute")) * pl.when(sign="-").then(-1).otherwise(1)
    microseconds = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False).fill_null(0)
    seconds = 3600 * hour + 60 * (number("minute") - offset) + number("second")
    valid = (hour <= 24) & (number("minute") < 60) & (number("second") <= 60)
    return pl.when(valid).then(seconds * 10**6 + microseconds).cast(pl.Duration("us"))
