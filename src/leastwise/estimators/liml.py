"""Limited-information maximum likelihood (Anderson and Rubin 1949), as a k-class estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.estimator import Estimator
from leastwise.estimators.instruments import TwoStageLeastSquares
from leastwise.estimators.solution import Extras, Solution
from leastwise.estimators.stages import Stages
from leastwise.formula.terms import Formula


@dataclass(frozen=True, eq=False)
class KClass(Extras):
    kappa: float

    def statistics(self) -> dict[str, float]:
        return {"kappa": self.kappa}

    def lines(self) -> list[str]:
        return [f"κ = {self.kappa:.6g}, where two-stage least squares has 1"]


@dataclass(frozen=True, eq=False)
class LimitedInformation(TwoStageLeastSquares):
    """β = (X'(I - κM)X)⁻¹X'(I - κM)y, where M leaves what the instruments and the exogenous terms do not fit.

    Robust errors have that bread around the scores of the first-stage fits, as in linearmodels.
    """

    name = method = "liml"
    title, abbreviation = "Limited-information maximum likelihood", "LIML"
    summary = "Instruments, with less bias than two-stage least squares if they are many."
    examples = ('example:wages "log(wage) ~ 1 | education ~ experience + tenure"',)

    @classmethod
    def of(cls, formula: Formula, options: Mapping[str, Any]) -> Estimator:
        if not formula.endogenous:
            raise LeastwiseError("liml needs instruments, as in 'y ~ x | d ~ z1 + z2'.")
        return cls()

    def fit(self, sample: Sample) -> tuple[Sample, Solution]:
        sample, two_stage = super().fit(sample)
        start, factor, stages = two_stage.estimate, two_stage.factor, Stages.of(sample, two_stage.factor)
        regressors = factor.coordinates[:, two_stage.columns]
        residual = factor.coordinates[:, sample.design.width - 1] - regressors @ start.coef
        residual[: stages.exogenous] = 0.0
        endogenous = regressors[:, stages.exogenous :]
        if not start.ssr or stages.instrumented == len(start.coef):
            return sample, replace(two_stage, extras=KClass(1.0))
        excess = _excess(np.column_stack([endogenous, residual]), stages)
        # In the basis of the two-stage fit, X'PX is the identity.
        moved = regressors @ start.bread_factor
        beyond = moved[stages.instrumented :]
        inner = np.eye(len(start.coef)) - excess * beyond.T @ beyond
        if not np.isfinite(excess) or np.linalg.eigvalsh(inner)[0] < 1e-12:
            raise LeastwiseError("LIML has no finite estimate here. Use fewer instruments, or two-stage least squares.")
        step = np.linalg.solve(inner, -excess * beyond.T @ residual[stages.instrumented :])
        residual -= moved @ step
        ssr = float(residual @ residual)
        estimate = replace(
            start,
            coef=start.coef + start.bread_factor @ step,
            bread_factor=start.bread_factor @ np.linalg.inv(inner),
            residual=residual @ factor.to_basis,
            ssr=ssr,
            classical=inner * ssr / max(start.df_resid, 1),
        )
        return sample, replace(two_stage, estimate=estimate, extras=KClass(1 + excess))


def _excess(columns: Array, stages: Stages) -> float:
    """κ - 1: over all combinations of the columns, the least ratio of what the instruments fit to what they leave."""
    axes = np.linalg.qr(columns[stages.exogenous :])[0]
    share = np.linalg.svd(axes[: stages.instrumented - stages.exogenous], compute_uv=False)[-1] ** 2
    return float(share / (1 - share)) if share < 1 - 1e-12 else np.inf
