"""The commands other than `fit`, and the examples in the help and the manual."""

import io
import re
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
import statsmodels.formula.api as smf

import leastwise as lw
from leastwise.cli.commands import EXAMPLES, leastwise
from leastwise.cli.predict import _beside

WAGES = pl.read_csv(lw.example("wages"))
MODEL = "example:wages 'wage ~ education + tenure'"
MANUAL = (Path(__file__).parents[2] / "docs/command-line.md").read_text("utf-8")
HELP_EXAMPLES = [*EXAMPLES, *(example for command in leastwise.commands.values() for example in command.examples)]


@pytest.mark.parametrize("example", [*HELP_EXAMPLES, *re.findall(r"^leastwise (.*example:.*)", MANUAL, re.MULTILINE)])
def test_examples_work(run, example):
    status, out, err = run(example)
    assert status == 0, err
    assert out or any(path.stat().st_size for path in Path().iterdir())


@pytest.mark.parametrize("name", leastwise.commands)
def test_help_has_examples_and_fits_a_narrow_terminal(run, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "56")
    lines = run(f"{name} --help").out.splitlines()
    assert "Examples:" in lines
    assert max(len(line) for line in lines if not line.startswith("  leastwise")) <= 56
    assert f"`{name}`" in MANUAL


@pytest.mark.parametrize(
    ("line", "key"),
    [
        (f"report {MODEL}", "explain"),
        (f"check {MODEL}", "linearity"),
        (f"explain {MODEL} --label wage=pay --unit tenure=years --smallest tenure=0.1", "effects"),
        (f"slopes {MODEL}", "std_error"),
        ("describe example:macro", "correlation"),
        (f"compare {MODEL}", "statistics"),
        (f"predict {MODEL}", "fit"),
        (f"plot {MODEL} -o p.svg", "output"),
        (f"sensitivity {MODEL} --term tenure --benchmark education", "term"),
        ("bias example:wages 'wage ~ tenure' 'wage ~ tenure + education' --term tenure", "bias"),
        ("dag 'Z -> X -> Y; Z -> Y' --exposure X --outcome Y --instrument Z", "leaks"),
    ],
)
def test_json_everywhere(run, line, key):
    assert repr(key) in repr(run(f"{line} --format json").json)


@pytest.mark.parametrize(
    "line",
    ["fit", "check --format json", "explain --format text", "slopes", "compare", "predict", "plot", "report"],
)
def test_output_never_replaces_the_data(run, line):
    output = {"plot": "link.png", "report": "link.html"}.get(line, "link.csv" if " " not in line else "link.out")
    WAGES.write_csv("data.csv")
    Path(output).symlink_to("data.csv")
    status, out, err = run(f"{line} data.csv 'wage ~ tenure' --output {output}")
    assert (status, out) == (2, "")
    assert "is an input" in err
    assert pl.read_csv("data.csv").equals(WAGES)


def test_strict_fails_only_on_a_problem(run):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 500))
    pl.DataFrame({"x": x, "sound": x + noise, "bent": x + x**2 + noise}).write_csv("d.csv")
    assert run("check d.csv 'sound ~ x' --strict").status == run("check d.csv 'bent ~ x'").status == 0
    for command in ("check", "report"):
        status, out, _ = run(f"{command} d.csv 'bent ~ x' --strict")
        assert status == 1
        assert "problem" in out


def test_remedies_are_commands_that_run(run):
    out = run("check example:wages 'wage ~ education + experience' --vcov iid").out
    commands = re.findall(r"^ +leastwise (.*)", out, re.MULTILINE)
    assert commands
    assert [run(command).status for command in commands] == [0] * len(commands)


def test_a_graph_from_text_or_a_file(run):
    graph = "experience -> {tenure wage}; tenure -> wage"
    Path("graph.txt").write_text(graph, encoding="utf-8-sig")
    check = "check example:wages 'wage ~ tenure' --exposure tenure --strict"
    assert run(f"{check} --dag graph.txt") == run(f"{check} --dag '{graph}'")
    assert run(f"{check} --dag graph.txt").status == 1
    assert "neither a file nor a graph" in run(f"{check} --dag absent.txt").err
    assert "is an input" in run(f"{check} --dag graph.txt -o graph.txt").err


def test_dag_names_controls_and_roles(run):
    graph = "Z -> X; Z -> Y; X -> D; D -> Y; A -> Y; B -> X; X -> C"
    found = run(f"dag '{graph}' --exposure X --outcome Y --control D --format json").json
    assert (found["adjustment_sets"], found["instruments"]) == ([["Z"]], ["B"])
    assert found["roles"]["C"] == "post-treatment"
    assert found["judgement"]["recommended"] == ["Z"]
    assert "Remove: D (mediator)" in run(f"dag '{graph}' --exposure X --outcome Y --control D").out
    assert "both ends" in run(f"dag '{graph}' --exposure X").err


