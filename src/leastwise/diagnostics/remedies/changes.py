"""What a remedy does to the answer, and whether that matters."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from leastwise.diagnostics import thresholds as limits
from leastwise.diagnostics.question import Answers, Question
from leastwise.document.formatting import number
from leastwise.errors import LeastwiseError, listing
from leastwise.margins.contrasts import Answer
from leastwise.model.fit import Fit
from leastwise.model.keywords import EstimatorName, Vcov

Ground = Literal["conclusion", "estimate", "interval"]
# How far an estimate must move to be beyond noise, given it before and after.
Noise = Callable[[Answer, Answer], float]


def try_refit(
    fit: Fit, formula: str | None = None, estimator: EstimatorName | None = None, **options: Any
) -> Fit | None:
    """The changed fit, or None if this model does not allow the change."""
    try:
        return fit.refit(formula, estimator=estimator, **options)
    except LeastwiseError:
        # The focus may name a term that the new formula has replaced.
        retry = formula and fit.focus and "focus" not in options
        return try_refit(fit, formula, estimator, **options, focus=None) if retry else None


def try_vcov(fit: Fit, vcov: Vcov | None = None, **options: Any) -> Fit | None:
    try:
        return fit.with_vcov(vcov, **options)
    except LeastwiseError:
        return None


def one_error(before: Answer, after: Answer) -> float:
    """For two models that aim at different things, so that no part of their gap is put down to chance."""
    return max(before.se, after.se)


def between_models(before: Answer, after: Answer) -> float:
    """One standard error. If the second model is more precise, the two differ by √(SE₁² - SE₂²) by chance alone
    (Hausman 1978), as when a curve in a control is fitted beside a randomised treatment."""
    return max(one_error(before, after), limits.BEYOND_CHANCE * math.sqrt(max(before.se**2 - after.se**2, 0.0)))


def clearly_apart(before: Answer, after: Answer) -> float:
    """For a remedy that is noisy, or that was picked from many."""
    return max(limits.CLEAR_MOVE * one_error(before, after), between_models(before, after))


def between_samples(before: Answer, after: Answer) -> float:
    """A row that pulls an estimate also swells its robust standard error, so only the later one tells noise."""
    return limits.CLEAR_MOVE * (after.se or before.se)


def _side(found: Answer) -> int:
    return (found.low > 0) - (found.high < 0)


def _shown(found: Answer) -> str:
    ends = [number(end, 3).replace("inf", "infinity") for end in (found.low, found.high)]
    return number(found.estimate, 3) + ("" if math.isnan(found.low) else f" ({' to '.join(ends)})")


@dataclass(frozen=True)
class Change:
    """One effect `before` and `after` a remedy, each with `estimate`, `se`, `low` and `high`.

    `grounds` say why the change matters, and are empty if it does not. It also matters for the `others`.
    """

    variable: str
    before: Answer
    after: Answer
    grounds: tuple[Ground, ...] = ()
    others: tuple["Change", ...] = ()

    @property
    def move(self) -> float:
        """In the smaller of the two standard errors."""
        error = min((one.se for one in (self.before, self.after) if one.se > 0), default=math.inf)
        return abs(self.after.estimate - self.before.estimate) / error

    @property
    def widening(self) -> float:
        """The ratio of the intervals' widths."""
        first, second = (one.high - one.low for one in (self.before, self.after))
        return second / first if 0 < first < math.inf and second > 0 else 1.0

    @property
    def _outcome(self) -> str:
        old, new = _side(self.before), _side(self.after)
        if "conclusion" in self.grounds:
            return ", and " + ("changes sign" if old and new else f"{'is no longer' if old else 'becomes'} significant")
        return ", with an interval that ends close to zero either way" if old != new and self.on_edge else ""

    @property
    def on_edge(self) -> bool:
        above = _side(self.before) > 0 or _side(self.after) > 0
        first, second = (one.low if above else one.high for one in (self.before, self.after))
        return not abs(second - first) >= limits.KNIFE_EDGE * min(self.before.se, self.after.se)

    def __str__(self) -> str:
        size = ""
        if "interval" in self.grounds and math.isfinite(ratio := self.widening):
            size = f", an interval {ratio:.1f} times as wide" if ratio >= 2 else f", an interval {ratio - 1:.0%} wider"
        names = listing((other.variable for other in self.others), 4, prose=True)
        also = f". It also matters for {names}" if self.others else ""
        return f"{self.variable} goes from {_shown(self.before)} to {_shown(self.after)}{size}{self._outcome}{also}"

    def to_dict(self) -> dict[str, Any]:
        fields = ("estimate", "se", "low", "high")
        pair = {when: {name: getattr(getattr(self, when), name) for name in fields} for when in ("before", "after")}
        return {
            "variable": self.variable,
            **pair,
            "grounds": self.grounds,
            "others": [one.to_dict() for one in self.others],
        }


def _judged(question: Question, key: str, before: Answer, after: Answer, noise: Noise | None) -> Change:
    change, grounds = Change(question.name(key), before, after), list[Ground]()
    if question.is_negligible(key, before) and question.is_negligible(key, after):
        return change
    if _side(before) != _side(after) and not change.on_edge and not math.isnan(before.se + after.se):
        grounds.append("conclusion")
    if noise is None:
        grounds += ["interval"] if change.widening >= 1 + limits.MATERIAL_CHANGE else []
    elif abs(after.estimate - before.estimate) > noise(before, after):
        grounds += ["estimate"] if question.matters(key, before.estimate, after.estimate) else []
    return replace(change, grounds=tuple(grounds))


def changes(
    question: Question, after: Answers, noise: Noise | None, before: Answers | None = None
) -> dict[str, Change]:
    """By key. Without `noise` the remedy changes only the standard errors, so the intervals are judged."""
    before = question.answers if before is None else before
    return {key: _judged(question, key, before[key], after[key], noise) for key in before if key in after}


def gravest(found: Sequence[Change]) -> Change | None:
    """The one to tell, which names the others that matter."""

    def gravity(change: Change) -> tuple[bool, bool, float]:
        size = change.move + abs(math.log(change.widening))
        # Rounded, so that the first of two that are equal is told whatever the units.
        return "estimate" in change.grounds, "conclusion" in change.grounds, float(f"{size:.6g}")

    material = [change for change in found if change.grounds]
    if (first := max(material or found, key=gravity, default=None)) is None:
        return None
    return replace(first, others=tuple(change for change in material if change is not first))


def change_under(question: Question, after: Answers, noise: Noise | None) -> Change | None:
    return gravest(list(changes(question, after, noise).values()))


def beyond_noise(found: Change, clear: bool) -> Change:
    """Unless the fault is `clear`, a robust standard error must differ by more than its own sampling error."""
    ratio, df = found.after.se / found.before.se if found.before.se > 0 else 1.0, found.after.df
    real = clear or (ratio > 0 and abs(math.log(ratio)) * math.sqrt(2 * df) >= limits.NOISE_MULTIPLE)
    return found if real else replace(found, grounds=())
