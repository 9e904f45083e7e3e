"""The covariance of a sum of scores with no small-sample factor, as a χ² score test needs."""

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.sample import Sample
from leastwise.vcov.clustered import Clustered
from leastwise.vcov.covariance import Covariance
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.heteroskedastic import Heteroskedastic
from leastwise.vcov.serial import Bartlett


def uncorrected_meat(sample: Sample, scores: Estimate, kind: Covariance) -> Array:
    """It allows for the same dependence between rows as `kind`."""
    plain: Covariance = Clustered(clusters=kind.clusters) if kind.clusters else Heteroskedastic()
    if isinstance(kind, Bartlett) and sample.timeline:
        plain = kind.with_short_window(sample.timeline)
    vcov = plain.estimate(sample, scores, per_term=False)
    meat = vcov.meat if vcov.fallback is None or np.linalg.eigvalsh(vcov.meat)[0] > 0 else vcov.fallback
    # Absorbed effects shrink every residual, however large the sample, unless clusters contain them.
    kept = (
        1 - (sample.fixed_effects.rank - 1) / scores.nobs
        if sample.fixed_effects and not kind.allows_dependence
        else 1.0
    )
    return np.asarray(meat / vcov.correction / kept)
