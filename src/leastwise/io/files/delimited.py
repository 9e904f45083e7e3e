"""CSV and its kin."""

import copy
import io
import math
import re
from collections import deque
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile

import polars as pl

from leastwise.io.files.decoding import HEAD_BYTES, MOST_LINE_BYTES, blocks, decoded
from leastwise.io.files.heading import Heading
from leastwise.io.files.layout import count_notes
from leastwise.io.files.location import File
from leastwise.io.files.parsed import RawCells, TextTable, without_rows
from leastwise.io.files.records import UNCLOSED, BadLine, Records, bad_line_error, split_rows
from leastwise.io.files.totals import mentions_total, rows_to_drop
from leastwise.io.options import Options, spelled
from leastwise.io.text.cells import MISSING_AMONG_VALUES

BLOCK_BYTES = 8 * 2**20
SECTION_BYTES = 64 * 2**20
# Totals are looked for in this much of each end of a file. A table that has some has one there.
TOTALS_BYTES = 2**17
MOST_NOTES = 50
MOST_LINES_IN_RECORD = 200_000

_Block = tuple[bytes, float, bool]

_LINE_END = re.compile(rb"\r\n?|\n")
# Polars takes data that starts with these for a compressed stream, or drops them as a byte-order mark or empty lines.
_MISTAKEN_STARTS = (b"x\x01", b"x^", b"\xef\xbb\xbf", b"\n", b"\r")


class _BlockParser:
    """Strict CSV to the chosen columns: text, or Float64 for those of `floats` if their cells allow it."""

    def __init__(self, heading: Heading, columns: list[str], floats: Collection[str]) -> None:
        self._dialect = heading.dialect
        self._names = {i: name for i, name in heading.names.items() if name in columns}
        # Each code to look for slows the parse, so a column starts with the one that its head has.
        self._gaps = {
            str(i): max(MISSING_AMONG_VALUES.intersection(heading.head[name]), default="")
            for i, name in self._names.items()
            if name in floats
        }

    def parse_if_whole(self, block: bytes) -> pl.DataFrame | None:
        """The block's cells, if it is strict CSV in UTF-8 that stands alone."""
        dialect, frame = self._dialect, None
        if not block or dialect.separator == " " or (dialect.bare_na and b'"NA"' in block):
            return None
        with suppress(pl.exceptions.PolarsError):
            if (
                dialect.width > 1
                and dialect.width - 1 in self._names
                and b'"' not in block
                and not _has_long_line(block)
            ):
                frame = self.parse(block)
                # No line is short if each has a last field. Polars refuses a long one only if it reads every column.
                if not frame.to_series(-1).has_nulls() and (
                    frame.width == dialect.width or dialect.separators_in(block) == frame.height * (dialect.width - 1)
                ):
                    return frame
            strict = dialect.already_strict(block)
            if strict is not None and len(strict.data) == len(block):
                frame = self.parse(block) if frame is None else frame
                return frame if frame.height == strict.lines else None
        return None

    def parse(self, data: bytes) -> pl.DataFrame:
        if self._gaps:
            with suppress(pl.exceptions.ComputeError):
                return self._read(data, self._gaps)
            if b"NA" in data and not all(self._gaps.values()):
                with suppress(pl.exceptions.ComputeError):
                    return self._read(data, {key: code or "NA" for key, code in self._gaps.items()})
        return self._read(data, {})

    def _read(self, data: bytes, floats: dict[str, str]) -> pl.DataFrame:
        """`floats` has the missing code of each column to parse as numbers."""
        dialect, guarded = self._dialect, data.startswith(_MISTAKEN_STARTS)
        frame = pl.read_csv(
            b"guard\n" + data if guarded else data,
            skip_lines=int(guarded),
            has_header=False,
            separator=dialect.separator,
            schema={key: pl.Float64 if key in floats else pl.String for key in map(str, range(dialect.width))},
            columns=list(self._names) if len(self._names) < dialect.width else None,
            null_values=["NA"] if dialect.bare_na else {key: code for key, code in floats.items() if code} or None,
        )
        # The tokeniser takes NaN for a number, unless that is the missing code that it was given.
        if any(math.isnan(frame[key].sum()) for key in floats):
            frame = frame.fill_nan(None)
        frame.columns = list(self._names.values())
        return frame


