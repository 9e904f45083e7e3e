"""What all readers do to typed columns: agreeing on a type, and blanking the user's missing codes."""

import polars as pl

from leastwise.errors import LeastwiseError


def common_type(name: str, dtypes: list[pl.DataType]) -> pl.DataType:
    """The type that holds a column's values from every file."""
    distinct = [dtype for dtype in dict.fromkeys(dtypes) if dtype != pl.Null] or [pl.Float64()]
    if len(distinct) == 1:
        return pl.Float64() if distinct[0].is_decimal() and distinct[0].scale else distinct[0]  # type: ignore[attr-defined]
    if all(dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in distinct):
        return pl.String()
    if all(dtype.is_numeric() for dtype in distinct) or all(dtype in (pl.Date, pl.Datetime) for dtype in distinct):
        empty = [pl.DataFrame(schema={name: dtype}) for dtype in distinct]
        return pl.concat(empty, how="vertical_relaxed").dtypes[0]
    raise LeastwiseError(
        f"Column {name!r} is {distinct[0]} in one file and {distinct[1]} in another. Save it with one type."
    )


def blank_codes(series: pl.Series, codes: tuple[str, ...]) -> pl.Series:
    """`series` with the user's missing codes as nulls."""
    if not codes:
        return series
    if series.dtype.is_numeric():
        # Rounded as the column is, so that 99.9 matches in single precision.
        precision = pl.Float32 if series.dtype == pl.Float32 else pl.Float64
        coded = series.cast(precision).is_in(pl.Series(codes).cast(precision, strict=False).drop_nulls().to_list())
    elif series.dtype in (pl.String, pl.Categorical, pl.Enum):
        coded = series.cast(pl.String).is_in(codes)
    else:
        return series
    return pl.select(pl.when(~coded).then(series)).to_series()
