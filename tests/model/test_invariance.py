"""What must not change a result: units, row order, block size, the kind of frame, and how rows or levels are coded."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracles import close, dummies, make_data, make_panel, same_fit, values

import leastwise as lw

DATA = make_panel(16, 12)
DATA = DATA.assign(x=DATA.x.mask(DATA.index % 31 == 0), g=DATA.g.mask(DATA.index % 37 == 5))
UNORDERED = [
    {},
    *({"vcov": kind} for kind in ("iid", "HC0", "HC1", "HC2", "HC3")),
    *({"vcov": kind, "cluster": "site"} for kind in (None, "CR1", "CR3")),
    {"cluster": ["site", "batch"]},
    {"vcov": "DK", "time": "year"},
    {"vcov": "bootstrap", "draws": 199},
    {"vcov": "bootstrap", "draws": 199, "cluster": "site"},
]
SERIAL = [{"time": "t"}, {"vcov": "NW", "time": "year", "panel": "firm", "lags": 2}]
ESTIMATORS = {
    "ols": ("ols", "", {}),
    "wls": ("ols", "", {"weights": "w"}),
    "iv": ("ols", " | d ~ z1 + z2", {"weights": "w"}),
    "one effect": ("ols", " | firm", {}),
    "two effects": ("ols", " | firm + year", {"weights": "w"}),
    "hetero": ("gls", "", {"errors": "hetero"}),
    "ar1": ("gls", "", {"errors": "ar1", "time": "t"}),
    "lad": ("lad", "", {"quantile": 0.37, "weights": "w"}),
    "eiv": ("eiv", "", {"reliability": {"x": 0.9}}),
}


def applies(name, options):
    kind = options.get("vcov")
    if name in ("lad", "eiv"):
        return kind not in ("HC2", "HC3", "CR3", "bootstrap")
    return (name, kind) != ("iv", "bootstrap") and (name, kind) != ("ar1", "DK")


def cases(covariances, without=()):
    return pytest.mark.parametrize(
        ("name", "options"),
        [
            pytest.param(name, options, id=f"{name}-{'-'.join(map(str, options.values()))}")
            for name in ESTIMATORS
            for options in covariances
            if name not in without and applies(name, options)
        ],
    )


def run(name, options, data, terms="x + z + g", **more):
    estimator, parts, own = ESTIMATORS[name]
    return getattr(lw, estimator)(f"y ~ {terms}{parts}", data, **(own | options | more))


@cases(UNORDERED + SERIAL)
def test_row_order_block_size_and_units(name, options, block_rows):
    fit = run(name, options, DATA)
    same_fit(run(name, options, DATA.sample(frac=1, random_state=0)), fit)
    rescaled = run(name, options, DATA.assign(y=DATA.y * 1e-20, x=DATA.x * 1e15, z=DATA.z * 1e-9, w=DATA.w * 1e11))
    close([*rescaled.t.values(), *rescaled.p.values(), rescaled.f.p], [*fit.t.values(), *fit.p.values(), fit.f.p], 1e-6)
    block_rows(23)
    same_fit(run(name, options, DATA), fit)


@cases(UNORDERED, without=["ar1"])
def test_freq_is_repeated_rows(name, options):
    data = DATA.assign(f=DATA.f.mask(DATA.index % 17 == 0, 0))
    same_fit(run(name, options, data, freq="f"), run(name, options, data.loc[data.index.repeat(data.f)]))


@cases(UNORDERED + SERIAL)
def test_a_large_category_equals_its_dummies(name, options, block_rows):
    block_rows(70)
    coded = {f"m{j}": column for j, column in enumerate(dummies(DATA.many).T[1:])}
    explicit = run(name, options, DATA.assign(**coded), f"x + {' + '.join(coded)} + z")
    same_fit(run(name, options, DATA, "x + many + z"), explicit)


@pytest.mark.parametrize("vcov", [None, "HC3", "CR2"])
@pytest.mark.parametrize("terms", ["0 + many + x", "many + C(other)", "x + many:h", "many * x", "many + copy + x"])
def test_large_categories_in_any_position(terms, vcov, monkeypatch):
    data = make_data(300).assign(copy=lambda d: d.many.str.upper(), other=np.arange(300) % 17)
    formula, options = "y ~ " + terms, {"vcov": vcov, "cluster": "site" if vcov == "CR2" else None}
    fit = lw.ols(formula, data, freq="f", **options)
    assert fit.f.df[0] >= 18  # Computed on first use, so it must precede the switch.
    monkeypatch.setattr("leastwise.design.coding.SPARSE_FROM", 10**6)
    dense = lw.ols(formula, data, freq="f", **options)
    assert dense.design.dense_width == dense.design.width
    same_fit(fit, dense)


def test_one_formula_on_data_with_other_levels():
    """Fits share the layout of their columns only if their levels are the same, in kind and order."""
    variants = {
        "C(v)[T.2]": DATA.k % 2 + 1,
        "C(v)[T.1]": DATA.k % 2,
        "C(v)[T.True]": DATA.k % 2 == 1,
        "C(v)[T.1970-01-02]": pd.to_datetime(DATA.k % 2, unit="D"),
        "C(v)[T.0]": pd.Categorical(DATA.k % 2, [1, 0]),
    }
    for term, column in variants.items():
        assert lw.ols("y ~ C(v)", DATA.assign(v=column)).terms == ("Intercept", term)


def test_ridge_and_learned_transforms_with_freq_and_blocks(block_rows):
    repeated = DATA.loc[DATA.index.repeat(DATA.f)]
    formula = "y ~ scale(x) + poly(z, 3) + bs(pos, df=5) + many"
    expected = lw.ols(formula, repeated), lw.ridge(formula, repeated)
    block_rows(23)
    same_fit(lw.ols(formula, DATA, freq="f"), expected[0])
    close(lw.ridge(formula, DATA, freq="f").coef, expected[1].coef, 1e-5)


def test_a_row_with_several_copies_is_no_singleton():
    data = pd.concat([DATA, DATA.tail(2).assign(firm=[98, 99], f=[1, 3])], ignore_index=True)
    same_fit(lw.ols("y ~ x | firm", data, freq="f"), lw.ols("y ~ x | firm", data.loc[data.index.repeat(data.f)]))


TYPED = DATA.assign(on=pd.Timestamp("2001-01-01") + pd.to_timedelta(DATA.t, "D"), flag=DATA.z1 > 0)
TYPED = TYPED.assign(k=TYPED.k.mask(TYPED.index == 9), many=TYPED.many.mask(TYPED.index == 12))
FRAMES = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow-backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda d: d.astype({"g": "category", "many": "category", "firm": "category"}),
    "object": lambda d: d.astype(object),
    "object with None": lambda d: d.astype(object).where(d.notna(), None),
    "object with NA": lambda d: d.convert_dtypes().astype(object),
    "dates": lambda d: d.assign(on=d.on.dt.date),
    "zoned": lambda d: d.assign(on=d.on.dt.tz_localize("UTC")),
    "seconds": lambda d: d.astype({"on": "datetime64[s]"}),
    "narrow": lambda d: d.astype({"firm": "uint8", "k": "float32", "f": "int8"}),
    "sparse": lambda d: d.astype({"x": pd.SparseDtype(float)}),
    "repeated index": lambda d: d.set_axis([0] * len(d)),
    "index levels": lambda d: d.set_index(["firm", "on"]),
    "polars": pl.from_pandas,
    "polars with NaN": lambda d: pl.from_pandas(d).with_columns(pl.col("x").fill_null(np.nan)),
    "polars categorical": lambda d: pl.from_pandas(d).cast(
        {"g": pl.Categorical, "many": pl.Enum(sorted(set(d.many.dropna()))), "on": pl.Date}
    ),
    "polars in chunks": lambda d: pl.concat([pl.from_pandas(d)[:50], pl.from_pandas(d)[50:]], rechunk=False),
    "lazy": lambda d: pl.from_pandas(d).lazy(),
    "arrow": pa.table,
    "arrow slice": lambda d: pa.concat_tables([pa.table(d)] * 2).slice(len(d)),
    "arrow batch": pa.record_batch,
    "arrow dictionary": lambda d: pa.table(d.astype({"g": "category"})),
    "arrays": lambda d: {name: d[name].to_numpy() for name in d},
    "lists": lambda d: d.to_dict("list"),
    "series": lambda d: dict(d.items()),
    "masked": lambda d: {
        **{n: d[n].to_numpy() for n in d},
        "x": np.ma.array(d.x.fillna(9).to_numpy(), mask=d.x.isna()),
    },
    "records": lambda d: d.to_records(index=False),
}


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g + C(k) + flag + on", {"cluster": "many", "weights": "w"}),
        ("y ~ x * g + k | firm + many", {"freq": "f"}),
        ("y ~ lag(x) + I(g == 'b')", {"time": "on"}),
    ],
)
def test_any_kind_of_frame(formula, options, kind):
    data = FRAMES[kind](TYPED)
    fit, expected = lw.ols(formula, data, **options), lw.ols(formula, TYPED, **options)
    assert fit.terms == expected.terms
    same_fit(fit, expected)
    close(fit.residuals().to_numpy(), expected.residuals().to_numpy(), 0, 1e-9)
    close(expected.predict(data)["fit"].to_numpy(), fit.predict(TYPED).fit.to_numpy())
    assert isinstance(fit.tidy(), pd.DataFrame if isinstance(data, pd.DataFrame) else pl.DataFrame)


def test_bytes_are_labels():
    labels = np.array(["é".encode(), b"a"])[(DATA.h == "u").astype(int)]
    close(lw.ols("y ~ h", {"y": DATA.y, "h": labels}).ssr, lw.ols("y ~ h", DATA).ssr)


def test_shifting_a_regressor_moves_only_the_intercept():
    data = DATA.assign(x=np.round(DATA.x * 64))
    for name in ESTIMATORS:
        moved, fit = run(name, {}, data.assign(x=data.x + 2.0**36)), run(name, {}, data)
        close(values(moved.t)[-4:], values(fit.t)[-4:], 1e-7)
