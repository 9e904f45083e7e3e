"""`logit`, `probit` and `poisson`."""

from collections.abc import Iterable, Sequence
from typing import Literal

from leastwise.io.frames import Data
from leastwise.model.fit import Fit
from leastwise.model.fitting import fitted
from leastwise.model.keywords import Vcov, checks_keywords


@checks_keywords
def logit(
    formula: str,
    data: Data,
    *,
    offset: str | None = None,
    correction: Literal["none"] | None = None,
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
    """Logistic regression, P(y = 1) = 1 / (1 + exp(-x'β)), by maximum likelihood.

    Rows that the model predicts perfectly are dropped and named. The bias that absorbed effects in short groups cause
    is removed, by the conditional likelihood (Chamberlain 1980) or an adjusted score.

    Args:
        formula: Its outcome is 0 or 1, true or false, two labels of which the second is the event, or a share.
        offset: A column or expression that is added to x'β.
        correction: `"none"` leaves in the bias from short groups.
        weights: For a share, the number of trials behind it.
        data, vcov, cluster, freq, time, panel, lags, level, draws, seed, exclude, where, focus,
            impute: As for `ols`.

    Returns:
        A `Fit`. Its `coef` is on the scale of the link; `slopes`, `explain` and `predict` are on the outcome's.

    Example:
        >>> fit = lw.logit("married ~ education + experience", lw.example("wages"))
        >>> round(fit.coef["experience"], 3)
        0.066
    """
    return fitted("logit", locals())


@checks_keywords
def probit(
    formula: str,
    data: Data,
    *,
    offset: str | None = None,
    correction: Literal["none"] | None = None,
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
    """Probit regression, P(y = 1) = Φ(x'β), by maximum likelihood (Bliss 1935).

    As `logit`, but the bias from short groups has only the adjusted score (Fernández-Val 2009), and no exact cure.

    Args:
        formula, offset, correction, weights: As for `logit`.
        data, vcov, cluster, freq, time, panel, lags, level, draws, seed, exclude, where, focus,
            impute: As for `ols`.

    Returns:
        A `Fit`. Its `coef` is on the scale of the link; `slopes`, `explain` and `predict` are on the outcome's.

    Example:
        >>> fit = lw.probit("I(wage > 5) ~ education", lw.example("wages"))
        >>> round(float(lw.slopes(fit)["estimate"][0]), 2)
        0.07
    """
    return fitted("probit", locals())


@checks_keywords
def poisson(
    formula: str,
    data: Data,
    *,
    offset: str | None = None,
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
    """Poisson regression, E[y] = exp(x'β), for counts and for any other amount that may be zero.

    The estimates need only that mean to be right, and the default errors need no more (Santos Silva and Tenreyro 2006).
    Rows that the model predicts perfectly are dropped and named.

    Args:
        formula: Its outcome is any number that is not negative.
        offset: A column or expression that is added to x'β, such as `"log(population)"` for a rate.
        weights: A column or expression by which each row's part of the likelihood is multiplied.
        data, vcov, cluster, freq, time, panel, lags, level, draws, seed, exclude, where, focus,
            impute: As for `ols`.

    Returns:
        A `Fit`. Its `coef` is on the scale of the link; `slopes`, `explain` and `predict` are on the outcome's.

    Example:
        >>> fit = lw.poisson("dependents ~ education", lw.example("wages"))
        >>> round(fit.fitted().mean(), 3)
        1.044
    """
    return fitted("poisson", locals())
