"""Score tests: whether some columns predict a response, with the variance of the sum estimated under the null."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import GroupIndex
from leastwise.blocks.products import cross
from leastwise.design.matrix import Matrix
from leastwise.diagnostics.tests.analysis import ResidualAnalysis, Scope, unavailable
from leastwise.diagnostics.thresholds import PLAIN
from leastwise.engine.rows import Rows
from leastwise.estimators.row_view import RowModel, RowView
from leastwise.vcov.covariance import Covariance, CovarianceEstimate
from leastwise.vcov.distributions import chi2_p_value, f_p_value
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.records import Test, TestName
from leastwise.vcov.serial import Bartlett
from leastwise.vcov.wald import joint_test

# The share of its squared length that a column must add to the others to count as new.
NEW_SHARE = 1e-11
# From this many coefficients on, grouped sums beat a dense product.
GROUPED_FROM = 32
# From this many on, the zeros among a category's products would be most of what each thread holds.
SPARSE_FROM = 256

Regression = Callable[[RowView], tuple[Array, Array]]


def new_directions(gram: Array, combinations: Array, squares: Array) -> Array:
    """Orthonormal combinations that span the given ones. `squares` are their squared lengths before any projection."""
    scaled = combinations / np.sqrt(np.where(squares > 0, squares, 1.0))[:, None]
    values, vectors = np.linalg.eigh(scaled @ gram @ scaled.T)
    new = values > NEW_SHARE
    return np.asarray((vectors[:, new] / np.sqrt(values[new])).T @ scaled)


def group_sums(keys: tuple[GroupIndex, ...], view: RowView, scores: Array) -> tuple[Grouped, ...]:
    return tuple(Grouped(key.codes(view.block), scores, key.size, counted=True) for key in keys)


def quadratic_form(totals: Array, meat: Array) -> float:
    """totals' meat⁻¹ totals, or NaN if the meat is singular."""
    values, vectors = np.linalg.eigh(meat)
    return float(np.square(totals @ vectors) @ (1 / values)) if values[0] > 1e-13 * values[-1] > 0 else np.nan


def single_test(name: str, null: str, total: float, variance: float, df: float | None) -> Test:
    """Of one restriction: F, or χ² without `df`."""
    statistic = float(total**2 / max(variance, 1e-300))
    if df is None:
        return Test(name, null, statistic, 1, chi2_p_value(statistic, 1), "χ²")
    df = float(max(df, 1.0))
    return Test(name, null, statistic, (1, df), f_p_value(statistic, 1, df))


def independent_test(totals: Array, meat: Array, name: str, null: str) -> Test:
    name, statistic = TestName(name, "robust score form"), quadratic_form(totals, meat)
    if np.isnan(statistic):
        return unavailable(name, null, "Too few rows have a residual to estimate its variance.")
    return Test(name, null, statistic, len(totals), chi2_p_value(statistic, len(totals)), "χ²")


def _clustered_form(keys: tuple[GroupIndex, ...]) -> str:
    return f"score form clustered by {' and '.join(key.name for key in keys)}"


def clustered_test(sums: list[Array], keys: tuple[GroupIndex, ...], name: str, null: str) -> Test:
    """Hotelling's T² on the clusters' sums (restrictions × clusters). Two ways add their variances."""
    name = TestName(name, _clustered_form(keys))
    count, groups = len(sums[0]), min(part.shape[1] for part in sums)
    statistic = np.nan
    if groups > count:
        deviations = np.hstack([part - part.mean(axis=1, keepdims=True) for part in sums])
        statistic = quadratic_form(sums[0].sum(axis=1), deviations @ deviations.T) * (groups - count) / groups / count
    if np.isnan(statistic):
        return unavailable(name, null, f"{groups} clusters cannot support {count} restrictions at once.")
    return Test(name, null, statistic, (count, groups - count), f_p_value(statistic, count, groups - count))


def occupied(grouped: Grouped) -> Array:
    """The sums of the groups that have rows."""
    return np.asarray(grouped.sums[1:].compress(grouped.sums[0] > 0, axis=1))


@dataclass(frozen=True, eq=False)
class _CentredScores(Estimate):
    """Hands an auxiliary regression's scores, less their mean, to the covariance layer."""

    model: RowModel = field(kw_only=True)
    regression: Regression = field(kw_only=True)
    mean: Array = field(kw_only=True)

    has_hat_matrix = False

    def scores(self, rows: Rows) -> tuple[Matrix, Array]:
        view = RowView(self.model, rows)
        columns, response = self.regression(view)
        return Matrix(columns * response - self.mean[:, None]), view.counted(np.ones(rows.block.length))


class Regressors(NamedTuple):
    """Says that the columns from `start` on begin with the basis from direction `first` on, times `scale`."""

    start: int
    first: int
    scale: Any


