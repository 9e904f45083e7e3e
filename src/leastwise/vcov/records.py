"""The records that the covariance layer takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import Key

if TYPE_CHECKING:
    from leastwise.vcov.bootstrap import WildBootstrap

KINDS = ("iid", "HC0", "HC1", "HC2", "HC3", "CR1", "CR2", "CR3", "NW", "DK", "bootstrap")


@dataclass(frozen=True)
class Plan:
    """Which covariance to compute.

    `careful` marks a default, which takes extra small-sample care: Bell-McCaffrey degrees of freedom for HC2,
    CR1 in place of CR2 for very many clusters, and no standard error for a term that one row or cluster identifies.
    """

    kind: str
    clusters: tuple[Key, ...] = ()
    careful: bool = False
    lags: int | None = None
    draws: int = 9999
    seed: int = 0


@dataclass(frozen=True)
class Test:
    """A hypothesis test. `df` is a pair for an F statistic; `note` names a variant or says why p is NaN."""

    __test__ = False

    name: str
    null: str
    statistic: float
    df: float | tuple[float, float] | None
    p: float
    distribution: str = "F"
    note: str = ""

    @property
    def result(self) -> str:
        """The statistic and p-value in a few characters."""
        if np.isnan(self.statistic):
            return "not available"
        degrees = self.df if isinstance(self.df, tuple) else () if self.df is None else (self.df,)
        shown = ", ".join(f"{df:.0f}" if df == round(df) or df >= 100 else f"{df:.1f}" for df in degrees)
        value = f"{self.statistic:,.0f}" if 1e4 <= abs(self.statistic) < 1e9 else f"{self.statistic:.4g}"
        p = "" if np.isnan(self.p) else ", p < 1e-300" if self.p < 1e-300 else f", p = {self.p:.3g}"
        return f"{self.distribution}{f'({shown})' if shown else ''} = {value}{p}"

    def __str__(self) -> str:
        return f"{self.name} (null: {self.null}): {self.result}" + (f". {self.note}" if self.note else "")


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of an estimate's θ (`meat`), and how to refer a contrast of θ to a distribution.

    `df` serves every contrast, unless `degrees` gives each its own from a pass over the data; it takes
    tests × restrictions × θ, orthonormal within a test. `term_df` holds its answer for the terms.
    A statistic times `shrink` is t-distributed (fixed-b critical values).
    A contrast has no standard error if more than `blind_share` of it lies along the `blind` directions.
    `fallback` replaces `meat` for a contrast whose two-way variance is not positive.
    `correction` is the small-sample factor that `meat` includes. `periods` counts the totals behind Driscoll-Kraay.
    """

    kind: str
    label: str
    to_terms: Array
    meat: Array
    df: float
    term_df: Array | None = None
    degrees: Callable[[Array], Array] | None = None
    shrink: float = 1.0
    blind: Array | None = None
    blind_share: float = 1e-10
    fallback: Array | None = None
    bootstrap: "WildBootstrap | None" = None
    groups: dict[str, int] = field(default_factory=dict)
    lags: int | None = None
    correction: float = 1.0
    periods: int = 0

    def __getstate__(self) -> dict[str, Any]:
        """Without the parts that refer to the data."""
        return {**self.__dict__, "degrees": None, "bootstrap": None}

    def unidentified(self, contrasts: Array) -> Array:
        if self.blind is None or not len(self.blind):
            return np.zeros(len(contrasts), bool)
        along = np.square(contrasts @ self.blind.T).sum(axis=1)
        return np.asarray(along > self.blind_share * np.square(contrasts).sum(axis=1))

    def not_positive(self, contrasts: Array) -> Array:
        return np.asarray(((contrasts @ self.meat) * contrasts).sum(axis=1) <= 0)

    def standard_errors(self, contrasts: Array) -> Array:
        """For contrasts × θ. Pass `weights @ to_terms` for combinations of coefficients."""
        variances = np.vecdot(contrasts.dot(self.meat), contrasts)
        if self.fallback is not None:
            variances = np.where(variances > 0, variances, ((contrasts @ self.fallback) * contrasts).sum(axis=1))
        if self.blind is not None:
            variances[self.unidentified(contrasts)] = np.nan
        return np.asarray(np.sqrt(np.maximum(variances, 0.0)))

    @cached_property
    def se(self) -> Array:
        return self.standard_errors(self.to_terms)

    @property
    def matrix(self) -> Array:
        """The covariance of the coefficients, with `se` squared on its diagonal."""
        matrix = self.to_terms @ self.meat @ self.to_terms.T
        matrix = (matrix + matrix.T) / 2
        np.fill_diagonal(matrix, self.se**2)
        return np.where(np.isnan(self.se + self.se[:, None]), np.nan, matrix)


def unit_rows(contrasts: Array) -> Array:
    lengths = np.sqrt(np.vecdot(contrasts, contrasts))[..., None]
    return np.asarray(contrasts / np.where(lengths > 0, lengths, 1.0))
