"""Random graphs, against exact regressions in a linear Gaussian population and against listing every path."""

from itertools import combinations, pairwise

import networkx as nx
import numpy as np
import pytest

from leastwise.causal import Dag

# Generic coefficients make a true zero about 1e-15 and anything else far larger than this.
ZERO = 1e-10


class Population:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        names = [str(name) for name in rng.permutation(list("ABCDEFGH"))]
        first, second = sorted(rng.choice(range(1, 8), 2, replace=False), reverse=seed % 10 == 0)
        self.x, self.y = names[first], names[second]
        density = rng.uniform(0.2, 0.5)
        edges = [pair for pair in combinations(names, 2) if rng.random() < density]
        edges += [(self.x, self.y)] if first < second and seed % 3 else []
        two_way = [pair for pair in combinations(names, 2) if rng.random() < 0.04]
        others = [name for name in names if name not in (self.x, self.y)]
        latent = [name for name in others if rng.random() < 0.15]
        self.observed = sorted(set(others) - set(latent))
        text = names + [f"{a} -> {b}" for a, b in edges] + [f"{a} <-> {b}" for a, b in two_way]
        self.dag = Dag("\n".join(text), latent=latent)
        self.graph = nx.DiGraph(edges + [(a + b, end) for a, b in two_way for end in (a, b)])
        self.graph.add_nodes_from(names)
        self.index = {name: i for i, name in enumerate(self.graph)}
        size = len(self.index)
        slopes = nx.to_numpy_array(self.graph) * rng.uniform(0.5, 1, (size, size)) * rng.choice([-1, 1], (size, size))
        total = np.linalg.inv(np.eye(size) - slopes)
        self.covariance = total.T @ np.diag(rng.uniform(0.5, 1.5, size)) @ total
        self.effect = total[self.index[self.x], self.index[self.y]]

    def partial(self, a, b, given):
        a, b, given, s = self.index[a], self.index[b], [self.index[name] for name in given], self.covariance
        return s[a, b] - s[a, given] @ np.linalg.solve(s[np.ix_(given, given)], s[given, b])

    def recovers(self, controls, instrument=None):
        first_stage = self.partial(instrument or self.x, self.x, controls)
        reduced_form = self.partial(instrument or self.x, self.y, controls)
        return bool(abs(first_stage) > ZERO and abs(reduced_form - self.effect * first_stage) < ZERO)

    def variance(self, controls):
        return self.partial(self.y, self.y, [*controls, self.x]) / self.partial(self.x, self.x, controls)

    def some(self, share):
        return {name for name in self.observed if self.rng.random() < share}

    def paths(self):
        """Each path from x to y, with its colliders."""
        for path in nx.all_simple_paths(self.graph.to_undirected(), self.x, self.y):
            triples = zip(path, path[1:], path[2:], strict=False)
            yield path, [b for a, b, c in triples if self.graph.has_edge(a, b) and self.graph.has_edge(c, b)]


def subsets(names):
    return [set(chosen) for size in range(len(names) + 1) for chosen in combinations(sorted(names), size)]


@pytest.fixture(scope="module")
def worlds():
    return [Population(seed) for seed in range(400)]


def test_adjustment_sets_are_the_minimal_unbiased_ones(worlds):
    for world in worlds:
        valid = [controls for controls in subsets(world.observed) if world.recovers(controls)]
        minimal = [controls for controls in valid if not any(other < controls for other in valid)]
        assert world.dag.adjustment_sets(world.x, world.y) == minimal, world.dag


