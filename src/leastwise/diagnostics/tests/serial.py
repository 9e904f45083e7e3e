"""Serial correlation: Durbin-Watson, Ljung-Box and Breusch-Godfrey, from one pass in time order.

Fitting makes neighbouring residuals correlated: E[eₜeₛ] = -σ²hₜₛ, which is -σ²/T within an absorbed unit of T rows.
The robust forms add that back to each product, with σ² estimated from the pair's own residuals.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Chunk
from leastwise.blocks.grouping import Grouped
from leastwise.blocks.levels import GroupIndex, index_groups
from leastwise.blocks.products import cross
from leastwise.diagnostics.tests import durbin
from leastwise.diagnostics.tests.analysis import ResidualAnalysis, Untestable, guarded, noted, unavailable
from leastwise.diagnostics.tests.scores import clustered_test, independent_test, new_directions, occupied, unless_plain
from leastwise.engine.rows import Rows
from leastwise.engine.sample import Sample, Timeline
from leastwise.errors import LeastwiseError, counted
from leastwise.estimators.row_view import RowModel, RowView
from leastwise.hints import keyword
from leastwise.model.fit import Fit
from leastwise.vcov.covariance import unit_rows
from leastwise.vcov.distributions import chi2_p_value
from leastwise.vcov.records import BONFERRONI, Test, TestName

NULL = "the errors are not serially correlated"
GODFREY_LAGS, BOX_LAGS, MAX_LAGS = 4, 10, 1000
EXACT_DURBIN_ROWS = 300
# With fewer units than this and than periods, each row counts as independent under the null.
ENOUGH_UNITS = 30


class _RowOrder(Timeline):
    """Its source is already numbered."""

    @property
    def ordered(self) -> Any:
        return self.source


def _positions(rows: Rows) -> list[Array]:
    return [rows.block.positions]


def _numbered(used: Array, chunk: Chunk) -> Chunk:
    if len(used) == chunk.length:
        return Chunk(chunk.columns, ticks=used)
    columns = {name: column.take(used) for name, column in chunk.columns.items()}
    return Chunk(columns, ticks=np.arange(len(used)), positions=used)


def in_order(analysis: ResidualAnalysis) -> Sample:
    """The sample with a timeline that works. Where times repeat and no panel is named, clusters are the units."""
    sample = analysis.sample
    if "freq" in analysis.fit.specification.options:
        raise Untestable("freq repeats rows, so they have no order in time.")
    if sample.timeline is None:
        used = np.concatenate(sample.fold(_positions))
        return replace(
            sample, timeline=_RowOrder(sample.source.gathered("A serial test", partial(_numbered, used)), "")
        )
    reasons = []
    for timeline in (
        sample.timeline,
        *(replace(sample.timeline, panel=unit) for unit in analysis.fit.specification.clusters),
    ):
        try:
            _ = timeline.ordered
            return replace(sample, timeline=timeline)
        except LeastwiseError as error:
            reasons.append(str(error))
    raise Untestable(reasons[0])


def _earlier(values: Array, ticks: Array, lag: int) -> tuple[Array, Array]:
    """Along the last axis, each row's value `lag` steps before, or 0; and whether it has one."""
    earlier, present = np.empty_like(values), np.ones(len(ticks))
    earlier[..., :lag], earlier[..., lag:], present[:lag] = 0, values[..., :-lag], 0
    if ticks[-1] - ticks[0] >= len(ticks):
        # After a gap, the row that is so many steps back is nearer, or there is none.
        missed = np.flatnonzero(np.append(np.ones(min(lag, len(ticks)), bool), ticks[lag:] - ticks[:-lag] != lag))
        found = np.searchsorted(ticks, ticks[missed] - lag)
        present[missed] = there = ticks[found] == ticks[missed] - lag
        earlier[..., missed] = values[..., found] * there
    return earlier, present


