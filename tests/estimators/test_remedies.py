"""GLS, ridge and errors-in-variables against their definitions."""

import re

import numpy as np
import pytest
import statsmodels.api as sm
from oracles import Dense, close, columns, errors, make_data, make_panel, together, values
from sklearn.linear_model import RidgeCV

import leastwise as lw

DATA, PANEL = make_data(), make_panel()
weighted = pytest.mark.parametrize("weights", [None, "w"])


def correlation(rho, times, units):
    times = np.asarray(times)
    return rho ** np.abs(times[:, None] - times) * together(units)


@weighted
@pytest.mark.parametrize("rho", [0.7, -0.6])
@pytest.mark.parametrize("rows", [1, 7, 1000])
@pytest.mark.parametrize("panel", [None, "firm"])
def test_prais_winsten_is_gls_at_its_own_rho(panel, rows, rho, weights, block_rows):
    block_rows(rows)
    data = PANEL.assign(t=PANEL.year) if panel else DATA.assign(firm=0)
    noise = np.linalg.cholesky(correlation(rho, data.t, data.firm)) @ data.z3
    data = data.assign(y=(data.x + noise).mask((data.index % 11 == 0) | data.t.between(40, 60)))
    fit = lw.gls("y ~ x + z", data, errors="ar1", time="t", panel=panel, weights=weights, vcov="iid")
    kept = data.dropna()
    root, x = np.sqrt(kept.w.to_numpy()) if weights else np.ones(len(kept)), columns(kept, "x", "z")
    sigma = correlation(fit.rho, kept.t, kept.firm) / (1 - fit.rho**2) / np.outer(root, root)
    peer = sm.GLS(kept.y.to_numpy(), x, sigma).fit()
    close([*fit.coef.values(), *fit.se.values(), fit.ssr], [*peer.params, *peer.bse, peer.ssr])
    close([fit.aic, fit.r2], [peer.aic + 4, 1 - peer.ssr / sm.GLS(kept.y.to_numpy(), x[:, :1], sigma).fit().ssr])
    later, earlier = np.nonzero((np.subtract.outer(*[kept.t.to_numpy()] * 2) == 1) * together(kept.firm))
    e = peer.resid * root
    close(fit.rho, e[later] @ e[earlier] / (e[earlier] @ e[earlier]))
    close(fit.residuals().dropna().to_numpy(), peer.resid, 0, 1e-9)


def test_robust_errors_after_prais_winsten(block_rows):
    block_rows(13)
    fit = lw.gls("y ~ x", PANEL, errors="ar1", time="year", panel="firm")
    data = PANEL.sort_values(["firm", "year"])
    whiten = np.linalg.inv(np.linalg.cholesky(correlation(fit.rho, data.year, data.firm)))
    dense = Dense(whiten @ columns(data, "x"), whiten @ data.y)
    close(fit.covariance, dense.vcov("CR2", data.firm))
    close(fit.df, dense.term_df(data.firm))
    close(fit.with_vcov("HC3").covariance, dense.vcov("HC3"))
    close(fit.with_vcov("NW", lags=2).covariance, dense.newey_west(data.year, 2, data.firm))
    close(fit.with_vcov("DK", lags=2).covariance, dense.driscoll_kraay(data.year, 2))


@weighted
@pytest.mark.parametrize("intercept", [True, False])
def test_feasible_weights(intercept, weights):
    w, x = DATA.w.to_numpy() if weights else np.ones(120), columns(DATA, "x", "pos", constant=intercept)
    auxiliary = sm.OLS(np.log(Dense(x, DATA.y, w).residuals ** 2), columns(DATA, "x", "pos")).fit()
    dense = Dense(x, DATA.y, w / np.exp(auxiliary.fittedvalues))
    fit = lw.gls(f"y ~ {int(intercept)} + x + pos", DATA, errors="hetero", weights=weights)
    close(fit.coef, dense.coef)
    close(fit.covariance, dense.vcov("HC2"))
    iid = fit.with_vcov("iid")
    close(iid.covariance, dense.vcov("iid"))
    given = lw.ols(fit.formula, DATA.assign(w=w / np.exp(auxiliary.fittedvalues)), weights="w", vcov="iid")
    close(iid.predict(DATA, "prediction").to_numpy(), given.predict(interval="prediction").to_numpy())


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
@pytest.mark.parametrize("diagonal", [False, True])
def test_known_covariance(diagonal, scale, block_rows):
    block_rows(9)
    sigma = (np.diag(DATA.w) + (not diagonal) * together(DATA.site)) * scale
    data = DATA.assign(x=DATA.x.mask(DATA.index % 10 == 0))
    kept = data.x.notna().to_numpy()
    peer = sm.GLS(data.y[kept], columns(data[kept], "x", "z"), sigma[np.ix_(kept, kept)]).fit()
    fit = lw.gls("y ~ x + z", data, errors=sigma.diagonal() if diagonal else sigma)
    close([*fit.coef.values(), *fit.se.values(), fit.aic], [*peer.params, *peer.bse, peer.aic + 2])
    close(fit.fitted()[kept].to_numpy(), peer.fittedvalues.to_numpy())
    clustered = peer.get_robustcov_results("cluster", groups=data.site[kept])
    close(fit.with_vcov("CR1", cluster="site").se, clustered.bse)


