"""`plot` as a user meets it: every kind on every fit, files, axes, odd names and mistakes."""

import pickle
import subprocess
import sys
from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from every_fit import CALLS, DATA, fit_of
from matplotlib.figure import Figure

import leastwise as lw
from leastwise.engine.sample import Sample
from leastwise.output.plots import KINDS
from leastwise.output.plots.canvas import PlainNumbers, render

NO_RESIDUALS = {"residuals", "regressors", "scale_location", "qq", "autocorrelation", "influence", "component_residual"}
NO_RESIDUALS |= {"binned_residuals", "calibration"}
NO_ERROR_TERM = {"qq", "scale_location"}
NO_REGRESSORS = {"fit", "regressors", "added_variable", "component_residual", "predictions", "surface", "collinearity"}
REFUSED = {
    "mean": NO_REGRESSORS,
    "effects alone": NO_REGRESSORS | {"coefficients"},
    "ridge": {"added_variable"},
    "lasso": {"added_variable"},
    "eiv": {"added_variable"},
    "weights and gaps": {"autocorrelation"},
    "logit": NO_ERROR_TERM,
    "probit with effects": NO_ERROR_TERM | {"autocorrelation"},
    "conditional logit": NO_ERROR_TERM,
    "poisson": NO_ERROR_TERM,
    "did": set(KINDS) - {"coefficients", "event_study"},
    "did by cohort": set(KINDS) - {"coefficients", "event_study"},
    "slopes": {"collinearity", "surface"},
    "exact": NO_RESIDUALS,
    "saturated": NO_RESIDUALS,
    "tiny": {"surface", "collinearity", "scale_location", "qq", "autocorrelation", "influence"},
}
WITH_SENSITIVITY = {"ols", "weights and gaps", "no intercept", "effects", "lags", "slopes", "two-way", "event study"}
WITH_SENSITIVITY |= {"imputed", "waves"}
WITH_EVENT_STUDY = {"did", "did by cohort", "event study"}


@pytest.mark.parametrize("name", CALLS)
def test_every_kind_draws_or_says_why_not(name, monkeypatch):
    fit, refused, fold = fit_of(name), set(), Sample.fold
    # What a pass runs must survive the trip to a worker.
    monkeypatch.setattr(Sample, "fold", lambda self, step, *size: fold(self, pickle.loads(pickle.dumps(step)), *size))
    for kind in KINDS:
        ax = Figure().subplots()
        try:
            lw.plot(fit, kind, ax=ax)
        except lw.LeastwiseError:
            refused.add(kind)
        assert ax.has_data() == (kind not in refused)
        assert np.isfinite([ax.get_xlim(), ax.get_ylim()]).all()
    expected = REFUSED.get(name, set()) | {"graph"}
    expected |= set() if name in ("ridge", "lasso") else {"ridge_path"}
    expected |= set() if name in ("lags", "ar1", "waves") else {"forecast"}
    expected |= set() if name in WITH_SENSITIVITY else {"sensitivity"}
    expected |= set() if name in WITH_EVENT_STUDY else {"event_study"}
    assert refused == expected


def words_in(figure):
    picture = ElementTree.fromstring(render(figure, "svg", text_as_text=True))
    return ["".join(text.itertext()) for text in picture.iter("{http://www.w3.org/2000/svg}text")]


ODD = ["<script>", "50% & $up$_", "[red]", "=1+1"]


@pytest.mark.parametrize("kind", ["fit", "coefficients", "predictions", "surface", "ridge_path", "collinearity"])
def test_names_stay_text(kind):
    rng = np.random.default_rng(0)
    data = {name: rng.normal(size=60) for name in ODD[:3]} | {"=1+1": rng.choice(["_a", r"$\oops{$"], 60)}
    fit = lw.ridge("`[red]` ~ `50% & $up$_` * `=1+1` + `<script>`", data)
    shown = " ".join(words_in(lw.plot(fit, kind)))
    assert "50% & $up$_" in shown
    assert kind == "predictions" or "<script>" in shown
    assert kind not in ("fit", "predictions") or (r"$\oops{$" in shown and "_a" in shown)


def test_the_graph_names_roles_and_its_boxes_do_not_overlap():
    dag = lw.Dag("`$u$` -> x -> m -> y; `$u$` -> y; z -> x; x -> c; y -> c; m <-> v; alone", latent=["$u$"])
    figure = lw.plot(lw.ols("log(y) ~ x", DATA), dag=dag, exposure="x")
    shown = words_in(figure)
    roles = {"$u$": "confounder", "x": "exposure", "m": "mediator", "y": "outcome", "z": "instrument", "c": "collider"}
    assert {name: shown[shown.index(name) + 1] for name in roles} == roles
    arrows = [patch for patch in figure.axes[0].patches if patch.get_gid() == "arrow"]
    boxes = [patch.get_window_extent() for patch in figure.axes[0].patches if patch not in arrows]
    assert (len(arrows), len(boxes)) == (9, 9)
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert "alone" in words_in(lw.plot(dag))


