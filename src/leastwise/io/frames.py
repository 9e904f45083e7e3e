"""Take columns out of pandas, polars and NumPy without copying them, and hand results back in kind."""

import datetime
import json
import numbers
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from itertools import islice, repeat
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.calendar import period_starts
from leastwise.blocks.columns import Coded, Column, Numbers, days, label_text, shown
from leastwise.blocks.forking import in_forked_child
from leastwise.errors import LeastwiseError

# What a call takes as `data`: a frame of any supported library, a dict of arrays, a path, or the result of `read`.
Data: TypeAlias = Any

# What comes back is pandas if pandas went in, and else polars. The union with Any lets an editor offer the members of
# polars without rejecting those of pandas.
if TYPE_CHECKING:
    import polars as pl

    Frame: TypeAlias = pl.DataFrame | Any
    Series: TypeAlias = pl.Series | Any
else:
    Frame = Series = Any


# Up to here, a dict codes text sooner than a frame's library gets started.
SHORT_ROWS = 1000
# Times with offsets, which no polars type holds, come from a file as a struct of these.
ZONED_FIELDS = ("wall clock", "UTC")
# pandas and Dask store an unnamed index under such a name.
SAVED_INDEX = r"__index_level_\d+__|__null_dask_index__"


def library_of(value: Any) -> str:
    """The package that defines a value's type, or its nearest known base, found without importing any."""
    kind: Any = type(value)
    return _library(kind)


@lru_cache(maxsize=256)
def _library(kind: type) -> str:
    for base in kind.__mro__:
        if (library := base.__module__.partition(".")[0]) in ("pandas", "polars", "pyarrow", "dask", "dask_expr"):
            return library.removesuffix("_expr")
    return ""


