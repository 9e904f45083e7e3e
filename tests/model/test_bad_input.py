"""Each mistake gets a LeastwiseError that names its cause."""

import contextlib
from functools import partial

import numpy as np
import pandas as pd
import pytest
from fuzzing import fuzzed
from hypothesis import strategies as st
from oracles import close, make_data

import leastwise as lw
from leastwise.formula.parser import parse

DATA = make_data(60).assign(
    one=1.0,
    empty=np.nan,
    same="a",
    row=range(60),
    stray=["?", *map(str, range(59))],
    signed=[-9.0, *[1.0] * 59],
    uneven=np.cumsum([2, 3] * 30),
    nested=[[1]] * 60,
    imaginary=1j,
    vast=lambda d: d.x * 1e200,
)
FIT = lw.ols("y ~ x*z + g + log(pos)", DATA)


def refused(message):
    return pytest.raises(lw.LeastwiseError, match=message)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ poss", "no column 'poss'.*'pos'"),
        ("y ~ . - poss", "no column 'poss'"),
        ("y ~ x | sight", "no column 'sight'"),
        ("y ~ x + * z", r"y ~ x \+ \* z\n {12}\^"),
        ("y ~ log(x", r"Expected '\)'"),
        ("y ~ `x", "never closed"),
        ("y ~ x z", "back-ticks"),
        ("y", "Expected '~'"),
        ("", "Expected"),
        ("~ x", "outcome"),
        ("y + z ~ x", "one outcome"),
        ("y ~ y + x", "both sides"),
        ("y ~ 0", "no terms"),
        ("y ~ (x + z)^2", r"I\(\(a \+ b\)\^2\).*a\*b"),
        ("y ~ x / z", "ambiguous"),
        ("y ~ logg(x)", "Unknown function.*'log'"),
        ("y ~ print('x')", "Unknown function"),
        ("y ~ log(g)", "'g'"),
        ("g ~ x", "'g'"),
        ("C(k) ~ x", r"C\(k\)"),
        ("poly(y, 2) ~ x", r"poly\(y"),
        ("y ~ C(g, ref='q')", "no level 'q'"),
        ("y ~ poly(k, 5)", "distinct values"),
        ("y ~ poly(x, 1.5)", "whole number"),
        ("y ~ bs(x, knots=[99])", "knots"),
        ("y ~ lag(x)", "time="),
        ("y ~ center(bs(pos, df=4))", "several columns"),
        ("y ~ bs(poly(z, 2), df=4)", "several columns"),
        ("y ~ C(bs(x, df=4))", "several columns"),
        ("y ~ z + I(x * 1e-155)", "Rescale"),
        ("y ~ z + I(x * 1e-200)", "Rescale"),
        ("I(y * 1e-170) ~ x", "Rescale"),
        ("y ~ x + empty", "No rows.*empty"),
        ("y ~ g + log(-pos)", r"No rows.*log\(-pos\)"),
        ("y ~ one", "'one' has no variation"),
        ("y ~ same", "'same' has no variation"),
        ("y ~ x + C(row)", r"fewer rows.*C\(row\)"),
        ("y ~ stray", r"'stray'.*'\?'"),
        ("stray ~ x", r"'stray'.*'\?'"),
        ("y ~ nested", "'nested'"),
        ("y ~ imaginary", "'imaginary'"),
        ("y ~ z + vast", "vast.*Rescale"),
        ("y ~ C(row):C(t):C(x)", "memory"),
        ("y ~ " + "*".join(f"I(x + {j})" for j in range(30)), "memory"),
        ("y ~ " + "(" * 5000 + "x" + ")" * 5000, "deep"),
        ("y ~ I(" + "x - " * 5000 + "x)", "deep"),
        ("y ~ x | row", "alone in its group"),
        ("y ~ site | site", "absorbed"),
        ("y ~ x | log(k)", "absorbed effect is a column"),
        ("y ~ x | d + d2 ~ z1", "'d2' is not identified"),
        ("y ~ x | d ~ x", "'d' is not identified"),
        ("y ~ x | d ~ 1", "'d' is not identified"),
        ("y ~ d | d ~ z1", "both endogenous"),
        ("y ~ x | one ~ z1", "'one'"),
    ],
    ids=lambda value: value[:30],
)
def test_formulas(formula, message):
    with refused(message):
        lw.ols(formula, DATA)


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        ("ols", {"vcov": "HC9"}, "Unknown vcov.*HC3"),
        ("ols", {"clusters": "site"}, "no option.*'cluster'"),
        ("ols", {"vcov": "CR1"}, "needs cluster="),
        ("ols", {"vcov": "NW"}, "time="),
        ("ols", {"vcov": "DK", "time": "one"}, "two different times"),
        ("ols", {"vcov": "HC1", "lags": 2}, "lags applies only"),
        ("ols", {"cluster": "same"}, "two clusters"),
        ("ols", {"cluster": "same", "vcov": "bootstrap"}, "two clusters"),
        ("ols", {"cluster": ["g", "h", "k"]}, "at most two"),
        ("ols", {"cluster": ["g", "h"], "vcov": "bootstrap"}, "one cluster column"),
        ("ols", {"cluster": DATA.site}, "name of a column"),
        ("ols", {"cluster": "empty"}, "No rows.*empty"),
        ("ols", {"weights": "signed"}, "'signed'.*-9"),
        ("ols", {"weights": "g"}, "'g'"),
        ("ols", {"freq": "w"}, "freq counts"),
        ("ols", {"time": "k"}, "repeated.*panel="),
        ("ols", {"time": "k", "vcov": "iid"}, "repeated.*panel="),
        ("ols", {"time": "k", "panel": "g", "vcov": "NW"}, "repeated within"),
        ("ols", {"time": "uneven"}, "one step apart"),
        ("ols", {"time": "z"}, "'z'"),
        ("ols", {"time": "g"}, "'g'"),
        ("ols", {"time": "t", "lags": -1}, "lags must"),
        ("ols", {"time": "t", "freq": "f"}, "repeat"),
        ("ols", {"level": 95}, "0.95"),
        ("ols", {"exclude": [-1]}, "exclude"),
        ("ols", {"exclude": [60]}, "exclude"),
        ("ols", {"exclude": [True, False] * 30}, "exclude"),
        ("gls", {}, "errors="),
        ("gls", {"errors": "ar1"}, "time="),
        ("gls", {"errors": np.eye(3)}, "60 × 60"),
        ("gls", {"errors": np.ones((60, 60))}, "positive definite"),
        ("gls", {"errors": np.tri(60)}, "symmetric"),
        ("gls", {"errors": {"a": 1}}, "errors must"),
        ("ridge", {"penalty": -1}, "penalty"),
        ("ridge", {"penalty": np.nan}, "penalty"),
        ("lad", {"quantile": 1}, "quantile"),
        ("lad", {"quantile": np.array([0.25, 0.75])}, "quantile"),
        ("lad", {"vcov": "bootstrap"}, "does not apply"),
        ("eiv", {}, "reliabilit"),
        ("eiv", {"reliability": {"x": 1.2}}, "at most 1"),
        ("eiv", {"reliability": {"xx": 0.8}}, "'xx'.*'x'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_options(estimator, options, message):
    with refused(message):
        getattr(lw, estimator)("y ~ x", DATA, **options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "data must be"),
        (np.ones((3, 2)), "data must be"),
        (DATA.y, "data must be"),
        (DATA.head(0), "no rows"),
        ({"y": [], "x": []}, "no rows"),
        (DATA.head(1), "fewer rows"),
        ({"y": [1, 2, 3], "x": [1, 2]}, "differ in length"),
        ({"y": [1, 2, 3], "x": 1}, "one value per row"),
        (pd.concat([DATA.y, DATA.x, DATA.x], axis=1), "two columns named 'x'"),
        ("no-such-file.csv", "no-such-file.csv"),
    ],
)
def test_data(data, message):
    with refused(message):
        lw.ols("y ~ x", data)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lw.ols(DATA, "y ~ x"), "first argument"),
        (lambda: lw.lad("y ~ x | g", DATA), "does not absorb"),
        (lambda: lw.ridge("y ~ x | d ~ z", DATA), "instruments"),
        (lambda: lw.gls("y ~ x", DATA.assign(y=1.2**DATA.row), errors="ar1", time="row"), "not stationary"),
        (lambda: lw.wald(FIT), "needs a hypothesis"),
        (lambda: lw.wald("x = 0", FIT), "takes a fit"),
        (lambda: lw.wald(FIT, "log(poss) = 0"), r"no term.*log\(pos\)"),
        (lambda: lw.wald(FIT, "x ^ z = 0"), "must be a number"),
        (lambda: lw.wald(FIT, "x / 0 = 1"), "divides by zero"),
        (lambda: lw.wald(FIT, "log(-x^2) = 1"), "not positive"),
        (lambda: lw.wald(FIT, "x > 0", "z = 0"), "one-sided"),
        (lambda: lw.wald(FIT, "0 < x < 1"), "one-sided"),
        (lambda: lw.wald(FIT, "x = 0", "x = 1"), "contradict"),
        (lambda: lw.wald(FIT, "x = x"), "must restrict"),
        (lambda: lw.wald(lw.ridge("y ~ x", DATA), "x"), "no standard errors"),
        (lambda: lw.compare(FIT), "at least two"),
        (lambda: FIT.coef["g[b]"], r"g\[T.b\]"),
        (lambda: FIT.predict({"x": [1]}), "no column 'z'"),
        (lambda: FIT.predict(DATA.assign(x="high")), "'x'"),
        (lambda: FIT.predict(DATA, "conf"), "interval must"),
        (lambda: FIT.predict(DATA, original_units=True), "log"),
        (lambda: FIT.with_vcov(weights="w"), "no option"),
        (lambda: FIT.tidy(95), "level"),
        (lambda: FIT.effects(), "no absorbed"),
    ],
)
def test_calls(call, message):
    with refused(message):
        call()


