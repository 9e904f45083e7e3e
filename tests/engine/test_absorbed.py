"""Absorbed effects against the regression with explicit dummies."""

import numpy as np
import pandas as pd
import pytest
from linearmodels.panel import PanelOLS
from oracles import Dense, close, columns, dummies, errors, make_data, make_panel, same_fit
from scipy import sparse
from scipy.sparse import linalg

import leastwise as lw

PANEL = make_panel()
N = 150


def unbalanced(rng):
    return {"a": rng.geometric(0.07, N), "b": rng.geometric(0.25, N)}


def one_way(rng):
    return {"a": rng.geometric(0.05, N)}


def nested(rng):
    a = rng.integers(0, 40, N)
    return {"a": a, "b": a // 5}


def nested_and_crossed(rng):
    return {**nested(rng), "c": rng.integers(0, 6, N)}


def disconnected(rng):
    island = rng.integers(0, 4, N)
    return {"a": island * 10 + rng.integers(0, 10, N), "b": island * 10 + rng.integers(0, 4, N)}


def chain(rng):
    a = np.arange(N) // 5
    return {"a": a, "b": a + (np.arange(N) % 5 > 2)}


def unravelling(rng):
    """Dropping one singleton makes the next."""
    tail = np.arange(20)
    return {
        "a": np.r_[rng.integers(0, 15, N - 20), 14 + (tail + 1) // 2],
        "b": np.r_[rng.integers(0, 8, N - 20), 8 + tail // 2],
    }


def three_way(rng):
    return {**unbalanced(rng), "c": rng.integers(0, 7, N)}


def age_period_cohort(rng):
    a, b = rng.integers(0, 9, (2, N))
    return {"a": a, "b": b, "c": a - b}


DESIGNS = [
    one_way,
    unbalanced,
    nested,
    nested_and_crossed,
    disconnected,
    chain,
    unravelling,
    three_way,
    age_period_cohort,
]


def prepared(design, seed=0):
    """The data, its rows without singletons, their dummies, and the formula's part."""
    keys = design(np.random.default_rng(seed))
    kept = data = make_data(N, seed).assign(**keys)
    data["y"] += sum(np.sin(codes) for codes in keys.values())
    while not (shared := np.all([kept.duplicated(key, keep=False) for key in keys], axis=0)).all():
        kept = kept[shared]
    return data, kept, np.hstack([dummies(kept[key]) for key in keys]), " + ".join(keys)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("instrumented", [False, True])
@pytest.mark.parametrize("design", DESIGNS)
def test_equal_to_explicit_dummies(design, instrumented, weights, block_rows):
    block_rows(64)
    data, kept, effects, part = prepared(design, int(instrumented))
    instruments = columns(kept, "x", "z1", "z2", constant=False) if instrumented else None
    dense = Dense(columns(kept, "x", "d", constant=False), kept.y, weights and kept.w, instruments, effects)
    formula = f"y ~ x | {part} | d ~ z1 + z2" if instrumented else f"y ~ x + d | {part}"
    fit = lw.ols(formula, data, vcov="iid", weights=weights)
    assert (fit.nobs, fit.df_resid, fit.dropped_rows.get("singleton", 0)) == (len(kept), dense.df_resid, N - len(kept))
    close(fit.coef, dense.coef)
    for vcov in ("iid", "HC1", "HC2", "HC3"):
        close(fit.with_vcov(vcov).se, errors(dense.vcov(vcov)))
    for cluster in ("a", "site"):
        close(fit.with_vcov("CR3", cluster=cluster).se, errors(dense.vcov("CR3", kept[cluster])), 1e-7)
        adjusted = fit.with_vcov("CR2", cluster=cluster)
        close(adjusted.se, errors(dense.vcov("CR2", kept[cluster])), 1e-7)
        close(adjusted.df, dense.term_df(kept[cluster]), 1e-7)
    close(fit.with_vcov("CR1", cluster="site").se, errors(dense.vcov("CR1", kept.site)))
    residuals = pd.Series(dense.residuals / np.sqrt(kept.w if weights else 1), kept.index).reindex(data.index)
    close(fit.residuals().to_numpy(), residuals.to_numpy(), 0, 1e-8)
    close(fit.predict(kept).fit.to_numpy(), (kept.y - residuals).dropna().to_numpy(), 0, 1e-8)


@pytest.mark.parametrize("design", DESIGNS)
def test_effects_add_up_to_the_fitted_values(design):
    data, kept, _, part = prepared(design, 2)
    fit = lw.ols(f"y ~ x | {part}", data, weights="w")
    total = kept.x * fit.coef["x"]
    for name, own in fit.effects().groupby("effect"):
        assert set(own.level) == set(kept[name].astype(str))
        total += kept[name].astype(str).map(own.set_index("level").estimate)
    close(total.to_numpy(), fit.fitted().dropna().to_numpy(), 0, 1e-8)


@pytest.mark.parametrize("weights", [None, "w"])
def test_goodness_of_fit(weights):
    fit = lw.ols("y ~ x + z | firm + year", PANEL, vcov="iid", weights=weights)
    explicit = lw.ols("y ~ x + z + C(firm) + C(year)", PANEL, vcov="iid", weights=weights)
    alone = lw.ols("y ~ C(firm) + C(year)", PANEL, weights=weights)
    for name in ("r2", "adj_r2", "sigma", "aic", "bic"):
        close(getattr(fit, name), getattr(explicit, name))
    close(fit.r2_within, 1 - explicit.ssr / alone.ssr)
    close(fit.f.p, lw.wald(explicit, "x", "z").p)
    close(fit.anova().sum_of_squares.to_numpy(), explicit.anova().sum_of_squares.to_numpy())


def test_against_linearmodels():
    peer = PanelOLS.from_formula("y ~ x + z + EntityEffects", PANEL.set_index(["firm", "year"])).fit()
    fit = lw.ols("y ~ x + z | firm", PANEL, vcov="iid")
    close([*fit.coef.values(), *fit.se.values(), fit.r2_within], [*peer.params, *peer.std_errors, peer.rsquared_within])


@pytest.mark.parametrize(
    ("part", "cluster", "parameters"),
    [("firm", "firm", 2), ("firm", "sector", 2), ("firm + year", "firm", 11), ("sector + year", "firm", 17)],
)
def test_cr1_does_not_count_effects_nested_in_the_clusters(part, cluster, parameters):
    effects = np.hstack([dummies(PANEL[key]) for key in part.split(" + ")])
    dense = Dense(columns(PANEL, "x", constant=False), PANEL.y, effects=effects)
    fit = lw.ols(f"y ~ x | {part}", PANEL, vcov="CR1", cluster=cluster)
    close(fit.covariance, dense.vcov("CR1", PANEL[cluster], parameters))


def test_serial_errors_and_unclustered_default():
    dense = Dense(columns(PANEL, "x", "z", constant=False), PANEL.y, effects=dummies(PANEL.firm))
    fit = lw.ols("y ~ x + z | firm", PANEL, vcov="DK", time="year", lags=2)
    close(fit.covariance, dense.driscoll_kraay(PANEL.year, 2))
    close(fit.with_vcov("NW", lags=2).covariance, dense.newey_west(PANEL.year, 2, PANEL.firm))
    dense = Dense(columns(PANEL, "x", "z", constant=False), PANEL.y, effects=dummies(PANEL.year))
    close(lw.ols("y ~ x + z | year", PANEL).df, dense.term_df())


@pytest.mark.parametrize("part", ["year", "year + b"])
def test_unclustered_degrees_of_freedom_without_explicit_effects_stay_conservative(part, monkeypatch):
    monkeypatch.setattr("leastwise.vcov.heteroskedastic.EXACT_WORK", 0)
    data = make_data(N).assign(year=1990 + np.arange(N) % 30, b=np.arange(N) % 4, pos=lambda d: d.pos**2)
    effects = np.hstack([dummies(data[key]) for key in part.split(" + ")])
    dense = Dense(columns(data, "x", "pos", constant=False), data.y, effects=effects)
    fit = lw.ols(f"y ~ x + pos | {part}", data)
    close(fit.se, errors(dense.vcov("HC2")))
    ratios = np.array(list(fit.df.values())) / dense.term_df()
    assert ratios.max() <= 1 + 1e-8
    assert ratios.min() > 0.4


@pytest.mark.parametrize("design", [three_way, age_period_cohort])
def test_the_rank_of_three_large_effects_is_never_too_low(design, monkeypatch):
    monkeypatch.setattr("leastwise.engine.fixed_effects.EXACT_RANK_GROUPS", 0)
    data, kept, effects, part = prepared(design)
    exact = len(kept) - 1 - np.linalg.matrix_rank(effects)
    assert exact - 2 <= lw.ols(f"y ~ x | {part}", data, vcov="iid").df_resid <= exact


def test_spellings_agree():
    same_fit(lw.ols("y ~ x | year + firm", PANEL), lw.ols("y ~ x | firm + year", PANEL))
    joined = PANEL.assign(both=PANEL.g + PANEL.year.astype(str))
    same_fit(lw.ols("y ~ x | firm + g^year", PANEL), lw.ols("y ~ x | firm + both", joined, cluster="firm"))
    same_fit(lw.ols("y ~ x", PANEL, cluster="g^year"), lw.ols("y ~ x", joined, cluster="both"))


@pytest.mark.parametrize("unit", [1e-40, 1, 1e40])
@pytest.mark.parametrize("design", DESIGNS)
def test_an_absorbed_term_is_dropped_whatever_its_size(design, unit):
    data, _, _, part = prepared(design)
    data["fixed"] = unit * sum(np.exp(np.sin(data[key] + 0.5)) for key in part.split(" + "))
    data["small"] = (data.fixed / unit + 1e-6 * data.z) * unit
    fit, plain = (
        lw.ols(f"y ~ fixed + x + small | {part}", data, weights="w"),
        lw.ols(f"y ~ x + z | {part}", data, weights="w"),
    )
    assert "Dropped fixed: absorbed by the effects." in fit.notes
    close(fit.t, plain.t, 1e-7)
    assert lw.ols(f"y ~ x | {part} | d ~ fixed + z1", data).dropped_terms == ("fixed",)
    with pytest.raises(lw.LeastwiseError, match=r"'d' is not identified.*'fixed'"):
        lw.ols(f"y ~ x | {part} | d ~ fixed", data)


def test_huge_offsets_are_absorbed():
    data = PANEL.assign(x=np.round(PANEL.x * 1024), y=np.round(PANEL.y * 1024))
    moved = data.assign(x=data.x + 2.0**41, y=data.y + 2.0**41 + 2.0**36 * data.firm)
    for part in ("firm", "firm + year"):
        close(lw.ols(f"y ~ x | {part}", moved).t, lw.ols(f"y ~ x | {part}", data).t)


@pytest.mark.parametrize("part", ["firm", "firm + year"])
@pytest.mark.parametrize("name", ["x", "y"])
def test_small_variation_on_a_large_offset_is_kept(name, part):
    data = PANEL.assign(x=np.round(4 * PANEL.x), y=np.round(2 * PANEL.y))
    moved = data.assign(**{name: data[name] + 1.7e12})
    close(lw.ols(f"y ~ x + z | {part}", moved).t, lw.ols(f"y ~ x + z | {part}", data).t)


@pytest.mark.parametrize("shape", ["chain", "few movers", "random", "three large"])
def test_large_designs_against_a_sparse_solve(shape):
    rng, n = np.random.default_rng(0), 24_000
    a = np.arange(n) // 4
    others = {
        "chain": [a + (np.arange(n) % 4 > 1)],
        "few movers": [a // 4 + (rng.random(n) < 0.15) * rng.integers(1, 3, n)],
        "random": [rng.integers(0, 600, n)],
        "three large": [a // 10 + rng.integers(0, 2, n), rng.integers(0, 400, n)],
    }[shape]
    keys = dict(zip("abc", [a, *others], strict=False))
    x, y = rng.normal(size=(2, n)) + others[0] / 10
    fit = lw.ols(f"y ~ x | {' + '.join(keys)}", {"x": x, "y": y, **keys}, vcov="HC0")
    kept = np.isfinite(fit.residuals().to_numpy())
    effects = sparse.hstack([sparse.eye_array(own.max() + 1).tocsr()[own[kept]] for own in keys.values()])
    gram = effects.T @ effects
    solve = linalg.splu((gram + 1e-10 * sparse.eye_array(gram.shape[0])).tocsc(), "MMD_AT_PLUS_A", 0.0).solve
    within = np.column_stack([x, y])[kept]
    for _ in range(6):
        within -= effects @ solve(effects.T @ within)
    dense = within[:, 0] / (within[:, 0] @ within[:, 0])
    slope = dense @ within[:, 1]
    close([fit.coef["x"], fit.se["x"]], [slope, np.linalg.norm(dense * (within @ [-slope, 1]))])


def test_levels_are_learned_after_singletons_go():
    data = pd.concat([PANEL, PANEL.head(1).assign(firm=99, g="_first", x=50.0)], ignore_index=True)
    fit = lw.ols("y ~ scale(x) + g | firm", data)
    same_fit(fit, lw.ols("y ~ scale(x) + g | firm", PANEL))
    assert "Dropped 1 row: singleton." in fit.notes


def test_prediction_for_an_unseen_group_is_missing():
    fit = lw.ols("y ~ x | firm + year", PANEL)
    with pytest.warns(lw.LeastwiseWarning, match="firm.*77"):
        predicted = fit.predict(PANEL.head(2).assign(firm=[77, PANEL.firm[1]]))
    close(predicted.fit.to_numpy(), [np.nan, fit.fitted()[1]])


def test_prediction_across_islands_is_missing():
    """No chain of rows links the two groups, so the sum of their effects could be anything."""
    data, kept, _, part = prepared(disconnected)
    new = kept.head(1).assign(a=kept.a.min(), b=kept.b.max())
    with pytest.warns(lw.LeastwiseWarning):
        assert lw.ols(f"y ~ x | {part}", data).predict(new).fit.isna().all()


def test_effects_alone():
    fit = lw.ols("y ~ 1 | firm", PANEL)
    close(fit.effects().estimate.to_numpy(), PANEL.groupby("firm").y.mean().to_numpy())
    assert "firm (14)" in str(fit)


def test_cr2_with_four_effects_and_very_uneven_weights():
    for seed in range(25):
        rng = np.random.default_rng(seed)
        keys = {key: rng.permutation(48) % size for key, size in zip("abce", (12, 11, 10, 9), strict=True)}
        data = make_data(48, seed).assign(**keys, w=rng.lognormal(0, 2, 48))
        effects = np.hstack([dummies(codes) for codes in keys.values()])
        dense = Dense(columns(data, "x", constant=False), data.y, data.w, effects=effects)
        vcov = lw.ols("y ~ x | a + b + c + e", data, weights="w", vcov="CR2", cluster="k").variance
        # With so few rows the slope may lean on a cluster that is fitted exactly, and `se` is then withheld.
        close(errors(vcov.bread_factor @ vcov.meat @ vcov.bread_factor.T), errors(dense.vcov("CR2", data.k)), 1e-7)
