"""Notes on a fit as a whole: how well it fits, what its estimates mean, and how far they reach."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from leastwise.causal import ControlReview
from leastwise.effects.accounts import Context
from leastwise.effects.records import Effect
from leastwise.formula.expressions import Call, columns_of, walk
from leastwise.model.formatting import in_prose, number


def remarks(context: Context, effects: Sequence[Effect], review: ControlReview | None) -> Iterator[str]:
    yield from _method(context)
    yield from _scale(context)
    yield from _timing(context)
    if context.subjects:
        yield _causation(context, review)
    if any(effect.change and effect.low <= 0 <= effect.high for effect in effects):
        yield (
            "An interval that includes zero does not show that a variable is unimportant: every value in it is "
            "compatible with the data."
            + " Give smallest= to ask whether a size that matters is ruled out."
            * all(effect.importance is None for effect in effects)
        )
    yield from _r_squared(context)
    yield from _typical_miss(context)
    yield (
        f"The estimates generalise only as far as these {context.fit.nobs:,} observations are representative of the "
        "cases that you care about, and only over the range of values that they cover."
    )


def _method(context: Context) -> Iterator[str]:
    fit = context.fit
    if fit.method == "ridge":
        yield "Ridge shrinks the estimates towards zero on purpose, so they understate sizes and have no intervals."
    elif fit.method == "lad":
        yield f"The estimates describe the {context.outcome.statistic}, not its mean."
    elif fit.method == "eiv":
        names = in_prose(list(fit.call.options["reliability"]))
        yield f"The estimates are for the true values of {names}, and are only as good as the reliabilities given."
    elif fit.method == "iv":
        yield (
            f"An instrumented estimate is a causal effect only if the instruments ({context.instruments}) are related "
            "to the outcome through the instrumented variables alone. It applies to the cases that they move."
        )
        if fit.instrument_summary and fit.instrument_summary.weak and len(context.subjects) > 1:
            yield "Weak instruments can also distort the estimates and intervals of the other variables."
    if fit.absorbed_groups:
        yield (
            f"The estimates use only variation within the groups of {in_prose(list(fit.absorbed_groups))}. "
            "They say nothing about differences between those groups."
        )


def _scale(context: Context) -> Iterator[str]:
    outcome, expression = context.outcome, context.fit.design.formula.outcome.expression
    function = expression.function if isinstance(expression, Call) else ""
    if function == "log1p":
        yield f"The percentages are of {outcome.name}. They depend on its units, and mislead where it is near 1."
    elif outcome.mode == "log" and outcome.quantile is None:
        yield (
            f"The percentages compare geometric means of {outcome.name}. For predictions of its ordinary mean, "
            "use fit.predict(original_units=True)."
        )
    elif outcome.mode == "growth":
        yield "Growth is 100 times the change in the natural log, which is close to the percentage change when small."
    elif outcome.mode == "probability":
        yield "A line for a probability is best near the middle of the data; it can predict below 0 or above 1."
    elif function in ("sqrt", "asinh", "exp", "abs"):
        yield f"The changes are in {outcome.name}, and not in the units of {in_prose(columns_of(expression))} itself."


def _timing(context: Context) -> Iterator[str]:
    formula = context.fit.design.formula
    nodes = (node for lever in context.survey.surface.numeric for node in walk(lever.expression))
    lagged = {name for node in nodes if isinstance(node, Call) and node.function == "lag" for name in columns_of(node)}
    if lagged & set(columns_of(formula.outcome.expression)):
        yield "The outcome's own past is held fixed, so these estimates are for the short run only."
    elif lagged:
        yield "Each lag is read with the other periods fixed. For a lasting change, add up a variable's lags."


def _causation(context: Context, review: ControlReview | None) -> str:
    if review is None:
        scope = "Those that are not instrumented" if context.fit.method == "iv" else "These"
        return (
            f"{scope} are associations, which something left out of the model could produce. To read one as a cause, "
            "state your assumptions with dag= and exposure=."
        )
    if not review.supports_cause or context.fit.method == "ridge":
        remedy = f" Use: {review.formula}" if review.formula else ""
        return f"{review.exposure} is not read as a cause. {review.summary}{remedy}"
    others = f" Only {review.exposure} is read as a cause: the coefficients of its controls need not be effects."
    return review.summary + others * (len(context.subjects) > 1)


def _r_squared(context: Context) -> Iterator[str]:
    fit, name = context.fit, context.fit.design.names[-1]
    if math.isnan(fit.r2) or not context.subjects:
        return
    lead, share = f"R² is {fit.r2:.3f}", f"{100 * fit.r2:.1f}%"
    weighted = "weighted " * ("weights" in fit.call.options or fit.method in ("hetero", "known", "ar1"))
    if fit.method == "iv":
        yield f"{lead}, but instruments do not aim to fit the outcome closely, so it is no guide to the model."
    elif fit.absorbed_groups:
        yield (
            f"{lead}: with the absorbed effects, the model accounts for {share} of the {weighted}variation in {name}. "
            f"Of the variation within groups it accounts for {100 * fit.r2_within:.1f}%."
        )
    elif not fit.design.formula.intercept:
        yield f"{lead}, measured around zero since there is no intercept, so it cannot be compared with the usual R²."
    elif fit.method == "ar1":
        yield f"{lead}: the model accounts for {share} of the variation in {name} once the autocorrelation is removed."
    else:
        yield (
            f"{lead}: the model accounts for {share} of the {weighted}variation in {name} in this sample. "
            "That measures fit, not whether the model is right."
        )


def _typical_miss(context: Context) -> Iterator[str]:
    fit, outcome = context.fit, context.outcome
    if math.isnan(fit.sigma):
        return
    lead = f"The standard error of the regression is {number(fit.sigma, 3)}"
    if "weights" in fit.call.options or fit.method in ("hetero", "known"):
        yield f"{lead}, for a row of weight 1. Rows of greater weight lie closer to their fitted values."
    elif fit.method == "ar1":
        yield f"{lead}: the typical size of the part of an error that the previous error does not predict."
    elif outcome.mode == "log":
        with np.errstate(over="ignore"):
            factor = number(float(np.exp(fit.sigma * abs(outcome.factor))), 3)
        yield f"{lead} in logs: {outcome.name} typically differs from its fitted value by a factor of about {factor}."
    elif outcome.mode == "probability":
        yield f"{lead}: the typical distance from the 0 or 1 to its fitted probability."
    else:
        miss = outcome.amount(outcome.convert(fit.sigma))
        yield f"{lead}: {outcome.name} typically lies about {miss} from its fitted value."
