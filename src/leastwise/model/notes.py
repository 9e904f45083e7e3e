"""What a reader of a fit should know: what was dropped and why, and which errors need care."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.selection import outside
from leastwise.errors import counted, in_prose, listing
from leastwise.formula.expressions import Call, Expression, columns_of, render
from leastwise.formula.terms import Variable, term_name
from leastwise.hints import keyword
from leastwise.model.estimation import Estimation
from leastwise.model.goodness import goodness
from leastwise.model.other_reference import other_references
from leastwise.model.units import time_columns

FEW_PERIODS = 20
# A fit that loses more than this share of its rows says so above its table.
MANY_LOST = 0.2


def _gaps(names: list[str], where: Expression | None, block: Block) -> Array:
    asked = ~outside(where, block) if where else True
    return np.array([np.count_nonzero(block.missing(name) & asked) for name in names])


def lost_rows(fit: Estimation) -> str:
    """A warning with the worst columns, or nothing."""
    causes, sample = fit.solution.dropped_rows, fit.sample
    lost = {cause: count for cause, count in causes.items() if cause.code in ("missing", "not finite")}
    asked = fit.solution.input_rows - sum(
        count for cause, count in causes.items() if cause.code in ("outside", "excluded")
    )
    if sum(lost.values()) <= MANY_LOST * asked:
        return ""
    formula, selection = sample.design.formula, sample.recipe.selection
    names = list(
        dict.fromkeys(cause.subject for cause in lost if cause.code == "missing")
        | dict.fromkeys(() if formula.filled else formula.columns)
    )
    gaps = sample.source.fold(partial(_gaps, names, selection.where))
    counts = [
        (count, f"{name} is missing in {count:,}")
        for name, count in zip(names, [] if gaps is None else gaps.tolist(), strict=True)
    ]
    counts += [(count, f"{cause} in {count:,}") for cause, count in lost.items() if cause.code != "missing"]
    worst = in_prose([text for count, text in sorted(counts, key=lambda pair: -pair[0])[:4] if count])
    regressors = {name for term in formula.terms for variable in term for name in columns_of(variable.expression)}
    helps = any(cause.subject in regressors for cause in lost) and fit.estimator.fits_rows and not formula.endogenous
    advice = (
        " To keep them for prediction, give " + keyword("impute", "indicator") + "."
        if helps and not formula.filled
        else ""
    )
    return f"{sum(lost.values()) / asked:.0%} of the rows are lost: {worst}." + advice


def notes_on(fit: Estimation) -> Iterator[str]:
    solution, dropped = fit.solution, {str(cause): count for cause, count in fit.solution.dropped_rows.items()}
    if total := sum(dropped.values()):
        causes = ", ".join(
            f"{count:,} {cause}" for cause, count in sorted(dropped.items(), key=lambda c: (-c[1], c[0]))
        )
        causes = next(iter(dropped)) if len(dropped) == 1 else causes
        yield f"Dropped {counted(total, 'row')}: {causes}."
    if filled := [
        render(name)
        for name in solution.design.learned
        if Variable.of(Call("missing", name)) in solution.design.formula.variables
    ]:
        names = listing(filled, 6, prose=True)
        yield f"The mean is filled in for {names}. That suits prediction, but biases estimates of effects."
    yield from solution.extras.notes()
    yield from _dropped_terms(fit)
    yield from fit.sample.notes
    yield from _irregular_times(fit)
    yield from fit.notes
    yield from _likely_mix_ups(fit)
    vcov, terms = fit.variance, np.array(solution.terms, dtype=object)
    if not fit.estimator.has_standard_errors:
        return
    if solution.estimate.df_resid <= 0:
        yield "There are as many parameters as rows, so the fit is exact and has no standard errors."
        return
    if not solution.estimate.ssr:
        yield (
            "The outcome is constant."
            if not goodness(fit.estimator, solution).total
            else "The fit is exact: every residual is zero."
        )
    if (unidentified := vcov.is_unidentified(vcov.bread_factor)).any():
        names = listing(terms[unidentified], 6, prose=True)
        yield f"No standard error for {names}: the estimate rests on a single {vcov.unit}, whose error cannot be seen."
        yield from filter(None, [fit.estimator.instead_of_lone_cluster])
        yield from (other.advice(vcov.unit) for other in other_references(solution, vcov))
    if vcov.either:
        yield (
            f"The data cannot tell within which of {in_prose(list(vcov.groups))} the errors are related, so each term "
            "has the wider error. To choose, give "
            + keyword("cluster")
            + ", or name the periods with "
            + keyword("time")
            + "."
        )
    if 0 < vcov.periods < FEW_PERIODS:
        yield f"With only {vcov.periods} periods, Driscoll-Kraay errors tend to be too small. Clustering is safer."
    if vcov.fallback is not None and (repaired := vcov.not_positive(vcov.bread_factor) & ~unidentified).any():
        names = listing(terms[repaired], 6, prose=True)
        yield f"The two-way variance of {names} is not positive, so the two one-way variances were added."


def _irregular_times(fit: Estimation) -> Iterator[str]:
    if not (fit.sample.timeline and fit.sample.design.formula.has_lags):
        return
    clock = fit.sample.timeline.clock
    if gaps := clock.gaps:
        yield (
            f"Lags do not reach across {counted(gaps.pairs, 'gap')} of more than {clock.step_text} in "
            f"{clock.column}, such as from {gaps.earlier} to {gaps.later}. To use the row before, number the periods."
        )
    if uneven := clock.uneven:
        yield (
            f"{counted(uneven.pairs, 'step')} in {clock.column}, such as from {uneven.earlier} to "
            f"{uneven.later}, had another length, and counted as whole {clock.unit}s."
        )


def _likely_mix_ups(fit: Estimation) -> Iterator[str]:
    """Calls that mean another model in R or Stata."""
    formula, panel = fit.solution.design.formula, fit.specification.options.get("panel")
    modelled = formula.effects or fit.estimator.models_unit_effects
    if panel and not modelled and panel not in formula.columns and "diff" not in formula.outcome.functions:
        way = f"| {panel}" if fit.estimator.absorbs_effects else f"+ C({panel})"
        yield (
            "The fit is pooled: "
            + keyword("panel")
            + f" does not add an effect for each {panel}. For fixed effects, write '{way}'."
        )
    absorbed = {effect for effect in formula.effects if not all(time_columns(fit.sample.keys[effect], None))}
    if len(formula.effects) > 1 and any((term_name(term),) in absorbed for term in formula.terms):
        yield "What follows '|' is absorbed as groups. Instruments are written 'y ~ x | d ~ z'."


def _dropped_terms(fit: Estimation) -> Iterator[str]:
    design, factor, dropped = fit.solution.design, fit.solution.factor, set(fit.solution.dropped_terms)
    causes: dict[str, list[str]] = {}
    lengths = fit.solution.column_lengths
    for term in design.terms:
        if not term.size:
            causes.setdefault("only one level in the rows used", []).append(term.name)
        for column in (column for column in term.span if design.names[column] in dropped):
            shares = np.abs(factor.mix[1:column, column]) * lengths[1:column]
            partners = [design.names[1 + at] for at in np.flatnonzero(shares > 1e-7 * lengths[column])]
            if (
                partners
                and column not in factor.kept
                and factor.coordinates[int(design.formula.intercept) :, column].any()
            ):
                others = (["the absorbed effects"] if design.formula.effects else []) + partners
                cause = f"collinear with {listing(others, 6, prose=True)}"
            else:
                cause = "absorbed by the effects" if design.formula.effects else "no variation in the rows used"
            causes.setdefault(cause, []).append(
                ("the instrument " if term.role == "instrument" else "") + design.names[column]
            )
    for cause, names in causes.items():
        yield f"Dropped {listing(names, 12, prose=True)}: {cause}."
    yield from (f"{name} is the reference." for name in fit.solution.references)
