"""Callaway and Sant'Anna's (2021) estimator, against the units that are not yet treated."""

import numpy as np

from leastwise.engine.sample import Sample
from leastwise.estimators.did.adoption import NEVER
from leastwise.estimators.did.averages import Averages, Targets
from leastwise.estimators.did.comparison import Comparison
from leastwise.estimators.did.long_differences import LongDifferences
from leastwise.estimators.did.panel import NO_COMPARISON, Clusters, Panel


class CohortComparison(Comparison):
    def __init__(self, sample: Sample, panel: Panel, clusters: Clusters | None) -> None:
        self._differences = LongDifferences(panel, panel.means, clusters)
        self.overall, compared = self._differences.averages(Targets(0, NEVER, pooled=True))
        if (lost := (panel.events >= 0) & ~compared).any():
            sample, panel = sample.without((NO_COMPARISON, panel.marking(lost))), panel.take(~lost)
        self.sample, self.panel, self.clusters, self.means = sample, panel, clusters, panel.means[-1]
        self.residual = np.eye(1, sample.design.width, sample.design.width - 1)[0]
        self.controls = list(range(2, sample.design.width - 1))

    def by_period(self, leads: Targets, effects: Targets) -> list[Averages]:
        return [self._differences.averages(Targets(leads.first, effects.last))[0]]

    def drift_periods(self) -> float:
        return self.mean_over_treated(self.panel.events) + 1 + self.panel.anticipation
