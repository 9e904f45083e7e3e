"""Directions that live in one row or one cluster. The residuals there are forced to cancel, which hides the variance.

HC2, HC3 and CR2 meet these directions on their way. The covariances that do not use leverage look for them here.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import GroupIndex
from leastwise.engine.fixed_effects import Directions
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.vcov.cluster_forms import Projected, Whole
from leastwise.vcov.cluster_matrices import chosen_products, numbered
from leastwise.vcov.covariance import CovarianceEstimate
from leastwise.vcov.crossing import crossing_effects, crossing_products
from leastwise.vcov.estimate import Estimate

_WHOLE = 1 - 1e-8
# Where absorbed effects blur such a direction, a contrast may lie this much along it and keep its standard error.
APPROXIMATE_SHARE = 1e-3
# Crossing effects spread some of the direction over other clusters, but leave its own at least this much.
_HEAVY = 0.45


def _withholding(estimate: Estimate, vcov: CovarianceEstimate, found: list[Array]) -> CovarianceEstimate:
    """`found` holds directions in the least-squares basis."""
    return replace(vcov, unidentified=estimate.from_hat(np.vstack(found))) if sum(map(len, found)) else vcov


def _rules_out(estimate: Estimate, meat: Array, least: float) -> bool:
    """Such a direction has next to no estimated variance, so a fit without a small one needs no further pass."""
    return (
        not len(meat)
        or not estimate.has_hat_matrix
        or not estimate.ssr
        or (estimate.start is None and np.linalg.eigvalsh(meat)[0] > least * estimate.sigma2)
    )


def _lone_rows(basis: Array, rows: Rows) -> list[Array]:
    directions = rows.matrix.combine(basis)
    leverage = np.einsum("ij,ij->j", directions, directions) / (1.0 if rows.frequencies is None else rows.frequencies)
    return [directions[:, leverage > _WHOLE].T]


def withheld_for_rows(sample: Sample, estimate: Estimate, vcov: CovarianceEstimate) -> CovarianceEstimate:
    if _rules_out(estimate, vcov.meat, 1e-9):
        return vcov
    return _withholding(estimate, vcov, sample.fold(partial(_lone_rows, estimate.hat.basis)))


def _leverage_sums(basis: Array, key: GroupIndex, rows: Rows) -> Grouped:
    directions = rows.matrix.combine(basis)
    return Grouped(key.codes(rows.block), np.einsum("ij,ij->j", directions, directions)[None], key.size)


def withheld_for_clusters(
    sample: Sample, estimate: Estimate, vcov: CovarianceEstimate, meats: Mapping[GroupIndex, Array]
) -> CovarianceEstimate:
    found: list[Array] = []
    counts = vcov.groups.values() or [vcov.periods]
    for (key, meat), count in zip(meats.items(), counts, strict=True):
        crossed = bool(crossing_effects(sample, key))
        # The other clusters then hold about 1/count of the direction, with a variance of up to their rows times that.
        if not _rules_out(estimate, meat, 0.25 + 2 * estimate.nobs / count**2 if crossed else 1e-4):
            found += _own_directions(sample, estimate.hat.basis, key, crossed)
        if crossed:
            vcov = replace(vcov, unidentified_share=APPROXIMATE_SHARE)
    return _withholding(estimate, vcov, found)


def _own_directions(sample: Sample, basis: Array, key: GroupIndex, crossed: bool) -> Iterator[Array]:
    least = _HEAVY if crossed else _WHOLE
    leverage = sample.fold(partial(_leverage_sums, basis, key), sample.block_rows(key.size)).sums[0]
    heavy, step = np.flatnonzero(leverage > least), max(1, 6_000_000 // len(basis) ** 2)
    for chosen in (heavy[start : start + step] for start in range(0, len(heavy), step)):
        numbering = numbered(key, chosen)
        matrices = sample.fold(partial(chosen_products, basis, Directions(()), key, numbering, len(chosen))).products
        if np.square(matrices).sum(axis=(1, 2)).max() <= least**2:
            continue
        if crossed:
            yield Projected(matrices, crossing_products(sample, basis, key, numbering)).singular
        else:
            yield Whole.of(matrices).singular
