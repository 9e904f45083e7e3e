"""A chunk is a run of rows held in memory; a block is the part of it that one step of a pass sees."""

import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from leastwise.blocks.arrays import Array, RowIndex
from leastwise.blocks.columns import Coded, Column, Numbers
from leastwise.errors import LeastwiseError

T = TypeVar("T")

# The golden ratio's fraction in 64 bits, whose multiples fill an interval most evenly.
_GOLDEN_STEP = 0x9E3779B97F4A7C15


def new_token() -> int:
    """A name for something in a chunk's cache, which stays unique after a trip to a worker."""
    return int.from_bytes(os.urandom(16))


class Chunk:
    """Columns of equal length, starting at row `offset` of the input.

    A chunk in time order has `ticks`, which rise by one per time step and jump between panels,
    and `positions`, the input row of each of its rows, unless the input was already in order.
    """

    def __init__(
        self, columns: dict[str, Column], offset: int = 0, ticks: Array | None = None, positions: Array | None = None
    ) -> None:
        self.columns, self.offset, self.ticks, self.positions = columns, offset, ticks, positions
        self.length = len(next(iter(columns.values())))
        self._derived: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Chunk, (self.columns, self.offset, self.ticks, self.positions)

    def __sizeof__(self) -> int:
        return 8 * self.length * len(self.columns)

    @property
    def text_columns(self) -> frozenset[str]:
        return frozenset(name for name, column in self.columns.items() if isinstance(column, Coded))

    @property
    def zoned_columns(self) -> frozenset[str]:
        return frozenset(name for name, c in self.columns.items() if isinstance(c, Numbers) and c.wall is not None)

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Something computed from the whole chunk, once, whichever thread asks first."""
        if key not in self._derived:
            with self._lock:
                if key not in self._derived:
                    self._derived[key] = make()
        value: T = self._derived[key]
        return value

    def coded(self, name: str) -> Coded:
        column = self.columns[name]
        return column if isinstance(column, Coded) else self.derived(("coded", name), column.coded)

    def numbers(self, name: str) -> Numbers:
        column = self.columns[name]
        if isinstance(column, Numbers):
            return column
        return self.derived(("numbers", name), lambda: _as_numbers(name, column))

    def viewed(self, names: Sequence[str], view: Callable[[Numbers], Numbers]) -> "Chunk":
        """The same rows, with these numeric columns seen another way, such as `Numbers.on_wall_clock`."""

        def make() -> Chunk | None:
            numeric = {name: column for name in names if isinstance(column := self.columns[name], Numbers)}
            changed = {name: seen for name, column in numeric.items() if (seen := view(column)) is not column}
            return Chunk(self.columns | changed, self.offset, self.ticks, self.positions) if changed else None

        # None stands for this chunk, which would be slow to free if it referred to itself.
        return self.derived((view, *names), make) or self

    def earlier(self, steps: int) -> Array:
        """For each row, the row that is `steps` time steps before it, or -1."""

        def find() -> Array:
            assert self.ticks is not None
            wanted = self.ticks - steps
            found = np.arange(-steps, self.length - steps).clip(0, self.length - 1)
            missed = np.flatnonzero(self.ticks[found] != wanted)
            found[missed] = np.searchsorted(self.ticks, wanted[missed]).clip(max=self.length - 1)
            return np.where(self.ticks[found] == wanted, found, -1)

        return self.derived(("earlier", steps), find)


def _as_numbers(name: str, column: Coded) -> Numbers:
    numbers = column.numbers if column.is_text else column.labels
    if numbers is None:
        raise LeastwiseError(column.refusal() if column.refusal else f"Column {name!r} is text, and not numbers.")
    return Numbers(np.append(numbers.astype(np.float64), np.nan)[column.codes], column.dated)


class Block:
    """Some rows of a chunk: a slice, or an array of row numbers."""

    __slots__ = ("chunk", "length", "rows")

    def __init__(self, chunk: Chunk, rows: RowIndex) -> None:
        self.chunk, self.rows = chunk, rows
        self.length: int = rows.stop - rows.start if isinstance(rows, slice) else len(rows)

    @classmethod
    def whole(cls, chunk: Chunk) -> "Block":
        return cls(chunk, slice(0, chunk.length))

    def numbers(self, name: str) -> Array:
        """A column in its own numeric type; may be a view of the user's data."""
        return self.chunk.numbers(name)[self.rows]

    def floats(self, name: str) -> Array:
        return self.numbers(name).astype(np.float64, copy=False)

    def missing(self, name: str) -> Array:
        column = self.chunk.columns[name]
        if isinstance(column, Coded) or column.spelling is not None:
            return self.chunk.coded(name).codes[self.rows] < 0
        whole = isinstance(column.values, np.ndarray) and column.values.dtype.kind != "f"
        return np.zeros(self.length, bool) if whole else ~np.isfinite(column[self.rows])

    def viewed(self, names: Sequence[str], view: Callable[[Numbers], Numbers]) -> "Block":
        return Block(self.chunk.viewed(names, view), self.rows)

    def take(self, kept: Array) -> "Block":
        """The rows at positions `kept` within this block."""
        return Block(self.chunk, kept + self.rows.start if isinstance(self.rows, slice) else self.rows[kept])

    @property
    def index(self) -> Array:
        """Row numbers within the chunk."""
        return np.arange(self.rows.start, self.rows.stop) if isinstance(self.rows, slice) else self.rows

    @property
    def positions(self) -> Array:
        """Row numbers in the input, from zero."""
        return self.index + self.chunk.offset if self.chunk.positions is None else self.chunk.positions[self.rows]

    def draws(self, seed: int = 0, step: int = _GOLDEN_STEP) -> Array:
        """An evenly spread number in [0, 1) for each row, to sample by. It follows from the row's number in the input,
        so the choice is the same for any blocks or workers."""
        return np.asarray(((self.positions + seed).astype(np.uint64) * np.uint64(step) >> np.uint64(11)) / 2.0**53)

    @property
    def ticks(self) -> Array:
        assert self.chunk.ticks is not None, "only a source in time order has ticks"
        return self.chunk.ticks[self.rows]
