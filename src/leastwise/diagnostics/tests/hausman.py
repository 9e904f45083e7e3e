"""Whether random effects are unrelated to the regressors."""

from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.blocks.levels import GroupIndex
from leastwise.design.matrix import Matrix
from leastwise.diagnostics.tests.analysis import unavailable
from leastwise.engine.factor import factorise
from leastwise.estimators.random_effects import QuasiDemeaning
from leastwise.model.fit import Fit, require_fit
from leastwise.vcov.estimate import regress
from leastwise.vcov.records import Test, TestName
from leastwise.vcov.wald import joint_test

NAME, NULL = TestName("Hausman", "clustered"), "the units' effects are unrelated to the regressors"


def _unit_means(key: GroupIndex, means: Array, block: Block, matrix: Matrix) -> Array:
    return means.take(key.codes(block), axis=1)


def hausman(fit: Fit) -> Test:
    """The test that fixed and random effects estimate the same slopes, robust to any correlation within a unit.

    It adds each regressor's mean by unit, and tests those terms with clustered errors (Mundlak 1978; Arellano 1993).

    Args:
        fit: A fit with random effects.

    Returns:
        A `Test`, whose `note` gives the reason if it does not apply.

    Example:
        >>> fit = lw.gls("log(fare) ~ concentration", lw.example("airfares"), errors="random", panel="route")
        >>> lw.diagnostics.hausman(fit).p < 0.001
        True
    """
    if not isinstance(demeaning := require_fit(fit, "hausman").sample.recipe.whitening, QuasiDemeaning):
        return unavailable(NAME, NULL, "It is for fits with random effects.")
    columns, width = fit.solution.columns, fit.design.width
    means = demeaning.units.means[[column for column in columns if column]]
    sample, factor = factorise(fit.sample.extended(partial(_unit_means, demeaning.key, means)))
    # The mean of a term that is constant within units, or alike in all of them, adds nothing.
    if not len(added := factor.kept[factor.kept >= width]):
        return unavailable(NAME, NULL, "No regressor varies both within and between the units.")
    estimate = regress(factor, factor.coordinates[:, width - 1], factor.coordinates[:, [*columns, *added]])
    clusters = fit.variance.kind.clusters or (demeaning.key,)
    vcov = replace(fit.estimator.default_clustered, clusters=clusters).estimate(sample, estimate, per_term=False)
    weights = np.eye(len(estimate.coef))[len(columns) :]
    weights = weights[np.isfinite(vcov.se[len(columns) :])]
    return joint_test(vcov, weights, weights @ estimate.coef, NAME, NULL)
