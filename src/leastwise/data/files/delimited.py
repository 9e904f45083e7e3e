"""CSV and its kin."""

import copy
import math
import re
from collections import deque
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import polars as pl

from leastwise.data.files.cells import MISSING_AMONG_VALUES
from leastwise.data.files.decoding import HEAD_BYTES, MOST_LINE_BYTES, blocks, decoded
from leastwise.data.files.heading import Heading
from leastwise.data.files.layout import total_label, total_row_error
from leastwise.data.files.options import Options
from leastwise.data.files.parsed import TextTable
from leastwise.data.files.records import UNCLOSED, BadLine, bad_line_error, split_rows

BLOCK_BYTES = 8 * 2**20
SECTION_BYTES = 64 * 2**20

_Block = tuple[bytes, float, bool]

_LINE_END = re.compile(rb"\r\n?|\n")
# Polars takes data that starts with these for a compressed stream, or drops them as a byte-order mark or empty lines.
_MISTAKEN_STARTS = (b"x\x01", b"x^", b"\xef\xbb\xbf", b"\n", b"\r")


class _Parser:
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
            if dialect.width > 1 and dialect.width - 1 in self._names and b'"' not in block:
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


class Delimited(TextTable):
    def __init__(self, heading: Heading, options: Options) -> None:
        self.file, self.head, self.columns = heading.file, heading.head, list(heading.names.values())
        self._heading = heading
        self._dialect = heading.dialect
        self._encoding = heading.encoding
        self._skipped_lines = heading.skipped_lines
        self._footer = options.footer
        self._span: range | None = None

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
            # A worker sees too little of the file to settle its encoding.
            section._encoding = self._encoding or ("cp1252" if self.file.is_windows_1252 else "utf-8")
        return sections

    def chunks(self, columns: list[str], floats: Collection[str]) -> Iterator[tuple[pl.DataFrame, float]]:
        parser = _Parser(self._heading, columns, floats)
        line, rest = self._skipped_lines, b""
        try:
            for (block, fraction, is_last), frame in self._parsed_ahead(parser):
                if frame is not None and not rest:
                    data, lines = block, frame.height
                else:
                    block = block if block.isascii() else decoded(block, self.file).encode()
                    data, rest, lines = self._dialect.records(rest + block) if block else (b"", rest, 0)
                    frame = parser.parse(data) if data else None
                line += lines
                if len(rest) > MOST_LINE_BYTES:
                    break
                if is_last and self._footer is None:
                    self._refuse_total(data)
                if frame is not None:
                    yield frame, fraction
            if rest:
                hint = " A file with line breaks inside values must be Parquet to be split among workers."
                raise BadLine(0, UNCLOSED + hint * bool(self._span))
        except BadLine as bad:
            raise bad_line_error(self.file.name, self._lines_before() + line + bad.line + 1, bad.fault) from None

    def _parsed_ahead(self, parser: _Parser) -> Iterator[tuple[_Block, pl.DataFrame | None]]:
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
                yield held, done, False
                held = b""
            held, done = held + block if held else block, fraction
        is_last = self._span is None or self._span.stop == self.file.size
        yield (self._without_footer(held) if is_last else held), 1.0, is_last

    def _without_footer(self, block: bytes) -> bytes:
        end, remaining = len(block), self._footer or 0
        while end:
            start = block.rfind(b"\n", 0, end - 1) + 1
            if block[start:end].strip(b" \t\r\n" + self._dialect.separator.encode()):
                if not remaining:
                    break
                remaining -= 1
            end = start
        return block[:end]

    def _refuse_total(self, data: bytes) -> None:
        start = data.rfind(b"\n", 0, -1) + 1
        for row, _ in split_rows([data[start:][:HEAD_BYTES].decode(errors="ignore")], self._dialect.separator):
            label = total_label([cell.strip() for cell in row])
            # A label that recurs is a category, as in Male, Female, Total.
            if label and label.encode() not in data[:start]:
                raise total_row_error(self.file.name, label)

    def _lines_before(self) -> int:
        if not (self._span and self._span.start):
            return 0
        return sum(block.count(b"\n") for block, _ in blocks(self.file, None, BLOCK_BYTES, range(self._span.start)))
