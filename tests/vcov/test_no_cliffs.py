"""One more cluster, period, row or prediction never makes an interval much narrower."""

import pickle

import numpy as np
import pytest
from oracles import close, values

import leastwise as lw


def widths(fit):
    return values(fit.ci_high) - values(fit.ci_low)


def assert_barely_wider(bound, exact):
    """The limits that the manual states: 1%, and 10% for a term that rests on a few clusters."""
    assert (bound.vcov, exact.vcov) == ("CR2-bound", "CR2")
    ratios = widths(bound) / widths(exact)
    assert ((ratios > 0.997) & (ratios < np.where(values(exact.df) > 20, 1.01, 1.1))).all(), ratios


def clustered(clusters, rows, seed=0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(clusters), rng.integers(1, 2 * rows, clusters))
    x, y = rng.normal(size=(2, clusters))[:, g] + rng.normal(size=(2, len(g)))
    data = {"g": g, "x": x, "y": y, "skewed": rng.lognormal(size=len(g)), "three": g < 3}
    return data | {"w": rng.uniform(0.5, 2, len(g)), "year": rng.integers(2000, 2010, len(g))}


@pytest.mark.parametrize(("clusters", "rows"), [(300, 200), (1100, 50), (14_000, 4)])
@pytest.mark.parametrize("formula", ["y ~ x + skewed + three", "y ~ x + skewed + three:x | g + year"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_the_bound_is_barely_wider_than_cr2(clusters, rows, formula, weights):
    fit = lw.ols(formula, clustered(clusters, rows), cluster="g", weights=weights)
    exact = fit.with_vcov("CR2")
    assert_barely_wider(fit, exact)
    assert min(fit.df.values()) < 3
    close(fit.with_vcov(fit.vcov).ci_low, fit.ci_low, 1e-12)
    close(lw.wald(fit, "x").p, fit.p["x"])
    tests = [lw.wald(one, f"x = {fit.coef['x'] + fit.se['x']}", "skewed") for one in (fit, exact)]
    assert tests[1].p * 0.98 < tests[0].p < tests[1].p * 1.15


@pytest.mark.parametrize("estimator", [lw.ols, lw.lad])
def test_three_treated_clusters_have_two_degrees_of_freedom_at_any_size(estimator):
    for clusters in (1000, 1001, 15_000):
        g = np.repeat(np.arange(clusters), 4)
        data = {"g": g, "d": g < 3, "y": np.random.default_rng(0).normal(size=len(g))}
        assert estimator("y ~ d", data, cluster="g").df["d"] == pytest.approx(2, rel=0.03)


def long_panel(units, periods, kept):
    rng = np.random.default_rng(1)
    unit, t = np.divmod(np.arange(units * periods), periods)
    x, y = rng.normal(size=(2, units, periods)).cumsum(axis=2).reshape(2, -1)
    data = {"unit": unit, "t": t, "x": x, "y": y, "three": (unit < 3) & (t > 200), "one": (unit == 4) & (t > 300)}
    keep = rng.random(len(t)) < kept
    return {name: column[keep] for name, column in data.items()}


@pytest.mark.parametrize(("units", "kept", "most"), [(10, 1.0, 1.15), (10, 0.7, 1.15), (120, 0.5, 1.03)])
def test_one_more_period(units, kept, most):
    data = long_panel(units, 501, kept)
    more, fewer = (lw.ols("y ~ x + three | unit + t", data, cluster="unit", where=f"t < {end}") for end in (501, 500))
    assert (more.vcov, fewer.vcov) == ("CR2-bound", "CR2")
    ratios = widths(more) / widths(fewer)
    assert ratios.min() > 0.96 and ratios.max() < most, ratios


@pytest.mark.parametrize("vcov", [None, "CR1"])
@pytest.mark.parametrize(("units", "kept"), [(5, 1.0), (10, 0.7), (60, 0.5)])
def test_one_treated_unit_beside_many_periods_has_no_standard_error(units, kept, vcov):
    fit = lw.ols("y ~ one | unit + t", long_panel(units, 700, kept), cluster="unit", vcov=vcov)
    assert np.isnan(fit.se["one"])


def test_one_more_group_in_a_second_time_effect():
    rng = np.random.default_rng(0)
    days = np.datetime64("2020-01-01") + np.arange(600)
    first, second = np.tile(np.arange(600), 8), rng.permutation(4800) % 501
    data = {"a": days[first], "b": days[second], "d": np.arange(4800) < 4, "y": rng.normal(size=4800), "n": second}
    more, fewer = (lw.ols("y ~ d | a + b", data, where=f"n < {end}") for end in (501, 500))
    assert more.vcov == fewer.vcov == "HC2-BM"
    assert 0.95 < (widths(more) / widths(fewer))[0] < 1.15


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}, {"cluster": ["g", "h"]}, {"time": "t"}], ids=str)
def test_a_prediction_does_not_depend_on_the_others(options):
    rng, t = np.random.default_rng(0), np.arange(2000)
    data = {"t": t, "g": t % 8, "h": t % 25, "d": t % 8 < 2, "rare": t % 500 == 3, "x": rng.lognormal(size=2000)}
    data["y"] = rng.normal(size=2000) + rng.normal(size=8)[t % 8]
    fit = lw.ols("y ~ d + x" + ("" if "cluster" in options else " + rare"), data, **options)
    new = {"d": np.array([1.0, 0, 1]), "x": np.array([0.0, 1, 30]), "rare": np.array([0.0, 0, 1])}

    def margins(fit, copies):
        found = fit.predict({name: np.tile(column, copies) for name, column in new.items()}, interval="confidence")
        return np.asarray(found["high"] - found["low"])[:3]

    alone = margins(fit, 1)
    assert ((alone * 0.9999 <= margins(fit, 3000)) & (margins(fit, 3000) < alone * 1.005)).all()
    assert (alone * 0.9999 <= margins(pickle.loads(pickle.dumps(fit)), 1)).all()


@pytest.mark.parametrize("rows", [6, 60])
def test_many_terms_in_batches_agree_with_one_batch(rows, monkeypatch):
    data = clustered(80, rows)
    data["level"] = np.random.default_rng(0).permutation(len(data["g"])) % 45
    whole = lw.ols("y ~ x + C(level)", data, cluster="g")
    expected = values(whole.se), values(whole.df), whole.f.df[1]
    monkeypatch.setattr("leastwise.vcov.cluster_matrices.BATCH_CELLS", 4000)
    monkeypatch.setattr("leastwise.vcov.cluster_degrees.PAIR_WORK", 0)
    fit = lw.ols("y ~ x + C(level)", data, cluster="g")
    close(fit.se, expected[0])
    ratios = values(fit.df) / expected[1]
    assert ratios.min() > 0.6 and ratios.max() <= 1 + 1e-9
    assert not fit.f.df[1] > expected[2]
