"""The wild (cluster) bootstrap with the null imposed, from per-cluster sums (Roodman and others 2019).

A draw multiplies each cluster's restricted residuals by a random weight. Its t statistic needs only weighted
sums over clusters, and these are polynomials in the distance from the null, so that one set of draws serves
every null value and an interval comes from inverting the test.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.memory import require_memory
from leastwise.blocks.products import cross_each
from leastwise.blocks.threads import in_parallel
from leastwise.engine.fixed_effects import Directions
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.hints import keyword
from leastwise.vcov.cluster_matrices import MAX_CROSSING_GROUPS, ClusterMatrices
from leastwise.vcov.clustered import Clustered
from leastwise.vcov.covariance import Covariance, CovarianceEstimate, WaldTest
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.heteroskedastic import Heteroskedastic

# Below this many clusters, signs give too few distinct draws, and Webb's six weights replace them.
FEW_CLUSTERS = 12
MAX_WORK = 2e13
_WEBB = np.sqrt([0.5, 1.0, 1.5, 0.5, 1.0, 1.5]) * [1, 1, 1, -1, -1, -1]
_TILE = 512
_TIE = 1 - 1e-9


@dataclass(frozen=True, eq=False)
class _WildTest:
    """Of a contrast of this `length`, whose standard error is about `step`."""

    p_of_unit_contrast: Callable[[float], float]
    length: float
    step: float

    def p_value(self, distance: float) -> float:
        return self.p_of_unit_contrast(distance / self.length)

    def reach(self, level: float) -> tuple[float, float]:
        return self._end(self.step, 1 - level), self._end(-self.step, 1 - level)

    def _end(self, step: float, alpha: float) -> float:
        from scipy.optimize import bisect

        inside, outside = 0.0, 2 * step
        while self.p_value(outside) > alpha:
            inside, outside = outside, 2 * outside
            if abs(outside) > 1e8 * abs(step):
                return float(np.sign(step) * np.inf)

        def side(at: float) -> int:
            return 1 if at == inside or self.p_value(at) > alpha else -1

        return float(bisect(side, inside, outside, xtol=1e-9 * abs(step)))


@dataclass(frozen=True)
class SavedDraws:
    """The draws of a saved fit."""

    description: str
    source = "by wild bootstrap"

    def without_data(self) -> "SavedDraws":
        return self

    def tests(self, contrasts: Array, df: Array) -> NoReturn:
        raise LeastwiseError("A new bootstrap test needs the data, which a saved fit leaves behind. Fit it again.")

    def joint_p(self, contrasts: Array, distances: Array, wald: WaldTest) -> NoReturn:
        self.tests(contrasts, np.array([wald.df]))


@dataclass(frozen=True, eq=False)
class WildDraws:
    """`scores` is clusters × directions. `matrices` holds each cluster's A or, for single rows, their basis."""

    scores: Array
    matrices: Array
    draws: int
    seed: int

    source = "by wild bootstrap"

    @property
    def description(self) -> str:
        return f"p-values and intervals by wild bootstrap ({self.draws:,} draws, seed {self.seed})"

    def without_data(self) -> "SavedDraws":
        return SavedDraws(self.description)

    def tests(self, contrasts: Array, df: Array) -> list["_WildTest"]:
        lengths = np.linalg.norm(contrasts, axis=1)
        steps = np.linalg.norm(self.scores @ self._padded(contrasts).T, axis=0)
        return [
            _WildTest(self.p_function(contrast / length), length, step)
            for contrast, length, step in zip(contrasts, lengths, steps, strict=True)
        ]

    def _moved(self, contrasts: Array) -> Array:
        """A @ contrast, as clusters × contrasts × directions."""
        if self.matrices.ndim == 3:
            return np.asarray(contrasts @ self.matrices)
        return np.asarray((self.matrices @ contrasts.T)[:, :, None] * self.matrices[:, None])

    def _weights(self, tile: int) -> Iterator[tuple[slice, Array]]:
        """The weights of one tile of draws, a run of clusters at a time."""
        generator, count = np.random.default_rng([self.seed, tile]), len(self.scores)
        draws = min(_TILE, self.draws - tile * _TILE)
        for start in range(0, count, _TILE):
            size = min(_TILE, count - start)
            if count < FEW_CLUSTERS:
                yield slice(start, start + size), _WEBB[generator.integers(6, size=(draws, size))]
            else:
                bits = np.unpackbits(
                    generator.integers(256, size=(draws, _TILE // 8), dtype=np.uint8), axis=1, count=size
                )
                yield slice(start, start + size), (2 * bits.view(np.int8) - 1).astype(np.float64)

    def _sums(self, linear: list[Array], squared: Array) -> tuple[list[Array], Array]:
        """For every draw, Σ weight × each of `linear`, and Σ weight² × `squared`; all have clusters first."""
        count = len(self.scores)
        stacked = np.hstack([part.reshape(count, -1) for part in linear])

        def tile_sums(tile: int) -> Array:
            return np.asarray(sum(weights @ stacked[span] for span, weights in self._weights(tile)))

        tiles = range(-(-self.draws // _TILE))
        sums = np.vstack(in_parallel(tile_sums, tiles) if stacked.size > 20_000 else list(map(tile_sums, tiles)))
        parts = np.split(sums, np.cumsum([part[0].size for part in linear])[:-1], axis=1)
        squares = squared.sum(axis=0)[None]
        if count < FEW_CLUSTERS:
            weights = np.vstack([weights for tile in tiles for _, weights in self._weights(tile)])
            squares = np.tensordot(weights**2, squared, 1)
        return [total.reshape(-1, *part.shape[1:]) for total, part in zip(parts, linear, strict=True)], squares

    def _padded(self, contrasts: Array) -> Array:
        return np.pad(contrasts, ((0, 0), (0, self.scores.shape[1] - contrasts.shape[1])))

    def p_function(self, contrast: Array) -> Callable[[float], float]:
        """The p-value as a function of estimate minus null value, for a contrast of θ of unit length."""
        contrast = self._padded(contrast[None])[0]
        moved = self._moved(contrast[None])[:, 0]
        # Restricted scores are scores + distance × moved; the two are carried side by side.
        both = np.stack([self.scores, moved], axis=1)
        own = both @ contrast
        (totals, crossed), squares = self._sums(
            [both, own[:, :, None] * moved[:, None]], own[:, :, None] * own[:, None]
        )
        mixed = np.einsum("bik,bjk->bij", totals, totals @ (moved.T @ moved) - 2 * crossed) + squares
        constant, linear, quadratic = mixed[:, 0, 0].copy(), mixed[:, 0, 1] + mixed[:, 1, 0], mixed[:, 1, 1].copy()
        start, slope, variance = totals[:, 0] @ contrast, totals[:, 1] @ contrast, own[:, 0] @ own[:, 0]

        def p_value(distance: float) -> float:
            products = constant + distance * (linear + distance * quadratic)
            extreme = np.count_nonzero((start + distance * slope) ** 2 * variance >= _TIE * distance**2 * products)
            return float((1 + extreme) / (1 + self.draws))

        return p_value

    def joint_p(self, contrasts: Array, distances: Array, wald: WaldTest) -> float:
        """For orthonormal contrasts of θ and their distances from the null."""
        contrasts = self._padded(contrasts)
        moved = self._moved(contrasts)
        restricted = self.scores + distances @ moved
        own, observed = restricted @ contrasts.T, self.scores @ contrasts.T
        statistic = distances @ np.linalg.solve(observed.T @ observed, distances)
        # Contrasts × directions × clusters, and contrasts × clusters, so that the long axis is contiguous.
        moved, own, step = (
            moved.transpose(1, 2, 0).copy(),
            own.T.copy(),
            1 + 100_000 // (len(contrasts) * min(len(own), _TILE)),
        )

        def extreme(tile: int) -> int:
            totals = np.asarray(sum(weights @ restricted[span] for span, weights in self._weights(tile)))
            variances = np.zeros((len(totals), len(contrasts), len(contrasts)))
            for span, weights in self._weights(tile):
                for draws in (slice(start, start + step) for start in range(0, len(totals), step)):
                    # Each cluster's score in the draw's own fit.
                    scores = totals[draws] @ moved[:, :, span]
                    scores -= weights[draws] * own[:, None, span]
                    variances[draws] += cross_each(scores.swapaxes(0, 1))
            variances += np.eye(len(contrasts)) * (
                1e-14 * np.trace(variances, axis1=1, axis2=2)[:, None, None] + 1e-300
            )
            estimates = totals @ contrasts.T
            statistics = np.vecdot(estimates, np.linalg.solve(variances, estimates[:, :, None])[:, :, 0])
            return int(np.count_nonzero(statistics >= _TIE * statistic))

        return (1 + sum(in_parallel(extreme, range(-(-self.draws // _TILE))))) / (1 + self.draws)


def _single_rows(estimate: Estimate, directions: Directions, rows: Rows) -> list[Array]:
    columns = directions.below(rows.matrix.combine(np.vstack([estimate.residual, estimate.basis])), rows)
    if rows.frequencies is not None:
        columns = np.repeat(columns / np.sqrt(rows.frequencies), rows.frequencies.astype(np.intp), axis=1)
    return [columns]


@dataclass(frozen=True, kw_only=True)
class WildBootstrap(Covariance):
    """The bootstrap gives p-values and intervals; the standard errors are those of its t statistic, HC1 or CR1."""

    draws: int = 9999
    seed: int = 0

    name = "bootstrap"
    needs_leverage = True
    resamples = True
    most_cluster_ways = 1
    options = ("draws", "seed")

    def _estimate(self, sample: Sample, estimate: Estimate, per_term: bool) -> CovarianceEstimate:
        draws = _wild_draws(sample, estimate, self)
        clustered = Clustered(clusters=self.clusters)
        base = (clustered if self.clusters else Heteroskedastic(df_corrected=True)).estimate(sample, estimate)
        return replace(base, kind=self, inversion=draws)


def _wild_draws(sample: Sample, estimate: Estimate, bootstrap: WildBootstrap) -> WildDraws:
    clusters = ClusterMatrices(sample, estimate, bootstrap.clusters[0], "The bootstrap") if bootstrap.clusters else None
    count, width = len(clusters.groups) if clusters else estimate.nobs, len(estimate.coef)
    if 8.0 * count * bootstrap.draws * width**2 > MAX_WORK:
        raise LeastwiseError(
            f"The bootstrap is for small samples: {count:,} independent units, {width} terms and "
            f"{bootstrap.draws:,} draws would take too long. At this size the default standard errors are "
            "accurate; or lower " + keyword("draws") + "."
        )
    if clusters:
        require_memory(16.0 * count * clusters.width**2, "The bootstrap", ("Use " + keyword("vcov", "CR1") + "."))
        matrices, scores = map(np.concatenate, zip(*clusters.batches(), strict=True))
        # Ordering by a quantity of the data ties each weight to its cluster, however rows and labels are arranged.
        order = np.argsort(np.round(np.square(scores).sum(axis=1) / max(estimate.ssr, 1e-300), 14), kind="stable")
        return WildDraws(scores[order], matrices[order], bootstrap.draws, bootstrap.seed)
    directions, fixed_effects = Directions(()), sample.fixed_effects
    if fixed_effects is not None:
        if sum(map(fixed_effects.groups, fixed_effects.solved)) > MAX_CROSSING_GROUPS:
            raise LeastwiseError("With this many absorbed groups, the bootstrap needs " + keyword("cluster") + ".")
        directions = fixed_effects.directions([], fixed_effects.solved)
    require_memory(
        80.0 * count * (width + directions.size),
        "The bootstrap holds every row, and",
        ("Use " + keyword("vcov", "HC3") + "."),
    )
    columns = np.hstack(sample.fold(partial(_single_rows, estimate, directions)))
    residual, basis = columns[0], columns[1:].T
    scale = np.sqrt(max(estimate.ssr, 1e-300))
    order = np.lexsort([np.round(np.square(basis).sum(axis=1), 11), np.round(residual / scale, 11)])
    return WildDraws((basis * residual[:, None])[order], basis[order], bootstrap.draws, bootstrap.seed)
