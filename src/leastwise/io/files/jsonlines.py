"""JSON Lines, and JSON arrays of records."""

import json
import re
from collections.abc import Collection, Iterator

import polars as pl

from leastwise.blocks.progress import Progress
from leastwise.errors import LeastwiseError
from leastwise.io.files.decoding import blocks, decoded, likely_encoding
from leastwise.io.files.layout import HEAD_ROWS
from leastwise.io.files.location import File
from leastwise.io.files.parsed import RawCells, TextTable
from leastwise.io.options import Options

BLOCK_BYTES = 8 * 2**20
MOST_KEYS = 20_000

_KEY = re.compile(rb'"([^"\\n]*+)" *:')
_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\\n]|\\.)*+")|NaN|-?Infinity')


class JsonLines(TextTable):
    """The columns are the keys of any line. Values are read as text, so that a late decimal is no surprise."""

    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        self._encoding = options.encoding or likely_encoding(file)
        self._array: bytes | None = None
        first = next((block for block, _, _ in self._blocks()), b"")
        if first.lstrip().startswith(b"["):
            first = self._array = self._as_lines(b"".join(block for block, _, _ in self._blocks()))
        self.columns, self._rows = self._survey()
        if not self.columns:
            raise LeastwiseError(f"{file.name!r} holds no flat records. Save one object of values per line.")
        head = self._parse(b"\n".join(first.lstrip().split(b"\n", HEAD_ROWS)[:HEAD_ROWS]), self.columns, 0)
        self.head = {cells.name: [cell or "" for cell in cells.to_list()] for cells in head}

    def _blocks(self) -> Iterator[tuple[bytes, int, float]]:
        """Each block that is not blank, with the number of lines before it and the fraction done."""
        if self._array is not None:
            yield self._array, 0, 1.0
            return
        line = 0
        for block, fraction in blocks(self.file, self._encoding, BLOCK_BYTES):
            block = block if block.isascii() else decoded(block, self.file).encode()
            # Python writes these, though JSON has no such words.
            if b"NaN" in block or b"Infinity" in block:
                block = _STRING_OR_NON_FINITE.sub(lambda found: found[1] or b"null", block)
            if not block.isspace():
                yield block, line, fraction
            line += block.count(b"\n")

    def _as_lines(self, array: bytes) -> bytes:
        try:
            return "".join(json.dumps(record) + "\n" for record in json.loads(array)).encode()
        except (ValueError, RecursionError) as error:
            raise self._fault(b"", 0, error) from None

    def _survey(self) -> tuple[list[str], int]:
        """The keys that hold a plain value somewhere, and about how many rows there are."""
        kinds: dict[str, set[bool]] = {}
        rows = 0
        with Progress("Reading") as progress:
            for block, line, fraction in self._blocks():
                try:
                    for name, nested in _keys_in(block):
                        kinds.setdefault(name, set()).update(nested)
                        if len(kinds) > MOST_KEYS:
                            raise LeastwiseError(
                                f"{self.file.name!r} has over {MOST_KEYS:,} different keys, more than a table may. "
                                "Export the same keys in every record."
                            )
                except (pl.exceptions.PolarsError, json.JSONDecodeError, AttributeError, RecursionError) as error:
                    raise self._fault(block, line, error) from None
                rows += block.count(b"\n")
                progress.update(fraction)
        return [name for name, nested in kinds.items() if nested != {True}], rows

    def row_estimate(self) -> int:
        return self._rows

    def chunks(self, columns: list[str], floats: Collection[str]) -> Iterator[RawCells]:
        yield from (RawCells(self._parse(block, columns, line), fraction) for block, line, fraction in self._blocks())

    def _parse(self, block: bytes, columns: list[str], line: int) -> pl.DataFrame:
        try:
            return pl.read_ndjson(block, schema=dict.fromkeys(columns, pl.String))
        except pl.exceptions.PolarsError as error:
            raise self._fault(block, line, error) from None

    def _fault(self, block: bytes, line: int, error: Exception) -> LeastwiseError:
        for number, text in enumerate(block.splitlines(), line + 1):
            try:
                if text.strip():
                    json.loads(text)
            except (ValueError, RecursionError):
                return LeastwiseError(
                    f"Line {number:,} of {self.file.name!r} is not a whole JSON object: "
                    f"{text[:80].decode(errors='ignore')!r}. Correct it, or export one object per line."
                )
        cause = str(error).split("\n")[0][:200]
        return LeastwiseError(f"Cannot read {self.file.name!r}: {cause}. Export one flat JSON object per line.")


def _keys_in(block: bytes) -> Iterator[tuple[str, list[bool]]]:
    """Each key, and whether its value is nested unless it is null."""
    glimpses = b"".join(block[start : start + 2**12] for start in range(0, len(block), 2**16))
    if len(set(_KEY.findall(glimpses))) < 100:
        schema = pl.scan_ndjson(block, infer_schema_length=None).collect_schema()
        yield from ((name, [] if dtype == pl.Null else [dtype.is_nested()]) for name, dtype in schema.items())
        return
    # Polars takes time by rows times keys, nested ones included.
    for record in map(json.loads, filter(bytes.strip, block.splitlines())):
        yield from ((name, [] if value is None else [isinstance(value, dict | list)]) for name, value in record.items())
