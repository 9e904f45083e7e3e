"""Place a causal graph in columns, causes to the left of effects (after Sugiyama, Tagawa and Toda 1981).

An arrow that skips columns gets a waypoint in each, so that it passes between the variables there.
"""

from collections.abc import Hashable, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np

Place = tuple[int, float]
SWEEPS = 8
WAYPOINT_HEIGHT = 0.35


def _columns(nodes: Sequence[Hashable], edges: Sequence[tuple[Hashable, Hashable]]) -> dict[Hashable, int]:
    parents: dict[Hashable, list[Hashable]] = {node: [] for node in nodes}
    effects: dict[Hashable, list[Hashable]] = {node: [] for node in nodes}
    for cause, effect in edges:
        parents[effect].append(cause)
        effects[cause].append(effect)
    order, column = list(TopologicalSorter(parents).static_order()), {}  # type: ignore[var-annotated]
    for node in order:
        column[node] = max((column[parent] + 1 for parent in parents[node]), default=0)
    # A cause moves up to its first effect, unless that would lengthen more arrows than it shortens.
    for node in reversed(order):
        if len(effects[node]) > len(parents[node]):
            column[node] = min(column[effect] for effect in effects[node]) - 1
    return column


def _crossings(links: list[list[tuple[Hashable, Hashable]]], height: dict[Hashable, float]) -> int:
    ends = (np.array([(height[a], height[b]) for a, b in between]).reshape(-1, 2).T for between in links)
    return sum(int(((left < left[:, None]) & (right > right[:, None])).sum()) for left, right in ends)


def _straightened(
    layers: list[list[Hashable]], neighbours: dict[Hashable, list[Hashable]], packed: dict[Hashable, float]
) -> dict[Hashable, float]:
    """Move each node toward its neighbours' height, keeping the order and spacing of its column."""
    height, layers = dict(packed), [sorted(layer, key=packed.__getitem__) for layer in layers]
    for layer in (*layers, *layers[::-1]) * SWEEPS:
        moves = np.array([np.mean([height[o] for o in neighbours[node] or [node]]) - packed[node] for node in layer])
        moves = (np.maximum.accumulate(moves) + np.minimum.accumulate(moves[::-1])[::-1]) / 2
        height |= {node: packed[node] + move for node, move in zip(layer, moves.tolist(), strict=True)}
    middle = (min(height.values()) + max(height.values())) / 2
    return {node: own - middle for node, own in height.items()}


def lay_out(
    nodes: Sequence[Hashable], edges: Sequence[tuple[Hashable, Hashable]]
) -> tuple[dict[Hashable, Place], list[list[Place]]]:
    """The column and height of each node, and the places that each edge passes through, ends included."""
    column, routes = _columns(nodes, edges), []
    for cause, effect in edges:
        waypoints = {(cause, effect, at): at for at in range(column[cause] + 1, column[effect])}
        column.update(waypoints.items())
        routes.append([cause, *waypoints, effect])
    layers: list[list[Hashable]] = [[] for _ in range(max(column.values()) + 1)]
    links: list[list[tuple[Hashable, Hashable]]] = [[] for _ in layers]
    neighbours: dict[Hashable, list[Hashable]] = {node: [] for node in column}
    for node, at in column.items():
        layers[at].append(node)
    for left, right in (pair for route in routes for pair in pairwise(route)):
        links[column[left]].append((left, right))
        neighbours[left].append(right)
        neighbours[right].append(left)
    height: dict[Hashable, float] = {}
    real = set(nodes)

    def stack(layer: list[Hashable]) -> None:
        sizes = np.array([1.0 if node in real else WAYPOINT_HEIGHT for node in layer])
        height.update(zip(layer, (np.cumsum(sizes) - sizes / 2 - sizes.sum() / 2).tolist(), strict=True))

    def pull(side: int, node: Hashable) -> float:
        near = [height[other] for other in neighbours[node] if column[other] - column[node] == side]
        return sum(near) / len(near) if near else height[node]

    for layer in layers:
        stack(layer)
    best = (_crossings(links, height), dict(height))
    for sweep in range(SWEEPS):
        side = 1 if sweep % 2 else -1
        for layer in layers[::-side]:
            layer.sort(key=lambda node: pull(side, node))
            stack(layer)
        if (count := _crossings(links, height)) < best[0]:
            best = (count, dict(height))
    height = _straightened(layers, neighbours, best[1])
    places = {node: (at, height[node]) for node, at in column.items()}
    return {node: places[node] for node in nodes}, [[places[node] for node in route] for route in routes]
