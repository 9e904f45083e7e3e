"""Every covariance against its n × n formula."""

from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from linearmodels.panel import PooledOLS
from oracles import Dense, bartlett, close, columns, dummies, errors, make_data, make_panel, same_fit, together, values
from scipy import stats

import leastwise as lw
from leastwise.vcov.serial import fixed_b

DATA, PANEL = make_data(), make_panel()
weighted = pytest.mark.parametrize("weights", [None, "w"])


def model(data, weights, instrumented=False):
    """A formula and its dense fit."""
    instruments = columns(data, "x", "pos", "z1", "z2") if instrumented else None
    dense = Dense(columns(data, "x", "pos", "d"), data.y, weights and data[weights], instruments)
    return "y ~ x + pos | d ~ z1 + z2" if instrumented else "y ~ x + pos + d", dense


@weighted
@pytest.mark.parametrize("rows", [11, 1000])
@pytest.mark.parametrize("cluster", [None, "site"])
@pytest.mark.parametrize("outlier", [1, 30, 3000])
def test_default_degrees_of_freedom(outlier, cluster, rows, weights, block_rows):
    block_rows(rows)
    data = DATA.assign(pos=DATA.pos * np.where(DATA.index == 40, outlier, 1))
    (formula, dense), groups = model(data, weights), cluster and data.site
    fit = lw.ols(formula, data, weights=weights, cluster=cluster)
    se, df = errors(dense.vcov("CR2" if cluster else "HC2", groups)), dense.term_df(groups)
    close(fit.se, se, 1e-7)
    close(fit.df, df, 1e-7)
    close(fit.p, 2 * stats.t.sf(np.abs(dense.coef / se), df), 1e-6)
    close(fit.ci_high, dense.coef + stats.t.isf(0.025, df) * se, 1e-6)
    for test, (*expected, p) in [
        (fit.f, dense.htz(np.eye(4)[1:], groups)),
        (lw.wald(fit, "x = d", "pos + 2*d = 1"), dense.htz(np.array([[0, 1, 0, -1], [0, 0, 1, 2]]), groups, [0, 1])),
    ]:
        close([test.statistic, test.df[1]], expected, 1e-6)
        if "very few rows" in test.note:
            assert outlier > 1 and test.p >= p * (1 - 1e-6)
        else:
            close(test.p, p, 1e-6)


@pytest.mark.parametrize("outlier", [1, 30, 3000])
def test_the_bounded_degrees_of_freedom_are_close_and_conservative(outlier, monkeypatch, block_rows):
    monkeypatch.setattr("leastwise.vcov.heteroskedastic.EXACT_WORK", 0)
    block_rows(50)
    data = DATA.assign(pos=DATA.pos * np.where(DATA.index == 40, outlier, 1))
    formula, dense = model(data, "w")
    fit = lw.ols(formula, data, weights="w")
    ratios = np.append(values(fit.df) / dense.term_df(), (fit.f.df[1] + 2) / dense.hotelling_df(np.eye(4)[1:]))
    assert ratios.min() >= 0.9
    assert ratios.max() <= 1 + 1e-7


@pytest.mark.parametrize("n", [6000, 300_000])
def test_degrees_of_freedom_of_many_rows(n):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=n), "a": rng.lognormal(0, 2, n), "b": np.arange(n) < 3, "y": rng.normal(size=n)}
    x = columns(pd.DataFrame(data), "x", "a", "b")
    q, exact = np.linalg.qr(x)[0], []
    h = np.square(q).sum(axis=1)
    for c in np.linalg.pinv(x):
        a2 = c**2 / (1 - h)
        exact.append((c @ c) ** 2 / (a2**2 @ (1 - 2 * h) + np.square(q.T * a2 @ q).sum()))
    close(stats.t.isf(0.025, values(lw.ols("y ~ x + a + b", data).df)), stats.t.isf(0.025, exact), 1e-3)


@weighted
@pytest.mark.parametrize("instrumented", [False, True])
@pytest.mark.parametrize("vcov", ["iid", "HC0", "HC1", "HC2", "HC3", "CR1", "CR2", "CR3"])
def test_named_covariances(vcov, instrumented, weights):
    formula, dense = model(DATA, weights, instrumented)
    fit = lw.ols(formula, DATA, vcov=vcov, weights=weights, cluster="site" if "CR" in vcov else None)
    close(fit.coef, dense.coef)
    close(fit.covariance, dense.vcov(vcov, DATA.site))
    close(fit.df, dense.term_df(DATA.site) if vcov == "CR2" else 11 if "CR" in vcov else 116)


