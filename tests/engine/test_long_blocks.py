"""The routes that only long data takes give the answers of the plain ones."""

import weakref
from fractions import Fraction
from itertools import chain

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from oracles import Dense, close, columns, dummies, errors, make_panel, same_fit
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import leastwise as lw
from leastwise.blocks import accumulators as summaries
from leastwise.blocks import grouping
from leastwise.blocks.columns import concatenate
from leastwise.engine import demeaning, effects_solver
from leastwise.engine.cells import Cells
from leastwise.io import streams
from leastwise.io.files import dataset
from leastwise.io.frames import to_column
from leastwise.vcov import cluster_matrices

ROWS = 2 * grouping.LONG_BLOCK + 77
LAYOUTS = {
    "shuffled": lambda rng: rng.integers(5, 900, ROWS),
    "sparse": lambda rng: rng.integers(0, 10**6, ROWS),
    "balanced": lambda rng: (np.arange(ROWS) + 3) // 8,
    "sorted with holes": lambda rng: 3 * np.sort(rng.integers(0, 2000, ROWS)),
    "runs that recur": lambda rng: rng.integers(0, 50, ROWS // 7 + 1).repeat(7)[:ROWS],
    "one group": lambda rng: np.full(ROWS, 4),
    "all distinct": lambda rng: np.arange(ROWS),
}


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("pieces", [1, 2, 9])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_grouped_sums_agree_with_pandas(layout, pieces, scaled):
    rng = np.random.default_rng(0)
    codes, values, scale = LAYOUTS[layout](rng), rng.normal(size=(3, ROWS)), rng.normal(size=ROWS)
    size, total = codes.max() + 3, None
    for rows in np.array_split(np.arange(ROWS), pieces):
        part = grouping.Grouped(codes[rows], values[:, rows], size, scale[rows] if scaled else None, counted=scaled)
        total = summaries.merge(total, part)
    frame = pd.DataFrame(np.vstack([np.ones(ROWS), values * scale]).T if scaled else values.T)
    close(total.sums, frame.groupby(codes).sum().reindex(range(size), fill_value=0.0).to_numpy().T, 1e-10, 1e-10)


@pytest.mark.parametrize("kind", [np.int8, np.int64, np.uint64, np.float64, bool])
@pytest.mark.parametrize("top", [1, 120, 2**62])
@pytest.mark.parametrize("count", [0, 1, 500])
def test_distinct_values_agree_with_numpy(kind, top, count):
    values = np.random.default_rng(0).integers(-top, top, count).astype(kind)
    np.testing.assert_array_equal(summaries.distinct(values), np.unique(values), strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_components_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    sizes, count = (30_000, 4000), int(10 ** rng.uniform(1, 5))
    first, second = (rng.integers(size, size=count) for size in sizes)
    if seed % 3 == 0:
        # One long chain, numbered at random.
        first, second = np.arange(7998) // 2, rng.permutation(4000)[(np.arange(7998) + 1) // 2]
    graph = coo_array((np.ones(len(first)), (first, second + sizes[0])), (sum(sizes), sum(sizes)))
    expected = len(np.unique(connected_components(graph, directed=False)[1][first]))
    used = np.bincount(second, minlength=sizes[1]) > 0
    assert Cells((first, second), sizes, None, None).components(0, 1, used) == expected


def long_panel(offset=0.0):
    rng, rows = np.random.default_rng(1), 9000
    worker, firm = rng.integers(2500, size=rows), rng.integers(400, size=rows)
    x, z = rng.normal(size=(2, rows)) + np.sin(worker)
    y = x - z + np.cos(firm) + rng.normal(size=rows) * (1 + np.abs(x))
    extras = {"w": rng.uniform(0.5, 2, rows), "f": rng.integers(1, 3, rows), "g": rng.choice(list("abc"), rows)}
    data = pd.DataFrame({"y": y, "x": x + offset, "z": z, "worker": worker, "firm": firm, **extras})
    return data.assign(z=data.z.mask(rng.random(rows) < 0.02), year=rng.integers(7, size=rows))


@pytest.mark.parametrize("offset", [0.0, 1e6])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "freq": "f"}, {"vcov": "iid"}])
@pytest.mark.parametrize("effects", ["worker", "worker + year", "worker + firm"])
def test_saving_the_pass_over_absorbed_columns_changes_nothing(effects, options, offset, monkeypatch, block_rows):
    block_rows(2000)
    data, formula, passes = long_panel(offset), f"y ~ x + z + g | {effects}", []
    data = {name: column.to_numpy(copy=True) for name, column in data.items()}
    take_moments = demeaning.take_moments
    monkeypatch.setattr(demeaning, "take_moments", lambda sample: passes.append(1) or take_moments(sample))
    fit = lw.ols(formula, data, **options)
    assert bool(passes) == bool(offset)
    monkeypatch.setattr(demeaning, "SUBTRACTED_FROM_ROWS", np.inf)
    expected = lw.ols(formula, data, **options)
    same_fit(fit, expected, 1e-11)
    assert fit.dropped_rows == expected.dropped_rows
    assert fit.dropped_rows["singleton"] > 100
    assert lw.compare(expected.refit(formula.replace("+ g", "")), fit).tests[0].p > 0
    data["y"][fit.residuals().is_not_null().arg_max()] += 1
    with pytest.raises(lw.LeastwiseError, match="changed"):
        fit.residuals()


