"""Compute the covariance that a plan asks for."""

from dataclasses import replace

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.sample import Sample
from leastwise.vcov.bootstrap import wild_bootstrap
from leastwise.vcov.cluster_leverage import leverage_adjusted
from leastwise.vcov.clustered import MAX_CR2_CLUSTERS, clustered, score_sums
from leastwise.vcov.estimate import Estimate
from leastwise.vcov.heteroskedastic import heteroskedastic, white
from leastwise.vcov.records import Covariance, Plan
from leastwise.vcov.serial import driscoll_kraay, newey_west
from leastwise.vcov.unidentified import blind_to_rows


def covariance(sample: Sample, estimate: Estimate, plan: Plan, *, per_term: bool = True) -> Covariance:
    """Without `per_term`, the terms' own degrees of freedom are skipped, which suits a joint test."""
    kind, width = plan.kind, len(estimate.coef)
    if estimate.df_resid <= 0:
        label = "not available, as no degrees of freedom are left"
        return Covariance(kind, label, estimate.to_terms, np.full((width, width), np.nan), np.nan)
    if kind == "iid":
        meat = np.eye(width) * estimate.sigma2 if estimate.classical is None else estimate.classical
        return Covariance(kind, "classical (iid)", estimate.to_terms, meat, estimate.df_resid)
    if kind in ("HC2", "HC3"):
        return heteroskedastic(sample, estimate, plan, per_term)
    if kind in ("HC0", "HC1", "NW", "DK"):
        spread = {"NW": newey_west, "DK": driscoll_kraay}.get(kind, white)(sample, estimate, plan)
        return blind_to_rows(sample, estimate, spread) if plan.careful else spread
    if kind == "CR1":
        return clustered(sample, estimate, plan)
    if kind == "bootstrap":
        return _bootstrapped(sample, estimate, plan)
    (key,) = plan.clusters
    if plan.careful and key.size > MAX_CR2_CLUSTERS:
        sums = score_sums(sample, estimate, plan.clusters)
        if len(sums[0][0]) > MAX_CR2_CLUSTERS:
            return clustered(sample, estimate, plan, sums)
        return leverage_adjusted(sample, estimate, plan, per_term, sums[0][0])
    return leverage_adjusted(sample, estimate, plan, per_term)


def _bootstrapped(sample: Sample, estimate: Estimate, plan: Plan) -> Covariance:
    """The bootstrap gives p-values and intervals; the standard errors are those of its t statistic."""
    bootstrap = wild_bootstrap(sample, estimate, plan)
    base = covariance(
        sample, estimate, replace(plan, kind="CR1" if plan.clusters else "HC1", careful=bool(plan.clusters))
    )
    label = f"{base.label}; p-values and intervals by wild bootstrap ({plan.draws:,} draws, seed {plan.seed})"
    return replace(base, kind="bootstrap", label=label, bootstrap=bootstrap)


def uncorrected_meat(sample: Sample, scores: Estimate, plan: Plan) -> Array:
    """The covariance of a sum of scores with no small-sample factor, as a χ² score test needs."""
    kind = plan.kind if plan.kind in ("NW", "DK") else "CR1" if plan.clusters else "HC0"
    lags = plan.lags
    if kind in ("NW", "DK") and lags is None and sample.timeline:
        # The χ² reference needs a short window, not the long one that goes with fixed-b critical values.
        lags = int(4 * ((sample.timeline.clock if kind == "NW" else sample.timeline.calendar).periods / 100) ** (2 / 9))
    spread = covariance(sample, scores, Plan(kind, plan.clusters, lags=lags), per_term=False)
    meat = spread.meat if spread.fallback is None or np.linalg.eigvalsh(spread.meat)[0] > 0 else spread.fallback
    # Absorbed effects shrink every residual, however large the sample, unless clusters contain them.
    kept = 1 - (sample.absorption.rank - 1) / scores.nobs if sample.absorption and kind == "HC0" else 1.0
    return np.asarray(meat / spread.correction / kept)
