"""The same cells give the same fit, or the same question, in every kind of file and frame."""

import json
import re
import string

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracles import close, columns, dummies

import leastwise as lw
from leastwise.cli import main

N = 48
RNG = np.random.default_rng(0)
Y, X = RNG.normal(size=(2, N)).round(3)
AMOUNTS = RNG.permutation(N) * 250 + 100
DAYS = pd.Timestamp("2021-01-05") + pd.to_timedelta(RNG.permutation(N) * 9, "D")
SINCE_1970 = (DAYS - pd.Timestamp("1970-01-01")).days.to_numpy()


def slopes(y, *regressors):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *regressors]), y)[0]


def cycle(*labels):
    return np.resize(np.array(labels, object), N).tolist()


def refused(pattern):
    return pytest.raises(lw.LeastwiseError, match=pattern)


def offered(error):
    """The first option of `read` that a message offers."""
    name, value = re.search(r"lw\.read\(data, (\w+)=(.*?)\)`", str(error.value)).groups()
    return {name: json.loads(value)}


VALUES = {
    "dollars": ([f"${v:,}" for v in AMOUNTS], AMOUNTS),
    "debts": ([f"(${v:,}.00)" for v in AMOUNTS], -AMOUNTS),
    "euros": ([f"{v:,}".replace(",", ".") + ",50 €" for v in AMOUNTS], AMOUNTS + 0.5),
    "percent": ([f"{v / 100}%" for v in AMOUNTS], AMOUNTS / 100),
    "decimals": ([f" {v / 8} " for v in AMOUNTS], AMOUNTS / 8),
    "decimal commas": ([f"{v / 8:.2f}".replace(".", ",") for v in AMOUNTS], AMOUNTS / 8),
    "measures": ([f"{v} kg" for v in AMOUNTS], AMOUNTS),
    "ISO dates": (DAYS.strftime("%Y-%m-%d"), SINCE_1970),
    "US dates": (DAYS.strftime("%m/%d/%Y"), SINCE_1970),
    "short dates": (DAYS.strftime("%d-%b-%y"), SINCE_1970),
    "written dates": (DAYS.strftime("%B %d, %Y"), SINCE_1970),
    "noons": (DAYS.strftime("%d.%m.%Y 12:00 PM"), SINCE_1970 + 0.5),
    "durations": ([str(pd.Timedelta(minutes=int(v))) for v in AMOUNTS], AMOUNTS / 1440),
    "stopwatch": ([f"{v // 60}:{v % 60:02}:00" for v in AMOUNTS], AMOUNTS / 1440),
}


@pytest.mark.parametrize("name", VALUES)
def test_text_that_spells_values(held, name):
    cells, values = VALUES[name]
    fit = lw.ols("y ~ v", held({"y": Y, "v": ["NA", *cells[1:]]}))
    assert (fit.terms, fit.nobs) == (("Intercept", "v"), N - 1)
    close(fit.coef, slopes(Y[1:], values[1:]), 1e-7)


@pytest.mark.parametrize(
    "labels",
    [
        ("7", "07", "8", "007"),
        ("250", "250.0", "250.1", "250.10"),
        ("12", "1234E567", "1234E568", "1E5", "100000"),
        tuple(str(10**17 + k) for k in range(3)),
        ("5.5", *(str(10**17 + k) for k in range(3))),
        tuple(str(10**25 + k) for k in range(3)),
        ("$5", "$10", "$15"),
        ("1", "2", "1,2", "2,3"),
        ("01/02/2020", "02/01/2020", "03/01/2020"),
    ],
    ids=lambda labels: labels[-1],
)
def test_a_key_keeps_its_spelling(held, labels):
    keys = cycle(*labels)
    data = held({"y": Y, "x": X, "k": keys})
    assert sorted(lw.ols("y ~ 0 + C(k)", data).terms) == sorted(f"C(k)[{label}]" for label in labels)
    absorbed = lw.ols("y ~ x | k", data, vcov="iid")
    assert sorted(absorbed.effects()["level"]) == sorted(labels)
    close(absorbed.coef["x"], np.linalg.lstsq(np.column_stack([X, dummies(keys)]), Y)[0][0])
    assert lw.ols("y ~ x", data, cluster="k").variance.groups == {"k": len(labels)}
    assert lw.ols("y ~ x", data, where=f"k == '{labels[-1]}'").nobs == keys.count(labels[-1])
    assert len(lw.ols_by("y ~ 1", data, by="k")) == len(labels)


def test_spelled_numbers_sort_by_value_and_serve_as_both(held):
    data = held({"y": Y, "x": X, "k": cycle("9.50", "10.00", "2.25")})
    assert lw.ols("y ~ C(k)", data).terms[1:] == ("C(k)[T.9.50]", "C(k)[T.10.00]")
    fit = lw.ols("y ~ k:x + C(k, ref=10)", data)
    assert fit.terms[1:] == ("k:x", "C(k)[T.2.25]", "C(k)[T.9.50]")
    close(fit.predict({"k": [9.5, 10], "x": X[:2]})["fit"].to_numpy(), np.asarray(fit.fitted())[:2])


