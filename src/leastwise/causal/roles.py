"""The part that each variable plays in a total effect."""

from collections.abc import Hashable, Iterable, Set
from typing import Literal, TypeVar

from leastwise.causal.effect import TotalEffect
from leastwise.causal.instruments import find_instruments

Role = Literal["confounder", "mediator", "outcome cause", "instrument", "post-treatment", "collider", "irrelevant"]
_Node = TypeVar("_Node", bound=Hashable)
# A variable, and whether a trail is going "up" or "down" there.
_Place = tuple[str, str]
MAX_SEARCHES = 32


def assign_roles(effect: TotalEffect) -> dict[str, Role]:
    """The role of every node. Where several fit, the one that matters most for bias wins."""
    only_outcome = effect.graph.ancestors([effect.outcome]) - effect.graph.ancestors([effect.exposure])
    confounders = _confounders(effect)
    direct = effect.graph.without_arrows_from(confounders | {effect.exposure}).ancestors([effect.outcome])
    ranked: list[tuple[Role, set[str]]] = [
        ("mediator", effect.mediators),
        ("confounder", confounders),
        ("collider", find_colliders(effect, frozenset())),
        ("post-treatment", effect.post_treatment),
        ("instrument", find_instruments(effect, frozenset())),
        ("outcome cause", only_outcome | direct),
    ]
    return {
        node: next((role for role, members in ranked if node in members), "irrelevant") for node in effect.graph.nodes
    }


def _confounders(effect: TotalEffect) -> set[str]:
    """Variables on an open back-door path, common causes that no observed one screens off, and needed controls."""
    inward = effect.graph.without_arrows_from(effect.ends)
    forks = _reached_separately(((child, parent) for parent, child in inward.edges), effect.ends)
    on_path = inward.descendants(forks) & effect.ancestors
    reverse_causation = effect.graph.descendants([effect.outcome]) & effect.graph.ancestors([effect.exposure])
    unscreened = inward.without_arrows_from(on_path & effect.observed)
    common = unscreened.ancestors([effect.exposure]) & unscreened.ancestors([effect.outcome])
    # If any set of observed controls works, so does the set of all permitted ancestors.
    usable = (effect.ancestors & effect.observed) - effect.forbidden
    near_exposure, near_outcome = (effect.backdoor.connected(end, usable) for end in (effect.exposure, effect.outcome))
    needed = usable & near_exposure & near_outcome if effect.identified_by(usable) else set()
    return (on_path | reverse_causation | common | needed) - effect.forbidden


def find_colliders(effect: TotalEffect, blocked: Set[str]) -> set[str]:
    """Variables where a path from exposure to outcome, otherwise open, meets head to head; and their effects."""
    # An open trail climbs against the arrows and then follows them, never the other way round.
    steps = [((node, "up"), (node, "down")) for node in effect.graph.nodes]
    for parent, child in effect.graph.edges:
        if parent not in blocked and parent not in effect.ends:
            steps.append(((child, "up"), (parent, "up")))
        if parent not in blocked and child not in effect.ends:
            steps.append(((parent, "down"), (child, "down")))
    starts = [(end, "up") for end in sorted(effect.ends)]
    meetings = {node for node, _ in _reached_separately(steps, starts)} - effect.ancestors
    found: set[str] = set()
    # Causes go first, since their effects then need no search.
    for node in sorted(meetings, key=lambda node: (len(effect.graph.ancestors([node])), node)):
        if node not in found:
            usable = effect.ancestors | effect.graph.ancestors([node])
            if _meet_apart([step for step in steps if step[1][0] in usable], starts, (node, "down")):
                found |= effect.graph.descendants([node])
    return found


def _meet_apart(steps: list[tuple[_Place, _Place]], starts: list[_Place], meeting: _Place) -> bool:
    """Whether trails from the two starts reach `meeting` with no variable in common.

    Two that share no step may still cross, one descending through a variable that the other climbs through. A true
    path does only one of those, so each is ruled out in turn. If that does not settle it, the cautious answer is yes.
    """
    import networkx as nx

    root, choices = ("", ""), [steps]
    for _ in range(MAX_SEARCHES):
        allowed = choices.pop()
        network = nx.DiGraph([*allowed, *((root, start) for start in starts)])
        network.add_node(meeting)
        try:
            first, second = nx.node_disjoint_paths(network, root, meeting, cutoff=2)
        except (nx.NetworkXNoPath, ValueError):
            if not choices:
                return False
            continue
        crossings = {node for node, _ in first[1:-1]} & {node for node, _ in second[1:-1]}
        if not crossings:
            return True
        up, down = (min(crossings), "up"), (min(crossings), "down")
        choices += [[s for s in allowed if s[1] != up], [s for s in allowed if s[1] != down or s[0] == up]]
    return True


def _reached_separately(edges: Iterable[tuple[_Node, _Node]], starts: Iterable[_Node]) -> set[_Node]:
    """Nodes that the two starts reach by disjoint paths: by Menger's theorem, those that no other node dominates."""
    import networkx as nx

    root, starts = object(), set(starts)
    network = nx.DiGraph([*edges, *((root, start) for start in starts)])
    dominators = nx.immediate_dominators(network, root)
    return {node for node, above in dominators.items() if above is root and node is not root} - starts
