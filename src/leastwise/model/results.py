"""The results of a fit, as data that needs no rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.design.design import Design
from leastwise.errors import LeastwiseError
from leastwise.estimators.confidence_set import ConfidenceSet
from leastwise.estimators.estimator import Estimator
from leastwise.estimators.penalised import PenaltyPath
from leastwise.estimators.solution import Solution
from leastwise.hints import function
from leastwise.io.frames import Frame
from leastwise.model.absorbed import effects_columns
from leastwise.model.anova import anova_columns
from leastwise.model.by_term import ByTerm
from leastwise.model.event_study import EventStudy
from leastwise.model.focus import focus_columns, focus_names, require_in_model
from leastwise.model.specification import Specification
from leastwise.model.statistics import Statistics
from leastwise.vcov.covariance import CovarianceEstimate
from leastwise.vcov.distributions import checked_level
from leastwise.vcov.records import Test
from leastwise.vcov.wald import Inference, infer

TIDY_COLUMNS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The fields and `design` are the parts that the library's own layers work on. Users read the other members."""

    specification: Specification
    estimator: Estimator
    solution: Solution
    variance: CovarianceEstimate
    statistics: Statistics

    @property
    def design(self) -> Design:
        """The columns that the formula makes, with the levels and knots learned from the data."""
        return self.solution.design

    @property
    def formula(self) -> str:
        """As it was given."""
        return self.specification.formula

    @property
    def method(self) -> str:
        """The function's name, or its variant: "iv"; "ar1", "hetero", "random", "known"; "imputation", "cohort"."""
        return self.estimator.method

    @property
    def vcov(self) -> str:
        """The covariance in use, as `vcov=` takes it, or "none"."""
        return self.variance.kind.spelling if self.estimator.has_standard_errors else "none"

    @property
    def level(self) -> float:
        """Of the intervals."""
        return self.specification.level

    @property
    def focus(self) -> tuple[str, ...]:
        """The variables or terms of interest, as they were given. It is empty if all count alike."""
        return focus_names(self.specification.options.get("focus"))

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the coefficients, in the formula's order."""
        return self.solution.terms

    @cached_property
    def coef(self) -> Mapping[str, float]:
        """The estimates, by term."""
        return ByTerm(self.terms, self.solution.coef)

    @cached_property
    def se(self) -> Mapping[str, float]:
        """The standard errors, by term."""
        return ByTerm(self.terms, self.variance.se)

    @cached_property
    def t(self) -> Mapping[str, float]:
        """Each estimate over its standard error."""
        return ByTerm(self.terms, self.statistics.inference.t)

    @cached_property
    def df(self) -> Mapping[str, float]:
        """The degrees of freedom of each term's test and interval."""
        return ByTerm(self.terms, self.statistics.inference.df)

    @cached_property
    def p(self) -> Mapping[str, float]:
        """Two-sided p-values, by term."""
        return ByTerm(self.terms, self.statistics.inference.p)

    @cached_property
    def ci_low(self) -> Mapping[str, float]:
        """The lower ends of the intervals, by term."""
        return ByTerm(self.terms, self.statistics.inference.low)

    @cached_property
    def ci_high(self) -> Mapping[str, float]:
        """The upper ends of the intervals, by term."""
        return ByTerm(self.terms, self.statistics.inference.high)

    @property
    def covariance(self) -> Array:
        """The covariance matrix of the coefficients, in the order of `terms`."""
        return self.variance.matrix

    @property
    def nobs(self) -> int:
        """The observations used, counting a row as often as `freq` says."""
        return self.solution.estimate.nobs

    @property
    def df_resid(self) -> int:
        """The observations less the parameters, absorbed effects included."""
        return self.solution.estimate.df_resid

    @property
    def ssr(self) -> float:
        """The residual sum of squares."""
        return self.solution.estimate.ssr

    @property
    def sigma(self) -> float:
        """The standard error of the regression, √(SSR / df_resid)."""
        return math.sqrt(self.solution.estimate.sigma2)

    @property
    def r2(self) -> float:
        """1 - SSR/SST: uncentred if there is no intercept, and counting absorbed effects as explained."""
        return self.statistics.goodness.r2

    @property
    def adj_r2(self) -> float:
        """R² with each sum of squares divided by its degrees of freedom."""
        return self.statistics.goodness.adj_r2

    @property
    def r2_within(self) -> float:
        """R² once the absorbed effects are taken out; NaN without any."""
        return self.statistics.goodness.r2_within

    @property
    def aic(self) -> float:
        """-2 log L + 2k. For least squares the errors are taken to be normal, and k counts σ² too, as in R."""
        return self._penalised(2.0) if self.estimator.likelihood else self.statistics.goodness.aic

    @property
    def bic(self) -> float:
        """-2 log L + k log n, on the same terms as `aic`."""
        return self._penalised(math.log(self.nobs)) if self.estimator.likelihood else self.statistics.goodness.bic

    def _penalised(self, penalty: float) -> float:
        return penalty * (self.nobs - self.df_resid) - 2 * self.statistics.deviance.log_likelihood

    @property
    def deviance(self) -> float:
        """After `logit`, `probit` or `poisson`, twice the log-likelihood's shortfall from a perfect fit; else NaN."""
        return self.statistics.deviance.deviance

    @property
    def pseudo_r2(self) -> float:
        """After `logit`, `probit` or `poisson`, the share of a constant's deviance that the model removes; else NaN."""
        return self.statistics.deviance.pseudo_r2

    @property
    def f(self) -> Test:
        """The test that all slopes are zero, on the fit's covariance. Terms with no standard error are left out."""
        return self.statistics.overall_test

    @property
    def rho(self) -> float | None:
        """The errors' autocorrelation, after `gls` with AR(1) errors."""
        return self.solution.extras.statistics().get("rho")

    @property
    def penalty(self) -> float | None:
        """The penalty used, after `ridge` or `lasso`."""
        return self.solution.extras.statistics().get("penalty")

    @property
    def effective_df(self) -> float | None:
        """The effective number of shrunken coefficients, counting the intercept."""
        return self.solution.extras.statistics().get("effective_df")

    @property
    def objective(self) -> float | None:
        """After `lad`, twice the check loss: at the median, the sum of absolute residuals."""
        return self.solution.extras.statistics().get("objective")

    @property
    def path(self) -> Frame | None:
        """After `ridge` or `lasso`, a frame of `penalty`, `effective_df`, any score and every coefficient."""
        if not isinstance(path := self.solution.extras, PenaltyPath):
            return None
        columns = {"penalty": path.penalties, "effective_df": path.effective_df, **path.scores}
        names = [f"coef[{term}]" if term in columns else term for term in self.terms]
        return self.specification.frame(columns | dict(zip(names, path.coefficients.T, strict=True)))

    @property
    def anderson_rubin(self) -> ConfidenceSet | None:
        """With one endogenous regressor, the confidence set that holds however weak the instruments; else None."""
        return self.statistics.instruments.anderson_rubin if self.statistics.instruments else None

    @property
    def pretrend(self) -> Test | None:
        """After `did` or an event study, the test that trends were parallel before treatment; else None."""
        return event_study_of(self).pretrend if self.statistics.event_studies else None

    @property
    def dropped_terms(self) -> tuple[str, ...]:
        """Terms and instruments left out as collinear, constant or absorbed."""
        return self.solution.dropped_terms

    @property
    def dropped_rows(self) -> Mapping[str, int]:
        """The number of rows left out, by cause."""
        return MappingProxyType({str(cause): count for cause, count in self.solution.dropped_rows.items()})

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader should know: what was dropped and why, and which errors need care."""
        return self.statistics.notes

    def tidy(self, level: float | None = None, *, exponentiate: bool = False) -> Frame:
        """The coefficient table.

        Args:
            level: Of the intervals; the fit's own if not given.
            exponentiate: Give e to each estimate and limit, which are odds ratios after `logit` and rate ratios after
                `poisson`. The standard error is then by the delta method, and the test stays as it is.

        Returns:
            A frame of `term`, `estimate`, `std_error`, `statistic`, `p_value`, `conf_low` and `conf_high`.

        Example:
            >>> lw.ols("wage ~ education", lw.example("wages")).tidy(level=0.9).shape
            (2, 7)
        """
        own = (
            self.statistics.inference
            if level is None
            else infer(self.variance, self.solution.coef, checked_level(level))
        )
        if exponentiate:
            with np.errstate(over="ignore"):
                ratio, low, high = np.exp([own.estimate, own.low, own.high])
            own = own._replace(estimate=ratio, se=ratio * own.se, low=low, high=high)
        return self.specification.frame(tidy_columns(list(self.terms), own))

    def event_study(self, level: float | None = None, *, simultaneous: bool = False) -> Frame:
        """Effects by the time since adoption, after `did` or a term such as `treated:C(year, ref=2004)`.

        Args:
            level: Of the intervals; the fit's own if not given.
            simultaneous: Widen the intervals so that all of them cover at once.

        Returns:
            A frame of `period`, which is 0 at adoption, and the columns of `tidy()`. The reference period has an
            estimate of 0 and no standard error.

        Example:
            >>> fit = lw.did("log(homicides) ~ law | state + year", lw.example("homicides"), time="year", window=2)
            >>> list(fit.event_study()["period"])
            [-2, -1, 0, 1, 2]
        """
        level = self.level if level is None else checked_level(level)
        periods, terms, found = event_study_of(self).shown(level, simultaneous=simultaneous)
        return self.specification.frame({"period": periods, **tidy_columns(terms, found)})

    def anova(self) -> Frame:
        """The analysis of variance, SST = SSE + SSR. F is the classical one, whatever the covariance.

        Returns:
            A frame of `source`, `df`, `sum_of_squares`, `mean_square`, `f` and `p_value`.

        Example:
            >>> list(lw.ols("wage ~ education", lw.example("wages")).anova()["source"])
            ['explained', 'residual', 'total']
        """
        if not self.estimator.least_squares:
            raise LeastwiseError(
                "Only least squares splits the total into explained plus residual, so this fit has no ANOVA."
            )
        return self.specification.frame(anova_columns(self.statistics.goodness, self.ssr, self.df_resid))

    def importance(self) -> Frame:
        """How much each variable moves the predictions, largest first. It is no measure of cause.

        Returns:
            A frame of `variable`, `importance` and `share`. Importance is the standard deviation, over the fitted rows,
            of the sum of all the terms that the variable enters. The shares are of the sum of their squares.

        Example:
            >>> list(lw.ols("wage ~ region + education", lw.example("wages")).importance()["variable"])
            ['education', 'region']
        """
        if not self.estimator.fits_rows:
            raise LeastwiseError(f"{self.estimator.name} estimates only average effects, and makes no predictions.")
        names, sizes = list(found := self.statistics.importance), np.array(list(found.values()))
        shares = sizes**2 / max(sizes @ sizes, 1e-300)
        return self.specification.frame({"variable": names, "importance": sizes, "share": shares})

    def effects(self) -> Frame:
        """The absorbed effects. The first carries the level, and each other one averages zero over the rows.

        Returns:
            A frame of `effect`, `level` and `estimate`.

        Example:
            >>> list(lw.ols("wage ~ education | gender", lw.example("wages")).effects()["level"])
            ['female', 'male']
        """
        if not self.estimator.fits_rows:
            raise LeastwiseError(f"{self.estimator.name} estimates only average effects, and not those of the groups.")
        if not self.statistics.absorbed_effects:
            raise LeastwiseError("This fit has no absorbed effects. Absorb some with 'y ~ x | firm'.")
        return self.specification.frame(effects_columns(self.statistics.absorbed_effects))


def tidy_columns(terms: list[str], inference: Inference) -> dict[str, Any]:
    values = (inference.estimate, inference.se, inference.t, inference.p, inference.low, inference.high)
    return {"term": terms, **{name: column.copy() for name, column in zip(TIDY_COLUMNS, values, strict=True)}}


def event_study_of(fit: Results, names: Sequence[str] = ()) -> EventStudy:
    """Of several, the first that one of the `names` or the focus enters."""
    if not (studies := fit.statistics.event_studies):
        raise LeastwiseError(
            "This fit has no event study. Use " + function("did") + ", or write one as C(since, ref=-1) or "
            "treated:C(year, ref=2004), with effects for the unit and the period."
        )
    columns = set(focus_columns(fit.design, names or fit.focus))
    return next((one for one in studies if one.written and columns.intersection(one.written.term.span)), studies[0])


def evident_event_study(fit: Results, focus: Sequence[str]) -> EventStudy | None:
    """The one that is plainly the fit's purpose, unless the `focus` lies elsewhere."""
    if not fit.statistics.event_studies or not (study := event_study_of(fit, focus)).evident:
        return None
    elsewhere = focus and study.written and set(focus_columns(fit.design, focus)).isdisjoint(study.written.term.span)
    return None if elsewhere else study


def chosen_focus(fit: Results, given: Any) -> tuple[str, ...]:
    """The focus that a later call gives, or else the fit's own. An empty list makes every variable count."""
    names = fit.focus if given is None else focus_names(given)
    require_in_model(fit.design, names)
    return names


def focus_terms(fit: Results, focus: Sequence[str]) -> list[str]:
    """The names of the coefficients that the focus enters."""
    return [name for column in focus_columns(fit.design, focus) if (name := fit.design.names[column]) in fit.coef]
