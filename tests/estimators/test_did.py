"""`did` against least squares on explicit indicators, and against each comparison made by hand."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import leastwise as lw

METHODS = ["imputation", "cohort"]
FORMULA = "y ~ d | unit + year"


def rollout(units=36, periods=8, seed=0, kept=1.0, copies=1, dates=(3, 5, 6, 99), noise=1.0):
    rng = np.random.default_rng(seed)
    unit, t = (np.repeat(own, copies) for own in np.divmod(np.arange(units * periods), periods))
    first = np.array(dates)[unit % len(dates)]
    d, x = 1 * (t >= first), rng.normal(size=len(t)) + 0.3 * t * (first < 99)
    effect = d * (1 + (t - first) * (1 + unit % 3))
    y = rng.normal(size=units)[unit] + np.sin(t) + effect + noise * rng.normal(size=len(t))
    columns = {"unit": unit, "year": 2000 + t, "first": 2000 + first, "d": d, "x": x, "y": y, "effect": effect}
    columns |= {"size": rng.normal(size=units)[unit], "region": unit // 12, "state": unit // 3}
    frame = pd.DataFrame(columns | {"w": rng.uniform(0.5, 3, len(t)), "f": rng.integers(1, 4, len(t))})
    # Every unit is seen as it adopts and just before, so that its date is known.
    return frame[(rng.random(len(t)) < kept) | (t == first) | (t == first - 1)].reset_index(drop=True)


def did(formula=FORMULA, data=None, **options):
    return lw.did(formula, rollout() if data is None else data, time="year", **options)


def dummies(*columns):
    return np.hstack([pd.get_dummies(column, dtype=float) for column in columns])


def by_imputation(data, regressors, w, chosen, untreated=None):
    """The estimate, and its clustered error with no small-sample factor."""
    untreated = (data.d == 0).to_numpy() if untreated is None else untreated
    inverse = np.linalg.pinv(
        regressors[untreated].T * w[untreated] @ regressors[untreated], hermitian=True, rcond=1e-12
    )
    share = w * chosen / (w * chosen).sum()
    v = np.where(untreated, -w * (regressors @ inverse @ (regressors.T @ share)), share)
    left = data.y - regressors @ inverse @ (regressors.T @ (w * untreated * data.y))
    cells = [data["first"], data.year]
    centre = (left * w).groupby(cells).transform("sum") / pd.Series(w).groupby(cells).transform("sum")
    scores = (v * (left - centre * ~untreated)).groupby(data.unit).sum()
    return v @ data.y, np.sqrt(scores @ scores)


def regressors_of(data, formula):
    parts = [dummies(data.unit, data.year)]
    parts += [data[["x"]]] * ("+ x" in formula) + [dummies(data.region * 10_000 + data.year)] * ("^" in formula)
    return np.hstack(parts + [dummies(data.unit) * (data[["year"]].to_numpy() - 2000)] * ("[" in formula))


@pytest.mark.parametrize(
    "formula",
    [FORMULA, "y ~ d + x | unit + year", "y ~ d + x | unit + region^year", "y ~ d | unit[year] + year"],
)
@pytest.mark.parametrize(("shape", "weights"), [({}, None), ({"copies": 3, "kept": 0.9}, "w"), ({"kept": 0.9}, "w")])
def test_imputation_equals_explicit_least_squares(formula, shape, weights):
    data = rollout(**shape, dates=(4, 5, 6, 99))
    fit = did(formula, data, weights=weights, vcov="CR1")
    w, regressors = data.w.to_numpy() if weights else np.ones(len(data)), regressors_of(data, formula)
    estimate, se = by_imputation(data, regressors, w, data.d.to_numpy())
    assert (fit.coef["d"], fit.se["d"] * np.sqrt(35 / 36)) == pytest.approx((estimate, se), rel=1e-6)
    path = fit.event_study().set_index("period")
    for period in range(4):
        estimate, se = by_imputation(data, regressors, w, (data.year - data["first"] == period).to_numpy())
        assert (path.estimate[period], path.std_error[period] * np.sqrt(35 / 36)) == pytest.approx(
            (estimate, se), rel=1e-6
        )


def by_cohort(data, controls=(), anticipation=0):
    """Each event time's weighted sum of effects, and its treated weight."""
    sums = data[["y", *controls]].mul(data.w, axis=0).groupby([data.year, data.unit]).sum()
    weights = data.w.groupby([data.year, data.unit]).sum()
    means, first, found = sums.div(weights, axis=0), data.groupby("unit")["first"].first(), {}
    for date in sorted(set(first[first < 2099])):
        base = date - 1 - anticipation
        for year in sorted(set(data.year) - {base}):
            change = (means.loc[year] - means.loc[base]).dropna()
            own, w = first[change.index], weights[year][change.index].to_numpy()
            x = np.column_stack(
                [np.ones(len(change)), change[list(controls)], means.loc[base].loc[change.index, list(controls)]]
            )
            treated, control = (own == date).to_numpy(), (own > max(date, year + anticipation)).to_numpy()
            if treated.any() and control.any():
                root = np.sqrt(w[control])
                slopes = np.linalg.lstsq(x[control] * root[:, None], change.y[control] * root, rcond=1e-10)[0]
                found[year - date] = found.get(year - date, 0) + np.array(
                    [w @ (treated * (change.y - x @ slopes)), w @ treated]
                )
    return found


