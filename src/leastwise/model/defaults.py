"""Choose the covariance. The choice follows from the call alone, never from a test on the data."""

from leastwise.blocks.levels import Key
from leastwise.engine.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.model.sampling import Keys, is_time
from leastwise.model.specification import Call
from leastwise.vcov.cluster_leverage import MAX_CROSSING_GROUPS, crossing_groups
from leastwise.vcov.records import Plan

MIN_DEFAULT_CLUSTERS = 5
_NEED_LEVERAGE = ("HC2", "HC3", "CR2", "CR3", "bootstrap")
_METHOD_NAMES = {"lad": "quantile regression", "eiv": "errors-in-variables", "iv": "instruments"}


def choose_plan(call: Call, sample: Sample, keys: Keys) -> tuple[Plan, list[str]]:
    """The plan, and notes on a default that the user may not expect."""
    options = call.options
    kind = options.get("vcov")
    if kind == "iid" and len(options) == 1:
        return Plan("iid"), []
    method = "iv" if sample.design.formula.endogenous else call.estimator
    clusters = tuple(keys[cluster] for cluster in call.clusters)
    notes: list[str] = []
    if kind is None and "lags" in options and not clusters:
        kind = "NW"
    if not clusters and (kind is None or kind.startswith("CR") or kind == "bootstrap"):
        clusters, notes = _implied_clusters(call, sample, keys)
    if kind is None:
        plan = _default(call, sample, method, clusters)
    else:
        _check(call, kind, method, clusters)
        if clusters and not kind.startswith("CR") and kind != "bootstrap":
            notes, clusters = [f"cluster is not used for the standard errors, since vcov is {kind}."], ()
        plan = Plan(kind, clusters, False, options.get("lags"), options.get("draws", 9999), options.get("seed", 0))
    for option, kinds in (("lags", ("NW", "DK")), ("draws", ("bootstrap",))):
        if option in options and plan.kind not in kinds:
            raise LeastwiseError(f"{option} applies only to vcov={' or '.join(map(repr, kinds))}, not {plan.kind}.")
    if plan.kind in ("NW", "DK") and "time" not in options:
        raise LeastwiseError(f"{plan.kind} errors need time=, the column that says when each row was observed.")
    if plan.kind == "NW" and "freq" in options:
        raise LeastwiseError("freq repeats rows, so their times repeat, which Newey-West cannot use. Try vcov='DK'.")
    return plan, notes


def _implied_clusters(call: Call, sample: Sample, keys: Keys) -> tuple[tuple[Key, ...], list[str]]:
    if call.panel:
        return (keys[call.panel],), []
    if (absorption := sample.absorption) is None:
        return (), []
    for position, key in enumerate(absorption.effects):
        if not is_time(key, call.options.get("time")) and absorption.groups(position) >= MIN_DEFAULT_CLUSTERS:
            return (key,), []
    return (), [
        f"Errors are not clustered, since no absorbed effect other than time has {MIN_DEFAULT_CLUSTERS} groups. "
        "Give cluster= if rows are related."
    ]


def _default(call: Call, sample: Sample, method: str, clusters: tuple[Key, ...]) -> Plan:
    plain = method not in _METHOD_NAMES
    if clusters:
        adjustable = plain and len(clusters) == 1 and crossing_groups(sample, clusters[0]) <= MAX_CROSSING_GROUPS
        return Plan("CR2" if adjustable else "CR1", clusters, careful=True)
    if "time" in call.options and sample.absorption is None:
        return Plan("NW", careful=True)
    if method == "gls" and not isinstance(call.options.get("errors"), str):
        return Plan("iid")
    absorption = sample.absorption
    if absorption and sum(map(absorption.groups, absorption.solved[1:])) > MAX_CROSSING_GROUPS:
        plain = False
    return Plan("HC2" if plain else "HC0" if method == "lad" else "HC1", careful=True)


def _check(call: Call, kind: str, method: str, clusters: tuple[Key, ...]) -> None:
    if kind.startswith("CR") and not clusters:
        raise LeastwiseError(f"vcov={kind!r} needs cluster=, the column that says which rows belong together.")
    if len(clusters) == 2 and kind in ("CR2", "CR3", "bootstrap"):
        raise LeastwiseError(f"vcov={kind!r} takes one cluster column. For two, use vcov='CR1'.")
    if method in ("lad", "eiv") and kind in _NEED_LEVERAGE:
        raise LeastwiseError(
            f"vcov={kind!r} is built on least-squares residuals, so it does not apply to {_METHOD_NAMES[method]}. "
            "Use the default, 'iid', 'HC1', 'CR1', 'NW' or 'DK'."
        )
    if method == "iv" and kind == "bootstrap":
        raise LeastwiseError(
            "The wild bootstrap of least-squares residuals does not apply to instruments. "
            "For a small sample, use the Anderson-Rubin interval with vcov='HC3' or 'CR3'."
        )
