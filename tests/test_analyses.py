"""The four analyses of docs/analyses.md, run as printed and checked against statsmodels and linearmodels."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from linearmodels import IV2SLS, PanelOLS

import leastwise as lw

PAGE = (Path(__file__).parents[1] / "docs" / "analyses.md").read_text("utf-8")
BLOCKS = re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
ANALYSES = dict(zip(["wages", "macro", "schooling", "airfares"], BLOCKS, strict=True))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs an example's analysis, and gives its variables and its data."""
    monkeypatch.chdir(tmp_path)

    def analyse(name):
        variables = {}
        exec(ANALYSES[name], variables)
        (table,) = tmp_path.iterdir()
        assert table.stat().st_size
        return variables, pd.read_csv(lw.example(name))

    return analyse


def assert_agrees(ours, theirs):
    """The same numbers by term, where the peers write x^2 as I(x ** 2) and log as np.log."""
    renamed = {re.sub(r"I\((\w+) \*\* 2\)", r"\1^2", term).replace("np.", ""): value for term, value in theirs.items()}
    assert dict(ours) == pytest.approx(renamed, rel=1e-8)


@pytest.mark.parametrize("name", ANALYSES)
def test_each_takes_six_lines_and_one_import(name):
    lines = [line for line in ANALYSES[name].splitlines() if line]
    assert len(lines) <= 6
    assert [line for line in lines if "import" in line] == ["import leastwise as lw"]


def test_wage_equation(run):
    found, data = run("wages")
    formula = "np.log(wage) ~ education + experience + I(experience**2) + gender*married"
    assert found["checked"]["linearity"].verdict == "problem"
    for fit, added in [(found["fit"], ""), (found["better"], " + I(education**2)")]:
        peer = smf.ols(formula + added, data).fit(cov_type="HC2")
        assert_agrees(fit.coef, peer.params)
        assert_agrees(fit.se, peer.bse)
    slope = peer.params["education"] + 2 * peer.params["I(education ** 2)"] * data.education.mean()
    assert peer.params["I(education ** 2)"] > 0
    assert lw.explain(found["better"])["education"].estimate == pytest.approx(100 * np.expm1(slope), rel=1e-8)


def test_time_series(run):
    found, data = run("macro")
    fit, better = found["fit"], found["better"]
    model = smf.ols("tbill ~ inflation + unemployment", data)
    lags = int(np.ceil(1.3 * np.sqrt(fit.nobs)))
    assert found["checked"]["autocorrelation"].verdict == "problem"
    assert_agrees(fit.coef, model.fit().params)
    assert_agrees(fit.se, model.fit().bse)
    assert_agrees(
        fit.with_vcov("NW").se, model.fit(cov_type="HAC", cov_kwds={"maxlags": lags, "use_correction": True}).bse
    )
    assert fit.p["unemployment"] < 0.05 < fit.with_vcov().p["unemployment"]

    # Prais-Winsten is GLS at the rho that its own residuals give back.
    ar1 = better
    periods = np.arange(fit.nobs)
    peer = sm.GLS(model.endog, model.exog, sigma=ar1.rho ** np.abs(periods[:, None] - periods)).fit()
    assert list(ar1.coef.values()) == pytest.approx(peer.params, rel=1e-6)
    assert ar1.rho == pytest.approx(sm.OLS(peer.resid[1:], peer.resid[:-1]).fit().params[0], rel=1e-6)


def test_instruments(run):
    found, data = run("schooling")
    fit, better = found["fit"], found["better"]
    controls = "1 + experience + I(experience**2)"
    parents = "mother_education + father_education"
    peer = IV2SLS.from_formula(f"np.log(wage) ~ {controls} + [education ~ {parents}]", data).fit(debiased=True)
    first = smf.ols(f"education ~ {controls} + {parents}", data).fit(cov_type="HC2")
    strength = first.f_test("mother_education = 0, father_education = 0").fvalue
    assert_agrees(fit.coef, smf.ols(f"np.log(wage) ~ {controls} + education", data).fit().params)
    assert_agrees(better.coef, peer.params)
    assert_agrees(better.with_vcov("HC1").se, peer.std_errors)
    # The small-sample test shrinks its statistic by Hotelling's factor.
    own = lw.diagnostics.weak_instruments(better)
    assert own.statistic == pytest.approx(strength * own.df[1] / (own.df[1] + 1), rel=1e-8)
    for quoted in [
        f"{fit.coef['education']:.3f}",
        f"{peer.params['education']:.3f}",
        f"F = {lw.diagnostics.effective_f(better).statistic:.0f}",
    ]:
        assert quoted in PAGE


def test_two_way_panel(run):
    found, data = run("airfares")
    rows = [int(row) for row in re.search(r"^rows=(.*)$", PAGE, re.MULTILINE)[1].split(",")]
    assert found["checked"]["influence"].verdict == "problem"
    for fit, sample in [(found["fit"], data), (found["trimmed"], data.drop(index=rows))]:
        formula = "np.log(passengers) ~ np.log(fare) + EntityEffects + TimeEffects"
        model = PanelOLS.from_formula(formula, sample.set_index(["route", "year"]))
        peer = model.fit(cov_type="clustered", cluster_entity=True, debiased=False, auto_df=False, count_effects=False)
        # CR1 counts the slope and the years, but not the routes, which are the clusters.
        n, routes, k = len(sample), sample.route.nunique(), 1 + sample.year.nunique()
        assert fit.nobs == n
        assert_agrees(fit.coef, peer.params)
        assert_agrees(fit.with_vcov("CR1").se, peer.std_errors * np.sqrt(routes / (routes - 1) * (n - 1) / (n - k)))
        assert f"{peer.params.iloc[0]:.2f}" in PAGE
