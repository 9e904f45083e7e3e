"""Learn a design's levels, means and knots on the rows that will be used."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.columns import label_text
from leastwise.blocks.levels import Levels, SeenLabels
from leastwise.blocks.sources import Source
from leastwise.design import transforms
from leastwise.design.coding import code_terms
from leastwise.design.counted_levels import MOST_COMMON, by_counts, needs_counts
from leastwise.design.design import Design, labelled, labels_of
from leastwise.design.evaluate import Learned, evaluate, evaluate_single
from leastwise.design.filling import with_filled_means
from leastwise.design.labels import label_column, labels_in
from leastwise.design.selection import Cause, Selection, either, outside
from leastwise.design.transforms import LEARNED_FUNCTIONS, Transform
from leastwise.errors import LeastwiseError, suggestion
from leastwise.formula.expressions import Call, Expression, Name, children, columns_of, render, walk
from leastwise.formula.terms import Formula, Variable

LEARNING_ROWS = 131_072
PREVIEW_ROWS = 2048


@lru_cache(maxsize=256)
def _numeric_design(formula: Formula, names: tuple[str, ...]) -> Design:
    """With nothing to learn, a loop of small fits can share one design. Equal formulas may differ in their `names`."""
    return Design(formula, {}, {})


def learn_design(formula: Formula, source: Source, selection: Selection) -> Design:
    if not (source.text_columns or formula.filled) and formula.functions.isdisjoint((*LEARNED_FUNCTIONS, "C")):
        terms = (*formula.terms, *formula.endogenous, *formula.instruments, (formula.outcome,))
        return _numeric_design(formula, tuple(variable.name for term in terms for variable in term))
    calls = {
        node: None
        for variable in formula.variables
        if variable.functions & LEARNED_FUNCTIONS
        for node in walk(variable.expression)
        if isinstance(node, Call) and node.function in LEARNED_FUNCTIONS
    }
    categories = [variable for variable in formula.variables[1:] if is_category(variable, source)]
    formula, means = with_filled_means(formula, categories, source, selection) if formula.filled else (formula, {})
    state = _Learning(formula, selection, categories, list(calls), means)
    if (chunk := source.only_chunk) and chunk.length > PREVIEW_ROWS and not calls:
        state.preview(Block(chunk, slice(0, PREVIEW_ROWS)), source)
    while state.calls or any(variable not in state.levels for variable in state.categories):
        state.absorb(source.fold(state.observe, LEARNING_ROWS), source)
    counted = [v for v in categories if formula.filled or needs_counts(v, state.levels[v])]
    counts = source.fold(partial(state.count, counted)) if counted else None
    state.levels |= {v: by_counts(v, state.levels[v], own) for v, own in (counts or {}).items()}
    for variable in categories:
        state.levels[variable] = _reference_first(variable, state.levels[variable])
    levels = _spare_references(formula, state.levels) if formula.effects else state.levels
    return Design(formula, state.learned, levels)


def _spare_references(formula: Formula, levels: dict[Variable, Levels]) -> dict[Variable, Levels]:
    """A chosen reference goes last where all levels are kept, so that it is the one to go if the effects absorb one."""
    chosen = {v for v in levels if isinstance(v.expression, Call) and v.expression.option("ref") is not None}
    if chosen:
        chosen -= {part.variable for term in code_terms(formula, levels) for part in term.parts if part.reference}
    return levels | {v: levels[v].take(np.roll(np.arange(len(levels[v])), -1)) for v in chosen}


def is_category(variable: Variable, source: Source) -> bool:
    return labelled(variable) is not variable.expression or label_column(variable.expression) in source.text_columns


class _Evidence(NamedTuple):
    """How many blocks have usable rows, the labels that those use, and what each transform gathered."""

    blocks: int
    labels: dict[Variable, SeenLabels]
    transforms: dict[Call, Any]


@dataclass
class _Learning:
    """Each round learns whatever no longer waits for something inside it."""

    formula: Formula
    selection: Selection
    categories: list[Variable]
    calls: list[Call]
    learned: dict[Expression, Transform] = field(default_factory=dict)
    drafts: dict[Expression, Transform] = field(default_factory=dict)
    levels: dict[Variable, Levels] = field(default_factory=dict)

    def _usable(self, block: Block) -> tuple[Array | None, Array | None]:
        """The frequencies, and a mask of the rows to leave out."""
        _, frequencies, unwanted = self.selection.weigh(block)
        unwanted = either(
            unwanted, *(mask for _, mask in undefined(self.formula, self.categories, self.learned, block))
        )
        return frequencies, unwanted if unwanted is not None and unwanted.any() else None

    def count(self, variables: list[Variable], block: Block) -> dict[Variable, Array]:
        """The usable rows without a label, and then those of each level."""
        frequencies, unwanted = self._usable(block)
        kept = slice(None) if unwanted is None else ~unwanted
        codes = {v: self.levels[v].find(labels_of(v, block, self.learned))[kept] + 1 for v in variables}
        copies = None if frequencies is None else frequencies[kept]
        return {v: np.bincount(own, copies, len(self.levels[v]) + 1) for v, own in codes.items()}

    def observe(self, block: Block) -> _Evidence:
        frequencies, unwanted = self._usable(block)
        pending = [v for v in self.categories if v not in self.levels and _ready(labelled(v), self.learned)]
        everywhere = {variable: labels_of(variable, block, self.learned) for variable in pending}
        kept = slice(None) if unwanted is None else (~unwanted).nonzero()[0]
        used = {variable: SeenLabels(labels, labels.codes[kept]) for variable, labels in everywhere.items()}
        if unwanted is not None and unwanted.all():
            return _Evidence(0, used, {})
        summaries = {
            call: transforms.summarise(
                call,
                self.drafts.get(call),
                evaluate_single(call.argument, block, self.learned)[kept],
                None if frequencies is None else frequencies[kept],
            )
            for call in self.calls
            if _ready(call.argument, self.learned)
        }
        return _Evidence(1, used, summaries)

    def preview(self, block: Block, source: Source) -> None:
        """If the first rows already use every label of the data, the others have nothing to add."""
        columns = {variable: labelled(variable) for variable in self.categories}
        counts = {v: len(block.chunk.coded(c.column).labels) for v, c in columns.items() if isinstance(c, Name)}
        if len(counts) == len(columns) and max(counts.values(), default=0) <= block.length:
            with np.errstate(all="ignore"):
                summary = self.observe(block)
            if summary.blocks and all(
                len(summary.labels[variable].levels()) == count for variable, count in counts.items()
            ):
                self.absorb(summary, source)

    def absorb(self, summary: _Evidence | None, source: Source) -> None:
        if summary is None or not summary.blocks:
            raise no_rows_left(source, self.formula, self.categories, self.learned, self.selection)
        for variable, labels in summary.labels.items():
            self.levels[variable] = labels.levels()
        for call, evidence in summary.transforms.items():
            transform, final = transforms.conclude(call, self.drafts.get(call), evidence)
            (self.learned if final else self.drafts)[call] = transform
        self.calls = [call for call in self.calls if call not in self.learned]


def _reference_first(variable: Variable, levels: Levels) -> Levels:
    reference = variable.expression.option("ref") if isinstance(variable.expression, Call) else None
    if reference is None or (reference == MOST_COMMON and levels.position(reference) is None):
        return levels
    if (first := levels.position(reference)) is None:
        name = label_text(reference)
        raise LeastwiseError(
            f"{variable.name} has no level {name!r} in the rows used. {suggestion(name, levels.names)}"
        )
    return levels.take([first, *range(first), *range(first + 1, len(levels))])


def _ready(expression: Expression, learned: Learned) -> bool:
    calls = (node for node in walk(expression) if isinstance(node, Call) and node.function in LEARNED_FUNCTIONS)
    return all(call in learned for call in calls)


def _computable(expression: Expression, learned: Learned) -> Iterator[Expression]:
    """The largest pieces of an expression that can be computed so far, with any lags still applied."""
    if _ready(expression, learned):
        yield expression
        return
    for child in filter(columns_of, children(expression)):
        for piece in _computable(child, learned):
            if isinstance(expression, Call) and expression.function in ("lag", "diff"):
                piece = replace(expression, argument=piece)
            yield piece


def undefined(formula: Formula, categories: Any, learned: Learned, block: Block) -> Iterator[tuple[Expression, Array]]:
    """For each variable, a mask of the rows where it has no finite value."""
    for variable in formula.variables:
        if formula.filled and variable in categories:
            continue
        inner = labelled(variable) if variable in categories else variable.expression
        for piece in _computable(inner, learned) if variable.functions & LEARNED_FUNCTIONS else (inner,):
            if isinstance(piece, Name) and piece not in learned:
                # An identifier such as 1E999 is a label, but no finite number.
                yield (
                    piece,
                    block.missing(piece.column) if variable in categories else _not_finite(block.numbers(piece.column)),
                )
            elif piece is inner and variable in categories and label_column(piece):
                yield piece, labels_in(piece, block).codes < 0
            else:
                finite = np.isfinite(evaluate(piece, block, learned))
                yield piece, ~(finite if finite.ndim == 1 else np.asarray(finite.all(axis=0)))


def _not_finite(values: Array) -> Array:
    return ~np.isfinite(values) if values.dtype.kind == "f" else np.zeros(len(values), bool)


def unusable(design: Design, block: Block) -> Array:
    """A mask of the rows that a design cannot use."""
    return np.asarray(np.any([mask for _, mask in undefined(design.formula, design.levels, design.learned, block)], 0))


def count_causes(
    formula: Formula, categories: Any, learned: Learned, selection: Selection, block: Block
) -> dict[Cause, int]:
    """Rows by the first reason for which they are left out."""
    counts: dict[Cause, int] = {}
    unexplained, left = np.ones(block.length, bool), block.length
    unasked = [(Cause("outside", render(selection.where)), outside(selection.where, block))] if selection.where else []
    for cause, mask in chain(unasked, _formula_causes(formula, categories, learned, block), selection.causes(block)):
        if count := int(np.count_nonzero(mask & unexplained)):
            counts[cause] = counts.get(cause, 0) + count
            if not (left := left - count):
                break
            unexplained &= ~mask
    return counts


def _formula_causes(formula: Formula, categories: Any, learned: Learned, block: Block) -> Iterator[tuple[Cause, Array]]:
    for name in columns_of(formula.outcome.expression) if formula.filled else formula.columns:
        yield Cause("missing", name), block.missing(name)
    for piece, mask in undefined(formula, categories, learned, block):
        lagged = any(isinstance(node, Call) and node.function in ("lag", "diff") for node in walk(piece))
        yield Cause("not available" if lagged else "not finite", render(piece)), mask


def no_rows_left(
    source: Source, formula: Formula, categories: Any, learned: Learned, selection: Selection
) -> LeastwiseError:
    counts = source.fold(partial(count_causes, formula, categories, learned, selection))
    if not counts:
        return LeastwiseError("The data has no rows.")
    causes = ", ".join(f"{count:,} for {cause}" for cause, count in Counter(counts).most_common(8))
    if selection.where and [cause.code for cause in counts] == ["outside"]:
        return LeastwiseError(f"No row meets {render(selection.where)}. Check its values; text must match exactly.")
    return LeastwiseError(f"No rows are left to fit. Dropped: {causes}. Leave out the column at fault, or fill it in.")
