"""The two kinds of column, numbers and coded labels, whatever library held them."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from leastwise.blocks.arrays import Array, RowIndex

_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True, eq=False)
class Coded:
    """Codes into `labels`, with -1 for a missing value. Some labels may be unused.

    `categorical` says that the data's own type is a category, `declared` that the user chose the order of the
    labels, and `ordered` that the order is a ranking.
    Labels that are text may stand for `numbers`, one each. If they do not, `refusal` says why.
    """

    codes: Array
    labels: Array
    declared: bool = False
    ordered: bool = False
    dated: bool = False
    categorical: bool = False
    numbers: Array | None = None
    refusal: Callable[[], str] | None = None

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def is_text(self) -> bool:
        return bool(self.labels.dtype == object)

    def take(self, rows: RowIndex) -> "Coded":
        return replace(self, codes=self.codes[rows])

    def relabelled(self, labels: list[str | None]) -> "Coded":
        """With a new text for each label. Equal ones become one level, and None becomes missing."""
        distinct = [label for label in dict.fromkeys(labels) if label is not None]
        places: dict[str | None, int] = dict(zip(distinct, range(len(distinct)), strict=True))
        codes = self.codes
        if len(distinct) < len(labels):
            codes = np.array([*(places.get(label, -1) for label in labels), -1]).take(codes)
        return replace(self, codes=codes, labels=np.array(distinct, dtype=object), numbers=None)


@dataclass(frozen=True, eq=False)
class Numbers:
    """Numbers, or dates as days since 1970.

    `values` is a NumPy array, or a polars or pandas one with gaps that is converted a block at a time.
    Times in a zone are in UTC, and `wall` has them on their own clock.
    Numbers that were read from text keep their `spelling`, for use as a category or key.
    `value_labels` name some of the values.
    """

    values: Any
    dated: bool = False
    wall: Array | None = None
    spelling: Coded | None = None
    value_labels: Mapping[float, str] | None = None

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
        return replace(self, values=self.values.to_numpy()) if floats else self

    def take(self, rows: RowIndex) -> "Numbers":
        wall = None if self.wall is None else self.wall[rows]
        spelling = None if self.spelling is None else self.spelling.take(rows)
        return Numbers(self.values[rows], self.dated, wall, spelling, self.value_labels)

    @property
    def single_precision(self) -> bool:
        return str(self.values.dtype).lower() == "float32"

    def as_shown(self) -> "Numbers":
        """With float32 values as the decimals that they show."""
        return replace(self, values=shown(self[:])) if self.single_precision else self

    def on_wall_clock(self) -> "Numbers":
        return self if self.wall is None else replace(self, values=self.wall, wall=None)

    def coded(self) -> Coded:
        """The numbers as labels, for a category, a cluster or an absorbed effect."""
        if self.spelling is not None:
            return self.spelling
        values, present = self.present()
        codes, labels = _factorise(values)
        if present is not None:
            spread = np.full(len(present), -1, dtype=codes.dtype)
            spread[present] = codes
            codes = spread
        return Coded(
            codes, shown(labels) if self.single_precision and labels.dtype.kind == "f" else labels, dated=self.dated
        )

    def present(self) -> tuple[Array, Array | None]:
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


def as_dates(days: Array) -> Array:
    """To the millisecond, unless all are whole."""
    unit, scale = ("ms", 86_400_000) if (days % 1).any() else ("D", 1)
    return np.asarray(np.round(days * scale).astype(np.int64).astype(f"datetime64[{unit}]"))


def shown(singles: Array) -> Array:
    """For each float32, the shortest decimal that rounds to it: 0.2 rather than 0.200000003."""
    result = singles.astype(np.float64)
    with np.errstate(all="ignore"):
        left = np.flatnonzero(np.isfinite(result) & (result != np.round(result)))
        for digits in range(6, 10):
            values = result[left]
            scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.abs(values))))
            rounded = np.round(values * scale) / scale
            same = rounded.astype(np.float32) == values
            result[left[same]], left = rounded[same], left[~same]
    return result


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
    exact = pl.Series(np.concatenate([part.present()[0] for part in parts]))
    return exact.gather(np.cumsum(present) - 1).set(pl.Series(~present), None)


def concatenate(parts: list[Column]) -> Column:
    """One column from its pieces, in order."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    numbers = [part for part in parts if isinstance(part, Numbers)]
    if len(numbers) < len(parts):
        return _joined_labels([part if isinstance(part, Coded) else part.coded() for part in parts])
    zoned, spelled = any(part.wall is not None for part in numbers), any(part.spelling is not None for part in numbers)
    return Numbers(
        values=_joined(numbers),
        dated=any(part.dated for part in numbers),
        wall=np.concatenate([part.on_wall_clock()[:] for part in numbers]) if zoned else None,
        spelling=_joined_labels([part.coded() for part in numbers]) if spelled else None,
        value_labels=numbers[0].value_labels,
    )


def _joined_labels(parts: list[Coded]) -> Coded:
    first = next((part for part in parts if part.is_text), parts[0])
    index: dict[Any, int] = {}
    numbers: dict[Any, float] = {}
    codes = []
    for part in parts:
        labels = part.labels.tolist()
        labels = list(map(label_text, labels)) if first.is_text and not part.is_text else labels
        codes.append(np.array([*(index.setdefault(label, len(index)) for label in labels), -1])[part.codes])
        if first.numbers is not None:
            numbers.update(zip(labels, part.labels if part.numbers is None else part.numbers, strict=True))
    declared = first.declared and all(np.array_equal(part.labels, first.labels) for part in parts if part.declared)
    return replace(
        first,
        codes=np.concatenate(codes),
        labels=np.array(list(index), dtype=object if first.is_text else None),
        declared=declared,
        ordered=declared and first.ordered,
        numbers=None if first.numbers is None else np.array(list(numbers.values()), np.float64),
    )
