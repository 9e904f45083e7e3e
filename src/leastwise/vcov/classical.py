"""The textbook covariance, σ²(X'X)⁻¹, for independent errors of one variance."""

import math
from dataclasses import dataclass

import numpy as np

from leastwise.engine.sample import Sample
from leastwise.vcov.covariance import Covariance, CovarianceEstimate
from leastwise.vcov.estimate import Estimate


@dataclass(frozen=True, kw_only=True)
class Classical(Covariance):
    name = "iid"
    robust = False

    def _estimate(self, sample: Sample, estimate: Estimate, per_term: bool) -> CovarianceEstimate:
        meat = np.eye(len(estimate.coef)) * estimate.sigma2 if estimate.classical is None else estimate.classical
        df = math.inf if estimate.known_scale else estimate.df_resid
        return CovarianceEstimate(self, "classical (iid)", estimate.bread_factor, meat, df)
