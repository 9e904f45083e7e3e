"""The user's question: the effects that they care about, and what other fits say of the very same effects."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.diagnostics.thresholds import MATERIAL_CHANGE
from leastwise.diagnostics.unlogged import in_original_units
from leastwise.formula.expressions import Call
from leastwise.margins.contrasts import Answer, Contrast, answer
from leastwise.margins.effects import Effects
from leastwise.margins.estimands import Estimand
from leastwise.margins.focal import Logs
from leastwise.model.fit import Fit

Answers = Mapping[str, Answer]
# Without a focus, a category of more levels than this is taken for a control.
MOST_LEVELS = 12
MEAN = "Intercept"


@dataclass(frozen=True, eq=False)
class Question:
    """It is about the fit's focus or, without one, every variable. Nothing is computed until a fault is found."""

    fit: Fit
    smallest: Any = None
    logs: Logs = True
    on_response: bool | None = None

    @cached_property
    def effects(self) -> Effects:
        return Effects.of(self.fit, logs=self.logs, on_response=self.on_response)

    @cached_property
    def estimands(self) -> dict[str, Estimand]:
        every = self.effects.estimands
        if self.fit.focus:
            named, cutoffs = self.effects.in_focus(self.fit.focus), self.effects.profile.cutoffs
            # The slopes on either side of a cutoff are there only to measure the jump.
            jumps = {every[key].focal.slot for key in named} & cutoffs.keys()
            return {key: one for key in named if not ((one := every[key]).across and one.across[0].slot in jumps)}
        few = {key: one for key, one in every.items() if len(one.focal.levels or ()) <= MOST_LEVELS}
        return few or dict(every)

    @cached_property
    def contrasts(self) -> dict[str, Contrast]:
        """A model with no variables asks for the mean."""
        contrasts = {key: one.contrast for key, one in self.estimands.items()}
        return contrasts or ({MEAN: Contrast.of([0], [1.0])} if MEAN in self.fit.coef else {})

    @cached_property
    def answers(self) -> Answers:
        return self._answers_of(self.fit)

    def _answers_of(self, fit: Fit, estimands: Mapping[str, Estimand] | None = None) -> Answers:
        """Of a fit with this one's solution."""
        if not (estimands := self.estimands if estimands is None else estimands) and not self.estimands:
            return _known(fit, self.contrasts, answer(fit, list(self.contrasts.values())))
        found = self.effects.answers(fit, estimands.values())
        return _known(fit, {key: one.contrast for key, one in estimands.items()}, found)

    @cached_property
    def thresholds(self) -> dict[str, float]:
        return self.effects.thresholds(self.smallest)

    def name(self, key: str) -> str:
        """As in the fit's table, whose scale the answers have."""
        estimand = self.estimands.get(key)
        if estimand is None:
            return key
        if estimand.across and len(estimand.contrast.columns) == 1:
            return self.fit.design.names[int(estimand.contrast.columns[0])]
        return estimand.focal.name if estimand.kind == "slope" and not estimand.across else key

    def matters(self, key: str, first: float, second: float) -> bool:
        """Whether two values of an effect differ by a tenth of the first, or else by the smallest size of interest."""
        if key not in self.thresholds:
            return abs(second - first) > MATERIAL_CHANGE * abs(first)
        before, after = (self.effects.quoted(self.estimands[key], value) for value in (first, second))
        return abs(after - before) >= self.thresholds[key]

    def is_negligible(self, key: str, found: Answer) -> bool:
        """Whether the interval rules out the smallest size of interest."""
        return key in self.thresholds and all(
            abs(self.effects.quoted(self.estimands[key], end)) < self.thresholds[key] for end in (found.low, found.high)
        )

    def about(self, other: Fit) -> "Question":
        """The same question of a changed model. A variable that the remedy logs is still read per unit."""
        logs = {focal.expression for focal in self.effects.profile.jacobian.numeric}
        same_scale = other.design.formula.outcome == self.fit.design.formula.outcome
        return replace(self, fit=other, smallest=self.smallest if same_scale else None, logs=logs)

    def under(self, other: "Fit | Question") -> Answers:
        """The other fit's answers, where it has the same effects, and on this fit's scale."""
        if isinstance(other, Fit) and other.solution is self.fit.solution:
            return self._answers_of(other)
        asked = self.about(other) if isinstance(other, Fit) else other
        if not self.estimands:
            return asked.answers if asked.fit.design.names[-1] == self.fit.design.names[-1] else {}
        shared = {key: one for key, one in asked.effects.estimands.items() if self._is_same(key, asked)}
        if logs_outcome(self.fit, asked.fit):
            return in_original_units(asked.fit, asked.effects.profile, shared)
        return asked._answers_of(asked.fit, shared) if shared else {}

    def _is_same(self, key: str, other: "Question") -> bool:
        """A level means something else once its reference has gone."""
        if key not in self.estimands:
            return False
        pair = (self.estimands[key], other.effects.estimands[key])
        ends = [
            [one.focal.levels.names[int(at)] for at in one.between] for one in pair if one.focal.levels and one.between
        ]
        return ends[:1] == ends[1:]

    def carried_to(self, other: Fit, rename: Callable[[str], str]) -> Answers:
        """From a fit whose coefficients mean the same under other names, as those of differences do."""
        places, contrasts = {name: at for at, name in enumerate(other.design.names)}, {}
        for key, contrast in self.contrasts.items():
            names = [rename(self.fit.design.names[column]) for column in contrast.columns]
            if all(name in places for name in names):
                contrasts[key] = Contrast.of([places[name] for name in names], contrast.weights)
        return _known(other, contrasts, answer(other, list(contrasts.values())))


def logs_outcome(first: Fit, second: Fit) -> bool:
    return second.design.formula.outcome.expression == Call("log", first.design.formula.outcome.expression)


def _known(fit: Fit, contrasts: Mapping[str, Contrast], found: Mapping[Contrast, Answer]) -> Answers:
    """Those that have an estimate. A fit without standard errors borrows the textbook ones, to tell noise by."""
    known = {
        key: found[one] for key, one in contrasts.items() if len(one.columns) and not math.isnan(found[one].estimate)
    }
    if fit.estimator.has_standard_errors:
        return known
    factor = np.zeros((fit.design.width, len(fit.terms)))
    factor[fit.solution.columns] = fit.solution.estimate.bread_factor * fit.sigma
    errors = {key: float(np.linalg.norm(contrasts[key].weights @ factor[contrasts[key].columns])) for key in known}
    return {key: one._replace(se=errors[key]) for key, one in known.items()}
