"""The analysis-of-variance table."""

from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.errors import LeastwiseError
from leastwise.vcov.distributions import f_p_value

if TYPE_CHECKING:
    from leastwise.model.fit import Fit


def anova_columns(fit: "Fit") -> dict[str, Any]:
    if fit.method in ("iv", "ridge", "lad", "eiv"):
        raise LeastwiseError(
            "Only least squares splits the total into explained plus residual, so this fit has no ANOVA."
        )
    sums = fit.goodness
    df = np.array([sums.total_df - fit.df_resid, fit.df_resid, sums.total_df])
    squares = np.array([sums.explained, fit.ssr, sums.total])
    with np.errstate(divide="ignore", invalid="ignore"):
        means = np.where(df > 0, squares / df, np.nan)
        statistic = means[0] / means[1]
    return {
        "source": ["explained", "residual", "total"],
        "df": df,
        "sum_of_squares": squares,
        "mean_square": means,
        "f": np.array([statistic, np.nan, np.nan]),
        "p_value": np.array([f_p_value(statistic, df[0], df[1]), np.nan, np.nan]),
    }
