"""Everything that the page shows, as plain text and images."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.causal import Dag
from leastwise.causal.review import Verdict, in_words
from leastwise.diagnostics import Check, check
from leastwise.errors import LeastwiseError, listing
from leastwise.formula.expressions import columns_of
from leastwise.margins.explanation import explain
from leastwise.margins.records import Explanation
from leastwise.model.display import coefficient_table, lead_lines, summary_lines
from leastwise.model.fit import Fit
from leastwise.model.spelling import as_python
from leastwise.output.page.findings import finding_view, first_panel, signed
from leastwise.output.page.methods import methods
from leastwise.output.page.pictures import Image, image_of
from leastwise.output.plots.curves import curved, prediction_panel
from leastwise.output.plots.request import PlotRequest
from leastwise.output.plots.response import Response

MAX_SENTENCES, MAX_TABLE_ROWS, MAX_CURVES = 24, 300, 3
_MEANINGS: dict[Verdict, str] = {
    "no evidence": "the test saw nothing wrong, which does not prove the assumption",
    "minor": "it fails, but too little to matter",
    "handled": "the fit does not rely on it",
}


def _title(request: PlotRequest) -> str:
    formula = request.fit.design.formula
    expressions = (variable.expression for term in formula.endogenous + formula.terms for variable in term)
    columns = dict.fromkeys(request.label(name) for expression in expressions for name in columns_of(expression))
    return f"Regression of {request.outcome_label}" + (f" on {listing(columns, 4, prose=True)}" if columns else "")


def _pictures(request: PlotRequest) -> list[Image]:
    """The data under the line if there is one variable, else the coefficients; then whatever bends or interacts."""
    response = Response.of(request.fit, logs=True)
    if len(response.focals) == 1:
        panels = [first_panel("fit", request)]
    else:
        curves = (prediction_panel(request, response, focal) for focal in curved(response)[:MAX_CURVES])
        panels = [first_panel("coefficients", request), *curves]
    panels.append(first_panel("ridge_path", request))
    return [image_of(panel) for panel in panels if panel]


def _sentences(request: PlotRequest, explained: Explanation) -> dict[str, Any]:
    """Causal effects come first, so that they are never among those left out."""
    keys = sorted(explained.accounts, key=lambda key: not explained[key].causal)
    rest = len(keys) - MAX_SENTENCES
    return {
        "sentences": [(request.label(key), explained[key].sentence) for key in keys[:MAX_SENTENCES]],
        "more_sentences": f"lw.explain(fit) has {rest:,} more." if rest > 0 else "",
        "remarks": explained.notes,
    }


def _estimates(request: PlotRequest) -> dict[str, Any]:
    fit = request.fit
    header, rows = coefficient_table(fit)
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
            {k: getattr(v, "shape", None) or v for k, v in fit.specification.options.items()},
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


def _conclusion(request: PlotRequest, checked: Check, explained: Explanation) -> list[str]:
    """The estimate of chief interest, then how far to trust it."""
    fit = request.fit
    chief = [key for key, effect in explained.items() if effect.causal]
    for name in (request.exposure, fit.terms[-1] if fit.estimator.instrumented else None):
        chief += [name] if name is not None and name in explained else []
    chief += [key for key, effect in explained.accounts.items() if not np.isnan(effect.estimate)]
    remedies = [one.remedy.description for one in checked.values() if one.remedy and one.verdict == "problem"]
    advice = f" Suggested: {remedies[0][0].lower()}{remedies[0][1:]}" if remedies else ""
    return [*(explained[key].sentence for key in [*chief, *explained][:1]), checked.conclusion + advice]


def _legend(checked: Check) -> str:
    used = {finding.verdict for finding in checked.values()}
    parts = [
        f"{in_words(verdict).capitalize()}: {meaning}." for verdict, meaning in _MEANINGS.items() if verdict in used
    ]
    provisional = any(finding.provisional for finding in checked.values())
    return " ".join(parts + ["* Provisional until the functional form is fixed."] * provisional)


def contents(
    fit: Fit, title: str | None, options: Mapping[str, Any], checked: Check | None, explained: Explanation | None
) -> dict[str, Any]:
    """`options` are those of `explain` that were given."""
    request = PlotRequest.of(fit, **{name: options.get(name) for name in ("dag", "exposure", "labels")})
    _require_own(request, "checked", checked, Check)
    _require_own(request, "explained", explained, Explanation)
    if checked is not None and checked.dag is not None and request.dag is None:
        # The verdict on exogeneity rests on that graph, so its picture and its remedy must too.
        request = PlotRequest.of(fit, dag=checked.dag, exposure=checked.exposure, labels=options.get("labels"))
    explained = explain(fit, **options) if explained is None else explained
    checked = check(fit, dag=request.dag, exposure=request.exposure) if checked is None else checked
    sample, *warnings = lead_lines(fit)
    request = replace(request, most=1, standardised=True)
    return {
        "title": _title(request) if title is None else str(title),
        "formula": " ".join(fit.formula.split()),
        "method": fit.estimator.title,
        "sample": sample,
        "conclusion": _conclusion(request, checked, explained),
        "warnings": warnings,
        "legend": _legend(checked),
        "pictures": _pictures(request),
        **_sentences(request, explained),
        **_estimates(request),
        "check_notes": checked.notes,
        "findings": [finding_view(request, finding) for finding in checked.values()],
        "methods": methods(request, checked),
        **_script(request, ({} if title is None else {"title": str(title)}) | dict(options)),
    }
