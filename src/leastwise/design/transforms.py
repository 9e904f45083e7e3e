"""Functions that learn from the data: center, scale, poly and bs, and their like. Each is frozen once learned."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from leastwise.blocks.accumulators import Range, RunningVariance
from leastwise.blocks.arrays import Array
from leastwise.errors import LeastwiseError
from leastwise.formula.expressions import Call, render

LEARNED_FUNCTIONS = frozenset({"center", "scale", "poly", "bs", "fourier"})
# Knots are exact quantiles up to this many rows, and come from evenly thinned order statistics beyond.
KNOT_ROWS = 4_000_000


class Transform(Protocol):
    """`derivative=1` gives the slope with respect to the argument. Results are rows, or columns × rows."""

    def __call__(self, values: Array, derivative: int = 0) -> Array: ...


@dataclass(frozen=True)
class Standardised:
    mean: float
    sd: float

    def __call__(self, values: Array, derivative: int = 0) -> Array:
        return np.full(len(values), 1 / self.sd) if derivative else (values - self.mean) / self.sd


@dataclass(frozen=True)
class Powers:
    degree: int

    def __call__(self, values: Array, derivative: int = 0) -> Array:
        powers = np.arange(1, self.degree + 1)[:, None]
        return np.asarray(powers * values ** (powers - 1) if derivative else values**powers)


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Combinations (`weights`: columns × degree + 1) of Chebyshev polynomials on the range of the data."""

    middle: float
    half_range: float
    weights: Array

    def __call__(self, values: Array, derivative: int = 0) -> Array:
        from numpy.polynomial import chebyshev

        weights = chebyshev.chebder(self.weights, derivative, 1 / self.half_range, axis=1)
        return np.asarray(
            weights @ chebyshev.chebvander((values - self.middle) / self.half_range, weights.shape[1] - 1).T
        )


@dataclass(frozen=True, eq=False)
class Spline:
    """B-splines without the first, as R's bs(). Beyond the data they continue as polynomials."""

    knots: Array
    degree: int

    def __call__(self, values: Array, derivative: int = 0) -> Array:
        from scipy.interpolate import BSpline

        basis = np.eye(len(self.knots) - self.degree - 1)[:, 1:]
        return np.asarray(BSpline(self.knots, basis, self.degree)(values, derivative).T)


@dataclass(frozen=True)
class Fourier:
    """A sine and a cosine for each of the first `terms` multiples of a cycle's frequency."""

    period: float
    terms: int

    def __call__(self, values: Array, derivative: int = 0) -> Array:
        multiples = np.arange(1, self.terms + 1).repeat(2)[:, None]
        turns = values % self.period / self.period * multiples + np.resize([0, 0.25], multiples.shape) + derivative / 4
        waves = np.sin(2 * np.pi * turns)
        # A wave that is zero at every time would otherwise be fitted to its rounding errors.
        return np.asarray(
            np.where(np.abs(waves) < 1e-9, 0.0, waves) * (2 * np.pi * multiples / self.period) ** derivative
        )


@dataclass(frozen=True)
class Filled:
    """A column with its `mean` in place of each missing value."""

    mean: float

    def __call__(self, values: Array, derivative: int = 0) -> Array:
        return np.ones(len(values)) if derivative else np.where(np.isfinite(values), values, self.mean)


def width(call: Call) -> int:
    """The number of columns of a call; 0 for one that gives a single, unnumbered column."""
    if call.function == "poly":
        return int(call.option("degree", 1))
    if call.function == "fourier":
        return 2 * int(call.option("terms", 1))
    if call.function != "bs":
        return 0
    degree, knots = call.option("degree", 3), call.option("knots")
    count: int = len(knots) + degree if knots else call.option("df", degree)
    if count < degree:
        raise LeastwiseError(f"In {render(call)}, df must be at least the degree, {degree}.")
    return count


