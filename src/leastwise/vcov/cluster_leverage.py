"""CR2 and CR3: clustered errors, with each cluster's residuals adjusted for its leverage.

With Q the orthonormal basis on a cluster's rows and A = Q'Q, the adjusted score Q'(I - QQ')^(-1/2) e equals
(I - A)^(-1/2) Q'e (Bell and McCaffrey 2002). CR3 has the power -1.
"""

from dataclasses import dataclass, replace

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import GroupIndex, crossed_index
from leastwise.blocks.products import cross
from leastwise.engine.sample import Sample
from leastwise.vcov.cluster_degrees import Satterthwaite
from leastwise.vcov.cluster_forms import Projected
from leastwise.vcov.cluster_matrices import MAX_CROSSING_GROUPS, ClusterMatrices, crossing_groups, rows_by_cluster
from leastwise.vcov.clustered import require_clusters, score_sums
from leastwise.vcov.covariance import Covariance, CovarianceEstimate, unit_rows
from leastwise.vcov.crossing import crossing_products, largest_shares
from leastwise.vcov.degrees import FewestDegrees
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.light_clusters import LIGHT, SLIGHT, LightClusters, cluster_sums
from leastwise.vcov.unidentified import APPROXIMATE_SHARE

# CR2 is quick with few clusters. With few rows it is quick for more, and for any number whose matrices are small.
FEW_CLUSTERS, FEW_ROWS, MORE_CLUSTERS, FEW_ENTRIES = 200, 50_000, 1000, 200_000
# The periods of a panel are crossed by all its units, which would make them far slower than the units themselves.
FURTHER_CROSSING = 150
# Crossing effects that fit less than this of every cluster are allowed for by that bound.
NEGLIGIBLE_SHARE = 0.005


@dataclass(frozen=True, kw_only=True)
class ClusterLeverageAdjusted(Covariance):
    """CR2 with Satterthwaite degrees of freedom or, with `jackknife`, CR3 on G - 1.

    If `bounded`, a CR2 that would be slow gives way to a bound on it. The estimate's `kind` says whether it did.
    Two-way errors are the largest of V1 + V2 - V12, V1 and V2 (MacKinnon, Nielsen and Webb 2024), on the fewer
    degrees of freedom. V12 is not adjusted, which errs wide.
    """

    jackknife: bool = False
    bounded: bool = False
    most_crossing: int = MAX_CROSSING_GROUPS

    needs_leverage = True
    fewest_cluster_ways, most_cluster_ways = 1, 2

    @property
    def name(self) -> str:
        return "CR3" if self.jackknife else "CR2-bound" if self.bounded else "CR2"

    def as_further_way(self, key: GroupIndex) -> Covariance:
        return replace(self, clusters=(key,), other_clusters=(), most_crossing=FURTHER_CROSSING)

    def _estimate(self, sample: Sample, estimate: Estimate, per_term: bool) -> CovarianceEstimate:
        if len(self.clusters) == 2:
            return self._two_way(sample, estimate, per_term)
        (key,) = self.clusters
        if self.bounded and not _exact_is_quick(sample, estimate, key, self.most_crossing):
            return self._bound(sample, estimate, per_term)
        exact = replace(self, bounded=False)
        return exact._with_matrices(ClusterMatrices(sample, estimate, key, exact.name), estimate, per_term)

    def _with_matrices(self, clusters: ClusterMatrices, estimate: Estimate, per_term: bool) -> CovarianceEstimate:
        scores = score_sums(clusters.sample, estimate, (clusters.key,))[0].scores if estimate.start else None
        return _with_term_df(self._adjusted(clusters, estimate, scores, len(clusters.groups)), per_term)

    def _adjusted(
        self, clusters: ClusterMatrices, estimate: Estimate, scores: Array | None, count: int
    ) -> CovarianceEstimate:
        """`scores` (θ × all groups) are needed where they are not those of least squares."""
        require_clusters(clusters.key, count)
        terms = len(estimate.coef)
        meat, unidentified = np.zeros((terms, terms)), [np.empty((0, terms))]
        for batch in clusters.decomposed():
            own = batch.scores if scores is None else scores.T[batch.groups]
            adjusted = batch.form.adjusted(own[:, :, None], 1.0 if self.jackknife else 0.5)[:, :terms, 0]
            meat += adjusted.T @ adjusted
            unidentified.append(batch.form.singular[:, :terms])
        vcov = CovarianceEstimate(
            kind=self,
            method=self.name if self.jackknife else f"{self.name} with Satterthwaite degrees of freedom",
            bread_factor=estimate.bread_factor,
            meat=meat,
            df=count - 1,
            degrees=None if self.jackknife else Satterthwaite(clusters),
            unidentified=estimate.from_hat(np.vstack(unidentified)),
            groups={clusters.key.name: count},
        )
        return replace(vcov, unidentified_share=APPROXIMATE_SHARE) if clusters.projected else vcov

    def _bound(self, sample: Sample, estimate: Estimate, per_term: bool) -> CovarianceEstimate:
        """Only the heavy clusters get a matrix each."""
        (key,) = self.clusters
        if len(estimate.coef) > 0.9 * LIGHT * key.size:
            # The leverages add up to the number of terms, so few clusters can be light.
            return self._with_matrices(
                ClusterMatrices(sample, estimate, key, self.name, projected=True), estimate, per_term
            )
        contrasts = unit_rows(estimate.bread_factor)
        needs_shares = per_term and len(contrasts) > 0.7 * SLIGHT * key.size
        sums = cluster_sums(sample, estimate, key, contrasts if needs_shares else contrasts[:0])
        is_heavy, count = sums.leverage > LIGHT, _count_clusters(sample, key, sums.leverage)
        heavy = ClusterMatrices(sample, estimate, key, self.name, np.flatnonzero(is_heavy), projected=True)
        vcov = self._adjusted(heavy, estimate, sums.scores, count)
        is_light = ~is_heavy & (sums.leverage > 0)
        if not is_light.any():
            return _with_term_df(vcov, per_term)
        shares = largest_shares(sample, key)
        negligible = shares[is_light].max() <= NEGLIGIBLE_SHARE
        gains = np.zeros(key.size)
        gains[is_light] = 1 / (1 - (sums.leverage + shares if negligible else sums.leverage)[is_light])
        light = LightClusters(sample, estimate.hat.basis, key, gains)
        meat = light.meat(sums.scores)
        if not negligible:
            meat = _allowing_for_crossing(meat, heavy, estimate, is_light)
        rule = Satterthwaite(heavy, light)
        term_df = rule.single(contrasts, sums.shares) if per_term else None
        return replace(vcov, meat=vcov.meat + meat, degrees=rule, term_df=term_df)

    def _two_way(self, sample: Sample, estimate: Estimate, per_term: bool) -> CovarianceEstimate:
        first, second = (self.as_further_way(key)._estimate(sample, estimate, per_term) for key in self.clusters)
        (cells,) = score_sums(sample, estimate, (crossed_index(sample.source, *self.clusters),))
        kind = replace(self, bounded=self.bounded and self.name in (first.kind.name, second.kind.name))
        both = replace(
            first if first.kind.name == kind.name else second,
            kind=kind,
            meat=first.meat + second.meat - cross(cells.scores),
            df=min(first.df, second.df),
            degrees=first.degrees and second.degrees and FewestDegrees(first.degrees, second.degrees),
            term_df=None
            if first.term_df is None or second.term_df is None
            else np.minimum(first.term_df, second.term_df),
            groups=first.groups | second.groups,
        )
        ways = (replace(way, df=both.df, degrees=both.degrees, term_df=both.term_df) for way in (first, second))
        return both.among([both, *ways])


