import random
import subprocess
import sys
from datetime import date, timedelta

import polars as pl
import pytest

import leastwise as lw
from leastwise.cli import main
from leastwise.data.files import delimited, read, records, small

MAKERS = [
    lambda rng: rng.randint(-5, 500),
    lambda rng: rng.gauss(0, 10 ** rng.randint(-9, 9)),
    lambda rng: rng.choice(["a", "b c", "Zürich", "g1", "May", "x,y", 'a "b"']),
    lambda rng: date(1950, 1, 1) + timedelta(rng.randrange(30_000)),
    lambda rng: rng.random() < 0.5,
]
ODD_CELLS = ["NA", ".", "NaN", " ", "1 ", "?", "007", "1.5", '5" p', '"a\nb"', "a,b", "Total", "+1", "2020-13-01"]
ODD_CELLS += ["9" * 17, "e\u0301", "inf", "True", '"NA"', '"1,5"', "USD 5", "Jan 3 2020", "\n", ""]


def random_frame(rng, rows):
    makers = rng.choices(MAKERS, k=3)
    cells = {
        f"c{j}": [None if i and rng.random() < 0.1 else make(rng) for i in range(rows)] for j, make in enumerate(makers)
    }
    return pl.DataFrame({"row": range(rows), **cells})


def rows_of(arrays):
    return list(zip(*([None if v != v else v for v in values.tolist()] for values in arrays.values()), strict=True))


@pytest.mark.parametrize("seed", range(20))
def test_arrays_hold_what_was_written(tmp_path, seed):
    rng = random.Random(seed)
    frame = random_frame(rng, rng.choice([2, 30, 300]))
    frame.write_csv(tmp_path / "a.csv", line_terminator=rng.choice(["\n", "\r\n"]), null_value=rng.choice(["", "."]))
    data = read(tmp_path / "a.csv")
    assert rows_of(data.arrays(frame.columns)) == data.collect().rows() == frame.rows()


def test_arrays_agree_with_the_full_reader_or_leave_the_file_to_it(tmp_path):
    answered = 0
    for seed in range(300):
        rng = random.Random(seed)
        lines = [line.split(";") for line in random_frame(rng, 6).write_csv(separator=";").splitlines()]
        rng.choice(lines[1:])[rng.randrange(4)] = rng.choice(ODD_CELLS)
        (tmp_path / "a.csv").write_text("\n".join(map(rng.choice(",;\t").join, lines)), encoding="utf-8")
        data = read(tmp_path / "a.csv")
        columns = rng.sample(data.columns, min(2, len(data.columns)))
        if (arrays := data.arrays(columns)) is not None:
            answered += 1
            assert rows_of(arrays) == data.collect(columns).fill_nan(None).rows(), seed
    assert 50 < answered < 250


COLUMNS = ["1 2 3", "-0 1 2", "999999999999999 999999999999998", "9007199254740993 9007199254740992", "007 08 9"]
COLUMNS += ["1e5 2E3 1e-2", "1.0 2.0", "1e999 1 2.5", "TRUE false", "2020-01-01 2021-03-01", "a NA None", '"1" "2"']


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
@pytest.mark.parametrize("seed", range(48))
def test_no_result_depends_on_which_reader_is_used(tmp_path, monkeypatch, capsys, seed):
    rng, path = random.Random(seed), tmp_path / "a.csv"
    cells = rng.choices(COLUMNS[seed % len(COLUMNS)].split(), k=12)
    cells[rng.randrange(12)] = rng.choice([cells[0], "", "NA", rng.choice(ODD_CELLS)])
    header = rng.choice(["y,a"] * 5 + ['"y","a"', "a", "y,a,a"])
    rows = (",".join([str(rng.random()), cell, "1"][header == "a" :][: header.count(",") + 1]) for cell in cells)
    path.write_text("\n".join([header, *rows]), encoding="utf-8")
    calls = [
        lambda: lw.ols("a ~ 1", path).to_dict(),
        lambda: lw.ols("y ~ C(a)", path).to_dict(),
        lambda: lw.ols("y ~ a", path).predict(path).rows(),
        lambda: lw.describe(path).to_dict(),
        lambda: (main(["fit", str(path), "y ~ 1", "--by", "a", "--format", "csv"]), capsys.readouterr()),
    ]

    def outcome(call):
        try:
            return repr(call())
        except lw.LeastwiseError as error:
            return str(error)

    without_polars = list(map(outcome, calls))
    monkeypatch.setattr(small, "QUERY_BYTES", 0)
    assert lw.read(path).arrays(["a"]) is None
    assert list(map(outcome, calls)) == without_polars


@pytest.mark.parametrize("limit", [0, 1000])
def test_both_readers_notice_a_changed_file(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(small, "QUERY_BYTES", limit)
    path = tmp_path / "a.csv"
    path.write_text("y\n1\n2\n3\n")
    data = read(path)
    assert lw.ols("y ~ 1", data).nobs == 3
    path.write_text("y\n1\n2\n3\n4\n")
    with pytest.raises(lw.LeastwiseError, match="has changed"):
        lw.ols("y ~ 1", data)
    assert lw.ols("y ~ 1", path).nobs == 4


def test_a_small_clean_file_is_read_without_polars():
    script = (
        "import sys, leastwise as lw; data = lw.read(lw.example('wages'));"
        "print(len(data.arrays(data.columns)['wage']), 'polars' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["526", "False"]


def test_a_clean_file_read_in_full_is_parsed_once_and_not_scanned(tmp_path, monkeypatch):
    frame = pl.read_csv(lw.example("wages"))
    frame.write_csv(tmp_path / "a.csv")
    parses, read_csv = [], pl.read_csv
    monkeypatch.setattr(pl, "read_csv", lambda *args, **kwargs: parses.append(1) or read_csv(*args, **kwargs))
    for scan in ("separators_in", "already_strict"):
        monkeypatch.delattr(records.Dialect, scan)
    monkeypatch.delattr(delimited, "decoded")
    assert read(tmp_path / "a.csv").collect().equals(frame)
    assert len(parses) == 1
