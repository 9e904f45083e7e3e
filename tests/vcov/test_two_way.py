"""Two ways of clustering at once, and the wider of two where the data cannot tell unit from time."""

import pickle
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from oracles import Dense, close, columns, errors, make_data, same_fit, together, values

import leastwise as lw


@pytest.mark.parametrize("kind", ["CR2", "CR3"])
@pytest.mark.parametrize("seed", range(6))
def test_two_way_errors_are_never_below_either_one_way_error(seed, kind):
    data = make_data(120, seed)
    x = columns(data, "x", "z")
    dense, fit = Dense(x, data.y), lw.ols("y ~ x + z", data, cluster=["site", "batch"], vcov=kind)
    first, second = dense.vcov(kind, data.site), dense.vcov(kind, data.batch)
    scores = np.linalg.solve(x.T @ x, x.T * np.asarray(dense.residuals))
    both = first + second - scores @ together(data.site * 100 + data.batch) @ scores.T
    close(fit.se, np.sqrt(np.max([first.diagonal(), second.diagonal(), both.diagonal()], axis=0)))
    close(errors(fit.covariance), fit.se)
    if kind == "CR2":
        close(fit.df, np.minimum(dense.term_df(data.site), dense.term_df(data.batch)))
    close(lw.wald(fit, "x").p, fit.p["x"])
    same_fit(fit, fit.refit(cluster=["batch", "site"]))


def panel(seed=0, units=30, periods=12):
    """`x` persists within units and `z` is shared within periods, and the errors do both."""
    rng = np.random.default_rng(seed)
    unit, t = np.divmod(np.arange(units * periods), periods)
    by_unit, by_period = (
        rng.normal(size=(2, units))[:, unit] * (t - 5),
        rng.normal(size=(2, periods))[:, t] * (unit - 15),
    )
    data = {"x": by_unit[0], "z": by_period[0], "y": 3 * by_unit[1] + by_period[1] + rng.normal(size=len(t))}
    return pd.DataFrame(data | {"unit": unit, "t": t, "e": rng.normal(size=len(t))})


@pytest.mark.parametrize("vcov", [None, "CR1", "bootstrap"])
def test_each_term_takes_the_wider_error(vcov):
    fit = lw.ols("y ~ x + z | unit + t", panel(), vcov=vcov)
    by_unit, by_period = (fit.refit(cluster=name) for name in ("unit", "t"))
    assert by_unit.se["x"] > by_period.se["x"] and by_period.se["z"] > by_unit.se["z"]
    for name in ("se", "df", "p", "ci_low"):
        close(getattr(fit, name), [getattr(by_unit, name)["x"], getattr(by_period, name)["z"]])
    close(lw.wald(fit, "2 * z").p, fit.p["z"])
    assert any("cluster=" in note and "time=" in note for note in fit.notes)
    assert "whichever is wider" in fit.variance.label
    same_fit(fit.with_vcov(fit.vcov), fit, 1e-12)
    same_fit(pickle.loads(pickle.dumps(fit)), fit, 1e-12)
    same_fit(fit.refit(time="t"), by_unit)


@pytest.mark.parametrize("first_period", [0, 1990])
@pytest.mark.parametrize("formula", ["y ~ x + z | {} + {}", "y ~ z | {} + {} | x ~ I(x + e)"])
def test_names_and_order_change_nothing(formula, first_period):
    data = panel().assign(t=lambda frame: frame.t + first_period)
    expected = lw.ols(formula.format("unit", "t"), data)
    for unit, period in [("firm", "year"), ("year", "firm"), ("month", "election"), ("a", "b")]:
        for names in permutations([unit, period]):
            fit = lw.ols(formula.format(*names), data.rename(columns={"unit": unit, "t": period}))
            same_fit(fit, expected)
            assert (list(fit.variance.groups) == [unit]) == bool(first_period)


def test_lags_follow_the_unit_whatever_the_order_and_names():
    data = panel(units=5, periods=36).assign(season=lambda frame: frame.t % 12)
    expected = lw.ols("y ~ lag(x) | unit + season", data, time="t", panel="unit")
    for effects in ("unit + season", "season + unit"):
        close(lw.ols(f"y ~ lag(x) | {effects}", data, time="t").coef, expected.coef)


def test_an_event_study_is_clustered_by_unit_and_one_treated_unit_is_withheld():
    data = panel().assign(treated=lambda frame: frame.unit < 15, one=lambda frame: (frame.unit == 0) & (frame.t > 5))
    study = lw.ols("e ~ treated:C(t, ref=5) | t + unit", data)
    same_fit(study, study.refit(cluster="unit"))
    assert np.isfinite(values(study.se)).all()
    assert np.isnan(lw.ols("e ~ one | t + unit", data).se["one"])


@pytest.mark.parametrize("periods", [4, 24, 70])
@pytest.mark.parametrize("terms", ["treated:C(t, ref=1)", "I(treated * (t == 2))"])
def test_driscoll_kraay_has_no_error_for_a_term_of_one_period(terms, periods):
    data = panel(units=20, periods=periods).assign(treated=lambda frame: 1 * (frame.unit < 10))
    data = data.assign(u=np.random.default_rng(5).normal(size=len(data))).drop(index=[3, 50])
    for fit in (
        lw.ols(f"e ~ u + {terms} | unit + t", data, vcov="DK", time="t"),
        lw.ols(f"e ~ u + {terms} | unit + t", data, time="t", vcov="iid").with_vcov("DK", lags=1),
    ):
        assert np.isnan([se for term, se in fit.se.items() if "treated" in term]).all()
        assert any("single period" in note for note in fit.notes)
        assert fit.se["u"] > 0


@pytest.mark.parametrize("options", [{}, {"cluster": ["unit", "t"]}], ids=str)
def test_a_bound_serves_for_periods_that_many_units_cross(options):
    fit = lw.ols("y ~ x + z | unit + t", panel(units=200).sample(frac=0.9, random_state=0), **options)
    exact = fit.with_vcov("CR2")
    assert (fit.vcov, exact.vcov) == ("CR2-bound", "CR2")
    close(fit.se, exact.se, 0.01)
    ratios = values(fit.df) / values(exact.df)
    assert ratios.min() > 0.7 and ratios.max() < 1.01
    same_fit(fit.with_vcov(fit.vcov), fit, 1e-12)
