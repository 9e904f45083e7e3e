"""A treatment's effects by the time since its adoption."""

from dataclasses import dataclass

from leastwise.blocks.arrays import Array
from leastwise.vcov.covariance import CovarianceEstimate


@dataclass(frozen=True, eq=False, kw_only=True)
class EventPath:
    """Each of the `periods`, in order, has a name among `terms`, an estimate, and the treated weight behind it.

    `weights` (periods × those of `vcov`) pick out each one's covariance. Those before `first_effect` are leads.
    The `reference` is not among them. `dates` name periods, and the reference, that are the same for all units.
    `drift_periods` is the bias of the average effect, were the treated to drift by 1 a period from their comparison.
    With `pooled_baseline`, effects are measured from all the earlier periods, and only leads from the reference.
    """

    periods: Array
    terms: list[str]
    estimates: Array
    sizes: Array
    vcov: CovarianceEstimate
    weights: Array
    reference: int
    reference_term: str
    first_effect: int
    drift_periods: float
    dates: dict[int, str] | None = None
    pooled_baseline: bool = False
