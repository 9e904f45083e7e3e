"""The report's contents and its file."""

import base64
import html
import pickle
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import polars as pl
import pytest
from every_fit import CALLS, DATA, fit_of, simulated
from matplotlib.figure import Figure

import leastwise as lw
from leastwise.document.formatting import number
from leastwise.output.page.pictures import image_of

WAGES = "log(wage) ~ education + experience + experience^2 + gender"


def written(fit, folder, **options):
    return lw.report(fit, folder / "report.html", **options).read_text("utf-8")


def section(page, name):
    return re.search(rf'<section[^>]* id="{name}">(.*?)</section>', page, re.S)[1]


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).replace("−", "-").split())


def pictures(markup):
    return [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r'base64,([^"]*)"', markup)]


@pytest.mark.parametrize("name", CALLS)
def test_every_fit_has_a_report(name, tmp_path):
    fit = fit_of(name)
    checked, explained = lw.check(fit), lw.explain(fit)
    page = written(fit, tmp_path, checked=checked, explained=explained)
    assert checked.conclusion in words(section(page, "conclusion"))
    # An event study has one account for all its periods.
    keys = explained.focus if fit.pretrend else explained.accounts
    assert all(explained[key].sentence in words(section(page, "meaning")) for key in keys)
    assert all(number(value) in words(section(page, "estimates")) for value in fit.coef.values())
    for key, one in checked.items():
        assert one.words in words(section(page, key))
    assert f"{fit.nobs:,} observations" in section(page, "methods")
    assert pictures(page)
    assert not re.search(r"\b(nan|None)\b", words(page[page.index("<body>") :]).replace("None of", ""))


def test_order_plots_and_the_call_that_reproduces_it(tmp_path, monkeypatch):
    dag = "ability -> education -> wage; ability -> wage; experience -> wage; gender -> wage"
    options = {"title": 'The "wage" gap', "labels": {"education": "schooling"}, "smallest": np.float32(0.5)}
    page = written(lw.ols(WAGES, lw.example("wages")), tmp_path, dag=lw.Dag(dag), exposure="education", **options)
    sections = re.findall(r'<section id="(\w+)"', page)
    assert sections == ["conclusion", "meaning", "estimates", "assumptions", "methods", "reproduce"]
    beside = {"linearity": "Residuals against", "exogeneity": "Causal graph", "normality": "Normal Q-Q"}
    assert all(f'alt="{title}' in section(page, key) for key, title in beside.items())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "report.html").unlink()
    exec(html.unescape(re.search(r"<pre>(.*?)</pre>", section(page, "reproduce"), re.S)[1]), {})
    assert (tmp_path / "report.html").read_text("utf-8") == page


def test_a_remedy_is_shown_before_and_after(tmp_path):
    fit = lw.ols("y ~ x + d + g", simulated(1000))
    after = lw.check(fit)["linearity"].remedy.apply()
    shown = section(written(fit, tmp_path), "linearity")
    slopes = [lw.slopes(one).row(0, named=True) for one in (fit, after)]
    cells = [
        "{} {} to {}".format(*(number(own[key], 3) for key in ("estimate", "conf_low", "conf_high"))) for own in slopes
    ]
    assert "Verdict ✕ problem ✓ no fault found" in words(shown)
    assert f"x {cells[0]} {cells[1]}" in words(shown)
    for picture in pictures(shown):
        assert len([mark for mark in picture.iter("{http://www.w3.org/2000/svg}use") if "href" in mark.attrib]) == 1000
    assert len(pictures(shown)) == 2


def test_a_change_of_standard_errors_is_drawn_as_two_sets_of_intervals(tmp_path):
    x, noise = np.random.default_rng(5).normal(size=(2, 500))
    shown = section(written(lw.ols("y ~ x", {"x": x, "y": x + x * noise}, vcov="iid"), tmp_path), "homoskedasticity")
    assert "Verdict ✕ problem ✓ handled" in words(shown)
    assert {"Before", "After", "x"} <= set(pictures(shown)[-1].itertext())


def test_the_authors_plot_style_neither_shows_nor_changes(tmp_path):
    plain = written(fit_of("mean"), tmp_path)
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black", "font.size": 30}):
        assert written(fit_of("mean"), tmp_path) == plain
        assert matplotlib.rcParams["font.size"] == 30


def test_methods_paragraph(tmp_path):
    fit = lw.ols("y ~ x + gappy | firm | d ~ z", DATA, weights="w")
    paragraph = words(section(written(fit, tmp_path, labels={"y": "yield"}), "methods"))
    assert "We regressed yield on d, x and gappy by two-stage least squares. We instrumented d with z." in paragraph
    assert "fixed effects for firm (12 groups). Observations were weighted by w." in paragraph
    assert "226 observations, after we left out 14 rows (14 missing gappy)." in paragraph
    assert fit.variance.label in paragraph


