"""Event studies, by `did` or written out, and what `check`, `explain`, plots and the report make of them."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import leastwise as lw


def states(dates=(2003, 2008, 2013), growth=1.0, drift=0.0, count=60, seed=0):
    data = pd.DataFrame(
        [(state, year) for state in range(count) for year in range(2000, 2020)], columns=["state", "year"]
    )
    first = np.array(dates)[data.state % len(dates)]
    data["treated"], data["after"] = 1 * (first < 2100), 1 * (data.year >= first)
    data["since"] = np.where(data.treated, data.year - first, -1)
    trend = drift * data.treated * (data.year - 2000)
    data["y"] = data.after * (1 + growth * data.since) + trend + np.random.default_rng(seed).normal(size=len(data))
    return data


ONE_DATE = {"dates": (2010, 9999), "growth": 0.2}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ treated:after | state + year", {"time": "year"}),
        ("y ~ after | year + state", {}),
        ("y ~ after + C(state) + C(year)", {"cluster": "state"}),
        ("y ~ after | state + period", {"cluster": ["state", "period"]}),
    ],
)
def test_staggered_adoption_is_a_problem_however_the_effects_are_written(formula, options):
    data = states().assign(period=lambda frame: frame.year - 2000)
    fit = lw.ols(formula, data, **options)
    finding = lw.check(fit)["treatment_timing"]
    assert finding.verdict == "problem"
    assert finding.change.before.estimate < 0
    used = data[(data.year < 2013) & (data.after == 1)]
    assert finding.change.after.estimate == pytest.approx((1 + used.since).mean(), abs=0.3)
    assert not lw.check(finding.remedy.apply()).problems


def test_the_share_of_negative_weights_is_that_of_the_treatments_residuals():
    data = states()
    left = lw.ols("after ~ 1 | state + year", data).residuals()[data.after == 1]
    summary = lw.check(lw.ols("y ~ after | state + year", data))["treatment_timing"].summary
    assert f"({(left < -1e-9).sum()} of {len(left)}) get negative weights" in summary
    assert f"sum to {left[left < 0].sum() / left.sum():.2f}" in summary


def test_a_constant_effect_raises_few_alarms():
    fits = (lw.ols("y ~ after | state + year", states((2005, 2012, 9999), 0.0, seed=seed)) for seed in range(40))
    assert sum(lw.check(fit)["treatment_timing"].verdict == "problem" for fit in fits) <= 3


def test_the_finding_is_there_only_for_a_treatment():
    data = states().assign(x=np.sin(np.arange(1200)), flag=np.arange(1200) % 3 == 0)
    for formula, focus in (
        ("y ~ x + flag | state + year", None),
        ("y ~ after | state", None),
        ("y ~ x + after | state + year", "x"),
    ):
        assert "treatment_timing" not in lw.check(lw.ols(formula, data), focus=focus)


def test_what_did_cannot_judge_is_not_passed():
    data = states()
    undone = data.assign(after=data.after * ~((data.state == 0) & (data.year == 2019)))
    finding = lw.check(lw.ols("y ~ after | state + year", undone))["treatment_timing"]
    assert (finding.verdict, "switches off" in finding.summary) == ("not testable", True)
    finding = lw.check(lw.poisson("exp(y / 9) ~ after | state + year", data))["treatment_timing"]
    assert (finding.verdict, "staggered" in finding.summary) == ("not testable", True)


@pytest.mark.parametrize(
    ("estimator", "formula"),
    [
        (lw.did, "y ~ after | state + year"),
        (lw.ols, "y ~ treated:after | state + year"),
        (lw.ols, "y ~ treated * I(year >= 2010)"),
        (lw.ols, "y ~ treated:C(year, ref=2009) | state + year"),
        (lw.ols, "y ~ C(since, ref=-1) | state + year"),
    ],
)
def test_trends_before_treatment_are_found_and_mended(estimator, formula):
    def finding(drift):
        data = states(**ONE_DATE, drift=drift)
        return lw.check(estimator(formula, data, time="year", panel="state"))["treatment_timing"]

    assert (finding(0.0).verdict, finding(0.3).verdict) == ("no evidence", "problem")
    assert next(iter(finding(0.3).remedy.apply().coef.values())) == pytest.approx(1.9, abs=0.6)


def test_a_written_event_study_of_staggered_cohorts_is_compared_with_did():
    data = states((2003, 2008, 2013, 9999), 0.0)
    data["y"] += data.after * (data.state % 4 == 0) * data.since
    finding = lw.check(lw.ols("y ~ C(since, ref=-1) | state + year", data))["treatment_timing"]
    assert "staggered over 3 dates" in finding.summary
    assert finding.tests[-1].p > 0.05 or finding.tests[0].family != "Pre-trend"


def test_written_event_studies_agree_with_the_cohort_method_at_one_date():
    data = states(**ONE_DATE, count=200)
    own = lw.did("y ~ after | state + year", data, time="year", method="cohort")
    for formula in ("y ~ treated:C(year, ref=2009) | state + year", "y ~ C(since, ref=-1) | state + year"):
        fit = lw.ols(formula, data)
        path = fit.event_study()
        assert list(path.columns) == ["period", *fit.tidy().columns]
        assert list(path.period) == list(range(-10, 10))
        np.testing.assert_allclose(
            path[["estimate", "std_error"]], own.event_study()[["estimate", "std_error"]], atol=1e-9
        )
        assert fit.pretrend.p == pytest.approx(lw.wald(fit, *path.term[:9]).p)
        assert fit.pretrend.p == pytest.approx(own.pretrend.p, rel=0.01)
        assert next(iter(lw.explain(fit).values())).estimate == pytest.approx(own.coef["after"])


def test_a_chosen_reference_is_not_reported_as_dropped():
    fit = lw.ols("y ~ treated:C(year, ref=2009) | state + year", states(**ONE_DATE))
    assert (fit.dropped_terms, fit.notes) == ((), ("treated:C(year)[2009] is the reference.",))
    assert not re.search("ropped|collinear", f"{fit}{lw.explain(fit)}{lw.table(fit)}{lw.check(fit)}")
    assert lw.ols("y ~ after", states()).pretrend is None


def test_simultaneous_intervals_cover_all_periods_at_once():
    fit = lw.did("y ~ after | state + year", states(**ONE_DATE), time="year", vcov="CR1")
    path = fit.event_study(simultaneous=True).dropna()
    reach = stats.t.ppf(1 - (1 - 0.95 ** (1 / 19)) / 2, 59)
    np.testing.assert_allclose(path.conf_high - path.estimate, reach * path.std_error)


@pytest.mark.parametrize("method", ["imputation", "cohort"])
def test_the_drift_that_explain_names_does_erase_the_estimate(method):
    data = states(**ONE_DATE)
    fit = lw.did("y ~ after | state + year", data, time="year", method=method)
    sentence = lw.explain(fit)["after"].sentence
    drift = float(re.search(r"A drift of (\S+) a period", sentence)[1])
    without = data.assign(y=data.y - drift * data.treated * data.year)
    assert lw.did(fit.formula, without, time="year", method=method).coef["after"] == pytest.approx(0, abs=0.01)
    assert "at adoption" in sentence


def test_the_plot_runs_left_to_right_and_shows_the_reference():
    data = states(**ONE_DATE)
    written = lw.ols("y ~ treated:C(year, ref=2009) | state + year", data)
    own = lw.did("y ~ after | state + year", data, time="year")
    (ax,) = lw.plot({"Written": written, "Imputed": own}, "event_study").axes
    lines = {name: [line for line in ax.lines if line.get_gid() == name] for name in ("fit", "reference")}
    np.testing.assert_allclose(lines["fit"][1].get_ydata(), own.event_study().dropna().estimate)
    assert [round(line.get_xdata()[0]) for line in lines["reference"]] == [-1, -1]
    assert [one.get_gid() for one in ax.collections] == ["simultaneous", "band"] * 2
    years = [int(label.get_text()) for label in lw.plot(written, "event_study").axes[0].get_xticklabels()]
    assert years == sorted(years)
    assert set(years) <= set(range(2000, 2020))


def test_numbered_levels_keep_their_order_whatever_the_reference():
    fit = lw.ols("y ~ C(year, ref=2004)", states().query("year < 2008"))
    (ax,) = lw.plot(fit, "predictions").axes
    assert [label.get_text() for label in ax.get_xticklabels()] == list(map(str, range(2000, 2008)))
    (line,) = (line for line in ax.lines if line.get_gid() == "fit")
    heights = line.get_ydata()[np.argsort(line.get_xdata())]
    np.testing.assert_allclose(heights, fit.predict({"year": list(range(2000, 2008))})["fit"])


def test_the_report_concludes_with_the_average_effect(tmp_path):
    data = states((2005, 2012, 9999))
    for fit in (
        lw.ols("y ~ C(since, ref=-1) | state + year", data),
        lw.did("y ~ after | state + year", data, time="year"),
    ):
        lw.report(fit, tmp_path / "report.html")
        text = " ".join(
            re.sub(r"<style.*?</style>|<[^>]+>", " ", (tmp_path / "report.html").read_text(), flags=re.S).split()
        )
        assert "Conclusion If the treated units would otherwise have moved in parallel" in text
