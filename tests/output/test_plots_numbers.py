"""What the plots draw, against statsmodels, SciPy and plain algebra."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from every_fit import DATA, fit_of, simulated
from matplotlib.figure import Figure
from scipy import signal, stats

import leastwise as lw
from leastwise.blocks import sources

FRAME = DATA.to_pandas()


def marks(figure, name, panel=0):
    return [artist for artist in figure.axes[panel].get_children() if artist.get_gid() == name]


def line(figure, name, panel=0):
    return marks(figure, name, panel)[0].get_xydata().T


def band(figure, x):
    corners = marks(figure, "band")[0].get_paths()[0].vertices
    return np.array([[pick(corners[corners[:, 0] == at, 1]) for at in x] for pick in (min, max)])


def assert_same_points(drawn, x, y):
    x, y = np.asarray(x), np.asarray(y)
    np.testing.assert_allclose(drawn[:, np.argsort(drawn[1])], np.stack([x, y])[:, np.argsort(y)], atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"vcov": "iid"}, {"cluster": "firm"}, {"weights": "w"}, {"time": "t"}])
def test_the_scatter_is_the_data_and_the_band_is_that_of_predict(options):
    fit = lw.ols("y ~ x + x^2", DATA, level=0.9, **options)
    figure = lw.plot(fit, "fit")
    x, y = line(figure, "fit")
    expected = fit.predict({"x": x}, interval="confidence").to_numpy().T
    assert_same_points(line(figure, "rows"), DATA["x"], DATA["y"])
    np.testing.assert_allclose([y, *band(figure, x)], expected)


def test_weighted_residual_plots_match_statsmodels():
    fit, root = lw.ols("y ~ x + g", DATA, weights="w"), np.sqrt(FRAME["w"].to_numpy())
    peer = smf.wls("y ~ x + g", FRAME, weights=FRAME["w"]).fit()
    whitened = sm.OLS(peer.model.wendog, peer.model.wexog).fit().get_influence()
    standardised = whitened.resid_studentized_internal
    assert_same_points(line(lw.plot(fit), "rows"), peer.fittedvalues, peer.resid * root)
    assert_same_points(line(lw.plot(fit, term="x"), "rows"), FRAME["x"], peer.resid * root)
    assert_same_points(line(lw.plot(fit, "scale_location"), "rows"), peer.fittedvalues, np.abs(standardised) ** 0.5)
    quantiles = stats.norm.ppf((np.arange(len(DATA)) + 0.5) / len(DATA))
    assert_same_points(line(lw.plot(fit, "qq"), "rows"), quantiles, np.sort(standardised))
    assert_same_points(line(lw.plot(fit, "influence"), "rows"), whitened.hat_matrix_diag, standardised)


def test_gls_shows_whitened_residuals_against_ordinary_fitted_values():
    fit = lw.gls("y ~ x", DATA.sample(fraction=1, shuffle=True, seed=0), errors="ar1", time="t")
    fitted = fit.coef["Intercept"] + fit.coef["x"] * DATA["x"].to_numpy()
    e = DATA["y"].to_numpy() - fitted
    whitened = np.append(e[0] * np.sqrt(1 - fit.rho**2), e[1:] - fit.rho * e[:-1])
    assert_same_points(line(lw.plot(fit), "rows"), fitted, whitened)


def test_with_instruments_residuals_are_set_against_the_first_stage():
    fit, first = lw.ols("y ~ x | d ~ z + v", DATA), smf.ols("d ~ x + z + v", FRAME).fit().fittedvalues
    fitted = fit.coef["Intercept"] + fit.coef["x"] * FRAME["x"] + fit.coef["d"] * first
    assert_same_points(line(lw.plot(fit), "rows"), fitted, fit.residuals())
    assert_same_points(line(lw.plot(fit, term="d"), "rows"), first, fit.residuals())


def test_added_variable_and_component_plots_match_the_two_regressions():
    fit = lw.ols("y ~ x + d | firm", DATA)
    x, y = (smf.ols(f"{name} ~ d + C(firm)", FRAME).fit().resid for name in "xy")
    assert_same_points(line(lw.plot(fit, "added_variable", term="x"), "rows"), x, y)
    peer = smf.ols("y ~ x + d + C(firm)", FRAME).fit()
    partial = peer.resid + peer.params["x"] * (FRAME["x"] - FRAME["x"].mean())
    assert_same_points(line(lw.plot(fit, "component_residual", term="x"), "rows"), FRAME["x"], partial)
    assert_same_points(line(lw.plot(fit, "fit", term="x"), "rows"), FRAME["x"], partial + FRAME["y"].mean())


@pytest.mark.parametrize("name", ["instruments", "ar1", "hetero", "known", "no intercept"])
def test_the_slope_of_an_added_variable_plot_is_the_coefficient(name):
    fit = fit_of(name)
    x, y = line(lw.plot(fit, "added_variable", term=fit.terms[-1]), "rows")
    assert x @ y / (x @ x) == pytest.approx(fit.coef[fit.terms[-1]])


def test_predicted_curves_are_average_predictions_for_each_group():
    fit = lw.ols("y ~ log(size)*g + bs(x, df=4) + d", DATA)
    figure = lw.plot(fit, "predictions", term="size")
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == ["a", "b", "c"]
    for level, curve in zip("abc", marks(figure, "fit"), strict=True):
        for size, value in curve.get_xydata()[::20]:
            moved = DATA.with_columns(size=pl.lit(size), g=pl.lit(level))
            assert value == pytest.approx(fit.predict(moved)["fit"].mean())


def test_by_adds_a_variable_that_does_not_interact():
    fit = lw.ols("y ~ x + g", DATA)
    a, b, _ = (curve.get_ydata() for curve in marks(lw.plot(fit, "predictions", by="g"), "fit"))
    np.testing.assert_allclose(b - a, fit.coef["g[T.b]"])


def test_contours_of_the_surface_join_equal_predictions():
    fit, ax = lw.ols("y ~ x + d", DATA), Figure().subplots()
    lw.plot(fit, "surface", ax=ax)
    (contours,) = ax.collections
    drawn = [(level, path.vertices) for level, path in zip(contours.levels, contours.get_paths(), strict=True)]
    for level, (x, d) in ((level, points.T) for level, points in drawn if len(points)):
        np.testing.assert_allclose(fit.predict({"x": x, "d": d})["fit"], level, atol=1e-9)
    assert len(drawn) > 4


def test_coefficients_of_several_fits():
    small, large = lw.ols("y ~ x", DATA), lw.ols("y ~ d + x", DATA)
    figure = lw.plot({"_small": small, "large": large})
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["x", "d"]
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == ["_small", "large"]
    np.testing.assert_array_equal(line(figure, "fit")[0], [small.coef["x"], np.nan])
    ends = [segment[:, 0].tolist() for segment in marks(figure, "band")[1].get_segments()]
    assert ends == [[large.ci_low[term], large.ci_high[term]] for term in "xd"]


def test_the_ridge_path_solves_the_penalised_equations():
    x = DATA.select("x", "d").to_numpy()
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    penalties, drawn = line(lw.plot(lw.ridge("y ~ x + d", DATA), "ridge_path", term="d"), "fit")
    solved = [np.linalg.solve(x.T @ x + penalty * np.eye(2), x.T @ DATA["y"].to_numpy())[1] for penalty in penalties]
    np.testing.assert_allclose(drawn, solved)


def test_the_envelope_holds_its_share_of_normal_order_statistics():
    figure = lw.plot(lw.ols("y ~ x", DATA), "qq")
    low, high = band(figure, line(figure, "fit")[0])
    draws = np.sort(np.random.default_rng(0).normal(size=(4000, len(DATA))))[:, [0, -1]]
    np.testing.assert_allclose(((low < draws) & (draws < high)).mean(axis=0), 0.95, atol=0.012)


def test_the_smoother_agrees_with_lowess():
    # With under 200 distinct values no rows are pooled, and only the window, 0.1% wider here, differs.
    fit = lw.ols("y ~ x", DATA.head(150))
    x, y = line(lw.plot(fit, term="x"), "smoother")
    peer = sm.nonparametric.lowess(fit.residuals(), DATA["x"].head(150), frac=0.6, it=0, xvals=x)
    np.testing.assert_allclose(y, peer, atol=0.003)


def test_the_smoother_invents_no_hill_in_a_gap():
    x = np.append(np.linspace(0, 1, 60), 30)
    fit = lw.ols("y ~ x", {"x": x, "y": np.where(x < 2, x, 0) + 0.05 * np.cos(40 * x)})
    assert np.abs(line(lw.plot(fit, term="x"), "smoother")[1]).max() <= 1.1 * fit.residuals().abs().max()


def test_fitted_values_that_tie_are_not_split_by_rounding():
    assert np.ptp(line(lw.plot(fit_of("mean")), "rows")[0]) == 0
    means = np.sort(FRAME.groupby("g")["y"].mean())
    np.testing.assert_allclose(line(lw.plot(lw.ols("y ~ g", DATA)), "smoother"), [means, np.zeros(3)], atol=1e-12)


def test_the_smoother_of_a_quantile_fit_follows_that_quantile():
    rng = np.random.default_rng(2)
    x = rng.uniform(1, 3, 3000)
    fit = lw.lad("y ~ x", {"x": x, "y": x + x * rng.normal(size=3000)}, quantile=0.9)
    assert fit.residuals().mean() < -2
    assert np.abs(line(lw.plot(fit), "smoother")[1]).max() < 0.4


def test_frequencies_count_as_repeated_rows():
    repeated = DATA[np.repeat(np.arange(len(DATA)), DATA["f"])]
    fits = lw.ols("y ~ x + d", DATA, freq="f"), lw.ols("y ~ x + d", repeated)
    for kind, name in (("qq", "rows"), ("fit", "fit")):
        np.testing.assert_allclose(*(line(lw.plot(fit, kind), name) for fit in fits), atol=1e-9)


@pytest.fixture(scope="module")
def large():
    data = simulated(60_000, seed=3)
    return data.with_columns(y=data["y"].clone().scatter(41_234, 90.0))


def test_large_data_is_binned_and_its_outlier_is_a_dot_in_its_place(large):
    fit = lw.ols("y ~ x + d", large)
    figure = lw.plot(fit)
    (image,) = figure.axes[0].images
    x, y = np.vstack([dots.get_xydata() for dots in marks(figure, "rows")]).T
    assert (x[y.argmax()], y.max()) == pytest.approx((fit.fitted()[41_234], fit.residuals()[41_234]))
    assert figure.axes[0].get_ylim()[1] > y.max()
    shaded = np.exp(image.get_array()).sum()
    assert len(x) < 1000
    assert len(large) - 2 * len(x) <= shaded <= len(large)
    assert "41234" in [text.get_text() for text in lw.plot(fit, "influence").axes[0].texts]


def test_the_binned_qq_plot_follows_the_sorted_residuals(large):
    standardised = smf.ols("y ~ x + d", large.to_pandas()).fit().get_influence().resid_studentized_internal
    quantiles, drawn = line(lw.plot(lw.ols("y ~ x + d", large), "qq"), "rows")
    ranks = stats.norm.cdf(quantiles) * len(large) - 0.5
    assert len(drawn) < 1000
    assert drawn[-1] == pytest.approx(standardised.max())
    # A bin is at most 0.008·√(1 + z²) wide.
    np.testing.assert_allclose(drawn, np.interp(ranks, np.arange(len(large)), np.sort(standardised)), 0.008, 0.008)


@pytest.mark.parametrize("kind", ["residuals", "fit", "qq", "influence"])
def test_blocks_and_streaming_do_not_change_a_plot(large, kind, monkeypatch, tmp_path):
    expected = lw.plot(lw.ols("y ~ x", large), kind)
    large.write_parquet(tmp_path / "rows.parquet", row_group_size=7000)
    monkeypatch.setattr(sources, "BLOCK_ROWS", 1777)
    monkeypatch.setattr("leastwise.io.streams.WHOLE_BYTES", 1000)
    streamed = lw.plot(lw.ols("y ~ x", tmp_path / "rows.parquet"), kind)
    for one, other in zip(expected.axes[0].lines, streamed.axes[0].lines, strict=True):
        np.testing.assert_allclose(one.get_xydata(), other.get_xydata(), atol=1e-8)


@pytest.mark.parametrize("scale", [1e-12, 1e9])
def test_units_do_not_change_the_shape(scale):
    scaled = DATA.with_columns(pl.col("x", "y") * scale)
    plain, other = (line(lw.plot(lw.ols("y ~ x", data)), "smoother") for data in (DATA, scaled))
    np.testing.assert_allclose(other / scale, plain, atol=1e-9)


@pytest.mark.parametrize("kind", ["residuals", "component_residual", "scale_location"])
def test_blocks_do_not_change_a_plot_of_whitened_rows_with_gaps(kind, block_rows):
    fit = fit_of("ar1")
    expected = line(lw.plot(fit, kind), "rows")
    block_rows(16)
    np.testing.assert_allclose(line(lw.plot(fit, kind), "rows"), expected, atol=1e-10)


def test_the_numbered_rows_have_the_largest_cooks_distance():
    peer = smf.ols("y ~ x + size", FRAME).fit().get_influence()
    figure, distances = lw.plot(lw.ols("y ~ x + size", DATA), "influence"), peer.cooks_distance[0]
    named = {int(text.get_text()): text.xy for text in figure.axes[0].texts if text.get_text().isdigit()}
    assert list(named) == np.argsort(-distances)[:5].tolist()
    for row, place in named.items():
        assert place == pytest.approx((peer.hat_matrix_diag[row], peer.resid_studentized_internal[row]))
    leverage, z = line(figure, "contour")
    (level,) = np.unique(np.round(z**2 * leverage / (1 - leverage) / 3, 9))
    assert any(f"Cook's distance {level:g}." in text.get_text() for text in figure.axes[0].texts)


def test_autocorrelations_follow_time_and_match_statsmodels():
    rng = np.random.default_rng(4)
    x, errors = rng.normal(size=5000), signal.lfilter([1], [1, -0.7], rng.normal(size=5000))
    data = pl.DataFrame({"t": np.arange(5000), "x": x, "y": x + errors})
    lags, drawn = line(lw.plot(lw.ols("y ~ x", data.sort("x"), time="t"), "autocorrelation"), "fit")
    peer = sm.tsa.acf(smf.ols("y ~ x", data.to_pandas()).fit().resid, nlags=20)[1:]
    assert lags.tolist() == list(range(1, 21))
    # Ours are corrected for fitting and for the pairs lost at each lag, both of order lags / n.
    np.testing.assert_allclose(drawn, peer, atol=0.002)


def test_inflation_factors_are_the_diagonal_of_the_inverse_correlation():
    expected = np.linalg.inv(np.corrcoef(DATA.select("d", "z", "v").to_numpy().T)).diagonal()
    np.testing.assert_allclose(line(lw.plot(lw.ols("y ~ v + z + d", DATA), "collinearity"), "fit")[0], expected)


def test_a_confounder_on_the_dashed_contour_erases_the_estimate():
    peer = smf.ols("y ~ x + d", FRAME).fit()
    with_d, with_y = line(lw.plot(lw.ols("y ~ x + d", DATA), "sensitivity", term="d"), "contour") / 100
    bias = peer.bse["d"] * np.sqrt(peer.df_resid * with_y * with_d / (1 - with_d))
    np.testing.assert_allclose(bias, peer.params["d"])
