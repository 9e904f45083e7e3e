"""Each finding as the page shows it: the verdict, its plot, and what the remedy changes."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from leastwise.diagnostics import Finding, Remedy, check
from leastwise.diagnostics.tests.analysis import uses_stand_in
from leastwise.diagnostics.tests.timing import timing_of
from leastwise.document.formatting import number, percent
from leastwise.errors import LeastwiseError
from leastwise.margins.contrasts import Answer
from leastwise.margins.sensitivity import sensitivity
from leastwise.model.fit import Fit
from leastwise.model.results import evident_event_study, focus_terms
from leastwise.output.page.pictures import Image, image_of
from leastwise.output.plots.kinds import panels_for
from leastwise.output.plots.panel import WIDTH, Panel
from leastwise.output.plots.request import PlotRequest
from leastwise.output.plots.sensitivity import treatment

MAX_TESTS, MAX_COMPARED = 8, 6
_PLOTS = {
    "linearity": "residuals",
    "homoskedasticity": "scale_location",
    "autocorrelation": "autocorrelation",
    "multicollinearity": "collinearity",
    "normality": "qq",
    "influence": "influence",
    "calibration": "calibration",
}
# Each has a sign as well as a colour.
_LOOKS = {
    "no evidence": ("good", "✓"),
    "handled": ("good", "✓"),
    "minor": ("doubt", "△"),
    "problem": ("bad", "✕"),
    "not testable": ("none", "–"),
}


class Badge(NamedTuple):
    tone: str
    words: str

    @classmethod
    def of(cls, finding: Finding) -> "Badge":
        tone, sign = _LOOKS[finding.verdict]
        return cls(tone, f"{sign} {finding.words}{'*' if finding.provisional else ''}")


@dataclass(frozen=True)
class RemedyView:
    """`rows` pair a name with its value and interval, before and after."""

    description: str
    call: str
    note: str
    verdict: Badge | None = None
    rows: tuple[tuple[str, list[tuple[str, str]]], ...] = ()
    image: Image | None = None


@dataclass(frozen=True)
class FindingView:
    """Each test is its name, the parts of its result, and a note. A `wide` image goes below the text."""

    key: str
    title: str
    verdict: Badge
    paragraphs: list[str]
    tests: list[tuple[str, list[str], str]]
    image: Image | None
    wide: bool
    remedy: RemedyView | None


def first_panel(kind: str, request: PlotRequest) -> Panel | None:
    """None if the kind does not apply; the text around it already says why."""
    try:
        return panels_for(kind, request)[0]
    except LeastwiseError:
        return None


def _event_study(request: PlotRequest) -> Panel | None:
    """That of `did` on the same data. A fit that has its own shows it at the top."""
    if evident_event_study(request.fit, request.fit.focus) or (timing := timing_of(request.fit)) is None:
        return None
    return first_panel("event_study", replace(request, fits={"": timing.robust}, terms=())) if timing.robust else None


def _panel(request: PlotRequest, finding: Finding) -> Panel | None:
    fit = request.fit
    if finding.assumption in ("instruments", "outcome"):
        return None
    if finding.assumption == "treatment_timing":
        return _event_study(request)
    if finding.assumption != "exogeneity":
        untimed = finding.assumption == "autocorrelation" and (finding.verdict == "not testable" or not finding.tests)
        kind = _PLOTS[finding.assumption]
        if fit.estimator.likelihood and finding.assumption in ("linearity", "homoskedasticity"):
            kind = "binned_residuals" if finding.assumption == "linearity" else "residuals"
        return None if untimed or not finding.applies else first_panel(kind, request)
    if request.dag:
        return first_panel("graph", request)
    if fit.estimator.instrumented:
        return first_panel("added_variable", replace(request, terms=fit.terms[-1:]))
    return first_panel("sensitivity", request)


def signed(text: str) -> str:
    """With a true minus sign, which a line never breaks after."""
    return text.replace("-", "−")


def _estimate(found: Answer) -> tuple[str, str]:
    ends = (number(end, 3).replace("inf", "∞") for end in (found.low, found.high))
    return signed(number(found.estimate, 3)), "" if math.isnan(found.low) else signed(" to ".join(ends))


def _compared_terms(before: Fit, after: Fit) -> list[str]:
    """Of those that both fits have: the focus, or else those that move most against their standard error."""
    shared = [term for term in before.terms[int(before.design.formula.intercept) :] if term in after.coef]

    def movement(term: str) -> float:
        change = abs(after.coef[term] - before.coef[term]) + abs(after.se[term] - before.se[term])
        return change / before.se[term] if before.se[term] > 0 and math.isfinite(change) else 0.0

    leading = [term for term in focus_terms(before, before.focus) if term in shared]
    shown = set(sorted(leading or shared, key=movement, reverse=True)[:MAX_COMPARED])
    return [term for term in shared if term in shown]


def _remedy(request: PlotRequest, finding: Finding, remedy: Remedy) -> RemedyView:
    """Only that of a problem is shown at work, since a minor one changes nothing."""
    if finding.verdict != "problem":
        return RemedyView(remedy.description, remedy.portable_call, "")
    before, graph = request.fit, (request.dag, request.exposure) if finding.assumption == "exogeneity" else ()
    try:
        after = remedy.apply()
        outcome = check(after, *graph)[finding.assumption]
    except LeastwiseError as error:
        return RemedyView(remedy.description, remedy.portable_call, f"It could not be fitted here. {error}")
    both = replace(request, fits={"Before": before, "After": after}, terms=tuple(_compared_terms(before, after)))
    changes = [finding.change, *finding.change.others][:MAX_COMPARED] if finding.change else []
    rows = [(request.label(one.variable), [_estimate(one.before), _estimate(one.after)]) for one in changes]
    kind = "effect" if finding.assumption == "treatment_timing" else "slope"
    note = f"Each is an average {kind}, on the first fit's scale, above its {percent(before.level)} interval."
    if before.nobs != after.nobs:
        rows.append(("Observations", [(f"{fit.nobs:,}", "") for fit in (before, after)]))
    panel = _changed_panel(both, outcome)
    image = image_of(panel) if panel else None
    return RemedyView(
        remedy.description, remedy.portable_call, note if changes else "", Badge.of(outcome), tuple(rows), image
    )


def _changed_panel(both: PlotRequest, outcome: Finding) -> Panel | None:
    """The finding's own plot again or, where that would look the same, both sets of estimates."""
    before, after = both.fits.values()
    # Ridge and quantile fits are checked by least squares, and new standard errors move no residual.
    if before.coef != after.coef and outcome.assumption in _PLOTS and not uses_stand_in(after):
        panel = _panel(replace(both, fits={"": after}, terms=()), outcome)
        return replace(panel, title=f"After: {panel.title[0].lower()}{panel.title[1:]}") if panel else None
    paths = first_panel("event_study", replace(both, terms=())) if outcome.assumption == "treatment_timing" else None
    return paths or first_panel("coefficients", both)


def _paragraphs(request: PlotRequest, finding: Finding, panel: Panel | None) -> list[str]:
    paragraphs = [finding.summary]
    if panel and finding.assumption == "exogeneity" and not request.dag and request.fit.estimator.ordinary:
        paragraphs.append(sensitivity(request.fit, treatment(request)).sentence)
    return paragraphs


def finding_view(request: PlotRequest, finding: Finding) -> FindingView:
    panel = _panel(request, finding)
    tests = [
        (test.name, [f"{one}," for one in test.figures[:-1]] + test.figures[-1:], test.note)
        for test in finding.tests[:MAX_TESTS]
    ]
    if rest := finding.tests[MAX_TESTS:]:
        tests.append((f"lw.check lists {len(rest):,} more.", [], ""))
    return FindingView(
        key=finding.assumption,
        title=finding.title,
        verdict=Badge.of(finding),
        paragraphs=_paragraphs(request, finding, panel),
        tests=tests,
        image=image_of(panel) if panel else None,
        wide=panel is not None and panel.width > 1.1 * WIDTH,
        remedy=_remedy(request, finding, finding.remedy) if finding.remedy else None,
    )
