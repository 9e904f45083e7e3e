"""Intervals along an event study, and the test of its leads."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.errors import counted
from leastwise.estimators.event_path import EventPath
from leastwise.model.estimation import Estimation
from leastwise.model.event_terms import EventTerm, event_terms, written_path
from leastwise.vcov.records import Test, TestName
from leastwise.vcov.wald import Inference, degrees_of_freedom, infer, joint_test

PRETREND, PARALLEL = "Pre-trend", "trends were parallel before treatment"
# A joint test needs this many degrees of freedom for each restriction. If it lacks them, neighbouring leads are pooled.
DF_PER_LEAD = 2.0
_POOLS = (16, 8, 4, 2, 1)


@dataclass(frozen=True, eq=False)
class EventStudy:
    """`written` is the formula's term, unless the estimator made the path. Periods before `earliest` are not shown."""

    path: EventPath
    level: float
    earliest: float
    written: EventTerm | None

    def __getstate__(self) -> dict[str, object]:
        """With every part computed, since degrees of freedom may take a pass over the data."""
        return self.__dict__ | {name: getattr(self, name) for name in ("df", "pretrend", "drift", "average")}

    @property
    def evident(self) -> bool:
        return self.written is None or self.written.evident

    @cached_property
    def df(self) -> Array:
        return degrees_of_freedom(self.path.vcov, self.path.weights)

    @cached_property
    def pointwise(self) -> Inference:
        """For every period of the path."""
        return self._inference(self.level)

    def _inference(self, level: float) -> Inference:
        return infer(self.path.vcov, self.path.estimates, level, self.path.weights, self.df)

    def shown(self, level: float, *, simultaneous: bool = False) -> tuple[Array, list[str], Inference]:
        """The periods, their names and their estimates, with a zero for the reference.

        Simultaneous intervals all cover at once, however the estimates are correlated (Šidák 1967).
        """
        path, kept = self.path, self.path.periods >= self.earliest
        count = max(int(np.isfinite(self.pointwise.se[kept]).sum()), 1) if simultaneous else 1
        periods, at = path.periods[kept], int(np.searchsorted(path.periods[kept], path.reference))
        found = Inference(*(np.insert(own[kept], at, np.nan) for own in self._inference(level ** (1 / count))))
        found.estimate[at] = 0.0
        terms = [term for term, own in zip(path.terms, kept, strict=True) if own]
        return np.insert(periods, at, path.reference), [*terms[:at], path.reference_term, *terms[at:]], found

    @cached_property
    def leads(self) -> Array:
        """The places of those that have a standard error."""
        return np.flatnonzero((self.path.periods < self.path.first_effect) & np.isfinite(self.pointwise.se))

    def _combined(self, places: Array, shares: Array) -> Inference:
        weights = shares @ self.path.weights[places]
        return infer(self.path.vcov, np.array([shares @ self.path.estimates[places]]), self.level, weights[None])

    @cached_property
    def _averaged(self) -> tuple[Array, Array]:
        """The places from adoption on, and their shares of the treated weight. Any without an error is left out."""
        after = self.path.periods >= 0
        known = after & np.isfinite(self.pointwise.se)
        places = np.flatnonzero(known if known.any() else after)
        return places, self.path.sizes[places] / self.path.sizes[places].sum()

    @property
    def average_weights(self) -> Array:
        places, shares = self._averaged
        return np.asarray(shares @ self.path.weights[places])

    @cached_property
    def average(self) -> Inference | None:
        return self._combined(*self._averaged) if len(self._averaged[0]) else None

    @cached_property
    def drift(self) -> Inference | None:
        """The slope per period of a line through the leads and the reference, each by its treated weight."""
        if not len(self.leads):
            return None
        sizes, periods = self.path.sizes[self.leads], self.path.periods[self.leads]
        centre = (sizes @ periods + sizes.max() * self.path.reference) / (sizes.sum() + sizes.max())
        spread = sizes @ (periods - centre) ** 2 + sizes.max() * (self.path.reference - centre) ** 2
        return self._combined(self.leads, sizes * (periods - centre) / spread)

    @cached_property
    def pretrend(self) -> Test:
        if not (count := len(self.leads)):
            known = (self.path.periods < self.path.first_effect).any()
            reason = "No lead has a standard error." if known else "It takes two periods before treatment."
            return Test(PRETREND, PARALLEL, np.nan, None, np.nan, note=reason)
        for pools in (count, *(pools for pools in _POOLS if pools < count)):
            test = self._test_of_leads(pools)
            if test.p >= 0 and isinstance(test.df, tuple) and test.df[1] >= DF_PER_LEAD * pools:
                break
        variant = counted(count, "lead") + (f" in {counted(pools, 'group')}" if pools < count else "")
        return replace(test, name=TestName(PRETREND, variant))

    def _test_of_leads(self, pools: int) -> Test:
        path, shares = self.path, np.zeros((pools, len(self.path.periods)))
        for own, places in zip(shares, np.array_split(self.leads, pools), strict=True):
            own[places] = path.sizes[places] / path.sizes[places].sum()
        return joint_test(path.vcov, shares @ path.weights, shares @ path.estimates, PRETREND, PARALLEL)


def event_studies(fit: Estimation) -> tuple[EventStudy, ...]:
    """The estimator's own, or else those that the formula spells out."""
    level = fit.specification.level
    if path := fit.estimator.event_path(fit.variance.kind, fit.solution):
        return (EventStudy(path, level, fit.estimator.earliest_shown, None),)
    return tuple(EventStudy(written_path(fit, term), level, -np.inf, term) for term in event_terms(fit.solution))
