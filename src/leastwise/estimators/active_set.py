"""The elastic net along a path of penalties, from the terms' correlations alone.

It minimises β'Gβ/2 - c'β + λ₁Σ|β| + λ₂Σβ²/2. Given which terms are not zero, and their signs, that is a linear system,
so each solution is exact. The steps of Osborne, Presnell and Turlach (2000) find the set from the last penalty's.
"""

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.errors import LeastwiseError

# Among exactly collinear terms, this much ridge penalty picks the most even split.
JITTER = 1e-11


class ActiveSet:
    """Call it with falling penalties."""

    def __init__(self, gram: Array, right: Array) -> None:
        self._gram, self._right = gram, right
        self._coef, self._signs = np.zeros((2, len(right)))
        self._slack = 1e-10 * np.abs(right).max(initial=0.0)
        self._solved: tuple[tuple[bytes, float], Array] | None = None

    def _on(self, active: Array, lasso: float, ridge: float) -> Array:
        """The solution if the signs hold. It is linear in the lasso's penalty, so its two parts are kept."""
        from scipy.linalg import lapack

        if self._solved is None or self._solved[0] != (self._signs.tobytes(), ridge):
            matrix = self._gram.take(active, axis=0).take(active, axis=1)
            matrix.flat[:: len(active) + 1] += ridge + JITTER
            sides = np.array([self._right[active], self._signs[active]]).T
            _, parts, failed = lapack.dposv(matrix, sides)
            self._solved = (self._signs.tobytes(), ridge), np.linalg.solve(matrix, sides) if failed else parts
        return np.asarray(self._solved[1] @ (1.0, -lasso))

    def _settle(self, lasso: float, ridge: float) -> None:
        """Move towards the solution for the signs, and drop each term that would cross zero on the way."""
        coef, signs = self._coef, self._signs
        while len(active := signs.nonzero()[0]):
            target, now = self._on(active, lasso, ridge), coef[active]
            if not (wrong := target * signs[active] <= 0).any():
                coef[active] = target
                return
            reach = np.where(wrong, now / np.where(now == target, 1.0, now - target), np.inf)
            coef[active] = now + reach.min() * (target - now)
            leaving = active[reach <= reach.min()]
            coef[leaving] = signs[leaving] = 0.0

    def __call__(self, lasso: float, ridge: float) -> Array:
        self._settle(lasso, ridge)
        together = True
        for _ in range(100 + 20 * len(self._coef)):
            pull = self._right - self._gram @ self._coef
            excess = np.where(self._signs == 0, np.abs(pull) - lasso - self._slack, 0.0)
            if not excess.max() > 0:
                return self._coef.copy()
            entering, before = (excess > 0 if together else excess.argmax()), self._signs.copy()
            self._signs[entering] = np.sign(pull[entering])
            self._settle(lasso, ridge)
            # Terms that enter together can all be turned back. One alone cannot, but for rounding.
            if not (moved := (self._signs != before).any()) and not together:
                return self._coef.copy()
            together = bool(moved)
        raise LeastwiseError("The lasso did not settle on a set of terms. Give a larger penalty, or a mix below 1.")
