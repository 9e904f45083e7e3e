"""Choose the covariance. The choice follows from the call alone, never from a test on the data."""

from dataclasses import replace

from leastwise.blocks.levels import GroupIndex
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.estimator import Estimator
from leastwise.hints import joined, keyword
from leastwise.model.sampling import is_time
from leastwise.model.specification import Specification
from leastwise.vcov.catalog import COVARIANCES
from leastwise.vcov.cluster_leverage import MAX_CROSSING_GROUPS, crossing_groups
from leastwise.vcov.covariance import Covariance
from leastwise.vcov.serial import NeweyWest

MIN_DEFAULT_CLUSTERS = 5


def choose_covariance(call: Specification, estimator: Estimator, sample: Sample) -> tuple[Covariance, list[str]]:
    """The covariance, and notes on a choice that the user may not expect."""
    options, kind = call.options, call.covariance
    clusters = tuple(sample.keys[cluster] for cluster in call.clusters)
    notes: list[str] = []
    if kind is None and "lags" in options and not clusters:
        kind = NeweyWest()
    if not clusters and (kind is None or kind.most_cluster_ways):
        clusters, notes = _implied_clusters(call, sample)
    if kind is None:
        kind = _default(call, estimator, sample, clusters)
    elif clusters and not kind.most_cluster_ways:
        notes = [f"cluster is not used for the standard errors, since vcov is {kind.name}."]
    elif clusters or kind.fewest_cluster_ways:
        _check_clusters(kind, clusters)
        kind = replace(kind, clusters=clusters)
    _check_options(call, kind)
    given = {name: options[name] for name in kind.options if name in options}
    return replace(kind, **given) if given else kind, notes


def _implied_clusters(call: Specification, sample: Sample) -> tuple[tuple[GroupIndex, ...], list[str]]:
    if call.panel:
        return (sample.keys[call.panel],), []
    if (fixed_effects := sample.fixed_effects) is None:
        return (), []
    for position, key in enumerate(fixed_effects.effects):
        if not is_time(key, call.options.get("time")) and fixed_effects.groups(position) >= MIN_DEFAULT_CLUSTERS:
            return (key,), []
    return (), [
        f"Errors are not clustered, since no absorbed effect other than time has {MIN_DEFAULT_CLUSTERS} "
        "groups. Give " + keyword("cluster") + " if rows are related."
    ]


def _default(call: Specification, estimator: Estimator, sample: Sample, clusters: tuple[GroupIndex, ...]) -> Covariance:
    """The estimator's own default or, where leverage is out of reach, the one that every estimator has."""
    fixed_effects = sample.fixed_effects
    if clusters:
        reachable = len(clusters) == 1 and crossing_groups(sample, clusters[0]) <= MAX_CROSSING_GROUPS
        return replace((estimator if reachable else Estimator).default_clustered, clusters=clusters)
    if "time" in call.options and fixed_effects is None:
        return NeweyWest(withholds_unidentified=True)
    reachable = fixed_effects is None or sum(map(fixed_effects.groups, fixed_effects.solved[1:])) <= MAX_CROSSING_GROUPS
    return (estimator if reachable else Estimator).default_covariance


def _check_clusters(kind: Covariance, clusters: tuple[GroupIndex, ...]) -> None:
    if len(clusters) < kind.fewest_cluster_ways:
        raise LeastwiseError(
            keyword("vcov", kind.name)
            + (" needs " + keyword("cluster") + ", the column that says which rows belong together.")
        )
    if len(clusters) > kind.most_cluster_ways:
        raise LeastwiseError(
            keyword("vcov", kind.name) + (" takes one cluster column. For two, use " + keyword("vcov", "CR1") + ".")
        )


def _check_options(call: Specification, kind: Covariance) -> None:
    for name in ("lags", "draws"):
        if name in call.options and name not in kind.options:
            takers = (keyword("vcov", other.name) for other in COVARIANCES.values() if name in other.options)
            raise LeastwiseError(f"{name} applies only to " + joined(" or ", takers) + f", not {kind.name}.")
    if kind.serial and "time" not in call.options:
        raise LeastwiseError(
            f"{kind.name} errors need " + keyword("time") + ", the column that says when each row was observed."
        )
    if kind.serial and not kind.pools_periods and "freq" in call.options:
        raise LeastwiseError(
            "freq repeats rows, so their times repeat, which Newey-West cannot use. Try " + keyword("vcov", "DK") + "."
        )
