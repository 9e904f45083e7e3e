"""Each peer as a function of (pandas, polars) data that returns x1's estimate and standard error."""

import numpy as np
from harness import R


def polars_reg(formula, function="ols", keep=2, **options):
    def run(pandas, polars):
        import polars_reg

        fit = getattr(polars_reg, function)(formula, data=polars, **options)
        at = fit.names.index("x1")
        return (fit.coefficients[at], fit.se[at])[:keep]

    return run


def pyfixest(formula, keep=2, solver=None, **options):
    def run(pandas, polars):
        import pyfixest

        extra = {"demeaner": pyfixest.LsmrDemeaner()} if solver == "lsmr" else {}
        if options["vcov"] in ("HC2", "HC3"):
            extra["ssc"] = pyfixest.ssc(k_adj=False)  # It would multiply these by n/(n - k) too.
        fit = pyfixest.feols(formula, pandas, lean=True, store_data=False, copy_data=False, **options, **extra)
        return (fit.coef()["x1"], fit.se()["x1"])[:keep]

    return run


def statsmodels(formula, **options):
    def run(pandas, polars):
        import statsmodels.formula.api as smf

        fit = smf.ols(formula, pandas).fit(**options)
        return fit.params["x1"], fit.bse["x1"]

    return run


def polars_ols(formula, by=None):
    def run(pandas, polars):
        import polars as pl
        import polars_ols

        names = formula.split("~")[1].replace("+", " ").split()
        expression = polars_ols.compute_least_squares("y", *names, add_intercept=True, mode="statistics")
        result = polars.select(expression) if by is None else polars.group_by(by).agg(expression.first()).sort(by)
        first = result.select(pl.last()).item(0, 0)
        return first["coefficients"][0], first["standard_errors"][0]

    return run


def fixest(formula, arguments, keep=2, function="feols"):
    return R("fixest", f'coeftable({function}({formula}, d, lean = TRUE, {arguments}))["x1", 1:{keep}]')


def lm(formula):
    return R("stats", f'summary(lm({formula}, d))$coefficients["x1", 1:2]')


def statsmodels_gls(formula, covariance):
    def run(pandas, polars):
        import statsmodels.formula.api as smf

        fit = smf.gls(formula, pandas, sigma=covariance()).fit()
        return fit.params["x1"], fit.bse["x1"]

    return run


def statsmodels_ar1(formula):
    def run(pandas, polars):
        import statsmodels.formula.api as smf

        fit = smf.glsar(formula, pandas, rho=1).iterative_fit(maxiter=50, rtol=1e-8)
        return fit.params["x1"], fit.bse["x1"]

    return run


def polars_reg_hetero(formula):
    def run(pandas, polars):
        import polars_reg

        logs = np.log(polars_reg.ols(formula, data=polars).residuals ** 2)
        fitted = logs - polars_reg.ols(formula, data=polars.with_columns(y=logs)).residuals
        return polars_reg_weighted(pandas, polars.with_columns(w=np.exp(-fitted)))

    polars_reg_weighted = polars_reg(formula, weights="w")
    return run


def sklearn_ridge(formula, penalty):
    def run(pandas, polars):
        from sklearn.linear_model import Ridge

        regressors = pandas[formula.split("~")[1].replace("+", " ").split()].to_numpy()
        sd = regressors.std(axis=0)
        return (Ridge(penalty, copy_X=False).fit(regressors / sd, pandas["y"].to_numpy()).coef_[0] / sd[0],)

    return run


def wildboottest(formula, cluster):
    def run(pandas, polars):
        import statsmodels.formula.api as smf
        from wildboottest.wildboottest import wildboottest

        model = smf.ols(formula, pandas)
        wildboottest(model, B=9999, cluster=pandas[cluster], seed=0, show=False)
        return (model.fit().params["x1"],)

    return run


def glum_logit(formula):
    def run(pandas, polars):
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-8)
        regressors = pandas[formula.split("~")[1].replace("+", " ").split()]
        model.fit(regressors, pandas["y"])
        return model.coef_[0], model.std_errors(regressors, pandas["y"], robust=True)[1]

    return run


def diff_diff(estimator, **options):
    def run(pandas, polars):
        import diff_diff

        fit = getattr(diff_diff, estimator)(**options).fit(pandas, "y", "unit", "period", "first")
        return fit.overall_att, fit.overall_se

    return run


def pyfixest_poisson(formula, **options):
    def run(pandas, polars):
        import pyfixest

        fit = pyfixest.fepois(formula, pandas, lean=True, store_data=False, copy_data=False, **options)
        return fit.coef()["x1"], fit.se()["x1"]

    return run


def cross_validated(pandas, polars):
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import cross_val_score

    x, y = pandas.drop(columns="y").to_numpy(), pandas["y"].to_numpy()
    return [(-cross_val_score(LinearRegression(), x, y, cv=10, scoring="neg_mean_squared_error").mean()) ** 0.5]


def lasso_cv(pandas, polars):
    from sklearn.linear_model import LassoCV

    return LassoCV(cv=10).fit(pandas.drop(columns="y").to_numpy(), pandas["y"].to_numpy()).coef_[:1]
