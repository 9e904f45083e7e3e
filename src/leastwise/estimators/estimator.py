"""The interface of every estimator."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Literal, NamedTuple

from leastwise.blocks.arrays import Array
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.event_path import EventPath
from leastwise.estimators.likelihoods import Likelihood
from leastwise.estimators.solution import Solution
from leastwise.formula.terms import Formula
from leastwise.hints import keyword
from leastwise.vcov.cluster_leverage import ClusterLeverageAdjusted
from leastwise.vcov.clustered import Clustered
from leastwise.vcov.covariance import Covariance, CovarianceEstimate, Inversion
from leastwise.vcov.heteroskedastic import BELL_MCCAFFREY, Heteroskedastic
from leastwise.vcov.prewhitened import Prewhitened
from leastwise.vcov.serial import NeweyWest


class Option(NamedTuple):
    """A keyword of one estimator's own, and its flag on the command line.

    A "matrix" may also be one of `words`. An option with an `example` must be given.
    """

    name: str
    kind: Literal["number", "count", "range", "text", "numbers by term", "matrix"]
    metavar: str
    help: str
    words: tuple[str, ...] = ()
    example: str = ""


@dataclass(frozen=True, eq=False)
class Estimator(ABC):
    """Turns a sample into a solution. Its fields are its options, already checked.

    The rest of the library asks for the capabilities below, and never for a name. Their defaults claim nothing, so a
    new estimator is refused whatever it has not said that it supports.
    """

    # The function and command that users call, and what `fit.method` says.
    name: ClassVar[str]
    method: ClassVar[str]
    options: ClassVar[tuple[Option, ...]] = ()
    # For the command line's help: one line, then the arguments of some calls.
    summary: ClassVar[str] = ""
    examples: ClassVar[tuple[str, ...]] = ()

    absorbs_effects: ClassVar[bool] = False
    absorbs_slopes: ClassVar[bool] = False
    instrumented: ClassVar[bool] = False
    # One regression describes all its rows, so it has fitted values. If not, it also absorbs the effects itself.
    fits_rows: ClassVar[bool] = True
    has_standard_errors: ClassVar[bool] = True
    # The covariances that adjust for leverage apply, and are its defaults. The wild bootstrap is a further claim.
    has_leverage: ClassVar[bool] = False
    bootstraps: ClassVar[bool] = False
    # It has an `inversion`, which its default p-values and intervals then come from.
    inverts_tests: ClassVar[bool] = False
    # The fitted value is the linear predictor, so a coefficient is a slope of the outcome.
    linear: ClassVar[bool] = False
    # Or else the mean is a function of it, and the fit maximises this likelihood.
    likelihood: ClassVar[Likelihood | None] = None
    # Its residuals are orthogonal to its regressors or instruments, so that the tests can use them as they are.
    orthogonal_residuals: ClassVar[bool] = False
    # It is least squares, perhaps on transformed rows, and so has sums of squares and a normal likelihood.
    least_squares: ClassVar[bool] = False
    # It is least squares on the rows as they were given, so the algebra of omitted variables holds.
    ordinary: ClassVar[bool] = False
    # It sets the rows' weights itself, and then also combines rows with each other.
    weighs_rows: ClassVar[bool] = False
    mixes_rows: ClassVar[bool] = False
    # Under classical errors it says how a new error is distributed.
    has_textbook_interval: ClassVar[bool] = False
    # The faults that it remedies.
    models_variance: ClassVar[bool] = False
    models_autocorrelation: ClassVar[bool] = False
    models_unit_effects: ClassVar[bool] = False
    corrects_measurement_error: ClassVar[bool] = False
    shrinks: ClassVar[bool] = False

    # Names the bread, where it is not that of least squares.
    sandwich: ClassVar[str] = ""
    # What to do where an estimate rests on a single cluster, if that is not plain.
    instead_of_lone_cluster: ClassVar[str] = ""

    @classmethod
    def of(cls, formula: Formula, options: Mapping[str, Any]) -> "Estimator":
        """Check the call, whose `options` are all that were given, and choose among any variants."""
        return cls()

    @abstractmethod
    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        """The solution, and the sample whose working columns it refers to: shifted, absorbed and weighted."""

    @property
    @abstractmethod
    def title(self) -> str:
        """The heading of a printed fit."""

    @property
    def abbreviation(self) -> str:
        """For a table's row of estimators."""
        return self.title

    @property
    def description(self) -> str:
        """As a paper's methods would name it, after "by"."""
        return self.title.lower()

    @property
    def caveat(self) -> str:
        """A sentence on how to read the estimates, if they need one."""
        return ""

    @property
    def quantile(self) -> float | None:
        """The quantile of the outcome that it describes, or None for the mean."""
        return None

    @property
    def tilts_residuals(self) -> bool:
        """Whether the residuals are meant to be correlated with the regressors."""
        return self.shrinks or self.corrects_measurement_error

    def mean(self, linear_predictor: Array) -> Array:
        """The inverse of the link."""
        return self.likelihood.mean(linear_predictor) if self.likelihood else linear_predictor

    @property
    def default_covariance(self) -> Covariance:
        """For independent rows."""
        return BELL_MCCAFFREY if self.has_leverage else Heteroskedastic(df_corrected=True)

    @property
    def default_clustered(self) -> Covariance:
        return ClusterLeverageAdjusted(bounded=True) if self.has_leverage else Clustered()

    @property
    def default_serial(self) -> Covariance:
        return Prewhitened() if self.has_leverage else NeweyWest()

    @property
    def followed_unit(self) -> tuple[str, ...]:
        """The columns of any unit that the method follows over time, by which errors are then clustered."""
        return ()

    def covariance(self, kind: Covariance, sample: Sample, solution: Solution) -> CovarianceEstimate:
        return kind.estimate(sample, solution.estimate)

    def event_path(self, kind: Covariance, solution: Solution) -> EventPath | None:
        """The effects by the time since a treatment's adoption, if it estimates such a thing."""
        return None

    @property
    def earliest_shown(self) -> float:
        """The first of those times that was asked for."""
        return -math.inf

    def inversion(self, sample: Sample, solution: Solution, vcov: CovarianceEstimate) -> Inversion | None:
        """Tests that hold where the t test on `vcov` does not, if this solution has any."""
        return None

    def for_covariance(self, kind: Covariance) -> "Estimator":
        """The variant whose solution suits this covariance, or an error if none does."""
        applies = self.bootstraps if kind.resamples else self.has_leverage or not kind.needs_leverage
        if self.has_standard_errors and not applies:
            raise LeastwiseError(
                keyword("vcov", kind.name)
                + f" is built on least-squares residuals, so it does not apply to {self.description}. "
                "Use the default, 'iid', 'HC1', 'CR1', 'NW' or 'DK'."
            )
        return self


def is_between(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and low <= float(value) <= high
