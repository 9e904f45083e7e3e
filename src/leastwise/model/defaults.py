"""Choose the covariance. The choice follows from the call and the groups, never from a column's name or a test."""

from dataclasses import replace

from leastwise.blocks.levels import GroupIndex
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.estimators.estimator import Estimator
from leastwise.hints import joined, keyword
from leastwise.model.specification import Specification
from leastwise.model.units import possible_units
from leastwise.vcov.catalog import COVARIANCES
from leastwise.vcov.covariance import Covariance
from leastwise.vcov.serial import NeweyWest

MIN_DEFAULT_CLUSTERS = 5


def choose_covariance(call: Specification, estimator: Estimator, sample: Sample) -> tuple[Covariance, list[str]]:
    """The covariance, and notes on a choice that the user may not expect."""
    options, kind = call.options, call.covariance
    clusters = tuple(sample.keys[cluster] for cluster in call.clusters)
    notes: list[str] = []
    others: list[GroupIndex] = []
    if kind is None and "lags" in options and not clusters:
        kind = NeweyWest()
    if not clusters and (kind.most_cluster_ways if kind else not _is_one_series(call, estimator, sample)):
        others, notes = _implied_clusters(call, estimator, sample)
        clusters, others = tuple(others[:1]), others[1:]
    if kind is None:
        kind = _default(call, estimator, sample, clusters)
    if clusters and not kind.most_cluster_ways:
        notes = [f"cluster is not used for the standard errors, since vcov is {kind.name}."]
    elif clusters or kind.fewest_cluster_ways:
        _check_clusters(kind, clusters)
        kind = replace(kind, clusters=clusters, other_clusters=tuple(others))
    _check_options(call, kind)
    given = {name: options[name] for name in kind.options if name in options}
    return replace(kind, **given) if given else kind, notes


def _is_one_series(call: Specification, estimator: Estimator, sample: Sample) -> bool:
    if sample.timeline is None or call.panel or estimator.followed_unit:
        return False
    return sample.fixed_effects is None or not sample.timeline.times.repeat


def _implied_clusters(call: Specification, estimator: Estimator, sample: Sample) -> tuple[list[GroupIndex], list[str]]:
    """The panel, or else every absorbed effect that may be a unit, from the one with the most groups."""
    if unit := call.panel or estimator.followed_unit:
        return [sample.keys[unit]], []
    if (fixed_effects := sample.fixed_effects) is None:
        return [], []
    counts = {
        key: fixed_effects.groups(at) for at, key in enumerate(fixed_effects.effects) if at not in fixed_effects.slopes
    }
    large = {
        key: used for key, used in zip(counts, fixed_effects.used, strict=False) if counts[key] >= MIN_DEFAULT_CLUSTERS
    }
    if units := possible_units(large, call.options.get("time")):
        return sorted(units, key=lambda key: (-counts[key], key.name)), []
    return [], [
        f"Errors are not clustered, since no absorbed effect other than time has {MIN_DEFAULT_CLUSTERS} "
        "groups. Give " + keyword("cluster") + " if rows are related."
    ]


def _default(call: Specification, estimator: Estimator, sample: Sample, clusters: tuple[GroupIndex, ...]) -> Covariance:
    if clusters:
        kind = estimator.default_clustered
    else:
        kind = estimator.default_serial if _is_one_series(call, estimator, sample) else estimator.default_covariance
    return replace(kind, inverted=True) if estimator.inverts_tests else kind


def _check_clusters(kind: Covariance, clusters: tuple[GroupIndex, ...]) -> None:
    if len(clusters) < kind.fewest_cluster_ways:
        raise LeastwiseError(
            keyword("vcov", kind.name)
            + (" needs " + keyword("cluster") + ", the column that says which rows belong together.")
        )
    if len(clusters) > kind.most_cluster_ways:
        raise LeastwiseError(
            keyword("vcov", kind.name) + (" takes one cluster column. For two, use " + keyword("vcov", "CR2") + ".")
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
