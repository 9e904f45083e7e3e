"""Verdicts on instruments: their strength, and what they say of exogeneity."""

from dataclasses import replace

import numpy as np

from leastwise.diagnostics.findings import Remedy, Ruling
from leastwise.diagnostics.remedies.changes import largest_move, try_refit, try_vcov
from leastwise.diagnostics.thresholds import ALPHA, MATERIAL_CHANGE
from leastwise.formula.terms import term_name
from leastwise.model.fit import Fit
from leastwise.model.instrumented import InstrumentSummary

MOST_INSTRUMENTS_TRIED = 6


def robust_instrument_summary(fit: Fit) -> InstrumentSummary:
    summary = ((try_vcov(fit) or fit.with_vcov("HC1")) if not fit.variance.kind.robust else fit).statistics.instruments
    assert summary is not None
    return summary


def _disagreement(fit: Fit, endogenous: list[str]) -> Ruling:
    """How far the estimate moves when one instrument is left out."""
    formula, moves = fit.design.formula, []
    for left_out in formula.instruments[:MOST_INSTRUMENTS_TRIED]:
        rest = tuple(term for term in formula.instruments if term != left_out)
        other = try_refit(fit, str(replace(formula, instruments=rest))) if rest else None
        if other and (move := largest_move(fit, other, [term for term in endogenous if term in other.terms])):
            moves.append((abs(move.after - move.before) / max(abs(move.before), 1e-300), term_name(left_out), move))
    summary = "The instruments disagree, so at least one is invalid or the effect differs between groups."
    if not moves:
        return Ruling("problem", summary)
    share, name, move = max(moves, key=lambda entry: entry[0])
    if share < MATERIAL_CHANGE:
        return Ruling("minor", f"{summary} Leaving out any one moves the estimate by at most {share:.1%}.")
    return Ruling("problem", f"{summary} Without {name}, {move}. The data cannot say which instrument to trust.")


def judge_strength(fit: Fit, summary: InstrumentSummary) -> Ruling:
    if np.isnan(summary.deciding.statistic):
        return Ruling("not testable", f"The instruments' strength cannot be measured. {summary.deciding.note}")
    if not summary.weak:
        return Ruling("no evidence", f"The instruments are strong enough ({summary.measure}).")
    fault = f"The instruments are weak ({summary.measure}), so the estimate is biased towards least squares"
    found, inverted = summary.robust_set, fit.variance.kind.inverted
    fault += "." if inverted else " and its interval is too narrow."
    if found is None:
        return Ruling("problem", f"{fault} Only stronger instruments avoid this.")
    if found.intervals == ((-np.inf, np.inf),):
        return Ruling("problem", f"{fault} The {found.test} interval excludes no value at all.")
    advice = f"{fault} Report the {found.test} interval, {found}, which holds however weak they are."
    if inverted:
        return Ruling("problem", advice)
    call = fit.specification.changed(vcov=None, lags=None)
    return Ruling("problem", advice, Remedy.of("Use the default interval, which allows for weak instruments.", call))


def judge_exogeneity(fit: Fit, summary: InstrumentSummary, endogeneity: bool, disagreement: bool) -> Ruling:
    if (own := fit.statistics.instruments) and own.weak:
        return Ruling("not testable", "The tests of exogeneity need instruments that are known to be strong.")
    if disagreement:
        return _disagreement(fit, list(summary.strength))._replace(decided_by=summary.sargan)
    if np.isnan(summary.wu_hausman.p):
        return Ruling("not testable", summary.wu_hausman.note or "The fit is exact.")
    return _against_least_squares(fit, summary, endogeneity)


def _against_least_squares(fit: Fit, summary: InstrumentSummary, endogeneity: bool) -> Ruling:
    """For instruments that pass their tests."""
    formula = fit.design.formula
    if endogeneity:
        text = "Least squares would be biased, and the instruments correct that."
    else:
        text = f"Chance could explain the instruments' gap from least squares (p = {summary.wu_hausman.p:.2g})."
    if summary.sargan.p >= ALPHA:
        text += f" They agree with each other (p = {summary.sargan.p:.2g})."
    plain = try_refit(
        fit, str(replace(formula, terms=formula.terms + formula.endogenous, endogenous=(), instruments=()))
    )
    if plain and (move := largest_move(plain, fit, [term for term in summary.strength if term in plain.terms])):
        text += f" From least squares to instruments, {move}."
    caveat = "This assumes that the instruments affect the outcome by no other path."
    return Ruling("handled" if endogeneity else "no evidence", f"{text} {caveat}")
