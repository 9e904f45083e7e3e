"""Average marginal effects."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from leastwise.blocks.levels import index_groups
from leastwise.design.design import labelled
from leastwise.errors import LeastwiseError, LeastwiseWarning, listing, matching, suggestion
from leastwise.formula.expressions import render
from leastwise.hints import function, keyword
from leastwise.io.frames import Frame
from leastwise.margins.averages import all_rows, by_key, reaveraged
from leastwise.margins.contrasts import Contrast, answer, average_difference, average_slope
from leastwise.margins.jacobian import FocalVariable
from leastwise.margins.profile import SampleProfile, raw_rows
from leastwise.model.fit import Fit, require_linear
from leastwise.model.results import TIDY_COLUMNS, tidy_columns
from leastwise.model.sampling import with_columns
from leastwise.model.specification import names_in
from leastwise.vcov.wald import Inference

MAX_CASES = 2000


def slopes(fit: Fit, *, by: str | Sequence[str] | None = None, at: Mapping[str, Any] | None = None) -> Frame:
    """The average slope of each variable, in the columns of `tidy()`.

    It is g'β with variance g'Vg, where g is the exact derivative of the design row, averaged over the rows used.
    It is per unit of the variable itself, on the scale of the formula's left-hand side.
    A category gives the average difference of each level from the reference.

    Args:
        fit: Any fit of a linear model.
        by: Columns of the data. The average is then over the rows of each of their groups.
        at: A value, or a list of them, for some of the model's variables, such as `{"age": [30, 50]}`. Every row is
            set to each combination in turn, and keeps its other values.

    Returns:
        A frame with a row for each variable or level, after a column for each name in `by` and `at`.

    Example:
        >>> fit = lw.ols("wage ~ tenure + tenure^2", lw.example("wages"))
        >>> list(lw.slopes(fit)["term"])
        ['tenure']
        >>> lw.slopes(fit, at={"tenure": [0, 10]}, by="gender").shape
        (4, 9)
    """
    profile = SampleProfile.of(require_linear(fit, "slopes"), logs=False)
    columns = () if by is None else names_in(by, "by")
    cases, profiles = _cases(fit, profile, columns, at) if columns or at is not None else ({}, [profile])
    rows = [(case, *row) for case, own in enumerate(profiles) for row in _contrasts(own)]
    for name in dict.fromkeys(name for _, name, contrast in rows if np.isinf(contrast.weights).any()):
        message = (
            f"The slope of {name} is infinite in some rows, so it has no average. "
            + function("explain")
            + " gives it at the mean."
        )
        warnings.warn(message, LeastwiseWarning, stacklevel=2)
    answers = answer(fit, [contrast for *_, contrast in rows])
    table = np.array([answers[contrast][:7] for *_, contrast in rows], dtype=float).reshape(-1, 7)
    leading = {name: values[[case for case, *_ in rows]] for name, values in cases.items()}
    return fit.specification.frame(leading | tidy_columns([name for _, name, _ in rows], Inference(*table.T)))


def _contrasts(profile: SampleProfile) -> Iterator[tuple[str, Contrast]]:
    for focal in profile.jacobian.focals.values():
        if focal.levels is None:
            yield focal.name, average_slope(profile, focal)
        else:
            for level in focal.compared:
                yield focal.level_term(level), average_difference(profile, focal, level, focal.reference)


def _cases(
    fit: Fit, profile: SampleProfile, by: tuple[str, ...], at: Any
) -> tuple[dict[str, Any], list[SampleProfile]]:
    """The columns that say what each case is, and its profile."""
    chosen = _chosen(profile, {} if at is None else at)
    for name in (name for name in (*by, *chosen) if name in ("term", *TIDY_COLUMNS) or (name in by and name in chosen)):
        raise LeastwiseError(f"{name!r} would name two columns of the result. Rename it, or give it only once.")
    sample = with_columns(fit.specification, raw_rows(fit), by) if by else raw_rows(fit)
    key = index_groups(sample.source, [by])[by] if by else None
    if (key.size if key else 1) * math.prod(len(values) for _, values in chosen.values()) > MAX_CASES:
        raise LeastwiseError(
            f"slopes gives at most {MAX_CASES:,} cases. Use fewer groups in "
            + keyword("by")
            + " or values in "
            + keyword("at")
            + "."
        )
    grid = list(product(*(values for _, values in chosen.values())))
    scenarios = [{focal.slot: value for (focal, _), value in zip(chosen.values(), row, strict=True)} for row in grid]
    profiles = reaveraged(profile, sample, partial(by_key, key) if key else all_rows, scenarios)
    groups, numbers = np.array(list(profiles), dtype=np.intp).reshape(-1, 2).T
    columns = dict(key.label_columns(groups)) if key else {}
    for name, (focal, _) in chosen.items():
        settings = np.array([scenarios[number][focal.slot] for number in numbers])
        if focal.levels:
            settings = np.array(focal.levels.names, dtype=object)[settings]
        elif profile.extents[focal.slot].dated:
            settings = np.round(settings * 86_400_000).astype(np.int64).astype("datetime64[ms]")
        columns[name] = settings
    return columns, list(profiles.values())


def _chosen(profile: SampleProfile, at: Any) -> dict[str, tuple[FocalVariable, list[Any]]]:
    if not isinstance(at, Mapping):
        raise LeastwiseError("at maps variables to values, such as " + keyword("at", {"age": 40}) + ".")
    focals = profile.jacobian.focals.values()
    known = {render(labelled(one.category)): one for one in focals if one.category} | {one.name: one for one in focals}
    chosen = {}
    for name, given in at.items():
        if (own := name if name in known else matching(str(name), known)) is None:
            raise LeastwiseError(
                f"at names {name!r}, which is no variable of the model. {suggestion(str(name), known)}"
            )
        values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not values:
            raise LeastwiseError(f"at gives no value for {name}.")
        chosen[name] = known[own], [_setting(profile, known[own], value) for value in values]
    return chosen


def _setting(profile: SampleProfile, focal: FocalVariable, value: Any) -> float:
    if focal.levels is not None:
        if (level := focal.levels.position(value)) is None:
            raise LeastwiseError(f"{focal.name} has no level {value!r}. Its levels are {listing(focal.levels.names)}.")
        return level
    dated = profile.extents[focal.slot].dated
    try:
        number = (np.datetime64(value, "ms") - np.datetime64(0, "ms")) / np.timedelta64(1, "D") if dated else value
        if math.isfinite(number := float(number)):
            return number
    except (TypeError, ValueError):
        pass
    raise LeastwiseError(
        f"{focal.name} is a {'date, such as 2024-03-31' if dated else 'number'}, so it cannot be set to {value!r}."
    )