def _shared_leverage(basis: Array, ticks: Array, lag: int) -> Array:
    """The entry of the hat matrix between each row and the one `lag` steps before, or 0."""
    if ticks[-1] - ticks[0] >= len(ticks):
        return np.asarray(np.einsum("ij,ij->j", basis, _earlier(basis, ticks, lag)[0]))
    shared = np.zeros(len(ticks))
    np.einsum("ij,ij->j", basis[:, lag:], basis[:, :-lag], out=shared[lag:])
    return shared


class _SerialSums(NamedTuple):
    """Sums over the rows, mostly by lag. The earlier residual is `lagged`, and `changes` are first differences."""

    overlap: Array
    actual: Array | None
    lagged: Array
    products: Array
    pairs: Array
    pair_sums: Array
    pair_squares: Array
    total: float
    changes: Array
    turns: float
    triples: float
    scores: Array
    meat: Array
    clusters: Grouped | None
    basis: list[Array] | None


@dataclass(frozen=True, eq=False)
class _SerialAccumulator:
    """`effects` pairs each absorbed key with its groups' weights. Scores are summed by `cluster`, if given."""

    model: RowModel
    lags: int
    effects: tuple[tuple[GroupIndex, Array], ...]
    cluster: GroupIndex | None
    keep_basis: bool

    def _lagged(self, view: RowView) -> tuple[Array, Array, Array]:
        """As lags × rows: the earlier residual or 0, whether there is one, and the product's correction."""
        block, residual = view.block, view.scaled_residual
        lagged, present, correction = np.empty((3, self.lags, block.length))
        shares = []
        for key, totals in self.effects:
            codes = key.codes(block)
            column = key.loaded(1.0 if view.sqrt_precision is None else view.sqrt_precision, block)
            shares.append((codes, column / np.sqrt(totals[codes])))
        basis, squares = view.basis, residual**2
        free = 1 - np.einsum("ij,ij->j", basis, basis)
        # Both rows of a pair have about the same room, so the later one's serves.
        half_per_room = 0.5 / np.maximum(free, 0.01)
        for lag in range(self.lags):
            lagged[lag], present[lag] = _earlier(residual, block.ticks, lag + 1)
            shared, room = _shared_leverage(basis, block.ticks, lag + 1), free
            for codes, share in shares:
                together = (codes == _earlier(codes, block.ticks, lag + 1)[0]) * present[lag] * share
                shared += together * _earlier(share, block.ticks, lag + 1)[0]
                room = room - together * share
            np.square(lagged[lag], out=correction[lag])
            correction[lag] += squares
            correction[lag] *= shared
            correction[lag] *= 0.5 / np.maximum(room, 0.01) if shares else half_per_room
        return lagged, present, correction

    def __call__(self, rows: Rows, first: int) -> _SerialSums:
        view = RowView(self.model, rows)
        lagged, present, correction = self._lagged(view)
        changes = np.zeros((len(view.basis) + 1, rows.block.length))
        np.subtract(view.basis[:, 1:], view.basis[:, :-1], out=changes[:-1, 1:])
        changes[-1] = view.scaled_residual - lagged[0]
        changes[:, np.flatnonzero(present[0] == 0)] = 0.0
        turns = np.einsum("ij,ij->j", changes[:-1, 1:], changes[:-1, :-1])[max(first - 1, 0) :].sum()
        triples = (present[0, 1:] * present[0, :-1])[max(first - 1, 0) :].sum()
        lagged, present, correction, changes = (part[:, first:] for part in (lagged, present, correction, changes))
        basis, residual, actual = view.basis[:, first:], view.scaled_residual[first:], view.actual
        scores = np.empty((len(basis) + self.lags, len(residual)))
        np.multiply(basis, residual, out=scores[: len(basis)])
        np.multiply(lagged, residual, out=scores[len(basis) :])
        scores[len(basis) :] += correction
        codes = self.cluster.codes(rows.block)[first:] if self.cluster else None
        return _SerialSums(
            overlap=cross(lagged, basis),
            actual=None if actual is None else lagged @ actual[:, first:].T,
            lagged=cross(lagged),
            products=lagged.dot(residual),
            pairs=present.sum(axis=1),
            pair_sums=present.dot(residual) + lagged.sum(axis=1),
            pair_squares=present.dot(residual**2),
            total=residual.sum(),
            changes=cross(changes),
            turns=turns,
            triples=triples,
            scores=scores.sum(axis=1),
            meat=cross(scores),
            clusters=Grouped(codes, scores, self.cluster.size, counted=True)
            if self.cluster and codes is not None
            else None,
            basis=[np.vstack([basis, present[0]])] if self.keep_basis else None,
        )


