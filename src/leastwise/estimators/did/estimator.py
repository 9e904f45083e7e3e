"""`did`: its options, and from a sample to the average effect on the treated rows."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from leastwise.blocks.accumulators import distinct
from leastwise.blocks.levels import GroupIndex
from leastwise.design.selection import SetAside
from leastwise.engine.factor import factorise
from leastwise.engine.fingerprint import Fingerprint
from leastwise.engine.sample import Sample
from leastwise.errors import DataLeftBehind, LeastwiseError, counted, in_prose, suggestion
from leastwise.estimators.did.adoption import NEVER, NotAdopted, read_adoption
from leastwise.estimators.did.cohorts import CohortComparison
from leastwise.estimators.did.comparison import Comparison
from leastwise.estimators.did.imputation import ImputedComparison
from leastwise.estimators.did.panel import Clusters, Panel
from leastwise.estimators.estimator import Estimator, Option
from leastwise.estimators.event_path import EventPath
from leastwise.estimators.solution import Extras, Solution
from leastwise.formula.terms import Formula, term_name
from leastwise.hints import keyword
from leastwise.vcov.cluster_leverage import ClusterLeverageAdjusted
from leastwise.vcov.clustered import Clustered
from leastwise.vcov.covariance import Covariance, CovarianceEstimate
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.heteroskedastic import Heteroskedastic

_COVARIANCES = (ClusterLeverageAdjusted(), Clustered(), Heteroskedastic(df_corrected=True))
_FORM = "'y ~ treated + controls | unit + year'"
# Errors can come from the rows within each unit and period, if those average this many.
CROSS_SECTION_ROWS = 5
MAX_PERIODS = 100_000


@dataclass(frozen=True, eq=False)
class Rollout(Extras):
    """Counts of units, and the `dates` at which the `adopters` began. A pickle leaves the `comparison` behind."""

    time: str
    units: int
    adopters: int
    dates: list[str]
    always_treated: int
    after_gap: int
    comparison: Comparison | None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "comparison": None}

    @classmethod
    def of(cls, comparison: Comparison) -> "Rollout":
        panel, adoption = comparison.panel, comparison.panel.adoption
        treated = distinct(panel.units.compress(panel.events >= 0))
        dates = distinct(adoption.first[treated])
        return cls(
            time=adoption.time.name,
            units=len(panel.present),
            adopters=len(treated),
            dates=list(map(adoption.date, dates.tolist())),
            always_treated=int(adoption.always.sum()),
            after_gap=int(adoption.after_gap[treated].sum()),
            comparison=comparison,
        )

    def statistics(self) -> dict[str, float]:
        return {"units": self.units, "treated_units": self.adopters, "cohorts": len(self.dates)}

    def lines(self) -> list[str]:
        dates = self.dates
        when = (
            f"when {self.time} is {dates[0]}"
            if len(dates) == 1
            else f"at {len(dates):,} dates from {dates[0]} to {dates[-1]}"
        )
        return [f"Average effect on the treated rows. {self.adopters:,} of {self.units:,} units adopted, {when}."]

    def notes(self) -> list[str]:
        notes = []
        if self.always_treated:
            notes.append(f"Left out {counted(self.always_treated, 'unit')} with no period before treatment.")
        if self.after_gap:
            notes.append(f"For {counted(self.after_gap, 'unit')}, adoption is dated at the end of a gap in the data.")
        return notes


def _window(given: Any) -> tuple[int, int] | None:
    if given is None:
        return None
    ends: Any = (-given, given) if isinstance(given, Integral) and not isinstance(given, bool) else given
    whole = isinstance(ends, tuple) and len(ends) == 2 and all(isinstance(end, Integral) for end in ends)
    if not whole or not -MAX_PERIODS <= int(ends[0]) <= int(ends[1]) <= MAX_PERIODS or int(ends[1]) < 0:
        raise LeastwiseError(
            "window takes the first and the last event time, where 0 is adoption, as in "
            + keyword("window", (-4, 5))
            + f"; not {given!r:.60}. The last is 0 or more."
        )
    return int(ends[0]), int(ends[1])


def _unit(formula: Formula, time: str | None) -> tuple[str, ...]:
    if time is None:
        raise LeastwiseError(
            "did needs " + keyword("time") + f", the column of the periods, as the year is in {_FORM}."
        )
    units = [effect for effect in formula.effects if time not in effect]
    if not formula.terms or not units or len(units) == len(formula.effects):
        raise LeastwiseError(
            f"did needs the treatment first, and effects for the unit and for {time!r}, as in {_FORM}."
        )
    treatment, *controls = formula.terms
    for term in (term for term in controls if set(treatment) <= set(term)):
        raise LeastwiseError(
            f"The first term is the treatment, so it cannot be part of the control {term_name(term)}. For the "
            "effect in a subgroup, use " + keyword("where") + ". For a product, write only 'treated:after'."
        )
    return units[0]


@dataclass(frozen=True, eq=False)
class DifferenceInDifferences(Estimator):
    """`kind` is the covariance that the comparison prepares for."""

    unit: tuple[str, ...]
    time: str
    window: tuple[int, int] | None = None
    anticipation: int = 0
    kind: Covariance | None = None

    name = "did"
    options = (
        Option("method", "text", "NAME", "Difference in differences by imputation (the default) or by cohort."),
        Option("window", "range", "FIRST,LAST", "The event times to show and average, such as -4,5."),
        Option("anticipation", "count", "N", "Periods before adoption in which the treatment may already act."),
    )
    summary = "Difference in differences, for any adoption dates."
    examples = (
        'example:homicides "log(homicides) ~ law | state + year" --time year --event-study',
        'example:homicides "log(homicides) ~ law | state + year" --time year --method cohort --window -4,3',
    )
    absorbs_effects = True
    fits_rows = False
    instead_of_lone_cluster = (
        "It takes two treated clusters, and two untreated ones in most periods. Leave out periods with "
        + keyword("where")
        + ", or use "
        + keyword("vcov", "HC1")
        + " if the rows are independent draws in repeated cross-sections."
    )
    # Its comparison needs the controls' means by unit and period.
    controls_by_cell: ClassVar[bool] = False

    @classmethod
    def of(cls, formula: Formula, options: Mapping[str, Any]) -> Estimator:
        methods = {one.method: one for one in (Imputation, Cohort)}
        if (method := options.get("method", "imputation").lower()) not in methods:
            raise LeastwiseError(f"did has no method {method!r}. {suggestion(method, methods)}")
        anticipation = options.get("anticipation", 0)
        if not isinstance(anticipation, Integral) or not 0 <= int(anticipation) <= MAX_PERIODS:
            raise LeastwiseError(f"anticipation is a number of periods, 0 or more; not {anticipation!r:.60}.")
        unit = _unit(formula, options.get("time"))
        return methods[method](unit, options["time"], _window(options.get("window")), int(anticipation)).checked(
            formula
        )

    def __getstate__(self) -> dict[str, Any]:
        """The labels of clusters may be people's names."""
        return {**self.__dict__, "kind": None}

    def checked(self, formula: Formula) -> Estimator:
        return self

    @property
    def followed_unit(self) -> tuple[str, ...]:
        return self.unit

    @property
    def default_clustered(self) -> Covariance:
        return _COVARIANCES[0]

    def for_covariance(self, kind: Covariance) -> Estimator:
        if replace(kind, clusters=()) not in _COVARIANCES:
            raise LeastwiseError(
                keyword("vcov", kind.spelling)
                + " does not apply to did. Use the default or 'CR1', or 'HC1' for repeated cross-sections."
            )
        return self if self.kind and self.kind.clusters == kind.clusters else replace(self, kind=kind)

    @abstractmethod
    def compare(self, sample: Sample, panel: Panel, clusters: Clusters | None) -> Comparison: ...

    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        design, unit = sample.design, sample.keys[self.unit]
        if (treatment := design.terms[0]).size != 1:
            raise NotAdopted(
                f"The first term is the treatment, and must be 0 or 1, but {treatment.name} makes {treatment.size} "
                "columns. Name the treated level, as in I(group == 'treated'), and fit each treatment on its own."
            )
        adoption, table = read_adoption(
            sample, unit, sample.keys[self.time,], 2 if self.controls_by_cell else design.width
        )
        panel, set_aside = Panel.of(adoption, self.anticipation, table).comparable(self.window)
        if not (panel.events >= 0).any():
            raise _nothing_to_compare(treatment.name, panel, set_aside)
        clusters = Clusters.holding_units(sample, unit, self.cluster_keys)
        comparison = self.compare(sample.without(*set_aside), panel, clusters)
        if not comparison.overall.sizes[0]:
            raise LeastwiseError(
                "No treated row has a comparison. Each needs a period before its treatment, and untreated units in "
                "its own period that share its absorbed groups and span its controls. Use fewer of those."
            )
        used = replace(sample.changed(selection=comparison.sample.recipe.selection), fingerprint=Fingerprint())
        used, factor = factorise(used)
        nobs, nothing = factor.moments.count, np.zeros((1, design.width))
        if clusters is None and nobs < CROSS_SECTION_ROWS * len(comparison.panel.cells):
            raise LeastwiseError(
                f"did follows each {unit.name} over time, so its errors need one " + keyword("cluster") + " that holds "
                f"whole units. Other errors are for repeated cross-sections, of {CROSS_SECTION_ROWS} or more rows in "
                "each unit and period."
            )
        estimate = Estimate(comparison.overall.estimates, np.eye(1), nothing, nothing[0], np.nan, nobs, nobs - 1)
        return used, Solution(design, factor, estimate, [1], Rollout.of(comparison), controls=comparison.controls)

    @property
    def cluster_keys(self) -> tuple[GroupIndex, ...]:
        return self.kind.clusters if self.kind else ()

    def covariance(self, kind: Covariance, sample: Sample, solution: Solution) -> CovarianceEstimate:
        comparison = comparison_of(solution)
        return comparison.covariance(kind, [comparison.overall], solution.estimate.nobs)

    def event_path(self, kind: Covariance, solution: Solution) -> EventPath:
        """Leads before the window are kept where they enter the baseline, so that the test sees them."""
        comparison = comparison_of(solution)
        limited = self.window and self.window[0] < -1 - self.anticipation and not comparison.pooled_baseline
        earliest = self.window[0] if self.window and limited else None
        return comparison.event_path(solution.terms[0], kind, solution.estimate.nobs, earliest)

    @property
    def earliest_shown(self) -> float:
        return self.window[0] if self.window else -math.inf


