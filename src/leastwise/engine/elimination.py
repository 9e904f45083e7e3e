"""Regress each column on those before it, from cross-products, to whatever precision the data needs.

The result is a unit upper-triangular `mix`: the columns times `mix` are orthogonal, with squared lengths `pivots`.
A column with nothing left but rounding error is not `kept`, and no later column uses it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.errors import LeastwiseError

MAX_ROUNDS = 12


class Elimination(NamedTuple):
    """`loss` is the factor by which plain cross-products magnify rounding errors."""

    mix: Array
    pivots: Array
    kept: Array
    loss: float


def eliminate_directly(gram: Array) -> Elimination | None:
    """By one Cholesky factorisation; None if the columns are singular to working precision."""
    lengths = np.sqrt(gram.diagonal())
    if not lengths.all():
        return None
    try:
        upper = np.linalg.cholesky(gram / lengths / lengths[:, None], upper=True)
    except np.linalg.LinAlgError:
        return None
    inverse, remaining = np.linalg.inv(upper), upper.diagonal() * lengths
    mix = inverse * remaining / lengths[:, None]
    mix.flat[:: len(mix) + 1] = 1.0
    return Elimination(mix, remaining * remaining, np.ones(len(mix), bool), max(np.vecdot(inverse, inverse).tolist()))


def _sweep(gram: Array, mix: Array, noise: Array, floors: Array, dropped: Array) -> tuple[Array, Array, float]:
    """Improve `mix` given the cross-products of the columns that it makes, marking columns in `dropped`.

    A column too close to call is set aside for the next round, and the loss is then infinite.
    """
    size, squares = len(gram), gram.diagonal()
    inverse, improved, pivots, loss = np.zeros((size, size)), mix.copy(), np.zeros(size), 1.0
    for j in range(size):
        known = inverse[:j, :j]
        coordinates = known @ gram[:j, j]
        step = -(coordinates @ known)
        improved[:j, j] += mix[:j, :j] @ step
        pivot, gross = max(squares[j] - coordinates @ coordinates, 0.0), squares[j] + step**2 @ squares[:j]
        rounding = max(np.abs(improved[: j + 1, j]) @ noise[: j + 1], floors[j])
        if dropped[j] or pivot + 1e-14 * gross <= rounding**2:
            dropped[j] = True
        elif pivot < 1e-12 * gross:
            loss = np.inf
        else:
            inverse[j, :j], inverse[j, j], pivots[j] = step / np.sqrt(pivot), 1 / np.sqrt(pivot), pivot
            loss = max(loss, gross / pivot)
    for j in np.flatnonzero(dropped).tolist():
        if improved[j, j + 1 :].any():
            improved[:, j + 1 :] -= np.outer(improved[:, j], improved[j, j + 1 :])
    return improved, pivots, loss


def eliminate_carefully(
    gram: Array, mixed_gram: Callable[[Array], Array], noise: Array, floors: Array, tolerated: float, polish: bool
) -> Elimination:
    """Precondition and start again until the columns are nearly orthogonal.

    `mixed_gram(mix)` gives the cross-products of the columns times `mix`. `noise` is the length of the
    rounding error in each column. A column is collinear if what is left of it is no longer than the noise
    of the combination that leaves it, or than its entry in `floors`. Neither depends on units.
    """
    mix, dropped, current = np.eye(len(gram)), np.zeros(len(gram), bool), gram
    for _ in range(MAX_ROUNDS):
        mix, pivots, loss = _sweep(current, mix, noise, floors, dropped)
        if loss <= tolerated:
            if not polish:
                break
            polish = False
        current = mixed_gram(mix)
    else:
        raise LeastwiseError("The regressors are too nearly collinear to be told apart. Centre them, or remove one.")
    # In an exact relation, a weight below the noise is a zero.
    for j in np.flatnonzero(dropped):
        mix[:j, j][np.abs(mix[:j, j]) * np.sqrt(gram.diagonal()[:j]) <= 1e-4 * noise[j]] = 0.0
    kept = ~dropped
    return Elimination(mix, pivots, kept, float(((gram.diagonal() @ mix**2)[kept] / pivots[kept]).max(initial=1.0)))
