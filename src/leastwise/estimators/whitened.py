"""What the forms of generalised least squares share: a fit to rows with independent, equally variable errors."""

from dataclasses import dataclass, replace

from leastwise.engine.rows import Whitening
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.least_squares import LeastSquaresFamily, fit_least_squares
from leastwise.estimators.solution import Extras, Solution
from leastwise.vcov.estimate import Estimate


@dataclass(frozen=True, eq=False)
class WhitenedLeastSquares(LeastSquaresFamily):
    """β = (X'Ω⁻¹X)⁻¹X'Ω⁻¹y (Aitken 1935)."""

    name = "gls"
    weighs_rows = True


def whitened(sample: Sample, whitening: Whitening, extras: Extras) -> tuple[Sample, Solution]:
    sample, solution = fit_least_squares(sample.changed(whitening=whitening))
    return sample, replace(solution, extras=extras)


def require_residuals(estimate: Estimate) -> None:
    if not estimate.ssr or estimate.df_resid < 1:
        raise LeastwiseError("The model fits perfectly, so there are no errors whose structure could be estimated.")
