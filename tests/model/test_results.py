"""What a fit offers: predictions, tests, comparisons, other errors and its printed form."""

import dataclasses
import json
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from oracles import Dense, close, columns, make_data, make_panel, same_fit, values
from scipy import stats

import leastwise as lw

DATA, NEW = make_data(), make_data(20, 1)
ALL_KINDS = {
    "ols": lambda d: lw.ols("y ~ x + g", d),
    "clustered": lambda d: lw.ols("y ~ x + many", d, cluster="site", weights="w", freq="f"),
    "bootstrap": lambda d: lw.ols("y ~ x", d, vcov="bootstrap", draws=199),
    "lags": lambda d: lw.ols("y ~ x + lag(z)", d, time="t"),
    "iv": lambda d: lw.ols("y ~ x | d ~ z1 + z2", d, weights="w"),
    "absorbed": lambda d: lw.ols("y ~ x | batch + k", d, weights="w"),
    "ar1": lambda d: lw.gls("y ~ x", d, errors="ar1", time="t", weights="w"),
    "hetero": lambda d: lw.gls("y ~ x + many", d, errors="hetero"),
    "known": lambda d: lw.gls("y ~ x", d, errors=np.eye(120) + 0.1),
    "ridge": lambda d: lw.ridge("y ~ x + g", d, weights="w"),
    "lad": lambda d: lw.lad("y ~ x + g", d, weights="w"),
    "eiv": lambda d: lw.eiv("y ~ x + g", d, reliability={"x": 0.8}),
}
every_kind = pytest.mark.parametrize("kind", ALL_KINDS)


@every_kind
def test_rows_line_up_with_the_input(kind, block_rows):
    block_rows(17)
    data = DATA.assign(x=DATA.x.mask(DATA.index % 7 == 0)).set_axis([f"r{i}" for i in range(120, 0, -1)])
    fit = ALL_KINDS[kind](data)
    residuals, fitted, predicted = fit.residuals(), fit.fitted(), fit.predict().fit
    assert residuals.index.equals(data.index) and fitted.index.equals(data.index) and predicted.index.equals(data.index)
    assert residuals.count() == fit.nobs or kind == "clustered"
    assert residuals[data.x.isna()].isna().all()
    close((residuals + fitted).to_numpy(), data.y.where(fitted.notna()).to_numpy())
    close(fitted.to_numpy(), predicted.to_numpy())


