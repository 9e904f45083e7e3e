"""What a two-stage fit reports about its instruments."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

from leastwise.design.coding import Part
from leastwise.design.design import labelled
from leastwise.errors import LeastwiseError
from leastwise.estimators.instrument_tests import ConfidenceSet, InstrumentTests
from leastwise.estimators.solution import Solution
from leastwise.formula.expressions import Call, Constant, Expression, Operation
from leastwise.formula.terms import Variable
from leastwise.model.estimation import Estimation
from leastwise.model.specification import Specification
from leastwise.vcov.records import Test

# Staiger and Stock's rule, and Montiel Olea and Pflueger's for errors that are not iid.
WEAK_BELOW, ROBUSTLY_WEAK_BELOW = 10.0, 23.1


@dataclass(frozen=True)
class InstrumentSummary:
    """`strength` has one first-stage test per endogenous term."""

    strength: dict[str, Test]
    weakest: Test
    weak: bool
    wu_hausman: Test
    sargan: Test
    anderson_rubin: ConfidenceSet | None


def summarise_instruments(fit: Estimation) -> InstrumentSummary:
    kind = fit.variance.kind
    tests = InstrumentTests(fit.sample, fit.solution, kind)
    return InstrumentSummary(
        strength=tests.first_stages,
        weakest=tests.weak_instruments,
        weak=not tests.weak_instruments.statistic >= (ROBUSTLY_WEAK_BELOW if kind.robust else WEAK_BELOW),
        wu_hausman=tests.wu_hausman,
        sargan=tests.sargan,
        anderson_rubin=tests.anderson_rubin(fit.specification.level),
    )


def _expressions(part: Part) -> list[Expression]:
    """An expression for each of a part's columns."""
    if part.levels is None:
        if part.names != [part.variable.name]:
            raise LeastwiseError(f"{part.variable.name} has no first stage of its own. Write out its powers instead.")
        return [part.variable.expression]
    labels = part.levels.names if part.levels.dated else part.levels.labels.tolist()
    values = [label if isinstance(label, str) else float(label) for label in labels[part.reference :]]
    return [Operation("==", (labelled(part.variable), Constant(value))) for value in values]


def first_stage_specifications(call: Specification, solution: Solution, vcov: str) -> dict[str, Specification]:
    """By endogenous term. They take the second stage's `vcov`, though the defaults differ."""
    formula, stages = solution.design.formula, {}
    stage = replace(formula, terms=formula.terms + formula.instruments, endogenous=(), instruments=())
    for term in (term for term in solution.design.terms if term.role == "endogenous"):
        for name, factors in zip(term.names, product(*map(_expressions, reversed(term.parts))), strict=True):
            outcome = reduce(lambda left, right: Operation("*", (right, left)), factors)
            outcome = Call("I", outcome) if isinstance(outcome, Operation) else outcome
            if name in solution.terms:
                changed = call.changed(str(replace(stage, outcome=Variable.of(outcome))), vcov=vcov)
                stages[name] = replace(changed, within=solution.design)
    return stages
