"""How strong an unmeasured confounder must be to overturn an estimate.

After Cinelli and Hazlett (2020). A confounder's strength is a pair of partial R²: with the treatment given the
controls, and with the outcome given the treatment and the controls.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.document.formatting import number, percent
from leastwise.document.parts import Grid, Part
from leastwise.errors import LeastwiseError, suggestion
from leastwise.formula.expressions import columns_of
from leastwise.formula.hypotheses import loose
from leastwise.margins.records import Record
from leastwise.model.by_term import term_position
from leastwise.model.fit import Fit, require_fit
from leastwise.vcov.distributions import t_critical

MULTIPLES = (1, 2, 3)


@dataclass(frozen=True)
class Bound:
    """The worst that a confounder `multiple` times as strong as `benchmark` can do, and the estimate it leaves."""

    benchmark: str
    multiple: int
    r2_treatment: float
    r2_outcome: float
    estimate: float
    low: float
    high: float

    @property
    def label(self) -> str:
        return f"{self.multiple}× {self.benchmark}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Sensitivity(Record):
    """A confounder with both partial R² at `robustness_value` can move the estimate to zero, and one at
    `robustness_value_alpha` can move its interval to include zero. `partial_r2` is the term's with the outcome.

    `classical_se` and `df` set the size of the bias, whatever covariance the fit has.
    """

    term: str
    outcome: str
    estimate: float
    classical_se: float
    df: int
    level: float
    partial_r2: float
    robustness_value: float
    robustness_value_alpha: float
    bounds: tuple[Bound, ...] = ()
    notes: tuple[str, ...] = ()

    def adjusted_estimate(self, r2_treatment: Any, r2_outcome: Any) -> Any:
        """The estimate once such a confounder is controlled for, if it had pushed away from zero. Arrays broadcast."""
        try:
            treatment, outcome = np.broadcast_arrays(np.asarray(r2_treatment, float), np.asarray(r2_outcome, float))
        except (TypeError, ValueError):
            raise LeastwiseError("adjusted_estimate takes two numbers, or two arrays of one shape.") from None
        if not ((treatment >= 0) & (treatment < 1) & (outcome >= 0) & (outcome <= 1)).all():
            raise LeastwiseError("A partial R² lies between 0 and 1, and the one with the treatment is below 1.")
        bias = self.classical_se * np.sqrt(self.df * outcome * treatment / (1 - treatment))
        adjusted = self.estimate - math.copysign(1, self.estimate) * bias
        return adjusted if np.ndim(adjusted) else float(adjusted)

    @property
    def sentence(self) -> str:
        interval = f"{percent(self.level)} interval"
        if math.isnan(self.robustness_value_alpha):
            significance = "The term has no standard error, so there is no interval to overturn."
        elif self.robustness_value_alpha:
            significance = f"At {_share(self.robustness_value_alpha)}, it could make the {interval} include zero."
        else:
            significance = f"The {interval} includes zero even with no confounding."
        return (
            f"The estimate for {self.term} is {number(self.estimate)}. To bring it to zero, an unmeasured confounder "
            f"would have to explain {_share(self.robustness_value)} of what the controls leave unexplained in both "
            f"{self.term} and {self.outcome} (the robustness value). {significance} Even one that explained all that "
            f"is left of {self.outcome} would have to explain {_share(self.partial_r2)} of what is left of {self.term}."
        )

    def _parts(self) -> list[Part]:
        parts: list[Part] = [self.sentence]
        if self.bounds:
            header = ["Confounder", f"R² with {self.term}", f"R² with {self.outcome}", "Estimate", "Low", "High"]
            rows = [
                [b.label, _share(b.r2_treatment), _share(b.r2_outcome), *map(number, (b.estimate, b.low, b.high))]
                for b in self.bounds
            ]
            parts += [Grid(header, rows), " ".join(self._verdicts())]
        return [*parts, *self.notes]

    def _verdicts(self) -> Iterator[str]:
        for name in dict.fromkeys(bound.benchmark for bound in self.bounds):
            own = [bound for bound in self.bounds if bound.benchmark == name]
            erasing = next((bound for bound in own if bound.estimate * self.estimate <= 0), None)
            blurring = next((bound for bound in own if bound.low <= 0 <= bound.high), None)
            if blurring and blurring is not erasing and self.robustness_value_alpha:
                yield f"A confounder {_as_strong(blurring)} could make the interval include zero."
            yield f"A confounder {_as_strong(erasing or own[-1])} could {'' if erasing else 'not '}erase the estimate."


def _as_strong(bound: Bound) -> str:
    return (f"{bound.multiple} times " if bound.multiple > 1 else "") + f"as strong as {bound.benchmark}"


def _share(value: float) -> str:
    return f"{number(100 * value, 3)}%"


def _robustness(strength: float, critical: float) -> float:
    """The equal partial R² that takes Cohen's f of the term, `strength`, down to `critical`."""
    if strength <= critical:
        return 0.0
    if strength * critical > 1:
        # So few rows that a confounder does most harm by leaving the outcome noisy.
        return (strength**2 - critical**2) / (1 + strength**2)
    return 2 / (1 + math.sqrt(1 + 4 / (strength - critical) ** 2))


