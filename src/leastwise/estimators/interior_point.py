"""Quantile regression of rows held in memory: the Frisch-Newton method, finished at a vertex."""

import numpy as np

from leastwise.data.arrays import Array
from leastwise.errors import LeastwiseError

MAX_ITERATIONS = 200


def check_loss(residuals: Array, quantile: float) -> float:
    return float(quantile * residuals.sum() - np.minimum(residuals, 0.0).sum())


def _step_length(*pairs: tuple[Array, Array]) -> float:
    """The longest step, up to 1, that keeps each of the values positive."""
    steepest = -min((change / values).min() for values, change in pairs)
    return 1.0 if steepest <= 0.99995 else float(0.99995 / steepest)


def _frisch_newton(columns: Array, outcome: Array, quantile: float, tolerance: float) -> Array:
    """Mehrotra's predictor-corrector on the dual: maximise y'a subject to X'a = (1 - τ)X'1 and 0 ≤ a ≤ 1."""
    width, count = columns.shape
    dual, slack = np.full(count, 1 - quantile), np.full(count, quantile)
    coef, typical = np.zeros(width), np.abs(outcome).mean()
    # The residual is above - below throughout.
    above, below = np.maximum(outcome, 0.0) + 0.1 * typical, np.maximum(-outcome, 0.0) + 0.1 * typical
    for _ in range(MAX_ITERATIONS):
        gap = dual @ below + slack @ above
        if gap <= tolerance * typical * count:
            return coef
        low_ratio, high_ratio = below / dual, above / slack
        weights = 1 / (low_ratio + high_ratio)
        weighted = columns * weights
        normal = weighted @ columns.T
        normal.flat[:: width + 1] *= 1 + 1e-13
        normal.flat[:: width + 1] += 1e-30 * normal.trace() + 1e-300
        low_target, high_target = -below, -above
        for corrector in (False, True):
            right = low_target - high_target
            step = np.linalg.solve(normal, weighted @ right)
            change = weights * (right - step @ columns)
            change_below, change_above = low_target - low_ratio * change, high_target + high_ratio * change
            primal_step = _step_length((dual, change), (slack, -change))
            dual_step = _step_length((below, change_below), (above, change_above))
            if not corrector:
                moved = primal_step * change
                reached = (dual + moved) @ (below + dual_step * change_below) + (slack - moved) @ (
                    above + dual_step * change_above
                )
                centre = (reached / gap) ** 3 * gap / (2 * count)
                low_target = (centre - change * change_below) / dual - below
                high_target = (centre + change * change_above) / slack - above
        change *= primal_step
        dual += change
        slack -= change
        coef += dual_step * step
        below += dual_step * change_below
        above += dual_step * change_above
    raise LeastwiseError(
        f"The quantile regression did not converge in {MAX_ITERATIONS} iterations. Remove collinear terms."
    )


def _vertex_step(columns: Array, residuals: Array, lengths: Array) -> Array:
    """The move that fits the nearest independent rows exactly."""
    order = np.argsort(np.abs(residuals) / lengths)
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
    off = np.abs(residuals) > 1e-14 * np.abs(outcome)
    return float(np.median(np.abs(residuals[off]) / lengths[off])) if off.any() else 0.0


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
