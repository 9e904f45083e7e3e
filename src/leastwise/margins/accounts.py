"""Turn each estimand and its estimates into an effect with its sentences."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.document.formatting import number, percent
from leastwise.errors import in_prose, listing
from leastwise.margins.contrasts import Answer, Contrast
from leastwise.margins.cutoffs import Cutoff
from leastwise.margins.effects import Effects
from leastwise.margins.estimands import Cases, Estimand
from leastwise.margins.profile import SampleProfile
from leastwise.margins.records import Conditional, Effect, Importance
from leastwise.margins.turns import Turn, turn_interval
from leastwise.margins.wording import Outcome, Phrasing, capital, figure
from leastwise.model.fit import Fit

Interval = tuple[float, float]


@dataclass(frozen=True)
class Context:
    """What all the accounts of one fit share."""

    fit: Fit
    effects: Effects
    answers: Mapping[Contrast, Answer]

    @property
    def profile(self) -> SampleProfile:
        return self.effects.profile

    @property
    def outcome(self) -> Outcome:
        return self.effects.outcome

    @property
    def phrasings(self) -> Mapping[str, Phrasing]:
        return self.effects.phrasings

    @cached_property
    def held(self) -> str:
        kept, effects = set(self.fit.solution.columns), self.fit.statistics.absorbed_groups
        others = sum(not kept.isdisjoint(one.focal.columns.tolist()) for one in self.phrasings.values()) > 1
        if effects:
            names = in_prose(list(effects))
            within = f"within the same {names}" if len(effects) == 1 else f"net of {names} effects"
            return within + (", holding the other variables fixed" if others else "")
        return "holding the other variables fixed" if others else "without holding any other variables fixed"

    @cached_property
    def instruments(self) -> str:
        return listing((term.name for term in self.fit.design.terms if term.role == "instrument"), prose=True)


def importance(low: float, high: float, smallest: float) -> Importance:
    if low >= smallest or high <= -smallest:
        return "matters"
    return "ruled out" if -smallest < low and high < smallest else "cannot tell"


def judged_size(found: Importance, smallest: float, outcome: Outcome) -> str:
    size = figure(smallest, 6) + ("%" if outcome.mode == "log" else f" {outcome.scale}")
    return {
        "matters": f"The whole interval is beyond {size}, so the size is one that matters.",
        "ruled out": f"The interval rules out a size that matters ({size} or more, either way).",
        "cannot tell": f"The data cannot tell whether the size reaches the {size} that would matter.",
    }[found]


@dataclass(frozen=True)
class Account:
    context: Context
    estimand: Estimand
    key: str
    exposure: bool
    smallest: float | None

    @property
    def causal(self) -> bool:
        """`exposure` says that a graph identifies this effect, which is no help if the data cannot isolate it."""
        return self.exposure and not (
            self.answer.non_estimable or self.estimand.across or math.isnan(self.answer.estimate)
        )

    @property
    def phrasing(self) -> Phrasing:
        return self.context.phrasings[self.estimand.focal.slot]

    @property
    def answer(self) -> Answer:
        return self.context.answers[self.estimand.contrast]

    @property
    def other(self) -> Phrasing | None:
        """The second variable of an interaction."""
        return self.context.phrasings[self.estimand.across[0].slot] if self.estimand.across else None

    def convert(self, value: float) -> float:
        return self.context.effects.quoted(self.estimand, value)

    def converted(self, answer: Answer) -> tuple[float, float, float]:
        low, high = self.convert(answer.low), self.convert(answer.high)
        return self.convert(answer.estimate), min(low, high), max(low, high)

    @cached_property
    def instrumented(self) -> bool:
        return not set(self.estimand.contrast.columns.tolist()).isdisjoint(
            self.context.fit.design.columns["endogenous"]
        )

    @cached_property
    def weak(self) -> bool:
        summary = self.context.fit.statistics.instruments if self.instrumented else None
        return summary is not None and summary.weak

    @cached_property
    def robust_set(self) -> list[Interval] | None:
        """The set that holds under weak instruments, where it leads the account."""
        contrast, summary = self.estimand.contrast, self.context.fit.statistics.instruments
        found = summary.robust_set if summary and self.weak and len(contrast.columns) == 1 and not self.other else None
        if found is None:
            return None
        ends = ([self.convert(end * float(contrast.weights[0])) for end in piece] for piece in found.intervals)
        return sorted((min(piece), max(piece)) for piece in ends)

    @cached_property
    def interval(self) -> Interval:
        if self.robust_set is None:
            return self.converted(self.answer)[1:]
        return (self.robust_set[0][0], self.robust_set[-1][1]) if self.robust_set else (math.nan, math.nan)

    def effect(self) -> Effect:
        estimand, phrasing, (low, high) = self.estimand, self.phrasing, self.interval
        judged = self.smallest is not None and not math.isnan(low)
        conditional = (
            Conditional(along.key, along.value(at) if along.focal.levels else along.natural(at), *self.converted(found))
            for cases in estimand.cases
            for along in [self.context.phrasings[cases.along.slot]]
            for at, found in zip(cases.settings, map(self.context.answers.__getitem__, cases.contrasts), strict=True)
        )
        return Effect(
            variable=self.key,
            estimate=self.convert(self.answer.estimate),
            low=low,
            high=high,
            sentence=" ".join(self.sentences()),
            line=self._line(),
            change=self.change,
            category=estimand.focal.name if estimand.kind == "level" and not self.other else None,
            scale=self.context.outcome.scale,
            across=self.other.key if self.other else None,
            p=self.answer.p if self.robust_set is None or self.context.fit.variance.kind.inverted else math.nan,
            causal=self.causal,
            elasticity=self.elasticity,
            ratio=1 + self.convert(self.answer.estimate) / 100 if self.context.outcome.mode == "log" else None,
            per_sd=None if self.sd is None else self.context.outcome.convert(self.answer.estimate * self.sd[0]),
            importance=importance(low, high, self.smallest or 0.0) if judged else None,
            conditional=tuple(conditional),
            turning_points=tuple(phrasing.natural(turn.at) for turn in estimand.turns),
            turning_intervals=tuple((phrasing.natural(a), phrasing.natural(b)) for a, b in self._turn_intervals),
        )

    def _line(self) -> str:
        estimate, (low, high), outcome = self.convert(self.answer.estimate), self.interval, self.context.outcome
        if math.isnan(estimate):
            return "no estimate"
        size = outcome.brief(estimate) + ("" if math.isnan(low) else f" ({outcome.span(low, high)})")
        if self.other:
            return f"{size}, an interaction"
        cutoff = self.context.profile.cutoffs.get(self.estimand.focal.slot)
        place = f", at {self._at_cutoff(cutoff)}" if cutoff else ", on average" if self._is_average else ""
        if self.estimand.between is None:
            return f"{size} for {self.change.removesuffix(f' in {self.phrasing.name}')}{place}"
        if self.estimand.kind == "jump":
            return f"{size} for {self.change}"
        against, level = map(self.phrasing.value, self.estimand.between)
        return f"{size} for {level} against {against}{place}"

    @property
    def change(self) -> str:
        estimand, phrasing = self.estimand, self.phrasing
        if estimand.between is None:
            return phrasing.change
        against, level = estimand.between
        if estimand.kind == "jump":
            return f"crossing {phrasing.at(level)} from below"
        if phrasing.at(level) == phrasing.name:
            return f"having {phrasing.name}, rather than not,"
        reference = " (the reference)" if estimand.kind == "level" and against == estimand.focal.reference else ""
        return f"having {phrasing.at(level)} rather than {phrasing.value(against)}{reference}"

    @property
    def elasticity(self) -> float | None:
        outcome, log = self.context.outcome, self.phrasing.log or self.phrasing.growth
        both = outcome.mode == ("log" if self.phrasing.log else "growth")
        return self.answer.estimate * outcome.factor / log if log and both and self.sd else None

    @cached_property
    def sd(self) -> tuple[float, bool] | None:
        """The focal variable's standard deviation, and whether it is the one left within the absorbed groups."""
        fit, focal, contrast = self.context.fit, self.estimand.focal, self.estimand.contrast
        if self.estimand.kind != "slope" or self.other:
            return None
        if not (fit.design.formula.effects and focal.plain and len(contrast.columns) == 1):
            return self.context.profile.extents[focal.slot].sd, False
        within = float(fit.solution.standard_deviations[contrast.columns[0]])
        return within * math.sqrt(fit.nobs / max(fit.nobs - 1, 1)) / abs(float(contrast.weights[0])), True

    def sentences(self) -> Iterator[str]:
        if self.other and self.estimand.across:
            yield from self._interaction(self.other, self.estimand.across[1])
            return
        if math.isnan(self.answer.estimate):
            yield self._unknown()
            for cases in self.estimand.cases:
                if not all(math.isnan(self.context.answers[contrast].estimate) for contrast in cases.contrasts):
                    yield self._cases(cases)
            return
        if self.weak:
            yield self._weakness()
        yield self._headline()
        if self.elasticity is not None:
            yield f"The {'average ' if self.estimand.cases else ''}elasticity is {number(self.elasticity, 3)}."
        if self._in_odds:
            ratio, low, high = (number(1 + value / 100, 3) for value in self.converted(self.answer))
            yield f"The odds ratio is {ratio}{'' if math.isnan(self.answer.low) else f' ({low} to {high})'}."
        yield from self._overlap()
        if self.estimand.from_first:
            first = self.context.answers[self.estimand.from_first]
            yield f"Against the lowest level, {self.phrasing.value(0)}, the difference is {self._brief(first)}."
        yield from map(self._cases, self.estimand.cases)
        yield from self._shape()
        yield from self._size()
        yield from self._certainty()

    @property
    def _in_odds(self) -> bool:
        likelihood = self.context.fit.estimator.likelihood
        return bool(likelihood and likelihood.binary) and not self.context.effects.on_response

    @property
    def _is_average(self) -> bool:
        """Whether the effect differs from row to row."""
        estimand = self.estimand
        return bool(
            estimand.cases or (estimand.focal.partners and estimand.kind != "jump") or self.context.effects.on_response
        )

    def _overlap(self) -> Iterator[str]:
        if self.answer.non_estimable:
            dropped = listing(self.answer.non_estimable, prose=True)
            yield f"The data cannot separate it from {dropped}, dropped as collinear, so the estimate covers both."

    def _unknown(self) -> str:
        what = self.phrasing.name if self.estimand.between is None else self.change.rstrip(",")
        if self.estimand.kind == "absorbed":
            extent = self.context.profile.extents.get(self.estimand.focal.slot)
            if extent and extent.low == extent.high:
                return f"The fit has no estimate for {what}, which is the same in every row used."
            return f"The absorbed effects take up all the variation in {what}, so it has no estimate of its own."
        if not self.answer.non_estimable:
            return f"The fit says nothing about {what}: it has no usable slope in the rows used."
        cause = "collinear or absorbed" if self.context.fit.design.formula.effects else "constant or collinear"
        dropped = "it" if self.answer.non_estimable == (self.key,) else listing(self.answer.non_estimable, prose=True)
        overall = "overall " if self.estimand.cases else ""
        return f"The fit has no {overall}estimate for {what}, since {dropped} had to be dropped as {cause}."

    def _weakness(self) -> str:
        outcome, level = self.context.outcome, percent(self.context.fit.level)
        summary = self.context.fit.statistics.instruments
        if self.robust_set is None or summary is None or summary.robust_set is None:
            return "The instruments are weak, so neither this estimate nor its interval can be trusted."
        test = summary.robust_set.test
        lead = f"The instruments are weak, so rely on the {level} {test} interval for {self.change.rstrip(',')}"
        if not self.robust_set:
            return f"{lead}: it is empty, which means that the instruments contradict each other."
        if self.robust_set == [(self.convert(-math.inf), math.inf)]:
            return f"{lead}: it excludes no value at all."
        return f"{lead}: {' or '.join(outcome.span(*piece) for piece in self.robust_set)} in {outcome.statistic}."

    def _headline(self) -> str:
        context, outcome, estimand = self.context, self.context.outcome, self.estimand
        estimate, low, high = self.converted(self.answer)
        amount, noun = outcome.amount(estimate), outcome.statistic
        if self.causal:
            article = "the " if outcome.mode == "probability" or outcome.quantile is not None or self._in_odds else ""
            claim = f"{'raises' if estimate >= 0 else 'lowers'} {article}{noun} by {amount}"
        else:
            claim = f"is associated with {amount} {'higher' if estimate >= 0 else 'lower'} {noun}"
        openings = ["if the graph is right"] * self.causal
        if self.robust_set is not None:
            openings.append("by the unreliable point estimate")
        openings += [f"using only the variation that comes from {context.instruments}"] * self.instrumented
        if cutoff := context.profile.cutoffs.get(estimand.focal.slot):
            openings.append(f"at {self._at_cutoff(cutoff)}, where {self.phrasing.name} switches")
        elif estimand.at_mean:
            openings.append(f"at the mean of {self.phrasing.name}")
        elif self._is_average:
            openings.append("averaged over the sample")
        elif outcome.mode == "level" and outcome.quantile is None:
            claim += " on average"
        if self.robust_set is None:
            claim += outcome.interval(low, high, context.fit.level)
        return capital(f"{', '.join([*openings, self.change])} {claim}, {context.held}.")

    def _brief(self, answer: Answer) -> str:
        estimate, low, high = self.converted(answer)
        outcome = self.context.outcome
        if math.isnan(estimate):
            return "not estimable"
        if estimate == low == high == 0:
            return "0 by construction"
        return outcome.brief(estimate) + ("" if math.isnan(low) else f" ({outcome.span(low, high)})")

    def _at_cutoff(self, cutoff: Cutoff) -> str:
        return self.context.phrasings[cutoff.running].at(cutoff.at)

    def _at_means(self, apart_from: str) -> str:
        """Names the variables that had to be set somewhere."""
        focal = self.estimand.focal
        slots = ([focal.slot] if focal.curved and self.estimand.kind == "slope" else []) + focal.partners
        cutoffs = self.context.profile.cutoffs
        cutoff = cutoffs.get(focal.slot) or cutoffs.get(apart_from)
        determined = {apart_from, *cutoffs, *([cutoff.running] if cutoff else [])}
        others = [self.context.phrasings[slot] for slot in slots if slot not in determined]
        others = [] if self.context.effects.on_response else others
        numbers, groups = ([one.name for one in others if (one.focal.levels is None) == kind] for kind in (True, False))
        means = (
            f", with {listing(numbers, prose=True)} at {'its mean' if len(numbers) == 1 else 'their means'}"
            if numbers
            else ""
        )
        place = f", at {self._at_cutoff(cutoff)}" if cutoff and cutoff.running in slots else ""
        return place + means + (f", averaged over {listing(groups, prose=True)}" if groups else "")

    def _cases(self, cases: Cases) -> str:
        along = self.context.phrasings[cases.along.slot]
        noun = "slope" if self.estimand.kind == "slope" else "difference"
        listed = [
            f"{self._brief(self.context.answers[contrast])} where {along.at(setting)}"
            for setting, contrast in zip(cases.settings, cases.contrasts, strict=True)
        ]
        if cases.along is self.estimand.focal:
            lead = "The fitted slope is not constant"
        else:
            lead = f"The fitted {noun} varies with {along.name}"
        values = f"from {listed[0]} to {listed[1]}" if cases.extremes else in_prose(listed)
        return f"{lead}{self._at_means(cases.along.slot)}: {values}."

    @cached_property
    def _turn_intervals(self) -> list[Interval]:
        fit, profile, answers = self.context.fit, self.context.profile, self.context.answers
        return [
            (math.nan, math.nan) if self.weak else turn_interval(fit, profile, self.estimand.focal, t, answers[t.slope])
            for t in self.estimand.turns
        ]

    def _shape(self) -> Iterator[str]:
        phrasing, turns = self.phrasing, self.estimand.turns
        if not turns:
            return
        extent, level = self.context.profile.extents[phrasing.focal.slot], percent(self.context.fit.level)
        digits = 3 + max(0, int(math.log10(max(abs(extent.mean) / extent.sd, 1))))

        def place(turn: Turn, interval: Interval) -> str:
            text = f"a {'peak' if turn.peak else 'trough'} at {phrasing.value(turn.at, digits)}"
            if math.isnan(interval[0]):
                return text
            low, high = (phrasing.value(end, digits) if math.isfinite(end) else "" for end in interval)
            return f"{text} ({level} interval {low or 'from below the data'} to {high or 'beyond the data'})"

        places = listing(map(place, turns, self._turn_intervals), 6, prose=True)
        count = "a turning point" if len(turns) == 1 else f"{len(turns)} turning points"
        yield f"The fitted curve has {count} inside the data{self._at_means(phrasing.focal.slot)}: {places}."
        if len(turns) == 1 and np.isinf(self._turn_intervals).any():
            yield "So the data does not show that the true curve turns."

    def _interaction(self, other: Phrasing, setting: int) -> Iterator[str]:
        context, outcome, (estimate, low, high) = self.context, self.context.outcome, self.converted(self.answer)
        if math.isnan(estimate):
            yield f"The fit cannot tell how the effect of {self.phrasing.name} varies with {other.name}."
            return
        if self.weak:
            yield self._weakness()
        place = (
            f"with {other.change}"
            if context.effects.is_continuous(other.focal)
            else f"where {other.at(setting)} than where {other.at(other.focal.reference)}"
        )
        gap = "ratio of" if outcome.mode == "log" else "difference in"
        yield (
            f"The {gap} {outcome.statistic} that goes with {self.change} is {outcome.amount(estimate)} "
            f"{'higher' if estimate >= 0 else 'lower'} {place}{outcome.interval(low, high, context.fit.level)}"
            f"{self._at_means(other.focal.slot)}."
        )
        yield from self._overlap()
        yield from self._certainty("the data does not show that it varies")

    def _size(self) -> Iterator[str]:
        phrasing, outcome = self.phrasing, self.context.outcome
        if self.sd is None or self.robust_set is not None or phrasing.standardised:
            return
        sd, within = self.sd
        if phrasing.dated and sd > 200:
            yield f"A year corresponds to {outcome.brief(outcome.convert(self.answer.estimate * 365.25))}."
            return
        if phrasing.log:
            size = f"a rise of {number(100 * float(np.expm1(sd * phrasing.log)), 3)}%"
        else:
            size = (
                f"{figure(sd / phrasing.step)} points" if phrasing.growth else f"{figure(sd)} {phrasing.units}".strip()
            )
        lead = (
            f"At the {'central' if self.estimand.at_mean else 'average'} slope, one"
            if self.estimand.cases or self.context.effects.on_response
            else "One"
        )
        effect = outcome.brief(outcome.convert(self.answer.estimate * sd))
        yield f"{lead} standard deviation{' within groups' if within else ''} ({size}) corresponds to {effect}."

    def _certainty(self, doubt: str = "the direction is uncertain") -> Iterator[str]:
        (low, high), outcome = self.interval, self.context.outcome
        if math.isnan(low):
            if self.context.fit.estimator.has_standard_errors and self.robust_set is None:
                yield "It has no standard error, so there is no interval."
            return
        if any(first <= 0 <= last for first, last in self.robust_set or [self.interval]):
            yield f"The interval includes zero, so {doubt}."
        if self.smallest is not None:
            yield judged_size(importance(low, high, self.smallest), self.smallest, outcome)
