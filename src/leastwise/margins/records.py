"""What `explain` returns."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from leastwise.causal import Dag
from leastwise.document.parts import Bullets, Displayed, Line, Lines, Part, Section, Verbatim
from leastwise.document.plain import plain
from leastwise.errors import suggestion
from leastwise.formula.hypotheses import loose
from leastwise.model.by_term import UnknownTerm
from leastwise.model.fit import Fit

Importance = Literal["matters", "ruled out", "cannot tell"]
MAX_LISTED_LEVELS = 6


class Record(Displayed):
    def to_dict(self) -> dict[str, Any]:
        """The result as plain values that strict JSON can hold."""
        return dict(plain(self))


@dataclass(frozen=True)
class Conditional:
    """An effect where `variable` has one value or level, with the other variables at their means."""

    variable: str
    value: float | str
    estimate: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Effect(Record):
    """One variable's account. The numbers are changes in the outcome, counted in `scale`, for the stated `change`.

    For an interaction they are how that change differs `across` a second variable. A level names its `category`.
    A change in percent also has its `ratio`, such as an odds ratio. `line` is the `sentence` cut to a few words.
    A long one opens with a `headline` that can stand alone.
    Missing numbers are NaN. `per_sd` is the change for one standard deviation, and `importance` compares the interval
    with the smallest effect of interest. `turning_points` are in the variable's own units, as are their
    `turning_intervals`, whose ends are infinite (or 0, for a variable in logs) where they lie outside the data.
    """

    variable: str
    estimate: float
    low: float
    high: float
    sentence: str
    line: str
    headline: str = ""
    change: str
    scale: str
    category: str | None = None
    across: str | None = None
    p: float = math.nan
    causal: bool = False
    elasticity: float | None = None
    ratio: float | None = None
    per_sd: float | None = None
    importance: Importance | None = None
    conditional: tuple[Conditional, ...] = ()
    turning_points: tuple[float, ...] = ()
    turning_intervals: tuple[tuple[float, float], ...] = ()

    def _parts(self) -> list[Part]:
        return [Line(self.sentence)]


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Record, Mapping[str, Effect]):
    """Effects by variable, or for a category by the level's term. A term such as `log(x)` finds its variable too.

    `interactions` can be looked up by key too, such as `x:z`, but are no variables, so iteration leaves them out.
    `accounts` has both, in the order shown. `focus` has the keys that lead, and the rest are controls.
    `fit`, `dag` and `exposure` are as they were given. An event study's account covers those of its periods.
    """

    fit: Fit
    dag: Dag | str | None
    exposure: str | None
    focus: tuple[str, ...]
    notes: tuple[str, ...]
    steps: str | None
    accounts: Mapping[str, Effect]
    _aliases: dict[str, str]
    _covered: tuple[str, ...]
    _detail: bool

    @property
    def formula(self) -> str:
        return self.fit.formula

    @property
    def interactions(self) -> dict[str, Effect]:
        return {key: one for key, one in self.accounts.items() if one.across}

    def __getitem__(self, name: str) -> Effect:
        key = name if name in self.accounts else self._aliases.get(loose(str(name)))
        if key is None:
            raise UnknownTerm(f"There is no effect for {name!r}. {suggestion(str(name), self.accounts)}")
        return self.accounts[key]

    def __iter__(self) -> Iterator[str]:
        return (key for key, one in self.accounts.items() if not one.across)

    def __len__(self) -> int:
        return len(self.accounts) - len(self.interactions)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain values that strict JSON can hold."""
        record = {
            "formula": self.formula,
            "focus": self.focus,
            "effects": dict(self),
            "interactions": self.interactions,
        }
        return dict(plain(record | {"notes": self.notes, "steps": self.steps}))

    def lines(self, keys: Iterable[str]) -> list[tuple[str, str]]:
        """A name and a line for each of these accounts. A category of many levels gets one for them all."""
        groups: dict[str, list[Effect]] = {}
        for one in (self.accounts[key] for key in keys if key not in self._covered):
            groups.setdefault(one.category or one.variable, []).append(one)
        lines = []
        for name, effects in groups.items():
            known = sorted((one for one in effects if not math.isnan(one.estimate)), key=lambda one: one.estimate)
            if len(known) > MAX_LISTED_LEVELS:
                lines.append((name, f"{len(effects) + 1:,} levels, from {known[0].line} to {known[-1].line}"))
            else:
                lines += [(one.variable, one.line) for one in effects]
        return lines

    def _parts(self) -> list[Part]:
        full = self.focus if self.focus and not self._detail else self.accounts
        parts: list[Part] = [Lines([self.formula]), *(Section(key, [self.accounts[key].sentence]) for key in full)]
        if controls := self.lines(key for key, one in self.accounts.items() if key not in full and one.change):
            parts.append(Section("Controls", [Lines([f"{name}: {line}" for name, line in controls])]))
        return [*parts, Bullets(self.notes), *([Verbatim(self.steps)] if self.steps else [])]
