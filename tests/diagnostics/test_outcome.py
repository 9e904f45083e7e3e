"""Verdicts on the outcome of a linear fit, and on logit, probit and Poisson fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import leastwise as lw


def flows(n=4000, seed=0):
    """The mean has a slope of -0.8 in logs, and a third of the amounts are zero."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    return pd.DataFrame({"x": x, "z": z, "y": 1000.0 * rng.poisson(np.exp(0.2 - 0.8 * x) * rng.gamma(4, 0.25, n))})


def events(n=2000, seed=0, curve=0.0, slope=1.0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    return pd.DataFrame({"x": x, "z": z, "y": 1.0 * (rng.random(n) < expit(slope * x + curve * x * x + z / 3))})


@pytest.mark.parametrize("outcome", ["log(y)", "log1p(y)", "log(y + 1)", "asinh(y)", "log10(y)"])
def test_zeros_under_a_log_are_set_beside_poisson(outcome):
    finding = lw.check(lw.ols(f"{outcome} ~ x + z", flows(), focus="x"))["outcome"]
    assert finding.verdict == "problem"
    assert_allclose(finding.remedy.apply().coef["x"], -0.8, atol=0.05)
    assert_allclose(finding.change.after.estimate, -0.8 / np.log(10 if "10" in outcome else np.e), rtol=0.06)


def test_a_log_that_loses_no_zero_has_no_finding():
    assert "outcome" not in lw.check(lw.ols("log(y) ~ x", flows().query("y > 0")))


@pytest.mark.parametrize("outcome", ["log1p(y)", "log(y + 1)", "asinh(y)"])
def test_no_percentage_depends_on_the_units(outcome):
    effect = lw.explain(lw.ols(f"{outcome} ~ x", flows()))["x"]
    assert "percent" not in effect.scale


def test_fitted_probabilities_out_of_range_leave_a_sound_average_slope():
    finding = lw.check(lw.ols("y ~ x + z", events(slope=2), focus="x"))["outcome"]
    assert finding.verdict == "minor"
    assert finding.remedy.apply().method == "logit"


def test_overdispersion_is_a_problem_only_for_textbook_errors():
    data = flows().assign(y=lambda own: own.y / 1000)
    assert lw.check(lw.poisson("y ~ x", data))["homoskedasticity"].verdict == "handled"
    assert lw.check(lw.poisson("y ~ x", data, vcov="iid"))["homoskedasticity"].verdict == "problem"


def test_a_missing_square_shows_in_form_and_calibration():
    check = lw.check(lw.logit("y ~ x + z", events(curve=0.6)))
    assert {"linearity", "calibration"} <= set(check.problems)
    assert not lw.check(check["linearity"].remedy.apply()).problems
    assert not check["normality"].applies


def test_sound_models_rarely_raise_an_alarm():
    assert sum(bool(lw.check(lw.logit("y ~ x + z", events(300, seed))).problems) for seed in range(60)) <= 5


def test_a_table_of_slopes_has_the_numbers_of_slopes():
    data = events().assign(g=lambda own: np.where(own.z > 0, "high", "low"))
    fits = [lw.ols("y ~ x + x^2 + g", data), lw.logit("y ~ x + g", data)]
    text = lw.table(fits, slopes=True, digits=5).to_text()
    for slopes in map(lw.slopes, fits):
        assert all(f"{value:.5f}" in text.replace("−", "-") for value in (*slopes.estimate, *slopes.std_error))
    assert "Average marginal effects." in text
    assert text.count("g: low") == 1


def test_the_bins_of_a_calibration_plot_are_group_means():
    data = events().assign(g=lambda own: np.digitize(own.x, [-0.5, 0.5]))
    fit = lw.logit("y ~ g", data)
    (bins,) = (line for line in lw.plot(fit, "calibration").axes[0].lines if line.get_gid() == "bins")
    assert_allclose(bins.get_xydata(), data.assign(p=fit.fitted()).groupby("g")[["p", "y"]].mean())


def test_a_focus_does_not_keep_a_graph_from_being_tested():
    fit, dag = lw.ols("y ~ x + z + w", events().assign(w=np.arange(2000) % 7)), "x -> y; z -> y; w -> y"
    tests = [lw.check(one, dag, "x")["exogeneity"].tests for one in (fit, fit.refit(focus="x"))]
    assert [test.p for test in tests[0]] == [test.p for test in tests[1]]


def test_a_long_tail_of_counts_is_no_outlier_but_a_mistyped_count_is():
    def counts(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=1000)
        return pd.DataFrame({"x": x, "y": rng.poisson(np.exp(1 + x) * rng.exponential(size=1000))})

    assert sum("influence" in lw.check(lw.poisson("y ~ x", counts(seed))).problems for seed in range(40)) <= 1
    mistyped = counts(0)
    mistyped.loc[mistyped.x.idxmin(), "y"] = 999
    assert "influence" in lw.check(lw.poisson("y ~ x", mistyped)).problems
