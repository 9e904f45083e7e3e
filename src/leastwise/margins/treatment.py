"""The account of a treatment: its average effect, its path, and what a breach of parallel trends would do."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.document.formatting import p_clause
from leastwise.errors import counted, in_prose
from leastwise.hints import function
from leastwise.margins.accounts import importance, judged_size
from leastwise.margins.contrasts import Answer, single_answer
from leastwise.margins.records import Effect
from leastwise.margins.wording import Outcome, Vocabulary
from leastwise.model.event_study import EventStudy
from leastwise.model.fit import Fit

MOST_LISTED = 3


def average_effect(fit: Fit, study: EventStudy) -> Answer:
    """The fit's own estimate, or the average of the terms that follow adoption."""
    found = study.average if study.written else fit.statistics.inference
    return Answer() if found is None else single_answer(found)


def treatment_key(fit: Fit, study: EventStudy) -> str:
    return study.written.term.name if study.written else fit.terms[0]


@dataclass(frozen=True)
class TreatmentAccount:
    fit: Fit
    study: EventStudy
    outcome: Outcome
    words: Vocabulary
    smallest: float | None

    @property
    def answer(self) -> Answer:
        return average_effect(self.fit, self.study)

    @property
    def name(self) -> str:
        if self.study.written:
            return "the treatment"
        return ":".join(self.words.name(variable.expression) for variable in self.fit.design.formula.terms[0])

    def _converted(self, *values: float) -> list[float]:
        return list(map(self.outcome.convert, values))

    def _brief(self, estimate: float, low: float, high: float) -> str:
        estimate, low, high = self._converted(estimate, low, high)
        return self.outcome.brief(estimate) + ("" if math.isnan(low) else f" ({self.outcome.span(low, high)})")

    def effect(self) -> Effect:
        found = self.answer
        estimate, low, high = self._converted(found.estimate, found.low, found.high)
        return Effect(
            variable=treatment_key(self.fit, self.study),
            estimate=estimate,
            low=low,
            high=high,
            sentence=" ".join([*self._average(), *self._path(), *self._before(), *self._breach()]),
            headline=" ".join(self._average()),
            line=f"{self._brief(found.estimate, found.low, found.high)} on the treated rows",
            change=f"adopting {self.name}",
            scale=self.outcome.scale,
            p=found.p,
            ratio=1 + estimate / 100 if self.outcome.mode == "log" else None,
            importance=None if self.smallest is None or math.isnan(low) else importance(low, high, self.smallest),
        )

    def _average(self) -> Iterator[str]:
        found, outcome, path = self.answer, self.outcome, self.study.path
        estimate, low, high = self._converted(found.estimate, found.low, found.high)
        article = "the " if outcome.mode == "probability" else ""
        rows = f"the periods after {path.dates[path.reference]}" if path.dates else "the treated rows"
        yield (
            f"If the treated units would otherwise have moved in parallel with the others, {self.name} "
            f"{'raises' if estimate >= 0 else 'lowers'} {article}{outcome.statistic} by {outcome.amount(estimate)}"
            f"{outcome.interval(low, high, self.fit.level)}, on average over {rows}."
        )
        if math.isnan(low):
            yield "It has no standard error, so there is no interval."
            return
        if low <= 0 <= high:
            yield "The interval includes zero, so the direction is uncertain."
        if self.smallest is not None:
            yield judged_size(importance(low, high, self.smallest), self.smallest, outcome)

    def _when(self, period: int) -> str:
        if dates := self.study.path.dates:
            return f"in {dates[period]}"
        return (
            f"after {counted(period, 'period')}"
            if period > 0
            else f"{counted(-period, 'period')} before"
            if period
            else "at adoption"
        )

    def _path(self) -> Iterator[str]:
        path, found = self.study.path, self.study.pointwise
        after = np.flatnonzero((path.periods >= max(path.first_effect, self.study.earliest)) & np.isfinite(found.se))
        # The last periods may rest on very few units.
        after = after[path.sizes[after] >= path.sizes[after].max(initial=0.0) / 4]
        if len(after) < 2:
            return
        shown = after[np.linspace(0, len(after) - 1, min(len(after), MOST_LISTED)).round().astype(int)]
        steps = [
            f"{self._brief(found.estimate[at], found.low[at], found.high[at])} {self._when(int(path.periods[at]))}"
            for at in shown
        ]
        yield f"The effect is {in_prose(steps)}."
        if not path.dates and path.sizes[after[-1]] < 0.9 * path.sizes[after[0]]:
            yield "Fewer units are seen in the later periods, so the path mixes time with who is counted."

    def _before(self) -> Iterator[str]:
        test, drift = self.study.pretrend, self.study.drift
        if drift is None or not test.p >= 0:
            yield f"Trends before treatment cannot be compared. {test.note}"
            return
        slope = self._brief(drift.estimate[0], drift.low[0], drift.high[0])
        verdict = "were not parallel" if test.p < 1 - self.fit.level else "do not differ clearly"
        yield f"Before treatment the trends {verdict} (p {p_clause(test.p)}): the gap moved by {slope} a period."

    def _breach(self) -> Iterator[str]:
        """The steady drift that would account for the estimate, and for the nearer end of its interval."""
        found, periods, drift = self.answer, self.study.path.drift_periods, self.study.drift
        if not periods > 0 or not found.estimate:
            return
        nearest = min(found.low, found.high, key=abs) if found.low * found.high > 0 else None
        whole, part = (
            self.outcome.brief(self.outcome.convert(size / periods)) for size in (found.estimate, nearest or 0.0)
        )
        also = "" if nearest is None else f", and one of {part} would bring its interval to zero"
        yield f"A drift of {whole} a period, apart from the treatment, would erase the estimate{also}."
        if drift is not None and nearest is not None and math.isfinite(drift.se[0]):
            reach = (drift.high[0] if nearest > 0 else -drift.low[0]) * periods
            if reach >= abs(nearest):
                which = "either" if reach >= abs(found.estimate) else "the smaller"
                yield f"The earlier periods cannot rule out {which} drift."
            else:
                yield "The earlier periods rule out such a drift, unless it began with the treatment."

    def notes(self) -> Iterator[str]:
        yield (
            "No test can show that trends would have stayed parallel. Anything else that changed for the treated units "
            "at about the same time is counted as the effect."
        )
        if self.study.written and self.study.written.relative:
            yield (
                "If units adopt at different times, these terms can mix up their effects. "
                + function("did")
                + " does not."
            )
