"""Omitted-variable bias and sensitivity, against regressions that include the confounder."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import leastwise as lw


@pytest.fixture
def data(data):
    data = data.assign(x=data.x + 2 * data.z + data.k + data.firm / 10)
    return data.assign(y=0.3 * data.x + data.z - 0.5 * data.k + (data.g == "b") + data.firm / 20 + 2 * data.e)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}])
def test_each_part_is_coefficient_times_slope(data, options):
    short, long = (lw.ols(formula, data, **options) for formula in ("y ~ x + d", "y ~ z + x + d + k + g"))
    found = lw.omitted_variable_bias(short, long, "x")
    assert found.bias == approx(short.coef["x"] - long.coef["x"], rel=1e-12)
    assert list(found.parts) == ["z", "k", "g[T.b]", "g[T.c]"]
    slope = smf.wls("k ~ x + d", data, weights=data.w if options else 1.0).fit().params["x"]
    assert (found.parts["k"].slope, found.parts["k"].bias) == approx((slope, slope * long.coef["k"]))
    assert not found.refitted
    json.dumps(found.to_dict(), allow_nan=False)


@pytest.mark.parametrize("omitted, direction, size", [("z", "upward", "overstates"), ("k", "downward", "understates")])
def test_direction_in_words(data, omitted, direction, size):
    long = lw.ols("y ~ x + z + k", data)
    found = lw.omitted_variable_bias(long.refit(f"y ~ x + z + k - {omitted}"), long, "x")
    assert f"Leaving out {omitted} biases the coefficient of x {direction}" in found.sentence
    assert size in found.sentence


def test_short_model_is_refitted_on_the_long_rows(data):
    data.loc[:30, "z"] = np.nan
    found = lw.omitted_variable_bias(lw.ols("y ~ x", data), lw.ols("y ~ x + z", data), "x")
    assert found.short == approx(lw.ols("y ~ x", data.dropna()).coef["x"])
    assert found.refitted and "refitted on the long one's 209 rows" in " ".join(str(found).split())


@pytest.mark.parametrize(
    "short, long",
    [
        ("y ~ x | firm", "y ~ x + z | firm"),
        ("y ~ x + d", "y ~ x + d + z | firm"),
        ("y ~ x + g | h", "y ~ x + g | firm + h"),
        ("y ~ 0 + x", "y ~ x + z"),
        ("y ~ x + d + I(2 * d):I(z * 0 + 1)", "y ~ x + d + I(2 * d):I(z * 0 + 1) + k"),
    ],
)
def test_parts_add_up(data, short, long):
    short, long = lw.ols(short, data), lw.ols(long, data)
    found = lw.omitted_variable_bias(short, long, "x")
    assert (found.short, found.long) == approx((short.coef["x"], long.coef["x"]))
    assert sum(part.bias for part in found.parts.values()) == approx(short.coef["x"] - long.coef["x"])


@pytest.mark.parametrize(
    "short, long, term, message",
    [
        ("y ~ x + z", "y ~ x", "x", "lacks 'z'"),
        ("y ~ x", "p ~ x + z", "x", "outcomes differ"),
        ("y ~ x", "y ~ x + z", "z", "not in the short model"),
        ("y ~ x", "y ~ x", "x", "adds nothing"),
        ("y ~ x:g", "y ~ x + x:g", "x", "coded differently"),
        ("y ~ x", "y ~ x | z ~ k", "x", "only for least squares"),
    ],
)
def test_models_must_be_nested(data, short, long, term, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.omitted_variable_bias(lw.ols(short, data), lw.ols(long, data), term)


def partial_r2(data, outcome, added, given):
    without, added = (smf.ols(f"{outcome} ~ {right}", data).fit() for right in (given, f"{given} + {added}"))
    return 1 - added.ssr / without.ssr


def confounder(data, r2_treatment, r2_outcome):
    """A variable with these partial R², given k, that pushes the coefficient of x up."""
    parts = [smf.ols(formula, data).fit().resid for formula in ("x ~ k", "y ~ x + k", "p ~ y + x + k")]
    shares = [r2_treatment, (1 - r2_treatment) * r2_outcome, (1 - r2_treatment) * (1 - r2_outcome)]
    return sum(math.sqrt(share) * part / np.linalg.norm(part) for share, part in zip(shares, parts, strict=True))


def test_a_confounder_at_the_robustness_value_does_just_that(data):
    found = lw.sensitivity(lw.ols("y ~ x + k", data, vcov="iid"), "x")
    assert found.partial_r2 == approx(partial_r2(data, "y", "x", "k"))

    def controlled(*strength):
        return smf.ols("y ~ x + k + u", data.assign(u=confounder(data, *strength))).fit()

    assert controlled(found.robustness_value, found.robustness_value).params["x"] == approx(0, abs=1e-12)
    assert controlled(found.robustness_value_alpha, found.robustness_value_alpha).pvalues["x"] == approx(0.05)
    grid = found.adjusted_estimate(np.array([[0.1], [0.3]]), np.array([0.0, 0.2]))
    assert grid[:, 0] == approx(found.estimate)
    assert grid[1, 1] == approx(controlled(0.3, 0.2).params["x"])


def test_bound_is_attained_by_a_twin_of_the_benchmark():
    """Orthogonal columns: u is exactly as strong as the benchmark b, on both the treatment and the outcome."""
    rng = np.random.default_rng(3)
    b, u, own, noise = np.linalg.qr(np.c_[np.ones(200), rng.normal(size=(200, 4))])[0].T[1:]
    x = b + u + 2 * own
    data = pd.DataFrame({"b": b, "u": u, "x": x, "y": x + 0.5 * (b + u) + noise})
    bound = lw.sensitivity(lw.ols("y ~ x + b", data, vcov="iid"), "x", "b").bounds[0]
    assert bound.r2_treatment == approx(partial_r2(data, "x", "u", "b"))
    assert bound.r2_outcome == approx(partial_r2(data, "y", "u", "x + b"))
    assert (bound.estimate, bound.low) == approx((1, lw.ols("y ~ x + b + u", data, vcov="iid").ci_low["x"]))


def test_a_category_is_one_benchmark(data):
    found = lw.sensitivity(lw.ols("y ~ x + g + z", data), "x", ["g", "z"])
    r2 = partial_r2(data, "x", "g", "z")
    assert [bound.r2_treatment for bound in found.bounds[:3]] == approx([k * r2 / (1 - r2) for k in (1, 2, 3)])
    assert "as strong as g could not erase the estimate" in " ".join(str(found).split())
    json.dumps(found.to_dict(), allow_nan=False)


def test_impossible_bounds_are_left_out(data):
    found = lw.sensitivity(lw.ols("y ~ v + z", data.assign(v=3 * data.z + data.d)), "v", "z")
    assert found.bounds == () and "No further confounder" in found.notes[0]


def test_significance_follows_the_fits_own_interval(data):
    copied = data.loc[data.index.repeat(30)]
    naive, clustered = (lw.ols("y ~ x + p", copied, **options) for options in ({"vcov": "iid"}, {"cluster": "t"}))
    assert naive.p["p"] < 0.05 < clustered.p["p"]
    first, second = (lw.sensitivity(fit, "p") for fit in (naive, clustered))
    assert first.robustness_value == approx(second.robustness_value)
    assert first.robustness_value_alpha > second.robustness_value_alpha == 0


def test_absorbed_effects_are_controls(data):
    absorbed, explicit = (
        lw.sensitivity(lw.ols(formula, data, vcov="iid"), "x", "k")
        for formula in ("y ~ x + k | firm", "y ~ x + k + C(firm)")
    )
    assert absorbed.robustness_value_alpha == approx(explicit.robustness_value_alpha)
    assert absorbed.bounds[1].low == approx(explicit.bounds[1].low)


def test_bad_input(data):
    fit = lw.ols("y ~ x + z", data)
    for call, message in [
        (lambda: lw.sensitivity(fit, "xx"), "no term 'xx'"),
        (lambda: lw.sensitivity(fit, "x", "x"), "must be a control"),
        (lambda: lw.sensitivity(lw.ridge("y ~ x", data), "x"), "least squares"),
        (lambda: lw.sensitivity(fit, "x").adjusted_estimate(1, 0.5), "between 0 and 1"),
    ]:
        with pytest.raises(lw.LeastwiseError, match=message):
            call()
