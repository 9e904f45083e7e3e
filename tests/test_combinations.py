"""Every estimator with every covariance, weighting and source, through everything that takes a fit.

Each cell works or refuses with its reason, and no cell changes the numbers that another route gives.
"""

import json
import pickle
from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest

import leastwise as lw
from leastwise.data import sources
from leastwise.reporting.plots import KINDS

MODELS = {
    "ols": (lw.ols, "y ~ x + d + g", {}),
    "absorbed": (lw.ols, "y ~ x + d | firm + year", {}),
    "instruments": (lw.ols, "y ~ x + g | d ~ z1 + z2", {}),
    "both": (lw.ols, "y ~ x | firm | d ~ z1", {}),
    "ar1": (lw.gls, "y ~ x + d", {"errors": "ar1", "time": "year", "panel": "firm"}),
    "hetero": (lw.gls, "y ~ x + d", {"errors": "hetero"}),
    "known": (lw.gls, "y ~ x + d", {"errors": 0.5 ** np.abs(np.subtract.outer(np.arange(120), np.arange(120)))}),
    "ridge": (lw.ridge, "y ~ x + d + g", {}),
    "lad": (lw.lad, "y ~ x + d + g", {"quantile": 0.4}),
    "eiv": (lw.eiv, "y ~ x + d + g", {"reliability": {"x": 0.9}}),
}
COVARIANCES = {
    "default": {},
    **{kind: {"vcov": kind} for kind in ("iid", "HC0", "HC1", "HC2", "HC3")},
    "cluster": {"cluster": "firm"},
    **{kind: {"vcov": kind, "cluster": "firm"} for kind in ("CR1", "CR2", "CR3")},
    "two-way": {"cluster": ["firm", "year"]},
    "NW": {"vcov": "NW", "time": "year", "panel": "firm"},
    "DK": {"vcov": "DK", "time": "year", "lags": 2},
    "bootstrap": {"vcov": "bootstrap", "draws": 199},
    "cluster bootstrap": {"vcov": "bootstrap", "cluster": "firm", "draws": 199},
}
WEIGHTS = {"unweighted": {}, "weights": {"weights": "w"}, "freq": {"freq": "f"}}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(9)
    x, z1, z2, u, e = rng.normal(size=(5, 120))
    frame = pd.DataFrame({"x": x, "z1": z1, "z2": z2, "d": z1 + z2 + u, "g": rng.choice(list("abc"), 120)})
    frame = frame.assign(firm=np.arange(120) // 8, year=2000 + np.arange(120) % 8, y=x + frame.d + u / 2 + e)
    frame = frame.assign(w=rng.uniform(0.5, 2, 120), f=rng.integers(1, 4, 120))
    frame.loc[[5, 77], "x"] = np.nan
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


@pytest.fixture(scope="module")
def parquet(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("combinations") / "data.parquet"
    data.to_parquet(path)
    return path


def must_refuse(model, covariance, weighting):
    kind = COVARIANCES[covariance].get("vcov")
    return (
        (model in ("lad", "eiv") and kind in ("HC2", "HC3", "CR2", "CR3", "bootstrap"))
        or (model in ("instruments", "both") and kind == "bootstrap")
        or (weighting == "freq" and (kind == "NW" or model == "ar1"))
        or (model == "known" and weighting != "unweighted")
    )


def fitted(model, covariance, weighting, data):
    estimator, formula, options = MODELS[model]
    return estimator(formula, data, **(options | COVARIANCES[covariance] | WEIGHTS[weighting]))


def numbers(fit):
    return [list(getattr(fit, name).values()) for name in ("coef", "se", "p", "ci_low")]


@pytest.mark.parametrize(("model", "covariance", "weighting"), list(product(MODELS, COVARIANCES, WEIGHTS)))
def test_each_cell_works_or_refuses(data, parquet, monkeypatch, model, covariance, weighting):
    if must_refuse(model, covariance, weighting):
        with pytest.raises(lw.LeastwiseError):
            fitted(model, covariance, weighting, data)
        return
    fit = fitted(model, covariance, weighting, data)
    expected = numbers(fit)
    assert np.isfinite(expected[: 1 if model == "ridge" else None]).all()
    np.testing.assert_allclose(expected[0], list(fitted(model, "default", weighting, data).coef.values()), rtol=1e-9)
    np.testing.assert_allclose(fit.fitted() + fit.residuals(), data.y + 0 * data.x, atol=1e-10)
    np.testing.assert_allclose(fit.predict(data)["fit"], fit.fitted(), atol=1e-8)
    with suppress(lw.LeastwiseError):
        band = fit.predict(data.dropna().head(3), interval="confidence")
        assert ((band.low < band.fit) & (band.fit < band.high)).all()
    explained, checked = lw.explain(fit), lw.check(fit)
    assert explained["d"].estimate == pytest.approx(fit.coef["d"])
    assert len(checked) == 7
    for result in (fit, explained, checked, lw.table(fit), pickle.loads(pickle.dumps(fit))):
        assert "nan" not in str(result).lower().split()
        json.dumps(result.to_dict(), allow_nan=False)
    np.testing.assert_allclose(numbers(fitted(model, covariance, weighting, pl.from_pandas(data))), expected, rtol=1e-8)
    monkeypatch.setattr(sources, "WHOLE_BYTES", 0)
    monkeypatch.setattr(sources, "BLOCK_ROWS", 50)
    np.testing.assert_allclose(numbers(fitted(model, covariance, weighting, parquet)), expected, rtol=1e-7)


@pytest.mark.parametrize("covariance", ["default", "cluster", "DK"])
@pytest.mark.parametrize("model", [model for model in MODELS if model != "known"])
def test_rows_outside_where_leave_no_trace(data, tmp_path, model, covariance):
    strange = data.assign(x=-999.0, y=1e6, w=-1.0, g="A", firm=data.firm + 7, year=data.year + 0.5)
    both = pd.concat([data.assign(keep=1), strange.assign(keep=0), data.assign(keep=None)], ignore_index=True)
    estimator, formula, options = MODELS[model]
    fit = estimator(formula, both, where="keep == 1", weights="w", **(options | COVARIANCES[covariance]))
    expected = fitted(model, covariance, "weights", data)
    for change in (
        lambda fit: fit,
        lambda fit: fit.with_vcov("HC1"),
        lambda fit: fit.refit(formula.replace("x", "x + x^2")) if model != "eiv" else fit.refit("y ~ x"),
        lambda fit: pickle.loads(pickle.dumps(fit)),
        lambda fit: fit.first_stages["d"] if "~ z1" in formula else fit,
    ):
        np.testing.assert_allclose(numbers(change(fit)), numbers(change(expected)), rtol=1e-7)
    np.testing.assert_allclose(fit.predict(data), expected.predict(data), rtol=1e-7)
    assert fit.residuals()[len(data) :].isna().all()
    assert str(lw.explain(fit)) == str(lw.explain(expected))
    assert [found.verdict for found in lw.check(fit).values()] == [own.verdict for own in lw.check(expected).values()]
    assert "keep == 1" in " ".join(str(lw.table(fit)).split())
    if (model, covariance) == ("ols", "default"):
        steps = [lw.compare(one.refit("y ~ x + d"), one).tests[0].p for one in (fit, expected)]
        assert steps[0] == pytest.approx(steps[1])
        frames = [lw.plot(one, "residuals").axes[0].axis() for one in (fit, expected)]
        assert frames[0] == pytest.approx(frames[1])
        assert "keep == 1" in lw.report(fit, tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("model", "covariance", "weighting"),
    list(
        zip(
            MODELS,
            ["bootstrap", "DK", "two-way", "CR2", "NW", "HC3", "default", "iid", "cluster", "CR1"],
            ["freq", "weights", "unweighted"] * 4,
            strict=False,
        )
    ),
)
def test_plots_and_the_report(parquet, tmp_path, model, covariance, weighting):
    fit, drawn = fitted(model, covariance, "unweighted" if model == "known" else weighting, parquet), []
    for kind in KINDS:
        with suppress(lw.LeastwiseError):
            drawn.append(lw.plot(fit, kind))
    assert len(drawn) >= 4 and all(figure.axes for figure in drawn)
    assert fit.terms[-1] in lw.report(fit, tmp_path / "report.html").read_text("utf-8")
