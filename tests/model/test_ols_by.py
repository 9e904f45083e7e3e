import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf

import leastwise as lw

VALUES = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(4)
    group = rng.permutation(np.repeat(np.arange(30), rng.integers(12, 60, 30)))
    n = len(group)
    frame = pd.DataFrame({"g": [f"g{i:02}" for i in group], "x": rng.lognormal(size=n), "z": 1e6 + rng.normal(size=n)})
    frame["y"] = frame.x * group + rng.normal(size=n)
    frame["w"] = rng.uniform(0.2, 3, n) * (rng.random(n) > 0.03)
    frame["f"] = rng.integers(1, 4, n)
    frame["k"] = rng.choice(list("abc"), n, p=[0.1, 0.1, 0.8])
    frame["c"] = rng.integers(0, 6, n)
    frame.loc[rng.random(n) < 0.03, "x"] = np.nan
    return frame


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + x", "y ~ 1", "y ~ log(x) + k", "y ~ scale(x)", "y ~ x | c"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"vcov": "iid", "level": 0.9},
        {"vcov": "HC1", "weights": "w"},
        {"vcov": "HC3", "freq": "f"},
        {"freq": "f", "weights": "w"},
        {"cluster": "c"},
    ],
)
def test_equals_separate_fits(data, formula, options):
    result = lw.ols_by(formula, data, by="g", **options).dropna(subset="estimate")
    for name, rows in data.groupby("g"):
        alone, own = lw.ols(formula, rows, **options).tidy(), result[result.g == name]
        assert list(own.term) == list(alone.term)
        np.testing.assert_allclose(own[VALUES], alone[VALUES], rtol=1e-7)


def test_agrees_with_statsmodels(data):
    result = lw.ols_by("y ~ x", data, by="g", vcov="iid")
    for name, rows in data.groupby("g"):
        peer = smf.ols("y ~ x", rows).fit()
        np.testing.assert_allclose(result[result.g == name][VALUES[:2]], np.c_[peer.params, peer.bse], rtol=1e-10)


def test_a_group_that_cannot_be_fitted_gets_the_reason():
    frame = pl.DataFrame(
        {
            "g": ["good"] * 4 + ["tiny", "flat", "flat", "flat", "empty", None],
            "x": [1, 2, 3, 5, 1, 2, 2, 2, None, 1],
            "y": [1.0, 3, 2, 6, 1, 1, 2, 3, 4, 5],
        }
    )
    with pytest.warns(lw.LeastwiseWarning, match="1 row"):
        result = lw.ols_by("y ~ x", frame, by="g", vcov="iid").filter(term="x")
    assert result.columns[:8] == ["g", "term", *VALUES]
    assert result["g"].to_list() == ["empty", "flat", "good", "tiny"]
    assert result["estimate"].to_list() == [None, None, pytest.approx(8 / 7), None]
    empty, flat, good, tiny = result["note"]
    assert "missing x" in empty and "no variation" in flat and good is None and "fewer rows" in tiny


def test_keys_keep_their_types_and_row_order_does_not_matter(data):
    frame = data.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(data.c % 2, "D"))
    result = lw.ols_by("y ~ x", frame, by=["day", "c"])
    assert result.day.iloc[0] == pd.Timestamp("2020-01-01") and list(result.c[::2]) == [0, 2, 4, 1, 3, 5]
    other = lw.ols_by("y ~ x", pl.from_pandas(frame.iloc[::-1]), by=["day", "c"])
    np.testing.assert_allclose(other[VALUES], result[VALUES], rtol=1e-9)


def test_a_mistake_in_the_call_is_raised(data):
    with pytest.raises(lw.LeastwiseError, match="needs cluster"):
        lw.ols_by("y ~ x", data, by="g", vcov="CR1")
    with pytest.raises(lw.LeastwiseError, match="no column 'gg'"):
        lw.ols_by("y ~ x", data, by="gg")
