"""The verdict on independent errors: serial correlation, shared trends, and series that wander."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.diagnostics import thresholds as limits
from leastwise.diagnostics.findings import Remedy, Ruling, by_remedy
from leastwise.diagnostics.question import Answers, Question
from leastwise.diagnostics.remedies.changes import (
    Change,
    between_models,
    beyond_noise,
    change_under,
    changes,
    clearly_apart,
    gravest,
    try_refit,
    try_vcov,
)
from leastwise.diagnostics.remedies.dynamics import differenced, has_lagged_outcome, with_another_lag, with_trend
from leastwise.diagnostics.tests.analysis import ResidualAnalysis, Untestable
from leastwise.diagnostics.tests.collinearity import vif
from leastwise.diagnostics.tests.serial import SerialTests
from leastwise.diagnostics.tests.unit_roots import UnitRoots, has_unit_root
from leastwise.diagnostics.verdicts.variance import no_errors, robust_to_variance
from leastwise.model.fit import Fit
from leastwise.model.units import time_columns
from leastwise.vcov.records import Test
from leastwise.vcov.serial import Bartlett, automatic_lags

# The regressors explain half of the variation in time.
TREND_VIF = 2.0
LINEAR_TREND, WANDERING = "Linear trend", "series that wander"
_PERIOD = re.compile(
    r"((^|[^a-z])(t|yq|ym)|year|yr|quarter|qtr|month|week|day|date|time|period|wave|hour|season)s?(_?(id|fe))?[^a-z]*$",
    re.IGNORECASE,
)


def clusters_over_time(fit: Fit) -> list[str]:
    """The clusters that keep a unit's periods together. One that is named like a period gives no such assurance."""
    kind, time = fit.variance.kind, fit.specification.options.get("time")
    keys = (*kind.clusters, *kind.other_clusters)
    return [key.name for key in keys if not any(time_columns(key, time)) and not any(map(_PERIOD.search, key.columns))]


def _is_captured(persistence: float, lags: int) -> bool:
    """Whether Bartlett weights capture all but a tenth of an AR(1) score's long-run standard deviation."""
    phi, window = min(max(persistence, 0.0), 0.999), lags + 1
    return math.sqrt(1 - 2 * phi * (1 - phi**window) / (window * (1 - phi**2))) * (1 + limits.MATERIAL_CHANGE) >= 1


