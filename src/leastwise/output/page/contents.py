"""Everything that the page shows, as plain text and images."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.causal import Dag
from leastwise.causal.review import Verdict, in_words
from leastwise.diagnostics import Check, check
from leastwise.diagnostics.findings import PROVISIONAL
from leastwise.errors import LeastwiseError, listing
from leastwise.formula.expressions import columns_of
from leastwise.margins.explanation import explain
from leastwise.margins.records import MAX_LISTED_LEVELS, Explanation
from leastwise.model.display import coefficient_table, lead_lines, summary_lines
from leastwise.model.fit import Fit
from leastwise.model.results import evident_event_study
from leastwise.model.spelling import as_python
from leastwise.model.validation import Validation
from leastwise.output.page.findings import finding_view, first_panel, signed
from leastwise.output.page.methods import methods
from leastwise.output.page.pictures import Image, image_of
from leastwise.output.page.prediction import importance_panel, prediction_summary
from leastwise.output.plots.coefficients import MAX_TERMS, chosen_terms
from leastwise.output.plots.curves import curved, prediction_panel
from leastwise.output.plots.panel import Panel
from leastwise.output.plots.request import PlotRequest
from leastwise.output.plots.response import Response

MAX_LEADING, MAX_SENTENCES, MAX_TABLE_ROWS, MAX_CURVES, MAX_CHARTS = 3, 12, 300, 3, 8
# A category of more columns than this has a chart of its own.
FEW_LEVELS = 2
_MEANINGS: dict[Verdict, str] = {
    "no evidence": "the test saw nothing wrong, which does not prove the assumption",
    "minor": "it fails, but the remedy leaves the answer as it is",
    "handled": "the fit does not rely on it",
}


def _title(request: PlotRequest) -> str:
    formula = request.fit.design.formula
    if not request.fit.estimator.fits_rows:
        return f"Effect of {request.label(request.fit.terms[0])} on {request.outcome_label}"
    expressions = (variable.expression for term in formula.endogenous + formula.terms for variable in term)
    columns = dict.fromkeys(request.label(name) for expression in expressions for name in columns_of(expression))
    columns = dict.fromkeys([*(name for name in map(request.label, request.fit.focus) if name in columns), *columns])
    return f"Regression of {request.outcome_label}" + (f" on {listing(columns, 4, prose=True)}" if columns else "")


def _coefficient_charts(request: PlotRequest) -> Iterator[Panel | None]:
    """One for the numbers, in parts if they are many, and one for each category. No scale then hides another."""
    fit, categories = request.fit, {}
    for term in fit.design.terms:
        if (
            any(part.levels for part in term.parts)
            and len(own := [n for n in term.names if n in fit.coef]) > FEW_LEVELS
        ):
            categories[term.name] = own
    apart = {name for own in categories.values() for name in own}
    numbers = [term for term in chosen_terms(request) if term not in apart]
    parts = np.array_split(np.array(numbers, dtype=object), max(-(-len(numbers) // MAX_TERMS), 1))
    for part in (part for part in parts[:MAX_CHARTS] if len(part)):
        yield first_panel("coefficients", replace(request, terms=tuple(part)))
    for name, own in list(categories.items())[:MAX_CHARTS]:
        # The lowest and the highest stand for levels too many to draw.
        ranked = sorted(own, key=fit.coef.__getitem__)
        shown = own if len(own) <= 2 * MAX_TERMS else ranked[:MAX_TERMS] + ranked[-MAX_TERMS:]
        if panel := first_panel("coefficients", replace(request, terms=tuple(shown), standardised=False)):
            rest = f" The lowest and highest of {len(own):,}." if len(shown) < len(own) else ""
            yield replace(panel, title=f"Levels of {request.label(name)}", note=panel.note + rest)


def _pictures(request: PlotRequest) -> list[Image]:
    """The data under the line of the focus or the only variable, the coefficients, and whatever bends or interacts."""
    if evident_event_study(request.fit, request.fit.focus):
        return [image_of(panel) for panel in [first_panel("event_study", request)] if panel]
    response, focus = Response.of(request.fit, logs=True), request.fit.focus
    bent, several = curved(response), len(response.focals) > 1
    panels = [first_panel("fit", request)] if not several or (focus and response.focals[0].plain) else []
    if several and panels and request.fit.estimator.likelihood:
        # Outcomes with the other variables taken out would pass their bounds.
        panels = [prediction_panel(request, response, response.focals[0])]
    if several:
        curves = [prediction_panel(request, response, focal) for focal in bent[:MAX_CURVES]]
        charts = list(_coefficient_charts(request))
        panels += [*curves, *charts] if focus and not panels else [*charts, *curves]
    panels.append(first_panel("ridge_path", request))
    return [image_of(panel) for panel in panels if panel]


def _sentences(request: PlotRequest, explained: Explanation) -> dict[str, Any]:
    """Every variable has a place: a paragraph if it is in the focus or one of a few, and else a line."""
    accounts, rest = explained.accounts, [key for key in explained.accounts if key not in explained.focus]
    sizes = Counter(accounts[key].category for key in accounts)
    brief = {key for key, one in accounts.items() if one.category and sizes[one.category] > MAX_LISTED_LEVELS}
    full = [key for key in explained.focus or rest if key not in brief]
    full = full if len(full) <= MAX_SENTENCES else []
    lines = explained.lines(key for key, one in accounts.items() if key not in full and one.change)
    told = [key for key in explained.focus[:MAX_LEADING] if not accounts[key].headline]
    return {
        "sentences": [(request.label(key), explained[key].sentence) for key in full if key not in told],
        "lines_title": "Controls" if explained.focus and len(full) == len(explained.focus) else "",
        "brief": [(request.label(name), line) for name, line in lines[:MAX_TABLE_ROWS]],
        "more_sentences": f"lw.explain(fit) has {len(lines) - MAX_TABLE_ROWS:,} more."
        if lines[MAX_TABLE_ROWS:]
        else "",
        "remarks": explained.notes,
    }


def _estimates(request: PlotRequest) -> dict[str, Any]:
    fit = request.fit
    header, rows = coefficient_table(fit, fit.focus)
    cut = (
        [f"The first {MAX_TABLE_ROWS} of {len(rows):,} terms; fit.tidy() has all."]
        if len(rows) > MAX_TABLE_ROWS
        else []
    )
    shown = [[request.label(term), *map(signed, cells)] for term, *cells in rows[:MAX_TABLE_ROWS]]
    return {"header": header, "rows": shown, "lines": [*cut, *summary_lines(fit), *fit.notes]}


def _script(request: PlotRequest, options: Mapping[str, Any]) -> dict[str, str]:
    call = request.fit.specification

    def plain(value: Any) -> Any:
        return str(value) if isinstance(value, Dag) else dict(value) if isinstance(value, Mapping) else float(value)

    # The options hold only text, numbers and mappings, which JSON and Python spell alike.
    literals = {name: json.dumps(value, ensure_ascii=False, default=plain) for name, value in options.items()}
    arguments = "".join(f", {name}={literal}" for name, literal in literals.items())
    notes = ["data is the frame that the model was fitted to."] if not call.input.paths else []
    notes += ["covariance is the matrix that was given."] * hasattr(call.options.get("errors"), "shape")
    if call.within is not None:
        notes.append("This fit used only the rows of another model, which the call does not say.")
    script = (
        f'import leastwise as lw\n\nfit = {as_python(call, portable=True)}\nlw.report(fit, "report.html"{arguments})'
    )
    return {"script": script, "script_note": " ".join(notes)}


def _question(asked: PlotRequest | Check | Explanation) -> tuple[str, str | None] | None:
    """The graph and the exposure, however they were given."""
    dag = Dag(asked.dag) if isinstance(asked.dag, str) else asked.dag
    return None if dag is None else (str(dag), asked.exposure or dag.exposure)


def _same_fit(first: Fit, second: Fit) -> bool:
    """The same call with the same results, as after fitting again or pickling."""
    calls = [
        (
            fit.method,
            fit.terms,
            fit.formula,
            {k: getattr(v, "shape", None) or v for k, v in fit.specification.options.items() if k != "focus"},
        )
        for fit in (first, second)
    ]
    ours, theirs = (
        np.hstack([fit.nobs, fit.solution.input_rows, fit.ssr, *fit.statistics.inference[:2]])
        for fit in (first, second)
    )
    return calls[0] == calls[1] and np.allclose(ours, theirs, rtol=1e-9, atol=0, equal_nan=True)


def _require_own(request: PlotRequest, option: str, given: Any, kind: type[Check | Explanation]) -> None:
    if given is None:
        return
    maker, way_out = "lw.check" if kind is Check else "lw.explain", "Leave it out to compute it."
    if not isinstance(given, kind) or not _same_fit(given.fit, request.fit):
        raise LeastwiseError(f"{option} takes the result of {maker} on this same fit. {way_out}")
    if request.dag is not None and _question(given) != _question(request):
        raise LeastwiseError(f"{option} was not made with the report's dag and exposure. {way_out}")


def _conclusion(request: PlotRequest, checked: Check, explained: Explanation) -> dict[str, Any]:
    """The answer, and then what could change it."""
    fit = request.fit
    chief = [key for key in fit.terms[-1:] if fit.estimator.instrumented and key in explained]
    chief += [key for key, effect in explained.accounts.items() if not np.isnan(effect.estimate)]
    leading = explained.focus[:MAX_LEADING] or [*chief, *explained][:1]
    threats = [
        (one.assumption, one.title, " ".join([one.summary, *([one.remedy.description] if one.remedy else [])]))
        for one in map(checked.__getitem__, checked.problems)
    ]
    return {
        "conclusion": [*(explained[key].headline or explained[key].sentence for key in leading), checked.conclusion],
        "threats": threats,
    }


def _legend(checked: Check) -> str:
    used = {finding.verdict for finding in checked.values()}
    parts = [
        f"{in_words(verdict).capitalize()}: {meaning}." for verdict, meaning in _MEANINGS.items() if verdict in used
    ]
    provisional = any(finding.provisional for finding in checked.values())
    return " ".join(parts + ([PROVISIONAL] if provisional else []))


def contents(
    fit: Fit,
    title: str | None,
    options: Mapping[str, Any],
    checked: Check | None,
    explained: Explanation | None,
    validated: Validation | None,
) -> dict[str, Any]:
    """`options` are those of `explain` that were given."""
    request = PlotRequest.of(fit, **{name: options.get(name) for name in ("focus", "dag", "exposure", "labels")})
    _require_own(request, "checked", checked, Check)
    _require_own(request, "explained", explained, Explanation)
    if checked is None:
        checked = check(
            fit, request.dag, request.exposure, focus=options.get("focus"), smallest=options.get("smallest")
        )
    elif "focus" in options and checked.focus != request.fit.focus:
        raise LeastwiseError("checked was not made with the report's focus. Leave it out to compute it.")
    # The verdicts rest on that graph and focus, so the pictures and the remedies must too.
    request = PlotRequest.of(
        fit, focus=checked.focus, dag=checked.dag, exposure=checked.exposure, labels=options.get("labels")
    )
    explained = explain(fit, **{**options, "focus": checked.focus}) if explained is None else explained
    sample, *warnings = lead_lines(request.fit)
    request = replace(request, most=1, standardised=True)
    conclusion, pictures, called = _conclusion(request, checked, explained), _pictures(request), dict(options)
    if validated:
        conclusion["conclusion"] = [*prediction_summary(fit, validated, request.label), checked.conclusion]
        pictures[:0] = [image_of(panel) for panel in [importance_panel(fit, request.label)] if panel]
    if bool(validated) != fit.estimator.shrinks:
        called["purpose"] = "prediction" if validated else "explanation"
    return {
        "title": _title(request) if title is None else str(title),
        "formula": " ".join(fit.formula.split()),
        "method": fit.estimator.title,
        "sample": sample,
        **conclusion,
        "warnings": warnings,
        "legend": _legend(checked),
        "pictures": pictures,
        **_sentences(request, explained),
        **_estimates(request),
        "check_notes": checked.notes,
        "findings": [finding_view(request, finding) for finding in checked.values()],
        "methods": methods(request, checked),
        **_script(request, ({} if title is None else {"title": str(title)}) | called),
    }
