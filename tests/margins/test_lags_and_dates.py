"""Accounts of variables in time: lags, growth, dates and their parts."""

import math

import pandas as pd
import pytest
from pytest import approx

import leastwise as lw
from leastwise.margins.wording import signed


def test_lags_add_up_and_move_together(data):
    fit = lw.ols("y ~ log(p) + lag(log(p)) + log(lag(p, 2))", data, time="t", vcov="HC1")
    found, step = lw.explain(fit), math.log(1.01)
    total = sum(list(fit.coef.values())[1:]) * step
    low = (
        total
        - step
        * math.sqrt(fit.covariance[1:, 1:].sum())
        * (fit.ci_high["log(p)"] - fit.coef["log(p)"])
        / fit.se["log(p)"]
    )
    assert f"If it lasts, a 1% rise in p adds up to {signed(total)} (95% interval {signed(low)} to" in " ".join(
        found.notes
    )
    assert found["p"].estimate == approx(step * fit.coef["log(p)"])
    inside, outside = (lw.explain(lw.ols(f"y ~ lag(x) + {t}", data, time="t")) for t in ("lag(x^2)", "lag(x)^2"))
    assert list(inside) == list(outside) and inside["lag(x)"].estimate == approx(outside["lag(x)"].estimate)


def test_dates_count_days(data):
    fit = lw.ols("y ~ day", data.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(data.t * 7, "D")))
    effect = lw.explain(fit)["day"]
    assert effect.estimate == fit.coef["day"]
    assert "1 day later" in effect.sentence
    assert "A year corresponds to" in effect.sentence


def test_a_part_of_a_date_is_a_variable_of_its_own(data):
    data = data.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(data.t * 5, "D"))
    fit = lw.ols("y ~ day + weekday(day) + C(quarter(day))", data)
    found = lw.explain(fit)
    assert [found[term].estimate for term in fit.terms[1:]] == approx(list(fit.coef.values())[1:])
    assert lw.slopes(fit).estimate.tolist() == approx(list(fit.coef.values())[1:])


def test_lags_and_growth():
    formula = "diff(log(consumption)) ~ diff(log(income)) + unemployment + lag(unemployment) + lag(log(money), 2)"
    fit = lw.ols(formula, lw.example("macro"), time="quarter")
    found = lw.explain(fit)
    growth = found["diff(log(income))"]
    assert growth.estimate == approx(fit.coef["diff(log(income))"])
    assert "One percentage point more growth in income" in growth.sentence
    assert "percentage points higher growth in consumption" in growth.sentence
    assert found["lag(unemployment)"].estimate == approx(100 * fit.coef["lag(unemployment)"])
    assert found["unemployment"].estimate == approx(100 * fit.coef["unemployment"])
    assert found["money"].estimate == approx(100 * math.log(1.01) * fit.coef["lag(log(money), 2)"])
    assert "A 1% rise in money 2 periods earlier" in found["money"].sentence


@pytest.mark.parametrize(
    ("right", "last"),
    [
        ("x + lag(x) + lag(lag(x))", 2),
        ("diff(x) + lag(diff(x)) + diff(lag(x, 2))", 2),
        ("lag(x) + lag(x, 3)", 3),
        ("I(x / p) + I(lag(x) / lag(p))", 1),
        ("x + lag(x) + log(lag(x, 2))", None),
        ("x + lag(x) + diff(x, 2)", None),
        ("x + lag(x) + C(lag(x, 2) > 5)", None),
    ],
)
def test_a_lasting_change_covers_every_lag_or_is_not_given(data, right, last):
    fit = lw.ols(f"y ~ {right}", data, time="t", weights="1 / x", where="t > 9")
    (note,) = (note for note in lw.explain(fit).notes if note.startswith("Each lag"))
    if last is None:
        assert "If it lasts" not in note
    else:
        assert f"adds up to {signed(sum(list(fit.coef.values())[1:]))} " in note and note.endswith(f"lag {last}.")


def test_a_year_is_tied_to_its_date_and_a_month_is_not(data):
    data = data.assign(day=pd.date_range("2000-01-01", periods=len(data), freq="MS"))
    for part, tied in (("year", True), ("month", False)):
        assert ("all move with day" in " ".join(lw.explain(lw.ols(f"y ~ day + {part}(day)", data)).notes)) == tied
