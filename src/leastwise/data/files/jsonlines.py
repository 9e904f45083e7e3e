"""JSON Lines, and JSON arrays of records."""

import json
from collections.abc import Collection, Iterator
from contextlib import closing

import polars as pl

from leastwise.data.files.decoding import blocks, detect_encoding
from leastwise.data.files.layout import HEAD_ROWS
from leastwise.data.files.location import File
from leastwise.data.files.options import Options
from leastwise.data.files.parsed import Table
from leastwise.errors import LeastwiseError

BLOCK_BYTES = 8 * 2**20


class JsonLines(Table):
    """The columns are the keys in the first block. Values are read as text, so that a late decimal is no surprise."""

    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        self._encoding = options.encoding or detect_encoding(file)
        with closing(blocks(file, self._encoding, BLOCK_BYTES)) as stream:
            block, fraction = next(stream, (b"", 1.0))
        self._is_array = block.lstrip().startswith(b"[")
        try:
            if self._is_array:
                block = b"".join(part for part, _ in blocks(file, self._encoding, BLOCK_BYTES))
                array = pl.read_json(block, infer_schema_length=None)
                self._array = pl.DataFrame([cells.cast(pl.String) for cells in array if not cells.dtype.is_nested()])
                schema = self._array.schema
            else:
                schema = pl.scan_ndjson(block, infer_schema_length=None).collect_schema()
        except pl.exceptions.PolarsError as error:
            raise self._fault(block, 0, error) from None
        self.columns = [name for name, dtype in schema.items() if not dtype.is_nested()]
        if not self.columns:
            raise LeastwiseError(f"{file.name!r} holds no flat records. Save one object of values per line.")
        first = self._array if self._is_array else self._parse(block, self.columns, 0)
        self.head = first.head(HEAD_ROWS)
        self._rows = first.height if self._is_array else round(first.height / fraction)

    def row_estimate(self) -> int:
        return self._rows

    def chunks(self, columns: list[str], floats: Collection[str]) -> Iterator[tuple[pl.DataFrame, float]]:
        if self._is_array:
            yield self._array, 1.0
            return
        line = 0
        for block, fraction in blocks(self.file, self._encoding, BLOCK_BYTES):
            if not block.isspace():
                yield self._parse(block, columns, line), fraction
            line += block.count(b"\n")

    def _parse(self, block: bytes, columns: list[str], line: int) -> pl.DataFrame:
        try:
            return pl.read_ndjson(block, schema=dict.fromkeys(columns, pl.String))
        except pl.exceptions.PolarsError as error:
            raise self._fault(block, line, error) from None

    def _fault(self, block: bytes, line: int, error: Exception) -> LeastwiseError:
        for number, text in enumerate(() if self._is_array else block.splitlines(), line + 1):
            try:
                if text.strip():
                    json.loads(text, parse_constant=int)
            except (ValueError, RecursionError):
                return LeastwiseError(
                    f"Line {number:,} of {self.file.name!r} is not a whole JSON object: "
                    f"{text[:80].decode(errors='ignore')!r}. Correct it, or export one object per line."
                )
        cause = str(error).split("\n")[0][:200]
        return LeastwiseError(f"Cannot read {self.file.name!r}: {cause}. Export one flat JSON object per line.")
