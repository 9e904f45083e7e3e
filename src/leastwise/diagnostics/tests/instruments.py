"""The tests of a two-stage fit, on the fit's kind of covariance."""

from leastwise.diagnostics.tests.analysis import unavailable
from leastwise.model.fit import Fit, require_fit
from leastwise.vcov.records import Test

_NO_INSTRUMENTS = "It needs instruments, as in 'y ~ x | d ~ z'."


def weak_instruments(fit: Fit) -> Test:
    """The first-stage F of the endogenous regressor that the instruments predict least well.

    It tests π = 0 in d = Zπ + Xγ + v, given any other endogenous terms (Sanderson and Windmeijer 2016).

    Args:
        fit: The fit to test.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("wage ~ 1 | education ~ experience + tenure", lw.example("wages"))
        >>> 0 <= lw.diagnostics.weak_instruments(fit).p <= 1
        True
    """
    require_fit(fit, "weak_instruments")
    if summary := fit.statistics.instruments:
        return summary.weakest
    return unavailable("First-stage F", "the instruments do not predict the regressor", _NO_INSTRUMENTS)


def effective_f(fit: Fit) -> Test:
    """The strength of the instruments for one endogenous regressor, whatever the errors' covariance.

    It is π'Z'Zπ / tr(V Z'Z), for first-stage coefficients π with covariance V (Montiel Olea and Pflueger 2013).
    Below 23.1 the instruments count as weak. With one instrument, or classical errors, it is the first-stage F.

    Args:
        fit: The fit to test.

    Returns:
        A `Test` with no p-value, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("wage ~ 1 | education ~ experience + tenure", lw.example("wages"))
        >>> lw.diagnostics.effective_f(fit).statistic > 10
        True
    """
    require_fit(fit, "effective_f")
    if summary := fit.statistics.instruments:
        return summary.effective_f
    return unavailable("Effective F", "the instruments are weak", _NO_INSTRUMENTS)


def wu_hausman(fit: Fit) -> Test:
    """Whether least squares and two-stage least squares differ by more than chance.

    It tests δ = 0 in y = Xβ + v̂δ + e, for the first-stage residuals v̂ (Wu 1973; Hausman 1978).

    Args:
        fit: The fit to test.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("wage ~ 1 | education ~ experience + tenure", lw.example("wages"))
        >>> 0 <= lw.diagnostics.wu_hausman(fit).p <= 1
        True
    """
    require_fit(fit, "wu_hausman")
    if summary := fit.statistics.instruments:
        return summary.wu_hausman
    return unavailable("Wu-Hausman", "the instrumented regressors are exogenous", _NO_INSTRUMENTS)


def sargan(fit: Fit) -> Test:
    """Whether the instruments agree with each other. A robust fit gets Hansen's J.

    The statistic is n·R² of the residuals on the instruments, against χ² (Sargan 1958; Hansen 1982).

    Args:
        fit: The fit to test.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.ols("wage ~ 1 | education ~ experience + tenure", lw.example("wages"))
        >>> 0 <= lw.diagnostics.sargan(fit).p <= 1
        True
    """
    require_fit(fit, "sargan")
    if summary := fit.statistics.instruments:
        return summary.sargan
    return unavailable("Sargan", "all instruments are valid", _NO_INSTRUMENTS)