def sensitivity(fit: Fit, term: str, benchmark: str | Sequence[str] | None = None) -> Sensitivity:
    """How much confounding it would take to erase the estimate of `term`, or its significance.

    A confounder with partial R² of a with the term and b with the outcome can bias the estimate by
    se·√(df·ab / (1 - a)) (Cinelli and Hazlett 2020).

    Args:
        fit, term: A fit by ordinary or weighted least squares, and its term of interest.
        benchmark: A control, or several. Each gives bounds for a confounder one, two and three times as strong.
            A variable's name covers all its terms, such as the levels of a category.

    Returns:
        A `Sensitivity`.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> 0.3 < lw.sensitivity(fit, "education", benchmark="tenure").robustness_value < 0.5
        True
    """
    if not require_fit(fit, "sensitivity").estimator.ordinary:
        raise LeastwiseError("sensitivity rests on the algebra of least squares. Fit with ols, without instruments.")
    place = term_position(term, fit.terms)
    term, df = fit.terms[place], fit.df_resid
    if df < 2 or not fit.ssr:
        raise LeastwiseError("The fit leaves no residual variation for a confounder to explain. Use fewer terms.")
    estimate = fit.coef[term]
    classical = fit.sigma * float(np.linalg.norm(fit.solution.estimate.bread_factor[place]))
    # The interval's half-width with one more control, before that control moves the residuals.
    margin = estimate - fit.ci_low[term] if estimate > 0 else fit.ci_high[term] - estimate
    if not fit.variance.kind.robust:
        margin = classical * float(t_critical(fit.level, df - 1))
    margin *= math.sqrt(df / (df - 1))
    unit = classical * math.sqrt(df)
    result = Sensitivity(
        term=term,
        outcome=fit.design.names[-1],
        estimate=estimate,
        classical_se=classical,
        df=df,
        level=fit.level,
        partial_r2=estimate**2 / (estimate**2 + unit**2),
        robustness_value=_robustness(abs(estimate) / unit, 0.0),
        robustness_value_alpha=_robustness(abs(estimate) / unit, margin / unit),
    )
    names = [] if benchmark is None else list(benchmark) if isinstance(benchmark, list | tuple) else [benchmark]
    bounds, notes = [], []
    for name in map(str, names):
        found = list(_bounds(result, name, *_strength(fit, place, _benchmark_places(fit, place, name)), margin))
        bounds += found
        if len(found) < len(MULTIPLES):
            times = f"{MULTIPLES[len(found)]} times " if found else ""
            notes.append(f"No further confounder can be {times}as strong as {name}: too little of {term} is left.")
    if fit.variance.kind.robust:
        notes.append("Intervals assume that a confounder scales the robust and classical standard errors alike.")
    return replace(result, bounds=tuple(bounds), notes=tuple(notes))


def _benchmark_places(fit: Fit, place: int, name: str) -> list[int]:
    treatment, wanted, columns = fit.solution.columns[place], loose(name), set()
    for term in fit.design.terms:
        reads = {column for variable in term.term for column in columns_of(variable.expression)}
        if treatment not in term.span and (reads == {name} or loose(term.name) == wanted):
            columns |= set(term.span)
        columns |= {column for column in term.span if loose(fit.design.names[column]) == wanted}
    places = [at for at, column in enumerate(fit.solution.columns) if column in columns]
    if not places or place in places:
        others = [term for at, term in enumerate(fit.terms) if at != place and fit.solution.columns[at]]
        raise LeastwiseError(f"The benchmark must be a control in the fit, not {name!r}. {suggestion(name, others)}")
    return places


def _strength(fit: Fit, place: int, places: list[int]) -> tuple[float, float]:
    """The benchmark's Cohen's f², R² / (1 - R²), with the treatment and with the outcome.

    The rows of `bread_factor` are a square root of (X'X)⁻¹, so no other regression is needed.
    """
    estimate = fit.solution.estimate
    own, treatment = estimate.bread_factor[places], estimate.bread_factor[place]
    treatment = treatment / np.linalg.norm(treatment)

    def gain(factor: Array, coef: Array) -> float:
        return float(np.square(np.linalg.solve(np.linalg.qr(factor.T)[1].T, coef)).sum())

    shared = own @ treatment
    return gain(own - np.outer(shared, treatment), shared), gain(own, estimate.coef[places]) / estimate.ssr


def _bounds(result: Sensitivity, name: str, treatment: float, outcome: float, margin: float) -> Iterator[Bound]:
    r2 = treatment / (1 + treatment)
    for multiple in MULTIPLES:
        if (r2_treatment := multiple * treatment) >= 1:
            return
        # Holding the treatment fixed relates the confounder to the benchmark, as both are its causes.
        induced = multiple * r2**2 / ((1 - multiple * r2) * (1 - r2))
        r2_outcome = min((math.sqrt(multiple) + math.sqrt(induced)) ** 2 / (1 - induced) * outcome, 1.0)
        estimate = result.adjusted_estimate(r2_treatment, r2_outcome)
        reach = margin * math.sqrt((1 - r2_outcome) / (1 - r2_treatment))
        yield Bound(name, multiple, r2_treatment, r2_outcome, estimate, estimate - reach, estimate + reach)
