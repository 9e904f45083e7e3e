"""The choices that settle how a file is read."""

import codecs
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from leastwise.errors import LeastwiseError, suggestion

FORMATS = ("csv", "excel", "parquet", "arrow", "jsonl", "stata", "spss", "por", "sas", "xport")
DATE_ORDERS = ("dmy", "mdy", "ymd")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class Options:
    """The keywords of `read`, checked. None leaves the choice to the file's content."""

    format: str | None = None
    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    dates: str | None = None
    header: int | None = None
    footer: int | None = None
    missing: tuple[str, ...] = ()
    duplicates: str | None = None
    labels: str | None = None

    def __post_init__(self) -> None:
        _check_choice("format", self.format, FORMATS)
        _check_choice("decimal", self.decimal, (".", ","))
        _check_choice("duplicates", self.duplicates, ("number",))
        _check_choice("labels", self.labels, ("codes",))
        if not (isinstance(self.dates, str) and "%" in self.dates):
            _check_choice("dates", self.dates, (*DATE_ORDERS, "text"))
        for name, count in (("header", self.header), ("footer", self.footer)):
            if count is not None and not (isinstance(count, int) and 0 <= count <= 10_000):
                raise LeastwiseError(f"{name} must be a whole number from 0 to 10,000, not {count!r}.")
        if not isinstance(self.sheet, str | int | None):
            raise LeastwiseError(f"sheet must be a name or a position from 1, not {self.sheet!r}.")
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(str(self.separator), str(self.separator))
            if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\r\n\0':
                raise LeastwiseError(f"separator must be one mark, such as ';', or 'tab', not {self.separator!r}.")
            object.__setattr__(self, "separator", separator)
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except (LookupError, TypeError, ValueError):
                raise LeastwiseError(f"{self.encoding!r} is not an encoding. Try 'utf-8' or 'cp1252'.") from None

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items() if v not in (None, ())}


def missing_codes(missing: str | float | Iterable[str | float] | None) -> tuple[str, ...]:
    """One code or several, as text."""
    if missing is None:
        return ()
    codes = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    return tuple(str(code).strip() for code in codes)


def spelled(option: str, value: str | int) -> str:
    """An option as Python and the command line write it, for messages."""
    literal = f'"{value}"' if isinstance(value, str) else value
    return f"`lw.read(path, {option}={literal})` or `--{option} {shlex.quote(str(value))}`"


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise LeastwiseError(f"{name} cannot be {value!r}. {suggestion(str(value), choices)}")
