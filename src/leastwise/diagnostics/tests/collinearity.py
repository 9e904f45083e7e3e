"""Variance inflation and the condition index, from the fit's triangular factor with no pass over the data."""

from collections.abc import Container, Mapping

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.design.coding import CodedTerm
from leastwise.diagnostics.tests.analysis import ResidualAnalysis
from leastwise.formula.expressions import Call, Expression, Name, children
from leastwise.model.by_term import ByTerm
from leastwise.model.fit import Fit, require_fit

LARGEST_VIF = "Largest variance inflation factor"


def _regressors(analysis: ResidualAnalysis) -> Array:
    """The weighted regressors, or their first-stage fits, as coordinates × coefficients."""
    return np.asarray(np.linalg.inv(analysis.estimate.bread_factor))


def term_positions(analysis: ResidualAnalysis) -> dict[CodedTerm, list[int]]:
    """Where each term's columns are among the coefficients."""
    position = {column: at for at, column in enumerate(analysis.solution.columns)}
    found = {term: [position[c] for c in term.span if c in position] for term in analysis.fit.design.terms}
    return {term: positions for term, positions in found.items() if positions}


def _triangle(vectors: Array) -> Array:
    return np.asarray(np.linalg.qr(vectors, mode="r"))


def _log_volumes(vectors: Array, ends: Array) -> Array:
    """Of each run of columns. A single column's is its length."""
    logs = np.log(np.linalg.norm(vectors, axis=0))[ends - 1]
    sizes = np.diff(ends, prepend=0)
    for at in np.flatnonzero(sizes > 1):
        triangle = _triangle(vectors[:, ends[at] - sizes[at] : ends[at]])
        logs[at] = np.log(np.abs(triangle.diagonal())).sum()
    return np.asarray(logs)


def _inflation(vectors: Array, groups: list[list[int]]) -> Array:
    """Fox and Monette's generalised VIF of each group of columns, against the other groups."""
    if not groups:
        return np.empty(0)
    vectors = vectors[:, np.concatenate(groups)]
    triangle = _triangle(vectors / np.linalg.norm(vectors, axis=0))
    ends = np.cumsum([len(group) for group in groups])
    logs = _log_volumes(triangle, ends) + _log_volumes(np.linalg.inv(triangle).T, ends)
    return np.asarray(np.exp(np.clip(2 * logs, 0.0, 700.0)))


def _sources(expression: Expression) -> set[Expression]:
    """The columns that an expression reads. A lag is a variable of its own."""
    if isinstance(expression, Name) or (isinstance(expression, Call) and expression.function in ("lag", "diff")):
        return {expression}
    return set().union(*map(_sources, children(expression)))


def inflation_between_variables(
    analysis: ResidualAnalysis, left_out: Container[CodedTerm] = ()
) -> dict[CodedTerm, float]:
    """The VIF per column, among the simplest term of each variable: powers and interactions are left out.

    Instrumented variables count as observed, so that a weak instrument is not taken for collinearity.
    """
    positions, simplest = term_positions(analysis), {}
    seen: set[Expression] = set()
    sources = {term: set().union(*(_sources(v.expression) for v in term.term)) for term in positions}
    for term in sorted(positions, key=lambda term: (len(term.term), len(sources[term]))):
        if not sources[term] <= seen and term not in left_out:
            simplest[term] = positions[term]
            seen |= sources[term]
    vectors = analysis.solution.coordinates[analysis.intercept :, analysis.solution.columns]
    full = (t for t in simplest if all(part.levels is not None and not part.reference for part in t.parts))
    if not analysis.intercept and not analysis.sample.fixed_effects and (category := next(full, None)):
        # A category with every level stands in for the intercept, so the columns are centred on it.
        constant = vectors[:, simplest[category]].sum(axis=1)
        vectors = vectors - np.outer(constant, constant @ vectors) / (constant @ constant)
        simplest[category] = simplest[category][1:]
    simplest = {term: own for term, own in simplest.items() if own}
    values = _inflation(vectors, list(simplest.values()))
    return {term: float(value ** (1 / len(own))) for (term, own), value in zip(simplest.items(), values, strict=True)}


def vif(fit: Fit) -> Mapping[str, float]:
    """Each term's variance inflation factor, generalised for a term of several columns, as R's `car::vif`.

    VIF = 1 / (1 - R²) of the term on the others (Fox and Monette 1992 for several columns).

    It describes the regressors as the fit sees them: weighted, within absorbed effects, or as first-stage fits.
    Without an intercept or effects it is uncentred.

    Args:
        fit: Any fit of a linear model.

    Returns:
        A mapping from each term to its factor.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> round(lw.diagnostics.vif(fit)["education"], 2)
        1.0
    """
    require_fit(fit, "vif")
    analysis = ResidualAnalysis.of(fit)
    positions = term_positions(analysis)
    values = _inflation(_regressors(analysis)[analysis.intercept :], list(positions.values()))
    return ByTerm(tuple(term.name for term in positions), values)


def condition_index(fit: Fit) -> float:
    """Belsley's: the ratio of extreme singular values of the uncentred, unit-length columns, intercept included.

    κ = σ₁/σₖ (Belsley, Kuh and Welsch 1980).

    Args:
        fit: Any fit of a linear model.

    Returns:
        A number of at least 1.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> lw.diagnostics.condition_index(fit) > 1
        True
    """
    require_fit(fit, "condition_index")
    vectors = _regressors(ResidualAnalysis.of(fit))
    return float(np.linalg.cond(vectors / np.linalg.norm(vectors, axis=0))) if len(vectors) else np.nan
