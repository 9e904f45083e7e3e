"""The test of functional form that `check` decides on: RESET, and a square and a bend in each regressor.

A score test takes its variance from residuals that still hold the curve. With a skewed regressor, a few rows then
make both the score and its variance, and even a gross curve can pass. So a curve large enough to matter is tested
again, on the residuals that remain once it is added.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.levels import GroupIndex
from leastwise.design.coding import CodedTerm
from leastwise.diagnostics.tests.analysis import Untestable
from leastwise.diagnostics.tests.reset import NULL, POWERS, CurveTests, curve_regression
from leastwise.diagnostics.tests.scores import Dependence, Sums, more_cautious, regression_sums, single_test
from leastwise.diagnostics.thresholds import ALPHA, MATERIAL_R2
from leastwise.estimators.row_view import RowView
from leastwise.vcov.leverage import FULL_LEVERAGE
from leastwise.vcov.records import BONFERRONI, Test, TestName

MOST_RETESTED, MOST_SHOWN = 8, 3


@dataclass(frozen=True, eq=False)
class _AddedAccumulator:
    """For each curve c on its own: the score s, c times the leave-one-out residual with c added; then c²; then s²."""

    directions: Array
    slopes: Array
    clusters: tuple[GroupIndex, ...]

    def regression(self, view: RowView) -> tuple[Array, Array]:
        columns, residual = curve_regression(view)
        curves = self.directions @ columns
        room = 1 - view.leverage - curves**2
        # A row that the curve fits exactly cannot vouch for it, so its whole residual counts as error.
        left = np.where(
            room > 1 - FULL_LEVERAGE, (residual - self.slopes[:, None] * curves) / room, residual / curves**2
        )
        scores = np.where(view.inflation > 0, curves * left, 0.0)
        return np.vstack([scores, curves**2, scores**2]), np.ones(len(residual))

    def __call__(self, view: RowView) -> Sums:
        return regression_sums(self.clusters, view, *self.regression(view))


def _retested(tests: CurveTests, curves: dict[str, Array]) -> dict[str, Test]:
    """HC3 Wald tests. The degrees of freedom count the rows or clusters that carry the curve, 1/Σc⁴,
    or the rows that carry its variance, 3(Σs²)²/Σs⁴, if those are fewer."""
    analysis, kind, directions = tests.analysis, tests.kind, np.array(list(curves.values()))
    accumulator = _AddedAccumulator(directions, directions @ tests.sums.totals, kind.clusters)
    sums = analysis.measure(accumulator, tests.scope)
    dependence, found = Dependence(analysis, tests.scope, kind, accumulator.regression, sums), {}
    for at, (name, slope) in enumerate(zip(curves, accumulator.slopes, strict=True)):
        squared = at + len(curves)
        observed = 3 * sums.gram[at, at] ** 2 / max(sums.gram[squared + len(curves), squared + len(curves)], 1e-300)
        df = min(1 / sums.gram[squared, squared], observed, analysis.estimate.df_resid - 1)
        found[name] = independent = single_test(TestName(name, "HC3 Wald form"), NULL, slope, sums.gram[at, at], df)
        if kind.clusters:
            parts = [(part[at], np.minimum(part[squared], FULL_LEVERAGE)) for part in dependence.by_cluster]
            variance = sum(np.square(scores / (1 - shares)).sum() for scores, shares in parts)
            df = min(1 / (shares @ shares) for _, shares in parts)
            found[name] = more_cautious(
                single_test(TestName(name, "clustered Wald form"), NULL, slope, variance, df), independent
            )
        elif dependence:
            vcov = dependence.long_run
            variance, df = vcov.meat[at, at] / vcov.fixed_b_scale**2, min(df, vcov.df)
            found[name] = more_cautious(
                single_test(TestName(name, f"{kind.name} Wald form"), NULL, slope, variance, df), independent
            )
    return found


def _strongest(families: list[list[tuple[Test, float]]]) -> tuple[Test, float]:
    """Of tests paired with their partial R²: the strongest, and the largest R² that is significant, if any is.

    Bonferroni's correction gives an equal share to each family, and to each test within one.
    """
    families = [family for family in families if family]
    adjusted = [(test.p * len(family) * len(families), test, share) for family in families for test, share in family]
    p, best, _ = min(adjusted, key=lambda entry: entry[0])
    note = f"The strongest of {len(adjusted)} curves is {best.name}, with p = {best.p:.3g} before the adjustment."
    size = max(share for own, _, share in adjusted if own < ALPHA or p >= ALPHA)
    return replace(best, name=TestName("RESET and curves", BONFERRONI), p=min(p, 1.0), note=note), size


@dataclass(frozen=True, eq=False)
class Curvature:
    """`tests` has the deciding one first. `curved` lists the terms that have a square, the most curved first.

    `partial_r2` is the share of the residual variation that the largest significant curve explains.
    """

    tests: tuple[Test, ...]
    curved: list[CodedTerm]
    partial_r2: float

    @classmethod
    def of(cls, tests: CurveTests, terms: list[CodedTerm]) -> "Curvature":
        """`terms` are those whose curves were added.

        Allowing for serial correlation takes a pass and only ever weakens the evidence, so it waits until there is any.
        """
        if tests.kind.serial and (first := cls._of(tests.as_independent(), terms)).tests[0].p >= ALPHA:
            return first
        return cls._of(tests, terms)

    @classmethod
    def _of(cls, tests: CurveTests, terms: list[CodedTerm]) -> "Curvature":
        reset, powers = tests.reset(cautious=True), tests.powers
        named = {f"{shape} {term.name}": term for shape, term in product(("Square of", "Bend in"), terms)}
        found = tests.singles(list(named))
        curves = {name: curve for name, (curve, _) in found.items()}
        singles = {name: test for name, (_, test) in found.items()}
        shares = {name: tests.explained(curve) for name, curve in curves.items()}
        ranked = sorted(shares, key=shares.__getitem__, reverse=True)
        large = {name: curves[name] for name in ranked[:MOST_RETESTED] if shares[name] >= MATERIAL_R2}
        large_powers = _single_powers(tests) if tests.explained(powers) >= MATERIAL_R2 else {}
        again = _retested(tests, large | large_powers) if large or large_powers else {}
        singles |= {name: again[name] for name in large}
        resets = [(again[name], tests.explained(power)) for name, power in large_powers.items()]
        resets = resets or ([(reset, tests.explained(powers))] if reset.p >= 0 else [])
        if not resets and not singles:
            raise Untestable(reset.note)
        deciding, size = _strongest([resets, [(test, shares[name]) for name, test in singles.items()]])
        curved = list(dict.fromkeys(named[name] for name in ranked))
        return cls((deciding, reset, *(singles[name] for name in ranked[:MOST_SHOWN])), curved, size)


def _single_powers(tests: CurveTests) -> dict[str, Array]:
    """The square of the fitted values, and what their cube adds to it."""
    square, both = tests.directions(POWERS[:1]), tests.powers
    if len(both) >= tests.analysis.estimate.df_resid:
        return {}
    if len(square) == 1 and len(both) == 2:
        along = both @ tests.sums.gram @ square[0]
        return {
            "Square of the fitted values": square[0],
            "Cube of the fitted values": np.array([-along[1], along[0]]) @ both,
        }
    return {"Power of the fitted values": both[0]}
