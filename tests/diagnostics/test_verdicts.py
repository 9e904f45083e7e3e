"""Data with a known fault gets the right verdict, and a remedy that runs and cures it."""

import numpy as np
import pytest
from scipy import signal

import leastwise as lw

N = 500


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.fixture
def base(rng):
    x, z, e = rng.normal(size=(3, N))
    return {"x": x, "z": z, "e": e, "s": np.exp(x), "t": np.arange(N), "y": x + z + e}


def ar1(rng, rho, n=N):
    return signal.lfilter([1], [1, -rho], rng.normal(size=n))


def verdict(fit, assumption):
    return lw.check(fit)[assumption].verdict


def cured(finding, data):
    """The printed call gives the same fit as `apply`, and that fit no longer has the problem."""
    assert finding.verdict == "problem"
    better = finding.remedy.apply()
    assert eval(finding.remedy.call, {"lw": lw, "data": data}).to_dict() == better.to_dict()
    assert verdict(better, finding.assumption) != "problem"
    return better


def test_a_sound_model(base):
    check = lw.check(lw.ols("y ~ x + z", base, time="t"))
    assert {name: finding.verdict for name, finding in check.items() if finding.verdict != "no evidence"} == {
        "exogeneity": "not testable"
    }
    assert check.conclusion == "The tests found no problem that changes the answer. Not tested: exogeneity."
    assert check.problems == check.notes == ()


@pytest.mark.parametrize(
    ("formula", "truth", "expected"),
    [
        ("y ~ x + z", lambda x, z, s, e: x + 0.4 * x**2 + z + e, "y ~ x + x^2 + z"),
        ("y ~ x + z", lambda x, z, s, e: x + z + x * z + e, "y ~ x + z + x:z"),
        ("y ~ x + z", lambda x, z, s, e: np.exp(x / 2 + z / 2 + e / 4), "log(y) ~ x + z"),
        ("y ~ s + z", lambda x, z, s, e: 2 * np.log(s) + z + e, "y ~ log(s) + z"),
        ("y ~ s + z", lambda x, z, s, e: s + 0.4 * s**2 + z + e, "y ~ s + s^2 + z"),
        ("y ~ x + z", lambda x, z, s, e: x**2 + z**3 + e, "y ~ x + x^2 + bs(z, df=5)"),
        ("y ~ x + z", lambda x, z, s, e: x**2 + z, "y ~ x + x^2 + z"),
    ],
)
def test_the_missing_term_is_found(base, formula, truth, expected):
    data = base | {"y": truth(base["x"], base["z"], base["s"], base["e"])}
    check = lw.check(lw.ols(formula, data))
    assert cured(check["linearity"], data).formula == expected
    assert check["normality"].provisional
    assert not check["linearity"].provisional


def test_unequal_variance(base):
    data = base | {"y": base["x"] + base["e"] * np.exp(base["x"] / 2)}
    finding = lw.check(fit := lw.ols("y ~ x + z", data, vcov="iid"))["homoskedasticity"]
    better = cured(finding, data)
    assert (finding.change.before.se, finding.change.after.se) == (fit.se["x"], better.se["x"])
    assert verdict(better, "homoskedasticity") == "handled"
    assert verdict(lw.gls("y ~ x + z", data, errors="hetero", vcov="iid"), "homoskedasticity") == "handled"


def test_trivial_faults_are_minor_in_a_large_sample(rng):
    n = 100_000
    x = ar1(rng, 0.6, n) * 0.8
    data = {"x": x, "t": np.arange(n), "y": x + 0.03 * x**2 + ar1(rng, 0.03, n) * np.exp(x / 30)}
    check = lw.check(lw.ols("y ~ x", data, time="t", vcov="iid"))
    assert [check[name].verdict for name in ("linearity", "homoskedasticity", "autocorrelation")] == ["minor"] * 3


def test_serial_correlation(rng):
    x = ar1(rng, 0.8, 5000)
    data = {"x": x, "t": np.arange(5000), "y": x + ar1(rng, 0.6, 5000)}
    assert verdict(lw.ols("y ~ x", data, vcov="iid"), "autocorrelation") == "not testable"
    better = cured(lw.check(lw.ols("y ~ x", data, time="t", vcov="iid"))["autocorrelation"], data)
    assert (better.vcov, verdict(better, "autocorrelation")) == ("NW-PW", "handled")
    assert verdict(lw.ols("y ~ x", data, time="t", lags=1), "autocorrelation") == "problem"
    assert verdict(lw.gls("y ~ x", data, time="t", errors="ar1"), "autocorrelation") == "handled"


