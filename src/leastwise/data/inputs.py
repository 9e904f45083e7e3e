"""Whatever the user passed as `data`: its column names, and a source for some of them."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leastwise.data.blocks import Chunk
from leastwise.data.columns import Column
from leastwise.data.frames import arrow_column, build_frame, library_of, pandas_column, to_column
from leastwise.data.origin import Origin, mentioned_in, scanned_by
from leastwise.data.sources import MemorySource, Source, open_dataset
from leastwise.data.threads import in_parallel
from leastwise.errors import LeastwiseError, suggestion

if TYPE_CHECKING:
    from leastwise.data.files import Dataset

PARALLEL_ROWS = 200_000
_STATA_PREFIXES = {"i": "C", "l": "lag", "d": "diff"}


class Distributed:
    """Files to be read by the workers of the current Dask client."""

    def __init__(self, dataset: "Dataset") -> None:
        self.dataset = dataset


class Input:
    """Refers to the user's data and never changes it.

    `dataset` is set for files and lazy frames, and `frame` for everything else.
    """

    def __init__(self, data: Any) -> None:
        self.library = library_of(data)
        self.frame: Any = data
        self.dataset: Dataset | None = None
        self.distributed = isinstance(data, Distributed)
        self._query = data if self.library == "polars" and hasattr(data, "collect") else None
        keys: list[Any]
        if self.library in ("pandas", "dask") and hasattr(getattr(data, "columns", None), "tolist"):
            keys = data.columns.tolist()
        elif self.library == "polars" and hasattr(data, "get_column"):
            keys = data.columns
        elif self.library == "pyarrow" and hasattr(data, "column_names"):
            keys = data.column_names
        elif isinstance(data, Mapping):
            self.library, keys = "", list(data)
        elif getattr(getattr(data, "dtype", None), "names", None):
            keys = list(data.dtype.names)
        else:
            self.dataset, self.frame = data.dataset if self.distributed else _dataset(data, self.library), None
            keys = self.dataset.columns
        self._keys = {str(key): key for key in keys}
        self.columns = list(self._keys)
        self._repeated = [n for n, c in Counter(map(str, keys)).items() if c > 1] if len(keys) > len(self._keys) else []

    @classmethod
    def of(cls, data: Any) -> "Input":
        return data if isinstance(data, Input) else cls(data)

    @property
    def labels(self) -> dict[str, str]:
        """Descriptions of variables, where the file has them."""
        return self.dataset.labels if self.dataset else {}

    @property
    def paths(self) -> list[Path]:
        return self.dataset.paths if self.dataset else []

    @cached_property
    def origin(self) -> Origin:
        if self.paths:
            return Origin.of_files(self.paths)
        places: tuple[str, ...] = ()
        if self.library == "dask":
            places = mentioned_in(self.frame)
        elif self._query is not None:
            places = scanned_by(self._query)
        return Origin(places, frozenset(self.columns))

    @property
    def index(self) -> Any:
        return self.frame.index if self.library == "pandas" else None

    def build_frame(self, columns: Mapping[str, Any], index: Any = None) -> Any:
        """A frame of the same kind as the input."""
        return build_frame(self.library, columns, index)

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._keys and name not in self._index_names():
                raise LeastwiseError(f"The data has no column {name!r}. {self._hint(name)}")
            if name in self._repeated:
                raise LeastwiseError(f"The data has two columns named {name!r}. Rename or drop one.")

    def _hint(self, name: str) -> str:
        prefix, _, rest = name.partition(".")
        if rest in self._keys and (function := _STATA_PREFIXES.get(prefix.lower())):
            return f"Write {function}({rest})."
        return suggestion(name, self.columns)

    def _index_names(self) -> Sequence[Any]:
        if self.library == "pandas":
            return list(self.frame.index.names)
        return [self.frame.index.name] if self.library == "dask" else []

    def open(self, names: Sequence[str]) -> Source:
        self.require(names)
        if self.dataset and not self.distributed:
            return open_dataset(self.dataset, names)
        if self.dataset or self.library == "dask":
            from leastwise.data.cluster import DaskSource, partitions_of

            keys = [self._keys[name] for name in names if name in self._keys]
            parts = self.dataset.parts(names) if self.dataset else partitions_of(self.frame[keys])
            return DaskSource.of_partitions(parts, names)
        if not self.library and isinstance(self.frame, Mapping):
            _check_indexes({name: self.frame[self._keys[name]] for name in names})
        # Coding long text is slow, and frames' libraries do it without the interpreter lock.
        long = self.library in ("pandas", "polars") and len(self.frame) > PARALLEL_ROWS
        columns = dict(zip(names, in_parallel(self._column, names) if long else map(self._column, names), strict=True))
        if len(set(map(len, columns.values()))) > 1:
            lengths = ", ".join(f"{name!r} has {len(column):,}" for name, column in columns.items())
            raise LeastwiseError(f"The columns differ in length: {lengths}.")
        return MemorySource(Chunk(columns))

    def _column(self, name: str) -> Column:
        if name not in self._keys:
            return to_column(name, self.frame.index.get_level_values(name))
        if self.library == "pyarrow":
            return arrow_column(name, self.frame)
        if self.library == "pandas":
            return pandas_column(name, self.frame, self.frame.columns.get_loc(self._keys[name]))
        return to_column(
            name, self.frame.get_column(name) if self.library == "polars" else self.frame[self._keys[name]]
        )


def _check_indexes(columns: dict[str, Any]) -> None:
    """Columns are paired by position, where pandas would pair them by label."""
    indexes = [(name, values.index) for name, values in columns.items() if hasattr(values, "iloc")]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]):
            raise LeastwiseError(
                f"The Series {indexes[0][0]!r} and {name!r} have different indexes. Pass `pd.DataFrame(data)` to "
                "pair them by label, or `.to_numpy()` of each to pair them by position."
            )


def _dataset(data: Any, library: str) -> "Dataset":
    from leastwise.data.files import Dataset, read, scan

    if isinstance(data, Dataset):
        return data
    if library == "polars" and hasattr(data, "collect"):
        return scan(data)
    paths = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        return read(data)
    if hasattr(data, "__arrow_c_stream__") and not library.startswith(("pandas", "polars")):
        import polars as pl

        return scan(pl.DataFrame(data).lazy())
    raise LeastwiseError(
        f"data must be a pandas, polars, Arrow or Dask frame, a dict of arrays, or a path; not {type(data).__name__}."
    )
