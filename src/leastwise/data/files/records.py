"""Checking that every line of delimited text is one whole record.

Polars fills a short line with nulls and, when it reads only some columns, overlooks a long one. Both would be
silent misreads, so fields are counted here, on bit masks, which costs far less than parsing them.
"""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.data.files.options import spelled
from leastwise.errors import LeastwiseError

Bits = NDArray[np.uint64]

_ONE, _LAST = np.uint64(1), np.uint64(63)
_CACHED_BYTES = 2**18
_QUOTED_NA = re.compile(rb'"NA"(?!")')
_END = "\ufdd0"


class BadLine(Exception):
    """A fault at a line, counted from the start of a block."""

    def __init__(self, line: int, fault: str) -> None:
        self.line = line
        self.fault = fault


class Records(NamedTuple):
    """Strict CSV without empty rows, the unfinished record after it, and the number of lines used."""

    data: bytes
    rest: bytes
    lines: int


class Dialect(NamedTuple):
    """Records have `width` fields. Only the first `needed` matter: the others are empty or left off.

    With `bare_na`, strings are quoted as R does it, so NA without quotes is missing.
    """

    separator: str
    width: int
    needed: int
    bare_na: bool = False

    def records(self, block: bytes) -> Records:
        """The whole records at the start of `block`, which ends in a line feed."""
        # Polars reads NA and "NA" alike, so the quoted one is padded, which trimming undoes.
        marked = _QUOTED_NA.sub(b'"NA "', block) if self.bare_na else block
        return self.already_strict(marked) or self._rewritten(marked)

    def separators_in(self, block: bytes) -> int:
        """As `bytes.count`, but several times faster, and other threads run meanwhile."""
        text, mark, step = np.frombuffer(block, np.uint8), ord(self.separator), _CACHED_BYTES
        return sum(int(np.count_nonzero(text[i : i + step] == mark)) for i in range(0, len(text), step))

    def already_strict(self, block: bytes) -> Records | None:
        """The records, if nothing but empty rows needs to change."""
        if self.separator == " ":
            return None
        text = np.frombuffer(block, np.uint8)
        separators, feeds = _mask(text, self.separator), _mask(text, "\n")
        lines = int(np.bitwise_count(feeds).sum())
        if b'"' in block:
            quotes = _mask(text, '"')
            quoted = _between(quotes)
            edges = separators | feeds | quotes
            after_edge, before_edge = _shifted_up(edges), _shifted_down(edges | _mask(text, "\r"))
            after_edge[0] |= _ONE
            if (quotes & quoted & ~after_edge).any() or (quotes & ~quoted & ~before_edge).any():
                return None
            separators, feeds = separators & ~quoted, feeds & ~quoted
        ends = _positions(feeds)
        if not len(ends):
            return None
        size = int(ends[-1]) + 1
        starts = np.concatenate(([0], ends[:-1] + 1))
        counts = np.diff(_count_before(separators, ends), prepend=0)
        doubtful = counts != self.width - 1
        if self.width > 1:
            last = ends - 1 - (text[ends - 1] == ord("\r"))
            doubtful |= last - starts < self.width - 1
            if self.needed < self.width:
                doubtful |= text[last] != ord(self.separator)
        kept, position = [], 0
        for start, end, count in zip(*(a[doubtful].tolist() for a in (starts, ends, counts)), strict=True):
            if not block[start:end].strip(b" \t\r" + self.separator.encode()):
                kept.append(block[position:start])
                position = end + 1
            elif count != self.width - 1 or self.needed < self.width:
                return None
        data = b"".join([*kept, block[position:size]]) if kept else block[:size]
        return Records(data, block[size:], lines - block.count(b"\n", size))

    def _rewritten(self, block: bytes) -> Records:
        """The lenient way, for padding around quotes, inch marks, uneven ends of lines, and to find faults."""
        lines = io.StringIO(block.decode(), newline="").readlines()
        output = io.StringIO()
        writer = csv.writer(output, delimiter=self.separator, lineterminator="\r\n")
        done = 0
        for row, end in split_rows(lines, self.separator):
            if end - done > 1:
                self._check_quotes(lines[done:end], done)
            if self.width == 1 or any(map(str.strip, row)):
                if max(len(row), 1) < self.needed or any(map(str.strip, row[self.needed :])):
                    raise BadLine(done, self._ragged(row, lines[done]))
                writer.writerow(row[: self.width] + [""] * (self.width - len(row)))
            done = end
        return Records(output.getvalue().encode(), "".join(lines[done:]).encode(), done)

    def _check_quotes(self, lines: list[str], first: int) -> None:
        """A stray quote swallows the lines up to the next one, which then seldom ends a field."""
        try:
            list(csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True))
        except csv.Error:
            raise BadLine(first, UNCLOSED) from None

    def _ragged(self, row: list[str], line: str) -> str:
        found = (
            f"has {len(row)} field{'s' * (len(row) != 1)} where the header has {self.needed}: {line.strip()[:80]!r}."
        )
        if len(row) > self.needed:
            return f"{found} Put quotes around values that hold {self.separator!r}, or correct the line."
        return (
            f"{found} Correct it, or if the file is cut off or ends in notes, drop lines with {spelled('footer', 1)}."
        )


