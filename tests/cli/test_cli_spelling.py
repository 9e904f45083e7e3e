"""Hints are spelled for the shell, and users' words are not taken for hints."""

import ast
import re
from pathlib import Path

import polars as pl
import pytest

import leastwise as lw
from leastwise.cli.commands import leastwise
from leastwise.cli.spelling import FLAGS, Speller

WAGES = pl.read_csv(lw.example("wages"))
REAL_FLAGS = {flag for command in leastwise.commands.values() for option in command.params for flag in option.opts}


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ('vcov="iid" gives these.', "--vcov iid gives these."),
        ("Use vcov='HC1' or 'CR1'.", "Use --vcov HC1 or CR1."),
        ("Errors' lags need time= or rows' (cluster=).", "Errors' lags need --time or rows' (--cluster)."),
        ("as in term=['x', 'z']", "as in --term x --term z"),
        ("such as reliability={'x': 0.8}.", "such as --reliability x=0.8."),
        ("as in dag='z -> x'.", "as in --dag 'z -> x'."),
        ("Give `lw.read(data, header=2)` or `--header 2`.", "Give `--header 2`."),
        ("Test them with lw.wald.", "Test them with leastwise fit --wald."),
    ],
)
def test_each_form_of_hint(python, shell):
    assert Speller()(python) == shell


@pytest.mark.parametrize(
    "text", ["I(time==3)", "time = 3", "time=3/a.csv", "overtime=", "a column 'the time= x'", "x=1"]
)
def test_what_only_looks_like_a_hint(text):
    assert Speller()(text) == text


def library_texts():
    for path in Path(lw.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
        yield from (text for text in texts if isinstance(text, str) and path.parent.name != "cli")


def test_every_option_that_a_message_names_is_respelled_as_a_real_flag():
    assert set(FLAGS.values()) <= REAL_FLAGS
    named = {name for text in library_texts() for name in re.findall(r"(?<= )([a-z_]+)=(?=[ .,']|$)", text)}
    assert {"time", "vcov"} <= named
    assert {name for name in named if f"--{name.replace('_', '-')}" in REAL_FLAGS} <= set(FLAGS)


def test_notes_errors_and_verdicts_on_the_command_line(run):
    out = run("report example:wages 'log(wage) ~ education + dependents'").out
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
