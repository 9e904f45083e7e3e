"""The verdict on whether a linear model suits the outcome: zeros under a log, and bounds that its fit passes."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.blocks.chunks import Block
from leastwise.design.evaluate import evaluate
from leastwise.design.selection import Cause, outside
from leastwise.diagnostics.findings import Ruling, by_remedy
from leastwise.diagnostics.question import Question
from leastwise.diagnostics.remedies.changes import change_under, clearly_apart, one_error, try_refit
from leastwise.diagnostics.tests.ends import Ends
from leastwise.engine.rows import Rows
from leastwise.errors import counted
from leastwise.estimators.row_view import RowModel, RowView
from leastwise.formula.expressions import Call, Constant, Expression, Name, Operation, render, walk
from leastwise.formula.terms import Variable
from leastwise.margins.focal import LOGS
from leastwise.margins.wording import is_shifted_log
from leastwise.model.fit import Fit
from leastwise.model.keywords import EstimatorName
from leastwise.model.new_errors import log_base
from leastwise.model.residuals import unwhitened

# Where no other estimator can be run, losing this share of the rows is taken to matter.
MATERIAL_SHARE = 0.01


class _Signs(NamedTuple):
    zero: int
    negative: int


def _signs(amount: Expression, where: Expression | None, block: Block) -> _Signs:
    values = evaluate(amount, block, {})
    values = values if where is None else values[~outside(where, block)]
    return _Signs(int((values == 0).sum()), int((values < 0).sum()))


def _amount_under_log(outcome: Expression) -> Expression | None:
    if not isinstance(outcome, Call) or not (outcome.function in LOGS or is_shifted_log(outcome)):
        return None
    inner = outcome.argument
    if outcome.function in LOGS and is_shifted_log(outcome) and isinstance(inner, Operation):
        return next((one for one in inner.operands if not isinstance(one, Constant)), None)
    return inner


def _matching(fit: Fit, estimator: EstimatorName, amount: Expression) -> Fit | None:
    if not fit.estimator.ordinary:
        return None
    outcome = Variable.of(amount if isinstance(amount, Name | Call) else Call("I", amount))
    formula = str(replace(fit.design.formula, outcome=outcome))
    # The textbook errors of a likelihood assume far more than those of least squares.
    kept = fit.variance.kind.robust and not fit.variance.kind.resamples
    return try_refit(fit, formula, estimator, **({} if kept else dict.fromkeys(("vcov", "draws", "seed"))))


def _zeros_under_log(question: Question, amount: Expression) -> Ruling | None:
    fit, outcome = question.fit, question.fit.design.formula.outcome
    shifted = is_shifted_log(outcome.expression)
    if not shifted and Cause("not finite", outcome.name) not in fit.solution.dropped_rows:
        return None
    if Variable.of(amount).functions & {"lag", "diff"} or fit.design.learned.keys() & set(walk(amount)):
        return None
    signs = fit.sample.source.fold(partial(_signs, amount, fit.sample.recipe.selection.where))
    if signs is None or not signs.zero:
        return None
    share = signs.zero / (fit.nobs + (0 if shifted else signs.zero))
    fault = f"{render(amount)} is zero in {counted(signs.zero, 'row')} ({share:.0%})"
    if shifted:
        fault += f", so the slopes of {outcome.name} depend on its units, and are no percentages"
    else:
        fault += ", which the log drops, so the fit describes only the amounts that are positive"
    if signs.negative or (better := _matching(fit, "poisson", amount)) is None:
        advice = f"Poisson regression does not apply here, so fit {render(amount)} itself, and whether it is zero."
        return Ruling("problem" if share >= MATERIAL_SHARE else "minor", f"{fault}. {advice}", cause="zeros")
    scale = 1 / float(np.log(log_base(fit.design.formula.outcome.expression) or np.e))
    after = {
        key: one._replace(**{name: scale * getattr(one, name) for name in ("estimate", "se", "low", "high")})
        for key, one in question.under(better).items()
    }
    step = f"Fit {render(amount)} by Poisson regression, which keeps the zeros and has the same reading in any units."
    return by_remedy(
        question, fault, change_under(question, after, one_error), step, better, "By Poisson regression"
    )._replace(cause="zeros")


def _beyond(model: RowModel, highest: float, rows: Rows) -> float:
    view = RowView(model, rows)
    return float(view.counted(1.0 * ((view.mean < -1e-9) | (view.mean > highest + 1e-9))).sum())


def _bounds(question: Question, ends: Ends) -> Ruling | None:
    """An outcome is taken to be bounded if it lies within 0 and 1, or if 0 is its lowest value."""
    fit, outcome = question.fit, question.fit.design.formula.outcome
    share = ends.lowest >= 0 and ends.highest <= 1 and (ends.lowest == 0 or ends.highest == 1)
    if (
        not (share or ends.lowest == 0)
        or fit.estimator.quantile is not None
        or outcome.functions & {*LOGS, "log1p", "asinh"}
    ):
        return None
    sample, model = unwhitened(fit, fit.sample)
    count, span = (
        sample.fold(partial(_beyond, model, 1.0 if share else np.inf)),
        "outside 0 to 1" if share else "below zero",
    )
    if not count:
        return Ruling("no evidence", f"No fitted value lies {span}, where {outcome.name} cannot.")
    fault = f"{count:,.0f} of the {fit.nobs:,} fitted values lie {span}, where {outcome.name} cannot"
    better = _matching(fit, "logit" if share else "poisson", outcome.expression)
    after = question.under(replace(question.about(better), on_response=True)) if better else {}
    if better is None or (change := change_under(question, after, clearly_apart)) is None:
        return Ruling("minor", f"{fault}. That matters for predictions, and less for an average slope.")
    ruling = by_remedy(
        question,
        fault,
        change,
        f"Use {better.estimator.description}.",
        better,
        f"By {better.estimator.description}, on average",
    )
    return ruling._replace(cause="fitted values out of bounds")


def judge_outcome(question: Question, ends: Ends) -> Ruling | None:
    """None if the outcome has neither zeros under a log nor a bound."""
    amount = _amount_under_log(question.fit.design.formula.outcome.expression)
    return _bounds(question, ends) if amount is None else _zeros_under_log(question, amount)
