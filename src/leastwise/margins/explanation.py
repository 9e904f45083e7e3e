"""`explain`: one account of each variable, in its own name and units."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from leastwise.causal import ControlReview, Dag, review_controls
from leastwise.causal.review import exposure_as_focus
from leastwise.errors import LeastwiseError, suggestion
from leastwise.estimators.likelihoods import Logistic
from leastwise.formula.expressions import Call, Name, columns_of, render, walk
from leastwise.hints import keyword
from leastwise.margins.accounts import Account, Context
from leastwise.margins.effects import Effects
from leastwise.margins.estimands import with_variation
from leastwise.margins.intercepts import intercepts
from leastwise.margins.jacobian import FocalVariable
from leastwise.margins.records import Explanation
from leastwise.margins.remarks import remarks
from leastwise.margins.treatment import TreatmentAccount, average_effect, treatment_key
from leastwise.margins.wording import Vocabulary, as_names
from leastwise.margins.working import NO_WORKING, working
from leastwise.model.fit import Fit, require_average_effects, require_fit
from leastwise.model.results import chosen_focus, evident_event_study


def explain(
    fit: Fit,
    *,
    focus: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    smallest: float | Mapping[str, float] | None = None,
    dag: Dag | str | None = None,
    exposure: str | None = None,
    steps: bool = False,
    detail: bool = False,
    odds: bool = False,
) -> Explanation:
    """What each variable's estimate means, as a mapping from variable to `Effect`.

    The numbers are the average slopes of `slopes`. For a log outcome, a slope b is read as 100·(eᵇ - 1) percent.
    So it is after `poisson`, while `logit` and `probit` are read in percentage points. After `did` or an event
    study it gives the average effect, its path, and the breach of parallel trends that would erase it.

    Args:
        fit: Any fit.
        focus: The variables or terms of interest; the fit's own if not given. They come first, and each control is
            printed in one line.
        labels, units: By column, such as `{"educ": "schooling"}` and `{"educ": "years"}`. A file's own variable
            labels are the default.
        smallest: The smallest effect of interest, in the scale of the estimate: one number, or one by variable.
        dag, exposure: A causal graph, and the variable whose effect it may identify. Only that one is read causally.
        steps: Also show the arithmetic of a simple regression.
        detail: Print the controls' accounts in full too.
        odds: After `logit`, speak of odds and their ratios in place of probabilities.

    Returns:
        An `Explanation`.

    Example:
        >>> fit = lw.ols("log(wage) ~ education", lw.example("wages"))
        >>> round(lw.explain(fit)["education"].estimate, 1)  # percent
        8.6
    """
    if require_fit(fit, "explain").estimator.fits_rows:
        require_average_effects(fit, "explain")
    if odds and not isinstance(fit.estimator.likelihood, Logistic):
        raise LeastwiseError(
            f"Only logit has odds ratios, and not {fit.estimator.description}. Leave out " + keyword("odds") + "."
        )
    if exposure is not None and dag is None:
        raise LeastwiseError(
            keyword("exposure")
            + " needs "
            + keyword("dag")
            + ", the causal graph that says whether its effect is identified."
        )
    words = Vocabulary(
        as_names(fit.specification.input.labels) | _texts(fit, labels, "labels"), _texts(fit, units, "units")
    )
    names = chosen_focus(fit, focus)
    review = None if dag is None else review_controls(fit, dag, exposure, names)
    names = names or (exposure_as_focus(fit, review) if focus is None else ())
    effects, study = Effects.of(fit, words, on_response=False if odds else None), evident_event_study(fit, names)
    thresholds, treatment = effects.thresholds(smallest), None
    if study and not math.isnan(average_effect(fit, study).estimate) and not effects.on_response:
        own = effects.in_focus([treatment_key(fit, study)])
        treatment = TreatmentAccount(
            fit, study, effects.outcome, words, next(filter(None, map(thresholds.get, own)), None)
        )
        if not fit.estimator.fits_rows:
            effect, notes = treatment.effect(), (*treatment.notes(), *([review.summary] if review else []))
            return Explanation(
                fit, dag, exposure, (effect.variable,), notes, None, {effect.variable: effect}, {}, (), detail
            )
    leading, coef = effects.in_focus(names), fit.solution.coef_by_column
    estimands = {
        key: with_variation(effects.profile, effects.estimands[key], coef) for key in (*leading, *effects.estimands)
    }
    context = Context(fit, effects, effects.answers(fit, estimands.values()))
    accounts = {
        key: Account(context, estimand, key, _is_cause(fit, estimand.focal, review), thresholds.get(key)).effect()
        for key, estimand in estimands.items()
    }
    accounts |= {effect.variable: effect for effect in intercepts(context)}
    shown = working(fit) if steps else None
    notes = (*remarks(context, review, associations=treatment is None), *([NO_WORKING] if steps and not shown else []))
    covered: tuple[str, ...] = ()
    if treatment and (written := treatment.study.written):
        covered = tuple(effects.in_focus([variable.name for variable in written.term.term]))
        effect, notes = treatment.effect(), (*treatment.notes(), *notes)
        accounts = {effect.variable: effect, **accounts}
        leading = [effect.variable, *(key for key in leading if key not in covered)]
    uses = Counter(name for own in effects.names.values() for name in own)
    aliases = {name: key for key, own in effects.names.items() for name in own if uses[name] == 1}
    return Explanation(fit, dag, exposure, tuple(leading), notes, shown, accounts, aliases, covered, detail)


def _texts(fit: Fit, given: Any, option: str) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(text, str) for pair in given.items() for text in pair):
        raise LeastwiseError(f"{option} maps column names to text, such as " + keyword(option, {"x": "..."}) + ".")
    nodes = (render(node) for variable in fit.design.formula.variables for node in walk(variable.expression))
    known = dict.fromkeys([*fit.specification.input.columns, *nodes])
    for name in (name for name in given if name not in known):
        raise LeastwiseError(f"{option} names {name!r}, which is not a column. {suggestion(name, known)}")
    return {name: text for name, text in given.items() if text}


def _is_cause(fit: Fit, focal: FocalVariable, review: ControlReview | None) -> bool:
    if review is None or not review.supports_cause or fit.estimator.shrinks:
        return False
    nodes = list(walk(focal.expression))
    lags = [render(node) for node in nodes if isinstance(node, Call) and node.function == "lag"]
    whole = any(render(node) == review.exposure for node in nodes if not isinstance(node, Name))
    return whole or (not lags and columns_of(focal.expression) == [review.exposure])
