"""The covariances that `vcov=` can name."""

from leastwise.errors import LeastwiseError
from leastwise.vcov.bootstrap import WildBootstrap
from leastwise.vcov.classical import Classical
from leastwise.vcov.cluster_leverage import ClusterLeverageAdjusted
from leastwise.vcov.clustered import Clustered
from leastwise.vcov.covariance import Covariance
from leastwise.vcov.heteroskedastic import Heteroskedastic
from leastwise.vcov.serial import DriscollKraay, NeweyWest

_ALL = (
    Classical(),
    Heteroskedastic(),
    Heteroskedastic(df_corrected=True),
    Heteroskedastic(leverage_power=1),
    Heteroskedastic(leverage_power=2),
    Clustered(),
    ClusterLeverageAdjusted(),
    ClusterLeverageAdjusted(jackknife=True),
    NeweyWest(),
    DriscollKraay(),
    WildBootstrap(),
)
COVARIANCES: dict[str, Covariance] = {kind.name: kind for kind in _ALL}
_BY_LOWER_CASE = {name.lower(): kind for name, kind in COVARIANCES.items()}


def covariance_named(name: object) -> Covariance:
    """In any letter case, and with no clusters yet."""
    if (spelling := str(name).lower()) in _BY_LOWER_CASE:
        return _BY_LOWER_CASE[spelling]
    stata = " Stata's robust is HC1, and its cluster is CR1." if spelling in ("robust", "cluster") else ""
    raise LeastwiseError(f"Unknown vcov {name!r}. Choose from {', '.join(COVARIANCES)}, or leave it out.{stata}")
