"""On data simulated from a graph, the recommended formula recovers the effect and the flagged ones do not."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from statsmodels.stats.multitest import multipletests

import leastwise as lw
from leastwise.causal import review_controls
from leastwise.causal.independence import MAX_TESTS
from leastwise.vcov.distributions import holm_adjusted

GRAPH = "Z -> X; Z -> Y; X -> D; D -> Y; A -> Y; B -> X; X -> C; X -> K; Y -> K"


def simulate(text, n=4000, seed=0):
    """Every arrow has slope 1, so in these graphs the total effect of X on Y is 1."""
    dag, rng, values = lw.Dag(text), np.random.default_rng(seed), {}

    def value(node):
        if node not in values:
            values[node] = rng.normal(size=n) + sum(value(cause) for cause, effect in dag.edges if effect == node)
        return values[node]

    return pd.DataFrame({node: value(node) for node in dag.nodes})


def recovers(fit):
    return abs(fit.coef["X"] - 1) < 4 * fit.se["X"]


@pytest.mark.parametrize(
    "formula, words, remedy",
    [
        ("Y ~ X", "omits the confounder Z. The path X <- Z -> Y stays open", "Y ~ X + Z"),
        ("Y ~ X + Z + D", "D is a mediator", "Y ~ X + Z"),
        ("Y ~ X + Z + K + K^2", "K is a collider", "Y ~ X + Z"),
        ("Y ~ X + A * D", "D is a mediator", "Y ~ X + A + Z"),
    ],
)
def test_flagged_formulas_are_biased_and_their_remedies_are_not(formula, words, remedy):
    fit = lw.ols(formula, simulate(GRAPH))
    review = review_controls(fit, GRAPH, "X")
    assert (review.verdict, review.identified, review.formula) == ("problem", False, remedy)
    assert words in review.summary
    assert not recovers(fit) and recovers(fit.refit(remedy))
    assert review_controls(fit.refit(remedy), GRAPH, "X").verdict == "no evidence"
    json.dumps(review.to_dict(), allow_nan=False)


def test_precision_advice_shrinks_the_error():
    fit = lw.ols("Y ~ X + Z + B + C", simulate(GRAPH))
    review = review_controls(fit, lw.Dag(GRAPH), "X")
    assert (review.verdict, review.identified, review.formula) == ("minor", True, "Y ~ X + Z + A")
    assert "Controlling for B and C costs precision" in review.summary and "Adding A would buy" in review.summary
    better = fit.refit(review.formula)
    assert recovers(better) and better.se["X"] < fit.se["X"] / 2
    assert review_controls(better, GRAPH, "X").formula is None


def test_m_bias():
    graph = "U -> X -> Y; U -> M; V -> M; V -> Y"
    fit = lw.ols("Y ~ X + M", simulate(graph).drop(columns=["U", "V"]))
    review = review_controls(fit, lw.Dag(graph, latent=["U", "V"]), "X")
    assert review.formula == "Y ~ X" and "M is a collider" in review.summary
    assert not recovers(fit) and recovers(fit.refit(review.formula))


def test_an_unmeasured_confounder_calls_for_the_instrument():
    graph = "B -> X -> Y; U -> X; U -> Y; L -> X; L -> U; A -> Y"
    fit = lw.ols("Y ~ X", simulate(graph).drop(columns="U"))
    review = review_controls(fit, graph)
    assert "U, which the data does not measure" in review.summary
    remedy = fit.refit(review.formula)
    assert remedy.method == "iv" and recovers(remedy) and not recovers(fit)
    assert review_controls(remedy, graph).verdict == "handled"
    leaky = fit.refit("Y ~ 1 | X ~ L")
    review = review_controls(leaky, graph)
    assert review.verdict == "problem" and "L -> U -> Y" in review.summary
    assert not recovers(leaky) and recovers(leaky.refit(review.formula))
    assert recovers(fit.refit(review_controls(fit.refit("Y ~ X * A + X^2"), graph, "X").formula))


def test_no_remedy_is_invented():
    review = review_controls(lw.ols("Y ~ X", simulate("X -> Y")), "X -> Y; X <-> Y")
    assert (review.verdict, review.formula, review.tests) == ("problem", None, ())


def test_absorbed_effects_are_controls():
    data = simulate("X -> Y", n=900).assign(firm=np.arange(900) // 9)
    graph = "firm -> X -> Y; firm -> Y"
    assert review_controls(lw.ols("Y ~ X | firm", data), graph).identified
    assert review_controls(lw.ols("Y ~ X | firm", data), "X -> firm -> Y").formula == "Y ~ X"
    unknown = review_controls(lw.ols("Y ~ X | firm", data), "X -> Y")
    assert (unknown.verdict, unknown.identified) == ("not testable", None)


def test_a_missing_arrow_is_found():
    fit = lw.ols("Y ~ X + Z", simulate(GRAPH + "; A -> X"))
    review = review_controls(fit, GRAPH, "X")
    assert review.identified and review.verdict == "problem" and not review.supports_cause
    assert "A and X are unrelated" in review.summary
    assert len(review.tests) == min(MAX_TESTS, len(lw.Dag(GRAPH).implied_independences()))
    assert not lw.explain(fit, dag=GRAPH, exposure="X")["X"].causal


def test_independences_are_robust_regressions_in_the_models_own_forms():
    data = simulate("B -> X -> Y; A -> Y", n=500)
    data = data.assign(Y=np.exp(data.Y), B=np.where(data.B > 0, "yes", "no"))
    fit = lw.ols("log(Y) ~ X", data)
    (test,) = review_controls(fit, "B -> X -> Y").tests
    assert test.null == "B and Y are unrelated given X"
    assert test.p == approx(lw.ols("log(Y) ~ X + B", data).p["B[T.yes]"])


def test_a_true_graph_is_seldom_rejected():
    graph = "B -> X -> Y; Z -> X; Z -> Y; A -> Y"
    reviews = (review_controls(lw.ols("Y ~ X + Z", simulate(graph, 80, seed)), graph, "X") for seed in range(100))
    assert sum(review.verdict == "problem" for review in reviews) <= 10


def test_holm_matches_a_peer():
    p = [0.01, 0.04, 0.03, 0.5, 0.0001]
    assert holm_adjusted([*p, np.nan]) == approx([*multipletests(p, method="holm")[1], np.nan], nan_ok=True)


def test_only_an_identified_exposure_is_read_causally():
    data = simulate(GRAPH)
    found = lw.explain(lw.ols("Y ~ X + Z", data), dag=GRAPH, exposure="X")
    assert found["X"].sentence.startswith("If the graph is right, a one-unit rise in X raises Y by")
    assert "is associated with" in found["Z"].sentence
    assert [effect.causal for effect in found.values()] == [True, False, False]
    found = lw.explain(lw.ols("Y ~ X", data), dag=GRAPH, exposure="X")
    assert "is associated with" in found["X"].sentence
    assert any("X is not read as a cause" in note and "Y ~ X + Z" in note for note in found.notes)


def test_a_lag_is_a_variable_of_its_own():
    fit = lw.ols("Y ~ X + lag(Y)", simulate("X -> Y", n=200).assign(t=np.arange(200)), time="t")
    assert review_controls(fit, "X -> Y", "X").identified is None
    assert review_controls(fit, '"lag(Y)" -> X -> Y; "lag(Y)" -> Y', "X").identified


@pytest.mark.parametrize(
    "graph, exposure, message",
    [
        (GRAPH, None, "Name it with exposure="),
        (GRAPH, "A", "not a regressor"),
        ("X -> W", "X", "no variable 'Y', the outcome"),
        ("Z -> Y", "X", "no variable 'X'"),
    ],
)
def test_bad_input(graph, exposure, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        review_controls(lw.ols("Y ~ X + Z", simulate(GRAPH, n=50)), graph, exposure)


def test_independences_keep_the_models_interactions():
    data = simulate("B -> X; Z -> X; Y", n=500)
    data = data.assign(Z=np.where(data.Z > 0, "a", "b"), Y=data.Y + data.X * (data.Z > 0))
    tests = review_controls(lw.ols("Y ~ X * Z", data), "B -> X -> Y; Z -> X; Z -> Y", "X").tests
    assert tests[0].statistic == approx(lw.ols("Y ~ X * Z + B", data).t["B"] ** 2)


def test_categories_are_tested_whatever_their_codes_and_order():
    data = simulate("A -> B -> Y; X -> Y", n=500)
    data = data.assign(A=np.where(data.A > 0, 1, 2), B=100 * np.digitize(data.B, [-1, 1]))
    graph = "A -> Y; B -> Y; X -> Y"
    first, second = (
        review_controls(lw.ols("Y ~ X + C(A) + C(B)", frame), graph, "X") for frame in (data, data.iloc[::-1])
    )
    assert first.verdict == "problem" and "A and B are unrelated" in first.summary
    assert [test.statistic for test in first.tests] == approx([test.statistic for test in second.tests])


def test_a_number_cut_into_categories_is_still_tested():
    data = simulate("A -> B; A -> Y; X -> Y", n=500)
    review = review_controls(lw.ols("Y ~ X + C(A > 0)", data), "A -> Y; B -> Y; X -> Y", "X")
    assert review.verdict == "problem" and "A and B are unrelated" in review.summary
