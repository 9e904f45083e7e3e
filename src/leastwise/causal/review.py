"""A verdict on a fit's controls and instruments, in the light of a causal graph."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from leastwise.causal.controls import GraphModel
from leastwise.causal.dag import Dag
from leastwise.causal.independence import Independence, examine_independences
from leastwise.causal.judgement import Judgement
from leastwise.document.parts import Displayed, Lines, Part
from leastwise.document.plain import plain
from leastwise.errors import LeastwiseError, listing
from leastwise.model.fit import Fit, require_fit
from leastwise.model.focus import named_columns
from leastwise.vcov.records import Test

Verdict = Literal["no evidence", "minor", "handled", "problem", "not testable"]

ALPHA = 0.05
# Enough rows reject any graph, so only a clear rejection with a partial correlation of some size is a problem.
CLEAR, TRIFLING = 0.01, 0.05
_HARM = {
    "mediator": "is a mediator: holding it fixed removes part of the effect",
    "collider": "is a collider: holding it fixed creates an association that is not causal",
    "post-treatment": "is post-treatment, caused by a mediator or the outcome: holding it fixed biases the estimate",
}


def in_words(verdict: Verdict) -> str:
    """Beside the name of an assumption or an effect, "no evidence" would read as no evidence for it."""
    return "no fault found" if verdict == "no evidence" else verdict


@dataclass(frozen=True, kw_only=True, repr=False)
class ControlReview(Displayed):
    """`identified` is the graph's answer, None if it cannot tell. `formula` is a better one, if the graph knows any.

    `tests` are the independences that the graph implies; their p-values have Holm's correction.
    """

    exposure: str
    outcome: str
    verdict: Verdict
    summary: str
    tests: tuple[Test, ...]
    formula: str | None
    identified: bool | None

    @property
    def supports_cause(self) -> bool:
        """The graph identifies the effect, and the data does not contradict the graph."""
        return bool(self.identified) and self.verdict != "problem"

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(self))

    def _parts(self) -> list[Part]:
        lines = [f"Effect of {self.exposure} on {self.outcome}: {in_words(self.verdict)}", self.summary]
        return [Lines([*lines, f"Use: {self.formula}"] if self.formula else lines)]


class _Reading(NamedTuple):
    verdict: Verdict
    identified: bool | None
    sentences: list[str]
    formula: str | None = None


def review_controls(fit: Fit, dag: Dag | str, exposure: str | None = None, focus: Sequence[str] = ()) -> ControlReview:
    """Whether by the graph the fit estimates the total effect of `exposure`, and whether the data fits the graph.

    `exposure` may be left out if the `focus` is one variable, the graph marks one, or the fit has only one candidate.
    """
    require_fit(fit, "A review of controls")
    if not isinstance(dag, Dag | str):
        raise LeastwiseError(f"dag must be a Dag or its text, such as 'z -> x -> y'; not {type(dag).__name__}.")
    exposure = focus[0] if exposure is None and len(focus) == 1 else exposure
    model = GraphModel.of(fit.design.formula, Dag(dag) if isinstance(dag, str) else dag, exposure)
    available = fit.specification.input.columns
    judgement = model.dag.judge(model.exposure, model.outcome, model.controls, available)
    reading = _instruments(model, judgement) if fit.estimator.instrumented else _controls(model, judgement)
    found, implied = examine_independences(fit, model.dag, {model.exposure, model.outcome})
    rejected = sorted((one for one in found if one.test.p < ALPHA), key=lambda one: (not _serious(one), -one.strength))
    verdict = reading.verdict
    if rejected and _serious(rejected[0]):
        verdict = "problem"
    elif rejected and verdict == "no evidence":
        verdict = "minor"
    return ControlReview(
        exposure=model.exposure,
        outcome=model.outcome,
        verdict=verdict,
        summary=" ".join([*reading.sentences, _evidence(found, rejected, implied)]),
        tests=tuple(one.test for one in found),
        formula=reading.formula,
        identified=reading.identified,
    )


def exposure_as_focus(fit: Fit, review: ControlReview | None) -> tuple[str, ...]:
    """A user who asks about an exposure has said what the focus is."""
    return (review.exposure,) if review and named_columns(fit.design, review.exposure) else ()


def _serious(found: Independence) -> bool:
    return found.test.p < CLEAR and found.strength >= TRIFLING


def _names(names: Iterable[str]) -> str:
    return listing(sorted(names), 6, prose=True)


def _effect(model: GraphModel) -> str:
    return f"the total effect of {model.exposure} on {model.outcome}"


def _unknown(model: GraphModel, names: tuple[str, ...]) -> str:
    return (
        f"The graph lacks {_names(names)}, so it cannot tell whether this fit identifies {_effect(model)}. "
        f"Add {'it' if len(names) == 1 else 'them'} to the graph."
    )


def _remedy(model: GraphModel, judgement: Judgement) -> str | None:
    if judgement.recommended is not None:
        return model.rewritten(judgement.recommended)
    return model.rewritten(judgement.instrument_controls, judgement.instruments) if judgement.instruments else None


def _controls(model: GraphModel, judgement: Judgement) -> _Reading:
    if judgement.identified is False:
        return _Reading("problem", False, list(_faults(model, judgement)), _remedy(model, judgement))
    if judgement.identified is None:
        return _Reading("not testable", None, [_unknown(model, judgement.unknown)])
    how = "these controls identify" if model.controls else "no control is needed to identify"
    sentences = [f"If the graph is right, {how} {_effect(model)}."]
    costs, buys = judgement.costs_precision, judgement.buys_precision
    if costs:
        sentences.append(
            f"Controlling for {_names(costs)} costs precision: it takes variation out of {model.exposure} "
            f"and explains nothing more of {model.outcome}."
        )
    if buys:
        sentences.append(f"Adding {_names(buys)} would buy precision, by explaining more of {model.outcome}.")
    formula = model.rewritten((model.controls - set(costs)) | set(buys)) if costs or buys else None
    return _Reading("minor" if costs else "no evidence", True, sentences, formula)


def _faults(model: GraphModel, judgement: Judgement) -> Iterator[str]:
    yield f"By the graph, this fit does not estimate {_effect(model)}."
    if omitted := judgement.omitted:
        yield f"It omits the confounder{'s' if len(omitted) > 1 else ''} {_names(omitted)}."
    if unmeasured := judgement.unmeasured:
        hidden = (f"the common cause in {name}" if "<->" in name else name for name in unmeasured)
        yield f"It would need to control for {_names(hidden)}, which the data does not measure."
    if judgement.backdoor_path:
        yield f"The path {judgement.backdoor_path} stays open."
    for name, role in judgement.harmful:
        yield f"{name} {_HARM[role]}."
    if judgement.collider_path:
        yield f"That opens the path {judgement.collider_path}."
    if judgement.recommended is None:
        yield "No choice of controls from this data removes the bias."
        if judgement.instruments:
            yield f"The graph allows {_names(judgement.instruments)} to instrument {model.exposure}."
        elif judgement.proxies:
            yield f"Controlling for {_names(judgement.proxies)} may lessen it."
    if judgement.unknown:
        yield f"The graph lacks {_names(judgement.unknown)}, which it therefore does not judge."


def _instruments(model: GraphModel, by_controls: Judgement) -> _Reading:
    if model.instrumented != {model.exposure} or not model.instruments:
        sentence = (
            f"The graph judges instruments only when {model.exposure} alone is instrumented, by other variables, "
            f"so it cannot tell whether this fit identifies {_effect(model)}."
        )
        return _Reading("not testable", None, [sentence])
    judgement = model.dag.judge_instruments(model.exposure, model.outcome, model.instruments, model.controls)
    if judgement.valid is None:
        return _Reading("not testable", None, [_unknown(model, judgement.unknown)])
    unrelated = [f"The graph does not relate {name} to {model.exposure}." for name in judgement.unrelated]
    if judgement.valid:
        sentence = f"If the graph is right, instrumenting with {_names(model.instruments)} identifies {_effect(model)}."
        spare = ["So would least squares with the same controls, and more precisely."] if by_controls.identified else []
        return _Reading("handled", True, [sentence, *unrelated, *spare])
    sentences = [f"By the graph, these instruments do not identify {_effect(model)}."]
    sentences += [f"{name} is related to {model.outcome} by the path {path}." for name, path in judgement.leaks]
    sentences += [f"{name} comes after {model.exposure} and must not be a control." for name in judgement.harmful]
    return _Reading("problem", False, sentences + unrelated, _remedy(model, by_controls))


def _evidence(found: list[Independence], rejected: list[Independence], implied: int) -> str:
    tested = sum(one.test.p >= 0 for one in found)
    if not tested:
        return "The graph implies no independence that this data can test, so it rests on your judgement alone."
    scope = "the one independence" if tested == 1 else f"the {tested} independences"
    scope += " that the graph implies" if tested == implied else f" tested, of {implied} that the graph implies"
    if not rejected:
        return f"The data is consistent with {scope}, which does not prove the graph."
    worst = rejected[0]
    count = "" if tested == 1 else f"{len(rejected)} of "
    verb = "contradicts" if _serious(worst) else "is at odds with"
    sentence = (
        f"The data {verb} {count}{scope}{', above all' if len(rejected) > 1 else ':'} that {worst.test.null} "
        f"(partial correlation {worst.strength:.2f} in size)."
    )
    if worst.strength < TRIFLING:
        return f"{sentence} That is too slight to matter much."
    if not _serious(worst):
        return f"{sentence} The evidence is modest, but consider whether an arrow is missing."
    return f"{sentence} An arrow is missing or a relation is not linear, so revise the graph before relying on it."
