"""What a table says."""

import json
import pickle
import re
from itertools import product

import numpy as np
import polars as pl
import pyreadstat
import pytest
import statsmodels.formula.api as smf
from linearmodels import IV2SLS

import leastwise as lw
from leastwise.output.tables import FORMAT_OF_SUFFIX

WAGES = pl.read_csv(lw.example("wages"))
SHORT = lw.ols("wage ~ education", WAGES, vcov="iid")
LONG = lw.ols("wage ~ education + tenure^2 + gender", WAGES, vcov="HC1")


def labels(table):
    return [term["label"] for term in table.to_dict()["terms"]]


def statistics(table):
    return {row["label"]: row["values"] for row in table.to_dict()["statistics"]}


def first_cells(table):
    """The first estimate and what is below it, as printed."""
    return [line.split()[-1] for line in table.to_text().splitlines()[3:5]]


def test_the_whole_text():
    data = {"x": [1, 2, 3, 4, 5, 6], "y": [1, 5, 3, 6, 2, 7]}
    table = lw.table([lw.ols("y ~ 1", data, vcov="iid"), lw.ols("y ~ x", data, vcov="iid")], stars=True, title="Title")
    assert table.to_text().splitlines() == [
        "Title",
        "---------------------------------",
        "                 (1)        (2)",
        "---------------------------------",
        "x                          0.686",
        "                          (0.531)",
        "Intercept       4.000**    1.600",
        "               (0.966)    (2.070)",
        "---------------------------------",
        "Observations      6          6",
        "R²              0.000      0.294",
        "Adjusted R²     0.000      0.117",
        "---------------------------------",
        "Dependent variable: y. Ordinary least squares. Standard",
        "errors in parentheses: classical (iid). * p < 0.05,",
        "** p < 0.01, *** p < 0.001.",
    ]


def test_what_is_below_agrees_with_statsmodels():
    peer = smf.ols("wage ~ dependents", WAGES.to_pandas()).fit()
    fit = lw.ols("wage ~ dependents", WAGES, vcov="iid", level=0.9)
    for below, values in (("se", peer.bse), ("p", peer.pvalues)):
        assert first_cells(lw.table(fit, below=below)) == [f"{peer.params.iloc[1]:.3f}", f"({values.iloc[1]:.3f})"]
    assert first_cells(lw.table(fit, below="t"))[1] == f"({peer.tvalues.iloc[1]:.2f})"
    intervals = lw.table(fit, below="ci", digits=5)
    assert "[{:.5f}, {:.5f}]".format(*peer.conf_int(0.1).iloc[1]) in intervals.to_text()
    assert "90% confidence" in intervals.to_dict()["notes"]
    assert first_cells(lw.table(SHORT, below="p"))[1] == "(<0.001)"


@pytest.mark.parametrize("power", range(-16, 17, 2))
@pytest.mark.parametrize("digits", [None, 2])
def test_no_unit_prints_an_estimate_as_zero(power, digits):
    fit = lw.ols("wage ~ x", WAGES.with_columns(x=pl.col("education") * 10.0**power))
    estimate, error = (float(re.sub("[(),]", "", cell)) for cell in first_cells(lw.table(fit, digits=digits)))
    assert estimate == pytest.approx(fit.coef["x"], rel=0.01 if digits is None else 0.9, abs=0)
    assert error == pytest.approx(fit.se["x"], rel=0.05 if digits is None else 0.9, abs=0)


def test_stars_follow_the_fits_own_p_values():
    fit = lw.ols("wage ~ education", WAGES, cluster="region")
    assert fit.t["education"] > 4
    assert 0.001 < fit.p["education"] < 0.05
    assert first_cells(lw.table(fit, stars=(0.001, 0.05)))[0].count("*") == 1
    assert "*" not in lw.table(fit).to_text()


def test_spellings_share_a_row_and_other_references_do_not():
    first = lw.ols("wage ~ tenure^2 + education:tenure + gender", WAGES)
    second = lw.ols("wage ~ I(tenure**2) + tenure:education + C(gender, ref='male')", WAGES)
    table = lw.table([first, second])
    assert labels(table)[:2] == ["tenure²", "education × tenure"]
    assert labels(table)[2:] == ["gender: male (vs female)", "gender: female (vs male)", "Intercept"]
    assert None not in table.to_dict()["terms"][1]["values"]


