"""Each format is read back by a program that did not write it."""

import csv
import io
import json
import os
import shutil
import subprocess
from html.parser import HTMLParser

import docx
import markdown
import openpyxl
import polars as pl
import pytest
from every_fit import CALLS, fit_of
from markdown_it import MarkdownIt

import leastwise as lw
from leastwise.output.tables import FORMAT_OF_SUFFIX

WAGES = pl.read_csv(lw.example("wages"))
ODD = ["<script>", "50% & $up$_", "[red]", "=1+1", "*a* | b_c_ #1", "\\input{x} ~^", "{=A1}"]
NAMED = WAGES.select("wage", g=pl.col("gender").replace("male", "~<b>x</b>"))
NAMED = NAMED.with_columns((WAGES["tenure"] % (at + 2)).alias(name) for at, name in enumerate(ODD))
FIT = lw.ols("wage ~ .", NAMED)
TABLE = lw.table({ODD[3]: FIT, ODD[0]: FIT.with_vcov("iid")}, stars=True, title=ODD[1], notes=[ODD[0]])
LABELS = {*ODD, "g: ~<b>x</b>"}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), set()
        self.feed(text)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.add(text)


@pytest.mark.parametrize(
    "render",
    [
        TABLE.to_html,
        TABLE._repr_html_,
        lambda: markdown.markdown(TABLE.to_markdown(), extensions=["tables"]),
        lambda: MarkdownIt().enable(["table", "strikethrough"]).render(TABLE.to_markdown()),
    ],
)
def test_names_stay_text_on_a_page(render):
    page = Page(render())
    assert page.texts >= LABELS
    assert "table" in page.tags
    assert not page.tags & {"script", "b", "a"}


def test_excel_has_numbers_and_no_formulas(tmp_path):
    sheet = openpyxl.load_workbook(TABLE.save(tmp_path / "t.xlsx")).active
    assert {cell.data_type for row in sheet.iter_rows() for cell in row} <= {"s", "n"}
    rows = {row[0].value: row[0].row for row in sheet.iter_rows()}
    assert set(rows) >= LABELS
    estimate, error = sheet.cell(rows["Intercept"], 2), sheet.cell(rows["Intercept"] + 1, 2)
    assert (estimate.value, error.value) == pytest.approx((FIT.coef["Intercept"], FIT.se["Intercept"]), rel=1e-15)
    assert '"***"' in estimate.number_format
    assert '"("' in error.number_format
    assert sheet.cell(rows["Observations"], 3).value == 526


def test_excel_gives_each_end_of_an_interval_a_cell(tmp_path):
    sheet = openpyxl.load_workbook(lw.table(FIT, terms="Intercept", below="ci").save(tmp_path / "t.xlsx")).active
    assert (sheet["B3"].value, sheet["B4"].value) == pytest.approx((FIT.ci_low["Intercept"], FIT.ci_high["Intercept"]))


def test_csv_keeps_every_digit_and_runs_nothing():
    rows = list(csv.reader(io.StringIO(TABLE.to_csv())))
    assert rows[0] == ["term", "statistic", "'=1+1", "<script>"]
    assert {len(row) for row in rows} == {4}
    values = {(row[0], row[1]): row[2] for row in rows}
    assert float(values["'=1+1", "std_error"]) == FIT.se["=1+1"]
    assert float(values["[red]", "p_value"]) == FIT.p["[red]"]


def test_word_has_the_cells_of_the_text(tmp_path):
    document = docx.Document(TABLE.save(tmp_path / "t.docx"))
    (table,) = document.tables
    rows = [" ".join(cell.text for cell in row.cells).replace("−", "-").split() for row in table.rows]
    lines = [line.split() for line in TABLE.to_text().splitlines()[1:] if not line.startswith("--")]
    assert rows == lines[: len(rows)]
    assert [paragraph.text for paragraph in document.paragraphs] == [ODD[1], TABLE.to_dict()["notes"]]


@pytest.mark.parametrize("below", ["se", "ci", "t", "p", None])
def test_every_estimator_in_every_format(tmp_path, below):
    table = lw.table({name: fit_of(name) for name in CALLS}, below=below, stars=True, labels={"x": "a\x00\x1b\nb"})
    for suffix in FORMAT_OF_SUFFIX if below == "se" else (".txt", ".xlsx", ".tex", ".json"):
        written = table.save(tmp_path / f"t{suffix}").read_bytes()
        if suffix not in (".xlsx", ".docx"):
            assert not [word for word in (b"nan", b"NaN", b"None", b"\x00", b"\x1b") if word in written]
    slopes = next(term["values"] for term in json.loads(written)["terms"] if term["term"] == "x")
    assert [own and own["estimate"] for own in slopes] == [fit_of(name).coef.get("x") for name in CALLS]


@pytest.mark.skipif(not shutil.which("pdflatex") and not os.environ.get("CI"), reason="needs pdflatex")
def test_latex_compiles_and_fits_the_page(tmp_path):
    tables = [
        TABLE,
        lw.table([fit_of(name) for name in CALLS], below="ci"),
        lw.table([lw.ols("wage ~ C(experience)", WAGES, vcov="HC1")] * 2, stars=True),
        lw.table(
            lw.ols("wage ~ I(tenure*1e12)", WAGES), labels={"wage": 'é ąłčőþ «ß» ρ β₁ ≥ € °C "a" -- b'}, below="p"
        ),
        lw.table(fit_of("effects alone"), statistics=[]),
    ]
    body = "\n\\clearpage\n".join(table.to_latex(f"tab:{at}") for at, table in enumerate(tables))
    source = f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{body}\n\\end{{document}}"
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", timeout=120)
    assert done.returncode == 0, done.stdout
    assert not [fault for fault in ("Overfull", "too large") if fault in done.stdout]
    assert r"50\% \& \$up\$\_" in body
    assert r"\input" not in body


def test_saving_never_harms_a_file(tmp_path):
    data = tmp_path / "data.csv"
    WAGES.write_csv(data)
    table = lw.table(lw.ols("wage ~ tenure", data))
    with pytest.raises(lw.LeastwiseError, match="is an input"):
        table.save(data)
    with pytest.raises(lw.LeastwiseError, match="Cannot tell the format"):
        table.save(tmp_path / "t.pdf")
    assert pl.read_csv(data).equals(WAGES)
    assert list(tmp_path.iterdir()) == [data]
