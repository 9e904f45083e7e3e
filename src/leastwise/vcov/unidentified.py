"""Directions that live in one row or one cluster. The residuals there are forced to cancel, which hides the variance.

HC2, HC3 and CR2 meet these directions on their way. The covariances that do not use leverage look for them here.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped, GroupedProducts
from leastwise.blocks.levels import GroupIndex
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.vcov.covariance import CovarianceEstimate, unit_rows
from leastwise.vcov.estimate import Estimate

_WHOLE = 1 - 1e-8


def _withholding(
    sample: Sample, estimate: Estimate, vcov: CovarianceEstimate, found: list[Array]
) -> CovarianceEstimate:
    """`found` holds directions in the least-squares basis."""
    if not sum(map(len, found)):
        return vcov
    unidentified = np.vstack(found)
    if estimate.start is not None:
        unidentified = unit_rows(np.linalg.solve(estimate.bread_factor, estimate.start.bread_factor @ unidentified.T).T)
    return replace(
        vcov, unidentified=unidentified, unidentified_share=1e-3 if sample.fixed_effects else vcov.unidentified_share
    )


def _rules_out(estimate: Estimate, meat: Array, least: float) -> bool:
    """Such a direction has next to no estimated variance, so a fit without a small one needs no further pass."""
    return (
        not len(meat)
        or not estimate.ssr
        or (estimate.start is None and np.linalg.eigvalsh(meat)[0] > least * estimate.sigma2)
    )


def _lone_rows(basis: Array, rows: Rows) -> list[Array]:
    directions = rows.matrix.combine(basis)
    leverage = np.einsum("ij,ij->j", directions, directions) / (1.0 if rows.frequencies is None else rows.frequencies)
    return [directions[:, leverage > _WHOLE].T]


def withheld_for_rows(sample: Sample, estimate: Estimate, vcov: CovarianceEstimate) -> CovarianceEstimate:
    if not vcov.kind.withholds_unidentified or _rules_out(estimate, vcov.meat, 1e-9):
        return vcov
    return _withholding(sample, estimate, vcov, sample.fold(partial(_lone_rows, (estimate.start or estimate).basis)))


def _leverage_sums(basis: Array, key: GroupIndex, rows: Rows) -> Grouped:
    directions = rows.matrix.combine(basis)
    return Grouped(key.codes(rows.block), np.einsum("ij,ij->j", directions, directions)[None], key.size)


def _chosen_products(basis: Array, key: GroupIndex, numbering: Array, size: int, rows: Rows) -> GroupedProducts | None:
    codes = numbering[key.codes(rows.block)]
    inside = np.flatnonzero(codes >= 0)
    return GroupedProducts(codes[inside], rows.matrix.take(inside).combine(basis), size) if len(inside) else None


def withheld_for_clusters(
    sample: Sample, estimate: Estimate, vcov: CovarianceEstimate, meats: Mapping[GroupIndex, Array]
) -> CovarianceEstimate:
    if not vcov.kind.withholds_unidentified:
        return vcov
    # Absorbed effects that cross the clusters spread a little of the direction over the other clusters.
    threshold, basis = 0.9 if sample.fixed_effects else _WHOLE, (estimate.start or estimate).basis
    found = []
    for key, meat in meats.items():
        if _rules_out(
            estimate, meat, 1e-4 if not sample.fixed_effects else 0.25 if vcov.groups[key.name] > 50 else np.inf
        ):
            continue
        leverage = sample.fold(partial(_leverage_sums, basis, key), sample.block_rows(key.size)).sums[0]
        heavy, step = np.flatnonzero(leverage > threshold), max(1, 20_000_000 // len(basis) ** 2)
        for chosen in (heavy[start : start + step] for start in range(0, len(heavy), step)):
            numbering = np.full(key.size, -1)
            numbering[chosen] = np.arange(len(chosen))
            values, vectors = np.linalg.eigh(
                sample.fold(partial(_chosen_products, basis, key, numbering, len(chosen))).products
            )
            found.append(vectors.transpose(0, 2, 1)[values > threshold])
    return _withholding(sample, estimate, vcov, found)
