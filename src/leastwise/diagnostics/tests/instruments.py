"""The tests of a two-stage fit, on the fit's kind of covariance."""

from leastwise.diagnostics.tests.analysis import unavailable
from leastwise.model.fit import Fit, require_fit
from leastwise.vcov.records import Test

_NO_INSTRUMENTS = "It needs instruments, as in 'y ~ x | d ~ z'."


def weak_instruments(fit: Fit) -> Test:
    """The first-stage F of the endogenous regressor that the instruments predict least well."""
    require_fit(fit, "weak_instruments")
    if summary := fit.statistics.instruments:
        return summary.weakest
    return unavailable("First-stage F", "the instruments do not predict the regressor", _NO_INSTRUMENTS)


def wu_hausman(fit: Fit) -> Test:
    """Whether least squares and two-stage least squares differ by more than chance."""
    require_fit(fit, "wu_hausman")
    if summary := fit.statistics.instruments:
        return summary.wu_hausman
    return unavailable("Wu-Hausman", "the instrumented regressors are exogenous", _NO_INSTRUMENTS)


def sargan(fit: Fit) -> Test:
    """Whether the instruments agree with each other. A robust fit gets Hansen's J."""
    require_fit(fit, "sargan")
    if summary := fit.statistics.instruments:
        return summary.sargan
    return unavailable("Sargan", "all instruments are valid", _NO_INSTRUMENTS)
