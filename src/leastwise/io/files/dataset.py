"""The one face that every file format and lazy frame shows to the rest of the library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.errors import LeastwiseError, listing, matching, suggestion
from leastwise.io.files.location import File, reading
from leastwise.io.scheduler import current_client
from leastwise.io.text.evidence import Conventions

if TYPE_CHECKING:
    import polars as pl

BATCH_ROWS = 2**18
BATCH_BYTES = 16 * 2**20

Progress = Callable[[float | None], None]
Loader = Callable[[], "pl.DataFrame"]


class Reader(ABC):
    """Rows in a fixed order, in pieces of any size."""

    columns: list[str]

    def labels(self) -> dict[str, str]:
        return {}

    def value_labels(self, name: str) -> dict[float, str]:
        return {}

    def conventions(self, name: str) -> Conventions:
        """For the cells of a column that comes as text."""
        return Conventions()

    def empty_records(self) -> Array:
        """For each record that was left out, how many rows come before it."""
        return np.empty(0, np.intp)

    @abstractmethod
    def prepare(
        self, columns: list[str], verbatim: Collection[str], progress: Progress | None
    ) -> dict[str, "pl.DataType"]:
        """Do whatever is done once for `columns`, and give their types. `verbatim` ones must lose no spelling."""

    @abstractmethod
    def pieces(self, columns: list[str], verbatim: Collection[str]) -> Iterator["pl.DataFrame"]:
        """At least one frame of prepared columns."""

    @abstractmethod
    def row_estimate(self) -> int | None: ...

    @abstractmethod
    def parts(self, columns: list[str], verbatim: Collection[str]) -> list[Loader]: ...


class Dataset:
    """A table in files or in a lazy frame. Columns are read when they are first used.

    Attributes:
        columns: The column names, in file order.
        labels: Variable labels from Stata, SPSS and SAS files.
        names: The paths as they were given, and `name` the same in one text.
        paths: The files that hold the data.
        options: The options of `read` that were given.
    """

    def __init__(self, source: Reader, names: list[str], files: Sequence[File], options: dict[str, Any]) -> None:
        self._source = source
        self._files = files
        self.columns: list[str] = list(source.columns)
        self.labels: dict[str, str] = source.labels()
        self.names, self.name = names, ", ".join(names)
        self.paths: list[Path] = [file.path for file in files if not file.piped]
        self.options = options

    def __repr__(self) -> str:
        files = f" ({len(self.paths):,} files)" if len(self.paths) > 1 else ""
        return f"<Dataset {self.name!r}{files} with {len(self.columns):,} columns: {listing(self.columns, most=12)}>"

    def on_cluster(self) -> "Distributed":
        """The same data, to be read by the workers of the current Dask client. They must see the same paths."""
        if current_client() is None:
            raise LeastwiseError("There is no Dask client. Connect first, with `dask.distributed.Client(address)`.")
        return Distributed(self)

    def conventions(self, name: str) -> Conventions:
        return self._source.conventions(name)

    def value_labels(self, name: str) -> dict[float, str]:
        return self._source.value_labels(name)

    def empty_records(self) -> Array:
        """For each record with no cells, which is no row, how many rows come before it."""
        with reading(self.name):
            return self._source.empty_records()

    def prepare(
        self, columns: Sequence[str], *, verbatim: Collection[str] = (), progress: Progress | None = None
    ) -> "pl.DataFrame":
        """Parse `columns` if they need it, and give a frame with their types and no rows.

        Columns in `verbatim` stay text unless their values would be written the same way again. So does any column
        whose first rows do not settle how it is read. `progress` is called with the fraction done.
        """
        import polars as pl

        types = self._types(columns, verbatim, progress)
        return pl.DataFrame([pl.Series(name, dtype=dtype) for name, dtype in types.items()])

    def batches(self, columns: Sequence[str], *, verbatim: Collection[str] = ()) -> Iterator["pl.DataFrame"]:
        """One pass over `columns` in file order: at least one batch, all with the types that `prepare` gives.

        Batches have `BATCH_ROWS` rows for up to 8 columns, and half as many for each doubling beyond.
        """
        wanted = list(self._types(columns, verbatim, None))
        with reading(self.name):
            for batch in regroup(self._source.pieces(wanted, verbatim), batch_rows(len(wanted))):
                yield batch if columns else batch.drop(batch.columns)
            self._check_unchanged()

    def collect(self, columns: Sequence[str] | None = None) -> "pl.DataFrame":
        """The chosen columns, or all of them, as one frame in memory."""
        import polars as pl

        from leastwise.io.files.converters import finished

        columns = [columns] if isinstance(columns, str) else columns
        frame = pl.concat(self.batches(self.columns if columns is None else columns))
        return pl.DataFrame([finished(one, self.conventions(one.name), self.value_labels(one.name)) for one in frame])

    def row_estimate(self) -> int | None:
        """About how many rows there are, if that is cheap to tell."""
        with reading(self.name):
            return self._source.row_estimate()

    def parts(self, columns: Sequence[str], *, verbatim: Collection[str] = ()) -> list[Loader]:
        """Picklable loaders of consecutive rows, for processes that see the same paths."""
        if any(file.piped for file in self._files):
            raise LeastwiseError("Workers cannot read standard input or a pipe. Save the data where they can see it.")
        with reading(self.name):
            self._check_unchanged()
            return self._source.parts(self.named(columns), verbatim)

    def named(self, columns: Sequence[str]) -> list[str]:
        """The data's own names for these columns. With none asked for, one is still needed to count the rows."""
        known, found = set(self.columns), []
        for name in columns:
            if (own := matching(str(name), known)) is None:
                raise LeastwiseError(f"{self.name!r} has no column {name!r}. {suggestion(str(name), self.columns)}")
            found.append(own)
        return list(dict.fromkeys(found)) or self.columns[:1]

    def _types(
        self, columns: Sequence[str], verbatim: Collection[str], progress: Progress | None
    ) -> dict[str, "pl.DataType"]:
        with reading(self.name):
            self._check_unchanged()
            return self._source.prepare(self.named(columns), verbatim, progress)

    def _check_unchanged(self) -> None:
        for file in self._files:
            file.check_unchanged()


def batch_rows(columns: int) -> int:
    rows = BATCH_ROWS
    while rows > 1 and 8 * rows * columns > BATCH_BYTES:
        rows //= 2
    return rows


def regroup(pieces: Iterable["pl.DataFrame"], rows: int) -> Iterator["pl.DataFrame"]:
    """The same rows in frames of exactly `rows`, but for the last. Nothing is copied."""
    rest = None
    started = False
    for piece in pieces:
        rest = piece if rest is None or rest.is_empty() else rest.vstack(piece)
        while rest.height >= rows:
            started = True
            yield rest.head(rows)
            rest = rest.slice(rows)
    if rest is not None and (rest.height or not started):
        yield rest


class Distributed:
    """Files to be read by the workers of the current Dask client."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
