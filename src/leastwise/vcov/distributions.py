"""Tail probabilities and critical values, each from its own tail so that small ones keep their digits."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from leastwise.errors import LeastwiseError


def _special() -> Any:
    from scipy import special

    return special


def t_p_value(statistic: Any, df: Any) -> Any:
    """Two-sided."""
    return 2 * _special().stdtr(df, -np.abs(statistic))


def t_critical(level: float, df: Any) -> Any:
    return -_special().stdtrit(df, (1 - level) / 2)


def t_statistic(p_value: Any, df: float) -> Any:
    """The positive one with this two-sided p-value."""
    return -_special().stdtrit(df, np.maximum(p_value, 1e-100) / 2)


def f_p_value(statistic: float, restrictions: float, df: float) -> float:
    if df == math.inf:
        return chi2_p_value(statistic * restrictions, restrictions)
    return float(_special().fdtrc(restrictions, df, statistic))


def f_critical(level: float, restrictions: float, df: float) -> float:
    return float(_special().fdtri(restrictions, df, level))


def chi2_p_value(statistic: float, df: float) -> float:
    return float(_special().chdtrc(df, statistic))


def normal_quantile(probability: float) -> float:
    return float(normal_scores(probability))


def normal_scores(probabilities: Any) -> Any:
    return _special().ndtri(probabilities)


def normal_share(scores: Any) -> Any:
    """Below each score."""
    return _special().ndtr(scores)


def t_quantile(probabilities: Any, df: float) -> Any:
    return _special().stdtrit(df, probabilities)


def holm_adjusted(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment. A missing p-value stays missing and does not count."""
    order = sorted((at for at, p in enumerate(p_values) if not math.isnan(p)), key=p_values.__getitem__)
    adjusted, floor = list(p_values), 0.0
    for rank, at in enumerate(order):
        adjusted[at] = floor = min(1.0, max(floor, (len(order) - rank) * p_values[at]))
    return adjusted


def checked_level(level: Any) -> float:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise LeastwiseError(f"level must be between 0 and 1, such as 0.95; not {level!r}.")
    return float(level)
