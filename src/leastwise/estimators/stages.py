"""The stages of an instrumented fit in the factor's basis: the exogenous terms first, then the instruments."""

from dataclasses import dataclass

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.factor import Factor
from leastwise.engine.sample import Sample

_NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class Stages:
    """Basis directions up to `exogenous` span the exogenous terms, and up to `instrumented` the instruments too."""

    exogenous: int
    instrumented: int

    @classmethod
    def of(cls, sample: Sample, factor: Factor) -> "Stages":
        columns = sample.design.columns
        first_instrument = 1 + len(columns["exogenous"]) - sample.design.formula.intercept
        return cls(
            factor.rank_before(first_instrument), factor.rank_before(first_instrument + len(columns["instrument"]))
        )

    @property
    def excluded(self) -> slice:
        return slice(self.exogenous, self.instrumented)


def independent_columns(vectors: Array, lengths: Array) -> list[int]:
    """Positions of the columns of `vectors` that add more than a negligible share of `lengths` to earlier ones."""
    chosen: list[int] = []
    for position, length in enumerate(lengths):
        if len(chosen) < len(vectors):
            triangle = np.linalg.qr(vectors[:, [*chosen, position]])[1]
            if abs(triangle[-1, -1]) > _NEGLIGIBLE * length:
                chosen.append(position)
    return chosen
