"""What ridge and the lasso share: standardised terms, and a path of penalties."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.document.formatting import number
from leastwise.engine.factor import Factor
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.estimator import Estimator, Option, is_between
from leastwise.estimators.solution import Extras, Solution, require_regressor
from leastwise.vcov.estimate import Estimate

PENALTY = Option("penalty", "number", "X", "Ridge's or the lasso's. Default: by cross-validation.")


@dataclass(frozen=True, eq=False)
class PenaltyPath(Extras):
    """At each of the `penalties`: the effective degrees of freedom, any `scores` by name, and the coefficients.

    `at` is the position of the penalty used, and `chosen_by` the method that picked it, if one did.
    A row's leverage is the squared length of its `hat` combinations of the working columns.
    """

    penalties: Array
    effective_df: Array
    scores: dict[str, Array]
    coefficients: Array
    at: int
    chosen_by: str
    hat: Array

    @property
    def penalty(self) -> float:
        return float(self.penalties[self.at])

    def statistics(self) -> dict[str, float]:
        return {"penalty": self.penalty, "effective_df": float(self.effective_df[self.at])}

    def lines(self) -> list[str]:
        how, degrees = f" (by {self.chosen_by})" if self.chosen_by else "", self.effective_df[self.at]
        zeros = np.count_nonzero(self.coefficients[self.at] == 0)
        kept = f"; {zeros:,} of {self.coefficients.shape[1]:,} terms are zero" if zeros else ""
        return [f"Penalty = {number(self.penalty)}{how}; effective degrees of freedom = {degrees:.2f}{kept}"]

    def clause(self) -> str:
        return f", with a penalty of {number(self.penalty, 3)}" + (
            f", chosen by {self.chosen_by}" if self.chosen_by else ""
        )

    def leverage_basis(self, estimate: Estimate) -> Array:
        return self.hat


class Standardised(NamedTuple):
    """The columns of the `slopes` over their `sd`, and the outcome, in the factor's basis beyond any constant.

    Collinear terms are kept, as the penalty identifies them; constant ones are dropped.
    """

    factor: Factor
    free: int
    slopes: list[int]
    sd: Array

    @classmethod
    def of(cls, sample: Sample, factor: Factor, name: str) -> "Standardised":
        design, coordinates, gram = sample.design, factor.coordinates, factor.moments.gram
        free = int(design.formula.intercept)
        squares = np.square(coordinates[free:]).sum(axis=0)
        centred = squares if free else np.maximum(gram.diagonal() - gram[0] ** 2 / gram[0, 0], 0.0)
        varies = squares > 1e-26 * np.square(coordinates).sum(axis=0)
        slopes = [column for column in design.columns["exogenous"][free:] if varies[column]]
        if not design.terms:
            raise LeastwiseError(f"{name} needs a regressor to shrink. For the mean alone, use ols.")
        require_regressor(sample, slopes)
        if (centred[slopes] <= 1e-14 * squares[slopes]).any():
            raise LeastwiseError(
                f"{name} scales each term by its spread, and one is constant. Keep the intercept instead."
            )
        return cls(factor, free, slopes, np.sqrt(centred[slopes] / gram[0, 0]))

    @property
    def terms(self) -> Array:
        return np.asarray(self.factor.coordinates[self.free :, self.slopes] / self.sd)

    @property
    def outcome(self) -> Array:
        return np.asarray(self.factor.coordinates[self.free :, -1])

    def coefficients(self, standardised: Array) -> Array:
        """In the original units and with any intercept, from penalties × slopes."""
        slopes, constant = standardised / self.sd, self.factor.coordinates[0]
        if not self.free:
            return np.asarray(slopes)
        return np.column_stack([(constant[-1] - slopes @ constant[self.slopes]) / constant[0], slopes])

    def on_rows(self, directions: Array) -> Array:
        """Combinations of the working columns for any constant, and then for these directions of the basis."""
        return np.vstack([self.factor.to_basis[: self.free], directions @ self.factor.to_basis[self.free :]])

    def solution(self, sample: Sample, path: PenaltyPath) -> Solution:
        factor, columns, coef = self.factor, [0] * self.free + self.slopes, path.coefficients[path.at]
        left, nobs = factor.coordinates[:, -1] - factor.coordinates[:, columns] @ coef, factor.moments.count
        no_basis, df_resid = np.empty((0, sample.design.width)), nobs - path.effective_df[path.at]
        estimate = Estimate(
            coef, np.eye(len(columns)), no_basis, left @ factor.to_basis, float(left @ left), nobs, df_resid
        )
        return Solution(sample.design, factor, estimate, columns, path)


@dataclass(frozen=True, eq=False)
class Penalised(Estimator):
    linear = shrinks = True
    has_standard_errors = False


def given_penalty(options: Mapping[str, Any]) -> float | None:
    if "penalty" in options and not is_between(options["penalty"], 0, 1e300):
        raise LeastwiseError(f"penalty must be a number that is not negative, not {options['penalty']!r}.")
    return float(options["penalty"]) if "penalty" in options else None
