"""Input past a stated limit is refused, and input that users bring is not."""

import bz2
import gzip
import json
import zipfile

import numpy as np
import openpyxl
import pytest
from oracles import close, make_data, same_fit

import leastwise as lw

START, MEGA = b"x,y\n1,2\n2,3\n3,5\n", 2**20
DATA = make_data(200).assign(t=range(200))


def records(count, nested):
    extra = ({"more": {f"k{k}": 1}} if nested else {f"k{k}": 1} for k in range(count))
    return "".join(json.dumps({"x": k, "y": k % 7, **more}) + "\n" for k, more in enumerate(extra)).encode()


FILES = {
    "a wide header": (lambda: gzip.compress(b"x,y" + b"," * 4 * MEGA), "Line 1 .* over 200,000 fields"),
    "a wide row": (lambda: START * 100 + b"," * 4 * MEGA + b"1\n", "Line 401 .* over 200,000 fields"),
    "a long line": (lambda: gzip.compress(START) + gzip.compress(b"1" * MEGA) * 70, "over 64 MB"),
    "an open quote": (lambda: START + b'"' + b"a\n" * 8 * MEGA, "Line 5 .* quote"),
    "packed zeros": (lambda: gzip.compress(b"PAR1") + gzip.compress(bytes(MEGA)) * 2000, "unpacks to over 250"),
    "packed lines": (lambda: bz2.compress(START) + bz2.compress(b"1," + b" " * MEGA + b"1\n") * 2000, "unpacks to"),
    "many keys": (lambda: records(25_000, nested=False), "over 20,000 different keys"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_no_table(tmp_path, name):
    content, message = FILES[name]
    (tmp_path / "data").write_bytes(content())
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols("y ~ x", tmp_path / "data")


def test_keys_inside_a_nested_value_do_not_count(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(records(25_000, nested=True))
    assert lw.ols("y ~ x", tmp_path / "a.jsonl").nobs == 25_000


@pytest.mark.parametrize("has_value", [True, False])
def test_a_far_cell_in_a_workbook(tmp_path, has_value):
    book = openpyxl.Workbook()
    for row in [("x", "y"), (1, 2), (2, 3), (3, 5)]:
        book.active.append(row)
    book.active["XFD1048576"].number_format = "0%"
    book.active["XFD1048576"] = "note" if has_value else None
    book.save(path := tmp_path / "a.xlsx")
    if has_value:
        with pytest.raises(lw.LeastwiseError, match="column XFD and row 1,048,576"):
            lw.read(path)
    else:
        assert lw.ols("y ~ x", path).nobs == 3


def open_document(path, rows):
    names = ("office", "table", "text")
    spaces = " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in names)
    table = f'<office:spreadsheet><table:table table:name="S">{rows}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest/>")
        file.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body>{table}</office:body></office:document-content>",
        )
    return path


def test_merged_and_far_cells_in_an_open_document(tmp_path):
    def cell(text, more=""):
        return f'<table:table-cell {more} office:value-type="string"><text:p>{text}</text:p></table:table-cell>'

    def row(*cells, times=1):
        return f'<table:table-row table:number-rows-repeated="{times}">{"".join(cells)}</table:table-row>'

    gap = '<table:table-cell table:number-columns-repeated="16000"/>'
    rows = row(cell("g"), cell("x"), gap) + row(cell("a", 'table:number-rows-spanned="2"'), cell(1))
    rows += row("<table:covered-table-cell/>", cell(2)) + row(gap, times=5000)
    assert lw.read(open_document(tmp_path / "a.ods", rows)).collect().rows() == [("a", 1), ("a", 2)]
    with pytest.raises(lw.LeastwiseError, match="column 16,001 and row 5,004"):
        lw.read(open_document(tmp_path / "a.ods", rows + row(gap, cell("note"))))


def test_nested_differences():
    fit = lw.ols("y ~ " + "diff(" * 30 + "x" + ")" * 30, DATA, time="t", vcov="iid")
    close(fit.coef, np.polyfit(np.diff(DATA.x, 30), DATA.y[30:], 1)[::-1])
    assert str(lw.explain(fit)) and str(lw.check(fit))


@pytest.mark.parametrize(("opening", "closing"), [("abs(", ")"), ("(", ")"), ("abs(1 + ", ")"), ("(", " + 1)")])
def test_a_hundred_levels_of_nesting(opening, closing):
    fit = lw.ols(f"y ~ I({opening * 99}pos{closing * 99})", DATA)
    close(list(fit.se.values())[1], lw.ols("y ~ pos", DATA).se["pos"])
    assert str(lw.explain(fit)) and str(lw.check(fit))


@pytest.mark.parametrize("count", [17, 120, 3000])
def test_a_long_flat_list(count):
    where = " | ".join(f"t == {2 * k}" for k in range(count))
    fit = lw.ols("y ~ x", DATA, where=where)
    same_fit(fit, lw.ols("y ~ x", DATA[(DATA.t % 2 == 0) & (DATA.t < 2 * count)]))
    total = f"I({' + '.join(['x'] * count)})"
    close(lw.ols(f"y ~ {total}", DATA).coef[total] * count, lw.ols("y ~ x", DATA).coef["x"])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"exclude": range(10**12)}, "at most 5,000,000 rows"),
        ("y ~ x | " + " + ".join(f"k{k}" for k in range(500)), {}, "At most 30"),
        ("y ~ x", {"cluster": "^".join(["t", "x", "z", "pos", "d", "d2", "z1", "z2", "z3"])}, "too many combinations"),
        ("y ~ " + "abs(" * 300 + "x" + ")" * 300, {}, "deep"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_call_past_a_limit(formula, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(formula, DATA, **options)


@pytest.mark.parametrize("by_condition", [True, False])
def test_a_few_rows_among_many_groups_cost_little(by_condition):
    rng, rows = np.random.default_rng(0), np.arange(600_000)
    region = rows // 1000
    data = {"region": region, "worker": rows // 10, "firm": region * 100 + rng.integers(100, size=len(rows))}
    data |= dict(zip("xy", rng.normal(size=(2, len(rows))), strict=True))
    alone = lw.ols("y ~ x | worker + firm", {name: values[region == 3] for name, values in data.items()})
    if by_condition:
        same_fit(lw.ols("y ~ x | worker + firm", data, where="region == 3"), alone)
    else:
        same_fit(lw.ols("y ~ x | worker + firm", data | {"y": np.where(region == 3, data["y"], np.nan)}), alone)