def test_recommended_controls_recover_the_effect_and_flagged_ones_do_not(worlds):
    for world in worlds * 3:
        controls, available = world.some(0.4), world.some(0.8)
        verdict = world.dag.judge(world.x, world.y, controls, available)
        valid = [chosen for chosen in subsets(controls | available) if world.recovers(chosen)]
        assert verdict.identified == world.recovers(controls), world.dag
        assert (verdict.recommended is not None) == bool(valid)
        assert verdict.identified == (verdict.recommended == tuple(sorted(controls)))
        if not valid:
            assert verdict.backdoor_path
            assert all(world.recovers(verdict.instrument_controls, z) for z in verdict.instruments), world.dag
            continue
        best = set(verdict.recommended)
        assert best in valid
        assert len(verdict.omitted) == min(len(chosen - controls) for chosen in valid)
        assert bool(verdict.backdoor_path) == bool(verdict.omitted)
        assert not any(world.recovers(best - {name}) for name in verdict.omitted)
        assert not any(world.recovers(best | {name}) for name, _ in verdict.harmful)
        lean, rich = best - set(verdict.costs_precision), best | set(verdict.buys_precision)
        assert lean in valid and rich in valid
        for name in verdict.costs_precision:
            assert world.variance(lean) - ZERO < world.variance(best - {name}) < world.variance(best) - ZERO
        for name in verdict.buys_precision:
            assert world.variance(rich) + ZERO < world.variance(rich - {name}) < world.variance(best) + ZERO


def test_the_path_shown_is_a_simple_open_path(worlds):
    for world in worlds:
        controls = world.some(0.4)
        verdict = world.dag.judge(world.x, world.y, controls)
        if verdict.backdoor_path:
            path, kept = Dag(verdict.backdoor_path), controls - dict(verdict.harmful).keys()
            assert set(path.edges) <= set(world.dag.edges) and set(path.two_way) <= set(world.dag.two_way)
            words = verdict.backdoor_path.split()
            assert (words[0], words[-1], len(path.nodes)) == (world.x, world.y, len(words[::2]))
            for before, name, after in zip(words[1::2], words[2::2], words[3::2], strict=False):
                collider = before.endswith(">") and after.startswith("<")
                assert kept & {name, *nx.descendants(world.graph, name)} if collider else name not in kept


def test_instruments_recover_the_effect(worlds):
    for world in worlds:
        earlier = set(world.observed) - nx.descendants(world.graph, world.x)
        assert world.dag.instruments(world.x, world.y) == sorted(z for z in earlier if world.recovers([], z))
        for z in world.observed:
            controls = world.some(0.3) - {z}
            assert world.dag.judge_instruments(world.x, world.y, [z], controls).valid == world.recovers(controls, z)


def test_independences_hold_are_minimal_and_miss_no_pair(worlds):
    for world in worlds[:100]:
        available = world.some(0.8) | {world.x, world.y}
        found = {(a, b): set(given) for a, b, given in world.dag.implied_independences(available)}
        for a, b in combinations(sorted(available), 2):
            valid = [given for given in subsets(available - {a, b}) if abs(world.partial(a, b, given)) < ZERO]
            assert ((a, b) in found) == bool(valid)
            assert not valid or (found[a, b] in valid and not any(given < found[a, b] for given in valid))


def test_roles_agree_with_every_path(worlds):
    for world in worlds:
        mediators, confounders, colliders = set(), set(), set()
        ancestors = nx.ancestors(world.graph, world.x) | nx.ancestors(world.graph, world.y)
        for path, meetings in world.paths():
            if all(world.graph.has_edge(*edge) for edge in pairwise(path)):
                mediators.update(path)
            elif not meetings:
                confounders.update(path)
            elif len(meetings) == 1 and meetings[0] not in ancestors:
                colliders |= {meetings[0], *nx.descendants(world.graph, meetings[0])}
        sets = world.dag.adjustment_sets(world.x, world.y)
        confounders |= set.intersection(*sets) if sets else set()
        for name, role in world.dag.roles(world.x, world.y).items():
            assert (role == "mediator") == (name in mediators)
            assert (role == "collider") == (name in colliders), world.dag
            if name in confounders - mediators:
                assert role == "confounder"
            elif role == "confounder":
                assert nx.has_path(world.graph, name, world.x) and nx.has_path(world.graph, name, world.y)
