"""A verdict is what its remedy does to the effects that the user cares about."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import signal

import leastwise as lw

N = 2000


@pytest.fixture
def rng():
    return np.random.default_rng(11)


@pytest.fixture
def data(rng):
    frame = pd.DataFrame(rng.normal(size=(N, 4)), columns=list("xzwe"))
    return frame.assign(d=1.0 * (rng.random(N) < 0.4), g=rng.choice(list("abc"), N), t=np.arange(N))


def ols(formula, data, outcome, **options):
    return lw.ols(formula, data.assign(y=outcome), **options)


def finding(fit, assumption="linearity", **options):
    return lw.check(fit, **options)[assumption]


def test_a_large_curve_in_a_control_is_minor_beside_a_randomised_treatment(rng):
    for _ in range(30):
        d, z = 1.0 * (rng.random(400) < 0.5), rng.normal(size=400)
        fit = lw.ols("y ~ d + z", {"d": d, "z": z, "y": 2 * d + z + 2 * z**2 + rng.normal(size=400)})
        found = finding(fit, focus="d")
        assert (found.verdict, found.remedy.description) == ("minor", "Add z^2.")
        assert found.remedy.apply().focus == ("d",)
    assert finding(fit).verdict == finding(fit, focus="z").verdict == "problem"
    assert "one slope misdescribes z" in finding(fit).summary


def test_a_tiny_curve_that_halves_the_estimate_is_not_crowded_out_by_large_ones(rng):
    n, large = 100_000, [f"c{j}" for j in range(7)]
    data = pd.DataFrame(rng.normal(size=(n, 9)), columns=[*large, "z", "e"])
    data["x"] = data.z**2 + rng.normal(size=n)
    data["y"] = 0.05 * data.x + 0.08 * data.z**2 + 0.2 * (data[large] ** 2).sum(axis=1) + data.e
    fit = lw.ols("y ~ x + z + " + " + ".join(large), data, focus="x")
    found = finding(fit)
    assert (found.verdict, found.remedy.description) == ("problem", "Add z^2.")
    assert found.change.after.estimate == found.remedy.apply().coef["x"] < 0.6 * fit.coef["x"]


def test_the_comparison_is_of_average_slopes_and_not_of_coefficients(data):
    data["x"] += 10
    fit = ols("y ~ x", data, data.x**2 + data.e)
    change, better = finding(fit).change, finding(fit).remedy.apply()
    assert change.after.estimate == approx(better.coef["x"] + 2 * better.coef["x^2"] * data.x.mean())
    assert finding(fit).verdict == "minor" and not change.grounds


@pytest.mark.parametrize("focus", ["x", "d", "g"])
def test_a_logged_outcome_is_compared_in_the_original_units(data, focus):
    shifts = data.g.map({"a": 0, "b": 0.7, "c": -0.5})
    y = np.exp(0.5 * data.x + 0.6 * data.z + 0.8 * data.d + shifts + data.e / 10)
    found = finding(ols("y ~ x + z + d + g", data, y, focus=focus))
    logged = found.remedy.apply()
    assert logged.formula == "log(y) ~ x + z + d + g"
    residuals = logged.residuals()

    def mean(**changes):
        return np.exp(logged.predict(data.assign(**changes))["fit"] + residuals).mean()

    level = found.change.variable[-2:-1]
    expected = {
        "x": lambda: (mean(x=data.x + 1e-6) - mean(x=data.x - 1e-6)) / 2e-6,
        "d": lambda: mean(d=1.0) - mean(d=0.0),
        "g": lambda: mean(g=level) - mean(g="a"),
    }[focus]()
    assert found.change.after.estimate == approx(expected, rel=1e-6)


def test_a_logged_regressor_is_still_read_per_unit(data):
    data["s"] = np.exp(data.x)
    found = finding(ols("y ~ s", data, 2 * data.x + data.e))
    assert found.change.after.estimate == approx(found.remedy.apply().coef["log(s)"] * (1 / data.s).mean())


def test_smallest_takes_the_place_of_a_tenth(data):
    data["x"] += data.z**2
    fit = ols("y ~ x + z", data, 10 * data.x + 0.5 * data.z**2 + data.e, focus="x")
    assert [finding(fit, smallest=size).verdict for size in (None, 0.1, {"x": 1})] == ["minor", "problem", "minor"]
    with pytest.raises(lw.LeastwiseError, match="positive number"):
        lw.check(ols("y ~ x", data, data.e), smallest=-1)


def test_a_conclusion_that_changes_is_a_problem_however_small_the_move(data):
    y = (0.06 * data.x + data.e - np.polyval(np.polyfit(data.x, data.e, 1), data.x)).to_numpy().copy()
    y[np.argsort(data.x.to_numpy())[-3:]] -= 14
    found = finding(ols("y ~ x", data, y, vcov="iid"), "influence")
    assert found.verdict == "problem" and "conclusion" in found.change.grounds
    assert "becomes significant" in found.summary


def test_a_fault_that_spares_the_focus_keeps_its_remedy_and_stays_out_of_the_conclusion(data):
    fit = ols("y ~ d + x", data, data.d + data.x + data.e * data.x, vcov="iid")
    check = lw.check(fit, focus="d")
    found = check["homoskedasticity"]
    assert (found.verdict, finding(fit, "homoskedasticity").verdict) == ("minor", "problem")
    assert found.remedy.apply().vcov == "HC2-BM" and str(found.change) in found.summary
    assert "variance" not in check.conclusion and "for d" in check.conclusion
    assert "Remedy" not in str(check) and "Remedy" in str(lw.check(fit, focus="d", detail=True))
    assert check.to_dict()["findings"]["homoskedasticity"]["change"]["after"]["se"] == found.change.after.se


def test_a_change_in_errors_is_put_down_to_its_cause(rng):
    n = 20_000
    x, noise = rng.normal(size=n), signal.lfilter([1], [1, -0.3], rng.normal(size=n))
    check = lw.check(lw.ols("y ~ x", {"x": x, "y": x + x * noise + noise, "t": np.arange(n)}, time="t", vcov="iid"))
    assert (check["homoskedasticity"].verdict, check["autocorrelation"].verdict) == ("problem", "minor")
    assert check["homoskedasticity"].remedy.apply().vcov == "HC2-BM"


def test_a_few_large_swings_do_not_hide_unequal_variance(rng):
    shocks, y = rng.normal(size=700), np.zeros(700)
    for t in range(1, 700):
        y[t] = shocks[t] * np.sqrt(0.2 + 0.5 * min(y[t - 1], 0) ** 2 + 0.1 * y[t - 1] ** 2)
    fit = lw.ols("y ~ lag(y)", {"y": y, "t": np.arange(700)}, time="t", vcov="iid")
    assert lw.diagnostics.breusch_pagan(fit).p < 1e-5
    assert finding(fit, "homoskedasticity").verdict == "problem"


@pytest.mark.parametrize("options", [{}, {"vcov": "iid"}, {"vcov": "NW"}, {"vcov": "HC1"}])
def test_unrelated_random_walks_are_a_problem_under_any_errors_and_cointegrated_series_are_not_spurious(rng, options):
    for _ in range(8):
        x, y = rng.normal(size=(2, 300)).cumsum(axis=1)
        data = {"x": x, "y": y, "t": np.arange(300)}
        found = finding(lw.ols("y ~ x", data, time="t", **options), "autocorrelation")
        assert found.verdict == "problem"
        assert finding(found.remedy.apply(), "autocorrelation").verdict != "problem"
    together = data | {"y": x + signal.lfilter([1], [1, -0.5], rng.normal(size=300))}
    found = finding(lw.ols("y ~ x", together, time="t"), "autocorrelation")
    assert found.verdict == "handled" and "cointegrated" in found.summary


def test_slopes_that_prais_winsten_overturns_are_a_problem(rng):
    slow, fast = signal.lfilter([1], [1, -0.85], rng.normal(size=400)), rng.normal(size=400)
    data = {"x": slow + fast, "y": slow - fast, "t": np.arange(400)}
    found = finding(lw.ols("y ~ x", data, time="t"), "autocorrelation")
    assert found.verdict == "problem" and found.change.before.estimate > 0 > found.change.after.estimate
    assert found.remedy.apply().method == "ar1"


@pytest.mark.parametrize("codes", [[-666666666], [-999, -998], [9999], [-99, 999], [12345678]])
@pytest.mark.parametrize("share", [0.001, 0.1])
def test_wild_values_are_named_and_left_out_by_the_remedy(data, codes, share):
    data["age"], count = (45 + 10 * data.x).round(), max(int(share * N), 2)
    data["y"] = data.age / 10 + data.e
    clean = lw.ols("y ~ age + z", data[count:], where="w < 2")
    data.loc[: count - 1, "age"] = np.resize(codes, count)
    data.loc[: count - 1, "w"] = 0
    check = lw.check(lw.ols("y ~ age + z", data, where="w < 2"))
    assert check.problems == ("influence",) and "wild values" in check.conclusion
    assert all(str(code) in check["influence"].summary for code in codes)
    assert dict(check["influence"].remedy.apply().coef) == approx(dict(clean.coef))


def test_a_code_in_a_control_is_told_even_if_the_answer_stands(data):
    data["y"] = data.d + data.z / 10 + data.e
    data.loc[:20, "z"] = -999
    check = lw.check(lw.ols("y ~ d + z", data, focus="d"))
    assert not check.problems and "z is -999 in 21 rows" in " ".join(str(check).split())


def test_long_tails_and_small_counts_are_not_wild(data, rng):
    for x in (np.exp(2 * data.x), rng.poisson(0.05, N), rng.choice([0, 1, 10], N), rng.integers(0, 100, N)):
        assert "wild" not in lw.check(ols("y ~ x", data.assign(x=x), x + data.e)).conclusion


@pytest.mark.parametrize(
    ("index", "name"),
    [
        (lambda n: pd.RangeIndex(n), "row 7 (counted from 0)"),
        (lambda n: pd.RangeIndex(100, 100 + n), "row 107 (by the index)"),
        (lambda n: [f"town {row}" for row in range(n)], "row town 7 (by the index)"),
        (lambda n: pd.date_range("2001-01-01", periods=n), "row 2001-01-08 (by the index)"),
        (lambda n: pd.MultiIndex.from_arrays([np.arange(n) // 5, np.arange(n) % 5]), "row 1/2 (by the index)"),
        (lambda n: np.arange(n) % 5, "row 7 (counted from 0)"),
    ],
)
def test_rows_are_named_by_the_users_index(data, index, name):
    few = data[:60].assign(y=data.x + data.e).set_axis(index(60))
    few.iloc[7, 0] = 12.0
    found = finding(lw.ols("y ~ x", few), "influence")
    assert name in found.summary and found.remedy.apply().specification.options["exclude"] == [7]


def test_only_rows_that_pull_on_the_focus_count(data):
    few = data[:200].assign(y=data.d + data.x + data.e)
    few.loc[3, "x"] = 15.0
    fit = lw.ols("y ~ z + x", few.assign(y=few.y + 3 * few.z))
    assert finding(fit, "influence").verdict == "problem" != finding(fit, "influence", focus="z").verdict


def test_collinear_controls_are_no_fault_of_the_focus(data):
    fit = ols("y ~ d + x + twin", data.assign(twin=data.x + data.w / 200), data.d + data.x + data.e)
    verdicts = [finding(fit, "multicollinearity", focus=focus).verdict for focus in (None, "x", "d")]
    assert verdicts == ["problem", "problem", "no evidence"]
    absorbed = ols("y ~ x + k | g", data.assign(k=1.0 * (data.g == "a")), data.e, focus="k")
    assert "no estimate for k" in finding(absorbed, "multicollinearity").summary


def test_one_instrument_cannot_vouch_for_itself(data):
    data["v"] = data.z + data.w + data.e
    for instruments, verdict in (("z", "not testable"), ("z + w", "handled")):
        check = lw.check(ols(f"y ~ x | v ~ {instruments}", data, data.v + data.e))
        assert (check["exogeneity"].verdict, check["instruments"].verdict) == (verdict, "no evidence")
        assert ("the instruments' validity" in check.conclusion) == (verdict == "not testable")


def test_the_note_on_missing_data_gives_its_base_and_the_loss_by_the_focus(data, rng):
    lost = rng.random(N) < np.where(data.d == 1, 0.4, 0.1)
    data["y"] = np.where(lost, np.nan, data.d + data.e)
    data["x"] = np.where(lost & (data.t % 2 == 0), np.nan, data.x + lost)
    check = lw.check(lw.ols("y ~ d + x", data, focus="d"))
    (note,) = check.notes
    assert f"in the {(lost & data.x.notna()).sum()} that have it" in note
    assert f"{100 * lost[data.d == 1].mean():.0f}% of the {int(data.d.sum())} rows with d = 1" in note
    assert "can bias" in str(check) and "Missing data" not in str(lw.check(check.fit, focus=[]))


@pytest.mark.parametrize("focus", ["x", "d", ["g", "z"]])
def test_units_and_row_order_change_no_verdict(data, focus):
    data["y"] = data.d + data.x + data.z**2 / 3 + data.e * np.exp(data.x / 3)
    data["x"] += data.z**2 / 2

    def verdicts(frame):
        check = lw.check(lw.ols("y ~ d + x + z + g", frame, vcov="iid", focus=focus))
        return [(one.verdict, one.remedy and one.remedy.description) for one in check.values()]

    assert verdicts(data.assign(y=data.y * 1e7, x=data.x * 1e-5, z=data.z * 30)) == verdicts(data)
    assert verdicts(data.sample(frac=1, random_state=0).reset_index(drop=True)) == verdicts(data)


def test_a_nine_among_zeros_and_ones_is_wild(data):
    fit = ols("y ~ s", data.assign(s=np.where(data.t % 10 == 0, 9, data.d)), data.d + data.e)
    assert "s is 9 in 200 rows" in finding(fit, "influence").summary


def test_the_graph_may_drop_a_part_of_the_focus(data):
    fit = ols("y ~ x + z", data.assign(z=data.x + data.z), data.x + data.e, focus=["x", "z"])
    assert lw.check(fit, "x -> z -> y; x -> y", "x")["exogeneity"].remedy.apply().formula == "y ~ x"


def test_the_verdicts_stay_one_table_in_eighty_columns(data, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = str(lw.check(ols("y ~ x", data, 3 * data.x**2 + data.e**3 * np.exp(data.x / 3), vcov="iid", time="t")))
    assert text.count("Assumption") == 1 and "* Provisional" in text
