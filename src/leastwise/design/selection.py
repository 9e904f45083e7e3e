"""Which rows a call uses, apart from the formula's own missing values, and with what weight."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block, new_token
from leastwise.blocks.levels import GroupIndex
from leastwise.design.evaluate import evaluate
from leastwise.errors import LeastwiseError
from leastwise.formula.expressions import Expression, Name, Operation, columns_of, render
from leastwise.hints import keyword


class Cause(NamedTuple):
    """Why rows were left out. `subject` is the column, variable or condition at fault."""

    code: Literal[
        "missing",
        "zero",
        "outside",
        "not finite",
        "not available",
        "excluded",
        "unusable in the full model",
        "singleton",
        "in a group whose outcome never varies",
        "predicted perfectly",
        "always treated",
        "in a period with no untreated unit",
        "outside the window",
        "with no comparison",
        "treated",
        "held out",
    ]
    subject: str = ""

    def __str__(self) -> str:
        if self.code in ("not finite", "not available"):
            return f"{self.subject} {self.code}"
        return f"{self.code} {self.subject}".rstrip()


CONSTANT_GROUP, SEPARATED = Cause("in a group whose outcome never varies"), Cause("predicted perfectly")
HELD_OUT = Cause("held out")


def either(*masks: Array | None) -> Array | None:
    """The union of masks, where None marks no row."""
    present = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, present) if present else None


def outside(where: Expression, block: Block) -> Array:
    """A mask of the rows in which a condition is false or unknown."""
    return ~_decided(where, True, block)


def _decided(condition: Expression, truth: bool, block: Block) -> Array:
    """Rows where a condition is known to be true, or known to be false. One true side settles an 'or'."""
    if isinstance(condition, Operation) and condition.operator == "!":
        return _decided(condition.operands[0], not truth, block)
    if isinstance(condition, Operation) and condition.operator in ("&", "|"):
        left, right = (_decided(side, truth, block) for side in condition.operands)
        return np.asarray(left & right if (condition.operator == "&") == truth else left | right)
    with np.errstate(all="ignore"):
        values = np.broadcast_to(evaluate(condition, block, {}), block.length)
    if (odd := (values > 0) & (values != 1) | (values < 0)).any():
        name = render(condition)
        raise LeastwiseError(f"where needs a condition, such as {name} > 0, but {name} can be {values[odd][0]:g}.")
    return np.asarray(values == truth)


@dataclass(frozen=True, eq=False)
class InGroups:
    """Marks the rows of the groups that are `marked`."""

    key: GroupIndex
    marked: Array

    def __call__(self, block: Block) -> Array:
        codes = self.key.codes(block)
        return np.asarray(self.marked.take(codes, mode="clip") & (codes >= 0))


@dataclass(frozen=True, eq=False)
class AtPositions:
    """Marks some rows of the input."""

    positions: Array

    def __call__(self, block: Block) -> Array:
        return np.isin(block.positions, self.positions)


# Rows that an estimator can learn nothing from: why, and a function that marks them in a block.
SetAside = tuple[Cause, Callable[[Block], Array]]


@dataclass(frozen=True, eq=False)
class Selection:
    """Rows must meet `where`, and `required` columns must be present. `alive` marks, for each absorbed effect, the
    groups that are not singletons. `excluded` lists input rows, from zero, to leave out. `undefined` marks the rows
    that another model cannot use, so that two models share their rows.

    The `offset` must be finite. An estimator adds the rows that it has `set_aside`.
    """

    weights: Expression | None = None
    freq: str | None = None
    where: Expression | None = None
    time: str | None = None
    required: tuple[str, ...] = ()
    alive: tuple[tuple[GroupIndex, Array], ...] = ()
    excluded: tuple[int, ...] = ()
    undefined: Callable[[Block], Array] | None = None
    offset: Expression | None = None
    set_aside: tuple[SetAside, ...] = ()
    token: int = field(init=False, default_factory=new_token)

    def without(self, *more: SetAside) -> "Selection":
        return replace(self, set_aside=(*self.set_aside, *more))

    @property
    def weight_columns(self) -> list[str]:
        return [name for factor in self._factors for name in columns_of(factor)]

    @property
    def _factors(self) -> list[Expression]:
        return [factor for factor in (self.weights, self.freq and Name(self.freq)) if factor]

    def weigh(self, block: Block) -> tuple[Array | None, Array | None, Array | None]:
        """Each row's total weight, its number of copies, and a mask of the rows to leave out."""
        unwanted = None
        if any((self.required, self.alive, self.excluded, self.undefined, self.where, self.offset, self.set_aside)):
            whole = block.chunk.derived(self.token, lambda: self._unwanted(Block.whole(block.chunk)))
            unwanted = None if whole is None else whole[block.rows]
        if self.weights is None and self.freq is None:
            return None, None, unwanted
        factors = [evaluate(factor, block, {}) for factor in self._factors]
        if self.where:
            factors = [np.where(outside(self.where, block), np.nan, values) for values in factors]
        total, frequencies = reduce(np.multiply, factors), factors[-1] if self.freq is not None else None
        if not (all(values.min() > 0 for values in factors) and total.max() < np.inf):
            self._refuse_negative(factors)
            unwanted = either(unwanted, ~((total > 0) & (total < np.inf)))
        if frequencies is not None and (fractional := frequencies - np.floor(frequencies) > 0).any():
            raise LeastwiseError(
                f"freq counts repeated rows, but {self.freq!r} includes {frequencies[fractional][0]:g}. Use "
                + keyword("weights")
                + " for precisions or sampling weights."
            )
        return total, frequencies, unwanted

    def _refuse_negative(self, factors: list[Array]) -> None:
        for factor, values in zip(self._factors, factors, strict=True):
            if (values < 0).any():
                raise LeastwiseError(
                    f"The weights in {render(factor)!r} include {np.nanmin(values):g}, but a weight cannot be "
                    "negative. If that is a code for missing, make it missing."
                )

    def _unwanted(self, block: Block) -> Array | None:
        masks = [block.missing(name) for name in self.required]
        masks += [np.append(~alive, True)[key.codes(block)] for key, alive in self.alive]
        if self.where:
            masks.append(outside(self.where, block))
        if self.excluded:
            masks.append(np.isin(block.positions, self.excluded))
        if self.undefined:
            masks.append(self.undefined(block))
        masks += (mask for _, mask in self._useless_to_estimator(block))
        return either(*(mask for mask in masks if mask.any()))

    def causes(self, block: Block) -> Iterator[tuple[Cause, Array]]:
        """Why rows were left out, as (cause, mask), in the order in which they are blamed."""
        for name in (*self.weight_columns, *self.required):
            yield Cause("missing", name), block.missing(name)
        for factor in self._factors:
            values = evaluate(factor, block, {})
            yield Cause("zero", render(factor)), values == 0
            yield Cause("not finite", render(factor)), ~np.isfinite(values)
        if self.excluded:
            yield Cause("excluded"), np.isin(block.positions, self.excluded)
        if self.undefined:
            yield Cause("unusable in the full model"), self.undefined(block)
        yield from self._useless_to_estimator(block)
        for key, alive in self.alive:
            yield Cause("singleton"), ~alive[key.codes(block)]

    def _useless_to_estimator(self, block: Block) -> Iterator[tuple[Cause, Array]]:
        if self.offset:
            yield Cause("not finite", render(self.offset)), ~np.isfinite(evaluate(self.offset, block, {}))
        for cause, marks in self.set_aside:
            yield cause, marks(block)