def test_labels_reach_into_terms():
    fit = lw.ols("log(wage) ~ log(experience) + tenure^2 + gender*tenure", WAGES)
    given = {"wage": "Pay", "experience": "Years", "tenure": "Job", "gender[T.male]": "Man", "Intercept": "Constant"}
    table = lw.table(fit, labels=given)
    assert labels(table) == ["log(Years)", "Job²", "Man", "Job", "Man × Job", "Constant"]
    assert table.to_dict()["names"] == ["log(Pay)"]


def test_labels_come_from_the_file(tmp_path):
    frame = WAGES.select("wage", "tenure").to_pandas()
    pyreadstat.write_dta(frame, tmp_path / "w.dta", column_labels=["Hourly pay", "Years in job"])
    assert labels(lw.table(lw.ols("wage ~ tenure", tmp_path / "w.dta")))[0] == "Years in job"


@pytest.mark.parametrize("label", ["=1 if female", " = 1 if female", "1 if female", "1=female, 0=male"])
def test_a_label_that_defines_a_column_is_not_its_name(label, tmp_path):
    path = tmp_path / "w.dta"
    pyreadstat.write_dta(WAGES.select("wage", "tenure").to_pandas(), path, column_labels=["Pay", label])
    assert labels(lw.table(lw.ols("wage ~ tenure", path)))[0] == "tenure"
    assert labels(lw.table(lw.describe(path))) == ["Pay", "tenure"]


def test_chosen_terms_and_the_note_on_the_rest():
    table = lw.table({"A": SHORT, "B": LONG}, terms=["gender", "education"])
    assert labels(table) == ["gender: male", "education"]
    notes = table.to_dict()["notes"]
    assert "Included but not shown: tenure² in B." in notes
    assert "classical (iid) in A; heteroskedasticity-robust (HC1) in B." in notes
    assert labels(lw.table(LONG, drop=["gender", "Intercept"])) == ["education", "tenure²"]


def test_rows_for_effects_estimators_and_outcomes():
    within = lw.ols("log(wage) ~ education | region + occupation^gender", WAGES)
    table = lw.table([SHORT, within, lw.lad("wage ~ education", WAGES, quantile=0.25)])
    rows = statistics(table)
    assert rows["region fixed effects"] == rows["occupation × gender fixed effects"] == ["No", "Yes", "No"]
    assert rows["Estimator"] == ["OLS", "OLS", "Quantile 0.25"]
    assert rows["Within R²"] == [None, within.r2_within, None]
    assert table.to_text().splitlines()[2].split() == ["wage", "log(wage)", "wage"]


def test_notes_warn_of_weak_instruments_and_dropped_terms():
    data = WAGES.with_columns(noise=np.random.default_rng(0).normal(size=len(WAGES)), twice=2 * pl.col("tenure"))
    fit = lw.ols("wage ~ tenure + twice | education ~ noise", data)
    notes = lw.table(fit).to_dict()["notes"]
    assert f"Anderson-Rubin interval of {fit.anderson_rubin}" in notes
    assert "Dropped as collinear or constant: twice." in notes


