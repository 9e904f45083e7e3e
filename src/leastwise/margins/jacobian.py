"""The design's columns as functions of its levers, with their exact derivatives."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import TypeAlias

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block, Chunk
from leastwise.blocks.columns import Numbers
from leastwise.blocks.levels import Levels
from leastwise.design.coding import CodedTerm, Part
from leastwise.design.derivatives import derivative, is_linear
from leastwise.design.design import Design
from leastwise.design.evaluate import Learned, evaluate
from leastwise.formula.expressions import Call, Expression, Name, columns_of, render
from leastwise.formula.terms import Variable
from leastwise.margins.focal import numeric_levers, substituted, with_shared_lags


@dataclass(eq=False)
class Lever:
    """A category, or a number that expressions read as the column `slot`. It enters `terms`, beside `partners`."""

    expression: Expression
    slot: str
    category: Variable | None = None
    levels: Levels | None = None
    terms: list[CodedTerm] = field(default_factory=list)
    partners: list[str] = field(default_factory=list)
    curved: bool = False

    @property
    def name(self) -> str:
        return self.category.name if self.category else render(self.expression)

    @cached_property
    def columns(self) -> Array:
        return np.array([column for term in self.terms for column in term.span], dtype=np.intp)

    @property
    def plain(self) -> bool:
        """Its slope is the same in every row."""
        return not self.curved and not self.partners

    @cached_property
    def reference(self) -> int:
        """The setting that the others are compared with. Beside absorbed effects, a chosen level may be the last."""
        chosen = self.expression.option("ref") if isinstance(self.expression, Call) else None
        return 0 if self.levels is None or chosen is None else self.levels.position(chosen) or 0

    @property
    def compared(self) -> list[int]:
        """The other levels, or 1 for a number."""
        return [1] if self.levels is None else [level for level in range(len(self.levels)) if level != self.reference]

    def level_term(self, level: int) -> str:
        assert self.levels is not None
        return f"{self.name}[T.{self.levels.names[level]}]"


# By slot: one number per row; for a category, one code per row, or shares as levels × rows.
Settings: TypeAlias = Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Surface:
    """`formulas` holds each numeric variable in terms of the levers' slots, and `reads` the slots of every variable."""

    design: Design
    levers: dict[str, Lever]
    formulas: dict[Variable, Expression]
    reads: dict[Variable, list[str]]
    learned: Learned

    @classmethod
    def of(cls, design: Design, *, logs: bool) -> "Surface":
        terms = [term for term in design.terms if term.role != "instrument"]
        variables = list(dict.fromkeys(variable for term in terms for variable in term.term))
        numeric = [variable for variable in variables if variable not in design.levels]
        expressions = with_shared_lags([variable.expression for variable in numeric])
        found = numeric_levers(expressions, logs=logs)
        slots: dict[Expression, Expression] = {lever: Name(str(number)) for number, lever in enumerate(found)}
        formulas = {variable: substituted(own, slots) for variable, own in zip(numeric, expressions, strict=True)}
        reads, levers = {}, {}
        for number, variable in enumerate(variables, len(found)):
            reads[variable] = columns_of(formulas[variable]) if variable in formulas else [str(number)]
            for slot in (slot for slot in reads[variable] if slot not in levers):
                levers[slot] = (
                    Lever(found[int(slot)], slot)
                    if variable in formulas
                    else Lever(variable.expression, slot, variable, design.levels[variable])
                )
        for term in terms:
            together = dict.fromkeys(slot for variable in term.term for slot in reads[variable])
            for lever in (levers[slot] for slot in together):
                own = [formulas[v] for v in term.term if v in formulas and lever.slot in reads[v]]
                lever.terms.append(term)
                lever.partners += [slot for slot in together if slot != lever.slot and slot not in lever.partners]
                lever.curved |= len(own) > 1 or not all(is_linear(formula, lever.slot) for formula in own)
        learned = {substituted(call, slots): transform for call, transform in design.learned.items()}
        return cls(design, levers, formulas, reads, learned)

    @cached_property
    def numeric(self) -> list[Lever]:
        return [lever for lever in self.levers.values() if lever.category is None]

    def settings(self, block: Block) -> dict[str, Array]:
        """Where the levers stand in each row of the data."""
        return {
            slot: self.design.codes(lever.category, block)
            if lever.category
            else evaluate(lever.expression, block, self.design.learned)
            for slot, lever in self.levers.items()
        }

    def factor(self, part: Part, settings: Settings, moving: Lever | None = None) -> Array:
        """A part's columns × rows, or their derivatives with respect to `moving`. A category stays as set."""
        slots = self.reads[part.variable]
        if part.levels is not None:
            return settings[slots[0]]
        block = Block.whole(Chunk({slot: Numbers(settings[slot]) for slot in slots or list(settings)[:1]}))
        formula = self.formulas[part.variable]
        if moving is None:
            values = evaluate(formula, block, self.learned)
        else:
            values = derivative(formula, moving.slot, block, self.learned)
        return np.broadcast_to(values, (part.size, block.length))

    def _product_rule(self, lever: Lever, term: CodedTerm, settings: Settings) -> Iterator[list[Array]]:
        for moved in (part for part in term.parts if lever.slot in self.reads[part.variable]):
            yield [self.factor(part, settings, lever if part is moved else None) for part in term.parts]

    def values_at(self, lever: Lever, points: Settings) -> Array:
        """The lever's columns × points."""
        return np.vstack([_product(term, [self.factor(part, points) for part in term.parts]) for term in lever.terms])

    def slopes_at(self, lever: Lever, points: Settings) -> Array:
        """The derivatives of a numeric lever's columns × points."""
        sums = (
            reduce(np.add, (_product(term, factors) for factors in self._product_rule(lever, term, points)))
            for term in lever.terms
        )
        return np.vstack(list(sums))

    def totals(self, lever: Lever, settings: Settings, copies: Array | None) -> tuple[Array, ...]:
        """For each of the lever's terms, its derivative summed over rows, with one axis per part.

        For a category it is the sum of the rest of the term, and the category's own axis has length 1.
        """
        if lever.category is None:
            return tuple(
                reduce(
                    np.add, (_summed(term, factors, copies) for factors in self._product_rule(lever, term, settings))
                )
                for term in lever.terms
            )
        without = {**settings, lever.slot: np.broadcast_to(1.0, (1, len(settings[lever.slot])))}
        return tuple(_summed(term, [self.factor(part, without) for part in term.parts], copies) for term in lever.terms)


