"""Average marginal effects."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import GroupIndex, index_groups
from leastwise.design.design import labelled
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError, LeastwiseWarning, listing, matching, suggestion
from leastwise.formula.expressions import render
from leastwise.hints import function, keyword
from leastwise.io.frames import Frame
from leastwise.margins.averages import all_rows, by_key, reaveraged
from leastwise.margins.contrasts import Answer, Contrast, answer, average_difference, average_slope
from leastwise.margins.jacobian import FocalVariable
from leastwise.margins.profile import SampleProfile
from leastwise.margins.responses import Move, answers_for, average_moves
from leastwise.model.fit import Fit, require_average_effects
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
    After `logit`, `probit` and `poisson`, it is the slope of the mean itself, with errors by the delta method.

    Args:
        fit: Any fit.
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
    profile = SampleProfile.of(require_average_effects(fit, "slopes"), logs=False)
    cases = _Cases.of(fit, profile, () if by is None else names_in(by, "by"), {} if at is None else at)
    found = _estimated(fit, profile, cases)
    table = np.array([one[:7] for one in found.values()], dtype=float).reshape(-1, 7)
    leading = cases.columns(profile, [slope.place for slope in found])
    return fit.specification.frame(leading | tidy_columns([slope.name for slope in found], Inference(*table.T)))


class Slope(NamedTuple):
    """That of `focal`, or for a category the difference that a `level` makes. `place` is its case."""

    place: tuple[int, int]
    focal: FocalVariable
    level: int | None
    contrast: Contrast
    move: Move

    @property
    def name(self) -> str:
        return self.focal.name if self.level is None else self.focal.level_term(self.level)


def average_slopes(fit: Fit) -> dict[Slope, Answer]:
    profile = SampleProfile.of(require_average_effects(fit, "A table of slopes"), logs=False)
    return _estimated(fit, profile, _Cases.of(fit, profile, (), {}))


def _estimated(fit: Fit, profile: SampleProfile, cases: "_Cases") -> dict[Slope, Answer]:
    rows = [slope for place, own in cases.profiles.items() for slope in _slopes(place, own)]
    for name in dict.fromkeys(slope.name for slope in rows if np.isinf(slope.contrast.weights).any()):
        message = (
            f"The slope of {name} is infinite in some rows, so it has no average. "
            + function("explain")
            + " gives it at the mean."
        )
        warnings.warn(message, LeastwiseWarning, stacklevel=3)
    found = answer(fit, [slope.contrast for slope in rows])
    answers = [found[slope.contrast] for slope in rows]
    if fit.estimator.likelihood and rows:
        answers = answers_for(fit, cases.averages(fit, profile, [(one.place, one.move) for one in rows]), answers)
    return dict(zip(rows, answers, strict=True))


def _slopes(place: tuple[int, int], profile: SampleProfile) -> Iterator[Slope]:
    for slot, focal in profile.jacobian.focals.items():
        if focal.levels is None:
            move = Move(slot, (0, 1) if profile.extents[slot].binary else None)
            yield Slope(place, focal, None, average_slope(profile, focal), move)
            continue
        for level in focal.compared:
            difference = average_difference(profile, focal, level, focal.reference)
            yield Slope(place, focal, level, difference, Move(slot, (focal.reference, level)))


class _Cases(NamedTuple):
    """`profiles` are by the numbers of a group and a scenario. `sample` has the columns of the `key`."""

    sample: Sample
    key: GroupIndex | None
    chosen: dict[str, FocalVariable]
    scenarios: list[dict[str, float]]
    profiles: dict[tuple[int, int], SampleProfile]

    @classmethod
    def of(cls, fit: Fit, profile: SampleProfile, by: tuple[str, ...], at: Any) -> "_Cases":
        if not (chosen := _chosen(profile, at)) and not by:
            return cls(fit.sample, None, {}, [{}], {(0, 0): profile})
        for name in (
            name for name in (*by, *chosen) if name in ("term", *TIDY_COLUMNS) or (name in by and name in chosen)
        ):
            raise LeastwiseError(f"{name!r} would name two columns of the result. Rename it, or give it only once.")
        sample = with_columns(fit.specification, fit.sample, by) if by else fit.sample
        key = index_groups(sample.source, [by])[by] if by else None
        if (key.size if key else 1) * math.prod(len(values) for _, values in chosen.values()) > MAX_CASES:
            options = keyword("by") + " or values in " + keyword("at")
            raise LeastwiseError(f"slopes gives at most {MAX_CASES:,} cases. Use fewer groups in " + options + ".")
        focals = {name: focal for name, (focal, _) in chosen.items()}
        grid = product(*(values for _, values in chosen.values()))
        scenarios = [{focal.slot: value for focal, value in zip(focals.values(), row, strict=True)} for row in grid]
        profiles = reaveraged(profile, sample.raw(), partial(by_key, key) if key else all_rows, scenarios)
        return cls(sample, key, focals, scenarios, profiles)

    def averages(self, fit: Fit, profile: SampleProfile, wanted: list[tuple[tuple[int, int], Move]]) -> Array:
        placed = [(group, move._replace(at=tuple(self.scenarios[at].items()))) for (group, at), move in wanted]
        grouping = partial(by_key, self.key) if self.key else all_rows
        found = average_moves(fit, profile, (move for _, move in placed), self.sample, grouping)
        return np.array([found[group][move] for group, move in placed])

    def columns(self, profile: SampleProfile, places: list[tuple[int, int]]) -> dict[str, Any]:
        """Those that say what each case is."""
        groups, numbers = np.array(places, dtype=np.intp).reshape(-1, 2).T
        columns = dict(self.key.label_columns(groups)) if self.key else {}
        for name, focal in self.chosen.items():
            settings = np.array([self.scenarios[number][focal.slot] for number in numbers])
            if focal.levels:
                settings = np.array(focal.levels.names, dtype=object)[settings]
            elif profile.extents[focal.slot].dated:
                settings = np.round(settings * 86_400_000).astype(np.int64).astype("datetime64[ms]")
            columns[name] = settings
        return columns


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
