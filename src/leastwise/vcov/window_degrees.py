"""Satterthwaite's degrees of freedom for a Bartlett sum, from the basis' cross-products in short runs of rows."""

from dataclasses import dataclass

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.vcov.degrees import hotelling_degrees
from leastwise.vcov.tabulated_degrees import can_tabulate

RUN_CELLS = 6_000_000


@dataclass(frozen=True, eq=False)
class WindowDegrees:
    """The `DegreesRule` of a Bartlett sum over `window` steps, from the runs' `ticks` and `products`.

    An error in ρ of one standard deviation changes the log standard error of a contrast c by c'·`sensitivity`·c.
    """

    ticks: Array
    products: Array
    window: int
    sensitivity: Array

    def smoothed(self, values: Array, power: int) -> Array:
        """For each run, the sum over runs of `values` (runs × count) times a power of the Bartlett weight."""
        total = values.copy()
        for offset in range(1, len(values)):
            weights = np.maximum(1 - (self.ticks[offset:] - self.ticks[:-offset]) / self.window, 0.0)[:, None] ** power
            if not weights.any():
                break
            total[offset:] += weights * values[:-offset]
            total[:-offset] += weights * values[offset:]
        return total

    def single(self, contrasts: Array) -> Array:
        step = max(1, RUN_CELLS // self.products[:, 0].size)
        if len(contrasts) > step:
            return np.concatenate([self.single(contrasts[at : at + step]) for at in range(0, len(contrasts), step)])
        shares = np.einsum("rkc,ck->rc", self.products @ contrasts.T, contrasts)
        shares /= np.maximum(shares.sum(axis=0), 1e-12)
        moved = np.vecdot(contrasts @ self.sensitivity, contrasts)
        return hotelling_degrees(1, 2 * ((shares * self.smoothed(shares, 2)).sum(axis=0) + moved**2))

    def _own(self, contrasts: Array) -> Array:
        own = contrasts @ self.products @ contrasts.T
        return np.asarray(own * len(contrasts) / max(np.trace(own.sum(axis=0)), 1e-12))

    def joint(self, contrasts: Array) -> float:
        own = self._own(contrasts)
        entries = np.column_stack([own.reshape(len(own), -1), np.trace(own, axis1=1, axis2=2)])
        moved = np.square(contrasts @ self.sensitivity @ contrasts.T).sum()
        return float(hotelling_degrees(len(contrasts), np.vdot(entries, self.smoothed(entries, 2)) + 2 * moved))

    def noise(self, contrasts: Array) -> Array:
        own, moved = self._own(contrasts), contrasts @ self.sensitivity @ contrasts.T
        largest = np.sqrt(np.square(own).sum(axis=(1, 2)))
        return np.asarray(np.tensordot(self.smoothed(largest[:, None], 2)[:, 0], own, 1) + moved @ moved)

    def without_data(self) -> "TabulatedWindow | None":
        """A run may be a single row, which its products would give away."""
        runs, terms = self.products.shape[:2]
        if not can_tabulate(runs, terms, terms):
            return None
        entries = self.products.reshape(runs, -1)
        pairs = (entries.T @ self.smoothed(entries, 2)).reshape((terms,) * 4)
        return TabulatedWindow(pairs, self.products.sum(axis=0), self.sensitivity, self.noise(np.eye(terms)))


@dataclass(frozen=True, eq=False)
class TabulatedWindow:
    """The same rule, from the products' `total` and their sum over all `pairs` of runs."""

    pairs: Array
    total: Array
    sensitivity: Array
    noise_matrix: Array

    def single(self, contrasts: Array) -> Array:
        squares = (contrasts[:, :, None] * contrasts[:, None]).reshape(len(contrasts), self.total.size)
        shared = np.vecdot(squares @ self.pairs.reshape(self.total.size, -1), squares)
        total, moved = np.maximum(squares @ self.total.ravel(), 1e-12), squares @ self.sensitivity.ravel()
        return hotelling_degrees(1, 2 * (shared / total**2 + moved**2))

    def joint(self, contrasts: Array) -> float:
        span = contrasts.T @ contrasts
        shared = sum(np.einsum(f"stuv,{ends}", self.pairs, span, span) for ends in ("st,uv", "su,tv"))
        scale = len(contrasts) / max(float(np.vdot(span, self.total)), 1e-12)
        moved = np.square(contrasts @ self.sensitivity @ contrasts.T).sum()
        return float(hotelling_degrees(len(contrasts), shared * scale**2 + 2 * moved))

    def noise(self, contrasts: Array) -> Array:
        return np.asarray(contrasts @ self.noise_matrix @ contrasts.T)

    def without_data(self) -> "TabulatedWindow":
        return self
