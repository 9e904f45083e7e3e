"""What `check` returns, and how it is shown."""

import html
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from leastwise.causal import Dag
from leastwise.causal.review import Verdict, in_words
from leastwise.document.formatting import (
    html_paragraph,
    html_table,
    notebook_html,
    number,
    paragraph,
    printable,
    text_table,
)
from leastwise.errors import LeastwiseError, in_prose, suggestion
from leastwise.model.export import plain
from leastwise.model.fit import Fit
from leastwise.model.fitting import run
from leastwise.model.specification import Call
from leastwise.vcov.records import Test

TITLES = {
    "linearity": "Linearity",
    "exogeneity": "Exogeneity",
    "homoskedasticity": "Constant variance",
    "autocorrelation": "Independent errors",
    "multicollinearity": "Collinearity",
    "normality": "Normal errors",
    "influence": "Influential rows",
}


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

    @property
    def portable_call(self) -> str:
        """`call` without absolute paths, for others to read."""
        return self._recipe.python(portable=True)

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
        return in_words(self.verdict) + " (provisional)" * self.provisional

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


def _brief(test: Test) -> str:
    """The test's name without its variant, and its p-value if it has one."""
    name, _, variant = test.name.partition(", ")
    if not test.p >= 0:
        return test.result
    p = "p < 1e-300" if test.p < 1e-300 else f"p = {test.p:.3g}"
    if name.startswith("First-stage"):
        return f"First-stage F = {number(test.statistic, 3)}"
    return f"{name}: {'adjusted ' * (variant == 'Bonferroni')}{p}"


@dataclass(frozen=True, eq=False, repr=False)
class Check(Mapping[str, Finding]):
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
            order = " Fix the functional form first, then check again." * ("linearity" in problems)
            return f"{count} could change the answer: {self._titles(problems)}.{order}"
        if len(untested) == len(self):
            return "None of the assumptions could be tested."
        faults = f", and {'minor faults' if len(minor) > 1 else 'a minor fault'} with {self._titles(minor)}"
        fragile = " A conclusion changes without the influential rows." * bool(self["influence"].remedy)
        limits = f" Not tested: {self._titles(untested)}." * bool(untested)
        return f"The tests found no problem{faults * bool(minor)}.{fragile}{limits}"

    def to_dict(self) -> dict[str, Any]:
        """Plain values that strict JSON can hold."""
        return {
            "formula": self.fit.formula,
            "conclusion": self.conclusion,
            "problems": list(self.problems),
            "findings": {name: finding.to_dict() for name, finding in self.items()},
            "notes": list(self.notes),
        }

    def _overview(self) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
        rows: list[tuple[str, ...]] = [
            (one.title, one.label, _brief(one.tests[0]) if one.tests and one.verdict != "not testable" else "")
            for one in self.values()
        ]
        return ("Assumption", "Verdict", "Deciding test"), rows

    def text(self, *, detail: bool = False, command: bool = False) -> str:
        """With `detail`, every test; with `command`, remedies as they are typed in a shell."""
        parts = [paragraph(f"Check of {self.fit.formula}"), text_table(*self._overview(), left=3)]
        parts += [finding.text(detail=detail, command=command) for finding in self.values()]
        return "\n\n".join([*parts, *(paragraph(note, hanging="") for note in (*self.notes, self.conclusion))])

    def __str__(self) -> str:
        return self.text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return notebook_html(
            html_paragraph(f"Check of {self.fit.formula}. {self.conclusion}"),
            html_table(*self._overview(), left=3),
            *(finding._repr_html_() for finding in self.values()),
            *map(html_paragraph, self.notes),
        )
