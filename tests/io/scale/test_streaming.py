import threading
from functools import partial

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from scale_cases import CASES, ROWS, assert_same_fit, awkward_frame

import leastwise as lw
from leastwise.blocks import memory
from leastwise.io.files import columnar, dataset, delimited, lazy, store

FRAME = awkward_frame()


@pytest.fixture(autouse=True)
def nothing_fits_in_memory(monkeypatch):
    monkeypatch.setattr("leastwise.io.streams.WHOLE_BYTES", 0)
    monkeypatch.setattr(store, "MEMORY_BUDGET", 0)
    monkeypatch.setattr(dataset, "BATCH_ROWS", 256)
    monkeypatch.setattr(columnar, "PIECE_ROWS", 512)
    monkeypatch.setattr(lazy, "PIECE_ROWS", 500)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 50_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    FRAME.to_parquet(folder / "a.parquet")
    FRAME.to_csv(folder / "a.csv", index=False)
    return folder


def opened(folder, kind):
    if kind == "lazy":
        return pl.scan_parquet(folder / "a.parquet").filter(pl.col("w") > 0)
    return dd.from_pandas(FRAME, npartitions=5) if kind == "dask" else folder / f"a.{kind}"


@pytest.mark.parametrize("kind", ["parquet", "csv", "lazy", "dask"])
@pytest.mark.parametrize("case", CASES)
def test_streams_give_the_answer_in_memory(folder, kind, case):
    name, formula, options = CASES[case]
    fit = partial(getattr(lw, name), formula, **options)
    streamed = fit(opened(folder, kind))
    assert streamed.sample.source.only_chunk is None or case in ("lags", "ar1")
    assert_same_fit(streamed, fit(FRAME))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_predictions_stream_to_a_file(folder, tmp_path, suffix):
    fit, path = lw.ols("y ~ x + z + g", FRAME, vcov="HC1"), tmp_path / f"out.{suffix}"
    fit.predict(folder / "a.parquet", interval="confidence", output=path)
    written = getattr(pl, f"read_{suffix}")(path)
    np.testing.assert_allclose(written.to_numpy(), fit.predict(FRAME, interval="confidence"), rtol=1e-12)
    assert written["fit"].null_count() > 0


def test_text_is_parsed_once(folder, monkeypatch):
    parsed, chunks = [], delimited.Delimited.chunks
    monkeypatch.setattr(
        delimited.Delimited, "chunks", lambda self, names, floats: parsed.append(names) or chunks(self, names, floats)
    )
    lw.ols("y ~ x + g", folder / "a.csv").with_vcov("HC3")
    assert parsed == [["y", "x", "g"]]


@pytest.mark.parametrize("kind", ["parquet", "lazy", "dask"])
def test_holding_every_row_is_refused_early(folder, monkeypatch, kind):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1e9)
    for module in ("streams", "dask"):
        monkeypatch.setattr(f"leastwise.io.{module}.GATHERED_CELL_BYTES", 1e9 / ROWS)
    with pytest.raises(lw.LeastwiseError, match="holds every row"):
        lw.ols("y ~ x", opened(folder, kind), time="t")


def test_a_float32_total_is_collinear_wherever_it_is(tmp_path):
    frame = FRAME[["y", "d", "w"]].astype("float32")
    frame["total"] = frame["d"] + frame["w"]
    frame.to_parquet(tmp_path / "a.parquet")
    for data in (frame, tmp_path / "a.parquet", dd.from_pandas(frame, npartitions=3)):
        assert list(lw.ols("y ~ d + w + total", data).coef) == ["Intercept", "d", "w"]


def test_a_shuffled_dask_frame_is_the_same_on_every_pass():
    frame = dd.from_pandas(FRAME, npartitions=12)
    firms = dd.from_pandas(FRAME[["firm"]].drop_duplicates(), npartitions=6)
    for shuffled in (frame.shuffle("firm"), frame.merge(firms, on="firm", broadcast=False)):
        assert_same_fit(lw.ols("y ~ x", shuffled), lw.ols("y ~ x", FRAME))


def test_a_failed_pass_leaves_no_reader_behind(folder):
    before = set(threading.enumerate())
    with pytest.raises(lw.LeastwiseError, match="negative"):
        lw.ols("y ~ x", folder / "a.parquet", weights="d")
    assert {thread for thread in threading.enumerate() if not thread.daemon} <= before
