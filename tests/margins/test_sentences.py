"""The sentence for each scale, kind of variable and estimator: its number, and its wording."""

import math

import numpy as np
import pytest
from exact_fits import exactly
from pytest import approx

import leastwise as lw


def test_level_level(data):
    fit = exactly("u ~ x + z", data, 2.5 * data.x - data.z)
    found = lw.explain(fit)
    assert (found["x"].estimate, found["x"].low, found["x"].high) == approx((2.5, fit.ci_low["x"], fit.ci_high["x"]))
    assert found["x"].sentence.startswith(
        "A one-unit rise in x is associated with 2.50 units higher u on average (95% interval +2.50 to +2.50), "
        "holding the other variables fixed."
    )
    assert "1.00 units lower u" in found["z"].sentence
    assert found["x"].per_sd == approx(2.5 * data.x.std())
    assert f"One standard deviation ({data.x.std():.2f})" in found["x"].sentence


def test_log_level_is_exact(data):
    fit = exactly("log(u) ~ d + x", data, 0.1 * data.d - 0.5 * data.x)
    found = lw.explain(fit)
    assert found["d"].estimate == approx(100 * math.expm1(0.1))
    assert found["d"].high == approx(100 * math.expm1(fit.ci_high["d"]))
    assert "Having d = 1 rather than 0 is associated with 10.5% higher u" in found["d"].sentence
    assert "39.3% lower u" in found["x"].sentence
    assert found["x"].scale == "percent"


def test_level_log(data):
    effect = lw.explain(exactly("u ~ log(p)", data, 1000 * np.log(data.p)))["p"]
    assert effect.estimate == approx(1000 * math.log(1.01))
    assert "A 1% rise in p is associated with 9.95 units higher u" in effect.sentence
    assert "without holding any other variables fixed" in effect.sentence


@pytest.mark.parametrize("left, base", [("log(u)", math.e), ("log10(u)", 10), ("log(u, base=3)", 3)])
@pytest.mark.parametrize("right", ["log(p)", "log2(p)", "log10(p)", "center(log(p))"])
def test_log_log_in_any_base(data, left, base, right):
    effect = lw.explain(exactly(f"{left} ~ {right}", data, 0.8 * np.log(data.p) / math.log(base)))["p"]
    assert (effect.estimate, effect.elasticity) == approx((100 * (1.01**0.8 - 1), 0.8))
    assert "A 1% rise in p is associated with 0.799% higher u" in effect.sentence
    assert "The elasticity is 0.800." in effect.sentence


def test_categories_name_their_reference(data):
    fit = lw.ols("y ~ C(g, ref='b') + x", data)
    effect = lw.explain(fit)["C(g)[T.c]"]
    assert effect.estimate == fit.coef["C(g)[T.c]"]
    assert effect.sentence.startswith("Having g = c rather than b (the reference) is associated with")


def test_ordered_categories_go_step_by_step(data):
    found = lw.explain(lw.ols("y ~ o", data))
    from_mid = lw.ols("y ~ C(o, ref='mid')", data)
    step = found["o[T.high]"]
    assert (step.estimate, step.low) == approx((from_mid.coef["C(o)[T.high]"], from_mid.ci_low["C(o)[T.high]"]))
    assert "o = high rather than mid is" in step.sentence
    assert "Against the lowest level, low," in step.sentence


def test_binary_outcome_is_in_points(data):
    fit = lw.ols("d ~ z + g", data)
    found = lw.explain(fit)
    assert found["z"].estimate == approx(100 * fit.coef["z"])
    assert "percentage points" in found["z"].sentence
    assert "probability that d = 1" in found["z"].sentence
    assert "probability that y > 2" in lw.explain(lw.ols("I(y > 2) ~ z", data))["z"].sentence
    assert "probability" not in lw.explain(lw.ols("v ~ z", data.assign(v=(data.w - 1) / 2)))["z"].sentence