def test_random_walks_are_beyond_newey_west(rng, base):
    data = base | {"x": ar1(rng, 1.0), "y": ar1(rng, 1.0)}
    assert cured(lw.check(lw.ols("y ~ x", data, time="t"))["autocorrelation"], data).formula == "diff(y) ~ diff(x)"


def test_serial_correlation_biases_a_lagged_outcome(base):
    data = base | {"y": signal.lfilter([1], [1, -1.1, 0.5], base["e"])}
    finding = lw.check(lw.ols("y ~ lag(y)", data, time="t"))["autocorrelation"]
    assert cured(finding, data).formula == "y ~ lag(y) + lag(y, 2)"


def test_serial_correlation_in_a_panel(rng):
    x = ar1(rng, 0.9, 2000)
    data = {"x": x, "y": x + ar1(rng, 0.8, 2000), "unit": np.arange(2000) // 20, "t": np.arange(2000) % 20}
    better = cured(lw.check(lw.ols("y ~ x | unit", data, time="t", vcov="iid"))["autocorrelation"], data)
    assert verdict(better, "autocorrelation") == "handled"


def test_collinearity(base):
    data = base | {"twin": base["x"] + base["s"][::-1] / 200, "year": 2000 + base["x"], "g": base["t"] % 3}
    for formula in ("y ~ year + year^2 + z", "y ~ year * z", "y ~ 0 + C(g) + year + z"):
        assert verdict(lw.ols(formula, data), "multicollinearity") == "no evidence"
    finding = lw.check(lw.ols("y ~ x + twin + z", data))["multicollinearity"]
    assert "Keep any that is a confounder" in finding.summary
    assert cured(finding, data).method == "ridge"
    assert verdict(lw.ols("e ~ x + twin", data), "multicollinearity") == "minor"


def test_non_normality_needs_a_remedy_only_in_a_small_sample(base):
    data = base | {"y": np.exp(1.5 * base["e"])}
    finding = lw.check(lw.ols("y ~ z", data))["normality"]
    assert finding.verdict == "handled"
    assert "nor do those for new outcomes" in finding.summary
    assert "prediction interval" in lw.check(lw.ols("y ~ z", data, vcov="iid"))["normality"].summary
    few = {name: values[:25] for name, values in data.items()}
    assert cured(lw.check(lw.ols("y ~ z", few))["normality"], few).formula == "log(y) ~ z"
    assert cured(lw.check(lw.ols("y ~ 1", few))["normality"], few).formula == "log(y) ~ 1"


def test_an_influential_row_is_named_by_its_place_in_the_input(base):
    base["x"][[2, 40]] = np.nan, 60.0
    finding = lw.check(lw.ols("y ~ x + z", base, exclude=[5]))["influence"]
    assert "row 40 " in finding.summary
    assert "becomes significant" in finding.summary
    assert cured(finding, base).specification.options["exclude"] == [5, 40]


def test_the_bound_on_any_rows_pull_is_the_true_one(rng):
    for _ in range(40):
        data = {f"x{j}": rng.normal(size=400) for j in range(25)}
        fit = lw.ols("x0 ~ .", data | {"few": np.arange(400) < 12}, vcov="iid")
        largest = np.abs(lw.diagnostics.influence(fit).to_numpy()[:, 4:]).max()
        summary = lw.check(fit)["influence"].summary
        assert "Without row" in summary or f"more than {np.ceil(100 * largest) / 100:.2f} " in summary


def test_anscombes_quartet():
    x = [10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5]
    quartet = [
        (x, [8.04, 6.95, 7.58, 8.81, 8.33, 9.96, 7.24, 4.26, 10.84, 4.82, 5.68], None),
        (x, [9.14, 8.14, 8.74, 8.77, 9.26, 8.10, 6.13, 3.10, 9.13, 7.26, 4.74], "linearity"),
        (x, [7.46, 6.77, 12.74, 7.11, 7.81, 8.84, 6.08, 5.39, 8.15, 6.42, 5.73], "influence"),
        ([8] * 7 + [19] + [8] * 3, [6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 12.5, 5.56, 7.91, 6.89], "influence"),
    ]
    for x, y, fault in quartet:
        problems = lw.check(lw.ols("y ~ x", {"x": x, "y": y})).problems
        assert fault in problems if fault else not problems


def test_instruments(rng, base):
    u, v, noise, shock = rng.normal(size=(4, N))
    d = u + v + shock
    data = base | {"u": u, "v": v, "noise": noise, "d": d}
    for outcome, instruments, expected, phrase in [
        (d + base["e"], "u + v", "no evidence", "Chance could explain"),
        (d + shock + base["e"], "u + v", "handled", "least squares is biased"),
        (d + shock + base["e"], "noise", "not testable", "known to be strong"),
        (d + v + base["e"], "u + v", "problem", "disagree"),
    ]:
        finding = lw.check(lw.ols(f"y ~ 1 | d ~ {instruments}", data | {"y": outcome}, vcov="iid"))["exogeneity"]
        assert (finding.verdict, phrase in finding.summary) == (expected, True)


def test_a_weak_instrument_decides_and_is_not_collinearity(rng, base):
    noise = rng.normal(size=N)
    check = lw.check(lw.ols("y ~ z | d ~ noise", base | {"noise": noise, "d": base["x"] + base["z"]}))
    assert check["instruments"].tests[0].name.startswith("Effective F")
    assert check["instruments"].verdict == "problem" and "Anderson-Rubin" in check["instruments"].summary
    assert check["multicollinearity"].verdict == "no evidence"


def test_evidence_that_only_holm_removes_is_still_told():
    def finding(seed):
        rng = np.random.default_rng(seed)
        data = {"x": rng.normal(size=60), "y": ar1(rng, 0.4, 60), "t": np.arange(60)}
        return lw.check(lw.ols("y ~ x", data, time="t"))["autocorrelation"]

    borderline = next(one for one in map(finding, range(50)) if 0.03 < one.tests[0].p < 0.05)
    assert borderline.verdict == "no evidence"
    assert "correlation at lag 1 is about 0." in borderline.summary
    assert borderline.summary.endswith("The standard errors allow for it either way.")


def test_the_overview_names_each_test_and_marks_adjusted_p_values(base):
    check = lw.check(fit := lw.ols("y ~ x + z", base))
    curves = check["linearity"].tests[0]
    assert f"RESET and curves: adjusted p = {curves.p:.3g}" in str(check)
    assert "Shapiro-Wilk: p = " in str(check)
    assert "before the adjustment" in curves.note
    assert (check.fit, check.dag, check.exposure) == (fit, None, None)


def test_a_ready_made_square_counts_as_a_square(base):
    v = 5 + base["x"]
    data = base | {"v": v, "vsq": (v**2).astype(np.float32), "y": base["x"] ** 3 + base["z"] + base["e"]}
    check = lw.check(lw.ols("y ~ v + vsq + z", data))
    assert check["multicollinearity"].verdict == "no evidence"
    assert check["linearity"].remedy.description == "Replace v and vsq by bs(v, df=5), since a square is not enough."
    assert check["linearity"].change.variable == "v"


def test_a_shared_trend_is_a_problem(base):
    data = base | {"x": base["x"] + base["t"] / 50, "y": base["e"] + base["t"] / 50}
    finding = lw.check(lw.ols("y ~ x", data, time="t"))["autocorrelation"]
    assert finding.change.after.estimate == pytest.approx(lw.ols("y ~ x + t", data).coef["x"])
    assert cured(finding, data).formula == "y ~ x + t"
    assert not lw.check(lw.ols("y ~ x", data | {"y": data["x"] + base["e"]}, time="t")).problems


def test_the_change_told_is_that_of_the_interval(rng):
    x = ar1(rng, 0.8, 1000)
    fit = lw.ols("y ~ x", {"x": x, "t": np.arange(1000), "y": x + ar1(rng, 0.5, 1000)}, time="t", vcov="iid")
    finding = lw.check(fit)["autocorrelation"]
    before, after = (one.ci_high["x"] - one.ci_low["x"] for one in (fit, finding.remedy.apply()))
    assert f"an interval {after / before - 1:.0%} wider" in finding.summary


def test_a_graph_supplies_the_missing_confounder(base):
    data = base | {"x": base["x"] + base["z"]}
    finding = lw.check(lw.ols("y ~ x", data), dag="z -> x; z -> y; x -> y", exposure="x")["exogeneity"]
    assert finding.verdict == "problem"
    assert set(finding.remedy.apply().terms) == {"Intercept", "x", "z"}
    with pytest.raises(lw.LeastwiseError, match="needs dag"):
        lw.check(lw.ols("y ~ x", data), exposure="x")


def test_missing_rows_are_compared_with_the_rest(base):
    lost = base["y"] > 1.5
    (note,) = lw.check(lw.ols("y ~ x + z", base | {"z": np.where(lost, np.nan, base["z"])})).notes
    assert f"{lost.sum()} of 500 rows" in note
    assert f"z is missing in {lost.sum()}" in note
    assert f"differ from the rows kept in y (mean {base['y'][lost].mean():.2f}" in note
    (note,) = lw.check(lw.ols("y ~ x + z", base | {"z": np.where(base["t"] % 5, base["z"], np.nan)})).notes
    assert "do not differ" in note


def test_rows_outside_where_are_not_missing_data(base):
    data = base | {"z": np.where(base["y"] > 1.5, np.nan, base["z"])}
    some = {name: values[:300] for name, values in data.items()}
    assert lw.check(lw.ols("y ~ x + z", data, where="t < 300")).notes == lw.check(lw.ols("y ~ x + z", some)).notes


def test_a_pile_at_a_limit_is_noted_but_counts_are_not(rng, base):
    (note,) = lw.check(lw.ols("y ~ x", base | {"y": np.minimum(base["y"], 2)})).notes
    assert f"{(base['y'] >= 2).sum()} rows" in note
    assert "highest value, 2." in note
    for outcome in (rng.poisson(1.0, N), base["y"] > 2, rng.integers(1, 6, N)):
        assert not lw.check(lw.ols("y ~ x", base | {"y": outcome})).notes


def test_names_stay_text(base):
    name = "<b>\x1b[2J"
    check = lw.check(lw.ols(f"y ~ `{name}`", {name: base["x"], "y": base["x"] ** 2 + base["e"]}))
    assert check["linearity"].remedy.apply().r2 > 0.5
    assert "<b>" not in check._repr_html_()
    assert "\x1b" not in check.text(detail=True, command=True) + str(check)


def test_changed_data_is_an_error_and_not_a_verdict(base):
    fit = lw.ols("y ~ x", base)
    base["y"] += base["z"]
    with pytest.raises(lw.LeastwiseError, match="has changed"):
        lw.check(fit)


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [("firm", "handled"), (["firm", "year"], "handled"), ("year", "not testable"), ("trade^year", "not testable")],
)
def test_clusters_that_keep_periods_together_allow_for_dependence_without_a_test(base, cluster, expected):
    data = base | {"firm": base["t"] // 10, "trade": base["t"] // 100, "year": base["t"] % 10}
    check = lw.check(lw.ols("y ~ x + z", data, cluster=cluster))
    assert check["autocorrelation"].verdict == expected and not check["autocorrelation"].tests
    assert ("independent errors" in check.conclusion) == (expected == "not testable")


def test_no_evidence_is_printed_so_that_it_cannot_be_read_backwards(base):
    check = lw.check(lw.ols("y ~ x + z", base), dag="x -> y; z -> y", exposure="x")
    assert check["exogeneity"].verdict == check.to_dict()["findings"]["exogeneity"]["verdict"] == "no evidence"
    assert (
        "Exogeneity: no fault found" in check.text(detail=True)
        and "no evidence" not in str(check) + check._repr_html_()
    )


def test_sparse_products_of_a_wide_category_change_no_statistic(base, monkeypatch):
    fit = lw.ols("y ~ x + C(g)", base | {"g": base["t"] % 40}, weights="s")

    def statistics():
        return [test.statistic for finding in lw.check(fit).values() for test in finding.tests]

    dense = statistics()
    monkeypatch.setattr("leastwise.diagnostics.tests.scores.SPARSE_FROM", 0)
    assert statistics() == pytest.approx(dense, rel=1e-8, nan_ok=True)


@pytest.mark.parametrize(("more", "noted"), [("C(month(day))", True), ("C(month(day)) + day", False)])
def test_seasons_are_no_trend(base, more, noted):
    day = (np.datetime64("1980-01") + base["t"]).astype("datetime64[D]")
    data = {"day": day, "x": base["x"] + base["t"] / 50, "y": base["e"] + base["t"] / 50}
    assert ("shared trend" in lw.check(lw.ols(f"y ~ x + {more}", data, time="day")).conclusion) == noted


@pytest.mark.parametrize("name", ["season", "yq", "survey_ym", "year_fe", "wave2", "fiscalYear", "time_id"])
def test_clusters_named_like_periods_give_no_assurance_of_independence(base, name):
    fit = lw.ols("y ~ x + z", base | {name: base["t"] % 10}, cluster=name)
    assert lw.check(fit)["autocorrelation"].verdict == "not testable"
