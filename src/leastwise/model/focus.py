"""The focus: the variables or terms that the user cares about. The rest are controls."""

from collections.abc import Sequence
from typing import Any

from leastwise.design.coding import CodedTerm
from leastwise.design.design import Design
from leastwise.errors import LeastwiseError, suggestion
from leastwise.formula.expressions import Call, Name, columns_of, render, walk
from leastwise.formula.hypotheses import loose
from leastwise.formula.terms import Variable


def focus_names(value: Any) -> tuple[str, ...]:
    names = () if value is None else tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise LeastwiseError(f"focus takes the name of a variable or term, or a list of them; not {value!r:.60}.")
    return tuple(dict.fromkeys(names))


def _spellings(variable: Variable) -> set[str]:
    """The variable's name, and those of the columns and functions inside it."""
    inside = (render(node) for node in walk(variable.expression) if isinstance(node, Name | Call))
    return set(map(loose, [variable.name, *inside, *columns_of(variable.expression)]))


def _regressors(design: Design) -> list[CodedTerm]:
    return [term for term in design.terms if term.role != "instrument"]


def named_variables(design: Design, name: str) -> set[Variable]:
    """Those that a column or function enters. It is empty for the name of an interaction or a level."""
    spellings = {variable: _spellings(variable) for term in _regressors(design) for variable in term.term}
    found = {variable for variable, own in spellings.items() if loose(name) in own}
    # Column names match in any letter case, here as in the formula.
    return found or {v for v, own in spellings.items() if loose(name).casefold() in map(str.casefold, own)}


def named_columns(design: Design, name: str) -> list[int]:
    """The design's columns that a variable enters, or else those of the term or coefficient of that name."""
    variables, wanted = named_variables(design, name), loose(name)
    terms = [term for term in _regressors(design) if variables.intersection(term.term) or loose(term.name) == wanted]
    if terms:
        return [column for term in terms for column in term.span]
    return [column for term in _regressors(design) for column in term.span if loose(design.names[column]) == wanted]


def focus_columns(design: Design, names: Sequence[str]) -> list[int]:
    return list(dict.fromkeys(column for name in names for column in named_columns(design, name)))


def require_in_model(design: Design, names: Sequence[str]) -> None:
    for name in (name for name in names if not named_columns(design, name)):
        terms = _regressors(design)
        read = (column for term in terms for variable in term.term for column in columns_of(variable.expression))
        known = dict.fromkeys([*read, *(term.name for term in terms)])
        raise LeastwiseError(f"focus names {name!r}, which is not among the regressors. {suggestion(name, known)}")
