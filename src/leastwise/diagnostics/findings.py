"""What `check` returns, and how it is shown."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from leastwise.causal import Dag
from leastwise.causal.review import Verdict, in_words
from leastwise.diagnostics.question import Question
from leastwise.diagnostics.remedies.changes import Change
from leastwise.diagnostics.tests.outliers import LARGEST_RESIDUAL
from leastwise.document.formatting import (
    number,
    printable,
)
from leastwise.document.parts import Details, Displayed, Grid, Lines, Part, Section, Verbatim, as_text
from leastwise.document.plain import plain
from leastwise.errors import LeastwiseError, in_prose, suggestion
from leastwise.estimators.instrument_tests import FIRST_STAGE_F
from leastwise.hints import Message, joined, keyword
from leastwise.model.fit import Fit, run
from leastwise.model.specification import Specification
from leastwise.model.spelling import as_command, as_python
from leastwise.vcov.records import BONFERRONI, Test, TestName

TITLES = {
    "outcome": "Kind of outcome",
    "linearity": "Linearity",
    "calibration": "Calibration",
    "exogeneity": "Exogeneity",
    "treatment_timing": "Treatment timing",
    "instruments": "Instrument strength",
    "homoskedasticity": "Constant variance",
    "autocorrelation": "Independent errors",
    "multicollinearity": "Collinearity",
    "normality": "Normal errors",
    "influence": "Influential rows",
}
# These have a finding only where they apply.
OPTIONAL = ("outcome", "calibration", "treatment_timing", "instruments")
PROVISIONAL = "* Provisional until the functional form is mended."
# These change the residuals, and so what the other tests see.
_FIRST_TO_MEND = (
    "exogeneity",
    "treatment_timing",
    "instruments",
    "outcome",
    "linearity",
    "autocorrelation",
    "influence",
)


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
    """`decided_by` is set where the verdict does not come from the assumption's usual test. `further` ones were run
    on the way to it. `cause` names the fault, where the assumption's title does not."""

    verdict: Verdict
    summary: str
    remedy: Remedy | None = None
    change: Change | None = None
    decided_by: Test | None = None
    further: tuple[Test, ...] = ()
    cause: str = ""


def by_remedy(
    question: Question, fault: str, change: Change | None, description: str, better: Fit, lead: str = "With the remedy"
) -> Ruling:
    """A `problem` if the remedy's change matters, and else `minor`."""
    remedy = Remedy.of(description, better.specification)
    if change is None:
        if question.answers and question.estimands:
            return Ruling("problem", f"{fault}. {lead}, the answer cannot be estimated at all.", remedy)
        return Ruling("minor", f"{fault}, but there is no estimate to compare.", remedy)
    if change.grounds:
        return Ruling("problem", f"{fault}. {lead}, {change}.", remedy, change)
    return Ruling("minor", f"{fault}, but the answer stands. {lead}, {change}.", remedy, change)


class Note(NamedTuple):
    """On the data itself. One that is `serious` is printed without being asked for."""

    text: str
    serious: bool = False


@dataclass(frozen=True, repr=False)
class Finding(Displayed):
    """The verdict on one assumption. The first of `tests` decides, and the others are detail.

    `change` is what the remedy does to the answer. A `provisional` verdict rests on the residuals of a model whose
    functional form failed. One that is not testable may be so because it never `applies` to such a model.
    """

    assumption: str
    title: str
    verdict: Verdict
    provisional: bool
    summary: str
    tests: tuple[Test, ...]
    remedy: Remedy | None
    change: Change | None
    applies: bool
    _cause: str

    @property
    def label(self) -> str:
        """The verdict, marked if it is provisional."""
        return self.words + (" (provisional)" if self.provisional else "")

    @property
    def words(self) -> str:
        return in_words(self.verdict) if self.applies else "does not apply"

    @property
    def subject(self) -> str:
        """The assumption, and what is wrong with it if that is not the usual fault."""
        return self.title.lower() + (f" ({self._cause})" if self._cause else "")

    def to_dict(self) -> dict[str, Any]:
        record = {name: getattr(self, name) for name in ("assumption", "title", "verdict", "provisional", "summary")}
        record |= {name: part and part.to_dict() for name in ("remedy", "change") for part in [getattr(self, name)]}
        return dict(plain(record | {"tests": self.tests}))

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
    family = "Largest residual" if test.family == LARGEST_RESIDUAL else re.split(" with | on ", test.family)[0]
    return f"{family}: {'adjusted ' if adjusted else ''}{test.figures[-1]}"


