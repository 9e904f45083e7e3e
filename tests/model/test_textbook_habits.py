"""What people bring from Stata, R and statsmodels: the same result, or a pointer to our spelling."""

import pytest
import statsmodels.formula.api as smf
from oracles import close, make_data, make_panel

import leastwise as lw
from leastwise.formula.parser import parse

DATA, PANEL = make_data(), make_panel()


def test_one_restriction_comes_with_its_estimate():
    test = lw.wald(lw.ols("y ~ x + z", DATA, vcov="HC1", level=0.9), "2*x + z = 1")
    peer = smf.ols("y ~ x + z", DATA).fit(cov_type="HC1", use_t=True).t_test("2*x + z")
    close([test.estimate + 1, test.se], [peer.effect[0], peer.sd[0, 0]])
    close([test.low + 1, test.high + 1], peer.conf_int(0.1)[0])
    assert "Left side minus right" in str(test)


@pytest.mark.parametrize("text", ["C(k)", "factor(k) = 0"])
def test_a_category_is_tested_whole(text):
    test = lw.wald(lw.ols("y ~ x + C(k)", DATA, vcov="iid"), text)
    statistic, p, count = smf.ols("y ~ x + C(k)", DATA).fit().compare_f_test(smf.ols("y ~ x", DATA).fit())
    close([test.statistic, test.p, test.df[0]], [statistic, p, count])


def test_other_spellings_find_a_term():
    fit = lw.ols("y ~ x*g + lag(z)", DATA, time="t")
    assert (fit.coef["g[T.b]:x"], fit.coef["lag(z, 1)"]) == (fit.coef["x:g[T.b]"], fit.coef["lag(z)"])
    assert lw.wald(fit, "lag(z,1) + g[T.b]:x").p == lw.wald(fit, "lag(z) + x:g[T.b]").p
    assert lw.wald(fit, "g:x").p == lw.wald(fit, "x:g[T.b]", "x:g[T.c]").p


def test_an_event_study_leaves_out_the_chosen_period():
    data = PANEL.assign(treated=PANEL.firm % 2)
    fit = lw.ols("y ~ treated:C(year, ref=2004) | firm + year", data, vcov="iid")
    assert "treated:C(year)[2004]" not in (*fit.terms, *fit.dropped_terms)
    events = {f"e{year}": data.treated * (data.year == year) for year in range(2000, 2010) if year != 2004}
    peer = smf.ols(f"y ~ {' + '.join(events)} + C(firm) + C(year)", data.assign(**events)).fit()
    close(fit.coef, peer.params[list(events)].to_numpy())


@pytest.mark.parametrize(
    ("formula", "options", "note"),
    [
        ("y ~ x", {"panel": "firm"}, "pooled"),
        ("y ~ x + k | k + f", {}, "Instruments are written"),
        ("y ~ x | firm", {"vcov": "DK", "time": "year"}, "only 10 periods"),
    ],
)
def test_a_call_that_means_another_model_elsewhere_has_a_note(formula, options, note):
    assert note in " ".join(lw.ols(formula, PANEL, **options).notes)
    assert note not in " ".join(lw.ols("y ~ x + year | firm + year", PANEL, panel="firm").notes)


@pytest.mark.parametrize(
    ("formula", "hint"),
    [("y ~ i.k", r"C\(k\)"), ("y ~ x + (d = z1)", r"d ~ z"), ("y ~ lead(x)", "-1"), ("y ~ lag(x, 0:2)", "each lag")],
)
def test_a_foreign_spelling_gets_ours(formula, hint):
    with pytest.raises(lw.LeastwiseError, match=hint):
        lw.ols(formula, DATA, time="t")


def test_a_statsmodels_attribute_gets_ours():
    with pytest.raises(AttributeError, match=r"fit\.se"):
        _ = lw.ols("y ~ x", DATA).bse


def test_a_power_of_arithmetic_parses_back():
    formula = parse("y ~ I(x / z)^2 + I(x + z)^3")
    assert parse(str(formula)).terms == formula.terms
