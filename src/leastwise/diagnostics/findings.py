"""What `check` returns, and how it is shown."""

import html
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from leastwise.errors import LeastwiseError, suggestion
from leastwise.inference.records import Test
from leastwise.model.call import Call
from leastwise.model.export import plain
from leastwise.model.fit import Fit
from leastwise.model.fitting import run
from leastwise.model.formatting import (
    html_paragraph,
    html_table,
    in_prose,
    notebook_html,
    paragraph,
    printable,
    text_table,
)

Verdict = Literal["no evidence", "minor", "handled", "problem", "not testable"]

TITLES = {
    "linearity": "Linearity",
    "exogeneity": "Exogeneity",
    "homoskedasticity": "Constant variance",
    "autocorrelation": "Independent errors",
    "multicollinearity": "Collinearity",
    "normality": "Normal errors",
    "influence": "Influential rows",
}


def joined(words: list[str], most: int = 5) -> str:
    """The first few in prose, and a count of the rest."""
    return in_prose(words if len(words) <= most else [*words[:most], f"{len(words) - most:,} more"])


@dataclass(frozen=True)
class Remedy:
    """A changed call: `call` is its Python text, and `command` the same on the command line."""

    description: str
    call: str
    command: str
    _recipe: Call = field(repr=False, compare=False)

    @classmethod
    def of(cls, description: str, recipe: Call) -> "Remedy":
        return cls(description, recipe.python(), recipe.command(), recipe)

    def apply(self) -> Fit:
        """Fit the changed model to the same data."""
        return run(self._recipe)

    def to_dict(self) -> dict[str, str]:
        return {"description": self.description, "call": self.call, "command": self.command}


class Ruling(NamedTuple):
    """`decided_by` is set where the verdict does not come from the assumption's usual test."""

    verdict: Verdict
    summary: str
    remedy: Remedy | None = None
    decided_by: Test | None = None


@dataclass(frozen=True, repr=False)
class Finding:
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
        return self.verdict + " (provisional)" * self.provisional

    def to_dict(self) -> dict[str, Any]:
        record = {name: getattr(self, name) for name in ("assumption", "title", "verdict", "provisional", "summary")}
        return record | {"tests": plain(self.tests), "remedy": self.remedy.to_dict() if self.remedy else None}

    def text(self, *, detail: bool = True, command: bool = False) -> str:
        """With `detail`, every test; with `command`, the remedy as it is typed in a shell."""
        lines = [f"{self.title}: {self.label}", paragraph(self.summary, "  ", "")]
        lines += [paragraph(f"{test.name}: {test.result}. {test.note}", "    ") for test in self.tests if detail]
        if self.remedy:
            lines.append(paragraph(f"Remedy: {self.remedy.description}", "  ", ""))
            # Not wrapped, so that it can be pasted.
            lines.append(f"    {printable(self.remedy.command if command else self.remedy.call)}")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        parts = [f"<h4>{html.escape(self.title)}: {self.label}</h4>", html_paragraph(self.summary)]
        if self.remedy:
            parts += [
                html_paragraph(f"Remedy: {self.remedy.description}"),
                f"<pre>{html.escape(self.remedy.call)}</pre>",
            ]
        if self.tests:
            table = html_table(("Test", "Result", "Note"), [(t.name, t.result, t.note) for t in self.tests], left=3)
            parts.append(f"<details><summary>Tests</summary>{table}</details>")
        return notebook_html(*parts)


class UnknownAssumption(LeastwiseError, KeyError):
    __str__ = ValueError.__str__


class Check(Mapping[str, Finding]):
    """A read-only mapping from each assumption to its `Finding`."""

    def __init__(self, formula: str, findings: list[Finding], notes: tuple[str, ...]) -> None:
        self._formula, self._notes = formula, notes
        self._findings = {finding.assumption: finding for finding in findings}

    def __getitem__(self, assumption: str) -> Finding:
        if assumption not in self._findings:
            raise UnknownAssumption(f"There is no assumption {assumption!r}. {suggestion(str(assumption), self)}")
        return self._findings[assumption]

    def __iter__(self) -> Iterator[str]:
        return iter(self._findings)

    def __len__(self) -> int:
        return len(self._findings)

    @property
    def notes(self) -> tuple[str, ...]:
        """On missing data and censoring."""
        return self._notes

    def _with(self, verdict: Verdict) -> tuple[str, ...]:
        return tuple(name for name, finding in self.items() if finding.verdict == verdict)

    @property
    def problems(self) -> tuple[str, ...]:
        """The assumptions whose verdict is `problem`."""
        return self._with("problem")

    @property
    def conclusion(self) -> str:
        problems, untested = self.problems, self._with("not testable")
        if problems:
            count = "One problem" if len(problems) == 1 else f"{len(problems)} problems"
            order = " Fix the functional form first, then check again." * ("linearity" in problems)
            return f"{count} could change the answer: {joined([TITLES[name].lower() for name in problems], 7)}.{order}"
        if len(untested) == len(self):
            return "None of the assumptions could be tested."
        limits = f" Not tested: {joined([TITLES[name].lower() for name in untested], 7)}." if untested else ""
        minor = joined([TITLES[name].lower() for name in self._with("minor")], 7)
        return f"The tests found no problem{f', and minor faults with {minor}' * bool(minor)}.{limits}"

    def to_dict(self) -> dict[str, Any]:
        """Plain values that strict JSON can hold."""
        return {
            "formula": self._formula,
            "conclusion": self.conclusion,
            "problems": list(self.problems),
            "findings": {name: finding.to_dict() for name, finding in self.items()},
            "notes": list(self.notes),
        }

    def _overview(self) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
        rows: list[tuple[str, ...]] = [
            (one.title, one.label, one.tests[0].result if one.tests and one.verdict != "not testable" else "")
            for one in self.values()
        ]
        return ("Assumption", "Verdict", "Deciding test"), rows

    def text(self, *, detail: bool = False, command: bool = False) -> str:
        """With `detail`, every test; with `command`, remedies as they are typed in a shell."""
        parts = [paragraph(f"Check of {self._formula}"), text_table(*self._overview(), left=3)]
        parts += [finding.text(detail=detail, command=command) for finding in self.values()]
        return "\n\n".join([*parts, *(paragraph(note, hanging="") for note in (*self.notes, self.conclusion))])

    def __str__(self) -> str:
        return self.text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return notebook_html(
            html_paragraph(f"Check of {self._formula}. {self.conclusion}"),
            html_table(*self._overview(), left=3),
            *(finding._repr_html_() for finding in self.values()),
            *map(html_paragraph, self.notes),
        )
