"""One-sided and non-linear hypotheses."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import leastwise as lw


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(4)
    a, b, c, e = rng.normal(size=(4, 120))
    return lw.ols("y ~ a + b + c + b^2 + I(a > 0)", {"a": a, "b": b, "c": c, "y": a + 0.8 * b + e}, vcov="HC1")


@pytest.mark.parametrize(
    ("hypothesis", "null", "upper"),
    [("a > b", "a <= b", True), ("a < b", "a >= b", False), ("a >= b", "a >= b", False), ("a <= b", "a <= b", True)],
)
def test_one_sided(fit, hypothesis, null, upper):
    test, both = lw.wald(fit, hypothesis), lw.wald(fit, "a = b")
    t = both.estimate / both.se
    assert (test.statistic, test.p) == approx((t, stats.t.sf(t if upper else -t, fit.df_resid)))
    assert (test.null, test.distribution, test.estimate) == (null, "t", both.estimate)


def test_a_term_may_hold_the_sign(fit):
    assert lw.wald(fit, "I(a > 0) > 0").null == "I(a > 0) <= 0"
    assert lw.wald(fit, "b^2").estimate == fit.coef["b^2"]


@pytest.mark.parametrize(
    ("hypothesis", "function"),
    [
        ("a / b = 1", lambda a, b, square: a / b - 1),
        ("a * b = 1 - a", lambda a, b, square: a * b - 1 + a),
        ("-b^2 / (2 * b)", lambda a, b, square: -square / 2 / b),
        ("100 * (exp(a) - 1) = 50", lambda a, b, square: 100 * np.expm1(a) - 50),
        ("log(a / b) + sqrt(b) = -a^3", lambda a, b, square: np.log(a / b) + b**0.5 + a**3),
        ("(b)**-2 = 1", lambda a, b, square: b**-2 - 1),
    ],
)
def test_the_delta_method_against_numerical_derivatives(fit, hypothesis, function):
    places = [fit.terms.index(term) for term in ("a", "b", "b^2")]
    at = np.array(list(fit.coef.values()))[places]
    gradient = np.array([function(*(at + 1e-30j * step)).imag / 1e-30 for step in np.eye(3)])
    se, test = np.sqrt(gradient @ fit.covariance[np.ix_(places, places)] @ gradient), lw.wald(fit, hypothesis)
    assert (test.estimate, test.se) == approx((function(*at), se))
    assert test.p == approx(2 * stats.t.sf(abs(function(*at)) / se, fit.df_resid))
    assert "delta method" in test.name


def test_a_ratio_whose_divisor_may_be_zero_has_no_bounds(fit):
    test = lw.wald(fit, "a / c = 1")
    assert (test.low, test.high) == (-np.inf, np.inf) and "may be zero" in test.note
    assert lw.wald(fit, "a / b = 1", "c = 0").df[0] == 2
