"""Intervals that hold under weak instruments, the effective F, and LIML."""

import contextlib
import pickle

import numpy as np
import pytest
from linearmodels.iv import IVLIML
from oracles import Dense, close, columns, make_data, same_fit, values
from scipy import stats

import leastwise as lw
from leastwise.estimators.conditional_lr import conditional_p

DATA = make_data()
DEFAULTS = [{}, {"cluster": "site"}, {"cluster": ["site", "batch"]}, {"time": "t"}, {"weights": "w"}]


def drawn(seed, strength):
    noise = np.random.default_rng(seed).normal(size=(2, len(DATA)))
    return DATA.assign(d=strength * (DATA.z1 + DATA.z2) + noise[0], y=noise[0] + 0.3 * noise[1])


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "site"}, {"cluster": ["site", "batch"]}, {"weights": "w"}], ids=str
)
def test_one_instrument_gives_the_reduced_form_test(options):
    shapes = set()
    for seed, strength in enumerate([1, 0.5, 0.2, 0.2, 0.15, 0.1, 0.1, 0, 0]):
        data = drawn(seed, strength)
        fit = lw.ols("y ~ x | d ~ z1", data, **options)

        def p(slope, data=data):
            return lw.ols("y ~ x + z1", data.assign(y=data.y - slope * data.d), **options).p["z1"]

        found = fit.anderson_rubin
        close([fit.p["d"], lw.wald(fit, "2 * d = 1").p], [p(0), p(0.5)], 1e-7)
        close([p(end) for end in np.ravel(found.intervals) if np.isfinite(end)], 0.05, 1e-6)
        close([fit.ci_low["d"], fit.ci_high["d"]], [found.intervals[0][0], found.intervals[-1][1]])
        shapes.add(found.bounded)
    assert shapes == {True, False}


@pytest.mark.parametrize("seed", range(30))
def test_no_accepted_slope_is_missed_where_the_variances_differ_a_thousandfold(seed):
    rng, g = np.random.default_rng(seed), np.arange(300) % 4
    spread, v = np.array([0.1, 0.1, 3, 3])[g], rng.normal(size=300)
    d = (g > 0) + spread * v
    y = d + spread * (0.5 * v + rng.normal(size=300))
    found = lw.ols("y ~ 1 | d ~ C(g)", {"y": y, "d": d, "g": g}, vcov="HC0").anderson_rubin
    instruments = np.column_stack([np.ones(300), g[:, None] == [1, 2, 3]])
    for slope in np.linspace(0.9, 1.1, 21):
        dense = Dense(instruments, y - slope * d)
        assert (slope in found) == (dense.wald(np.eye(4)[1:], dense.vcov("HC0")) < stats.f.isf(0.05, 3, 296))


@pytest.mark.parametrize("instruments", [2, 5, 60])
@pytest.mark.parametrize("strength", [0.0, 4.0, 50.0, 1e5])
def test_the_conditional_distribution_is_that_of_a_simulation(instruments, strength):
    rng = np.random.default_rng(0)
    along, rest = rng.chisquare(1, 200_000), rng.chisquare(instruments - 1, 200_000)
    gap = along + rest - strength
    quantiles = np.quantile((gap + np.sqrt(gap**2 + 4 * along * strength)) / 2, [0.5, 0.95])
    close(conditional_p(quantiles, np.full(2, strength), instruments), [0.5, 0.05], 0.03)


def test_with_classical_errors_it_is_moreiras_test():
    rng = np.random.default_rng(3)
    z, (v, e) = rng.normal(size=(20_000, 4)), rng.normal(size=(2, 20_000))
    d, y = z @ np.full(4, 0.012) + v, 0.8 * v + 0.6 * e
    both = np.column_stack([y, d]) - [y.mean(), d.mean()]
    fitted = np.linalg.qr(z - z.mean(axis=0))[0].T @ both
    omega = (both.T @ both - fitted.T @ fitted) / 19_995
    data = {"y": y, "d": d} | {f"z{at}": column for at, column in enumerate(z.T)}
    fit = lw.ols("y ~ 1 | d ~ z0 + z1 + z2 + z3", data, vcov="iid+inverted")
    for slope in (-0.5, 0.0, 0.4):
        b, a = np.array([1, -slope]), np.linalg.solve(omega, [slope, 1])
        s, t = fitted @ b / np.sqrt(b @ omega @ b), fitted @ a / np.sqrt(a @ omega @ a)
        ratio = s @ s - np.linalg.eigvalsh(np.array([[s @ s, s @ t], [s @ t, t @ t]]))[0]
        close(lw.wald(fit, f"d = {slope}").p, conditional_p(np.array([ratio]), np.array([t @ t]), 4)[0], 0.01)


