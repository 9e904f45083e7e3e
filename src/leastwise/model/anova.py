"""The analysis-of-variance table."""

from typing import Any

import numpy as np

from leastwise.model.goodness import Goodness
from leastwise.vcov.distributions import f_p_value


def anova_columns(sums: Goodness, ssr: float, df_resid: int) -> dict[str, Any]:
    df = np.array([sums.total_df - df_resid, df_resid, sums.total_df])
    squares = np.array([sums.explained, ssr, sums.total])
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
