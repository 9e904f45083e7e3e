"""`table`: from fits and choices to the content of a table."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal

from leastwise.errors import LeastwiseError, suggestion
from leastwise.formula.expressions import render, walk
from leastwise.formula.hypotheses import loose
from leastwise.margins.balance import Balance
from leastwise.margins.description import Description
from leastwise.model.fit import Fit, require_fit
from leastwise.output.naming import Namer, SharedTerm, file_labels, matching
from leastwise.output.tables.balanced import balance_table
from leastwise.output.tables.content import (
    Cell,
    Content,
    Estimates,
    Figure,
    Interval,
    Row,
    decimals_for,
    figure,
    one_line,
)
from leastwise.output.tables.described import description_table
from leastwise.output.tables.notes import Notes
from leastwise.output.tables.numbers import Numbers
from leastwise.output.tables.result import Table
from leastwise.output.tables.summary import DEFAULT_STATISTICS, criteria_note, own_rows, summary_rows

STAR_LEVELS = (0.05, 0.01, 0.001)
MAX_FITS = 200
_BELOW = {"se": ["std_error"], "ci": ["conf_low", "conf_high"], "t": ["statistic"], "p": ["p_value"], None: []}


def table(
    fits: Fit | Iterable[Fit] | Mapping[Any, Fit] | Description | Balance,
    *,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    terms: Sequence[str] | None = None,
    drop: Sequence[str] | None = None,
    slopes: bool = False,
    digits: int | None = None,
    stars: bool | Sequence[float] = False,
    below: Literal["se", "ci", "t", "p"] | None = "se",
    statistics: Sequence[str] | None = None,
    rows: Mapping[str, Sequence[Any]] | None = None,
    title: str | None = None,
    notes: Sequence[str] | None = None,
) -> Table:
    """Fits side by side, one column each.

    Args:
        fits: One fit, several, or a mapping from a column's name to its fit. The result of `describe` gives a table of
            summary statistics, and that of `balance` one of balance. They take `labels`, `digits`, `title` and `notes`.
        names: The columns' names; (1), (2) and so on if not given.
        labels: What to call a column of the data, a variable such as `log(x)`, or one term. They add to the file's.
        terms: The terms to show, in this order. A category's name stands for all its levels.
        drop: Terms not to show. The notes name the controls that are hidden.
        slopes: Show each variable's average slope, as `slopes` gives it, in place of the coefficients. A logit can then
            be read beside a linear fit.
        digits: Decimal places. If not given, each estimate gets those that its standard error supports.
        stars: True for p < 0.05, 0.01 and 0.001, or the levels themselves.
        below: Under each estimate: `"se"`, `"ci"`, `"t"`, `"p"` or None.
        statistics: The last rows, from `nobs`, `clusters`, `r2`, `adj_r2`, `r2_within`, `pseudo_r2`, `first_stage_f`,
            `overid_p`, `pretrend_p`, `rho`, `penalty`, `sigma`, `f`, `aic` and `bic`. By default those before
            `sigma`, where they apply.
        rows: Rows of your own, above those, such as `{"Controls": ["No", "Yes"]}`.
        title: The caption.
        notes: Sentences to add to the notes.

    Returns:
        A `Table`, which prints, and has `save(path)`.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> "education" in lw.table([fit, fit.refit("wage ~ education")], stars=True).to_markdown()
        True
    """
    _check_style(digits, below)
    if isinstance(fits, Description | Balance):
        for_fits = (
            names,
            terms,
            drop,
            slopes or None,
            stars or None,
            statistics,
            rows,
            None if below == "se" else True,
        )
        if any(option is not None for option in for_fits):
            raise LeastwiseError("A table of summary statistics takes only labels, digits, title and notes.")
        style = _given_labels(labels), digits, title or "", _texts(notes, "notes")
        return description_table(fits, *style) if isinstance(fits, Description) else balance_table(fits, *style)
    columns, given_names = _columns(fits, names)
    levels, numbers = _star_levels(stars), (Numbers.of_slopes if slopes else Numbers.of_coefficients)(columns)
    every = numbers.terms
    shown = every if terms is None else matching(every, _texts(terms, "terms"))
    dropped = set(matching(every, _texts(drop, "drop")))
    shown = [term for term in shown if term not in dropped]
    namer = Namer(_labels(columns, labels), every)
    outcomes = [namer.variable(fit.design.formula.outcome) for fit in columns]
    header = [given_names or (outcomes if len(columns) == 1 else [f"({at + 1})" for at in range(len(columns))])]
    if len(set(outcomes)) > 1:
        header.append(outcomes)
    chosen = DEFAULT_STATISTICS if statistics is None else _texts(statistics, "statistics")
    summary = [*own_rows({} if rows is None else rows, len(columns)), *summary_rows(columns, chosen, namer)]
    writer = Notes(columns, header[0], namer, chosen, numbers)
    sentences = [
        *writer.method(None if outcomes in header else outcomes[0]),
        *writer.errors(below, levels),
        *writer.terms(shown),
        *writer.measures(),
        *criteria_note(columns, chosen),
        *_texts(notes, "notes"),
    ]
    content = Content(
        title=one_line(title or ""),
        header=[list(map(one_line, row)) for row in header],
        formulas=[fit.formula for fit in columns],
        estimates=[_estimates(term, one_line(namer.term(term)), numbers, digits, levels, below) for term in shown],
        reported=list(dict.fromkeys(["estimate", *_BELOW[below], *(["p_value"] if levels else [])])),
        summary=[row._replace(label=one_line(row.label)) for row in summary],
        notes=list(map(one_line, sentences)),
        stars=levels,
    )
    return Table(content, [fit.specification.origin for fit in columns])


def _texts(value: Any, option: str) -> list[str]:
    if value is None:
        return []
    texts = list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise LeastwiseError(f"{option} takes text or a list of texts, not {value!r}.")
    return texts


def _columns(fits: Any, names: Any) -> tuple[list[Fit], list[str]]:
    if isinstance(fits, Mapping):
        fits, names = list(fits.values()), list(fits) if names is None else names
    several = isinstance(fits, Iterable) and not isinstance(fits, str) and not hasattr(fits, "columns")
    columns = [require_fit(fit, "table") for fit in (fits if several else [fits])]
    if not 1 <= len(columns) <= MAX_FITS:
        raise LeastwiseError(f"A table takes from 1 to {MAX_FITS} fits, not {len(columns):,}.")
    if names is None:
        return columns, []
    names = list(map(str, names if isinstance(names, Iterable) and not isinstance(names, str) else [names]))
    if len(names) != len(columns):
        raise LeastwiseError(f"Give one name for each fit: there are {len(columns)} fits and {len(names)} names.")
    if len(set(map(one_line, names))) < len(names):
        raise LeastwiseError("Two columns have the same name, so the notes could not tell them apart. Rename one.")
    return columns, names


def _check_style(digits: Any, below: Any) -> None:
    if digits is not None and not (isinstance(digits, Integral) and 0 <= int(digits) <= 15):
        raise LeastwiseError(f"digits must be a whole number from 0 to 15, not {digits!r}.")
    if below not in list(_BELOW):
        raise LeastwiseError(f"below must be 'se', 'ci', 't', 'p' or None, not {below!r}.")


def _star_levels(stars: Any) -> Sequence[float]:
    if stars is None or isinstance(stars, bool):
        return STAR_LEVELS if stars else ()
    levels = list(stars) if isinstance(stars, Iterable) else [stars]
    if len(levels) > 4 or not all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels):
        raise LeastwiseError(
            f"Stars take up to four levels between 0 and 1, such as 0.1, 0.05 and 0.01; not {stars!r}."
        )
    return sorted(set(map(float, levels)), reverse=True)


def _given_labels(labels: Any) -> dict[str, str]:
    if labels is not None and not isinstance(labels, Mapping):
        raise LeastwiseError("labels maps names to what they should be called, as in {'educ': 'Years of school'}.")
    return {str(name): str(label) for name, label in (labels or {}).items()}


def _labels(fits: Sequence[Fit], labels: Any) -> dict[str, str]:
    given = _given_labels(labels)
    known: dict[str, None] = {}
    for fit in fits:
        formula, data = fit.design.formula, fit.specification.data
        parts = (render(node) for variable in formula.variables for node in walk(variable.expression))
        known |= dict.fromkeys([*fit.design.names, *formula.columns, *parts, *(data.columns if data else ())])
        known |= dict.fromkeys(name for term in fit.design.terms for part in term.parts for name in part.names)
    spellings = set(map(loose, known))
    # One set of labels often serves several tables, so it is refused only if none of it applies.
    if given and not any(loose(name) in spellings for name in given):
        name = next(iter(given))
        raise LeastwiseError(f"labels names {name!r}, which no fit has. {suggestion(name, known)}")
    return {name: label for name, label in (file_labels(fits) | given).items() if label}


def _estimates(
    term: SharedTerm, label: str, numbers: Numbers, digits: int | None, stars: Sequence[float], below: str | None
) -> Estimates:
    values = [numbers.of(term, column) for column in range(len(numbers.values))]
    needed = [decimals_for(own["estimate"], own["std_error"]) if own else 0 for own in values]
    # A row reads best with one number of decimals, unless its fits are on different scales.
    shared = [max(needed) if max(needed) <= count + 1 else count for count in needed]
    decimals = shared if digits is None else [int(digits)] * len(values)
    pairs = (_cells(own, count, stars, below) if own else ("", "") for own, count in zip(values, decimals, strict=True))
    upper, lower = zip(*pairs, strict=True)
    return Estimates(term.name, label, values, [Row(label, upper), *[Row("", lower)] * any(lower)])


def _cells(own: dict[str, float], decimals: int, stars: Sequence[float], below: str | None) -> tuple[Cell, Cell]:
    upper, p = figure(own["estimate"], decimals, stars=sum(own["p_value"] < level for level in stars)), own["p_value"]
    if below is None or math.isnan(own["std_error"]):
        return upper, ""
    if below == "ci":
        low, high = figure(own["conf_low"], decimals), figure(own["conf_high"], decimals)
        return upper, Interval(low, high) if isinstance(low, Figure) and isinstance(high, Figure) else "unbounded"
    if below == "p":
        shown = Figure(p, 3, opening="(", closing=")")
        return upper, "" if math.isnan(p) else replace(shown, value=0.001, opening="(<") if p < 0.001 else shown
    return upper, figure(own[_BELOW[below][0]], 2 if below == "t" else decimals, "(", ")")
