"""The interface of every covariance, and the estimate that one gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import GroupIndex
from leastwise.engine.sample import Sample
from leastwise.vcov.estimate import Estimate


@dataclass(frozen=True, kw_only=True)
class Covariance(ABC):
    """A way to estimate the coefficients' covariance. Its fields are all its choices, so equal ones give equal numbers.

    With `withholds_unidentified`, a term that a single row or cluster determines gets no standard error.
    """

    clusters: tuple[GroupIndex, ...] = ()
    withholds_unidentified: bool = False

    # It holds under heteroskedasticity.
    robust: ClassVar[bool] = True
    # It allows for correlation over time, and so needs a time column.
    serial: ClassVar[bool] = False
    # It sums the rows of each period, so that times may repeat.
    pools_periods: ClassVar[bool] = False
    # Its p-values and intervals come from resampling.
    resamples: ClassVar[bool] = False
    fewest_cluster_ways: ClassVar[int] = 0
    most_cluster_ways: ClassVar[int] = 0
    # The fields that a call can set, under the same names.
    options: ClassVar[tuple[str, ...]] = ()

    @property
    @abstractmethod
    def name(self) -> str:
        """As `vcov=` spells it."""

    @property
    def needs_leverage(self) -> bool:
        """Whether it rests on the hat matrix of least squares."""
        return False

    @property
    def allows_dependence(self) -> bool:
        return bool(self.clusters) or self.serial

    def estimate(self, sample: Sample, estimate: Estimate, *, per_term: bool = True) -> "CovarianceEstimate":
        """Without `per_term`, the terms' own degrees of freedom are skipped, which suits a joint test."""
        if estimate.df_resid <= 0:
            return self.unavailable(estimate, "not available, as no degrees of freedom are left")
        return self._estimate(sample, estimate, per_term)

    def unavailable(self, estimate: Estimate, reason: str) -> "CovarianceEstimate":
        return CovarianceEstimate(
            self, reason, estimate.bread_factor, np.full(estimate.bread_factor.shape, np.nan), np.nan
        )

    @abstractmethod
    def _estimate(self, sample: Sample, estimate: Estimate, per_term: bool) -> "CovarianceEstimate": ...


class Resampler(Protocol):
    """Gives p-values for orthonormal contrasts of θ, from their distances to the null."""

    def p_function(self, contrast: Array) -> Callable[[float], float]: ...

    def joint_p(self, contrasts: Array, distances: Array) -> float: ...


@dataclass(frozen=True, eq=False)
class CovarianceEstimate:
    """The covariance of an estimate's θ (`meat`), and how to refer a contrast of θ to a distribution.

    The coefficients' covariance is `bread_factor @ meat @ bread_factor.T`. `method` says in words how it was estimated.
    `df` serves every contrast, unless `degrees` gives each its own from a pass over the data; it takes
    tests × restrictions × θ, orthonormal within a test. `term_df` holds its answer for the terms.
    A statistic times `fixed_b_scale` is t-distributed (fixed-b critical values).
    A contrast has no standard error if more than `unidentified_share` of it lies along the `unidentified` directions.
    `fallback` replaces `meat` for a contrast whose two-way variance is not positive.
    `correction` is the small-sample factor that `meat` includes. `periods` counts the totals behind Driscoll-Kraay.
    """

    kind: Covariance
    method: str
    bread_factor: Array
    meat: Array
    df: float
    term_df: Array | None = None
    degrees: Callable[[Array], Array] | None = None
    fixed_b_scale: float = 1.0
    unidentified: Array | None = None
    unidentified_share: float = 1e-10
    fallback: Array | None = None
    resampler: Resampler | None = None
    groups: dict[str, int] = field(default_factory=dict)
    lags: int | None = None
    correction: float = 1.0
    periods: int = 0

    def __getstate__(self) -> dict[str, Any]:
        """Without the parts that refer to the data. The labels of clusters may be people's names."""
        return {**self.__dict__, "degrees": None, "resampler": None, "kind": replace(self.kind, clusters=())}

    @property
    def label(self) -> str:
        return self.described(counts=True)

    def described(self, *, counts: bool) -> str:
        names = [f"{name} ({count:,} clusters)" if counts else name for name, count in self.groups.items()]
        return f"clustered by {' and '.join(names)}, {self.method}" if names else self.method

    def is_unidentified(self, contrasts: Array) -> Array:
        if self.unidentified is None or not len(self.unidentified):
            return np.zeros(len(contrasts), bool)
        along = np.square(contrasts @ self.unidentified.T).sum(axis=1)
        return np.asarray(along > self.unidentified_share * np.square(contrasts).sum(axis=1))

    def not_positive(self, contrasts: Array) -> Array:
        return np.asarray(((contrasts @ self.meat) * contrasts).sum(axis=1) <= 0)

    def standard_errors(self, contrasts: Array) -> Array:
        """For contrasts × θ. Pass `weights @ bread_factor` for combinations of coefficients."""
        variances = np.vecdot(contrasts.dot(self.meat), contrasts)
        if self.fallback is not None:
            variances = np.where(variances > 0, variances, ((contrasts @ self.fallback) * contrasts).sum(axis=1))
        if self.unidentified is not None:
            variances[self.is_unidentified(contrasts)] = np.nan
        return np.asarray(np.sqrt(np.maximum(variances, 0.0)))

    @cached_property
    def se(self) -> Array:
        return self.standard_errors(self.bread_factor)

    @property
    def matrix(self) -> Array:
        """The covariance of the coefficients, with `se` squared on its diagonal."""
        matrix = self.bread_factor @ self.meat @ self.bread_factor.T
        matrix = (matrix + matrix.T) / 2
        np.fill_diagonal(matrix, self.se**2)
        return np.where(np.isnan(self.se + self.se[:, None]), np.nan, matrix)


def unit_rows(contrasts: Array) -> Array:
    lengths = np.sqrt(np.vecdot(contrasts, contrasts))[..., None]
    return np.asarray(contrasts / np.where(lengths > 0, lengths, 1.0))
