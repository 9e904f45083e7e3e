"""Choosing one reading for a column of text cells, or saying why the cells do not settle it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import polars as pl

from leastwise.data.files.cells import CURRENCY, DecimalMarks, Kind, evident_kind
from leastwise.data.files.dates import Dates, IsoDates
from leastwise.data.files.options import DATE_ORDERS, Options, spelled
from leastwise.data.files.parsed import Choice, Chunks, ParsedSource, TextTable
from leastwise.data.files.readings import (
    Empty,
    Floats,
    Formatted,
    Plain,
    Reading,
    Text,
    Truth,
    Values,
    WithStrays,
    present,
)
from leastwise.errors import LeastwiseError, listing

_EVIDENT: dict[Kind, Reading] = {
    "integers": Plain(decimals=True),
    "decimals": Floats(decimals=True),
    "dates": IsoDates("ymd"),
    "truth": Truth(),
    "words": Text(),
}
_SAMPLE = 1000
_TWO_NUMBERS = re.compile(r"\d\D+\d")
_DIGIT = re.compile(r"\d")
_DIGITS = r"[-+(\u2212]?\d[\d.,'\s]*?"
_SYMBOL = re.compile(rf"[-+(\u2212]?({CURRENCY})\s*{_DIGITS}\)?|{_DIGITS}\s*({CURRENCY}|%)\)?")
_MEASURE = re.compile(rf"{_DIGITS}\s([^\d\s.,]\S{{0,11}})")
# With few distinct values, "5 mg" and "10 mg" are more likely the arms of a trial than amounts.
_MOST_LEVELS_WITH_UNITS = 12


@dataclass
class _Evidence:
    """How each candidate fares on a column."""

    strays: dict[Values, int]
    examples: dict[Values, list[str]]
    disputed: str | None = None


class TextSource(ParsedSource):
    """Text files and worksheets."""

    def __init__(self, tables: Sequence[TextTable], options: Options, separator: str | None) -> None:
        super().__init__(tables, options)
        self._options = options
        self._separator = separator
        self._head_cells = heads = [table.head for table in tables]
        self._marks = DecimalMarks(
            options.decimal, separator, lambda: chain.from_iterable(cells for head in heads for cells in head.values())
        )

    def _heads(self, name: str) -> list[pl.Series]:
        return [pl.Series([cell or None for cell in head[name]], dtype=pl.String) for head in self._head_cells]

    def _guess(self, name: str) -> Reading | None:
        cells = [cell for head in self._head_cells for cell in head[name] if cell not in self._missing]
        if self._marks.plain_point and not self._options.dates and (kind := evident_kind(cells)):
            return _EVIDENT[kind]
        guess = super()._guess(name)
        if guess == Plain(decimals=True) and re.search(r"\d[.eE]|\.\d", " ".join(cells)):
            return Floats(decimals=True)
        return guess

    def _choose(self, name: str, chunks: Chunks) -> Choice:
        sample = _sample(chunks)
        if sample.is_empty():
            return Choice(Empty(), settled=False)
        pattern = self._options.dates or ""
        if "%" in pattern and Dates(pattern).convert(sample) is not None:
            return self._dates(name, chunks, [Dates(pattern)])
        if _fits(Plain(decimals=self._marks.plain_point, width=None), chunks):
            return self._plain(chunks, sample)
        if sample[0].lower() in ("true", "false") and _fits(Truth(), chunks):
            return Choice(Truth())
        if sum(map(bool, map(_DIGIT.search, sample.to_list()))) * 2 < len(sample):
            return Choice(Text())
        orders = [Dates(order) for order in DATE_ORDERS]
        if self._options.dates in DATE_ORDERS:
            orders = [Dates(self._options.dates, chosen=True)]
        # Trying to parse dates is slow, and each has at least two runs of digits.
        possible = self._options.dates != "text" and any(map(_TWO_NUMBERS.search, sample.to_list()))
        if possible and any(_mostly(dates, sample) for dates in (*orders, Dates("dmy"), Dates("mdy"))):
            return self._dates(name, chunks, orders)
        return self._numbers(name, chunks, sample)

    def _plain(self, chunks: Chunks, sample: pl.Series) -> Choice:
        cells = sample.to_list()
        padded = (len(cell) for cell in cells if cell[0] == "0" and len(cell) > 1 and cell.isdecimal())
        reading = Plain(self._marks.plain_point, width=next(padded, 1))
        if _fits(reading, chunks):
            too_long = max(map(len, cells)) >= 39 and all(map(str.isdecimal, cells))
            return Choice(Text(identifiers=True) if too_long else reading)
        if _zeros_tell_apart(chunks):
            return Choice(Text(identifiers=True))
        return Choice(Plain(self._marks.plain_point, width=None), settled=False)

    def _numbers(self, name: str, chunks: Chunks, sample: pl.Series) -> Choice:
        unit = _unit(sample)
        marks = self._options.decimal or ".,"
        if not any(_mostly(Formatted(mark, unit), sample) for mark in ".,"):
            return Choice(Text())
        evidence = _weigh([Formatted(mark, unit) for mark in marks], chunks)
        fewest = min(evidence.strays.values())
        best = [reading for reading, strays in evidence.strays.items() if strays == fewest]
        if fewest:
            self._refuse_other_mark(name, evidence.examples[best[0]], unit)
            # Numbers that are already plain keep their spelling.
            plain = self._marks.plain_point and sample.cast(pl.Float64, strict=False).count() * 2 > len(sample)
            return Choice(WithStrays(Plain(decimals=True) if plain else best[0]), settled=False)
        if len(best) == 1 or evidence.disputed is None:
            return Choice(best[0], settled=len(best) == 1)
        if "," not in evidence.disputed and self._marks.plain_point:
            return Choice(Formatted(".", unit), settled=False)
        # A list such as "1,2" in another column must not multiply 1.234 by a thousand.
        if len(self._marks.proven) == 1 and ("," in evidence.disputed or self._separator == ";"):
            return Choice(Formatted(next(iter(self._marks.proven)), unit))
        point, comma = (reading.parse(pl.Series([evidence.disputed])).item() for reading in best)
        raise LeastwiseError(
            f"In column {name!r}, {evidence.disputed!r} could be {point} or {comma}: nothing shows the decimal "
            f"mark. For {point} use {spelled('decimal', '.')}; for {comma} use {spelled('decimal', ',')}."
        )

    def _refuse_other_mark(self, name: str, strays: list[str], unit: str) -> None:
        """Cells with the other decimal mark would look like good numbers further on."""
        cells = pl.Series(strays)
        if not any(Formatted(mark, unit).parse(cells).count() for mark in ".,"):
            return
        if self._options.decimal:
            raise LeastwiseError(
                f"Column {name!r} holds {listing(strays)}, which cannot be read with the decimal mark "
                f"{self._options.decimal!r}. Correct those cells, or leave out `decimal`."
            )
        raise LeastwiseError(
            f"Column {name!r} mixes decimal points and decimal commas, as in {listing(strays)}. Correct those cells."
        )

    def _dates(self, name: str, chunks: Chunks, orders: list[Dates]) -> Choice:
        evidence = _weigh(orders, chunks)
        fewest = min(evidence.strays.values())
        best = [reading for reading in orders if evidence.strays[reading] == fewest]
        if fewest:
            raise LeastwiseError(
                f"Column {name!r} holds dates, but {listing(evidence.examples[best[0]])} cannot be read like the "
                f"others. Correct those cells, name them with {spelled('missing', evidence.examples[best[0]][0])}, "
                f"or keep the column as text with {spelled('dates', 'text')}."
            )
        if len(best) > 1 and evidence.disputed is not None:
            cell = pl.Series([evidence.disputed])
            ways = "; ".join(f"for {way.parse(cell).item()} use {spelled('dates', way.order)}" for way in best)
            raise LeastwiseError(f"In column {name!r}, the order of {evidence.disputed!r} is ambiguous: {ways}.")
        # An ISO date reads the same in any order, but says nothing about a later 03/04/2020.
        is_iso = _sample(chunks).str.contains(r"^\d{4}-").all()
        return Choice(
            IsoDates("ymd") if is_iso and _fits(IsoDates("ymd"), chunks) else best[0], is_iso or len(best) == 1
        )


def _sample(chunks: Chunks) -> pl.Series:
    """The first cells that are not missing."""
    sample = pl.Series(dtype=pl.String)
    for chunk in chunks():
        sample.append(present(chunk).drop_nulls().head(_SAMPLE - len(sample)))
        if len(sample) == _SAMPLE:
            break
    return sample


def _fits(reading: Reading, chunks: Chunks) -> bool:
    return all(reading.convert(chunk) is not None for chunk in chunks())


def _mostly(reading: Values, sample: pl.Series) -> bool:
    return reading.parse(sample).count() * 2 > len(sample)


def _weigh(candidates: Iterable[Values], chunks: Chunks) -> _Evidence:
    candidates = list(candidates)
    evidence = _Evidence(dict.fromkeys(candidates, 0), {reading: [] for reading in candidates})
    for chunk in chunks():
        cells = present(chunk).drop_nulls()
        whole = []
        for reading in candidates:
            values = reading.parse(cells)
            evidence.strays[reading] += values.null_count()
            strays = cells.filter(values.is_null()).unique(maintain_order=True).head(5)
            evidence.examples[reading] = list(dict.fromkeys([*evidence.examples[reading], *strays]))[:5]
            if not values.has_nulls():
                whole.append(values)
        for values in whole[1:]:
            if evidence.disputed is None and (differ := values != whole[0]).any():
                evidence.disputed = cells.filter(differ)[0]
    return evidence


def _unit(sample: pl.Series) -> str:
    """The currency, percent sign or unit that the numbers carry."""
    distinct = sample.unique(maintain_order=True).to_list()
    for cell in distinct:
        if found := _SYMBOL.fullmatch(cell):
            return found[1] or found[2]
    units = [found[1] for cell in distinct if (found := _MEASURE.fullmatch(cell))]
    if len(set(units)) == 1 and len(units) > max(_MOST_LEVELS_WITH_UNITS, len(distinct) / 2):
        return str(units[0])
    return ""


def _zeros_tell_apart(chunks: Chunks) -> bool:
    """Whether the cells are whole numbers of which two differ only in their leading zeros."""
    padded = []
    for cells in map(present, chunks()):
        if not cells.str.contains(r"^-?\d+$").all():
            return False
        padded.append(cells.filter(cells.str.contains(r"^0\d")).unique())
    bare = pl.concat(padded).unique().str.replace(r"^0+(\d)", "${1}")
    return bare.is_duplicated().any() or any(present(chunk).is_in(bare.implode()).any() for chunk in chunks())
