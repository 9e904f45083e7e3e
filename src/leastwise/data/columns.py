"""The two kinds of column, numbers and coded labels, whatever library held them."""

import re
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from leastwise.data.arrays import Array, RowIndex

_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?)?")
_PERIOD = re.compile(r"(\d{4})[-: ]?([QqMm])(\d\d?)")
_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True, eq=False)
class Coded:
    """Codes into `labels`, with -1 for a missing value. Some labels may be unused.

    `declared` says that the user chose the order of the labels, `ordered` that the order is a ranking.
    """

    codes: Array
    labels: Array
    declared: bool = False
    ordered: bool = False
    dated: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: RowIndex) -> "Coded":
        return Coded(self.codes[rows], self.labels, self.declared, self.ordered, self.dated)

    @cached_property
    def as_numbers(self) -> tuple[Array, bool]:
        """Each label as a number (NaN if it is none), then NaN for code -1; and whether they are dates."""
        values, dated = label_numbers(self.labels)
        return np.append(values, np.nan), dated or self.dated


@dataclass(frozen=True, eq=False)
class Numbers:
    """Numbers, or dates as days since 1970.

    `values` is a NumPy array, or a polars or pandas one with gaps that is converted a block at a time.
    """

    values: Any
    dated: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: RowIndex) -> Array:
        values = self.values
        if isinstance(values, np.ndarray):
            return values[rows] if isinstance(rows, slice) else np.asarray(values.take(rows))
        if not isinstance(rows, slice) and len(rows) and (span := np.ptp(rows) + 1) <= 8 * len(rows):
            # Converting a run and picking from that is quicker than the frame's own picking.
            return np.asarray(self[(first := rows.min()) : first + span].take(rows - first))
        part = values[rows]
        return np.asarray(
            part.to_numpy() if hasattr(part, "null_count") else part.to_numpy(np.float64, na_value=np.nan)
        )

    def converted(self) -> "Numbers":
        """In NumPy throughout, if the numbers are polars floats, which cannot change and are slow to pick from."""
        floats = hasattr(self.values, "null_count") and str(self.values.dtype) == "Float64"
        return Numbers(self.values.to_numpy(), self.dated) if floats else self

    def take(self, rows: RowIndex) -> "Numbers":
        return Numbers(self.values[rows], self.dated)

    @property
    def single_precision(self) -> bool:
        return str(self.values.dtype).lower() == "float32"

    def coded(self) -> Coded:
        """The numbers as labels, for a category, a cluster or an absorbed effect."""
        values, present = self._present()
        codes, labels = _factorise(values)
        if present is not None:
            spread = np.full(len(present), -1, dtype=codes.dtype)
            spread[present] = codes
            codes = spread
        return Coded(codes, labels, dated=self.dated)

    def _present(self) -> tuple[Array, Array | None]:
        """The values that are there, and where. Integers stay exact, as identifiers may exceed 2^53."""
        values, present = self.values, None
        if hasattr(values, "null_count"):
            present = values.is_not_null().to_numpy() if values.null_count() else None
            values = values.drop_nulls().to_numpy()
        elif not isinstance(values, np.ndarray):
            present = ~values.isna()
            values = values[present].to_numpy(values.dtype.numpy_dtype)
        if values.dtype.kind == "f":
            if not np.isfinite(values).all():
                values = self[:]
                present = np.isfinite(values)
                values = values[present]
            if len(values) and np.abs(values).max() < 2**53 and ((whole := values.astype(np.int64)) == values).all():
                values = whole
        return values, present


Column: TypeAlias = Numbers | Coded


