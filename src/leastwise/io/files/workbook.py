"""What fastexcel does not tell about an .xlsx or .ods workbook: how far a sheet reaches, and which cells are merged.

It lays out the whole rectangle around a sheet's cells, and ends the process if that does not fit in memory.
"""

import html
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple
from xml.etree import ElementTree

from leastwise.errors import LeastwiseError
from leastwise.io.files.location import check_expansion, reading

# The rectangle may have this many cells, or one for every few bytes of the sheet if that is more.
MOST_CELLS, BYTES_PER_CELL = 5_000_000, 2
_TRUSTED_BYTES = 8 * 2**20

# A cell with a value, which may follow a formula. One with only a style takes no room.
_FILLED_CELL = re.compile(
    rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Za-z]+)(\d+)["'][^>]*+(?<!/)>\s*+"""
    rb"(?:<(?:\w+:)?f[^>]*+>(?:[^<]*+</(?:\w+:)?f>)?\s*+)?<(?:\w+:)?(?:is|v[^>]*+(?<!/)>[^<])"
)
_DIMENSION = re.compile(rb'dimension ref="([A-Z]+)\d+:([A-Z]+)(\d+)"')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_TAG = re.compile(rb"<(?:table:)?(table|table-row|table-cell|covered-table-cell|/table:table)(?=[\s/>])([^>]*)>")
_REPEATED = re.compile(rb'number-(?:rows|columns)-repeated="(\d+)"')
_SPANNED = re.compile(rb'number-rows-spanned="(\d+)"')


class Merged(NamedTuple):
    """Counted from zero: the column among those of the rectangle, and the rows of the sheet."""

    column: int
    first: int
    last: int


class _Sheet(NamedTuple):
    """`far` names the corner of the rectangle if that has too many cells."""

    merged: list[Merged]
    far: str | None = None


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters.upper()))) - 1


class Package:
    """Knows nothing about a workbook of another kind, beyond its size once unpacked."""

    def __init__(self, name: str, content: bytes) -> None:
        self._name, self._sheets = name, dict[str, _Sheet]()
        with reading(name, zipfile.BadZipFile):
            self._archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
        if self._archive:
            check_expansion(name, len(content), sum(member.file_size for member in self._archive.infolist()))
            if "content.xml" in self._archive.namelist():
                # All the sheets of such a file are laid out as it is opened.
                with reading(name, zipfile.BadZipFile):
                    self._sheets = dict(self._open_document())
                for sheet in self._sheets:
                    self.merged_cells(sheet)

    def is_too_large(self, sheet: str) -> bool:
        return self._sheet(sheet).far is not None

    def merged_cells(self, sheet: str) -> list[Merged]:
        """An error if the sheet is too large to load."""
        merged, far = self._sheet(sheet)
        if far:
            raise LeastwiseError(
                f"The sheet {sheet!r} of {self._name!r} reaches to {far}, and is nearly all empty or repeated. "
                "Delete the stray cells beyond the table, or copy the table to a new sheet."
            )
        return merged

    @cached_property
    def _members(self) -> dict[str, str]:
        """The XML file of each sheet."""
        archive = self._archive
        if archive is None or "xl/workbook.xml" not in archive.namelist():
            return {}
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{part}")) for part in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        targets = {link.get("Id"): posixpath.join("xl", link.get("Target", "")).lstrip("/") for link in links}
        sheets = book.iterfind(".//{*}sheet")
        return {
            one.get("name", ""): targets[link] for one in sheets for key, link in one.items() if key.endswith("}id")
        }

    def _sheet(self, sheet: str) -> _Sheet:
        with reading(self._name, zipfile.BadZipFile, ElementTree.ParseError, KeyError):
            if sheet not in self._sheets:
                self._sheets[sheet] = self._scan(self._members[sheet]) if sheet in self._members else _Sheet([])
        return self._sheets[sheet]

    def _scan(self, member: str, *, in_full: bool = False) -> _Sheet:
        assert self._archive is not None
        size = self._archive.getinfo(member).file_size
        most, ranges = max(MOST_CELLS, size // BYTES_PER_CELL), []
        letters, height, trusted = set[bytes](), 0, False
        for number, piece in enumerate(self._pieces(member)):
            # Visiting every cell of a large sheet would be slow, and the programs that write one state its size.
            if not (number or in_full) and size > _TRUSTED_BYTES and (stated := _DIMENSION.search(piece)):
                trusted = _column_number(stated[2]) * int(stated[3]) <= most
            if (not trusted or not number) and (cells := _FILLED_CELL.findall(piece)):
                letters.update(column for column, _ in cells)
                height = max(height, *(int(row) for _, row in cells))
            ranges += _MERGED.findall(piece) if b"mergeCell" in piece else []
        if trusted and any(first != last for _, first, last in ranges):
            return self._scan(member, in_full=True)
        left, right = (pick(letters, key=_column_number, default=b"A") for pick in (min, max))
        if (_column_number(right) + 1 - _column_number(left)) * height > most:
            return _Sheet([], f"column {right.decode()} and row {height:,}")
        offset = _column_number(left)
        return _Sheet(
            [Merged(_column_number(column) - offset, int(a) - 1, int(b) - 1) for column, a, b in ranges if a != b]
        )

    def _open_document(self) -> Iterator[tuple[str, _Sheet]]:
        """Rows and cells there have no address, but may be repeated any number of times."""
        assert self._archive is not None
        most = max(MOST_CELLS, self._archive.getinfo("content.xml").file_size // BYTES_PER_CELL)
        name, row, rows, column, left, right, height, spans = "", 0, 0, 0, 2**30, 0, 0, list[Merged]()
        for tag, attributes in (found for piece in self._pieces("content.xml") for found in _TAG.findall(piece)):
            count = int(repeated[1]) if b"-repeated" in attributes and (repeated := _REPEATED.search(attributes)) else 1
            if tag == b"table":
                name = html.unescape(re.findall(rb'table:name="([^"]*)"|$', attributes)[0].decode(errors="replace"))
                row, rows, left, right, height, spans = 0, 0, 2**30, 0, 0, []
            elif tag == b"table-row":
                row, rows, column = row + rows, count, 0
            elif tag == b"/table:table":
                far = f"column {right:,} and row {height:,}" if (right - left) * height > most else None
                yield name, _Sheet([Merged(at - left, first, last) for at, first, last in spans], far)
            else:
                if b"value-type" in attributes:
                    left, right, height = min(left, column), max(right, column + count), row + rows
                    spans += [Merged(column, row, row + int(span) - 1) for span in _SPANNED.findall(attributes)]
                column += count

    def _pieces(self, member: str) -> Iterator[bytes]:
        """Cut after a row."""
        assert self._archive is not None
        rest = b""
        with self._archive.open(member) as stream:
            while piece := stream.read(2**20):
                whole, end, rest = (rest + piece).rpartition(b"row>" if len(rest) < 2**22 else b">")
                yield whole + end
        yield rest
