"""A category whose reference level rests on one row or cluster still has contrasts between its other levels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.design.design import labelled
from leastwise.estimators.solution import Solution
from leastwise.formula.terms import Variable
from leastwise.vcov.covariance import CovarianceEstimate


class OtherReference(NamedTuple):
    """No contrast with the level `lone` can be judged. `weights` (contrasts × terms) compare `levels` with `base`."""

    variable: str
    lone: str
    base: str
    levels: list[str]
    weights: Array

    def advice(self, unit: str) -> str:
        return (
            f"The reference level {self.lone} of {self.variable} is a single {unit}. "
            f"Write C({self.variable}, ref={self.base!r}) to compare the other levels with {self.base}."
        )

    @property
    def names(self) -> list[str]:
        return [f"{self.variable}: {level} - {self.base}" for level in self.levels]


def other_references(solution: Solution, vcov: CovarianceEstimate) -> Iterator[OtherReference]:
    """The base is the level that is best determined, and so is never one that rests on a single row itself."""
    lacking = vcov.is_unidentified(vcov.bread_factor)
    if not lacking.any():
        return
    places = {column: at for at, column in enumerate(solution.columns)}
    for term in solution.design.terms:
        part, own = term.parts[0], [places[column] for column in term.span if column in places]
        if len(term.parts) > 1 or part.levels is None or not part.reference or len(own) < 2 or not lacking[own].all():
            continue
        lone, *names = part.levels.names
        names = [name for name, column in zip(names, term.span, strict=True) if column in places]
        lengths = np.linalg.norm(vcov.bread_factor[own], axis=1)
        base = int(np.argmax(lengths <= lengths.min() * (1 + 1e-9)))
        weights = np.eye(len(places))[own]
        weights[:, own[base]] -= 1
        usable = weights.any(axis=1) & ~vcov.is_unidentified(weights @ vcov.bread_factor)
        if usable.any():
            levels = [name for name, kept in zip(names, usable, strict=True) if kept]
            yield OtherReference(Variable.of(labelled(part.variable)).name, lone, names[base], levels, weights[usable])
