"""Which variables are instruments for a total effect."""

from collections.abc import Set
from dataclasses import dataclass

from leastwise.causal.effect import TotalEffect


@dataclass(frozen=True, kw_only=True)
class InstrumentJudgement:
    """Whether two-stage least squares, with these instruments and controls, estimates the total effect.

    valid: None when the variables in the graph pass but some are `unknown`, so that the graph cannot tell.
    leaks: (instrument, path) for each one with an open path to the outcome other than through the effect.
    unrelated: instruments that say nothing about the exposure. They spoil the set only if all are so.
    harmful: controls that are mediators, or are caused by a mediator or the outcome.
    unknown: instruments and controls that are not in the graph.
    """

    valid: bool | None
    leaks: tuple[tuple[str, str], ...]
    unrelated: tuple[str, ...]
    harmful: tuple[str, ...]
    unknown: tuple[str, ...]


def find_instruments(effect: TotalEffect, controls: Set[str]) -> set[str]:
    """Variables, not caused by the exposure, that are instruments given the (other) controls."""
    related = effect.graph.connected(effect.exposure, controls)
    return related - effect.backdoor.connected(effect.outcome, controls) - effect.post_treatment - effect.ends


def judge_instruments(effect: TotalEffect, instruments: Set[str], controls: Set[str]) -> InstrumentJudgement:
    """The criterion of Henckel, Buttenschön and Maathuis (2024) for linear models."""
    unknown = set(instruments | controls) - effect.observed
    known, given = instruments - unknown, controls - unknown
    paths = ((name, effect.backdoor.open_path(name, effect.outcome, given)) for name in sorted(known))
    leaks = tuple((name, path) for name, path in paths if path)
    unrelated = known - effect.graph.connected(effect.exposure, given)
    harmful = given & effect.forbidden
    fails = leaks or harmful or unrelated == instruments
    return InstrumentJudgement(
        valid=False if fails else None if unknown else True,
        leaks=leaks,
        unrelated=tuple(sorted(unrelated)),
        harmful=tuple(sorted(harmful)),
        unknown=tuple(sorted(unknown)),
    )
