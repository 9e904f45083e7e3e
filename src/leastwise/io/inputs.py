"""Whatever the user passed as `data`: its column names, and a source for some of them."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Chunk
from leastwise.blocks.sources import MemorySource, Source
from leastwise.errors import DataChanged, LeastwiseError, matching, suggestion
from leastwise.io.files.dataset import Dataset, Distributed
from leastwise.io.frames import SAVED_INDEX, build_frame, library_of
from leastwise.io.interpretation import Meanings, interpreted
from leastwise.io.options import Options
from leastwise.io.origin import Origin, mentioned_in, scanned_by
from leastwise.io.snapshot import Snapshot
from leastwise.io.streams import open_dataset
from leastwise.io.text.evidence import Conventions

_STATA_PREFIXES = {"i": "C", "l": "lag", "d": "diff"}
_USUAL = Conventions()


class Input:
    """Refers to the user's data and never changes it. `options` say how the cells of a frame are read.

    `dataset` is set for files and lazy frames, and `frame` for everything else.
    """

    def __init__(self, data: Any, options: Options | None = None) -> None:
        self.library, self.options = library_of(data), options
        self.dataset: Dataset | None = None
        self.distributed = isinstance(data, Distributed)
        self._query = data if self.library == "polars" and hasattr(data, "collect") else None
        self._conventions = _USUAL if options is None else Conventions(options)
        keys = _keys_of(data, self.library)
        if keys is None:
            self.dataset = data.dataset if self.distributed else _dataset(data, self.library)
            keys = self.dataset.columns
        self._keys = {str(key): key for key in keys}
        self.columns = list(self._keys)
        self._repeated = [n for n, c in Counter(map(str, keys)).items() if c > 1] if len(keys) > len(self._keys) else []
        self._aliases: dict[str, str] = {}
        in_memory = self.dataset is None and self.library != "dask" and not isinstance(data, Chunk)
        self._snapshot = Snapshot(data, self.library, self._keys) if in_memory else None
        self.frame: Any = self._snapshot.frame if self._snapshot else None if self.dataset else data
        # A Dask frame can be given new columns in place.
        self.frame = data.copy() if self.library == "dask" else self.frame

    @classmethod
    def of(cls, data: Any) -> "Input":
        return data if isinstance(data, Input) else cls(data)

    def __repr__(self) -> str:
        return f"<Data with {len(self.columns):,} columns, read with {self.reading_options}>"

    @property
    def reading_options(self) -> dict[str, Any]:
        return self.options.given() if self.options else self.dataset.options if self.dataset else {}

    @property
    def labels(self) -> dict[str, str]:
        """Descriptions of variables, where the file has them."""
        labels = self.dataset.labels if self.dataset else {}
        return labels | {alias: labels[name] for alias, name in self._aliases.items() if name in labels}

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

    def empty_records(self) -> Array:
        """For each record of a file that has no cells, and so is no row, how many rows come before it."""
        return self.dataset.empty_records() if self.dataset else np.empty(0, np.intp)

    def by_record(self, values: Array) -> Array:
        """From one value for each row, one for each record."""
        return np.insert(values, places, np.nan) if len(places := self.empty_records()) else values

    def find(self, name: str) -> str | None:
        """The data's own name for a column, which may differ in letter case."""
        return name if name in self._keys else matching(name, [*self._keys, *self._index_names()])

    def require(self, names: Iterable[str]) -> dict[str, str]:
        """The data's own name for each."""
        found = {}
        for name in names:
            if (own := self.find(name)) is None:
                raise LeastwiseError(f"The data has no column {name!r}. {self._hint(name)}")
            if own in self._repeated:
                raise LeastwiseError(f"The data has two columns named {own!r}. Rename or drop one.")
            found[name] = own
            if own != name:
                self._aliases[name] = own
        return found

    def _hint(self, name: str) -> str:
        prefix, _, rest = name.partition(".")
        if rest in self._keys and (function := _STATA_PREFIXES.get(prefix.lower())):
            return f"Write {function}({rest})."
        return suggestion(name, self.columns)

    def _index_names(self) -> list[str]:
        names = (
            self.frame.index.names
            if self.library == "pandas"
            else [self.frame.index.name]
            if self.library == "dask"
            else []
        )
        return [name for name in names if isinstance(name, str)]

    def including(self, names: Collection[str]) -> "Input":
        """For a changed call. Further columns come from the user's frame as it is now, if it still has these rows."""
        snapshot = self._snapshot
        if snapshot is None or snapshot.has_used(self.find(name) or name for name in names):
            return self
        now = Input(snapshot.live, self.options)
        if now._snapshot and now._snapshot.has_rows_of(snapshot):
            return now if all(map(now.find, names)) or not all(map(self.find, names)) else self
        if all(map(now.find, names)) and not all(map(self.find, names)):
            raise DataChanged
        return self

    def open(
        self, names: Sequence[str], keys: Collection[str] = (), universal: frozenset[str] | None = None
    ) -> tuple[Source, Meanings]:
        """The columns under these names. `keys` are used as labels, so a file must keep their spelling."""
        own, dataset = self.require(names), self.dataset
        if isinstance(self.frame, Chunk):
            return MemorySource(Chunk({name: self.frame.columns[name] for name in names})), Meanings()
        source = self._stored(own, keys)
        value_labels = {name: labels for name in own if dataset and (labels := dataset.value_labels(own[name]))}
        blanked = names if self.options and self.options.missing else ()
        if not (source.text_columns or source.zoned_columns or value_labels or blanked):
            return source, Meanings()

        def conventions(name: str) -> Conventions:
            return dataset.conventions(own[name]) if dataset and not self.options else self._conventions

        return interpreted(source, conventions, value_labels, blanked, universal)

    def _stored(self, own: dict[str, str], keys: Collection[str]) -> Source:
        if self._snapshot:
            return self._snapshot.open(own)
        verbatim = {own[name] for name in keys if name in own}
        if self.dataset and not self.distributed:
            return open_dataset(self.dataset, own, verbatim)
        from leastwise.io.dask import DaskSource, partitions_of

        stored = list(dict.fromkeys(own.values()))
        if self.dataset:
            return DaskSource.of_partitions(self.dataset.parts(stored, verbatim=verbatim), own)
        frame = self.frame[[self._keys[name] for name in stored if name in self._keys]]
        return DaskSource.of_partitions(partitions_of(frame), own)