@pytest.mark.parametrize("estimator", [lw.ols, lw.liml])
@pytest.mark.parametrize("strength", [0.25, 2])
@pytest.mark.parametrize("options", DEFAULTS, ids=str)
def test_the_interval_inverts_the_p_value_and_is_the_same_everywhere(options, strength, estimator):
    fit = estimator("y ~ x | d ~ z1 + z2 + z3", drawn(1, strength), **options)
    ends = [fit.ci_low["d"], fit.ci_high["d"]]
    assert strength < 1 or np.isfinite(ends).all()
    close([lw.wald(fit, f"d = {end!r}").p for end in ends if np.isfinite(end)], 0.05, 1e-6)
    effect, slope = lw.explain(fit)["d"], lw.slopes(fit).set_index("term").loc["d"]
    close([effect.low, effect.high, slope.conf_low, slope.conf_high, effect.p], [*ends, *ends, fit.p["d"]])
    same_fit(fit.with_vcov(fit.vcov), fit, 1e-12)
    close(pickle.loads(pickle.dumps(fit)).tidy(0.9).conf_low.to_numpy(), fit.with_vcov(level=0.9).ci_low)


def test_instruments_that_disagree_still_give_an_interval():
    fit = lw.ols("y ~ x | d ~ z1 + z2", drawn(0, 1).assign(y=lambda frame: frame.y + frame.z1 - frame.z2))
    assert not fit.anderson_rubin.intervals
    assert fit.ci_low["d"] < fit.coef["d"] < fit.ci_high["d"]
    assert lw.check(fit)["exogeneity"].verdict == "problem"


def test_check_shows_the_fits_own_set():
    fit = lw.ols("y ~ x | d ~ z1 + z2", drawn(2, 0.2), vcov="iid")
    finding = lw.check(fit)["instruments"]
    assert finding.verdict == "problem" and str(fit.anderson_rubin) in finding.summary
    assert finding.remedy.apply().vcov == "HC2-BM+inverted"
    assert "instruments" not in lw.check(lw.ols("y ~ x", DATA))


@pytest.mark.parametrize("options", [{"vcov": "iid"}, {"vcov": "HC1"}, {"vcov": "CR1", "cluster": "site"}], ids=str)
def test_the_effective_f(options):
    first = Dense(columns(DATA, "x", "z1", "z2", "z3"), DATA.d)
    partialled = Dense(columns(DATA, "x"), DATA.d).annihilator @ columns(DATA, "z1", "z2", "z3", constant=False)
    gram, slopes, covariance = partialled.T @ partialled, first.coef[2:], first.vcov(options["vcov"], DATA.site)[2:, 2:]
    found = lw.diagnostics.effective_f(lw.ols("y ~ x | d ~ z1 + z2 + z3", DATA, **options))
    close(found.statistic, slopes @ gram @ slopes / np.trace(covariance @ gram))


