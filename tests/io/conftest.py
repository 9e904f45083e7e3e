import json

import dask.dataframe as dd
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import leastwise as lw


def save_sheet(path, rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(list(row))
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


def saved(path, write):
    write(path)
    return path


def json_lines(frame):
    return "".join(json.dumps(record) + "\n" for record in frame.to_dict("records"))


UNTYPED = {
    "csv": lambda frame, at: saved(at / "a.csv", lambda path: frame.to_csv(path, index=False)),
    "excel": lambda frame, at: save_sheet(at / "a.xlsx", [frame.columns, *frame.itertuples(index=False)]),
    "jsonl": lambda frame, at: saved(at / "a.jsonl", lambda path: path.write_text(json_lines(frame))),
}
TYPED = {
    "pandas": lambda frame, _: frame,
    "objects": lambda frame, _: frame.astype(object),
    "polars": lambda frame, _: pl.from_pandas(frame),
    "lazy": lambda frame, _: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame, _: pa.Table.from_pandas(frame),
    "dict": lambda frame, _: frame.to_dict("list"),
    "dask": lambda frame, _: dd.from_pandas(frame, npartitions=5),
    "parquet": lambda frame, at: saved(at / "a.parquet", frame.to_parquet),
    "stata": lambda frame, at: saved(at / "a.dta", lambda path: frame.to_stata(path, write_index=False, version=118)),
}
STREAMED = {"streamed csv": UNTYPED["csv"], "streamed parquet": TYPED["parquet"]}
HOLDERS = UNTYPED | TYPED | STREAMED


@pytest.fixture(params=HOLDERS)
def held(request, tmp_path, monkeypatch):
    """Call it with columns and any options of `read`, to get them in each kind of file and frame in turn."""
    if request.param in STREAMED:
        monkeypatch.setattr("leastwise.io.streams.WHOLE_BYTES", 0)
        monkeypatch.setattr("leastwise.io.files.dataset.BATCH_ROWS", 8)

    def hold(columns, **options):
        data = HOLDERS[request.param](pd.DataFrame(columns), tmp_path)
        return lw.read(data, **options) if options else data

    hold.typed = HOLDERS[request.param] not in UNTYPED.values()
    return hold


@pytest.fixture(params=["csv", "excel"])
def table(request, tmp_path):
    """Call it with rows of cells, to get them as a CSV file and as a worksheet."""

    def save(rows, **options):
        if request.param == "excel":
            return lw.read(save_sheet(tmp_path / "a.xlsx", rows), **options)
        width = max(map(len, rows))
        pd.DataFrame([[*row, *[None] * (width - len(row))] for row in rows], dtype=object).to_csv(
            tmp_path / "a.csv", index=False, header=False
        )
        return lw.read(tmp_path / "a.csv", **options)

    return save


@pytest.fixture
def sheet(tmp_path):
    return lambda rows, merged=(): save_sheet(tmp_path / "a.xlsx", rows, merged)
