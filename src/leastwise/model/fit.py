"""The result of every estimator."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.design.design import Design
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.solution import Solution
from leastwise.formula.expressions import Expression, Name
from leastwise.io.frames import build_frame
from leastwise.io.origin import Origin
from leastwise.model.absorbed import AbsorbedEffect, effects_columns, estimated_effects
from leastwise.model.by_term import ByTerm
from leastwise.model.goodness import Goodness, goodness
from leastwise.model.sampling import Keys
from leastwise.model.specification import Call
from leastwise.vcov.distributions import checked_level
from leastwise.vcov.records import Covariance, Plan, Test
from leastwise.vcov.wald import Inference, infer, joint_test

if TYPE_CHECKING:
    from leastwise.model.instrumented import InstrumentSummary

TIDY_COLUMNS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
_STATSMODELS_NAMES = {
    "summary": "print(fit)",
    "params": "fit.coef",
    "bse": "fit.se",
    "tvalues": "fit.t",
    "pvalues": "fit.p",
    "conf_int": "fit.ci_low and fit.ci_high",
    "rsquared": "fit.r2",
    "rsquared_adj": "fit.adj_r2",
    "resid": "fit.residuals()",
    "fittedvalues": "fit.fitted()",
}


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. It is immutable, and refers to its data without copying it.

    `coef`, `se`, `t`, `df`, `p`, `ci_low` and `ci_high` map each term to a float, in the formula's order.
    A pickled fit keeps its results and can predict, but leaves the data behind.
    """

    call: Call
    design: Design
    solution: Solution
    keys: Keys
    plan: Plan
    spread: Covariance
    frame_library: str
    plan_notes: tuple[str, ...]

    @classmethod
    def assemble(
        cls, call: Call, solution: Solution, keys: Keys, plan: Plan, spread: Covariance, notes: list[str]
    ) -> "Fit":
        return cls(call, solution.sample.design, solution, keys, plan, spread, call.input.library, tuple(notes))

    def __getstate__(self) -> dict[str, Any]:
        for needs_data in (
            "inference",
            "f",
            "absorbed_effects",
            "instrument_summary",
            "absorbed_groups",
            "timing",
            "weights",
            "notes",
            "universal",
        ):
            getattr(self, needs_data)
        # The keys and the plan hold the labels of clusters, which may be people's names.
        bare = {"solution": replace(self.solution, sample=None), "keys": {}, "plan": replace(self.plan, clusters=())}  # type: ignore[arg-type]
        return self.__dict__ | bare

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            hint = f" Use {_STATSMODELS_NAMES[name]}." if name in _STATSMODELS_NAMES else ""
            raise AttributeError(f"'Fit' object has no attribute {name!r}.{hint}", name=name, obj=self)

    def __copy__(self) -> "Fit":
        return self

    def __deepcopy__(self, memo: Any) -> "Fit":
        return self

    @property
    def sample(self) -> Sample:
        """The rows, for a further pass."""
        _ = self.call.input
        return self.solution.sample

    @property
    def origin(self) -> Origin:
        """Where the data came from. A pickled fit knows only the columns that it used."""
        return self.call.data.origin if self.call.data else Origin(columns=frozenset(self.design.formula.columns))

    @property
    def formula(self) -> str:
        return self.call.formula

    @property
    def method(self) -> str:
        """One of "ols", "iv", "ar1", "hetero", "known", "ridge", "lad" and "eiv"."""
        return self.solution.method

    @property
    def vcov(self) -> str:
        """The kind of covariance in use."""
        return self.spread.kind

    @property
    def level(self) -> float:
        return float(self.call.options.get("level", 0.95))

    @cached_property
    def terms(self) -> tuple[str, ...]:
        names = self.design.names
        return tuple(names[column] for column in self.solution.columns)

    @cached_property
    def inference(self) -> Inference:
        return infer(self.spread, self.solution.estimate.coef, self.level)

    @cached_property
    def coef(self) -> Mapping[str, float]:
        return ByTerm(self.terms, self.solution.estimate.coef)

    @cached_property
    def se(self) -> Mapping[str, float]:
        return ByTerm(self.terms, self.spread.se)

    @cached_property
    def t(self) -> Mapping[str, float]:
        return ByTerm(self.terms, self.inference.t)

    @cached_property
    def df(self) -> Mapping[str, float]:
        return ByTerm(self.terms, self.inference.df)

    @cached_property
    def p(self) -> Mapping[str, float]:
        return ByTerm(self.terms, self.inference.p)

    @cached_property
    def ci_low(self) -> Mapping[str, float]:
        return ByTerm(self.terms, self.inference.low)

    @cached_property
    def ci_high(self) -> Mapping[str, float]:
        return ByTerm(self.terms, self.inference.high)

    @property
    def covariance(self) -> Array:
        """The covariance matrix of the coefficients, in the order of `terms`."""
        return self.spread.matrix

    @property
    def nobs(self) -> int:
        return self.solution.estimate.nobs

    @property
    def input_rows(self) -> int:
        """The number of rows in the data, used or not."""
        return self.solution.factor.moments.rows + sum(self.dropped_rows.values())

    @property
    def df_resid(self) -> int:
        return self.solution.estimate.df_resid

    @property
    def ssr(self) -> float:
        """The residual sum of squares."""
        return self.solution.estimate.ssr

    @property
    def sigma(self) -> float:
        """The standard error of the regression."""
        return math.sqrt(self.solution.estimate.sigma2)

    @cached_property
    def goodness(self) -> Goodness:
        return goodness(self.solution, self.design.formula.intercept)

    @property
    def r2(self) -> float:
        """Uncentred if there is no intercept. It includes absorbed effects."""
        return self.goodness.r2

    @property
    def adj_r2(self) -> float:
        return self.goodness.adj_r2

    @property
    def r2_within(self) -> float:
        """R² once the absorbed effects are taken out; NaN without any."""
        return self.goodness.r2_within

    @property
    def aic(self) -> float:
        return self.goodness.aic

    @property
    def bic(self) -> float:
        return self.goodness.bic

    @cached_property
    def f(self) -> Test:
        """The test that all slopes are zero, on the fit's covariance. Terms with no standard error are left out."""
        slopes = np.array(self.solution.columns, dtype=int) > 0
        tested = slopes & ~np.isnan(self.spread.se) if not np.isnan(self.spread.se[slopes]).all() else slopes
        null = "all slopes are zero" if (tested == slopes).all() else "all slopes that have a standard error are zero"
        return joint_test(
            self.spread, np.eye(len(slopes))[tested], self.solution.estimate.coef[tested], "Overall F", null
        )

    @property
    def rho(self) -> float | None:
        """The errors' autocorrelation, after `gls(errors="ar1")`."""
        return self.solution.details.get("rho")

    @property
    def penalty(self) -> float | None:
        return self.solution.details.get("penalty")

    @property
    def effective_df(self) -> float | None:
        """The effective number of ridge coefficients, counting the intercept."""
        return self.solution.details.get("effective_df")

    @property
    def objective(self) -> float | None:
        """After `lad`, twice the check loss: at the median, the sum of absolute residuals."""
        return self.solution.details.get("objective")

    @property
    def path(self) -> Any:
        """After `ridge`, a frame of `penalty`, `effective_df`, `gcv` and every coefficient; else None."""
        if self.method != "ridge":
            return None
        *summaries, coefficients = self.solution.details["path"]
        columns = dict(zip(("penalty", "effective_df", "gcv"), summaries, strict=True))
        names = [f"coef[{term}]" if term in columns else term for term in self.terms]
        return self.frame(columns | dict(zip(names, coefficients.T, strict=True)))

    @cached_property
    def instrument_summary(self) -> "InstrumentSummary | None":
        if self.method != "iv":
            return None
        from leastwise.model.instrumented import summarise_instruments

        return summarise_instruments(self)

    @property
    def anderson_rubin(self) -> Any:
        """With one endogenous regressor, the confidence set that holds however weak the instruments; else None."""
        return self.instrument_summary.anderson_rubin if self.instrument_summary else None

    @property
    def first_stages(self) -> Mapping[str, "Fit"]:
        """For each endogenous term, its regression on the instruments and exogenous terms, on the same rows."""
        from leastwise.model.instrumented import first_stage_fits

        return first_stage_fits(self)

    @cached_property
    def timing(self) -> Any:
        """The clock and the panel's columns, which lags in new data need; None without lags."""
        timeline = self.solution.sample.timeline
        return (timeline.clock, timeline.panel) if timeline and self.design.formula.has_lags else None

    @cached_property
    def universal(self) -> frozenset[str]:
        """The times in a zone that count in UTC, as they must in new data too."""
        return self.solution.sample.universal

    @cached_property
    def weights(self) -> Expression | None:
        """What computes each row's precision, in new data too."""
        if self.call.data is None and "weights" in self.call.options:
            # A pickle that holds no expression is of a fit whose weights were a column.
            return Name(self.call.options["weights"])
        return self.call.expression("weights")

    @cached_property
    def absorbed_effects(self) -> tuple[AbsorbedEffect, ...]:
        return estimated_effects(self.solution)

    @cached_property
    def absorbed_groups(self) -> dict[str, int]:
        """The number of groups in each absorbed effect."""
        absorption = self.solution.sample.absorption
        return {key.name: absorption.groups(at) for at, key in enumerate(absorption.effects)} if absorption else {}

    @property
    def dropped_terms(self) -> tuple[str, ...]:
        """Terms and instruments left out as collinear, constant or absorbed."""
        used = {
            *self.solution.columns,
            *(set(self.design.columns["instrument"]) & set(self.solution.factor.kept.tolist())),
        }
        names = self.design.names
        return tuple(
            name
            for term in self.design.terms
            for name in ([names[column] for column in term.span if column not in used] if term.size else [term.name])
        )

    @property
    def dropped_rows(self) -> Mapping[str, int]:
        """The number of rows left out, by cause."""
        return MappingProxyType(self.solution.factor.moments.dropped_rows)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        from leastwise.model.notes import notes_on

        return tuple(notes_on(self))

    def frame(self, columns: Mapping[str, Any]) -> Any:
        """A frame of the kind that the data came in."""
        return build_frame(self.frame_library, columns)

    def tidy(self, level: float | None = None) -> Any:
        """One row per term: `term`, `estimate`, `std_error`, `statistic`, `p_value`, `conf_low`, `conf_high`."""
        own = self.inference if level is None else infer(self.spread, self.solution.estimate.coef, checked_level(level))
        return self.frame(tidy_columns(list(self.terms), own))

    def anova(self) -> Any:
        """The explained, residual and total sums of squares. F is the classical one, whatever the covariance."""
        from leastwise.model.anova import anova_columns

        return self.frame(anova_columns(self))

    def effects(self) -> Any:
        """The absorbed effects as a frame of `effect`, `level` and `estimate`."""
        if not self.absorbed_effects:
            raise LeastwiseError("This fit has no absorbed effects. Absorb some with 'y ~ x | firm'.")
        return self.frame(effects_columns(self.absorbed_effects))

    def residuals(self) -> Any:
        """Outcome minus fitted value, unweighted, for every input row; missing where the row was dropped."""
        from leastwise.model.prediction import aligned

        return aligned(self, "residual")

    def fitted(self) -> Any:
        """For every input row; missing where the row was dropped."""
        from leastwise.model.prediction import aligned

        return aligned(self, "fitted")

    def predict(
        self,
        new: Any = None,
        interval: str | None = None,
        *,
        level: float | None = None,
        original_units: bool = False,
        output: str | Path | None = None,
    ) -> Any:
        """A frame with `fit`, and with an `interval` also `low` and `high`, for each row of `new`.

        Args:
            new: Any kind of data; the fit's own if not given.
            interval: `"confidence"` for the mean, or `"prediction"` for one new outcome.
            original_units: For a log outcome, undo the log, with Duan's smearing correction.
            output: A CSV or Parquet path to stream the predictions to. The path is then returned.
        """
        from leastwise.model.prediction import predict

        return predict(self, new, interval, level, original_units, output)

    def with_vcov(self, vcov: str | None = None, **options: Any) -> "Fit":
        """The same estimates with other standard errors: `vcov`, `cluster`, `time`, `panel`, `lags`, `level`,
        `draws` or `seed`."""
        from leastwise.model.refitting import with_vcov

        return with_vcov(self, vcov, options)

    def refit(self, formula: str | None = None, *, estimator: str | None = None, **options: Any) -> "Fit":
        """The same call on the same data, with these changes. An option set to None is removed."""
        from leastwise.model.fitting import run

        return run(self.call.changed(formula, estimator, **options))

    def to_dict(self) -> dict[str, Any]:
        """The results as plain values that strict JSON can hold."""
        from leastwise.model.export import fit_record

        return fit_record(self)

    def __str__(self) -> str:
        from leastwise.model.display import fit_text

        return fit_text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from leastwise.model.display import fit_html

        return fit_html(self)


def tidy_columns(terms: list[str], inference: Inference) -> dict[str, Any]:
    values = (inference.estimate, inference.se, inference.t, inference.p, inference.low, inference.high)
    return {"term": terms, **{name: column.copy() for name, column in zip(TIDY_COLUMNS, values, strict=True)}}
