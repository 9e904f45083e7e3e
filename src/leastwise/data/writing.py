"""Stream frames to one file, all or nothing."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from leastwise.data.atomic import atomic_path
from leastwise.errors import LeastwiseError


def write_batches(batches: Iterable[pl.DataFrame], path: str | Path, inputs: Iterable[Path]) -> Path:
    """As CSV or Parquet, by the suffix. None of `inputs` is ever replaced."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise LeastwiseError(f"Cannot tell the format of {str(path)!r}. End it in .csv or .parquet.")
    with atomic_path(path, protect=inputs) as temporary:
        if suffix == ".csv":
            with temporary.open("wb") as file:
                for number, batch in enumerate(batches):
                    # A lone empty cell would be an empty line, which readers skip.
                    batch.write_csv(file, include_header=not number, null_value="NA" if batch.width == 1 else "")
        else:
            with tempfile.TemporaryDirectory() as folder:
                for number, batch in enumerate(batches):
                    batch.write_ipc(Path(folder, f"{number:09}.arrow"))
                pl.scan_ipc(sorted(Path(folder).iterdir())).sink_parquet(temporary)
    return Path(path)
