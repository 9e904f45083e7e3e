"""The average effects of a model for log(y), in the units of y, so that they compare with those of a model for y.

If E[y | x] is proportional to exp(x'β), the average slope is the mean of y·∂(x'β), which needs no retransformation.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.design.design import Design
from leastwise.engine.rows import Rows
from leastwise.margins.averages import reaveraged
from leastwise.margins.contrasts import Answer, answer, average_difference
from leastwise.margins.estimands import Estimand, estimands_of
from leastwise.margins.profile import SampleProfile
from leastwise.model.fit import Fit


def _outcomes(design: Design, rows: Rows) -> np.ndarray:
    values = np.exp(design.outcome(rows.block))
    return np.asarray(values if rows.frequencies is None else values * rows.frequencies)


def _total(design: Design, rows: Rows) -> float:
    return float(_outcomes(design, rows).sum())


def _by_outcome(design: Design, rows: Rows) -> Iterator[tuple[int, Rows]]:
    yield 0, replace(rows, frequencies=_outcomes(design, rows))


def mean_outcome(fit: Fit) -> float:
    return fit.sample.raw().fold(partial(_total, fit.design)) / fit.nobs


def _start(fit: Fit, weighted: SampleProfile, estimand: Estimand, slope: float) -> float:
    """The mean of y with every row at the first of two settings, as a share of its actual mean."""
    focal = estimand.focal
    if focal.levels is None or estimand.between is None:
        share = weighted.extents[focal.slot].mean
        return float(1 - share + share * np.exp(-slope))
    gaps = (average_difference(weighted, focal, level, int(estimand.between[0])) for level in range(len(focal.levels)))
    coef = fit.solution.coef_by_column
    return float(weighted.shares[focal.slot] @ np.exp([-one.weights @ coef[one.columns.astype(int)] for one in gaps]))


def in_original_units(fit: Fit, profile: SampleProfile, estimands: Mapping[str, Estimand]) -> dict[str, Answer]:
    """Jumps and interactions are scaled by the mean of y, which is right to first order."""
    (weighted,) = reaveraged(profile, fit.sample.raw(), partial(_by_outcome, fit.design)).values()
    focals = dict.fromkeys(one.focal for one in estimands.values())
    again = {(focal, one.between): one.contrast for focal in focals for one in estimands_of(weighted, focal)}
    contrasts = {key: one.contrast if one.across else again[one.focal, one.between] for key, one in estimands.items()}
    found, mean, answers = answer(fit, list(contrasts.values())), mean_outcome(fit), {}
    for key, estimand in estimands.items():
        own = found[contrasts[key]]
        values = mean * np.array([own.estimate, own.low, own.high, own.estimate + own.se])
        if estimand.kind in ("indicator", "level") and not estimand.across:
            values = mean * _start(fit, weighted, estimand, own.estimate) * np.expm1(values / mean)
        estimate, low, high, above = values.tolist()
        if np.isfinite(estimate):
            answers[key] = own._replace(estimate=estimate, low=low, high=high, se=above - estimate)
    return answers
