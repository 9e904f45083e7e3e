"""CR1, one-way and two-way, from each cluster's sum of scores."""

from functools import partial
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import Key, combine_keys
from leastwise.blocks.memory import require_memory
from leastwise.blocks.products import cross, mixed
from leastwise.design.matrix import Matrix
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.records import Covariance, Plan
from leastwise.vcov.unidentified import blind_to_clusters

MAX_CR2_CLUSTERS = 1000
_NO_ROWS = np.empty(0, np.intp)


def _score_sums(estimate: Estimate, keys: tuple[Key, ...], span: slice, rows: Rows) -> tuple[Any, ...]:
    matrix, scale = estimate.scores(rows)
    matrix = matrix if matrix.indicators else Matrix(matrix.dense[span])
    return matrix.take(_NO_ROWS), *(matrix.grouped(key.codes(rows.block), key.size, scale) for key in keys)


def score_sums(sample: Sample, estimate: Estimate, keys: tuple[Key, ...]) -> list[tuple[Array, Array]]:
    """For each key, the groups that have rows, and every group's sum of scores as θ × groups."""
    largest = max(keys, key=lambda key: key.size)
    require_memory(32.0 * largest.size * estimate.basis.shape[1], f"Summing by {largest.name}", "Use fewer terms.")
    used = np.flatnonzero(estimate.basis.any(axis=0))
    span = slice(used[0], used[-1] + 1) if len(used) else slice(0, 0)
    layout, *parts = sample.fold(
        partial(_score_sums, estimate, keys, span), sample.block_rows(max(key.reach(sample.source) for key in keys))
    )
    results = []
    for counts, sums in map(layout.ungroup, parts):
        results.append(
            (counts.nonzero()[0], mixed(estimate.basis if layout.indicators else estimate.basis[:, span], sums))
        )
    return results


def parameter_count(sample: Sample, estimate: Estimate, clusters: tuple[Key, ...]) -> int:
    """All parameters, except effects that are nested in the clusters, for which one constant stands."""
    count = estimate.nobs - estimate.df_resid
    if sample.absorption and (nested := sample.absorption.nested_in(clusters)):
        count -= sample.absorption.rank_of(nested) - 1
    return count


def require_clusters(key: Key, count: int) -> None:
    if count < 2:
        raise LeastwiseError(f"Clustered errors need at least two clusters, but {key.name!r} has one in the rows used.")


def cluster_label(kind: str, groups: dict[str, int]) -> str:
    names = " and ".join(f"{name} ({count:,} clusters)" for name, count in groups.items())
    return f"clustered by {names}, {kind}"


def clustered(
    sample: Sample, estimate: Estimate, plan: Plan, sums: list[tuple[Array, Array]] | None = None
) -> Covariance:
    """Two-way errors are V1 + V2 - V12, with the small-sample factor of the fewer clusters, as in fixest."""
    keys = plan.clusters
    if sums is None:
        sums = score_sums(sample, estimate, (*keys, combine_keys(sample.source, *keys)) if len(keys) == 2 else keys)
    groups = {key.name: len(present) for key, (present, _) in zip(keys, sums, strict=False)}
    for key in keys:
        require_clusters(key, groups[key.name])
    fewest, nobs = min(groups.values()), estimate.nobs
    scale = fewest / (fewest - 1) * (nobs - 1) / (nobs - parameter_count(sample, estimate, keys))
    meats = [scale * cross(scores) for _, scores in sums]
    spread = Covariance(
        kind="CR1",
        label=cluster_label("CR1", groups),
        to_terms=estimate.to_terms,
        meat=meats[0] if len(keys) == 1 else meats[0] + meats[1] - meats[2],
        df=fewest - 1,
        fallback=None if len(keys) == 1 else meats[0] + meats[1],
        groups=groups,
        correction=scale,
    )
    return blind_to_clusters(sample, estimate, spread, dict(zip(keys, meats, strict=False))) if plan.careful else spread
