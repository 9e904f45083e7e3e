import pickle

import numpy as np
import pytest
from every_fit import DATA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


@parametrize_with_checks(
    [lw.Regressor(), lw.Regressor(estimator="lasso"), lw.Regressor(estimator="ridge", impute="indicator")]
)
def test_passes_the_estimator_checks(estimator, check):
    check(estimator)


def test_checks_the_names_of_columns():
    check_dataframe_column_names_consistency("Regressor", lw.Regressor())


def test_matches_linear_regression_in_a_pipeline():
    x, y = DATA.select("x", "d", "z").to_numpy(), DATA["y"].to_numpy()
    ours, theirs = (make_pipeline(StandardScaler(), one).fit(x, y) for one in (lw.Regressor(), LinearRegression()))
    np.testing.assert_allclose(ours.predict(x), theirs.predict(x))
    np.testing.assert_allclose(ours[-1].coef_, theirs[-1].coef_)


@pytest.mark.parametrize("frame", [DATA, DATA.to_pandas().set_index(np.arange(240)[::-1])])
def test_a_search_over_formulas_survives_unseen_levels(frame):
    formulas = ["z", "x + x^2 + d + g + C(year)"]
    search = GridSearchCV(lw.Regressor(), {"formula": formulas}, cv=3, error_score="raise")
    assert search.fit(frame[["x", "z", "d", "g", "year"]], frame["y"]).best_params_ == {"formula": formulas[1]}


def test_predictions_are_in_the_units_of_y():
    found = lw.Regressor("log(size) ~ x").fit(DATA.select("x"), DATA["size"]).predict(DATA.select("x"))
    np.testing.assert_allclose(found, lw.ols("log(size) ~ x", DATA).predict(original_units=True)["fit"])
    with pytest.raises(lw.LeastwiseError, match="units of y"):
        lw.Regressor("sqrt(size) ~ x").fit(DATA.select("x"), DATA["size"])


def test_the_caller_may_change_its_arrays():
    x, y = DATA.select("x", "d").to_numpy().copy(), DATA["size"].to_numpy().copy()
    model, expected = lw.Regressor("log(y) ~ .").fit(x, y), lw.Regressor("log(y) ~ .").fit(x, y).predict([[0, 1]])
    x[:], y[:] = 0, 0
    assert pickle.loads(pickle.dumps(model)).predict([[0, 1]]) == pytest.approx(expected)


def test_a_dropped_column_keeps_its_place():
    x = np.column_stack([np.ones(240), DATA["x"]])
    np.testing.assert_allclose(lw.Regressor().fit(x, 3 * DATA["x"] + 1).coef_, [0, 3])
