"""Average derivatives over some of the rows, under other weights, or with some variables set to chosen values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import GroupIndex
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.margins.jacobian import Jacobian
from leastwise.margins.profile import SampleProfile

# For a block: the number of each group, and its rows with the weights that they count by.
Grouping = Callable[[Rows], Iterator[tuple[int, Rows]]]


def all_rows(rows: Rows) -> Iterator[tuple[int, Rows]]:
    yield 0, rows


def by_key(key: GroupIndex, rows: Rows) -> Iterator[tuple[int, Rows]]:
    """A row with no label is in no group."""
    codes = key.codes(rows.block)
    order = np.argsort(codes, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        if codes[members[0]] >= 0:
            yield int(codes[members[0]]), rows.take(members)


class _Sums(NamedTuple):
    weight: float
    values: dict[str, Array]
    totals: dict[str, tuple[Array, ...]]


def _sums(
    jacobian: Jacobian, grouping: Grouping, scenarios: Sequence[Mapping[str, float]], block: Rows
) -> dict[tuple[int, int], _Sums]:
    found, focals = {}, jacobian.focals.items()
    for group, rows in grouping(block):
        observed, length = jacobian.settings(rows.block), rows.block.length
        weights = rows.copies
        for number, scenario in enumerate(scenarios):
            settings = observed | {slot: np.full(length, value) for slot, value in scenario.items()}
            values = {
                slot: np.bincount(settings[slot], weights, len(one.levels)) if one.levels else settings[slot] @ weights
                for slot, one in focals
            }
            with np.errstate(all="ignore"):
                totals = {
                    slot: jacobian.totals(one, settings, rows.frequencies) for slot, one in focals if not one.plain
                }
            found[group, number] = _Sums(float(weights.sum()), values, totals)
    return found


def reaveraged(
    profile: SampleProfile, sample: Sample, grouping: Grouping, scenarios: Sequence[Mapping[str, float]] = ({},)
) -> dict[tuple[int, int], SampleProfile]:
    """In one pass, the profile with the means of each group, under each scenario. That gives settings by slot."""
    profiles = {}
    for place, sums in sorted(sample.fold(partial(_sums, profile.jacobian, grouping, scenarios)).items()):
        means = {slot: total / sums.weight for slot, total in sums.values.items()}
        profiles[place] = replace(
            profile,
            extents={slot: replace(one, mean=float(means[slot])) for slot, one in profile.extents.items()},
            shares={slot: means[slot] for slot in profile.shares},
            averages={slot: [total / sums.weight for total in totals] for slot, totals in sums.totals.items()},
            cutoffs={slot: one for slot, one in profile.cutoffs.items() if one.running not in scenarios[place[1]]},
        )
    return profiles
