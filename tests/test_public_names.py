"""What an editor shows: every public name is documented with an example that runs, and its choices are spelled out."""

import doctest
import inspect
import re
from pathlib import Path
from typing import get_args

import pytest

import leastwise as lw
from leastwise.estimators.catalog import ESTIMATORS
from leastwise.model.keywords import EstimatorName, Vcov
from leastwise.model.specification import option_names
from leastwise.output.plots.kinds import KINDS, Kind
from leastwise.vcov.catalog import COVARIANCES

FIT = lw.ols("wage ~ education + tenure", lw.example("wages"))
MEMBERS = [name for name in dir(FIT) if not name.startswith("_")]
CALLS = [
    *(
        call
        for home in (lw, lw.diagnostics)
        for name in home.__all__
        if inspect.isfunction(call := getattr(home, name))
    ),
    *(call for name in MEMBERS if inspect.isfunction(call := getattr(lw.Fit, name, None))),
]


@pytest.mark.parametrize(
    "public", [*CALLS, lw.Fit, lw.Test, lw.Dag, lw.LeastwiseError], ids=lambda one: one.__qualname__
)
def test_each_has_an_example_that_runs(public, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(public), {"lw": lw}, public.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__qualname__)
def test_each_argument_is_spelled_out_and_described(call):
    parameters = [one for one in inspect.signature(call).parameters.values() if one.name != "self"]
    assert all(one.kind != one.VAR_KEYWORD for one in parameters)
    described = set(re.findall(r"\w+", inspect.getdoc(call).partition("Args:")[2].partition("Example:")[0]))
    assert {one.name for one in parameters} <= described


def test_completion_on_a_fit_shows_only_what_the_manual_lists():
    manual = (Path(__file__).parents[1] / "docs/api.md").read_text("utf-8")
    assert set(MEMBERS) <= set(re.findall(r"`(\w+)[`(]", manual))


def test_the_choices_in_signatures_are_those_of_the_catalogs():
    plain = tuple(name for name in get_args(Vcov) if not name.endswith("+inverted"))
    assert (plain, get_args(EstimatorName), get_args(Kind)) == tuple(map(tuple, (COVARIANCES, ESTIMATORS, KINDS)))
    for name, family in ESTIMATORS.items():
        assert set(inspect.signature(getattr(lw, name)).parameters) == {"formula", "data", *option_names(family)}
        assert set(option_names(family)) <= set(inspect.signature(lw.Fit.refit).parameters)


def test_every_record_prints_the_same_words_in_a_terminal_and_a_notebook():
    checked, explained = lw.check(FIT.refit("log(wage) ~ experience")), lw.explain(FIT)
    small = FIT.refit("wage ~ education")
    records = [FIT, FIT.f, lw.wald(FIT, "education = tenure"), lw.compare(small, FIT), lw.table(FIT), explained]
    records += [explained["tenure"], checked, checked["linearity"], checked["linearity"].remedy]
    records += [lw.sensitivity(FIT, "education"), FIT.refit("wage ~ 1 | education ~ experience").anderson_rubin]
    for record in records:
        assert repr(record) == str(record)
        assert re.search(r"\w+", str(record))[0] in record._repr_html_()
