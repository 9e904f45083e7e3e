"""What a graph says about one choice of controls, and the nearest better choice."""

from collections.abc import Set
from dataclasses import dataclass

from leastwise.causal.effect import TotalEffect
from leastwise.causal.instruments import find_instruments
from leastwise.causal.roles import Role, find_colliders


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """A verdict on the controls in a regression of `outcome` on `exposure`. Names are sorted.

    identified: whether the exposure's coefficient is its total effect. None when the controls in the graph pass but
        some are `unknown`, so that the graph cannot tell.
    omitted: the fewest available variables to add as controls.
    unmeasured: variables that are needed too, but are latent or not available. `A <-> B` stands for an unnamed one.
    backdoor_path: a path that stays open for want of those two.
    harmful: (control, role) for each control to remove: a mediator, a collider or post-treatment.
    collider_path: a path that the harmful colliders open.
    unknown: controls that are not in the graph. They are in no other field.
    recommended: the controls, less `harmful`, plus `omitted`. None when no available set identifies the effect.
    costs_precision: recommended controls that can all go, leaving the estimate unbiased and more precise.
    buys_precision: available variables to add together, to the same end.
    proxies: available causes and effects of `unmeasured` confounders. They may lessen the bias, but cannot remove it.
    instruments: when nothing is recommended, available instruments that are valid given `instrument_controls`.
    """

    exposure: str
    outcome: str
    identified: bool | None
    omitted: tuple[str, ...]
    unmeasured: tuple[str, ...]
    backdoor_path: str | None
    harmful: tuple[tuple[str, Role], ...]
    collider_path: str | None
    unknown: tuple[str, ...]
    recommended: tuple[str, ...] | None
    costs_precision: tuple[str, ...]
    buys_precision: tuple[str, ...]
    proxies: tuple[str, ...]
    instruments: tuple[str, ...]
    instrument_controls: tuple[str, ...]


def judge_controls(effect: TotalEffect, controls: Set[str], available: Set[str]) -> Judgement:
    known = effect.observed & controls
    available = (effect.observed & available) | known
    # A permitted ancestor of the exposure or outcome never stands in the way of identification.
    core = (known & effect.ancestors) - effect.forbidden
    missing = _missing_controls(effect, core, available)
    omitted, unmeasured = (missing or set()) & available, (missing or set()) - available
    possible = missing is not None and not unmeasured
    base, others = core | omitted, known - core - effect.forbidden
    colliders = _spoilers(effect, base, others) if possible else others & find_colliders(effect, base)
    harmful = (known & effect.forbidden) | colliders
    best = (known - harmful) | omitted
    instruments, given = (set(), set()) if possible else _fallback(effect, known - harmful, omitted, available)
    return Judgement(
        exposure=effect.exposure,
        outcome=effect.outcome,
        identified=effect.identified_by(known) and (None if controls - known else True),
        omitted=_ordered(omitted),
        unmeasured=_ordered(unmeasured),
        backdoor_path=effect.noncausal_path(core),
        harmful=_with_roles(effect, harmful),
        collider_path=_collider_path(effect, best | unmeasured, colliders),
        unknown=_ordered(controls - known),
        recommended=_ordered(best) if possible else None,
        costs_precision=_ordered(_costly(effect, best)) if possible else (),
        buys_precision=_ordered(_helpful(effect, best, available)) if possible else (),
        proxies=_ordered(_proxies(effect, unmeasured, base) & available),
        instruments=_ordered(instruments),
        instrument_controls=_ordered(given),
    )


def _ordered(names: Set[str]) -> tuple[str, ...]:
    return tuple(sorted(names))


def _missing_controls(effect: TotalEffect, core: set[str], available: Set[str]) -> set[str] | None:
    """The fewest additions: available ones if they suffice, then measurable ones, then latent ones."""
    if effect.identified_by(core):
        return set()
    many = len(effect.graph.nodes)
    cost = {node: 1 if node in available else many if node in effect.observed else many**2 for node in effect.ancestors}
    cut = effect.separators(effect.ancestors).cheapest(cost | dict.fromkeys(core, 0))
    return None if cut is None else cut - core


def _spoilers(effect: TotalEffect, valid: set[str], others: set[str]) -> set[str]:
    """Those of `others` that cannot join a valid set."""
    kept = set(valid)
    # Causes go first, since one may block the path that its effect opens.
    for name in sorted(others, key=lambda name: (len(effect.graph.ancestors([name])), name)):
        if effect.identified_by(kept | {name}):
            kept.add(name)
    return others - kept


def _with_roles(effect: TotalEffect, harmful: set[str]) -> tuple[tuple[str, Role], ...]:
    after = effect.forbidden - find_colliders(effect, frozenset())
    return tuple(
        (name, "mediator" if name in effect.mediators else "post-treatment" if name in after else "collider")
        for name in sorted(harmful)
    )


def _collider_path(effect: TotalEffect, closed: set[str], colliders: set[str]) -> str | None:
    """A path that `colliders` open. None if they are only harmful as effects of a mediator or the outcome."""
    return effect.noncausal_path(closed | colliders) if colliders and effect.identified_by(closed) else None


def _costly(effect: TotalEffect, valid: set[str]) -> set[str]:
    """Controls that predict the exposure but not the outcome (Henckel, Perković and Maathuis 2022)."""
    idle = valid - effect.graph.connected(effect.outcome, valid | {effect.exposure})
    return idle & effect.graph.connected(effect.exposure, valid)


def _helpful(effect: TotalEffect, valid: set[str], available: Set[str]) -> set[str]:
    """Additions that predict the outcome but not the exposure, less those that the others make redundant."""
    safe = set(available) - valid - effect.graph.connected(effect.exposure, valid)
    return safe & effect.graph.connected(effect.outcome, valid | safe | {effect.exposure})


def _proxies(effect: TotalEffect, unmeasured: set[str], base: set[str]) -> set[str]:
    if not unmeasured:
        return set()
    unscreened = effect.graph.without_arrows_from(base | effect.ends)
    relatives = unscreened.ancestors(unmeasured) | unscreened.descendants(unmeasured)
    unsafe = effect.post_treatment | effect.forbidden | find_colliders(effect, base)
    return relatives - unsafe - base


def _fallback(effect: TotalEffect, kept: set[str], omitted: set[str], available: Set[str]) -> tuple[set[str], set[str]]:
    """Instruments and their controls, from the first choice of controls that has any."""
    everything = (effect.ancestors & available) - effect.forbidden
    for controls in (kept, kept | omitted, set(), everything):
        if instruments := find_instruments(effect, controls) & available:
            given = controls - instruments
            # One may have been related to the exposure only while another was a control.
            return instruments & effect.graph.connected(effect.exposure, given), given
    return set(), set()
