"""Logit, probit and Poisson, against statsmodels and against themselves in other forms."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import leastwise as lw

FAMILIES = {
    "logit": sm.families.Binomial(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "poisson": sm.families.Poisson(),
}
every_family = pytest.mark.parametrize("name", FAMILIES)


def simulated(name, n=600, seed=0):
    rng = np.random.default_rng(seed)
    x, z, o = rng.normal(size=(3, n))
    frame = pd.DataFrame({"x": x, "z": z, "o": o / 4, "g": rng.choice(list("abc"), n), "firm": np.arange(n) % 15})
    eta = 0.5 * x - 0.3 * z + 0.4 * (frame.g == "b") + np.sin(frame.firm) / 3 + frame.o
    y = rng.poisson(np.exp(eta)) if name == "poisson" else rng.random(n) < special.expit(eta)
    return frame.assign(y=1.0 * y, w=rng.uniform(0.5, 2, n), f=rng.integers(1, 4, n), year=np.arange(n) // 15 % 8)


def fit(name, *arguments, **options):
    return getattr(lw, name)(*arguments, **options)


def peer(name, formula, data, **options):
    return smf.glm(formula, data, family=FAMILIES[name], **options).fit(tol=1e-13)


def same(first, second, rtol=1e-6):
    for field in ("coef", "se"):
        ours, theirs = getattr(first, field), getattr(second, field)
        assert_allclose([ours[term] for term in "xz"], [theirs[term] for term in "xz"], rtol=rtol)


@every_family
def test_estimates_with_weights_and_an_offset_are_those_of_statsmodels(name):
    data = simulated(name)
    ours = fit(name, "y ~ x + z + g", data, offset="o", weights="w", vcov="iid")
    theirs = peer(name, "y ~ x + z + g", data, offset=data.o, var_weights=data.w)
    for term in "xz":
        assert_allclose([ours.coef[term], ours.se[term]], [theirs.params[term], theirs.bse[term]], rtol=1e-6)
        assert_allclose(ours.p[term], theirs.pvalues[term], rtol=1e-4)
    assert_allclose(ours.deviance, theirs.deviance)
    assert_allclose(ours.fitted(), theirs.fittedvalues, rtol=1e-6)


@every_family
def test_predictions_and_their_intervals_are_on_the_scale_of_the_outcome(name):
    data, new = simulated(name), simulated(name, 20, seed=1)
    ours = fit(name, "y ~ x + g", data, offset="o", vcov="iid").predict(new, interval="confidence")
    theirs = peer(name, "y ~ x + g", data, offset=data.o).get_prediction(new, offset=new.o).summary_frame()
    assert_allclose(ours[["fit", "low", "high"]], theirs[["mean", "mean_ci_lower", "mean_ci_upper"]], rtol=1e-6)


@every_family
def test_average_slopes_are_those_of_statsmodels(name):
    data = simulated(name)
    theirs = getattr(smf, name)("y ~ x + z", data).fit(disp=0).get_margeff()
    ours = lw.slopes(fit(name, "y ~ x + z", data, vcov="iid"))
    assert_allclose(ours.estimate, theirs.margeff, rtol=1e-6)
    # Its probit uses the observed information, and R's glm the expected.
    assert_allclose(ours.std_error, theirs.margeff_se, rtol=0.02 if name == "probit" else 1e-5)


@every_family
def test_slopes_of_curves_and_levels_are_mean_changes_in_the_prediction(name):
    data = simulated(name)
    model = fit(name, "y ~ x*g + x^2 + z", data, offset="o")
    found = lw.slopes(model).set_index("term").estimate

    def mean(**changed):
        return model.predict(data.assign(**changed))["fit"].mean()

    assert_allclose(found["x"], (mean(x=data.x + 1e-5) - mean(x=data.x - 1e-5)) / 2e-5, rtol=1e-6)
    assert_allclose(found["g[T.b]"], mean(g="b") - mean(g="a"), rtol=1e-8)


@every_family
@pytest.mark.parametrize("options", [{"vcov": "iid"}, {"vcov": "HC0"}, {"vcov": "HC2", "weights": "w"}])
def test_absorbed_effects_are_indicators(name, options):
    data, plain = simulated(name), {} if name == "poisson" else {"correction": "none"}
    absorbed = fit(name, "y ~ x + z | firm + year", data, offset="o", **options, **plain)
    spelled = fit(name, "y ~ x + z + C(firm) + C(year)", data, offset="o", **options)
    same(absorbed, spelled, 1e-5)
    assert_allclose(absorbed.fitted(), spelled.fitted(), rtol=1e-5)
    assert_allclose(lw.slopes(absorbed).estimate, lw.slopes(spelled).estimate[:2], rtol=1e-5)


@every_family
@pytest.mark.parametrize("formula", ["y ~ x + z + g", "y ~ x + z | firm", "y ~ x + z | firm^year"])
def test_the_form_of_the_data_changes_nothing(name, formula, tmp_path):
    data = simulated(name)
    first = fit(name, formula, data)
    data.to_csv(tmp_path / "data.csv", index=False)
    data.to_parquet(tmp_path / "data.parquet", row_group_size=70)
    for other in (data.sample(frac=1, random_state=0), pl.from_pandas(data), *tmp_path.iterdir()):
        same(first, fit(name, formula, other))
    same(first, pickle.loads(pickle.dumps(first)))
    rescaled = fit(name, formula, data.assign(x=data.x * 1e6 + 1e8, y=data.y * (1e9 if name == "poisson" else 1)))
    assert_allclose([rescaled.coef["x"] * 1e6, rescaled.t["x"]], [first.coef["x"], first.t["x"]], rtol=1e-6)


@every_family
@pytest.mark.parametrize("formula", ["y ~ x + z + g", "y ~ x + z | firm^year"])
def test_frequencies_are_repeated_rows(name, formula):
    data = simulated(name)
    counted, repeated = fit(name, formula, data, freq="f"), fit(name, formula, data.loc[data.index.repeat(data.f)])
    same(counted, repeated)
    assert_allclose(counted.deviance, repeated.deviance)
    assert_allclose(lw.slopes(counted).estimate, lw.slopes(repeated).estimate, rtol=1e-6)


@every_family
def test_a_start_from_some_rows_ends_at_the_same_estimates(name):
    data = simulated(name, 120_000)
    ours, theirs = fit(name, "y ~ x + z", data, vcov="iid"), peer(name, "y ~ x + z", data)
    assert_allclose([*ours.coef.values(), *ours.se.values()], [*theirs.params, *theirs.bse], rtol=1e-6)


def test_shares_of_trials_are_the_trials_themselves():
    data = simulated("logit").assign(x=lambda own: own.x.round(), z=lambda own: own.z.round())
    shares = data.groupby(["x", "z"]).y.agg(y="mean", trials="size").reset_index()
    same(lw.logit("y ~ x + z", data, vcov="iid"), lw.logit("y ~ x + z", shares, weights="trials", vcov="iid"))


def test_booleans_and_two_labels_are_zero_and_one():
    data = simulated("logit")
    for outcome in (data.y > 0, np.where(data.y, "yes", "no"), pd.Categorical(np.where(data.y, "yes", "no"))):
        same(lw.logit("y ~ x + z", data), lw.logit("y ~ x + z", data.assign(y=outcome)))


@pytest.mark.parametrize(
    ("name", "formula", "message"),
    [
        ("logit", "f ~ x", "f includes '2', '3'"),
        ("probit", "g ~ x", "g has 3: 'a', 'b', 'c'"),
        ("poisson", "I(f - 2) ~ x", "cannot be negative.*-1"),
        ("poisson", "I(0 * f) ~ x", "nothing to explain"),
        ("logit", "I(firm > 7) ~ x | firm", "never varies within a group of firm"),
        ("logit", "I(x > 0.2) ~ x + z", "predicted perfectly in every row by x"),
        ("probit", "I(x + z > 0) ~ x + z", "predicted perfectly in every row by x and z"),
        ("poisson", "f ~ z | x ~ o", "instrument"),
    ],
)
def test_what_cannot_be_fitted_is_named(name, formula, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        fit(name, formula, simulated(name))


@every_family
@pytest.mark.parametrize("level", "ac")
@pytest.mark.parametrize("effects", ["", " | firm"])
def test_a_level_with_no_events_is_dropped_and_named(name, level, effects):
    data, formula = simulated(name), f"y ~ x + z + g{effects}"
    found = fit(name, formula, data.assign(y=data.y * (data.g != level)))
    same(found, fit(name, formula, data[data.g != level]))
    assert found.dropped_rows == {"predicted perfectly": (data.g == level).sum()}
    assert "perfectly by g" in " ".join(found.notes)
    assert max(found.se.values()) < 1


@every_family
def test_separation_by_a_combination_of_columns_is_found(name):
    data = simulated(name)
    gap = np.where((data.y == 0) & (data.index % 9 == 0), data.w, 0.0)
    data = data.assign(a=data.o + gap)
    same(fit(name, "y ~ x + z + o + a", data), fit(name, "y ~ x + z + o", data[gap == 0]))


def test_separation_by_two_effects_together_is_found():
    """Two sets of firms and years are linked only by rows of zero, in one direction."""
    data = simulated("poisson", 1200)
    early, old = data.year < 4, data.firm < 7
    data = data.assign(y=data.y * (early == old))[early | ~old]
    found = lw.poisson("y ~ x + z | firm + year", data, vcov="HC0")
    same(found, lw.poisson("y ~ x + z | firm + year", data[(data.year < 4) == (data.firm < 7)], vcov="HC0"))
    assert found.dropped_rows == {"predicted perfectly": (early & ~old).sum()}


def test_a_strong_regressor_that_does_not_separate_keeps_its_rows():
    x = np.linspace(-1, 1, 200)
    y = 1.0 * (x > 0)
    y[[99, 100]] = y[[100, 99]]
    data = pd.DataFrame({"x": x, "y": y})
    found = lw.logit("y ~ x", data)
    assert found.nobs == 200
    assert abs(x @ (y - found.fitted())) < 1e-9


def test_a_fit_that_does_not_converge_is_no_result(monkeypatch):
    monkeypatch.setattr("leastwise.estimators.irls.MAX_STEPS", 2)
    with pytest.raises(lw.LeastwiseError, match="did not converge"):
        lw.poisson("y ~ x", simulated("poisson"))


def test_nested_fits_are_compared_by_their_robust_errors():
    data = simulated("logit")
    small, large = lw.logit("y ~ x", data), lw.logit("y ~ x + z", data)
    assert_allclose(lw.compare(small, large).tests[0].p, large.p["z"], rtol=1e-6)


@every_family
@pytest.mark.parametrize("scale", [1, -0.02, 1e-4])
def test_a_start_from_the_head_of_a_file_ends_at_the_same_estimates(name, scale, tmp_path, monkeypatch):
    data = simulated(name, 30_000)
    data.loc[:4999, "x"] *= scale
    for part, rows in enumerate((data[:5000], data[5000:])):
        rows.to_parquet(tmp_path / f"{part}.parquet")
    monkeypatch.setattr("leastwise.io.streams.WHOLE_BYTES", 0)
    same(fit(name, "y ~ x + z + g", tmp_path), fit(name, "y ~ x + z + g", data))
