"""Ways to hold each cluster's A = Q'Q, where Q is the orthonormal basis on the cluster's rows.

Vectors are clusters × directions × count. Each form multiplies them by A with `@`, and by (I - A)^(-power) with
`adjusted`. `singular` lists the directions in which I - A has no inverse; they get zero.
`parts` describe A to the bounds on degrees of freedom.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from leastwise.blocks.arrays import Array, RowIndex

# An eigenvalue this near 1 is 1, to within the accuracy to which effects are absorbed.
_FULL = 1 - 1e-7
# The same, where the leverage of absorbed effects is approximate.
_NEARLY_FULL = 0.98
# Up to this norm of A, the binomial series is far cheaper than an eigendecomposition.
SMALL = 0.1


def _gains(values: Array, power: float, full: float = _FULL) -> Array:
    return np.asarray(np.where(values < full, 1 - values, np.inf) ** -power)


class Spectral(NamedTuple):
    """A as `axes`'`axes` (clusters × count × directions), where each axis has the gain 1/(1 - its leverage)."""

    axes: Array
    gains: Array


class Slight(NamedTuple):
    """Matrices of small norm, and for each a bound on its gains."""

    matrices: "Array | Cellwise"
    gains: Array


@dataclass(frozen=True, eq=False)
class Cellwise:
    """A for a long panel, where all directions but the terms' come from one crossing effect, such as the month.

    It needs only sums over the cells of cluster × effect: their `weights`, and the terms' basis times √weight as
    `sums` (clusters × groups × terms). `products` are the terms' own. A row's other directions are √weight times
    its group's row of `table` plus its cluster's row of `offsets`.
    """

    products: Array
    sums: Array
    weights: Array
    table: Array
    offsets: Array

    def __getitem__(self, clusters: RowIndex) -> "Cellwise":
        parts = {name: getattr(self, name)[clusters] for name in ("products", "sums", "weights", "offsets")}
        return replace(self, **parts)

    def __matmul__(self, vectors: Array) -> Array:
        terms = self.products.shape[1]
        own, others = vectors[:, :terms], vectors[:, terms:].swapaxes(1, 2)
        values = np.tensordot(others, self.table, (2, 1)) + others @ self.offsets[:, :, None]
        cells = (self.sums @ own).swapaxes(1, 2) + self.weights[:, None] * values
        return np.concatenate(
            [self.products @ own + (values @ self.sums).swapaxes(1, 2), self.along_effect(cells)], axis=1
        )

    def along_effect(self, cells: Array) -> Array:
        """The effect's directions times values that were summed by cell (clusters × count × groups)."""
        along = np.tensordot(cells, self.table, 1) + cells.sum(axis=2, keepdims=True) * self.offsets[:, None]
        return np.asarray(along.swapaxes(1, 2))

    def norms(self) -> Array:
        """Upper bounds: a cluster holds no more of the effect's directions than its largest share of a group."""
        totals = self.weights.sum(axis=0)
        stretch = np.linalg.eigvalsh(self.table.T @ (self.table * totals[:, None]))[-1]
        shares = (self.weights / np.where(totals > 0, totals, 1.0)).max(axis=1)
        return np.asarray(np.sqrt(np.square(self.products).sum(axis=(1, 2))) + stretch * shares)

    def toarray(self) -> Array:
        width = self.products.shape[1] + self.table.shape[1]
        return self @ np.broadcast_to(np.eye(width), (len(self.products), width, width))


