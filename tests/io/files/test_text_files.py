import bz2
import csv
import gzip
import io
import pickle
import random
from datetime import date

import polars as pl
import pytest

import leastwise as lw
from leastwise import read
from leastwise.errors import LeastwiseError, LeastwiseWarning
from leastwise.io.files import dataset, delimited, store

CLEAN = "y,n,g\n1.5,1200,Zürich\n-2.25,3,NA\n,5,None\n"
ROWS = [(1.5, 1200, "Zürich"), (-2.25, 3, "NA"), (None, 5, "None")]


@pytest.fixture
def saved(tmp_path):
    def save(content, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, **options)

    return save


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN.encode()),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n", "\n,,\n")),
        *(CLEAN.replace(",", separator) for separator in ("\t", ";", "|", " , ")),
        "Sales, 2024\n\n" + CLEAN,
        "y;n;g\n1,5;1.200;Zürich\n-2,25;3;NA\n#N/A;5;None",
        'y,n,g\n$1.50,"1,200",Zürich\n($2.25),3,NA\n.,5,None',
        "y n g\n1.5  1200 Zürich\n-2.25 3 NA\nNA 5 None",
    ],
)
def test_variants_read_as_the_clean_file(saved, content):
    frame = saved(content).collect()
    assert (frame.columns, frame.rows()) == (["y", "n", "g"], ROWS)


@pytest.mark.parametrize(
    ("content", "message", "options", "values"),
    [
        ('x,k\n"1,234",1\n', "--decimal ,", {"decimal": ","}, [1.234]),
        ("x;k\n1.234;1\n", "--decimal ,", {"decimal": ","}, [1234]),
        ("x,k\n03/04/2020,1\n", "--dates dmy", {"dates": "mdy"}, [date(2020, 3, 4)]),
        ("x,x,k\n7,8,1\n", "--duplicates number", {"duplicates": "number"}, [7]),
    ],
)
def test_ambiguity_names_its_option_and_spares_other_columns(saved, content, message, options, values):
    assert saved(content).collect(["k"]).rows() == [(1,)]
    with pytest.raises(LeastwiseError, match=message):
        saved(content).collect(["x"])
    assert saved(content, **options).collect(["x"])["x"].to_list() == values


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x\n1,5\n2,25\n", [1.5, 2.25]),
        ("x\n01\n1\n", ["01", "1"]),
        ("x\n01\n12\n", [1, 12]),
        ("x\n9007199254740993\nNA\n", [2**53 + 1, None]),
        ("x\nTRUE\nfalse\n", [True, False]),
        ("x\n1\n2\n?\nNA\n", ["1", "2", "?", None]),
        ('"x","k"\n"NA",1\nNA,2\n"EU",3\n', ["NA", None, "EU"]),
        ('x,k\n5" pipe,1\n6" pipe,2\n', ['5" pipe', '6" pipe']),
        ("x,k\nx^2,1\n", ["x^2"]),
        ("x,k\nSan\u00a0Jose,1\nSan Jose,2\n", ["San Jose", "San Jose"]),
        ('x,k\n31jan2024,1\n"Feb 3, 2024",2\n', [date(2024, 1, 31), date(2024, 2, 3)]),
    ],
)
def test_cells(saved, content, values):
    assert saved(content).collect(["x"])["x"].to_list() == values


@pytest.mark.parametrize("tail", ["1,2", "1,2,3,4\n5,6\n", "1,2,3,4\n", "1,2\n4,5,6,7\n", '1,2,"cut\n'])
@pytest.mark.parametrize("columns", [["a"], ["a", "c"], ["a", "b", "c"]])
def test_a_broken_line_is_named(saved, monkeypatch, tail, columns):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 500)
    with pytest.raises(LeastwiseError, match="Line 402 "):
        saved("a,b,c\n" + "1,2,3\n" * 400 + tail).collect(columns)


@pytest.mark.parametrize("block", [300, 4000, 10**6])
def test_block_size_and_spilling_change_nothing(saved, monkeypatch, block):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block)
    monkeypatch.setattr(store, "MEMORY_BUDGET", block)
    monkeypatch.setattr(dataset, "BATCH_ROWS", 256)
    rng = random.Random(block)
    rows = [(i, rng.gauss(0, 1e-5), f"a{''.join(rng.choices(chr(10) + chr(34) + ',é', k=4))}z") for i in range(700)]
    rows.append((0.5, 1.0, "last"))
    text = io.StringIO()
    csv.writer(text).writerows([("late", "x", "g"), *rows])
    batches = list(saved(text.getvalue()).batches(["late", "x", "g"]))
    assert [batch.height for batch in batches] == [256, 256, 189]
    assert pl.concat(batches).rows() == rows


