"""Whether the cells suit the roles that a call gives their columns: an error where they may not, or else a note."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np

from leastwise.blocks.chunks import Block
from leastwise.blocks.columns import label_text
from leastwise.blocks.levels import SeenLabels
from leastwise.blocks.sources import Source
from leastwise.design.design import labelled
from leastwise.design.labels import compared_labels, day_of, known_labels, label_column
from leastwise.design.learning import is_category
from leastwise.design.selection import outside
from leastwise.errors import LeastwiseError, listing, suggestion
from leastwise.formula.expressions import Constant, Expression, Name, Operation, children, columns_of, quote
from leastwise.formula.terms import Formula
from leastwise.hints import keyword
from leastwise.io.interpretation import Meanings, Text, ValueLabels
from leastwise.io.options import spelled
from leastwise.io.text.numbers import Plain
from leastwise.io.text.periods import Periods
from leastwise.model.specification import Specification

# Text that is all whole numbers is a category up to this many levels, and ambiguous beyond.
MAX_NUMERIC_LEVELS = 50
_NO_ANSWER = re.compile(
    r"(?i)refus|declin|do(n.?t| not) know|\bdk\b|\bn/?a\b|not (appl|ascert|answ|asked|stated|in univ)|inappl|\bniu\b"
    r"|\biap\b|missing|no answer|unknown|prefer not"
)
_TOP_CODE = re.compile(r"(?i)(\d+)( \w+)? ?(\+|(or|and) (more|older|over|above|less|fewer|under))")


def vet(call: Specification, formula: Formula, source: Source, meanings: Meanings) -> Iterator[str]:
    where = call.expression("where")
    if where:
        _require_labels(source, where)
    if meanings.value_labels:
        yield from _vet_codes(call, formula, source, meanings.value_labels)
    if not meanings.texts:
        return
    expressions = [*(variable.expression for variable in formula.variables), *filter(None, [where])]
    named = [pair for expression in expressions for pair in compared_labels(expression)]
    bare = {label_column(variable.expression) for variable in formula.variables[1:]}
    for name, text in meanings.texts.items():
        if name in bare and not text.categorical:
            yield from _vet_regressor(text)
        own = [label for column, label in named if column == name]
        doubts = list(text.doubts(own))
        if doubts and where and name not in columns_of(where):
            inside = source.fold_chunks(partial(_labels_inside, name, where))
            doubts = list(text.doubts(own, inside.levels().names if inside else []))
        for doubt in doubts:
            if doubt.serious:
                raise LeastwiseError(doubt.message)
            yield doubt.message
        if text.merged:
            pairs = (f"{label!r} as {usual!r}" for label, usual in text.merged.items())
            yield f"Spellings of {name} were merged: {listing(pairs, prose=True)}."


def _labels_inside(name: str, where: Expression, block: Block) -> SeenLabels:
    column = block.chunk.coded(name)
    return SeenLabels(column, column.codes[~outside(where, block)])


def _vet_regressor(text: Text) -> Iterator[str]:
    """Text that stands alone in a formula could be a category or a number."""
    name, reading, count = text.name, text.choice.reading, len(text.evidence.cells)
    choice = f"Write I({quote(name)}) to use it as a number, or C({quote(name)}) as a category."
    if reading is None and text.advice.nearly:
        raise LeastwiseError(text.advice.message)
    if isinstance(reading, Periods) and text.numeric:
        yield f"{name} is read as dates, so it has one slope, per day. For a level each, write C({quote(name)})."
    if isinstance(reading, Plain) and not text.numeric and count > 1:
        if count > MAX_NUMERIC_LEVELS:
            shown = f"{count:,}" if text.evidence.complete else "many"
            raise LeastwiseError(f"Column {name!r} is text that spells {shown} different numbers. {choice}")
        yield f"{name} is text that spells numbers, and was taken as a category. {choice}"


def _labels_found(wanted: Mapping[str, set[str]], block: Block) -> dict[tuple[str, str], int]:
    """Those of the wanted labels that the chunk has, and some others to suggest."""
    found: dict[tuple[str, str], int] = {}
    for name, labels in wanted.items():
        dated = block.chunk.columns[name].dated
        dates = [label for label in labels if dated and day_of(label) is not None]
        known = known_labels(block.chunk, name) if len(dates) < len(labels) else []
        found |= {(name, label): 1 for label in (*dates, *labels.intersection(known), *known[:200])}
    return found


def _require_labels(source: Source, where: Expression) -> None:
    wanted: dict[str, set[str]] = {}
    for name, label in compared_labels(where):
        wanted.setdefault(name, set()).add(label)
    found = source.only(list(wanted)).fold_chunks(partial(_labels_found, wanted)) if wanted else None
    if found is None:
        return
    for name, label in compared_labels(where):
        if (name, label) not in found:
            known = sorted(other for column, other in found if column == name)
            raise LeastwiseError(
                "In " + keyword("where") + f", {name} never has the value {label!r}. {suggestion(label, known)}"
            )


def _used_as_numbers(expression: Expression) -> Iterator[str]:
    """Asking whether a cell is one code or label treats no code as an amount."""
    if isinstance(expression, Name):
        yield expression.column
    is_equality = isinstance(expression, Operation) and expression.operator in ("==", "!=")
    for child in children(expression):
        if not (is_equality and label_column(child) and any(map(_is_constant, children(expression)))):
            yield from _used_as_numbers(child)


def _is_constant(expression: Expression) -> bool:
    return isinstance(expression, Constant) or (
        isinstance(expression, Operation) and all(map(_is_constant, expression.operands))
    )


def _codes_found(
    codes: Mapping[str, list[float]], where: Expression | None, block: Block
) -> dict[tuple[str, float], int]:
    asked = ~outside(where, block) if where else slice(None)
    found: dict[tuple[str, float], int] = {}
    for name, own in codes.items():
        values = block.floats(name)[asked]
        found |= {(name, code): 1 for code in np.unique(values[np.isin(values, own)]).tolist()}
    return found


def _vet_codes(
    call: Specification, formula: Formula, source: Source, value_labels: Mapping[str, ValueLabels]
) -> Iterator[str]:
    """A labelled -9 among plain ages is usually a refusal, but only the user can know."""
    where, outcome = call.expression("where"), formula.outcome
    inner = (
        labelled(v)
        for v in formula.variables
        if v is outcome or not (is_category(v, source) and label_column(labelled(v)))
    )
    options = (Name(call.options[option]) for option in ("freq", "time") if option in call.options)
    fitted = _labelled_among([*inner, *options, *filter(None, [call.expression("weights")])], value_labels)
    literal = set(Plain().values(call.input.reading_options.get("literal", ())))
    doubtful = {
        name: [
            code
            for code, label in value_labels[name].items()
            if code not in literal and _is_doubtful(code, label, name in source.text_columns)
        ]
        for name in (*fitted, *_labelled_among(filter(None, [where]), value_labels))
    }
    found = source.fold(partial(_codes_found, doubtful, where)) if any(doubtful.values()) else None
    for name in doubtful:
        if codes := sorted(code for column, code in found or () if column == name):
            texts = list(map(label_text, codes))
            raise LeastwiseError(
                f"Column {name!r} is used as a number, but has the codes {_coding(value_labels[name], codes)}. "
                "If they are no amounts, leave their rows out with "
                + keyword("where")
                + ", or make them missing in every column with "
                + spelled("missing", *texts)
                + ". If they are, use "
                + spelled("literal", *texts)
                + "."
            )
    for name in (name for name in fitted if name in source.text_columns):
        yield f"{name} is used by its codes: {_coding(value_labels[name], value_labels[name])}."


def _labelled_among(expressions: Iterable[Expression], value_labels: Mapping[str, ValueLabels]) -> list[str]:
    names = (name for expression in expressions for name in _used_as_numbers(expression))
    return [name for name in dict.fromkeys(names) if name in value_labels]


def _is_doubtful(code: float, label: str, all_labelled: bool) -> bool:
    if all_labelled:
        return bool(_NO_ANSWER.search(label))
    top_code = _TOP_CODE.match(label)
    return not (top_code and int(top_code[1]) == code)


def _coding(labels: ValueLabels, codes: Iterable[float]) -> str:
    return listing((f"{label_text(code)} = {labels[code]}" for code in codes), 8, prose=True)
