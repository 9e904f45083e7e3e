"""Learn a design's levels, means and knots on the rows that will be used."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np

from leastwise.data.arrays import Array
from leastwise.data.blocks import Block
from leastwise.data.columns import label_numbers, label_text
from leastwise.data.levels import Levels, SeenLabels
from leastwise.data.sources import Source
from leastwise.design import transforms
from leastwise.design.coding import code_terms
from leastwise.design.design import Design, labelled, labels_of
from leastwise.design.evaluate import Learned, evaluate, evaluate_single
from leastwise.design.selection import Selection, either, outside
from leastwise.design.transforms import LEARNED_FUNCTIONS, Transform
from leastwise.errors import LeastwiseError, listing, suggestion
from leastwise.formula.expressions import Call, Expression, Name, children, columns_of, quote, render, walk
from leastwise.formula.terms import Formula, Variable

# Text that is all whole numbers is a category up to this many levels, and ambiguous beyond.
MAX_NUMERIC_LEVELS = 50
LEARNING_ROWS = 131_072
PREVIEW_ROWS = 2048
SHARED_LEVELS = 100


@lru_cache(maxsize=256)
def _shared_design(formula: Formula, spelling: int, categories: tuple[Any, ...] = ()) -> Design:
    """A loop of small fits lays out its columns once. `categories` spell out each variable's levels.

    `spelling` is the formula's identity, since equal formulas may name their terms differently.
    """
    levels = {variable: Levels(np.array(labels, kind), *flags) for variable, labels, kind, *flags in categories}
    return Design(formula, {}, levels)


def learn_design(formula: Formula, source: Source, selection: Selection) -> Design:
    if not source.text_columns and formula.functions.isdisjoint((*LEARNED_FUNCTIONS, "C")):
        return _shared_design(formula, id(formula))
    calls = {
        node: None
        for variable in formula.variables
        if variable.functions & LEARNED_FUNCTIONS
        for node in walk(variable.expression)
        if isinstance(node, Call) and node.function in LEARNED_FUNCTIONS
    }
    categories = [variable for variable in formula.variables[1:] if _is_category(variable, source)]
    state = _Learning(formula, selection, categories, list(calls))
    if (chunk := source.only_chunk) and chunk.length > PREVIEW_ROWS and not calls:
        state.preview(Block(chunk, slice(0, PREVIEW_ROWS)), source)
    while state.calls or any(variable not in state.levels for variable in state.categories):
        state.absorb(source.fold(state.observe, LEARNING_ROWS), source)
    levels = _spare_references(formula, state.levels) if formula.effects else state.levels
    if state.learned or state.notes or sum(map(len, levels.values())) > SHARED_LEVELS:
        return Design(formula, state.learned, levels, tuple(state.notes))
    spelled = ((v, tuple(own.labels.tolist()), own.labels.dtype, own.ordered, own.dated) for v, own in levels.items())
    return _shared_design(formula, id(formula), tuple(spelled))


def _spare_references(formula: Formula, levels: dict[Variable, Levels]) -> dict[Variable, Levels]:
    """A chosen reference goes last where all levels are kept, so that it is the one to go if the effects absorb one."""
    chosen = {v for v in levels if isinstance(v.expression, Call) and v.expression.option("ref") is not None}
    if chosen:
        chosen -= {part.variable for term in code_terms(formula, levels) for part in term.parts if part.reference}
    return levels | {v: Levels(np.roll(levels[v].labels, -1), dated=levels[v].dated) for v in chosen}


def _is_category(variable: Variable, source: Source) -> bool:
    expression = variable.expression
    return labelled(variable) is not expression or (
        isinstance(expression, Name) and expression.column in source.text_columns
    )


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
    notes: list[str] = field(default_factory=list)

    def observe(self, block: Block) -> tuple[Any, ...]:
        _, copies, unwanted = self.selection.weigh(block)
        unwanted = either(
            unwanted, *(mask for _, mask in undefined(self.formula, self.categories, self.learned, block))
        )
        unwanted = unwanted if unwanted is not None and unwanted.any() else None
        pending = [v for v in self.categories if v not in self.levels and _ready(labelled(v), self.learned)]
        everywhere = {variable: labels_of(variable, block, self.learned) for variable in pending}
        kept = slice(None) if unwanted is None else (~unwanted).nonzero()[0]
        used = {variable: SeenLabels(labels, labels.codes[kept]) for variable, labels in everywhere.items()}
        # A stray cell decides what kind of column this is, even in a row that is not used.
        asked = ~outside(self.selection.where, block) if self.selection.where else slice(None)
        seen = {v: SeenLabels(c, c.codes[asked]) for v, c in everywhere.items() if isinstance(v.expression, Name)}
        if unwanted is not None and unwanted.all():
            return 0, used, seen, {}
        summaries = {
            call: transforms.summarise(
                call,
                self.drafts.get(call),
                evaluate_single(call.argument, block, self.learned)[kept],
                None if copies is None else copies[kept],
            )
            for call in self.calls
            if _ready(call.argument, self.learned)
        }
        return 1, used, seen, summaries

    def preview(self, block: Block, source: Source) -> None:
        """If the first rows already use every label of the data, the others have nothing to add."""
        columns = {variable: labelled(variable) for variable in self.categories}
        counts = {v: len(block.chunk.coded(c.column).labels) for v, c in columns.items() if isinstance(c, Name)}
        if len(counts) == len(columns) and max(counts.values(), default=0) <= block.length:
            with np.errstate(all="ignore"):
                summary = self.observe(block)
            if summary[0] and all(len(summary[1][variable].levels()) == count for variable, count in counts.items()):
                self.absorb(summary, source)

    def absorb(self, summary: Any, source: Source) -> None:
        if summary is None or not summary[0]:
            raise no_rows_left(source, self.formula, self.categories, self.learned, self.selection)
        _, used, seen, summaries = summary
        for variable, labels in used.items():
            if variable in seen and not labels.declared and self._holds_numbers(variable, seen[variable].levels()):
                self.categories.remove(variable)
            else:
                self.levels[variable] = _reference_first(variable, labels.levels())
        for call, evidence in summaries.items():
            transform, final = transforms.conclude(call, self.drafts.get(call), evidence)
            (self.learned if final else self.drafts)[call] = transform
        self.calls = [call for call in self.calls if call not in self.learned]

    def _holds_numbers(self, variable: Variable, levels: Levels) -> bool:
        """Whether a text column is really numbers or dates. One that nearly is, is an error."""
        spelled = [name[:1].isdigit() or name[:1] in "+-." for name in map(str.lstrip, levels.names)]
        if sum(spelled) < 2:
            return False
        values, dated = label_numbers(levels.labels)
        readable = np.isfinite(values) & spelled
        name, kind = variable.name, "dates" if dated else "numbers"
        if readable.sum() < max(2, 2 * (~readable).sum()):
            return False
        if not readable.all():
            raise LeastwiseError(
                f"Column {name!r} holds {kind}, except for {listing(levels.labels[~readable].tolist())}. "
                f"Correct those cells or make them missing, or write C({quote(name)}) if it is a category."
            )
        if dated or (values % 1).any():
            return True
        choice = f"Write I({quote(name)}) to use it as a number, or C({quote(name)}) as a category."
        if len(values) > MAX_NUMERIC_LEVELS:
            raise LeastwiseError(f"Column {name!r} is text that spells {len(values):,} different numbers. {choice}")
        self.notes.append(f"{name} is text that spells numbers, and was taken as a category. {choice}")
        return False


def _reference_first(variable: Variable, levels: Levels) -> Levels:
    reference = variable.expression.option("ref") if isinstance(variable.expression, Call) else None
    if reference is None:
        return levels
    if (name := label_text(reference)) not in levels.names:
        raise LeastwiseError(
            f"{variable.name} has no level {name!r} in the rows used. {suggestion(name, levels.names)}"
        )
    first = levels.names.index(name)
    return Levels(levels.labels[[first, *range(first), *range(first + 1, len(levels))]], dated=levels.dated)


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
        inner = labelled(variable) if variable in categories else variable.expression
        for piece in _computable(inner, learned) if variable.functions & LEARNED_FUNCTIONS else (inner,):
            if isinstance(piece, Name):
                yield piece, block.missing(piece.column)
            else:
                finite = np.isfinite(evaluate(piece, block, learned))
                yield piece, ~(finite if finite.ndim == 1 else np.asarray(finite.all(axis=0)))


def unusable(design: Design, block: Block) -> Array:
    """A mask of the rows that a design cannot use."""
    return np.asarray(np.any([mask for _, mask in undefined(design.formula, design.levels, design.learned, block)], 0))


def count_causes(
    formula: Formula, categories: Any, learned: Learned, selection: Selection, block: Block
) -> dict[str, int]:
    """Rows by the first reason for which they are left out."""
    counts: dict[str, int] = {}
    unexplained, left = np.ones(block.length, bool), block.length
    unasked = [(f"outside {render(selection.where)}", outside(selection.where, block))] if selection.where else []
    for cause, mask in chain(unasked, _formula_causes(formula, categories, learned, block), selection.causes(block)):
        if count := int(np.count_nonzero(mask & unexplained)):
            counts[cause] = counts.get(cause, 0) + count
            if not (left := left - count):
                break
            unexplained &= ~mask
    return counts


def _formula_causes(formula: Formula, categories: Any, learned: Learned, block: Block) -> Iterator[tuple[str, Array]]:
    for name in formula.columns:
        yield f"missing {name}", block.missing(name)
    for piece, mask in undefined(formula, categories, learned, block):
        lagged = any(isinstance(node, Call) and node.function in ("lag", "diff") for node in walk(piece))
        yield f"{render(piece)} {'not available' if lagged else 'not finite'}", mask


def no_rows_left(
    source: Source, formula: Formula, categories: Any, learned: Learned, selection: Selection
) -> LeastwiseError:
    counts = source.fold(partial(count_causes, formula, categories, learned, selection))
    if not counts:
        return LeastwiseError("The data has no rows.")
    causes = ", ".join(f"{count:,} for {cause}" for cause, count in Counter(counts).most_common(8))
    if selection.where and list(counts) == [f"outside {render(selection.where)}"]:
        return LeastwiseError(f"No row meets {render(selection.where)}. Check its values; text must match exactly.")
    return LeastwiseError(f"No rows are left to fit. Dropped: {causes}. Leave out the column at fault, or fill it in.")
