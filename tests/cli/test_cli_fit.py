"""`fit` gives the library's numbers, in every format, and refuses bad input in words."""

import csv
import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf

import leastwise as lw
from leastwise.model.spelling import as_command

WAGES = pl.read_csv(lw.example("wages"))
FIT = 'fit example:wages "wage ~ education + tenure"'


def estimates(record):
    return {row["term"]: row["estimate"] for row in record["coefficients"]}


def test_json_and_csv_agree_with_statsmodels(run):
    peer = smf.ols("wage ~ education + tenure", WAGES.to_pandas()).fit()
    record = run(f"{FIT} --vcov iid --anova --covariance --wald 'education = tenure' --format json").json
    assert estimates(record) == pytest.approx(dict(peer.params), rel=1e-11)
    assert record["wald"]["statistic"] == pytest.approx(peer.f_test("education = tenure").fvalue, rel=1e-10)
    assert [row["sum_of_squares"] for row in record["anova"]] == pytest.approx([peer.ess, peer.ssr, peer.centered_tss])
    assert record["covariance"][1]["tenure"] == pytest.approx(peer.cov_params().loc["education", "tenure"])
    table = pl.read_csv(io.StringIO(run(f"{FIT} --vcov iid --format csv").out))
    assert table["std_error"].to_list() == pytest.approx(list(peer.bse), rel=1e-11)


def test_text_is_the_printed_fit(run):
    printed = str(lw.ols("wage ~ education + tenure", WAGES))
    assert run(FIT) == (0, printed.replace('vcov="iid"', "--vcov iid") + "\n", "")


def untidy_file():
    Path("untidy.csv").write_text("y;x\n1,5;1\n2,5;-99\n2,9;3\n4,4;4\n5,1;6\n15,9;\n")
    return lw.read("untidy.csv", format="csv", decimal=",", separator=";", missing=[-99, "NA"], header=1, footer=1)


