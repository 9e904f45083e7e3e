"""What surrounds the sentences: notes, labels, units, the working, and the result as an object."""

import json
import math

import numpy as np
import pytest
from pytest import approx

import leastwise as lw


def test_variables_that_cannot_move_apart_are_noted(data):
    data = data.assign(xsq=(data.x**2).astype("float32"))
    assert lw.explain(lw.ols("y ~ x + xsq + z", data)).notes[0].startswith("xsq holds x^2,")
    assert "all move with x" in lw.explain(lw.ols("y ~ x + C(x > 5)", data)).notes[0]
    assert lw.explain(lw.ols("y ~ x + d + z", data)).notes[0].startswith("These are associations")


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


def test_notes_cover_the_fit(data):
    fit = lw.ols("y ~ x + d", data, level=0.9)
    found = lw.explain(fit)
    notes = " ".join(found.notes)
    assert f"R² is {fit.r2:.3f}" in notes
    assert f"The standard error of the regression is {fit.sigma:.3f}" in notes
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