@dataclass(frozen=True, eq=False, repr=False)
class Check(Displayed, Mapping[str, Finding]):
    """A read-only mapping from each assumption to its `Finding`.

    `fit`, `dag` and `exposure` are as they were given. `focus` is what the verdicts are about, and is empty if every
    variable counts. `notes` are on missing data, censoring and wild values.
    """

    fit: Fit
    dag: Dag | str | None
    exposure: str | None
    focus: tuple[str, ...]
    _notes: tuple[Note, ...]
    _findings: dict[str, Finding]
    _detail: bool

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(note.text for note in self._notes)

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

    @property
    def conclusion(self) -> str:
        """The problems, and what could not be tested. A fault that changes nothing is left out."""
        problems, untested = self.problems, self._with("not testable")
        if len(untested) == len(self):
            return "None of the assumptions could be tested."
        answer = "the answer" + (f" for {in_prose(list(self.focus))}" if self.focus else "")
        found = f"The tests found no problem that changes {answer}."
        if problems:
            count = "One problem" if len(problems) == 1 else f"{len(problems)} problems"
            first = next(name for name in (*_FIRST_TO_MEND, *problems) if name in problems)
            order = f" Mend {self[first].title.lower()} first, then check again." if len(problems) > 1 else ""
            found = f"{count} could change {answer}: {in_prose([self[name].subject for name in problems])}.{order}"
        instrumented = self.fit.estimator.instrumented
        names = [
            "the instruments' validity" if instrumented and n == "exogeneity" else self[n].title.lower()
            for n in untested
            if self[n].applies
        ]
        return found + (f" Not tested: {in_prose(names)}." if names else "")

    def to_dict(self) -> dict[str, Any]:
        """Plain values that strict JSON can hold."""
        return {
            "formula": self.fit.formula,
            "focus": list(self.focus),
            "conclusion": self.conclusion,
            "problems": list(self.problems),
            "findings": {name: finding.to_dict() for name, finding in self.items()},
            "notes": plain(self.notes),
        }

    def _overview(self) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
        rows: list[tuple[str, ...]] = [
            (
                one.title,
                one.words + ("*" if one.provisional else ""),
                _brief(one.tests[0]) if one.tests and one.verdict != "not testable" else "",
            )
            for one in self.values()
        ]
        return ("Assumption", "Verdict", "Deciding test"), rows

    def text(self, *, detail: bool | None = None, command: bool = False) -> str:
        """With `detail`, every finding, test and note; with `command`, remedies as they are typed in a shell."""
        return as_text(self._parts(detail=detail, command=command))

    def _parts(self, *, detail: bool | None = None, command: bool = False) -> list[Part]:
        detail = self._detail if detail is None else detail
        shown = self.values() if detail else map(self.__getitem__, self.problems)
        sections = [finding.section(detail=detail, command=command) for finding in shown]
        notes = [note.text for note in self._notes if detail or note.serious]
        heading = Lines([f"Check of {self.fit.formula}", self.conclusion])
        legend = [PROVISIONAL] if any(finding.provisional for finding in self.values()) else []
        return [
            heading,
            Grid(*self._overview(), left=3),
            *legend,
            *sections,
            *notes,
            *([] if detail else [self._pointer]),
        ]

    @property
    def _pointer(self) -> str:
        hints = [Message("detail=True", "--detail") + " shows every finding and test."]
        if self.problems and not self.focus and len(self.fit.design.formula.columns) > 2:
            hints.append("Every variable counts here; " + keyword("focus") + " names those that you care about.")
        return joined(" ", hints)
