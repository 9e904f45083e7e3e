"""The covariances that `vcov=` can name."""

from dataclasses import replace

from leastwise.errors import LeastwiseError
from leastwise.vcov.bootstrap import WildBootstrap
from leastwise.vcov.classical import Classical
from leastwise.vcov.cluster_leverage import ClusterLeverageAdjusted
from leastwise.vcov.clustered import Clustered
from leastwise.vcov.covariance import Covariance
from leastwise.vcov.heteroskedastic import BELL_MCCAFFREY, Heteroskedastic
from leastwise.vcov.prewhitened import Prewhitened
from leastwise.vcov.serial import DriscollKraay, NeweyWest

_ALL = (
    Classical(),
    Heteroskedastic(),
    Heteroskedastic(df_corrected=True),
    Heteroskedastic(leverage_power=1),
    BELL_MCCAFFREY,
    Heteroskedastic(leverage_power=2),
    Clustered(),
    ClusterLeverageAdjusted(),
    ClusterLeverageAdjusted(bounded=True),
    ClusterLeverageAdjusted(jackknife=True),
    NeweyWest(),
    Prewhitened(),
    DriscollKraay(),
    WildBootstrap(),
)
COVARIANCES: dict[str, Covariance] = {kind.name: kind for kind in _ALL}
_INVERTED = [replace(kind, inverted=True) for kind in _ALL if not kind.resamples]
_BY_LOWER_CASE = {kind.spelling.lower(): kind for kind in (*_ALL, *_INVERTED)}


def covariance_named(name: object) -> Covariance:
    """In any letter case, and with no clusters yet."""
    if (spelling := str(name).lower()) in _BY_LOWER_CASE:
        return _BY_LOWER_CASE[spelling]
    stata = " Stata's robust is HC1, and its cluster is CR1." if spelling in ("robust", "cluster") else ""
    raise LeastwiseError(f"Unknown vcov {name!r}. Choose from {', '.join(COVARIANCES)}, or leave it out.{stata}")
