"""A small clean CSV file as NumPy arrays, which takes less time than polars needs to start."""

import csv
import io
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from leastwise.data.arrays import Array
from leastwise.data.files.cells import ALWAYS_MISSING, MISSING_AMONG_VALUES, DecimalMarks, evident_kind
from leastwise.data.files.dataset import Loader, Progress, Source
from leastwise.data.files.decoding import blocks
from leastwise.data.files.heading import Heading
from leastwise.data.files.layout import total_label

if TYPE_CHECKING:
    import polars as pl

# Python parses about this much in the time that polars takes for its first query, and for its import.
QUERY_BYTES = 2**15
IMPORT_BYTES = 2**21

_AS_NAN = dict.fromkeys(MISSING_AMONG_VALUES, "nan")
_AS_NAT = dict.fromkeys(MISSING_AMONG_VALUES, "NaT")


class SmallText(Source):
    """Gives `arrays` where nothing is in doubt, and leaves all else to the source that `in_full` opens."""

    # Once a process has parsed IMPORT_BYTES in Python, importing polars is the cheaper way on.
    _parsed_bytes: ClassVar[int] = 0

    def __init__(self, heading: Heading, in_full: Callable[[], Source]) -> None:
        self.columns = list(heading.names.values())
        self._heading = heading
        self._in_full = in_full
        self._opened: Source | None = None
        self._arrays: dict[str, Array | None] = {}
        self._lock = threading.Lock()

    def arrays(self, columns: list[str]) -> dict[str, Array] | None:
        arrays = {}
        for name in columns:
            if name not in self._arrays:
                self._arrays[name] = self._array(name)
            if (values := self._arrays[name]) is None:
                return None
            arrays[name] = values
        return arrays

    def prepare(self, columns: list[str], progress: Progress | None) -> dict[str, "pl.DataType"]:
        return self._full().prepare(columns, progress)

    def pieces(self, columns: list[str]) -> Iterator["pl.DataFrame"]:
        return self._full().pieces(columns)

    def row_estimate(self) -> int | None:
        return self._heading.row_estimate() if self._opened is None else self._opened.row_estimate()

    def parts(self, columns: list[str]) -> list[Loader]:
        return self._full().parts(columns)

    def _full(self) -> Source:
        with self._lock:
            self._opened = self._opened or self._in_full()
            return self._opened

    def _array(self, name: str) -> Array | None:
        if (cells := self._cells.get(name)) is None:
            return None
        kind = evident_kind(cells)
        if kind == "integers" and MISSING_AMONG_VALUES.isdisjoint(cells):
            return np.fromiter(map(int, cells), np.int64, len(cells))
        if kind in ("integers", "decimals"):
            values = np.fromiter(map(float, map(_AS_NAN.get, cells, cells)), np.float64, len(cells))
            # Integers have no negative zero.
            return values + 0.0 if kind == "integers" else values
        if kind == "dates":
            return np.array(list(map(_AS_NAT.get, cells, cells)), "datetime64[D]")
        if kind == "truth":
            return np.array([None if cell in MISSING_AMONG_VALUES else cell[0] in "tT" for cell in cells])
        if kind == "words":
            gaps = ALWAYS_MISSING | {"NA"} if self._heading.dialect.bare_na else ALWAYS_MISSING
            return np.array([None if cell in gaps else cell for cell in cells], object)
        return None

    @cached_property
    def _cells(self) -> dict[str, Sequence[str]]:
        """Every column, or none if the file needs more than splitting."""
        heading, dialect, size = self._heading, self._heading.dialect, self._heading.file.size
        if size > QUERY_BYTES and ("polars" in sys.modules or SmallText._parsed_bytes + size > IMPORT_BYTES):
            return {}
        SmallText._parsed_bytes += size
        marks = DecimalMarks(None, dialect.separator, lambda: chain.from_iterable(heading.head.values()))
        if dialect.separator == " " or len(heading.head) != dialect.width or not marks.plain_point:
            return {}
        try:
            text = b"".join(block for block, _ in blocks(heading.file, heading.encoding, size)).decode()
            lines = io.StringIO(text.rstrip("\r\n"), newline="").readlines()[heading.skipped_lines :]
            rows = list(csv.reader(lines, delimiter=dialect.separator, skipinitialspace=True, strict=True))
        except (csv.Error, UnicodeDecodeError):
            return {}
        if set(map(len, rows)) != {dialect.width} or not all(map(any, rows)) or (dialect.bare_na and '"NA"' in text):
            return {}
        if total_label([cell.strip() for cell in rows[-1]]):
            return {}
        return dict(zip(self.columns, zip(*rows, strict=True), strict=True))
