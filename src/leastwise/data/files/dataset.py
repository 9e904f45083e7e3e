"""The one face that every file format and lazy frame shows to the rest of the library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leastwise.data.arrays import Array
from leastwise.data.files.location import File, reading
from leastwise.errors import LeastwiseError, listing, suggestion

if TYPE_CHECKING:
    import polars as pl

    from leastwise.data.inputs import Distributed

BATCH_ROWS = 2**18
BATCH_BYTES = 16 * 2**20

Progress = Callable[[float | None], None]
Loader = Callable[[], "pl.DataFrame"]


class Source(ABC):
    """Rows in a fixed order, in pieces of any size."""

    columns: list[str]

    def labels(self) -> dict[str, str]:
        return {}

    def arrays(self, columns: list[str]) -> dict[str, Array] | None:
        return None

    @abstractmethod
    def prepare(self, columns: list[str], progress: Progress | None) -> dict[str, "pl.DataType"]:
        """Do whatever is done once for `columns`, and give their types."""

    @abstractmethod
    def pieces(self, columns: list[str]) -> Iterator["pl.DataFrame"]:
        """At least one frame of prepared columns."""

    @abstractmethod
    def row_estimate(self) -> int | None: ...

    @abstractmethod
    def parts(self, columns: list[str]) -> list[Loader]: ...


class Dataset:
    """A table in files or in a lazy frame. Columns are read when they are first used.

    Attributes:
        columns: The column names, in file order.
        labels: Variable labels from Stata, SPSS and SAS files.
        names: The paths as they were given, and `name` the same in one text.
        paths: The files that hold the data.
        options: The options of `read` that were given.
    """

    def __init__(self, source: Source, names: list[str], files: Sequence[File], options: dict[str, Any]) -> None:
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
        from leastwise.data.cluster import current_client
        from leastwise.data.inputs import Distributed

        if current_client() is None:
            raise LeastwiseError("There is no Dask client. Connect first, with `dask.distributed.Client(address)`.")
        return Distributed(self)

    def arrays(self, columns: Sequence[str]) -> dict[str, Array] | None:
        """`columns` in NumPy, if they are small and clean enough to read without polars. Gaps are NaN, NaT or None."""
        with reading(self.name):
            arrays = self._source.arrays(self._known(columns))
            self._check_unchanged()
        return arrays

    def prepare(self, columns: Sequence[str], *, progress: Progress | None = None) -> "pl.DataFrame":
        """Parse `columns` if they need it, and give a frame with their types and no rows."""
        import polars as pl

        return pl.DataFrame([pl.Series(name, dtype=dtype) for name, dtype in self._types(columns, progress).items()])

    def batches(self, columns: Sequence[str], *, progress: Progress | None = None) -> Iterator["pl.DataFrame"]:
        """One pass over `columns` in file order: at least one batch, all with the same types.

        Batches have `BATCH_ROWS` rows for up to 8 columns, and half as many for each doubling beyond.
        `progress` is called with the fraction done while a file is parsed for the first time.
        """
        wanted = list(self._types(columns, progress))
        with reading(self.name):
            for batch in regroup(self._source.pieces(wanted), batch_rows(len(wanted))):
                yield batch if columns else batch.drop(batch.columns)
            self._check_unchanged()

    def collect(self, columns: Sequence[str] | None = None) -> "pl.DataFrame":
        """The chosen columns, or all of them, as one frame in memory."""
        import polars as pl

        columns = [columns] if isinstance(columns, str) else columns
        return pl.concat(self.batches(self.columns if columns is None else columns))

    def row_estimate(self) -> int | None:
        """About how many rows there are, if that is cheap to tell."""
        with reading(self.name):
            return self._source.row_estimate()

    def parts(self, columns: Sequence[str]) -> list[Loader]:
        """Picklable loaders of consecutive rows, for processes that see the same paths."""
        if any(file.piped for file in self._files):
            raise LeastwiseError("Workers cannot read standard input or a pipe. Save the data where they can see it.")
        with reading(self.name):
            self._check_unchanged()
            return self._source.parts(self._known(columns))

    def _types(self, columns: Sequence[str], progress: Progress | None) -> dict[str, "pl.DataType"]:
        with reading(self.name):
            self._check_unchanged()
            return self._source.prepare(self._known(columns), progress)

    def _known(self, columns: Sequence[str]) -> list[str]:
        known = set(self.columns)
        for name in columns:
            if name not in known:
                raise LeastwiseError(f"{self.name!r} has no column {name!r}. {suggestion(str(name), self.columns)}")
        # With no column asked for, one is still needed to count the rows.
        return list(dict.fromkeys(columns)) or self.columns[:1]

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