def test_whole_floats_name_their_levels_as_integers(held):
    data = held({"y": Y, "k": cycle("2001.0", "2002.0", "2002")})
    assert lw.ols("y ~ C(k)", data).terms == ("Intercept", "C(k)[T.2002]")


def test_whole_numbers_stored_as_text_are_a_category_only_where_they_could_have_been_numbers(held):
    fit = lw.ols("y ~ k", held({"y": Y, "k": cycle("10", "9", "11")}))
    assert fit.terms[1:] == (("k[T.10]", "k[T.11]") if held.typed else ("k",))
    assert any("taken as a category" in note for note in fit.notes) == held.typed


def test_a_long_identifier_is_compared_exactly():
    data = {"y": Y, "id": 10**17 + np.arange(N) % 4}
    assert lw.ols("y ~ 1", data, where=f"id == {10**17 + 1}").nobs == N // 4
    assert f"C(id)[T.{10**17}]" in lw.ols(f"y ~ C(id, ref={10**17 + 1})", data).terms


USES = [("y ~ g", {}), ("y ~ C(g)", {}), ("y ~ x | g", {}), ("y ~ x", {"cluster": "g"}), ("y ~ I(g == 'male')", {})]


@pytest.mark.parametrize("mark", ["NA", "NULL", "n/a"])
def test_a_mark_among_words_is_asked_about(held, mark):
    cells = {"y": Y, "x": X, "g": cycle("female", "male", mark)}
    for formula, options in USES:
        with refused(repr(mark)) as error:
            lw.ols(formula, held(cells), **options)
        assert lw.ols(formula, held(cells, **offered(error)), **options).nobs == 32
        assert lw.ols(formula, held(cells, literal=mark), **options).nobs == 48
    assert lw.ols("y ~ g", held(cells), where=f"g != '{mark}'").nobs == 32
    assert repr(mark) in str(lw.describe(held(cells)))


def test_namibia_is_a_label_and_is_pointed_out(held):
    fit = lw.ols("y ~ g", held({"y": Y, "g": cycle("ZA", "NA", "BW")}))
    assert fit.terms[1:] == ("g[T.NA]", "g[T.ZA]")
    assert "'NA' in g is taken as a label" in fit.notes[0]
    close(fit.predict(held({"g": ["NA"], "other": [1]}))["fit"].to_numpy(), [Y[1::3].mean()])


def test_blank_text_is_missing(held):
    assert lw.ols("y ~ g", held({"y": Y, "g": cycle("a", " a ", "b", "", " ", ".")})).nobs == 24


@pytest.mark.parametrize(
    "odd", ["NORTH", "north", "North.", "Ｎｏｒｔｈ", "No\u200brth", "Nörth", "'North", "North  east", "North-east"]
)
def test_a_second_spelling_is_asked_about(held, odd):
    clean = cycle("North east" if "east" in odd else "North", "South", "East")
    cells = {"y": Y, "x": X, "g": [*clean[:-3], odd, *clean[-2:]]}
    for formula, options in [*USES[:4], ("y ~ x", {"where": f"g == '{clean[0]}'"})]:
        with refused(re.escape(repr(odd))) as error:
            lw.ols(formula, held(cells), **options)
        merged = lw.ols(formula, held(cells, **offered(error)), **options)
        expected = lw.ols(formula, cells | {"g": clean}, **options)
        assert merged.terms == expected.terms
        close(merged.se, expected.se)
    assert len(lw.ols("y ~ g", held(cells, literal=odd)).terms) == 4


@pytest.mark.parametrize("ids", [string.ascii_letters[2:50], ["aB3x", "Ab3X", "ab3x"], ["A+", "A", "A-"]], ids=len)
def test_identifiers_may_differ_by_case(ids):
    fit = lw.ols("y ~ x", {"y": Y, "x": X, "id": cycle(*ids)}, cluster="id")
    assert (fit.variance.groups, fit.notes) == ({"id": len(ids)}, ())


def test_names_match_in_any_case(held):
    cells = {"y": Y, "x": X, "g": cycle("a", "b", "c", "d"), "w": 1 + X**2, "id": range(N)}
    data = held({name.upper(): values for name, values in cells.items()})
    for formula in ("y ~ x + g", "y ~ . - id + x + g"):
        fit = lw.ols(formula, data, weights="w", where="g != 'd'")
        expected = lw.ols(formula, cells, weights="w", where="g != 'd'")
        assert fit.terms == expected.terms
        close(fit.se, expected.se)
    with pytest.warns(lw.LeastwiseWarning, match="'d'"):
        found, wanted = fit.predict(data, "prediction"), expected.predict(cells, "prediction")
    close(found["low"].to_numpy()[:3], wanted["low"].to_numpy()[:3])


