"""Paths in a directed acyclic graph: ancestry, d-connection and separators."""

from collections import deque
from collections.abc import Iterable, Iterator, Set
from itertools import pairwise

from leastwise.causal.notation import spell

# A variable, and whether the path reached it through an arrowhead.
_Step = tuple[str, bool]


def common_cause(a: str, b: str) -> str:
    """The name of the unnamed cause behind `a <-> b`. No variable can have such a name."""
    return f"{spell(a)} <-> {spell(b)}"


def is_unnamed(node: str) -> bool:
    return "<->" in node


class Graph:
    """Parents and children by name, in a fixed order so that every answer is repeatable."""

    def __init__(self, nodes: Iterable[str], edges: Iterable[tuple[str, str]]) -> None:
        self.nodes = sorted(nodes)
        self.edges = sorted(edges)
        self.parents: dict[str, list[str]] = {node: [] for node in self.nodes}
        self.children: dict[str, list[str]] = {node: [] for node in self.nodes}
        for cause, effect in self.edges:
            self.parents[effect].append(cause)
            self.children[cause].append(effect)

    def without_arrows_from(self, causes: Set[str]) -> "Graph":
        return Graph(self.nodes, (edge for edge in self.edges if edge[0] not in causes))

    def ancestors(self, nodes: Iterable[str]) -> set[str]:
        """`nodes` and all their causes."""
        return _closure(nodes, self.parents)

    def descendants(self, nodes: Iterable[str]) -> set[str]:
        """`nodes` and all their effects."""
        return _closure(nodes, self.children)

    def connected(self, start: str, given: Set[str]) -> set[str]:
        """The variables d-connected to `start`. One that is itself given counts if the others leave a path open."""
        return {node for node, _ in self._open_steps(start, given)}

    def open_path(self, start: str, end: str, given: Set[str]) -> str | None:
        """A shortest path that `given` leaves open, as text."""
        previous = self._open_steps(start, given)
        step = next((step for step in previous if step[0] == end), None)
        steps = []
        while step:
            steps.append(step)
            step = previous[step]
        if not steps:
            return None
        text = spell(start)
        for (before, _), (node, forward) in pairwise(reversed(steps)):
            if not is_unnamed(node):
                text += f" {'<->' if is_unnamed(before) else '->' if forward else '<-'} {spell(node)}"
        return text

    def _open_steps(self, start: str, given: Set[str]) -> dict[_Step, _Step | None]:
        """Breadth-first search along open paths, mapping each step to the one before."""
        open_colliders = self.ancestors(given)
        previous: dict[_Step, _Step | None] = {(start, False): None}
        queue = deque(previous)
        while queue:
            node, forward = step = queue.popleft()
            onward = [] if node in given else [(child, True) for child in self.children[node]]
            if (node in open_colliders) if forward else (node not in given):
                onward += [(parent, False) for parent in self.parents[node]]
            for following in onward:
                if following not in previous:
                    previous[following] = step
                    queue.append(following)
        return previous


class Separators:
    """The sets of `allowed` variables that d-separate `a` from `b`.

    Minimal ones lie among the ancestors of the pair, where they are the vertex cuts of the moral graph (van der
    Zander, Liśkiewicz and Textor 2019). That graph joins all members of a family, a child and its parents. Walking
    family by family avoids its quadratic number of edges.
    """

    def __init__(self, graph: Graph, a: str, b: str, allowed: Set[str]) -> None:
        self.graph, self.a, self.b = graph, a, b
        self.ancestors = graph.ancestors([a, b])
        self.walls = (self.ancestors & allowed) | {a, b}

    def first(self) -> frozenset[str] | None:
        """The minimal separator nearest to `a`."""
        around = self._walls_met(self.a, self.walls)
        return None if self.b in around else self._walls_met(self.b, around)

    def minimal(self) -> Iterator[frozenset[str]]:
        """Every minimal separator, with polynomial delay: each comes from pushing a member of another towards `b`."""
        if (first := self.first()) is None:
            return
        yield first
        seen, queue = {first}, deque([first])
        while queue:
            separator = queue.popleft()
            for member in sorted(separator):
                around = self._walls_met(member, self.walls)
                if self.b not in around and (moved := self._walls_met(self.b, separator | around)) not in seen:
                    seen.add(moved)
                    queue.append(moved)
                    yield moved

    def cheapest(self, cost: dict[str, int]) -> set[str] | None:
        """The separator of least total cost; among equals, the one nearest to `b`."""
        import networkx as nx

        if self.first() is None:
            return None
        members = self.walls - {self.a, self.b}
        # An edge without a capacity cannot be cut, so a cut can only pass through the members.
        network = nx.DiGraph()
        for child in sorted(self.ancestors):
            network.add_edge((child, "in"), (child, "out"), **({"capacity": cost[child]} if child in members else {}))
            for node in (child, *self.graph.parents[child]):
                network.add_edges_from([((node, "out"), (child, "family")), ((child, "family"), (node, "in"))])
        _, (near, far) = nx.minimum_cut(network, (self.a, "out"), (self.b, "in"))
        return {node for node in members if (node, "in") in near and (node, "out") in far}

    def _walls_met(self, start: str, walls: Set[str]) -> frozenset[str]:
        """Where a flood of the moral graph from `start` is stopped."""
        reached, stack, unvisited_families = {start}, [start], set(self.ancestors)
        while stack:
            node = stack.pop()
            for child in unvisited_families.intersection((node, *self.graph.children[node])):
                unvisited_families.remove(child)
                new = {child, *self.graph.parents[child]} - reached
                reached |= new
                stack.extend(new - walls)
        return frozenset((reached - {start}) & walls)


def _closure(nodes: Iterable[str], neighbours: dict[str, list[str]]) -> set[str]:
    found = set(nodes)
    latest = found
    while latest := {other for node in latest for other in neighbours[node]} - found:
        found |= latest
    return found
