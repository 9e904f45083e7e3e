"""Two-stage least squares and its tests, against linearmodels and auxiliary regressions."""

import numpy as np
import pytest
from linearmodels.iv import IV2SLS, IVGMM
from oracles import Dense, close, columns, dummies, make_data, same_fit, values
from scipy import stats

import leastwise as lw

DATA = make_data()
ONE, TWO = "y ~ x + [d ~ z1 + z2 + z3]", "y ~ x + [d + d2 ~ z1 + z2 + z3]"
weighted = pytest.mark.parametrize("weights", [None, "w"])
COVARIANCES = [
    {"vcov": "iid"},
    {"vcov": "HC1"},
    {"vcov": "HC3"},
    {"cluster": "site", "vcov": "CR1"},
    {"time": "t", "lags": 3},
]


def f_test(dense, count, options):
    """F and p for the last `count` terms."""
    kind = options.get("vcov")
    vcov = dense.newey_west(DATA.t, 3) if "lags" in options else dense.vcov(kind, DATA.site)
    statistic = dense.wald(np.eye(dense.terms)[-count:], vcov)
    return statistic, stats.f.sf(statistic, count, 11 if "cluster" in options else dense.df_resid)


def peer_of(estimator, formula, weights, **options):
    return estimator.from_formula(formula.replace("~", "~ 1 +", 1), DATA, weights=weights and DATA.w, **options)


@weighted
@pytest.mark.parametrize("formula", [ONE, TWO])
def test_against_linearmodels(formula, weights):
    model = peer_of(IV2SLS, formula, weights)
    for options, settings in (
        ({"vcov": "iid"}, {"cov_type": "unadjusted"}),
        ({"vcov": "HC1"}, {"cov_type": "robust"}),
        ({"cluster": "site", "vcov": "CR1"}, {"cov_type": "clustered", "clusters": DATA.site}),
    ):
        fit, peer = lw.ols(formula, DATA, weights=weights, **options), model.fit(debiased=True, **settings)
        close(fit.coef, peer.params.to_numpy())
        close(fit.covariance, peer.cov.to_numpy())
        close([fit.r2, fit.f.statistic], [peer.rsquared, peer.f_statistic.stat])


@pytest.mark.parametrize("formula", [ONE, TWO])
def test_sargan_and_hansen(formula):
    test, peer = (
        lw.ols(formula, DATA, vcov="iid").statistics.instruments.sargan,
        peer_of(IV2SLS, formula, None).fit().sargan,
    )
    close([test.statistic, test.df, test.p], [peer.stat, peer.df, peer.pval])
    clustered = {"weight_type": "clustered", "clusters": DATA.site}
    for weights, cluster, settings in ((None, None, {}), ("w", None, {}), (None, "site", clustered)):
        test = lw.ols(formula, DATA, weights=weights, cluster=cluster).statistics.instruments.sargan
        peer = peer_of(IVGMM, formula, weights, **settings).fit().j_stat
        close([test.statistic, test.p], [peer.stat, peer.pval])


@weighted
@pytest.mark.parametrize("options", COVARIANCES, ids=str)
def test_first_stage_and_wu_hausman(options, weights):
    w, instruments = weights and DATA.w, columns(DATA, "x", "z1", "z2", "z3")
    fit = lw.ols(ONE, DATA, weights=weights, **options)
    first, test = Dense(instruments, DATA.d, w), fit.statistics.instruments.weakest
    close([test.statistic, test.p], f_test(first, 3, options))
    close(fit.first_stages["d"].coef, first.coef)
    close(lw.wald(fit.first_stages["d"], "z1", "z2", "z3").statistic, test.statistic)
    leftovers = [DATA[name] - instruments @ Dense(instruments, DATA[name], w).coef for name in ("d", "d2")]
    control = Dense(np.column_stack([columns(DATA, "x", "d", "d2"), *leftovers]), DATA.y, w)
    test = lw.ols(TWO, DATA, weights=weights, **options).statistics.instruments.wu_hausman
    close([test.statistic, test.p], f_test(control, 2, options))


