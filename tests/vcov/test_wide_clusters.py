"""CR2 and CR3 with more terms than a cluster has rows."""

import numpy as np
import pytest

import leastwise as lw


@pytest.mark.parametrize("options", [{}, {"vcov": "CR3"}, {"weights": "w"}])
def test_an_indicator_for_each_cluster_equals_absorbing_them(options):
    rng = np.random.default_rng(0)
    unit = rng.permutation(np.repeat(np.arange(60), rng.integers(2, 9, 60)))
    x, z, e = rng.normal(size=(3, len(unit)))
    data = {"unit": unit, "x": x, "z": z, "y": x + e * np.exp(z), "w": rng.uniform(0.5, 2, len(unit))}
    explicit, absorbed = (
        lw.ols(f"y ~ x + z {part}", data, cluster="unit", **options) for part in ("+ C(unit)", "| unit")
    )
    for fit_values in ("se", "df"):
        got, expected = ([getattr(fit, fit_values)[term] for term in "xz"] for fit in (explicit, absorbed))
        np.testing.assert_allclose(got, expected, rtol=1e-9)
    assert lw.wald(explicit, "x = z = 0").p == pytest.approx(lw.wald(absorbed, "x = z = 0").p, rel=1e-8)
    assert np.isnan(explicit.se["C(unit)[T.1]"])
