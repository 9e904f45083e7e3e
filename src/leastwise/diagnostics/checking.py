"""`check`: run the tests in shared passes, correct for their number, and judge each assumption."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.one_reading import OneReading
from leastwise.causal import ControlReview, Dag, review_controls
from leastwise.causal.review import exposure_as_focus
from leastwise.design.coding import CodedTerm
from leastwise.diagnostics.findings import OPTIONAL, TITLES, Check, Finding, Note, Ruling
from leastwise.diagnostics.question import Question
from leastwise.diagnostics.remedies.dynamics import has_lagged_outcome
from leastwise.diagnostics.tests.analysis import INDEPENDENT, ResidualAnalysis, Untestable, uses_stand_in
from leastwise.diagnostics.tests.curvature import Curvature
from leastwise.diagnostics.tests.dispersion import Calibration, DispersionSums, dispersion_sums
from leastwise.diagnostics.tests.ends import Ends, ends_of
from leastwise.diagnostics.tests.hausman import hausman
from leastwise.diagnostics.tests.heteroskedasticity import VarianceAccumulator, VarianceTests
from leastwise.diagnostics.tests.normality import Shape, ShapeAccumulator, ShapeSums
from leastwise.diagnostics.tests.outliers import Extremes, focus_directions
from leastwise.diagnostics.tests.reset import CurveAccumulator, Curves, CurveSums, CurveTests, numeric_terms
from leastwise.diagnostics.tests.scores import Sums, unless_plain
from leastwise.diagnostics.tests.serial import SerialTests
from leastwise.diagnostics.tests.timing import Timing, timing_of
from leastwise.diagnostics.thresholds import ALPHA
from leastwise.diagnostics.verdicts import exogeneity
from leastwise.diagnostics.verdicts.collinearity import judge_collinearity
from leastwise.diagnostics.verdicts.extreme_values import judge_wild, measured_columns, piles, wild_values
from leastwise.diagnostics.verdicts.influence import judge_influence
from leastwise.diagnostics.verdicts.instruments import judge_strength
from leastwise.diagnostics.verdicts.likelihood import judge_calibration, judge_dispersion
from leastwise.diagnostics.verdicts.linearity import judge_linearity
from leastwise.diagnostics.verdicts.missing import missing_data
from leastwise.diagnostics.verdicts.outcome import judge_outcome
from leastwise.diagnostics.verdicts.serial import SerialCase, clusters_over_time
from leastwise.diagnostics.verdicts.shape import judge_shape
from leastwise.diagnostics.verdicts.timing import judge_timing
from leastwise.diagnostics.verdicts.variance import judge_variance
from leastwise.document.formatting import number, p_value
from leastwise.errors import LeastwiseError
from leastwise.estimators.likelihoods import Likelihood
from leastwise.estimators.row_view import RowView
from leastwise.hints import keyword
from leastwise.model.fit import Fit, require_fit, with_focus
from leastwise.vcov.distributions import holm_adjusted
from leastwise.vcov.records import Test
from leastwise.vcov.serial import Bartlett

_ON_RESIDUALS = ("homoskedasticity", "autocorrelation", "normality", "influence")
_NO_TIME = (
    "Serial correlation is tested only with " + keyword("time") + ", since the order of the rows may mean nothing."
)
_NO_CLUSTERS = " If rows come in groups, such as firms or schools, give " + keyword("cluster") + "."


class _Case(NamedTuple):
    """The first `deciding` tests join Holm's family, and `judge` learns whether each is significant.

    `size` describes the fault as measured, for a test that is significant only before the correction.
    `allowed_for` says that the standard errors would cover such a fault.
    """

    tests: tuple[Test, ...]
    judge: Callable[..., Ruling]
    deciding: int = 1
    size: str = ""
    allowed_for: bool = False
    applies: bool = True


def _settled(ruling: Ruling, tests: tuple[Test, ...] = ()) -> _Case:
    return _Case(tests, lambda: ruling, 0)


def _untestable(reason: str) -> _Case:
    return _settled(Ruling("not testable", reason))


def _inapplicable(reason: str) -> _Case:
    return _untestable(reason)._replace(applies=False)


def _case(tests: tuple[Test, ...], judge: Callable[[bool], Ruling], size: str = "") -> _Case:
    return _Case(tests, judge, 1, size) if tests[0].p >= 0 else _settled(Ruling("not testable", tests[0].note), tests)


def _linearity(
    question: Question, analysis: ResidualAnalysis, tests: CurveTests, terms: list[CodedTerm], classical: bool
) -> _Case:
    """`classical` says that nothing speaks against equal and independent errors, so the textbook test holds."""
    try:
        curvature = Curvature.of(tests, terms)
    except Untestable as reason:
        return _untestable(str(reason))
    size, textbook = (
        f"A curve explains {number(100 * curvature.partial_r2, 2)}% of the residual variation",
        tests.textbook(),
    )
    deciding = unless_plain(curvature.tests[0], textbook) if classical else curvature.tests[0]
    judge = partial(judge_linearity, question, analysis, curvature, textbook)
    return _case(tuple(dict.fromkeys((deciding, *curvature.tests))), judge, size)


def _untested_serial(fit: Fit, reason: str, advice: str = "") -> _Case:
    if not (names := " or ".join(clusters_over_time(fit))):
        return _untestable(reason if fit.variance.kind.clusters else reason + advice)
    allowed = f"The standard errors allow for any correlation within {names}, and assume none between clusters."
    if has_lagged_outcome(fit):
        return _untestable(reason + " With a lagged outcome it would bias the estimates, whatever the covariance.")
    return _settled(Ruling("handled", allowed + " " + reason))


def _autocorrelation(question: Question, analysis: ResidualAnalysis) -> _Case:
    fit = analysis.fit
    if "time" not in fit.specification.options:
        return _untested_serial(fit, _NO_TIME, _NO_CLUSTERS)
    try:
        serial = SerialTests(analysis, None, robust=True)
    except Untestable as reason:
        return _untested_serial(fit, str(reason))
    case = SerialCase(question, analysis, serial)
    deciding, detail = serial.deciding(), (serial.durbin_watson(), serial.ljung_box())
    if not deciding.p >= 0:
        return _case((deciding, *detail), case.judge)
    tests = (deciding, case.trend_test) if case.trend_test else (deciding,)
    size = f"The errors' correlation at lag 1 is about {serial.correlations[0]:.2f}"
    automatic = fit.variance.lags is not None and isinstance(kind := fit.variance.kind, Bartlett) and kind.lags is None
    return _Case(
        (*tests, *detail), case.judge, len(tests), size, automatic or bool(serial.unit and clusters_over_time(fit))
    )


def _normality(question: Question, shape: Shape, ends: Ends) -> _Case:
    if ends.two_valued:
        return _inapplicable(
            "The outcome takes two values, so the errors cannot be normal. Large samples do not need it."
        )
    tests = (shape.shapiro_wilk(), shape.jarque_bera(), shape.kolmogorov_smirnov())
    size = f"The residuals have skewness {shape.skewness:.2f} and excess kurtosis {shape.excess_kurtosis:.2f}"
    return _case(tests, partial(judge_shape, question, shape, ends), size)


def _influence(question: Question, analysis: ResidualAnalysis, extremes: Extremes, ends: Ends) -> _Case:
    test, judge = extremes.test(analysis), partial(judge_influence, question, analysis, extremes)
    # A rare value of a two-valued outcome is far from the fit without being an outlier.
    return _settled(judge(False)) if ends.two_valued and question.fit.estimator.linear else _case((test,), judge)


class _SharedPass(NamedTuple):
    form: CurveSums
    variance: Sums
    white: Sums
    shape: ShapeSums
    extremes: Extremes


def _accumulate(
    form: CurveAccumulator,
    variance: VarianceAccumulator,
    white: VarianceAccumulator,
    shape: ShapeAccumulator,
    focus: Array | None,
    view: RowView,
) -> _SharedPass:
    return _SharedPass(form(view), variance(view), white(view), shape(view), Extremes(view, focus))


def _residual_cases(question: Question, analysis: ResidualAnalysis, ends: Ends) -> dict[str, _Case]:
    """One pass serves every test but the serial ones."""
    fit, kind, terms = analysis.fit, analysis.dependence, numeric_terms(analysis)
    deciding, detail = (
        VarianceAccumulator.of(analysis, kind, studentised=True),
        VarianceAccumulator.of(analysis, INDEPENDENT, products=True),
    )
    scope = analysis.scope(Curves.of(analysis, [term.start for term in terms]))
    accumulators = (CurveAccumulator(kind.clusters), deciding, detail, ShapeAccumulator.of(analysis))
    found = analysis.measure(partial(_accumulate, *accumulators, focus_directions(analysis)), scope)
    variance = VarianceTests(analysis, kind, deciding, found.variance)
    textbook = VarianceTests(analysis, INDEPENDENT, detail, found.white)
    unequal = variance.deciding(textbook.breusch_pagan())
    serial = _autocorrelation(question, analysis)
    classical = not kind.clusters and not any(test.p < ALPHA for test in (unequal, *serial.tests[:1]))
    return {
        "linearity": _linearity(question, analysis, CurveTests(analysis, scope, kind, found.form), terms, classical),
        "homoskedasticity": _case(
            tuple(dict.fromkeys((unequal, textbook.breusch_pagan(), textbook.white()))),
            partial(judge_variance, question, analysis, variance),
            f"The variance that the regressors predict varies by {variance.variation:.0%} of its mean",
        )._replace(allowed_for=fit.variance.kind.robust and fit.estimator.has_standard_errors),
        "autocorrelation": serial,
        "normality": _normality(question, Shape(analysis, found.shape), ends),
        "influence": _influence(question, analysis, found.extremes, ends),
    }


class _LikelihoodPass(NamedTuple):
    form: CurveSums
    dispersion: DispersionSums
    extremes: Extremes


def _accumulate_likelihood(
    form: CurveAccumulator, likelihood: Likelihood, focus: Array | None, view: RowView
) -> _LikelihoodPass:
    return _LikelihoodPass(form(view), dispersion_sums(likelihood, view), Extremes(view, focus))


def _calibration(question: Question, analysis: ResidualAnalysis) -> _Case:
    if analysis.sample.fixed_effects:
        return _inapplicable("The absorbed effects are fitted to these very outcomes, so they cannot test the fit.")
    found = Calibration.of(analysis)
    if not found.test.p >= 0:
        return _inapplicable(found.test.note)
    return _case((found.test,), partial(judge_calibration, question, found))


def _likelihood_cases(
    question: Question, analysis: ResidualAnalysis, likelihood: Likelihood, ends: Ends
) -> dict[str, _Case]:
    """The tests are those of the last reweighted regression."""
    kind, terms = analysis.dependence, numeric_terms(analysis)
    scope = analysis.scope(Curves.of(analysis, [term.start for term in terms]))
    accumulate = partial(
        _accumulate_likelihood, CurveAccumulator(kind.clusters), likelihood, focus_directions(analysis)
    )
    found = analysis.measure(accumulate, scope)
    test, judge = found.dispersion.test(), partial(judge_dispersion, question, analysis, found.dispersion)
    return {
        "linearity": _linearity(question, analysis, CurveTests(analysis, scope, kind, found.form), terms, False),
        "calibration": _calibration(question, analysis),
        "homoskedasticity": _case((test,), judge) if found.dispersion.inside else _inapplicable(test.note),
        "autocorrelation": _autocorrelation(question, analysis),
        "normality": _inapplicable(
            f"It does not apply: {analysis.fit.estimator.description} assumes no normal errors."
        ),
        "influence": _influence(question, analysis, found.extremes, ends),
    }


def _model_cases(question: Question, notes: list[Note]) -> dict[str, _Case]:
    """Those that rest on least squares. It adds to `notes`."""
    fit, analysis = question.fit, ResidualAnalysis.of(question.fit)
    tests, ruling = judge_collinearity(analysis)
    cases, outcome = {"multicollinearity": _settled(ruling, tests)}, fit.design.formula.outcome.expression
    try:
        analysis.require_residuals()
    except Untestable as reason:
        return dict.fromkeys(("linearity", *_ON_RESIDUALS), _untestable(str(reason))) | cases
    ends = ends_of(fit, [outcome, *measured_columns(fit)])
    notes += piles(fit, ends[outcome]) if fit.estimator.linear else ()
    wild = wild_values(fit, ends)
    if (
        (errors := [one for one in wild if one.unlikely])
        and (judged := judge_wild(question, errors))
        and judged.verdict == "problem"
    ):
        waiting = _untestable("The wild values would decide this test. Mend them, and check again.")
        return dict.fromkeys(("linearity", *_ON_RESIDUALS), waiting) | cases | {"influence": _settled(judged)}
    notes += (Note(f"Wild values: {one}.", one.coded) for one in wild)
    if uses_stand_in(fit):
        notes.append(
            Note(f"The tests use the residuals of least squares on the same model, not those of {fit.method}.")
        )
    if likelihood := fit.estimator.likelihood:
        return cases | _likelihood_cases(question, analysis, likelihood, ends[outcome])
    if suited := judge_outcome(question, ends[outcome]):
        cases["outcome"] = _settled(suited)
    return cases | _residual_cases(question, analysis, ends[outcome])


def _cases_without_rows(fit: Fit) -> dict[str, _Case]:
    """For an estimator that compares means, and has no residuals to examine."""
    unneeded = _inapplicable(f"It does not apply to {fit.estimator.description}.")
    cases = dict.fromkeys(("multicollinearity", "normality"), unneeded)
    controls = _untestable("The controls are taken to act linearly, which is not tested here.")
    cases["linearity"] = controls if fit.solution.controls else unneeded
    cases["influence"] = _untestable(
        "It is not tested here. To see what rests on one unit, leave it out and fit again."
    )
    cases["homoskedasticity"] = _settled(Ruling("handled", "The standard errors allow for unequal variances."))
    clusters = " and ".join(fit.variance.groups)
    related = Ruling(
        "handled", f"The standard errors allow for any correlation within {clusters}, and assume none between clusters."
    )
    cases["autocorrelation"] = (
        _settled(related) if clusters else _untestable("The standard errors take the rows to be independent.")
    )
    return cases


def _timing(question: Question, timing: Timing) -> _Case:
    tests = (timing.leads.pretrend,) if timing.leads else ()
    return _Case(tests, partial(judge_timing, question, timing), sum(test.p >= 0 for test in tests))


def _exogeneity(question: Question, review: ControlReview | None) -> _Case:
    fit, case = question.fit, _settled(exogeneity.without_instruments(question.fit))
    if fit.estimator.instrumented:
        summary = exogeneity.robust_instrument_summary(fit)
        case = _Case((summary.wu_hausman, summary.sargan), partial(exogeneity.judge_exogeneity, question, summary), 2)
    elif fit.estimator.models_unit_effects and (test := hausman(fit)).p >= 0:
        case = _Case((test,), partial(exogeneity.judge_random_effects, question, test))
    if review is None:
        return case

    def judge(*significant: bool) -> Ruling:
        return exogeneity.with_graph(question, review, case.judge(*significant) if case.deciding else None)

    return _Case((*case.tests, *review.tests), judge, case.deciding)


def _assumptions(fit: Fit) -> list[str]:
    return [name for name in TITLES if name not in OPTIONAL or (name == "instruments" and fit.estimator.instrumented)]


def _cases(question: Question, review: ControlReview | None) -> tuple[dict[str, _Case], list[Note]]:
    fit = question.fit
    if fit.specification.data is None:
        reason = "A saved or pickled fit leaves its data behind. Fit the model again."
        return dict.fromkeys(_assumptions(fit), _untestable(reason)), []
    cases, notes = {"exogeneity": _exogeneity(question, review)}, list(missing_data(fit))
    if summary := fit.statistics.instruments:
        strength = tuple(dict.fromkeys((summary.deciding, summary.weakest)))
        cases["instruments"] = _settled(judge_strength(question, summary), strength)
    if timing := timing_of(fit):
        cases["treatment_timing"] = _timing(question, timing)
    try:
        cases |= _model_cases(question, notes) if fit.estimator.fits_rows else _cases_without_rows(fit)
    except Untestable as reason:
        cases = dict.fromkeys(_assumptions(fit), _untestable(str(reason))) | cases
    return {name: cases[name] for name in TITLES if name in cases}, notes


def _finding(assumption: str, title: str, case: _Case, ruling: Ruling, suspect: bool) -> Finding:
    """`suspect` says that the residuals come from a model whose form failed."""
    verdict, summary, remedy, change, first, further, cause = ruling
    if verdict == "no evidence" and case.size and case.tests[0].p < ALPHA:
        end = ". The standard errors allow for it either way" if case.allowed_for else ", so the question stays open"
        summary = (
            f"{case.size}. That is significant on its own (p = {p_value(case.tests[0].p)}), but not among several "
            f"tests{end}."
        )
    tests = (*([first] if first else []), *(test for test in case.tests if test is not first), *further)
    provisional = suspect and bool(tests) and verdict != "not testable"
    return Finding(assumption, title, verdict, provisional, summary, tests, remedy, change, case.applies, cause)


def check(
    fit: Fit,
    dag: Dag | str | None = None,
    exposure: str | None = None,
    *,
    focus: str | Sequence[str] | None = None,
    smallest: float | Mapping[str, float] | None = None,
    detail: bool = False,
) -> Check:
    """For each assumption: whether there is evidence against it, whether that changes the answer, and what to do.

    A verdict is `no evidence`, `minor`, `handled`, `problem` or `not testable`. Once a test finds a fault, after
    Holm's correction at 5%, its remedy is fitted. It is a `problem` if that moves an average slope by more than noise
    and by a tenth, widens an interval by a tenth, or changes a conclusion.

    Args:
        fit: The fit to check.
        dag: A causal graph, or its text, against which the choice of controls is judged.
        exposure: The variable in `dag` whose effect is wanted; the focus if not given.
        focus: The variables or terms whose estimates are the answer; the fit's own if not given, or else the
            exposure. Without any, every variable counts.
        smallest: The smallest change that would matter, in place of a tenth of the estimate. As for `explain`.
        detail: Print every finding, test and note, and not only the problems.

    Returns:
        A `Check`, which maps each assumption to its `Finding`.

    Example:
        >>> fit = lw.ols("log(wage) ~ gender + experience", lw.example("wages"))
        >>> [lw.check(fit, focus=name)["linearity"].verdict for name in ("experience", "gender")]
        ['problem', 'minor']
    """
    focused, review = with_focus(require_fit(fit, "check"), focus), None
    if exposure is not None and dag is None:
        raise LeastwiseError("exposure names a variable in a causal graph, so it needs " + keyword("dag") + " too.")
    with np.errstate(all="ignore"), OneReading():
        if dag is not None and fit.specification.data is not None:
            review = review_controls(fit, dag, exposure, focused.focus)
            focused = focused if focused.focus or focus is not None else with_focus(fit, exposure_as_focus(fit, review))
        question = Question(focused, smallest)
        if smallest is not None and fit.specification.data is not None:
            _ = question.thresholds  # A mistake in them is reported even if no fault is found.
        cases, notes = _cases(question, review)
        family = [test.p for case in cases.values() for test in case.tests[: case.deciding]]
        rejected = (p < ALPHA for p in holm_adjusted(family))
        rulings = {name: case.judge(*islice(rejected, case.deciding)) for name, case in cases.items()}
    curved = rulings["linearity"].verdict == "problem"
    suspects = (
        (*_ON_RESIDUALS, "calibration", *(["exogeneity"] if fit.estimator.instrumented else [])) if curved else ()
    )
    titles = TITLES | ({"homoskedasticity": "Dispersion"} if fit.estimator.likelihood else {})
    findings = {
        name: _finding(name, titles[name], cases[name], ruling, name in suspects) for name, ruling in rulings.items()
    }
    return Check(fit, dag, exposure, focused.focus, tuple(notes), findings, detail)
