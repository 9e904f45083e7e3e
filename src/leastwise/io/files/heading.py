"""What the first lines of a CSV file show: its dialect, its column names and where its rows start."""

import io
import re
from collections import Counter
from contextlib import closing, suppress

from leastwise.errors import LeastwiseError
from leastwise.io.files.decoding import HEAD_BYTES, blocks, decoded, likely_encoding
from leastwise.io.files.layout import HEAD_ROWS, column_names, count_notes, find_header, head_cells
from leastwise.io.files.location import File
from leastwise.io.files.records import TOO_WIDE, UNCLOSED, BadLine, Dialect, bad_line_error, is_too_wide, split_rows
from leastwise.io.options import Options, spelled

_SEPARATORS = "\t;,|"


class Heading:
    """The layout of one file.

    Attributes:
        names: The column names by position.
        head: The first cells of each column.
        skipped_lines: How many lines come before the first row.
        one_line_records: Whether no value in the head has a line break.
    """

    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        self.encoding = options.encoding or likely_encoding(file)
        lines, self._is_short = self._first_lines(options.header or 0)
        declared = _declared_separator(lines[0])
        separator = options.separator or declared or _likely_separator(lines[(options.header or 1) - 1 :])
        if declared:
            lines[0] = "\n"
        try:
            self._lay_out(lines, separator, options)
        except BadLine as bad:
            raise bad_line_error(file.name, bad.line + (options.header or 1), bad.fault) from None

    def _first_lines(self, header: int) -> tuple[list[str], bool]:
        lines: list[str] = []
        size = 0
        with closing(blocks(self.file, self.encoding, HEAD_BYTES)) as stream:
            for block, _ in stream:
                lines += io.StringIO(decoded(block, self.file), newline="").readlines()
                size += len(block)
                if len(lines) > header + (HEAD_ROWS if size < 2**20 else 20 if size < 2**23 else 2):
                    break
        for number, line in enumerate(lines[: header + HEAD_ROWS], 1):
            if any(is_too_wide(line, mark) for mark in _SEPARATORS):
                raise bad_line_error(self.file.name, number, TOO_WIDE)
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
        header, start, first = find_header(rows, options)
        self.skipped_lines, named = ends[first], first > start
        if self._is_short and options.footer is None:
            rows = rows[: len(rows) - count_notes(reversed(rows[first:]), len(rows[start]))]
        body = [row for row in rows[first:] if any(row)]
        if self._is_short and options.footer:
            body = body[: -options.footer]
        first_line = lines[ends[start]]
        width = Counter(map(len, body)).most_common(1)[0][0] if body else len(header)
        # R's write.table gives the row names no heading.
        if named and width == len(header) + 1 and first_line[0] == '"' and lines[ends[start + 1]][0] == '"':
            header = ["", *header] if any(row[-1] for row in body) else header
        # Beyond the header's end, a value is a sign of a split field rather than of a column.
        self.names = column_names(header, [row[: len(header) if named else width] for row in body], options)
        if not self.names:
            raise LeastwiseError(
                f"{self.file.name!r} has no column names. Name their line, as in " + spelled("header", 2) + "."
            )
        needed = max(self.names) + 1
        bare_na = _is_quoted_like_r(first_line, lines[self.skipped_lines :], separator)
        self.dialect = Dialect(separator, max(width, needed), needed, bare_na)
        self.head = head_cells(self.names, body)
        self._head_rows = len(body)
        self._line_bytes = sum(map(len, lines)) / len(lines)
        self.one_line_records = len(records) == len(lines) - skipped

    def row_estimate(self) -> int | None:
        if self._is_short:
            return self._head_rows
        return None if self.file.compression else round(self.file.size / self._line_bytes)


def _declared_separator(line: str) -> str | None:
    """Excel's first line, such as sep=;"""
    found = re.fullmatch(r'"?sep=([\t ,;|:])"?\1*\r?\n', line)
    return found[1] if found else None


def _likely_separator(lines: list[str]) -> str:
    """The separator that gives the most lines one number of fields.

    csv.Sniffer goes by counts of characters, so it takes decimal commas for separators and is thrown by a title.
    """
    text = "".join(lines)
    marks = [mark for mark in _SEPARATORS if mark in text]
    if len(marks) == 1 and marks[0] in lines[0].strip(marks[0] + " \r\n") and '"' not in lines[0]:
        return marks[0]
    scores: dict[str, tuple[int, int]] = {}
    for separator in (*marks, " "):
        if separator == " " and scores:
            break
        with suppress(BadLine):
            rows = [row for row, _ in split_rows(lines, separator) if any(map(str.strip, row))]
            widths = Counter(len(row) for row in rows if len(row) > 1)
            if not widths:
                continue
            width, count = widths.most_common(1)[0]
            # Prose above the table may hold the mark too.
            first = next(row for row in rows if len(row) > 1 and (len(row) == width or not _is_prose(row)))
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


def _is_prose(row: list[str]) -> bool:
    return max(len(cell.split()) for cell in row) > 2


def _is_quoted_like_r(header: str, body: list[str], separator: str) -> bool:
    """Whether names and words are all in quotes while numbers are not, which tells NA from "NA"."""
    if not re.fullmatch(rf'("[^"]*"{re.escape(separator)}?)+\s*', header):
        return False
    text = "".join(body)
    bare = re.sub(r'"[^"]*"', "", text)
    return '"' in text and not re.search(r"[^\W\d_]", re.sub(r"NA|NaN|Inf|TRUE|FALSE|\de[-+]", "", bare))
