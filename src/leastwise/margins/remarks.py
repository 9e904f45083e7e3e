"""Notes on a fit as a whole: how well it fits, what its estimates mean, and how far they reach."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from leastwise.causal import ControlReview
from leastwise.design.selection import CONSTANT_GROUP
from leastwise.document.formatting import number
from leastwise.errors import in_prose, listing
from leastwise.formula.expressions import Call, Expression, Name, children, columns_of, render, walk
from leastwise.hints import Message, keyword
from leastwise.margins.accounts import Context
from leastwise.margins.contrasts import Contrast, answer, average_slope
from leastwise.margins.focal import present, substituted
from leastwise.margins.wording import Phrasing, is_shifted_log
from leastwise.model.residuals import median_miss


def remarks(context: Context, review: ControlReview | None, *, associations: bool) -> Iterator[str]:
    """Without a graph, the estimates are called `associations` unless something else says when they are effects."""
    yield from _ties(context)
    yield from _method(context)
    yield from _scale(context)
    yield from _timing(context)
    if context.phrasings and (associations or review):
        yield _causation(context, review)
    yield from _r_squared(context)
    yield from _typical_miss(context)


def _method(context: Context) -> Iterator[str]:
    fit = context.fit
    if fit.estimator.caveat:
        yield fit.estimator.caveat
    if fit.estimator.quantile is not None:
        yield f"The estimates describe the {context.outcome.statistic}, not its mean."
    if fit.estimator.instrumented:
        yield (
            f"An instrumented estimate is a causal effect only if the instruments ({context.instruments}) are related "
            "to the outcome through the instrumented variables alone. It applies to the cases that they move."
        )
        if fit.statistics.instruments and fit.statistics.instruments.weak and len(context.phrasings) > 1:
            yield "Weak instruments can also distort the estimates and intervals of the other variables."
    yield from fit.solution.extras.notes()
    yield from (other.advice(fit.variance.unit) for other, _ in fit.statistics.other_contrasts)
    if fit.statistics.absorbed_groups:
        yield (
            f"The estimates use only variation within the groups of {in_prose(list(fit.statistics.absorbed_groups))}. "
            "They say nothing about differences between those groups."
        )


def _scale(context: Context) -> Iterator[str]:
    outcome, expression = context.outcome, context.fit.design.formula.outcome.expression
    function = expression.function if isinstance(expression, Call) else ""
    if likelihood := context.fit.estimator.likelihood:
        if context.effects.on_response:
            yield f"The model is linear in {likelihood.scale}, so each effect is largest at a probability of a half."
        if context.effects.on_response and CONSTANT_GROUP in context.fit.solution.dropped_rows:
            yield "The averages count the groups whose outcome never varies, in which the model finds no effect."
    elif is_shifted_log(expression):
        yield (
            f"The changes are in {outcome.name}. They are no percentages, since they depend on the units of "
            f"{in_prose(columns_of(expression))}. For percentages of an amount with zeros, use Poisson regression."
        )
    elif outcome.mode == "log" and outcome.quantile is None:
        yield (
            f"The percentages compare geometric means of {outcome.name}. For predictions of its ordinary "
            "mean, use " + Message("fit.predict(original_units=True)", "leastwise predict --original-units") + "."
        )
    elif outcome.mode == "growth":
        yield "Growth is 100 times the change in the natural log, which is close to the percentage change when small."
    elif outcome.mode == "probability":
        yield "A line for a probability is best near the middle of the data; it can predict below 0 or above 1."
    elif function in ("sqrt", "exp", "abs"):
        yield f"The changes are in {outcome.name}, and not in the units of {in_prose(columns_of(expression))} itself."


def _timing(context: Context) -> Iterator[str]:
    outcome, numeric = context.fit.design.formula.outcome.expression, context.profile.jacobian.numeric
    nodes = (node for focal in numeric for node in walk(focal.expression))
    lagged = {name for node in nodes if isinstance(node, Call) and node.function == "lag" for name in columns_of(node)}
    if lagged & set(columns_of(outcome)):
        yield "The outcome's own past is held fixed, so these estimates are for the short run only."
    elif lagged:
        sums = [] if context.effects.on_response else list(_lasting_changes(context))
        advice = sums or ["For a lasting change, add up a variable's lags."]
        yield " ".join(["Each lag is read with the other periods fixed.", *advice])
    differences = [e for e in (outcome, *(focal.expression for focal in numeric)) if isinstance(e, Call)]
    if numeric and sum(e.function == "diff" for e in differences) > len(numeric):
        yield "Both sides are differenced, so each estimate also relates the variable's level to the outcome's."


def _unlagged(expression: Expression) -> tuple[Expression, set[int]]:
    """The expression without its lags, and how far back they reach in all."""
    if isinstance(expression, Name):
        return expression, {0}
    inner = {child: _unlagged(child) for child in children(expression)}
    steps = {step for _, own in inner.values() for step in own}
    if isinstance(expression, Call) and expression.function == "lag":
        return inner[expression.argument][0], {step + expression.option("steps", 1) for step in steps}
    return substituted(expression, {child: bare for child, (bare, _) in inner.items()}), steps


def _lasting_changes(context: Context) -> Iterator[str]:
    """The sum over a variable's lags, where each has one slope and nothing else moves with the variable."""
    fit, outcome = context.fit, context.outcome
    families: dict[Expression, list[tuple[Phrasing, set[int]]]] = {}
    for phrasing in context.phrasings.values():
        base, steps = _unlagged(phrasing.focal.expression)
        families.setdefault(base, []).append((phrasing, steps))
    readers = Counter(column for base in families for column in set(columns_of(base)))
    for base, members in families.items():
        lags = [lag for _, steps in members for lag in steps]
        alike = all(one.focal.plain and not one.focal.levels and len(steps) == 1 for one, steps in members)
        if len(members) < 2 or not alike or min(lags) < 0 or any(readers[name] > 1 for name in columns_of(base)):
            continue
        parts = [average_slope(context.profile, one.focal) for one, _ in members]
        total = Contrast.of(np.concatenate([p.columns for p in parts]), np.concatenate([p.weights for p in parts]))
        found, first = answer(fit, [total])[total], members[lags.index(min(lags))][0]
        if (
            math.isnan(found.estimate)
            or found.non_estimable
            or (fit.statistics.instruments and fit.statistics.instruments.weak)
        ):
            continue
        estimate, *ends = (outcome.convert(first.step * value) for value in (found.estimate, found.low, found.high))
        yield (
            f"If it lasts, {first.change} adds up to {outcome.brief(estimate)}"
            f"{outcome.interval(min(ends), max(ends), fit.level)} by lag {max(lags)}."
        )


