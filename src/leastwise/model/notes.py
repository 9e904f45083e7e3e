"""What a reader of a fit should know: what was dropped and why, and which errors need care."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from leastwise.errors import listing

if TYPE_CHECKING:
    from leastwise.model.fit import Fit


def some(names: list[str], most: int = 6) -> str:
    return listing(names, most, prose=True)


def notes_on(fit: "Fit") -> Iterator[str]:
    if total := sum(fit.dropped_rows.values()):
        causes = ", ".join(
            f"{count:,} {cause}" for cause, count in sorted(fit.dropped_rows.items(), key=lambda c: (-c[1], c[0]))
        )
        yield f"Dropped {total:,} row{'s' * (total > 1)}: {causes}."
    yield from _dropped_terms(fit)
    yield from fit.design.notes
    yield from fit.plan_notes
    spread, terms = fit.spread, np.array(fit.terms, dtype=object)
    if fit.method == "ridge":
        return
    if fit.df_resid <= 0:
        yield "There are as many parameters as rows, so the fit is exact and has no standard errors."
        return
    if not fit.ssr:
        yield "The outcome is constant." if not fit.goodness.total else "The fit is exact: every residual is zero."
    if (blind := spread.unidentified(spread.to_terms)).any():
        unit = "cluster" if spread.groups else "row"
        names = listing(terms[blind], 6, prose=True)
        yield f"No standard error for {names}: the estimate rests on a single {unit}, whose error cannot be seen."
    if spread.fallback is not None and (repaired := spread.not_positive(spread.to_terms) & ~blind).any():
        names = listing(terms[repaired], 6, prose=True)
        yield f"The two-way variance of {names} is not positive, so the two one-way variances were added."


def _dropped_terms(fit: "Fit") -> Iterator[str]:
    design, factor, dropped = fit.design, fit.solution.factor, set(fit.dropped_terms)
    causes: dict[str, list[str]] = {}
    lengths = np.sqrt(factor.moments.gram.diagonal())
    for term in design.terms:
        if not term.size:
            causes.setdefault("only one level in the rows used", []).append(term.name)
        for column in (column for column in term.span if design.names[column] in dropped):
            shares = np.abs(factor.mix[1:column, column]) * lengths[1:column]
            partners = [design.names[1 + at] for at in np.flatnonzero(shares > 1e-7 * lengths[column])]
            if partners and factor.coordinates[int(design.formula.intercept) :, column].any():
                others = ["the absorbed effects"] * bool(design.formula.effects) + partners
                cause = f"collinear with {listing(others, 6, prose=True)}"
            else:
                cause = "absorbed by the effects" if design.formula.effects else "no variation in the rows used"
            causes.setdefault(cause, []).append("the instrument " * (term.role == "instrument") + design.names[column])
    for cause, names in causes.items():
        yield f"Dropped {listing(names, 12, prose=True)}: {cause}."
