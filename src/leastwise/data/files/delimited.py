"""CSV and its kin."""

import copy
import io
import re
from collections import Counter, deque
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress

import polars as pl

from leastwise.data.files.decoding import HEAD_BYTES, MOST_LINE_BYTES, blocks, detect_encoding
from leastwise.data.files.layout import (
    HEAD_ROWS,
    column_names,
    find_header,
    head_frame,
    rows_of_units,
    total_label,
    total_row_error,
)
from leastwise.data.files.location import File
from leastwise.data.files.options import Options, spelled
from leastwise.data.files.parsed import Table
from leastwise.data.files.records import UNCLOSED, BadLine, Dialect, bad_line_error, split_rows
from leastwise.errors import LeastwiseError

BLOCK_BYTES = 8 * 2**20
SECTION_BYTES = 64 * 2**20

_Block = tuple[bytes, float, bool]

_LINE_END = re.compile(rb"\r\n?|\n")
_SEPARATORS = "\t;,|"
# Polars takes data that starts with these for a compressed stream, or drops them as a byte-order mark.
_SIGNATURES = (b"x\x01", b"x^", b"\xef\xbb\xbf")


class Delimited(Table):
    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        self._footer = options.footer
        self._encoding = options.encoding or detect_encoding(file)
        self._span: range | None = None
        lines, self._is_short = self._first_lines(options.header or 0)
        separator = (
            options.separator or _declared_separator(lines[0]) or _likely_separator(lines[(options.header or 1) - 1 :])
        )
        if _declared_separator(lines[0]):
            lines[0] = "\n"
        try:
            self._lay_out(lines, separator, options)
        except BadLine as bad:
            raise bad_line_error(file.name, bad.line + (options.header or 1), bad.fault) from None

    def _first_lines(self, header: int) -> tuple[list[str], bool]:
        lines: list[str] = []
        size = 0
        with closing(blocks(self.file, self._encoding, HEAD_BYTES)) as stream:
            for block, _ in stream:
                lines += io.StringIO(block.decode(), newline="").readlines()
                size += len(block)
                if len(lines) > header + (HEAD_ROWS if size < 2**20 else 20):
                    break
        start = "".join(lines[:20]).lstrip()
        if not start:
            raise LeastwiseError(f"{self.file.name!r} is empty. Export it again.")
        if len(re.findall(r"[\x01-\x08\x0e-\x19]", start[:4096])) > 8 or re.match(r"(?i)<[!?h]|<table|%PDF", start):
            raise LeastwiseError(f"{self.file.name!r} is not a table in a known format. Save it as CSV or Excel.")
        if header > len(lines):
            raise LeastwiseError(f"{self.file.name!r} has {len(lines)} lines, so line {header} cannot be the header.")
        return lines[: header + HEAD_ROWS], len(lines) <= header + HEAD_ROWS and size < 2**20

    def _lay_out(self, lines: list[str], separator: str, options: Options) -> None:
        skipped = (options.header or 1) - 1
        records = list(split_rows(lines[skipped:], separator))
        if not records:
            raise BadLine(0, UNCLOSED)
        rows = [list(map(str.strip, row)) for row, _ in records]
        ends = [skipped, *(skipped + end for _, end in records)]
        if options.header is None:
            start, named = find_header(rows)
        else:
            start, named = 0, options.header > 0
        first = start + named + (rows_of_units(rows[start + 1 :]) if named and options.header is None else 0)
        self._skipped_lines = ends[first]
        body = [row for row in rows[first:] if any(row)]
        if self._is_short and self._footer:
            body = body[: -self._footer]
        header = rows[start] if named else []
        first_line = lines[ends[start]]
        width = Counter(map(len, body)).most_common(1)[0][0] if body else len(header)
        # R's write.table gives the row names no heading.
        if named and width == len(header) + 1 and first_line[0] == '"' and lines[ends[start + 1]][0] == '"':
            header = ["", *header] if any(row[-1] for row in body) else header
        # Beyond the header's end, a value is a sign of a split field rather than of a column.
        self._names = column_names(header, [row[: len(header) if named else width] for row in body], options)
        if not self._names:
            raise LeastwiseError(
                f"{self.file.name!r} has no column names. Name their line, as in {spelled('header', 2)}."
            )
        needed = max(self._names) + 1
        bare_na = _is_quoted_like_r(first_line, lines[self._skipped_lines :], separator)
        self.dialect = Dialect(separator, max(width, needed), needed, bare_na)
        self.columns = list(self._names.values())
        self.head = head_frame(self._names, body)
        self._line_bytes = sum(map(len, lines)) / len(lines)
        self._one_line_records = len(records) == len(lines) - skipped

    def row_estimate(self) -> int | None:
        if self._is_short:
            return self.head.height
        return None if self.file.compression else round(self.file.size / self._line_bytes)

    def sections(self) -> list["Delimited"]:
        in_bytes = self.file.compression is None and "\n".encode(self._encoding or "utf-8")[-4:] in (
            b"\n",
            b"\xef\xbb\xbf\n",
        )
        count = self.file.size // SECTION_BYTES
        if count < 2 or not (in_bytes and self._one_line_records):
            return [self]
        with self.file.open() as (stream, _):
            if b"\n" not in stream.read(2**20):
                return [self]
        sections = [copy.copy(self) for _ in range(count)]
        for i, section in enumerate(sections):
            section._span = range(i * self.file.size // count, (i + 1) * self.file.size // count)
            section._skipped_lines = 0 if i else self._skipped_lines
            section.head = self.head.clear()
        return sections

    def chunks(self, columns: list[str], floats: Collection[str]) -> Iterator[tuple[pl.DataFrame, float]]:
        positions = {name: i for i, name in self._names.items()}
        is_float = {positions[name]: name in floats for name in columns}
        line, rest = self._skipped_lines, b""
        try:
            for (block, fraction, is_last), frame in self._parsed_ahead(is_float):
                if frame is not None and not rest:
                    data, lines = block, frame.height
                else:
                    data, rest, lines = self.dialect.records(rest + block) if block else (b"", rest, 0)
                    frame = self._parse_leniently(data, is_float) if data else None
                line += lines
                if len(rest) > MOST_LINE_BYTES:
                    break
                if is_last and self._footer is None:
                    self._refuse_total(data)
                if frame is not None:
                    yield pl.DataFrame({name: frame[str(positions[name])] for name in columns}), fraction
            if rest:
                hint = " A file with line breaks inside values must be Parquet to be split among workers."
                raise BadLine(0, UNCLOSED + hint * bool(self._span))
        except BadLine as bad:
            raise bad_line_error(self.file.name, self._lines_before() + line + bad.line + 1, bad.fault) from None

    def _parsed_ahead(self, is_float: dict[int, bool]) -> Iterator[tuple[_Block, pl.DataFrame | None]]:
        """Each block with its `_parse_if_whole`, two at a time, so that no core waits for reading or counting."""
        if self.file.size < BLOCK_BYTES // 4 and not self.file.compression:
            yield from ((block, self._parse_if_whole(block[0], is_float)) for block in self._body())
            return
        pending: deque[tuple[_Block, Future[pl.DataFrame | None]]] = deque()
        with ThreadPoolExecutor(2) as pool:
            for block in self._body():
                pending.append((block, pool.submit(self._parse_if_whole, block[0], is_float)))
                if len(pending) > 2:
                    first, frame = pending.popleft()
                    yield first, frame.result()
            yield from ((block, frame.result()) for block, frame in pending)

    def _parse_if_whole(self, block: bytes, is_float: dict[int, bool]) -> pl.DataFrame | None:
        """The block's cells, if it is strict CSV that stands alone."""
        last = self.dialect.width - 1
        frame = None
        if (rows := self.dialect.rows_by_count(block)) and last in is_float:
            with suppress(pl.exceptions.PolarsError):
                frame = self._parse_leniently(block, is_float)
            # No line is short if each has a last field, and then the count leaves no room for a long one.
            if frame is not None and frame.height == rows and not frame[str(last)].has_nulls():
                return frame
        strict = self.dialect.already_strict(block) if block and not self.dialect.bare_na else None
        if strict is None or len(strict.data) != len(block):
            return None
        frame = self._parse_leniently(block, is_float) if frame is None else frame
        return frame if frame.height == strict.lines else None

    def _parse_leniently(self, data: bytes, is_float: dict[int, bool]) -> pl.DataFrame:
        if any(is_float.values()):
            with suppress(pl.exceptions.ComputeError):
                return self._parse(data, is_float)
        return self._parse(data, dict.fromkeys(is_float, False))

    def _parse(self, data: bytes, is_float: dict[int, bool]) -> pl.DataFrame:
        schema = {str(i): pl.Float64 if is_float.get(i) else pl.String for i in range(self.dialect.width)}
        # Empty fields are null anyway, and looking for codes in every field takes time.
        codes = ["#N/A"] if b"#" in data else []
        if (self.dialect.bare_na or all(is_float.values())) and b"N" in data:
            codes.append("NA")
        guarded = data.startswith((*_SIGNATURES, b"\n", b"\r"))
        frame = pl.scan_csv(
            b"guard\n" + data if guarded else data,
            skip_lines=int(guarded),
            has_header=False,
            separator=self.dialect.separator,
            schema=schema,
            null_values=codes or None,
        ).select(map(str, is_float))
        return frame.collect()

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
            if block[start:end].strip(b" \t\r\n" + self.dialect.separator.encode()):
                if not remaining:
                    break
                remaining -= 1
            end = start
        return block[:end]

    def _refuse_total(self, data: bytes) -> None:
        start = data.rfind(b"\n", 0, -1) + 1
        for row, _ in split_rows([data[start:][:HEAD_BYTES].decode(errors="ignore")], self.dialect.separator):
            label = total_label([cell.strip() for cell in row])
            # A label that recurs is a category, as in Male, Female, Total.
            if label and label.encode() not in data[:start]:
                raise total_row_error(self.file.name, label)

    def _lines_before(self) -> int:
        if not (self._span and self._span.start):
            return 0
        return sum(
            block.count(b"\n") for block, _ in blocks(self.file, "latin-1", BLOCK_BYTES, range(self._span.start))
        )


def _declared_separator(line: str) -> str | None:
    """Excel's first line, such as sep=;"""
    found = re.fullmatch(r'"?sep=([\t ,;|:])"?\1*\r?\n', line)
    return found[1] if found else None


def _likely_separator(lines: list[str]) -> str:
    """The separator that gives the most lines one number of fields.

    csv.Sniffer goes by counts of characters, so it takes decimal commas for separators and is thrown by a title.
    """
    text = "".join(lines)
    scores: dict[str, tuple[int, int]] = {}
    for separator in (*(mark for mark in _SEPARATORS if mark in text), " "):
        if separator == " " and scores:
            break
        with suppress(BadLine):
            rows = [row for row, _ in split_rows(lines, separator) if any(map(str.strip, row))]
            widths = Counter(len(row) for row in rows if len(row) > 1)
            if not widths:
                continue
            width, count = widths.most_common(1)[0]
            first = next(row for row in rows if len(row) > 1)
            # One column of decimal commas or of phrases has a header that does not split.
            headed: object = rows[0] is first or not re.search(r"\d", first[0]) or re.match(r'".*" "', text)
            if separator == " ":
                headed = headed and count >= 0.9 * len(rows) - 1 and re.search(r"(?m)(^| )-?[\d.]+( |\r?$)", text)
                headed = headed and (len(rows[0]) == width or text[0] in '"#')
            if headed and (2 * sum(widths.values()) >= len(rows) or rows[0] is first):
                scores[separator] = (count + (len(first) == width), width if separator in ",|" else 10**9)
    if scores:
        return max(scores, key=lambda separator: scores[separator])
    return next((mark for mark in ",\t;|" if mark not in text), ",")


def _is_quoted_like_r(header: str, body: list[str], separator: str) -> bool:
    """Whether names and words are all in quotes while numbers are not, which tells NA from "NA"."""
    if not re.fullmatch(rf'("[^"]*"{re.escape(separator)}?)+\s*', header):
        return False
    text = "".join(body)
    bare = re.sub(r'"[^"]*"', "", text)
    return '"' in text and not re.search(r"[^\W\d_]", re.sub(r"NA|NaN|Inf|TRUE|FALSE|\de[-+]", "", bare))
