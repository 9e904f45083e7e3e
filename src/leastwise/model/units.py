"""Which absorbed effects are periods, and which may be the units that are followed over them. Names play no part."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from leastwise.blocks.accumulators import Distinct
from leastwise.blocks.chunks import Block
from leastwise.blocks.levels import GroupIndex, Levels, index_groups
from leastwise.blocks.sources import Source

FIRST_YEAR, LAST_YEAR = 1700, 2040


def _are_years(levels: Levels) -> bool:
    values = levels.values
    if values.dtype.kind not in "iuf" or not 0 < len(values) <= LAST_YEAR - FIRST_YEAR + 1:
        return False
    return bool(values.min() >= FIRST_YEAR and values.max() <= LAST_YEAR and not (values % 1).any())


def time_columns(key: GroupIndex, time: str | None) -> list[bool]:
    """For each of its columns, whether it is the `time` column, or holds dates or calendar years."""
    return [name == time or own.dated or _are_years(own) for name, own in zip(key.columns, key.levels, strict=True)]


def possible_units(effects: Sequence[GroupIndex], time: str | None) -> list[GroupIndex]:
    """Those that have nothing to do with time or, failing that, those that are not time alone.

    Of two columns of years, such as that of birth and that of the survey, either may be the unit.
    """
    timeless = [key for key in effects if not any(time_columns(key, time))]
    partly = [key for key in effects if not all(time_columns(key, time))]
    years = [key for key in effects if time not in key.columns and all(map(_are_years, key.levels))]
    return timeless or partly or (years if len(effects) > 1 else [])


def _cells(key: GroupIndex, times: GroupIndex, block: Block) -> Distinct:
    return Distinct(np.unique(key.codes(block).astype(np.int64) * (times.size + 1) + times.codes(block)))


def followed_unit(source: Source, effects: Sequence[GroupIndex], time: str) -> tuple[str, ...]:
    """The columns of the effect that best tells apart the rows of one time, if there is one."""
    units = [key for key in possible_units(effects, time) if time not in key.columns]
    if len(units) < 2:
        return units[0].columns if units else ()
    (times,) = index_groups(source, [(time,)]).values()

    def rank(key: GroupIndex) -> tuple[int, int]:
        cells = source.fold_chunks(partial(_cells, key, times))
        return len(cells.values) if cells else 0, -key.size

    return max(units, key=rank).columns
