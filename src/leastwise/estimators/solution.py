"""What every estimator returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from leastwise.engine.factor import Factor
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError, listing
from leastwise.vcov.estimate import Estimate


@dataclass(frozen=True, eq=False)
class Solution:
    """`columns` are the design's columns that have a coefficient. `details` are the method's own results.

    `method` is one of "ols", "iv", "ar1", "hetero", "known", "ridge", "lad" and "eiv".
    """

    method: str
    sample: Sample
    factor: Factor
    estimate: Estimate
    columns: list[int]
    details: Mapping[str, Any] = field(default_factory=dict)


def absorbed_rank(sample: Sample) -> int:
    return sample.absorption.rank if sample.absorption else 0


def require_enough_rows(sample: Sample, nobs: int) -> None:
    design = sample.design
    if nobs < (
        count := len(design.columns["exogenous"])
        + max(len(design.columns["endogenous"]), len(design.columns["instrument"]))
    ):
        largest = max(design.terms, key=lambda term: term.size)
        hint = f" {largest.name} alone makes {largest.size:,}." if largest.size > 1 else ""
        raise LeastwiseError(
            f"There are fewer rows ({nobs:,}) than terms ({count:,}).{hint} Use fewer terms, or ridge."
        )


def require_regressor(sample: Sample, columns: list[int]) -> None:
    """A model whose every regressor was dropped answers nothing that was asked."""
    formula = sample.design.formula
    if not any(columns) and (names := [term.name for term in sample.design.terms if term.role != "instrument"]):
        cause = "is absorbed by the effects" if formula.effects else "has no variation in the rows used"
        subject = listing(names) if len(names) == 1 else f"Each of {listing(names)}"
        raise LeastwiseError(f"{subject} {cause}, so no slope can be estimated.")
    if not columns and not formula.effects:
        raise LeastwiseError("The formula has no terms. Write 'y ~ 1' for the mean.")
