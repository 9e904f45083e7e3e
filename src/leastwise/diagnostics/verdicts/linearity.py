"""The verdict on functional form: the simplest steps that mend the curve, and what they do to the answer."""

from dataclasses import dataclass, replace
from functools import cached_property

from leastwise.diagnostics.findings import Remedy, Ruling, by_remedy
from leastwise.diagnostics.question import Question
from leastwise.diagnostics.remedies.changes import (
    Change,
    between_models,
    changes,
    clearly_apart,
    gravest,
    try_refit,
)
from leastwise.diagnostics.remedies.respecify import described, steps
from leastwise.diagnostics.tests.analysis import ResidualAnalysis, Untestable
from leastwise.diagnostics.tests.curvature import Curvature
from leastwise.diagnostics.tests.reset import CurveTests, numeric_terms
from leastwise.diagnostics.thresholds import ALPHA, MATERIAL_R2, PLAIN
from leastwise.diagnostics.verdicts.misdescription import misdescriptions
from leastwise.document.formatting import number
from leastwise.model.hypothesis_tests import wald
from leastwise.vcov.records import Test

LARGE_CURVE = 0.2
MOST_STEPS = 3


@dataclass(frozen=True, eq=False)
class _Trial:
    """The `question` of one model, and of the model that some steps make of it.

    Steps that are not `plain` are picked from many, so to matter they must be `large`, or move an estimate far.
    """

    question: Question
    remedied: Question
    plain: bool
    large: bool = True

    @cached_property
    def _misdescribed(self) -> dict[str, str]:
        return dict(misdescriptions(self.question, self.remedied)) if self.plain or self.large else {}

    @cached_property
    def _changes(self) -> dict[str, Change]:
        after = self.question.under(self.remedied)
        if self.plain:
            return changes(self.question, after, between_models)
        found = changes(self.question, after, clearly_apart).items()
        return {key: one if "estimate" in one.grounds else replace(one, grounds=()) for key, one in found}

    @cached_property
    def change(self) -> Change | None:
        """Of those that matter alike, that of a variable whose own slope varies."""
        found = self._changes
        own = gravest([found[key] for key in self._misdescribed if key in found])
        others = [one for one in found.values() if one.grounds and (own is None or one.variable != own.variable)]
        if own and (own.grounds or not others):
            return replace(own, others=tuple(others))
        return gravest(list(found.values()))

    @property
    def misdescribed(self) -> str | None:
        """The clause for the variable of `change`, or else for any."""
        clauses = {self.question.name(key): clause for key, clause in self._misdescribed.items()}
        return clauses.get(self.change.variable if self.change else "", next(iter(clauses.values()), None))

    @property
    def matters(self) -> bool:
        return bool((self.change and self.change.grounds) or self.misdescribed)

    @cached_property
    def curve_left(self) -> tuple[ResidualAnalysis, Curvature] | None:
        try:
            analysis = ResidualAnalysis.of(self.remedied.fit)
            terms = numeric_terms(analysis)
            curvature = Curvature.of(CurveTests.run(analysis, analysis.dependence, terms), terms)
        except Untestable:
            return None
        return (analysis, curvature) if curvature.tests[0].p < ALPHA / 2 else None


def _is_real(trial: _Trial) -> bool:
    """The steps are scored as if the errors were independent, so an added term must pass the fit's own test too."""
    before, after = trial.question.fit, trial.remedied.fit
    added = [term for term in after.terms if term not in before.terms]
    nested = len(after.terms) - len(added) == len(before.terms)
    return not (added and nested and after.estimator.has_standard_errors) or not wald(after, *added).p >= ALPHA


def _next_step(question: Question, analysis: ResidualAnalysis, curvature: Curvature) -> _Trial | None:
    """The most promising step that matters, or else the most promising of all.

    A log of the outcome also scores by making the errors normal, so a step that leaves no curve is preferred to it.
    """
    first = chosen = None
    for step in steps(analysis, curvature.curved):
        if first and step.gain <= 0:
            break
        if (better := try_refit(question.fit, str(step.formula))) is None:
            continue
        trial = _Trial(question, question.about(better), step.plain, step.gain >= MATERIAL_R2 * better.nobs)
        if chosen:
            return trial if trial.matters and not trial.curve_left else chosen
        if trial.matters and ((first is None and step.gain > 0) or _is_real(trial)):
            if step.formula.outcome == question.fit.design.formula.outcome or not trial.curve_left:
                return trial
            chosen = trial
        elif first is None and trial.matters:
            return None
        first = first or trial
    return chosen or first


def _mended(first: _Trial) -> _Trial | None:
    """With as many further steps as matter. None if a few are not enough."""
    last, taken, plain = first, 1, first.plain
    while last.curve_left and (following := _next_step(last.remedied, *last.curve_left)) and following.matters:
        if taken == MOST_STEPS:
            return None
        last, taken, plain = following, taken + 1, plain and following.plain
    return first if last is first else _Trial(first.question, last.remedied, plain)


def _no_curve(curvature: Curvature, textbook: Test, linear: bool) -> Ruling:
    summary = "No curve in the fitted values or in a regressor improves the fit by more than chance could."
    if textbook.p < PLAIN and linear:
        summary += (
            f" The classical RESET rejects (p = {textbook.p:.2g}), but the unequal or related errors here would make "
            "it do so, so plot the residuals."
        )
    elif curvature.partial_r2 >= LARGE_CURVE:
        summary += (
            f" One explains {curvature.partial_r2:.0%} of the residual variation, but rests on too few "
            "independent rows to tell, so plot the residuals."
        )
    return Ruling("no evidence", summary)


def judge_linearity(
    question: Question, analysis: ResidualAnalysis, curvature: Curvature, textbook: Test, significant: bool
) -> Ruling:
    if not significant:
        return _no_curve(curvature, textbook, question.fit.estimator.linear)
    fault = "The relation is curved"
    if (first := _next_step(question, analysis, curvature)) is None:
        summary = (
            f"{fault}: a curve explains {number(100 * curvature.partial_r2, 2)}% of the residual variation, and no "
            "log, square or product captures it. Plot the residuals against each regressor."
        )
        return Ruling("problem" if curvature.partial_r2 >= MATERIAL_R2 and not question.fit.focus else "minor", summary)
    mended = _mended(first) if first.matters else first
    trial, better = mended or first, (mended or first).remedied.fit
    description = described(question.fit.design.formula, better.design.formula)
    description += "" if mended else " Other curves remain, so check again."
    logged = better.design.formula.outcome != question.fit.design.formula.outcome
    lead = "With the remedy, on average" + (" and in the original units" if logged else "")
    if trial.misdescribed and not (trial.change and trial.change.grounds):
        summary = f"{fault}, and {trial.misdescribed}." + (f" {lead}, {trial.change}." if trial.change else "")
        return Ruling("problem", summary, Remedy.of(description, better.specification), trial.change)
    fault += f", and {trial.misdescribed}" if trial.misdescribed else ""
    return by_remedy(question, fault, trial.change, description, better, lead)
