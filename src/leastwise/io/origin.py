"""Where data came from, so that no output replaces it."""

import glob
import io
import os
import pickle
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from leastwise.io.frames import library_of


@dataclass(frozen=True)
class Origin:
    """`places` are the files and globs that are read. A frame may not say all of them, and is then known by
    the names of its `columns`."""

    places: tuple[str, ...] = ()
    columns: frozenset[str] = frozenset()

    @classmethod
    def of_files(cls, paths: Iterable[Path]) -> "Origin":
        return cls(tuple(map(str, paths)))

    def reads(self, target: Path) -> bool:
        """Whether this existing file is in one of the places, under whatever name."""
        found = (path for place in self.places for path in (place, *glob.glob(place)))
        return any(os.path.exists(path) and target.samefile(path) for path in found)

    def resembles(self, columns: Collection[str]) -> bool:
        """Whether a table has all the frame's columns, or the two share most of theirs."""
        shared = len(self.columns.intersection(columns))
        return 0 < shared == len(self.columns) or 2 * shared > max(len(self.columns), len(columns), 2)


def scanned_by(query: Any) -> tuple[str, ...]:
    """The files that a polars lazy frame reads. Of several, its plan names the first, which stands for its kind."""
    places = []
    for first, others in re.findall(
        r" SCAN \[(.+?)(, \.\.\. \d+ other sources?)?\]$", query.explain(optimized=False), re.MULTILINE
    ):
        places += [first, *first.split(", ")]
        if others:
            # Partitions such as year=2020 are in folders side by side.
            folder = re.sub(r"[^/\\]*=[^/\\]*", "*", glob.escape(os.path.dirname(first)))
            places.append(os.path.join(folder, re.sub(r"\d+", "*", glob.escape(os.path.basename(first)))))
    return tuple(map(os.path.abspath, places))


def mentioned_in(frame: Any) -> tuple[str, ...]:
    """The files that the tasks of a Dask frame are given, found by pickling the tasks as Dask would."""
    import cloudpickle  # type: ignore[import-untyped]

    texts = set()

    class Visitor(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> int | None:
            if isinstance(value, str | Path):
                texts.add(str(value))
            is_rows = isinstance(value, np.ndarray) or library_of(value) == "pandas"
            return 0 if is_rows else None

    visitor = Visitor(io.BytesIO())
    for task in frame.dask.values():
        with suppress(TypeError, pickle.PicklingError):
            visitor.dump(task)
    return tuple(os.path.abspath(text) for text in texts if os.path.isfile(text))
