"""`check`: run the tests in shared passes, correct for their number, and judge each assumption."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from leastwise.blocks.one_reading import OneReading
from leastwise.causal import Dag, review_controls
from leastwise.design.coding import CodedTerm
from leastwise.diagnostics.findings import TITLES, Check, Finding, Ruling
from leastwise.diagnostics.tests.analysis import ResidualAnalysis, Untestable, uses_stand_in
from leastwise.diagnostics.tests.curvature import Curvature
from leastwise.diagnostics.tests.heteroskedasticity import VarianceAccumulator, VarianceTests
from leastwise.diagnostics.tests.normality import Shape, ShapeAccumulator, ShapeSums
from leastwise.diagnostics.tests.outliers import Extremes
from leastwise.diagnostics.tests.reset import CurveAccumulator, Curves, CurveSums, CurveTests, numeric_terms
from leastwise.diagnostics.tests.scores import Sums
from leastwise.diagnostics.tests.serial import SerialTests
from leastwise.diagnostics.thresholds import ALPHA, TRENDING
from leastwise.diagnostics.verdicts import errors as error_verdicts
from leastwise.diagnostics.verdicts import instruments as instrument_verdicts
from leastwise.diagnostics.verdicts import model as model_verdicts
from leastwise.diagnostics.verdicts.data_notes import OutcomeEnds, missing_data, omitted_trend
from leastwise.document.formatting import number, p_value
from leastwise.errors import LeastwiseError
from leastwise.estimators.row_view import RowView
from leastwise.hints import keyword
from leastwise.model.fit import Fit, require_fit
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


def _settled(ruling: Ruling, tests: tuple[Test, ...] = ()) -> _Case:
    return _Case(tests, lambda: ruling, 0)


def _untestable(reason: str) -> _Case:
    return _settled(Ruling("not testable", reason))


def _case(tests: tuple[Test, ...], judge: Callable[[bool], Ruling], size: str = "") -> _Case:
    return _Case(tests, judge, 1, size) if tests[0].p >= 0 else _settled(Ruling("not testable", tests[0].note), tests)


def _linearity(analysis: ResidualAnalysis, tests: CurveTests, terms: list[CodedTerm]) -> _Case:
    try:
        curvature = Curvature.of(tests, terms)
    except Untestable as reason:
        return _untestable(str(reason))
    size = f"A curve explains {number(100 * curvature.partial_r2, 2)}% of the residual variation"
    return _case(curvature.tests, partial(model_verdicts.judge_linearity, analysis, curvature), size)


def _untested_serial(fit: Fit, reason: str, advice: str = "") -> _Case:
    if not (names := " or ".join(error_verdicts.clusters_over_time(fit))):
        return _untestable(reason if fit.variance.kind.clusters else reason + advice)
    allowed = f"The standard errors allow for any correlation within {names}, and assume none between clusters."
    if model_verdicts.has_lagged_outcome(fit):
        return _untestable(reason + " With a lagged outcome it would bias the estimates, whatever the covariance.")
    return _settled(Ruling("handled", allowed + " " + reason))


def _autocorrelation(analysis: ResidualAnalysis, notes: list[str]) -> _Case:
    """It adds to `notes` if the regressors trend."""
    fit = analysis.fit
    if "time" not in fit.specification.options:
        return _untested_serial(fit, _NO_TIME, _NO_CLUSTERS)
    try:
        serial = SerialTests(analysis, None, robust=True)
    except Untestable as reason:
        return _untested_serial(fit, str(reason))
    tests = (serial.deciding(), serial.durbin_watson(), serial.ljung_box())
    size = f"The errors' correlation at lag 1 is about {serial.correlations[0]:.2f}"
    if serial.regressor_persistence >= TRENDING:
        notes += omitted_trend(fit)
    automatic = fit.variance.lags is not None and isinstance(kind := fit.variance.kind, Bartlett) and kind.lags is None
    allowed = automatic or (serial.unit and error_verdicts.clusters_over_time(fit))
    case = _case(tests, partial(error_verdicts.judge_serial, fit, serial), size)
    return case._replace(allowed_for=bool(allowed))


def _normality(fit: Fit, shape: Shape, ends: OutcomeEnds) -> _Case:
    if ends.two_valued:
        return _untestable(
            "The outcome takes two values, so the errors cannot be normal. Intervals for the coefficients do not "
            "need that in a large sample, but prediction intervals mean nothing here."
        )
    tests = (shape.shapiro_wilk(), shape.jarque_bera(), shape.kolmogorov_smirnov())
    size = f"The residuals have skewness {shape.skewness:.2f} and excess kurtosis {shape.excess_kurtosis:.2f}"
    return _case(tests, partial(error_verdicts.judge_shape, fit, shape, ends), size)


def _influence(analysis: ResidualAnalysis, extremes: Extremes, ends: OutcomeEnds) -> _Case:
    test, judge = extremes.test(analysis), partial(error_verdicts.judge_influence, analysis, extremes)
    # A rare value of a two-valued outcome is far from the fit without being an outlier.
    return _Case((test,), partial(judge, False), 0) if ends.two_valued else _case((test,), judge)


class _SharedPass(NamedTuple):
    form: CurveSums
    variance: Sums
    white: Sums
    shape: ShapeSums
    extremes: Extremes
    ends: OutcomeEnds


def _accumulate(
    form: CurveAccumulator,
    variance: VarianceAccumulator,
    white: VarianceAccumulator,
    shape: ShapeAccumulator,
    view: RowView,
) -> _SharedPass:
    return _SharedPass(form(view), variance(view), white(view), shape(view), Extremes(view), OutcomeEnds(view))


def _residual_cases(analysis: ResidualAnalysis) -> tuple[dict[str, _Case], list[str]]:
    """One pass serves every test but the serial ones."""
    analysis.require_residuals()
    fit, kind, terms = analysis.fit, analysis.dependence, numeric_terms(analysis)
    deciding, detail = (
        VarianceAccumulator.of(analysis, kind, studentised=True),
        VarianceAccumulator.of(analysis, kind, products=True),
    )
    scope = analysis.scope(Curves.of(analysis, [term.start for term in terms]))
    found = analysis.measure(
        partial(_accumulate, CurveAccumulator(kind.clusters), deciding, detail, ShapeAccumulator.of(analysis)), scope
    )
    variance = VarianceTests(analysis, kind, deciding, found.variance)
    textbook = VarianceTests(analysis, kind, detail, found.white)
    notes = list(found.ends.piles(fit))
    cases = {
        "linearity": _linearity(analysis, CurveTests(analysis, scope, kind, found.form), terms),
        "homoskedasticity": _case(
            (variance.deciding(), textbook.breusch_pagan(), textbook.white()),
            partial(error_verdicts.judge_variance, fit, variance),
            f"The variance that the regressors predict varies by {variance.variation:.0%} of its mean",
        )._replace(allowed_for=fit.variance.kind.robust and fit.estimator.has_standard_errors),
        "autocorrelation": _autocorrelation(analysis, notes),
        "normality": _normality(fit, Shape(analysis, found.shape), found.ends),
        "influence": _influence(analysis, found.extremes, found.ends),
    }
    if uses_stand_in(fit):
        notes.append(f"The tests use the residuals of least squares on the same model, not those of {fit.method}.")
    return cases, notes


def _exogeneity(fit: Fit) -> _Case:
    if not fit.estimator.instrumented:
        return _settled(model_verdicts.without_instruments(fit))
    summary = instrument_verdicts.robust_instrument_summary(fit)
    tests = (summary.wu_hausman, summary.sargan)
    return _Case(
        tests,
        partial(instrument_verdicts.judge_exogeneity, fit, summary),
        2,
        "The instruments and least squares differ",
    )


def _with_graph(fit: Fit, case: _Case, dag: Dag | str, exposure: str | None) -> _Case:
    review = review_controls(fit, dag, exposure)

    def judge(*significant: bool) -> Ruling:
        return model_verdicts.with_graph(fit, review, case.judge(*significant) if fit.estimator.instrumented else None)

    return _Case((*case.tests, *review.tests), judge, case.deciding)


def _assumptions(fit: Fit) -> list[str]:
    return [name for name in TITLES if name != "instruments" or fit.estimator.instrumented]


def _cases(fit: Fit) -> tuple[dict[str, _Case], list[str]]:
    if fit.specification.data is None:
        reason = "A pickled fit leaves its data behind. Fit the model again."
        return dict.fromkeys(_assumptions(fit), _untestable(reason)), []
    cases, notes = {"exogeneity": _exogeneity(fit)}, list(missing_data(fit))
    if summary := fit.statistics.instruments:
        strength = tuple(dict.fromkeys((summary.deciding, summary.weakest)))
        cases["instruments"] = _settled(instrument_verdicts.judge_strength(fit, summary), strength)
    try:
        analysis = ResidualAnalysis.of(fit)
        tests, ruling = model_verdicts.judge_collinearity(analysis)
        cases["multicollinearity"] = _settled(ruling, tests)
        others, more = _residual_cases(analysis)
    except Untestable as reason:
        others, more = dict.fromkeys(_assumptions(fit) - cases.keys(), _untestable(str(reason))), []
    return cases | others, notes + more


def _finding(assumption: str, case: _Case, ruling: Ruling, suspect: bool) -> Finding:
    """`suspect` says that the residuals come from a model whose form failed."""
    verdict, summary, remedy, first = ruling
    if verdict == "no evidence" and case.size and case.tests[0].p < ALPHA:
        end = ". The standard errors allow for it either way" if case.allowed_for else ", so the question stays open"
        summary = (
            f"{case.size}. That is significant on its own (p = {p_value(case.tests[0].p)}), but not among several "
            f"tests{end}."
        )
    tests = case.tests if first is None else (first, *(test for test in case.tests if test is not first))
    provisional = suspect and bool(tests) and verdict != "not testable"
    return Finding(assumption, TITLES[assumption], verdict, provisional, summary, tests, remedy)


def check(fit: Fit, dag: Dag | str | None = None, exposure: str | None = None) -> Check:
    """For each assumption: whether there is evidence against it, whether that matters, and what to do.

    A verdict is `no evidence`, `minor`, `handled`, `problem` or `not testable`. A `problem` is both significant,
    after Holm's correction at 5%, and large enough to change the answer.

    Args:
        fit: The fit to check.
        dag: A causal graph, or its text, against which the choice of controls is judged.
        exposure: The variable in `dag` whose effect is wanted.

    Returns:
        A `Check`, which maps each assumption to its `Finding`.

    Example:
        >>> checked = lw.check(lw.ols("log(wage) ~ experience", lw.example("wages")))
        >>> checked["linearity"].verdict
        'problem'
    """
    require_fit(fit, "check")
    if exposure is not None and dag is None:
        raise LeastwiseError("exposure names a variable in a causal graph, so it needs " + keyword("dag") + " too.")
    with np.errstate(all="ignore"), OneReading():
        cases, notes = _cases(fit)
        if dag is not None and fit.specification.data is not None:
            cases["exogeneity"] = _with_graph(fit, cases["exogeneity"], dag, exposure)
        cases = {name: cases[name] for name in _assumptions(fit)}
        family = [test.p for case in cases.values() for test in case.tests[: case.deciding]]
        rejected = (p < ALPHA for p in holm_adjusted(family))
        rulings = {name: case.judge(*islice(rejected, case.deciding)) for name, case in cases.items()}
    curved = rulings["linearity"].verdict == "problem"
    suspects = () if not curved else (*_ON_RESIDUALS, "exogeneity") if fit.estimator.instrumented else _ON_RESIDUALS
    findings = {name: _finding(name, cases[name], ruling, name in suspects) for name, ruling in rulings.items()}
    return Check(fit, dag, exposure, tuple(notes), findings)
