"""CR1, one-way and two-way, from each cluster's sum of scores."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import GroupIndex, crossed_index
from leastwise.blocks.memory import require_memory
from leastwise.blocks.products import cross, mixed
from leastwise.design.matrix import Matrix
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.vcov.covariance import Covariance, CovarianceEstimate
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.unidentified import withheld_for_clusters

_NO_ROWS = np.empty(0, np.intp)


class ScoreSums(NamedTuple):
    """The groups that have rows, and every group's sum of scores as θ × groups."""

    present: Array
    scores: Array


class _BlockSums(NamedTuple):
    """`layout` is a matrix of no rows, which says where the sums of a category's columns belong."""

    layout: Matrix
    by_key: tuple[tuple[Grouped, ...], ...]


def _score_sums(estimate: Estimate, keys: tuple[GroupIndex, ...], span: slice, rows: Rows) -> _BlockSums:
    matrix, scale = estimate.scores(rows)
    matrix = matrix if matrix.indicators else Matrix(matrix.dense[span])
    by_key = tuple(matrix.grouped(key.codes(rows.block), key.size, scale) for key in keys)
    return _BlockSums(matrix.take(_NO_ROWS), by_key)


def score_sums(sample: Sample, estimate: Estimate, keys: tuple[GroupIndex, ...]) -> list[ScoreSums]:
    largest = max(keys, key=lambda key: key.size)
    require_memory(32.0 * largest.size * estimate.basis.shape[1], f"Summing by {largest.name}", "Use fewer terms.")
    used = np.flatnonzero(estimate.basis.any(axis=0))
    span = slice(used[0], used[-1] + 1) if len(used) else slice(0, 0)
    found = sample.fold(
        partial(_score_sums, estimate, keys, span), sample.block_rows(max(key.reach(sample.source) for key in keys))
    )
    basis = estimate.basis if found.layout.indicators else estimate.basis[:, span]
    return [
        ScoreSums(counts.nonzero()[0], mixed(basis, sums)) for counts, sums in map(found.layout.ungroup, found.by_key)
    ]


def parameter_count(sample: Sample, estimate: Estimate, clusters: tuple[GroupIndex, ...]) -> int:
    """All parameters, except effects that are nested in the clusters, for which one constant stands."""
    count = estimate.nobs - estimate.df_resid
    if sample.fixed_effects and (nested := sample.fixed_effects.nested_in(clusters)):
        count -= sample.fixed_effects.rank_of(nested) - 1
    return count


def require_clusters(key: GroupIndex, count: int) -> None:
    if count < 2:
        raise LeastwiseError(f"Clustered errors need at least two clusters, but {key.name!r} has one in the rows used.")


@dataclass(frozen=True, kw_only=True)
class Clustered(Covariance):
    """CR1: the meat Σ sᵍsᵍ' of the clusters' scores, times G/(G - 1) · (n - 1)/(n - k), on G - 1 degrees of freedom.

    Two-way errors are V1 + V2 - V12, with the small-sample factor of the fewer clusters, as in fixest.
    """

    name = "CR1"
    fewest_cluster_ways, most_cluster_ways = 1, 2

    def _estimate(self, sample: Sample, estimate: Estimate, per_term: bool) -> CovarianceEstimate:
        keys = self.clusters
        crossed = (crossed_index(sample.source, *keys),) if len(keys) == 2 else ()
        sums = score_sums(sample, estimate, (*keys, *crossed))
        groups = {key.name: len(own.present) for key, own in zip(keys, sums, strict=False)}
        for key in keys:
            require_clusters(key, groups[key.name])
        fewest, nobs = min(groups.values()), estimate.nobs
        scale = fewest / (fewest - 1) * (nobs - 1) / (nobs - parameter_count(sample, estimate, keys))
        meats = [scale * cross(own.scores) for own in sums]
        vcov = CovarianceEstimate(
            kind=self,
            method=self.name,
            bread_factor=estimate.bread_factor,
            meat=meats[0] if len(keys) == 1 else meats[0] + meats[1] - meats[2],
            df=fewest - 1,
            fallback=None if len(keys) == 1 else meats[0] + meats[1],
            groups=groups,
            correction=scale,
        )
        return withheld_for_clusters(sample, estimate, vcov, dict(zip(keys, meats, strict=False)))
