"""What `check` returns, and how it is shown."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from leastwise.causal import Dag
from leastwise.causal.review import Verdict, in_words
from leastwise.document.formatting import (
    number,
    printable,
)
from leastwise.document.parts import Details, Displayed, Grid, Lines, Part, Section, Verbatim, as_text
from leastwise.document.plain import plain
from leastwise.errors import LeastwiseError, in_prose, suggestion
from leastwise.estimators.instrument_tests import FIRST_STAGE_F
from leastwise.model.fit import Fit, run
from leastwise.model.specification import Specification
from leastwise.model.spelling import as_command, as_python
from leastwise.vcov.records import BONFERRONI, Test, TestName

TITLES = {
    "linearity": "Linearity",
    "exogeneity": "Exogeneity",
    "instruments": "Instrument strength",
    "homoskedasticity": "Constant variance",
    "autocorrelation": "Independent errors",
    "multicollinearity": "Collinearity",
    "normality": "Normal errors",
    "influence": "Influential rows",
}


@dataclass(frozen=True, repr=False)
class Remedy(Displayed):
    """A changed call: `call` is its Python text, and `command` the same on the command line."""

    description: str
    call: str
    command: str
    _recipe: Specification = field(repr=False, compare=False)

    @classmethod
    def of(cls, description: str, recipe: Specification) -> "Remedy":
        return cls(description, as_python(recipe), as_command(recipe), recipe)

    @property
    def portable_call(self) -> str:
        """`call` without absolute paths, for others to read."""
        return as_python(self._recipe, portable=True)

    def apply(self) -> Fit:
        """Fit the changed model to the same data."""
        return run(self._recipe)

    def parts(self, *, command: bool) -> list[Part]:
        return [f"Remedy: {self.description}", Verbatim(printable(self.command if command else self.call))]

    def _parts(self) -> list[Part]:
        return self.parts(command=False)

    def to_dict(self) -> dict[str, str]:
        return {"description": self.description, "call": self.call, "command": self.command}


class Ruling(NamedTuple):
    """`decided_by` is set where the verdict does not come from the assumption's usual test."""

    verdict: Verdict
    summary: str
    remedy: Remedy | None = None
    decided_by: Test | None = None


@dataclass(frozen=True, repr=False)
class Finding(Displayed):
    """The verdict on one assumption. The first of `tests` decides, and the others are detail.

    A `provisional` verdict rests on the residuals of a model whose functional form failed.
    """

    assumption: str
    title: str
    verdict: Verdict
    provisional: bool
    summary: str
    tests: tuple[Test, ...]
    remedy: Remedy | None

    @property
    def label(self) -> str:
        """The verdict, marked if it is provisional."""
        return in_words(self.verdict) + (" (provisional)" if self.provisional else "")

    def to_dict(self) -> dict[str, Any]:
        record = {name: getattr(self, name) for name in ("assumption", "title", "verdict", "provisional", "summary")}
        return dict(plain(record | {"tests": self.tests, "remedy": self.remedy.to_dict() if self.remedy else None}))

    def section(self, *, detail: bool, command: bool) -> Section:
        tests = [f"{test.name}: {test.result}. " + test.note for test in self.tests]
        parts: list[Part] = [self.summary, *([Details("Tests", tests, shown=detail)] if tests else [])]
        return Section(
            f"{self.title}: {self.label}", parts + (self.remedy.parts(command=command) if self.remedy else [])
        )

    def text(self, *, detail: bool = True, command: bool = False) -> str:
        """With `detail`, every test; with `command`, the remedy as it is typed in a shell."""
        return as_text([self.section(detail=detail, command=command)])

    def _parts(self) -> list[Part]:
        return [self.section(detail=True, command=False)]


class UnknownAssumption(LeastwiseError, KeyError):
    __str__ = ValueError.__str__


def _brief(test: Test) -> str:
    """The test's name without its variant, and its p-value if it has one."""
    if not test.p >= 0:
        return test.result
    if test.family == FIRST_STAGE_F:
        return f"{FIRST_STAGE_F} = {number(test.statistic, 3)}"
    adjusted = isinstance(test.name, TestName) and BONFERRONI in test.name.variants
    return f"{test.family}: {'adjusted ' if adjusted else ''}{test.figures[-1]}"


@dataclass(frozen=True, eq=False, repr=False)
class Check(Displayed, Mapping[str, Finding]):
    """A read-only mapping from each assumption to its `Finding`.

    `fit`, `dag` and `exposure` are as they were given. `notes` are on missing data, censoring and trends.
    """

    fit: Fit
    dag: Dag | str | None
    exposure: str | None
    notes: tuple[str, ...]
    _findings: dict[str, Finding]

    def __getitem__(self, assumption: str) -> Finding:
        if assumption not in self._findings:
            raise UnknownAssumption(f"There is no assumption {assumption!r}. {suggestion(str(assumption), self)}")
        return self._findings[assumption]

    def __iter__(self) -> Iterator[str]:
        return iter(self._findings)

    def __len__(self) -> int:
        return len(self._findings)

    def _with(self, verdict: Verdict) -> tuple[str, ...]:
        return tuple(name for name, finding in self.items() if finding.verdict == verdict)

    @property
    def problems(self) -> tuple[str, ...]:
        """The assumptions whose verdict is `problem`."""
        return self._with("problem")

    def _titles(self, assumptions: Iterable[str]) -> str:
        return in_prose([TITLES[name].lower() for name in assumptions])

    @property
    def conclusion(self) -> str:
        problems, minor, untested = self.problems, self._with("minor"), self._with("not testable")
        if problems:
            count = "One problem" if len(problems) == 1 else f"{len(problems)} problems"
            order = " Fix the functional form first, then check again." if "linearity" in problems else ""
            return f"{count} could change the answer: {self._titles(problems)}.{order}"
        if len(untested) == len(self):
            return "None of the assumptions could be tested."
        faults = f", and {'minor faults' if len(minor) > 1 else 'a minor fault'} with {self._titles(minor)}"
        fragile = " A conclusion changes without the influential rows." if self["influence"].remedy else ""
        limits = f" Not tested: {self._titles(untested)}." if untested else ""
        return f"The tests found no problem{faults * bool(minor)}.{fragile}{limits}"

    def to_dict(self) -> dict[str, Any]:
        """Plain values that strict JSON can hold."""
        return {
            "formula": self.fit.formula,
            "conclusion": self.conclusion,
            "problems": list(self.problems),
            "findings": {name: finding.to_dict() for name, finding in self.items()},
            "notes": plain(self.notes),
        }

    def _overview(self) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
        rows: list[tuple[str, ...]] = [
            (one.title, one.label, _brief(one.tests[0]) if one.tests and one.verdict != "not testable" else "")
            for one in self.values()
        ]
        return ("Assumption", "Verdict", "Deciding test"), rows

    def text(self, *, detail: bool = False, command: bool = False) -> str:
        """With `detail`, every test; with `command`, remedies as they are typed in a shell."""
        return as_text(self._parts(detail=detail, command=command))

    def _parts(self, *, detail: bool = False, command: bool = False) -> list[Part]:
        sections = [finding.section(detail=detail, command=command) for finding in self.values()]
        overview = Grid(*self._overview(), left=3)
        return [Lines([f"Check of {self.fit.formula}"]), overview, *sections, *self.notes, self.conclusion]
