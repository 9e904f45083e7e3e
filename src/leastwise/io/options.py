"""The choices that settle how data is read."""

import codecs
import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from leastwise.errors import LeastwiseError, suggestion
from leastwise.hints import Message

FORMATS = ("csv", "excel", "parquet", "arrow", "jsonl", "stata", "spss", "por", "sas", "xport", "sqlite", "duckdb")
DATE_ORDERS = ("dmy", "mdy", "ymd")
# These concern single cells, and so apply to a frame too. The others concern the layout of a file.
CELL_OPTIONS = ("decimal", "dates", "first_year", "missing", "literal", "spellings")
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
    literal: tuple[str, ...] = ()
    spellings: str | None = None
    first_year: int | None = None
    totals: str | None = None
    fill: tuple[str, ...] = ()
    table: str | None = None
    query: str | None = None

    def __post_init__(self) -> None:
        _check_choice("format", self.format, FORMATS)
        _check_choice("decimal", self.decimal, (".", ","))
        _check_choice("duplicates", self.duplicates, ("number",))
        _check_choice("labels", self.labels, ("codes",))
        _check_choice("spellings", self.spellings, ("merge",))
        _check_choice("totals", self.totals, ("drop", "keep"))
        if self.first_year is not None and not (isinstance(self.first_year, int) and 1000 <= self.first_year <= 3000):
            raise LeastwiseError(f"first_year must be a year such as 1930, not {self.first_year!r}.")
        if not (isinstance(self.dates, str) and "%" in self.dates):
            _check_choice("dates", self.dates, (*DATE_ORDERS, "text"))
        for name, count in (("header", self.header), ("footer", self.footer)):
            if count is not None and not (isinstance(count, int) and 0 <= count <= 10_000):
                raise LeastwiseError(f"{name} must be a whole number from 0 to 10,000, not {count!r}.")
        if not all(isinstance(text, str | None) for text in (self.table, self.query)) or (self.table and self.query):
            raise LeastwiseError("Give either the name of a table, or a query, as text.")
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


def texts(values: str | float | Iterable[str | float] | None) -> tuple[str, ...]:
    """One value or several, as text."""
    if values is None:
        return ()
    several = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return tuple(str(value).strip() for value in several)


def spelled(option: str, *values: str | int) -> str:
    """An option as Python and the command line write it, for messages."""
    literal = ", ".join(json.dumps(value, ensure_ascii=False) for value in values)
    flags = " ".join(f"--{option.replace('_', '-')} {shlex.quote(str(value))}" for value in values)
    python = f"`lw.read(data, {option}={literal if len(values) == 1 else f'[{literal}]'})`"
    return Message(f"{python} or `{flags}`", f"`{flags}`")


def chosen_sheet(name: str, sheets: list[str], sheet: str | int) -> str:
    """By its name, or by its position from 1."""
    if str(sheet) in sheets and (isinstance(sheet, str) or sheet > len(sheets)):
        return str(sheet)
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(sheets):
        return sheets[int(sheet) - 1]
    raise LeastwiseError(f"{name!r} has no sheet {sheet!r}. {suggestion(str(sheet), sheets)}")


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise LeastwiseError(f"{name} cannot be {value!r}. {suggestion(str(value), choices)}")