def test_a_narrow_terminal_loses_nothing(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    table = lw.table([SHORT, LONG] * 3, labels={"education": "Years of completed schooling, as reported in 1976"})
    assert max(map(len, str(table).splitlines())) <= 40
    assert sorted(re.findall(r"\d\.\d+", str(table))) == sorted(re.findall(r"\d\.\d+", table.to_text()))


def test_a_pickled_fit_makes_the_same_table():
    assert json.dumps(lw.table(pickle.loads(pickle.dumps(LONG))).to_dict()) == json.dumps(lw.table(LONG).to_dict())


@pytest.mark.parametrize(
    ("fits", "options", "message"),
    [
        ([], {}, "from 1 to"),
        (WAGES, {}, "takes a fit"),
        ("wage ~ education", {}, "takes a fit"),
        ([SHORT, LONG], {"names": ["one"]}, "one name for each"),
        ([SHORT, LONG], {"names": ["a", "a"]}, "same name"),
        (SHORT, {"terms": "educaton"}, "Did you mean 'education'"),
        (SHORT, {"terms": [1]}, "takes text"),
        (SHORT, {"labels": {"educaton": "School"}}, "Did you mean 'education'"),
        (SHORT, {"labels": ["School"]}, "labels maps"),
        (SHORT, {"digits": -1}, "whole number"),
        (SHORT, {"stars": [5]}, "levels"),
        (SHORT, {"below": "sd"}, "below must"),
        (SHORT, {"statistics": ["aicc"]}, "Did you mean 'aic'"),
    ],
)
def test_bad_choices(fits, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.table(fits, **options)


def test_a_sum_in_a_product_keeps_its_brackets():
    table = lw.table(lw.ols("wage ~ I(tenure + experience) * education", WAGES))
    assert labels(table)[:3] == ["tenure + experience", "education", "(tenure + experience) × education"]


def test_a_label_does_not_reach_a_column_that_differs_by_a_space():
    fit = lw.ols("wage ~ `a b` + ab", WAGES.rename({"tenure": "a b", "education": "ab"}))
    assert labels(lw.table(fit, labels={"ab": "School"}))[:2] == ["a b", "School"]
    assert labels(lw.table(fit, labels={"a b": "Job"}))[:2] == ["Job", "ab"]


def test_the_rows_and_notes_of_an_instrumented_fit():
    table = lw.table(lw.ols("wage ~ tenure | education ~ dependents + experience", WAGES, vcov="iid"))
    frame = WAGES.to_pandas()
    peer = IV2SLS.from_formula("wage ~ 1 + tenure + [education ~ dependents + experience]", frame).fit()
    assert labels(table) == ["education", "tenure", "Intercept"]
    assert statistics(table)["Over-identification p"] == pytest.approx([peer.sargan.pval])
    assert "Instruments: dependents and experience for education." in table.to_dict()["notes"]
    assert "Over-identification test: Sargan." in table.to_dict()["notes"]
    assert "Over-identification" not in lw.table(lw.ols("wage ~ 1 | education ~ dependents", WAGES)).to_text()


def test_clusters_excluded_rows_and_rows_of_ones_own():
    fit = lw.ols("wage ~ tenure", WAGES, cluster="occupation", vcov="CR1")
    rows = {"Trimmed": [False, True], "Mean": [1.25, None], "Sample": ["All", "=Some"]}
    table = lw.table([fit, fit.refit(exclude=[1, 2])], rows=rows)
    assert statistics(table)["Clusters"] == [WAGES["occupation"].n_unique()] * 2
    assert [statistics(table)[name] for name in rows] == [["No", "Yes"], [1.25, None], ["All", "=Some"]]
    assert "'=Some" in table.to_csv()
    assert "Left out by choice: 2 rows in (2)." in table.to_dict()["notes"]
    assert "clustered by occupation, CR1." in table.to_dict()["notes"]
    assert " clusters)" in lw.table(fit, statistics=["nobs"]).to_dict()["notes"]
    with pytest.raises(lw.LeastwiseError, match="one value for each"):
        lw.table(fit, rows=rows)


def test_summary_statistics(tmp_path):
    WAGES.write_csv(source := tmp_path / "wages.csv")
    overall = lw.table(lw.describe(source, ["wage", "gender", "tenure"]), labels={"wage": "Pay"})
    grouped = lw.table(lw.describe(source, ["wage"], by="gender"))
    wage, women = WAGES["wage"], WAGES.filter(gender="female")["wage"]
    assert labels(overall) == ["Pay", "tenure"]
    found = [own["value"] for own in overall.to_dict()["terms"][0]["values"]]
    assert found == pytest.approx([len(wage), wage.mean(), wage.std(), wage.min(), wage.max()])
    assert grouped.to_dict()["names"] == ["female", "male"]
    expected = {"mean": women.mean(), "sd": women.std(), "count": len(women)}
    assert grouped.to_dict()["terms"][0]["values"][0] == pytest.approx(expected)
    for table, suffix in product((overall, grouped), FORMAT_OF_SUFFIX):
        assert table.save(tmp_path / f"table{suffix}").stat().st_size
    with pytest.raises(lw.LeastwiseError, match="is an input"):
        overall.save(source)
    with pytest.raises(lw.LeastwiseError, match="takes only"):
        lw.table(lw.describe(source), stars=True)
