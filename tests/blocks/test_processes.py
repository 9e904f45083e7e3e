"""Threads, forks, pickles and memory."""

import copy
import multiprocessing
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracles import close, make_data, same_fit
from threadpoolctl import threadpool_info, threadpool_limits

import leastwise as lw

DATA = make_data(4000)
CALLS = {
    "ols": lambda: lw.ols("y ~ scale(x) + many", DATA),
    "clustered": lambda: lw.ols("y ~ x", DATA, cluster="site", weights="w"),
    "two-way": lambda: lw.ols("y ~ x", DATA, cluster=["site", "many"]),
    "bootstrap": lambda: lw.ols("y ~ x", DATA, cluster="site", vcov="bootstrap", draws=99),
    "absorbed": lambda: lw.ols("y ~ x | site + many", DATA),
    "iv": lambda: lw.ols("y ~ x | d ~ z1 + z2", DATA),
    "lags": lambda: lw.ols("y ~ lag(x)", DATA, time="t"),
    "ar1": lambda: lw.gls("y ~ x", DATA, errors="ar1", time="t"),
    "hetero": lambda: lw.gls("y ~ x", DATA, errors="hetero"),
    "variances": lambda: lw.gls("y ~ x", DATA, errors=DATA.w),
    "listed variances": lambda: lw.gls("y ~ x", DATA, errors=DATA.w.tolist()),
    "ridge": lambda: lw.ridge("y ~ x + z", DATA),
    "lad": lambda: lw.lad("y ~ x", DATA),
    "eiv": lambda: lw.eiv("y ~ x", DATA, reliability={"x": 0.8}),
}


def results(name):
    fit = CALLS[name]()
    return repr((fit.coef, fit.se))


def blas_threads():
    return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_threads_agree_with_serial_fits_and_leave_blas_alone(block_rows):
    block_rows(500)
    serial = list(map(results, CALLS))
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(results, [*CALLS, *CALLS])) == serial * 2
        with pytest.raises(lw.LeastwiseError):
            lw.ols("y ~ x", DATA, weights="z")
        assert blas_threads() == before


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fits_after_a_fork(block_rows):
    block_rows(500)
    serial = list(map(results, CALLS))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(results, CALLS).get(60) == serial


@pytest.mark.parametrize("name", CALLS)
def test_a_pickle_keeps_the_results_and_not_the_data(name, monkeypatch):
    fit = CALLS[name]()
    saved = pickle.dumps(fit)
    loaded = pickle.loads(pickle.dumps(pickle.loads(saved)))
    same_fit(loaded, fit)
    assert (str(loaded), loaded.to_dict()) == (str(fit), fit.to_dict())
    close(loaded.predict(DATA).to_numpy(), fit.predict(DATA).to_numpy())
    for use in (loaded.residuals, loaded.predict, lambda: loaded.with_vcov("HC1")):
        with pytest.raises(lw.LeastwiseError, match="pickled"):
            use()
    # Under a byte for each further row.
    monkeypatch.setitem(globals(), "DATA", make_data(12_000))
    assert len(pickle.dumps(CALLS[name]())) - len(saved) < 8000


def test_a_pickled_fit_can_still_test_and_give_intervals():
    fit = lw.ols("y ~ x + z + g", DATA)
    loaded = pickle.loads(pickle.dumps(fit))
    close(lw.wald(loaded, "x = z").statistic, lw.wald(fit, "x = z").statistic)
    close(loaded.predict(DATA[:5], "confidence").to_numpy(), fit.predict(DATA[:5], "confidence").to_numpy(), 1e-3)


def test_a_copy_is_still_a_whole_fit():
    fit = lw.ols("y ~ x", DATA)
    for duplicate in (copy.copy(fit), copy.deepcopy(fit)):
        close(duplicate.residuals().to_numpy(), fit.residuals().to_numpy())


def test_memory_does_not_grow_with_the_rows():
    def peak(n):
        data = dict(zip("yabcd", np.random.default_rng(0).random((5, n)), strict=True))
        tracemalloc.start()
        try:
            lw.ols("y ~ a + b + c + d", data)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2_400_000) < max(2 * peak(300_000), 40e6)


FORKED_POLARS = """
import os, signal, numpy as np, polars as pl, leastwise as lw
rng = np.random.default_rng(0)
for rows in (500, 5000, 210_000):
    data = pl.DataFrame({"y": rng.normal(size=rows), "x": rng.normal(size=rows), "k": rng.integers(9, size=rows)})
    data = data.with_columns(pl.when(pl.col("y") < 2).then(pl.col("x", "k")))
    text = "g" + pl.col("k").cast(pl.String)
    data = data.with_columns(
        s=text, c=text.cast(pl.Categorical), e=text.cast(pl.Enum([f"g{k}" for k in range(9)])), b=pl.col("x") > 0,
        d=pl.col("k").cast(pl.Date), h=pl.col("x").cast(pl.Float32),
    )
    data = pl.concat([data[:100], data[100:]], rechunk=False)
    formulas = ["y ~ x + s", "y ~ c + b", "y ~ e + h", "y ~ x | k", "y ~ d + I(k^2)"]
    expected = [lw.ols(formula, data).ssr for formula in formulas]
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(int(not np.allclose([lw.ols(formula, data).ssr for formula in formulas], expected, rtol=1e-12)))
    assert os.waitpid(child, 0)[1] == 0, rows
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_polars_frame_of_any_column_types_fits_after_a_fork():
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORKED_POLARS], check=True, timeout=120)


@pytest.mark.parametrize("name", ["ols", "clustered", "iv", "lags", "hetero"])
def test_the_digits_do_not_depend_on_the_cores(name, block_rows, monkeypatch):
    block_rows(170)
    found = []
    for cores in (1, 2, 3, 8):
        for module in ("sources", "threads"):
            monkeypatch.setattr(f"leastwise.blocks.{module}.core_count", lambda cores=cores: cores)
        found.append(CALLS[name]().to_dict())
    assert found == [found[0]] * 4
