"""What the data says apart from the residuals: who is missing, piles at a limit, and trends."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.accumulators import RunningVariance
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.design import Design
from leastwise.design.learning import unusable
from leastwise.design.selection import outside
from leastwise.diagnostics.remedies.changes import comparable_terms, largest_move, try_refit
from leastwise.diagnostics.thresholds import ALPHA, MATERIAL_MOVE
from leastwise.document.formatting import number
from leastwise.engine.rows import Recipe
from leastwise.errors import listing
from leastwise.estimators.row_view import RowView
from leastwise.formula.expressions import Call, Name, columns_of, walk
from leastwise.formula.terms import Variable
from leastwise.model.fit import Fit
from leastwise.vcov.distributions import t_p_value

# A pile holds this share of the rows, at least this many, and this many times those at the next value.
PILE_SHARE, PILE_ROWS, PILE_RATIO = 0.02, 5, 4
# Dropped and kept rows differ if their means are this many standard deviations apart, beyond chance.
NOTABLE_DIFFERENCE = 0.2
MOST_LEVELS = 12


def _lowest_two(values: Array, frequencies: Array | None) -> dict[float, float]:
    counts, floor = {}, values.min()
    for value in (floor, values.min(where=values > floor, initial=np.inf)):
        if np.isfinite(value):
            counts[float(value)] = float(
                np.count_nonzero(values == value) if frequencies is None else frequencies @ (values == value)
            )
    return counts


class OutcomeEnds:
    """The rows at the outcome's two lowest values, and at its two highest, which are held negated."""

    def __init__(self, view: RowView) -> None:
        outcome = view.design.outcome(view.block)
        self._ends = [_lowest_two(values, view.frequencies) for values in (outcome, -outcome)]

    def merge(self, other: "OutcomeEnds") -> "OutcomeEnds":
        self._ends = [
            {value: own.get(value, 0) + new.get(value, 0) for value in sorted({*own, *new})[:2]}
            for own, new in zip(self._ends, other._ends, strict=True)
        ]
        return self

    @property
    def lowest(self) -> float:
        return min(self._ends[0])

    @property
    def two_valued(self) -> bool:
        return max(self._ends[0]) == -min(self._ends[1])

    def piles(self, fit: Fit) -> Iterator[str]:
        for counts, sign, side in zip(self._ends, (1, -1), ("lowest", "highest"), strict=True):
            count, beside = counts[min(counts)], counts[max(counts)]
            if not self.two_valued and count >= max(
                PILE_SHARE * fit.nobs, PILE_ROWS, PILE_RATIO * beside + 4 * beside**0.5
            ):
                yield (
                    f"Possible censoring: {count:,.0f} rows ({count / fit.nobs:.0%}) have {fit.design.names[-1]} at "
                    f"its {side} value, {sign * min(counts) + 0.0:g}. If that is a limit on what could be recorded, "
                    "the slopes are biased, usually towards zero, and a censored (Tobit) model is needed."
                )


def omitted_trend(fit: Fit) -> Iterator[str]:
    """Series that trend look related, whether or not they are."""
    formula, time = fit.design.formula, fit.specification.options["time"]
    seasons = {Call(part, Name(time)) for part in ("quarter", "month", "weekday")}
    seasonal = any(not seasons.isdisjoint(walk(variable.expression)) for variable in formula.variables)
    if (time in formula.columns and not seasonal) or time in fit.sample.source.text_columns:
        return
    trended = try_refit(fit, str(replace(formula, terms=(*formula.terms, (Variable.of(Name(time)),)))))
    if trended is None or not trended.p.get(time, 1.0) < ALPHA:
        return
    move = largest_move(fit, trended, comparable_terms(fit, trended))
    if move and move.errors >= MATERIAL_MOVE:
        yield (
            f"Possible shared trend: with {time} added to the formula, {move}. Unless the regressors cause that "
            "trend, add it."
        )


def _observed(design: Design, numeric: list[str], block: Block) -> Iterator[tuple[str, Array]]:
    """Each numeric column, and an indicator of each level of a small category; NaN where missing."""
    for name in numeric:
        yield name, block.floats(name)
    for variable, levels in design.levels.items():
        if len(levels) <= MOST_LEVELS:
            codes = design.codes(variable, block)
            for code in range(len(levels) == 2, len(levels)):
                yield (
                    f"the share with {variable.name} = {levels.names[code]}",
                    np.where(codes == -1, np.nan, codes == code),
                )