def test_two_names_that_differ_in_case_need_the_exact_one():
    data = {"y": Y, "Age": X, "AGE": X**2}
    close(lw.ols("y ~ AGE", data).coef, slopes(Y, X**2))
    with refused("no column 'age'"):
        lw.ols("y ~ age", data)


@pytest.mark.parametrize("where", ["g != 'Pilot'", "g == 'one' | g == 'tow'", "!('x' == g)"])
def test_a_label_in_where_must_occur(held, where):
    with refused("g never has the value"):
        lw.ols("y ~ 1", held({"y": Y, "g": cycle("pilot", "one", "two")}), where=where)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
def test_a_float32_cell_equals_the_decimal_that_it_shows(frame):
    doses = np.resize([0.1, 0.2, 0.3, 0.7], N)
    single, double = (frame({"y": Y, "dose": doses.astype(kind), "cut": np.full(N, 0.2)}) for kind in ("f4", "f8"))
    for where in ("dose <= 0.2", "0.3 == dose", "dose >= 0.7", "dose <= cut", "dose - 0.2 > 0", "dose < 0.2000000001"):
        assert lw.ols("y ~ 1", single, where=where).nobs == lw.ols("y ~ 1", double, where=where).nobs, where
    fit = lw.ols("y ~ C(dose, ref=0.2)", single)
    assert fit.terms == lw.ols("y ~ C(dose, ref=0.2)", double).terms
    close(np.asarray(fit.predict(double)["fit"]), np.asarray(fit.fitted()))


PLAIN = [f"{value:.2f}" for value in 10 * X]


