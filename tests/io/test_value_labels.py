"""Labelled codes, saved categories, and the dates of Stata, SPSS and SAS."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from oracles import close, same_fit

import leastwise as lw

RNG = np.random.default_rng(0)
CODES = pd.DataFrame(
    {"union": RNG.integers(2, size=60), "health": RNG.choice([1, 2, 5], 60), "age": RNG.integers(20, 60, 60)}
).assign(x=RNG.normal(size=60), y=RNG.normal(size=60))
LABELS = {"union": {0: "Nonunion", 1: "Union"}, "health": {1: "Poor", 2: "Fair", 5: "Good", 9: "Refused"}}


@pytest.fixture(params=["dta", "sav", "streamed.dta"])
def labelled(request, tmp_path, monkeypatch):
    if "streamed" in request.param:
        monkeypatch.setattr("leastwise.io.streams.WHOLE_BYTES", 0)
        monkeypatch.setattr("leastwise.io.files.dataset.BATCH_ROWS", 8)

    def save(frame=CODES, labels=LABELS):
        path = str(tmp_path / f"a.{request.param}")
        getattr(pyreadstat, f"write_{path[-3:]}")(frame, path, variable_value_labels=labels)
        return path

    return save


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("union ~ x", {}),
        ("y ~ I(health) + I(health^2)", {}),
        ("y ~ I(union == 1) + I(union * x)", {}),
        ("y ~ x", {"where": "union == 1 & health > 1"}),
        ("y ~ x", {"weights": "health"}),
        ("y ~ x | I(union) ~ age", {}),
    ],
)
def test_a_labelled_column_is_its_codes_where_a_number_is_needed(labelled, formula, options):
    fit = lw.ols(formula, labelled(), **options)
    same_fit(fit, lw.ols(formula, CODES, **options))
    assert str(fit) and str(lw.check(fit)) and str(lw.explain(fit))


def test_its_labels_still_work(labelled):
    fit = lw.ols("union ~ C(health, ref=5)", labelled(), where="health >= 'Fair' | union == 'Union'")
    assert fit.terms[1:] == ("C(health)[T.Poor]", "C(health)[T.Fair]")
    same_fit(fit, lw.ols("union ~ C(health, ref=5)", CODES, where="health >= 2 | union == 1"))
    assert "union is used by its codes: 0 = Nonunion and 1 = Union." in fit.notes
    close(fit.predict({"health": [2, 5]})["fit"], fit.predict({"health": ["Fair", "Good"]})["fit"])


REFUSING = CODES.assign(age=CODES.age.mask(CODES.index % 10 == 0, -9))


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ age", {}), ("age ~ x", {}), ("y ~ C(age > 40)", {}), ("y ~ x", {"where": "age < 40"})],
)
def test_a_labelled_code_among_amounts_is_never_fitted_unasked(labelled, formula, options):
    path = labelled(REFUSING, {"age": {-9: "Refused"}})
    with pytest.raises(lw.LeastwiseError, match=r"-9 = Refused.*missing.*literal"):
        lw.ols(formula, path, **options)
    same_fit(
        lw.ols(formula, lw.read(path, missing=-9), **options), lw.ols(formula, REFUSING.query("age > 0"), **options)
    )
    same_fit(lw.ols(formula, lw.read(path, literal=-9), **options), lw.ols(formula, REFUSING, **options))


@pytest.mark.parametrize("where", ["age >= 0", "age != -9", "age != 'Refused'"])
def test_where_can_leave_the_code_out(labelled, where):
    path = labelled(REFUSING, {"age": {-9: "Refused", 59: "59 or older"}})
    same_fit(lw.ols("y ~ age", path, where=where), lw.ols("y ~ age", REFUSING.query("age > 0")))


def test_a_refusal_on_a_labelled_scale_is_a_level_but_no_number(labelled):
    path = labelled(CODES.assign(health=CODES.health.mask(CODES.index < 5, 9)))
    assert "health[T.Refused]" in lw.ols("y ~ health", path).terms
    with pytest.raises(lw.LeastwiseError, match="9 = Refused"):
        lw.ols("health ~ x", path)


CATEGORIES = {
    "integers": pd.Categorical(RNG.choice([10, 9, 30], 60)),
    "in turn": pd.Categorical([3, 1, 2] * 20, [3, 1, 2]),
    "floats": pd.Categorical(RNG.choice([0.5, 1.0, None], 60)),
    "decimal text": pd.Categorical(RNG.choice(["0.5", "1.5", "2.5"], 60)),
    "truth": pd.Categorical(RNG.random(60) < 0.5),
    "dates": pd.Categorical(pd.to_datetime(RNG.choice(["2020-01-01", "2019-05-01"], 60))),
    "intervals": pd.cut(RNG.uniform(0, 30, 60), [0, 5, 10, 30]),
    "empty text": pd.Categorical(RNG.choice(["b", "a", ""], 60), ["", "b", "a"]),
}


def write_stream(frame, path):
    table = pa.Table.from_pandas(frame)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


@pytest.mark.parametrize("write", [pd.DataFrame.to_parquet, pd.DataFrame.to_feather, write_stream])
@pytest.mark.parametrize("name", CATEGORIES)
def test_saved_categories_stay_categories(tmp_path, name, write):
    frame = CODES.assign(g=CATEGORIES[name])
    if name == "intervals" and write is not pd.DataFrame.to_feather:
        # pandas cannot write the one, or read the other.
        frame = frame.assign(g=frame.g.cat.rename_categories(str))
    write(frame, tmp_path / "data")
    expected = lw.ols("y ~ g", frame)
    for data in (tmp_path / "data", pa.Table.from_pandas(frame)):
        fit = lw.ols("y ~ g", data)
        assert fit.terms == expected.terms
        same_fit(fit, expected)


DAY, MOMENT, SPAN = date(2020, 1, 1), datetime(2020, 1, 1, 6), timedelta(hours=40)


@pytest.mark.parametrize(
    ("suffix", "display", "value"),
    [
        *(("xpt", one, DAY) for one in ("MONYY7.", "YYQ6.", "DDMMYYS10.", "WORDDATE18.", "E8601DA10.", "YEAR4.")),
        *(("xpt", one, MOMENT) for one in ("DATETIME20.", "E8601DT19.", "DTDATE9.")),
        *(("xpt", one, SPAN) for one in ("TIME8.", "HHMM5.")),
        *(("sav", one, DAY) for one in ("MOYR8", "QYR8", "WKYR10", "JDATE7", "ADATE10", "SDATE10")),
        *(("sav", one, MOMENT) for one in ("DATETIME20", "YMDHMS19")),
        *(("sav", one, SPAN) for one in ("TIME8", "DTIME11")),
    ],
)
def test_every_display_format_of_a_time(tmp_path, suffix, display, value):
    origin = datetime(1960, 1, 1) if suffix == "xpt" else datetime(1582, 10, 14)
    since = value if value is SPAN else datetime.fromisoformat(str(value)) - origin
    stored = since.days if (suffix, value) == ("xpt", DAY) else since.total_seconds()
    write = pyreadstat.write_xport if suffix == "xpt" else pyreadstat.write_sav
    write(
        pd.DataFrame({"t": [float(stored), np.nan], "k": 1}),
        path := str(tmp_path / f"a.{suffix}"),
        variable_format={"t": display},
    )
    assert lw.read(path).collect()["t"].to_list() == [value, None]


@pytest.mark.parametrize("encoding", ["latin-1", "latin_1", "ISO8859-15", "cp1252", "windows-1252"])
def test_an_encoding_has_its_python_name_in_every_format(tmp_path, encoding):
    pd.DataFrame({"name": ["Zoë"]}).to_stata(tmp_path / "a.dta", version=114, write_index=False)
    assert lw.read(tmp_path / "a.dta", encoding=encoding).collect().item() == "Zoë"


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_of_two_data_sets(tmp_path, version):
    frames, path = {"FIRST": CODES[["x", "y"]][:7], "SECOND": CODES[["age", "x", "y"]]}, tmp_path / "a.xpt"
    parts = []
    for name, frame in frames.items():
        pyreadstat.write_xport(frame, str(path), file_format_version=version, table_name=name)
        parts.append(path.read_bytes()[240 * len(parts) :])
    path.write_bytes(b"".join(parts))
    with pytest.raises(lw.LeastwiseError, match=r"'FIRST', 'SECOND'.*sheet"):
        lw.read(path)
    for name, frame in frames.items():
        close(lw.read(path, sheet=name).collect().to_numpy(), frame.to_numpy(), 1e-14)
