"""The test of functional form that `check` decides on: RESET, and a square and a bend in each regressor.

A score test takes its variance from residuals that still hold the curve. With a skewed regressor, a few rows then
make both the score and its variance, and even a gross curve can pass. So a curve large enough to matter is tested
again, on the residuals that remain once it is added.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from leastwise.data.arrays import Array
from leastwise.data.levels import Key
from leastwise.design.coding import CodedTerm
from leastwise.diagnostics.form import NULL, POWERS, FormTests, curve_regression
from leastwise.diagnostics.scores import Dependence, Sums, more_cautious, regression_sums
from leastwise.diagnostics.subject import Untestable, View
from leastwise.diagnostics.thresholds import ALPHA, MATERIAL_R2
from leastwise.inference.distributions import f_p_value
from leastwise.inference.heteroskedastic import FULL_LEVERAGE
from leastwise.inference.records import Test

MOST_RETESTED, MOST_SHOWN = 8, 3


@dataclass(frozen=True, eq=False)
class _AddedProbe:
    """For each curve c on its own: the score s, c times the leave-one-out residual with c added; then c²; then s²."""

    directions: Array
    slopes: Array
    clusters: tuple[Key, ...]

    def regression(self, view: View) -> tuple[Array, Array]:
        columns, residual = curve_regression(view)
        curves = self.directions @ columns
        room = 1 - view.leverage - curves**2
        # A row that the curve fits exactly cannot vouch for it, so its whole residual counts as error.
        left = np.where(
            room > 1 - FULL_LEVERAGE, (residual - self.slopes[:, None] * curves) / room, residual / curves**2
        )
        scores = np.where(view.inflation > 0, curves * left, 0.0)
        return np.vstack([scores, curves**2, scores**2]), np.ones(len(residual))

    def __call__(self, view: View) -> Sums:
        return regression_sums(self.clusters, view, *self.regression(view))


def _wald(name: str, slope: float, variance: float, df: float) -> Test:
    statistic, df = float(slope**2 / max(variance, 1e-300)), float(max(df, 1.0))
    return Test(name, NULL, statistic, (1, df), f_p_value(statistic, 1, df))


def _retested(tests: FormTests, curves: dict[str, Array]) -> dict[str, Test]:
    """HC3 Wald tests. The degrees of freedom count the rows or clusters that carry the curve, 1/Σc⁴,
    or the rows that carry its variance, 3(Σs²)²/Σs⁴, if those are fewer."""
    subject, plan, directions = tests.subject, tests.plan, np.array(list(curves.values()))
    probe = _AddedProbe(directions, directions @ tests.sums.totals, plan.clusters)
    sums = Sums(*subject.measure(probe, tests.sample))
    dependence, found = Dependence(subject, tests.sample, plan, probe.regression, sums), {}
    for at, (name, slope) in enumerate(zip(curves, probe.slopes, strict=True)):
        squared = at + len(curves)
        observed = 3 * sums.gram[at, at] ** 2 / max(sums.gram[squared + len(curves), squared + len(curves)], 1e-300)
        df = min(1 / sums.gram[squared, squared], observed, subject.estimate.df_resid - 1)
        found[name] = independent = _wald(f"{name}, HC3 Wald form", slope, sums.gram[at, at], df)
        if plan.clusters:
            parts = [(part[at], np.minimum(part[squared], FULL_LEVERAGE)) for part in dependence.by_cluster]
            variance = sum(np.square(scores / (1 - shares)).sum() for scores, shares in parts)
            df = min(1 / (shares @ shares) for _, shares in parts)
            found[name] = more_cautious(_wald(f"{name}, clustered Wald form", slope, variance, df), independent)
        elif dependence:
            spread = dependence.long_run
            variance, df = spread.meat[at, at] / spread.shrink**2, min(df, spread.df)
            found[name] = more_cautious(_wald(f"{name}, {plan.kind} Wald form", slope, variance, df), independent)
    return found


def _strongest(families: list[list[tuple[Test, float]]]) -> tuple[Test, float]:
    """Of tests paired with their partial R²: the strongest, and the largest R² that is significant, if any is.

    Bonferroni's correction gives an equal share to each family, and to each test within one.
    """
    families = [family for family in families if family]
    adjusted = [(test.p * len(family) * len(families), test, share) for family in families for test, share in family]
    p, best, _ = min(adjusted, key=lambda entry: entry[0])
    note = f"The strongest is {best.name}; its p-value is adjusted for the others."
    size = max(share for own, _, share in adjusted if own < ALPHA or p >= ALPHA)
    return replace(best, name="RESET and curves in each regressor", p=min(p, 1.0), note=note), size


@dataclass(frozen=True, eq=False)
class Curvature:
    """`tests` has the deciding one first. `curved` lists the terms that have a square, the most curved first.

    `partial_r2` is the share of the residual variation that the largest significant curve explains.
    """

    tests: tuple[Test, ...]
    curved: list[CodedTerm]
    partial_r2: float

    @classmethod
    def of(cls, tests: FormTests, terms: list[CodedTerm]) -> "Curvature":
        """`terms` are those whose curves were added."""
        reset, powers = tests.reset(cautious=True), tests.directions(POWERS)
        shapes = enumerate(product(("Square of", "Bend in"), terms), len(POWERS))
        named = {f"{shape} {term.name}": (at, term) for at, (shape, term) in shapes}
        singles = {name: tests.test([at], name, cautious=True) for name, (at, _) in named.items()}
        singles = {name: test for name, test in singles.items() if test.p >= 0}
        curves = {name: tests.directions([named[name][0]])[0] for name in singles}
        shares = {name: tests.explained(curve) for name, curve in curves.items()}
        ranked = sorted(shares, key=shares.__getitem__, reverse=True)
        large = {name: curves[name] for name in ranked[:MOST_RETESTED] if shares[name] >= MATERIAL_R2}
        large_powers = _single_powers(tests) if tests.explained(powers) >= MATERIAL_R2 else {}
        again = _retested(tests, large | large_powers) if large or large_powers else {}
        singles |= {name: again[name] for name in large}
        resets = [(again[name], tests.explained(power)) for name, power in large_powers.items()]
        resets = resets or [(reset, tests.explained(powers))] * (reset.p >= 0)
        if not resets and not singles:
            raise Untestable(reset.note)
        deciding, size = _strongest([resets, [(test, shares[name]) for name, test in singles.items()]])
        curved = list(dict.fromkeys(named[name][1] for name in ranked))
        return cls((deciding, reset, *(singles[name] for name in ranked[:MOST_SHOWN])), curved, size)


def _single_powers(tests: FormTests) -> dict[str, Array]:
    """The square of the fitted values, and what their cube adds to it."""
    square, both = tests.directions(POWERS[:1]), tests.directions(POWERS)
    if len(both) >= tests.subject.estimate.df_resid:
        return {}
    if len(square) == 1 and len(both) == 2:
        along = both @ tests.sums.gram @ square[0]
        return {
            "Square of the fitted values": square[0],
            "Cube of the fitted values": np.array([-along[1], along[0]]) @ both,
        }
    return {"Power of the fitted values": both[0]}
