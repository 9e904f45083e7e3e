"""Labels numbered the same way in every chunk: the levels of a category, and the keys of groups."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from leastwise.blocks.accumulators import Distinct, distinct
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block, Chunk, new_token
from leastwise.blocks.columns import Coded, Numbers, as_dates, label_text
from leastwise.blocks.sources import Source
from leastwise.errors import LeastwiseError


@dataclass(frozen=True, eq=False)
class Levels:
    """Labels that are text may stand for `numbers`, one each.

    Any label that is no level belongs to the level named `rest`, and a missing one to `absent`, where those are set.
    """

    labels: Array
    ordered: bool = False
    dated: bool = False
    numbers: Array | None = None
    rest: str | None = None
    absent: str | None = None
    token: int = field(default_factory=new_token)

    @classmethod
    def of(cls, column: Coded) -> "Levels":
        return cls(column.labels, column.ordered, column.dated, column.numbers)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, positions: Sequence[int] | Array) -> "Levels":
        """In another order, which is no ranking."""
        numbers = None if self.numbers is None else self.numbers[positions]
        return Levels(self.labels[positions], False, self.dated, numbers, self.rest, self.absent)

    def with_level(self, name: str) -> "Levels":
        """One more, last. The labels become text, and stand for no numbers."""
        labels = np.array(list(dict.fromkeys([*self.names, name])), dtype=object)
        return Levels(labels, False, False, None, self.rest, self.absent)

    @cached_property
    def names(self) -> list[str]:
        return [label_text(label, self.dated) for label in self.labels.tolist()]

    @property
    def values(self) -> Array:
        """What the levels are sorted by."""
        return self.labels if self.numbers is None else self.numbers

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self)), strict=True))

    @cached_property
    def _by_value(self) -> dict[Any, int]:
        """A number that two labels spell names neither."""
        values = self.values.tolist()
        counts = Counter(values)
        return {value: at for at, value in enumerate(values) if counts[value] == 1 and not _may_be_rounded(value)}

    def position(self, label: Any) -> int | None:
        """Of the level with this text, or else with this number."""
        return self._by_name.get(label_text(label), None if self.dated else self._by_value.get(label))

    def find(self, column: Coded) -> Array:
        """The level of each row: -1 where it is missing, -2 where its label is not a level."""
        labels = column.labels
        if labels is self.labels:
            return column.codes
        if object in (labels.dtype, self.labels.dtype):
            lookup = self._find_text(column)
        elif len(self):
            lookup = self.order[np.searchsorted(self._sorted, labels).clip(max=len(self) - 1)]
            lookup[self.labels[lookup] != labels] = -2
        else:
            lookup = np.full(len(labels), -2)
        if self.rest is not None:
            lookup[lookup < 0] = self._by_name[self.rest]
        return np.concatenate([lookup, [-1 if self.absent is None else self._by_name[self.absent]]]).take(column.codes)

    def _find_text(self, column: Coded) -> Array:
        labels = column.labels
        names = (label if type(label) is str else label_text(label, column.dated) for label in labels.tolist())
        lookup = np.fromiter((self._by_name.get(name, -2) for name in names), np.intp, len(labels))
        # New data may hold 501 for the level 00501, or a code for its label. Two texts must be spelled alike.
        if self.dated == column.dated and (self.dated or labels.dtype != self.labels.dtype) and (lookup < 0).any():
            values = labels if column.numbers is None else column.numbers
            lookup[lookup < 0] = [self._by_value.get(value, -2) for value in values[lookup < 0].tolist()]
        return lookup

    @cached_property
    def order(self) -> Array:
        by_label = np.argsort(self.labels, kind="stable")
        return by_label if self.numbers is None else by_label[np.argsort(self.numbers[by_label], kind="stable")]

    @cached_property
    def _sorted(self) -> Array:
        return np.asarray(self.labels[self.order])

    def codes(self, chunk: Chunk, name: str) -> Array:
        return chunk.derived((self.token, name), lambda: self.find(chunk.coded(name)))


def _may_be_rounded(value: Any) -> bool:
    return isinstance(value, float) and abs(value) >= 2**53


class SeenLabels:
    """The labels of a column that occur in some rows."""

    def __init__(self, column: Coded, codes: Array) -> None:
        self.ordered, self.dated = column.ordered, column.dated
        self.declared = [column.labels] if column.declared else []
        self.rows = len(codes)
        if len(column.labels) > 4 * len(codes):
            present = distinct(codes[codes >= 0])
        else:
            present = np.bincount(codes + 1)[1:].nonzero()[0]
        labels = column.labels[present]
        # For each text, the number that it stands for.
        self._texts: dict[str, float | None] = dict.fromkeys(labels.tolist()) if column.is_text else {}
        if column.numbers is not None:
            self._texts.update(zip(labels.tolist(), column.numbers[present].tolist(), strict=True))
        self._numbers = Distinct(labels) if not column.is_text and len(labels) else None

    def merge(self, other: "SeenLabels") -> "SeenLabels":
        self._texts |= other._texts
        self.rows += other.rows
        self.dated |= other.dated
        if other._numbers:
            self._numbers = self._numbers.merge(other._numbers) if self._numbers else other._numbers
        self.declared += [new for new in other.declared if not any(np.array_equal(new, old) for old in self.declared)]
        return self

    def levels(self) -> Levels:
        """In the declared order if every chunk declares the same one, else sorted: by value, if labels have one."""
        labels = self._numbers.values if self._numbers else np.empty(0)
        levels = Levels(labels, self.ordered, self.dated)
        if self._texts:
            texts = {label_text(label, self.dated): label for label in labels.tolist()} | self._texts
            numbers = None if None in texts.values() else np.array(list(texts.values()), np.float64)
            levels = Levels(np.array(list(texts), dtype=object), dated=self.dated, numbers=numbers)
            levels = levels.take(levels.order)
        if len(self.declared) == 1:
            places = {label: at for at, label in enumerate(levels.labels.tolist())}
            declared = [places[label] for label in self.declared[0].tolist() if label in places]
            levels = levels.take(np.array(declared, np.intp))
        return replace(levels, ordered=self.ordered)


def _seen(names: Sequence[str], block: Block) -> dict[str, SeenLabels]:
    return {name: SeenLabels(block.chunk.coded(name), block.chunk.coded(name).codes) for name in names}


def seen_levels(source: Source, names: Sequence[str]) -> dict[str, Levels]:
    """The levels that occur in each column, from one pass."""
    seen = source.only(names).fold_chunks(partial(_seen, names)) if names else None
    return {name: seen[name].levels() if seen else Levels(np.empty(0)) for name in names}


@dataclass(frozen=True, eq=False)
class GroupIndex:
    """Groups defined by one column or by the combinations of several. Some groups may be empty.

    `combinations` lists those that occur, where the full grid would be mostly empty.
    """

    columns: tuple[str, ...]
    levels: tuple[Levels, ...]
    combinations: Levels | None = None

    @property
    def name(self) -> str:
        return "^".join(self.columns)

    @property
    def size(self) -> int:
        return math.prod(map(len, self.levels)) if self.combinations is None else len(self.combinations)

    def reach(self, source: Source) -> int:
        """About how many groups a short block spans: few if the rows are sorted by this key."""
        chunk = source.only_chunk
        if chunk is None or self.size < 1000:
            return self.size
        return int(np.ptp(self.codes(Block(chunk, slice(0, min(chunk.length, 30_000))))))

    def codes(self, block: Block) -> Array:
        """The group of each row; negative where a label is missing or unknown."""
        chunk = block.chunk
        if len(self.columns) == 1:
            return self.levels[0].codes(chunk, self.columns[0])[block.rows]
        token = tuple(levels.token for levels in (*self.levels, self.combinations) if levels is not None)
        return chunk.derived(token, lambda: self._combined(chunk))[block.rows]

    def loaded(self, values: Any, block: Block) -> Any:
        """`values` times what each row has in its group's column of a design. For an indicator that is 1."""
        return values

    def _combined(self, chunk: Chunk) -> Array:
        parts = [levels.codes(chunk, name) for name, levels in zip(self.columns, self.levels, strict=True)]
        grid, lowest = parts[0], parts[0]
        for part, levels in zip(parts[1:], self.levels[1:], strict=True):
            grid, lowest = grid * len(levels) + part, np.minimum(lowest, part)
        if self.combinations is not None:
            grid = self.combinations.find(Numbers(grid).coded())
        return np.where(lowest < 0, lowest, grid)

    def label_codes(self, groups: Array) -> tuple[Array, ...]:
        """For each column, the level of each of `groups`."""
        grid = groups if self.combinations is None else self.combinations.labels[groups]
        return np.unravel_index(grid, [len(levels) for levels in self.levels])

    def sort_order(self, groups: Array) -> Array:
        """Positions that put `groups` in the order of their labels: as declared if ranked, else sorted."""
        pairs = zip(self.levels, self.label_codes(groups), strict=True)
        ranks = [codes if levels.ordered else np.argsort(levels.order)[codes] for levels, codes in pairs]
        return np.lexsort(ranks[::-1])

    def label_columns(self, groups: Array) -> dict[str, Array]:
        """For each column, the label of each of `groups`."""
        columns = {}
        for name, levels, codes in zip(self.columns, self.levels, self.label_codes(groups), strict=True):
            labels = levels.labels[codes]
            columns[name] = as_dates(labels) if levels.dated and labels.dtype != object else labels
        return columns

    def group_names(self, groups: Array) -> list[str]:
        pairs = zip(self.levels, self.label_codes(groups), strict=True)
        parts = [
            [label_text(label, levels.dated) for label in levels.labels[codes].tolist()] for levels, codes in pairs
        ]
        return parts[0] if len(parts) == 1 else list(map("^".join, zip(*parts, strict=True)))