@dataclass(frozen=True, eq=False)
class SerialCase:
    question: Question
    analysis: ResidualAnalysis
    tests: SerialTests

    @property
    def fit(self) -> Fit:
        return self.question.fit

    @cached_property
    def trended(self) -> Fit | None:
        """The fit with a trend, if a regressor is persistent enough to share one."""
        persistent = self.tests.regressor_persistence * math.sqrt(self.fit.nobs) >= limits.BEYOND_CHANCE
        return with_trend(self.fit) if persistent and len(self.fit.terms) > self.analysis.intercept else None

    @cached_property
    def trend_test(self) -> Test | None:
        """On the default errors, since a trend looks far too certain under classical ones."""
        time, trended = self.fit.specification.options["time"], self.trended
        if trended is None or not (robust := trended if trended.variance.kind.allows_dependence else try_vcov(trended)):
            return None
        term = next((term for term in robust.terms if term not in self.fit.terms), None)
        if term is None or math.isnan(robust.p[term]):
            return None
        return Test(
            LINEAR_TREND, f"the errors do not trend with {time}", robust.t[term], robust.df[term], robust.p[term], "t"
        )

    def judge(self, correlated: bool, trending: bool = False) -> Ruling:
        trend = self._shared_trend(trending) if trending or (correlated and self._shares_plain_trend) else None
        if trend and (trend.verdict == "problem" or not correlated):
            return trend
        if correlated:
            return self._correlated()
        if self.fit.estimator.models_autocorrelation:
            return Ruling("handled", f"The AR(1) model (ρ = {self.fit.rho:.2f}) leaves no sign of serial correlation.")
        return Ruling("no evidence", "The residuals are not detectably correlated with their recent past.")

    @property
    def _shares_plain_trend(self) -> bool:
        """Whether the regressors mostly follow time, and the classical test finds a trend beside them.

        Robust errors are then too wide to tell the regressors from the trend, which is the very fault.
        """
        if self.trended is None or self.tests.unit or not self.trended.estimator.ordinary:
            return False
        term = next(term for term in self.trended.terms if term not in self.fit.terms)
        return vif(self.trended)[term] >= TREND_VIF and self.trended.with_vcov("iid").p[term] < limits.ALPHA

    def _shared_trend(self, proven: bool) -> Ruling | None:
        """None if the series wander about the trend too, so that adding one mends nothing."""
        assert self.trended is not None
        time, asked = self.fit.specification.options["time"], self.question.about(self.trended)
        fault = f"The outcome trends with {time} beyond what the regressors explain, and they trend too"
        step, better = f"Add a trend in {time}, unless the regressors are what causes it.", self.trended
        change = change_under(self.question, self.question.under(asked), between_models)
        if not proven and not (change and "estimate" in change.grounds):
            return None
        if change and change.grounds:
            try:
                analysis = ResidualAnalysis.of(better)
                rest = SerialCase(asked, analysis, SerialTests(analysis, None, robust=True))
            except Untestable:
                return None
            if rest.tests.deciding().p < limits.ALPHA:
                if rest._spurious():
                    return None if self._spurious() else rest._spurious()
                if (further := rest._correlated()).verdict == "problem" and further.remedy:
                    step, better = f"{step} {further.remedy.description}", further.remedy.apply()
                    change = change_under(self.question, self.question.under(better), between_models)
        return by_remedy(self.question, fault, change, step, better)._replace(
            decided_by=self.trend_test if proven else None, cause="a shared trend"
        )

    @cached_property
    def _lag(self) -> int:
        """That of the largest correlation."""
        return 1 + int(np.argmax(np.abs(self.tests.correlations)))

    @cached_property
    def _fault(self) -> str:
        size = self.tests.correlations[self._lag - 1]
        return f"The errors are serially correlated (about {size:.2f} at lag {self._lag})"

    @cached_property
    def _is_clear(self) -> bool:
        return bool(abs(self.tests.correlations[self._lag - 1]) >= limits.CLEAR_CORRELATION)

    @cached_property
    def _persistence(self) -> float:
        """Of the scores."""
        return float(self.tests.correlations[0]) * self.tests.regressor_persistence

    def _correlated(self) -> Ruling:
        fit = self.fit
        if self._is_clear and has_lagged_outcome(fit) and not fit.estimator.models_autocorrelation:
            fault = f"{self._fault}. With the outcome's own past as a regressor, that biases the estimates"
            if (found := with_another_lag(fit)) is None:
                return Ruling("problem", f"{fault}.")
            change = change_under(self.question, self.question.under(found[1]), between_models)
            return by_remedy(self.question, fault, change, f"Add {found[0]}.", found[1])
        ruling = self._spurious() or self._unstable() or self._by_errors()
        if self._is_cointegrated and not ruling.cause:
            together = " The series wander, but together: they are cointegrated, so the relation is not spurious."
            ruling = ruling._replace(summary=ruling.summary + together)
        return ruling._replace(further=self._roots)

    @cached_property
    def _roots(self) -> tuple[Test, ...]:
        """Engle and Granger's test, then Dickey and Fuller's for the outcome and each regressor; or none."""
        try:
            roots = (
                UnitRoots.of(self.analysis)
                if self._is_clear and self._persistence > 0 and self.fit.estimator.linear
                else None
            )
        except Untestable:
            return ()
        if roots is None:
            return ()
        return roots.engle_granger(), *(roots.dickey_fuller(name, trend=roots.trending) for name in roots.names)

    @cached_property
    def _series_wander(self) -> bool:
        """The outcome does and, if there are regressors, so does one of them."""
        wanders = [test.p > limits.PLAIN for test in self._roots[1:]]
        return bool(wanders) and wanders[0] and (any(wanders[1:]) or len(wanders) == 1)

    @cached_property
    def _is_cointegrated(self) -> bool:
        clearly = [test.p > 2 * limits.ALPHA for test in self._roots[1:]]
        return len(clearly) > 1 and clearly[0] and any(clearly[1:]) and self._roots[0].p <= limits.COINTEGRATED

    def _spurious(self) -> Ruling | None:
        """Series that wander, with errors that do too. Their changes can still vouch for the relation."""
        if _is_captured(self._persistence, automatic_lags(self.fit.nobs)) or not self._series_wander:
            return None
        if not self._roots[0].p > limits.PLAIN:
            return None
        summary = (
            f"{self._fault}. The series wander like random walks, and are not clearly cointegrated "
            f"(Engle-Granger p = {self._roots[0].p:.2g}). Such series look related when they are not, whatever the "
            "standard errors."
        )
        if (better := differenced(self.fit)) is None:
            return Ruling("problem", summary, further=self._roots, cause=WANDERING)
        found = changes(self.question, self.question.carried_to(better, "diff({})".format), between_models)
        wandering = [one for one in found.values() if self._wanders(one.variable)]
        if wandering and all(not one.grounds and one.after.p < limits.COINTEGRATED for one in wandering):
            return None
        change = gravest(wandering or list(found.values()))
        remedy = Remedy.of("Fit the changes instead of the levels.", better.specification)
        return Ruling(
            "problem",
            summary + (f" In changes, {change}." if change else ""),
            remedy,
            change,
            None,
            self._roots,
            WANDERING,
        )

    def _wanders(self, name: str) -> bool:
        return not any(test.null == has_unit_root(name) and test.p <= limits.PLAIN for test in self._roots)

    @cached_property
    def _robust(self) -> tuple[Fit | None, str]:
        """The fit with errors that allow for the correlation, and how to ask for them."""
        if unit := "^".join(self.tests.unit):
            return try_vcov(self.fit, cluster=unit), f"Cluster the errors by {unit}."
        return try_vcov(self.fit, "NW-PW", cluster=None), "Use prewhitened Newey-West standard errors."

    def _unstable(self) -> Ruling | None:
        """If the model is right, Prais-Winsten estimates the same slopes. In cointegrated series it need not."""
        fit = self.fit
        if self.tests.unit or not (self._is_clear and fit.estimator.ordinary) or self._is_cointegrated:
            return None
        robust = fit if fit.variance.kind.serial else self._robust[0]
        if not robust or not (better := try_refit(fit, None, "gls", errors="ar1", vcov=None, lags=None, draws=None)):
            return None
        after = self.question.under(better)
        honest = changes(self.question, after, clearly_apart, self.question.under(robust))
        told = changes(self.question, after, between_models)
        if not (change := gravest([told[key] for key, one in honest.items() if "estimate" in one.grounds])):
            return None
        summary = (
            f"{self._fault}. Under Prais-Winsten, {change}. That is too far for chance: the series' changes relate "
            "otherwise than their levels, so a lag or a cause may be missing."
        )
        return Ruling("problem", summary, Remedy.of("Model the errors as AR(1).", better.specification), change)

    def _by_errors(self) -> Ruling:
        fit, fault, own_lags = self.fit, self._fault, self.fit.variance.lags
        if not fit.estimator.has_standard_errors:
            return no_errors(fit, fault)
        if self.tests.unit and clusters_over_time(fit):
            return Ruling("handled", f"{fault}, and clustering allows for any correlation within a cluster.")
        if isinstance(kind := fit.variance.kind, Bartlett) and kind.prewhitens:
            return Ruling("handled", f"{fault}, and the prewhitened standard errors allow for that.")
        # A seasonal correlation needs a window that reaches well past its lag.
        needed = 0 if self._lag == 1 else min(automatic_lags(fit.nobs), 4 * self._lag)
        if own_lags is not None and own_lags >= needed and _is_captured(self._persistence, own_lags):
            return Ruling("handled", f"{fault}, and the standard errors allow for that over {own_lags} lags.")
        robust, step = self._robust
        if robust is None:
            return Ruling("problem", f"{fault}, which these standard errors ignore.")
        return by_remedy(
            self.question,
            fault,
            gravest(self._own_part(self.question.under(robust))),
            step,
            robust,
            "Allowing for that",
        )

    def _own_part(self, after: Answers) -> list[Change]:
        """The changes, less the grounds that unequal variance alone would give."""
        question = self.question
        found = {key: beyond_noise(one, self._is_clear) for key, one in changes(question, after, None).items()}
        if self.fit.variance.kind.robust or not (halfway := robust_to_variance(self.analysis)):
            return list(found.values())
        between = question.under(halfway)
        first, second = changes(question, between, None), changes(question, after, None, between)
        due_to_variance = {key for key in second if key in first and first[key].grounds and not second[key].grounds}
        return [replace(one, grounds=()) if key in due_to_variance else one for key, one in found.items()]
