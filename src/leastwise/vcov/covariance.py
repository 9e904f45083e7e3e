"""The interface of every covariance, and the estimate that one gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import GroupIndex
from leastwise.engine.sample import Sample
from leastwise.errors import in_prose
from leastwise.vcov.degrees import BoundedDegrees, DegreesRule
from leastwise.vcov.estimate import Estimate

INVERTED = "+inverted"


@dataclass(frozen=True, kw_only=True)
class Covariance(ABC):
    """A way to estimate the coefficients' covariance. Its fields are all its choices, so equal ones give equal numbers.

    `other_clusters` are further groupings to try in place of `clusters`; each contrast then gets the widest error.
    With `inverted`, p-values and intervals come from a test of the estimator's own, and not from the standard error.
    """

    clusters: tuple[GroupIndex, ...] = ()
    other_clusters: tuple[GroupIndex, ...] = ()
    inverted: bool = False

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
        """Such as "HC1"."""

    @property
    def spelling(self) -> str:
        """As `vcov=` takes it."""
        return self.name + INVERTED if self.inverted else self.name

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
        if not self.other_clusters:
            return self._estimate(sample, estimate, per_term)
        ways = [replace(self, other_clusters=()), *map(self.as_further_way, self.other_clusters)]
        return _widest_way(self, [way._estimate(sample, estimate, per_term) for way in ways])

    def without_labels(self) -> "Covariance":
        """With only the names of its clusters' columns."""
        clusters, others = (
            tuple(GroupIndex(key.columns, ()) for key in own) for own in (self.clusters, self.other_clusters)
        )
        return replace(self, clusters=clusters, other_clusters=others)

    def as_further_way(self, key: GroupIndex) -> "Covariance":
        """For a way of clustering that is estimated beside another, and has no more groups than that."""
        return replace(self, clusters=(key,), other_clusters=())

    def unavailable(self, estimate: Estimate, reason: str) -> "CovarianceEstimate":
        return CovarianceEstimate(
            self, reason, estimate.bread_factor, np.full(estimate.bread_factor.shape, np.nan), np.nan
        )

    @abstractmethod
    def _estimate(self, sample: Sample, estimate: Estimate, per_term: bool) -> "CovarianceEstimate": ...


class InvertedTest(Protocol):
    """A test of one contrast. A distance is the estimate less the value that is tested."""

    def p_value(self, distance: float) -> float: ...

    def reach(self, level: float) -> tuple[float, float]:
        """The largest and the smallest distance that are not rejected. Either may be infinite."""


class WaldTest(NamedTuple):
    """A statistic over its count of restrictions, the p-value for any such statistic, and its denominator's `df`."""

    statistic: float
    p_value: Callable[[float], float]
    df: float


class Inversion(Protocol):
    """Tests that take the place of the t test."""

    @property
    def description(self) -> str:
        """A clause for the label of the standard errors."""

    @property
    def source(self) -> str:
        """Where a p-value comes from, such as "by wild bootstrap"."""

    def tests(self, contrasts: Array, df: Array) -> Sequence[InvertedTest | None]:
        """For contrasts of θ of any length, and their t tests' degrees of freedom; None where the t test stands."""

    def joint_p(self, contrasts: Array, distances: Array, wald: WaldTest) -> float | None:
        """For orthonormal contrasts; None if the Wald test stands."""

    def without_data(self) -> "Inversion":
        """What a saved fit keeps."""


