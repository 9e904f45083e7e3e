"""Omitted-variable bias: the exact gap between a short regression and a long one."""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.document.formatting import number
from leastwise.document.parts import Grid, Part
from leastwise.engine.demeaning import with_fixed_effects
from leastwise.engine.factor import factorise
from leastwise.engine.rows import Recipe
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError, in_prose, listing
from leastwise.formula.terms import term_name
from leastwise.margins.records import Record
from leastwise.model.by_term import term_position
from leastwise.model.fit import Fit, require_fit


@dataclass(frozen=True)
class OmittedPart:
    """`bias` is the omitted term's `coefficient` in the long model times its `slope` on the term of interest.

    The slope holds the short model's other terms fixed. Absorbed effects have only a `bias`.
    """

    coefficient: float
    slope: float
    bias: float


@dataclass(frozen=True, kw_only=True, repr=False)
class OmittedVariableBias(Record):
    """`bias` is `short` minus `long`, and the sum of the `parts`. `refitted`: the short model's rows differed."""

    term: str
    short: float
    long: float
    bias: float
    parts: Mapping[str, OmittedPart]
    nobs: int
    refitted: bool

    @property
    def direction(self) -> str:
        return "upward" if self.bias > 0 else "downward" if self.bias < 0 else "none"

    @property
    def sentence(self) -> str:
        names = in_prose(list(self.parts)) if len(self.parts) <= 4 else f"{len(self.parts)} terms"
        if not self.bias:
            return f"Leaving out {names} does not move the coefficient of {self.term}."
        if self.short * self.long < 0:
            size = "reverses its sign"
        else:
            size = f"{'overstates' if abs(self.short) > abs(self.long) else 'understates'} its size"
        return (
            f"Leaving out {names} biases the coefficient of {self.term} {self.direction} by {number(abs(self.bias))}, "
            f"from {number(self.long)} in the long model to {number(self.short)} in the short one, which {size}."
        )

    def to_dict(self) -> dict[str, object]:
        return super().to_dict() | {"direction": self.direction, "sentence": self.sentence}

    def _parts(self) -> list[Part]:
        rows = [
            [name, *("" if math.isnan(value) else number(value) for value in astuple(part))]
            for name, part in self.parts.items()
        ]
        header = ["Omitted", "Coefficient", f"× Slope on {self.term}", "= Bias"]
        notes = []
        name, largest = max(self.parts.items(), key=lambda item: abs(item[1].bias))
        if largest.bias and not math.isnan(largest.slope):
            notes.append(
                f"{'The largest part is from' if len(rows) > 1 else 'It comes from'} {name}, which goes with a "
                f"{'higher' if largest.coefficient > 0 else 'lower'} outcome and "
                f"{'rises' if largest.slope > 0 else 'falls'} with {self.term}, so leaving it out pushes the "
                f"estimate {'up' if largest.bias > 0 else 'down'}."
            )
        if self.refitted:
            notes.append(f"The short model was refitted on the long one's {self.nobs:,} rows, since its own differ.")
        notes.append(
            "The gap is a bias only if the omitted terms belong in the model; a mediator or collider does not."
        )
        return [self.sentence, Grid(header, [*rows, ["Total", "", "", number(self.bias)]]), " ".join(notes)]


def omitted_variable_bias(short: Fit, long: Fit, term: str) -> OmittedVariableBias:
    """Split the short model's coefficient on `term`, minus the long model's, into one part per omitted term.

    Each part is γδ: the omitted term's coefficient times its slope on `term` (Gelbach 2016).

    Both are taken on the long model's rows, where the split is exact.

    Args:
        short, long: Least-squares fits without and with the omitted terms.
        term: A term that both have.

    Returns:
        An `OmittedVariableBias`.

    Example:
        >>> fit = lw.ols("wage ~ education + tenure", lw.example("wages"))
        >>> lw.omitted_variable_bias(fit.refit("wage ~ education"), fit, "education").direction
        'downward'
    """
    _require_nested(short, long)
    if short.design.formula.slopes != long.design.formula.slopes:
        raise LeastwiseError("The models absorb different slopes. To omit some, write them as in C(state):year.")
    term = long.terms[term_position(term, long.terms)]
    target = long.solution.columns[long.terms.index(term)]
    included = _short_columns(short, long)
    if target not in included:
        raise LeastwiseError(f"{term!r} is not in the short model. Choose a term that both have.")
    effects = [effect for effect in long.design.formula.effects if set(effect) not in _effects(short)]
    omitted = [column for column in long.solution.columns if column not in included]
    if not omitted and not effects:
        raise LeastwiseError("The long model adds nothing to the short one. Give it the variables that were left out.")
    coordinates = _with_effects_of(short, long) if effects else long.solution.coordinates
    if effects and not short.design.formula.effects:
        included = [0, *included]
    slopes = _slopes_on(coordinates, target, [column for column in included if column != target])
    coef, names = long.solution.coef_by_column, long.design.names
    parts = {names[j]: OmittedPart(float(coef[j]), float(slopes[j]), float(coef[j] * slopes[j])) for j in omitted}
    bias = float(slopes[-1] - coef[target]) if effects else math.fsum(part.bias for part in parts.values())
    if effects:
        name = f"the {in_prose(['^'.join(effect) for effect in effects])} effects"
        parts[name] = OmittedPart(math.nan, math.nan, bias - math.fsum(part.bias for part in parts.values()))
    noise = 1e-7 * math.sqrt(short.ssr) * np.linalg.norm(short.solution.estimate.bread_factor, axis=1).min()
    same = any(math.isclose(own, slopes[-1], rel_tol=1e-7, abs_tol=noise) for own in short.coef.values())
    return OmittedVariableBias(
        term=term,
        short=float(slopes[-1]),
        long=float(coef[target]),
        bias=bias,
        parts=parts,
        nobs=long.nobs,
        refitted=short.nobs != long.nobs or not same,
    )