class _Missingness(NamedTuple):
    """Missing cells by column, and each variable's mean and variance among the "lost" rows and the "kept"."""

    gaps: dict[str, int]
    variances: dict[tuple[str, str], RunningVariance]


def _compare(recipe: Recipe, numeric: list[str], block: Block) -> _Missingness:
    design, selection = recipe.design, recipe.selection
    names = dict.fromkeys([*design.formula.columns, *selection.required, *selection.weight_columns])
    wanted = True if selection.where is None else ~outside(selection.where, block)
    gaps = {name: block.missing(name) & wanted for name in names}
    lost = wanted & np.any([*gaps.values(), *([] if design.formula.has_lags else [unusable(design, block)])], axis=0)
    unwanted = selection.weigh(block)[2]
    kept = ~lost if unwanted is None else ~(lost | unwanted)
    frequencies = block.floats(selection.freq) if selection.freq else None
    variances = {}
    for name, values in _observed(design, numeric, block):
        for group, members in (("lost", lost), ("kept", kept)):
            members = members & np.isfinite(values) & (True if frequencies is None else frequencies > 0)
            if members.any():
                variances[name, group] = RunningVariance.of(
                    values[members], None if frequencies is None else frequencies[members]
                )
    return _Missingness({name: int(gap.sum()) for name, gap in gaps.items() if gap.any()}, variances)


def _differences(variances: dict[tuple[str, str], RunningVariance]) -> list[str] | None:
    """A phrase for each variable that differs, the largest first; None if nothing could be compared."""
    pairs = [
        (name, lost, variances[name, "kept"])
        for (name, group), lost in variances.items()
        if group == "lost" and lost.count > 1 and (name, "kept") in variances
    ]
    found = []
    for name, lost, kept in pairs:
        df = lost.count + kept.count - 2
        if pooled_sd := math.sqrt((lost.squares + kept.squares) / df):
            gap = abs(lost.mean - kept.mean) / pooled_sd
            p = t_p_value(gap / math.sqrt(1 / lost.count + 1 / kept.count), df)
            if gap >= NOTABLE_DIFFERENCE and p * len(pairs) < ALPHA:
                found.append((gap, f"{name} (mean {number(lost.mean, 3)} against {number(kept.mean, 3)})"))
    return [phrase for _, phrase in sorted(found, reverse=True)] if pairs else None


def missing_data(fit: Fit) -> Iterator[str]:
    every = fit.solution.dropped_rows
    causes = {cause: count for cause, count in every.items() if cause.code in ("missing", "not finite")}
    if not causes:
        return
    sample, design = fit.sample, fit.design
    read = {name for v in design.formula.variables if v not in design.levels for name in columns_of(v.expression)}
    numeric = [name for name in design.formula.columns if name in read and name not in sample.source.text_columns]
    found = sample.source.fold(partial(_compare, sample.recipe, numeric))
    assert found is not None
    lost, total = sum(causes.values()), fit.solution.input_rows
    total -= sum(count for cause, count in every.items() if cause.code == "outside")
    through = [
        f"{name} is missing in {count:,}" for name, count in sorted(found.gaps.items(), key=lambda c: (-c[1], c[0]))
    ]
    through += [
        f"{cause.subject} is not finite in {count:,}"
        for cause, count in sorted(causes.items())
        if cause.code == "not finite"
    ]
    differences = _differences(found.variances)
    if differences:
        comparison = (
            f"They differ from the rows kept in {listing(differences, 3, prose=True)}. The results describe "
            "the rows kept, and are biased if being dropped depends on the outcome."
        )
    elif differences is None:
        comparison = "Too little of them is observed to compare them with the rows kept."
    else:
        comparison = "In what is observed of them, they do not differ detectably from the rows kept."
    dropped = f"{lost:,} of {total:,} rows ({number(100 * lost / total, 2)}%) dropped"
    yield f"Missing data: {dropped}; {listing(through, prose=True)}. {comparison}"
