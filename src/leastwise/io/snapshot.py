"""Data in memory, as it stood when a call was made."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_128

from leastwise.blocks import one_reading
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Chunk
from leastwise.blocks.columns import Coded, Column, Numbers
from leastwise.blocks.sources import MemorySource
from leastwise.blocks.threads import in_parallel
from leastwise.errors import DataChanged, LeastwiseError
from leastwise.io.frames import arrow_column, pandas_column, to_column

PARALLEL_ROWS = 200_000


def digest(column: Column) -> int:
    """A hash of every cell, in order."""
    total = xxh3_128()
    parts: Sequence[Array | None]
    if isinstance(column, Coded):
        total.update(repr(column.labels.tolist()).encode(errors="surrogatepass"))
        parts = [column.codes]
    else:
        parts = [column.values] if isinstance(column.values, np.ndarray) else [*column.present()]
    for part in parts:
        total.update(b"" if part is None else np.ascontiguousarray(part).data)
    return int(total.intdigest())


def _copies_on_write() -> bool:
    pandas = sys.modules["pandas"]
    return int(pandas.__version__.partition(".")[0]) >= 3 or pandas.options.mode.copy_on_write is True


class Snapshot:
    """A shallow copy, whose columns are named by `keys`.

    Polars, Arrow and pandas 3 copy before they change, so the copy stays as it was. The columns of anything else can
    be changed in place, and are hashed to notice that.
    """

    def __init__(self, data: Any, library: str, keys: Mapping[str, Any]) -> None:
        self._library, self._keys, self.live = library, keys, data
        self.frame = data
        if library == "pandas":
            self.frame = data.copy(deep=False)
        elif library == "polars":
            self.frame = data.clone()
        elif isinstance(data, Mapping):
            self.frame = dict(data) if isinstance(data, dict) else data
        self._can_change = not library or (library == "pandas" and not _copies_on_write())
        # For each column that has been used, its hash if it can change.
        self._used: dict[str, int | None] = {}

    def open(self, names: Mapping[str, str]) -> MemorySource:
        """`names` maps what the call says to what the data says."""
        stored = list(dict.fromkeys(names.values()))
        if not self._library and isinstance(self.frame, Mapping):
            _check_indexes({name: self.frame[self._keys[name]] for name in stored})
        # A further column lines up with the earlier ones only if those are as they were.
        columns = self._columns(list(dict.fromkeys([*stored, *self._used])) if self._can_change else stored)
        if len({len(columns[name]) for name in stored}) > 1:
            lengths = ", ".join(f"{name!r} has {len(columns[name]):,}" for name in stored)
            raise LeastwiseError(f"The columns differ in length: {lengths}.")
        chunk = Chunk({name: columns[own] for name, own in names.items()})
        if not self._can_change:
            self._used |= dict.fromkeys(stored)
            return MemorySource(chunk)
        self.verify(columns)
        # Labels are copies, but numbers are the user's own arrays.
        guard = _Guard(self, {name: columns[name] for name in stored if isinstance(columns[name], Numbers)})
        if (held := one_reading.held.get()) is not None:
            held[guard] = True
        return MemorySource(chunk, guard)

    def has_used(self, names: Iterable[str]) -> bool:
        return all(name in self._used for name in names)

    def has_rows_of(self, earlier: "Snapshot") -> bool:
        """Whether the columns that `earlier` has used are still here, cell for cell."""
        names = list(earlier._used)
        if not all(name in self._keys for name in names):
            return False
        ours, theirs = self._columns(names), earlier._columns(names)
        return all(digest(ours[name]) == (earlier._used[name] or digest(theirs[name])) for name in names)

    def verify(self, columns: Mapping[str, Column]) -> None:
        parts = list(columns.values())
        digests = in_parallel(digest, parts) if parts and len(parts[0]) > PARALLEL_ROWS else map(digest, parts)
        if any(self._used.setdefault(name, own) != own for name, own in zip(columns, digests, strict=True)):
            raise DataChanged

    def _columns(self, names: Sequence[str]) -> dict[str, Column]:
        # Coding long text is slow, and frames' libraries do it without the interpreter lock.
        long = self._library in ("pandas", "polars") and len(self.frame) > PARALLEL_ROWS
        return dict(zip(names, in_parallel(self._column, names) if long else map(self._column, names), strict=True))

    def _column(self, name: str) -> Column:
        if name not in self._keys:
            return to_column(name, self.frame.index.get_level_values(name))
        if self._library == "pyarrow":
            return arrow_column(name, self.frame)
        if self._library == "pandas":
            return pandas_column(name, self.frame[self._keys[name]])
        return to_column(
            name, self.frame.get_column(name) if self._library == "polars" else self.frame[self._keys[name]]
        )


class _Guard:
    """Called before each pass."""

    def __init__(self, snapshot: Snapshot, columns: Mapping[str, Column]) -> None:
        self._snapshot, self._columns = snapshot, columns

    def __call__(self) -> None:
        held = one_reading.held.get()
        if held is None or self not in held:
            self._snapshot.verify(self._columns)
        if held is not None:
            held[self] = True


def _check_indexes(columns: dict[str, Any]) -> None:
    """Columns are paired by position, where pandas would pair them by label."""
    indexes = [(name, values.index) for name, values in columns.items() if hasattr(values, "iloc")]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]):
            raise LeastwiseError(
                f"The Series {indexes[0][0]!r} and {name!r} have different indexes. Pass `pd.DataFrame(data)` to "
                "pair them by label, or `.to_numpy()` of each to pair them by position."
            )
