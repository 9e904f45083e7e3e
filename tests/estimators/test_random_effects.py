"""Random effects against generalised least squares on the whole covariance matrix."""

import numpy as np
import polars as pl
import pytest

import leastwise as lw

FORMULA = "y ~ x + size"


def panel(units=30, related=0.0, seed=0, shared=2.0):
    rng = np.random.default_rng(seed)
    unit = np.repeat(np.arange(units), rng.integers(1, 8, units))
    effect, size = rng.normal(size=(2, units))[:, unit]
    x, e = rng.normal(size=(2, len(unit)))
    x += related * effect
    extras = {"w": rng.uniform(0.5, 3, len(unit)), "f": rng.integers(1, 4, len(unit))}
    return pl.DataFrame({"unit": unit, "x": x, "size": size, "y": 1 + x + size + shared * effect + e} | extras)


def random_effects(data, formula=FORMULA, **options):
    return lw.gls(formula, data, errors="random", panel="unit", **options)


def test_components_and_estimates_equal_the_matrix_formulas():
    data = panel()
    x, y = np.column_stack([np.ones(len(data)), data["x"], data["size"]]), data["y"].to_numpy()
    same = 1.0 * np.equal.outer(data["unit"].to_numpy(), data["unit"].to_numpy())
    between, n = same / same.sum(axis=1), len(y)
    within = np.eye(n) - between
    own = np.linalg.lstsq(within @ x[:, 1:2], within @ y)[1][0] / (n - 30 - 1)
    room = n - np.trace(np.linalg.solve(x.T @ between @ x, x.T @ same @ x))
    shared = (np.linalg.lstsq(between @ x, between @ y)[1][0] - (30 - 3) * own) / room
    fit = random_effects(data, vcov="iid")
    assert (fit.to_dict()["sd_unit"], fit.to_dict()["sd_row"]) == pytest.approx((shared**0.5, own**0.5))
    known = lw.gls(FORMULA, data, errors=own * np.eye(n) + shared * same, vcov="iid")
    assert (dict(fit.coef), dict(fit.se)) == (pytest.approx(dict(known.coef)), pytest.approx(dict(known.se)))


def test_frequencies_order_shifts_and_files_change_nothing(tmp_path):
    data = panel()
    fit = random_effects(data, freq="f")
    repeated = data[np.repeat(np.arange(len(data)), data["f"])].sample(fraction=1, shuffle=True, seed=0)
    repeated.with_columns(pl.col("x") + 1e7).write_parquet(tmp_path / "rows.parquet")
    for other in (random_effects(repeated), random_effects(tmp_path / "rows.parquet")):
        assert (other.coef["x"], other.se["x"]) == pytest.approx((fit.coef["x"], fit.se["x"]), rel=1e-7)


def test_units_that_do_not_differ_give_the_pooled_fit():
    data = panel(shared=0.0).with_columns(
        y=pl.col("y") - (pl.col("y") - pl.col("x") - pl.col("size")).mean().over("unit")
    )
    fit = random_effects(data)
    assert dict(fit.coef) == pytest.approx(dict(lw.ols(FORMULA, data).coef))
    assert "so the fit is pooled" in " ".join(fit.notes)


def test_hausman_is_the_clustered_test_of_the_units_means():
    data = panel(units=60, related=0.4)
    fit = random_effects(data)
    found, count = fit.to_dict(), pl.len().over("unit")
    share = 1 - (found["sd_row"] ** 2 / (found["sd_row"] ** 2 + count * found["sd_unit"] ** 2)).sqrt()
    wider = data.with_columns(one=1.0, mean=pl.col("x").mean().over("unit"))
    wider = wider.with_columns(
        pl.col(name) - share * pl.col(name).mean().over("unit") for name in ("one", "x", "size", "mean", "y")
    )
    expected = lw.wald(lw.ols("y ~ 0 + one + x + size + mean", wider, cluster="unit"), "mean")
    test = lw.diagnostics.hausman(fit)
    assert (test.statistic, test.p) == pytest.approx((expected.statistic, expected.p))


def test_check_sends_related_effects_to_fixed_effects():
    finding = lw.check(random_effects(panel(200, related=1.0)), focus="x")["exogeneity"]
    assert finding.verdict == "problem"
    assert finding.remedy.apply().coef["x"] == pytest.approx(1, abs=0.1)
    assert not lw.check(random_effects(panel(200))).problems
    assert "random effects" in lw.diagnostics.hausman(lw.ols(FORMULA, panel())).note


def test_refusals():
    with pytest.raises(lw.LeastwiseError, match="needs panel="):
        lw.gls(FORMULA, panel(), errors="random")
    with pytest.raises(lw.LeastwiseError, match="vary within each unit"):
        random_effects(panel().unique("unit"))
    with pytest.raises(lw.LeastwiseError, match="more units than terms"):
        random_effects(panel(), "y ~ x + C(unit)")
