"""Quantile regression against a linear programme."""

import numpy as np
import pytest
from oracles import bartlett, check_loss, close, columns, make_data, quantile_by_linprog, together, values
from scipy import stats

import leastwise as lw

DATA = make_data()


def heavy_tails(rng, n):
    x = rng.lognormal(size=(n, 2))
    return x, x.sum(axis=1) + x[:, 0] * rng.standard_cauchy(n)


def ties(rng, n):
    x = rng.integers(0, 3, (n, 2))
    return x, x[:, 0] + rng.integers(0, 3, n)


def mostly_zero(rng, n):
    x = rng.normal(size=(n, 2))
    return x, rng.lognormal(x[:, 0]) * (rng.random(n) < 0.3)


def mostly_on_a_line(rng, n):
    x = rng.normal(size=(n, 2))
    return x, 1 + x[:, 0] + rng.normal(size=n) * (rng.random(n) < 0.1)


def rare_dummies(rng, n):
    x = np.column_stack([rng.normal(size=n), np.arange(n) == 3, np.isin(np.arange(n), [5, 9, 11])])
    return x, x @ [1, 40, -40] + rng.normal(size=n)


def sorted_and_curved(rng, n):
    x = np.linspace(0, 1, n)[:, None]
    return x, np.exp(5 * x[:, 0]) + rng.normal(size=n)


def fitted(x, y, quantile, weights=None):
    data = {"y": y, **{f"x{j}": column for j, column in enumerate(x.T)}}
    data |= {} if weights is None else {"w": weights}
    return lw.lad("y ~ .", data, quantile=quantile, weights=None if weights is None else "w")


@pytest.mark.parametrize(
    ("n", "quantile"), [*((60, q) for q in (0.001, 0.1, 0.25, 0.5, 0.8, 0.99)), (6000, 0.5), (6000, 0.03)]
)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("design", [heavy_tails, ties, mostly_zero, mostly_on_a_line, rare_dummies, sorted_and_curved])
def test_reaches_the_optimum(design, weighted, n, quantile):
    rng = np.random.default_rng(0)
    x, y = design(rng, n)
    weights, full = rng.lognormal(0, 1.5, n) if weighted else np.ones(n), np.column_stack([np.ones(n), x])
    fit = fitted(x, y, quantile, weights if weighted else None)
    best = check_loss(y - full @ quantile_by_linprog(full, y, quantile, weights), quantile, weights)
    close([check_loss(y - full @ values(fit.coef), quantile, weights), fit.objective / 2], best, 1e-9)
    assert "Estimate" in str(fit)


@pytest.mark.parametrize("n", [101, 20_001])
@pytest.mark.parametrize("size", [1e6, 1e12, 1e18])
def test_the_size_of_an_outlier_does_not_matter(size, n):
    x, noise = np.random.default_rng(1).normal(size=(2, n))
    wild = np.arange(n) % 25 == 0
    mild, extreme = (fitted(x[:, None], np.where(wild, value, x + noise), 0.5) for value in (100, size))
    close(extreme.coef, mild.coef, 1e-8, 1e-10)
    close(extreme.se, mild.se, 1e-6)


@pytest.mark.parametrize("n", [101, 20_001])
@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_units_do_not_matter(unit, n):
    x, y = heavy_tails(np.random.default_rng(2), n)
    plain, scaled = fitted(x, y, 0.3), fitted(x * [unit, 1 / unit], y * unit, 0.3)
    close(scaled.t, plain.t, 1e-7)
    close(values(fitted(x + 1e6, y + 1e7, 0.3).coef)[1:], values(plain.coef)[1:], 1e-6)


def test_the_intercept_alone_is_a_sample_quantile():
    close(lw.lad("y ~ 1", DATA.head(101)).coef["Intercept"], DATA.y.head(101).median(), 1e-12)


@pytest.mark.parametrize("quantile", [0.25, 0.5])
def test_errors_are_powells_sandwich(quantile):
    x, fit = columns(DATA, "x", "z"), lw.lad("y ~ x + z", DATA, quantile=quantile, vcov="HC0")
    e, z = np.round(DATA.y.to_numpy() - x @ values(fit.coef), 10), stats.norm.ppf(quantile)
    step = (stats.norm.ppf(0.975) ** 2 * 1.5 * stats.norm.pdf(z) ** 2 / (2 * z**2 + 1) / 120) ** (1 / 3)
    width = np.ptp(stats.norm.ppf([quantile - step, quantile + step])) * min(e.std(ddof=1), stats.iqr(e) / 1.34)
    density = stats.norm.pdf(e, scale=width)
    scores = np.linalg.solve(x.T * density @ x, x.T * (quantile - (e < 0)))
    bread = np.linalg.inv(x.T * density @ x)
    close(fit.covariance, quantile * (1 - quantile) * bread @ x.T @ x @ bread, 1e-7)
    close(
        fit.with_vcov("CR1", cluster="site").covariance,
        scores @ together(DATA.site) @ scores.T * 12 / 11 * 119 / 117,
        1e-7,
    )
    close(fit.with_vcov(time="t", lags=2).covariance, scores @ bartlett(DATA.t, 2) @ scores.T * 120 / 117, 1e-7)
    iid = quantile * (1 - quantile) / density.mean() ** 2 * np.linalg.inv(x.T @ x)
    close(fit.with_vcov("iid").se, np.sqrt(iid.diagonal()), 0.1)


def test_exact_and_constant_outcomes():
    close(lw.lad("y ~ x", DATA.assign(y=1 + 2 * DATA.x)).coef, [1, 2])
    close(lw.lad("y ~ x", DATA.assign(y=3.0)).coef, [3, 0])
