"""The formula language, against formulaic and columns built by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from formulaic import model_matrix
from oracles import Dense, close, columns, make_data, same_fit, values

import leastwise as lw

DATA = make_data(200)


@pytest.mark.parametrize(
    "terms",
    [
        "x + z",
        "x + z - x + z",
        "x - 1",
        "0 + g",
        "-1 + g + h",
        "g + C(k)",
        "x:z",
        "x*z*pos",
        "x*z - x:z",
        "g*h",
        "g*x",
        "g:x",
        "x + g:x",
        "g + g:h",
        "0 + g:h",
        "0 + g*x",
        "g*h*x",
        "g:x + h:x",
        "(x + z):g",
        "(x + g)*(z + h)",
        "x:z + z:x + x:x",
        "log(pos) + I(x + z) + I(x * z) + center(d) + scale(z1)",
        "log10(pos) + exp(x) + log2(k):g",
    ],
)
def test_terms_and_names_match_formulaic(terms):
    matrix = model_matrix(terms, DATA)
    fit = lw.ols(f"y ~ {terms}", DATA, vcov="iid")
    assert set(fit.terms) == set(matrix.columns)
    close(fit.coef, Dense(matrix[list(fit.terms)].to_numpy(float), DATA.y).coef)


@pytest.mark.parametrize(
    "terms", ["g:h", "g:h:x", "g:h + g:C(k)", "x + g:h:x", "h + g:h:C(k)", "0 + g:h + C(k)", "0 + x:g + h"]
)
def test_interactions_without_margins_span_the_same_columns(terms):
    dense, fit = Dense(model_matrix(terms, DATA).to_numpy(float), DATA.y), lw.ols(f"y ~ {terms}", DATA, vcov="iid")
    close([fit.ssr, fit.df_resid], [dense.ssr, dense.df_resid])


@pytest.mark.parametrize(
    "term", ["poly(x, 4)", "bs(x, df=6)", "bs(x, df=4, degree=2)", "bs(x, knots=[-0.5, 1])", "scale(x)"]
)
def test_learned_transforms_match_formulaic_and_are_frozen(term):
    data = DATA.assign(y=DATA.y.mask(DATA.x > 1.5))
    matrix, fit = model_matrix(term, data.dropna()), lw.ols(f"y ~ {term}", data)
    coef, new = Dense(matrix.to_numpy(), data.y.dropna()).coef, pd.DataFrame({"x": [-1, 0.2, 0.3]})
    close(fit.coef, coef)
    close(fit.predict(new).fit.to_numpy(), matrix.model_spec.get_model_matrix(new).to_numpy() @ coef)


X, Z, POS = DATA.x, DATA.z, DATA.pos
BY_HAND = {
    "x^2": X**2,
    "x**2": X**2,
    "I(x^2)": X**2,
    "pos^0.5": POS**0.5,
    "pos^-1": 1 / POS,
    "log(pos)^2": np.log(POS) ** 2,
    "np.log(pos)": np.log(POS),
    "log(pos, 3)": np.log(POS) / np.log(3),
    "log1p(pos)": np.log1p(POS),
    "sqrt(abs(x))": np.sqrt(np.abs(X)),
    "asinh(x)": np.arcsinh(X),
    "I(-x^2)": -(X**2),
    "I((-x)^2)": X**2,
    "I(2^-x)": 2**-X,
    "I(pos^2^0.5)": POS ** (2**0.5),
    "I((pos^2)^0.25)": POS**0.5,
    "I(x - z - pos)": X - Z - POS,
    "I(x - (z - pos))": X - Z + POS,
    "I(x / pos * z)": X / POS * Z,
    "I(x / (pos * 1e-3))": 1000 * X / POS,
    "I(x > 0 & z <= 0.5 | k == 2)": (X > 0) & (Z <= 0.5) | (DATA.k == 2),
    "I(!(x > 0))": X <= 0,
    "I(g != 'b')": DATA.g != "b",
    "I(x * (g == 'b'))": X * (DATA.g == "b"),
    "center(log(pos))^2": (np.log(POS) - np.log(POS).mean()) ** 2,
    "scale(center(x)^2)": (lambda v: (v - v.mean()) / v.std())((X - X.mean()) ** 2),
    "C(x > 0)": X > 0,
    'Q("x")': X,
}


@pytest.mark.parametrize("term", BY_HAND)
def test_functions_and_arithmetic(term):
    fit = lw.ols(f"y ~ {term}", DATA, vcov="iid")
    close(fit.coef, Dense(np.column_stack([np.ones(200), BY_HAND[term]]), DATA.y).coef)
    close(lw.ols(str(fit.design.formula), DATA, vcov="iid").coef, fit.coef)
    close(lw.wald(fit, fit.terms[1]).p, fit.p[fit.terms[1]])


def test_spellings_of_one_term_are_one_term():
    assert len(lw.ols("y ~ x^2 + x**2 + I(x^2) + I(x ** 2)", DATA).terms) == 2
    fit = lw.ols("y ~ factor(k) + x^2", DATA)
    close([fit.coef["C(k)[T.2]"], fit.coef["I(x ** 2)"]], values(lw.ols("y ~ C(k) + I(x^2)", DATA).coef)[[1, 4]])


def test_terms_keep_the_formulas_order():
    assert lw.ols("y ~ z:x + h + x", DATA).terms == ("Intercept", "z:x", "h[T.v]", "x")


def test_dot_is_every_column_without_another_role():
    data = DATA[["x", "y", "t", "w", "site", "z", "d", "z1", "batch"]]
    assert lw.ols("y ~ . - t", data[["x", "y", "t", "z"]]).terms == ("Intercept", "x", "z")
    assert lw.ols("exp(y) ~ . - t | batch | d ~ z1", data, weights="w", cluster="site").terms == ("x", "z", "d")


@pytest.mark.parametrize(
    "name", ["price ($)", "a+b", "größe|cm", "a~b", "1", "log(x)", "it's", "a:b", "価格", " pad ", "."]
)
def test_any_column_name(name):
    data = {"net sales": DATA.y, name: DATA.x, "z": DATA.z}
    for formula in (f"`net sales` ~ `{name}` + z", "`net sales` ~ ."):
        fit = lw.ols(formula, data)
        assert fit.terms == ("Intercept", name, "z")
        same_fit(fit, lw.ols("y ~ x + z", DATA))
        same_fit(lw.ols(str(fit.design.formula), data), fit)
    close(lw.wald(fit, f"`{name}` = 0").p, fit.p[name])


def test_terms_that_would_share_a_name_are_not_lost():
    data = DATA.assign(**{"Intercept": DATA.z, "x:z": DATA.d})
    for formula in ("y ~ x + Intercept", "y ~ x:z + `x:z`"):
        with pytest.raises(lw.LeastwiseError, match="Rename the column"):
            lw.ols(formula, data)


def test_reference_levels():
    def terms(formula, **changes):
        return lw.ols(formula, DATA.assign(**changes)).terms[1:]

    assert terms("y ~ g", g=pd.Categorical(DATA.g, ["z", "c", "a", "b"])) == ("g[T.a]", "g[T.b]")
    assert terms("y ~ g", y=DATA.y.mask(DATA.g == "a")) == ("g[T.c]",)
    assert terms("y ~ C(k)", k=DATA.k * 4.0) == ("C(k)[T.8]", "C(k)[T.12]", "C(k)[T.16]")
    assert [name[-5:] for name in terms("y ~ C(g, ref='b')")] == ["[T.a]", "[T.c]"]
    assert [name[-5:] for name in terms("y ~ C(k, ref=3)")] == ["[T.1]", "[T.2]", "[T.4]"]
    declared = pl.from_pandas(DATA).cast({"g": pl.Enum(["c", "b", "a"])})
    assert lw.ols("y ~ g", declared).terms[1:] == ("g[T.b]", "g[T.a]")


def test_an_empty_cell_of_an_interaction_is_dropped_and_named():
    assert lw.ols("y ~ g*h", DATA[(DATA.g != "c") | (DATA.h != "v")]).dropped_terms == ("g[T.c]:h[T.v]",)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "float16", "float32"])
def test_arithmetic_is_in_double_precision(dtype):
    data = DATA.assign(a=(DATA.t // 2 * (500 if dtype == "int32" else 1)).astype(dtype), b=DATA.k.astype(dtype))
    formula = "y ~ a + I(a^2) + a:b + I(abs(b - a)) + log(b)"
    same_fit(lw.ols(formula, data), lw.ols(formula, data.astype({"a": float, "b": float})), 1e-11)


def test_booleans_and_dates_are_numbers():
    data = DATA.assign(
        high=DATA.y > 2, flag=DATA.z > 0, days=DATA.t + 10957, on=pd.to_datetime(DATA.t + 10957, unit="D")
    )
    close(lw.ols("high ~ flag + on", data).coef, Dense(columns(data, "flag", "days"), data.high).coef)
    close(lw.ols("y ~ I(on >= '2000-03-01')", data).coef, lw.ols("y ~ I(t >= 60)", data).coef)


def test_rows_are_dropped_and_counted_by_cause():
    data = DATA.astype({"site": float})
    data.loc[[0, 1], "y"], data.loc[2, "x"], data.loc[[3, 4, 5], "pos"] = np.nan, np.inf, [0, -1, 0]
    data.loc[6, "w"], data.loc[7, "w"], data.loc[8, "site"], data.loc[9, "g"], data.loc[10, "d"] = 0, *[np.nan] * 4
    formula, options = "y ~ x + log(pos) + g", {"weights": "w", "cluster": "site"}
    fit = lw.ols(formula, data, **options)
    same_fit(fit, lw.ols(formula, DATA[10:], **options))
    once = dict.fromkeys(["missing x", "missing g", "missing w", "missing site", "zero w"], 1)
    assert fit.dropped_rows == {"missing y": 2, "log(pos) not finite": 3, **once}
    assert "Dropped 10 rows: 3 log(pos) not finite, 2 missing y" in str(fit)


@pytest.mark.parametrize(
    "term", ["I(x > 0)", "I(x^0 * z)", "C(x > 0)", "x:g", "x:I(0 * z)", "I(1 / x)", "exp(-abs(x))"]
)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_no_function_hides_a_missing_value(term, value):
    data = DATA.assign(x=DATA.x.mask(DATA.index < 3, value))
    assert lw.ols(f"y ~ d + {term}", data).nobs == 197


def test_float32_totals_are_collinear():
    data = DATA.astype({"x": "float32", "z": "float32"}).assign(total=lambda d: d.x + d.z)
    assert lw.ols("y ~ x + z + total", data).dropped_terms == ("total",)


def test_as_many_terms_as_rows():
    fit = lw.ols("y ~ x + z", DATA.head(3))
    close(fit.coef, np.linalg.solve(columns(DATA.head(3), "x", "z"), DATA.y.head(3)))
    assert fit.df_resid == 0
    assert np.isnan(values(fit.se)).all()
    assert "no standard errors" in " ".join(str(fit).split())


@pytest.mark.parametrize("terms", ["(x - 1)", "(0 + x + z)"])
def test_an_intercept_removed_in_brackets(terms):
    assert "Intercept" not in lw.ols(f"y ~ {terms}", DATA).terms
