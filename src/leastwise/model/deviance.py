"""How well a model with a likelihood fits: its deviance, log-likelihood and pseudo-R². They take one pass."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.design.design import Design
from leastwise.design.evaluate import evaluate
from leastwise.engine.rows import Rows
from leastwise.estimators.likelihoods import Likelihood
from leastwise.estimators.predictor import LinearPredictor
from leastwise.model.estimation import Estimation


class Deviance(NamedTuple):
    """`log_likelihood` is NaN for an outcome that the distribution cannot give, such as a fraction of a count."""

    deviance: float = math.nan
    log_likelihood: float = math.nan
    pseudo_r2: float = math.nan


class _Sums(NamedTuple):
    """All are weighted. `exposure` sums the exponential of the offset, and `offsets` the outcome times the offset."""

    loss: float
    least_loss: float
    constant: float
    weight: float
    outcome: float
    exposure: float
    offsets: float


def _sums(likelihood: Likelihood, design: Design, predictor: LinearPredictor, rows: Rows) -> _Sums:
    block, outcome = rows.block, design.outcome(rows.block)
    counts = rows.copies
    weights = counts if rows.sqrt_weights is None else rows.sqrt_weights**2
    loss = likelihood.working(outcome, predictor(block, design.build(block)[0]), measured=True)[2]
    offset = np.zeros(block.length) if predictor.offset is None else evaluate(predictor.offset, block, {})
    assert loss is not None
    return _Sums(
        loss=weights.dot(loss),
        least_loss=weights.dot(likelihood.least_loss(outcome)),
        constant=counts.dot(likelihood.log_constant(outcome, weights / counts)),
        weight=weights.sum(),
        outcome=weights.dot(outcome),
        exposure=weights.sum() if predictor.offset is None else weights.dot(np.exp(offset)),
        offsets=weights.dot(outcome * offset),
    )


def deviance(fit: Estimation) -> Deviance:
    """Pseudo-R² is the share of the deviance about a constant that the model removes: for 0 and 1, McFadden's."""
    if (likelihood := fit.estimator.likelihood) is None:
        return Deviance()
    predictor = LinearPredictor.of(fit.sample, fit.solution)
    sums = fit.sample.raw().fold(partial(_sums, likelihood, fit.sample.design, predictor))
    own, null = max(float(sums.loss - sums.least_loss), 0.0), math.nan
    if not likelihood.binary:
        null = 2 * (sums.outcome * (1 - math.log(sums.outcome / sums.exposure)) - sums.offsets) - sums.least_loss
    elif predictor.offset is None:
        null = sums.weight * float(likelihood.least_loss(np.array(sums.outcome / sums.weight))) - sums.least_loss
    return Deviance(own, float(sums.constant - sums.loss / 2), float(1 - own / null) if null > 0 else math.nan)
