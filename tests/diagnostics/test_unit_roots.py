"""Dickey-Fuller and Engle-Granger, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from statsmodels.tsa import adfvalues, stattools

import leastwise as lw
from leastwise.blocks import sources
from leastwise.diagnostics.tests.unit_roots import unit_root_p

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture
def data():
    rng = np.random.default_rng(5)
    x, z, u = rng.normal(size=(3, 250)).cumsum(axis=1)
    return pd.DataFrame({"x": x + 1e4, "z": z, "y": x - z + u / 3 + rng.normal(size=250), "t": np.arange(250)})


@pytest.mark.parametrize("trend", [False, True])
@pytest.mark.parametrize("lags", [0, 3])
@pytest.mark.parametrize("term", [None, "x"])
def test_dickey_fuller(data, term, lags, trend, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_ROWS", 37)
    test = lw.diagnostics.dickey_fuller(lw.ols("y ~ x + z", data[::-1], time="t"), term, lags, trend)
    peer = stattools.adfuller(data[term or "y"], lags, "ct" if trend else "c", autolag=None)
    assert (test.statistic, test.p) == approx(peer[:2], rel=1e-7)


@pytest.mark.parametrize("trend", [False, True])
def test_engle_granger(data, trend):
    test = lw.diagnostics.engle_granger(lw.ols("y ~ x + z" + " + t" * trend, data, time="t"), lags=2)
    peer = stattools.coint(data.y, data[["x", "z"]], "ct" if trend else "c", maxlag=2, autolag=None)
    assert (test.statistic, test.p) == approx(peer[:2], rel=1e-7)


@pytest.mark.parametrize("trend", [False, True])
@pytest.mark.parametrize("series", range(1, 13))
def test_p_values_meet_the_published_critical_values(series, trend):
    critical = adfvalues.mackinnoncrit(series, "ct" if trend else "c")
    assert [unit_root_p(value, series, trend) for value in critical] == approx(
        [0.01, 0.05, 0.1], rel=0.05 if series <= 6 else 0.1
    )
    ps = [unit_root_p(value, series, trend) for value in np.linspace(-60, 5, 300)]
    assert ps == sorted(ps)


def test_changes_do_not_reach_across_a_gap(data):
    fit = lw.ols("y ~ x", data.assign(y=data.y + 1000 * (data.t > 100)).drop(100), time="t")
    assert np.isfinite(lw.diagnostics.dickey_fuller(fit, lags=0).statistic)
    changes = pd.DataFrame({"level": fit.specification.input.frame.y}).reindex(range(250))
    peer = lw.ols(
        "change ~ before", changes.assign(change=changes.level.diff(), before=changes.level.shift()), vcov="iid"
    )
    assert lw.diagnostics.dickey_fuller(fit, lags=0).statistic == approx(peer.t["before"])


def test_they_say_why_they_do_not_apply(data):
    assert "time" in lw.diagnostics.dickey_fuller(lw.ols("y ~ x", data)).note
    panel = lw.ols("y ~ x", data.assign(unit=data.t // 50, t=data.t % 50), time="t", panel="unit")
    assert "one series" in lw.diagnostics.engle_granger(panel).note
    with pytest.raises(lw.LeastwiseError, match="not a numeric series"):
        lw.diagnostics.dickey_fuller(lw.ols("y ~ x", data, time="t"), "z")
