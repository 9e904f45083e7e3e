"""Accounts of a variable whose slope changes: squares, splines, thresholds and turning points."""

import math

import numpy as np
import pytest
from exact_fits import exactly
from pytest import approx

import leastwise as lw


def test_a_square_gets_one_account(data):
    found = lw.explain(exactly("u ~ x + x^2", data, 6 * data.x - 0.5 * data.x**2))
    assert list(found) == ["x"]
    effect = found["x"]
    assert effect.estimate == approx(6 - data.x.mean())
    assert effect.turning_points == approx((6,))
    assert len(effect.conditional) == 3
    assert [one.estimate for one in effect.conditional] == approx([6 - one.value for one in effect.conditional])
    assert "Averaged over the sample" in effect.sentence
    assert "a turning point inside the data: a peak at 6 (95% interval" in effect.sentence


@pytest.mark.parametrize("formula, signal", [("u ~ x + x^2", "40 * x - x**2"), ("u ~ I(z^-2)", "z**-2")])
def test_no_turning_point_outside_the_data_or_at_a_pole(data, formula, signal):
    effect = next(iter(lw.explain(exactly(formula, data, data.eval(signal))).values()))
    assert effect.turning_points == ()
    assert "turning" not in effect.sentence


def test_spline_finds_both_turns(data):
    effect = lw.explain(exactly("u ~ bs(x, df=6)", data, data.x**3 / 3 - 5 * data.x**2 + 21 * data.x))["x"]
    assert effect.turning_points == approx((3, 7))
    assert "a peak at 3 (95% interval 3 to 3) and a trough at 7" in effect.sentence


@pytest.mark.parametrize(
    "options", [{"vcov": "iid"}, {"vcov": "HC1", "level": 0.9}, {"vcov": "CR1", "cluster": "firm"}]
)
def test_a_turning_point_has_fiellers_interval(data, options):
    fit = lw.ols("log(y) ~ x + x^2 + d", data, **options)
    b, cov = np.array([fit.coef["x"], 2 * fit.coef["x^2"]]), fit.covariance[1:3, 1:3] * np.outer([1, 2], [1, 2])
    form = np.outer(b, b) - ((fit.ci_high["x"] - fit.coef["x"]) / fit.se["x"]) ** 2 * cov
    ends = sorted(np.roots([form[1, 1], 2 * form[0, 1], form[0, 0]]))
    assert lw.explain(fit)["x"].turning_intervals == (approx(ends),)


def test_a_doubtful_turn_says_so_and_a_kink_has_no_interval(data):
    effect = lw.explain(lw.ols("u ~ x + x^2", data.assign(u=data.e + 0.36 * data.x - 0.02 * data.x**2)))["x"]
    assert effect.turning_intervals[0][1] == math.inf
    assert "to beyond the data). So the data does not show that the true curve turns." in effect.sentence
    kink = lw.explain(lw.ols("y ~ abs(z)", data))["z"]
    assert kink.turning_points == (0,) and np.isnan(kink.turning_intervals).all()


def test_threshold_gives_the_jump_and_both_slopes(data):
    above = data.x > 5
    found = lw.explain(exactly("u ~ x * I(x > 5)", data, data.x + above * (4 + 2 * (data.x - 5))))
    assert found["x > 5"].estimate == approx(4)
    assert found["I(x > 5)"] is found["x > 5"]
    assert "Crossing x = 5 from below" in found["x > 5"].sentence
    assert [one.estimate for one in found["x"].conditional] == approx([1, 3])
    assert list(lw.explain(lw.ols("y ~ x + I((x - 5) * (x > 5))", data))) == ["x"]


def test_root_of_zero_is_read_at_the_mean(data):
    fit = lw.ols("sqrt(y) ~ sqrt(k)", data)
    found = lw.explain(fit)
    assert found["k"].estimate == approx(fit.coef["sqrt(k)"] / 2 / math.sqrt(data.k.mean()))
    assert found["k"].sentence.startswith("At the mean of k")
    assert "The changes are in sqrt(y), and not in the units of y itself." in found.notes
