import gzip
import json
import lzma
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

import leastwise as lw
from leastwise.io.files import columnar, jsonlines, labelled, lazy, store
from leastwise.io.files.opening import scan

WAGES = pl.read_csv(lw.example("wages"))
FORMULA = "wage ~ education + gender"


def zipped(path, content):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.csv", content)
        archive.writestr("README.txt", "About the data")


PACKERS = {
    "gz": lambda path, content: path.write_bytes(gzip.compress(content)),
    "xz": lambda path, content: path.write_bytes(lzma.compress(content)),
    # Two frames, as parallel compressors write them.
    "zst": lambda path, content: path.write_bytes(
        b"".join(pa.compress(part, "zstd", asbytes=True) for part in (content[:999], content[999:]))
    ),
    "zip": zipped,
}


@pytest.mark.parametrize("kind", PACKERS)
def test_compressed_text_is_whole_or_an_error(tmp_path, kind):
    path = tmp_path / f"data.csv.{kind}"
    PACKERS[kind](path, WAGES.write_csv().encode())
    assert lw.read(path).collect().equals(WAGES)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(lw.LeastwiseError, match=r"cut off|complete"):
        lw.read(path).collect()


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (pyreadstat.write_xport, "a.xpt"),
        (lambda frame, path: pyreadstat.write_xport(frame, path, file_format_version=5), "a.xpt"),
        (pyreadstat.write_por, "a.por"),
        (pyreadstat.write_sav, "a.sav"),
        (pyreadstat.write_dta, "a.dta"),
    ],
)
def test_statistical_formats_are_whole_or_an_error(tmp_path, monkeypatch, write, name):
    monkeypatch.setattr(labelled, "CHUNK_CELLS", 450)
    rows = [(i / 8 if i % 7 else None, ["NA", "b", None][i % 3], date(2020, 1, 1 + i % 28)) for i in range(400)]
    path = tmp_path / name
    write(pd.DataFrame(rows, columns=["X", "G", "D"]), str(path))
    assert lw.read(path).collect().rows() == rows
    content = path.read_bytes()
    for size in (4096, 4240):
        path.write_bytes(content[:size])
        with pytest.raises(lw.LeastwiseError, match=r"cut off|complete"):
            lw.read(path).collect()


@pytest.mark.parametrize(
    ("late", "row"),
    [
        ({"x": 0.1234567890123456, "g": "b", "z": 3}, (0.1234567890123456, "b", 3)),
        ({"x": "7", "g": 5}, (7, "5")),
        ({"x": float("nan"), "g": 'a "NaN" b'}, (None, 'a "NaN" b')),
        ({"x": 2**53 + 1}, (2**53 + 1, None)),
    ],
)
def test_json_lines_that_change_further_down(tmp_path, monkeypatch, late, row):
    monkeypatch.setattr(jsonlines, "BLOCK_BYTES", 200)
    path = tmp_path / "a.jsonl"
    path.write_text('{"x": 1, "g": "a", "tags": [1]}\n' * 300 + json.dumps(late) + "\n")
    frame = lw.read(path).collect()
    assert (frame.height, frame.row(-1)) == (301, row)


@pytest.mark.parametrize(
    "notes", [[["$/h", "years", ""]], [["Your wage?", "Years at school?", "Gender?"], ["{Q1}", "{Q2}", "{Q3}"]]]
)
def test_rows_of_units_are_left_out(tmp_path, notes):
    frame = WAGES.select("wage", "education", "gender").head(30)
    rows = [frame.columns, *notes, *frame.rows()]
    (tmp_path / "a.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    for name in ("a.csv", "a.xlsx"):
        assert lw.read(tmp_path / name).collect().equals(frame)
        assert lw.read(tmp_path / name, header=1).collect().height == 30 + len(notes)


@pytest.mark.parametrize("first", ["NA,.,a", "?,?,a", "$1,$2,a", "inf,-inf,a", "refused,,a", "(1),5%,a"])
def test_a_first_row_without_plain_numbers_is_kept(tmp_path, first):
    (tmp_path / "a.csv").write_text(f"y,x,g\n{first}\n1,2,b\n3,4,b\n")
    assert lw.read(tmp_path / "a.csv").collect(["g"])["g"].to_list() == ["a", "b", "b"]


def write_stream(frame, path):
    table = pa.Table.from_pandas(frame)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 3)


@pytest.mark.parametrize("piece", [2, 2**20])
@pytest.mark.parametrize(
    "write",
    [lambda f, p: f.to_parquet(p, row_group_size=3), lambda f, p: f.to_feather(p, chunksize=3), write_stream],
)
def test_categories_from_pandas_keep_their_order(tmp_path, monkeypatch, write, piece):
    monkeypatch.setattr(columnar, "PIECE_ROWS", piece)
    size = pd.Categorical(["mid", "high", None, "low"] * 3, ["low", "mid", "unused", "high"])
    frame = pd.DataFrame({"y": np.arange(12.0) ** 2, "size": size})
    write(frame, tmp_path / "data")
    fit = lw.ols("y ~ size", tmp_path / "data")
    assert list(fit.coef) == ["Intercept", "size[T.mid]", "size[T.high]"]
    assert dict(fit.coef) == pytest.approx(dict(lw.ols("y ~ size", frame).coef), rel=1e-12)
    data = lw.read(tmp_path / "data")
    assert pl.concat(part() for part in data.parts(["size", "y"])).equals(data.collect(["size", "y"]))


