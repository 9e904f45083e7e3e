"""Checking that every line of delimited text is one whole record.

Polars fills a short line with nulls and, when it reads only some columns, overlooks a long one. Both would be
silent misreads, so fields are counted here, on bit masks, which costs far less than parsing them.
"""

import csv
import io
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.errors import LeastwiseError, counted
from leastwise.io.files.layout import MOST_COLUMNS

Bits = NDArray[np.uint64]

_ONE, _LAST = np.uint64(1), np.uint64(63)
_CACHED_BYTES = 2**18
_QUOTED_NA = re.compile(rb'"NA"(?!")')


class BadLine(Exception):
    """A fault at a line, counted from the start of a block."""

    def __init__(self, line: int, fault: str) -> None:
        self.line = line
        self.fault = fault


class Records(NamedTuple):
    """Strict CSV without empty rows, the unfinished record after it, and the number of lines used.

    `empty` has, for each line of nothing but separators, the number of rows before it.
    """

    data: bytes
    rest: bytes
    lines: int
    empty: Sequence[int] | NDArray[np.intp] = ()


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
        if self.width > 1 and block.isspace() and self.separator.encode() not in block:
            return Records(b"", b"", block.count(b"\n"))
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
        rest, lines = block[size:], lines - block.count(b"\n", size)
        if not doubtful.any():
            return Records(block[:size], rest, lines)
        padding = reduce(np.bitwise_or, (_mask(text, mark) for mark in f" \t\r\n{self.separator}"))
        blank = doubtful & (np.diff(_count_before(~padding, ends), prepend=0) == 0)
        if (doubtful & ~blank & ((counts != self.width - 1) | (self.needed < self.width))).any():
            return None
        empty = np.cumsum(~blank)[blank & (counts > 0)]
        return Records(text[:size][np.repeat(~blank, ends + 1 - starts)].tobytes(), rest, lines, empty)

    def _rewritten(self, block: bytes) -> Records:
        """The lenient way, for padding around quotes, inch marks, uneven ends of lines, and to find faults."""
        lines = io.StringIO(block.decode(), newline="").readlines()
        output = io.StringIO()
        writer = csv.writer(output, delimiter=self.separator, lineterminator="\r\n")
        done, rows, empty = 0, 0, []
        for row, end in split_rows(lines, self.separator):
            if self.width == 1 or any(map(str.strip, row)):
                if max(len(row), 1) < self.needed or any(map(str.strip, row[self.needed :])):
                    raise BadLine(done, self._ragged(row, lines[done]))
                writer.writerow(row[: self.width] + [""] * (self.width - len(row)))
                rows += 1
            elif len(row) > 1:
                empty.append(rows)
            done = end
        return Records(output.getvalue().encode(), "".join(lines[done:]).encode(), done, empty)

    def _ragged(self, row: list[str], line: str) -> str:
        found = f"has {counted(len(row), 'field')} where the header has {self.needed}: {line.strip()[:80]!r}."
        quoting = f"Put quotes around values that hold {self.separator!r}, or correct the line."
        return f"{found} {quoting if len(row) > self.needed else 'Correct the line.'}"


UNCLOSED = "opens a quote that is not closed. Correct it, or export the file again if it is cut off."
TOO_WIDE = f"has over {MOST_COLUMNS:,} fields, more than a table may. Check the file, or export fewer columns."


@cache
def _patterns(separator: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """For a record, and for a field with the mark before it. A quote counts only at the start of a field."""
    mark = re.escape(separator)
    plain = rf"[^{mark}\r\n]*+"
    field = rf' *+(?:"((?:[^"]++|"")*+)"({plain})|(?!")({plain}))'
    return re.compile(rf"(?:{field}{mark})*+{field}(?:\r\n?|\n|\Z)"), re.compile(mark + field)


def split_rows(lines: list[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each whole record, with the number of lines read so far. One that ends inside quotes is left out.

    The csv module refuses a field of over 128 kB, unless that limit is changed for the whole process.
    """
    if separator == " ":
        lines = [line.strip(" \r\n") + "\n" for line in lines]
    (record, field), text, ends = _patterns(separator), "".join(lines), [0, *accumulate(map(len, lines))]
    done = 0
    while done < len(lines):
        line = lines[done]
        if is_too_wide(line, separator):
            raise BadLine(done, TOO_WIDE)
        if '"' not in line:
            done += 1
            cells = line.rstrip("\r\n").split(separator)
            yield list(filter(None, cells)) if separator == " " or cells == [""] else cells, done
            continue
        if not (found := record.match(text, ends[done])):
            return
        fields = field.findall(separator + found[0])
        # A stray quote swallows the lines up to the next one, which then seldom ends a field.
        if found.end() > ends[done + 1] and any(after.strip() for _, after, _ in fields):
            raise BadLine(done, UNCLOSED)
        done = bisect_left(ends, found.end(), done)
        yield [quoted.replace('""', '"') + after + plain for quoted, after, plain in fields], done


def is_too_wide(line: str, separator: str) -> bool:
    many = len(line) > MOST_COLUMNS and line.count(separator) >= MOST_COLUMNS
    return many and re.sub(r'(?:"[^"]*+")++', "", line).count(separator) >= MOST_COLUMNS


def bad_line_error(name: str, line: int, fault: str) -> LeastwiseError:
    return LeastwiseError(f"Line {line:,} of {name!r} " + fault)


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
