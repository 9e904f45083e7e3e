"""Stata, SPSS and SAS store a date or a duration as a number, and only its display format says so."""

import re
from datetime import date
from typing import NamedTuple

import polars as pl

from leastwise.io.text.dates import DAY

_SECOND = 10**6
_SAS_DATES = (
    r"DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ|YYQR)[BCDNPS]?|MONYY|YYMON|YEAR|QTRR?|MONNAME|MONTH|DAY|DOWNAME|WEEKDAY"
    r"|(WEEK|WORD)DAT[EX]|JULIAN|JULDAY|(YY)?WEEK[UVW]|(E|B|IS)8601DA|NLDATE[A-Z]*|MINGUO|NENGO|PDJUL[GI]|H(EB)?DATE"
    r"|[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)"
)
_SAS_MOMENTS = (
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(E|B|IS)8601(D[NTXZ]|LX)|NLDATM[A-Z]*|[A-Z]{3}DFDT"
)
_SAS_DURATIONS = r"TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(E|B|IS)8601(T[MXZ]|LZ)|NLTIM(E|AP)"


class StoredTime(NamedTuple):
    """Formats that match `pattern` count in steps of `microseconds`, from `origin` unless they are durations."""

    pattern: str
    microseconds: int
    dtype: pl.DataType
    origin: date | None = None

    def convert(self, numbers: pl.Series) -> pl.Series:
        counts = numbers.cast(pl.Float64)
        if self.origin is not None:
            counts += (self.origin - date(1970, 1, 1)).days * (DAY // self.microseconds)
        counts = (counts * self.microseconds).round().cast(pl.Int64, strict=False)
        return (
            counts.cast(pl.Duration("us")) if self.origin is None else counts.cast(pl.Datetime("us")).cast(self.dtype)
        )


def _with_width(names: str) -> str:
    return rf"(?i)({names})\d*(\.\d*)?$"


_1960, _1582 = date(1960, 1, 1), date(1582, 10, 14)
_SAS = (
    StoredTime(_with_width(_SAS_DATES), DAY, pl.Date(), _1960),
    StoredTime(_with_width(_SAS_MOMENTS), _SECOND, pl.Datetime("us"), _1960),
    StoredTime(_with_width(_SAS_DURATIONS), _SECOND, pl.Duration("us")),
)
_SPSS = (
    StoredTime(_with_width("[AEJS]?DATE|QYR|MOYR|WKYR"), _SECOND, pl.Date(), _1582),
    StoredTime(_with_width("DATETIME|YMDHMS"), _SECOND, pl.Datetime("us"), _1582),
    StoredTime(_with_width("[DM]?TIME"), _SECOND, pl.Duration("us")),
)
_STATA = (StoredTime("%-?t?d", DAY, pl.Date(), _1960), StoredTime("%-?t[cC]", 1000, pl.Datetime("us"), _1960))
_BY_FORMAT = {"stata": _STATA, "spss": _SPSS, "por": _SPSS, "sas": _SAS, "xport": _SAS}


def stored_time(format: str, display: str | None) -> StoredTime | None:
    return next((one for one in _BY_FORMAT[format] if re.match(one.pattern, display or "")), None)