class Quantiles:
    """All the values, thinned by half in sorted order whenever there are too many."""

    def __init__(self, values: Array) -> None:
        self._parts, self._thinning = [values], 1

    def _thinned(self, factor: int) -> Array:
        values, step = np.concatenate(self._parts), factor // self._thinning
        return values if step == 1 else np.sort(values)[step // 2 :: step]

    def merge(self, other: "Quantiles") -> "Quantiles":
        factor = max(self._thinning, other._thinning)
        own = self._parts if factor == self._thinning else [self._thinned(factor)]
        self._parts, self._thinning = [*own, other._thinned(factor)], factor
        if sum(map(len, self._parts)) > KNOT_ROWS:
            self._parts, self._thinning = [self._thinned(2 * factor)], 2 * factor
        return self

    def at(self, probabilities: Array) -> Array:
        return np.asarray(np.quantile(np.concatenate(self._parts), probabilities))


def summarise(call: Call, draft: Transform | None, values: Array, frequencies: Array | None) -> Any:
    """What one block tells about a transform. `draft` is the result of an earlier round."""
    if call.function in ("center", "scale"):
        return RunningVariance.of(values, frequencies)
    if draft is not None:
        basis = np.vstack([np.ones(len(values)), draft(values)]) * (1 if frequencies is None else np.sqrt(frequencies))
        return [np.linalg.qr(basis.T, mode="r")]
    if call.function in ("poly", "fourier") or call.option("knots"):
        return Range(values), None
    return Range(values), Quantiles(values if frequencies is None else np.repeat(values, frequencies.astype(np.intp)))


def conclude(call: Call, draft: Transform | None, summary: Any) -> tuple[Transform, bool]:
    """The transform that a merged summary implies, and whether it is final."""
    if call.function in ("center", "scale"):
        sd = np.sqrt(summary.squares / max(summary.count - 1, 1)) if call.function == "scale" else 1.0
        # A constant stays a constant, to be dropped as one, and is not blown up from its rounding errors.
        constant = np.sqrt(summary.squares / summary.count) <= 1e-14 * abs(summary.mean)
        return Standardised(summary.mean, np.inf if constant else sd), True
    if isinstance(draft, Polynomial):
        return _orthonormal(call, draft, np.asarray(np.linalg.qr(np.vstack(summary), mode="r"))), True
    extent, quantiles = summary
    low, high, count = float(extent.low), float(extent.high), width(call)
    if call.function == "fourier":
        return Fourier(call.option("period"), count // 2), True
    if call.option("raw"):
        return Powers(count), True
    if low == high:
        raise LeastwiseError(f"{render(call)} needs a variable that varies, but it is always {low:g}.")
    if call.function == "poly":
        return Polynomial((low + high) / 2, (high - low) / 2, np.eye(count + 1)[1:]), False
    degree = call.option("degree", 3)
    inner = np.sort(call.option("knots") or quantiles.at(np.linspace(0, 1, count - degree + 2)[1:-1]))
    if len(inner) and not (low < inner[0] and inner[-1] < high):
        raise LeastwiseError(
            f"The knots of {render(call)} must lie strictly between {low:g} and {high:g}, but run from "
            f"{inner[0]:g} to {inner[-1]:g}. Give knots=[...] inside that range, or a smaller df."
        )
    return Spline(np.concatenate([[low] * (degree + 1), inner, [high] * (degree + 1)]), degree), True


def _orthonormal(call: Call, draft: Polynomial, triangle: Array) -> Polynomial:
    """Columns of unit length, orthogonal to each other and to the constant, as R's poly()."""
    pivots = np.diag(triangle)
    if len(pivots) <= width(call) or np.abs(pivots).min() < 1e-12 * abs(pivots[0]):
        raise LeastwiseError(f"{render(call)} needs more distinct values than its degree. Lower the degree.")
    return Polynomial(draft.middle, draft.half_range, np.linalg.inv(triangle * np.sign(pivots)[:, None]).T[1:])
