"""Default inference when a category has a long tail of tiny levels."""

import numpy as np
import pytest

import leastwise as lw
from leastwise.vcov import heteroskedastic
from leastwise.vcov.reference import squared_t_tail


def long_tail(seed, sizes=(300, 200, 100, *[2] * 20, *[5] * 20)):
    rng = np.random.default_rng(seed)
    level = np.repeat(np.arange(len(sizes)), sizes)
    y, x = rng.normal(size=(2, len(level)))
    return {"y": y, "x": x, "g": level, "f": rng.integers(1, 3, len(level))}


@pytest.mark.parametrize("options", [{}, {"freq": "f"}])
def test_the_bound_on_pairs_is_conservative_and_close(monkeypatch, options):
    def degrees():
        fit = lw.ols("y ~ x + C(g)", long_tail(0), **options)
        return np.array([*fit.df.values(), lw.wald(fit, "x", "C(g)[T.30]").df[1]])

    exact = degrees()
    monkeypatch.setattr(heteroskedastic, "PAIR_WORK", 0)
    bounded = degrees()
    assert (bounded <= exact * (1 + 1e-9)).all() and (bounded > 0.95 * exact).all()


def test_a_joint_test_that_tiny_levels_would_decide_allows_for_them():
    fit = lw.ols("y ~ x + C(g)", long_tail(1, [*[40] * 80, *[2] * 8]))
    assert fit.f.p > 0.05 and "few rows" in fit.f.note
    assert lw.wald(fit, "x", "C(g)[T.1]", "C(g)[T.2]").p > 0
    assert fit.with_vcov("iid").f.p > 0.01


@pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}, {"cluster": "c"}, {"vcov": "CR1", "cluster": "c"}], ids=str)
def test_a_reference_level_of_one_row_leaves_the_other_contrasts(options):
    rng = np.random.default_rng(0)
    data = {"g": ["A"] + ["B"] * 30 + ["C"] * 120 + ["D"] * 48 + ["E"], "c": np.arange(200) % 20}
    data |= {"x": rng.normal(size=200), "y": rng.normal(size=200)}
    fit, better = (lw.ols(f"y ~ x + {term}", data, **options) for term in ("g", "C(g, ref='C')"))
    ((other, inference),) = fit.statistics.other_contrasts
    assert other.names == ["g: B - C", "g: D - C"] and other.names[0] in str(fit)
    expected = [p for term, p in better.p.items() if term.endswith(("B]", "D]"))]
    np.testing.assert_allclose([*inference.p, fit.f.p], [*expected, better.f.p], rtol=1e-7)
    for result in (fit, lw.explain(fit)):
        assert "level A of g" in (text := " ".join(str(result).split())) and "C(g, ref='C')" in text


@pytest.mark.parametrize("degrees", [[1, 30, 30], [2, 3, 5.5, 100, 100, 100], [3] * 6 + [40] * 60])
def test_the_tail_of_a_sum_of_squared_t(degrees):
    totals = np.square(np.random.default_rng(0).standard_t(degrees, (100_000, len(degrees)))).sum(axis=1)
    tails = [squared_t_tail(total, np.array(degrees, float)) for total in np.quantile(totals, [0.8, 0.95])]
    np.testing.assert_allclose(tails, [0.2, 0.05], rtol=0.06)