def _factorise(values: Array) -> tuple[Array, Array]:
    if values.dtype.kind == "b":
        return values.astype(np.intp), np.array([False, True])
    if values.dtype.kind in "iu" and len(values):
        low, high = int(values.min()), int(values.max())
        # Compact integers need no hashing or sorting. The codes are a copy, safe from changes to the data.
        if high - low <= 2 * len(values) + 1000 and high < 2**62:
            codes, present = values.astype(np.intp, copy=False) - low, np.zeros(high + 1 - low, bool)
            present[codes] = True
            return codes if present.all() else (np.cumsum(present) - 1).take(codes), np.flatnonzero(present) + low
    starts = np.flatnonzero(values[1:] != values[:-1]) + 1
    if 0 < len(starts) < len(values) // 2:
        starts = np.append(0, starts)
        codes, labels = _factorise(values[starts])
        return np.repeat(codes, np.diff(starts, append=len(values))), labels
    if len(values) > 10_000 and (pandas := sys.modules.get("pandas")):
        codes, labels = pandas.factorize(values)
    else:
        labels, codes = np.unique(values, return_inverse=True)
    return codes, labels


def days(moments: Array) -> Array:
    """NumPy dates or durations in days; NaT becomes NaN."""
    if moments.dtype.kind == "M":
        if np.datetime_data(moments.dtype)[0] in ("Y", "M"):
            moments = moments.astype("datetime64[D]")
        moments = moments - np.datetime64("1970-01-01")
    return np.asarray(moments / _DAY)


def text_as_day(text: str) -> float:
    """An ISO date, or a period such as 2020Q1 or 2020m3, in days; NaN for anything else."""
    if period := _PERIOD.fullmatch(text):
        month = int(period[3]) if period[2] in "Mm" else 3 * int(period[3]) - 2
        text = f"{period[1]}-{month:02}"
    try:
        return float(days(np.array([text], "datetime64[us]"))[0]) if _ISO_DATE.fullmatch(text) else np.nan
    except ValueError:
        return np.nan


def _text_as_number(text: Any) -> float:
    try:
        return np.nan if "_" in str(text) else float(text)
    except (TypeError, ValueError):
        return {"true": 1.0, "false": 0.0}.get(str(text).lower(), np.nan)


def label_numbers(labels: Array) -> tuple[Array, bool]:
    """Labels read as numbers or, if most are dates, as days; NaN for those that are neither."""
    if labels.dtype != object:
        return labels.astype(np.float64), False
    head = [str(label).strip() for label in labels[:9]]
    if 2 * sum(not np.isnan(text_as_day(text)) for text in head) > len(head):
        return np.array([text_as_day(str(label).strip()) for label in labels]), True
    return np.array([_text_as_number(label) for label in labels], dtype=np.float64), False


def label_text(label: Any, dated: bool = False) -> str:
    """A label as it appears in a term's name. 2.0 and 2 are one label, since frames disagree on the type."""
    if dated and not isinstance(label, str):
        moment = np.datetime64(round(float(label) * 86_400_000), "ms")
        return str(moment).removesuffix(".000").removesuffix("T00:00:00")
    return str(label).removesuffix(".0") if isinstance(label, float | np.floating) else str(label)


def _joined(parts: list[Numbers]) -> Any:
    """In NumPy, unless NaN for the gaps would round long identifiers into one another."""
    values = np.concatenate([part[:] for part in parts])
    whole = all("int" in str(part.values.dtype).lower() for part in parts)
    if not (whole and values.dtype.kind == "f" and (np.abs(values) >= 2**53).any()):
        return values
    import polars as pl

    present = np.isfinite(values)
    exact = pl.Series(np.concatenate([part._present()[0] for part in parts]))
    return exact.gather(np.cumsum(present) - 1).set(pl.Series(~present), None)


def concatenate(parts: list[Column]) -> Column:
    """One column from its pieces, in order."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    numbers = [part for part in parts if isinstance(part, Numbers)]
    if len(numbers) == len(parts):
        return Numbers(_joined(numbers), any(part.dated for part in numbers))
    coded = [part if isinstance(part, Coded) else part.coded() for part in parts]
    index: dict[Any, int] = {}
    codes = []
    for part in coded:
        lookup = [index.setdefault(label, len(index)) for label in part.labels.tolist()]
        codes.append(np.array([*lookup, -1])[part.codes])
    first = next(part for part in parts if isinstance(part, Coded))
    declared = first.declared and all(np.array_equal(part.labels, first.labels) for part in coded if part.declared)
    labels = np.array(list(index), dtype=object if first.labels.dtype == object else None)
    return Coded(np.concatenate(codes), labels, declared, declared and first.ordered, first.dated)
