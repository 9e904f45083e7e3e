import pickle
import subprocess
import sys

import pytest
from fuzzing import fuzzed
from hypothesis import given, settings
from hypothesis import strategies as st

from leastwise.causal import Dag
from leastwise.errors import LeastwiseError

DAGITTY = """dag {
bb="-3,-0.5,2,1.2"
"blood pressure" [outcome,pos="1.4,1.6"]
Salt [exposure,pos="-2.2,1.5"]
Age [adjusted,pos="0,0"]
U [latent]
Age -> { Salt "blood pressure" } U -> Salt
Salt -> "blood pressure" [pos="0.1,-0.3" beta=-.3]
Age <-> U
}"""


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("A -> B; B <- C", ["AB", "CB"]),
        ("A->B->C<-D", ["AB", "BC", "DC"]),
        ("A -> B  # why\r\n\nC ->\n D;;", ["AB", "CD"]),
        ("{A B} -> {C, D}", ["AC", "AD", "BC", "BD"]),
        ("A -> {B -> C}", ["AB", "AC", "BC"]),
        ("dag G { A -> B C -> D }", ["AB", "CD"]),
        ("`net sales` -> 'price ($)' -> \"größe\"", [("net sales", "price ($)"), ("price ($)", "größe")]),
        ("dag -> x.1", [("dag", "x.1")]),
    ],
)
def test_arrows(text, edges):
    assert Dag(text).edges == tuple(map(tuple, edges))


def test_dagitty_text():
    dag = Dag(DAGITTY)
    assert (dag.exposure, dag.outcome, dag.latent, dag.two_way) == ("Salt", "blood pressure", ("U",), (("Age", "U"),))
    assert dag.nodes == ("Age", "Salt", "U", "blood pressure")
    assert dag.adjustment_sets(dag.exposure, dag.outcome) == [{"Age"}]
    assert Dag("A [exposure]; B [exposure]").exposure is None


def test_is_a_value():
    dag = Dag(DAGITTY)
    verdict = dag.judge("Salt", "blood pressure", [])
    assert pickle.loads(pickle.dumps((dag, verdict))) == (dag, verdict)
    assert {dag, Dag(str(dag))} == {dag}
    assert Dag("U1 -> B", latent="U1") == Dag("B <- U1; U1 [latent]") != Dag("U1 -> B")
    with pytest.raises(AttributeError):
        dag.latent = ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A -> B -> C -> A; Z -> A", "cycle: B -> C -> A -> B"),
        ("A -> A", "cycle: A -> A"),
        ("A <-> A", "to itself"),
        ("net sales -> y", "Quote a name"),
        ("A, B -> C", "Expected an arrow"),
        ("A -- B", "Expected an arrow"),
        ("A = B", "with an arrow"),
        ("A ->", "Expected a variable"),
        ("A -> {}", "empty group"),
        ("A -> `b c", "never closed"),
        ("dag { A -> B", "never closed"),
        ("dag { A } B", "nothing after"),
        ("pdag { A -- B }", "Only a dag"),
        ("U [latnet]", "Did you mean 'latent'"),
        ("U [latent=0]", "without a value"),
        ("X -> U [latent]", "mark the arrow"),
        ("S [selected]", "Selection"),
        ("'\x1b[2J' -> B", "control characters"),
        (" # nothing", "empty"),
        (None, "is text"),
        pytest.param('"' + '\\"' * 200_000, "never closed", id="unclosed quotes"),
        pytest.param("{" * 5000, "20 deep", id="nesting"),
        pytest.param("a" * 500_001, "500,000 characters", id="length"),
        pytest.param(";".join(map(str, range(501))), "500 variables", id="variables"),
        pytest.param(" -> ".join(["{" + " ".join(map(str, range(80))) + "}"] * 2), "5,000 arrows", id="arrows"),
    ],
)
def test_bad_text(text, message):
    with pytest.raises(LeastwiseError, match=message) as error:
        Dag(text)
    assert "\x1b" not in str(error.value)


def test_syntax_error_points_at_the_place():
    with pytest.raises(LeastwiseError, match="line 2") as error:
        Dag("A -> B\nB -> * C")
    assert str(error.value).splitlines()[1:] == ["  B -> * C", "       ^"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda dag: Dag("Ability -> B", latent=["abilty"]), "Did you mean 'Ability'"),
        (lambda dag: dag.roles("school", "Wage"), "Did you mean 'School'"),
        (lambda dag: dag.roles(None, "Wage"), "with text"),
        (lambda dag: dag.instruments("Wage", "Wage"), "two different"),
        (lambda dag: dag.adjustment_sets("U", "Wage"), "latent"),
        (lambda dag: dag.adjustment_sets("School", "Wage", limit=0), "whole number"),
        (lambda dag: dag.judge("School", "Wage", ["U"]), "latent"),
        (lambda dag: dag.judge("School", "Wage", ["Wage"]), "cannot be controls"),
        (lambda dag: dag.judge("School", "Wage", 3), "list of variable names"),
        (lambda dag: dag.judge_instruments("School", "Wage", []), "at least one"),
        (lambda dag: dag.judge_instruments("School", "Wage", ["Z"], ["Z"]), "both instrument and control"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(LeastwiseError, match=message):
        call(Dag("Z -> School -> Wage; U -> {School Wage}", latent=["U"]))


PIECES = [*"ABC{}[];,=\n \"'`\\#-", " -> ", " <- ", " <-> ", "dag", "bb", "latent", "[exposure]", 'pos="1,2"', "A -> B"]


@fuzzed(0.05, 1500, st.text() | st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_is_refused_or_round_trips(text):
    dag = Dag(text)
    yield
    assert Dag(str(dag)) == dag


@settings(deadline=None, derandomize=True, database=None)
@given(st.text("a \"'\\#{};-é[", min_size=1).filter(str.strip))
def test_awkward_names_round_trip(name):
    assert Dag(str(Dag(f"`{name}` -> y"))).edges == ((name, "y"),)


def test_networkx_is_imported_only_on_use():
    code = "import sys, leastwise.causal; sys.exit('networkx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
