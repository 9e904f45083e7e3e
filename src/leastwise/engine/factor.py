"""The triangular factor of a sample's columns, which stands in for the data in all the estimators' algebra."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.products import cross
from leastwise.engine.demeaning import remove_effects
from leastwise.engine.elimination import Elimination, eliminate_carefully, eliminate_directly
from leastwise.engine.exact import Extended, congruence, inner_products
from leastwise.engine.first_pass import take_moments
from leastwise.engine.moments import Moments
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample
from leastwise.formula.expressions import Name

# Relative size of what counts as rounding: a file with 15 digits, and a float32 column.
NOISE, SINGLE_NOISE = 1e-13, 2e-7
# Extended precision is free for a small fit, and worth its cost for a large one beyond this loss.
CHEAP_WORK, EXTREME_LOSS, MAX_EXACT_WIDTH = 2e7, 1e10, 500


@dataclass(frozen=True, eq=False)
class Factor:
    """An orthonormal basis q of the weighted columns, built in order: q[i] is what is new in column `kept[i]`.

    Column j of `mix` (for the design's columns) or `working_mix` (for a block's working columns) is the
    combination that leaves the residual of column j on the kept columns before it.
    """

    moments: Moments
    mix: Array
    working_mix: Array
    kept: Array
    lengths: Array

    @cached_property
    def coordinates(self) -> Array:
        """Rank × columns: every design column in the basis, so `coordinates.T @ coordinates` is X'WX."""
        return np.asarray(np.linalg.inv(self.mix)[self.kept] * self.lengths[:, None])

    @cached_property
    def to_basis(self) -> Array:
        """Rank × columns: `rows.matrix.combine(to_basis)` is the basis on a block."""
        return np.asarray((self.working_mix[:, self.kept] / self.lengths).T)

    def rank_before(self, column: int) -> int:
        return int(np.searchsorted(self.kept, column))


def _mixed_gram(mix: Array, rows: Rows) -> Array:
    return cross(rows.matrix.combine(mix))


def _exact_gram(first: int, rows: Rows) -> Extended:
    columns = rows.matrix.toarray()[first:]
    return inner_products(columns, columns)


def _embedded(mix: Array, first: int) -> Array:
    """With the constant put back, as a column that nothing uses."""
    if not first:
        return mix
    whole = np.eye(len(mix) + 1)
    whole[1:, 1:] = mix
    return whole


def _moved(mix: Array, shift: Array, exactly: bool = False) -> Array:
    """The same combinations, of columns that have had `shift` taken off."""
    moved, shift = mix.copy(), shift.copy()
    shift[0] = 1.0
    if exactly:
        scale = np.ldexp(1.0, np.frexp(shift)[1]) * (shift != 0)
        moved[0] = inner_products(np.frexp(shift)[0][None], (mix * scale[:, None]).T).rounded[0]
    else:
        moved[0] = shift @ mix
    return moved


def _single_precision(sample: Sample, width: int) -> Array:
    """Marks the terms that are float32 columns, where a total of other columns carries their coarser rounding."""
    marks, singles = np.zeros(width, bool), {Name(name) for name in sample.source.single_precision_columns}
    for term in sample.design.terms:
        marks[term.span] = (
            len(term.term) == 1 and term.term[0].expression in singles and term.term[0] not in sample.design.levels
        )
    return marks


def factorise(sample: Sample) -> tuple[Sample, Factor]:
    """The factor, and the sample with its shift and absorbed effects fixed. Later passes must use that sample."""
    design, raw_lengths = sample.design, None
    if sample.fixed_effects is None:
        moments = take_moments(sample)
    else:
        sample, moments, raw_lengths = remove_effects(sample)
    first, gram = int(not design.formula.intercept), moments.gram
    shift = np.zeros(len(gram))
    if moments.shift is not None:
        shift[: len(moments.shift)] = moments.shift
        sample = sample.changed(shift=moments.shift)
    if raw_lengths is None:
        raw_lengths = np.sqrt(gram.diagonal()) + np.abs(shift) * np.sqrt(gram[0, 0])
    # A larger sample may lose more digits before a second pass pays; exact counts of indicators lose none.
    tolerated = min(max(moments.count, 100), 1e4) * (1 if design.dense_width == design.width else 100)
    result = eliminate_directly(gram[first:, first:])
    if result and result.loss <= tolerated and (result.pivots > (1e-10 * raw_lengths[first:]) ** 2).all():
        mix = _embedded(result.mix, first)
        return sample, Factor(moments, _moved(mix, -shift), mix, np.arange(first, len(gram)), np.sqrt(result.pivots))
    floors = SINGLE_NOISE * raw_lengths * _single_precision(sample, len(gram))
    return _factorise_carefully(sample, moments, shift, NOISE * raw_lengths[first:], floors[first:], tolerated)


def _factorise_carefully(
    sample: Sample, moments: Moments, shift: Array, noise: Array, floors: Array, tolerated: float
) -> tuple[Sample, Factor]:
    width = len(moments.gram)
    first = width - len(noise)
    result: Elimination | None = None
    if moments.count * width**2 > CHEAP_WORK or width > MAX_EXACT_WIDTH:

        def mixed_gram(mix: Array) -> Array:
            return np.asarray(sample.fold(partial(_mixed_gram, _embedded(mix, first).T[first:])))

        result = eliminate_carefully(moments.gram[first:, first:], mixed_gram, noise, floors, tolerated, polish=False)
        working_mix = _embedded(result.mix, first)
        mix = _moved(working_mix, -shift)
    if result is None or (result.loss > EXTREME_LOSS and width <= MAX_EXACT_WIDTH):
        # A shift rounds the data, unless it is so close to every value that the difference is exact.
        far = shift**2 * moments.gram[0, 0] > 1e6 * moments.gram.diagonal()
        exact_shift = shift * (far | (moments.log_weights != 0))
        unshifted = sample if first else sample.changed(shift=exact_shift[: sample.design.width])
        exact = unshifted.fold(partial(_exact_gram, first), sample.fixed_block_rows or min(sample.block_rows(), 4095))
        result = eliminate_carefully(exact.rounded, partial(congruence, exact), noise, floors, 10.0, polish=True)
        mix = _embedded(result.mix, first)
        mix, working_mix = _moved(mix, -exact_shift, exactly=True), _moved(mix, shift - exact_shift, exactly=True)
    kept = np.flatnonzero(result.kept) + first
    lengths = np.sqrt(result.pivots[result.kept])
    regressors = kept != sample.design.width - 1
    if ((moments.gram.diagonal() @ working_mix[:, kept] ** 2) > 1e6 * lengths**2)[regressors].any():
        # Grouped sums square before they orthogonalise, which such columns cannot afford.
        sample = sample.changed(dense=True)
    return sample, Factor(moments, mix, working_mix, kept, lengths)
