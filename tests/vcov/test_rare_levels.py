"""Default inference when a category has a long tail of tiny levels."""

import numpy as np
import pytest

import leastwise as lw
from leastwise.vcov import heteroskedastic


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


def test_a_joint_test_that_tiny_levels_would_decide_is_withheld():
    fit = lw.ols("y ~ x + C(g)", long_tail(1, [*[40] * 80, *[2] * 8]))
    assert np.isnan(fit.f.p) and "few rows" in fit.f.note
    assert lw.wald(fit, "x", "C(g)[T.1]", "C(g)[T.2]").p > 0
    assert fit.with_vcov("iid").f.p > 0.01
