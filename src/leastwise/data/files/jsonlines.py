"""JSON Lines, and JSON arrays of records."""

import json
import re
from collections.abc import Collection, Iterator

import polars as pl

from leastwise.data.files.decoding import blocks, declared_encoding, decoded
from leastwise.data.files.layout import HEAD_ROWS
from leastwise.data.files.location import File
from leastwise.data.files.parsed import Cells, TextTable
from leastwise.data.options import Options
from leastwise.data.progress import Progress
from leastwise.errors import LeastwiseError

BLOCK_BYTES = 8 * 2**20
MOST_KEYS = 20_000

_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\\n]|\\.)*+")|NaN|-?Infinity')


class JsonLines(TextTable):
    """The columns are the keys of any line. Values are read as text, so that a late decimal is no surprise."""

    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        self._encoding = options.encoding or declared_encoding(file)
        first = next((block for block, _, _ in self._blocks()), b"")
        self._array: pl.DataFrame | None = None
        if first.lstrip().startswith(b"["):
            self._array = self._read_array()
            self.columns, self._rows = self._array.columns, self._array.height
        else:
            self.columns, self._rows = self._survey()
        if not self.columns:
            raise LeastwiseError(f"{file.name!r} holds no flat records. Save one object of values per line.")
        head = (self._parse(first, self.columns, 0) if self._array is None else self._array).head(HEAD_ROWS)
        self.head = {cells.name: [cell or "" for cell in cells.to_list()] for cells in head}

    def _blocks(self) -> Iterator[tuple[bytes, int, float]]:
        """Each block that is not blank, with the number of lines before it and the fraction done."""
        line = 0
        for block, fraction in blocks(self.file, self._encoding, BLOCK_BYTES):
            block = block if block.isascii() else decoded(block, self.file).encode()
            # Python writes these, though JSON has no such words.
            if b"NaN" in block or b"Infinity" in block:
                block = _STRING_OR_NON_FINITE.sub(lambda found: found[1] or b"null", block)
            if not block.isspace():
                yield block, line, fraction
            line += block.count(b"\n")

    def _read_array(self) -> pl.DataFrame:
        try:
            array = pl.read_json(b"".join(block for block, _, _ in self._blocks()), infer_schema_length=None)
        except pl.exceptions.PolarsError as error:
            raise self._fault(b"", 0, error) from None
        return pl.DataFrame([cells.cast(pl.String) for cells in array if not cells.dtype.is_nested()])

    def _survey(self) -> tuple[list[str], int]:
        """The keys that hold a plain value somewhere, and about how many rows there are."""
        kinds: dict[str, set[bool]] = {}
        rows = 0
        with Progress("Reading") as progress:
            for block, line, fraction in self._blocks():
                try:
                    schema = pl.scan_ndjson(block, infer_schema_length=None).collect_schema()
                except pl.exceptions.PolarsError as error:
                    raise self._fault(block, line, error) from None
                for name, dtype in schema.items():
                    kinds.setdefault(name, set()).update(() if dtype == pl.Null else [dtype.is_nested()])
                rows += block.count(b"\n")
                progress.update(fraction)
        return [name for name, nested in kinds.items() if nested != {True}], rows

    def row_estimate(self) -> int:
        return self._rows

    def chunks(self, columns: list[str], floats: Collection[str]) -> Iterator[Cells]:
        if self._array is not None:
            yield Cells(self._array, 1.0)
        else:
            yield from (Cells(self._parse(block, columns, line), fraction) for block, line, fraction in self._blocks())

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
