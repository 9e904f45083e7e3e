"""The design's columns as functions of its focal variables, with their exact derivatives."""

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
from leastwise.margins.focal import Logs, numeric_focals, substituted, with_shared_lags


@dataclass(eq=False)
class FocalVariable:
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
class Jacobian:
    """`formulas` holds each numeric variable in terms of slots, and `reads` the slots that every variable reads."""

    design: Design
    focals: dict[str, FocalVariable]
    formulas: dict[Variable, Expression]
    reads: dict[Variable, list[str]]
    learned: Learned

    @classmethod
    def of(cls, design: Design, *, logs: Logs, known: Mapping[Expression, Expression] | None = None) -> "Jacobian":
        """`known` gives the columns that are functions of others."""
        terms = [term for term in design.terms if term.role != "instrument"]
        variables = list(dict.fromkeys(variable for term in terms for variable in term.term))
        numeric = [variable for variable in variables if variable not in design.levels]
        expressions = with_shared_lags([substituted(variable.expression, known or {}) for variable in numeric])
        found = numeric_focals(expressions, logs=logs)
        slots: dict[Expression, Expression] = {focal: Name(str(number)) for number, focal in enumerate(found)}
        formulas = {variable: substituted(own, slots) for variable, own in zip(numeric, expressions, strict=True)}
        reads, focals = {}, {}
        for number, variable in enumerate(variables, len(found)):
            reads[variable] = columns_of(formulas[variable]) if variable in formulas else [str(number)]
            for slot in (slot for slot in reads[variable] if slot not in focals):
                focals[slot] = (
                    FocalVariable(found[int(slot)], slot)
                    if variable in formulas
                    else FocalVariable(variable.expression, slot, variable, design.levels[variable])
                )
        for term in terms:
            together = dict.fromkeys(slot for variable in term.term for slot in reads[variable])
            for focal in (focals[slot] for slot in together):
                own = [formulas[v] for v in term.term if v in formulas and focal.slot in reads[v]]
                focal.terms.append(term)
                focal.partners += [slot for slot in together if slot != focal.slot and slot not in focal.partners]
                focal.curved |= len(own) > 1 or not all(is_linear(formula, focal.slot) for formula in own)
        learned = {substituted(substituted(call, known or {}), slots): one for call, one in design.learned.items()}
        return cls(design, focals, formulas, reads, learned)

    @cached_property
    def numeric(self) -> list[FocalVariable]:
        return [focal for focal in self.focals.values() if focal.category is None]

    def settings(self, block: Block) -> dict[str, Array]:
        """Where the focal variables stand in each row of the data."""
        return {
            slot: self.design.codes(focal.category, block)
            if focal.category
            else evaluate(focal.expression, block, self.design.learned)
            for slot, focal in self.focals.items()
        }

    def factor(self, part: Part, settings: Settings, moving: FocalVariable | None = None) -> Array:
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

    def _product_rule(self, focal: FocalVariable, term: CodedTerm, settings: Settings) -> Iterator[list[Array]]:
        for moved in (part for part in term.parts if focal.slot in self.reads[part.variable]):
            yield [self.factor(part, settings, focal if part is moved else None) for part in term.parts]

    def values_at(self, focal: FocalVariable, points: Settings) -> Array:
        """The focal variable's columns × points."""
        return np.vstack([self.term_at(term, points) for term in focal.terms])

    def term_at(self, term: CodedTerm, points: Settings) -> Array:
        """One term's columns × points."""
        return _product(term, [self.factor(part, points) for part in term.parts])

    def slopes_at(self, focal: FocalVariable, points: Settings) -> Array:
        """The derivatives of a numeric focal variable's columns × points."""
        sums = (
            reduce(np.add, (_product(term, factors) for factors in self._product_rule(focal, term, points)))
            for term in focal.terms
        )
        return np.vstack(list(sums))

    def totals(self, focal: FocalVariable, settings: Settings, frequencies: Array | None) -> tuple[Array, ...]:
        """For each of the focal variable's terms, its derivative summed over rows, with one axis per part.

        For a category it is the sum of the rest of the term, and the category's own axis has length 1.
        """
        if focal.category is None:
            return tuple(
                reduce(
                    np.add,
                    (_summed(term, factors, frequencies) for factors in self._product_rule(focal, term, settings)),
                )
                for term in focal.terms
            )
        without = {**settings, focal.slot: np.broadcast_to(1.0, (1, len(settings[focal.slot])))}
        return tuple(
            _summed(term, [self.factor(part, without) for part in term.parts], frequencies) for term in focal.terms
        )


def _outer(first: Array, second: Array) -> Array:
    """Row by row, with the second varying fastest."""
    return (first[:, None] * second).reshape(-1, first.shape[1])


def _product(term: CodedTerm, factors: Sequence[Array]) -> Array:
    coded = [factor[part.reference :] for part, factor in zip(term.parts, factors, strict=True)]
    return reduce(_outer, reversed(coded))


def _summed(term: CodedTerm, factors: Sequence[Array], frequencies: Array | None) -> Array:
    """Categories stay as codes, so that many levels cost no more than few."""
    dense = [axis for axis, factor in enumerate(factors) if factor.ndim == 2]
    coded = [axis for axis, factor in enumerate(factors) if factor.ndim == 1]
    sizes = [len(f) if f.ndim == 2 else len(part.levels or ()) for part, f in zip(term.parts, factors, strict=True)]
    product = reduce(_outer, [factors[axis] for axis in dense] + ([] if frequencies is None else [frequencies[None]]))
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
