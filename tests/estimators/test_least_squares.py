"""Least squares against statsmodels, hand-worked cases and exact arithmetic."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from oracles import Dense, close, columns, errors, exact_least_squares, make_data, values
from scipy import stats

import leastwise as lw

DATA = make_data()


def test_six_points():
    fit = lw.ols("y ~ x", {"x": [1, 2, 3, 4, 5, 6], "y": [1, 5, 3, 6, 2, 7]})
    close(fit.coef, [1.6, 24 / 35], 1e-14)


@pytest.mark.parametrize("vcov", [None, "iid", "HC1", "HC2"])
def test_intercept_alone_is_the_mean(vcov):
    fit = lw.ols("y ~ 1", DATA, vcov=vcov)
    close([fit.coef["Intercept"], fit.se["Intercept"], fit.df["Intercept"]], [DATA.y.mean(), DATA.y.sem(), 119])


def test_lone_dummy_is_the_two_sample_t():
    groups = DATA.y[DATA.h == "v"], DATA.y[DATA.h == "u"]
    fit, pooled = lw.ols("y ~ h", DATA, vcov="iid"), stats.ttest_ind(*groups)
    close([fit.t["h[T.v]"], fit.p["h[T.v]"], fit.f.statistic], [*pooled, pooled.statistic**2])
    close(lw.ols("y ~ h", DATA).t["h[T.v]"], stats.ttest_ind(*groups, equal_var=False).statistic)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("vcov", ["iid", "HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("formula", ["y ~ g + x + z", "y ~ 0 + x + z", "y ~ many + x"])
def test_against_statsmodels(formula, vcov, weights):
    fit = lw.ols(formula, DATA, vcov=vcov, weights=weights, level=0.9)
    model = smf.wls(formula, DATA, weights=DATA.w if weights else 1.0)
    peer = model.fit(cov_type="nonrobust" if vcov == "iid" else vcov, use_t=True)
    assert list(fit.coef) == list(peer.params.index)
    close(fit.covariance, peer.cov_params().to_numpy(), atol=1e-13)
    table = np.column_stack([peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int(0.1)])
    close(fit.tidy().iloc[:, 1:].to_numpy(), table)
    close([fit.r2, fit.adj_r2, fit.ssr, fit.sigma**2], [peer.rsquared, peer.rsquared_adj, peer.ssr, peer.scale])
    close([fit.f.statistic, fit.f.p, fit.df_resid], [peer.fvalue, peer.f_pvalue, peer.df_resid])
    # R counts the error variance as a parameter, and statsmodels does not.
    close([fit.aic, fit.bic], [peer.aic + 2, peer.bic + np.log(120)])


def test_anova():
    table, peer = lw.ols("y ~ x + g", DATA).anova(), smf.ols("y ~ x + g", DATA).fit()
    assert list(table.source) == ["explained", "residual", "total"]
    assert list(table.df) == [3, 116, 119]
    close(table.sum_of_squares.to_numpy(), [peer.ess, peer.ssr, peer.centered_tss])
    close([table.f[0], table.p_value[0]], [peer.fvalue, peer.f_pvalue])


def test_far_tails_keep_their_digits():
    fit = lw.ols("y ~ x", DATA.assign(y=DATA.x + 0.02 * DATA.z), vcov="iid")
    assert 0 < fit.p["x"] < 1e-150
    close([fit.p["x"], fit.f.p], 2 * stats.t.sf(fit.t["x"], 118))


def polynomial(rng):
    x = np.arange(25.0)
    return x[:, None] ** np.arange(1, 7), (x[:, None] ** np.arange(7)).sum(axis=1) + rng.normal(size=25) * 1e6


def narrow_polynomial(rng):
    x = rng.uniform(-9, -3, 70)
    return x[:, None] ** np.arange(1, 10), np.sin(x) + rng.normal(size=70) * 0.01


def trending(rng):
    t = np.arange(18.0)
    x = np.round(t[:, None] * [2, 2e4, 90, 40, 1500] + rng.normal(size=(18, 5)) * [1, 4e3, 500, 300, 200] + 1e5)
    return np.column_stack([x, 1950 + t]), np.round(6e4 + 700 * t + rng.normal(size=18) * 300)


def huge_offsets(rng):
    x = rng.normal(size=(40, 2)) * [1e3, 1] + [1.7e12, 1e9]
    return x, 1e10 + (x - x[0]) @ [1e-3, 2] + rng.normal(size=40)


def nearly_exact(rng):
    x = rng.normal(size=(40, 3))
    return x, 5 + x @ [1, 2, 3] + 1e-9 * rng.normal(size=40)


def nearly_collinear(rng):
    x = rng.normal(size=(40, 1)) + 1e-8 * rng.normal(size=(40, 3))
    return x, x[:, 0] + rng.normal(size=40)


def odd_units(rng):
    x = rng.normal(size=(40, 3))
    return x * [1e-100, 1, 1e100], x.sum(axis=1) + rng.normal(size=40)


def as_frame(x, y):
    return {"y": y, **{f"x{j}": column for j, column in enumerate(x.T)}}


HARD = [polynomial, narrow_polynomial, trending, huge_offsets, nearly_exact, nearly_collinear, odd_units]


@pytest.mark.parametrize("rows", [7, 1000])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("design", HARD)
def test_thirteen_digits(design, intercept, rows, block_rows):
    block_rows(rows)
    x, y = design(np.random.default_rng(1))
    fit = lw.ols("y ~ ." if intercept else "y ~ 0 + .", as_frame(x, y), vcov="iid")
    coef, se, ssr = exact_least_squares(np.column_stack([np.ones(len(y))] * intercept + [x]), y)
    assert not fit.dropped_terms
    close(fit.coef, coef, 1e-13)
    # With no intercept to take the offsets, the residuals are what is left of numbers 10¹⁰ times their size.
    close([*fit.se.values(), fit.ssr], [*se, ssr], 3e-13 if design is huge_offsets and not intercept else 1e-13)


@pytest.mark.parametrize("design", HARD)
def test_many_ill_conditioned_rows(design):
    """Stacked copies have the same exact solution, and are too many for extended precision to be free."""
    x, y = design(np.random.default_rng(2))
    copies = 1_500_000 // (len(y) * x.shape[1]) * (2 if x.shape[1] < 4 else 1)
    fit = lw.ols("y ~ .", as_frame(np.tile(x, (copies, 1)), np.tile(y, copies)), vcov="iid")
    coef, se, ssr = exact_least_squares(np.column_stack([np.ones(len(y)), x]), y)
    close(fit.coef, coef, 1e-8)
    close(fit.ssr, ssr * copies, 1e-8)
    close(fit.se, se * np.sqrt((len(y) - len(coef)) / fit.df_resid), 1e-8)


@pytest.mark.parametrize("vcov", [None, "HC3", "CR1", "CR2"])
def test_robust_errors_of_a_raw_polynomial_in_years(vcov):
    """The highest coefficient does not depend on where the variable is centred."""
    data = DATA.assign(u=DATA.t // 5 - 15, year=DATA.t // 5 + 1985)
    options = {"vcov": vcov, "cluster": "site" if vcov and "CR" in vcov else None}
    raw, centred = (lw.ols(f"y ~ {v} + {v}^2 + {v}^3", data, **options) for v in ("year", "u"))
    for name in ("coef", "se", "df"):
        close(values(getattr(raw, name))[-1], values(getattr(centred, name))[-1], 1e-7)


@pytest.mark.parametrize("n", [50, 600_000])
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_the_later_collinear_term_is_dropped_in_any_units(n, unit):
    a, b, c, e = np.random.default_rng(3).normal(size=(4, n))
    data = {"a": a * unit + 1000 * unit, "b": b, "total": (0.1 * a + 0.7 * b) / unit, "c": c, "y": a + c + e}
    fit = lw.ols("y ~ a + b + total + c", data, vcov="HC1")
    assert fit.dropped_terms == ("total",)
    assert "Dropped total: collinear with a and b." in fit.notes
    close(fit.se, lw.ols("y ~ a + b + c", data, vcov="HC1").se)
    assert lw.ols("y ~ total + b + a + c", data, vcov="iid").dropped_terms == ("a",)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("value", [0.0, 0.1, 1e9 / 7])
def test_constants(value, weights):
    data = DATA.assign(c=value)
    fit = lw.ols("c ~ x + g", data, weights=weights)
    close(fit.coef, [value, 0, 0, 0], 1e-14)
    assert "The outcome is constant." in fit.notes
    assert lw.ols("y ~ c + x", data, weights=weights).dropped_terms == ("c",)


def test_exact_fit():
    fit = lw.ols("y ~ x + z", DATA.assign(y=0.1 + 0.3 * DATA.x - DATA.z))
    close([*fit.coef.values(), fit.r2], [0.1, 0.3, -1, 1], 1e-13)
    assert max(fit.se.values()) < 1e-14


def test_a_small_r2_keeps_its_digits():
    x = np.array([-1.0, 1, -1, 1] * 5)
    fit = lw.ols("y ~ x", {"x": x, "y": np.array([1.0, 1, -1, -1] * 5) + x * 2.0**-30})
    close(fit.r2, 2.0**-60, 1e-6)


def test_extreme_weights():
    data = DATA.assign(w=10.0 ** np.linspace(-6, 6, 120))
    dense = Dense(columns(data, "x", "z"), data.y, data.w)
    fit = lw.ols("y ~ x + z", data, weights="w", vcov="HC3")
    close(fit.coef, dense.coef, 1e-11)
    close(fit.se, errors(dense.vcov("HC3")), 1e-10)


def test_a_first_block_far_from_the_rest(block_rows):
    """Cross-products are taken about the first block's mean, which an almost weightless outlier can drag away."""
    block_rows(8)
    data = DATA.assign(w=1.0)
    data.loc[0, ["x", "w"]] = 1e9, 2.0**-80
    root = np.sqrt(data.w.to_numpy())
    coef, se, _ = exact_least_squares(columns(data, "x", "z") * root[:, None], data.y * root)
    fit = lw.ols("y ~ x + z", data, weights="w", vcov="iid")
    close([*fit.coef.values(), *fit.se.values()], [*coef, *se], 1e-11)


@pytest.mark.parametrize("vcov", ["iid", "HC1", None])
def test_many_rows_nearly_collinear_with_a_large_category(vcov):
    data = make_data(50_000).assign(fixed=lambda d: d.many.str[1:].astype(int) * 0.1 + 1000)
    fit = lw.ols("y ~ x + many + fixed + near", data.assign(near=data.fixed + 1e-5 * data.z), vcov=vcov)
    assert fit.dropped_terms == ("fixed",)
    close(fit.t["near"], lw.ols("y ~ x + many + z", data, vcov=vcov).t["z"], 1e-7)


def test_the_frame_is_left_alone():
    data = DATA.copy(deep=True)
    for fit in (
        lw.ols("y ~ x + g", data, weights="w"),
        lw.ols("y ~ x | site", data),
        lw.ols("y ~ lag(x)", data, time="t"),
    ):
        fit.predict()
    for fit in (lw.lad("y ~ x", data, weights="w"), lw.gls("y ~ x", data, errors="ar1", time="t")):
        fit.residuals()
    pd.testing.assert_frame_equal(data, DATA, check_exact=True)
