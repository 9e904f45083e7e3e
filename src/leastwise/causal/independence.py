"""Test on the data the independences that a graph implies."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.blocks.levels import Levels, seen_levels
from leastwise.causal.dag import Dag
from leastwise.design.design import labelled
from leastwise.errors import LeastwiseError
from leastwise.formula.expressions import Call, Constant, Name, Operation, columns_of, walk
from leastwise.formula.terms import Formula, Term, Variable
from leastwise.model.fit import Fit
from leastwise.model.sampling import key_columns
from leastwise.vcov.distributions import holm_adjusted
from leastwise.vcov.records import Test
from leastwise.vcov.wald import joint_test

MAX_TESTS = 20
# Finding the independences takes time for each pair, so a large graph is cut down to the variables nearest the model.
MAX_VARIABLES = 30
MAX_LEVELS = 50


@dataclass(frozen=True)
class Independence:
    """`strength` is the size of the partial correlation. The test's p-value has Holm's correction."""

    test: Test
    strength: float


def examine_independences(fit: Fit, dag: Dag, ends: set[str]) -> tuple[list[Independence], int]:
    """The first `MAX_TESTS`, those about the exposure and outcome (`ends`) leading, and how many there are."""
    present = set(filter(fit.specification.input.find, set(dag.nodes) - set(dag.latent)))
    nearest = sorted(present, key=lambda name: (name not in ends, name not in fit.design.formula.columns, name))
    claims = dag.implied_independences(nearest[:MAX_VARIABLES])
    if not claims:
        return [], 0
    tester = _Tester.of(fit, nearest[:MAX_VARIABLES])
    claims = [claim for claim in claims if not tester.groupings & set(claim[:2])]
    claims.sort(key=lambda claim: (-len(ends & set(claim[:2])), len(claim[2])))
    found = [tester.examine(*claim) for claim in claims[:MAX_TESTS]]
    corrected = []
    for one, p in zip(found, holm_adjusted([one.test.p for one in found]), strict=True):
        note = f"Partial correlation {one.strength:.2f} in size; p = {one.test.p:.3g} before Holm's correction."
        corrected.append(one if math.isnan(p) else replace(one, test=replace(one.test, p=p, note=note)))
    return corrected, len(claims)


@dataclass(frozen=True)
class _Tester:
    """`groupings` have too many levels to test, and are absorbed where they are given."""

    fit: Fit
    categories: dict[str, Levels]
    groupings: set[str]

    @classmethod
    def of(cls, fit: Fit, names: list[str]) -> "_Tester":
        design = fit.design
        source, _ = fit.specification.input.open(names, key_columns(design.formula))
        coded = {inner.column for inner in map(labelled, design.levels) if isinstance(inner, Name)}
        numeric = {
            name for v in design.formula.variables if v not in design.levels for name in columns_of(v.expression)
        }
        absorbed = {name for effect in design.formula.effects for name in effect} - numeric
        grouped = ((source.text_columns - numeric) | coded).intersection(names) - absorbed
        categories = {name: levels for name, levels in seen_levels(source, sorted(grouped)).items() if len(levels)}
        many = {name for name, levels in categories.items() if len(levels) > MAX_LEVELS}
        return cls(fit, categories, absorbed | many)

    def forms(self, name: str) -> list[Variable]:
        """A variable as the model has it, such as its log, since the test is only as good as its linear form."""
        if name in self.categories:
            return [Variable.of(Call("C", Name(name)))]
        own = [
            variable
            for variable in self.fit.design.formula.variables
            if columns_of(variable.expression) == [name]
            and not any(isinstance(node, Call) and node.function == "lag" for node in walk(variable.expression))
        ]
        return own or [Variable.of(Name(name))]

    def controls(self, names: list[str]) -> list[Term]:
        """With any interactions that the model has among them."""
        own = {v: form for name in names for form in self.forms(name) for v in (form, Variable.of(labelled(form)))}
        products = (term for term in self.fit.design.formula.terms if len(term) > 1 and own.keys() >= set(term))
        return [*((form,) for form in dict.fromkeys(own.values())), *(tuple(map(own.__getitem__, t)) for t in products)]

    def as_outcome(self, name: str) -> Variable:
        if name in self.categories:
            levels = self.categories[name]
            label = levels.names[0] if levels.dated or levels.labels.dtype == object else float(levels.labels[0])
            return Variable.of(Call("I", Operation("==", (Name(name), Constant(label)))))
        first = self.forms(name)[0]
        several = isinstance(first.expression, Call) and first.expression.function in ("poly", "bs", "fourier", "C")
        return Variable.of(Name(name)) if several else first

    def examine(self, a: str, b: str, given: tuple[str, ...]) -> Independence:
        name = f"Independence of {a} and {b}"
        null = f"{a} and {b} are unrelated" + (f" given {', '.join(given)}" if given else "")
        outcome = columns_of(self.fit.design.formula.outcome.expression)
        # A number makes a better outcome than a category, of which only the first level is compared with the rest.
        a, b = sorted((a, b), key=lambda one: (-len(self.categories.get(one, ())), one in outcome))
        try:
            controls = self.controls([one for one in given if one not in self.groupings])
            terms = (*controls, *((form,) for form in self.forms(a)))
            effects = tuple((one,) for one in given if one in self.groupings)
            aside = self._regress(Formula(self.as_outcome(b), terms, effects=effects))
        except LeastwiseError as error:
            return Independence(Test(name, null, math.nan, None, math.nan, note=str(error)), math.nan)
        own = [column for term in aside.design.terms if term.term[0] in self.forms(a) for column in term.span]
        weights = np.eye(len(aside.terms))[np.isin(aside.solution.columns, own)]
        test = joint_test(aside.variance, weights, weights @ aside.solution.coef, name, null)
        factor = aside.solution.factor
        gained = float(np.square(factor.coordinates[np.isin(factor.kept, own), -1]).sum())
        return Independence(test, math.sqrt(gained / (gained + aside.ssr)) if gained else 0.0)

    def _regress(self, formula: Formula) -> Fit:
        """With the default robust errors, on the clusters that the fit has."""
        kind = self.fit.variance.kind
        clusters: dict[str, Any] = {"cluster": [key.name for key in kind.clusters]} if kind.clusters else {}
        vcov: Any = kind.name if kind.pools_periods else None
        unused: dict[str, Any] = dict.fromkeys(("lags", "draws", "seed", "focus"))
        return self.fit.refit(str(formula), estimator="ols", vcov=vcov, **unused, **clusters)
