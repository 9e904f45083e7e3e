"""One fit of every sort, for the plots and the report to be tried on."""

from functools import cache

import numpy as np
import polars as pl

import leastwise as lw


def simulated(n=240, seed=1):
    rng = np.random.default_rng(seed)
    x, z, v, shared = rng.normal(size=(4, n))
    firm, g = np.arange(n) % 12, rng.choice(["a", "b", "c"], n)
    d = z + 0.5 * v + shared + rng.normal(size=n)
    y = 1 + x - 0.3 * x**2 + 0.5 * d + (g == "b") + firm / 6 + shared + rng.normal(size=n)
    columns = {"y": y, "x": x, "z": z, "v": v, "d": d, "g": g, "firm": firm, "t": np.arange(n)}
    extras = {"w": rng.uniform(0.5, 3, n), "f": rng.integers(1, 4, n), "size": rng.lognormal(size=n)}
    days = np.datetime64("2020-01-01") + np.arange(n).astype("timedelta64[D]")
    gaps = np.where(np.arange(n) % 17 == 3, np.nan, v)
    return pl.DataFrame(columns | extras | {"year": np.arange(n) // 12, "day": days, "gappy": gaps})


DATA = simulated()
_STEPS = np.abs(np.arange(len(DATA))[:, None] - np.arange(len(DATA)))
CALLS = {
    "ols": lambda: lw.ols("y ~ x + x^2 + d*g + log(size)", DATA),
    "weights and gaps": lambda: lw.ols("y ~ x + gappy", DATA, weights="w", freq="f", cluster="firm"),
    "no intercept": lambda: lw.ols("y ~ 0 + x + d", DATA, vcov="bootstrap", draws=99),
    "mean": lambda: lw.ols("y ~ 1", DATA),
    "effects": lambda: lw.ols("y ~ x + d | firm + year", DATA, time="year", panel="firm"),
    "effects alone": lambda: lw.ols("y ~ 1 | firm", DATA),
    "instruments": lambda: lw.ols("y ~ x | firm | d ~ z + v", DATA, weights="w"),
    "lags": lambda: lw.ols("y ~ day + lag(x) + poly(d, 2)", DATA, time="day"),
    "ar1": lambda: lw.gls("y ~ x + gappy", DATA, errors="ar1", time="t"),
    "hetero": lambda: lw.gls("y ~ x + d", DATA, errors="hetero"),
    "known": lambda: lw.gls("y ~ x + gappy", DATA, errors=0.5**_STEPS),
    "ridge": lambda: lw.ridge("y ~ x + d + g", DATA),
    "lasso": lambda: lw.lasso("y ~ x + d + v + g", DATA),
    "imputed": lambda: lw.ols(
        "y ~ x + gappy + C(f * (t > 2), min_count=5, ref='most_common')", DATA, impute="indicator"
    ),
    "waves": lambda: lw.ols("y ~ x + sin(d) + fourier(day, 'week', 2)", DATA, time="day"),
    "quantile": lambda: lw.lad("y ~ x + d + g", DATA, quantile=0.75),
    "eiv": lambda: lw.eiv("y ~ x + d", DATA, reliability={"x": 0.9}),
    "logit": lambda: lw.logit("I(y > 1) ~ x + x^2 + d + g", DATA),
    "probit with effects": lambda: lw.probit("I(y > 1) ~ x + d | firm", DATA, weights="w", freq="f"),
    "conditional logit": lambda: lw.logit("I(y > 1) ~ x + gappy | year", DATA, time="firm", panel="year"),
    "poisson": lambda: lw.poisson("I(f - 1) ~ x + d*g | firm", DATA, offset="log(w)"),
    "slopes": lambda: lw.ols("y ~ x | firm[year] + year", DATA),
    "random effects": lambda: lw.gls("y ~ x + gappy + g", DATA, errors="random", panel="firm", weights="w"),
    "did": lambda: lw.did("y ~ I(year > firm + 9) + x | firm + year", DATA, time="year"),
    "did by cohort": lambda: lw.did("y ~ I(year > firm + 9) | firm + year", DATA, time="year", method="cohort"),
    "two-way": lambda: lw.ols("y ~ I(year > firm + 9) + x | firm + year", DATA, time="year"),
    "event study": lambda: lw.ols("y ~ I(firm < 6):C(year, ref=9) + x | firm + year", DATA),
    "exact": lambda: lw.ols("I(2*x + d) ~ x + d + I(x + d)", DATA),
    "saturated": lambda: lw.ols("y ~ x + d", DATA.head(3)),
    "tiny": lambda: lw.ols("y ~ x", DATA.head(3)),
}


@cache
def fit_of(name):
    return CALLS[name]()
