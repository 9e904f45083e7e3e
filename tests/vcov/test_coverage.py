"""Seeded simulations: 95% intervals must hold the truth about as often as they claim."""

import numpy as np
import pytest
from scipy import signal

import leastwise as lw


def coverage(fit_once, repeats):
    """The true slope of x is 1."""
    rng = np.random.default_rng(0)
    return np.mean([fit.ci_low["x"] <= 1 <= fit.ci_high["x"] for fit in (fit_once(rng) for _ in range(repeats))])


def test_skewed_regressor_with_proportional_errors():
    def fit_once(rng):
        x = rng.lognormal(size=50)
        return lw.ols("y ~ x", {"x": x, "y": x + x * rng.normal(size=50)})

    assert 0.90 <= coverage(fit_once, 1500) <= 0.98


@pytest.mark.parametrize(
    ("options", "repeats", "least"), [({}, 800, 0.93), ({"vcov": "bootstrap", "draws": 199}, 300, 0.88)]
)
def test_ten_unequal_clusters(options, repeats, least):
    c = np.repeat(np.arange(10), [5, 8, 12, 18, 28, 45, 70, 105, 160, 250])

    def fit_once(rng):
        x, e = rng.normal(size=(2, 10))[:, c] + rng.normal(size=(2, len(c)))
        return lw.ols("y ~ x", {"x": x, "y": x + e, "c": c}, cluster="c", **options)

    assert least <= coverage(fit_once, repeats) <= 0.99


@pytest.mark.parametrize(("estimator", "options", "least"), [(lw.ols, {}, 0.92), (lw.gls, {"errors": "ar1"}, 0.92)])
def test_autocorrelation(estimator, options, least):
    def fit_once(rng):
        x, e = signal.lfilter([1], [1, -0.7], rng.normal(size=(2, 250)))[:, 50:]
        return estimator("y ~ x", {"x": x, "y": x + e, "t": np.arange(200)}, time="t", **options)

    assert least <= coverage(fit_once, 500) <= 0.98


@pytest.mark.parametrize("vcov", [None, "iid"])
def test_measurement_error(vcov):
    def fit_once(rng):
        true, noise, other, e = rng.normal(size=(4, 400))
        z = 0.6 * true + other
        data = {"x": true + 0.5 * noise, "z": z, "y": true + z + e}
        return lw.eiv("y ~ x + z", data, reliability={"x": 0.8}, vcov=vcov)

    assert 0.925 <= coverage(fit_once, 600) <= 0.975


@pytest.mark.parametrize("quantile", [0.5, 0.25])
def test_quantiles_under_heteroskedasticity(quantile):
    def fit_once(rng):
        x = rng.uniform(0, 2, 300)
        e = rng.logistic(size=300) - np.log(quantile / (1 - quantile))
        return lw.lad("y ~ x", {"x": x, "y": x + (0.5 + x) * e}, quantile=quantile)

    assert 0.92 <= coverage(fit_once, 300) <= 0.99


def test_anderson_rubin_with_a_useless_instrument():
    rng, covered = np.random.default_rng(0), []
    for _ in range(150):
        z, v, e = rng.normal(size=(3, 150))
        covered.append(1 in lw.ols("y ~ 1 | x ~ z", {"z": z, "x": v, "y": 2 * v + 0.3 * e}).anderson_rubin)
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize("options", [{}, {"cluster": "c"}, {"time": "t"}], ids=str)
def test_default_joint_tests_keep_their_size(options):
    rng, t, rejected = np.random.default_rng(0), np.arange(100), []
    for _ in range(400):
        y, a, b, d = rng.normal(size=(4, 100))
        data = {"y": y, "a": a, "b": b, "d": d, "t": t, "c": np.sqrt(t).astype(int)}
        rejected.append(lw.ols("y ~ a + b + d", data, **options).f.p < 0.05)
    assert 0.01 <= np.mean(rejected) <= 0.085


def persistent(rng, n, rho):
    return signal.lfilter([1], [1, -rho], rng.normal(size=(2, n + 100)))[:, 100:]


def few_clusters_and_instruments(rng):
    g = np.repeat(range(10), [200, 100, 30, 20, 10, 10, 10, 10, 5, 5])
    z, v = rng.normal(size=10)[g] + 0.3 * rng.normal(size=400), rng.normal(size=400)
    y = rng.normal(size=10)[g] + 0.5 * v + rng.normal(size=400)
    return lw.ols("y ~ 1 | x ~ z", {"y": 2 * z + v + y, "x": 2 * z + v, "z": z, "g": g}, cluster="g")


def many_weak_instruments(rng):
    g, (v, e) = np.arange(300) % 12, rng.normal(size=(2, 300))
    x = 0.06 * g + v
    return lw.ols("y ~ 1 | x ~ C(g)", {"y": x + 0.9 * v + 0.4 * e, "x": x, "g": g})


def two_ways(rng):
    a, b = np.divmod(np.arange(144), 12)
    x, e = rng.normal(size=(2, 12))[:, a] + rng.normal(size=(2, 12))[:, b] + rng.normal(size=(2, 144))
    return lw.ols("y ~ x", {"x": x, "y": x + e, "a": a, "b": b}, cluster=["a", "b"])


def persistent_series(rng):
    x, e = persistent(rng, 100, 0.9)
    return lw.ols("y ~ x", {"x": x, "y": x + e, "t": np.arange(100)}, time="t")


def absorbed_months(rng):
    (x, e), t = persistent(rng, 180, 0.8), np.arange(180)
    return lw.ols("y ~ x | month", {"x": x, "y": x + e, "t": t, "month": t % 12}, time="t")


def skewed_median(rng):
    x = rng.lognormal(size=100)
    return lw.lad("y ~ x", {"x": x, "y": x + x * rng.normal(size=100)})


@pytest.mark.parametrize(
    "design",
    [few_clusters_and_instruments, many_weak_instruments, two_ways, persistent_series, absorbed_months, skewed_median],
)
def test_designs_that_the_usual_intervals_fail(design):
    """Two standard errors below 92%. The usual intervals cover 30% to 89% here."""
    assert 0.893 <= coverage(design, 400) <= 0.985


def test_tiny_levels_leave_a_joint_test_its_size():
    rng, level = np.random.default_rng(0), np.repeat(np.arange(12), [30] * 8 + [2, 3, 4, 5])
    p_values = [lw.ols("y ~ C(level)", {"level": level, "y": rng.normal(size=len(level))}).f.p for _ in range(300)]
    assert np.mean(np.array(p_values) >= 0.05) >= 0.93
