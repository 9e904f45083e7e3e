"""What surrounds a table, or lies between its rows, leaves the clean result or a message whose option works."""

import csv
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

import leastwise as lw
from leastwise.cli import main

RNG = np.random.default_rng(0)
NAMES = ["site", "x", "y"]
GROUPS = [[[site, *RNG.uniform(1, 9, 2).round(2).tolist()] for _ in range(5)] for site in ("North", "South", "East")]
ROWS = [row for group in GROUPS for row in group]


def is_clean(data, names=NAMES):
    frame = data.collect()
    return (frame.columns, frame.rows()) == (names, list(map(tuple, ROWS)))


def total(label, rows, over=1):
    return [label, *(round(sum(row[at] for row in rows) / over, 2) for at in (1, 2))]


SUMMARIES = {
    "subtotals": [*(r for g in GROUPS for r in (*g, total(f"{g[0][0]} Total", g))), total("Grand Total", ROWS)],
    "plain totals": [row for group in GROUPS for row in (*group, total("Total", group))],
    "totals first": [row for group in GROUPS for row in (total("TOTAL", group), *group)],
    "means": [row for group in GROUPS for row in (*group, total("Average", group, 5))],
    "at the top": [total("Total, all sites", ROWS), *ROWS],
    "at the end": [*ROWS, total("Total", ROWS), total("Mean", ROWS, 15)],
    "no label": [*ROWS, total(None, ROWS)],
    "above notes": [*ROWS, [], total("Total", ROWS), [], ["Source: a survey"]],
}


@pytest.mark.parametrize("name", SUMMARIES)
def test_totals(table, name):
    rows = [NAMES, *SUMMARIES[name]]
    with pytest.raises(lw.LeastwiseError, match='totals="drop"'):
        lw.ols("y ~ x", table(rows))
    assert is_clean(table(rows, totals="drop"))
    assert lw.ols("y ~ x", table(rows, totals="keep")).nobs == sum(len(row) == 3 for row in rows[1:])


def test_a_footer_does_not_hide_subtotals(table):
    with pytest.raises(lw.LeastwiseError, match="'North Total'"):
        lw.ols("y ~ x", table([NAMES, *SUMMARIES["subtotals"]], footer=1))


def test_subtotals_in_a_long_file(tmp_path, monkeypatch):
    monkeypatch.setattr("leastwise.io.files.delimited.BLOCK_BYTES", 200_000)
    lines = "".join(f"{site},1.5,2\n" * 30_000 + f"{site} Total,45000,60000\n" for site in "ABC")
    (path := tmp_path / "a.csv").write_text("site,x,y\n" + lines)
    with pytest.raises(lw.LeastwiseError, match="'C Total'"):
        lw.read(path).collect(["x"])
    assert lw.read(path, totals="drop").collect(["x"])["x"].to_list() == [1.5] * 90_000


@pytest.mark.parametrize("label", ["Total knee", "Mean", "Total"])
def test_a_category_that_only_sounds_like_a_total_is_data(table, label):
    rows = [[label if at % 3 == 2 else "Hip", *RNG.integers(1, 4, 2).tolist()] for at in range(90)]
    assert table([NAMES, *rows]).collect().height == 90


@pytest.mark.parametrize(
    "around",
    [
        ([["Made from the 2021 database."], ["The rate is from Example Partners, Inc."], []], []),
        ([], [[], ["Data from database: Example"], ["Last Updated: 07/01/2025"]]),
        ([["Table 3"]], [["Source: own survey"], ["* provisional"]]),
        ([], [[], [], ["All figures are rounded to two places"], []]),
    ],
)
def test_prose_above_and_notes_below(table, around):
    assert is_clean(table([*around[0], NAMES, *ROWS, *around[1]]))


LINES = "".join(",".join(map(str, row)) + "\n" for row in [NAMES, *ROWS])


@pytest.mark.parametrize(
    "notes", ["\nSource: Office, 2020\n", "Note: a, b, and c, or d\n", "\nCopyright 2021 Example\n"]
)
def test_notes_that_are_not_padded(tmp_path, notes):
    (path := tmp_path / "a.csv").write_text("In 2021, the survey ran for 3 weeks.\n\n" + LINES + notes)
    assert is_clean(lw.read(path))


@pytest.mark.parametrize("rest", ["END\n", "\nyear,z\n" + "2001,5\n" * 40, "two words\nmore words\n\nNote: none\n"])
def test_the_footer_that_is_offered_works(tmp_path, rest):
    (path := tmp_path / "a.csv").write_text(LINES + rest)
    with pytest.raises(lw.LeastwiseError, match="footer=") as error:
        lw.read(path).collect()
    assert is_clean(lw.read(path, footer=int(re.search(r"footer=(\d+)", str(error.value))[1])))


