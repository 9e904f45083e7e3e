"""The causal graph that users write."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, islice
from typing import Any

from leastwise.causal.effect import TotalEffect
from leastwise.causal.graph import Graph, Separators, common_cause
from leastwise.causal.instruments import InstrumentJudgement, find_instruments, judge_instruments
from leastwise.causal.judgement import Judgement, judge_controls
from leastwise.causal.notation import parse, spell
from leastwise.causal.roles import Role, assign_roles
from leastwise.errors import LeastwiseError, listing, suggestion


@dataclass(frozen=True, init=False, repr=False)
class Dag:
    """A causal graph, from text such as `"Z -> X -> Y; Y <- Z"` or dagitty's `dag { ... }`.

    `{A B} -> C` draws two arrows, `A <-> B` is a latent common cause, and a name with spaces goes in quotes or
    back-ticks. `latent` names variables that cannot be measured. A graph holds up to 500 variables and 5,000 arrows.

    `nodes`, `edges` (cause, effect), `two_way` (the `<->` pairs) and `latent` are sorted. In every method `x` is the
    exposure, `y` the outcome, and the effect is the total effect.

    Example:
        >>> [sorted(names) for names in lw.Dag("z -> x -> y; z -> y").adjustment_sets("x", "y")]
        [['z']]
    """

    nodes: tuple[str, ...]
    edges: tuple[tuple[str, str], ...]
    two_way: tuple[tuple[str, str], ...]
    latent: tuple[str, ...]
    _exposures: tuple[str, ...]
    _outcomes: tuple[str, ...]

    def __init__(self, text: str, latent: Iterable[str] | None = None) -> None:
        found = parse(text)
        for name in sorted(_names(latent, "latent")):
            _require_known(name, found.variables)
            found.variables[name].add("latent")
        _refuse_cycle(found.arrows)
        contents: dict[str, Iterable[Any]] = {"nodes": found.variables, "edges": found.arrows, "two_way": found.two_way}
        for attribute, mark in (("latent", "latent"), ("_exposures", "exposure"), ("_outcomes", "outcome")):
            contents[attribute] = [name for name, marks in found.variables.items() if mark in marks]
        for attribute, values in contents.items():
            object.__setattr__(self, attribute, tuple(sorted(values)))

    @property
    def exposure(self) -> str | None:
        """The variable marked `[exposure]`, if exactly one is."""
        return self._exposures[0] if len(self._exposures) == 1 else None

    @property
    def outcome(self) -> str | None:
        """The variable marked `[outcome]`, if exactly one is."""
        return self._outcomes[0] if len(self._outcomes) == 1 else None

    def adjustment_sets(self, x: str, y: str, *, limit: int = 1_000) -> list[set[str]]:
        """Every minimal set of observed controls that identifies the effect, smallest first.

        `[set()]` means that no control is needed, and `[]` that none will do. Their number can grow exponentially,
        so more than `limit` is an error.
        """
        if not isinstance(limit, int) or not 1 <= limit <= 10**9:
            raise LeastwiseError(f"limit must be a whole number from 1 to a billion, not {limit!r}.")
        effect = self._effect(x, y)
        found = list(islice(effect.separators(effect.observed).minimal(), limit + 1))
        if len(found) > limit:
            raise LeastwiseError(
                f"There are more than {limit:,} minimal adjustment sets. Raise limit=, or take one of the "
                "smallest from judge(x, y, []).recommended."
            )
        return [set(names) for names in sorted(found, key=lambda names: (len(names), sorted(names)))]

    def instruments(self, x: str, y: str) -> list[str]:
        """Observed variables, not caused by `x`, that are instruments without any control."""
        effect = self._effect(x, y)
        return sorted(find_instruments(effect, frozenset()) & effect.observed)

    def roles(self, x: str, y: str) -> dict[str, Role]:
        """The part that every other variable plays: the first of these that fits.

        - `mediator`: on a causal path from `x` to `y`.
        - `confounder`: on an open back-door path, a common cause that no observed confounder screens off, or in
          every adjustment set.
        - `collider`: a common effect of the two sides, as in M-bias, or an effect of such a variable.
        - `post-treatment`: any other effect of `x`, such as an effect of a mediator or of `y`.
        - `instrument`: related to `x`, and to `y` only through `x`.
        - `outcome cause`: any other cause of `y`, unless it acts only through `x` and the causes of `x`.
        - `irrelevant`: the rest. That includes a mere proxy of a confounder, which closes no path.

        Roles describe variables one at a time. Use `judge` for a set of controls.
        """
        roles = assign_roles(self._effect(x, y))
        return {name: roles[name] for name in self.nodes if name not in (x, y)}

    def implied_independences(self, available: Iterable[str] | None = None) -> list[tuple[str, str, tuple[str, ...]]]:
        """One testable `(a, b, given)`, with `given` minimal, for each pair of variables that can be separated.

        Only observed variables are used, and only those in `available` if it is given.
        """
        usable = self._usable(available)
        pairs = ((a, b, Separators(self._graph, a, b, usable).first()) for a, b in combinations(sorted(usable), 2))
        return [(a, b, tuple(sorted(given))) for a, b, given in pairs if given is not None]

    def judge(self, x: str, y: str, controls: Iterable[str], available: Iterable[str] | None = None) -> Judgement:
        """Whether `controls` identify the effect, and how to mend them from `available` (default: all observed)."""
        effect = self._effect(x, y)
        return judge_controls(effect, self._regressors(controls, "controls", effect), self._usable(available))

    def judge_instruments(
        self, x: str, y: str, instruments: Iterable[str], controls: Iterable[str] = ()
    ) -> InstrumentJudgement:
        """Whether `instruments` identify the effect, given `controls`."""
        effect = self._effect(x, y)
        chosen = self._regressors(instruments, "instruments", effect)
        given = self._regressors(controls, "controls", effect)
        if not chosen:
            raise LeastwiseError("There are no instruments to judge. Name at least one.")
        if both := chosen & given:
            raise LeastwiseError(f"{listing(sorted(both))} cannot be both instrument and control. Choose one.")
        return judge_instruments(effect, chosen, given)

    def __str__(self) -> str:
        marked = {"exposure": self._exposures, "outcome": self._outcomes, "latent": self.latent}
        joined = {name for pair in self.edges + self.two_way for name in pair}
        statements = [f"{spell(a)} -> {spell(b)}" for a, b in self.edges]
        statements += [common_cause(a, b) for a, b in self.two_way]
        for name in self.nodes:
            if marks := [mark for mark, names in marked.items() if name in names]:
                statements.append(f"{spell(name)} [{', '.join(marks)}]")
            elif name not in joined:
                statements.append(spell(name))
        return "; ".join(statements)

    def __repr__(self) -> str:
        return f"Dag({str(self)!r})"

    @cached_property
    def _graph(self) -> Graph:
        unnamed = {common_cause(*pair): pair for pair in self.two_way}
        arrows = [(cause, name) for cause, pair in unnamed.items() for name in pair]
        return Graph([*self.nodes, *unnamed], [*self.edges, *arrows])

    def _usable(self, available: Iterable[str] | None) -> set[str]:
        observed = set(self.nodes) - set(self.latent)
        return observed if available is None else observed & _names(available, "available")

    def _effect(self, x: str, y: str) -> TotalEffect:
        for name in (x, y):
            _require_known(name, self.nodes)
        if x == y:
            raise LeastwiseError(f"{x!r} is both exposure and outcome. Name two different variables.")
        self._refuse_latent({x, y})
        return TotalEffect(self._graph, x, y, self._usable(None))

    def _regressors(self, names: Iterable[str], argument: str, effect: TotalEffect) -> set[str]:
        chosen = _names(names, argument)
        if ends := chosen & effect.ends:
            raise LeastwiseError(f"The exposure and outcome cannot be {argument}. Remove {listing(sorted(ends))}.")
        self._refuse_latent(chosen)
        return chosen

    def _refuse_latent(self, names: set[str]) -> None:
        if latent := sorted(names.intersection(self.latent)):
            raise LeastwiseError(
                f"The graph marks {listing(latent)} as latent, and a regression needs measured variables. "
                "Remove the mark, or add the measurement to the graph as a variable of its own."
            )


def _names(value: Iterable[str] | None, argument: str) -> set[str]:
    """A lone string is one name, not a list of letters."""
    if value is None:
        return set()
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise LeastwiseError(f"{argument} must be a list of variable names, not {listing(names)}.")
    return set(names)


def _require_known(name: str, nodes: Iterable[str]) -> None:
    if not isinstance(name, str):
        raise LeastwiseError(f"Name a variable with text, not {name!r}. Choose from {listing(nodes, most=12)}.")
    if name not in nodes:
        raise LeastwiseError(f"The graph has no variable {name!r}. {suggestion(name, nodes)}")


def _refuse_cycle(arrows: set[tuple[str, str]]) -> None:
    order: TopologicalSorter[str] = TopologicalSorter()
    for cause, effect in sorted(arrows):
        order.add(effect, cause)
    try:
        order.prepare()
    except CycleError as error:
        raise LeastwiseError(
            f"The graph has a cycle: {' -> '.join(map(spell, error.args[1]))}. Remove one of these arrows, "
            "or split a variable into its earlier and later values."
        ) from None