@every_kind
def test_every_kind_displays_and_exports(kind):
    fit = ALL_KINDS[kind](DATA)
    record = json.loads(json.dumps(fit.to_dict(), allow_nan=False))
    assert {row["term"]: row["estimate"] for row in record["coefficients"]} == dict(fit.coef)
    assert list(fit.tidy()) == ["term", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
    assert all(term in str(fit) and term in fit._repr_html_() for term in fit.terms)
    assert not re.search(r"\bnan\b", str(fit))


@every_kind
def test_a_fit_is_immutable(kind):
    fit = ALL_KINDS[kind](DATA)
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.nobs = 3
    with pytest.raises(TypeError):
        fit.coef["x"] = 0
    before, table = json.dumps(fit.to_dict()), fit.tidy()
    table.iloc[:, 1:] = 0.0
    fit.covariance[:] = 0.0
    assert json.dumps(fit.to_dict()) == before


@pytest.mark.parametrize("weights", [None, "w"])
def test_intervals_against_statsmodels(weights):
    peer = smf.wls("y ~ g * x + np.log(pos)", DATA, weights=DATA.w if weights else 1.0).fit()
    table = peer.get_prediction(NEW, weights=NEW.w.to_numpy() if weights else 1.0).summary_frame(0.2)
    fit = lw.ols("y ~ g * x + log(pos)", DATA, vcov="iid", weights=weights, level=0.8)
    close(fit.predict(NEW, "confidence").to_numpy(), table[["mean", "mean_ci_lower", "mean_ci_upper"]].to_numpy())
    close(fit.predict(NEW, "prediction").to_numpy(), table[["mean", "obs_ci_lower", "obs_ci_upper"]].to_numpy())


@pytest.mark.parametrize("cluster", [None, "site"])
def test_default_confidence_intervals_have_their_own_degrees_of_freedom(cluster):
    dense, x, groups = Dense(columns(DATA, "x", "pos"), DATA.y), columns(NEW, "x", "pos"), cluster and DATA.site
    se = np.sqrt(np.diag(x @ dense.vcov("CR2" if cluster else "HC2", groups) @ x.T))
    margin = stats.t.isf(0.025, [dense.hotelling_df(row, groups) for row in x]) * se
    close(
        lw.ols("y ~ x + pos", DATA, cluster=cluster).predict(NEW, "confidence").high.to_numpy(), x @ dense.coef + margin
    )


@pytest.mark.parametrize("options", [{}, {"time": "t"}, {"cluster": ["site", "batch"]}, {"vcov": "HC3"}], ids=str)
def test_the_interval_at_zero_is_the_intercepts(options):
    fit = lw.ols("y ~ x", DATA, **options)
    expected = [fit.coef["Intercept"], fit.ci_low["Intercept"], fit.ci_high["Intercept"]]
    close(fit.predict({"x": [0]}, "confidence").to_numpy()[0], expected)


@pytest.mark.parametrize("category", ["g", "many"])
def test_unseen_and_missing_values_predict_missing(category):
    fit, new = lw.ols(f"y ~ x + {category}", DATA), DATA.head(4).copy()
    new.loc[0, category], new.loc[1, category], new.loc[2, "x"] = "novel", None, np.nan
    with pytest.warns(lw.LeastwiseWarning, match="novel"):
        predicted = fit.predict(new, "prediction")
    assert predicted[:3].isna().all(axis=None)
    close(predicted.fit[3], fit.fitted()[3])
    assert len(fit.predict(DATA.head(0), "confidence")) == 0


def test_levels_are_matched_by_value_whatever_the_new_type():
    fit, head = lw.ols("y ~ C(k) + g", DATA), DATA.head(9)
    for new in (
        head.astype({"k": float}),
        head.astype({"k": "category"}),
        head.assign(g=pd.Categorical(head.g, ["c", "b", "a"])),
    ):
        close(fit.predict(new).fit.to_numpy(), fit.fitted()[:9].to_numpy())


def test_original_units_use_duans_smearing():
    fit = lw.ols("log(pos) ~ x", DATA)
    close(
        fit.predict(original_units=True).fit.to_numpy(),
        (np.exp(fit.fitted()) * np.exp(fit.residuals()).mean()).to_numpy(),
    )


@pytest.mark.parametrize("vcov", ["iid", "HC1"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["x"], "x = 0"),
        (["x = z"], "x = z"),
        (["x = z = 0.1"], "x = z, z = 0.1"),
        (["2*(x - z/4) + 1 = -g[T.b]*3", "Intercept == 1e0"], "2*x - 0.5*z + 3*g[T.b] = -1, Intercept = 1"),
        (["x = z", "z = x:z", "x = x:z"], "x = z, z = x:z"),
    ],
)
def test_wald_against_statsmodels(ours, theirs, vcov):
    peer = smf.ols("y ~ x*z + g", DATA).fit(cov_type=vcov.replace("iid", "nonrobust")).f_test(theirs)
    test = lw.wald(lw.ols("y ~ x*z + g", DATA, vcov=vcov), *ours)
    close([test.statistic, *test.df, test.p], [peer.fvalue, peer.df_num, peer.df_denom, peer.pvalue])


def test_wald_in_odd_units():
    data = DATA.assign(x=DATA.x * 1e14, z=DATA.z * 1e-14)
    close(
        lw.wald(lw.ols("y ~ x + z + d", data), "1e14*x = d", "1e-14*z = d").p,
        lw.wald(lw.ols("y ~ x + z + d", DATA), "x = d", "z = d").p,
    )


def test_more_restrictions_than_clusters_is_no_test():
    fit = lw.ols("y ~ x + z + d + pos", DATA, cluster="g", vcov="CR1")
    assert np.isnan(fit.f.p)
    assert "too few clusters" in fit.f.note


