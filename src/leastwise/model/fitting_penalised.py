"""`ridge` and `lasso`."""

from collections.abc import Iterable, Sequence
from typing import Literal

from leastwise.io.frames import Data
from leastwise.model.fit import Fit
from leastwise.model.fitting import fitted
from leastwise.model.keywords import Vcov, checks_keywords


@checks_keywords
def ridge(
    formula: str,
    data: Data,
    *,
    penalty: float | None = None,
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
    """Ridge regression, which minimises SSR + penalty·Σ(βⱼ·sdⱼ)² (Hoerl and Kennard 1970).

    The estimates are in the original units. They are shrunken, and so have no standard errors.

    Args:
        penalty: If not given, leave-one-out cross-validation chooses it.
        formula, data, vcov, cluster, weights, freq, time, panel, lags, level, draws, seed,
            exclude, where, focus, impute: As for `ols`.

    Returns:
        A `Fit`.

    Example:
        >>> fit = lw.ridge("wage ~ education + tenure", lw.example("wages"), penalty=100)
        >>> fit.effective_df < 3
        True
    """
    return fitted("ridge", locals())


@checks_keywords
def lasso(
    formula: str,
    data: Data,
    *,
    penalty: float | None = None,
    mix: float | None = None,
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
    """The lasso, which minimises SSR/(2n) + penalty·Σ|βⱼ|·sdⱼ, and so sets some terms to zero (Tibshirani 1996).

    The estimates are in the original units. They are shrunken, and so have no standard errors.

    Args:
        penalty: If not given, ten-fold cross-validation chooses it. Its folds keep a `cluster` whole, and roll forward
            under `time`.
        mix: The lasso's share of the penalty, above 0 and up to 1, which is the default. The rest is a ridge penalty,
            which keeps related terms together (the elastic net of Zou and Hastie 2005).
        seed: Of the folds.
        formula, data, vcov, cluster, weights, freq, time, panel, lags, level, draws,
            exclude, where, focus, impute: As for `ols`.

    Returns:
        A `Fit`.

    Example:
        >>> fit = lw.lasso("wage ~ education + tenure + dependents", lw.example("wages"), penalty=0.5)
        >>> fit.coef["dependents"]
        0.0
    """
    return fitted("lasso", locals())
