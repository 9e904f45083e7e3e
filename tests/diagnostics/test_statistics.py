"""Each test against statsmodels, SciPy, a direct computation on the full matrix, or a simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats import diagnostic
from statsmodels.stats.outliers_influence import variance_inflation_factor
from statsmodels.stats.stattools import durbin_watson

import leastwise as lw
from leastwise import diagnostics as dx
from leastwise.diagnostics.tests import durbin, serial
from leastwise.vcov.distributions import holm_adjusted


def draw(n=150, seed=0):
    rng = np.random.default_rng(seed)
    x, z, u, v, e = rng.normal(size=(5, n))
    row = np.arange(n)
    frame = pd.DataFrame({"x": x + 5, "z": z + x / 2, "u": u, "d": u + v + e / 2, "t": row, "unit": row // 5})
    return frame.assign(
        y=x + 0.2 * x**2 + z + e * np.exp(z / 4), w=rng.uniform(0.5, 2, n), period=row % 5, g=rng.choice(list("abc"), n)
    )


@pytest.fixture
def frame():
    return draw()


@pytest.fixture
def fit(frame):
    return lw.ols("y ~ x + z", frame, vcov="iid")


@pytest.fixture
def peer(frame):
    return sm.OLS(frame.y.to_numpy(), sm.add_constant(frame[["x", "z"]].to_numpy())).fit()


def same(test, statistic, p):
    assert (test.statistic, test.p) == pytest.approx((float(statistic), float(p)), rel=1e-6)


def leftover(values, columns):
    return values - columns @ np.linalg.lstsq(columns, values)[0]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("rows", [32_768, 17])
def test_textbook_forms(fit, peer, block_rows, rows):
    block_rows(rows)
    reset = diagnostic.linear_reset(peer, power=3, use_f=True)
    same(dx.reset(fit), reset.statistic, reset.pvalue)
    same(dx.breusch_pagan(fit), *tuple(diagnostic.het_breuschpagan(peer.resid, peer.model.exog))[:2])
    same(dx.white(fit), *tuple(diagnostic.het_white(peer.resid, peer.model.exog))[:2])
    same(dx.breusch_godfrey(fit, lags=3), *tuple(diagnostic.acorr_breusch_godfrey(peer, nlags=3))[:2])
    same(dx.ljung_box(fit, lags=7), *diagnostic.acorr_ljungbox(peer.resid, lags=[7]).iloc[0])
    same(dx.jarque_bera(fit), *stats.jarque_bera(peer.resid))
    assert dx.durbin_watson(fit).statistic == pytest.approx(durbin_watson(peer.resid))
    assert "order of the rows" in dx.durbin_watson(fit).note


@pytest.mark.parametrize("n", [4, 5, 6, 11, 12, 200, 5000])
def test_shapiro_wilk(n):
    y = np.random.default_rng(n).standard_t(12, n)
    test, expected = dx.shapiro_wilk(lw.ols("y ~ 1", {"y": y})), stats.shapiro(y)
    assert test.statistic == pytest.approx(expected.statistic, rel=1e-7)
    # SciPy's normal scores are good to seven digits, which the p-value magnifies.
    assert test.p == pytest.approx(expected.pvalue, rel=1e-4)


@pytest.mark.parametrize("n", [20, 100, 400])
def test_lilliefors_against_its_simulated_distribution(n):
    samples = np.sort(stats.zscore(np.random.default_rng(n).normal(size=(10_000, n)), axis=1, ddof=1))
    distances = np.abs(stats.norm.cdf(samples) - (np.arange(n) + 0.5) / n).max(axis=1) + 0.5 / n
    for tail in (0.01, 0.05, 0.2, 0.5, 0.8):
        y = samples[np.argsort(-distances)[int(tail * 10_000)]]
        test = dx.kolmogorov_smirnov(lw.ols("y ~ 1", {"y": y}))
        assert test.statistic == pytest.approx(diagnostic.lilliefors(y)[0])
        assert test.p == pytest.approx(tail, abs=0.07 * tail**0.5)


def test_a_large_sample_is_thinned_the_same_way_in_any_blocks(block_rows):
    fit = lw.ols("y ~ x", draw(40_000))
    test = dx.shapiro_wilk(fit)
    block_rows(999)
    assert dx.shapiro_wilk(fit).statistic == pytest.approx(test.statistic, rel=1e-12)
    assert abs(int(test.note.split()[6].replace(",", "")) - 5000) < 10


def test_exact_durbin_watson_tail_is_an_f_tail():
    for ratio in (1.5, 40.0, 1e4):
        weights = np.concatenate([np.full(3, 1 / 3), np.full(20, -ratio / 20)])
        assert durbin._chance_positive(weights) == pytest.approx(stats.f.sf(ratio, 3, 20), rel=1e-8)


def test_durbin_watson_approximation_is_near_the_exact_p_across_gaps(monkeypatch, block_rows):
    fit = lw.ols("y ~ x + t", draw(280).query("t % 9 != 4"), time="t", vcov="iid")
    exact = dx.durbin_watson(fit)
    monkeypatch.setattr(serial, "EXACT_DURBIN_ROWS", 0)
    block_rows(31)
    approximate = dx.durbin_watson(fit)
    assert "exact" in exact.name
    assert "beta" in approximate.name
    assert approximate.p == pytest.approx(exact.p, abs=1e-3)


def test_lags_are_distances_in_time(frame):
    gapped = frame.query("t % 6 != 2").sample(frac=1, random_state=0)
    fit = lw.ols("y ~ x", gapped, time="t", vcov="iid")
    e = pd.Series(fit.residuals().to_numpy(), gapped.t)
    columns = np.column_stack([np.ones(len(e)), gapped.x, *(e.reindex(e.index - lag).fillna(0) for lag in (1, 2))])
    expected = len(e) * (1 - np.square(leftover(e.to_numpy(), columns)).sum() / (e @ e))
    assert dx.breusch_godfrey(fit, lags=2).statistic == pytest.approx(expected)


def test_reset_after_weights_and_absorbed_effects(frame):
    fit = lw.ols("y ~ x + z | unit", frame, weights="w", vcov="iid")
    frame = frame.assign(f=fit.coef["x"] * frame.x + fit.coef["z"] * frame.z)
    wider = sm.WLS.from_formula("y ~ x + z + C(unit) + I(f**2) + I(f**3)", frame, weights=frame.w).fit()
    narrow = sm.WLS.from_formula("y ~ x + z + C(unit)", frame, weights=frame.w).fit()
    same(dx.reset(fit), *wider.compare_f_test(narrow)[:2])


def test_robust_and_clustered_reset(frame, peer):
    powers = leftover(np.column_stack([peer.fittedvalues**2, peer.fittedvalues**3]), peer.model.exog)
    scores = powers * peer.resid[:, None]
    inflated = scores / (1 - peer.get_influence().hat_matrix_diag)[:, None]
    statistic = scores.sum(0) @ np.linalg.solve(inflated.T @ inflated, scores.sum(0))
    same(dx.reset(lw.ols("y ~ x + z", frame)), statistic, stats.chi2.sf(statistic, 2))
    sums = scores.reshape(30, 5, 2).sum(axis=1)
    statistic = 30 * sums.mean(0) @ np.linalg.solve(np.cov(sums.T), sums.mean(0)) * 28 / (2 * 29)
    same(dx.reset(lw.ols("y ~ x + z", frame, cluster="unit")), statistic, stats.f.sf(statistic, 2, 28))


def rejection_rate(test, make, replications=200):
    return np.mean([test(make(np.random.default_rng(seed))).p < 0.05 for seed in range(replications)])


@pytest.mark.parametrize("formula", ["y ~ x | unit", "y ~ x | unit + period", "y ~ x + C(unit)"])
def test_serial_tests_keep_their_size_in_a_short_panel(formula):
    unit, period = np.divmod(np.arange(240), 4)

    def make(rng):
        data = {"unit": unit, "period": period, "x": rng.normal(size=240), "y": unit + rng.normal(size=240)}
        return lw.ols(formula, data, time="period", panel="unit", vcov="CR1")

    assert 0.01 <= rejection_rate(dx.breusch_godfrey, make) <= 0.09


@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_reset_keeps_its_size_with_instruments(vcov):
    def make(rng):
        u, v, e = rng.normal(size=(3, 300))
        d = u + v + 0.3 * u**2
        return lw.ols("y ~ 1 | d ~ u", {"u": u, "d": d, "y": d + v + e / 2}, vcov=vcov)

    assert 0.01 <= rejection_rate(dx.reset, make) <= 0.09


def test_two_periods_cannot_show_serial_correlation(frame):
    test = dx.breusch_godfrey(lw.ols("y ~ x | unit", frame.query("period < 2"), time="period"))
    assert np.isnan(test.statistic)
    assert "three periods" in test.note


def test_collinearity(frame, fit, peer):
    exog = peer.model.exog
    assert list(dx.vif(fit).values()) == pytest.approx([variance_inflation_factor(exog, j) for j in (1, 2)])
    assert dx.condition_index(fit) == pytest.approx(np.linalg.cond(exog / np.linalg.norm(exog, axis=0)))
    r = np.corrcoef([frame.g == "b", frame.g == "c", frame.x, frame.z])
    expected = np.linalg.det(r[:2, :2]) * np.linalg.det(r[2:, 2:]) / np.linalg.det(r)
    assert dx.vif(lw.ols("y ~ g + x + z", frame))["g"] == pytest.approx(expected)


def test_influence(fit, peer):
    found, expected = dx.influence(fit), peer.get_influence()
    np.testing.assert_allclose(found["leverage"], expected.hat_matrix_diag)
    np.testing.assert_allclose(found["cooks_d"], expected.cooks_distance[0])
    np.testing.assert_allclose(found["studentized"], expected.resid_studentized_external)
    np.testing.assert_allclose(found.filter(like="dfbetas"), expected.dfbetas, atol=1e-10)


def test_influence_with_effects_is_that_with_indicators_and_keeps_the_index(frame):
    frame = frame.assign(x=frame.x.mask(frame.t == 3)).set_index(frame.t + 100)
    absorbed = dx.influence(lw.ols("y ~ x | unit + period", frame, weights="w"))
    explicit = dx.influence(lw.ols("y ~ x + C(unit) + C(period)", frame, weights="w"))
    pd.testing.assert_frame_equal(absorbed, explicit[absorbed.columns])
    assert absorbed.loc[103].isna().all()


def test_holm():
    adjusted = holm_adjusted([0.03, 0.012, np.nan, 0.016, 0.2])
    np.testing.assert_allclose(adjusted, [0.06, 0.048, np.nan, 0.048, 0.2])


@pytest.mark.parametrize("lags", [0, -1, 1.5, "2", 10**6])
def test_bad_lags(fit, lags):
    with pytest.raises(lw.LeastwiseError, match="lags must be"):
        dx.ljung_box(fit, lags=lags)


def test_only_a_fit_can_be_tested(frame):
    for function in (lw.check, dx.reset, dx.vif, dx.influence, dx.sargan):
        with pytest.raises(lw.LeastwiseError, match="takes a fit"):
            function(frame)
