"""Seeded data, and textbook formulas on whole n × n matrices, which share no code with the library."""

from fractions import Fraction

import numpy as np
import pandas as pd
from scipy import linalg, optimize, sparse, stats


def make_data(n=120, seed=0):
    """Heteroskedastic rows with a column for every role. `d` is endogenous, and `many` has 18 levels."""
    rng = np.random.default_rng(seed)
    x, z, z1, z2, z3, shock = rng.normal(size=(6, n))
    site = np.concatenate([np.arange(12), rng.choice(12, n - 12, p=np.arange(1, 13) / 78)])
    group, many = rng.permutation(n) % 3, rng.permutation(n) % 18
    d = z1 + 0.7 * z2 + 0.3 * x + 0.6 * shock + 0.5 * rng.normal(size=n)
    noise = shock * (1 + 0.5 * np.abs(x)) + rng.normal(size=12)[site]
    return pd.DataFrame(
        {
            "y": 1 + 0.5 * x - 0.3 * z + 0.4 * d + 0.5 * group + 0.05 * many + noise,
            "x": x,
            "z": z,
            "pos": rng.lognormal(size=n),
            "d": d,
            "d2": z2 - z3 + 0.4 * shock + 0.5 * rng.normal(size=n),
            "z1": z1,
            "z2": z2,
            "z3": z3,
            "g": np.array(["a", "b", "c"])[group],
            "h": np.array(["u", "v"])[rng.permutation(n) % 2],
            "many": [f"m{code:02}" for code in many],
            "k": rng.integers(1, 5, n),
            "w": rng.uniform(0.3, 3, n),
            "f": rng.integers(1, 4, n),
            "site": site,
            "batch": rng.permutation(n) % 9,
            "t": rng.choice(n + n // 4, n, replace=False),
        }
    )


def make_panel(units=14, periods=10, seed=0):
    """Unbalanced and shuffled, with `sector` a union of firms."""
    rng = np.random.default_rng(seed)
    n = units * periods * 5 // 6
    firm, year = np.divmod(rng.choice(units * periods, n, replace=False), periods)
    data = make_data(n, seed).assign(firm=firm, year=2000 + year, sector=firm // 2)
    data["x"] += 0.2 * firm
    data["y"] += np.sin(firm) + np.cos(year)
    return data


def dummies(labels):
    return pd.get_dummies(np.asarray(labels)).to_numpy(float)


def columns(data, *names, constant=True):
    return np.column_stack([np.ones(len(data))] * constant + [np.asarray(data[name], float) for name in names])


def values(mapping):
    return np.array(list(mapping.values()))


def close(actual, expected, rtol=1e-8, atol=0.0):
    actual, expected = (values(side) if hasattr(side, "items") else side for side in (actual, expected))
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def same_fit(actual, expected, rtol=1e-7):
    assert (actual.nobs, actual.vcov) == (expected.nobs, expected.vcov)
    for name in ("coef", "se", "df", "p", "ci_low", "ci_high"):
        np.testing.assert_allclose(
            *(values(getattr(fit, name)) for fit in (actual, expected)), rtol, 1e-11, err_msg=name
        )
    for name in ("df_resid", "r2", "adj_r2", "sigma", "aic", "bic"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), rtol, err_msg=name)
    close([actual.f.statistic, actual.f.p], [expected.f.statistic, expected.f.p], 10 * rtol, 1e-12)


def bartlett(times, lags, units=None):
    times = np.asarray(times, float)
    kernel = np.maximum(1 - np.abs(times[:, None] - times) / (lags + 1), 0)
    return kernel if units is None else kernel * together(units)


def together(labels):
    labels = np.asarray(labels)
    return (labels[:, None] == labels).astype(float)


class Dense:
    """Least squares, or two-stage with `instruments`. `effects` are dummies, whose coefficients are not reported."""

    def __init__(self, x, y, weights=None, instruments=None, effects=None):
        self.n, self.terms = x.shape
        root = np.ones(self.n) if weights is None else np.sqrt(np.asarray(weights, float))
        span = np.empty((self.n, 0)) if effects is None else linalg.orth(effects * root[:, None])
        self.x, self.y = np.hstack([x * root[:, None], span]), np.asarray(y, float) * root
        self.design = self.x
        if instruments is not None:
            basis = linalg.orth(np.hstack([instruments * root[:, None], span]))
            self.design = basis @ (basis.T @ self.x)
        solver = np.linalg.pinv(self.design)
        self.k, self.loadings = len(solver), solver[: self.terms]
        self.coef, self.residuals = self.loadings @ self.y, self.y - self.x @ (solver @ self.y)
        self.annihilator = np.eye(self.n) - self.design @ solver
        self.ssr, self.df_resid = self.residuals @ self.residuals, self.n - self.k

    def sandwich(self, kernel, residuals=None):
        scores = self.loadings * (self.residuals if residuals is None else residuals)
        return scores @ kernel @ scores.T

    def adjustment(self, groups, power):
        """The block-diagonal matrix of (I - H)^-power, as a pseudo-inverse."""
        result = np.zeros((self.n, self.n))
        for member in dummies(groups).T > 0:
            block = np.ix_(member, member)
            roots, axes = np.linalg.eigh(self.annihilator[block])
            result[block] = axes * np.where(roots > 1e-9, roots, np.inf) ** -power @ axes.T
        return result

    def vcov(self, kind, groups=None, parameters=None):
        groups = np.arange(self.n) if kind.startswith(("HC", "iid")) else np.asarray(groups)
        if kind == "iid":
            return self.loadings @ self.loadings.T * self.ssr / self.df_resid
        if kind[-1] in "23":
            return self.sandwich(together(groups), self.adjustment(groups, (int(kind[-1]) - 1) / 2) @ self.residuals)
        count = len(np.unique(groups))
        scale = count / (count - 1) * (self.n - 1) / (self.n - (parameters or self.k))
        return self.sandwich(together(groups)) * (1 if kind == "HC0" else scale)

    def newey_west(self, times, lags, units=None):
        return self.sandwich(bartlett(times, lags, units)) * self.n / self.df_resid

    def driscoll_kraay(self, times, lags):
        periods = len(np.unique(times))
        return self.sandwich(bartlett(times, lags)) * periods / (periods - 1) * (self.n - 1) / self.df_resid

    def hotelling_df(self, restrictions, groups=None):
        """Pustejovsky and Tipton's η. For one restriction it is Satterthwaite's, or Bell and McCaffrey's."""
        groups = np.arange(self.n) if groups is None else groups
        adjusted = np.atleast_2d(restrictions) @ self.loadings @ self.adjustment(groups, 0.5)
        mean = adjusted @ (self.annihilator * together(groups)) @ adjusted.T
        adjusted = np.linalg.solve(np.linalg.cholesky(mean), adjusted)
        pieces = self.annihilator @ (adjusted[:, :, None] * dummies(groups))
        pairs = pieces.transpose(0, 2, 1)[:, None] @ pieces
        variance = np.einsum("stgh,tsgh->", pairs, pairs) + np.einsum("ssgh,ttgh->", pairs, pairs)
        return len(mean) * (len(mean) + 1) / variance

    def term_df(self, groups=None):
        return np.array([self.hotelling_df(row, groups) for row in np.eye(self.terms)])

    def wald(self, restrictions, vcov, null=0.0):
        distance = restrictions @ self.coef - null
        return distance @ np.linalg.solve(restrictions @ vcov @ restrictions.T, distance) / len(restrictions)

    def htz(self, restrictions, groups=None, null=0.0):
        """F, its denominator degrees of freedom, and p."""
        count, eta = len(restrictions), self.hotelling_df(restrictions, groups)
        vcov = self.vcov("HC2" if groups is None else "CR2", groups)
        statistic = self.wald(restrictions, vcov, null) * (eta - count + 1) / eta
        return statistic, eta - count + 1, stats.f.sf(statistic, count, eta - count + 1)


def errors(vcov):
    return np.sqrt(np.diag(vcov))


def exact_least_squares(x, y):
    """Coefficients, classical standard errors and SSR of the given floats, in rational arithmetic."""
    rows = np.array([[Fraction(value) for value in row] for row in np.column_stack([x, y]).tolist()])
    gram, k = rows.T @ rows, x.shape[1]
    system = np.hstack([gram[:k], np.eye(k, dtype=int).astype(object)])
    for pivot in range(k):
        system[pivot] /= system[pivot, pivot]
        for other in set(range(k)) - {pivot}:
            system[other] -= system[other, pivot] * system[pivot]
    ssr = gram[k, k] - gram[k, :k] @ system[:, k]
    variances = system[:, k + 1 :].diagonal() * ssr / (len(rows) - k)
    return system[:, k].astype(float), np.sqrt(variances.astype(float)), float(ssr)


def check_loss(residuals, quantile, weights=1.0):
    return float(np.sum(weights * residuals * (quantile - (residuals < 0))))


def quantile_by_linprog(x, y, quantile, weights=None):
    """Coefficients at an optimum, as the multipliers of the dual programme."""
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    bounds = np.column_stack([(quantile - 1) * weights, quantile * weights])
    result = optimize.linprog(-np.asarray(y), A_eq=sparse.csr_array(x.T), b_eq=np.zeros(x.shape[1]), bounds=bounds)
    assert result.success
    return -result.eqlin.marginals
