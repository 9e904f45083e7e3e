"""`| unit[t]` against the same model with its indicators and their products written out."""

import numpy as np
import polars as pl
import pytest

import leastwise as lw


def panel(units=24, periods=9, seed=0, kept=0.8):
    rng = np.random.default_rng(seed)
    unit, t = np.divmod(np.arange(units * periods), periods)
    x, z, price, e = rng.normal(size=(4, len(t)))
    trend = rng.normal(size=units)[unit] * t
    columns = {"unit": unit, "state": unit // 4, "t": t + 2000, "x": x + 0.2 * trend + z, "z": z, "price": price}
    frame = pl.DataFrame(columns | {"y": x + trend + e, "w": rng.uniform(0.5, 3, len(t))})
    return frame.filter((rng.random(len(t)) < kept) | (t < 4))


SAME = {
    "unit[t]": "C(unit) + C(unit):t",
    "unit[t] + t": "C(unit) + C(t) + C(unit):t",
    "unit + state[t] + t": "C(unit) + C(t) + C(state):t",
    "unit[t, price]": "C(unit) + C(unit):t + C(unit):price",
    "unit[t] + state^t": "C(unit) + C(state):C(t) + C(unit):t",
}


@pytest.mark.parametrize("absorbed", SAME)
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("vcov", ["iid", "HC1", "HC2", "CR2"])
def test_slopes_equal_explicit_products(absorbed, weights, vcov):
    data, options = panel(kept=1.0 if "^" in absorbed else 0.8), {"vcov": vcov, "weights": weights}
    options |= {"cluster": "unit"} if vcov == "CR2" else {}
    fit, explicit = lw.ols(f"y ~ x | {absorbed}", data, **options), lw.ols(f"y ~ x + {SAME[absorbed]}", data, **options)
    assert fit.df_resid == explicit.df_resid
    for own, other in ((fit.coef, explicit.coef), (fit.se, explicit.se), (fit.df, explicit.df)):
        assert own["x"] == pytest.approx(other["x"], rel=1e-7)
    np.testing.assert_allclose(fit.predict(data)["fit"], explicit.fitted(), atol=1e-6)
    np.testing.assert_allclose(fit.residuals(), explicit.residuals(), atol=1e-6)


def test_many_units_match_detrending_by_hand():
    data = panel(3000, 6, kept=1.0)
    basis = np.linalg.qr(np.column_stack([np.ones(6), np.arange(6.0)]))[0]
    x, y = (data[name].to_numpy().reshape(-1, 6) @ (np.eye(6) - basis @ basis.T) for name in "xy")
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    fit = lw.ols("y ~ x | unit[t] + t", data)
    assert fit.coef["x"] == pytest.approx((x * y).sum() / (x * x).sum(), rel=1e-10)
    assert fit.df_resid == 18_000 - 1 - 6000 - 4
    assert fit.variance.groups == {"unit": 3000}


def test_effects_are_slopes_per_unit_and_predictions_extend_them():
    data = panel()
    fit, explicit = lw.ols("y ~ x | unit[t]", data), lw.ols("y ~ 0 + x + C(unit) + C(unit):t", data)
    slopes = fit.effects().filter(pl.col("effect") == "unit[t]")["estimate"]
    np.testing.assert_allclose(slopes, [value for term, value in explicit.coef.items() if ":" in term], rtol=1e-6)
    new = {"unit": [3, 7], "t": [2020, 1990], "x": [0.5, 1.0]}
    np.testing.assert_allclose(fit.predict(new)["fit"], explicit.predict(new)["fit"], rtol=1e-6)


def test_a_group_seen_at_one_time_has_no_slope():
    data = panel().with_columns(t=pl.when(pl.col("unit") == 0).then(2003).otherwise("t"))
    fit = lw.ols("y ~ x | unit[t]", data, vcov="HC2")
    explicit = lw.ols("y ~ x + C(unit) + C(unit):t", data, vcov="HC2")
    assert (fit.df_resid, fit.se["x"]) == (explicit.df_resid, pytest.approx(explicit.se["x"], rel=1e-7))
    with pytest.warns(lw.LeastwiseWarning):
        predicted = fit.predict({"unit": [0, 0], "t": [2003, 2004], "x": 0.0})["fit"].to_numpy()
    assert np.isnan(predicted).tolist() == [False, True]


def test_instruments_dates_and_files_agree(tmp_path):
    data = panel()
    fit = lw.ols("y ~ 1 | unit[t] | x ~ z", data, vcov="HC1")
    explicit = lw.ols("y ~ C(unit) + C(unit):t | x ~ z", data, vcov="HC1")
    assert (fit.coef["x"], fit.se["x"]) == pytest.approx((explicit.coef["x"], explicit.se["x"]), rel=1e-7)
    data.with_columns(t=(pl.col("t") * 7).cast(pl.Date)).write_csv(tmp_path / "dated.csv")
    assert lw.ols(fit.formula, tmp_path / "dated.csv").coef["x"] == pytest.approx(fit.coef["x"], rel=1e-9)


def test_the_rest_of_the_library_takes_them():
    fit = lw.ols("y ~ x | unit[t] + t", panel(), time="t")
    assert "unit slopes on t" in str(lw.table(fit))
    assert not lw.check(fit).problems
    assert "unit[t]" in str(lw.explain(fit))
    assert fit.refit(str(fit.design.formula)).coef == fit.coef


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: lw.ols("y ~ x | unit[log(t)]", data), r"as in state\[year\]"),
        (lambda data: lw.ols("y ~ x | unit[t", data), "Slopes are written"),
        (lambda data: lw.ols("y ~ x | unit[g]", data.with_columns(g=pl.lit("a"))), "'g' is text"),
        (lambda data: lw.poisson("w ~ x | unit[t]", data), r"C\(state\):year"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        call(panel())
