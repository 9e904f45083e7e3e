from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from every_fit import DATA
from scipy.signal import lfilter
from statsmodels.tsa.ar_model import AutoReg

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore:There is no value of lag")


def series(seed, count, rho=0.7):
    return lfilter([1], [1, -rho], np.random.default_rng(seed).normal(size=count + 50))[50:]


def test_an_autoregression_matches_statsmodels():
    y = 5 + series(0, 3000)
    found = lw.ols("y ~ lag(y) + lag(y, 2)", {"y": y, "t": np.arange(3000)}, time="t", vcov="iid").forecast(8)
    expected = AutoReg(y, 2).fit().get_prediction(3000, 3007)
    np.testing.assert_allclose(found["fit"], expected.predicted_mean, rtol=1e-9)
    np.testing.assert_allclose(found["high"] - found["low"], np.diff(expected.conf_int())[:, 0], rtol=0.04)
    assert found["t"].to_list() == list(range(3000, 3008))


def test_diff_and_log_are_undone():
    y = np.exp(np.cumsum(0.01 + 0.02 * series(1, 200, 0.0)))
    fit = lw.ols("I(100 * diff(log(y))) ~ 1", {"y": y, "t": np.arange(200)}, time="t")
    found = fit.forecast(10)
    np.testing.assert_allclose(found["fit"], y[-1] * np.exp(fit.coef["Intercept"] / 100 * np.arange(1, 11)))
    assert (np.diff(found["high"] - found["low"]) > 0).all()


def test_ar1_errors_are_carried_forward():
    data = pl.DataFrame({"y": 3 + series(2, 200), "t": np.arange(200)})
    fit = lw.gls("y ~ t", data, errors="ar1", time="t")
    expected = fit.predict({"t": [200, 201, 202]})["fit"] + fit.residuals()[-1] * fit.rho ** np.arange(1, 4)
    np.testing.assert_allclose(fit.forecast(3)["fit"], expected)


@pytest.mark.parametrize(
    ("formula", "shape"),
    [
        ("y ~ lag(y)", lambda e: e),
        ("diff(y) ~ 1", np.cumsum),
        ("log(y) ~ t + fourier(t, 12, 1)", lambda e: np.exp(0.3 * e + np.sin(np.arange(len(e)) * np.pi / 6))),
    ],
)
def test_intervals_cover(formula, shape):
    hits = []
    for seed in range(100):
        y = shape(series(seed, 312))
        found = lw.ols(formula, {"y": y[:300], "t": np.arange(300)}, time="t").forecast(12)
        hits.append((found["low"].to_numpy() <= y[300:]) & (y[300:] <= found["high"].to_numpy()))
    assert 0.91 < np.mean(hits) < 0.985


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (pd.date_range(end="2023-12-31", periods=30, freq="ME"), [date(2024, 1, 31), date(2024, 2, 29)]),
        (pd.date_range(end="2023-10-01", periods=30, freq="QS"), [date(2024, 1, 1), date(2024, 4, 1)]),
        (pd.date_range(end="2024-01-04", periods=30, freq="B"), [date(2024, 1, 5), date(2024, 1, 8)]),
        (pd.date_range(end="2024-01-04", periods=30, freq="14D"), [date(2024, 1, 18), date(2024, 2, 1)]),
        (pd.date_range(end="2024-01-04 22:00", periods=30, freq="h"), [datetime(2024, 1, 4, 23), datetime(2024, 1, 5)]),
        ([100 * (2021 + m // 12) + m % 12 + 1 for m in range(5, 35)], [202312, 202401]),
        (2000 + np.arange(30) / 4, [2007.5, 2007.75]),
        (np.arange(30) * 5, [150, 155]),
    ],
)
def test_times_keep_their_clock(times, expected):
    fit = lw.ols("y ~ lag(y)", {"y": series(3, 30), "when": np.asarray(times)}, time="when")
    assert fit.forecast(2)["when"].to_list() == expected


def test_later_regressors_come_from_anywhere():
    formula, later = "y ~ x + g + lag(y) + lag(d, 2)", DATA.slice(200, 3)
    fit = lw.ols(formula, DATA.head(200), time="day")
    expected = fit.forecast(3, later.select("x", "g", "d"))
    assert expected["fit"][0] == pytest.approx(fit.predict(DATA.slice(198, 3))["fit"][2])
    blanked = DATA.with_columns(y=pl.when(pl.col("t") < 200).then("y"))
    others = [fit.forecast(3, DATA.reverse()), lw.ols(formula, blanked, time="day").forecast(3)]
    others += [lw.ols(formula, DATA, time="day", where="t < 200").forecast(3, later)]
    for other in others:
        np.testing.assert_allclose(other.drop("day"), expected.drop("day"), rtol=1e-8)
    assert len(fit.forecast(4, {"x": 0, "g": "a", "d": 1})) == 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lw.ols("y ~ x", DATA).forecast(2), "time="),
        (lambda: lw.ols("y ~ 1", DATA, time="year", panel="firm").forecast(2), "one series"),
        (lambda: lw.ols("y ~ x", DATA, time="t").forecast(2), "for 240, as it needs x"),
        (lambda: lw.ols("y ~ lag(x)", DATA, time="t").forecast(2), r"for 241, as it needs lag\(x\)"),
        (lambda: lw.ols("y ~ C(year)", DATA, time="t").forecast(2, {"year": 77}), "has not seen: '77'"),
        (lambda: lw.ols("y ~ 1", DATA, time="t").forecast(0), "steps must"),
        (lambda: lw.ols("y ~ gappy", DATA, time="t", impute="indicator").forecast(1), "needs 'gappy'"),
        (lambda: lw.ols("I(y^2) ~ lag(y)", DATA, time="t").forecast(2), "fed back"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        call()


def test_hours_in_a_zone_go_on_in_utc():
    hours = pd.date_range("2023-03-20", periods=202, freq="h", tz="Europe/Paris")
    data = pd.DataFrame({"t": hours[:200], "y": series(4, 200)})
    assert list(lw.ols("y ~ lag(y)", data, time="t").forecast(2)["t"]) == list(hours[200:])
    fit = lw.ols("y ~ C(weekday(t))", data, time="t")
    np.testing.assert_allclose(
        fit.forecast(2, pd.DataFrame({"t": hours})).fit, fit.predict(pd.DataFrame({"t": hours[200:]})).fit
    )
    with pytest.raises(lw.LeastwiseError, match="it needs t"):
        fit.forecast(2)


def test_one_unit_of_a_panel():
    own = lw.ols("y ~ lag(y)", DATA.filter(pl.col("firm") == 3), time="year").forecast(3)
    np.testing.assert_allclose(lw.ols("y ~ lag(y)", DATA, time="year", where="firm == 3").forecast(3), own, rtol=1e-8)


def test_the_plot_shows_the_forecast():
    fit = lw.ols("diff(log(size)) ~ lag(log(size))", DATA, time="day")
    actual, _, ahead = lw.plot(fit, "forecast", steps=5).axes[0].lines
    np.testing.assert_allclose(actual.get_ydata(), DATA["size"].tail(200))
    np.testing.assert_allclose(ahead.get_ydata(), fit.forecast(5)["fit"])
