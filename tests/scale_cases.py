"""One awkward dataset, and the fits that must not depend on where its rows are."""

import numpy as np
import pandas as pd
import pytest

ROWS = 1200


def awkward_frame():
    rng = np.random.default_rng(7)
    x, z, noise = rng.normal(size=(3, ROWS))
    frame = pd.DataFrame(
        {
            "x": x + 1000,
            "z": z,
            "d": z + noise / 2 + rng.normal(size=ROWS),
            "w": rng.uniform(0.5, 2, ROWS),
            "copies": rng.integers(1, 4, ROWS),
            "g": rng.choice(["north", "south", "west"], ROWS),
            "firm": rng.integers(0, 40, ROWS),
            "state": [f"s{i}" for i in rng.integers(0, 15, ROWS)],
            "t": rng.permutation(ROWS),
        }
    )
    # The reference level occurs only near the end, and one long run of rows is unusable.
    frame.loc[ROWS - 30 :, "g"] = "east"
    frame["y"] = x + frame["d"] + (frame["g"] == "south") + frame["firm"] / 20 + noise * (1 + abs(x))
    frame.loc[300:599, "z"] = np.nan
    frame.loc[::97, "g"] = None
    return frame


CASES = {
    "default": ("ols", "y ~ x + z + g", {}),
    "weights": ("ols", "y ~ poly(x, 2) + x:g", {"weights": "w", "vcov": "HC3"}),
    "freq": ("ols", "y ~ bs(x, df=4)", {"freq": "copies", "vcov": "iid"}),
    "cluster": ("ols", "y ~ x + g", {"cluster": "state"}),
    "two clusters": ("ols", "y ~ x + z", {"cluster": ["state", "firm"]}),
    "instruments": ("ols", "y ~ x + g | d ~ z", {}),
    "absorbed": ("ols", "y ~ x + z | firm + state", {}),
    "newey-west": ("ols", "y ~ x + g", {"time": "t"}),
    "lags": ("ols", "y ~ lag(x) + g", {"time": "t"}),
    "ridge": ("ridge", "y ~ x + z + g", {}),
    "ar1": ("gls", "y ~ x", {"errors": "ar1", "time": "t"}),
    "hetero": ("gls", "y ~ x + z", {"errors": "hetero"}),
    "random effects": ("gls", "y ~ x + z", {"errors": "random", "panel": "firm"}),
    "slopes": ("ols", "y ~ x | firm[z]", {}),
    "lad": ("lad", "y ~ x + z", {}),
    "logit": ("logit", "I(y > 1) ~ x + z", {}),
    "poisson": ("poisson", "abs(y) ~ x + z | firm", {}),
}


def assert_same_fit(fit, expected):
    assert (list(fit.coef), fit.nobs) == (list(expected.coef), expected.nobs)
    assert (fit.df_resid, fit.ssr) == pytest.approx((expected.df_resid, expected.ssr), rel=1e-10)
    for name in ("coef", "se", "df"):
        assert dict(getattr(fit, name)) == pytest.approx(dict(getattr(expected, name)), rel=1e-10, nan_ok=True)
