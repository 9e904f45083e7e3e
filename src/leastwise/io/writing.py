"""Stream frames to one file, all or nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from leastwise.blocks.arrays import Array
from leastwise.errors import LeastwiseError
from leastwise.io.atomic import atomic_file
from leastwise.io.origin import Origin


def with_empty_records(batches: Iterable[pl.DataFrame], find: Callable[[], Array]) -> Iterator[pl.DataFrame]:
    """With a row of nulls for each record of the input that had no cells. `find` is `Dataset.empty_records`."""
    done, places, batch = 0, None, None
    for batch in batches:
        # Only now, when the file has been parsed for its cells.
        places = find() if places is None else places
        own = places[np.searchsorted(places, done) : np.searchsorted(places, done + batch.height)] - done
        done += batch.height
        yield batch.vstack(batch.clear(1))[np.insert(np.arange(batch.height), own, batch.height)] if len(own) else batch
    if batch is not None and places is not None and (last := len(places) - np.searchsorted(places, done)):
        yield batch.clear(int(last))


def write_batches(batches: Iterable[pl.DataFrame], path: str | PathLike[str], inputs: Sequence[Origin]) -> Path:
    """As CSV or Parquet, by the suffix. None of `inputs` is ever replaced."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise LeastwiseError(f"Cannot tell the format of {str(path)!r}. End it in .csv or .parquet.")
    with atomic_file(path, inputs) as file:
        if suffix == ".csv":
            for number, batch in enumerate(batches):
                # A lone empty cell would be an empty line, which readers skip.
                batch.write_csv(file, include_header=not number, null_value="NA" if batch.width == 1 else "")
        else:
            _write_parquet(iter(batches), file)
    return Path(path)


def _write_parquet(batches: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(batches)
    with ParquetWriter(file, first.to_arrow().schema, compression="zstd", use_dictionary=False) as writer:
        for batch in chain([first], batches):
            writer.write_table(batch.to_arrow())