@pytest.mark.parametrize(
    ("limit", "call"),
    [
        ("prais_winsten", lambda: lw.gls("y ~ x", DATA, errors="ar1", time="row")),
        ("interior_point", lambda: lw.lad("y ~ x", DATA)),
    ],
)
def test_an_iteration_that_does_not_converge(limit, call, monkeypatch):
    monkeypatch.setattr(f"leastwise.estimators.{limit}.MAX_ITERATIONS", 1)
    with refused("did not converge"):
        call()


EXAMPLES = 150
PIECES = [
    *"yxzgk~~++-*/:^|()[],.`'\"=<!&01 \n",
    "**",
    "2",
    "1e999",
    "log(",
    "C(",
    "I(",
    "poly(",
    "bs(",
    "lag(",
    "ref=",
    "Q(",
]
soup = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=14).map("".join)


def templates(patterns, parts):
    return st.builds(str.format, st.sampled_from(patterns), parts, parts)


names = st.sampled_from(["x", "z", "pos", "g", "h", "k", "many", "one", "same", "row", "vast", "signed"])
CALLS = [
    "log({})",
    "exp({})",
    "C({})",
    "scale({})",
    "center({})",
    "poly({}, 2)",
    "bs({}, df=4)",
    "lag({})",
    "diff({}, 0)",
]
ARITHMETIC = [
    "I({} / {})",
    "I({} ^ {})",
    "I({} > {})",
    "I({} - {})",
    "I({} == 'a')",
    "I(0 * {})",
    "I({} * 1e-200)",
    "I(!{})",
]
variables = st.recursive(names, lambda inner: templates(CALLS + ARITHMETIC, inner), max_leaves=3)
terms = st.recursive(
    variables | st.sampled_from(["0", "1"]),
    lambda inner: templates(["{} + {}", "{} + {}", "{} - {}", "{}:{}", "{}*{}", "({} + {})", "{}^2"], inner),
    max_leaves=4,
)
formulas = templates(
    ["y ~ {}", "y ~ {}", "y ~ {} | site", "y ~ {} | g + k", "y ~ {} | d ~ {}", "y ~ [{} ~ {}]", "{} ~ {}"], terms
)
SETTINGS = [
    {},
    {"vcov": "iid"},
    {"cluster": "site"},
    {"cluster": ["g", "k"]},
    {"time": "t"},
    {"weights": "w", "freq": "f"},
    {"vcov": "bootstrap", "draws": 99},
]
ESTIMATORS = [
    *[(lw.ols, {})] * 4,
    (lw.lad, {}),
    (lw.ridge, {}),
    (lw.gls, {"errors": "hetero"}),
    (lw.gls, {"errors": "ar1", "time": "t"}),
    (lw.eiv, {"reliability": {"x": 0.9}}),
]