def test_compare_against_statsmodels():
    formulas = ["y ~ 1", "y ~ x", "y ~ g + x + z"]
    peers = [smf.ols(formula, DATA).fit() for formula in formulas]
    comparison = lw.compare(*(lw.ols(formula, DATA, vcov="iid") for formula in formulas))
    for test, smaller, larger in zip(comparison.tests, peers, peers[1:], strict=False):
        close([test.statistic, test.p], sm.stats.anova_lm(smaller, larger).iloc[1, -2:].to_numpy())
    close(comparison.r2_change, np.diff([peer.rsquared for peer in peers]))
    assert "Change in R²" in str(comparison)


@pytest.mark.parametrize("options", [{}, {"cluster": "site", "weights": "w"}, {"time": "t"}], ids=str)
@pytest.mark.parametrize(
    ("smaller", "larger", "plain", "hypotheses"),
    [
        ("x", "z + x + d", "x + z + d", ["z", "d"]),
        ("x", "poly(x, 3)", "x + x^2 + x^3", ["x^2", "x^3"]),
        ("I(x + z)", "x + z", "x + z", ["x = z"]),
        ("k", "C(k)", "k + k^2 + k^3", ["k^2", "k^3"]),
        ("1", "0 + g", "g", ["g[T.b]", "g[T.c]"]),
        ("g:x", "x * g", "x * g", ["g[T.b]", "g[T.c]"]),
        ("x | batch", "poly(x, 2) | batch", "x + x^2 | batch", ["x^2"]),
    ],
)
def test_compare_is_the_wald_test_however_models_are_written(smaller, larger, plain, hypotheses, options):
    smaller, larger, plain = (lw.ols(f"y ~ {terms}", DATA, **options) for terms in (smaller, larger, plain))
    close(lw.compare(smaller, larger).tests[0].p, lw.wald(plain, *hypotheses).p, 1e-7)


def test_compare_models_of_which_only_one_has_lags():
    data = DATA.assign(before=DATA.set_index(DATA.t + 1).x.reindex(DATA.t).to_numpy())
    data["y"] = data.y.where(data.before.notna())
    smaller, larger = lw.ols("y ~ x", data, time="t"), lw.ols("y ~ x + lag(x)", data, time="t")
    close(lw.compare(smaller, larger).tests[0].p, larger.p["lag(x)"])


