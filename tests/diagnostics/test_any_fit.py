"""`check` and every test must cope with any fit, and give the same answer however the rows arrive."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

import leastwise as lw
from leastwise.blocks import sources

TESTS = [
    "reset", "breusch_pagan", "white", "durbin_watson", "breusch_godfrey", "ljung_box", "shapiro_wilk",
    "kolmogorov_smirnov", "jarque_bera", "wu_hausman", "weak_instruments", "sargan", "dickey_fuller",
    "engle_granger",
]  # fmt: skip
VERDICTS = {"no evidence", "minor", "handled", "problem", "not testable"}


def faulty(n, seed=0):
    """Curved, heteroskedastic, serially correlated and with an outlier, so that every remedy is looked for."""
    rng = np.random.default_rng(seed)
    x, z, u, v = rng.normal(size=(4, n))
    error = np.convolve(rng.normal(size=n + 3), np.ones(4) / 2, "valid") * np.exp(x / 2)
    error[n // 2] += 25
    d, row = u + v + error / 4, np.arange(n)
    y = 20 + x + x**2 + z + d + error
    return {
        "y": y, "x": x, "z": z, "u": u, "v": v, "d": d, "twin": x + rng.normal(size=n) / 50, "t": row,
        "unit": row // 6, "period": row % 6, "g": np.array(["a", "b", "c"])[rng.integers(3, size=n)],
        "w": rng.uniform(0.5, 2, n), "f": rng.integers(1, 4, n), "binary": 1.0 * (y > 21), "one": np.ones(n),
        "exact": 1 + 2 * x, "holed": np.where(row % 7 == 3, np.nan, z), "many": row % 20, "first": 1.0 * (row == 0),
    }  # fmt: skip


FORMULAS = [
    "y ~ x + z + g", "y ~ 1", "y ~ 0 + x", "y ~ 0 + g + x", "y ~ g", "binary ~ x + z", "exact ~ x", "one ~ x",
    "y ~ x + twin + I(2 * x)", "y ~ x * g + holed", "y ~ poly(x, 2) + first", "y ~ x + C(many)", "y ~ x + z | unit",
    "y ~ 1 | unit", "y ~ x | unit + period", "y ~ x | d ~ u + v", "y ~ x | unit | d ~ u", "exact ~ 1 | x ~ twin",
    "y ~ lag(y) + x",
]  # fmt: skip
OPTIONS = [
    {}, {"vcov": "iid"}, {"vcov": "HC1", "weights": "w"}, {"freq": "f", "vcov": "iid"}, {"cluster": "g"},
    {"cluster": ["unit", "period"], "freq": "f", "weights": "w"}, {"time": "t"}, {"time": "t", "vcov": "iid"},
    {"time": "t", "lags": 1}, {"time": "period", "panel": "unit", "vcov": "iid"}, {"time": "period", "vcov": "DK"},
    {"time": "period", "cluster": "unit", "vcov": "CR3"}, {"time": "period", "panel": "unit", "vcov": "NW"},
    {"vcov": "bootstrap", "draws": 99},
]  # fmt: skip
ESTIMATORS = ["ols", "ridge", "lad", "eiv", "ar1", "hetero", "variances", "matrix"]


def fitted(estimator, formula, data, options):
    n = len(data["y"])
    if estimator in ("ols", "ridge", "lad"):
        return getattr(lw, estimator)(formula, data, **options)
    if estimator == "eiv":
        return lw.eiv(formula, data, reliability={"x": 0.98}, **options)
    known = {"variances": np.linspace(1, 2, n), "matrix": 0.5 ** np.abs(np.subtract.outer(range(n), range(n)))}
    return lw.gls(formula, data, errors=known.get(estimator, estimator), **options)


def examine(fit):
    for focus in [None, *fit.design.formula.columns[1:2], *fit.terms[-1:]]:
        if focus is None or any(focus in term for term in fit.terms if term != "Intercept"):
            examine_check(fit, lw.check(fit, focus=focus))
    for name in TESTS:
        test = getattr(lw.diagnostics, name)(fit)
        assert 0 <= test.p <= 1 or (np.isnan(test.statistic) and test.note), test


def examine_check(fit, check):
    json.dumps(check.to_dict(), allow_nan=False)
    assert not re.search(r"\bnan\b", check.text(detail=True) + check._repr_html_())
    assert len(check.keys() - {"outcome", "calibration"}) == 7 + fit.estimator.instrumented
    for finding in check.values():
        assert finding.verdict in VERDICTS
        assert finding.summary.endswith(".")
        if finding.remedy:
            assert finding.remedy.apply().nobs > 0


def random_fits(seed, count):
    rng = np.random.default_rng(seed)
    tries = 4 * count
    while count:
        assert (tries := tries - 1), "too many of the calls were refused"
        estimator = "ols" if rng.random() < 0.5 else rng.choice(ESTIMATORS)
        choice = estimator, rng.choice(FORMULAS), rng.choice([3, 4, 6, 12, 30, 120, 120]), rng.choice(OPTIONS)
        try:
            fit = fitted(choice[0], str(choice[1]), faulty(choice[2], count), choice[3])
        except lw.LeastwiseError:
            continue
        count -= 1
        yield choice, fit


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(4))
def test_any_fit_gets_verdicts(seed):
    for _, fit in random_fits(seed, 60):
        examine(fit)


def test_hundreds_of_columns():
    rng = np.random.default_rng(0)
    data = {f"x{j}": rng.normal(size=900) for j in range(200)}
    data["y"] = data["x7"] ** 2 + rng.normal(size=900)
    check = lw.check(lw.ols("y ~ .", data, vcov="HC1"))
    assert check["linearity"].remedy.description == "Add x7^2."
    assert check["homoskedasticity"].tests[2].name.startswith("White on fitted values")


@pytest.mark.parametrize(
    ("rest", "options"),
    [("", {}), ("", {"weights": "w", "freq": "f"}), ("", {"cluster": "unit"}), ("", {"time": "t"}), ("| d ~ u", {})],
)
def test_a_large_category_as_codes_agrees_with_plain_columns(rest, options, monkeypatch):
    data = faulty(600) | {"wide": np.arange(600) * 7 % 40}
    indicators = " + ".join(f"I(wide == {level})" for level in range(1, 40))
    monkeypatch.setattr(sources, "BLOCK_ROWS", 250)
    coded, plain = (lw.check(lw.ols(f"y ~ {own} + x + z {rest}", data, **options)) for own in ("C(wide)", indicators))
    for name in ("linearity", "homoskedasticity"):
        for one, other in zip(coded[name].tests, plain[name].tests, strict=True):
            assert (one.statistic, one.p) == pytest.approx((other.statistic, other.p), rel=1e-7, nan_ok=True)


def test_a_fit_without_residuals_or_data_is_not_testable():
    data = faulty(30)
    for fit, reason in [
        (lw.ols("exact ~ x", data), "exact"),
        (lw.ols("y ~ x", faulty(3)), "Too few rows"),
        (lw.ridge("y ~ x + z + u + v + d", faulty(4)), "no solution"),
        (pickle.loads(pickle.dumps(lw.ols("y ~ x", data))), "pickled"),
    ]:
        finding = lw.check(fit)["linearity"]
        assert finding.verdict == "not testable"
        assert reason in finding.summary


def numbers(fit):
    check = lw.check(fit)
    tests = [test for finding in check.values() for test in finding.tests]
    tests += [
        getattr(lw.diagnostics, name)(fit) for name in TESTS if "time" in fit.specification.options or name in TESTS[:3]
    ]
    return [finding.verdict for finding in check.values()], [value for t in tests for value in (t.statistic, t.p)]


def assert_same(one, other):
    assert one[0] == other[0]
    np.testing.assert_allclose(one[1], other[1], rtol=1e-6)


MODELS = [
    ("y ~ x + holed + g", {"weights": "w"}),
    ("y ~ x + holed", {"time": "t", "vcov": "iid"}),
    ("y ~ x + z | unit", {"time": "period"}),
    ("y ~ x | d ~ u + v", {"cluster": "unit"}),
]


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_units_order_and_blocks_change_nothing(formula, options, monkeypatch):
    frame = pd.DataFrame(faulty(420))
    expected = numbers(lw.ols(formula, frame, **options))
    rescaled = frame.assign(y=frame.y * 1e-9, x=frame.x * 1e7, w=frame.w * 1e5)
    assert_same(numbers(lw.ols(formula, rescaled, **options)), expected)
    assert_same(numbers(lw.ols(formula, frame.sample(frac=1, random_state=0), **options)), expected)
    monkeypatch.setattr(sources, "BLOCK_ROWS", 53)
    assert_same(numbers(lw.ols(formula, frame, **options)), expected)


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_streams_and_dask_agree_with_memory(formula, options, monkeypatch, tmp_path):
    dask = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame(faulty(240))
    expected = numbers(lw.ols(formula, frame, **options))
    assert_same(numbers(lw.ols(formula, dask.from_pandas(frame, npartitions=2), **options)), expected)
    pl.from_pandas(frame).write_parquet(tmp_path / "rows.parquet", row_group_size=100)
    monkeypatch.setattr("leastwise.io.streams.WHOLE_BYTES", 1)
    assert_same(numbers(lw.ols(formula, tmp_path / "rows.parquet", **options)), expected)


@pytest.mark.parametrize("options", [{"vcov": "iid"}, {}, {"cluster": "unit"}])
def test_freq_is_the_same_as_repeating_rows(options):
    frame = pd.DataFrame(faulty(120))
    repeated = frame.loc[frame.index.repeat(frame.f)]
    counted = numbers(lw.ols("y ~ x + z", frame, freq="f", weights="w", **options))
    np.testing.assert_allclose(counted[1], numbers(lw.ols("y ~ x + z", repeated, weights="w", **options))[1], rtol=1e-6)


def test_what_workers_are_sent_can_be_pickled_and_holds_no_fit(monkeypatch):
    fold = sources.MemorySource.fold

    def through_pickle(self, function, block_rows=0):
        sent = pickle.dumps(function)
        assert b"model.fit" not in sent
        return pickle.loads(pickle.dumps(fold(self, pickle.loads(sent), block_rows)))

    fits = [lw.ols(formula, faulty(120), **options) for formula, options in MODELS]
    expected = [numbers(fit) for fit in fits]
    monkeypatch.setattr(sources.MemorySource, "fold", through_pickle)
    for fit, own in zip(fits, expected, strict=True):
        assert_same(numbers(fit), own)
