"""The least-squares problem that the tests examine, and one pass that several of them share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.matrix import Matrix
from leastwise.engine.absorption import Directions
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.least_squares import least_squares
from leastwise.estimators.solution import Solution
from leastwise.model.defaults import choose_plan
from leastwise.model.fit import Fit
from leastwise.model.hypothesis_tests import require_fit
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.heteroskedastic import FULL_LEVERAGE, Leverage
from leastwise.vcov.records import Plan, Test, unit_rows

# These estimators' residuals are not orthogonal to the regressors, which every test here relies on.
NOT_LEAST_SQUARES = ("ridge", "lad", "eiv")
MIN_RESIDUAL_DF = 2
# Beyond this many rows × groups, only the largest absorbed effect counts towards leverage.
EXACT_LEVERAGE_CELLS = 2e6
# A pass makes dozens of columns per block, which should stay in cache.
SURVEY_ROWS = 8192

Extra = Callable[[Block, Matrix], Array]


class Untestable(LeastwiseError):
    """The test does not apply; the message says why."""


def unavailable(name: str, null: str, reason: str) -> Test:
    return Test(name, null, np.nan, None, np.nan, note=reason)


@dataclass(frozen=True, eq=False)
class Lens:
    """What a worker needs to view a block. `actual` gives the regressors where the basis holds first-stage fits.

    `slopes` are the directions of the slopes in the basis, or of a lone intercept.
    `extra` makes further columns, where the block's own do not already end with them.
    """

    leverage: Leverage
    residual: Array
    slopes: Array
    actual: Array | None
    extra: Extra | None = None


class View:
    """One copy of each row of a block: its orthonormal `basis`, `residual` (of mean square 1) and `leverage`.

    `absorbed` is the effects' part of the leverage.
    """

    def __init__(self, lens: Lens, rows: Rows) -> None:
        width, self.copies, self.lens = len(lens.residual), rows.copies, lens
        self._repeats = None if rows.copies is None else np.sqrt(rows.copies)
        self._appended = rows.matrix.dense[width:]
        self.rows = replace(rows, matrix=Matrix(rows.matrix.dense[:width])) if len(self._appended) else rows
        self.root = None if rows.root is None else self._one_copy(rows.root)
        directions = lens.leverage.basis(self.rows)
        self.basis = directions[: len(lens.leverage.estimate.coef)]
        self.residual = self._one_copy(self.rows.matrix.combine(lens.residual))
        self.leverage = lens.leverage.values(self.rows, directions)
        self.absorbed: Array | None = None
        if lens.leverage.swept is not None:
            self.absorbed = self.leverage - np.einsum("ij,ij->j", self.basis, self.basis)

    def _one_copy(self, values: Array) -> Array:
        return values if self._repeats is None else np.asarray(values / self._repeats)

    @cached_property
    def extra(self) -> Array:
        """The columns beyond the design's."""
        rows, matrix = self.rows, self.rows.matrix
        if self.lens.extra is None:
            return self._one_copy(self._appended)
        if rows.root is None:
            return self.lens.extra(rows.block, matrix)
        unweighted = Matrix(matrix.dense / rows.root, matrix.indicators, matrix.places)
        return np.asarray(self.lens.extra(rows.block, unweighted) * self.root)

    @cached_property
    def inflation(self) -> Array:
        """1 / (1 - leverage), or 0 for a row that is fitted exactly."""
        return np.where(self.leverage < FULL_LEVERAGE, 1 / (1 - self.leverage), 0.0)

    @cached_property
    def even_residual(self) -> Array:
        """The residual, without the shrinking that small absorbed groups cause."""
        if self.absorbed is None:
            return self.residual
        return np.where(self.absorbed < FULL_LEVERAGE, self.residual / np.sqrt(1 - self.absorbed), 0.0)

    @property
    def actual(self) -> Array | None:
        return None if self.lens.actual is None else self._one_copy(self.rows.matrix.combine(self.lens.actual))

    def counted(self, values: Array) -> Array:
        return values if self.copies is None else np.asarray(values * self.copies)


class Scope(NamedTuple):
    """The rows of a pass, and how to view them."""

    sample: Sample
    lens: Lens


Probe = Callable[[View], Any]


def apply_probes(lens: Lens, probes: Mapping[str, Probe], rows: Rows) -> dict[str, Any]:
    view = View(lens, rows)
    return {name: probe(view) for name, probe in probes.items()}