@pytest.mark.parametrize(
    ("smaller", "data", "options", "message"),
    [
        ("y ~ d", DATA, {}, "not nested"),
        ("y ~ x^2", DATA, {}, "not nested"),
        ("y ~ x + z + d", DATA, {}, "not nested"),
        ("y ~ x", DATA.assign(x=DATA.d), {}, "not nested|different"),
        ("y ~ g", DATA.assign(g=DATA.g[::-1].to_numpy()), {}, "not nested|different"),
        ("y ~ x", DATA[1:], {}, "different rows"),
        ("y ~ x", make_data(120, 5), {}, "different"),
        ("d ~ x", DATA, {}, "different outcomes"),
        ("y ~ x", DATA, {"weights": "w"}, "different weights"),
        ("y ~ x", DATA, {"vcov": "iid"}, "different standard errors"),
    ],
)
def test_compare_refuses(smaller, data, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.compare(lw.ols(smaller, data, **options), lw.ols("y ~ x + g", DATA))


def test_compare_refuses_the_same_number_of_other_rows():
    data = DATA.assign(x=DATA.x.mask(DATA.index == 1), z=DATA.z.mask(DATA.index == 2), x2=DATA.x)
    with pytest.raises(lw.LeastwiseError, match="different rows"):
        lw.compare(lw.ols("y ~ x", data), lw.ols("y ~ x2 + z", data))


@pytest.mark.parametrize(
    "options",
    [
        {"vcov": "HC3"},
        {"cluster": "site"},
        {"cluster": ["site", "batch"]},
        {"time": "t", "lags": 2},
        {"level": 0.5},
        {"vcov": "bootstrap", "draws": 99},
    ],
    ids=str,
)
def test_with_vcov_equals_a_fresh_fit(options):
    fit = lw.ols("y ~ x + g", DATA, weights="w")
    before = dict(fit.se)
    same_fit(fit.with_vcov(**options), lw.ols("y ~ x + g", DATA, weights="w", **options))
    assert dict(fit.se) == before


def test_with_vcov_never_changes_the_rows():
    fit = lw.ols("y ~ x", DATA.assign(site=DATA.site.mask(DATA.index == 0)))
    with pytest.raises(lw.LeastwiseError, match="rows used"):
        fit.with_vcov(cluster="site")
    clustered = lw.ols("y ~ x | firm", make_panel(), cluster="sector")
    close(clustered.with_vcov("iid").se, lw.ols("y ~ x | firm", make_panel(), vcov="iid").se)


LATER_PASSES = {
    "residuals": lambda fit: fit.residuals(),
    "HC3": lambda fit: fit.with_vcov("HC3"),
    "NW": lambda fit: fit.with_vcov("NW", lags=1),
    "new cluster": lambda fit: fit.with_vcov(cluster="batch"),
}


@pytest.mark.parametrize("later", LATER_PASSES)
@pytest.mark.parametrize("change", ["y", "x", "w", "order"])
def test_changed_data_is_an_error(change, later):
    data = {name: DATA[name].to_numpy(copy=True) for name in ("y", "x", "w", "t", "batch")}
    data["t"].sort()
    fit = lw.ols("y ~ x", data, weights="w", vcov="iid", time="t")
    if change == "order":
        data["x"][[3, 4]] = data["x"][[4, 3]]
    else:
        data[change][5] += 0.01
    with pytest.raises(lw.LeastwiseError, match="data has changed"):
        LATER_PASSES[later](fit)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | site"])
def test_changed_labels_are_an_error_or_change_nothing(formula):
    data = {name: DATA[name].to_numpy(copy=True) for name in ("y", "x", "site")}
    fit = lw.ols(formula, data, cluster="site", vcov="CR1")
    expected = [*fit.with_vcov("CR3").se.values(), *fit.residuals()]
    data["site"][:] = data["site"][::-1].copy()
    try:
        close([*fit.with_vcov("CR3").se.values(), *fit.residuals()], expected)
    except lw.LeastwiseError as error:
        assert "data has changed" in str(error)


def test_a_fit_still_prints_after_its_data_has_changed():
    """Results belong to the fit, so looking at them late is no later pass."""
    for formula in ("y ~ x + z", "y ~ x | d ~ z1"):
        data = {name: DATA[name].to_numpy(copy=True) for name in ("y", "x", "z", "d", "z1")}
        fit = lw.ols(formula, data)
        data["y"] += 1
        assert "Estimate" in str(fit)


@pytest.mark.parametrize("unit", [1e-12, 1e-5, 1, 1e7, 1e15])
def test_printed_numbers_keep_three_digits(unit):
    fit = lw.ols("y ~ x", DATA.assign(x=DATA.x * unit), vcov="iid")
    (line,) = (line for line in str(fit).splitlines() if line.startswith("x "))
    shown = [float(cell.replace(",", "")) for cell in np.delete(line.split(), [0, 4])]
    close(shown, [values(column)[1] for column in (fit.coef, fit.se, fit.t, fit.ci_low, fit.ci_high)], 5e-3)


def test_the_printed_fit_says_what_it_is():
    text = " ".join(str(lw.ols("y ~ 0 + x + I(2 * x)", DATA, weights="w", level=0.9)).split())
    for phrase in ("Weighted least squares", "120 observations", "Uncentred R²", "90% low", "HC2", "Dropped I(2 * x)"):
        assert phrase in text


def test_labels_stay_text_when_shown():
    fit = lw.ols("y ~ g", DATA.assign(g=DATA.g.replace({"b": "b<i>", "c": "c\x1b[1m\n"})))
    assert "<i>" not in fit._repr_html_()
    assert "\x1b" not in str(fit)