def _outer(first: Array, second: Array) -> Array:
    """Row by row, with the second varying fastest."""
    return (first[:, None] * second).reshape(-1, first.shape[1])


def _product(term: CodedTerm, factors: Sequence[Array]) -> Array:
    coded = [factor[part.reference :] for part, factor in zip(term.parts, factors, strict=True)]
    return reduce(_outer, reversed(coded))


def _summed(term: CodedTerm, factors: Sequence[Array], copies: Array | None) -> Array:
    """Categories stay as codes, so that many levels cost no more than few."""
    dense = [axis for axis, factor in enumerate(factors) if factor.ndim == 2]
    coded = [axis for axis, factor in enumerate(factors) if factor.ndim == 1]
    sizes = [len(f) if f.ndim == 2 else len(part.levels or ()) for part, f in zip(term.parts, factors, strict=True)]
    product = reduce(_outer, [factors[axis] for axis in dense] + ([] if copies is None else [copies[None]]))
    if coded:
        shape = [sizes[axis] for axis in coded]
        cells = reduce(
            lambda cell, axis: cell * sizes[axis] + factors[axis], coded[1:], factors[coded[0]].astype(np.intp)
        )
        sums = np.array([np.bincount(cells, row, math.prod(shape)) for row in product])
    else:
        sums = product.sum(axis=1)
    tensor = sums.reshape([sizes[axis] for axis in dense + coded]).transpose(np.argsort(dense + coded))
    return tensor[tuple(slice(int(axis in coded and part.reference), None) for axis, part in enumerate(term.parts))]
