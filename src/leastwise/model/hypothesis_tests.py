"""`wald`, for hypotheses about the coefficients."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.document import formatting
from leastwise.errors import LeastwiseError
from leastwise.formula.hypotheses import Hypothesis, Linear, loose, parse_hypothesis
from leastwise.model.fit import Fit, require_fit
from leastwise.vcov.records import Test, TestName
from leastwise.vcov.wald import Inference, infer, joint_test


def require_errors(fit: Any, what: str) -> None:
    if not (estimator := require_fit(fit, what).estimator).has_standard_errors:
        raise LeastwiseError(f"{estimator.abbreviation} estimates have no standard errors, so {what} cannot test them.")


@dataclass(frozen=True, kw_only=True, repr=False)
class Combination(Test):
    """The test of one restriction, and the `estimate` of its left side minus its right."""

    estimate: float
    se: float
    low: float
    high: float
    level: float

    def sentence(self) -> str:
        estimate, se, low, high = map(formatting.number, (self.estimate, self.se, self.low, self.high))
        name = "Estimate" if re.fullmatch(r"[^=]*(==?\s*0\s*)?", self.null) else "Left side minus right"
        interval = f"{formatting.percent(self.level)} interval {low} to {high}"
        return f"{super().sentence().removesuffix('.')}. {name}: {estimate} (standard error {se}, {interval})"


def wald(fit: Fit, *hypotheses: str) -> Test:
    """Test hypotheses jointly, in F form, on the fit's covariance.

    For q restrictions Rβ = r, F = (Rβ - r)'(RVR')⁻¹(Rβ - r) / q (Wald 1943). Under the default errors, its degrees
    of freedom are those of Pustejovsky and Tipton's (2018) HTZ test. A hypothesis that is not linear is replaced by its
    tangent at the estimates, which is the delta method.

    Args:
        fit: A fit with standard errors.
        hypotheses: Written with the names of the terms: `"a = b"`, `"2*c + d = 1"`, `"a = b = 0"`, or just `"a"` for
            `a = 0`. A category or spline, such as `"C(year)"`, stands for all its columns. `"a / b = 1"` is not
            linear, nor are `^`, `exp`, `log` and `sqrt`. `"a > 0"` is one-sided, with the null `a <= 0`.

    Returns:
        A `Test`. A single restriction also has the `estimate` of its left side minus its right, with `se`, `low`
        and `high`.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> round(lw.wald(fit, "education = tenure").estimate, 2)
        0.38
    """
    require_errors(fit, "wald")
    texts = [one for entry in hypotheses for one in (entry if isinstance(entry, list | tuple) else [entry])]
    if not texts:
        raise LeastwiseError("wald needs a hypothesis, such as 'a = b'.")
    parsed = [
        Hypothesis(forms) if (forms := _whole_term(fit, text)) else parse_hypothesis(text, fit.coef) for text in texts
    ]
    system = _system(fit, [form for one in parsed for form in one.forms])
    if len(system) > 1 and any(one.relation != "=" for one in parsed):
        raise LeastwiseError("A one-sided hypothesis cannot be tested jointly with others. Test it on its own.")
    values, reduced = np.append(fit.solution.coef, 1.0), _independent(system)
    test = joint_test(fit.variance, reduced[:, :-1], reduced @ values, "Wald", "; ".join(texts))
    unbounded = _may_divide_by_zero(fit, [divisor for one in parsed for divisor in one.divisors])
    if not all(one.linear for one in parsed):
        note = "A divisor may be zero, so the p-value is unreliable. Multiply it out." if unbounded else ""
        test = replace(test, name=TestName("Wald", "delta method"), note=" ".join(filter(None, [test.note, note])))
    if len(system) > 1:
        return test
    own = infer(fit.variance, system @ values, fit.level, system[:, :-1])
    estimate, se, low, high = (float(part[0]) for part in (own.estimate, own.se, own.low, own.high))
    if parsed[0].relation != "=":
        test = _one_sided(test, parsed[0].relation, own)
    low, high = (-math.inf, math.inf) if unbounded else (low, high)
    return Combination(**vars(test), estimate=estimate, se=se, low=low, high=high, level=fit.level)


def _system(fit: Fit, forms: list[Linear]) -> Array:
    """Restrictions × the terms' weights, and then a constant."""
    system = np.zeros((len(forms), len(fit.terms) + 1))
    for row, form in zip(system, forms, strict=True):
        for position, weight in form.items():
            row[-1 if position is None else position] = weight
    return system


def _may_divide_by_zero(fit: Fit, divisors: list[Linear]) -> bool:
    """If a divisor's interval includes zero, a ratio's has no bounds (Fieller 1954)."""
    if not divisors:
        return False
    system = _system(fit, divisors)
    found = infer(fit.variance, system @ np.append(fit.solution.coef, 1.0), fit.level, system[:, :-1])
    return bool(((found.low <= 0) & (found.high >= 0)).any())


def _one_sided(test: Test, relation: str, own: Inference) -> Test:
    """A null always includes equality, so ">" and "<" state the alternative, and ">=" and "<=" the null."""
    null = {">": "<=", "<": ">="}.get(relation, relation)
    towards = (own.estimate[0] > 0) == (null == "<=")
    # A term such as I(x > 0) holds the sign too, but inside brackets.
    sides = re.compile(rf"{relation}(?![^(\[]*[)\]])")
    return replace(
        test,
        name=TestName(test.name, "one-sided"),
        null=sides.sub(null, test.null, count=1),
        statistic=float(own.t[0]),
        df=float(own.df[0]),
        p=test.p / 2 if towards else 1 - test.p / 2,
        distribution=test.distribution.replace("F", "t"),
    )


def _whole_term(fit: Fit, text: Any) -> list[Linear]:
    """A restriction for each column of the term that `text` names, if it names one of several columns."""
    if not isinstance(text, str) or len(text) > 1000:
        return []
    places = {column: at for at, column in enumerate(fit.solution.columns)}
    wanted = loose(re.sub(r"==?\s*0\s*$", "", text))
    named = (term for term in fit.design.terms if term.names != [term.name] and loose(term.name) == wanted)
    return [{places[column]: 1.0} for term in named for column in term.span if column in places]


def _independent(system: Array) -> Array:
    """The restrictions (weights, then a constant) without those that follow from earlier ones."""
    system = system / np.abs(system[:, :-1]).max(axis=1, keepdims=True)
    rest, sizes, kept = system.copy(), np.abs(system), []
    for position, row in enumerate(rest):
        row[np.abs(row) <= 1e-12 * sizes[position]] = 0.0
        if not row[:-1].any():
            if row[-1]:
                raise LeastwiseError("The hypotheses contradict each other.")
            continue
        kept.append(position)
        pivot = int(np.argmax(np.abs(row[:-1])))
        change = np.outer(rest[position + 1 :, pivot] / row[pivot], row)
        rest[position + 1 :] -= change
        sizes[position + 1 :] += np.abs(change)
    return np.asarray(system[kept])
