import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import leastwise as lw


@pytest.fixture
def gappy(data):
    data = data[["x", "z", "p", "g", "h"]].assign(x=data.x + 1e7, flat=0.1, empty=np.nan)
    return data.mask(np.random.default_rng(0).random(data.shape) < 0.1)


@pytest.mark.parametrize("rows", [3, 50, 1000])
def test_matches_pandas_whatever_the_blocks(gappy, block_rows, rows):
    block_rows(rows)
    found, numeric = lw.describe(gappy), gappy.select_dtypes("number")
    summary = found.summary.set_index("variable")
    for ours, theirs in {"count": "count", "mean": "mean", "std_error": "sem", "sd": "std", "max": "max"}.items():
        np.testing.assert_allclose(summary[ours], numeric.agg(theirs), rtol=1e-8, atol=1e-15)
    assert summary.missing.tolist() == numeric.isna().sum().tolist()
    np.testing.assert_allclose(found.covariance.iloc[:, 1:], numeric.cov(), atol=1e-8)
    np.testing.assert_allclose(found.correlation.iloc[:3, 1:4], numeric.corr().iloc[:3, :3], atol=1e-8)
    assert found.correlation.flat.isna().all()
    levels = found.levels.query("variable == 'g'").set_index("level")
    assert levels.share.to_dict() == approx(gappy.g.value_counts(normalize=True).to_dict())
    json.dumps(found.to_dict(), allow_nan=False)


def test_differences_are_welch_tests(gappy, block_rows):
    block_rows(11)
    found = lw.describe(gappy, ["z", "p"], by="g")
    row = found.differences.set_index(["variable", "group"]).loc["p", "c"]
    test = stats.ttest_ind(*(gappy.p[gappy.g == name].dropna() for name in "ca"), equal_var=False)
    assert (row.df, row.p_value, row.conf_low, row.conf_high) == approx(
        (test.df, test.pvalue, *test.confidence_interval())
    )
    assert row.reference == "a"
    assert found.groups.query("variable == 'z'")["mean"].tolist() == approx(gappy.groupby("g").z.mean().tolist())
    assert "Differences from g = a" in str(found)


def test_dates_names_and_odd_columns():
    n = 1500
    data = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=n), "name": [f"<n{i}>" for i in range(n)]})
    found = lw.describe(pl.from_pandas(data.assign(variable=np.arange(n) % 2 == 0, one=1)), by="one")
    assert found.dates.row(0) == ("day", n, 0, "2020-01-01", "2024-02-08")
    assert found.categories.row(0) == ("name", n, 0, None)
    assert found.summary["mean"].to_list() == [0.5]
    assert found.correlation["variable"].to_list() == approx([1])
    assert found.differences is None and found.levels is None
    assert "many" in str(found)
    assert "<n0>" not in lw.describe(data.head(2), "name", by="name")._repr_html_()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"columns": ["xx"]}, "no column 'xx'"),
        ({"columns": []}, "no columns"),
        ({"by": ["g", "h"]}, "one column"),
        ({"by": "empty"}, "0 different values"),
    ],
)
def test_bad_input(gappy, arguments, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.describe(gappy, **arguments)


def test_no_rows(gappy):
    with pytest.raises(lw.LeastwiseError, match="no rows"):
        lw.describe(gappy.head(0))
