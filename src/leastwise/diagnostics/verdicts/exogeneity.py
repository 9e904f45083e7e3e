"""The verdict on exogeneity, by what instruments or a causal graph can say of it."""

import math
from dataclasses import replace

from leastwise.causal import ControlReview
from leastwise.causal.review import exposure_as_focus
from leastwise.diagnostics.findings import Remedy, Ruling, by_remedy
from leastwise.diagnostics.question import Question
from leastwise.diagnostics.remedies.changes import between_models, change_under, changes, gravest, try_refit, try_vcov
from leastwise.diagnostics.remedies.dynamics import has_lagged_outcome
from leastwise.diagnostics.thresholds import ALPHA, CLEAR_MOVE
from leastwise.document.formatting import p_clause
from leastwise.formula.terms import term_name
from leastwise.hints import function, keyword
from leastwise.margins.contrasts import Answer
from leastwise.model.fit import Fit
from leastwise.model.instrumented import InstrumentSummary
from leastwise.vcov.records import Test

MOST_INSTRUMENTS_TRIED = 6


def without_instruments(fit: Fit) -> Ruling:
    if not fit.estimator.fits_rows:
        return Ruling("not testable", "No data can show how the treated units would have moved without the treatment.")
    others = ")" if fit.estimator.likelihood else "), an instrument or " + function("sensitivity")
    summary = "Residuals cannot show an omitted cause. A causal graph (" + keyword("dag") + others + " would help."
    if fit.estimator.corrects_measurement_error:
        summary += " The fit corrects for measurement error, if the reliabilities given are right."
    if fit.design.formula.effects and has_lagged_outcome(fit):
        summary += " A lagged outcome with absorbed unit effects is biased, by about 1/T for T periods (Nickell)."
    return Ruling("not testable", summary)


def with_graph(question: Question, review: ControlReview, instruments: Ruling | None) -> Ruling:
    """The graph's verdict, or the instruments' if that is graver."""
    fit, ruling = question.fit, Ruling(review.verdict, review.summary)
    if review.formula:
        # The graph may drop any variable but the exposure.
        focus = exposure_as_focus(fit, review) if fit.focus else ()
        remedy = Remedy.of(
            "Fit the model that the graph calls for.", fit.specification.changed(review.formula, focus=focus)
        )
        better = (
            try_refit(fit, review.formula, focus=focus) if fit.estimator.linear or fit.estimator.likelihood else None
        )
        change = change_under(question, question.under(better), between_models) if better else None
        ruling = Ruling(
            review.verdict, review.summary + (f" In that model, {change}." if change else ""), remedy, change
        )
    if instruments is None:
        return ruling
    gravity = ["no evidence", "not testable", "handled", "minor", "problem"]
    verdict = max(review.verdict, instruments.verdict, key=gravity.index)
    return ruling._replace(
        verdict=verdict, summary=ruling.summary + " " + instruments.summary, decided_by=instruments.decided_by
    )


def robust_instrument_summary(fit: Fit) -> InstrumentSummary:
    summary = ((try_vcov(fit) or fit.with_vcov("HC1")) if not fit.variance.kind.robust else fit).statistics.instruments
    assert summary is not None
    return summary


def judge_exogeneity(question: Question, summary: InstrumentSummary, endogeneity: bool, disagreement: bool) -> Ruling:
    if (own := question.fit.statistics.instruments) and own.weak:
        return Ruling("not testable", "The tests of validity need instruments that are known to be strong.")
    if disagreement:
        return _disagreement(question)._replace(decided_by=summary.sargan)
    if math.isnan(summary.wu_hausman.p):
        return Ruling("not testable", summary.wu_hausman.note or "The fit is exact.")
    if endogeneity:
        gap = "If they are valid, least squares is biased."
    else:
        gap = f"Chance could explain their gap from least squares (p = {summary.wu_hausman.p:.2g})."
    gap += _against_least_squares(question)
    if not summary.sargan.p >= 0:
        lead = "With no more instruments than instrumented variables, their validity cannot be tested"
        lead = lead if not summary.sargan.df else "The instruments' validity cannot be tested here"
        return Ruling("not testable", f"{lead}: only an argument can show that they act by no other path. {gap}")
    agree = f"The instruments {'agree' if summary.sargan.p >= ALPHA else 'may agree'} with each other"
    text = f"{agree} (p = {summary.sargan.p:.2g}), which cannot reveal a flaw that they share. {gap}"
    return Ruling("handled" if endogeneity else "no evidence", text, decided_by=None if endogeneity else summary.sargan)


def _against_least_squares(question: Question) -> str:
    formula = question.fit.design.formula
    ordinary = replace(formula, terms=formula.terms + formula.endogenous, endogenous=(), instruments=())
    if (plain := try_refit(question.fit, str(ordinary), "ols")) is None:
        return ""
    found = changes(question, question.answers, between_models, question.under(plain))
    change = gravest([replace(found[key], grounds=()) for key in _instrumented(question) if key in found])
    return f" From least squares to instruments, {change}." if change else ""


def _instrumented(question: Question) -> list[str]:
    """The keys of the instrumented effects, or else of all that count."""
    endogenous = set(question.fit.design.columns["endogenous"])
    own = [key for key, contrast in question.contrasts.items() if endogenous.intersection(contrast.columns.tolist())]
    return own or list(question.contrasts)


def _between_instruments(before: Answer, after: Answer) -> float:
    return before.se


def _disagreement(question: Question) -> Ruling:
    """By how far the answer moves when one instrument is left out."""
    fit, formula, found = question.fit, question.fit.design.formula, {}
    for left_out in formula.instruments[:MOST_INSTRUMENTS_TRIED]:
        rest = tuple(term for term in formula.instruments if term != left_out)
        if other := try_refit(fit, str(replace(formula, instruments=rest))) if rest else None:
            moves = changes(question, question.under(other), _between_instruments)
            found[term_name(left_out)] = gravest([moves[key] for key in _instrumented(question) if key in moves])
    fault = "The instruments disagree, so at least one is invalid or the effect differs between groups"
    if (change := gravest([one for one in found.values() if one])) is None:
        return Ruling("problem", f"{fault}.")
    name, change = next((name, one) for name, one in found.items() if one and one.after == change.after)
    if not change.grounds:
        return Ruling("minor", f"{fault}, but the answer stands. Without {name}, {change}.", change=change)
    return Ruling("problem", f"{fault}. Without {name}, {change}. The data cannot say which to trust.", change=change)


def judge_random_effects(question: Question, test: Test, significant: bool) -> Ruling:
    """By what fixed effects do to the answer."""
    fit, panel = question.fit, question.fit.specification.panel
    within = try_refit(fit, str(replace(fit.design.formula, effects=(panel,))), "ols") if significant else None
    if within is None:
        agree = "may agree" if test.p < ALPHA else "agree"
        limit = "That says nothing of terms that are constant within a unit, or of omitted causes that vary."
        return Ruling("no evidence", f"Fixed and random effects {agree} (p {p_clause(test.p)}). {limit}")
    fault = f"The effects of {'^'.join(panel)} are related to the regressors, which biases random effects"
    change = change_under(question, question.under(within), _beyond_precision)
    ruling = by_remedy(question, fault, change, "Absorb the units as fixed effects.", within, "With fixed effects")
    return ruling._replace(cause="random effects")


def _beyond_precision(before: Answer, after: Answer) -> float:
    """Random effects are the more precise, so by chance the two differ by √(SE₂² - SE₁²) (Hausman 1978)."""
    return max(before.se, CLEAR_MOVE * math.sqrt(max(after.se**2 - before.se**2, 0.0)))
