import numpy as np
import pandas as pd
import pytest

import leastwise as lw


def test_an_empty_cell_predicts_missing():
    data = {"a": list("uuuuvvuv"), "b": list("ppqqppqp"), "y": [1.0, 3, 4, 6, 7, 9, 5, 8]}
    with pytest.warns(lw.LeastwiseWarning, match="cannot speak to"):
        predicted = lw.ols("y ~ a*b", data).predict({"a": list("uuvv"), "b": list("pqpq")})["fit"]
    assert predicted.to_list() == [pytest.approx(2), pytest.approx(5), pytest.approx(8), None]


def test_a_dropped_total_must_still_be_the_total():
    x, z = np.random.default_rng(0).normal(size=(2, 20))
    fit = lw.ols("y ~ x + z + total", {"x": x, "z": z, "total": x + z, "y": 1 + 2 * x})
    with pytest.warns(lw.LeastwiseWarning):
        predicted = fit.predict({"x": [1, 1], "z": [2, 2], "total": [3, 4]})["fit"]
    assert predicted.to_list() == [pytest.approx(3), None]


def test_groups_from_unconnected_sets_predict_missing():
    rng = np.random.default_rng(1)
    worker = np.repeat(np.arange(20), 6)
    data = pd.DataFrame(
        {"worker": worker, "firm": 3 * (worker // 10) + rng.integers(3, size=120), "x": rng.normal(size=120)}
    )
    data["y"] = data.x + data.worker + 10 * data.firm
    fit = lw.ols("y ~ x | worker + firm", data)
    with pytest.warns(lw.LeastwiseWarning):
        predicted = fit.predict(pd.DataFrame({"worker": [4, 4], "firm": [2, 5], "x": 0.0}))["fit"]
    np.testing.assert_allclose(predicted, [24, np.nan])