def test_report_prints_all_three_and_writes_the_page(run):
    out = run(f"report {MODEL} -o r.html --title 'Pay <b>'").out
    fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
    assert str(fit).split("Standard errors:")[0] in out
    assert all(effect.sentence in " ".join(out.split()) for effect in lw.explain(fit).values())
    assert "linearity" in out.lower()
    assert "Pay &lt;b&gt;" in Path("r.html").read_text("utf-8")


def test_compare_tests_nested_models(run):
    peer = [smf.ols(formula, WAGES.to_pandas()).fit() for formula in ("wage ~ tenure", "wage ~ tenure + region")]
    line = "compare example:wages 'wage ~ tenure' 'wage ~ tenure + region' --vcov iid"
    (test,) = run(f"{line} --format json").json["nested"]["tests"]
    assert (test["statistic"], test["p"]) == pytest.approx(peer[1].compare_f_test(peer[0])[:2])
    assert "Change in R²" in run(f"{line} -o t.xlsx").out
    assert openpyxl.load_workbook("t.xlsx").active["B2"].value == pytest.approx(peer[0].params["tenure"])
    assert run(f"{line} --format latex").out.endswith("\\end{table}\n")
    assert "--output" in run(f"{line} --format word").err
    assert run("compare example:wages 'wage ~ tenure' 'wage ~ education' -o t.tex").out == "Wrote t.tex\n"
    assert re.search(r"Regions +No +Yes", run(f"{line} --row Regions=No,Yes").out)
    assert "not nested" in run("compare example:wages 'wage ~ tenure' 'wage ~ education'").out


def test_each_formula_may_have_its_own_options(run):
    line = "compare example:wages 'wage ~ tenure' 'wage ~ tenure --vcov HC3' --vcov iid --format json"
    errors = [own["std_error"] for own in run(line).json["terms"][0]["values"]]
    peer = smf.ols("wage ~ tenure", WAGES.to_pandas()).fit()
    assert errors == pytest.approx([peer.bse["tenure"], peer.HC3_se["tenure"]])
    assert "No such option" in run("compare example:wages 'wage ~ tenure --vcovv iid'").err
    WAGES.rename({"tenure": "a --b"}).write_csv("odd.csv")
    assert "a --b" in run("compare odd.csv 'wage ~ `a --b`'").out


def test_predictions_for_new_rows(run):
    Path("new.csv").write_text("id,education,tenure\n=a,12,1\nb,,2\nc,16,3\n")
    line = f"predict {MODEL} --vcov iid --new new.csv --interval prediction --level 0.9 --keep id"
    table = pl.read_csv(io.StringIO(run(line).out))
    new = pl.read_csv("new.csv").drop_nulls().to_pandas()
    peer = smf.ols("wage ~ education + tenure", WAGES.to_pandas()).fit().get_prediction(new).summary_frame(0.1)
    assert table["id"].to_list() == ["'=a", "b", "c"]
    assert table.drop_nulls().drop("id").to_numpy() == pytest.approx(
        peer[["mean", "obs_ci_lower", "obs_ci_upper"]].to_numpy()
    )
    assert run(f"{line} --format json").json[1] == {"id": "b", "fit": None, "low": None, "high": None}
    assert run(f"{line} -o out.parquet").status == 0
    assert pl.read_parquet("out.parquet").drop("id").equals(table.drop("id"))
    assert "is an input" in run(f"{line} -o new.csv").err


def test_residuals_line_up_with_the_rows(run):
    rows = pl.DataFrame(run(f"predict {MODEL} --residuals --exclude 1,2 --keep wage --format json").json)
    assert rows["residual"].is_null().arg_true().to_list() == [1, 2]
    assert (rows["fitted"] + rows["residual"] - rows["wage"]).abs().max() < 1e-12
    assert "Leave out --interval" in run(f"predict {MODEL} --residuals --interval confidence").err


@pytest.mark.parametrize("model", ["'y ~ x | g' --weights w", "'y ~ lag(x)' --time t --errors ar1"])
def test_residuals_of_a_streamed_file(run, monkeypatch, model):
    x, noise, w = np.random.default_rng(0).uniform(1, 2, (3, 300))
    rows = pl.DataFrame({"x": x, "y": x + noise, "w": w, "g": np.arange(300) % 7, "t": np.arange(300) * 7 % 300})
    rows.with_columns(x=pl.when(~pl.int_range(300).is_between(60, 140)).then("x")).write_parquet("rows.parquet")
    if "lag" in model:
        fit = lw.gls("y ~ lag(x)", "rows.parquet", time="t", errors="ar1")
    else:
        fit = lw.ols("y ~ x | g", "rows.parquet", weights="w")
    expected = np.column_stack([fit.fitted(), fit.residuals()])
    monkeypatch.setattr("leastwise.io.streams.WHOLE_BYTES", 0)
    monkeypatch.setattr("leastwise.io.files.dataset.BATCH_ROWS", 32)
    monkeypatch.setattr("leastwise.model.fit.aligned", None)
    found = pl.read_csv(io.StringIO(run(f"predict rows.parquet {model} --residuals").out))
    np.testing.assert_allclose(found.to_numpy(), expected, atol=1e-7)


