"""Matrix products of a few long rows, arranged for speed.

NumPy's `@` keeps the interpreter lock when its result is small, so threads would take turns; `dot` and batched
products release it. BLAS also has much faster kernels for small operands, which tiles of the rows can use.
"""

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.threads import has_small_kernels

TILE = 1024
_SMALL_KERNEL = 1_000_000
_RUN = 16
_TRIANGLE = np.triu(np.ones((_RUN, _RUN)))


def _tiles(rows: Array) -> Array:
    """Tiles × variables × TILE, as a view that leaves out the last, partial tile."""
    count = rows.shape[1] // TILE
    return rows[:, : count * TILE].reshape(len(rows), count, TILE).transpose(1, 0, 2)


def _tiling_pays(left: int, right: int, length: int) -> bool:
    return length >= 4 * TILE and 4 <= left * right <= _SMALL_KERNEL // TILE


def cross(left: Array, right: Array | None = None) -> Array:
    """`left @ right.T`, for variables × rows; with `left` itself if there is no `right`."""
    if right is not None and right is not left:
        return _tiled_cross(left, right)
    if not 3 <= len(left) <= 31 or left.shape[1] < 256 or (left.shape[1] >= 4 * TILE and not has_small_kernels()):
        return np.asarray(np.dot(left, left.T))
    # Leaving out a row keeps NumPy from the symmetric routine, which has no small kernel.
    result = np.empty((len(left), len(left)))
    result[1:] = _tiled_cross(left[1:], left)
    result[0, 1:] = result[1:, 0]
    result[0, 0] = left[0].dot(left[0])
    return result


def cross_each(batch: Array) -> Array:
    """`cross` of each matrix in a batch × variables × rows."""
    if not 3 <= batch.shape[1] <= 31 or batch.shape[2] < 64:
        return np.asarray(batch @ batch.swapaxes(1, 2))
    result = np.empty((len(batch), batch.shape[1], batch.shape[1]))
    np.matmul(batch[:, 1:], batch.swapaxes(1, 2), out=result[:, 1:])
    result[:, 0, 1:] = result[:, 1:, 0]
    result[:, 0, 0] = np.vecdot(batch[:, 0], batch[:, 0])
    return result


def _tiled_cross(left: Array, right: Array) -> Array:
    if not _tiling_pays(len(left), len(right), left.shape[1]):
        return np.asarray(np.dot(left, right.T))
    rest = left.shape[1] // TILE * TILE
    whole = (_tiles(left) @ _tiles(right).transpose(0, 2, 1)).sum(axis=0)
    return np.asarray(whole + np.dot(left[:, rest:], right[:, rest:].T))


def mixed(weights: Array, rows: Array) -> Array:
    """`weights @ rows`, for one combination or several."""
    if weights.ndim != 2 or not _tiling_pays(len(weights), len(rows), rows.shape[1]):
        return np.asarray(weights @ rows)
    result, rest = np.empty((len(weights), rows.shape[1])), rows.shape[1] // TILE * TILE
    np.matmul(np.ascontiguousarray(weights), _tiles(rows), out=_tiles(result))
    result[:, rest:] = weights @ rows[:, rest:]
    return result


def running_sums(rows: Array) -> Array:
    """Cumulative sums along each row, after a leading zero.

    `cumsum` must wait for each addition in turn. A product with a triangle of ones does short runs all at once.
    """
    count, length = rows.shape
    runs = length // _RUN + 1
    padded = np.zeros((count, runs * _RUN))
    padded[:, 1 : length + 1] = rows
    padded = padded.reshape(count, runs, _RUN)
    padded[:, 1:, 0] += np.cumsum(padded[:, :-1] @ _TRIANGLE[:, -1], axis=1)
    return np.asarray(padded @ _TRIANGLE).reshape(count, runs * _RUN)[:, : length + 1]
