"""The effects that a fit estimates, under the keys and names by which a user asks for them."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from leastwise.errors import LeastwiseError, suggestion
from leastwise.formula.expressions import columns_of
from leastwise.formula.hypotheses import loose
from leastwise.margins.contrasts import Answer, Contrast, answer
from leastwise.margins.estimands import Estimand, estimands_of, interaction_estimands
from leastwise.margins.focal import Logs, threshold
from leastwise.margins.jacobian import FocalVariable
from leastwise.margins.profile import SampleProfile
from leastwise.margins.responses import Move, answers_for, average_moves
from leastwise.margins.wording import Outcome, Phrasing, Vocabulary, figure
from leastwise.model.fit import Fit
from leastwise.model.focus import named_columns, named_variables

NO_WORDS = Vocabulary({}, {})


@dataclass(frozen=True, eq=False)
class Effects:
    """`phrasings` are by slot, and `estimands` by key: a variable's name, a level's term, or two joined by a colon.

    Their contrasts are of the linear predictor. With `on_response`, their answers are of the mean that it gives.
    """

    profile: SampleProfile
    outcome: Outcome
    phrasings: Mapping[str, Phrasing]
    estimands: Mapping[str, Estimand]
    on_response: bool

    @classmethod
    def of(
        cls, fit: Fit, words: Vocabulary = NO_WORDS, *, logs: Logs = True, on_response: bool | None = None
    ) -> "Effects":
        """By default a probability is read on its own scale, and a Poisson mean in logs."""
        profile, likelihood = SampleProfile.of(fit, logs=logs), fit.estimator.likelihood
        on_response = likelihood is not None and (likelihood.binary if on_response is None else on_response)
        phrasings = _phrasings(profile, words)
        main = (estimand for focal in profile.jacobian.focals.values() for estimand in estimands_of(profile, focal))
        estimands = {_key(estimand, phrasings): estimand for estimand in (*main, *interaction_estimands(profile))}
        outcome = Outcome.of(fit, profile.outcome.binary, words, on_response=on_response)
        return cls(profile, outcome, phrasings, estimands, on_response)

    def answers(self, fit: Fit, estimands: Collection[Estimand]) -> dict[Contrast, Answer]:
        """For every contrast of these estimands."""
        found = answer(fit, [contrast for estimand in estimands for contrast in estimand.contrasts])
        sums = {own: parts for one in estimands if self.on_response for own, parts in self._moves(one)}
        if not sums:
            return found
        (averages,) = average_moves(fit, self.profile, (move for parts in sums.values() for move in parts)).values()
        totals = np.array([sum(size * averages[move] for move, size in parts.items()) for parts in sums.values()])
        return found | dict(zip(sums, answers_for(fit, totals, [found[contrast] for contrast in sums]), strict=True))

    def _moves(self, estimand: Estimand) -> Iterator[tuple[Contrast, dict[Move, float]]]:
        """Each contrast, as a weighted sum of moves."""
        slot, between = estimand.focal.slot, estimand.between
        if estimand.kind == "absorbed":
            return
        if estimand.kind == "jump" and between:
            between = math.nextafter(between[0], -math.inf), math.nextafter(between[0], math.inf)
        move = Move(slot, between, ((slot, self.profile.extents[slot].mean),) if estimand.at_mean else ())
        if estimand.across:
            other, setting = estimand.across
            if self.is_continuous(other):
                step = 1e-4 * self.profile.extents[other.slot].sd
                sides = {move._replace(nudged=((other.slot, side * step),)): side / step / 2 for side in (-1, 1)}
            else:
                sides = {
                    move._replace(at=((other.slot, at),)): side for at, side in ((other.reference, -1), (setting, 1))
                }
            yield estimand.contrast, sides
            return
        yield estimand.contrast, {move: 1.0}
        if estimand.from_first and between:
            yield estimand.from_first, {Move(slot, (0, between[1])): 1.0}
        for cases in estimand.cases:
            for at, contrast in zip(cases.settings, cases.contrasts, strict=True):
                yield contrast, {move._replace(at=((cases.along.slot, at),)): 1.0}

    @cached_property
    def names(self) -> dict[str, set[str]]:
        """By key, all that it may be called, loosely spelled."""
        return {key: _other_names(self.profile, key, estimand) for key, estimand in self.estimands.items()}

    def step(self, estimand: Estimand) -> float:
        """The change that an effect is quoted for, in the scale of its contrast."""
        own = self.phrasings[estimand.focal.slot].step if estimand.kind == "slope" else 1.0
        other = estimand.across[0] if estimand.across else None
        return own * self.phrasings[other.slot].step if other and self.is_continuous(other) else own

    def quoted(self, estimand: Estimand, value: float) -> float:
        """A value of the contrast, in the scale that sentences and `smallest` use."""
        return self.outcome.convert(value * self.step(estimand))

    def is_continuous(self, focal: FocalVariable) -> bool:
        return focal.levels is None and not self.profile.extents[focal.slot].binary

    def in_focus(self, focus: Sequence[str]) -> list[str]:
        """The keys of the effects that these variables or terms enter, in their order."""
        return list(dict.fromkeys(key for name in focus for key in self._named(name)))

    def _named(self, name: str) -> list[str]:
        jacobian = self.profile.jacobian
        if variables := named_variables(jacobian.design, name):
            slots = {slot for variable in variables for slot in jacobian.reads[variable]}
            # Of the variables that share an expression with it, as in I(x * z), only its own counts.
            own = {one.focal.slot for key, one in self.estimands.items() if loose(name) in self.names[key]}
            slots = slots & own or slots
            return [
                key
                for key, one in self.estimands.items()
                if one.focal.slot in slots or (one.across and one.across[0].slot in slots)
            ]
        columns = set(named_columns(jacobian.design, name))
        entered = {key: set(one.contrast.columns.tolist()) for key, one in self.estimands.items()}
        alone = [key for key, own in entered.items() if loose(name) in self.names[key] or (own and own <= columns)]
        return alone or [key for key, own in entered.items() if own & columns]

    def thresholds(self, smallest: Any) -> dict[str, float]:
        """The smallest effects of interest, by key. A category's name covers all its levels."""
        if smallest is None:
            return {}
        names, found = self.names, dict[str, float]()
        for name, size in (smallest if isinstance(smallest, Mapping) else dict.fromkeys(names, smallest)).items():
            if not isinstance(size, Real) or isinstance(size, bool) or not 0 < float(size) < math.inf:
                raise LeastwiseError(f"smallest takes a positive number, or one for each variable; not {size!r}.")
            keys = [name] if name in names else [key for key, own in names.items() if loose(str(name)) in own]
            if not keys:
                raise LeastwiseError(f"smallest names {name!r}, which is not explained. {suggestion(str(name), names)}")
            found |= {key: float(size) for key in keys if key == name or key not in found}
        return found