@pytest.mark.parametrize("base", [0.0, 0.05, 0.3, 0.7])
@pytest.mark.parametrize(("groups", "weight"), [(3, None), (3, 0.1), (200, 0.1), (5000, None)])
def test_repeated_values_in_large_groups_keep_eleven_digits(groups, weight, base):
    rng, rows = np.random.default_rng(0), 60_000
    g, a = np.arange(rows) * groups // rows, rng.integers(2, size=rows)
    b = (rng.random(rows) < 0.3 + 0.2 * a).astype(int)
    xs, ys = np.array([base + 0.01, base + 0.11]), np.array([base + 0.1, base + 0.3])
    data = pd.DataFrame({"x": xs[a], "y": ys[b], "g": g, "w": weight or 1.0}).sample(frac=1, random_state=0)
    fit = lw.ols("y ~ x | g", data, weights=weight and "w", vcov="iid")

    def within(left, right):
        sums = (values.reshape(groups, -1).sum(axis=1) for values in (left, right))
        return int(left @ right) - Fraction(int(np.dot(*sums)), rows // groups)

    run, rise = (Fraction(high) - Fraction(low) for low, high in (xs, ys))
    close(fit.coef["x"], float(rise / run * within(a, b) / within(a, a)), 1e-11, 0)
    close(fit.ssr, float(rise**2 * (within(b, b) - within(a, b) ** 2 / within(a, a))) * (weight or 1), 1e-11, 0)


@pytest.mark.parametrize("dtype", ["Int64", "UInt64", "int64[pyarrow]", "polars"])
def test_long_identifiers_with_gaps_survive_joining(dtype):
    pieces = [[2**60, 2**60 + 1], [None, 2**60 + 2, 2**60], [None]]
    series = [pl.Series(p, dtype=pl.Int64) if dtype == "polars" else pd.Series(p, dtype=dtype) for p in pieces]
    coded = concatenate([to_column("id", part) for part in series]).coded()
    assert [coded.labels.tolist()[code] if code >= 0 else None for code in coded.codes] == [*chain(*pieces)]


def test_a_stream_of_short_batches_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("leastwise.io.streams.WHOLE_BYTES", 0)
    monkeypatch.setattr(dataset, "BATCH_ROWS", 256)
    long_panel().to_parquet(tmp_path / "panel.parquet")
    alive, counts, chunk_of = weakref.WeakSet(), [], streams._chunk_of

    def counted(*arguments):
        alive.add(chunk := chunk_of(*arguments))
        counts.append(len(alive))
        return chunk

    monkeypatch.setattr("leastwise.io.streams._chunk_of", counted)
    lw.ols("y ~ x", tmp_path / "panel.parquet")
    assert len(counts) > 60
    assert max(counts) < 10


@pytest.mark.parametrize("noise", [1e-9, 1.0, 1e6])
@pytest.mark.parametrize("formula", ["y ~ x + treated", "y ~ treated | x ~ z"])
@pytest.mark.parametrize("cluster", ["worker", ["worker", "year"]])
def test_one_treated_cluster_among_thousands_has_no_standard_error(cluster, formula, noise):
    data = long_panel()
    treated = data.worker == data.worker.mode()[0]
    data = data.assign(treated=treated, y=data.x + noise * data.y * np.where(treated, 1e3, 1))
    fit = lw.ols(formula, data, cluster=cluster, weights="w")
    for one in (fit, fit.with_vcov("CR1")):
        assert np.isnan(one.se["treated"])
        assert one.se["x"] > 0


def test_effects_solved_on_several_cores_are_the_same(monkeypatch):
    data, formula = long_panel(), "y ~ x + z | worker + firm + year"
    expected = lw.ols(formula, data, weights="w")
    for module in (demeaning, effects_solver):
        monkeypatch.setattr(module, "SHARED_CELLS", 0)
    monkeypatch.setattr(effects_solver, "core_count", lambda: 3)
    same_fit(lw.ols(formula, data, weights="w"), expected, 1e-10)


def test_an_outlying_singleton_costs_no_digits():
    data = long_panel().dropna()
    alone = data.groupby("worker").y.transform("size") == 1
    fit = lw.ols("y ~ x | worker", data.assign(y=data.y.mask(alone, 1e9)))
    same_fit(fit, lw.ols("y ~ x | worker", data[~alone]), 1e-11)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("effects", [("firm", "year"), ("year",)])
def test_cr2_in_a_long_panel_agrees_with_the_dense_formula(effects, weights, monkeypatch):
    data = make_panel(26, 34)
    data = data.assign(x=data.x * np.where(data.firm == 3, 8, 1))
    formed, cellwise = [], cluster_matrices.Cellwise
    monkeypatch.setattr(cluster_matrices, "Cellwise", lambda *parts: formed.append(1) or cellwise(*parts))
    fit = lw.ols(f"y ~ x + z | {' + '.join(effects)}", data, cluster="firm", weights=weights)
    assert formed
    spanned = np.hstack([dummies(data[name]) for name in effects])
    dense = Dense(columns(data, "x", "z", constant=False), data.y, data.get(weights), effects=spanned)
    close(fit.se, errors(dense.vcov("CR2", data.firm)))
    close(fit.df, dense.term_df(data.firm))
    close([fit.f.statistic, fit.f.df[1], fit.f.p], dense.htz(np.eye(2), data.firm))
    close(fit.with_vcov("CR3").se, errors(dense.vcov("CR3", data.firm)))


def test_a_single_treated_unit_of_a_long_panel_has_no_standard_error():
    data = make_panel(26, 34).assign(treated=lambda d: (d.firm == 2) & (d.year > 2015))
    short = lw.ols("y ~ treated + x | firm + year", data.query("2005 < year < 2025"))
    assert np.isnan(short.se["treated"])
    assert np.isnan(lw.ols("y ~ treated + x | firm + year", data).se["treated"])


@pytest.mark.parametrize("rows", [900, 20_000, 210_000])
@pytest.mark.parametrize("late", [False, True])
def test_text_and_gaps_are_read_alike_at_every_length(rows, late):
    rng = np.random.default_rng(rows)
    g = rng.choice(np.array(["b", "a", "c", "", None], dtype=object), rows)
    g[-9:] = "late" if late else "a"
    x = np.where(rng.random(rows) < 0.05, np.nan, rng.normal(size=rows))
    data = pd.DataFrame({"y": rng.normal(size=rows), "x": x, "g": pd.array(g, "string")})
    peer = smf.ols("y ~ g + x", data.dropna().query("g != ''").astype({"g": object})).fit()
    for frame in (data, pl.from_pandas(data)):
        fit = lw.ols("y ~ g + x", frame, vcov="iid")
        assert (fit.nobs, fit.terms) == (peer.nobs, tuple(peer.params.index))
        close(fit.coef, peer.params.to_numpy())
