"""Hints are spelled for the shell, and users' words are not taken for hints."""

import ast
import pickle
import re
from pathlib import Path

import polars as pl
import pytest

import leastwise as lw
from leastwise.cli.commands import leastwise
from leastwise.hints import flag, function, joined, keyword

WAGES = pl.read_csv(lw.example("wages"))
REAL_FLAGS = {flag for command in leastwise.commands.values() for option in command.params for flag in option.opts}


@pytest.mark.parametrize(
    ("hint", "python", "shell"),
    [
        (keyword("time"), "time=", "--time"),
        (keyword("vcov", "HC1"), "vcov='HC1'", "--vcov HC1"),
        (keyword("original_units", True), "original_units=True", "--original-units"),
        (keyword("term", ["x", "z"]), "term=['x', 'z']", "--term x --term z"),
        (keyword("reliability", {"x": 0.8}), "reliability={'x': 0.8}", "--reliability x=0.8"),
        (keyword("dag", "z -> x"), "dag='z -> x'", "--dag 'z -> x'"),
        (function("wald", "fit --wald"), "lw.wald", "leastwise fit --wald"),
    ],
)
def test_a_hint_keeps_both_spellings_through_a_sentence_an_error_and_a_pickle(hint, python, shell):
    error = pickle.loads(pickle.dumps(lw.LeastwiseError("Use " + joined(" or ", [hint, "time= as typed"]) + ".")))
    assert str(error) == f"Use {python} or time= as typed."
    assert str(error).shell == f"Use {shell} or time= as typed."


def library_nodes():
    for path in Path(lw.__file__).parent.rglob("*.py"):
        if path.parent.name != "cli":
            yield from ast.walk(ast.parse(path.read_text("utf-8")))


def calls(nodes, *names):
    return [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") in names]


def test_every_option_that_a_message_names_is_a_real_flag():
    named = {call.args[0].value for call in calls(library_nodes(), "keyword") if isinstance(call.args[0], ast.Constant)}
    assert {"time", "vcov"} <= named
    assert {keyword(name).shell for name in named} <= REAL_FLAGS


def test_no_message_has_only_the_python_spelling():
    nodes = list(library_nodes())
    exempt = {node.value for node in nodes if isinstance(node, ast.Expr)}
    exempt |= {argument for call in calls(nodes, "Message") for argument in call.args}
    texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in exempt]
    named = {name for text in texts for name in re.findall(r"(?<= )([a-z_]+)=(?=[ .,']|$)", text)}
    assert not {flag(name) for name in named} & REAL_FLAGS
    formatted = (node.value for node in nodes if isinstance(node, ast.FormattedValue))
    assert not calls(formatted, "keyword", "function", "spelled", "joined")


def test_notes_errors_and_verdicts_on_the_command_line(run):
    out = run("report example:wages 'log(wage) ~ education + dependents' --detail").out
    assert all(hint in " ".join(out.split()) for hint in ("--vcov iid", "--time", "--dag"))
    assert not re.search(r"[a-z]=|lw\.", out)
    assert max(map(len, out.splitlines())) <= 100
    assert "--vcov CR1 needs --cluster," in run("fit example:wages 'wage ~ tenure' --vcov CR1").err
    assert 'vcov="iid"' in str(lw.ols("wage ~ tenure", WAGES))


def test_names_labels_and_levels_stay_as_typed(run):
    data = WAGES.rename({"tenure": "the time= in job"})
    data.with_columns(pl.col("gender").replace({"male": "a cluster= b"})).write_csv("odd.csv")
    out = " ".join(run("explain odd.csv 'wage ~ `the time= in job` + gender' --label 'wage=pay by= hour'").out.split())
    assert not re.search("--(time|cluster|by)", out)
    assert all(text in out for text in ("the time= in job", "a cluster= b", "pay by= hour", "--dag"))


def test_groups_and_echoed_input_stay_as_typed(run):
    WAGES.with_columns(pl.col("gender").replace({"male": "a time= b"})).write_csv("odd.csv")
    assert "Differences from gender = a time= b," in run("describe odd.csv wage --by gender").out
    out = run('fit odd.csv \'wage ~ I(gender == "female") + C(gender, ref="female")\' --by region').out
    assert out.count("a time= b") > 4
    assert "--time" not in out
    assert "\n    time= 3\n" in run("""compare odd.csv "wage ~ tenure --where 'time= 3'" """).err