class Gram:
    """The cross-products of columns over all copies of each row.

    Those of the `regressors` among them come from grouped sums where a category is held as codes, so the cost does not
    grow with the square of its levels. They are brought into the basis only once all blocks are merged.
    """

    def __init__(self, view: RowView, columns: Array, regressors: Regressors | None = None) -> None:
        self._grouped: Any = None
        if regressors is None or not view.rows.matrix.indicators or len(view.basis) < GROUPED_FROM:
            self._products = cross(view.counted(columns), columns)
            return
        self._to_basis = view.model.estimate.basis[regressors.first :]
        self._span = slice(regressors.start, regressors.start + len(self._to_basis))
        self._others = np.delete(np.arange(len(columns)), self._span)
        self._products = cross(view.counted(columns[self._others]), columns)
        self._grouped = view.rows.matrix.gram(regressors.scale)
        if len(view.basis) >= SPARSE_FROM:
            from scipy.sparse import csr_array

            self._grouped = csr_array(self._grouped)

    def merge(self, other: "Gram") -> "Gram":
        self._products += other._products
        if self._grouped is not None:
            self._grouped += other._grouped
        return self

    @cached_property
    def matrix(self) -> Array:
        if self._grouped is None:
            return self._products
        matrix = np.empty((self._products.shape[1],) * 2)
        matrix[self._others], matrix[:, self._others] = self._products, self._products.T
        matrix[self._span, self._span] = self._to_basis @ self._grouped @ self._to_basis.T
        return matrix


class Sums(NamedTuple):
    """Of an auxiliary regression: columns × columns, columns × response, response², and the scores by cluster."""

    products: Gram
    totals: Array
    squares: float
    clusters: tuple[Grouped, ...]

    @property
    def gram(self) -> Array:
        return self.products.matrix


def regression_sums(
    keys: tuple[GroupIndex, ...], view: RowView, columns: Array, response: Array, regressors: Regressors | None = None
) -> Sums:
    counted = view.counted(response)
    clusters = group_sums(keys, view, columns * counted) if keys else ()
    return Sums(Gram(view, columns, regressors), columns.dot(counted), float(response @ counted), clusters)


@dataclass(frozen=True, eq=False)
class Dependence:
    """Tests on an auxiliary regression that allow for clusters or serial correlation, as `kind` says."""

    analysis: ResidualAnalysis
    scope: Scope
    kind: Covariance
    regression: Regression
    sums: Sums

    def __bool__(self) -> bool:
        return self.kind.allows_dependence

    @property
    def takes_a_pass(self) -> bool:
        return self.kind.allows_dependence and not self.kind.clusters

    @cached_property
    def by_cluster(self) -> list[Array]:
        return [occupied(grouped) for grouped in self.sums.clusters]

    @property
    def _kernel(self) -> Bartlett:
        """With the automatic window, whatever the fit's own."""
        assert isinstance(self.kind, Bartlett)
        return type(self.kind.plain)()

    @cached_property
    def long_run(self) -> CovarianceEstimate:
        analysis, totals = self.analysis, self.sums.totals
        identity, nobs = np.eye(len(totals)), analysis.estimate.nobs
        scores = _CentredScores(
            coef=totals,
            bread_factor=identity,
            basis=identity,
            residual=totals,
            ssr=self.sums.squares,
            nobs=nobs,
            df_resid=analysis.estimate.df_resid,
            model=self.scope.model,
            regression=self.regression,
            mean=totals / nobs,
        )
        return self._kernel.estimate(self.scope.sample, scores)

    @property
    def form(self) -> str:
        if self.kind.clusters:
            return _clustered_form(self.kind.clusters)
        return f"{self._kernel.title} score form"

    def variances(self, directions: Array) -> tuple[Array, float]:
        """Of the total along each direction on its own, and their degrees of freedom."""
        if not self.kind.clusters:
            vcov = self.long_run
            return np.vecdot(directions @ vcov.meat, directions) / vcov.fixed_b_scale**2, vcov.df
        groups = min(sums.shape[1] for sums in self.by_cluster)
        squares = sum((directions @ sums).var(axis=1) * sums.shape[1] for sums in self.by_cluster)
        return np.asarray(squares * groups / max(groups - 1, 1)), groups - 1

    def test(self, directions: Array, name: str, null: str) -> Test:
        if self.kind.clusters:
            return clustered_test([directions @ sums for sums in self.by_cluster], self.kind.clusters, name, null)
        name, identity = TestName(name, self.form), np.eye(len(directions))
        vcov = replace(self.long_run, bread_factor=identity, meat=directions @ self.long_run.meat @ directions.T)
        return joint_test(vcov, identity, directions @ self.sums.totals, name, null)


def more_cautious(dependent: Test, independent: Test) -> Test:
    """An estimate of dependence is noisy, so it may weaken the evidence but never strengthen it."""
    return independent if independent.p > dependent.p else dependent


def unless_plain(robust: Test, *classical: Test) -> Test:
    """The robust test, unless a classical one shows plainly what it misses."""
    plainest = min((test for test in classical if test.p < PLAIN), key=lambda test: test.p, default=None)
    return plainest if plainest and not robust.p < PLAIN else robust
