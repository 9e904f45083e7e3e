import numpy as np
import polars as pl
import pytest
from every_fit import CALLS, DATA, simulated
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, cross_val_predict

import leastwise as lw
from leastwise.blocks import sources
from leastwise.model import validation
from leastwise.model.held_out import plan_folds


def score(*fits, **options):
    return lw.validate(*fits, **options).results[0]


@pytest.mark.parametrize(
    ("cluster", "splitter"), [(None, LeaveOneOut), ("firm", LeaveOneGroupOut), ("t", LeaveOneGroupOut)]
)
def test_matches_scikit_learn(cluster, splitter):
    x, y = DATA.select("x", "d").to_numpy(), DATA["y"].to_numpy()
    errors = y - cross_val_predict(LinearRegression(), x, y, cv=splitter(), groups=cluster and DATA[cluster])
    found = score(lw.ols("y ~ x + d", DATA, cluster=cluster), folds="loo")
    expected = np.sqrt(np.mean(errors**2)), np.abs(errors).mean(), 1 - np.mean(errors**2) / y.var()
    assert (found.rmse, found.mae, found.r2) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("folds", [5, 40, "loo"])
@pytest.mark.parametrize("formula", ["y ~ x*g + gappy", "y ~ poly(x, 3) + C(f * (t > 0))", "y ~ 0 + x", "y ~ 1"])
def test_one_pass_is_the_same_as_fitting_again(formula, folds, monkeypatch):
    fit = lw.ols(formula, DATA.head(80))
    quick = score(fit, folds=folds)
    monkeypatch.setattr(validation, "has_shortcut", lambda fit, plan: False)
    slow = score(fit, folds=folds)
    assert quick[2:5] == pytest.approx(slow[2:5], rel=1e-9)
    assert quick.coverage == pytest.approx(slow.coverage, abs=0.06)


@pytest.mark.parametrize(
    "make",
    [
        lambda data: lw.ols("log(size) ~ bs(x, 5) + gappy + C(year, min_count=11)", data, impute="indicator"),
        lambda data: lw.ridge("log(size) ~ x + d + g", data),
        lambda data: lw.ols("log(size) ~ x | firm", data, weights="w", vcov="HC1"),
    ],
)
def test_everything_is_learned_inside_each_fold(make):
    fit = make(DATA)
    numbers, parts = plan_folds([fit], 4, 0, 0.95).numbers, []
    for fold in range(4):
        test = DATA.filter(numbers == fold)
        found = make(DATA.filter(numbers != fold)).predict(test, "prediction", original_units=True, unseen="average")
        parts.append(found.with_columns(test["size"]))
    rows, found = pl.concat(parts), score(fit, folds=4)
    assert found.rmse == pytest.approx(np.sqrt(((rows["size"] - rows["fit"]) ** 2).mean()), rel=1e-7)
    assert found.coverage == pytest.approx(rows["size"].is_between(rows["low"], rows["high"]).mean())


def test_folds_roll_forward_in_time():
    shuffled, errors = DATA.sample(fraction=1, shuffle=True, seed=1), []
    for start in (121, 161, 201):
        fit = lw.ols("y ~ x + lag(y)", DATA.head(start), time="t")
        errors += list((DATA["y"] - fit.predict(DATA)["fit"])[start : start + 40])
    found = lw.validate(lw.ols("y ~ x + lag(y)", shuffled, time="t"), folds=3)
    assert (found.rows, found.results[0].rmse) == (119, pytest.approx(np.sqrt(np.mean(np.square(errors)))))


def test_logs_compare_with_levels_on_common_rows():
    data = simulated(3000).with_columns(price=(1 + pl.col("x") + 0.3 * pl.col("z")).exp())
    level, logged = lw.ols("price ~ x + gappy", data), lw.ols("log(price) ~ x", data)
    found = lw.validate({"level": level, "log": logged})
    assert (found.best, found.rows, found.outcome) == (logged, level.nobs, "price")
    assert found.scores["rank"].to_list() == [2, 1] and f"the {level.nobs:,} rows" in " ".join(found.notes)
    best = (data["price"] - (1 + data["x"] + 0.045).exp()).filter(data["gappy"].is_not_nan())
    assert found.results[1].rmse == pytest.approx(np.sqrt((best**2).mean()), rel=0.03)
    assert found.results[1].coverage == pytest.approx(0.95, abs=0.01)


def test_textbook_intervals_are_judged_as_they_are():
    data = simulated(3000).with_columns(y=pl.col("x") + pl.col("z") ** 3)
    robust, textbook = lw.validate(lw.ols("y ~ x", data), lw.ols("y ~ x", data, vcov="iid"), level=0.5).results
    assert robust.coverage == pytest.approx(0.5, abs=0.02) and textbook.coverage > 0.75


@pytest.mark.parametrize("name", [name for name in CALLS if name not in ("saturated", "tiny", "did", "did by cohort")])
def test_every_fit_has_a_score(name):
    found = lw.validate(CALLS[name](), folds=3)
    assert np.isfinite(found.results[0][2:]).all() and "Held-out error" in str(found)


def test_units_blocks_and_frames_change_nothing(monkeypatch, tmp_path):
    expected = score(lw.ols("y ~ x + g", DATA))
    DATA.write_csv(path := tmp_path / "data.csv")
    monkeypatch.setattr(sources, "BLOCK_ROWS", 50)
    for data in (DATA.to_pandas(), path, DATA.with_columns(x=1e3 * pl.col("x") + 1e7, y=pl.col("y") + 1e6)):
        assert score(lw.ols("y ~ x + g", data))[2:] == pytest.approx(expected[2:], rel=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: lw.validate(), "one or more"),
        (lambda fit: lw.validate(fit, folds=1), "at least 2"),
        (lambda fit: lw.validate(fit, lw.ols("d ~ x", DATA)), "one outcome"),
        (lambda fit: lw.validate(fit, lw.ols("y ~ x", DATA.head(99))), "same data"),
        (lambda fit: lw.validate(fit, lw.ols("y ~ x", simulated(seed=5))), "same data"),
        (lambda fit: lw.validate(fit, lw.ols("y ~ x", DATA.reverse())), "same data"),
        (lambda fit: lw.validate(CALLS["did"]()), "every row"),
        (lambda fit: lw.validate(lw.ols("y ~ x + d + z", DATA.head(5)), folds=2), "without one of the folds"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        call(lw.ols("y ~ x", DATA))


def test_a_table_keeps_aic_for_one_outcome():
    level, other, logged = (lw.ols(formula, DATA) for formula in ("size ~ x", "size ~ d", "log(size) ~ x"))
    assert f"{level.aic:,.1f}" in lw.table([level, other], statistics=["aic"]).to_text()
    text = lw.table([level, logged], statistics=["aic"]).to_text()
    assert f"{level.aic:,.1f}" not in text and "different outcomes" in " ".join(text.split())