def ridge_by_definition(x, y, w, penalty, intercept=True):
    """Coefficients, effective degrees of freedom and GCV."""
    variances = np.average((x - np.average(x, axis=0, weights=w)) ** 2, axis=0, weights=w)
    if intercept:
        x, variances = np.column_stack([np.ones(len(x)), x]), np.append(0, variances)
    solver = np.linalg.solve(x.T * w @ x + penalty * np.diag(variances), x.T * w)
    df = np.trace(x @ solver)
    return solver @ y, df, len(y) * (w @ (y - x @ solver @ y) ** 2) / (len(y) - df) ** 2


@weighted
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("penalty", [0, 0.5, 300, None])
def test_ridge(penalty, intercept, weights):
    data = DATA.assign(near=1000 * (DATA.x + 0.05 * DATA.z3))
    fit = lw.ridge(f"y ~ {int(intercept)} + x + near + pos", data, penalty=penalty, weights=weights)
    x, w = columns(data, "x", "near", "pos", constant=False), DATA.w.to_numpy() if weights else np.ones(120)

    def at(penalty):
        return ridge_by_definition(x, data.y.to_numpy(), w, penalty, intercept)

    coef, df, _ = at(fit.penalty)
    close([*fit.coef.values(), fit.effective_df], [*coef, df])
    close(fit.residuals().to_numpy(), data.y.to_numpy() - columns(data, "x", "near", "pos", constant=intercept) @ coef)
    row = fit.path.iloc[50]
    close([*row.iloc[3:], row.effective_df, row.gcv], np.hstack(at(row.penalty)))

    def left_out(penalty):
        scaled = x / np.sqrt(np.average((x - np.average(x, axis=0, weights=w)) ** 2, axis=0, weights=w))
        return -RidgeCV([penalty], fit_intercept=intercept).fit(scaled, data.y, w).best_score_

    if penalty is None:
        others = [*np.geomspace(1e-3, 1e5, 30), *(fit.penalty * np.array([0.9, 1.1]))]
        assert left_out(fit.penalty) <= min(map(left_out, others))
    assert np.isnan(values(fit.p)).all()
    assert "Std. error" not in str(fit)


def test_ridge_with_collinear_terms_and_more_terms_than_rows():
    x = np.random.default_rng(0).normal(size=(12, 30))
    x[:, 1], y = 3 * x[:, 0], x[:, :5].sum(axis=1)
    data = {"y": y, **{f"x{j}": column for j, column in enumerate(x.T)}}
    close(lw.ridge("y ~ .", data, penalty=2).coef, ridge_by_definition(x, y, np.ones(12), 2)[0])
    assert lw.ridge("y ~ x0 + x1 + x2", data, penalty=2).dropped_terms == ()


@weighted
def test_errors_in_variables_solves_its_moment_equations(weights):
    w, x, y = DATA.w.to_numpy() if weights else np.ones(120), columns(DATA, "x", "d", "z"), DATA.y.to_numpy()
    fit = lw.eiv("y ~ x + d + z", DATA, reliability={"x": 0.8, "d": 0.9}, weights=weights, vcov="HC0")
    noise = (x - np.average(x, axis=0, weights=w)) ** 2 * [0, 0.2, 0.1, 0]
    bread = np.linalg.inv(x.T * w @ x - np.diag(w @ noise))
    coef = bread @ (x.T * w @ y)
    scores = bread @ ((x.T * (y - x @ coef) + (noise * coef).T) * w)
    close(fit.coef, coef)
    close(fit.covariance, scores @ scores.T)
    clustered = scores @ together(DATA.site) @ scores.T * 12 / 11 * 119 / 116
    close(fit.with_vcov("CR1", cluster="site").se, errors(clustered))


@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_reliability_undoes_attenuation(vcov):
    plain = lw.ols("y ~ x", DATA, vcov=vcov)
    close(lw.eiv("y ~ x", DATA, reliability={"x": 0.7}).coef["x"], plain.coef["x"] / 0.7)
    close(lw.eiv("y ~ x", DATA, reliability={"x": 1}, vcov=vcov).se, plain.se)
    close(lw.eiv("y ~ x", DATA, reliability={"x": 0.7}, vcov=vcov).se["x"], plain.se["x"] / 0.7)


def test_an_impossible_reliability_gives_the_lowest():
    with pytest.raises(lw.LeastwiseError, match="lowest possible") as caught:
        lw.eiv("y ~ x + d", DATA, reliability={"d": 0.05})
    lowest = float(re.findall(r"0\.\d+", str(caught.value))[-1])
    close(lowest, sm.OLS(DATA.d, columns(DATA, "x", "y")).fit().rsquared, 0, 1e-4)
    assert lw.eiv("y ~ x + d", DATA, reliability={"d": lowest}).r2 <= 1
