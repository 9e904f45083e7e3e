"""Matrix products to about 30 digits from float64 BLAS, by error-free splitting (Ozaki, Ogita, Oishi and Rump)."""

import numpy as np

from leastwise.blocks.arrays import Array

SLICES = 4


class Extended:
    """An array held as the unevaluated sum `high + low`."""

    def __init__(self, high: Array, low: Array) -> None:
        self.high, self.low = high, low

    def plus(self, values: Array) -> "Extended":
        total = self.high + values
        part = total - self.high
        return Extended(total, self.low + ((self.high - (total - part)) + (values - part)))

    def merge(self, other: "Extended") -> "Extended":
        return Extended(self.high, self.low + other.low).plus(other.high)

    @property
    def rounded(self) -> Array:
        return np.asarray(self.high + self.low)


def _split(rows: Array) -> Array:
    """Slices that add up to `rows`. All but the last have so few bits that their inner products are exact."""
    bits = (53 - rows.shape[1].bit_length()) // 2
    exponents = np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1]
    slices = np.empty((SLICES, *rows.shape))
    rest = slices[-1]
    rest[:] = rows
    for number, part in enumerate(slices[:-1], 1):
        rounder = np.ldexp(1.5, exponents + 52 - number * bits)
        np.add(rest, rounder, out=part)
        part -= rounder
        rest -= part
    return slices.reshape(-1, rows.shape[1])


def inner_products(left: Array, right: Array) -> Extended:
    """`left @ right.T`, accurate relative to the largest entries of each pair of rows."""
    sliced = _split(left)
    products = (sliced @ (sliced if right is left else _split(right)).T).reshape(SLICES, len(left), SLICES, len(right))
    total = Extended(products[-1, :, -1], np.zeros((len(left), len(right))))
    for a, b in sorted(np.ndindex(SLICES, SLICES), key=sum, reverse=True)[1:]:
        total = total.plus(products[a, :, b])
    return total


def congruence(gram: Extended, mix: Array) -> Array:
    """`mix.T @ gram @ mix`, rounded only at the end."""
    # Powers of two bring the entries to like sizes without rounding.
    scale = np.ldexp(1.0, np.frexp(np.sqrt(np.abs(np.diag(gram.high))))[1])
    outer, rows = np.outer(scale, scale), (mix * scale[:, None]).T
    half = inner_products(rows, gram.high / outer)
    whole = inner_products(half.high, rows)
    return np.asarray(whole.high + (whole.low + (half.low + rows @ (gram.low / outer)) @ rows.T))