@dataclass(frozen=True, eq=False)
class CovarianceEstimate:
    """The covariance of an estimate's θ (`meat`), and how to refer a contrast of θ to a distribution.

    The coefficients' covariance is `bread_factor @ meat @ bread_factor.T`. `method` says in words how it was estimated.
    `df` serves every contrast, unless a rule of `degrees` gives each its own. `term_df` holds its answer for the terms.
    A statistic times `fixed_b_scale` is t-distributed (fixed-b critical values).
    A contrast has no standard error if more than `unidentified_share` of it lies along the `unidentified` directions.
    `fallback` replaces `meat` for a contrast whose two-way variance is not positive.
    With `candidates`, a contrast takes its standard error and degrees of freedom from the one that is widest for it.
    `correction` is the small-sample factor that `meat` includes. `periods` counts the totals behind Driscoll-Kraay.
    """

    kind: Covariance
    method: str
    bread_factor: Array
    meat: Array
    df: float
    term_df: Array | None = None
    degrees: DegreesRule | None = None
    # No contrast has fewer degrees of freedom than this.
    least_df: float = 1.0
    fixed_b_scale: float = 1.0
    unidentified: Array | None = None
    unidentified_share: float = 1e-10
    fallback: Array | None = None
    candidates: tuple["CovarianceEstimate", ...] = ()
    inversion: Inversion | None = None
    groups: dict[str, int] = field(default_factory=dict)
    lags: int | None = None
    correction: float = 1.0
    periods: int = 0
    # The `groups` were tried one at a time, and are not two ways of clustering at once.
    either: bool = False
    # The same kind with what it learned from these residuals held fixed, if it is not quadratic in them otherwise.
    quadratic_kind: Covariance | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Without the parts that refer to the data. The labels of clusters may be people's names."""
        return {
            **self.__dict__,
            "degrees": self.exact_degrees or self.bounded_degrees,
            "inversion": self.inversion and self.inversion.without_data(),
            "kind": self.kind.without_labels(),
            "quadratic_kind": None,
        }

    @cached_property
    def exact_degrees(self) -> DegreesRule | None:
        """The rule itself without the data, where that can be had."""
        return None if self.degrees is None or isinstance(self.degrees, BoundedDegrees) else self.degrees.without_data()

    @cached_property
    def bounded_degrees(self) -> BoundedDegrees | None:
        if self.degrees is None or self.term_df is None or self.candidates or not len(self.meat):
            return None
        noise = self.degrees.noise(np.eye(len(self.meat)))
        return BoundedDegrees(noise, self.bread_factor, self.term_df)

    @property
    def label(self) -> str:
        return self.described(counts=True)

    @property
    def unit(self) -> str:
        """What it takes to be independent."""
        return "cluster" if self.groups else "period" if self.periods else "row"

    def described(self, *, counts: bool) -> str:
        names = [f"{name} ({count:,} clusters)" if counts else name for name, count in self.groups.items()]
        clusters = " and ".join(names)
        if self.either:
            clusters = f"{in_prose(names, 'or')}, whichever is wider"
        method = f"{self.method}; {self.inversion.description}" if self.inversion else self.method
        return f"clustered by {clusters}, {method}" if names else method

    def is_unidentified(self, contrasts: Array) -> Array:
        if self.candidates:
            return np.asarray(np.any([one.is_unidentified(contrasts) for one in self.candidates], axis=0))
        if self.unidentified is None or not len(self.unidentified):
            return np.zeros(len(contrasts), bool)
        along = np.square(contrasts @ self.unidentified.T).sum(axis=1)
        return np.asarray(along > self.unidentified_share * np.square(contrasts).sum(axis=1))

    def not_positive(self, contrasts: Array) -> Array:
        return np.asarray(((contrasts @ self.meat) * contrasts).sum(axis=1) <= 0)

    def standard_errors(self, contrasts: Array) -> Array:
        """For contrasts × θ. Pass `weights @ bread_factor` for combinations of coefficients."""
        if self.candidates:
            return np.asarray(np.max([one.standard_errors(contrasts) for one in self.candidates], axis=0))
        variances = np.vecdot(contrasts.dot(self.meat), contrasts)
        if self.fallback is not None:
            variances = np.where(variances > 0, variances, ((contrasts @ self.fallback) * contrasts).sum(axis=1))
        if self.unidentified is not None:
            variances[self.is_unidentified(contrasts)] = np.nan
        return np.asarray(np.sqrt(np.maximum(variances, 0.0)))

    @property
    def each(self) -> tuple["CovarianceEstimate", ...]:
        """The candidates, or this estimate alone if it has none."""
        return self.candidates or (self,)

    def widest(self, contrasts: Array) -> Array:
        """For each contrast, the position of its candidate. Of two that differ by rounding, the first is taken."""
        errors = np.nan_to_num([one.standard_errors(contrasts) for one in self.candidates])
        return np.asarray(np.argmax(errors >= errors.max(axis=0) * (1 - 1e-9), axis=0))

    def among(self, candidates: Sequence["CovarianceEstimate"]) -> "CovarianceEstimate":
        """This estimate, with each contrast's error taken from the widest of the `candidates`."""
        joined = replace(self, candidates=tuple(candidates), degrees=None, unidentified=None, fallback=None)
        by_term = [np.broadcast_to(one.df if one.term_df is None else one.term_df, len(one.meat)) for one in candidates]
        return replace(joined, term_df=np.choose(joined.widest(self.bread_factor), by_term))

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


def _has_own_terms(vcov: CovarianceEstimate) -> bool:
    """Whether the formula gives most clusters a term each, as an event study does its periods."""
    return vcov.unidentified is not None and len(vcov.unidentified) >= max(3, sum(vcov.groups.values()) / 2)


def _widest_way(kind: Covariance, ways: list[CovarianceEstimate]) -> CovarianceEstimate:
    ways = [way for way in ways if not _has_own_terms(way)] or ways
    if len(ways) == 1:
        return ways[0]
    # The name is that of any way that resolved to the kind that was asked for.
    named = next((way for way in ways if way.kind.name == kind.name), ways[0])
    keys = [way.kind.clusters[0] for way in ways]
    return replace(
        ways[0].among(ways),
        kind=replace(
            kind if named.kind.name == kind.name else ways[0].kind, clusters=(keys[0],), other_clusters=tuple(keys[1:])
        ),
        method=named.method,
        groups={name: count for way in ways for name, count in way.groups.items()},
        either=True,
    )


def unit_rows(contrasts: Array) -> Array:
    lengths = np.sqrt(np.vecdot(contrasts, contrasts))[..., None]
    return np.asarray(contrasts / np.where(lengths > 0, lengths, 1.0))
