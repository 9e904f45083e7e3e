"""Unit roots and cointegration in one series: the augmented Dickey-Fuller test, and Engle and Granger's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.products import cross
from leastwise.design.coding import CodedTerm
from leastwise.diagnostics.tests.analysis import ResidualAnalysis, Untestable, guarded, noted, unavailable
from leastwise.diagnostics.tests.reset import numeric_terms
from leastwise.diagnostics.tests.serial import checked_lags, in_order
from leastwise.engine.rows import Rows
from leastwise.errors import LeastwiseError, counted, suggestion
from leastwise.formula.arithmetic import CALENDAR_FUNCTIONS
from leastwise.formula.expressions import columns_of
from leastwise.formula.hypotheses import loose
from leastwise.hints import keyword
from leastwise.model.fit import Fit, require_fit
from leastwise.vcov.records import Test, TestName

DICKEY_FULLER, ENGLE_GRANGER = "Dickey-Fuller", "Engle-Granger"
NO_COINTEGRATION = "the errors have a unit root"
MOST_LAGS = 12
# MacKinnon's (1994) fits of the normal score of p, as polynomials in τ, for one to six series. Each has the τ at which
# the quadratic for the lower tail gives way to the cubic for the rest, and the τ at which that cubic turns.
_WITH_CONSTANT = (
    (-1.61, 2.74, (2.1659, 1.4412, 0.038269), (1.7339, 0.93202, -0.12745, -0.010368)),
    (-2.62, 0.92, (2.92, 1.5012, 0.039796), (2.1945, 0.64695, -0.29198, -0.042377)),
    (-3.13, 0.55, (3.4699, 1.4856, 0.03164), (2.5893, 0.45168, -0.36529, -0.050074)),
    (-3.47, 0.61, (3.9673, 1.4777, 0.026315), (3.0387, 0.45452, -0.33666, -0.041921)),
    (-3.78, 0.79, (4.5509, 1.5338, 0.029545), (3.5049, 0.52098, -0.29158, -0.033468)),
    (-3.93, 1.0, (5.1399, 1.6036, 0.034445), (3.9489, 0.58933, -0.25359, -0.02721)),
)
_WITH_TREND = (
    (-2.89, 0.7, (3.2512, 1.6047, 0.049588), (2.5261, 0.61654, -0.37956, -0.060285)),
    (-3.19, 0.63, (3.6646, 1.5419, 0.036448), (2.85, 0.5272, -0.36622, -0.051695)),
    (-3.5, 0.71, (4.0983, 1.5173, 0.029898), (3.221, 0.5255, -0.32685, -0.041501)),
    (-3.65, 0.93, (4.5844, 1.5338, 0.028796), (3.652, 0.59758, -0.27483, -0.032081)),
    (-3.8, 1.19, (5.0722, 1.5634, 0.029472), (4.0712, 0.66428, -0.23464, -0.02546)),
    (-4.36, 1.42, (5.53, 1.5914, 0.030392), (4.4735, 0.71757, -0.20681, -0.021196)),
)


def has_unit_root(name: str) -> str:
    return f"{name} has a unit root"


def unit_root_p(statistic: float, series: int, trend: bool) -> float:
    """Beyond six series, τ is shifted by as much as its 5% point, whose square grows by about 2.53 for each."""
    from scipy.special import ndtr

    sixth = 4.98 if trend else 4.71
    statistic += math.sqrt(sixth**2 + 2.53 * max(series - 6, 0)) - sixth
    split, top, tail, body = (_WITH_TREND if trend else _WITH_CONSTANT)[min(series, 6) - 1]
    statistic = min(max(statistic, -tail[1] / tail[2] / 2), top)
    return float(ndtr(np.polyval((tail if statistic <= split else body)[::-1], statistic)))


def _products(combinations: Array, lags: int, origin: float, rows: Rows, first: int) -> Array:
    """For each series, the cross-products of 1, time, the last level, the lagged changes and the change."""
    levels, ticks = rows.matrix.combine(combinations), rows.block.ticks
    levels = levels if rows.sqrt_weights is None else levels / rows.sqrt_weights
    now = np.arange(max(first, lags + 1), len(ticks))
    now = now[ticks[now] - ticks[now - lags - 1] == lags + 1]
    steps = np.diff(levels, prepend=0.0)
    shared = [np.ones(len(now)), ticks[now] - origin]
    return np.array(
        [
            cross(np.array([*shared, level[now - 1], *(step[now - lag] for lag in (*range(1, lags + 1), 0))]))
            for level, step in zip(levels, steps, strict=True)
        ]
    )


def _first_tick(rows: Rows, first: int) -> list[int]:
    return [int(rows.block.ticks[0])]


def _regression(gram: Array, fixed: Sequence[int], lags: int) -> tuple[float, float]:
    """τ, and the BIC."""
    used, nobs = [*fixed, *range(3, 3 + lags), 2, len(gram) - 1], gram[0, 0]
    lengths = np.sqrt(gram.diagonal()[used])
    if nobs < len(used) + 2 or not lengths.all():
        return math.nan, math.inf
    try:
        *_, along, left = np.linalg.cholesky(gram[np.ix_(used, used)] / lengths / lengths[:, None])[-1]
    except np.linalg.LinAlgError:
        return math.nan, math.inf
    return float(along / left * math.sqrt(nobs - len(used) + 1)), nobs * math.log(left**2) + lags * math.log(nobs)


@dataclass(frozen=True, eq=False)
class UnitRoots:
    """`grams` are of the residuals, then of each of `names`. With `chosen`, BIC picks the lags."""

    names: list[str]
    grams: Array
    chosen: bool
    trending: bool

    @classmethod
    def of(cls, analysis: ResidualAnalysis, lags: int | None = None) -> "UnitRoots":
        """The series are the outcome and the numeric regressors, apart from trends."""
        fit, sample = analysis.fit, in_order(analysis)
        if "time" not in fit.specification.options:
            raise Untestable("It needs " + keyword("time") + ", the column that orders the rows.")
        if (sample.timeline and sample.timeline.panel) or sample.fixed_effects or sample.recipe.whitening:
            raise Untestable("It is for one series as it stands, not for panels, absorbed effects or GLS.")
        terms = [term for term in numeric_terms(analysis, instrumented=True) if not is_trend(fit, term)]
        picks = np.eye(fit.design.width)[[-1, *(term.start for term in terms)]]
        most = min(int(4 * (fit.nobs / 100) ** 0.25), MOST_LAGS) if lags is None else lags
        origin = sample.fold_in_time(_first_tick, 0)[0] + fit.nobs / 2
        combinations = np.vstack([analysis.estimate.residual, picks])
        grams = sample.fold_in_time(partial(_products, combinations, most, origin), most + 1)
        names = [fit.design.names[-1], *(term.name for term in terms)]
        return cls(names, grams, lags is None, any(is_trend(fit, term) for term in numeric_terms(analysis)))

    def _test(self, at: int, name: str, null: str, fixed: Sequence[int], series: int, trend: bool) -> Test:
        most = len(self.grams[at]) - 4
        found = {lags: _regression(self.grams[at], fixed, lags) for lags in range(0 if self.chosen else most, most + 1)}
        lags = min(found, key=lambda lags: found[lags][1])
        if math.isnan(statistic := found[lags][0]):
            return unavailable(name, null, "Too few rows follow each other in time, or the series has no noise.")
        variants = [*(["with a trend"] if trend else []), counted(lags, "lag")]
        return Test(TestName(name, *variants), null, statistic, None, unit_root_p(statistic, series, trend), "τ")

    def dickey_fuller(self, name: str, *, trend: bool) -> Test:
        title, null = f"{DICKEY_FULLER} for {name}", has_unit_root(name)
        return self._test(1 + self.names.index(name), title, null, [0, 1] if trend else [0], 1, trend)

    def engle_granger(self) -> Test:
        test = self._test(0, ENGLE_GRANGER, NO_COINTEGRATION, [], len(self.names), self.trending)
        return (
            noted(test, "If the series wander, a rejection means that they are cointegrated.") if test.p >= 0 else test
        )


def is_trend(fit: Fit, term: CodedTerm) -> bool:
    """Whether the term is a function of the time alone, and not a season."""
    seasons = set(CALENDAR_FUNCTIONS) - {"year"}
    time = [fit.specification.options.get("time")]
    return all(columns_of(one.expression) == time and seasons.isdisjoint(one.functions) for one in term.term)


def dickey_fuller(fit: Fit, term: str | None = None, lags: int | None = None, trend: bool = False) -> Test:
    """Does the outcome, or a regressor, wander like a random walk? A small p-value says that it does not.

    It tests γ = 0 in Δyₜ = α + γyₜ₋₁ + Σ δⱼΔyₜ₋ⱼ + eₜ (Dickey and Fuller 1979), with MacKinnon's (1994) p-value.

    Args:
        fit: A fit to one series, with `time`.
        term: A numeric regressor; the outcome if not given.
        lags: Of the changes. If not given, BIC chooses up to 4(n/100)^¼ of them, and at most 12.
        trend: Allow for a linear trend.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("inflation ~ unemployment", lw.example("macro"), time="quarter")
        >>> lw.diagnostics.dickey_fuller(fit, "unemployment", lags=1).statistic < 0
        True
    """
    wanted, lags = (
        require_fit(fit, "dickey_fuller").design.names[-1] if term is None else str(term),
        checked_lags(lags, 0),
    )

    def run(analysis: ResidualAnalysis) -> Test:
        roots = UnitRoots.of(analysis, lags)
        if (name := next((name for name in roots.names if loose(name) == loose(wanted)), None)) is None:
            raise LeastwiseError(f"{wanted!r} is not a numeric series in the model. {suggestion(wanted, roots.names)}")
        return roots.dickey_fuller(name, trend=trend)

    return guarded(fit, "dickey_fuller", DICKEY_FULLER, has_unit_root(wanted), run, linear=True)


def engle_granger(fit: Fit, lags: int | None = None) -> Test:
    """Do series that wander keep together? A small p-value says that they are cointegrated, and the fit not spurious.

    It is `dickey_fuller` on the residuals, with the p-value for that many series (Engle and Granger 1987).

    Args:
        fit: A fit to one series, with `time`.
        lags: As for `dickey_fuller`.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("inflation ~ unemployment", lw.example("macro"), time="quarter")
        >>> 0 <= lw.diagnostics.engle_granger(fit).p <= 1
        True
    """
    lags = checked_lags(lags, 0)
    return guarded(
        fit,
        "engle_granger",
        ENGLE_GRANGER,
        NO_COINTEGRATION,
        lambda one: UnitRoots.of(one, lags).engle_granger(),
        linear=True,
    )