@pytest.mark.parametrize("extra", [{}, {"wide": pl.Series([2**100] * 5, dtype=pl.Int128)}])
def test_both_parquet_readers_agree(tmp_path, monkeypatch, extra):
    frame = pl.DataFrame(
        {
            "a.b": [1.5, None, float("nan"), 4, 5],
            "a": pl.Series([1, 2, 3, 4, 2**64 - 1], dtype=pl.UInt64),
            "^.*$": pl.Series([1, 2, None, 4, 5], dtype=pl.Float32),
            "enum": pl.Series(["b", "a", None, "b", "a"], dtype=pl.Enum(["b", "c", "a"])),
            "category": pl.Series(["b", "a", None, "b", "c"], dtype=pl.Categorical),
            "text": ["", "NA", None, "é", "a"],
            "money": [Decimal("1.25")] * 5,
            "truth": [True, None, False, True, True],
            "nothing": [None] * 5,
            "moment": pl.Series([datetime(2020, 6, 1, 12)] * 5).dt.replace_time_zone("Asia/Tokyo"),
            **extra,
        }
    )
    (tmp_path / "k=3").mkdir()
    frame.write_parquet(tmp_path / "k=3" / "a.parquet")
    whole = lw.read(tmp_path).collect()
    monkeypatch.setattr(columnar, "PIECE_ROWS", 2)
    paged = lw.read(tmp_path).collect()
    assert paged.schema == whole.schema
    assert paged.equals(whole)
    assert lw.read(tmp_path).collect(["k"]).rows() == [(3,)] * 5


def test_a_lazy_text_scan_reads_only_the_columns_used(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "PIECE_ROWS", 64)
    path = tmp_path / "a.csv"
    path.write_text("a,b,bad\n" + "".join(f"{i},{-i},1\n" for i in range(500)) + "500,-500,oops\n")
    data = scan(pl.scan_csv(path).filter(pl.col("a") > 9))
    assert data.collect(["a"]).height == 491
    assert data.collect(["b", "a"]).rows() == [(-i, i) for i in range(10, 501)]
    data = scan(pl.scan_csv(path))
    data.collect(["a"])
    path.write_text("a,b,bad\n" + "1,1,1\n" * 501)
    with pytest.raises(lw.LeastwiseError, match="has changed"):
        data.collect(["b"])


@pytest.mark.parametrize("kind", ["csv", "parquet", "lazy"])
def test_threads_can_share_a_dataset(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(store, "MEMORY_BUDGET", 5000)
    monkeypatch.setattr("leastwise.io.streams.WHOLE_BYTES", 0)
    WAGES.write_parquet(path := tmp_path / "a.parquet")
    data = {"csv": lw.read(lw.example("wages")), "parquet": lw.read(path), "lazy": scan(pl.scan_parquet(path))}[kind]
    formulas = [FORMULA, "wage ~ experience", "education ~ gender + experience"] * 4
    with ThreadPoolExecutor(6) as pool:
        fits = list(pool.map(lambda formula: lw.ols(formula, data), formulas))
    for formula, fit in zip(formulas, fits, strict=True):
        assert dict(fit.se) == pytest.approx(dict(lw.ols(formula, WAGES).se), rel=1e-10)


FORKS = """
import multiprocessing, leastwise as lw

def fit():
    try:
        print(lw.ols("wage ~ education", lw.example("wages")).nobs, flush=True)
    except lw.LeastwiseError as error:
        print(error, flush=True)

for _ in range(2):
    child = multiprocessing.get_context("fork").Process(target=fit, daemon=True)
    child.start()
    child.join(30)
    fit()
"""


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="forking is safe only on Linux")
def test_a_forked_process_fits_or_refuses_but_never_hangs():
    lines = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True, check=True).stdout.split("\n")
    assert lines[0] == lines[1] == lines[3] == "526"
    assert "spawn" in lines[2]


def test_series_with_different_indexes_are_not_paired_by_position():
    y, x = pd.Series([1.0, 3, 2, 5]), pd.Series([1.0, 2, 3, 4])
    assert lw.ols("y ~ x", {"y": y, "x": x, "unused": x[::-1]}).coef["x"] == pytest.approx(1.1)
    with pytest.raises(lw.LeastwiseError, match="different indexes"):
        lw.ols("y ~ x", {"y": y, "x": x[::-1]})


def test_a_sheet_of_notes_is_passed_over_but_a_second_table_is_not(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for row in (["Survey of 2024"], ["y", "x"], [1, 2], [3, 4]):
        (book["Data"] if "Data" in book else book.create_sheet("Data")).append(row)
    book.save(tmp_path / "a.xlsx")
    assert lw.read(tmp_path / "a.xlsx").collect().rows() == [(1, 2), (3, 4)]
    book.create_sheet("More").append(["y", "x"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(lw.LeastwiseError, match="'Data', 'More'"):
        lw.read(tmp_path / "a.xlsx")
