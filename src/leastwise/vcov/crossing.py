"""The leverage of absorbed effects that cross the clusters, without a column for each of their groups.

Let s be the sum of the basis times √weight over a cell, the rows that a cluster shares with a group of total weight W.
The effects then fit B = Σ ss'/W of the cluster's basis. That is exact in a balanced panel, and close in others.
"""

from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped, GroupedProducts
from leastwise.blocks.levels import GroupIndex, crossed_index
from leastwise.blocks.memory import require_memory
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample


def crossing_effects(sample: Sample, key: GroupIndex) -> list[int]:
    """The positions of the absorbed effects that are not known to be nested in the clusters."""
    if (fixed_effects := sample.fixed_effects) is None:
        return []
    nested = fixed_effects.nested_in([key]) if key in fixed_effects.keys else []
    return [effect for effect in fixed_effects.solved if effect not in nested]


def largest_shares(sample: Sample, key: GroupIndex) -> Array:
    """For each cluster, a bound on B relative to A: its weight over that of the smallest crossing group."""
    shares = np.zeros(key.size)
    for effect in crossing_effects(sample, key):
        assert sample.fixed_effects is not None
        totals = sample.fixed_effects.cells.group_weights
        shares += totals[sample.fixed_effects.keys.index(key)] / totals[effect][totals[effect] > 0].min()
    return shares


def _cell_sums(
    basis: Array, key: GroupIndex, numbering: Array, effect: GroupIndex, totals: Array, cells: GroupIndex, rows: Rows
) -> Grouped:
    """By cell: its count of rows, that times the number of its cluster, and s/√W."""
    scale = (1.0 if rows.sqrt_weights is None else rows.sqrt_weights) / np.sqrt(totals)[effect.codes(rows.block)]
    scale = effect.loaded(scale, rows.block)
    values = np.empty((1 + len(basis), rows.block.length))
    values[0] = numbering[key.codes(rows.block)]
    np.multiply(rows.matrix.combine(basis), scale, out=values[1:])
    return Grouped(cells.codes(rows.block), values, cells.size, counted=True)


def crossing_products(sample: Sample, basis: Array, key: GroupIndex, numbering: Array) -> Array:
    """B for the clusters that `numbering` counts from zero, added up where they share a number. Others have -1."""
    count = int(numbering.max()) + 1
    products = np.zeros((count, len(basis), len(basis)))
    for position in crossing_effects(sample, key):
        assert sample.fixed_effects is not None
        effect, totals = sample.fixed_effects.weighed()[sample.fixed_effects.solved.index(position)]
        cells = crossed_index(sample.source, key, effect)
        require_memory(32.0 * cells.size * (len(basis) + 2), f"Summing by {cells.name}", "Use fewer terms.")
        visit = partial(_cell_sums, basis, key, numbering, effect, totals, cells)
        sums = sample.fold(visit, sample.block_rows(cells.size)).sums
        sums = sums.compress((sums[0] > 0) & (sums[1] >= 0), axis=1)
        products += GroupedProducts(np.rint(sums[1] / sums[0]).astype(np.intp), sums[2:], count).products
    return products
