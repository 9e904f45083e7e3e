"""`where` gives the fit of the filtered data, and computed weights that of the computed column."""

import pickle

import numpy as np
import pandas as pd
import pytest
from oracles import close, make_data, make_panel, same_fit

import leastwise as lw
from leastwise.formula.arithmetic import parse_option
from leastwise.formula.expressions import render

DATA, PANEL = make_data(240), make_panel(20, 12)
WHERE, MET = "z > -0.8 & g != 'b'", "z > -0.8 and g != 'b'"
CALLS = {
    "plain": (lw.ols, "y ~ x + g + scale(z) + bs(pos, df=4)", {}),
    "clustered": (lw.ols, "y ~ x + g", {"cluster": "site", "weights": "w", "freq": "f"}),
    "two-way": (lw.ols, "y ~ x", {"cluster": ["site", "batch"]}),
    "lags": (lw.ols, "y ~ x + lag(z)", {"time": "t"}),
    "absorbed": (lw.ols, "y ~ x + g | site + batch", {}),
    "iv": (lw.ols, "y ~ x | d ~ z1 + z2", {}),
    "bootstrap": (lw.ols, "y ~ x", {"vcov": "bootstrap", "draws": 199}),
    "ar1": (lw.gls, "y ~ x", {"errors": "ar1", "time": "t"}),
    "lad": (lw.lad, "y ~ x", {}),
}


@pytest.mark.parametrize("rows", [23, 1000])
@pytest.mark.parametrize("kind", CALLS)
def test_where_is_the_filtered_data(kind, rows, block_rows):
    block_rows(rows)
    estimator, formula, options = CALLS[kind]
    fit, expected = estimator(formula, DATA, where=WHERE, **options), estimator(formula, DATA.query(MET), **options)
    same_fit(fit, expected, 1e-6)
    close(fit.residuals().dropna().to_numpy(), expected.residuals().dropna().to_numpy(), 1e-6, 1e-9)
    assert f"where {WHERE}" in str(fit)
    assert max(fit.dropped_rows.items(), key=lambda item: item[0].startswith("outside"))[1] == 240 - len(
        DATA.query(MET)
    )


@pytest.mark.parametrize(
    ("where", "options"),
    [
        ("firm == 3", {"time": "year"}),
        ("year == 2000 | year == 2002 | year == 2004", {"time": "year", "panel": "firm"}),
        ("sector < 6", {"time": "year", "panel": "firm", "vcov": "DK"}),
    ],
)
def test_time_is_that_of_the_rows_asked_for(where, options):
    fit = lw.ols("y ~ lag(x)", PANEL, where=where, **options)
    same_fit(fit, lw.ols("y ~ lag(x)", PANEL.query(where), **options))


def test_check_sees_only_the_rows_asked_for():
    data = DATA.assign(x=DATA.x.mask(DATA.g == "b"))
    fit, expected = lw.ols("y ~ x + z", data, where="g != 'b'"), lw.ols("y ~ x + z", data.query("g != 'b'"))
    found, wanted = lw.check(fit), lw.check(expected)
    assert [finding.verdict for finding in found.values()] == [finding.verdict for finding in wanted.values()]
    assert "missing" not in str(found)


def test_an_unknown_side_does_not_hide_a_true_one():
    data = DATA.assign(k=DATA.k.mask(DATA.index < 100))
    assert lw.ols("y ~ x", data, where="k == 1 | z > 0").nobs == ((data.k == 1) | (data.z > 0)).sum()
    assert lw.ols("y ~ x", data, where="!(k == 1 & z > 0)").nobs == ((data.k > 1) | (data.z <= 0)).sum()
    assert lw.ols("y ~ x", data, where="k != 1").nobs == (data.k > 1).sum()


def test_where_leaves_its_columns_to_the_dot_and_spares_bad_weights_outside():
    data = DATA[["y", "x", "z", "w"]].assign(w=DATA.w.mask(DATA.z < 0, -9.0))
    assert lw.ols("y ~ .", data, where="z > 0", weights="w").terms == ("Intercept", "x", "z")