def _count_clusters(sample: Sample, key: GroupIndex, leverage: Array | None = None) -> int:
    """Those that have rows. A cluster without `leverage` may still have some."""
    if fixed_effects := sample.fixed_effects:
        return int(np.count_nonzero(fixed_effects.cells.group_weights[fixed_effects.keys.index(key)]))
    return int(np.count_nonzero(leverage if leverage is not None and leverage.all() else rows_by_cluster(sample, key)))


def _exact_is_quick(sample: Sample, estimate: Estimate, key: GroupIndex, most_crossing: int) -> bool:
    if (crossing := crossing_groups(sample, key)) > most_crossing:
        return False
    most = FEW_CLUSTERS
    if estimate.nobs <= FEW_ROWS:
        most = max(MORE_CLUSTERS, FEW_ENTRIES // (len(estimate.coef) + crossing + 1) ** 2)
    # Where rows were left out, many of the key's groups may be empty.
    complete = sample.source.only_chunk is not None and sample.source.only_chunk.length == estimate.nobs
    return key.size <= most or (not (complete and len(key.columns) == 1) and _count_clusters(sample, key) <= most)


def _with_term_df(vcov: CovarianceEstimate, per_term: bool) -> CovarianceEstimate:
    if vcov.degrees is None or not per_term:
        return vcov
    # Terms with no standard error can be hundreds, and need no degrees of freedom.
    term_df, wanted = np.ones(len(vcov.meat)), ~vcov.is_unidentified(vcov.bread_factor)
    if wanted.any():
        term_df[wanted] = vcov.degrees.single(unit_rows(vcov.bread_factor[wanted]))
    return replace(vcov, term_df=term_df)


def _allowing_for_crossing(meat: Array, heavy: ClusterMatrices, estimate: Estimate, is_light: Array) -> Array:
    """The light clusters' meat, made up for what crossing effects fit of them all together."""
    identity = np.eye(len(meat))
    held = identity - sum((batch.form @ identity).sum(axis=0) for batch in heavy.decomposed())
    crossing = crossing_products(heavy.sample, estimate.hat.basis, heavy.key, is_light.astype(np.intp) - 1)
    factor = Projected(held[None], crossing, pooled=True).adjusted(identity[None], 0.5)[0]
    return np.asarray(factor @ meat @ factor.T)
