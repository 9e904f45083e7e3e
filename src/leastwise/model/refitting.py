"""Other standard errors for the same estimates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from leastwise.errors import LeastwiseError, suggestion
from leastwise.model.defaults import choose_plan
from leastwise.model.fit import Fit
from leastwise.model.fitting import run, solution_covariance

_OPTIONS = ("cluster", "time", "panel", "lags", "level", "draws", "seed")


def with_vcov(fit: Fit, vcov: str | None, options: Mapping[str, Any]) -> Fit:
    for name in options.keys() - _OPTIONS:
        raise LeastwiseError(f"with_vcov has no option {name!r}. {suggestion(name, _OPTIONS)}")
    only_level = vcov is None and options.keys() == {"level"}
    stale = {} if only_level else dict.fromkeys(("vcov", "lags", "draws", "seed"))
    call = fit.call.changed(**{**stale, **({"vcov": vcov} if vcov is not None else {}), **options})
    if fit.method != "known" and all(call.options.get(name) == fit.call.options.get(name) for name in _OPTIONS[:3]):
        plan, notes = choose_plan(call, fit.sample, fit.keys)
        return Fit.assemble(call, fit.solution, fit.keys, plan, solution_covariance(fit.solution, plan), notes)
    # New columns are read together with the old ones, in case the frame has been reordered since.
    other = run(call)
    if other.nobs != fit.nobs:
        raise LeastwiseError(
            f"These options would change the rows used, from {fit.nobs:,} to {other.nobs:,}, because a column has "
            "missing values or the data has changed. Fit the model again with them."
        )
    scale = np.linalg.norm(fit.solution.estimate.to_terms, axis=1) * np.sqrt(fit.ssr)
    if other.terms != fit.terms or not np.allclose(
        other.solution.estimate.coef, fit.solution.estimate.coef, 1e-8, 1e-8 * scale
    ):
        raise LeastwiseError("These options would change the estimates, or the data has changed. Fit the model again.")
    return other
