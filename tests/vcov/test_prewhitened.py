"""Prewhitened Newey-West, against its definition in dense matrices."""

import numpy as np
import pytest
from oracles import close, same_fit, values
from scipy import linalg, signal

import leastwise as lw


def series(n, rho=0.7, seed=0):
    rng = np.random.default_rng(seed)
    x, z, y = signal.lfilter([1], [1, -rho], rng.normal(size=(3, n)))
    return {"t": np.arange(n), "x": x, "z": np.exp(z / 2), "y": y}


def dense(data, lags):
    """The covariance of the coefficients, and their degrees of freedom."""
    x, n = np.column_stack([np.ones_like(data["x"]), data["x"], data["z"]]), len(data["x"])
    root = linalg.inv(linalg.sqrtm(x.T @ x).real)
    q = x @ root
    hat, e = q @ q.T, data["y"] - q @ q.T @ data["y"]
    phi = (q[1:].T @ q[:-1] + q[:-1].T @ q[1:]) / 2 * n / (n - 1)
    rho = (n * (e[1:] @ e[:-1]) / (e @ e) + np.trace(phi)) / (n - 5)
    adjusted, slope = q / np.sqrt(1 - hat.diagonal())[:, None], rho * phi
    scores = adjusted * e[:, None]
    white = np.vstack([scores[0] @ linalg.sqrtm(np.eye(3) - slope @ slope).real, scores[1:] - scores[:-1] @ slope])
    kernel = np.maximum(1 - np.abs(np.subtract.outer(data["t"], data["t"])) / (lags + 1), 0)
    mean = adjusted.T @ (kernel * (np.eye(n) - hat)) @ adjusted
    bread = root @ linalg.inv(np.eye(3) - slope) @ linalg.inv(linalg.sqrtm(mean).real)
    unit = root / np.linalg.norm(root, axis=1, keepdims=True)
    shares = (unit @ q.T) * (unit @ adjusted.T)
    shares /= shares.sum(axis=1, keepdims=True)
    moved = (1 - rho**2) / n * np.diag(unit @ phi @ linalg.inv(np.eye(3) - slope) @ unit.T) ** 2
    return bread @ white.T @ kernel @ white @ bread.T, 1 / (np.diag(shares @ kernel**2 @ shares.T) + moved)


@pytest.mark.parametrize("rows", [17, 10_000])
@pytest.mark.parametrize(("n", "rho", "rtol"), [(60, 0.7, 1e-9), (150, -0.4, 1e-9), (2100, 0.8, 0.03)])
def test_against_the_definition(n, rho, rtol, rows, block_rows):
    block_rows(rows)
    data = series(n, rho)
    fit = lw.ols("y ~ x + z", data, time="t")
    assert fit.variance.quadratic_kind.second_lag is None
    covariance, df = dense(data, fit.variance.lags)
    close(fit.se, np.sqrt(covariance.diagonal()), rtol / 10)
    close(fit.df, df, rtol * 3)
    close(lw.wald(fit, "z").p, fit.p["z"])


@pytest.mark.parametrize("n", [90, 2500])
def test_order_units_and_recoding_change_nothing(n):
    data = series(n)
    data["y"][[5, 6, 40]] = np.nan
    fit = lw.ols("y ~ x + z", data, time="t")
    order = np.random.default_rng(0).permutation(n)
    same_fit(lw.ols("y ~ x + z", {name: column[order] for name, column in data.items()}, time="t"), fit)
    recoded = lw.ols("y ~ x + z", data | {"z": 1e6 * (data["z"] - 3 * data["x"]) + 5, "t": 7 * data["t"] + 3}, time="t")
    close([recoded.p["z"], recoded.f.p], [fit.p["z"], fit.f.p], 1e-7)


def test_an_indicator_for_one_period_has_no_standard_error():
    fit = lw.ols("y ~ x + I(t == 30)", series(80), time="t")
    assert np.isnan(values(fit.se)).tolist() == [False, False, True]


def test_absorbed_months_are_like_months_in_the_formula():
    data = series(240) | {"month": np.arange(240) % 12}
    absorbed, explicit = (lw.ols(f"y ~ x {part}", data, time="t") for part in ("| month", "+ C(month)"))
    assert absorbed.vcov == "NW-PW"
    close(absorbed.se["x"], explicit.se["x"], 0.05)


def test_rows_outside_where_leave_no_trace():
    data = series(2600)
    later = {name: column[101:] for name, column in data.items()}
    same_fit(lw.ols("y ~ x + z", data, time="t", where="t > 100"), lw.ols("y ~ x + z", later, time="t"))


def seasonal(n, seed=0):
    x, z, y = signal.lfilter([1], [1, 0, 0, 0, -0.7], np.random.default_rng(seed).normal(size=(3, n)))
    return {"t": np.arange(n), "x": x, "z": z, "y": y}


def test_a_seasonal_series_gets_its_long_run_variance():
    """Scores correlate by 0.49 at every fourth lag, and y and x have one variance."""
    n = 20_000
    fit = lw.ols("y ~ x", seasonal(n), time="t", vcov="NW-PW", lags=3)
    assert fit.variance.quadratic_kind.second_lag.lag == 4
    close(fit.se["x"], np.sqrt(1.49 / 0.51 / n), 0.05)


def test_blocks_gaps_and_recoding_change_nothing_in_the_second_step(block_rows):
    data = seasonal(300)
    data["y"][[5, 6, 40, 200]] = np.nan
    fit = lw.ols("y ~ x + z", data, time="t")
    assert fit.variance.quadratic_kind.second_lag.lag == 4
    close(lw.ols("y ~ x + z", data | {"z": 5 + data["z"] - 3 * data["x"]}, time="t").p["z"], fit.p["z"], 1e-7)
    block_rows(13)
    same_fit(lw.ols("y ~ x + z", data, time="t"), fit)


def test_the_window_is_longer_where_correlation_lingers():
    plain, slow = series(1000, 0.5), series(1000, 0.95)
    noisy = slow | {"y": slow["y"] + 3 * np.random.default_rng(1).normal(size=1000)}
    assert [lw.ols("y ~ x", data, time="t").variance.lags for data in (plain, noisy)] == [29, 63]