def _effects(fit: Fit) -> list[set[str]]:
    return [set(effect) for effect in fit.design.formula.effects]


def _require_nested(short: Fit, long: Fit) -> None:
    for fit in (short, long):
        if not require_fit(fit, "omitted_variable_bias").estimator.ordinary:
            raise LeastwiseError("The split is exact only for least squares. Fit both with ols, without instruments.")
    small, large = short.design.formula, long.design.formula
    if small.outcome != large.outcome:
        raise LeastwiseError(f"The outcomes differ: {small.outcome.name} and {large.outcome.name}. Use the same one.")
    if any(
        short.specification.options.get(name) != long.specification.options.get(name) for name in ("weights", "freq")
    ):
        raise LeastwiseError("The two models weigh their rows differently. Give both the same weights and freq.")
    terms = set(map(frozenset, large.terms))
    missing = [term_name(term) for term in small.terms if frozenset(term) not in terms]
    missing += ["^".join(effect) for effect in small.effects if set(effect) not in _effects(long)]
    if small.intercept and not (large.intercept or large.effects):
        missing.append("Intercept")
    if missing:
        raise LeastwiseError(
            f"The long model lacks {listing(missing)}. It must have every term of the short one, which comes first."
        )


def _short_columns(short: Fit, long: Fit) -> list[int]:
    """The long design's columns that make up the short model."""
    own = {frozenset(term.term): term for term in short.design.terms}
    columns = [0] if short.design.formula.intercept and long.design.formula.intercept else []
    for term in long.design.terms:
        if (twin := own.get(frozenset(term.term))) is None:
            continue
        if {(p.variable, p.reference) for p in term.parts} != {(p.variable, p.reference) for p in twin.parts}:
            raise LeastwiseError(
                f"{term.name} is coded differently in the two models. Give both an intercept and its main effects."
            )
        columns += term.span
    return columns


def _with_effects_of(short: Fit, long: Fit) -> Array:
    """The long model's columns on its own rows, with only the short model's effects taken out."""
    effects = tuple(effect for effect in long.design.formula.effects if set(effect) in _effects(short))
    if not effects and not short.design.formula.intercept:
        raise LeastwiseError("The long model's absorbed effects include a constant. Give the short one an intercept.")
    design = replace(long.design, formula=replace(long.design.formula, effects=effects, intercept=not effects))
    recipe = Recipe(design, long.sample.recipe.selection)
    sample = Sample(long.sample.source, recipe, keys=long.sample.keys, fingerprint=long.sample.fingerprint)
    if effects:
        sample = with_fixed_effects(sample)
    return factorise(sample)[1].coordinates


def _slopes_on(coordinates: Array, target: int, others: list[int]) -> Array:
    """The coefficient of `target` in the regression of every column on it and `others` (Frisch, Waugh and Lovell)."""
    left = coordinates.copy()
    if others and others[0] == 0:
        # The constant is the first direction. Dropping it exactly keeps the digits of columns far from zero.
        left, others = left[1:], others[1:]
    lengths = np.linalg.norm(left, axis=0)
    controls = [column for column in others if lengths[column] > 0]
    axes, sizes, _ = np.linalg.svd(left[:, controls] / lengths[controls], full_matrices=False)
    axes = axes[:, sizes > 1e-12]
    left -= axes @ (axes.T @ left)
    own = left[:, target]
    if np.linalg.norm(own) <= 1e-10 * lengths[target]:
        raise LeastwiseError("That term is collinear with others in the short model. Remove the redundant one.")
    return np.asarray(own @ left / (own @ own))