def pandas_column(name: str, series: Any) -> Column:
    """Plain numbers and short text need none of the general conversion, which would be much of a small fit."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub":
        return Numbers(series.to_numpy())
    if len(series) <= SHORT_ROWS and isinstance(series.dtype, sys.modules["pandas"].StringDtype):
        return _listed_text(series.array.__arrow_array__().to_pylist())
    return _from_pandas(name, series)


def to_column(name: str, values: Any) -> Column:
    library = library_of(values)
    if library == "polars":
        return _from_polars(name, values)
    if isinstance(values, Numbers | Coded):
        return values
    if library == "pandas":
        return _from_pandas(name, values if hasattr(values, "iloc") else sys.modules["pandas"].Series(values))
    if library == "pyarrow":
        return _from_arrow(name, values)
    if type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if isinstance(values, Sequence) and not isinstance(values, str):
        # Through objects, so that one text cell or None does not turn the numbers into text.
        values = np.fromiter(values, dtype=object, count=len(values))
    return _from_numpy(name, np.asarray(values))


def _from_numpy(name: str, values: Array) -> Column:
    if values.ndim != 1:
        raise LeastwiseError(f"Column {name!r} must hold one value per row, but has shape {values.shape}.")
    kind = values.dtype.kind
    if kind in "fiub":
        return Numbers(values)
    if kind in "Mm":
        return Numbers(days(values), dated=kind == "M")
    if kind in "OUST":
        return _from_objects(
            name, (np.strings.decode(values, "utf-8", "backslashreplace") if kind == "S" else values).tolist()
        )
    raise _unusable(name, values.dtype)


def _unusable(name: str, kind: object) -> LeastwiseError:
    return LeastwiseError(f"Column {name!r} has type {kind}. Convert it to real numbers, text or dates.")


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType") or bool(value != value) or value == ""


def _from_objects(name: str, cells: list[Any]) -> Column:
    try:
        index = {label: code for code, label in enumerate(dict.fromkeys(cells))}
    except TypeError:
        raise _unusable(name, "list or array") from None
    if _are_zoned(index):
        return _from_labels(name, np.arange(len(cells)), cells)
    return _from_labels(name, np.fromiter(map(index.__getitem__, cells), np.intp, len(cells)), list(index))


def _are_zoned(labels: Iterable[Any]) -> bool:
    """Python takes two such times for equal where only their clock, or only their instant, is."""
    return any(getattr(label, "tzinfo", None) for label in islice(labels, 5))


def _from_labels(name: str, codes: Array, labels: list[Any]) -> Column:
    """Python objects, each distinct one looked at once: numbers, dates, or else text."""
    missing = np.array([*map(_is_missing, labels), True])
    present = [label for label, absent in zip(labels, missing, strict=False) if not absent]
    codes = np.where(missing, -1, np.cumsum(~missing) - 1)[codes]
    present = [
        int(label) if isinstance(label, Decimal) and label.is_finite() and label == label.to_integral() else label
        for label in present
    ]
    kinds = set(map(type, present))
    if any(issubclass(kind, complex) for kind in kinds):
        raise _unusable(name, "complex")
    if all(issubclass(kind, numbers.Real | Decimal | np.bool_) for kind in kinds) and np.timedelta64 not in kinds:
        whole = all(issubclass(kind, numbers.Integral | np.bool_) for kind in kinds)
        if whole and present and not missing[:-1].any() and codes.min() >= 0 and max(map(abs, present)) < 2**63:
            return Numbers(np.array(present)[codes])
        if not whole or max(map(abs, present), default=0) <= 2**53:
            return Numbers(np.array([*present, np.nan], dtype=np.float64)[codes])
    elif all(issubclass(kind, datetime.date | np.datetime64) for kind in kinds):
        return _from_moments(codes, present)
    elif all(issubclass(kind, datetime.timedelta | np.timedelta64) for kind in kinds):
        return Numbers(days(np.array([*present, "NaT"], dtype="timedelta64[us]"))[codes])
    elif {kind.__name__ for kind in kinds} == {"Period"}:
        return _from_moments(codes, [period.start_time for period in present])
    if kinds == {str}:
        return Coded(codes, np.array(present, dtype=object))
    texts, merged = np.unique(np.array([label_text(label) for label in present], dtype=object), return_inverse=True)
    return Coded(np.append(merged, -1)[codes], texts)


def _from_moments(codes: Array, moments: list[Any]) -> Numbers:
    offsets = [moment.utcoffset() if isinstance(moment, datetime.datetime) else None for moment in moments]
    local = [
        moment if offset is None else moment.replace(tzinfo=None)
        for moment, offset in zip(moments, offsets, strict=True)
    ]
    wall = np.array([*local, "NaT"], dtype="datetime64[us]")
    if not any(offsets):
        return Numbers(days(wall)[codes], dated=True)
    ahead = np.array([*(offset or 0 for offset in offsets), 0], dtype="timedelta64[us]")
    return Numbers(days(wall - ahead)[codes], dated=True, wall=days(wall)[codes])


def _listed_text(cells: list[Any]) -> Coded:
    """Text cells, where anything else is a gap."""
    labels = [label for label in dict.fromkeys(cells) if type(label) is str and label]
    codes = map(dict(zip(labels, range(len(labels)), strict=True)).get, cells, repeat(-1))
    return Coded(np.fromiter(codes, np.intp, len(cells)), np.array(labels, dtype=object))


def _zoned(local: Array, universal: Array) -> Numbers:
    return Numbers(universal, dated=True, wall=local)


def _from_pandas(name: str, series: Any) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_numpy(name, series.values)
    pandas = sys.modules["pandas"]
    if isinstance(dtype, pandas.CategoricalDtype):
        known = dtype.categories
        dated = known.dtype.kind == "M"
        if known.dtype.kind in "fiubM":
            labels = days(known.tz_localize(None).to_numpy()) if dated else np.array(known.tolist())
            labels = shown(labels) if known.dtype == np.float32 else labels
        else:
            labels = np.array([label_text(label) for label in known], dtype=object)
        return Coded(series.array.codes.astype(np.intp), labels, True, bool(dtype.ordered), dated, categorical=True)
    if isinstance(dtype, pandas.ArrowDtype):
        return _from_arrow(name, series.array.__arrow_array__())
    if isinstance(dtype, pandas.PeriodDtype):
        return _from_numpy(name, series.dt.to_timestamp().to_numpy())
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return _zoned(days(series.dt.tz_localize(None).to_numpy()), days(series.dt.tz_convert(None).to_numpy()))
    if isinstance(dtype, pandas.SparseDtype):
        return _from_pandas(name, series.sparse.to_dense())
    if dtype.kind in "fiub":
        return Numbers(series.array)
    try:
        codes, labels = series.factorize()
    except TypeError:
        raise _unusable(name, "list or array") from None
    if isinstance(dtype, pandas.StringDtype):
        return Coded(codes, labels.to_numpy(dtype=object))
    return _from_objects(name, series.tolist()) if _are_zoned(labels) else _from_labels(name, codes, labels.tolist())


def _from_arrow(name: str, values: Any, declared: bool = False) -> Column:
    import polars as pl

    if hasattr(values.type, "ordered") and (values.type.ordered or declared):
        values = values.combine_chunks() if hasattr(values, "chunks") else values
        levels = _from_arrow(name, values.dictionary)
        levels = levels if isinstance(levels, Coded) else levels.coded()
        known = levels.codes >= 0
        codes = np.append(np.where(known, np.cumsum(known) - 1, -1), -1)[
            values.indices.cast("int64").fill_null(-1).to_numpy()
        ]
        return Coded(
            codes, levels.labels[levels.codes[known]], True, values.type.ordered, levels.dated, categorical=True
        )
    return _from_polars(name, pl.DataFrame(sys.modules["pyarrow"].table({name: values})).to_series())


def arrow_column(name: str, table: Any) -> Column:
    """A column of an Arrow table, where categories that came from pandas keep their declared order."""
    origin = (table.schema.pandas_metadata or {}).get("columns", [])
    declared = any(entry["name"] == name and entry["pandas_type"] == "categorical" for entry in origin)
    return _from_arrow(name, table.column(name), declared)


def _from_polars(name: str, series: Any) -> Column:
    pl = sys.modules["polars"]
    dtype = series.dtype
    if type(dtype) is pl.Float64 and len(series) <= 100_000:
        return Numbers(series.to_numpy())
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        if dtype in (pl.Int128, pl.UInt128) or (dtype.is_decimal() and not dtype.scale):
            # Identifiers must stay exact: as 64-bit integers if they fit, else as text.
            narrow = series.cast(pl.Int64, strict=False)
            return _from_polars(name, narrow if narrow.null_count() == series.null_count() else series.cast(pl.String))
        if dtype.is_decimal() or dtype == pl.Null or (dtype == pl.Boolean and series.null_count()):
            series = series.cast(pl.Float64)
        whole = series.n_chunks() == 1 and not series.null_count()
        return Numbers(series.to_numpy() if whole else series)
    if dtype == pl.Datetime and dtype.time_zone:
        return _zoned(days(series.dt.replace_time_zone(None).to_numpy()), days(series.to_numpy()))
    if dtype == pl.Struct and series.struct.fields == list(ZONED_FIELDS):
        return _zoned(*(days(series.struct.field(name).to_numpy()) for name in ZONED_FIELDS))
    if isinstance(dtype, pl.Extension):
        return _from_extension(name, series)
    if dtype in (pl.Date, pl.Datetime, pl.Duration):
        return _from_numpy(name, series.to_numpy())
    if dtype == pl.Enum:
        return Coded(_physical(series), dtype.categories.to_numpy(), declared=True, ordered=True, categorical=True)
    if dtype in (pl.Categorical, pl.String) and (len(series) <= SHORT_ROWS or in_forked_child()):
        return replace(_listed_text(series.to_list()), categorical=dtype == pl.Categorical)
    if dtype == pl.Categorical:
        # Its dictionary is shared by the whole process, so keep only the labels in use.
        used = series.drop_nulls().unique()
        lookup = np.full((used.to_physical().max() or 0) + 2, -1)
        lookup[used.to_physical().to_numpy()] = np.arange(len(used))
        return Coded(lookup[_physical(series)], used.cast(pl.String).to_numpy(), categorical=True)
    if dtype == pl.String:
        return _from_polars_text(series)
    if dtype in (pl.Object, pl.Time):
        return _from_objects(name, series.to_list())
    raise _unusable(name, dtype)


def _from_extension(name: str, series: Any) -> Column:
    """The types of pandas that Arrow lacks."""
    kind, stored = series.dtype.ext_name(), series.ext.storage()
    settings = json.loads(series.dtype.ext_metadata()) if kind.startswith("pandas.") else {}
    if kind == "pandas.period":
        return Numbers(period_starts(stored.to_numpy().astype(np.float64), settings["freq"]), dated=True)
    if kind == "pandas.interval":
        ordered = [_interval_label(ends, settings["closed"]) for ends in stored.drop_nulls().unique().sort()]
        cells = [_interval_label(ends, settings["closed"]) for ends in stored]
        places = {label: place for place, label in enumerate(ordered)} | {None: -1}
        return Coded(
            np.array([places[cell] for cell in cells], np.intp), np.array(ordered, object), True, True, categorical=True
        )
    raise _unusable(name, kind)


def _interval_label(ends: Mapping[str, Any] | None, closed: str) -> str | None:
    """As pandas shows an interval."""
    opening, closing = "(["[closed in ("left", "both")], ")]"[closed in ("right", "both")]
    return None if ends is None or ends["left"] is None else f"{opening}{ends['left']}, {ends['right']}{closing}"


def _physical(series: Any) -> Array:
    codes = series.to_physical().to_numpy()
    return np.asarray(np.nan_to_num(codes, nan=-1) if series.null_count() else codes, np.intp)


def _from_polars_text(series: Any) -> Coded:
    pl = sys.modules["polars"]
    if len(series) > 10_000 and series[:1000].rle_id()[-1] < 500:
        # Sorted keys come in runs, and comparing neighbours is far cheaper than hashing.
        runs = series.rle().struct.unnest()
        heads = _from_polars_text(runs["value"])
        return Coded(np.repeat(heads.codes, runs["len"].to_numpy()), heads.labels)
    if len(series) > 100_000 and len(labels := series[:2000].drop_nulls().unique(maintain_order=True)) < 100:
        # With the labels known, all cores can look them up.
        known = pl.first().cast(pl.Enum(labels), strict=False)
        coded = series.to_frame().lazy().select(known).collect(engine="streaming").to_series()
        if coded.null_count() == series.null_count():
            return Coded(_physical(coded), labels.to_numpy())
    dictionary = pl.Categories.random()
    coded = series.cast(pl.Categorical(dictionary))
    return Coded(_physical(coded), dictionary.to_series().to_numpy())


def build_frame(library: str, columns: Mapping[str, Any], index: Any = None) -> Any:
    """A frame of the user's kind: pandas for "pandas", with NaN for missing; else polars, with null."""
    if library == "pandas":
        import pandas as pd

        return pd.DataFrame(dict(columns), index=index, copy=False)
    import polars as pl

    cells = {name: v.tolist() if getattr(v, "dtype", None) == np.dtype(object) else v for name, v in columns.items()}
    return pl.DataFrame([pl.Series(name, values, nan_to_null=True) for name, values in cells.items()])