@dataclass(frozen=True, eq=False)
class Subject:
    """A fit, and the least-squares `solution` whose residuals stand for its errors."""

    fit: Fit
    solution: Solution

    @classmethod
    def of(cls, fit: Fit) -> "Subject":
        if fit.method not in NOT_LEAST_SQUARES:
            return cls(fit, fit.solution)
        try:
            return cls(fit, least_squares(fit.sample, fit.solution.factor))
        except LeastwiseError:
            raise Untestable("The tests rest on least squares, which has no solution for this model.") from None

    @property
    def estimate(self) -> Estimate:
        return self.solution.estimate

    @property
    def sample(self) -> Sample:
        return self.fit.sample

    @property
    def intercept(self) -> int:
        """1 if the first direction of the basis is the constant."""
        return int(self.fit.design.formula.intercept)

    @property
    def instrumented(self) -> bool:
        return self.solution.method == "iv"

    def require_residuals(self) -> None:
        if self.estimate.df_resid < MIN_RESIDUAL_DF:
            raise Untestable("Too few rows are left over after fitting to learn anything from the residuals.")
        outcome = self.solution.factor.coordinates[self.intercept :, -1]
        if self.estimate.ssr <= 1e-26 * (outcome @ outcome):
            raise Untestable("The fit is exact, so there are no residuals to examine.")

    @cached_property
    def lens(self) -> Lens:
        self.require_residuals()
        estimate, factor, absorption = self.estimate, self.solution.factor, self.sample.absorption
        if absorption and estimate.nobs * sum(map(absorption.groups, absorption.solved[1:])) > EXACT_LEVERAGE_CELLS:
            largest = absorption.solved[0]
            swept = absorption.keys[largest], absorption.cells.group_weights[largest]
            leverage = Leverage(estimate, Directions(()), swept)
        else:
            leverage = Leverage.of(self.sample, estimate)
        actual = None
        if self.instrumented:
            actual = (factor.coordinates[:, self.solution.columns] @ estimate.to_terms).T @ factor.to_basis
        slopes = unit_rows(estimate.to_terms[self.intercept if len(estimate.coef) > 1 else 0 :])
        return Lens(leverage, estimate.residual / np.sqrt(estimate.ssr / estimate.nobs), slopes, actual)

    @cached_property
    def fitted(self) -> Array:
        """The fitted values in the basis, centred if there is an intercept; of length 1, or else zero."""
        position = np.linalg.solve(self.estimate.to_terms, self.estimate.coef)
        position[: self.intercept] = 0.0
        length = np.linalg.norm(position)
        return position / length if length > 1e-10 * np.sqrt(self.estimate.ssr) else 0 * position

    @cached_property
    def robust_plan(self) -> Plan:
        """The dependence between rows that the call describes, even if its covariance ignores it."""
        fit = self.fit
        if fit.plan.clusters or fit.plan.kind in ("NW", "DK"):
            return fit.plan
        try:
            plan = choose_plan(fit.call.changed(vcov=None, draws=None), self.sample, fit.keys)[0]
            if plan.kind == "NW":
                self.sample.in_time_order()
        except LeastwiseError:
            return Plan("HC3")
        return plan if plan.clusters or plan.kind == "NW" else Plan("HC3")

    def extended(self, extra: Extra) -> Sample:
        """The sample with more columns, weighted, whitened and absorbed like the rest."""
        sample = self.sample.extended(extra)
        return sample.absorption.remove_effects(sample)[0] if sample.absorption else sample

    def scope(self, extra: Extra | None = None) -> Scope:
        """With `extra` columns, made from the view where that lets a large category stay as codes."""
        if extra and (self.sample.absorption or self.sample.recipe.whitening):
            return Scope(self.extended(extra), self.lens)
        return Scope(self.sample, replace(self.lens, extra=extra) if extra else self.lens)

    def survey(self, probes: Mapping[str, Probe], scope: Scope | None = None) -> dict[str, Any]:
        """Every probe's merged summary, from one pass."""
        sample, lens = scope or self.scope()
        groups = max((key.size for key in self.robust_plan.clusters), default=0)
        # The basis is dense, whatever the design's columns are.
        most = min(sample.changed(dense=True).block_rows(groups), max(SURVEY_ROWS, groups // 4))
        summaries: dict[str, Any] = sample.fold(partial(apply_probes, lens, probes), sample.fixed_block_rows or most)
        return summaries

    def measure(self, probe: Probe, scope: Scope | None = None) -> Any:
        return self.survey({"only": probe}, scope)["only"]


def guarded(fit: Fit, caller: str, name: str, null: str, run: Callable[[Subject], Test]) -> Test:
    """The test on a fit, or the reason that it does not apply."""
    require_fit(fit, caller)
    try:
        test = run(Subject.of(fit))
    except Untestable as reason:
        return unavailable(name, null, str(reason))
    if fit.method in NOT_LEAST_SQUARES:
        return noted(test, "It uses the residuals of least squares on the same model.")
    return test


def noted(test: Test, note: str) -> Test:
    return replace(test, note=f"{test.note} {note}".strip())
