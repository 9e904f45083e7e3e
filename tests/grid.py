"""Every estimator with every covariance and weighting, on one small panel."""

from itertools import product

import numpy as np
import pandas as pd

import leastwise as lw

MODELS = {
    "ols": (lw.ols, "y ~ x + d + g", {}),
    "absorbed": (lw.ols, "y ~ x + d | firm + year", {}),
    "instruments": (lw.ols, "y ~ x + g | d ~ z1 + z2", {}),
    "both": (lw.ols, "y ~ x | firm | d ~ z1", {}),
    "liml": (lw.liml, "y ~ x + g | d ~ z1 + z2", {}),
    "ar1": (lw.gls, "y ~ x + d", {"errors": "ar1", "time": "year", "panel": "firm"}),
    "hetero": (lw.gls, "y ~ x + d", {"errors": "hetero"}),
    "known": (lw.gls, "y ~ x + d", {"errors": 0.5 ** np.abs(np.subtract.outer(np.arange(120), np.arange(120)))}),
    "ridge": (lw.ridge, "y ~ x + d + g", {}),
    "lad": (lw.lad, "y ~ x + d + g", {"quantile": 0.4}),
    "eiv": (lw.eiv, "y ~ x + d + g", {"reliability": {"x": 0.9}}),
    "logit": (lw.logit, "I(y > 0) ~ x + d + g", {}),
    "probit": (lw.probit, "I(y > 0) ~ x + d", {}),
    "poisson": (lw.poisson, "I(y^2) ~ x + d | firm + year", {}),
    "slopes": (lw.ols, "y ~ x + d | firm[z2] + year", {}),
    "lasso": (lw.lasso, "y ~ x + d + g + z1", {}),
    "random": (lw.gls, "y ~ x + d + g", {"errors": "random", "panel": "firm"}),
}
COVARIANCES = {
    "default": {},
    **{kind: {"vcov": kind} for kind in ("iid", "HC0", "HC1", "HC2", "HC3")},
    "cluster": {"cluster": "firm"},
    **{kind: {"vcov": kind, "cluster": "firm"} for kind in ("CR1", "CR2", "CR3")},
    "two-way": {"cluster": ["firm", "year"]},
    "NW": {"vcov": "NW", "time": "year", "panel": "firm"},
    "DK": {"vcov": "DK", "time": "year", "lags": 2},
    "bootstrap": {"vcov": "bootstrap", "draws": 199},
    "cluster bootstrap": {"vcov": "bootstrap", "cluster": "firm", "draws": 199},
}
WEIGHTS = {"unweighted": {}, "weights": {"weights": "w"}, "freq": {"freq": "f"}}
CELLS = list(product(MODELS, COVARIANCES, WEIGHTS))


def panel():
    rng = np.random.default_rng(9)
    x, z1, z2, u, e = rng.normal(size=(5, 120))
    frame = pd.DataFrame({"x": x, "z1": z1, "z2": z2, "d": z1 + z2 + u, "g": rng.choice(list("abc"), 120)})
    frame = frame.assign(firm=np.arange(120) // 8, year=2000 + np.arange(120) % 8, y=x + frame.d + u / 2 + e)
    frame = frame.assign(w=rng.uniform(0.5, 2, 120), f=rng.integers(1, 4, 120))
    frame.loc[[5, 77], "x"] = np.nan
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


def must_refuse(model, covariance, weighting):
    kind = COVARIANCES[covariance].get("vcov")
    return (
        (model in ("lad", "eiv", "liml", "instruments", "both", "logit", "probit", "poisson") and kind == "bootstrap")
        or (weighting == "freq" and (kind == "NW" or model == "ar1"))
        or (model == "known" and weighting != "unweighted")
    )


def fitted(model, covariance, weighting, data):
    estimator, formula, options = MODELS[model]
    return estimator(formula, data, **(options | COVARIANCES[covariance] | WEIGHTS[weighting]))
