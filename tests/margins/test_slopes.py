"""Average slopes against differences of predictions, and what must not change an explanation."""

import json

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import leastwise as lw
from leastwise.engine.sample import Sample

RICH = "log(y) ~ (x + x^2) * g + log(p) * d + o"


def numbers(explanation):
    return {
        (name, at): value
        for name, effect in explanation.items()
        for at, value in enumerate(
            [effect.estimate, effect.low, effect.per_sd or 0, *effect.turning_points]
            + [one.high for one in effect.conditional]
        )
    }


@pytest.mark.parametrize(
    "right",
    [
        "x + x^2 + x^3 + p",
        "log(x) * p + log2(p) + log10(x + p) + log(x + 1, base=3)",
        "sqrt(x) + exp(-x / 5) + asinh(p) + log1p(p) + abs(x - 20)",
        "poly(x, 3) * g + bs(p, df=5):h",
        "scale(x) * center(p) + scale(log(x)) + poly(p, 2, raw=True):z",
        "I(x / p) + I(x^p / 1e9) + I(2^x) + I(p - x * z) + x",
        "x:g:h + x:p:g + x:log(x)",
    ],
)
def test_slopes_are_derivatives_of_predictions(data, right):
    data = data[data.p < 6]
    fit = lw.ols(f"y ~ {right}", data)
    found = lw.slopes(fit).set_index("term").estimate
    for name in ("x", "p"):
        up, down = (fit.predict(data.assign(**{name: data[name] + step}))["fit"] for step in (1e-5, -1e-5))
        assert found[name] == approx((up - down).mean() / 2e-5, rel=1e-5)
    if "g" in fit.design.formula.columns:
        level, first = (fit.predict(data.assign(g=label))["fit"] for label in "ca")
        assert found["g[T.c]"] == approx((level - first).mean())


def test_standard_error_matches_a_peer(data):
    peer = smf.ols("y ~ x * z + I(x ** 2)", data).fit(cov_type="HC3", use_t=True)
    weights = {"x": 1, "x:z": data.z.mean(), "I(x ** 2)": 2 * data.x.mean()}
    test = peer.t_test([weights.get(name, 0) for name in peer.params.index])
    fit = lw.ols("y ~ x * z + x^2", data, vcov="HC3")
    found = lw.slopes(fit)
    assert list(found.columns) == list(fit.tidy().columns)
    expected = [test.effect[0], test.sd[0, 0], test.tvalue[0, 0], float(test.pvalue), *test.conf_int()[0]]
    assert found.iloc[0, 1:].tolist() == approx(expected)


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}, {"time": "t"}, {"vcov": "bootstrap", "draws": 199}])
def test_average_slope_is_the_slope_of_the_centred_model(data, options):
    centred = lw.ols("y ~ center(x) + I(center(x)^2)", data, **options).tidy().iloc[1, 1:].tolist()
    assert lw.slopes(lw.ols("y ~ x + x^2", data, **options)).iloc[0, 1:].tolist() == approx(centred)


def test_infinite_slope_has_no_average(data):
    with pytest.warns(lw.LeastwiseWarning, match="slope of k is infinite"):
        assert np.isnan(lw.slopes(lw.ols("y ~ sqrt(k)", data)).estimate[0])


def test_order_blocks_and_missing_rows_change_nothing(data, block_rows):
    expected = numbers(lw.explain(lw.ols(RICH, data.iloc[3:])))
    data.loc[:2, "y"] = np.nan
    block_rows(7)
    assert numbers(lw.explain(lw.ols(RICH, data.sample(frac=1, random_state=0)))) == approx(expected)


def test_freq_repeats_rows(data):
    expected = numbers(lw.explain(lw.ols(RICH, data.loc[data.index.repeat(data.w)])))
    assert numbers(lw.explain(lw.ols(RICH, data, freq="w"))) == approx(expected)


def test_units_scale_the_slope_and_the_turning_point(data):
    first, second = (lw.explain(lw.ols("y ~ x + x^2", d))["x"] for d in (data, data.assign(x=1e6 * data.x + 1e8)))
    assert (second.estimate * 1e6, second.per_sd) == approx((first.estimate, first.per_sd))
    assert second.turning_points == approx((1e6 * first.turning_points[0] + 1e8,), rel=1e-10)


def test_streams_and_dask_agree_with_memory(data, tmp_path, monkeypatch):
    import dask.dataframe as dd
    from distributed import Client

    data = data.drop(columns="o")
    formula = RICH.removesuffix(" + o")
    expected, summary = numbers(lw.explain(lw.ols(formula, data))), lw.describe(data, by="g").differences.p_value
    data.to_parquet(path := tmp_path / "data.parquet")
    monkeypatch.setattr("leastwise.io.streams.WHOLE_BYTES", 0)
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None):
        for source in (path, pl.from_pandas(data), dd.from_pandas(data, npartitions=3)):
            assert numbers(lw.explain(lw.ols(formula, source))) == approx(expected)
            assert list(lw.describe(source, by="g").differences["p_value"]) == approx(list(summary))


def test_a_large_fit_is_explained_in_few_passes(data, monkeypatch):
    fit, passes, fold = lw.ols(RICH, data.loc[data.index.repeat(200)]), [], Sample.fold
    monkeypatch.setattr(Sample, "fold", lambda *arguments: passes.append(1) or fold(*arguments))
    lw.explain(fit)
    # The averages, the search for cutoffs, and the median miss.
    assert len(passes) == 3


@pytest.mark.parametrize(
    "estimator, formula, options",
    [
        (lw.ols, "y ~ 1", {}),
        (lw.ols, "y ~ 1 | firm", {}),
        (lw.ols, "y ~ 0 + x + g:z", {}),
        (lw.ols, "y ~ x * C(firm) + C(k > 1)", {"vcov": "iid"}),
        (lw.ols, "y ~ x * one + one:p + one", {}),
        (lw.ols, "I(0 * y) ~ x + x^2", {}),
        (lw.ols, "I(y / p) ~ I(g == 'a') * z + log(x * w)", {"cluster": ["firm", "k"], "weights": "w"}),
        (lw.ols, "y ~ x * z", {"exclude": range(4, 240)}),
        (lw.ols, "log1p(y) ~ z | x + x:z ~ k + k:z", {}),
        (lw.ols, "log(y) ~ z | x ~ k + p", {}),
        (lw.ols, "diff(y) ~ lag(y) * lag(scale(x)) + diff(x)", {"time": "t"}),
        (lw.gls, "y ~ x + x^2", {"errors": "ar1", "time": "t"}),
        (lw.gls, "y ~ x * g", {"errors": "hetero"}),
        (lw.gls, "y ~ x * g", {"errors": np.eye(240) + 0.1}),
        (lw.eiv, "y ~ x + z", {"reliability": {"x": 0.8}}),
        (lw.ridge, "y ~ x * d", {}),
        (lw.lad, "d ~ x + x^2", {}),
    ],
)
def test_every_fit_is_explained_in_whole_sentences(data, estimator, formula, options):
    fit = estimator(formula, data.assign(one="a"), **options)
    found = lw.explain(fit, steps=True, smallest=1)
    json.dumps(found.to_dict(), allow_nan=False)
    for text in [effect.sentence for effect in found.accounts.values()] + list(found.notes):
        assert text[0].isupper() and text.endswith(".")
        assert not any(flaw in text for flaw in ("nan", "None", " . ", "  "))
    assert len(lw.slopes(fit)) == sum(bool(effect.change) for effect in found.values())
