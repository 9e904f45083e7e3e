"""Each form of sentence: its number, and its wording."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import leastwise as lw
from leastwise.effects.wording import signed


def exactly(formula, data, signal):
    """A fit of u whose coefficients are those of `signal`, since the noise is made orthogonal to the regressors."""
    outcome, right = formula.split("~")
    noise = 0.01 * lw.ols(f"e ~ {right}", data).residuals().to_numpy()
    undo = {"u": lambda v: v, "log(u)": np.exp, "log10(u)": lambda v: 10**v, "log(u, base=3)": lambda v: 3**v}
    return lw.ols(formula, data.assign(u=undo[outcome.strip()](signal + noise)))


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
        assert any("intercept only anchors" in note for note in found.notes)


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


def test_interaction_gives_the_slope_in_each_group(data):
    effect = lw.explain(lw.ols("y ~ x * g", data, vcov="HC0"))["x"]
    apart = {name: lw.ols("y ~ x", group).coef["x"] for name, group in data.groupby("g")}
    assert {one.value: one.estimate for one in effect.conditional} == approx(apart)
    assert effect.estimate == approx(data.g.map(apart).mean())
    assert "The fitted slope varies with g:" in effect.sentence
    assert "0 by construction where d = 0" in lw.explain(lw.ols("y ~ x:d", data))["x"].sentence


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


@pytest.mark.parametrize(
    "formula, term, step",
    [
        ("y ~ d * h", "d:h[T.v]", 1),
        ("y ~ g * x", "g[T.c]:x", 1),
        ("y ~ g * h", "g[T.b]:h[T.v]", 1),
        ("y ~ x * z + x^2", "x:z", 1),
        ("y ~ I(x / 10) * log(p)", "I(x / 10):log(p)", math.log(1.01)),
    ],
)
def test_an_interaction_has_its_own_account(data, formula, term, step):
    fit = lw.ols(formula, data)
    effect = lw.explain(fit)[term]
    assert (effect.estimate, effect.low, effect.p) == approx(
        (step * fit.coef[term], step * fit.ci_low[term], fit.p[term])
    )
    assert ("does not show that it varies" in effect.sentence) == (fit.p[term] > 0.05)


def test_absorbed_variables_leave_only_their_interaction(data):
    data = data.assign(year=data.t % 8, treated=data.firm % 2, post=1 * (data.t % 8 > 3), school=data.firm % 7)
    fit = lw.ols("log(y) ~ treated:post + x | firm + year", data)
    found = lw.explain(fit)
    assert found["treated:post"].estimate == approx(100 * math.expm1(fit.coef["treated:post"]))
    assert found["treated:post"].sentence.startswith("The ratio of y that goes with having treated = 1 rather than 0")
    assert "where post = 1 than where post = 0" in found["treated:post"].sentence
    assert "net of firm and year effects" in found["x"].sentence
    assert all(math.isnan(found[name].estimate) and not found[name].conditional for name in ("treated", "post"))
    assert lw.slopes(fit).estimate.isna().tolist() == [True, True, False]
    found = lw.explain(lw.ols("y ~ school:C(year) | firm + year", data))
    by_hand = lw.ols("y ~ " + " + ".join(f"I(school * (year == {n}))" for n in range(1, 8)) + " | firm + year", data)
    assert [found[f"school:C(year)[T.{n}]"].estimate for n in range(1, 8)] == approx(list(by_hand.coef.values()))
    assert math.isnan(found["school"].estimate) and math.isnan(found["C(year)"].estimate)
    # Age is a person's cohort plus the year, so its level is absorbed although it varies within both.
    found = lw.explain(lw.ols("y ~ age^2 + x^2 | firm + year", data.assign(age=data.school + data.year)))
    assert math.isnan(found["age"].estimate) and math.isfinite(found["x"].estimate)


def test_lags_add_up_and_move_together(data):
    fit = lw.ols("y ~ log(p) + lag(log(p)) + log(lag(p, 2))", data, time="t", vcov="HC1")
    found, step = lw.explain(fit), math.log(1.01)
    total = sum(list(fit.coef.values())[1:]) * step
    low = (
        total
        - step
        * math.sqrt(fit.covariance[1:, 1:].sum())
        * (fit.ci_high["log(p)"] - fit.coef["log(p)"])
        / fit.se["log(p)"]
    )
    assert f"If it lasts, a 1% rise in p adds up to {signed(total)} (95% interval {signed(low)} to" in " ".join(
        found.notes
    )
    assert found["p"].estimate == approx(step * fit.coef["log(p)"])
    inside, outside = (lw.explain(lw.ols(f"y ~ lag(x) + {t}", data, time="t")) for t in ("lag(x^2)", "lag(x)^2"))
    assert list(inside) == list(outside) and inside["lag(x)"].estimate == approx(outside["lag(x)"].estimate)


def test_variables_that_cannot_move_apart_are_noted(data):
    data = data.assign(xsq=(data.x**2).astype("float32"))
    assert lw.explain(lw.ols("y ~ x + xsq + z", data)).notes[0].startswith("xsq is the square of x,")
    assert "all move with x" in lw.explain(lw.ols("y ~ x + C(x > 5)", data)).notes[0]
    assert lw.explain(lw.ols("y ~ x + d + z", data)).notes[0].startswith("These are associations")


def test_threshold_gives_the_jump_and_both_slopes(data):
    above = data.x > 5
    found = lw.explain(exactly("u ~ x * I(x > 5)", data, data.x + above * (4 + 2 * (data.x - 5))))
    assert found["x > 5"].estimate == approx(4)
    assert found["I(x > 5)"] is found["x > 5"]
    assert "Crossing x = 5 from below" in found["x > 5"].sentence
    assert [one.estimate for one in found["x"].conditional] == approx([1, 3])
    assert list(lw.explain(lw.ols("y ~ x + I((x - 5) * (x > 5))", data))) == ["x"]


def test_rescaled_variables_keep_their_scale(data):
    fit = lw.ols("scale(y) ~ scale(x) + I(p / 1000) + I(z / w)", data)
    found = lw.explain(fit)
    assert [found[name].estimate for name in ("x", "p", "z / w")] == approx(list(fit.coef.values())[1:])
    assert f"A rise of one standard deviation ({data.x.std():.2f}) in x" in found["x"].sentence
    assert "standard deviations" in found["x"].sentence
    assert "A rise of 1000 in p" in found["p"].sentence


def test_root_of_zero_is_read_at_the_mean(data):
    fit = lw.ols("sqrt(y) ~ sqrt(k)", data)
    found = lw.explain(fit)
    assert found["k"].estimate == approx(fit.coef["sqrt(k)"] / 2 / math.sqrt(data.k.mean()))
    assert found["k"].sentence.startswith("At the mean of k")
    assert "The changes are in sqrt(y), and not in the units of y itself." in found.notes


def test_dates_count_days(data):
    fit = lw.ols("y ~ day", data.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(data.t * 7, "D")))
    effect = lw.explain(fit)["day"]
    assert effect.estimate == fit.coef["day"]
    assert "1 day later" in effect.sentence
    assert "A year corresponds to" in effect.sentence


def test_a_part_of_a_date_is_a_variable_of_its_own(data):
    data = data.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(data.t * 5, "D"))
    fit = lw.ols("y ~ day + weekday(day) + C(quarter(day))", data)
    found = lw.explain(fit)
    assert [found[term].estimate for term in fit.terms[1:]] == approx(list(fit.coef.values())[1:])
    assert lw.slopes(fit).estimate.tolist() == approx(list(fit.coef.values())[1:])


def test_an_event_study_is_read_against_its_reference(data):
    data = data.assign(year=data.t % 8, treated=data.firm % 2)
    fit = lw.ols("y ~ treated:C(year, ref=3) | firm + year", data)
    effect = lw.explain(fit)["treated:C(year)[T.5]"]
    assert effect.estimate == approx(fit.coef["treated:C(year)[5]"])
    assert "where year = 5 than where year = 3" in effect.sentence
    fit = lw.ols("y ~ x:C(g, ref='b') | firm", data)
    gap = (fit.coef["x:C(g)[a]"] - fit.coef["x:C(g)[b]"]) * data.x.mean()
    assert (
        lw.explain(fit)["C(g)[T.a]"].estimate == approx(gap) == lw.slopes(fit).set_index("term").estimate["C(g)[T.a]"]
    )


def test_lags_and_growth():
    formula = "diff(log(consumption)) ~ diff(log(income)) + unemployment + lag(unemployment) + lag(log(money), 2)"
    fit = lw.ols(formula, lw.example("macro"), time="quarter")
    found = lw.explain(fit)
    growth = found["diff(log(income))"]
    assert growth.estimate == approx(fit.coef["diff(log(income))"])
    assert "One percentage point more growth in income" in growth.sentence
    assert "percentage points higher growth in consumption" in growth.sentence
    assert found["lag(unemployment)"].estimate == approx(100 * fit.coef["lag(unemployment)"])
    assert found["unemployment"].estimate == approx(100 * fit.coef["unemployment"])
    assert found["money"].estimate == approx(100 * math.log(1.01) * fit.coef["lag(log(money), 2)"])
    assert "A 1% rise in money 2 periods earlier" in found["money"].sentence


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


def test_size_is_kept_apart_from_significance(data):
    fit = lw.ols("y ~ d + z + k", data)
    assert fit.p["z"] < 0.001 and fit.p["k"] > 0.1
    found = lw.explain(fit, smallest={"d": 0.1, "z": 1, "k": 0.001})
    assert [found[name].importance for name in "dzk"] == ["matters", "ruled out", "cannot tell"]
    assert "the size is one that matters" in found["d"].sentence
    assert "rules out a size that matters" in found["z"].sentence
    assert "includes zero, so the direction is uncertain. The data cannot tell" in found["k"].sentence
    assert not any(words in " ".join(str(found).split()) for words in ("no effect", "probability", "chance"))
    assert lw.explain(lw.ols("y ~ g", data), smallest={"g": 5})["g[T.c]"].importance == "ruled out"


def test_notes_cover_fit_and_reach(data):
    fit = lw.ols("y ~ x + d", data, level=0.9)
    found = lw.explain(fit)
    notes = " ".join(found.notes)
    assert f"R² is {fit.r2:.3f}" in notes
    assert f"The standard error of the regression is {fit.sigma:.3f}" in notes
    assert "only as far as these 240 observations are representative" in notes
    assert "90% interval" in found["x"].sentence


@pytest.mark.parametrize("units, one", [("years", "1 year"), ("inches", "1 inch"), ("Celsius", "1 Celsius")])
def test_labels_and_units(data, tmp_path, units, one):
    path = tmp_path / "labelled.dta"
    data[["y", "x"]].to_stata(path, write_index=False, variable_labels={"y": "pay", "x": "from the file"})
    found = lw.explain(lw.ols("y ~ x", path), labels={"x": "size"}, units={"x": units, "y": "euros"})
    assert found["x"].sentence.startswith(f"A rise of {one} in size is associated with")
    assert "euros lower pay" in found["x"].sentence or "euros higher pay" in found["x"].sentence


def test_a_label_that_defines_an_indicator_is_not_its_name(data, tmp_path):
    data[["y", "d"]].to_stata(tmp_path / "d.dta", write_index=False, variable_labels={"d": "=1 if female"})
    assert lw.explain(lw.ols("y ~ d", tmp_path / "d.dta"))["d"].sentence.startswith("Having d = 1 rather than 0")


def test_steps_show_the_working():
    data = {"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 5]}
    steps = " ".join(lw.explain(lw.ols("y ~ x", data), steps=True).steps.split())
    for line in (
        "0 1 2 -2 -2 4 4 4",
        "Sum 15 20 0 0 10 6 6",
        "slope = Cov / Var = 1.5 / 2.5 = 0.6",
        "4 - 0.6 × 3 = 2.2",
        "total = explained + residual: 6 = 3.6 + 2.4",
        "= 0.774597",
        "s / √Σdx² = 0.282843",
    ):
        assert line in steps
    assert lw.explain(lw.ols("y ~ x", data)).steps is None
    several = lw.explain(lw.ols("y ~ x + x^2", data), steps=True)
    assert several.steps is None and "only for a simple regression" in several.notes[-1]


def test_smearing_restores_the_mean():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 1, 50_000)
    fit = lw.ols("log(y) ~ x", {"x": x, "y": np.exp(1 + x + rng.normal(size=len(x)))})
    predicted = fit.predict({"x": [0.5]}, original_units=True)["fit"][0]
    assert predicted == approx(math.exp(fit.coef["Intercept"] + fit.coef["x"] / 2) * fit.residuals().exp().mean())
    assert predicted == approx(math.exp(1.5 + 0.5), rel=0.02)


def test_result_is_read_only_and_keeps_text_as_text(data):
    found = lw.explain(lw.ols("y ~ log(p)", data), labels={"p": "<b>\x1b[31m"}, steps=True)
    assert found["log(p)"] is found["p"]
    assert "<b>\x1b" not in found._repr_html_() and "\x1b" not in str(found)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["effects"]["p"]["low"] == found["p"].low
    with pytest.raises(TypeError):
        found["p"] = None
    with pytest.raises(lw.LeastwiseError, match="no effect for 'q'"):
        found["q"]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"labels": {"xx": "a"}}, "Did you mean 'x'"),
        ({"units": "years"}, "maps column names"),
        ({"smallest": -1}, "positive number"),
        ({"smallest": {"zz": 1}}, "smallest names 'zz'"),
        ({"exposure": "x"}, "needs dag="),
        ({"dag": 3}, "must be a Dag"),
    ],
)
def test_bad_options(data, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.explain(lw.ols("y ~ x", data), **options)


def test_interactions_are_found_and_shown_but_are_no_variables(data):
    found = lw.explain(lw.ols("y ~ z * d", data))
    assert list(found) == list(found.to_dict()["effects"]) == ["z", "d", "Intercept"] and len(found) == 3
    assert found.interactions == {"z:d": found["d:z"]} and "\nz:d\n" in str(found)
    assert found.to_dict()["interactions"]["z:d"]["estimate"] == approx(found.fit.coef["z:d"])


def test_an_interaction_that_stands_in_for_a_dropped_term_says_so(data):
    found = lw.explain(lw.ols("y ~ z * d + z:twin", data.assign(twin=2 * data.d)))
    assert "cannot separate it from z:twin" in found["z:d"].sentence


@pytest.mark.parametrize(
    ("right", "last"),
    [
        ("x + lag(x) + lag(lag(x))", 2),
        ("diff(x) + lag(diff(x)) + diff(lag(x, 2))", 2),
        ("lag(x) + lag(x, 3)", 3),
        ("I(x / p) + I(lag(x) / lag(p))", 1),
        ("x + lag(x) + log(lag(x, 2))", None),
        ("x + lag(x) + diff(x, 2)", None),
        ("x + lag(x) + C(lag(x, 2) > 5)", None),
    ],
)
def test_a_lasting_change_covers_every_lag_or_is_not_given(data, right, last):
    fit = lw.ols(f"y ~ {right}", data, time="t", weights="1 / x", where="t > 9")
    (note,) = (note for note in lw.explain(fit).notes if note.startswith("Each lag"))
    if last is None:
        assert "If it lasts" not in note
    else:
        assert f"adds up to {signed(sum(list(fit.coef.values())[1:]))} " in note and note.endswith(f"lag {last}.")


def test_a_year_is_tied_to_its_date_and_a_month_is_not(data):
    data = data.assign(day=pd.date_range("2000-01-01", periods=len(data), freq="MS"))
    for part, tied in (("year", True), ("month", False)):
        assert ("all move with day" in " ".join(lw.explain(lw.ols(f"y ~ day + {part}(day)", data)).notes)) == tied
