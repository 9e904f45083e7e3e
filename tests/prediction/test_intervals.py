import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from every_fit import DATA

import leastwise as lw
from leastwise.vcov.wald import ample_degrees, degrees_of_freedom


def uneven(seed, count):
    """A skewed regressor, and skewed errors whose size grows with it."""
    rng = np.random.default_rng(seed)
    x, z, e, firm = (
        rng.lognormal(0, 0.8, count),
        rng.normal(size=count),
        rng.exponential(size=count) - 1,
        rng.integers(0, 40, count),
    )
    price = np.exp(1 + 0.3 * z + 0.3 * e.clip(max=4) * np.exp(0.4 * z.clip(-2, 2)))
    return pd.DataFrame({"x": x, "z": z, "firm": firm, "y": 2 * x + z + np.sin(firm) + e * (0.3 + x), "price": price})


@pytest.mark.parametrize(
    "make",
    [
        lambda data: lw.ols("y ~ x + z", data),
        lambda data: lw.ols("y ~ x + z | firm", data),
        lambda data: lw.ols("y ~ z | x ~ sqrt(x)", data),
        lambda data: lw.ridge("y ~ x + z + C(firm)", data),
        lambda data: lw.lasso("y ~ x + z + C(firm)", data),
        lambda data: lw.lad("y ~ x + z", data),
        lambda data: lw.gls("y ~ x + z", data, errors="hetero"),
        lambda data: lw.poisson("price ~ z", data),
        lambda data: lw.ols("log(price) ~ z", data),
    ],
)
@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
def test_intervals_cover_every_kind_of_row(make):
    shares = []
    for seed in range(4):
        fit, new = make(uneven(seed, 2000)), uneven(100 + seed, 5000)
        found = fit.predict(new, "prediction", original_units=fit.formula.startswith("log"))
        covered = new["price" if "price" in fit.formula else "y"].between(found.low, found.high)
        shares.append(
            [*covered.groupby(pd.qcut(found.fit, 5, False)).mean(), covered[new.x > new.x.quantile(0.9)].mean()]
        )
    assert np.abs(np.mean(shares, axis=0) - 0.95).max() < 0.03


def test_the_mean_in_original_units_allows_for_unequal_spread():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 20_000)
    fit = lw.ols("log(y) ~ x", {"x": x, "y": np.exp(x + (0.2 + 0.8 * x) * rng.normal(size=len(x)))})
    at = np.array([0.1, 0.5, 0.9])
    found = fit.predict({"x": at}, original_units=True)["fit"]
    np.testing.assert_allclose(found, np.exp(at + (0.2 + 0.8 * at) ** 2 / 2), rtol=0.04)


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}, {"time": "t"}, {"weights": "w", "freq": "f"}])
def test_tabulated_degrees_are_the_exact_ones(options):
    vcov, weights = lw.ols("y ~ x + size + g", DATA, **options).variance, np.random.default_rng(0).normal(size=(9, 5))
    assert vcov.exact_degrees
    np.testing.assert_allclose(ample_degrees(vcov, weights), degrees_of_freedom(vcov, weights), rtol=1e-6)


def test_a_row_far_outside_names_its_variable():
    fit = lw.ols("log(size) ~ x + year", DATA)
    with pytest.warns(lw.LeastwiseWarning, match="year is far outside the fitted data in 1 row: it reaches 190,"):
        fit.predict({"x": 0, "year": [19, 190]})
    with warnings.catch_warnings(action="error"):
        fit.predict({"x": 3, "year": 22})


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"x": np.nan}, "no value of x in 1 row"),
        ({"size": -0.1}, r"no value of log\(size\)"),
        ({"g": "d"}, "not seen: 'd'"),
    ],
)
def test_no_gap_comes_without_its_reason(row, reason):
    with pytest.warns(lw.LeastwiseWarning, match=reason):
        found = lw.ols("y ~ x + log(size) + g", DATA).predict({"x": 0, "size": 1, "g": "a"} | row)
    assert found["fit"][0] is None


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x | g"])
def test_an_unseen_level_can_be_the_average_one(formula):
    fit = lw.ols(formula, DATA)
    found = fit.predict({"x": 1, "g": "new"}, unseen="average")["fit"][0]
    assert found == pytest.approx(fit.predict(DATA.with_columns(x=1))["fit"].mean())


def test_predictions_come_in_the_kind_of_frame_that_was_fitted():
    assert isinstance(lw.ols("y ~ x", DATA.to_pandas()).predict({"x": 1}), pd.DataFrame)
    assert isinstance(lw.ols("y ~ x", DATA).predict({"x": 1}), pl.DataFrame)