def test_a_large_wald_f_does_not_hide_weak_instruments():
    rng, g = np.random.default_rng(16), np.arange(1000) % 3
    d = np.array([0, 0.04, 0])[g] + np.array([0.02, 0.02, 3])[g] * rng.normal(size=1000)
    fit = lw.ols("y ~ 1 | d ~ C(g)", {"y": rng.normal(size=1000), "d": d, "g": g})
    assert lw.diagnostics.weak_instruments(fit).statistic > 100 > 10 > lw.diagnostics.effective_f(fit).statistic
    assert lw.check(fit)["instruments"].verdict == "problem"
    assert "weak (effective F" in " ".join(str(fit).split())


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("endogenous", ["d", "d + d2"])
def test_liml_against_linearmodels(endogenous, weights):
    formula = f"y ~ 1 + x + [{endogenous} ~ z1 + z2 + z3]"
    model = IVLIML.from_formula(formula, DATA, weights=weights and DATA.w)
    for options, settings in (
        ({"vcov": "iid"}, {"cov_type": "unadjusted"}),
        ({"vcov": "HC1"}, {"cov_type": "robust"}),
        ({"cluster": "site", "vcov": "CR1"}, {"cov_type": "clustered", "clusters": DATA.site}),
    ):
        fit, peer = lw.liml(formula, DATA, weights=weights, **options), model.fit(debiased=True, **settings)
        close(fit.coef, peer.params.to_numpy())
        close(fit.covariance, peer.cov.to_numpy())
        close([fit.to_dict()["kappa"], fit.r2], [peer.kappa, peer.rsquared])


def test_liml_absorbs_effects_and_is_two_stages_when_just_identified():
    absorbed, explicit = (
        lw.liml(f"y ~ x {part} | d ~ z1 + z2 + z3", DATA, vcov="iid") for part in ("| site", "+ C(site)")
    )
    close([absorbed.coef["d"], absorbed.se["d"]], [explicit.coef["d"], explicit.se["d"]])
    same_fit(lw.liml("y ~ x | d ~ z1", DATA), lw.ols("y ~ x | d ~ z1", DATA))
    rescaled = lw.liml(
        "y ~ x | site | d ~ z1 + z2 + z3", DATA.assign(y=DATA.y * 1e8 + 1e9, d=DATA.d * 1e-6), vcov="iid"
    )
    close(values(rescaled.t), values(absorbed.t), 1e-7)
    with pytest.raises(lw.LeastwiseError, match="needs instruments"):
        lw.liml("y ~ x", DATA)


def test_an_unbounded_interval_is_drawn_across_the_plot():
    fit = lw.ols("y ~ 1 | d ~ z1", drawn(0, 0))
    assert np.isinf([fit.ci_low["d"], fit.ci_high["d"]]).all()
    (axes,) = lw.plot(fit, "coefficients").axes
    assert [text.xy[0] for text in axes.texts if text.get_gid() == "endless"] == list(axes.get_xlim())


@pytest.mark.parametrize("instruments", ["z1", "z1 + z2"])
def test_a_control_shares_the_doubt_about_a_weakly_instrumented_slope(instruments):
    fit = lw.ols(f"y ~ x | d ~ {instruments}", drawn(1, 0.25).assign(d=lambda frame: frame.d + frame.x))
    plain, ends = fit.with_vcov("HC2-BM"), [fit.ci_low["x"], fit.ci_high["x"]]
    assert fit.statistics.instruments.weak and ends[1] - ends[0] > plain.ci_high["x"] - plain.ci_low["x"]
    close([lw.wald(fit, f"x = {end!r}").p for end in ends], 0.05, 1e-6)
    strong = lw.ols(f"y ~ x | d ~ {instruments}", drawn(1, 2))
    close(strong.ci_low["x"], strong.with_vcov("HC2-BM").ci_low["x"])


@pytest.mark.parametrize("seed", range(4))
def test_tiny_and_degenerate_samples_give_an_interval_that_agrees_with_the_p_value(seed):
    rng, fitted = np.random.default_rng(seed), 0
    for _ in range(40):
        n = rng.choice([6, 9, 20])
        kinds = [lambda n=n: rng.normal(size=n), lambda n=n: rng.integers(0, 2, n), lambda n=n: rng.lognormal(0, 3, n)]
        data = {name: kinds[rng.integers(3)]() for name in ("y", "d", "z1", "z2")} | {"g": np.arange(n) % 3}
        with contextlib.suppress(lw.LeastwiseError):
            fit = lw.ols("y ~ 1 | d ~ z1 + z2", data, cluster=[None, "g"][rng.integers(2)])
            assert not fit.p["d"] > 0.0501 or not fit.ssr or fit.ci_low["d"] <= 0 <= fit.ci_high["d"]
            fitted += "d" in str(fit)
    assert fitted >= 30
