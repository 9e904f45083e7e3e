"""What the methods share: the event study, and standard errors for any of their averages."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from leastwise.blocks.accumulators import distinct
from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import GroupIndex
from leastwise.design.matrix import Matrix
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.estimators.did.adoption import NEVER
from leastwise.estimators.did.averages import Averages, Targets
from leastwise.estimators.did.panel import Clusters, Panel
from leastwise.estimators.event_path import EventPath
from leastwise.vcov.cluster_parts import ClusterParts, from_parts
from leastwise.vcov.clustered import Clustered
from leastwise.vcov.covariance import Covariance, CovarianceEstimate
from leastwise.vcov.estimate import Estimate


@dataclass(frozen=True, eq=False, kw_only=True)
class _WithinCells(Estimate):
    """Scores from how rows differ within their unit and period, for repeated cross-sections of independent draws.

    `residual` combines the columns into what the controls leave of the outcome, and `means` are its means by cell.
    """

    key: GroupIndex
    means: Array
    row_weights: Sequence[Callable[[Rows], Array]]
    kept: Array

    has_hat_matrix = False

    def scores(self, rows: Rows) -> tuple[Matrix, Array]:
        values = rows.matrix.combine(self.residual) / (1.0 if rows.sqrt_weights is None else rows.sqrt_weights)
        weights = np.vstack([own(rows) for own in self.row_weights])[self.kept]
        return Matrix(weights), values - self.means.take(self.key.codes(rows.block))


class Comparison(ABC):
    """One method at work on one sample, which has only the rows that it uses. So has the `panel`.

    `residual` combines the sample's columns into the outcome, less whatever the method fits row by row, and `means`
    are its means by cell. `controls` are the design's columns that the method adjusts for.
    """

    sample: Sample
    panel: Panel
    clusters: Clusters | None
    residual: Array
    means: Array
    controls: list[int]
    overall: Averages
    # Every period before adoption enters the baseline.
    pooled_baseline: ClassVar[bool] = False

    @abstractmethod
    def by_period(self, leads: Targets, effects: Targets) -> list[Averages]:
        """For the event times before the reference period, and after it."""

    @abstractmethod
    def drift_periods(self) -> float:
        """The bias of the overall effect, were the treated to drift from their comparison by 1 in each period."""

    def covariance(self, kind: Covariance, found: Sequence[Averages], nobs: int) -> CovarianceEstimate:
        """Of all the estimates that exist."""
        kept = np.concatenate([one.sizes for one in found]) > 0
        if self.clusters is not None:
            parts = ClusterParts(
                *(np.vstack(own)[kept] for own in zip(*(one.parts or () for one in found), strict=True))
            )
            return from_parts(kind, parts, len(distinct(self.clusters.of(self.panel.present))))
        estimate = _WithinCells(
            coef=np.zeros(kept.sum()),
            bread_factor=np.eye(kept.sum()),
            basis=np.eye(kept.sum()),
            residual=self.residual,
            ssr=np.nan,
            nobs=nobs,
            df_resid=nobs - len(self.panel.cells),
            key=self.panel.key,
            means=self.panel.by_code(self.means),
            row_weights=[one.row_weights for one in found if one.row_weights],
            kept=kept,
        )
        plain = Clustered(clusters=kind.clusters) if kind.clusters else kind
        return plain.estimate(replace(self.sample, fixed_effects=None), estimate)

    def event_path(self, name: str, kind: Covariance, nobs: int, earliest: int | None) -> EventPath:
        """From the `earliest` event time, or else as far back as the data goes."""
        panel, reference = self.panel, -1 - self.panel.anticipation
        events = panel.events[panel.events > -NEVER // 2]
        first = min(max(int(events.min()), -NEVER if earliest is None else earliest), reference)
        leads, effects = Targets(first, reference), Targets(reference + 1, int(events.max()))
        found = self.by_period(leads, effects)
        sizes = np.concatenate([one.sizes for one in found])
        periods = np.arange(first, effects.last + 1)[sizes > 0]
        return EventPath(
            periods=periods,
            terms=[f"{name}[{period}]" for period in periods.tolist()],
            estimates=np.concatenate([one.estimates for one in found])[sizes > 0],
            sizes=sizes[sizes > 0],
            vcov=self.covariance(kind, found, nobs),
            weights=np.eye(len(periods)),
            reference=reference,
            reference_term=f"{name}[{reference}]",
            first_effect=reference + 1,
            drift_periods=self.drift_periods(),
            pooled_baseline=self.pooled_baseline,
        )

    def mean_over_treated(self, values: Array) -> float:
        """Of one value for each cell."""
        treated = self.panel.events >= 0
        return float(np.average(values[treated], weights=self.panel.weights[treated]))