def _independent_groups(analysis: ResidualAnalysis, timeline: Timeline) -> GroupIndex | None:
    """Groups of rows whose products are independent under the null, where single rows' are not."""
    kind, source = analysis.dependence, analysis.sample.source
    if isinstance(timeline, _RowOrder):
        return kind.clusters[0] if kind.clusters else None
    if not timeline.panel:
        return None
    if kind.pools_periods and timeline.clock.periods >= ENOUGH_UNITS:
        return index_groups(source, [(timeline.time,)])[timeline.time,]
    unit = analysis.sample.keys.get(timeline.panel) or index_groups(source, [timeline.panel])[timeline.panel]
    return next((key for key in (*kind.clusters, unit) if key.size >= min(ENOUGH_UNITS, timeline.clock.periods)), None)


class SerialTests:
    """All three tests. `lags` is the most that any will be asked for; None stands for the defaults."""

    def __init__(self, analysis: ResidualAnalysis, lags: int | None, *, robust: bool) -> None:
        model, sample, estimate = analysis.row_model, in_order(analysis), analysis.estimate
        timeline, fixed_effects = sample.timeline, sample.fixed_effects
        assert timeline is not None
        self._subject, self._row_order = analysis, isinstance(timeline, _RowOrder)
        self.unit = timeline.panel
        self._robust = robust or bool(fixed_effects)
        self._periods = estimate.nobs if self._row_order else min(timeline.clock.periods, estimate.nobs)
        if lags is not None and lags >= self._periods:
            raise Untestable(f"{lags} lags need more than the {self._periods} periods that there are.")
        self._cluster = _independent_groups(analysis, timeline)
        effects = fixed_effects.weighed() if fixed_effects else ()
        reach = lags or self._default(BOX_LAGS)
        accumulator = _SerialAccumulator(model, reach, effects, self._cluster, estimate.nobs <= EXACT_DURBIN_ROWS)
        self._sums = sums = sample.fold_in_time(accumulator, reach + 1)
        if not sums.pairs.any():
            raise Untestable("No two of the rows used are close enough in time.")
        overlap = sums.overlap if sums.actual is None else sums.actual
        self._leftovers = np.hstack([-overlap, np.eye(reach)])
        self._gram = np.block([[np.eye(len(estimate.coef)), sums.overlap.T], [sums.overlap, sums.lagged]])

    def _default(self, most: int) -> int:
        return max(1, min(most, self._periods // 5))

    def _finished(self, test: Test) -> Test:
        return (
            noted(test, ("It uses the order of the rows, since the fit has no " + keyword("time") + "."))
            if self._row_order
            else test
        )

    def _score_test(self, combinations: Array, name: str) -> Test:
        """On combinations of the regressors' scores and the corrected products."""
        sums = self._sums
        meat = combinations @ sums.meat @ combinations.T
        # With two rows per unit, the correction cancels each product exactly.
        if np.trace(meat) <= 1e-12 * np.square(combinations).sum() or (
            self._subject.sample.fixed_effects and self.unit and self._periods < 3
        ):
            return unavailable(name, NULL, "Absorbed effects hide serial correlation unless units have three periods.")
        if self._cluster is None or sums.clusters is None:
            return independent_test(combinations @ sums.scores, meat, name, NULL)
        return clustered_test([combinations @ occupied(sums.clusters)], (self._cluster,), name, NULL)

    @cached_property
    def correlogram(self) -> tuple[Array, Array]:
        """The correlation at each lag, corrected for fitting, and the number of pairs behind it."""
        products = self._sums.scores[len(self._subject.estimate.coef) :]
        return (products / np.maximum(self._sums.pair_squares, 1e-300)).clip(-1, 1), self._sums.pairs

    @property
    def correlations(self) -> Array:
        """At the lags that Breusch-Godfrey tests by default."""
        return self.correlogram[0][: self._default(GODFREY_LAGS)]

    @cached_property
    def regressor_persistence(self) -> float:
        """The highest lag-1 autocorrelation of a regressor, given the others; 1 for a mean alone."""
        estimate = self._subject.estimate
        contrasts = unit_rows(estimate.bread_factor[self._subject.intercept :])
        changes = ((contrasts @ self._sums.changes[:-1, :-1]) * contrasts).sum(axis=1)
        return float(1 - changes.min() * estimate.nobs / max(self._sums.pairs[0], 1) / 2) if len(changes) else 1.0

    def breusch_godfrey(self, lags: int | None = None, *, classical: bool = False) -> Test:
        lags = lags or self._default(GODFREY_LAGS)
        name, sums = TestName("Breusch-Godfrey", counted(lags, "lag")), self._sums
        directions = new_directions(self._gram, self._leftovers[:lags], sums.lagged.diagonal()[:lags])
        if not 0 < len(directions) < self._subject.estimate.df_resid:
            return unavailable(name, NULL, "Too few rows are left over for this many lags.")
        if self._robust and not classical:
            return self._finished(self._score_test(directions, name))
        statistic = float(np.square(directions[:, -len(sums.products) :] @ sums.products).sum())
        p = chi2_p_value(statistic, len(directions))
        return self._finished(Test(TestName(name, "n·R²"), NULL, statistic, len(directions), p, "χ²"))

    def deciding(self) -> Test:
        """Breusch-Godfrey, at one lag or at several, whichever is stronger. Few groups can bear only the one.

        In one series, the robust form has little power against a few large swings, so the classical one may decide.
        """
        first, several = self.breusch_godfrey(1), self.breusch_godfrey()
        if not (self.unit or self._subject.sample.fixed_effects):
            first = unless_plain(first, self.breusch_godfrey(1, classical=True))
        crowded = np.isnan(several.p) or (isinstance(several.df, tuple) and several.df[1] < 3 * several.df[0])
        if crowded or self._default(GODFREY_LAGS) == 1:
            return first
        best = first if first.p < several.p else several
        assert isinstance(best.name, TestName)
        name = TestName(best.family, *best.name.variants, BONFERRONI)
        return noted(replace(best, name=name, p=min(2 * best.p, 1.0)), "The p-value is doubled for the choice of lags.")

    def ljung_box(self, lags: int | None = None) -> Test:
        lags = lags or self._default(BOX_LAGS)
        name, sums, nobs = (
            TestName("Ljung-Box", counted(lags, "lag")),
            self._sums,
            self._subject.estimate.nobs,
        )
        seen = np.flatnonzero(sums.pairs[:lags])
        if self._robust:
            return self._finished(
                self._score_test(np.eye(len(self._gram))[len(self._subject.estimate.coef) + seen], name)
            )
        mean = sums.total / nobs
        if mean**2 > 1 - 1e-12:
            return unavailable(name, NULL, "The residuals do not vary.")
        correlations = (sums.products - mean * sums.pair_sums + mean**2 * sums.pairs) / nobs / (1 - mean**2)
        statistic = float(nobs * (nobs + 2) * (correlations[seen] ** 2 / sums.pairs[seen]).sum())
        return self._finished(Test(name, NULL, statistic, len(seen), chi2_p_value(statistic, len(seen)), "χ²"))

    def durbin_watson(self) -> Test:
        sums, estimate = self._sums, self._subject.estimate
        statistic, pairs = float(sums.changes[-1, -1] / estimate.nobs), sums.pairs[0]
        if not pairs:
            return unavailable("Durbin-Watson", NULL, "No two of the rows used are one step apart.")
        if self._robust or self._subject.instrumented:
            score = self.breusch_godfrey(1)
            if np.isnan(score.p):
                return unavailable("Durbin-Watson", NULL, score.note)
            variant, p = "p-value from the score test at lag 1", score.p
        elif sums.basis:
            stacked = np.hstack(sums.basis)
            variant, p = "exact, two-sided", durbin.exact_p(statistic, stacked[:-1], stacked[-1] > 0)
        else:
            inner = sums.changes[:-1, :-1]
            square = 4 * pairs + 2 * sums.triples - 4 * (np.trace(inner) - sums.turns) + np.square(inner).sum()
            p = durbin.approximate_p(statistic, 2 * pairs - np.trace(inner), square, estimate.df_resid)
            variant = "beta approximation, two-sided"
        return self._finished(Test(TestName("Durbin-Watson", variant), NULL, statistic, None, p, "DW"))


def checked_lags(lags: Any, fewest: int = 1) -> int | None:
    if lags is not None and not (isinstance(lags, Integral) and fewest <= int(lags) <= MAX_LAGS):
        raise LeastwiseError(f"lags must be a whole number from {fewest} to {MAX_LAGS:,}, not {lags!r}.")
    return None if lags is None else int(lags)


def _tests(lags: int | None, analysis: ResidualAnalysis) -> SerialTests:
    return SerialTests(analysis, lags, robust=analysis.fit.variance.kind.robust)


def durbin_watson(fit: Fit) -> Test:
    """The Durbin-Watson statistic. On an `iid` fit its two-sided p-value is exact up to 300 rows, as R's
    `lmtest::dwtest`, and a beta approximation beyond. Any other fit gets that of the score test at lag 1.

    d = Σ(eₜ - eₜ₋₁)² / Σeₜ² (Durbin and Watson 1950).

    Args:
        fit: The fit to test.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("inflation ~ unemployment", lw.example("macro"), time="quarter", vcov="iid")
        >>> 0 <= lw.diagnostics.durbin_watson(fit).p <= 1
        True
    """
    return guarded(fit, "durbin_watson", "Durbin-Watson", NULL, lambda analysis: _tests(1, analysis).durbin_watson())


def breusch_godfrey(fit: Fit, lags: int | None = None) -> Test:
    """Do the last `lags` residuals predict the next, given the regressors? Valid with a lagged outcome too.

    It regresses eₜ on the regressors and eₜ₋₁ to eₜ₋ₚ (Breusch 1978; Godfrey 1978).

    The default is 4 lags, or a fifth of the periods if that is fewer. An `iid` fit gets n·R², as `lmtest::bgtest`.

    Args:
        fit: The fit to test.
        lags: From 1 to 1,000.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("inflation ~ unemployment", lw.example("macro"), time="quarter", vcov="iid")
        >>> 0 <= lw.diagnostics.breusch_godfrey(fit).p <= 1
        True
    """
    lags = checked_lags(lags)
    return guarded(fit, "breusch_godfrey", "Breusch-Godfrey", NULL, lambda s: _tests(lags, s).breusch_godfrey(lags))


def ljung_box(fit: Fit, lags: int | None = None) -> Test:
    """Are the first `lags` autocorrelations of the residuals zero? As R's `Box.test` on an `iid` fit.

    Q = n(n + 2) Σ rₖ² / (n - k), against χ² (Ljung and Box 1978).

    The default is 10 lags, or a fifth of the periods if that is fewer. It is not valid with a lagged outcome.

    Args:
        fit: The fit to test.
        lags: From 1 to 1,000.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("inflation ~ unemployment", lw.example("macro"), time="quarter", vcov="iid")
        >>> 0 <= lw.diagnostics.ljung_box(fit).p <= 1
        True
    """
    lags = checked_lags(lags)
    return guarded(fit, "ljung_box", "Ljung-Box", NULL, lambda analysis: _tests(lags, analysis).ljung_box(lags))