@pytest.mark.parametrize(
    ("cells", "message", "rows"),
    [
        (["***", *PLAIN[1:]], r"except for '\*\*\*'", 47),
        (["?", "-", *PLAIN[2:]], "except for '-', '\\?'", 46),
        ([*PLAIN[:20], "v", *PLAIN[21:]], "header may be repeated", 47),
        (["<0.5", *PLAIN[1:]], "bounds", 47),
        ([*PLAIN[:-1], "Figures are not final"], "notes", 47),
        (["unknown", *DAYS.strftime("%m/%d/%Y")[1:]], "holds dates, except", 47),
        ([f"{1 + k % 12}/{1 + k // 12}/2020" for k in range(N)], "order of the date", 48),
        ([f"03/15/{k + 30}" for k in range(N)], "two digits", 48),
        (["1,5", *PLAIN[1:]], "mixes decimal points and decimal commas", None),
        (["12%", *PLAIN[1:]], "mixes percentages with plain numbers", None),
        (["€5", *(f"${cell}" for cell in PLAIN[1:])], "mixes units", None),
        (["13/01/2020", "01/13/2020"] * 24, "more than one order", None),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_each_cause_gets_advice_that_works(held, cells, message, rows):
    for formula in ("y ~ v", "v ~ y"):
        with refused(message) as error:
            lw.ols(formula, held({"y": Y, "v": cells}))
        if rows:
            assert lw.ols(formula, held({"y": Y, "v": cells}, **offered(error))).nobs == rows


def test_the_century_that_is_offered_is_the_likely_one():
    data = {"y": np.arange(N), "born": [f"03/15/{k + 30}" for k in range(N)]}
    close(lw.ols("y ~ year(born)", lw.read(data, first_year=1930)).coef, [-1930, 1])
    around_2000 = data | {"born": [f"03/15/{(k + 80) % 100:02}" for k in range(N)]}
    close(lw.ols("y ~ year(born)", around_2000).coef, [-1980, 1])


def test_words_as_the_outcome_get_an_indicator_that_runs():
    data = {"x": X, "is ill": cycle("no", "yes", "no")}
    with refused("used as a number") as error:
        lw.ols("`is ill` ~ x", data)
    indicator = re.search(r"I\(.*\)", str(error.value))[0]
    close(lw.ols(f"{indicator} ~ x", data).coef, slopes(np.array(cycle(0, 1, 0), float), X))


def test_lists_of_choices_are_no_decimals(held):
    cells = {"y": np.arange(N) % 7, "q": cycle("1", "2", "3", "1,2", "2,3")}
    with refused("list of choices"):
        lw.ols("y ~ q", held(cells))
    close(lw.ols("y ~ q", held(cells, decimal=",")).coef, slopes(cells["y"], cycle(1, 2, 3, 1.2, 2.3)))


def test_missing_codes_apply_to_the_numbers_of_a_frame(held):
    fit = lw.ols("y ~ x", held({"y": Y, "x": [-99, *X[1:]]}, missing=-99))
    close(fit.coef, slopes(Y[1:], X[1:]))


def test_a_frame_with_options_stays_its_kind_and_is_not_changed():
    frame = pd.DataFrame({"y": Y, "x": [-99, *X[1:]]}, index=np.arange(N) + 100)
    before = frame.copy()
    assert lw.ols("y ~ x", lw.read(frame, missing=-99)).residuals().index.equals(frame.index)
    assert frame.equals(before)
    with refused("not 'header'"):
        lw.read(frame, header=2)


@pytest.mark.parametrize("formula", ["y ~ C(lag(g))", "y ~ lag(g)", "y ~ I(lag(g) == 'b') + I(lag(g) == 'c')"])
def test_a_category_can_be_lagged(formula):
    data = pd.DataFrame({"y": Y, "g": RNG.choice(list("abc"), N), "t": range(N)})
    fit = lw.ols(formula, data.sample(frac=1, random_state=0), time="t")
    before = data.assign(b=data.g.shift() == "b", c=data.g.shift() == "c")[1:]
    close(fit.coef, np.linalg.lstsq(columns(before, "b", "c"), before.y)[0])
    assert len(lw.check(fit)) >= 7
    assert "lag(g)" in str(lw.explain(fit))


def test_kept_columns_are_copied_as_they_are_spelled(tmp_path, capsys):
    kept = ["00501,-1.50,31/01/2020,1234E567,1.5", "10001,2.00,01/02/2020,5,2", "02134,3,13/02/2020,7,-3"]
    lines = [f"{cells},{k},{k * k}" for k, cells in enumerate(kept)]
    (path := tmp_path / "a.csv").write_text("\n".join(["a,b,c,d,e,x,y", *lines]))
    words = ["predict", str(path), "y ~ b", *(word for name in "abcde" for word in ("--keep", name))]
    assert main(words) == 0
    assert [line.rpartition(",")[0] for line in capsys.readouterr().out.splitlines()[1:]] == kept
    assert main([*words, "--format", "json"]) == 0
    assert list(json.loads(capsys.readouterr().out)[0].values())[:5] == [
        "00501",
        "-1.50",
        "31/01/2020",
        "1234E567",
        1.5,
    ]


def test_folder_names_are_cells(tmp_path):
    for month, part in zip(("07", "08", "11"), np.split(np.arange(N), 3), strict=True):
        (folder := tmp_path / f"month={month}" / f"rate={int(month) / 4}").mkdir(parents=True)
        pl.DataFrame({"y": Y[part]}).write_parquet(folder / "0.parquet")
    assert lw.ols("y ~ C(month)", tmp_path).terms[1:] == ("C(month)[T.08]", "C(month)[T.11]")
    close(lw.ols("y ~ month", tmp_path).coef, slopes(Y, np.repeat([7, 8, 11], 16)))
    close(lw.ols("y ~ rate", tmp_path).coef, slopes(Y, np.repeat([7, 8, 11], 16) / 4))


@pytest.mark.parametrize(
    ("first", "late", "value"), [("5", "5,5", 5.5), ("5", "$1,200.50", 1200.5), ("5", "007", 7), ("", "2,25", 2.25)]
)
def test_a_late_cell_is_read_as_an_early_one(tmp_path, monkeypatch, first, late, value):
    monkeypatch.setattr("leastwise.io.files.delimited.BLOCK_BYTES", 400)
    (path := tmp_path / "a.csv").write_text("v;k\n" + f"{first};1\n" * 500 + f"{late};2\n")
    assert lw.read(path).collect()["v"].to_list() == [int(first) if first else None] * 500 + [value]
    close(lw.ols("v ~ 1", path, where="k == 2").coef, [value])


@pytest.mark.parametrize("name", VALUES)
def test_a_long_column_reads_as_a_short_one(tmp_path, name):
    cells = pd.DataFrame({"v": [*VALUES[name][0], "NA"], "k": 1})
    cells.to_csv(tmp_path / "short.csv", index=False)
    pd.concat([cells] * 50).to_csv(tmp_path / "long.csv", index=False)
    short, long = (lw.read(tmp_path / f"{size}.csv").collect() for size in ("short", "long"))
    assert long.equals(pl.concat([short] * 50))
    assert short["v"].dtype != pl.String


@pytest.mark.parametrize("formula", ["y ~ x + g", "g ~ x", "y ~ log(g)", "y ~ C(g)", "y ~ x | g"])
@pytest.mark.parametrize("cell", [None, "", " "])
def test_a_text_column_with_no_values_is_named(formula, cell):
    data = pl.DataFrame({"y": Y, "x": X, "g": pl.Series([cell] * N, dtype=pl.String)})
    with pytest.raises(lw.LeastwiseError, match=r"missing g|'g'"):
        lw.ols(formula, data)
    assert lw.describe(data).rows == N
