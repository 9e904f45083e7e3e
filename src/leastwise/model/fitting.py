"""`ols` and its kin. Each spells out its keywords, so that an editor can offer them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from leastwise.estimators.catalog import estimator_named
from leastwise.io.frames import Data
from leastwise.model.fit import Fit, run
from leastwise.model.keywords import Errors, Vcov, checks_keywords, given_keywords
from leastwise.model.specification import Specification


def fitted(name: str, arguments: Mapping[str, Any]) -> Fit:
    options = given_keywords(arguments, "formula", "data")
    return run(Specification.of(estimator_named(name), arguments["formula"], arguments["data"], options))


@checks_keywords
def ols(
    formula: str,
    data: Data,
    *,
    vcov: Vcov | None = None,
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    freq: str | None = None,
    time: str | None = None,
    panel: str | None = None,
    lags: int | None = None,
    level: float | None = None,
    draws: int | None = None,
    seed: int | None = None,
    exclude: Iterable[int] | None = None,
    where: str | None = None,
    focus: str | Sequence[str] | None = None,
    impute: Literal["indicator"] | None = None,
) -> Fit:
    """Least squares: ordinary, weighted, two-stage, or with absorbed effects.

    β = (X'WX)⁻¹X'Wy. Absorbed effects are first taken out of every column (Frisch and Waugh 1933; Lovell 1963), and
    with instruments X is replaced by its first-stage fit (Theil 1953).

    Args:
        formula: Such as `"log(wage) ~ education + experience^2"`, `"y ~ x | firm + year"` or `"y ~ x | d ~ z"`.
        data: A pandas, polars, Arrow or Dask frame, a lazy frame, a dict of arrays, or a path or glob.
        vcov: `iid`, `HC0` to `HC3`, `CR1` to `CR3`, `NW`, `DK`, `bootstrap`, or a `fit.vcov`. The default is robust,
            and follows from `cluster`, `panel`, `time` and the absorbed effects.
        cluster: A column, or two, whose groups of rows may have related errors.
        weights: A column of precisions (inverse variances, up to a scale), or arithmetic such as `"1 / income"`.
        freq: A column that counts how many times each row occurs.
        time: The column that orders rows in time.
        panel: The column that names the unit observed over time.
        lags: The window of `NW` or `DK`, in time steps.
        level: Of the intervals; 0.95 if not given.
        draws, seed: Of the bootstrap; 9,999 and 0 if not given.
        exclude: Rows to leave out, counted from 0.
        where: A condition such as `"age >= 18 & region != 'west'"`. The fit is that of the rows that meet it.
        focus: The variables or terms of interest; the rest are controls. It changes no estimate. The table, `check`,
            `explain`, plots and the report lead with them.
        impute: `"indicator"` keeps rows that lack a regressor, for prediction. A number gets its mean and an indicator
            `missing(x)`, and a category the level "(missing)".

    Returns:
        A `Fit`.

    Example:
        >>> fit = lw.ols("log(wage) ~ education + experience + gender", lw.example("wages"), cluster="occupation")
        >>> round(fit.coef["education"], 3), fit.vcov
        (0.091, 'CR2')
    """
    return fitted("ols", locals())


@checks_keywords
def liml(
    formula: str,
    data: Data,
    *,
    vcov: Vcov | None = None,
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    freq: str | None = None,
    time: str | None = None,
    panel: str | None = None,
    lags: int | None = None,
    level: float | None = None,
    draws: int | None = None,
    seed: int | None = None,
    exclude: Iterable[int] | None = None,
    where: str | None = None,
    focus: str | Sequence[str] | None = None,
    impute: Literal["indicator"] | None = None,
) -> Fit:
    """Limited-information maximum likelihood, for instruments that are many or not very strong.

    β = (X'(I - κM)X)⁻¹X'(I - κM)y, where M leaves what the instruments do not fit, and κ is the least ratio of the
    residual sums of squares without and with them (Anderson and Rubin 1949). With as many instruments as endogenous
    regressors it is two-stage least squares.

    Args:
        formula: With instruments, such as `"y ~ x | d ~ z1 + z2"`.
        data, vcov, cluster, weights, freq, time, panel, lags, level, draws, seed, exclude, where, focus,
            impute: As for `ols`.

    Returns:
        A `Fit`.

    Example:
        >>> lw.liml("wage ~ 1 | education ~ experience + tenure", lw.example("wages")).method
        'liml'
    """
    return fitted("liml", locals())


@checks_keywords
def gls(
    formula: str,
    data: Data,
    *,
    errors: Errors | None = None,
    vcov: Vcov | None = None,
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    freq: str | None = None,
    time: str | None = None,
    panel: str | None = None,
    lags: int | None = None,
    level: float | None = None,
    draws: int | None = None,
    seed: int | None = None,
    exclude: Iterable[int] | None = None,
    where: str | None = None,
    focus: str | Sequence[str] | None = None,
    impute: Literal["indicator"] | None = None,
) -> Fit:
    """Generalised least squares, β = (X'Ω⁻¹X)⁻¹X'Ω⁻¹y for errors of covariance Ω (Aitken 1935).

    Args:
        errors: `"ar1"` for iterated Prais-Winsten (needs `time`); `"hetero"` for weights from a regression of
            log squared residuals; `"random"` for random effects of the `panel` (Swamy and Arora 1972); or the errors'
            covariance up to a scale, as a matrix with one row per row of the data or a vector of variances.
        formula, data, vcov, cluster, weights, freq, time, panel, lags, level, draws, seed,
            exclude, where, focus, impute: As for `ols`.

    Returns:
        A `Fit`.

    Example:
        >>> fit = lw.gls("inflation ~ unemployment", lw.example("macro"), errors="ar1", time="quarter")
        >>> 0 < fit.rho < 1
        True
    """
    return fitted("gls", locals())


@checks_keywords
def lad(
    formula: str,
    data: Data,
    *,
    quantile: float | None = None,
    vcov: Vcov | None = None,
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    freq: str | None = None,
    time: str | None = None,
    panel: str | None = None,
    lags: int | None = None,
    level: float | None = None,
    draws: int | None = None,
    seed: int | None = None,
    exclude: Iterable[int] | None = None,
    where: str | None = None,
    focus: str | Sequence[str] | None = None,
    impute: Literal["indicator"] | None = None,
) -> Fit:
    """Least absolute deviations, or regression at another quantile τ.

    It minimises Σ eᵢ(τ - 1[eᵢ < 0]) (Koenker and Bassett 1978), with Powell's (1991) kernel sandwich for the errors.
    Default p-values and intervals invert a test on the signs of the residuals.

    Args:
        quantile: τ, between 0 and 1; the median if not given.
        formula, data, vcov, cluster, weights, freq, time, panel, lags, level, draws, seed,
            exclude, where, focus, impute: As for `ols`.

    Returns:
        A `Fit`.

    Example:
        >>> fit = lw.lad("wage ~ education", lw.example("wages"), quantile=0.9)
        >>> round((fit.residuals() < 0).mean(), 1)
        0.9
    """
    return fitted("lad", locals())


@checks_keywords
def eiv(
    formula: str,
    data: Data,
    *,
    reliability: Mapping[str, float] | None = None,
    vcov: Vcov | None = None,
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    freq: str | None = None,
    time: str | None = None,
    panel: str | None = None,
    lags: int | None = None,
    level: float | None = None,
    draws: int | None = None,
    seed: int | None = None,
    exclude: Iterable[int] | None = None,
    where: str | None = None,
    focus: str | Sequence[str] | None = None,
    impute: Literal["indicator"] | None = None,
) -> Fit:
    """Regression corrected for measurement error, β = (X'X - D)⁻¹X'y (Fuller 1987).

    D holds the share 1 - reliability of each column's centred sum of squares.

    Args:
        reliability: For each mismeasured term, the share of its variance that is not noise.
        formula, data, vcov, cluster, weights, freq, time, panel, lags, level, draws, seed,
            exclude, where, focus, impute: As for `ols`.

    Returns:
        A `Fit`.

    Example:
        >>> fit = lw.eiv("wage ~ education", lw.example("wages"), reliability={"education": 0.9})
        >>> round(fit.coef["education"], 3)
        0.602
    """
    return fitted("eiv", locals())
