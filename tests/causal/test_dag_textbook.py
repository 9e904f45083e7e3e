"""Small graphs whose answers can be read off by eye."""

import pytest

from leastwise.causal import Dag
from leastwise.errors import LeastwiseError

EVERY_ROLE = "Z -> X; Z -> Y; X -> D; D -> Y; A -> Y; B -> X; X -> C; {X Y} -> K; N"


@pytest.mark.parametrize(
    ("text", "roles"),
    [
        (EVERY_ROLE, {"Z": "confounder", "D": "mediator", "A": "outcome cause", "B": "instrument"}),
        (EVERY_ROLE, {"C": "post-treatment", "K": "collider", "N": "irrelevant"}),
        ("X -> Y; X <- V <- A -> K; Y <- B -> V -> K", {"K": "irrelevant"}),
        ("X -> Y; X <-> M <-> Y; M -> S", {"M": "collider", "S": "collider"}),
        ("X -> Y; X <-> M <-> Y; M -> Y", {"M": "confounder"}),
        ("X -> Y; X <- A <- B -> C -> Y", dict.fromkeys("ABC", "confounder")),
        ("X -> Y; W -> Z -> {X Y P}", {"W": "irrelevant", "Z": "confounder", "P": "irrelevant"}),
        ("X -> Y; W -> Z -> {X Y P}; Z [latent]", {"W": "confounder", "P": "irrelevant"}),
        ("X -> M -> {Y D}; Y -> E; U -> {M Y}", {"D": "post-treatment", "E": "post-treatment", "U": "outcome cause"}),
        ("X -> M -> Y; {M Y} -> K; X -> L <-> Y", {"K": "collider", "L": "collider"}),
        ("X -> M -> Y; Z -> {X M}; A -> {Y E}; Y -> E", {"Z": "confounder", "E": "post-treatment"}),
        ("X -> Y; P <-> X; Q <-> Y", {"P": "instrument", "Q": "irrelevant"}),
        ("X -> Y; A -> {X M}; M -> X; M <-> Y", {"A": "confounder", "M": "confounder"}),
    ],
)
def test_roles(text, roles):
    assert Dag(text).roles("X", "Y").items() >= roles.items()


def test_judgement_names_every_mistake():
    verdict = Dag(EVERY_ROLE).judge("X", "Y", ["B", "C", "D", "K", "N", "other"])
    assert verdict.identified is False
    assert (verdict.omitted, verdict.backdoor_path) == (("Z",), "X <- Z -> Y")
    assert verdict.harmful == (("D", "mediator"), ("K", "collider"))
    assert (verdict.costs_precision, verdict.buys_precision) == (("B", "C"), ("A",))
    assert (verdict.recommended, verdict.unknown) == (("B", "C", "N", "Z"), ("other",))


def test_a_control_outside_the_graph_leaves_the_question_open():
    dag = Dag(EVERY_ROLE)
    assert dag.judge("X", "Y", ["Z"]).identified is True
    assert dag.judge("X", "Y", ["Z", "other"]).identified is None
    assert dag.judge_instruments("X", "Y", ["other"]).valid is None


def test_m_bias_is_mended_by_dropping_the_collider():
    verdict = Dag("X -> Y; X <- A -> M <-> Y").judge("X", "Y", ["M"])
    assert (verdict.recommended, verdict.collider_path, verdict.backdoor_path) == ((), "X <- A -> M <-> Y", None)


def test_recommends_the_available_control_nearest_the_outcome():
    dag = Dag("X -> Y; X <- A <- B -> C -> Y")
    assert dag.judge("X", "Y", []).recommended == ("C",)
    assert dag.judge("X", "Y", [], available=["A", "B", "id"]).recommended == ("B",)
    assert dag.judge("X", "Y", [], available=[]).unmeasured == ("C",)


def test_falls_back_on_instruments():
    dag = Dag("W -> Z -> X -> Y; W -> Y; U -> {X Y P}", latent=["U"])
    verdict = dag.judge("X", "Y", [])
    assert (verdict.recommended, verdict.unmeasured, verdict.proxies) == (None, ("U",), ("P",))
    assert (verdict.instruments, verdict.instrument_controls) == (("Z",), ("W",))
    assert dag.instruments("X", "Y") == []
    assert dag.judge_instruments("X", "Y", ["Z"]).leaks == (("Z", "Z <- W -> Y"),)
    assert dag.judge_instruments("X", "Y", ["Z"], ["W"]).valid


def test_reverse_causation_has_no_remedy():
    verdict = Dag("Y -> X").judge("X", "Y", [])
    assert (verdict.identified, verdict.recommended, verdict.backdoor_path) == (False, None, "X <- Y")


def ladder(paths):
    return Dag("X -> Y;" + ";".join(f"X <- a{i} -> b{i} -> Y" for i in range(paths)))


def test_exponentially_many_sets_are_capped():
    assert len(ladder(9).adjustment_sets("X", "Y")) == 2**9
    with pytest.raises(LeastwiseError, match="more than 1,000"):
        ladder(60).adjustment_sets("X", "Y")
    assert len(ladder(60).judge("X", "Y", []).recommended) == 60
