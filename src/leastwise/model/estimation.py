"""From a specification to its estimates."""

from dataclasses import dataclass, replace

import numpy as np

from leastwise.blocks.memory import within_memory
from leastwise.blocks.one_reading import OneReading
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.estimator import Estimator
from leastwise.estimators.solution import Solution
from leastwise.model.defaults import choose_covariance
from leastwise.model.focus import focus_names, require_in_model
from leastwise.model.sampling import open_sample
from leastwise.model.specification import Specification
from leastwise.vcov.covariance import Covariance, CovarianceEstimate


@dataclass(frozen=True, eq=False)
class Estimation:
    """The work behind a fit, still joined to its data. `notes` are on the choice of covariance."""

    specification: Specification
    estimator: Estimator
    sample: Sample
    solution: Solution
    variance: CovarianceEstimate
    notes: tuple[str, ...]


def estimate(specification: Specification) -> Estimation:
    formula = specification.parsed()
    estimator = specification.estimator(formula)
    with within_memory(), OneReading():
        sample = open_sample(specification, formula)
        _ = sample.design.names  # Two terms of one name are refused now, and not when the fit is first read.
        require_in_model(sample.design, focus_names(specification.options.get("focus")))
        kind, notes = choose_covariance(specification, estimator, sample)
        estimator = estimator.for_covariance(kind)
        sample, solution = estimator.fit(sample)
        variance = estimated_covariance(estimator, kind, sample, solution)
    if (last := max(specification.options.get("exclude", ()), default=-1)) >= solution.input_rows:
        raise LeastwiseError(f"exclude names row {last:,}, but the data's rows are 0 to {solution.input_rows - 1:,}.")
    return Estimation(specification, estimator, sample, solution, variance, tuple(notes))


def estimated_covariance(
    estimator: Estimator, kind: Covariance, sample: Sample, solution: Solution
) -> CovarianceEstimate:
    if not estimator.has_standard_errors:
        reason = "none, as shrunken estimates are biased" if estimator.shrinks else "none"
        return kind.unavailable(solution.estimate, reason)
    if not kind.inverted:
        return estimator.covariance(kind, sample, solution)
    vcov = replace(kind, inverted=False).estimate(sample, solution.estimate)
    inversion = estimator.inversion(sample, solution, vcov) if np.isfinite(vcov.meat).all() else None
    return replace(vcov, kind=replace(vcov.kind, inverted=True), inversion=inversion) if inversion else vcov
