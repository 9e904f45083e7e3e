"""The total effect of one variable on another, and the controls that identify it."""

from collections.abc import Set

from leastwise.causal.graph import Graph, Separators


class TotalEffect:
    """The parts of the generalised adjustment criterion (Shpitser, VanderWeele and Robins 2010).

    Controls identify the effect exactly when none is `forbidden` and they separate exposure from outcome in
    `backdoor`, the graph without the first arrow of each causal path.
    """

    def __init__(self, graph: Graph, exposure: str, outcome: str, observed: Set[str]) -> None:
        self.graph, self.exposure, self.outcome = graph, exposure, outcome
        self.ends = {exposure, outcome}
        self.observed = set(observed) - self.ends
        self.ancestors = graph.ancestors(self.ends)
        self.post_treatment = graph.descendants([exposure]) - self.ends
        causal = (graph.descendants([exposure]) & graph.ancestors([outcome])) - {exposure}
        self.mediators = causal - self.ends
        self.forbidden = graph.descendants(causal) | self.ends
        self.backdoor = Graph(
            graph.nodes, (edge for edge in graph.edges if edge[0] != exposure or edge[1] not in causal)
        )

    def identified_by(self, controls: Set[str]) -> bool:
        return not controls & self.forbidden and self.outcome not in self.backdoor.connected(self.exposure, controls)

    def separators(self, candidates: Set[str]) -> Separators:
        return Separators(self.backdoor, self.exposure, self.outcome, candidates - self.forbidden)

    def noncausal_path(self, controls: Set[str]) -> str | None:
        return self.backdoor.open_path(self.exposure, self.outcome, controls)
