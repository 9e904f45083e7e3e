"""Zones, durations, periods as people write them, and calendars that are nearly regular."""

import pickle
from datetime import timedelta

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracles import close

import leastwise as lw

N = 160
Y, X = np.random.default_rng(0).normal(size=(2, N)).round(3)


def slopes(y, x):
    kept = np.isfinite(np.asarray(x, float))
    return np.polyfit(np.asarray(x, float)[kept], np.asarray(y)[kept], 1)[::-1]


def assert_lags_are_rows(data, steps=1):
    fit = lw.ols(f"y ~ lag(x, {steps})", data, time="t")
    assert fit.nobs == N - steps
    close(fit.coef, slopes(Y[steps:], X[:-steps]))


def write(frame, path, method, **options):
    getattr(frame, method)(path, **options)
    return path


ZONED = {
    "pandas": lambda frame, _: frame,
    "objects": lambda frame, _: {**frame, "t": pd.Series(frame.t.dt.to_pydatetime(), dtype=object)},
    "text": lambda frame, _: frame.assign(t=frame.t.astype(str)),
    "polars": lambda frame, _: pl.from_pandas(frame),
    "dask": lambda frame, _: dd.from_pandas(frame, npartitions=40),
    "csv": lambda frame, at: write(frame, at / "a.csv", "to_csv"),
    "other csv": lambda frame, at: write(frame, at / "a.csv", "to_csv", date_format="%d %b %Y %H:%M %z"),
    "parquet": lambda frame, at: write(frame, at / "a.parquet", "to_parquet"),
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("kind", ZONED)
@pytest.mark.parametrize(
    ("start", "step", "zone"),
    [
        ("2024-11-01", "h", "America/Los_Angeles"),
        ("2024-02-05", "D", "Europe/Berlin"),
        ("2024-01-01 20:00", "D", "America/New_York"),
    ],
)
def test_a_zoned_time_keeps_its_wall_clock(tmp_path, monkeypatch, kind, start, step, zone, streamed):
    if streamed:
        monkeypatch.setattr("leastwise.io.streams.WHOLE_BYTES", 0)
        monkeypatch.setattr("leastwise.io.files.dataset.BATCH_ROWS", 16)
    frame = pd.DataFrame({"t": pd.date_range(start, periods=N, freq=step, tz=zone), "x": X, "y": Y})
    data, local = ZONED[kind](frame, tmp_path), frame.t.dt.tz_localize(None)
    close(lw.ols("y ~ I(weekday(t) == 1)", data).coef, slopes(Y, local.dt.day_of_week == 0))
    day = str(local[100].date())
    assert lw.ols("y ~ 1", data, where=f"t >= '{day}'").nobs == (local >= day).sum()
    assert_lags_are_rows(data)
    trend = lw.ols("y ~ t", data)
    close(trend.coef["t"], slopes(Y, np.arange(N) / (24 if step == "h" else 1))[1], 1e-6)
    alone = pickle.loads(pickle.dumps(trend)).predict(frame[100:101])["fit"]
    close(alone.item(), np.asarray(trend.fitted())[100])


def test_units_seen_daily_at_their_own_hours_keep_the_local_calendar():
    times = [pd.date_range(f"2024-02-01 {hour}:30", periods=80, tz="America/New_York") for hour in (9, 19)]
    frame = pd.DataFrame({"t": times[0].append(times[1]), "id": np.repeat([0, 1], 80), "x": X, "y": Y})
    close(lw.ols("y ~ lag(x)", frame, time="t", panel="id").coef, slopes(Y, frame.groupby("id").x.shift()))


def test_durations_are_days(sheet):
    spans = [timedelta(hours=8 * (1 + k % 6)) for k in range(N)]
    frame = pd.DataFrame({"y": Y, "span": spans})
    for data in (
        frame,
        pl.from_pandas(frame),
        {"y": Y, "span": spans},
        sheet([("y", "span"), *zip(Y, spans, strict=True)]),
    ):
        close(lw.ols("y ~ span", data).coef, slopes(Y, (1 + np.arange(N) % 6) / 3))


MONTHS, QUARTERS = pd.period_range("2001-03", periods=N, freq="M"), pd.period_range("1981Q2", periods=N, freq="Q")
WEEKS = pd.date_range("2018-12-03", periods=N, freq="7D")
ISO = WEEKS.isocalendar().astype(int)
TEXT = {
    **{form: MONTHS.strftime(form) for form in ("%b %Y", "%B %Y", "%Y-%b", "%m/%Y", "%Y/%m", "%YM%m", "%b%Y")},
    **{form: QUARTERS.strftime(form) for form in ("Q%q %Y", "%Y Q%q", "%Y-Q%q", "%qQ%Y", "%Yq%q")},
    "weeks": WEEKS.strftime("%G-W%V"),
    "pandas weeks": WEEKS.to_period("W").astype(str),
    "halves": [f"H{k % 2 + 1} {1930 + k // 2}" for k in range(N)],
    "seasons": [f"{year}-{(year + 1) % 100:02}" for year in range(1860, 1860 + N)],
}


@pytest.mark.parametrize("form", TEXT)
def test_periods_in_text(tmp_path, form):
    frame = pd.DataFrame({"t": list(TEXT[form]), "x": X, "y": Y}).sample(frac=1, random_state=0)
    for data in (frame, write(frame, tmp_path / "a.csv", "to_csv")):
        assert_lags_are_rows(data)
        assert list(lw.ols("y ~ 1 | t", pd.concat([frame, frame])).effects()["level"]) == list(TEXT[form])
        close(*(lw.ols("y ~ x", one, time="t", vcov="DK").se for one in (data, {"t": range(N), "x": X, "y": Y})))


MID_MONTHS = MONTHS.to_timestamp() + pd.Timedelta(days=14)
HOLIDAYS = pd.to_timedelta((np.arange(N) % 17 == 5) * 1, "D")
NUMBERS = {
    "2001.01": MONTHS.year + MONTHS.month / 100,
    "2001.01 in float32": np.float32(MONTHS.year + MONTHS.month / 100),
    "1981.2": QUARTERS.year + QUARTERS.quarter / 10,
    "201852": ISO.year * 100 + ISO.week,
    "2018.52": ISO.year + ISO.week / 100,
    "2019365": pd.date_range("2019-11-01", periods=N).strftime("%Y%j").astype(int),
    "mid-month": 2001 + (np.arange(N) + 0.5) / 12,
    "mid-month, rounded": np.round(2001 + (np.arange(N) + 0.5) / 12, 2),
    "mid-month, by the day": np.round(MID_MONTHS.year + MID_MONTHS.day_of_year / 365.25, 4),
    "mid-quarter": 1970.125 + np.arange(N) / 4,
    "mid-year": 1850.5 + np.arange(N),
    "a holiday Thursday": WEEKS + pd.Timedelta(days=4) - HOLIDAYS,
    "a holiday Tuesday": WEEKS + HOLIDAYS,
    "Wednesdays or Thursdays": WEEKS + pd.Timedelta(days=2) + HOLIDAYS,
    "years of 52 or 53 weeks": pd.date_range("1850", periods=N, freq=pd.offsets.FY5253(weekday=5, startingMonth=12)),
    "a last part of a month": [*MONTHS.to_timestamp(how="end").floor("D")[:-1], MID_MONTHS[-1]],
}


@pytest.mark.parametrize("form", NUMBERS)
def test_periods_in_numbers_and_nearly_regular_dates(form):
    for steps in (1, 52):
        assert_lags_are_rows(pd.DataFrame({"t": np.asarray(NUMBERS[form]), "x": X, "y": Y}), steps)


@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "W", "W-WED", "D", "h"])
def test_pandas_periods_are_their_first_days_wherever_they_are_held(tmp_path, frequency):
    frame = pd.DataFrame({"t": pd.period_range("1900-01-01", periods=N, freq=frequency), "x": X, "y": Y})
    expected = lw.ols("y ~ t", frame.assign(t=frame.t.dt.start_time))
    files = (write(frame, tmp_path / name, f"to_{name}") for name in ("parquet", "feather"))
    for data in (frame, frame.to_dict("list"), *files):
        assert_lags_are_rows(data)
        close(lw.ols("y ~ t", data).coef, expected.coef, 1e-10)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (np.insert(1900 + 5 * np.arange(N - 1), 1, 1901), "usually 5 apart, but not from 1900 to 1901"),
        (pd.date_range("2020", periods=N - 1).insert(1, pd.Timestamp("2020-01-01 01:00")), "usually 24 hours"),
        (pd.date_range("2020", periods=N, freq="SMS"), "irregular"),
        (200_101 + np.arange(N) // 4 * 100 + np.arange(N) % 4, "jump between years, as from 200104 to 200201"),
        (19_011 + np.arange(N) // 2 * 10 + np.arange(N) % 2, "jump between years"),
        (201_400 + np.arange(N) // 53 * 100 + np.arange(N) % 53, "jump between years"),
        (MONTHS.strftime("%b-%y"), "give their format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_step_that_would_be_misread_is_refused(times, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols("y ~ lag(x)", pd.DataFrame({"t": times, "x": X, "y": Y}), time="t")


def test_a_format_settles_what_a_spreadsheet_made_of_months():
    assert_lags_are_rows(lw.read({"t": list(MONTHS.strftime("%b-%y")), "x": X, "y": Y}, dates="%b-%y"))


def test_gaps_that_cost_lags_are_named():
    fit = lw.ols("y ~ lag(x)", {"t": np.arange(N) + 3 * (np.arange(N) >= 50), "x": X, "y": Y}, time="t")
    assert fit.nobs == N - 2
    assert "1 gap of more than 1 in t, such as from 49 to 53" in " ".join(fit.notes)


def test_a_moved_fiscal_year_is_one_step_and_is_named():
    ends = [f"{2010 + k % 8}-{'09-30' if k < 3 else '12-31'}" for k in range(N)]
    frame = pd.DataFrame({"t": pd.to_datetime(ends), "firm": np.arange(N) // 8, "x": X, "y": Y})
    fit = lw.ols("y ~ lag(x)", frame, time="t", panel="firm")
    close(fit.coef, slopes(Y, frame.groupby("firm").x.shift()))
    assert "from 2012-09-30 to 2013-12-31" in " ".join(fit.notes)