def test_labels_reach_functions_and_levels():
    figure = lw.plot(fit_of("ols"), "coefficients", labels={"x": "Dose", "size": "Size", "g": "Group", "y": "Yield"})
    assert {"Dose", "Dose²", "log(Size)", "Group: b", "Estimate, for Yield"} <= set(words_in(figure))
    assert "d × Group: b" in words_in(figure)
    figure = lw.plot(lw.ols("y ~ C(f) + x:d", DATA), "coefficients", labels={"f": "Visits"})
    assert {"Visits: 2", "x:d"} <= set(words_in(figure))


def test_many_variables_are_cut_short_and_the_title_says_so():
    fit = lw.ols("y ~ C(year)", DATA)
    figure = lw.plot(fit, "added_variable")
    assert len(figure.axes) == 12
    assert "first 12" in figure.get_suptitle()


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")])
def test_files_repeat_exactly(tmp_path, suffix, start):
    for name in "ab":
        lw.plot(fit_of("ols"), "qq", output=tmp_path / f"{name}.{suffix}")
    first, second = (path.read_bytes() for path in tmp_path.iterdir())
    assert first.startswith(start)
    assert first == second


def test_the_input_and_an_old_picture_are_safe(tmp_path, full_disk):
    DATA.write_csv(source := tmp_path / "data.csv")
    (tmp_path / "link.png").symlink_to(source)
    (old := tmp_path / "old.png").write_bytes(b"old")
    fit, before = lw.ols("y ~ x", source), source.read_bytes()
    with pytest.raises(lw.LeastwiseError, match="is an input"):
        lw.plot(fit, output=tmp_path / "link.png")

    with full_disk(), pytest.raises(lw.LeastwiseError, match="Cannot write"):
        lw.plot(fit, output=old)
    assert (source.read_bytes(), old.read_bytes(), len(list(tmp_path.iterdir()))) == (before, b"old", 3)


def test_drawing_on_given_axes_touches_no_others():
    figure, settings = Figure(), dict(matplotlib.rcParams)
    left, right = figure.subfigures(1, 2)[0].subplots(1, 2)
    assert lw.plot(fit_of("ols"), "component-residual", ax=right, term="size") is figure
    assert (left.has_data(), right.get_xlabel()) == (False, "log(size)")
    assert dict(matplotlib.rcParams) == settings


def test_a_figure_shows_in_a_notebook_and_pickles():
    picture, _ = pickle.loads(pickle.dumps(lw.plot(fit_of("ols"))))._repr_png_()
    assert picture.startswith(b"\x89PNG")


def test_matplotlib_loads_on_use_and_other_heavy_modules_never(tmp_path):
    script = (
        "import sys, leastwise as lw, leastwise.output.plots, leastwise.output.page\n"
        "assert 'matplotlib' not in sys.modules\n"
        "fit = lw.ols('y ~ x', {'x': [1, 2, 3, 4, 5, 6], 'y': [1, 3, 2, 5, 4, 7]})\n"
        "lw.plot(fit, output='a.png'), lw.report(fit, 'a.html')\n"
        "loaded = {'matplotlib.pyplot', 'pandas', 'networkx'} & set(sys.modules)\n"
        "assert not loaded, loaded"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_pickled_fit_still_plots_its_coefficients():
    fit = pickle.loads(pickle.dumps(fit_of("ols")))
    assert lw.plot(fit, "coefficients").axes[0].has_data()
    with pytest.raises(lw.LeastwiseError, match="pickled"):
        lw.plot(fit)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "residual"}, "Did you mean 'residuals'"),
        ({"kind": 3}, "Choose from 'fit', .* 'sensitivity'"),
        ({"kind": "fit", "term": "sise"}, "Did you mean 'size'"),
        ({"kind": "coefficients", "term": 1}, "name of a variable"),
        ({"kind": "qq", "term": "x"}, "no use for term="),
        ({"kind": "surface", "term": ["x", "g"]}, "two numeric"),
        ({"kind": "predictions", "term": "x", "by": "x"}, "both on the axis"),
        ({"kind": "fit", "term": ["x", "d"], "ax": Figure().subplots()}, "One Axes"),
        ({"ax": Figure().subplots(2)}, "one Matplotlib Axes"),
        ({"output": "plot.jpg"}, r"\.png, \.svg or \.pdf"),
        ({"labels": ["x"]}, "labels takes a dict"),
        ({"dag": "x -> y", "exposure": "q"}, "no variable 'q'"),
        ({"fit": DATA}, "takes a fit"),
        ({"fit": []}, "nothing to plot"),
        ({"fit": lw.Dag("x -> y"), "kind": "qq"}, "kind='graph'"),
        ({"fit": lw.Dag("x -> y"), "exposure": "x"}, "outcome="),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.plot(**{"fit": fit_of("ols"), **arguments})


@pytest.mark.parametrize(
    ("ticks", "expected"),
    [
        ([-0.2, 1e-17, 0.2], ["−0.2", "0.0", "0.2"]),
        ([1e6, 1e6 + 0.5], ["1,000,000.0", "1,000,000.5"]),
        ([0, 5e9, 1e10], ["0", "5.0e+9", "1.0e+10"]),
        ([0, 2.5, 5], ["0.0", "2.5", "5.0"]),
    ],
)
def test_ticks_show_whole_values(ticks, expected):
    assert PlainNumbers().format_ticks(ticks) == expected
