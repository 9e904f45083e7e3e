"""A frozen recipe for the columns of any block, in fitting and prediction alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.columns import Coded, Numbers
from leastwise.blocks.levels import Levels
from leastwise.design.coding import CodedTerm, code_terms
from leastwise.design.evaluate import Learned, evaluate, evaluate_single
from leastwise.design.labels import label_column, labels_in
from leastwise.design.matrix import Indicators, Matrix
from leastwise.design.selection import either
from leastwise.errors import LeastwiseError
from leastwise.formula.expressions import Call, Expression, Name, columns_of
from leastwise.formula.terms import Formula, Variable


def labelled(variable: Variable) -> Expression:
    """The expression whose values are the labels of a category."""
    expression = variable.expression
    return expression.argument if isinstance(expression, Call) and expression.function == "C" else expression


def labels_of(variable: Variable, block: Block, learned: Learned) -> Coded:
    inner = labelled(variable)
    if label_column(inner):
        return labels_in(inner, block)
    return Numbers(evaluate_single(inner, block.viewed(columns_of(inner), Numbers.as_shown), learned)).coded()


@dataclass(frozen=True, eq=False)
class Design:
    """Columns are the constant, exogenous terms, instruments, endogenous terms, and last the outcome.

    The constant is always there, but is a regressor only if the formula has an intercept.
    """

    formula: Formula
    learned: Learned
    levels: Mapping[Variable, Levels]

    @cached_property
    def terms(self) -> tuple[CodedTerm, ...]:
        return code_terms(self.formula, self.levels)

    @cached_property
    def names(self) -> list[str]:
        names = ["Intercept", *(name for term in self.terms for name in term.names)]
        if len(set(names[not self.formula.intercept :])) < len(names) - (not self.formula.intercept):
            twice = next(name for name in names if names.count(name) > 1)
            raise LeastwiseError(f"Two terms would both be called {twice!r}. Rename the column, or list it once.")
        return [*names, self.formula.outcome.name]

    @cached_property
    def width(self) -> int:
        return 2 + sum(term.size for term in self.terms)

    @cached_property
    def columns(self) -> dict[str, list[int]]:
        """The columns of each role. The intercept is exogenous."""
        columns: dict[str, list[int]] = {"exogenous": [0] * self.formula.intercept, "instrument": [], "endogenous": []}
        for term in self.terms:
            columns[term.role] += term.span
        return columns

    @cached_property
    def chosen_references(self) -> list[int]:
        """The columns of a level that `ref=` names, where absorbed effects are expected to take its place."""
        terms = (
            term for term in self.terms if self.formula.effects and sum(p.levels is not None for p in term.parts) == 1
        )
        return [
            term.span[-1]
            for term in terms
            if any(part.spares_reference and part.size == term.size for part in term.parts)
        ]

    @cached_property
    def dense_columns(self) -> Array:
        sparse = {column for term in self.terms if term.sparse for column in term.span}
        return np.array([column for column in range(self.width) if column not in sparse])

    @cached_property
    def _plain_columns(self) -> list[str | None]:
        """For each term that is just a numeric column, its name."""
        firsts = [
            term.term[0] if len(term.term) == 1 and term.term[0] not in self.levels else None for term in self.terms
        ]
        names = [v.expression if v and v.expression not in self.learned else None for v in firsts]
        return [name.column if isinstance(name, Name) else None for name in names]

    @property
    def dense_width(self) -> int:
        return len(self.dense_columns)

    def codes(self, variable: Variable, block: Block) -> Array:
        """The level of each row: -1 where it is missing, -2 where it was not seen in fitting."""
        inner, levels = labelled(variable), self.levels[variable]
        if isinstance(inner, Name):
            return levels.codes(block.chunk, inner.column)[block.rows]
        return levels.find(labels_of(variable, block, self.learned))

    def outcome(self, block: Block) -> Array:
        values = evaluate(self.formula.outcome.expression, block, self.learned)
        if values.ndim > 1:
            raise LeastwiseError(f"The outcome {self.formula.outcome.name} must be a single column.")
        return values

    def averaged(self, block: Block, shares: Mapping[Variable, Array]) -> Array:
        """The regressors as columns × rows, where a level that is not known counts as all of them in these `shares`."""
        columns = np.zeros((self.width, block.length))
        columns[0] = 1.0
        for term in (term for term in self.terms if term.role != "instrument"):
            values = {
                v: self.codes(v, block) if v in self.levels else evaluate(v.expression, block, self.learned)
                for v in term.term
            }
            columns[term.span] = _products(term, values, block.length, shares, -1 if self.formula.filled else -2)
        return columns

    def build(self, block: Block, *, regressors_only: bool = False) -> tuple[Matrix, Array | None]:
        """The block's columns, and a mask of rows without a known level. Other gaps show as NaN or infinity.

        With `regressors_only`, the instruments and the outcome are zero and their data is not read.
        """
        dense = np.empty((self.dense_width, block.length))
        dense[0] = 1.0
        dense[-1] = 0.0 if regressors_only else self.outcome(block)
        indicators, values, at = [], {}, 1
        for term, plain in zip(self.terms, self._plain_columns, strict=True):
            skipped = regressors_only and term.role == "instrument"
            if plain is not None:
                dense[at] = 0.0 if skipped else block.numbers(plain)
                at += 1
                continue
            for variable in () if skipped else term.term:
                if variable not in values:
                    is_category = variable in self.levels
                    values[variable] = (
                        self.codes(variable, block)
                        if is_category
                        else evaluate(variable.expression, block, self.learned)
                    )
            if term.sparse:
                codes = np.full(block.length, term.size) if skipped else _cell_codes(term, values)
                indicators.append(Indicators(term.start, term.size, codes))
            else:
                dense[at : at + term.size] = 0.0 if skipped else _products(term, values, block.length)
                at += term.size
        unknown = either(*(values[v] < 0 for v in self.levels if v in values and values[v].min(initial=0) < 0))
        return Matrix(dense, tuple(indicators), self.dense_columns) if indicators else Matrix(dense), unknown


def _cell_codes(term: CodedTerm, values: Mapping[Variable, Array]) -> Array:
    """Which of a term's indicators is 1 in each row, or the term's size for none."""
    cell, stride = np.zeros(1, np.intp), 1
    for part in term.parts:
        offsets = np.concatenate([[term.size] * part.reference, stride * np.arange(part.size), [term.size] * 2])
        cell = cell + offsets.astype(np.intp)[values[part.variable]]
        stride *= part.size
    return np.minimum(cell, term.size)


def _products(
    term: CodedTerm,
    values: Mapping[Variable, Array],
    length: int,
    shares: Mapping[Variable, Array] | None = None,
    unknown: int = -2,
) -> Array:
    """Codes up to `unknown` get the `shares`, if those are given."""
    result: Array | None = None
    for part in term.parts:
        own = values[part.variable]
        own = (
            own.reshape(part.size, length)
            if part.levels is None
            else own == np.arange(part.reference, len(part.levels))[:, None]
        )
        if shares and part.levels is not None:
            own = np.where(values[part.variable] <= unknown, shares[part.variable][part.reference :, None], own)
        result = own if result is None else (own[:, None] * result).reshape(len(own) * len(result), length)
    assert result is not None
    return result