@pytest.mark.parametrize("rows", [4000, 30_000])
def test_the_file_stays_small(rows, tmp_path):
    data = simulated(rows)
    data = data.with_columns(y=data["y"] + data["size"] * data["x"].abs() * np.random.default_rng(0).normal(size=rows))
    page = written(lw.ols("y ~ x + d*g", data, vcov="iid"), tmp_path)
    sizes = [len(image) for image in re.findall(r'base64,([^"]*)"', page)]
    # The most pictures that a report can hold, each as large as the largest here.
    assert len(page) - sum(sizes) + 15 * max(sizes) < 2_000_000


@pytest.mark.parametrize("other", [lambda: lw.ols("y ~ 1", DATA.head(50)), lambda: fit_of("mean").with_vcov("iid")])
@pytest.mark.parametrize(("option", "make"), [("checked", lw.check), ("explained", lw.explain)])
def test_results_of_another_fit_of_the_same_formula_are_refused(other, option, make, tmp_path):
    with pytest.raises(lw.LeastwiseError, match="this same fit"):
        written(fit_of("mean"), tmp_path, **{option: make(other())})


def test_results_of_an_identical_fit_are_taken(tmp_path):
    fit = lw.ols("y ~ x + d", DATA, vcov="HC1", level=0.9)
    again = lw.ols("y ~ x + d", DATA.to_pandas(), level=0.9, vcov="HC1")
    explained = pickle.loads(pickle.dumps(lw.explain(again)))
    assert written(fit, tmp_path, checked=lw.check(again), explained=explained) == written(fit, tmp_path)


def test_the_conclusion_leads_with_an_effect_that_has_an_estimate(tmp_path):
    row = np.arange(120)
    data = {"u": row // 4, "t": row % 4, "a": row < 60, "b": row % 4 > 1, "y": np.sin(row**2.0)}
    fit = lw.ols("y ~ a:b | u + t", {name: 1 * values for name, values in data.items()})
    page = written(fit, tmp_path)
    assert lw.explain(fit)["a:b"].sentence in words(section(page, "conclusion"))
    assert not pictures(section(page, "autocorrelation"))


def test_the_coefficients_are_drawn_alike_in_any_units(tmp_path, monkeypatch):
    drawn = []

    def recording(panel):
        ax = Figure().subplots()
        panel.draw(ax)
        drawn.extend(line.get_xdata() for line in ax.lines if line.get_gid() == "fit")
        return image_of(panel)

    monkeypatch.setattr("leastwise.output.page.contents.image_of", recording)
    fit = lw.ols("y ~ x + d", DATA)
    written(lw.ols("y ~ x + d", DATA.with_columns(x=DATA["x"] * 1e6)), tmp_path)
    assert drawn[0] == pytest.approx([fit.coef[name] * DATA[name].std(ddof=0) for name in ("x", "d")])


def test_results_at_hand_must_share_the_reports_graph(tmp_path):
    fit, graph = lw.ols("y ~ x", DATA), "z -> x -> y; z -> y"
    checked = lw.check(fit, dag=graph, exposure="x")
    with pytest.raises(lw.LeastwiseError, match="dag and exposure"):
        written(fit, tmp_path, checked=checked, dag="x -> y", exposure="x")
    for given in ({}, {"dag": lw.Dag(graph), "exposure": "x"}):
        assert 'alt="Causal graph' in section(written(fit, tmp_path, checked=checked, **given), "exogeneity")


def test_the_input_and_an_old_report_are_safe(tmp_path, full_disk):
    DATA.write_csv(source := tmp_path / "data.csv")
    (tmp_path / "link.html").symlink_to(source)
    (old := tmp_path / "report.html").write_text("old")
    fit, before = lw.ols("y ~ 1", source), source.read_bytes()
    for path in (source, tmp_path / "link.html"):
        with pytest.raises(lw.LeastwiseError, match="is an input"):
            lw.report(fit, path)

    with full_disk(), pytest.raises(lw.LeastwiseError, match="Cannot write"):
        lw.report(fit, old)
    assert (source.read_bytes(), old.read_text(), len(list(tmp_path.iterdir()))) == (before, "old", 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: {"fit": DATA}, "takes a fit"),
        (lambda: {"fit": pickle.loads(pickle.dumps(fit_of("mean")))}, "pickled"),
        (lambda: {"path": None}, "takes the path"),
        (lambda: {"path": "report.pdf"}, r"must end in \.html"),
        (lambda: {"path": "nowhere/report.html"}, "does not exist"),
        (lambda: {"checked": lw.check(fit_of("tiny"))}, "this same fit"),
        (lambda: {"explained": "text"}, "lw.explain"),
        (lambda: {"exposure": "x"}, "dag="),
        (lambda: {"labels": {"yy": "Yield"}}, "Did you mean"),
    ],
)
def test_mistakes_are_explained(change, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.report(**{"fit": fit_of("mean"), "path": "report.html", **change()})
    assert not list(tmp_path.iterdir())


def test_control_characters_in_a_sentence_with_a_hint_are_spelled_out(tmp_path):
    data = pl.read_csv(lw.example("wages")).rename({"occupation": "job\u202e"})
    fit = lw.ols("wage ~ education", data, cluster="job\u202e")
    assert "\u202e" not in lw.report(fit, tmp_path / "report.html").read_text("utf-8")
