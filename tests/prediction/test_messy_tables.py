import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import polars as pl
import pytest
from every_fit import DATA
from sklearn.linear_model import ElasticNet, RidgeCV

import leastwise as lw

NAMES = ["x", "z", "v", "d", "w", "size"]
FORMULA, X, Y = "y ~ " + " + ".join(NAMES), DATA.select(NAMES).to_numpy(), DATA["y"].to_numpy()


@pytest.mark.parametrize("mix", [1.0, 0.4])
@pytest.mark.parametrize("penalty", [0.01, 0.3])
def test_the_elastic_net_matches_scikit_learn(penalty, mix):
    expected = ElasticNet(penalty / Y.std(), l1_ratio=mix, tol=1e-14, max_iter=10**5).fit(
        X / X.std(axis=0), Y / Y.std()
    )
    found = list(lw.lasso(FORMULA, DATA, penalty=penalty, mix=mix).coef.values())[1:]
    np.testing.assert_allclose(found, expected.coef_ * Y.std() / X.std(axis=0), atol=1e-9)


def test_the_lasso_finds_the_few_terms_that_matter():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 200))
    fit = lw.lasso(
        "y ~ .", {f"x{j}": x[:, j] for j in range(200)} | {"y": x[:, :3] @ [3, -2, 2] + rng.normal(size=150)}
    )
    slopes = np.array(list(fit.coef.values())[1:])
    assert np.abs(slopes[:3] - [3, -2, 2]).max() < 0.5 and np.count_nonzero(slopes) < 50


def test_the_chosen_penalty_ignores_order_and_units():
    other = DATA.reverse().with_columns(x=1000 * pl.col("x") + 5)
    assert lw.lasso(FORMULA, other).penalty == pytest.approx(lw.lasso(FORMULA, DATA).penalty)


def test_ridge_leaves_one_out():
    fit = lw.ridge(FORMULA, DATA)
    penalties = fit.path["penalty"].to_numpy()
    assert fit.penalty == pytest.approx(RidgeCV(penalties[penalties > 0]).fit(X / X.std(axis=0), Y).alpha_)


def test_imputing_is_filling_in_by_hand():
    gaps = pl.col("gappy").fill_nan(None)
    filled = DATA.with_columns(gappy=gaps.fill_null(gaps.mean()), lacks=gaps.is_null().cast(int))
    fit, expected = lw.ols("y ~ gappy", DATA, impute="indicator"), lw.ols("y ~ gappy + lacks", filled)
    assert list(fit.coef.values()) == pytest.approx(list(expected.coef.values()))
    np.testing.assert_allclose(fit.predict(DATA.head(9))["fit"], expected.fitted()[:9])


def test_rare_levels_are_pooled_and_the_commonest_is_the_reference():
    data = DATA.with_columns(k=pl.Series(["a"] * 50 + ["b"] * 180 + list("cdefg") * 2))
    fit, means = (
        lw.ols("y ~ C(k, min_count=3, ref='most_common')", data),
        (Y[:50].mean(), Y[50:230].mean(), Y[230:].mean()),
    )
    assert list(fit.coef.values()) == pytest.approx([means[1], means[0] - means[1], means[2] - means[1]])
    assert fit.predict({"k": "never"})["fit"][0] == pytest.approx(means[2])


def test_importance_is_the_spread_of_a_variables_terms():
    fit = lw.ols("y ~ x + x^2 + g + day", DATA)
    found = dict(fit.importance().select("variable", "importance").iter_rows())
    assert found["x"] == pytest.approx(np.std(fit.coef["x"] * X[:, 0] + fit.coef["x^2"] * X[:, 0] ** 2))
    assert found["g"] == pytest.approx(np.std([fit.coef.get(f"g[T.{g}]", 0) for g in DATA["g"]]))
    assert found["day"] == pytest.approx(abs(fit.coef["day"]) * np.arange(240).std())


def test_a_fit_that_loses_many_rows_says_so_first():
    data = DATA.with_columns(x=pl.when(pl.col("t") % 3 > 0).then("x"))
    top = str(lw.ols("y ~ x + gappy", data)).partition("Term")[0]
    assert "x is missing in 80" in top and "impute" in top


def test_waves_span_their_sines_and_cosines():
    turn = f"{2 * np.pi / 30} * t"
    by_hand = lw.ols(f"y ~ sin({turn}) + cos({turn}) + sin(2 * {turn}) + cos(2 * {turn})", DATA)
    np.testing.assert_allclose(lw.ols("y ~ fourier(day, 30, 2)", DATA).fitted(), by_hand.fitted())


@pytest.fixture(params=[sqlite3, duckdb], ids=["sqlite", "duckdb"])
def database(request, tmp_path):
    with closing(request.param.connect(str(path := tmp_path / "data.db"))) as connection:
        connection.execute('create table "my rows" (y double, x double, g text)')
        connection.executemany('insert into "my rows" values (?, ?, ?)', DATA.select("y", "x", "g").head(60).rows())
        connection.execute("create table other (a integer)")
        connection.commit()
    return path


def test_a_database_gives_the_fit_of_its_rows(database):
    expected = lw.ols("y ~ x + g", DATA.head(60), where="x > 0").coef
    assert lw.ols("y ~ x + g", lw.read(database, table="my rows"), where="x > 0").coef == pytest.approx(expected)
    assert lw.ols("y ~ x + g", lw.read(database, query='select * from "my rows" where x > 0')).coef == pytest.approx(
        expected
    )
    with pytest.raises(lw.LeastwiseError, match="my rows"):
        lw.read(database)


@pytest.mark.parametrize("query", ['delete from "my rows"', "drop table other", "attach '{}.copy' as copy"])
def test_a_database_is_never_changed(database, query):
    before = database.read_bytes()
    with pytest.raises(lw.LeastwiseError):
        lw.ols("y ~ x", lw.read(database, query=query.format(database)))
    assert database.read_bytes() == before and list(database.parent.iterdir()) == [database]


def test_a_report_for_prediction_opens_with_the_held_out_error(tmp_path):
    fit = lw.lasso(FORMULA, DATA)
    page, found = lw.report(fit, tmp_path / "report.html").read_text(), lw.validate(fit).results[0]
    assert page.index(f"RMSE {found.rmse:.4g}") < page.index(f"{found.coverage:.1%}") < page.index("move most with d")
    assert "had not seen" not in lw.report(lw.ols(FORMULA, DATA), tmp_path / "report.html").read_text()
