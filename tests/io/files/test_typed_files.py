import pickle
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import leastwise as lw
from leastwise import read
from leastwise.errors import LeastwiseWarning
from leastwise.io.files import columnar, labelled, store
from leastwise.io.files.opening import scan

FRAME = pl.DataFrame({"x": [1 / 3, 1e-12, None], "k": [1, 2, 3], "g": ["NA", "b", "c"], "d": [date(2020, 1, 2)] * 3})


@pytest.mark.parametrize("budget", [0, 10**6])
@pytest.mark.parametrize("writer", ["parquet", "ipc", "ipc_stream", "ndjson", "json", "excel", "csv"])
def test_round_trip(tmp_path, monkeypatch, writer, budget):
    monkeypatch.setattr(store, "MEMORY_BUDGET", budget)
    monkeypatch.setattr(columnar, "PIECE_ROWS", 2)
    with (tmp_path / "data").open("wb") as file:
        getattr(FRAME, f"write_{writer}")(file)
    data = read(tmp_path / "data")
    assert data.collect().equals(FRAME)
    parts = pickle.loads(pickle.dumps(data.parts(data.columns)))
    assert pl.concat(part() for part in parts).equals(FRAME)


def test_a_partitioned_folder(tmp_path):
    FRAME.write_parquet(tmp_path / "set", partition_by="k")
    assert read(tmp_path / "set").collect(FRAME.columns).equals(FRAME)


@pytest.mark.parametrize(("write", "name"), [(pyreadstat.write_dta, "a.dta"), (pyreadstat.write_sav, "a.sav")])
def test_value_labels(tmp_path, monkeypatch, write, name):
    monkeypatch.setattr(labelled, "CHUNK_CELLS", 4)
    path = str(tmp_path / name)
    labels = {"level": {2: "high", 1: "low"}, "age": {99: "refused"}}
    frame = pd.DataFrame({"level": [2, 1, 2], "age": [30, 99, 41]})
    write(frame, path, variable_value_labels=labels, column_labels={"age": "Age in years"})
    with pytest.warns(LeastwiseWarning, match="refused"):
        result = read(path).collect()
    assert result.rows() == [("high", 30), ("low", 99), ("high", 41)]
    assert result["level"].dtype == pl.Enum(["low", "high"])
    assert read(path, missing=99).collect()["age"].to_list() == [30, None, 41]
    assert read(path).labels == {"age": "Age in years"}


def test_lazy_frames_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MEMORY_BUDGET", 0)
    pl.DataFrame({"a": range(500), "b": range(500)}).write_parquet(tmp_path / "a.parquet")
    frame = pl.scan_parquet(tmp_path / "a.parquet")
    for query in (frame, frame.filter(pl.col("a") >= 0), frame.sort(pl.col("a").shuffle())):
        data = scan(query)
        first = data.collect(["a"])["a"].to_list()
        assert first == data.collect(["b"])["b"].to_list()
        assert sorted(first) == list(range(500))


def test_stata_floats_match_missing_codes_and_stay_single(tmp_path):
    pd.DataFrame({"x": [99.9, 1.5]}, dtype="float32").to_stata(tmp_path / "a.dta", write_index=False)
    column = read(tmp_path / "a.dta", missing=99.9).collect()["x"]
    assert (column.dtype, column.to_list()) == (pl.Float32, [None, 1.5])


@pytest.mark.parametrize(
    ("display", "value"),
    [
        *((display, date(2020, 1, 1)) for display in ("%td", "%-td", "%tdnn/dd/CCYY")),
        ("%tcDDmonCCYY_HH:MM", datetime(1960, 1, 1, 0, 0, 21, 915000)),
        ("%tm", 21915),
    ],
)
def test_stata_dates_in_any_display_format(tmp_path, display, value):
    pyreadstat.write_dta(pd.DataFrame({"t": [21915.0]}), str(tmp_path / "a.dta"), variable_format={"t": display})
    assert read(tmp_path / "a.dta").collect().item() == value


def test_columns_read_apart_line_up(tmp_path, monkeypatch):
    monkeypatch.setattr(labelled, "CHUNK_CELLS", 14)
    pyreadstat.write_sav(pd.DataFrame({"a": range(50), "b": range(50), "c": range(50)}), str(tmp_path / "a.sav"))
    data = read(tmp_path / "a.sav")
    data.collect(["b"])
    assert data.collect().rows() == [(i, i, i) for i in range(50)]
    assert sum(batch.height for batch in data.batches([])) == 50


def test_a_grouped_lazy_frame_can_be_refitted_with_more_columns():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(
        {"k": rng.integers(0, 20_000, 400_000), **dict(zip("xzy", rng.normal(size=(3, 400_000)), strict=True))}
    )
    groups = rows.lazy().group_by("k").agg(pl.col("x", "z", "y").mean())
    query = groups.with_columns(g=(pl.col("k") % 3).cast(pl.String).cast(pl.Categorical)).sort(pl.col("k").shuffle())
    small = lw.ols("y ~ x + g", query)
    large = small.refit("y ~ x + g + z")
    assert dict(large.coef) == pytest.approx(dict(lw.ols("y ~ x + g + z", query.collect()).coef), rel=1e-9)
    assert lw.compare(small, large).tests[0].p == pytest.approx(large.p["z"])
    with pytest.raises(lw.LeastwiseError, match="draws other rows"):
        lw.ols("y ~ x", groups.select(pl.all().sample(100))).refit("y ~ x + z")
