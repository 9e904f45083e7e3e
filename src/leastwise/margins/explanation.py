"""`explain`: one account of each variable, in its own name and units."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from leastwise.causal import ControlReview, Dag, review_controls
from leastwise.errors import LeastwiseError, suggestion
from leastwise.formula.expressions import Call, Name, columns_of, render, walk
from leastwise.formula.hypotheses import loose
from leastwise.hints import keyword
from leastwise.margins.accounts import Account, Context
from leastwise.margins.contrasts import answer
from leastwise.margins.estimands import Estimand, estimands_of, interaction_estimands
from leastwise.margins.focal import threshold
from leastwise.margins.intercepts import intercepts
from leastwise.margins.jacobian import FocalVariable
from leastwise.margins.profile import SampleProfile
from leastwise.margins.records import Explanation
from leastwise.margins.remarks import remarks
from leastwise.margins.wording import Outcome, Phrasing, Vocabulary, as_names, figure
from leastwise.margins.working import NO_WORKING, working
from leastwise.model.fit import Fit, require_linear


def explain(
    fit: Fit,
    *,
    labels: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    smallest: float | Mapping[str, float] | None = None,
    dag: Dag | str | None = None,
    exposure: str | None = None,
    steps: bool = False,
) -> Explanation:
    """What each variable's estimate means, as a mapping from variable to `Effect`.

    The numbers are the average slopes of `slopes`. For a log outcome, a slope b is read as 100·(eᵇ - 1) percent.

    Args:
        fit: Any fit of a linear model.
        labels, units: By column, such as `{"educ": "schooling"}` and `{"educ": "years"}`. A file's own variable
            labels are the default.
        smallest: The smallest effect of interest, in the scale of the estimate: one number, or one by variable.
        dag, exposure: A causal graph, and the variable whose effect it may identify. Only that one is read causally.
        steps: Also show the arithmetic of a simple regression.

    Returns:
        An `Explanation`.

    Example:
        >>> fit = lw.ols("log(wage) ~ education", lw.example("wages"))
        >>> round(lw.explain(fit)["education"].estimate, 1)  # percent
        8.6
    """
    require_linear(fit, "explain")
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
    review = None if dag is None else review_controls(fit, dag, exposure)
    profile, coef = SampleProfile.of(fit, logs=True), fit.solution.coef_by_column
    phrasings = _phrasings(profile, words)
    estimands = [
        estimand for focal in profile.jacobian.focals.values() for estimand in estimands_of(profile, focal, coef)
    ]
    estimands += interaction_estimands(profile)
    answers = answer(fit, [contrast for estimand in estimands for contrast in estimand.contrasts])
    context = Context(fit, profile, Outcome.of(fit, profile.outcome.binary, words), phrasings, answers)
    keyed = {_key(estimand, phrasings): estimand for estimand in estimands}
    names = {key: _other_names(profile, key, estimand) for key, estimand in keyed.items()}
    thresholds = _thresholds(smallest, names)
    effects = {
        key: Account(context, estimand, key, _is_cause(fit, estimand.focal, review), thresholds.get(key)).effect()
        for key, estimand in keyed.items()
    }
    baselines = {effect.variable: effect for effect in intercepts(context)}
    effects |= baselines
    notes = list(remarks(context, list(effects.values()), review))
    if 0 in fit.solution.columns and not baselines:
        notes.insert(-1, "The intercept only anchors the fit: it describes a case unlike those in the data.")
    shown = working(fit) if steps else None
    uses = Counter(name for own in names.values() for name in own)
    aliases = {name: key for key, own in names.items() for name in own if uses[name] == 1}
    return Explanation(
        fit, dag, exposure, (*notes, *([NO_WORKING] if steps and not shown else [])), shown, effects, aliases
    )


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


def _phrasings(profile: SampleProfile, words: Vocabulary) -> dict[str, Phrasing]:
    phrasings = {slot: Phrasing.of(profile, focal, words) for slot, focal in profile.jacobian.focals.items()}
    uses = Counter(phrasing.key for phrasing in phrasings.values())
    return {slot: replace(one, key=one.focal.name) if uses[one.key] > 1 else one for slot, one in phrasings.items()}


def _key(estimand: Estimand, phrasings: dict[str, Phrasing]) -> str:
    phrasing = phrasings[estimand.focal.slot]
    if estimand.across:
        other, setting = estimand.across
        second = other.level_term(setting) if other.levels else phrasings[other.slot].key
        return f"{_key(replace(estimand, across=None), phrasings)}:{second}"
    if estimand.between is None or estimand.kind == "indicator":
        return phrasing.key
    level = estimand.between[1]
    return f"{phrasing.key} > {figure(level, 12)}" if estimand.kind == "jump" else estimand.focal.level_term(int(level))


def _other_names(profile: SampleProfile, key: str, estimand: Estimand) -> set[str]:
    """Loosely spelled: the key, the variables that the focal variable enters, and its column."""
    focal, jacobian = estimand.focal, profile.jacobian
    if estimand.across:
        columns = estimand.contrast.columns
        terms = [key, jacobian.design.names[columns[0]]] if len(columns) == 1 else [key]
        return set(map(loose, terms))
    own = {variable for term in focal.terms for variable in term.term if jacobian.reads[variable] == [focal.slot]}
    jumps = {v: found[1] for v in own if v in jacobian.formulas and (found := threshold(jacobian.formulas[v]))}
    if estimand.kind == "jump":
        return set(map(loose, [key, *(v.name for v, bound in jumps.items() if (bound, bound) == estimand.between)]))
    return set(map(loose, [key, *(v.name for v in own if v not in jumps), *columns_of(focal.expression)]))


def _thresholds(smallest: Any, names: dict[str, set[str]]) -> dict[str, float]:
    """By key. A category's name covers all its levels."""
    if smallest is None:
        return {}
    by_name = smallest if isinstance(smallest, Mapping) else dict.fromkeys(names, smallest)
    found: dict[str, float] = {}
    for name, size in by_name.items():
        if not isinstance(size, Real) or isinstance(size, bool) or not 0 < float(size) < math.inf:
            raise LeastwiseError(f"smallest takes a positive number, or one for each variable; not {size!r}.")
        keys = [name] if name in names else [key for key, own in names.items() if loose(str(name)) in own]
        if not keys:
            raise LeastwiseError(f"smallest names {name!r}, which is not explained. {suggestion(str(name), names)}")
        found |= {key: float(size) for key in keys if key == name or key not in found}
    return found


def _is_cause(fit: Fit, focal: FocalVariable, review: ControlReview | None) -> bool:
    if review is None or not review.supports_cause or fit.estimator.shrinks:
        return False
    nodes = list(walk(focal.expression))
    lags = [render(node) for node in nodes if isinstance(node, Call) and node.function == "lag"]
    whole = any(render(node) == review.exposure for node in nodes if not isinstance(node, Name))
    return whole or (not lags and columns_of(focal.expression) == [review.exposure])