def test_cr1_and_newey_west_against_statsmodels():
    data, peer = DATA.assign(t=range(120)), smf.ols("y ~ x + z", DATA)
    close(
        lw.ols("y ~ x + z", data, vcov="CR1", cluster="site").se,
        peer.fit(cov_type="cluster", cov_kwds={"groups": DATA.site}).bse.to_numpy(),
    )
    close(
        lw.ols("y ~ x + z", data, time="t", lags=4).se,
        peer.fit(cov_type="HAC", cov_kwds={"maxlags": 4, "use_correction": True}).bse.to_numpy(),
    )


def test_cr3_is_the_jackknife():
    coef = values(lw.ols("y ~ x + z", DATA).coef)
    moves = np.array([smf.ols("y ~ x + z", DATA[DATA.site != site]).fit().params - coef for site in range(12)])
    close(lw.ols("y ~ x + z", DATA, cluster="site", vcov="CR3").covariance, moves.T @ moves)


def test_cr2_of_many_small_clusters_in_batches(monkeypatch):
    monkeypatch.setattr("leastwise.vcov.cluster_matrices.BATCH_CELLS", 600)
    data = make_data(300).assign(site=np.arange(300) // 2)
    formula, dense = model(data, "w")
    fit = lw.ols(formula, data, weights="w", cluster="site")
    close(fit.covariance, dense.vcov("CR2", data.site))
    close(fit.df, dense.term_df(data.site))
    close([fit.f.statistic, fit.f.df[1], fit.f.p], dense.htz(np.eye(4)[1:], data.site))


def test_cr2_of_million_row_clusters():
    """With only a mean and equal clusters, CR2 is the t test on the clusters' means."""
    y = np.random.default_rng(0).normal(size=(3, 1_000_000))
    fit = lw.ols("y ~ 1", {"y": y.ravel(), "c": np.repeat(np.arange(3), 1_000_000)}, cluster="c")
    close([fit.se["Intercept"], fit.df["Intercept"]], [stats.sem(y.mean(axis=1)), 2])


def two_way(dense, first, second):
    fewest = min(first.nunique(), second.nunique())
    scale = fewest / (fewest - 1) * (dense.n - 1) / dense.df_resid
    kernels = together(first), together(second), together(first) * together(second)
    return [scale * dense.sandwich(kernel) for kernel in kernels]


@weighted
@pytest.mark.parametrize("instrumented", [False, True])
def test_two_way(instrumented, weights):
    formula, dense = model(DATA, weights, instrumented)
    first, second, both = two_way(dense, DATA.site, DATA.batch)
    fit = lw.ols(formula, DATA, weights=weights, cluster=["site", "batch"], vcov="CR1")
    close(fit.covariance, first + second - both)
    close(fit.df, 8)


def test_two_way_repairs_only_the_terms_that_need_it():
    repaired = 0
    for seed in range(25):
        data = make_data(30, seed)
        first, second, both = map(np.diag, two_way(Dense(columns(data, "x", "z"), data.y), data.g, data.k))
        fit, negative = lw.ols("y ~ x + z", data, cluster=["g", "k"], vcov="CR1"), first + second <= both
        close(fit.se, np.sqrt(first + second - both * ~negative))
        assert any("not positive" in note for note in fit.notes) == negative.any()
        repaired += negative.any()
    assert repaired


LABELS = {
    "text": lambda s: "s" + s.astype(str),
    "float": lambda s: s / 7 - 1,
    "huge": lambda s: s + 2**62,
    "unsigned": lambda s: s.astype("uint64") + np.uint64(2**63),
    "decimal": lambda s: s.map(lambda v: Decimal(2**60 + v)),
    "narrow": lambda s: (s * 22 - 121).astype("int8"),
    "spread": lambda s: (s - 6) * 10**18,
    "date": lambda s: pd.to_datetime(s, unit="D"),
    "microseconds": lambda s: pd.to_datetime(s + 1_700_000_000 * 10**6, unit="us"),
    "category": lambda s: pd.Categorical(s, categories=range(40, -1, -1)),
    "mixed": lambda s: s.map(lambda v: v if v % 2 else f"s{v}"),
    "padded": lambda s: s.map(lambda v: "0" * v + "1"),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_any_type(kind):
    data = DATA.assign(site=LABELS[kind](DATA.site))
    same_fit(lw.ols("y ~ x", data, cluster="site"), lw.ols("y ~ x", DATA, cluster="site"))
    same_fit(lw.ols("y ~ x | site", data, cluster="site"), lw.ols("y ~ x | site", DATA))


@pytest.mark.parametrize("dtype", [pl.Decimal(20, 0), pl.Int128, pl.UInt64], ids=str)
def test_wide_integer_labels(dtype):
    data = DATA.assign(site=DATA.site.astype("Int64").mask(DATA.index == 30))
    wide = pl.from_pandas(data.assign(site=data.site + 2**60)).cast({"site": dtype})
    same_fit(lw.ols("y ~ x", wide, cluster="site"), lw.ols("y ~ x", data, cluster="site"))


@weighted
@pytest.mark.parametrize("instrumented", [False, True])
@pytest.mark.parametrize("lags", [0, 1, 5, 400])
def test_newey_west_by_distance_in_time(lags, instrumented, weights, block_rows):
    block_rows(9)
    data = DATA.assign(y=DATA.y.mask(DATA.index % 13 == 0))
    formula, dense = model(kept := data.dropna(), weights, instrumented)
    fit = lw.ols(formula, data, vcov="NW", time="t", lags=lags, weights=weights)
    close(fit.covariance, dense.newey_west(kept.t, lags))
    close(fit.df, dense.df_resid)


@weighted
@pytest.mark.parametrize("lags", [0, 2, 30])
def test_serial_covariances_of_panels(lags, weights, block_rows):
    block_rows(9)
    data = PANEL[PANEL.year != 2004]
    formula, dense = model(data, weights)
    options = {"time": "year", "panel": "firm", "lags": lags, "weights": weights}
    close(lw.ols(formula, data, vcov="NW", **options).covariance, dense.newey_west(data.year, lags, data.firm))
    fit = lw.ols(formula, data, vcov="DK", **options)
    close(fit.covariance, dense.driscoll_kraay(data.year, lags))
    close(fit.df, 8)


def test_driscoll_kraay_against_linearmodels():
    peer = PooledOLS.from_formula("y ~ 1 + x", PANEL.set_index(["firm", "year"]))
    plain = peer.fit(cov_type="kernel", bandwidth=2, debiased=False).cov.to_numpy()
    fit = lw.ols("y ~ x", PANEL, vcov="DK", time="year", lags=2)
    close(fit.covariance, plain * 10 / 9 * (fit.nobs - 1) / fit.df_resid)


@pytest.mark.parametrize("b", [0.02, 0.1, 0.5, 0.7, 1.0])
def test_fixed_b_moments(b):
    kernel = bartlett(np.arange(1000), 1000 * b - 1) / 1000
    kernel -= kernel.mean(axis=0)
    kernel -= kernel.mean(axis=1, keepdims=True)
    close(fixed_b(b), [kernel.trace(), kernel.trace() ** 2 / np.square(kernel).sum()], 2e-3)


def test_automatic_lag_has_fixed_b_critical_values():
    data = make_data(200).assign(t=range(200))
    fit, b = lw.ols("y ~ x", data, time="t", vcov="NW"), 20 / 200
    close(fit.covariance, Dense(columns(data, "x"), data.y).newey_west(data.t, 19))
    # Kiefer and Vogelsang's (2005) fitted curve for the Bartlett kernel.
    close((fit.ci_high["x"] - fit.coef["x"]) / fit.se["x"], 1.96 + 2.9694 * b + 0.416 * b**2 - 0.5324 * b**3, 0.015)
    close(lw.wald(fit, f"x = {fit.ci_low['x']!r}").p, 0.05)
    close(fit.f.p, fit.p["x"])


@pytest.mark.parametrize("vcov", [None, "HC2", "HC3"])
@pytest.mark.parametrize("category", ["g", "many"])
def test_a_row_with_leverage_one(category, vcov):
    data = DATA.assign(**{category: DATA[category].mask(DATA.index == 7, "zz")})
    fit, rest = (lw.ols(f"y ~ x + {category}", rows, vcov=vcov) for rows in (data, data.drop(7)))
    close(fit.se, [*rest.se.values(), np.nan])
    close(values(fit.df)[:-1], rest.df)
    assert any(f"{category}[T.zz]" in note and "single row" in note for note in fit.notes)
    assert np.isnan(lw.wald(fit, f"{category}[T.zz]").p)


@pytest.mark.parametrize("clusters", [12, 1200])
@pytest.mark.parametrize("effects", ["", " | state", " | state + year"])
def test_a_single_treated_cluster_has_no_error(effects, clusters):
    state, year = np.divmod(np.arange(clusters * 6), 6)
    x, y = np.random.default_rng(0).normal(size=(2, len(state)))
    data = {"state": state, "year": year, "x": x, "y": y, "treated": (state == 3) & (year > 2)}
    fit = lw.ols("y ~ x + treated" + effects, data, cluster="state")
    assert np.isnan([fit.se["treated"], fit.p["treated"], fit.ci_low["treated"]]).all()
    assert fit.se["x"] > 0
    assert any("treated" in note and "single cluster" in note for note in fit.notes)
    for named in map(fit.with_vcov, ("CR1", "CR2", "CR3")):
        assert np.isnan(named.se["treated"]) and named.se["x"] > 0
    data["treated"] = (state < 4) & (year > 2)
    assert lw.ols("y ~ x + treated" + effects, data, cluster="state").se["treated"] > 0


def test_cluster_dummies_leave_the_other_errors_alone():
    explicit, absorbed = lw.ols("y ~ x + C(site)", DATA, cluster="site"), lw.ols("y ~ x | site", DATA)
    close([explicit.se["x"], explicit.df["x"]], [absorbed.se["x"], absorbed.df["x"]])


def refitted_p(x, y, groups, restrictions, null, weights, multipliers=(1, -1)):
    """The share of all patterns of multipliers whose refit is at least as extreme as the data."""
    root, member = np.sqrt(weights), dummies(groups)
    x, y, count = x * root[:, None], y * root, member.shape[1]
    solver, bread = np.linalg.pinv(x), np.linalg.inv(x.T @ x)
    gap = np.linalg.solve(restrictions @ bread @ restrictions.T, restrictions @ solver @ y - null)
    fitted = x @ (solver @ y - bread @ restrictions.T @ gap)
    signs = np.array(list(product(multipliers, repeat=count)))
    outcomes = fitted + signs @ member.T * (y - fitted)
    coef = outcomes @ solver.T
    scores = ((outcomes - coef @ x.T)[:, None] * (restrictions @ solver)) @ member
    distances = (coef @ restrictions.T - null)[:, :, None]
    statistics = (distances * np.linalg.solve(scores @ scores.swapaxes(1, 2), distances)).sum(axis=(1, 2))
    return np.mean(statistics >= statistics[0] * (1 - 1e-9))


@weighted
@pytest.mark.parametrize("effect", [None, "site", "batch"])
def test_wild_cluster_bootstrap_against_every_refit(effect, weights):
    formula = "y ~ z + pos" + (f" | {effect}" if effect else "")
    fit = lw.ols(formula, DATA, vcov="bootstrap", cluster="site", weights=weights, draws=99_999)
    kept = DATA[fit.residuals().notna()]
    x = np.hstack([columns(kept, "z", "pos", constant=False), dummies(kept[effect] if effect else 0 * kept.k)])
    unit, w = np.eye(x.shape[1]), kept.w.to_numpy() if weights else np.ones(len(kept))

    def p(rows, null):
        return refitted_p(x, kept.y.to_numpy(), kept.site, unit[rows], null, w)

    # Four standard errors of a share among this many draws.
    close([fit.p["z"], fit.p["pos"], fit.f.p], [p([0], 0), p([1], 0), p([0, 1], 0)], 0, 0.0064)
    close(lw.wald(fit, "z = -0.3", "pos = 0.1").p, p([0, 1], [-0.3, 0.1]), 0, 0.0064)
    close([p([0], fit.ci_low["z"]), p([0], fit.ci_high["z"])], 0.05, 0, 0.0035)


def test_wild_bootstrap_of_rows_against_every_refit():
    data = DATA.head(13)
    fit = lw.ols("y ~ x", data, vcov="bootstrap", draws=99_999)
    exact = refitted_p(columns(data, "x"), data.y.to_numpy(), data.index, np.eye(2)[1:], 0, np.ones(13))
    close(fit.p["x"], exact, 0, 0.0064)


def test_few_clusters_get_webbs_six_multipliers():
    data, webb = DATA.assign(site=DATA.site % 5), np.sqrt([1, 0.5, 1.5])
    fit, x = lw.ols("y ~ z + pos", data, vcov="bootstrap", cluster="site", draws=99_999), columns(data, "z", "pos")
    for p, rows in ((fit.p["z"], [1]), (fit.f.p, [1, 2])):
        close(
            p, refitted_p(x, data.y.to_numpy(), data.site, np.eye(3)[rows], 0, np.ones(120), [*webb, *-webb]), 0, 0.0064
        )


def test_the_bootstrap_is_seeded():
    first, again, other = (lw.ols("y ~ z", DATA, vcov="bootstrap", cluster="k", seed=seed) for seed in (1, 1, 2))
    assert first.ci_low == again.ci_low != other.ci_low


LEVELS = pd.DataFrame({"a": np.arange(6000) // 5, "b": np.arange(6000) % 601, "c": np.arange(6000) // 150})
WIDE = LEVELS.assign(y=np.sin(np.arange(6000) ** 2), x=np.cos(np.arange(6000) ** 2))


@pytest.mark.parametrize(
    ("formula", "data", "options", "vcov", "named"),
    [
        ("y ~ x", DATA, {}, "HC2-BM", "Bell-McCaffrey"),
        ("y ~ x | d ~ z1", DATA, {}, "HC2-BM+inverted", "Anderson-Rubin"),
        ("y ~ x", DATA, {"cluster": "site"}, "CR2", "Satterthwaite"),
        ("y ~ x | d ~ z1", DATA, {"cluster": "site"}, "CR2+inverted", "site"),
        ("y ~ x", WIDE, {"cluster": "a"}, "CR2", "1,200 clusters"),
        ("y ~ x", WIDE.assign(y=WIDE.y.where(WIDE.a < 1000)), {"cluster": "a"}, "CR2", "1,000 clusters"),
        ("y ~ x | b", WIDE, {"cluster": "c"}, "CR2-bound", "by c"),
        ("y ~ x | a", WIDE, {"cluster": "c"}, "CR2", "by c"),
        ("y ~ x", DATA, {"cluster": ["site", "batch"]}, "CR2", "and batch"),
        ("y ~ x", PANEL, {"panel": "firm", "time": "year"}, "CR2", "by firm"),
        ("y ~ x | sector", PANEL, {"panel": "firm"}, "CR2", "by firm"),
        ("y ~ x | year + firm", PANEL, {}, "CR2", "by firm"),
        ("y ~ x | batch + firm", PANEL, {"time": "batch"}, "CR2", "by firm"),
        ("y ~ x | on + firm", PANEL.assign(on=pd.to_datetime(PANEL.year, unit="D")), {}, "CR2", "by firm"),
        ("y ~ x | year", PANEL, {}, "HC2-BM", "not clustered"),
        ("y ~ x | g", DATA, {}, "HC2-BM", "not clustered"),
        ("y ~ x", DATA, {"time": "t"}, "NW-PW", "prewhitened"),
        ("y ~ x | site", DATA, {"time": "t"}, "NW-PW", "prewhitened"),
    ],
)
def test_default_table(formula, data, options, vcov, named):
    fit = lw.ols(formula, data, **options)
    text = " ".join(str(fit).split())
    assert fit.vcov == vcov
    assert named in text
    assert 'vcov="iid"' in text


@pytest.mark.parametrize(
    ("estimator", "instruments", "options"),
    [
        (lw.ols, " | d ~ z1", {"cluster": "site"}),
        (lw.ols, "", {"cluster": ["site", "batch"]}),
        (lw.lad, "", {"cluster": "site"}),
        (lw.eiv, "", {"cluster": "site", "reliability": {"x": 0.9}}),
        (lw.ols, " | d ~ z1", {}),
        (lw.ols, "", {"time": "t"}),
        (lw.eiv, "", {"reliability": {"x": 0.9}}),
    ],
)
def test_no_default_gives_an_error_for_what_one_cluster_or_row_identifies(estimator, instruments, options):
    data = DATA.assign(treated=DATA.site == 11 if "cluster" in options else DATA.index == 20)
    fit = estimator("y ~ x + treated" + instruments, data, **options)
    assert np.isnan(fit.se["treated"])
    assert fit.se["x"] > 0


def test_values_from_r():
    """estimatr's lm_robust and iv_robust, and fixest 0.14.2's feols, on `make_panel()`."""
    adjusted = lw.ols("y ~ x + z | firm + year", PANEL)
    close([*adjusted.se.values(), *adjusted.df.values()], [0.22242337, 0.22668081, 9.9166923, 9.6722951], 1e-7)
    close(adjusted.with_vcov("CR1").se, [0.21799676, 0.22179987], 1e-7)
    close(adjusted.with_vcov("CR1", cluster=["firm", "year"]).se, [0.22452464, 0.20540483], 1e-7)
    close(lw.ols("y ~ x + z | firm", PANEL, vcov="DK", time="year", lags=2).se, [0.19448557, 0.16152773], 1e-7)
    instrumented = lw.ols("y ~ x | d ~ z1 + z2", PANEL, vcov="HC3")
    close(instrumented.se, [0.28608305, 0.15097412, 0.12792793], 1e-7)
    close(instrumented.with_vcov("CR2", cluster="site").df, [7.2805784, 7.8284238, 7.5646666], 1e-7)
