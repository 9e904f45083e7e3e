"""The manual's example of a new estimator needs no change to the library, and gets nothing that it did not claim."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import leastwise as lw
from leastwise.model.fit import run
from leastwise.model.specification import Specification


@pytest.fixture(scope="module")
def poisson():
    page, names = (Path(__file__).parents[2] / "docs/architecture.md").read_text("utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    return lambda formula, data, **options: run(Specification.of(names["Poisson"], formula, data, options))


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(4)
    firm, year, x = rng.integers(0, 40, 6000), rng.integers(0, 6, 6000), rng.normal(size=6000)
    frame = pd.DataFrame({"firm": firm, "year": year, "x": x, "y": rng.poisson(np.exp(0.4 * x + firm / 40 - year / 9))})
    frame.loc[0, ["firm", "y"]] = 99, 3
    return frame


@pytest.mark.filterwarnings("ignore:firm has levels")  # the singleton has no prediction
@pytest.mark.parametrize("rows", [700, 65_536])
@pytest.mark.parametrize("formula", ["y ~ x | firm + year", "y ~ x + C(firm) + C(year)"])
def test_it_equals_the_glm_with_indicators(poisson, counts, block_rows, rows, formula):
    block_rows(rows)
    data = counts if "|" in formula else counts[1:]
    fit = poisson(formula, data, vcov="HC0")
    peer = smf.poisson("y ~ x + C(firm) + C(year)", counts[1:]).fit(disp=0, cov_type="HC0", tol=1e-12)
    assert (fit.coef["x"], fit.se["x"]) == pytest.approx((peer.params["x"], peer.bse["x"]), rel=1e-8)
    for values in (fit.fitted(), fit.predict()["fit"], data.y - fit.residuals()):
        np.testing.assert_allclose(values.loc[1:], peer.predict(), rtol=1e-7)


def test_least_squares_theory_is_not_applied_to_it(poisson, counts):
    fit = poisson("y ~ x | firm", counts)
    assert fit.vcov == "CR1"
    assert np.isnan([fit.r2, fit.r2_within, fit.aic]).all()
    assert {finding.verdict for finding in lw.check(fit).values()} == {"not testable"}
    refused = [lw.explain, lw.slopes, lw.plot, lw.Fit.anova, lambda fit: lw.sensitivity(fit, "x")]
    for call in (*refused, lambda fit: fit.with_vcov("CR2")):
        with pytest.raises(lw.LeastwiseError, match=r"linear models|least.squares"):
            call(fit)
