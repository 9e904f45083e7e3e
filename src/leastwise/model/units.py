"""Which absorbed effects are periods, and which may be the units that are followed over them. Names play no part."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from leastwise.blocks.accumulators import Distinct
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.levels import GroupIndex, index_groups
from leastwise.blocks.sources import Source

FIRST_YEAR, LAST_YEAR = 1700, 2040


def _are_years(values: Array) -> bool:
    if values.dtype.kind not in "iuf" or not len(values):
        return False
    return bool(values.min() >= FIRST_YEAR and values.max() <= LAST_YEAR and not (values % 1).any())


def _year_columns(key: GroupIndex, used: Array | None) -> list[bool]:
    if used is None or used.all():
        return [_are_years(levels.values) for levels in key.levels]
    codes = key.label_codes(np.flatnonzero(used))
    return [_are_years(levels.values[own]) for levels, own in zip(key.levels, codes, strict=True)]


def time_columns(key: GroupIndex, time: str | None, used: Array | None = None) -> list[bool]:
    """For each of its columns, whether it is `time`, or holds dates or calendar years in the groups that are `used`."""
    columns = zip(key.columns, key.levels, _year_columns(key, used), strict=True)
    return [name == time or levels.dated or years for name, levels, years in columns]


def possible_units(effects: Mapping[GroupIndex, Array | None], time: str | None) -> list[GroupIndex]:
    """Of effects and their groups in use: those that have nothing to do with time, or else are not time alone.

    Of two columns of years, such as that of birth and that of the survey, either may be the unit.
    """
    times = {key: time_columns(key, time, used) for key, used in effects.items()}
    if found := [key for key in effects if not any(times[key])] or [key for key in effects if not all(times[key])]:
        return found
    years = [key for key, used in effects.items() if time not in key.columns and all(_year_columns(key, used))]
    return years if len(effects) > 1 else []


def _cells(key: GroupIndex, times: GroupIndex, block: Block) -> Distinct:
    return Distinct(np.unique(key.codes(block).astype(np.int64) * (times.size + 1) + times.codes(block)))


def followed_unit(source: Source, effects: Sequence[GroupIndex], time: str) -> tuple[str, ...]:
    """The columns of the effect that best tells apart the rows of one time, if there is one."""
    units = [key for key in possible_units(dict.fromkeys(effects), time) if time not in key.columns]
    if len(units) < 2:
        return units[0].columns if units else ()
    (times,) = index_groups(source, [(time,)]).values()

    def rank(key: GroupIndex) -> tuple[int, int]:
        cells = source.fold_chunks(partial(_cells, key, times))
        return len(cells.values) if cells else 0, -key.size

    return max(units, key=rank).columns
