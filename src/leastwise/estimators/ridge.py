"""Ridge regression: minimise SSR + penalty·Σ(βⱼ·sdⱼ)², from one SVD of the factor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.factor import factorise
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.estimators.estimator import Estimator
from leastwise.estimators.penalised import PENALTY, Penalised, PenaltyPath, Standardised, given_penalty
from leastwise.estimators.solution import Solution
from leastwise.formula.terms import Formula

PATH_POINTS = 100
# With this many rows for each term the penalty hardly matters, and leverages are taken to be even.
EVEN_LEVERAGE_ROWS = 200


@dataclass(frozen=True, eq=False)
class Ridge(Penalised):
    penalty: float | None = None

    name = method = "ridge"
    title, abbreviation, description = "Ridge regression", "Ridge", "ridge regression on standardised terms"
    caveat = "Ridge shrinks the estimates towards zero on purpose, so they understate sizes and have no intervals."
    options = (PENALTY,)
    summary = "Ridge regression, for collinear terms."
    examples = ('example:wages "wage ~ education + tenure"',)

    @classmethod
    def of(cls, formula: Formula, options: Mapping[str, Any]) -> Estimator:
        return cls(given_penalty(options))

    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        sample, factor = factorise(sample)
        problem = Standardised.of(sample, factor, "Ridge")
        return sample, problem.solution(sample, _Spectrum(problem).path(sample, self.penalty))


def _left_out(combinations: Array, kept: Array, along: Array, rows: Rows) -> Array:
    """For each penalty, the sum of squared errors when each row is left out.

    `combinations` give the axes and then the centred outcome, and `kept` (penalties × axes) what is left of each axis.
    """
    columns, copies = rows.matrix.combine(combinations), rows.copies
    room = 1 - kept @ (np.square(columns[:-1]) / copies)
    return np.asarray(np.square((columns[-1] - (kept * along) @ columns[:-1]) / np.maximum(room, 1e-12)).sum(axis=1))


class _Spectrum:
    def __init__(self, problem: Standardised) -> None:
        left, values, right = np.linalg.svd(problem.terms, full_matrices=False)
        real = values > 1e-13 * values[0]
        self._problem, self._left, self._values, self._right = problem, left[:, real], values[real], right[real]
        self._along, self._nobs = problem.outcome @ self._left, problem.factor.moments.count
        self._beyond = float(np.square(problem.outcome - self._left @ self._along).sum())

    def _kept(self, penalties: Array) -> Array:
        return np.asarray(self._values**2 / (self._values**2 + penalties[:, None]))

    def _gcv(self, penalties: Array) -> Array:
        """Golub, Heath and Wahba (1979)."""
        kept = self._kept(penalties)
        ssr, room = (
            self._beyond + np.square((1 - kept) * self._along).sum(axis=1),
            self._nobs - self._problem.free - kept.sum(axis=1),
        )
        return np.where(room > 1e-9, self._nobs * ssr / np.maximum(room, 1e-9) ** 2, np.inf)

    def _leave_one_out(self, sample: Sample, penalties: Array) -> Array:
        problem, free = self._problem, self._problem.free
        combinations = problem.on_rows(np.vstack([self._left.T, problem.outcome]))
        kept = np.pad(self._kept(penalties), ((0, 0), (free, 0)), constant_values=1.0)
        visit = partial(_left_out, combinations, kept, np.pad(self._along, (free, 0)))
        return sample.fold(visit, min(sample.block_rows(), 4096)) / self._nobs

    def path(self, sample: Sample, penalty: float | None) -> PenaltyPath:
        values, chosen_by = self._values, ""
        grid = np.geomspace(1e-6 * values[-1] ** 2, 1e4 * values[0] ** 2, PATH_POINTS)
        if penalty is None and self._nobs >= EVEN_LEVERAGE_ROWS * len(values):
            penalty, chosen_by = _lowest(self._gcv, grid), "generalised cross-validation"
        elif penalty is None:
            penalty, chosen_by = _lowest(partial(self._leave_one_out, sample), grid), "leave-one-out cross-validation"
        penalties = np.unique(np.append(grid, penalty))
        kept, at = self._kept(penalties), int(np.searchsorted(penalties, penalty))
        return PenaltyPath(
            penalties=penalties,
            effective_df=self._problem.free + kept.sum(axis=1),
            scores={"gcv": self._gcv(penalties)},
            coefficients=self._problem.coefficients(kept * self._along / values @ self._right),
            at=at,
            chosen_by=chosen_by,
            hat=self._problem.on_rows((self._left * np.sqrt(kept[at])).T),
        )


def _lowest(score: Callable[[Array], Array], grid: Array) -> float:
    """The best of the grid, and then of a finer one around it. Rounding does not choose among equal scores."""
    for _ in range(2):
        scores = score(grid)
        best = int(np.flatnonzero(scores <= scores.min() * (1 + 1e-12))[-1])
        penalty, grid = float(grid[best]), np.geomspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 41)
    return penalty