def test_intercept_only_where_it_means_something(data):
    effect = lw.explain(lw.ols("log(y) ~ g", data))["Intercept"]
    assert effect.estimate == approx(np.exp(np.log(data.y[data.g == "a"]).mean()))
    assert effect.sentence.startswith("Where g = a, the estimated geometric mean of y is")
    centred = lw.explain(lw.ols("y ~ center(x)", data))["Intercept"]
    assert centred.estimate == approx(data.y.mean())
    assert f"x = {data.x.mean():.4g}" in centred.sentence
    assert lw.explain(lw.ols("y ~ 0 + g", data))["g[c]"].estimate == approx(data.y[data.g == "c"].mean())
    for formula in ("y ~ x", "y ~ g:h", "y ~ d + I(1 - d):I(z * 0 + 1)", "y ~ poly(z, 2)"):
        found = lw.explain(lw.ols(formula, data))
        assert "Intercept" not in found


def test_rescaled_variables_keep_their_scale(data):
    fit = lw.ols("scale(y) ~ scale(x) + I(p / 1000) + I(z / w)", data)
    found = lw.explain(fit)
    assert [found[name].estimate for name in ("x", "p", "z / w")] == approx(list(fit.coef.values())[1:])
    assert f"A rise of one standard deviation ({data.x.std():.2f}) in x" in found["x"].sentence
    assert "standard deviations" in found["x"].sentence
    assert "A rise of 1000 in p" in found["p"].sentence


@pytest.mark.parametrize("quantile, words", [(0.5, "median y"), (0.9, "90th percentile of y"), (0.21, "21st per")])
def test_quantiles_are_not_means(data, quantile, words):
    fit = lw.lad("y ~ z", data, quantile=quantile)
    found = lw.explain(fit)
    assert found["z"].estimate == fit.coef["z"]
    assert words in found["z"].sentence
    assert "average" not in found["z"].sentence + found["Intercept"].sentence


def test_ridge_has_no_intervals(data):
    fit = lw.ridge("y ~ x + z", data)
    found = lw.explain(fit, smallest=1)
    assert found["z"].estimate == fit.coef["z"]
    assert math.isnan(found["z"].low) and found["z"].importance is None
    assert "interval" not in found["z"].sentence
    assert "Ridge shrinks" in found.notes[0]


def test_instruments_lead_with_anderson_rubin_when_weak(data):
    weak = lw.ols("log(wage) ~ experience | education ~ metro", lw.example("wages"))
    effect = lw.explain(weak)["education"]
    assert [(effect.low, effect.high)] == [approx(100 * np.expm1(piece)) for piece in weak.anderson_rubin.intervals]
    assert effect.sentence.startswith("The instruments are weak, so rely on the 95% Anderson-Rubin interval")
    strong = lw.ols("y ~ d | v ~ z", data.assign(v=3 * data.z + data.e))
    effect = lw.explain(strong)["v"]
    assert effect.low == strong.ci_low["v"]
    assert effect.sentence.startswith("Using only the variation that comes from z, a one-unit rise in v is associated")


def test_absorbed_effects_compare_within_groups(data):
    fit = lw.ols("y ~ x + z | firm", data)
    effect = lw.explain(fit)["x"]
    assert "within the same firm, holding the other variables fixed" in effect.sentence
    assert effect.per_sd == approx(fit.coef["x"] * (data.x - data.groupby("firm").x.transform("mean")).std())


def test_what_cannot_be_estimated_gets_no_number(data):
    data = data.assign(twice=2 * data.x, sector=data.firm % 2, flat=3.0)
    found = lw.explain(lw.ols("y ~ x + twice + scale(flat)", data))
    assert math.isnan(found["twice"].estimate) and math.isnan(found["flat"].estimate)
    assert "cannot separate it from twice" in found["x"].sentence
    found = lw.explain(lw.ols("y ~ x:flat", data))
    assert list(found) == ["x", "flat"] and "the same in every row" in found["flat"].sentence
    found = lw.explain(lw.ols("y ~ x * sector | firm", data))
    assert math.isnan(found["sector"].estimate)
    assert "cannot separate" not in found["x"].sentence and math.isfinite(found["x"].estimate)
    found = lw.explain(lw.ols("y ~ g * h", data[(data.g != "c") | (data.h != "v")]))
    assert math.isnan(found["g[T.c]"].estimate) and math.isfinite(found["g[T.b]"].estimate)
    assert [math.isnan(one.estimate) for one in found["g[T.c]"].conditional] == [False, True]
