"""`focus` changes no estimate, and everything that is shown leads with it."""

import pickle

import numpy as np
import pandas as pd
import pytest

import leastwise as lw

FORMULA = "y ~ x + log(p) + d * g + z + z^2"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(rng.normal(size=(300, 4)), columns=list("xzue"))
    frame = frame.assign(p=rng.lognormal(size=300), d=1 * (rng.random(300) < 0.5), g=rng.choice(list("abc"), 300))
    return frame.assign(y=frame.x + frame.d + frame.z + frame.e, t=np.arange(300))


@pytest.mark.parametrize(
    ("focus", "first_term", "keys"),
    [
        ("x", "x", ("x",)),
        ("X", "x", ("x",)),
        ("p", "log(p)", ("p",)),
        ("np.log(p)", "log(p)", ("p",)),
        ("z", "z", ("z",)),
        ("g[T.c]", "g[T.c]", ("g[T.c]",)),
        ("g:d", "d:g[T.b]", ("d:g[T.b]", "d:g[T.c]")),
        ("d", "d", ("d", "d:g[T.b]", "d:g[T.c]")),
        (["z", "x"], "z", ("z", "x")),
    ],
)
def test_the_table_and_the_explanation_lead_with_it(data, focus, first_term, keys):
    plain, fit = lw.ols(FORMULA, data), lw.ols(FORMULA, data, focus=focus)
    assert fit.tidy().equals(plain.tidy())
    lines = str(fit).splitlines()
    assert lines[next(at for at, line in enumerate(lines) if line.startswith("---")) + 1].split()[0] == first_term
    sentences = {key: one.sentence for key, one in lw.explain(plain).accounts.items()}
    for explained in (lw.explain(fit), lw.explain(plain, focus=focus)):
        assert explained.focus == keys == tuple(explained.accounts)[: len(keys)]
        assert {key: one.sentence for key, one in explained.accounts.items()} == sentences
        assert str(explained).count("95% interval") < str(lw.explain(fit, detail=True)).count("95% interval")
        assert "Controls" in str(explained)


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (lw.ridge, {}),
        (lw.lad, {}),
        (lw.gls, {"errors": "ar1", "time": "t"}),
        (lw.eiv, {"reliability": {"z": 0.9}}),
    ],
)
def test_every_estimator_takes_it_and_refits_keep_it(data, estimator, options):
    fit = estimator("y ~ x + z", data, focus="z", **options)
    assert (
        fit.focus == fit.refit("y ~ z").focus == pickle.loads(pickle.dumps(fit)).focus == lw.check(fit).focus == ("z",)
    )
    assert fit.refit(focus=None).focus == lw.check(fit, focus=[]).focus == ()


def test_first_stages_drop_it(data):
    fit = lw.liml("y ~ z | x ~ u + p", data, focus="x")
    assert fit.first_stages["x"].focus == ()


@pytest.mark.parametrize("focus", ["y", "u", "xx", 3, ["x", None]])
def test_a_name_that_is_no_regressor_is_refused(data, focus, tmp_path):
    fit = lw.ols("y ~ z | x ~ u", data)
    for call in (lw.check, lw.explain, lw.plot, lambda fit, focus: lw.report(fit, tmp_path / "r.html", focus=focus)):
        with pytest.raises(lw.LeastwiseError, match="focus"):
            call(fit, focus=focus)
    with pytest.raises(lw.LeastwiseError, match="focus"):
        fit.refit(focus=focus)


def test_with_a_graph_it_is_the_exposure_and_the_other_way_round(data):
    fit, graph = lw.ols("y ~ x + d", data), "x -> y; d -> y"
    assert lw.explain(fit, focus="d", dag=graph)["d"].causal
    assert lw.check(fit, dag=graph, exposure="d").focus == ("d",)
    assert "effect of d on y" in lw.check(fit, dag=graph, focus="d")["exogeneity"].summary


@pytest.mark.parametrize("kind", ["fit", "regressors", "added_variable", "component_residual", "predictions"])
def test_plots_start_with_it(data, kind):
    figure = lw.plot(lw.ols("y ~ x + p + z", data), kind, focus="z")
    assert figure.axes[0].get_xlabel().startswith("z")


def test_a_wide_report_opens_with_the_answer_and_leaves_no_variable_out(tmp_path):
    rng = np.random.default_rng(0)
    names = [f"v{j}" for j in range(35)]
    data = pd.DataFrame(rng.normal(size=(1500, 36)), columns=[*names, "e"])
    data = data.assign(state=rng.integers(40, size=1500), trade=rng.integers(8, size=1500))
    data["y"] = data.v34 + data.v34**2 + data.e
    fit = lw.ols("y ~ C(state) + C(trade) + " + " + ".join(names), data)
    page = lw.report(fit, tmp_path / "wide.html", focus="v34").read_text()
    conclusion, meaning = page.split('id="conclusion"')[1].split('id="estimates"')[0].split('id="meaning"')
    assert "rise in v34" in conclusion and "misdescribes v34" in conclusion and "Add v34^2." in conclusion
    assert all(f"<strong>{name}</strong>" in meaning for name in [*names[:-1], "C(state)", "C(trade)"])
    assert [meaning.count(f'alt="{title}') for title in ("Coefficients", "Levels of")] == [2, 2]