@fuzzed(0.25, 4 * EXAMPLES, soup | soup.map("y ~ {}".format) | formulas)
def test_any_text_is_refused_or_parses_back_to_itself(text):
    formula = parse(text)
    yield
    again = parse(str(formula))
    assert (again.outcome, again.terms, again.intercept) == (formula.outcome, formula.terms, formula.intercept)


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
@fuzzed(
    0.1,
    2 * EXAMPLES,
    formulas,
    st.sampled_from(ESTIMATORS),
    st.sampled_from(SETTINGS),
    st.sampled_from([2, 3, 6, 60, 60, 60]),
)
def test_any_model_is_refused_or_usable(formula, estimator, options, rows):
    fit = estimator[0](formula, DATA.head(rows), **(estimator[1] | options))
    yield
    assert np.isfinite(list(fit.coef.values())).all()
    assert str(fit) and fit.to_dict()
    fitted = fit.fitted().dropna()
    close(fit.predict().fit[fitted.index].to_numpy(), fitted.to_numpy(), 1e-5, 1e-5 * (1 + fitted.abs().max()))
    has_interval = fit.df_resid > 0
    uses = {
        fit.anova: fit.method in ("ols", "ar1", "hetero", "known"),
        partial(fit.predict, None, "prediction"): has_interval,
    }
    for use, works in uses.items():
        with contextlib.nullcontext() if works else pytest.raises(lw.LeastwiseError):
            assert len(use())
    try:
        assert bool(fit.first_stages) == (fit.method == "iv")
    except lw.LeastwiseError as error:
        assert "no first stage of its own" in str(error)


sides = st.recursive(
    st.sampled_from([*FIT.terms, "0", "2", "1e-320", "1e308"]),
    lambda inner: templates(["{} + {}", "{} - {}", "{}*{}", "{}/{}", "({})", "-{}"], inner),
    max_leaves=4,
)


@fuzzed(0.1, 2 * EXAMPLES, st.lists(soup | templates(["{} = {}", "{}", "{} = {} = 0"], sides), min_size=1, max_size=2))
def test_any_hypothesis_is_refused_or_tested(texts):
    test = lw.wald(FIT, *texts)
    yield
    assert 0 <= test.p <= 1 or test.note