def test_conditional_first_stage():
    instruments = columns(DATA, "x", "z1", "z2", "z3")
    leftover = Dense(columns(DATA, "x", "d2"), DATA.d, instruments=instruments).residuals
    expected = f_test(Dense(instruments, leftover), 3, {"vcov": "iid"})[0] * 3 / 2
    close(lw.ols(TWO, DATA, vcov="iid").statistics.instruments.strength["d"].statistic, expected)


@pytest.mark.parametrize("options", COVARIANCES, ids=str)
def test_anderson_rubin_inverts_its_test(options):
    shapes = set()
    for seed, strength in enumerate([1, 0.3, 0.2, 0.15, 0.1, 0.1, 0, 0, 0, 0]):
        noise = np.random.default_rng(seed).normal(size=(2, 120))
        data = DATA.assign(d=strength * DATA.z1 + noise[0], y=noise[0] + 0.3 * noise[1])
        found = lw.ols("y ~ x | d ~ z1 + z2", data, weights="w", **options).anderson_rubin

        def p(slope, data=data):
            return f_test(Dense(columns(data, "x", "z1", "z2"), data.y - slope * data.d, data.w), 2, options)[1]

        close([p(end) for end in np.ravel(found.intervals) if np.isfinite(end)], 0.05, 1e-6)
        for slope in np.tan(np.linspace(-1.57, 1.57, 15)):
            assert (slope in found) == (p(slope) > 0.05)
        shapes.add((found.bounded, len(found.intervals)))
    assert shapes >= {(True, 1), (False, 1), (False, 2)}


def test_anderson_rubin_finds_narrow_pieces():
    """With iid errors the set is where a quadratic is negative, which gives its ends in closed form."""
    for seed in range(120):
        rng = np.random.default_rng(seed)
        z1, z2, v, e = rng.normal(size=(4, 60))
        d = rng.choice([0.1, 0.3, 3]) * z1 + v
        y = d + v + e * rng.choice([0.02, 1]) + rng.choice([0, 0.4]) * z2
        both = np.column_stack([y, d]) - [y.mean(), d.mean()]
        left = Dense(np.column_stack([np.ones(60), z1, z2]), y).annihilator @ both
        form = both.T @ both - left.T @ left * (1 + stats.f.isf(0.05, 2, 57) * 2 / 57)
        roots = np.roots([form[1, 1], -2 * form[0, 1], form[0, 0]])
        found = lw.ols("y ~ 1 | d ~ z1 + z2", {"y": y, "d": d, "z1": z1, "z2": z2}, vcov="iid").anderson_rubin
        ends = [end for end in np.ravel(found.intervals) if np.isfinite(end)]
        close(ends, np.sort(roots[np.isreal(roots)].real), 1e-6)


def test_weak_instruments_lead_the_printed_fit():
    weak, strong = (str(lw.ols(f"y ~ x | d ~ {names}", DATA, vcov="HC1")) for names in ("z", "z1 + z2"))
    assert weak.index("Anderson-Rubin") < weak.index("Estimate")
    assert all(
        strong.index(word) > strong.index("Estimate") for word in ("First-stage F", "Wu-Hausman", "Hansen", "Anderson")
    )


def summary_numbers(fit):
    own = fit.statistics.instruments
    ends = np.ravel(own.anderson_rubin.intervals) if own.anderson_rubin else []
    return [
        *values(fit.se),
        *values(fit.p),
        *values(fit.ci_low),
        own.weakest.statistic,
        own.wu_hausman.statistic,
        own.sargan.statistic,
        *ends,
    ]


@pytest.mark.parametrize("formula", [ONE, TWO])
@pytest.mark.parametrize(
    "options", [*COVARIANCES, {}, {"time": "t"}, {"cluster": ["site", "batch"]}, {"cluster": "site"}], ids=str
)
def test_recoding_the_instruments_changes_nothing(options, formula):
    recoded = DATA.assign(z1=1e9 * (DATA.z1 - DATA.z3) + 5e9, z2=1e-9 * (DATA.z2 + DATA.x), z3=-DATA.z3 + DATA.z2)
    close(summary_numbers(lw.ols(formula, recoded, **options)), summary_numbers(lw.ols(formula, DATA, **options)), 1e-7)


