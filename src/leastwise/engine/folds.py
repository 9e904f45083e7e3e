"""Folds for cross-validation, and each fold's cross-products."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.blocks.accumulators import Distinct
from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped, sort_order
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.memory import require_memory
from leastwise.design.matrix import Matrix
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError


@dataclass(frozen=True, eq=False)
class Folds:
    """`assign` numbers each row's fold from 0 to `count`, and `description` says how.

    Each is predicted from all the others or, if they go `forward`, from the earlier ones. Fold 0 then only trains.
    """

    count: int
    assign: Callable[[Rows], Array]
    description: str
    forward: bool = False

    @property
    def tested(self) -> range:
        return range(self.forward, self.count)

    def training(self, parts: Array) -> Array:
        """From a summary of each fold, that of the rows that each is predicted from."""
        return np.asarray(np.cumsum(parts, axis=0) - parts if self.forward else parts.sum(axis=0) - parts)

    def products(self, sample: Sample, combinations: Array | None = None) -> Array:
        """Folds × columns × columns, for the working columns or for some `combinations` of them."""
        width = sample.design.width if combinations is None else len(combinations)
        require_memory(48.0 * self.count * width**2, "Cross-validation", "Use fewer folds or terms.")
        return sample.fold(partial(_products, self, combinations), sample.block_rows(2048 * self.count))


def _products(folds: Folds, combinations: Array | None, rows: Rows) -> Array:
    numbers, matrix = folds.assign(rows), rows.matrix
    matrix = matrix if combinations is None else Matrix(matrix.combine(combinations))
    products, ends = np.zeros((folds.count, matrix.width, matrix.width)), np.cumsum(np.bincount(numbers))
    for fold, own in enumerate(np.split(sort_order(numbers, folds.count), ends[:-1])):
        if len(own):
            products[fold] = matrix.take(own).gram()
    return products


def _by_cluster(key: GroupIndex, table: Array, rows: Rows) -> Array:
    return np.asarray(table.take(key.codes(rows.block)))


def _cluster_rows(key: GroupIndex, rows: Rows) -> Grouped:
    return Grouped(key.codes(rows.block), rows.matrix.dense[:0], key.size, counted=True)


def cluster_folds(sample: Sample, key: GroupIndex, count: int | None, seed: int) -> Folds:
    """With no `count`, each cluster is a fold. They are dealt in the order of their labels, and not of the rows."""
    groups = np.flatnonzero(sample.fold(partial(_cluster_rows, key)).sums[0])
    if len(groups) < 2:
        raise LeastwiseError(f"Folds keep each {key.name} whole, so they need at least two.")
    count, table = min(count or len(groups), len(groups)), np.zeros(key.size, np.intp)
    table[groups[key.sort_order(groups)]] = np.random.default_rng(seed).permutation(len(groups)) % count
    return Folds(count, partial(_by_cluster, key, table), f"{count:,} folds that keep each {key.name} whole")


def _times(time: str, rows: Rows) -> Distinct:
    return Distinct(rows.block.floats(time))


def _by_time(time: str, starts: Array, rows: Rows) -> Array:
    return np.asarray(np.searchsorted(starts, rows.block.floats(time), "right"))


def forward_folds(sample: Sample, time: str, count: int | None) -> Folds:
    """The later half of the times in `count` runs, or else one by one."""
    if len(times := sample.fold(partial(_times, time)).values) < 2:
        raise LeastwiseError(f"Folds roll forward in {time}, so they need at least two times.")
    later = times[(len(times) + 1) // 2 :]
    starts = np.array([run[0] for run in np.array_split(later, min(count or len(later), len(later)))])
    description = f"{len(starts):,} folds that roll forward over the later half of {time}"
    return Folds(len(starts) + 1, partial(_by_time, time, starts), description, forward=True)


def by_position(table: Array, rows: Rows) -> Array:
    return np.asarray(table.take(rows.block.positions, mode="wrap"))


def shuffled(rows: int, count: int, seed: int) -> Array:
    """A fold for each row. In large data one shuffle is to be repeated."""
    return np.asarray(np.random.default_rng(seed).permutation(min(rows, 131_071)) % count)


def random_folds(input_rows: int, count: int, seed: int) -> Folds:
    """By the rows' numbers."""
    return Folds(count, partial(by_position, shuffled(input_rows, count, seed)), f"{count:,} random folds")


def _by_value(combination: Array, count: int, rows: Rows) -> Array:
    return np.asarray((rows.matrix.combine(combination) / rows.matrix.dense[0] % 1 * count).astype(np.intp) % count)


def folds_by_value(gram: Array, count: int, seed: int) -> Folds:
    """From the far digits of a sum of the standardised columns, so that neither order nor units change a row's fold."""
    means = gram[0] / gram[0, 0]
    spread = np.sqrt(np.maximum(gram.diagonal() / gram[0, 0] - means**2, 0.0))
    varies = spread > 1e-7 * np.abs(means)
    combination = np.random.default_rng(seed).uniform(50, 100, len(gram)) * varies / np.where(varies, spread, 1.0)
    combination[0] = 0.318 - combination @ means
    return Folds(count, partial(_by_value, combination, count), f"{count:,} random folds")
