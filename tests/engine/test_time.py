"""Calendars and lags. Time is a column, and a lag is a distance in it."""

import numpy as np
import pandas as pd
import pytest
from oracles import close, make_data, make_panel, same_fit

import leastwise as lw

DATA, PANEL = make_data(), make_panel()


def dates(frequency, start="1999-01-01", **options):
    return pd.date_range(start, periods=150, freq=frequency, **options)


CALENDARS = {
    "year starts": (dates("YS"), "1 year"),
    "year ends": (dates("YE"), "1 year"),
    "mid-years": (dates("YS-JUL"), "1 year"),
    "two years": (dates("2YS", "1800-01-01"), "2 years"),
    "quarter ends": (dates("QE"), "1 quarter"),
    "fiscal quarter ends": (dates("QE-JAN"), "1 quarter"),
    "half years": (dates("6MS"), "2 quarters"),
    "month starts": (dates("MS", "1965-01-01"), "1 month"),
    "month ends": (dates("ME"), "1 month"),
    "last business days": (dates("BME"), "1 month"),
    "third Fridays": (dates("WOM-3FRI"), "1 month"),
    "weeks": (dates("W"), "1 week"),
    "fortnights": (dates("2W"), "2 weeks"),
    "four weeks": (dates("4W"), "4 weeks"),
    "business days": (dates("B"), "1 business day"),
    "days": (dates("D"), "1 day"),
    "ten days": (dates("10D"), "10 days"),
    "days over a clock change": (dates("D", tz="Europe/Paris"), "1 day"),
    "mornings over a clock change": (dates("D", "1999-01-01 09:30", tz="Europe/Paris"), "1 day"),
    "evenings over a clock change": (dates("B", "1999-01-01 19:30", tz="America/New_York"), "1 business day"),
    "hours over a clock change": (dates("h", "2021-10-28", tz="Europe/Paris"), "1 hour"),
    "quarter hours": (dates("15min"), "15 minutes"),
    "seconds": (dates("s"), "1 second"),
    "periods": (pd.period_range("1999-01", periods=150, freq="M"), "1 month"),
    "ISO text": (dates("MS").strftime("%Y-%m-%d"), "1 month"),
    "yyyymm": (dates("MS").strftime("%Y%m").astype(int), "1 month"),
    "yyyymmdd": (dates("D").strftime("%Y%m%d").astype(int), "1 day"),
    "every fifth": (np.arange(150) * 5 - 302, "5"),
    "quarters as fractions": (1990 + np.arange(150) / 4, "0.25"),
    "months as fractions": (np.round(1990 + np.arange(150) / 12, 3), "0.083"),
    "tenths": (np.arange(150) * 0.1, "0.1"),
    "epoch nanoseconds": (1_700_000_000 * 10**9 + np.arange(150) * 10**9, "1"),
    "narrow integers": ((np.arange(150) - 75).astype("int8"), "1"),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_calendars_count_like_whole_numbers(name):
    times, step = CALENDARS[name]
    data = DATA.assign(when=times[DATA.t])
    for vcov in ("NW", "DK"):
        fit = lw.ols("y ~ lag(y) + x", data, time="when", vcov=vcov, lags=3)
        same_fit(fit, lw.ols("y ~ lag(y) + x", DATA, time="t", vcov=vcov, lags=3))
    assert f"step {step}" in " ".join(str(fit).split())


def shifted(data, name, steps):
    earlier = data.set_index(["firm", data.year + steps])[name]
    return earlier.reindex(pd.MultiIndex.from_frame(data[["firm", "year"]])).to_numpy()


@pytest.mark.parametrize("rows", [5, 1000])
@pytest.mark.parametrize("effects", ["", " | firm"])
def test_lags_within_panels(effects, rows, block_rows):
    block_rows(rows)
    data = make_panel(14, 20).assign(z=lambda d: d.z.mask(d.index % 15 == 0))
    by_hand = data.assign(
        change=data.y - shifted(data, "y", 1),
        a=shifted(data, "x", 2),
        b=np.log(data.pos / shifted(data, "pos", 1)),
        c=shifted(data, "z", -1),
        e=shifted(data, "d", 1) - shifted(data, "d", 2),
    )
    formula = "diff(y) ~ lag(x, 2) + diff(log(pos)) + lag(z, -1) + lag(diff(d))" + effects
    fit = lw.ols(formula, data, time="year", panel=None if effects else "firm")
    expected = lw.ols("change ~ a + b + c + e" + effects, by_hand, cluster="firm")
    same_fit(fit, expected)
    close(fit.residuals().to_numpy(), expected.residuals().to_numpy())
    close(fit.predict(data, None).fit[expected.fitted().notna()].to_numpy(), expected.fitted().dropna().to_numpy())


def test_a_dropped_row_still_supplies_its_lag():
    data = DATA.assign(t=range(120), y=DATA.y.mask(DATA.index == 5), w=DATA.w.mask(DATA.index == 9, 0))
    expected = lw.ols("y ~ before", data.assign(before=data.x.shift()), weights="w", vcov="iid")
    same_fit(lw.ols("y ~ lag(x)", data, time="t", weights="w", vcov="iid"), expected)


def test_rows_without_a_time_are_dropped():
    data = DATA.assign(t=DATA.t.mask(DATA.index < 4))
    for formula in ("y ~ x", "y ~ lag(x)"):
        same_fit(lw.ols(formula, data, time="t"), lw.ols(formula, DATA[4:], time="t"))


def test_excluded_rows_are_counted_in_the_inputs_order():
    fit = lw.ols("y ~ lag(x)", DATA, time="t", exclude=[0, 1, 2, 3, 4])
    same_fit(fit, lw.ols("y ~ lag(x)", DATA.assign(y=DATA.y.mask(DATA.index < 5)), time="t"))


def test_forecast_one_step_ahead():
    data = DATA.assign(t=range(120))
    fit = lw.ols("y ~ lag(y)", data, time="t")
    predicted = fit.predict({"t": [120, 119], "y": [None, 2.0]})["fit"].to_numpy()
    close(predicted, [fit.coef["Intercept"] + 2 * fit.coef["lag(y)"], np.nan])


def test_new_times_between_the_steps_are_no_lags():
    fit = lw.ols("y ~ lag(x)", DATA.assign(t=5 * DATA.t), time="t")
    with pytest.warns(lw.LeastwiseWarning, match="must include the earlier periods"):
        assert fit.predict({"t": [4, 5], "x": [1.0, 2.0]})["fit"].isna().all()


def test_panels_observed_on_different_days_of_the_month():
    """Each firm's own reporting day must not turn months into days, with every lag missing."""
    data = PANEL.assign(on=pd.to_datetime({"year": PANEL.year, "month": 12, "day": 28 + PANEL.firm % 4}))
    fit = lw.ols("y ~ x", data, time="on", panel="firm", vcov="NW", lags=2)
    same_fit(fit, lw.ols("y ~ x", data, time="year", panel="firm", vcov="NW", lags=2))


def test_automatic_lags_follow_the_rows_used():
    padded = pd.concat([DATA, DATA.assign(t=DATA.t + 150, y=np.nan)], ignore_index=True)
    same_fit(lw.ols("y ~ x", padded, time="t"), lw.ols("y ~ x", DATA, time="t"))


def test_a_seasonal_effect_is_no_panel():
    data, options = DATA.assign(weekday=DATA.t % 7), {"time": "t", "vcov": "NW", "lags": 3}
    for term in ("x", "lag(x)"):
        absorbed, explicit = (lw.ols(f"y ~ {term} {part}", data, **options) for part in ("| weekday", "+ C(weekday)"))
        close([absorbed.coef[term], absorbed.se[term]], [explicit.coef[term], explicit.se[term]])
