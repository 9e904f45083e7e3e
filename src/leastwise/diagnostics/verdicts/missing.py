"""Who is missing: how many rows were dropped, how they differ from the rest, and how the loss varies with the focus."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.accumulators import RunningVariance
from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.design import Design
from leastwise.design.learning import unusable
from leastwise.design.selection import outside
from leastwise.diagnostics.findings import Note
from leastwise.diagnostics.thresholds import ALPHA
from leastwise.document.formatting import number
from leastwise.engine.rows import Recipe
from leastwise.errors import in_prose, listing
from leastwise.formula.expressions import columns_of
from leastwise.formula.terms import Variable
from leastwise.model.fit import Fit
from leastwise.model.focus import named_variables
from leastwise.vcov.distributions import chi2_p_value, t_p_value

# Dropped and kept rows differ if their means are this many standard deviations apart, beyond chance.
NOTABLE_DIFFERENCE = 0.2
# Rates of loss differ if they are this far apart, beyond chance.
NOTABLE_RATE = 0.05
MOST_LEVELS, MOST_SPLITS = 12, 3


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


def _fates(recipe: Recipe, block: Block) -> tuple[dict[str, Array], Array, Array]:
    """Where each column is missing, and the rows lost and kept."""
    design, selection = recipe.design, recipe.selection
    names = dict.fromkeys([*design.formula.columns, *selection.required, *selection.weight_columns])
    wanted = True if selection.where is None else ~outside(selection.where, block)
    gaps = {name: block.missing(name) & wanted for name in names}
    lost = wanted & np.any([*gaps.values(), *([] if design.formula.has_lags else [unusable(design, block)])], axis=0)
    unwanted = selection.weigh(block)[2]
    kept = ~lost if unwanted is None else ~(lost | unwanted)
    return gaps, lost, kept


def _compare(recipe: Recipe, numeric: list[str], block: Block) -> _Missingness:
    design, selection, (gaps, lost, kept) = recipe.design, recipe.selection, _fates(recipe, block)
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
                base = f"mean {number(lost.mean, 3)} in the {lost.count:,.0f} that have it"
                found.append((gap, f"{name} ({base}, against {number(kept.mean, 3)})"))
    return [phrase for _, phrase in sorted(found, reverse=True)] if pairs else None


class _Split(NamedTuple):
    """The rows by level of a category, or else by whether a column is above `middle`."""

    variable: Variable
    groups: list[str]
    middle: float | None = None


def _splits(fit: Fit, variances: dict[tuple[str, str], RunningVariance]) -> Iterator[_Split]:
    design, seen = fit.design, set[str]()
    for variable in (v for name in fit.focus for v in design.formula.variables if v in named_variables(design, name)):
        column, *others = columns_of(variable.expression)
        if others or column in seen:
            continue
        seen.add(column)
        if (levels := design.levels.get(variable)) and len(levels) <= MOST_LEVELS:
            yield _Split(variable, [f"{column} = {name}" for name in levels.names])
        elif kept := variances.get((column, "kept")):
            # Only 0 and 1 have a variance that the mean gives.
            if math.isclose(kept.squares, kept.count * kept.mean * (1 - kept.mean)):
                yield _Split(variable, [f"{column} = 0", f"{column} = 1"], 0.5)
            else:
                middle = number(kept.mean, 3)
                yield _Split(variable, [f"{column} ≤ {middle}", f"{column} > {middle}"], float(middle.replace(",", "")))


def _counts(recipe: Recipe, splits: list[_Split], block: Block) -> tuple[Array, ...]:
    """For each split, the rows lost and kept in each group."""
    (_, *fates), counts = _fates(recipe, block), []
    for variable, groups, middle in splits:
        if middle is None:
            codes = recipe.design.codes(variable, block)
        else:
            values = block.floats(columns_of(variable.expression)[0])
            codes = np.where(np.isnan(values), -1, values > middle)
        counts.append(np.array([np.bincount(codes[fate & (codes >= 0)], minlength=len(groups)) for fate in fates]))
    return tuple(counts)


def _rates(fit: Fit, variances: dict[tuple[str, str], RunningVariance]) -> Iterator[Note]:
    splits = list(_splits(fit, variances))[:MOST_SPLITS]
    found = fit.sample.source.fold(partial(_counts, fit.sample.recipe, splits)) if splits else None
    for split, (lost, kept) in zip(splits, found or (), strict=False):
        if not lost.any() or not (rows := lost + kept).all():
            continue
        rates, overall = lost / rows, lost.sum() / rows.sum()
        statistic = float(rows @ np.square(rates - overall) / (overall * (1 - overall)))
        differ = bool(np.ptp(rates) >= NOTABLE_RATE and chi2_p_value(statistic, len(rows) - 1) < ALPHA)
        shares = (
            f"{number(100 * rate, 2)}% of the {count:,} rows with {group}"
            for rate, count, group in zip(rates, rows, split.groups, strict=True)
        )
        yield Note(
            f"The loss is {in_prose(list(shares))}{', which can bias the comparison' if differ else ''}.", differ
        )


def missing_data(fit: Fit) -> Iterator[Note]:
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
        comparison = f"They differ from the rows kept in {listing(differences, 3, prose=True)}."
    elif differences is None:
        comparison = "Too little of them is observed to compare them with the rows kept."
    else:
        comparison = "In what is observed of them, they do not differ detectably from the rows kept."
    dropped = f"{lost:,} of {total:,} rows ({number(100 * lost / total, 2)}%) dropped"
    rates = list(_rates(fit, found.variances))
    text = [f"Missing data: {dropped}; {listing(through, prose=True)}.", *(rate.text for rate in rates), comparison]
    yield Note(" ".join(text), any(rate.serious for rate in rates))