def _combinations(key: GroupIndex, block: Block) -> Distinct:
    grid = key.codes(block)
    return Distinct(grid[grid >= 0])


def index_groups(source: Source, groupings: Sequence[tuple[str, ...]]) -> dict[tuple[str, ...], GroupIndex]:
    """A key for each tuple of columns. Data in one chunk already has its numbering, and needs no pass."""
    names = list(dict.fromkeys(name for columns in groupings for name in columns))
    if chunk := source.only_chunk:
        coded = {name: chunk.coded(name) for name in names}
        levels = {name: Levels.of(column) for name, column in coded.items()}
    else:
        levels = seen_levels(source, names)
    return {columns: _key(source, columns, tuple(levels[name] for name in columns)) for columns in groupings}


def _key(source: Source, columns: tuple[str, ...], levels: tuple[Levels, ...]) -> GroupIndex:
    key, chunk = GroupIndex(columns, levels), source.only_chunk
    if key.size >= 2**62:
        raise LeastwiseError(f"{key.name} has too many combinations to number. Combine its columns into one.")
    if len(columns) > 1 and key.size > max(100_000, chunk.length if chunk else 0):
        found = source.fold_chunks(partial(_combinations, key))
        assert found is not None
        return GroupIndex(columns, levels, Levels(found.values))
    return key


def crossed_index(source: Source, first: GroupIndex, second: GroupIndex) -> GroupIndex:
    levels = dict(zip(first.columns + second.columns, first.levels + second.levels, strict=True))
    return _key(source, tuple(levels), tuple(levels.values()))
