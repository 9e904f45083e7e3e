"""What is reported beside the coefficients. Some of it takes further passes, so each part waits to be asked for."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from leastwise.engine.clock import Clock
from leastwise.formula.expressions import Expression
from leastwise.model.absorbed import AbsorbedEffect, estimated_effects
from leastwise.model.deviance import Deviance, deviance
from leastwise.model.estimation import Estimation
from leastwise.model.event_study import EventStudy, event_studies
from leastwise.model.fitted_range import FittedRange
from leastwise.model.goodness import Goodness, goodness
from leastwise.model.importance import importance
from leastwise.model.instrumented import InstrumentSummary, summarise_instruments
from leastwise.model.new_errors import NewErrors
from leastwise.model.notes import lost_rows, notes_on
from leastwise.model.other_reference import OtherReference, other_references
from leastwise.model.series_end import SeriesEnd, series_end
from leastwise.vcov.records import Test
from leastwise.vcov.wald import Inference, infer, joint_test


class NewRows(NamedTuple):
    """How new data must be read to match the fit.

    Lags count on the `clock` within each `panel`. `universal` names the times in a zone that count in UTC,
    and `weights` computes each row's precision. `offset` is added to the linear predictor.
    """

    clock: Clock | None
    panel: tuple[str, ...]
    universal: frozenset[str]
    weights: Expression | None
    offset: Expression | None


class Statistics:
    def __init__(self, estimation: Estimation) -> None:
        self._fit = estimation

    def __getstate__(self) -> dict[str, Any]:
        """Every part, and nothing that refers to the data."""
        parts = (name for name, member in vars(Statistics).items() if isinstance(member, cached_property))
        return {name: getattr(self, name) for name in parts}

    @cached_property
    def inference(self) -> Inference:
        return infer(self._fit.variance, self._fit.solution.coef, self._fit.specification.level)

    @cached_property
    def other_contrasts(self) -> tuple[tuple[OtherReference, Inference], ...]:
        """For each category whose reference level leaves its terms without standard errors."""
        solution, vcov, level = self._fit.solution, self._fit.variance, self._fit.specification.level
        return tuple(
            (other, infer(vcov, other.weights @ solution.coef, level, other.weights))
            for other in other_references(solution, vcov)
        )

    @cached_property
    def goodness(self) -> Goodness:
        return goodness(self._fit.estimator, self._fit.solution)

    @cached_property
    def deviance(self) -> Deviance:
        return deviance(self._fit)

    @cached_property
    def overall_test(self) -> Test:
        """That all slopes are zero. Terms with no standard error are left out."""
        solution, vcov = self._fit.solution, self._fit.variance
        slopes = np.array(solution.columns, dtype=int) > 0
        every, null = np.eye(len(slopes))[slopes], "all slopes are zero"
        weights = np.vstack([every[~np.isnan(vcov.se[slopes])], *(other.weights for other, _ in self.other_contrasts)])
        if not len(weights):
            weights = every
        elif len(weights) < len(every):
            null = "all slopes that have a standard error are zero"
        return joint_test(vcov, weights, weights @ solution.coef, "Overall F", null)

    @cached_property
    def instruments(self) -> InstrumentSummary | None:
        return summarise_instruments(self._fit) if self._fit.estimator.instrumented else None

    @cached_property
    def event_studies(self) -> tuple[EventStudy, ...]:
        return event_studies(self._fit)

    @cached_property
    def absorbed_effects(self) -> tuple[AbsorbedEffect, ...]:
        return estimated_effects(self._fit.sample, self._fit.solution)

    @cached_property
    def absorbed_groups(self) -> dict[str, int]:
        """The number of groups in each absorbed effect."""
        fixed_effects = self._fit.sample.fixed_effects
        return (
            {key.name: fixed_effects.groups(at) for at, key in enumerate(fixed_effects.effects)}
            if fixed_effects
            else {}
        )

    @cached_property
    def new_rows(self) -> NewRows:
        sample, weights = self._fit.sample, self._fit.specification.expression("weights")
        offset = sample.recipe.selection.offset
        if sample.timeline and sample.design.formula.has_lags:
            return NewRows(sample.timeline.clock, sample.timeline.panel, sample.universal, weights, offset)
        return NewRows(None, (), sample.universal, weights, offset)

    @cached_property
    def new_errors(self) -> NewErrors | None:
        fit = self._fit
        return NewErrors.of(fit) if fit.estimator.fits_rows and fit.solution.estimate.df_resid > 0 else None

    @cached_property
    def fitted_range(self) -> FittedRange:
        return FittedRange.of(self._fit.sample)

    @cached_property
    def importance(self) -> dict[str, float]:
        return importance(self._fit, self.absorbed_effects) if self._fit.estimator.fits_rows else {}

    @cached_property
    def series_end(self) -> SeriesEnd | None:
        return series_end(self._fit)

    @cached_property
    def lost_rows(self) -> str:
        return lost_rows(self._fit)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return tuple(notes_on(self._fit))
