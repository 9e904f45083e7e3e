"""Accounts of interactions, and of variables that absorbed effects determine."""

import math

import pytest
from pytest import approx

import leastwise as lw


def test_interaction_gives_the_slope_in_each_group(data):
    effect = lw.explain(lw.ols("y ~ x * g", data, vcov="HC0"))["x"]
    apart = {name: lw.ols("y ~ x", group).coef["x"] for name, group in data.groupby("g")}
    assert {one.value: one.estimate for one in effect.conditional} == approx(apart)
    assert effect.estimate == approx(data.g.map(apart).mean())
    assert "The fitted slope varies with g:" in effect.sentence
    assert "0 by construction where d = 0" in lw.explain(lw.ols("y ~ x:d", data))["x"].sentence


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


def test_interactions_are_found_and_shown_but_are_no_variables(data):
    found = lw.explain(lw.ols("y ~ z * d", data))
    assert list(found) == list(found.to_dict()["effects"]) == ["z", "d", "Intercept"] and len(found) == 3
    assert found.interactions == {"z:d": found["d:z"]} and "\nz:d\n" in str(found)
    assert found.to_dict()["interactions"]["z:d"]["estimate"] == approx(found.fit.coef["z:d"])


def test_an_interaction_that_stands_in_for_a_dropped_term_says_so(data):
    found = lw.explain(lw.ols("y ~ z * d + z:twin", data.assign(twin=2 * data.d)))
    assert "cannot separate it from z:twin" in found["z:d"].sentence
