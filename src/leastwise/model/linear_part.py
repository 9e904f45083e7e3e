"""The linear predictor of new rows, and the reason for each that has none."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.columns import label_text
from leastwise.blocks.levels import GroupIndex
from leastwise.design.design import Design, labelled, labels_of
from leastwise.design.evaluate import evaluate
from leastwise.design.labels import label_column, labels_in
from leastwise.design.matrix import Matrix
from leastwise.design.selection import either
from leastwise.engine.slopes import Slopes
from leastwise.formula.expressions import Call, columns_of, render, walk
from leastwise.formula.terms import Variable
from leastwise.model.results import Results


def regressor_variables(design: Design) -> list[Variable]:
    return list(dict.fromkeys(v for term in design.terms if term.role != "instrument" for v in term.term))


class LinearPart:
    """The linear predictor's `values` on a block, and their `matrix`. A row that has none is NaN.

    With `average`, an unknown level or group counts as the average one, and adds the variance `between` them.
    `shares` sums 1 over the weight of each of a row's absorbed groups.
    """

    def __init__(self, fit: Results, block: Block, average: bool) -> None:
        self._fit, self.block = fit, block
        self.matrix, unknown = fit.design.build(block, regressors_only=True)
        self.between, self.shares, self._slack = np.zeros((3, block.length))
        self.unseen = self._unseen_levels() if unknown is not None and not average else {}
        self._averaged = np.zeros(block.length, bool)
        if unknown is not None and (average or fit.design.formula.filled):
            unknown = self._average_levels(unknown, average)
        self.values = self.matrix.combine(fit.solution.coef_by_column) + self._absorbed(average)
        if offset := fit.statistics.new_rows.offset:
            self.values += np.where(np.isfinite(shift := evaluate(offset, block, {})), shift, np.nan)
        self.values[either(self.matrix.incomplete(), unknown)] = np.nan
        open_question = ((np.abs(self._slack) > 1e-4) | self._breaks_a_relation()) & (not average)
        self.undetermined = open_question & ~self._averaged & ~np.isnan(self.values)
        self.values[self.undetermined] = np.nan

    @cached_property
    def columns(self) -> Array:
        """All the design's, with zeros in a row that has no prediction."""
        return np.where(np.isnan(self.values), 0.0, self.matrix.toarray())

    def _average_levels(self, unknown: Array, unseen_too: bool) -> Array:
        """Gives the rows that stay unknown. A fit that fills in gaps takes a missing label for the average."""
        design, rows = self._fit.design, unknown.nonzero()[0]
        block, shares, dense = self.block.take(rows), self._fit.statistics.fitted_range.shares, self.matrix.toarray()
        dense[:, rows] = design.averaged(block, shares)
        self.matrix, lost = Matrix(dense), np.zeros(self.block.length, bool)
        for variable in (variable for variable in regressor_variables(design) if variable in design.levels):
            codes = design.codes(variable, block)
            lost[rows] |= ((codes == -1) & (not design.formula.filled)) | ((codes == -2) & (not unseen_too))
            for term in (term for term in design.terms if term.term == (variable,)):
                effects = np.pad(self._fit.solution.coef_by_column[term.span], (int(term.parts[0].reference), 0))
                self.between[rows] += (codes < 0) * (shares[variable] @ (effects - shares[variable] @ effects) ** 2)
        self._averaged = unknown & ~lost
        return lost

    def _absorbed(self, average: bool) -> Array:
        total, block = np.zeros(self.block.length), self.block
        for effect in self._fit.statistics.absorbed_effects:
            key, codes = effect.key, effect.key.codes(block)
            own = key.loaded(np.where(codes >= 0, effect.values.take(codes, mode="clip"), np.nan), block)
            new = (codes == -2) | ((codes >= 0) & np.isnan(effect.values.take(codes, mode="clip")))
            if average:
                mean, variance = effect.average
                own = np.where(new, 0.0 if isinstance(key, Slopes) else mean, own)
                self.between += new * variance
            else:
                self.unseen[key.name] = _group_labels(key, block.take(new.nonzero()[0]))
            total += own
            self._slack += key.loaded(effect.slack.take(codes, mode="clip"), block)
            if effect.solved:
                weights = np.where(effect.weights > 0, effect.weights, np.inf).take(codes, mode="clip")
                self.shares += np.where(new, 0.0, key.loaded(1.0, block) ** 2 / weights)
        return total

    def _breaks_a_relation(self) -> Any:
        """A dropped term adds nothing only in rows where it depends on the others as it did in the fit."""
        solution, design, matrix = self._fit.solution, self._fit.design, self.matrix
        dropped = sorted(set(design.columns["exogenous"]) - set(solution.columns))
        if not dropped or design.formula.effects or design.formula.filled or self._fit.estimator.shrinks:
            return False
        relations = solution.factor.mix[:, dropped].T
        typical = np.abs(relations) @ solution.column_lengths / math.sqrt(solution.total_weight)
        sizes = Matrix(np.abs(matrix.dense), matrix.indicators, matrix.places).combine(np.abs(relations))
        return (np.abs(matrix.combine(relations)) > 1e-6 * (sizes + typical[:, None])).any(axis=0)

    def _unseen_levels(self) -> dict[str, list[str]]:
        design, unseen = self._fit.design, {}
        for variable in (variable for variable in regressor_variables(design) if variable in design.levels):
            labels = labels_of(variable, self.block, design.learned)
            new = labels.labels[np.unique(labels.codes[design.codes(variable, self.block) == -2])[:1000]]
            unseen[variable.name] = [label_text(label, labels.dated) for label in new.tolist()]
        return unseen

    def gaps(self) -> dict[tuple[str, bool], int]:
        """For each column or variable that leaves rows without a prediction, whether it is a lag, and their count."""
        design, block = self._fit.design, self.block.take(np.isnan(self.values).nonzero()[0])
        offset, found = self._fit.statistics.new_rows.offset, dict[tuple[str, bool], int]()
        if not block.length:
            return {}
        variables = {labelled(v): v in design.levels for v in regressor_variables(design)}
        for expression, is_category in (variables | ({offset: False} if offset else {})).items():
            lagged = any(isinstance(node, Call) and node.function in ("lag", "diff") for node in walk(expression))
            if is_category and label_column(expression):
                lacking = (labels_in(expression, block).codes < 0) & (not design.formula.filled)
            else:
                lacking = ~np.isfinite(np.atleast_2d(evaluate(expression, block, design.learned))).all(axis=0)
            for name in () if lagged else columns_of(expression):
                found[name, False] = max(found.get((name, False), 0), int((block.missing(name) & lacking).sum()))
                lacking &= ~block.missing(name)
            found[render(expression), lagged] = max(found.get((render(expression), lagged), 0), int(lacking.sum()))
        found |= {(name, False): int(block.missing(name).sum()) for name in design.formula.absorbed_columns}
        return {key: count for key, count in found.items() if count}


def _group_labels(key: GroupIndex, block: Block) -> list[str]:
    columns = [block.chunk.coded(name).take(block.index[:1000]) for name in key.columns]
    texts = ([label_text(label, column.dated) for label in column.labels[column.codes].tolist()] for column in columns)
    return list(dict.fromkeys(map("^".join, zip(*texts, strict=True))))