CALLS = {
    "clusters": lambda path: lw.ols("wage ~ tenure", path, cluster=["region", "occupation"], level=0.9),
    "rows": lambda path: lw.ols("wage ~ tenure", path, exclude=[0, 7], weights="experience", freq="dependents"),
    "bootstrap": lambda path: lw.ols("wage ~ tenure", path, vcov="bootstrap", draws=199, seed=3),
    "time": lambda _: lw.ols("inflation ~ tbill", lw.example("macro"), time="quarter", lags=2, vcov="NW"),
    "gls": lambda path: lw.gls("wage ~ tenure", path, errors="hetero"),
    "ridge": lambda path: lw.ridge("wage ~ tenure + education", path, penalty=0),
    "median": lambda path: lw.lad("wage ~ tenure", path),
    "quantile": lambda path: lw.lad("wage ~ tenure", path, quantile=0.8),
    "eiv": lambda path: lw.eiv("wage ~ tenure + log(experience)", path, reliability={"log(experience)": 0.8}),
    "reading": lambda _: lw.ols("y ~ x", untidy_file()),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_printed_command_repeats_its_fit(run, name):
    fit = CALLS[name](lw.example("wages"))
    assert run(as_command(fit.specification).removeprefix("leastwise") + " --format json").json == fit.to_dict()


@pytest.mark.parametrize(
    ("estimator", "option"),
    [
        ("gls", "--errors hetero"),
        ("ridge", "--penalty 5"),
        ("lad", "--quantile .3"),
        ("eiv", "--reliability tenure=.9"),
    ],
)
def test_three_spellings_of_an_estimator(run, estimator, option):
    implied = run(f"{FIT} {option}")
    assert implied.status == 0
    assert implied != run(FIT)
    assert implied == run(f"{FIT} {option} --estimator {estimator}") == run(f"{estimator}{FIT[3:]} {option}")


@pytest.mark.parametrize("whole", [True, False])
def test_error_covariance_from_a_file(run, whole):
    small = WAGES.head(30)
    small.write_csv("small.csv")
    variances = 1.0 + np.arange(30) % 4
    np.savetxt("errors.csv", np.diag(variances) if whole else variances, delimiter=",")
    peer = smf.wls("wage ~ tenure", small.to_pandas(), weights=1 / variances).fit()
    record = run("gls small.csv 'wage ~ tenure' --errors errors.csv --format json").json
    assert estimates(record) == pytest.approx(dict(peer.params), rel=1e-10)
    assert "is an input" in run("gls small.csv 'wage ~ tenure' --errors errors.csv -o errors.csv").err


def test_globs_and_folders(run):
    Path("parts").mkdir()
    for number, part in enumerate(WAGES.iter_slices(200)):
        part.write_parquet(f"parts/{number}.parquet")
    expected = estimates(run(f"{FIT} --format json").json)
    for data in ("parts", "parts/*.parquet"):
        assert estimates(run(f"fit {data} 'wage ~ education + tenure' --format json").json) == pytest.approx(expected)


def test_effects_first_stages_and_path(run):
    effects = run("fit example:wages 'wage ~ tenure | region' --effects --format json").json["effects"]
    dummies = smf.ols("wage ~ 0 + region + tenure", WAGES.to_pandas()).fit().params
    assert [row["estimate"] for row in effects] == pytest.approx(list(dummies[:4]))
    stages = run("fit example:wages 'wage ~ tenure | education ~ dependents' --first-stages --format json").json
    peer = smf.ols("education ~ tenure + dependents", WAGES.to_pandas()).fit()
    assert estimates(stages["first_stages"]["education"]) == pytest.approx(dict(peer.params))
    assert run("ridge example:wages 'wage ~ tenure' --path -o path.parquet") == (0, "", "")
    assert pl.read_parquet("path.parquet")["tenure"].is_sorted(descending=True)


def test_groups_and_their_notes(run):
    Path("g.csv").write_text("g,x,y\na,1,1\na,2,3\na,3,5\na,4,8\n=1+1,1,1\n=1+1,1,2\n=1+1,1,4\n")
    rows = run("fit g.csv 'y ~ x' --by g --format json").json
    slopes = {row["g"]: row["estimate"] for row in rows if row["term"] == "x"}
    assert slopes == {"a": pytest.approx(2.3), "=1+1": None}
    assert "\n=1+1: " in run("fit g.csv 'y ~ x' --by g").out
    cells = list(csv.reader(io.StringIO(run("fit g.csv 'y ~ x' --by g --format csv").out)))
    assert {row[0] for row in cells} == {"g", "a", "'=1+1"}


def test_names_cannot_drive_a_terminal_or_a_spreadsheet(run):
    WAGES.select("wage", **{"=1+1": "tenure", "\x1b[31mred": "education", "'=1+1": "experience"}).write_csv("odd.csv")
    assert "\x1b" not in run("fit odd.csv 'wage ~ .' --covariance").out + run("fit odd.csv 'wage ~ `\x1b[31mr`'").err
    cells = list(csv.reader(io.StringIO(run("fit odd.csv 'wage ~ .' --covariance --format csv").out)))
    assert cells[0][2] == cells[2][0] == "'=1+1"
    assert float(cells[1][3]) < 0


def test_a_fit_with_no_standard_errors_is_strict_json(run):
    Path("two.csv").write_text("x,y\n1,1\n2,4\n")
    record = run("fit two.csv 'y ~ x' --anova --covariance --format json").json
    assert [row["std_error"] for row in record["coefficients"]] == [None, None]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit example:wages 'wage ~ educaton'", "Did you mean 'education'"),
        ("fit example:wage 'y ~ x'", "Did you mean 'wages'"),
        ("fit absent.csv 'y ~ x'", "absent.csv"),
        ("fit 'wage ~ tenure' example:wages", "data comes first"),
        ("fit example:wages wage /home/me tenure", "in quotes"),
        ("fit example:wages", "Missing argument"),
        ("fit example:wages ''", "formula"),
        ("fitt", "No such command"),
        (f"{FIT} --vcov HC9", "Choose from"),
        (f"{FIT} --level 95", "between 0 and 1"),
        (f"{FIT} --level nan", "between 0 and 1"),
        (f"{FIT} --exclude a", "not a valid integer"),
        (f"{FIT} --reliability tenure", "TERM=SHARE"),
        (f"{FIT} --penalty 1 --quantile .5", "cannot go with --quantile"),
        (f"{FIT} --estimator ols --errors ar1", "belongs to gls"),
        (f"{FIT} --estimator gls", "needs --errors"),
        (f"{FIT} --errors ar2", "no file 'ar2'"),
        (f"{FIT} --path", "Only ridge"),
        (f"{FIT} --first-stages", "instruments"),
        (f"{FIT} --effects", "no absorbed effects"),
        (f"{FIT} --by region --anova", "cannot go with --anova"),
        (f"{FIT} --by region --quantile .5", "least squares"),
        (f"{FIT} --anova --covariance --format csv", "One table"),
        (f"{FIT} -o table.xlsx", "Cannot tell the format"),
        (f"{FIT} -o table.csv --format json", "not a name for"),
        (f"{FIT} -o nowhere/table.csv", "folder does not exist"),
    ],
)
def test_bad_input(run, line, message):
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert err.startswith("Error: ")
    assert message in err
    assert not list(Path().iterdir())