def _phrasings(profile: SampleProfile, words: Vocabulary) -> dict[str, Phrasing]:
    phrasings = {slot: Phrasing.of(profile, focal, words) for slot, focal in profile.jacobian.focals.items()}
    uses = Counter(phrasing.key for phrasing in phrasings.values())
    return {slot: replace(one, key=one.focal.name) if uses[one.key] > 1 else one for slot, one in phrasings.items()}


def _key(estimand: Estimand, phrasings: dict[str, Phrasing]) -> str:
    phrasing = phrasings[estimand.focal.slot]
    if estimand.across:
        other, setting = estimand.across
        second = other.level_term(setting) if other.levels else phrasings[other.slot].key
        return f"{_key(replace(estimand, across=None), phrasings)}:{second}"
    if estimand.between is None or estimand.kind == "indicator":
        return phrasing.key
    level = estimand.between[1]
    return f"{phrasing.key} > {figure(level, 12)}" if estimand.kind == "jump" else estimand.focal.level_term(int(level))


def _other_names(profile: SampleProfile, key: str, estimand: Estimand) -> set[str]:
    """Loosely spelled: the key, the variables that the focal variable enters, and its column."""
    focal, jacobian = estimand.focal, profile.jacobian
    if estimand.across:
        columns = estimand.contrast.columns
        terms = [key, jacobian.design.names[columns[0]]] if len(columns) == 1 else [key]
        return set(map(loose, terms))
    own = {variable for term in focal.terms for variable in term.term if jacobian.reads[variable] == [focal.slot]}
    jumps = {v: found[1] for v in own if v in jacobian.formulas and (found := threshold(jacobian.formulas[v]))}
    if estimand.kind == "jump":
        return set(map(loose, [key, *(v.name for v, bound in jumps.items() if (bound, bound) == estimand.between)]))
    return set(map(loose, [key, *(v.name for v in own if v not in jumps), *columns_of(focal.expression)]))