def test_new_rows_are_a_file_and_not_values(run):
    assert "--new takes a file" in run(f"predict {MODEL} --new tenure=3").err


@pytest.mark.parametrize(("left", "right"), [(3, 7), (7, 3), (20, 1), (1, 20)])
def test_kept_columns_stay_beside_their_rows(left, right):
    numbers = pl.DataFrame({"a": range(20)})
    joined = pl.concat(_beside(numbers.iter_slices(left), numbers.rename({"a": "b"}).iter_slices(right)))
    assert joined["a"].to_list() == joined["b"].to_list() == list(range(20))


def test_a_warning_is_one_line_on_standard_error(run):
    Path("new.csv").write_text("region\nwest\nmoon\n")
    status, out, err = run("predict example:wages 'wage ~ region' --new new.csv")
    assert (status, out.splitlines()[2]) == (0, "NA")
    assert re.fullmatch(r"Warning: [^\n]*'moon'[^\n]*\n", err)


def test_describe_and_slopes_as_csv(run):
    groups = pl.read_csv(io.StringIO(run("describe example:wages wage --by gender --format csv").out))
    means = WAGES.group_by("gender").agg(pl.col("wage").mean()).sort("gender")["wage"]
    assert groups["mean"].to_list() == pytest.approx(means.to_list())
    slopes = pl.read_csv(io.StringIO(run("slopes example:wages 'wage ~ tenure + tenure^2' --format csv").out))
    square, linear, _ = np.polyfit(WAGES["tenure"], WAGES["wage"], 2)
    assert slopes["estimate"].item() == pytest.approx(linear + 2 * square * WAGES["tenure"].mean())


def test_describe_as_a_table_for_a_paper(run):
    expected = lw.table(lw.describe(WAGES, ["wage", "tenure"], by="gender"))
    line = "describe example:wages wage tenure --by gender"
    assert run(f"{line} --output t.tex") == (0, "", "")
    assert Path("t.tex").read_text("utf-8").strip() == expected.to_latex().strip()
    assert run(f"{line} --format markdown").out.strip() == expected.to_markdown().strip()
    assert run(f"{line} --format text --output t.md").status == 0
    assert run(f"{line} --output t.parquet").status == 0
    assert "--output" in run(f"{line} --format word").err
    assert "--table" in run(f"{line} --table levels --output t.tex").err


@pytest.mark.parametrize(
    "line", ["fit", "fit --by region", "check", "explain", "slopes", "compare", "predict --residuals", "lad", "ridge"]
)
def test_where_and_computed_weights_act_as_a_prepared_file(run, line):
    WAGES.filter(pl.col("education") >= 10).with_columns(w=1 / pl.col("education")).write_csv("some.csv")
    given = run(f"{line} example:wages 'wage ~ tenure' --where 'education >= 10' --weights '1 / education'")
    prepared = run(f"{line} some.csv 'wage ~ tenure' --weights w")
    numbers = [re.findall(r"-?\d+\.\d{1,6}", outcome.out) for outcome in (given, prepared)]
    assert numbers[0] == numbers[1] != []


def test_from_a_table_to_scored_rows_in_three_commands(run):
    formula, wages = "log(wage) ~ education + C(dependents, min_count=20)", lw.example("wages")
    fit = lw.ols(formula, wages)
    scores = run(f"validate example:wages '{formula}' 'wage ~ tenure --estimator lasso' --format json").json["scores"]
    assert scores[0]["rmse"] == pytest.approx(lw.validate(fit).results[0].rmse)
    assert "Importance" in run(f"fit example:wages '{formula}' --importance --save model.json").out
    rows = run(
        "predict model.json --new example:wages --interval prediction --original-units --level 0.8 --format json"
    )
    expected = fit.predict(wages, "prediction", level=0.8, original_units=True)
    assert [row["high"] for row in rows.json] == pytest.approx(expected["high"].to_list())
    for line, message in [
        ("predict model.json", "--new"),
        ("predict model.json --new example:wages --cluster region", "already fitted"),
        ("predict model.json --new example:wages --output model.json", "is an input"),
        ("predict example:wages --new example:wages", "FORMULA"),
        ("fit example:wages 'wage ~ tenure' --save model.csv", ".json"),
    ]:
        assert (outcome := run(line)).status == 2 and message in outcome.err


def test_forecast_from_data_or_a_saved_model(run):
    call = "example:macro 'inflation ~ lag(inflation)' --time quarter"
    expected = lw.ols("inflation ~ lag(inflation)", lw.example("macro"), time="quarter").forecast(3)["low"].to_list()
    assert run(f"fit {call} --save model.json").status == 0
    for line in (call, "model.json --new example:macro"):
        assert [row["low"] for row in run(f"forecast {line} --steps 3 --format json").json] == pytest.approx(expected)
    assert "last rows that were fitted" in " ".join(run("forecast model.json --steps 3").err.split())
