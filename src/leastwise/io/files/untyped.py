"""Text files and worksheets, whose cells have no type until the rule in `data.text` gives them one."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from leastwise.errors import LeastwiseError, matching, suggestion
from leastwise.io.files.converters import AsStored, Converter, Floats, Integers, IsoDays, Values
from leastwise.io.files.layout import labels_only_first_rows
from leastwise.io.files.parsed import ParsedReader, TextTable
from leastwise.io.options import Options, spelled
from leastwise.io.text.cells import tidy
from leastwise.io.text.choice import choose
from leastwise.io.text.dates import Dates
from leastwise.io.text.evidence import Conventions, Evidence
from leastwise.io.text.numbers import Formatted, Plain, Truth, proven_marks

MOST_ATTEMPTS = 3


class UntypedReader(ParsedReader):
    """Converts a column where some of its cells settle how all are read. Any other stays text, to be judged whole.

    `literal` has the cells that the format itself marks as words.
    """

    def __init__(
        self, tables: Sequence[TextTable], options: Options, separator: str | None = None, literal: tuple[str, ...] = ()
    ) -> None:
        super().__init__(tables, options)
        self._options = replace(options, fill=tuple(map(self._own_name, options.fill)))
        self._heads = [table.head for table in tables]
        proven = proven_marks(cells for head in self._heads for cells in head.values())
        self._conventions = Conventions(replace(options, literal=options.literal + literal), False, separator, proven)

    def _own_name(self, name: str) -> str:
        if (own := matching(name, self.columns)) is None:
            raise LeastwiseError(f"fill names {name!r}, which is not a column. {suggestion(name, self.columns)}")
        return own

    def conventions(self, name: str) -> Conventions:
        return self._conventions

    def _converter(self, name: str, verbatim: bool, refuting: list[pl.Series]) -> Converter:
        if len(refuting) >= MOST_ATTEMPTS:
            return AsStored()
        cells = [cell for head in self._heads for cell in head[name]]
        cells += [cell for series in refuting for cell in series.drop_nulls().unique().to_list()]
        cells = [cell for cell in dict.fromkeys(tidy(cells)) if cell not in self._options.missing]
        evidence = Evidence(cells, self._conventions)
        if not evidence.cells:
            return AsStored() if verbatim or self._options.dates else Integers(self._conventions.plain_point)
        reading, numeric, settled, _ = choose(name, evidence, self._conventions)
        if not (numeric and settled):
            return AsStored()
        if isinstance(reading, Plain):
            return _plain(reading, evidence, verbatim, bool(refuting))
        if verbatim:
            is_iso = reading == Dates("iso") and not refuting and max(map(len, evidence.cells)) == 10
            return IsoDays() if is_iso else AsStored()
        return (
            Values(reading, "offset" in evidence.traits)
            if isinstance(reading, Formatted | Dates | Truth)
            else AsStored()
        )

    def _check(self, names: list[str]) -> None:
        super()._check(names)
        for name in names if "" not in self._options.missing else ():
            if name in self.columns[:3] and name not in self._options.fill:
                for head in self._heads:
                    if labels_only_first_rows(head[name], is_first=name == self.columns[0]):
                        raise LeastwiseError(
                            f"Column {name!r} is empty in the rows below each value, as merged cells leave "
                            "it. To repeat each value downwards, use "
                            + spelled("fill", name)
                            + "; if those cells are missing, use "
                            + spelled("missing", "")
                            + "."
                        )


def _plain(reading: Plain, evidence: Evidence, verbatim: bool, refuted: bool) -> Converter:
    if not evidence.traits.isdisjoint(("fraction", "point zero")):
        has_identifiers = any(len(cell) >= 16 and cell.isdecimal() for cell in evidence.cells)
        return AsStored() if verbatim or has_identifiers else Floats(decimals=True)
    is_short = max(map(len, evidence.cells)) < 16
    return AsStored() if refuted else Integers(decimals=reading.decimals and is_short and not verbatim)
