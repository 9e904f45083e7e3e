import logging
import os
import pickle
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scale_cases import CASES, ROWS, assert_same_fit, awkward_frame

import leastwise as lw
from leastwise.io import dask as cluster
from leastwise.io import scheduler
from leastwise.io.files import columnar, delimited

FRAME = awkward_frame()
EDGES = [0, 0, 300, 600, 600, 601, 1100, ROWS, ROWS]


def loopback_cluster(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit="2GB",
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture(scope="module")
def client():
    with loopback_cluster(2) as workers, scheduler.connect(workers.scheduler_address) as client:
        client.wait_for_workers(2)
        yield client


def partitioned(frame):
    parts = [dask.delayed(frame.iloc[start:stop]) for start, stop in zip(EDGES, EDGES[1:], strict=False)]  # noqa: RUF007
    return dd.from_delayed(parts, meta=frame.iloc[:0])


@pytest.mark.parametrize("case", CASES)
def test_partitions_give_the_answer_in_memory(client, case):
    name, formula, options = CASES[case]
    fit = partial(getattr(lw, name), formula, **options)
    assert_same_fit(fit(partitioned(FRAME)), fit(FRAME))


@pytest.mark.parametrize("case", ["default", "absorbed", "lags"])
def test_unknown_categories(client, case):
    _, formula, options = CASES[case]
    frame = partitioned(FRAME).astype({"g": "category", "state": "category"})
    assert not frame["g"].cat.known
    assert_same_fit(lw.ols(formula, frame, **options), lw.ols(formula, FRAME, **options))


def test_declared_categories_and_a_named_index(client):
    frame = FRAME.astype({"g": pd.CategoricalDtype(["west", "east", "south", "north"])}).set_index("firm")
    assert_same_fit(*(lw.ols("y ~ x + g", data, cluster="firm") for data in (partitioned(frame), frame)))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_workers_read_paths(client, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(delimited, "SECTION_BYTES", 30_000)
    monkeypatch.setattr(columnar, "PIECE_ROWS", 256)
    for number, part in enumerate((FRAME[:900], FRAME[:0], FRAME[900:])):
        path = tmp_path / f"{number}.{suffix}"
        part.to_csv(path, index=False) if suffix == "csv" else part.to_parquet(path, row_group_size=100)
    data = lw.read(tmp_path)
    assert len(data.parts(["y"])) > 4
    fit, expected = (lw.ols("y ~ x + z + g | firm", rows, cluster="state") for rows in (data.on_cluster(), FRAME))
    assert_same_fit(fit, expected)
    np.testing.assert_allclose(fit.residuals().to_numpy(), expected.residuals(), atol=1e-9)
    np.testing.assert_allclose(fit.predict()["fit"].to_numpy(), expected.predict()["fit"], rtol=1e-10)


def test_only_summaries_come_back(client, monkeypatch):
    received, gather = [], Client.gather

    def counting(self, *arguments, **options):
        results = gather(self, *arguments, **options)
        received.append(len(pickle.dumps(results)))
        return results

    monkeypatch.setattr(Client, "gather", counting)
    totals = []
    for copies in (1, 20):
        received.clear()
        frame = dd.from_pandas(pd.concat([FRAME] * copies, ignore_index=True), npartitions=3)
        lw.ols("y ~ x + g", frame, weights="w")
        lw.ols("y ~ x | firm", frame, cluster="state", vcov="CR1")
        totals.append(sum(received))
    assert 0 < totals[1] < 1.1 * totals[0] < 30_000


def test_errors_on_workers_keep_their_message(client, tmp_path):
    with pytest.raises(lw.LeastwiseError, match="negative"):
        lw.ols("y ~ x", partitioned(FRAME.assign(w=np.where(FRAME.index == 700, -1, 1))), weights="w")
    with pytest.raises(lw.LeastwiseError, match="is repeated"):
        lw.ols("y ~ x", partitioned(FRAME.assign(t=FRAME["t"] // 2)), time="t", vcov="iid")
    (tmp_path / "a.csv").write_text("y,x\n" + "1,2\n" * 500 + "3\n")
    with pytest.raises(lw.LeastwiseError, match="Line 502"):
        lw.ols("y ~ x", lw.read(tmp_path / "a.csv").on_cluster())
    FRAME.to_parquet(tmp_path / "a.parquet")
    frame = dd.read_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.parquet").unlink()
    with pytest.raises(lw.LeastwiseError, match="could not load"):
        lw.ols("y ~ x", frame)


def test_gathering_is_refused_beyond_a_workers_memory(client, monkeypatch):
    monkeypatch.setattr(cluster, "GATHERED_CELL_BYTES", 1e6)
    with pytest.raises(lw.LeastwiseError, match=r"on one worker.* of 2\.0 GB"):
        lw.ols("y ~ x", partitioned(FRAME), time="t")


def test_a_closed_client_is_named(client):
    with Client(client.scheduler.address):
        fit = lw.ols("y ~ x", partitioned(FRAME), vcov="iid")
    with pytest.raises(lw.LeastwiseError, match="is closed"):
        fit.with_vcov("HC3")


def test_a_worker_killed_in_mid_fit(client, tmp_path, monkeypatch):
    marker, fold, passes = tmp_path / "killed", cluster.DaskSource.fold, []

    def dying(function, block):
        if block.chunk.offset == 601 and not marker.exists():
            marker.write_text(str(os.getpid()))
            os._exit(1)
        return function(block)

    def fold_with_a_death(self, function, block_rows=0):
        passes.append(function)
        return fold(self, partial(dying, function) if len(passes) == 2 else function, block_rows)

    monkeypatch.setattr(cluster.DaskSource, "fold", fold_with_a_death)
    fit = lw.ols("y ~ x + z | firm", partitioned(FRAME), cluster="state")
    assert int(marker.read_text()) != os.getpid()
    assert_same_fit(fit, lw.ols("y ~ x + z | firm", FRAME, cluster="state"))


def test_a_scheduler_without_workers(monkeypatch):
    monkeypatch.setattr("leastwise.io.scheduler.WAIT_SECONDS", 1)
    with loopback_cluster(0) as empty, pytest.raises(lw.LeastwiseError, match="dask worker"):
        scheduler.connect(empty.scheduler_address)
