"""Logit and probit with absorbed effects in short groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.discrete.conditional_models import ConditionalLogit

import leastwise as lw


def panel(name, units, periods, slope=1.0, seed=0):
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(units * periods), periods)
    effect = rng.normal(size=units)[unit] / 2
    x, z = rng.normal(size=(2, len(unit))) + effect
    error = rng.logistic(size=len(unit)) if name == "logit" else rng.normal(size=len(unit))
    return pd.DataFrame({"unit": unit, "year": year, "x": x, "z": z, "y": 1.0 * (slope * x + effect + error > 0)})


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("periods", [2, 4, 9])
def test_logit_is_the_conditional_one(periods):
    data = panel("logit", 200, periods).sample(frac=0.9, random_state=0)
    theirs = ConditionalLogit(data.y, data[["x", "z"]], groups=data.unit).fit(method="newton", disp=0)
    ours = lw.logit("y ~ x + z | unit", data, vcov="iid")
    assert_allclose(list(ours.coef.values()), theirs.params, rtol=1e-5)
    assert_allclose(list(ours.se.values()), theirs.bse, rtol=0.02)


@pytest.mark.parametrize("effects", ["unit", "unit + year"])
@pytest.mark.parametrize(("name", "slope"), [("logit", 1.0), ("probit", 0.5)])
def test_the_bias_at_four_periods_is_removed(name, slope, effects):
    data, fit = panel(name, 6000, 4, slope), getattr(lw, name)
    assert fit(f"y ~ x | {effects}", data, correction="none").coef["x"] > 1.3 * slope
    assert_allclose(fit(f"y ~ x | {effects}", data).coef["x"], slope, rtol=0.1)


def test_probit_in_pairs_is_refused_with_a_way_out():
    with pytest.raises(lw.LeastwiseError, match=r"2\.0 rows on average.*linear probability"):
        lw.probit("y ~ x | unit", panel("probit", 500, 2))


def test_average_slopes_count_the_groups_that_never_vary_in_their_own_part():
    data = panel("logit", 300, 5).assign(part="varied")
    data = pd.concat([data, data.assign(unit=data.unit + 300, part="half")], ignore_index=True)
    never = data[data.part == "half"].assign(unit=np.arange(1500) // 2 * 2 + np.arange(1500) % 4 // 3 + 1000, y=0.0)
    fit = lw.logit("y ~ x | unit", pd.concat([data, never], ignore_index=True))
    found = lw.slopes(fit, by="part").set_index("part").estimate
    assert_allclose(found["half"], found["varied"] / 2)
    assert_allclose(lw.slopes(fit).estimate, found["varied"] * 2 / 3)


@pytest.mark.parametrize("seed", range(3))
def test_probit_converges_though_some_groups_have_unlikely_outcomes(seed):
    from scipy.stats import norm

    data = panel("probit", 10_000, 4, 2.0, seed)
    fit = lw.probit("y ~ x | unit", data, correction="none")
    mean = fit.fitted().clip(1e-15, 1 - 1e-15)
    scores = (data.y - mean) * norm.pdf(norm.ppf(mean)) / (mean * (1 - mean))
    assert abs((scores * data.x).sum()) < 1e-5 * len(data) ** 0.5
    with pytest.raises(lw.LeastwiseError, match="linear probability"):
        lw.probit("y ~ x | unit", data)


@pytest.mark.parametrize(("periods", "slope"), [(6, 2.0), (8, 3.0)])
def test_a_correction_that_would_overshoot_is_refused(periods, slope):
    with pytest.raises(lw.LeastwiseError, match="linear probability"):
        lw.probit("y ~ x | unit", panel("probit", 4000, periods, slope))


def test_a_strong_regressor_in_long_groups_is_corrected():
    data = panel("probit", 600, 50, 0.0).assign(x=lambda own: 1.0 * (own.x > 0))
    data["y"] = 1.0 * (3 * data.x - 1.5 + np.random.default_rng(1).normal(size=len(data)) > 0)
    assert_allclose(lw.probit("y ~ x | unit", data).coef["x"], 3, rtol=0.03)
