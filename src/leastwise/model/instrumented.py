"""What a two-stage fit reports about its instruments."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

from leastwise.design.coding import Part
from leastwise.design.design import labelled
from leastwise.document.formatting import number
from leastwise.errors import LeastwiseError
from leastwise.estimators.confidence_set import ConfidenceSet
from leastwise.estimators.instrument_tests import EFFECTIVE_F, InstrumentTests
from leastwise.estimators.reduced_form import ROBUSTLY_WEAK_BELOW
from leastwise.estimators.solution import Solution
from leastwise.estimators.weak_instruments import RobustToWeakness
from leastwise.formula.expressions import Call, Constant, Expression, Operation
from leastwise.formula.terms import Variable
from leastwise.model.estimation import Estimation
from leastwise.model.specification import Specification
from leastwise.vcov.records import Test

# Staiger and Stock's rule, for errors that are iid.
WEAK_BELOW = 10.0


@dataclass(frozen=True)
class InstrumentSummary:
    """`strength` has one first-stage test per endogenous term. `deciding` says whether the instruments are `weak`.

    `robust_set` holds however weak they are. It is the set behind the fit's own interval, or else `anderson_rubin`.
    """

    strength: dict[str, Test]
    weakest: Test
    effective_f: Test
    deciding: Test
    weak: bool
    wu_hausman: Test
    sargan: Test
    anderson_rubin: ConfidenceSet | None
    robust_set: ConfidenceSet | None

    @property
    def measure(self) -> str:
        """Such as "effective F = 3.2"."""
        name = "effective F" if self.deciding.family == EFFECTIVE_F else "first-stage F"
        return f"{name} = {number(self.deciding.statistic, 3)}"


def summarise_instruments(fit: Estimation) -> InstrumentSummary:
    vcov, level, slope = fit.variance, fit.specification.level, float(fit.solution.coef[-1])
    tests = InstrumentTests(fit.sample, fit.solution, vcov.kind)
    own = vcov.inversion if isinstance(vcov.inversion, RobustToWeakness) else None
    robust = own or RobustToWeakness.of(fit.sample, fit.solution, vcov)
    anderson_rubin = robust.form.anderson_rubin(level) if robust and robust.form else None
    if robust and not fit.solution.estimate.ssr:
        anderson_rubin = ConfidenceSet(((slope, slope),), level)
    deciding = tests.effective_f if robust and vcov.kind.robust else tests.weak_instruments
    return InstrumentSummary(
        strength=tests.first_stages,
        weakest=tests.weak_instruments,
        effective_f=tests.effective_f,
        deciding=deciding,
        weak=not deciding.statistic >= (ROBUSTLY_WEAK_BELOW if vcov.kind.robust else WEAK_BELOW),
        wu_hausman=tests.wu_hausman,
        sargan=tests.sargan,
        anderson_rubin=anderson_rubin,
        robust_set=(own and own.confidence_set(level)) or anderson_rubin,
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
    """By endogenous term. They take the second stage's `vcov`."""
    formula, stages = solution.design.formula, {}
    stage = replace(formula, terms=formula.terms + formula.instruments, endogenous=(), instruments=())
    for term in (term for term in solution.design.terms if term.role == "endogenous"):
        for name, factors in zip(term.names, product(*map(_expressions, reversed(term.parts))), strict=True):
            outcome = reduce(lambda left, right: Operation("*", (right, left)), factors)
            outcome = Call("I", outcome) if isinstance(outcome, Operation) else outcome
            if name in solution.terms:
                changed = call.changed(str(replace(stage, outcome=Variable.of(outcome))), "ols", vcov=vcov, focus=None)
                stages[name] = replace(changed, within=solution.design)
    return stages
