"""Effects are averaged only over cases that can occur, or over those that the user asks for."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import leastwise as lw
from leastwise.blocks import sources


@pytest.fixture
def running():
    rng = np.random.default_rng(8)
    x = rng.uniform(20, 80, 1500)
    frame = pd.DataFrame({"x": x, "z": rng.normal(size=1500), "over": 1 * (x > 50), "under": 1 * (x < 50)})
    frame = frame.assign(side=np.where(x > 50, "right", "left"), flag=x > 50, g=rng.choice(list("abc"), 1500))
    return frame.assign(y=5 * frame.over - frame.over * (x - 50) ** 2 / 20 + frame.z + rng.normal(size=1500))


@pytest.mark.parametrize(
    ("name", "key", "sign"),
    [
        ("over", "over", 1),
        ("under", "under", -1),
        ("side", "side[T.right]", 1),
        ("flag", "flag", 1),
        ("C(over)", "over", 1),
    ],
)
def test_a_discontinuity_is_read_at_its_cutoff(running, name, key, sign):
    jump = lw.ols("y ~ over * (c + c^2) + z", running.assign(c=running.x - 50))
    fit = lw.ols(f"y ~ {name} * (x + x^2) + z", running)
    effect = lw.explain(fit)[key]
    assert effect.estimate == approx(sign * jump.coef["over"]) == lw.slopes(fit)["estimate"][0]
    assert effect.high - effect.low == approx(jump.ci_high["over"] - jump.ci_low["over"])
    assert effect.sentence.startswith("At x = 50, where") and not effect.conditional


def test_slopes_along_the_running_variable_take_the_side_that_they_are_on(running):
    fit = lw.ols("y ~ over * (x + x^2)", running)
    for case in (one for one in lw.explain(fit)["x"].conditional if one.variable == "x"):
        ends = fit.predict({"x": [case.value - 0.5, case.value + 0.5], "over": int(case.value > 50)})["fit"]
        assert case.estimate == approx(ends[1] - ends[0])


def test_an_indicator_that_overlaps_is_averaged_as_usual(running):
    running.loc[0, "over"] = 1 - running.over[0]
    assert lw.explain(lw.ols("y ~ over * x", running))["over"].sentence.startswith("Averaged over the sample")


def test_a_ready_made_square_moves_with_its_variable(running):
    made = lw.ols("y ~ x + xsq + z", running.assign(xsq=running.x**2))
    written = lw.ols("y ~ x + x^2 + z", running)
    assert lw.explain(made)["xsq"].sentence == lw.explain(written)["x"].sentence
    assert list(lw.slopes(made)["estimate"]) == approx(list(lw.slopes(written)["estimate"]))


@pytest.mark.parametrize("options", [{}, {"freq": "f"}])
def test_the_typical_miss_is_the_median(running, options):
    data = running.assign(y=running.x + np.exp(2 * running.z), f=1 + running.over * 3)
    fit = lw.ols("y ~ x", data, **options)
    told = float(re.search(r"lies within about ([\d.]+)", " ".join(lw.explain(fit).notes))[1])
    assert told == approx(np.median(fit.residuals().abs().repeat(data.f if options else 1)), abs=0.06)


def test_seasons_have_their_names():
    days = pd.date_range("2020-01-01", periods=500)
    data = pd.DataFrame({"day": days, "y": np.sin(np.arange(500.0))})
    for part, level, words in [
        ("weekday", 2, "day on a Tuesday rather than Monday"),
        ("month", 3, "day in March rather than January"),
        ("quarter", 4, "day in the fourth quarter rather than the first quarter"),
    ]:
        assert words in lw.explain(lw.ols(f"y ~ C({part}(day))", data))[f"C({part}(day))[T.{level}]"].sentence


def numerical(fit, rows, name):
    if name == "g[T.b]":
        return (fit.predict(rows.assign(g="b"))["fit"] - fit.predict(rows.assign(g="a"))["fit"]).mean()
    above, below = (fit.predict(rows.assign(**{name: rows[name] + step}))["fit"] for step in (1e-4, -1e-4))
    return (above - below).mean() / 2e-4


@pytest.mark.parametrize("by", [None, "side", ["g", "over"]])
@pytest.mark.parametrize("at", [None, {"x": [30, 60.5]}, {"z": 2, "x": 40}])
def test_slopes_by_group_and_at_values(running, by, at, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_ROWS", 400)
    running.loc[:9, "side"] = None
    fit = lw.ols("y ~ log(x) * z + g * x + z^2", running)
    found, keys = lw.slopes(fit, by=by, at=at), [by] if isinstance(by, str) else by or []
    groups = len(running[keys].dropna().drop_duplicates()) if keys else 1
    assert len(found) == 4 * groups * (2 if at == {"x": [30, 60.5]} else 1)
    for row in found[found.term != "g[T.c]"].to_dict("records"):
        rows = running[np.all([running[key] == row[key] for key in keys] + [running.x > 0], axis=0)]
        expected = numerical(fit, rows.assign(**{name: row[name] for name in at or ()}), row["term"])
        assert row["estimate"] == approx(expected, rel=1e-6)


def test_the_error_at_a_value_is_that_of_the_combination(running, tmp_path):
    pl.from_pandas(running).write_csv(tmp_path / "rows.csv")
    fit = lw.ols("y ~ z * g", tmp_path / "rows.csv", cluster="x")
    row = lw.slopes(fit, at={"g": "c"}, by="side").filter(term="z").row(0, named=True)
    test = lw.wald(fit, "z + z:g[T.c]")
    assert (row["g"], row["side"]) == ("c", "left")
    assert (row["estimate"], row["conf_low"]) == approx((test.estimate, test.low))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "nope"}, "no column"),
        ({"at": {"y": 1}}, "no variable of the model"),
        ({"at": {"g": "d"}}, "no level"),
        ({"at": {"x": "tall"}}, "is a number"),
        ({"at": {"x": []}}, "no value"),
        ({"at": 3}, "maps variables"),
        ({"at": {"x": [1, 2]}, "by": "z"}, "at most 2,000"),
        ({"at": {"g": "a"}, "by": "g"}, "two columns"),
    ],
)
def test_bad_cases_are_refused(running, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.slopes(lw.ols("y ~ x * g", running), **options)


def test_at_takes_a_date(running):
    data = running.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(running.index, "D"), days=running.index)
    dated = lw.slopes(lw.ols("y ~ z * day", data), at={"day": "2020-01-11"})
    assert dated.day[0] == pd.Timestamp("2020-01-11")
    assert dated.estimate[0] == approx(lw.slopes(lw.ols("y ~ z * days", data), at={"days": 10}).estimate[0])


def test_the_picture_of_a_discontinuity_is_one_curve_with_a_jump(running):
    fit = lw.ols("y ~ over * (x + x^2)", running)
    (ax,) = lw.plot(fit, "predictions").axes
    ((x, y),) = (line.get_data() for line in ax.lines if line.get_gid() == "fit")
    assert y == approx(fit.predict({"x": x, "over": 1 * (x > 50)})["fit"].to_numpy())