def test_a_cut_last_record_is_no_note(tmp_path):
    (path := tmp_path / "a.csv").write_text(LINES + "New York,1.5")
    with pytest.raises(lw.LeastwiseError, match="Line 17"):
        lw.read(path).collect()


FIRST_ONLY = [[row[0] if not at % 5 else None, *row[1:]] for at, row in enumerate(ROWS)]


def test_merged_cells_belong_to_each_of_their_rows(sheet):
    assert is_clean(lw.read(sheet([NAMES, *FIRST_ONLY], ["A2:A6", "A7:A11", "A12:A16"])))
    moved = [[], [], *([None, *row] for row in [NAMES, *FIRST_ONLY])]
    assert is_clean(lw.read(sheet(moved, ["B4:B8", "B9:B13", "B14:B18"])))


def test_labels_in_first_rows_alone_are_asked_about(table):
    assert lw.ols("y ~ x", table([NAMES, *FIRST_ONLY])).nobs == 15
    with pytest.raises(lw.LeastwiseError, match='fill="site"'):
        lw.ols("y ~ x", table([NAMES, *FIRST_ONLY]), cluster="site")
    assert is_clean(table([NAMES, *FIRST_ONLY], fill="site"))
    assert table([NAMES, *FIRST_ONLY], missing="").collect()["site"].null_count() == 12


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ([["site", "Measured", None], [None, "x", "y"]], NAMES),
        ([[None, "Measured", None], NAMES], NAMES),
        ([["Price", "Close", "Open"], ["Ticker", "AB", "AC"], ["site", None, None]], ["site", "Close", "Open"]),
    ],
)
def test_a_header_of_several_rows(table, header, names):
    assert is_clean(table([*header, *ROWS]), names)


def test_headings_tell_repeated_names_apart(sheet):
    header = [["site", "Before", None, "After", None], [None, "x", "y", "x", "y"]]
    for merged in ([], ["A1:A2", "B1:C1", "D1:E1"]):
        frame = lw.read(sheet([*header, *([*row, *row[1:]] for row in ROWS)], merged)).collect()
        assert (frame.columns, frame.height) == (["site", "Before x", "Before y", "After x", "After y"], 15)


def test_two_levels_of_columns_as_pandas_saves_them(tmp_path):
    names = pd.MultiIndex.from_product([["Close", "Open"], ["AB", "AC"]], names=["Price", "Ticker"])
    pd.DataFrame(RNG.random((9, 4)), pd.date_range("2020", periods=9, name="Date"), names).to_csv(tmp_path / "a.csv")
    frame = lw.read(tmp_path / "a.csv").collect()
    assert (frame.columns, frame.height) == (["Date", "Close AB", "Close AC", "Open AB", "Open AC"], 9)


def test_a_row_of_labels_above_flagged_estimates(table):
    rows = [NAMES, ["Geography", "Median income", "Median rent"], *ROWS, ["West", "-", 5]]
    assert lw.ols("y ~ x", table(rows, missing="-")).nobs == 15


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_long_field(tmp_path, quote):
    shape = quote + ("1.5 2.5, " if quote else "1.5 ") * 300_000 + quote
    (path := tmp_path / "a.csv").write_text("x,shape,y\n" + "".join(f"{k},{shape},{k * k}\n" for k in range(4)))
    assert lw.read(path).collect(["x", "y"]).rows() == [(k, k * k) for k in range(4)]


@pytest.mark.parametrize("block", [60, 10**6])
@pytest.mark.parametrize("padding", ["", ' 5" '])
def test_every_record_gets_a_prediction(tmp_path, capsys, monkeypatch, block, padding):
    monkeypatch.setattr("leastwise.io.files.delimited.BLOCK_BYTES", block)
    monkeypatch.setattr("leastwise.io.files.dataset.BATCH_ROWS", 4)
    monkeypatch.setattr("leastwise.io.streams.WHOLE_BYTES", 0)
    frame = pd.DataFrame(ROWS, columns=NAMES).assign(site=lambda d: d.site + padding)
    frame.loc[[0, 5, 6, 10, 14]] = None
    (path := tmp_path / "a.csv").write_text(frame.to_csv(index=False, quoting=csv.QUOTE_NONE, quotechar="~") + "\n")
    fit, expected = lw.ols("y ~ x", path), lw.ols("y ~ x", frame).fitted().to_numpy()
    assert (fit.nobs, fit.notes) == (10, ())
    assert main(["predict", str(path), "y ~ x", "--keep", "x", "--residuals"]) == 0
    printed = pl.read_csv(capsys.readouterr().out.encode())
    written = pl.read_parquet(fit.predict(output=tmp_path / "out.parquet"))
    for values in (fit.predict(path)["fit"], fit.fitted(), written["fit"], printed["fitted"]):
        np.testing.assert_allclose(values.to_numpy(), expected)
    np.testing.assert_array_equal(printed["x"], frame.x)