class Whole:
    """From clusters × directions × directions, or from a `Cellwise` stand-in for that."""

    def __init__(self, matrices: Array | Cellwise, norms: Array) -> None:
        self._matrices, self._norms, self._large = matrices, norms, norms > SMALL
        self._terms = int(np.ceil(-15 / np.log10(norms[~self._large].max(initial=1e-15))))
        large = matrices[self._large]
        self._values, self._axes = np.linalg.eigh(large.toarray() if isinstance(large, Cellwise) else large)
        self.singular: Array = self._axes.swapaxes(1, 2)[self._values >= _FULL]

    @classmethod
    def of(cls, matrices: Array) -> "Whole":
        few = matrices.size <= 2000
        return cls(matrices, np.ones(len(matrices)) if few else np.sqrt(np.einsum("gij,gij->g", matrices, matrices)))

    def __len__(self) -> int:
        return len(self._large)

    def __matmul__(self, vectors: Array) -> Array:
        return np.asarray(self._matrices @ vectors)

    def parts(self) -> list[Spectral | Slight]:
        axes = self._axes.swapaxes(1, 2) * np.sqrt(np.maximum(self._values, 0.0))[:, :, None]
        small = self._matrices[~self._large] if self._large.any() else self._matrices
        return [Spectral(axes, _gains(self._values, 1)), Slight(small, 1 / (1 - self._norms[~self._large]))]

    def adjusted(self, vectors: Array, power: float) -> Array:
        large, axes = self._large, self._axes
        result = np.empty((len(self), *vectors.shape[1:]))
        result[large] = axes @ (_gains(self._values, power)[:, :, None] * (axes.swapaxes(1, 2) @ vectors[large]))
        if not large.all():
            small, term = self._matrices[~large] if large.any() else self._matrices, vectors[~large]
            total = term.copy()
            for order in range(1, 1 + self._terms):
                term = small @ term
                term *= (order - 1 + power) / order
                total += term
            result[~large] = total
        return result


class Factored:
    """Each A as F'F for F its own rows (clusters × rows × directions): smaller, if they are few."""

    def __init__(self, rows: Array) -> None:
        # FF' has the eigenvalues of A.
        self._values, mix = np.linalg.eigh(rows @ rows.swapaxes(1, 2))
        self._axes = mix.swapaxes(1, 2) @ rows
        self.singular: Array = self._axes[self._values >= _FULL]

    def __len__(self) -> int:
        return len(self._axes)

    def __matmul__(self, vectors: Array) -> Array:
        return np.asarray(self._axes.swapaxes(1, 2) @ (self._axes @ vectors))

    def parts(self) -> list[Spectral | Slight]:
        return [Spectral(self._axes, _gains(self._values, 1))]

    def adjusted(self, vectors: Array, power: float) -> Array:
        gains = (_gains(self._values, power) - 1) / np.maximum(self._values, 1e-14)
        return np.asarray(vectors + self._axes.swapaxes(1, 2) @ (gains[:, :, None] * (self._axes @ vectors)))


class Projected:
    """A, with the part B of the cluster's basis that crossing effects fit.

    It adjusts by the hat matrix projected on that basis, A + A^(-1/2) B A^(-1/2), in place of A.
    """

    def __init__(self, matrices: Array, crossing: Array, *, pooled: bool = False) -> None:
        """A `pooled` matrix is the sum of many slight ones, whose own leverage is dealt with elsewhere."""
        self._matrices = matrices
        values, axes = np.linalg.eigh(matrices)
        present = values > 1e-10 * values[:, -1:]
        roots = np.sqrt(np.where(present, values, 0.0))
        inverse = axes * (present / np.where(present, roots, 1.0))[:, None]
        hat = inverse.swapaxes(1, 2) @ crossing @ inverse
        if not pooled:
            hat += np.square(roots)[:, :, None] * np.eye(hat.shape[1])
        self._values, mix = np.linalg.eigh(hat)
        self._axes, self._duals = ((side @ mix).swapaxes(1, 2) for side in (axes * roots[:, None], inverse))
        # A direction of which the cluster holds little is fitted by the effects, and not by a term of its own.
        held = np.square(self._axes).sum(axis=2) > 0.2
        self._values = np.where(held & (not pooled), self._values, np.minimum(self._values, 0.9))
        self.singular: Array = self._axes[self._values >= _NEARLY_FULL]

    def __len__(self) -> int:
        return len(self._axes)

    def __matmul__(self, vectors: Array) -> Array:
        return np.asarray(self._matrices @ vectors)

    def parts(self) -> list[Spectral | Slight]:
        return [Spectral(self._axes, _gains(self._values, 1, _NEARLY_FULL))]

    def adjusted(self, vectors: Array, power: float) -> Array:
        gains = _gains(self._values, power, _NEARLY_FULL)
        return np.asarray(self._axes.swapaxes(1, 2) @ (gains[:, :, None] * (self._duals @ vectors)))


Form: TypeAlias = Whole | Factored | Projected