def test_parts_cover_every_row_once_and_keep_one_convention(saved, monkeypatch):
    monkeypatch.setattr(delimited, "SECTION_BYTES", 777)
    text = "a;b\n" + "".join(f"{i};{i},5\n" for i in range(900))
    parts = pickle.loads(pickle.dumps(saved(text).parts(["b", "a"])))
    assert len(parts) > 5
    assert pl.concat(part() for part in parts).rows() == [(i + 0.5, i) for i in range(900)]
    with pytest.raises(LeastwiseError, match="written differently"):
        saved(text + "1;2.5\n").parts(["b"])[-1]()


def test_a_changed_file_is_an_error(saved):
    data = saved(CLEAN)
    data.collect()
    saved(CLEAN + "1,2,a\n")
    with pytest.raises(LeastwiseError, match="has changed"):
        data.collect()


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert read("-").collect().rows() == ROWS


@pytest.mark.parametrize("lead", [0, 20_000])
@pytest.mark.parametrize(
    ("word", "encoding"), [("Москва", "cp1251"), ("Łódź", "cp1250"), ("Eskişehir", "cp1254"), ("广东省", "gbk")]
)
def test_another_encoding_is_never_misread_in_silence(saved, recwarn, word, encoding, lead):
    content = ("x,g\n" + "1.5,a\n" * lead + f"2.5,{word}\n").encode(encoding)
    assert saved(content, encoding=encoding).collect()["g"][-1] == word
    assert not recwarn
    with pytest.warns(LeastwiseWarning, match="--encoding"):
        saved(content).collect()


@pytest.mark.parametrize("lead", [0, 20_000])
@pytest.mark.parametrize(
    "word", ["€", "ÅÄÖ", "„Gruß“", "«\xa0été\xa0»", "SÃO JOÃO", "Ólafsfjörður", "O’Brien", "µg/m³"]
)
def test_windows_1252_needs_no_option_and_warns_once(saved, word, lead):
    content = ("x,g\n" + "1.5,a\n" * lead + f"2.5,{word}\n").encode("cp1252")
    with pytest.warns(LeastwiseWarning, match="Windows-1252") as caught:
        assert saved(content).collect()["g"][-1] == word.replace("\xa0", " ")
    assert len(caught) == 1


@pytest.mark.parametrize("order", [1, -1])
def test_a_file_of_two_encodings_gives_no_label_two_spellings(saved, order):
    lines = [b"1,Z\xfcrich\n" * 9, b"3,Bern\n" * 20_000, "2,Zürich\n".encode() * 9]
    with pytest.warns(LeastwiseWarning, match="--encoding"), pytest.raises(LeastwiseError, match="Zürich"):
        lw.ols("x ~ g", saved(b"x,g\n" + b"".join(lines[::order])))


def test_other_bytes_after_a_long_start_in_utf8_are_refused(saved):
    with pytest.raises(LeastwiseError, match=r"not valid UTF-8.*--encoding"):
        saved("x,g\n1,Zürich\n".encode() + b"3,Bern\n" * 700_000 + b"2,Z\xfcrich\n").collect()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_a_long_file_is_judged_by_its_start(saved, encoding):
    assert saved(("x,g\n" + "1,Zürich東京\n" * 300_001).encode(encoding)).collect()["g"].unique().to_list() == [
        "Zürich東京"
    ]


def test_workers_use_the_encoding_that_the_head_showed(saved, monkeypatch):
    monkeypatch.setattr(delimited, "SECTION_BYTES", 50_000)
    plain, accented = b"1,Bern\n" * 20_000, b"2,Z\xfcrich\n"
    with pytest.warns(LeastwiseWarning):
        parts = saved(b"x,g\n" + accented + plain + accented).parts(["g"])
    assert pickle.loads(pickle.dumps(parts[-1]))()["g"][-1] == "Zürich"


@pytest.mark.parametrize("row", [",, ", ",,", " , , ", ",,\r"])
def test_a_blank_row_counts_alike_whichever_columns_are_read(saved, row):
    data = saved(f"a,b,g\n1,2,u\n{row}\n3,4,v\n")
    data.collect(["g"])
    assert data.collect().drop_nulls().rows() == [(1, 2, "u"), (3, 4, "v")]


def test_dashes_under_the_header_and_full_width_digits(saved):
    assert saved("x,g\n---,-\n3,a\n１２．５,b\n").collect().rows() == [(3, "a"), (12.5, "b")]


@pytest.mark.parametrize("gap", ["NA", "NaN", ".", "#N/A"])
def test_gaps_among_decimals_are_null(saved, gap):
    assert saved(f"x,g\n1.5,NA\n{gap},b\n").collect().rows() == [(1.5, "NA"), (None, "b")]
    assert saved(f"x,g\n1.5,a\n{gap},b\nnull,c\n").collect()["x"].to_list() == [1.5, None, None]
