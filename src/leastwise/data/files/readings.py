"""The ways to read a column of text cells."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from leastwise.data.files.cells import ALWAYS_MISSING, BLANKS, MISSING_AMONG_VALUES, NO_BREAK_SPACES, are_tidy_words

# Up to here, a look in Python costs less than starting a polars query.
FEW_CELLS = 1000
_FULL_WIDTH = {chr(ord(mark) + 0xFEE0): mark for mark in "0123456789.,+-"}
_GROUPING = "[ '\u2019\u00a0\u202f\u2009]"


def _distinct(cells: pl.Series) -> set[str]:
    return set(cells.to_list()) - {None}


def trimmed(cells: pl.Series, codes: Collection[str]) -> pl.Series:
    """Cells without their padding, and null where they hold one of `codes`."""
    if len(cells) <= FEW_CELLS and all(cell == cell.strip(BLANKS) and cell not in codes for cell in _distinct(cells)):
        return cells
    cells = cells.str.strip_chars(BLANKS)
    coded = cells.is_in(list(codes))
    return pl.select(pl.when(~coded).then(cells)).to_series() if coded.any() else cells


def present(cells: pl.Series) -> pl.Series:
    """The cells of a column of numbers, dates or truth values, with missing codes as nulls."""
    return trimmed(cells, MISSING_AMONG_VALUES)


class Reading(ABC):
    """One convention for a whole column."""

    @abstractmethod
    def convert(self, cells: pl.Series) -> pl.Series | None:
        """The typed values, or None if a cell does not follow the convention."""


class Values(Reading):
    """A convention that a single cell follows or does not."""

    @abstractmethod
    def parse(self, cells: pl.Series) -> pl.Series:
        """The values of `present` cells, null where a cell does not follow the convention."""

    def convert(self, cells: pl.Series) -> pl.Series | None:
        cells = present(cells)
        values = self.parse(cells)
        return values if values.null_count() == cells.null_count() else None


@dataclass(frozen=True)
class Empty(Values):
    def parse(self, cells: pl.Series) -> pl.Series:
        return cells.clear(len(cells)).cast(pl.Float64)


@dataclass(frozen=True)
class Text(Reading):
    """Words, or with `identifiers`, digits that would lose their identity as numbers."""

    identifiers: bool = False

    def convert(self, cells: pl.Series) -> pl.Series:
        if self.identifiers:
            return present(cells).cast(pl.Categorical)
        few = cells if len(cells) <= FEW_CELLS else cells.unique()
        if len(few) <= FEW_CELLS and (words := _distinct(few)).isdisjoint(ALWAYS_MISSING) and are_tidy_words(words):
            return cells
        cells = trimmed(cells, ALWAYS_MISSING)
        if cells.str.len_bytes().sum() == cells.str.len_chars().sum():
            return cells
        # macOS stores an accent apart from its letter, and a no-break space prints like any other. Either would make
        # two categories of one.
        return cells.str.normalize("NFC").str.replace_all(f"[{NO_BREAK_SPACES}]", " ")


@dataclass(frozen=True)
class Truth(Values):
    def parse(self, cells: pl.Series) -> pl.Series:
        words = cells.str.to_lowercase()
        return pl.select(pl.when(words.is_in(["true", "false"])).then(words == "true")).to_series()


@dataclass(frozen=True)
class Plain(Values):
    """Numbers as programs write them.

    Whole numbers are padded with zeros to exactly `width` digits, which proves that no two spellings
    share a value. None waives that.
    """

    decimals: bool
    width: int | None = 1

    def parse(self, cells: pl.Series) -> pl.Series:
        return _cast(cells) if self.decimals else cells.cast(pl.Int128, strict=False)

    def convert(self, cells: pl.Series) -> pl.Series | None:
        if cells.dtype != pl.String:
            return cells
        values = cells.cast(pl.Int64, strict=False)
        if values.null_count() > cells.null_count():
            cells = present(cells)
            values = _cast(cells)
        if values.null_count() > cells.null_count() or (values.dtype.is_float() and not self.decimals):
            return None
        if self.width is None or (self.width == 1 and values.dtype.is_float()):
            return values
        if self.width == 1 and len(cells) <= FEW_CELLS:
            return None if any(cell[0] == "0" and len(cell) > 1 for cell in _distinct(cells)) else values
        cell, length = pl.first(), pl.first().str.len_bytes()
        misfit = (length < self.width) | ((length > self.width) & cell.str.starts_with("0"))
        return None if cells.to_frame("cell").select(misfit.any()).item() else values


class Floats(Plain):
    """Plain numbers with fractions, which the tokeniser can parse. Whole ones need their text, for leading zeros."""


@dataclass(frozen=True)
class Formatted(Values):
    """Numbers as people write them: with thousands marks, a currency or unit, or an accountant's minus."""

    decimal: str
    unit: str = ""

    def parse(self, cells: pl.Series) -> pl.Series:
        point, other = (r"\.", ",") if self.decimal == "." else (",", r"\.")
        cell = pl.col("cell").str.replace_many(_FULL_WIDTH)
        if self.unit:
            unit = re.escape(self.unit).replace("\\ ", " ")
            cell = cell.str.replace(rf"^([-+(\u2212]?)\s*{unit}\s*", "${1}").str.replace(rf"\s*{unit}(\)?)$", "${1}")
        cell = cell.str.replace(r"^\((.*)\)$|^(.*\d)-$|^[\u2212\u2013](.*)$", "-${1}${2}${3}")
        frame = cells.to_frame("cell").select(cell)
        cell = pl.col("cell")
        # The second alternative is the Indian grouping, 12,34,567.
        groups = rf"[1-9]\d{{0,2}}(({other}\d{{3}})+|({_GROUPING}\d{{3}})+)|[1-9]\d?({other}\d\d)+{other}\d{{3}}"
        number = rf"^[-+]?(\d*|{groups})({point}\d*)?([eE][-+]?\d+)?$"
        bare = cell.str.replace_all(f"{other}|{_GROUPING}", "").str.replace(",", ".", literal=True)
        unmistakable = cell.str.contains(r"(?i)^[-+]?(\d+\.\d+e[-+]?\d+|inf(inity)?)$")
        return _cast(frame.select(pl.when(unmistakable).then(cell).when(cell.str.contains(number)).then(bare))[:, 0])


@dataclass(frozen=True)
class WithStrays(Reading):
    """Numbers but for a few cells. It stays text, with the numbers spelled plainly so that the others stand out."""

    numbers: Values

    def convert(self, cells: pl.Series) -> pl.Series:
        cells = present(cells)
        if isinstance(self.numbers, Plain):
            return cells
        return self.numbers.parse(cells).cast(pl.String).fill_null(cells)


def _cast(cells: pl.Series) -> pl.Series:
    """Integers if every number is one, so that long identifiers stay exact."""
    floats = cells.cast(pl.Float64, strict=False)
    for dtype in (pl.Int64, pl.Int128):
        whole = cells.cast(dtype, strict=False)
        if whole.null_count() == floats.null_count():
            return whole
        if np.nanmax(np.abs(floats.to_numpy()), initial=0) < 2.0**63:
            break
    return floats