UNCLOSED = "opens a quote that is not closed. Correct it, or export the file again if it is cut off."


def split_rows(lines: list[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each whole record, with the number of lines read so far. One that ends inside quotes is left out."""
    if separator == " ":
        lines = [line.strip(" \r\n") + "\n" for line in lines]
    reader = csv.reader([*lines, _END], delimiter=separator, skipinitialspace=True)
    done = 0
    try:
        for row in reader:
            if reader.line_num <= len(lines):
                done = reader.line_num
                yield row, done
    except csv.Error:
        raise BadLine(done, "has a field of over 128 kB, or a quote that is not closed. Correct the line.") from None


def bad_line_error(name: str, line: int, fault: str) -> LeastwiseError:
    return LeastwiseError(f"Line {line:,} of {name!r} {fault}")


def _mask(text: NDArray[np.uint8], character: str) -> Bits:
    """One bit per byte, set where it is `character`."""
    bits = np.zeros(len(text) // 64 + 1, "<u8")
    for start in range(0, len(text), _CACHED_BYTES):
        packed = np.packbits(text[start : start + _CACHED_BYTES] == ord(character), bitorder="little")
        bits.view(np.uint8)[start // 8 : start // 8 + len(packed)] = packed
    return bits


def _between(quotes: Bits) -> Bits:
    """Set from each opening quote up to its closing one: the running parity of the bits."""
    parity = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        parity ^= parity << np.uint64(shift)
    parity[1:] ^= -np.bitwise_xor.accumulate(parity[:-1] >> _LAST)
    return parity


def _shifted_up(bits: Bits) -> Bits:
    shifted = bits << _ONE
    shifted[1:] |= bits[:-1] >> _LAST
    return shifted


def _shifted_down(bits: Bits) -> Bits:
    shifted = bits >> _ONE
    shifted[:-1] |= bits[1:] << _LAST
    return shifted


def _positions(bits: Bits) -> NDArray[np.intp]:
    data, step = bits.view(np.uint8), _CACHED_BYTES // 8
    unpacked = (np.unpackbits(data[i : i + step], bitorder="little").view(bool) for i in range(0, len(data), step))
    return np.concatenate([np.flatnonzero(flags) + i * _CACHED_BYTES for i, flags in enumerate(unpacked)])


def _count_before(bits: Bits, positions: NDArray[np.intp]) -> NDArray[np.int64]:
    words = positions >> 6
    through_word = np.cumsum(np.bitwise_count(bits), dtype=np.int64)[words]
    before: NDArray[np.int64] = through_word - np.bitwise_count(bits[words] >> (positions & 63).astype(np.uint64))
    return before
