"""The distribution that a joint Wald statistic is referred to."""

from dataclasses import dataclass

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.vcov.covariance import CovarianceEstimate
from leastwise.vcov.distributions import f_critical, f_p_value, t_p_value

# An F distribution is kept if it makes a 5% test reject no more than this much too often.
TOLERATED_EXCESS = 0.005
# A direction with more degrees of freedom than this has no tail that matters.
_AMPLE = 12
# An F distribution with no more degrees of freedom than this has tail enough for any direction, as has that of a pair.
_HEAVY_TAILED = 4.5


def squared_t_tail(total: float, degrees: Array) -> float:
    """P(Σ tⱼ² > total) for independent t variables, by convolution on a grid."""
    steps = 256 + 8 * len(degrees)
    edges = np.sqrt((np.arange(steps) + 0.5) * total / (steps - 0.5))
    # Damping the masses keeps the far tail from wrapping round.
    damping, spectrum = 1e-4 ** (np.arange(steps) / steps), np.ones(steps + 1, complex)
    # Each variable is shared between the two nearest of a few degrees of freedom.
    places = 2 * np.log2(np.clip(degrees, 1, 512))
    for place in np.unique([np.floor(places), np.ceil(places)]):
        masses = np.diff(1 - t_p_value(edges, 2 ** (place / 2)), prepend=0.0)
        transform = np.fft.rfft(masses * damping, 2 * steps)
        count = np.maximum(1 - np.abs(places - place), 0).sum()
        spectrum *= np.abs(transform) ** count * np.exp(1j * count * np.unwrap(np.angle(transform)))
    return float(np.clip(1 - (np.fft.irfft(spectrum)[:steps] / damping).sum(), 0.0, 1.0))


@dataclass(frozen=True, eq=False)
class Reference:
    """The Wald statistic over its `count` of restrictions, times `scale`, is F(`count`, `df`).

    Hotelling's approximation takes all directions to be equally noisy, and so misses the tail of one that rests on two
    or three rows. With each direction's own `degrees`, the p-value gains what their unevenness adds to a sum of t².
    """

    count: int
    df: float
    scale: float = 1.0
    degrees: Array | None = None

    def p_value(self, statistic: float) -> float:
        p = f_p_value(statistic * self.scale, self.count, self.df)
        if self.degrees is None or not 0 < statistic < np.inf:
            return p
        total = statistic * self.count
        even = np.full(self.count, self.count / np.sum(1 / self.degrees))
        # The grid does not resolve the far tail, which is at least that of the noisiest direction.
        tail = max(squared_t_tail(total, self.degrees), float(t_p_value(np.sqrt(total), self.degrees.min())))
        return max(p, min(tail, p + tail - squared_t_tail(total, even)))

    def critical(self, level: float) -> float:
        """The statistic whose p-value is 1 - level."""
        plain = f_critical(level, self.count, self.df) / self.scale
        if self.degrees is None or self.p_value(plain) <= 1 - level:
            return plain
        from scipy.optimize import brentq

        return float(np.exp(brentq(lambda at: self.p_value(np.exp(at)) - (1 - level), np.log(plain), 100)))


def reference(vcov: CovarianceEstimate, contrasts: Array) -> Reference:
    """For orthonormal contrasts of θ. Its `df` is not positive if they are too many."""
    count = len(contrasts)
    if vcov.fixed_b_scale != 1:
        # Sun (2014): the noise in a kernel estimate inflates the statistic more with each restriction.
        growth = min((count - 1) / vcov.df, 50)
        return Reference(count, vcov.df, vcov.fixed_b_scale**2 * 2 / (np.exp(growth) + 1 + growth))
    if vcov.degrees is None:
        return Reference(count, vcov.df)
    if count == 1:
        return Reference(1, float(vcov.degrees.single(contrasts)[0]))
    hotelling = vcov.degrees.joint(contrasts)
    even = Reference(count, hotelling - count + 1, (hotelling - count + 1) / hotelling)
    # The directions' reciprocal degrees of freedom add up to this.
    total = count * (count + 1) / 2 / hotelling
    if count == 2 or even.df <= _HEAVY_TAILED or total < 1 / _AMPLE:
        return even
    noise = np.maximum(np.linalg.eigvalsh(vcov.degrees.noise(contrasts)), 1e-12)
    degrees = np.maximum(max(noise.sum() / total, 1.0) / noise, 1.0)
    uneven = Reference(count, even.df, even.scale, degrees)
    return uneven if degrees.min() < _AMPLE and uneven.p_value(even.critical(0.95)) > 0.05 + TOLERATED_EXCESS else even