@pytest.mark.parametrize("options", [{}, {"cluster": "batch"}])
def test_groups_outside_are_not_listed(options):
    found = lw.ols_by("y ~ x", DATA, by="g", where=WHERE, **options)
    pd.testing.assert_frame_equal(found, lw.ols_by("y ~ x", DATA.query(MET), by="g", **options))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("g = 'a'", "'=='"),
        ("z > 0 and x > 0", "'&'"),
        ("lag(z) > 0", "each row alone"),
        ("k", "needs a condition"),
        ("z > 0 & k", "needs a condition"),
        ("1 > 0", "must use a column"),
        ("zz > 0", "no column 'zz'"),
        ("g == 'nowhere'", "never has the value 'nowhere'"),
        ("x > 99", "No row meets"),
        ("-1 < z < 1", "a < x & x < b"),
        ("x > 0 & 1 >= z + 1 > 0", "a < x & x < b"),
        (DATA.z > 0, "as text"),
    ],
)
def test_a_bad_condition_is_refused(where, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols("y ~ x", DATA, where=where)


@pytest.mark.parametrize("text", ["(a > 0) == b", "(!a) == b", "a == (!b)", "(!a) * b", "!a == b & !c", "-(!a) + b"])
def test_a_condition_is_written_as_it_is_read(text):
    condition = parse_option("where", text)
    assert parse_option("where", render(condition, runnable=True)) == condition


def test_a_pickle_keeps_the_weights_for_prediction_intervals():
    data = DATA.rename(columns={"w": "pop (k)"})
    fit = lw.ols("y ~ x", data, weights="pop (k)", vcov="iid")
    close(
        pickle.loads(pickle.dumps(fit)).predict(data, "prediction").to_numpy(),
        fit.predict(data, "prediction").to_numpy(),
    )


def test_weights_can_be_computed():
    data = DATA.assign(pos=DATA.pos.mask(DATA.index < 3, 0.0))
    fit = lw.ols("y ~ x", data, weights="1 / pos^2")
    ready = data.assign(v=1 / data.pos**2)
    expected = lw.ols("y ~ x", ready, weights="v")
    same_fit(fit, expected)
    assert dict(fit.dropped_rows) == {"1 / pos^2 not finite": 3}
    wanted = expected.predict(ready[3:], "prediction")
    close(fit.predict(data[3:], "prediction").to_numpy(), wanted.to_numpy())
    close(pickle.loads(pickle.dumps(fit)).predict(data[3:], "prediction").fit.to_numpy(), wanted.fit.to_numpy())
    same_fit(lw.ols("y ~ x", ready.rename(columns={"v": "1/pos"}), weights="1/pos"), expected)


def test_parts_of_dates_agree_with_pandas():
    dates = pd.Series(pd.date_range("1962-11-20", periods=240, freq="17D")).mask(DATA.index == 5)
    parts = {"a": dates.dt.year, "b": dates.dt.quarter, "c": dates.dt.month, "e": dates.dt.day_of_week + 1}
    expected = lw.ols("y ~ a + b + C(c) + C(e)", DATA.assign(**parts))
    for column in (dates, dates.dt.strftime("%Y-%m-%d")):
        formula = "y ~ year(day) + quarter(day) + C(month(day)) + C(weekday(day))"
        same_fit(lw.ols(formula, DATA.assign(day=column)), expected)
    with pytest.raises(lw.LeastwiseError, match="needs dates"):
        lw.ols("y ~ month(t)", DATA)


def test_a_single_value_stands_for_every_new_row():
    fit = lw.ols("y ~ x + g", DATA)
    assert fit.predict({"x": 1.0, "g": "b"}).equals(fit.predict({"x": [1.0], "g": ["b"]}))
    assert fit.predict({"x": np.arange(3), "g": "b"}).equals(fit.predict({"x": [0, 1, 2], "g": ["b"] * 3}))