def _has_long_line(block: bytes) -> bool:
    """Polars would take gigabytes to find that such a line has too many fields."""
    return any(block.find(b"\n", start, start + 2**19) < 0 for start in range(0, len(block), 2**19))


def _in_pieces(block: _Block) -> Iterator[_Block]:
    """Checking a line takes far more memory than a nearly empty one holds, so a block of those is cut up."""
    data, fraction, is_last = block
    start, is_dense = 0, 4 * data[::997].count(b"\n") > len(data) // 997
    while is_dense and 0 < (end := data.find(b"\n", start + 2**19) + 1) < len(data):
        yield data[start:end], fraction, False
        start = end
    yield data[start:], fraction, is_last


class Delimited(TextTable):
    def __init__(self, file: File, options: Options) -> None:
        heading = Heading(file, options)
        self.file, self.head, self.columns = heading.file, heading.head, list(heading.names.values())
        self._heading = heading
        self.dialect = heading.dialect
        self._encoding = heading.encoding
        self._skipped_lines = heading.skipped_lines
        self._options = options
        self._span: range | None = None
        self._notes = 0

    def row_estimate(self) -> int | None:
        return self._heading.row_estimate()

    def sections(self) -> list["Delimited"]:
        narrow = "\n".encode(self._encoding or "utf-8") in (b"\n", b"\xef\xbb\xbf\n")
        count = self.file.size // SECTION_BYTES
        if count < 2 or self.file.compression or not (narrow and self._heading.one_line_records):
            return [self]
        with self.file.open() as (stream, _):
            if b"\n" not in stream.read(2**20):
                return [self]
        sections = [copy.copy(self) for _ in range(count)]
        for i, section in enumerate(sections):
            section._span = range(i * self.file.size // count, (i + 1) * self.file.size // count)
            section._skipped_lines = 0 if i else self._skipped_lines
        return sections

    def chunks(self, columns: list[str], floats: Collection[str]) -> Iterator[RawCells]:
        parser = _BlockParser(self._heading, columns, floats)
        line, rest, block, is_first, is_last = self._skipped_lines, b"", b"", True, False
        try:
            for (block, fraction, is_last), frame in self._parsed_ahead(parser):
                if frame is not None and not rest:
                    records = Records(block, b"", frame.height)
                else:
                    block = rest + (block if block.isascii() else decoded(block, self.file).encode())
                    records = self.dialect.records(block) if block else Records(b"", b"", 0)
                    frame = parser.parse(records.data) if records.data else None
                line, rest = line + records.lines, records.rest
                if len(rest) > MOST_LINE_BYTES or rest.count(b"\n") > MOST_LINES_IN_RECORD:
                    break
                frame = pl.DataFrame(schema=dict.fromkeys(columns, pl.String)) if frame is None else frame
                if frame.height or len(records.empty):
                    totals = self._totals(records.data, is_first, is_last)
                    yield without_rows(RawCells(frame, fraction, records.empty), totals)
                is_first = False
            if rest:
                hint = " A file with line breaks inside values must be Parquet to be split among workers."
                block, is_last = b"", False
                raise BadLine(0, UNCLOSED + hint * bool(self._span))
        except BadLine as bad:
            fault = bad.fault + (self._footer_advice(block.splitlines(), bad.line) if is_last else "")
            raise bad_line_error(self.file.name, self._lines_before() + line + bad.line + 1, fault) from None

    def _footer_advice(self, lines: list[bytes], bad: int) -> str:
        """For a bad line that is one of the last, or comes after an empty one."""
        count = sum(map(self._has_cells, lines[bad:]))
        if count > 10_000 or (count > 20 and self._has_cells(lines[bad - 1])):
            return ""
        count += self._options.footer or self._notes
        return " If the table ends above it, leave out the rest with " + spelled("footer", count) + "."

    def _has_cells(self, line: bytes) -> bool:
        return bool(line.strip(b" \t\r\n" + self.dialect.separator.encode()))

    def _parsed_ahead(self, parser: _BlockParser) -> Iterator[tuple[_Block, pl.DataFrame | None]]:
        """Each block with its `parse_if_whole`, two at a time, so that no core waits for reading or counting."""
        if self.file.size < BLOCK_BYTES // 4 and not self.file.compression:
            yield from ((block, parser.parse_if_whole(block[0])) for block in self._body())
            return
        pending: deque[tuple[_Block, Future[pl.DataFrame | None]]] = deque()
        with ThreadPoolExecutor(2) as pool:
            for block in self._body():
                pending.append((block, pool.submit(parser.parse_if_whole, block[0])))
                if len(pending) > 2:
                    first, frame = pending.popleft()
                    yield first, frame.result()
            yield from ((block, frame.result()) for block, frame in pending)

    def _body(self) -> Iterator[_Block]:
        """The lines between header and footer, in blocks, each with the fraction done and whether it is the last."""
        skip, held, done = self._skipped_lines, b"", 0.0
        for block, fraction in blocks(self.file, self._encoding, BLOCK_BYTES, self._span):
            position = 0
            while skip and (end := _LINE_END.search(block, position)):
                skip, position = skip - 1, end.end()
            block = block[position:]
            # The footer must lie in one block, so a short block joins the one before.
            if held and len(block) > BLOCK_BYTES // 4:
                yield from _in_pieces((held, done, False))
                held = b""
            held, done = held + block if held else block, fraction
        is_last = self._span is None or self._span.stop == self.file.size
        yield from _in_pieces((self._without_footer(held) if is_last else held, 1.0, is_last))

    def _without_footer(self, block: bytes) -> bytes:
        remaining = self._options.footer
        if remaining is None:
            return self._without_notes(block)
        end = len(block)
        while end:
            start = block.rfind(b"\n", 0, end - 1) + 1
            if self._has_cells(block[start:end]):
                if not remaining:
                    break
                remaining -= 1
            end = start
        return block[:end]

    def _without_notes(self, block: bytes) -> bytes:
        lines = block[-HEAD_BYTES:].splitlines(keepends=True)[-MOST_NOTES:]
        # A line with an odd number of quotes may be part of a record.
        lines = list(takewhile(lambda line: not line.count(b'"') % 2, reversed(lines)))[::-1]
        rows = (next(iter(self._rows(line)), []) for line in reversed(lines))
        notes = lines[len(lines) - count_notes(rows, self.dialect.width) :]
        self._notes = sum(map(self._has_cells, notes))
        block = block[: len(block) - sum(map(len, notes))]
        return block if self.dialect.width > 1 or not block.strip() else block.rstrip() + b"\n"

    def _rows(self, data: bytes) -> list[list[str]]:
        lines = io.StringIO(data.decode(errors="replace"), newline="").readlines()
        with suppress(BadLine):
            return [[cell.strip() for cell in row] for row, _ in split_rows(lines, self.dialect.separator)]
        return []

    def _totals(self, data: bytes, is_first: bool, is_last: bool) -> list[int]:
        """The rows to drop from strict CSV."""
        if self._options.totals == "drop" or len(data) <= TOTALS_BYTES:
            parts = [(data, is_last)]
        else:
            head, tail = data[:TOTALS_BYTES].rpartition(b"\n")[0], data[-TOTALS_BYTES:].partition(b"\n")[2]
            parts = [(head, False)] * is_first + [(tail, True)] * is_last
        unlabelled = is_last and data[data.rfind(b"\n", 0, -1) + 1 :].startswith(self.dialect.separator.encode())
        suspects = (one for one in parts if (unlabelled and one[1]) or mentions_total(one[0].decode(errors="ignore")))
        found = (rows_to_drop(self.file.name, self._rows(part), self._options, ends=ends) for part, ends in suspects)
        return next(filter(None, found), [])

    def _lines_before(self) -> int:
        if not (self._span and self._span.start):
            return 0
        return sum(block.count(b"\n") for block, _ in blocks(self.file, None, BLOCK_BYTES, range(self._span.start)))
