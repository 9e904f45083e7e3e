"""Two-stage least squares."""

from dataclasses import dataclass

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.factor import Factor, factorise
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError, listing
from leastwise.estimators.estimator import Estimator
from leastwise.estimators.solution import Solution, absorbed_rank, require_enough_rows, require_regressor
from leastwise.estimators.stages import Stages, independent_columns
from leastwise.estimators.weak_instruments import RobustToWeakness
from leastwise.hints import keyword
from leastwise.vcov.covariance import Covariance, CovarianceEstimate, Inversion
from leastwise.vcov.estimate import regress


@dataclass(frozen=True, eq=False)
class TwoStageLeastSquares(Estimator):
    """β = (X'PX)⁻¹X'Py, where P projects on the instruments and the exogenous terms."""

    name, method = "ols", "iv"
    title, abbreviation = "Two-stage least squares", "2SLS"
    linear = instrumented = absorbs_effects = absorbs_slopes = True
    orthogonal_residuals = has_leverage = inverts_tests = True
    has_textbook_interval = True

    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        sample, factor = factorise(sample)
        return sample, _two_stage(sample, factor)

    def inversion(self, sample: Sample, solution: Solution, vcov: CovarianceEstimate) -> Inversion | None:
        return RobustToWeakness.of(sample, solution, vcov)

    def for_covariance(self, kind: Covariance) -> Estimator:
        if kind.resamples:
            raise LeastwiseError(
                "The wild bootstrap of least-squares residuals does not apply to instruments. "
                "The default intervals are made for small samples, so leave out " + keyword("vcov") + "."
            )
        return self


def _two_stage(sample: Sample, factor: Factor) -> Solution:
    design, stages, coordinates = sample.design, Stages.of(sample, factor), factor.coordinates
    require_enough_rows(sample, factor.moments.count)
    candidates = np.array(design.columns["endogenous"], dtype=int)
    varying = coordinates[int(design.formula.intercept) :, candidates]
    endogenous = candidates[
        independent_columns(coordinates[stages.exogenous :, candidates], np.linalg.norm(varying, axis=0))
    ]
    if not len(endogenous):
        names = listing(term.name for term in design.terms if term.role == "endogenous")
        raise LeastwiseError(f"The endogenous {names} does not vary apart from the other terms or absorbed effects.")
    lengths = np.linalg.norm(coordinates[stages.exogenous :, endogenous], axis=0)
    identified = independent_columns(coordinates[stages.excluded, endogenous], lengths)
    if len(identified) < len(endogenous):
        raise _unidentified(sample, factor, np.delete(endogenous, identified), len(endogenous), stages)
    columns = [*factor.kept[: stages.exogenous].tolist(), *endogenous.tolist()]
    require_regressor(sample, columns)
    instruments = np.eye(len(coordinates), stages.instrumented)
    estimate = regress(
        factor, coordinates[:, design.width - 1], coordinates[:, columns], absorbed_rank(sample), instruments
    )
    return Solution(design, factor, estimate, columns, instrument_rank=stages.instrumented)


def _unidentified(sample: Sample, factor: Factor, columns: Array, needed: int, stages: Stages) -> LeastwiseError:
    design = sample.design
    lost = [design.names[column] for column in design.columns["instrument"] if column not in factor.kept]
    usable = stages.instrumented - stages.exogenous
    cause = (
        f"{needed} endogenous regressor(s) need as many instruments, and there are {usable}"
        if usable < needed
        else "the instruments do not predict it apart from the other regressors"
    )
    dropped = f" The instrument {listing(lost)} was dropped as collinear or absorbed." if lost else ""
    names = listing(design.names[column] for column in columns)
    return LeastwiseError(f"{names} is not identified: {cause}.{dropped} Add an instrument.")
