"""Quantile regression of rows held in memory: the Frisch-Newton method, finished at a vertex."""

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.products import cross
from leastwise.errors import LeastwiseError

MAX_ITERATIONS = 200


def check_loss(residuals: Array, quantile: float) -> float:
    return float(quantile * residuals.sum() - np.minimum(residuals, 0.0).sum())


def _step_length(values: Array, changes: Array) -> float:
    """The longest step, up to 1, that keeps each of the values positive."""
    steepest = -(changes / values).min()
    return 1.0 if steepest <= 0.99995 else float(0.99995 / steepest)


def _frisch_newton(columns: Array, outcome: Array, quantile: float, tolerance: float) -> Array:
    """Mehrotra's predictor-corrector on the dual: maximise y'a subject to X'a = (1 - τ)X'1 and 0 ≤ a ≤ 1.

    `room` holds a and 1 - a. `parts` holds their multipliers: the residual's negative part, and its positive part.
    """
    width, count = columns.shape
    coef, typical, signs = np.zeros(width), np.abs(outcome).mean(), np.array([[1.0], [-1.0]])
    room = np.repeat([[1 - quantile], [quantile]], count, axis=1)
    parts = np.maximum(-signs * outcome, 0.0) + 0.1 * typical
    for _ in range(MAX_ITERATIONS):
        gap = np.vdot(room, parts)
        if gap <= tolerance * typical * count:
            return coef
        ratios = parts / room
        weights = 1 / (ratios[0] + ratios[1])
        weighted = columns * weights
        normal = cross(weighted, columns)
        diagonal = normal.reshape(-1)[:: width + 1]
        diagonal += 1e-13 * diagonal + (1e-30 * diagonal.sum() + 1e-300)
        targets = -parts
        for corrector in (False, True):
            right = targets[0] - targets[1]
            step = np.linalg.solve(normal, weighted.dot(right))
            room_change = signs * (weights * (right - step.dot(columns)))
            parts_change = targets - ratios * room_change
            primal_step, dual_step = _step_length(room, room_change), _step_length(parts, parts_change)
            if not corrector:
                reached = np.vdot(room + primal_step * room_change, parts + dual_step * parts_change)
                targets = ((reached / gap) ** 3 * gap / (2 * count) - room_change * parts_change) / room - parts
        room += primal_step * room_change
        parts += dual_step * parts_change
        coef += dual_step * step
    raise LeastwiseError(
        f"The quantile regression did not converge in {MAX_ITERATIONS} iterations. Remove collinear terms."
    )


def _vertex_step(columns: Array, residuals: Array, lengths: Array) -> Array:
    """The move that fits the nearest independent rows exactly."""
    order = np.argsort(np.abs(residuals) / lengths)
    nearest = order[: len(columns)]
    rows = columns.take(nearest, axis=1) / lengths[nearest]
    if len(nearest) == len(columns) and np.abs(np.diag(np.linalg.qr(rows, mode="r"))).min() > 1e-7:
        return np.asarray(np.linalg.solve(rows.T, residuals[nearest] / lengths[nearest]))
    chosen: list[int] = []
    axes = np.empty((0, len(columns)))
    for start in range(0, len(order), 256):
        candidates = order[start : start + 256]
        rest = columns[:, candidates] / lengths[candidates]
        rest -= axes.T @ (axes @ rest)
        while len(chosen) < len(columns) and (fresh := np.square(rest).sum(axis=0) > 1e-14).any():
            first = int(np.argmax(fresh))
            axis = rest[:, first] / np.linalg.norm(rest[:, first])
            chosen.append(candidates[first])
            axes, rest = np.vstack([axes, axis]), rest - np.outer(axis, axis @ rest)
        if len(chosen) == len(columns):
            break
    return np.asarray(
        np.linalg.lstsq(columns[:, chosen].T / lengths[chosen, None], residuals[chosen] / lengths[chosen])[0]
    )


def _typical(residuals: Array, outcome: Array, lengths: Array) -> float:
    """The median distance from the line, among rows that are not on it."""
    distances = (np.abs(residuals) / lengths)[np.abs(residuals) > 1e-14 * np.abs(outcome)]
    middle = len(distances) // 2
    return float(np.partition(distances, middle)[middle]) if len(distances) else 0.0


def solve_quantile(columns: Array, outcome: Array, quantile: float, start: Array, *, rough: bool = False) -> Array:
    """Coefficients that minimise the check loss, for `columns` of shape terms × rows."""
    lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns)) + 1e-150
    coef, residuals = start, outcome - start @ columns
    typical = _typical(residuals, outcome, lengths)
    for _ in range(8):
        if not typical:
            return coef
        # Only the signs of far residuals matter, so capping them makes the accuracy independent of outliers.
        capped = np.clip(residuals, -1e3 * typical * lengths, 1e3 * typical * lengths)
        step = _frisch_newton(columns, capped, quantile, 1e-4 if rough else 1e-10)
        crossed = ((capped != residuals) & (np.abs(step @ columns) > 0.5 * np.abs(capped))).any()
        coef = coef + step
        residuals = outcome - coef @ columns
        # Once most of the distance is gone, the tolerance must be applied to what is left.
        before, typical = typical, _typical(residuals, outcome, lengths)
        if not crossed and typical > 1e-2 * before:
            break
    if rough:
        return coef
    step = _vertex_step(columns, residuals, lengths)
    moved = step @ columns
    loss = check_loss(np.clip(residuals, -np.abs(moved), np.abs(moved)) - moved, quantile)
    worse = loss - check_loss(np.clip(residuals, -np.abs(moved), np.abs(moved)), quantile)
    return coef + step if worse <= 1e-13 * np.abs(residuals).clip(max=1e3 * typical * lengths).sum() else coef