def test_tests_with_absorbed_effects_equal_those_with_dummies():
    absorbed, explicit = (lw.ols(f"y ~ x {part} | d ~ z1 + z2", DATA, vcov="HC1") for part in ("| batch", "+ C(batch)"))
    expected = np.array(summary_numbers(explicit)[-5:])
    # Hansen's J alone allows for the absorbed parameters.
    expected[2] *= 1 - (DATA.batch.nunique() - 1) / len(DATA)
    close(summary_numbers(absorbed)[-5:], expected)
    close(absorbed.first_stages["d"].se["z1"], explicit.first_stages["d"].se["z1"])


def test_both_spellings_and_a_redundant_instrument():
    fit = lw.ols("y ~ x | d ~ z1 + z2 + z3 + I(z1 + z2)", DATA)
    same_fit(fit, lw.ols(ONE, DATA))
    assert fit.dropped_terms == ("I(z1 + z2)",)
    assert fit.statistics.instruments.sargan.df == 2


def test_categories_on_both_sides():
    fit = lw.ols("y ~ x | g ~ many + z1", DATA, vcov="HC1")
    instruments = np.hstack([columns(DATA, "x", "z1", constant=False), dummies(DATA.many)])
    dense = Dense(np.hstack([columns(DATA, "x"), dummies(DATA.g)[:, 1:]]), DATA.y, instruments=instruments)
    close(fit.covariance, dense.vcov("HC1"))
    close(fit.first_stages["g[T.c]"].coef["z1"], Dense(instruments, DATA.g == "c").coef[1])


def test_without_an_intercept():
    dense = Dense(columns(DATA, "x", "d", constant=False), DATA.y, instruments=columns(DATA, "x", "z1", constant=False))
    close(lw.ols("y ~ 0 + x | d ~ z1", DATA, vcov="HC1").covariance, dense.vcov("HC1"))


def test_first_stages_use_the_second_stages_rows():
    data = DATA.assign(y=DATA.y.mask(DATA.index < 9), z1=DATA.z1.mask(DATA.index > 110))
    fit = lw.ols("y ~ x | d ~ z1", data)
    same_fit(fit.first_stages["d"], lw.ols("d ~ x + z1", data.dropna()))
    assert fit.predict(data[["x", "d"]]).fit.notna().all()


def test_a_regressor_that_the_instruments_fit_exactly():
    fit = lw.ols("y ~ x | d ~ z1 + z2", DATA.assign(d=DATA.z1 + DATA.z2))
    close(fit.se, lw.ols("y ~ x + I(z1 + z2)", DATA).se)
    assert not fit.statistics.instruments.weak
    assert "weak" not in str(fit)


def test_an_exact_fit():
    fit = lw.ols("y ~ x | d ~ z1 + z2", DATA.assign(y=0.1 * DATA.d + DATA.x))
    close(np.ravel(fit.anderson_rubin.intervals), [0.1, 0.1])
    assert np.isnan(fit.statistics.instruments.sargan.p)


def test_hansens_j_allows_for_absorbed_effects():
    """With iid errors it must agree with Sargan's, though absorbing pairs halves the residuals' variance."""
    z1, z2, v, e = np.random.default_rng(0).normal(size=(4, 20_000))
    data = {"z1": z1, "z2": z2, "d": z1 + z2 + v, "y": e + 0.02 * z1, "pair": np.arange(20_000) // 2}
    robust, classical = (lw.ols("y ~ 1 | pair | d ~ z1 + z2", data, vcov=vcov) for vcov in ("HC1", "iid"))
    close(robust.statistics.instruments.sargan.statistic, classical.statistics.instruments.sargan.statistic, 0.1)