def _ties(context: Context) -> Iterator[str]:
    """Variables that the sentences read apart, although one cannot move without the other."""
    readers: dict[str, list[str]] = {}
    for focal in context.profile.jacobian.focals.values():
        # A month or a weekday recurs, but the year is tied to its date.
        nodes = (n.argument if isinstance(n, Call) and n.function == "year" else n for n in present(focal.expression))
        for column in dict.fromkeys(node.column for node in nodes if isinstance(node, Name)):
            readers.setdefault(column, []).append(focal.name)
    for column, names in readers.items():
        if len(names) > 1:
            yield f"{listing(names, prose=True)} all move with {column}. Each is read as if the rest could stay fixed."
    for ready_made, square in context.profile.squares.items():
        yield f"{render(ready_made)} holds {render(square)}, so one account covers both."


def _causation(context: Context, review: ControlReview | None) -> str:
    if review is None:
        scope = "The estimates that are not instrumented" if context.fit.estimator.instrumented else "These"
        return (
            f"{scope} are associations, which something left out of the model could produce. To read one as a "
            "cause, state your assumptions with " + keyword("dag") + " and " + keyword("exposure") + "."
        )
    if not review.supports_cause or context.fit.estimator.shrinks:
        remedy = f" Use: {review.formula}" if review.formula else ""
        return f"{review.exposure} is not read as a cause. {review.summary}{remedy}"
    others = f" Only {review.exposure} is read as a cause: the coefficients of its controls need not be effects."
    return review.summary + others * (len(context.phrasings) > 1)


def _r_squared(context: Context) -> Iterator[str]:
    fit, name = context.fit, context.fit.design.names[-1]
    if math.isnan(fit.r2) or not context.phrasings:
        return
    lead, share = f"R² is {fit.r2:.3f}", f"{100 * fit.r2:.1f}%"
    weighted = "weighted " if "weights" in fit.specification.options or fit.estimator.weighs_rows else ""
    if fit.estimator.instrumented:
        yield f"{lead}, but instruments do not aim to fit the outcome closely, so it is no guide to the model."
    elif fit.statistics.absorbed_groups:
        yield (
            f"{lead}: with the absorbed effects, the model accounts for {share} of the {weighted}variation in {name}."
            + (
                f" Of the variation within groups it accounts for {100 * fit.r2_within:.1f}%."
                if not math.isnan(fit.r2_within)
                else ""
            )
        )
    elif not fit.design.formula.intercept:
        yield f"{lead}, measured around zero since there is no intercept, so it cannot be compared with the usual R²."
    elif fit.estimator.models_autocorrelation:
        yield f"{lead}: the model accounts for {share} of the variation in {name} once the autocorrelation is removed."
    elif fit.estimator.models_unit_effects:
        yield f"{lead}, once a part of each unit's mean is taken out, so it cannot be compared with other models'."
    else:
        yield f"{lead}: the model accounts for {share} of the {weighted}variation in {name} in this sample."


def _typical_miss(context: Context) -> Iterator[str]:
    fit, outcome = context.fit, context.outcome
    if math.isnan(fit.sigma) or not fit.estimator.linear:
        return
    lead = f"The standard error of the regression is {number(fit.sigma, 3)}"
    autocorrelated = fit.estimator.models_autocorrelation
    if fit.estimator.models_unit_effects:
        yield f"{lead}, for the part of an error that the unit's other rows do not share."
    elif "weights" in fit.specification.options or (fit.estimator.weighs_rows and not autocorrelated):
        yield f"{lead}, for a row of weight 1. Rows of greater weight lie closer to their fitted values."
    elif autocorrelated:
        yield f"{lead}, for the part of an error that the previous error does not predict."
    elif outcome.mode == "probability" or not fit.ssr:
        yield f"{lead}."
    elif outcome.mode == "log":
        miss = number(100 * float(np.expm1(min(median_miss(fit, fit.sample) * abs(outcome.factor), 700))), 2)
        yield f"{lead} in logs. In half of the rows, {outcome.name} lies within about {miss}% of its fitted value."
    else:
        miss = f"{number(outcome.convert(median_miss(fit, fit.sample)), 2)} {outcome.scale}"
        yield f"{lead}. In half of the rows, {outcome.name} lies within about {miss} of its fitted value."
