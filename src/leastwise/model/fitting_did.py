"""`did`."""

from collections.abc import Iterable, Sequence
from typing import Literal

from leastwise.io.frames import Data
from leastwise.model.fit import Fit
from leastwise.model.fitting import fitted
from leastwise.model.keywords import Vcov, checks_keywords


@checks_keywords
def did(
    formula: str,
    data: Data,
    *,
    method: Literal["imputation", "cohort"] | None = None,
    window: int | tuple[int, int] | None = None,
    anticipation: int | None = None,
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
    """Difference in differences: the average effect on the treated rows, whenever each unit adopts.

    Unlike two-way fixed effects, it never uses a treated row as a comparison, so effects may differ between units and
    grow over time. It assumes that treated units would have moved in parallel with untreated ones.

    Args:
        formula: `"y ~ treated + controls | unit + year"`. The first term is 1 from a unit's adoption on, and else 0.
        time: The column of the periods. It must be given.
        method: `"imputation"` (Borusyak, Jaravel and Spiess 2024), the default, compares with all untreated rows.
            `"cohort"` (Callaway and Sant'Anna 2021) compares with the period before adoption.
        window: The first and last event time to show and to average, where 0 is adoption. 5 means `(-5, 5)`.
        anticipation: How many periods before adoption the treatment may already act.
        vcov: `CR2`, the default, or `CR1`; both by unit unless `cluster` groups the units. `HC1` takes the rows of
            repeated cross-sections to be independent.
        weights: Each row's weight in the comparisons and in the average.
        data, cluster, freq, panel, lags, level, draws, seed, exclude, where, focus,
            impute: As for `ols`.

    Returns:
        A `Fit` with one coefficient, and with `event_study()` and `pretrend`.

    Example:
        >>> fit = lw.did("log(homicides) ~ law | state + year", lw.example("homicides"), time="year")
        >>> round(fit.coef["law"], 3)
        0.067
    """
    return fitted("did", locals())