@pytest.mark.parametrize("controls", [(), ("size",), ("x", "size")])
@pytest.mark.parametrize("shape", [{}, {"kept": 0.85}, {"copies": 3, "kept": 0.8}])
@pytest.mark.parametrize("anticipation", [0, 1])
def test_cohort_equals_each_comparison_by_hand(controls, shape, anticipation):
    data = rollout(units=60, **shape)
    formula = f"y ~ {' + '.join(['d', *controls])} | unit + year"
    fit = did(formula, data, method="cohort", weights="w", anticipation=anticipation)
    expected = by_cohort(data, controls, anticipation)
    total, weight = sum(own for period, own in expected.items() if period >= 0)
    assert fit.coef["d"] == pytest.approx(total / weight, rel=1e-8)
    path = dict(zip(fit.event_study().period, fit.event_study().estimate, strict=True))
    assert path == pytest.approx({-1 - anticipation: 0.0} | {e: a / b for e, (a, b) in expected.items()}, rel=1e-7)


@pytest.mark.parametrize("formula", [FORMULA, "y ~ d + size | unit + year"])
def test_cohort_errors_are_the_derivatives_by_each_units_weight(formula):
    data = rollout(units=24)
    fit, step = did(formula, data, method="cohort", vcov="CR1"), 1e-6
    moved = (
        did(formula, data.assign(w=1 + step * (data.unit == unit)), method="cohort", weights="w") for unit in range(24)
    )
    influence = np.array([(other.coef["d"] - fit.coef["d"]) / step for other in moved])
    assert fit.se["d"] == pytest.approx(np.sqrt(influence @ influence * 24 / 23), rel=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_with_two_groups_the_errors_are_welchs(method):
    data = rollout(units=20, periods=2, dates=(1, 99, 99, 99))
    change = data.groupby("unit").y.diff().dropna().to_numpy()
    treated, control = change[::4], np.delete(change, np.s_[::4])
    fit, two_way = did(data=data, method=method), lw.ols(FORMULA, data)
    assert fit.coef["d"] == pytest.approx(treated.mean() - control.mean())
    assert fit.se["d"] == pytest.approx(np.sqrt(treated.var(ddof=1) / 5 + control.var(ddof=1) / 15), rel=0.04)
    assert fit.df["d"] == pytest.approx(two_way.df["d"], rel=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_effects_that_grow_are_recovered_exactly_where_two_way_effects_fail(method):
    data = rollout(noise=0.0, dates=(1, 4, 7))
    fit, used = did(data=data, method=method), data[data.year < 2007]
    assert fit.coef["d"] == pytest.approx(used.effect[used.d == 1].mean(), rel=1e-9)
    assert lw.ols(FORMULA, data).coef["d"] < fit.coef["d"] / 2
    assert dict(fit.dropped_rows) == {"in a period with no untreated unit": 36}


def numbers(fit):
    path = fit.event_study()
    return np.hstack([fit.coef["d"], fit.se["d"], fit.df["d"], fit.pretrend.p, path["estimate"], path["std_error"]])


@pytest.mark.parametrize("method", METHODS)
def test_order_units_labels_and_sources_change_nothing(method, tmp_path, monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    data, formula = rollout(kept=0.9), "y ~ d + x | unit + year"
    options = {"method": method, "weights": "w", "cluster": "state"}
    expected, shuffled = numbers(did(formula, data, **options)), data.sample(frac=1, random_state=0)
    shuffled.to_csv(tmp_path / "rows.csv", index=False)
    months = pd.to_datetime({"year": 2020, "month": data.year - 1999, "day": 1})
    variants = [
        shuffled,
        pl.from_pandas(data).lazy(),
        tmp_path / "rows.csv",
        dd.from_pandas(shuffled, npartitions=4),
        data.assign(year=months, unit="u" + data.unit.astype(str), d=data.d == 1),
        data.assign(year=data.year * 5, x=data.x * 1e6 + 1e7, y=data.y + 1e5, w=data.w * 1e-4),
    ]
    for variant in variants:
        np.testing.assert_allclose(numbers(did(formula, variant, **options)), expected, rtol=1e-6)
    monkeypatch.setattr("leastwise.blocks.sources.BLOCK_ROWS", 17)
    np.testing.assert_allclose(numbers(did(formula, shuffled, **options)), expected, rtol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_frequencies_equal_repeated_rows(method):
    data = rollout()
    repeated = data.loc[data.index.repeat(data.f)]
    np.testing.assert_allclose(
        numbers(did(data=data, method=method, freq="f")), numbers(did(data=repeated, method=method))
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_missing_outcome_does_not_move_the_date_of_adoption(method):
    data = rollout(noise=0.0)
    data.loc[(data.unit == 0) & (data.year == 2003), "y"] = np.nan
    path, seen = did(data=data, method=method).event_study(), data.dropna()
    expected = seen[seen.d == 1].groupby(seen.year - seen["first"]).effect.mean()
    np.testing.assert_allclose(path.estimate[path.period >= 0], expected, rtol=1e-9)
    assert "For 1 unit, adoption is dated at the end of a gap in the data." in did(data=seen).notes


@pytest.mark.parametrize("method", METHODS)
def test_units_that_are_always_treated_are_dropped_and_counted(method):
    data = rollout(dates=(0, 4, 99))
    fit = did(data=data, method=method)
    assert (dict(fit.dropped_rows), fit.nobs) == ({"always treated": 96}, 192)
    assert "Left out 12 units with no period before treatment." in fit.notes
    np.testing.assert_allclose(numbers(fit), numbers(did(data=data[data["first"] > 2000], method=method)))


def test_rows_that_cannot_be_imputed_are_dropped_and_counted():
    data = rollout().assign(region=lambda frame: np.where((frame["first"] < 2006) & (frame.unit < 12), 0, 1))
    fit = did("y ~ d | unit + region^year", data)
    assert dict(fit.dropped_rows) == {"with no comparison": 18}
    assert fit.coef["d"] == pytest.approx(did(fit.formula, data, where="region == 1 | year < 2005").coef["d"])
    trended = did("y ~ d | unit[year] + year", rollout(dates=(1, 4, 99)))
    assert dict(trended.dropped_rows) == {"with no comparison": 84}


@pytest.mark.parametrize("method", METHODS)
def test_a_window_limits_the_path_and_the_average(method):
    whole, fit = did(method=method).event_study().set_index("period"), did(method=method, window=(-3, 1))
    path = fit.event_study().set_index("period")
    pd.testing.assert_series_equal(path.estimate, whole.estimate.loc[-3:1])
    assert fit.coef["d"] == pytest.approx(whole.estimate.loc[0:1].mean())
    assert dict(fit.dropped_rows) == {"outside the window": 36}
    assert list(did(method=method, window=2).event_study().period) == [-2, -1, 0, 1, 2]
    assert did(method=method, window=(1, 1)).coef["d"] == pytest.approx(whole.estimate[1])


@pytest.mark.parametrize("method", METHODS)
def test_anticipation_keeps_early_responses_out_of_the_baseline(method):
    data = rollout(noise=0.0)
    data["y"] += 0.7 * (data.year == data["first"] - 1)
    fit, truth = did(data=data, method=method, anticipation=1), data.effect[data.d == 1].mean()
    assert fit.coef["d"] == pytest.approx(truth)
    assert fit.event_study().set_index("period").estimate[[-3, -2, -1]].tolist() == pytest.approx([0, 0, 0.7], abs=1e-9)
    assert did(data=data, method=method).coef["d"] != pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_independent_rows_in_two_groups_match_the_textbook_regression(method):
    data = rollout(units=2, periods=2, copies=60, dates=(1, 99))
    fit, textbook = did(data=data, method=method, vcov="HC1"), lw.ols("y ~ d + C(unit) + C(year)", data, vcov="HC1")
    assert (fit.coef["d"], fit.se["d"]) == pytest.approx((textbook.coef["d"], textbook.se["d"]))
    villages = data.assign(village=data.index // 6)
    clustered = did(data=villages, method=method, cluster="village")
    assert clustered.se["d"] == pytest.approx(lw.ols(textbook.formula, villages, cluster="village", vcov="CR1").se["d"])
    assert np.isnan(did(data=data, method=method).se["d"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dates", [(4, *[99] * 11), (*[4] * 11, 99)])
def test_one_cluster_on_either_side_has_no_standard_error(method, dates):
    fit = did(data=rollout(units=12, dates=dates), method=method)
    assert np.isnan(fit.se["d"])
    assert "rests on a single cluster" in str(fit).replace("\n  ", " ")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("dates", "most"), [((3, 5, 6, 99), 0.995), ((3, 5, 6, *[99] * 37), 1.0)])
def test_intervals_cover(method, dates, most):
    def covers(seed):
        data = rollout(units=40, seed=seed, dates=dates)
        fit = did(data=data.assign(y=data.y - data.effect + data.d), method=method)
        return fit.ci_low["d"] < 1 < fit.ci_high["d"]

    assert 0.92 <= np.mean([covers(seed) for seed in range(200)]) <= most


@pytest.mark.parametrize("method", METHODS)
def test_a_pickle_keeps_the_event_study_and_none_of_the_units(method):
    data = rollout(units=2000)
    fit = did(data=data, method=method)
    stored = pickle.dumps(fit)
    np.testing.assert_allclose(numbers(pickle.loads(stored)), numbers(fit))
    assert len(stored) < 12_000
    assert json.dumps(fit.to_dict(), allow_nan=False).count("treated_units") == 1


def switched_off(data):
    return data.assign(d=data.d * ~((data.unit == 4) & (data.year == 2006)))


@pytest.mark.parametrize(
    ("formula", "change", "options", "message"),
    [
        (FORMULA, switched_off, {}, "for unit 4 it is 1 in 2003 and 0 in 2006. For the effect of ever"),
        (FORMULA, lambda data: data.assign(d=data.d * 2.5), {}, r"d is 2.5 for unit 0. For any dose, write I\(d > 0\)"),
        ("y ~ d | region + year", None, {}, "both 0 and 1|switches off"),
        ("y ~ C(first) | unit + year", None, {}, "makes 3 columns"),
        ("y ~ I(first < 2099) | unit + year", None, {}, "never changes within a unit"),
        (FORMULA, lambda data: data.assign(d=0), {}, "no unit is treated"),
        ("y ~ I(year > 2003) | unit + year", None, {}, "Some units must adopt later"),
        ("y ~ d | unit", None, {}, "effects for the unit and for 'year'"),
        ("y ~ d + d:x | unit + year", None, {}, "cannot be part of the control d:x"),
        ("y ~ d + effect | unit + year", None, {}, "cannot show the effect of effect"),
        ("y ~ d + effect | unit + year", None, {"method": "cohort"}, "No treated row has a comparison"),
        ("y ~ d | unit + region^year", None, {"method": "cohort"}, "absorbs only the unit and the period"),
        (FORMULA, lambda data: data.assign(year="y" + data.year.astype(str)), {}, "holds the text"),
        (FORMULA, None, {"method": "cohorts"}, "Did you mean 'cohort'"),
        (FORMULA, None, {"window": (3, 1)}, "window takes the first and the last"),
        (FORMULA, None, {"anticipation": -1}, "anticipation is a number of periods"),
        (FORMULA, None, {"vcov": "DK"}, "does not apply to did"),
        (FORMULA, None, {"vcov": "HC1"}, "holds whole units"),
        (FORMULA, None, {"cluster": "year"}, "holds whole units"),
    ],
)
def test_refusals_name_their_cause(formula, change, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        did(formula, change(rollout()) if change else None, **options)


def test_time_must_be_given_and_rows_have_no_fitted_values():
    with pytest.raises(lw.LeastwiseError, match="did needs time="):
        lw.did(FORMULA, rollout())
    for call in (did().predict, did().residuals, did().fitted, did().effects, lambda: lw.plot(did(), "qq")):
        with pytest.raises(lw.LeastwiseError, match="only average effects"):
            call()
