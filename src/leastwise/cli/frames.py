"""Frames as text, JSON and CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from leastwise.document.formatting import inert_cell, number, p_value, paragraph, text_table

_HEADINGS = {"std_error": "Std. error", "p_value": "p", "statistic": "t", "conf_low": "Low", "conf_high": "High"}
_HEADINGS |= {"term": "Term", "estimate": "Estimate"}


@dataclass(frozen=True, eq=False)
class Shown:
    """A frame with the two faces of every result. Its first `keys` columns name the rows."""

    frame: pl.DataFrame
    keys: int = 1
    heading: str = ""
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        columns = [_cells(column, at < self.keys) for at, column in enumerate(self.frame.get_columns())]
        header = [_HEADINGS.get(name, name) for name in self.frame.columns]
        table = text_table(header, list(zip(*columns, strict=True)), left=self.keys)
        return "\n\n".join(filter(None, [paragraph(self.heading), table, "\n".join(map(paragraph, self.notes))]))

    def to_dict(self) -> list[dict[str, Any]]:
        return self.frame.to_dicts()


def _cells(column: pl.Series, key: bool) -> list[str]:
    shown = str if key or not column.dtype.is_float() else p_value if column.name == "p_value" else number
    return ["." if value is None else shown(value) for value in column.to_list()]


def _inert(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        column = column.cast(pl.String)
        values = column.drop_nulls().unique().to_list()
        # A negative number is no formula.
        texts = (value for value in values if not re.fullmatch(r"[-+][\d.,]+([eE][-+]?\d+)?%?", value))
        column = column.replace({text: safe for text in texts if (safe := inert_cell(text)) != text})
    return column


def csv_pieces(batches: Iterable[pl.DataFrame]) -> Iterator[str]:
    for position, batch in enumerate(batches):
        if not position:
            header = io.StringIO()
            csv.writer(header, lineterminator="\n").writerow(map(inert_cell, batch.columns))
            yield header.getvalue()
        safe = pl.DataFrame(list(map(_inert, batch.get_columns())))
        # A lone empty cell would be an empty line, which readers skip.
        yield safe.write_csv(include_header=False, null_value="NA" if safe.width == 1 else "")


def json_pieces(batches: Iterable[pl.DataFrame]) -> Iterator[str]:
    """One array of records, a line each. Polars writes null for what is not finite."""
    opening = "["
    for batch in batches:
        if batch.height:
            yield opening + "\n" + batch.write_ndjson().rstrip("\n").replace("\n", ",\n")
            opening = ","
    yield "[]\n" if opening == "[" else "\n]\n"
