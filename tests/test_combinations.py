"""Every estimator with every covariance, weighting and source, through everything that takes a fit.

Each cell works or refuses with its reason, and no cell changes the numbers that another route gives.
"""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from grid import CELLS, COVARIANCES, MODELS, fitted, must_refuse, panel

import leastwise as lw
from leastwise.blocks import sources
from leastwise.output.plots import KINDS

SHRUNKEN = ("ridge", "lasso")


@pytest.fixture(scope="module")
def data():
    return panel()


@pytest.fixture(scope="module")
def parquet(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("combinations") / "data.parquet"
    data.to_parquet(path)
    return path


def numbers(fit):
    return [list(getattr(fit, name).values()) for name in ("coef", "se", "p", "ci_low")]


@pytest.mark.parametrize(("model", "covariance", "weighting"), CELLS)
def test_each_cell_works_or_refuses(data, parquet, monkeypatch, model, covariance, weighting):
    if must_refuse(model, covariance, weighting):
        with pytest.raises(lw.LeastwiseError):
            fitted(model, covariance, weighting, data)
        return
    fit = fitted(model, covariance, weighting, data)
    expected = numbers(fit)
    assert np.isfinite(expected[: 1 if model in SHRUNKEN else None]).all()
    default = fitted(model, "default", weighting, data)
    # Clusters and time shape the lasso's folds, and so its penalty.
    default = default.refit(penalty=fit.penalty) if model == "lasso" else default
    np.testing.assert_allclose(expected[0], list(default.coef.values()), rtol=1e-9)
    outcome = {"logit": data.y > 0, "probit": data.y > 0, "poisson": data.y**2}.get(model, data.y)
    np.testing.assert_allclose(fit.fitted() + fit.residuals(), outcome + 0 * data.x, atol=1e-10)
    np.testing.assert_allclose(fit.predict(data)["fit"], fit.fitted(), atol=1e-8)
    if model in ("absorbed", "both", *SHRUNKEN, "poisson", "slopes"):
        with pytest.raises(lw.LeastwiseError, match="no standard errors"):
            fit.predict(data, interval="confidence")
    else:
        band = fit.predict(data.dropna().head(3), interval="confidence")
        assert ((band.low < band.fit) & (band.fit < band.high)).all()
    explained, checked = lw.explain(fit), lw.check(fit)
    slope = 100 * np.expm1(fit.coef["d"]) if model == "poisson" else fit.coef["d"]
    slope = 100 * lw.slopes(fit).estimate[1] if model in ("logit", "probit") else slope
    assert explained["d"].estimate == pytest.approx(slope)
    assert len(checked) == 7 + ("instruments" in checked) + ("calibration" in checked)
    np.testing.assert_allclose(
        numbers(fit.refit(vcov=fit.vcov) if model not in SHRUNKEN else fit), expected, rtol=1e-12
    )
    for result in (fit, explained, checked, lw.table(fit), pickle.loads(pickle.dumps(fit))):
        assert "nan" not in str(result).lower().split()
        json.dumps(result.to_dict(), allow_nan=False)
    np.testing.assert_allclose(numbers(fitted(model, covariance, weighting, pl.from_pandas(data))), expected, rtol=1e-8)
    monkeypatch.setattr("leastwise.io.streams.WHOLE_BYTES", 0)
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
            ["bootstrap", "DK", "two-way", "CR2", "default", "NW", "HC3", "default", "iid", "cluster", "CR1"],
            ["freq", "weights", "unweighted", "freq"] + ["weights"] * 2 + ["unweighted", "freq", "weights"] * 2,
            strict=False,
        )
    ),
)
def test_plots_and_the_report(parquet, tmp_path, model, covariance, weighting):
    weighting = "unweighted" if model == "known" else weighting
    fit = fitted(model, covariance, weighting, parquet)
    refused = {
        "graph": True,
        "event_study": True,
        "forecast": True,
        "ridge_path": model not in SHRUNKEN,
        "added_variable": model in (*SHRUNKEN, "eiv"),
        "sensitivity": model not in ("ols", "absorbed"),
        "autocorrelation": weighting == "freq",
    }
    for kind in KINDS:
        if refused.get(kind):
            with pytest.raises(lw.LeastwiseError):
                lw.plot(fit, kind)
        else:
            assert lw.plot(fit, kind).axes
    assert fit.terms[-1] in lw.report(fit, tmp_path / "report.html").read_text("utf-8")
