"""Other standard errors for the same estimates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.model.defaults import choose_covariance
from leastwise.model.estimation import Estimation, estimate, estimated_covariance
from leastwise.model.results import Results

_NAMING_COLUMNS = ("cluster", "time", "panel")


def with_other_covariance(fit: Results, sample: Sample, options: Mapping[str, Any]) -> Estimation:
    """`options` holds only what was given."""
    stale = {} if options.keys() == {"level"} else dict.fromkeys(("vcov", "lags", "draws", "seed"))
    call, estimator, solution = fit.specification.changed(**{**stale, **options}), fit.estimator, fit.solution
    if all(call.options.get(name) == fit.specification.options.get(name) for name in _NAMING_COLUMNS):
        kind, notes = choose_covariance(call, estimator, sample)
        if estimator.for_covariance(kind) is estimator:
            variance = estimated_covariance(estimator, kind, sample, solution)
            return Estimation(call, estimator, sample, solution, variance, tuple(notes))
    # New columns are read together with the old ones, in case the frame has been reordered since.
    other = estimate(call)
    if (nobs := other.solution.estimate.nobs) != fit.nobs:
        raise LeastwiseError(
            f"These options would change the rows used, from {fit.nobs:,} to {nobs:,}, because a column has "
            "missing values or the data has changed. Fit the model again with them."
        )
    scale = np.linalg.norm(solution.estimate.bread_factor, axis=1) * np.sqrt(np.nan_to_num(fit.ssr))
    if other.solution.terms != fit.terms or not np.allclose(other.solution.coef, solution.coef, 1e-8, 1e-8 * scale):
        raise LeastwiseError("These options would change the estimates, or the data has changed. Fit the model again.")
    return other