def comparison_of(solution: Solution) -> Comparison:
    assert isinstance(solution.extras, Rollout)
    if solution.extras.comparison is None:
        raise DataLeftBehind
    return solution.extras.comparison


def _nothing_to_compare(name: str, panel: Panel, set_aside: list[SetAside]) -> LeastwiseError:
    if (panel.adoption.first == NEVER).all():
        return NotAdopted(f"{name} is 0 in every row used, so no unit is treated.")
    if panel.adoption.always.sum() == (panel.adoption.first < NEVER).sum():
        return NotAdopted(
            f"{name} never changes within a {panel.adoption.unit.name}. It must be 1 only from adoption on, as in "
            "'y ~ treated:after | unit + year'."
        )
    causes = in_prose([str(cause) for cause, _ in set_aside], "or") or "unusable"
    return LeastwiseError(
        f"Every treated row is {causes}, so there is nothing to compare. Some units must adopt later than others, "
        "or never."
    )


@dataclass(frozen=True, eq=False)
class Imputation(DifferenceInDifferences):
    method = "imputation"
    title, abbreviation = "Difference in differences by imputation", "DiD, imputation"
    description = "the imputation estimator of Borusyak, Jaravel and Spiess (2024)"
    absorbs_slopes = True

    def compare(self, sample: Sample, panel: Panel, clusters: Clusters | None) -> Comparison:
        return ImputedComparison(sample, panel, clusters, self.cluster_keys)


@dataclass(frozen=True, eq=False)
class Cohort(DifferenceInDifferences):
    method = "cohort"
    title, abbreviation = "Difference in differences by cohort", "DiD, cohort"
    description = "the estimator of Callaway and Sant'Anna (2021), against the units not yet treated"
    controls_by_cell = True

    def checked(self, formula: Formula) -> Estimator:
        if {*formula.effects, *formula.slopes} != {self.unit, (self.time,)}:
            raise LeastwiseError(
                "The cohort method absorbs only the unit and the period. Give other groups as controls, as in "
                "C(region), or use " + keyword("method", "imputation") + "."
            )
        return self

    def compare(self, sample: Sample, panel: Panel, clusters: Clusters | None) -> Comparison:
        return CohortComparison(sample, panel, clusters)