def _keys_of(data: Any, library: str) -> list[Any] | None:
    """The names of the columns of data in memory or in Dask."""
    if library in ("pandas", "dask") and hasattr(getattr(data, "columns", None), "tolist"):
        return list(data.columns.tolist())
    if (library == "polars" and hasattr(data, "get_column")) or isinstance(data, Chunk):
        return list(data.columns)
    if library == "pyarrow" and hasattr(data, "column_names"):
        return [name for name in data.column_names if not re.fullmatch(SAVED_INDEX, name)]
    if isinstance(data, Mapping):
        return list(data)
    return list(names) if (names := getattr(getattr(data, "dtype", None), "names", None)) else None


def is_path(data: Any) -> bool:
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def _dataset(data: Any, library: str) -> "Dataset":
    from leastwise.io.files.opening import open_files, scan

    if isinstance(data, Dataset):
        return data
    if library == "polars" and hasattr(data, "collect"):
        return scan(data)
    if is_path(data):
        return open_files(data, Options())
    if hasattr(data, "__arrow_c_stream__") and not library.startswith(("pandas", "polars")):
        import polars as pl

        return scan(pl.DataFrame(data).lazy())
    raise LeastwiseError(
        f"data must be a pandas, polars, Arrow or Dask frame, a dict of arrays, or a path; not {type(data).__name__}."
    )
