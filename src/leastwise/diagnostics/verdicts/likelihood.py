"""The verdicts that only a model with a likelihood has: on dispersion, and on calibration."""

import numpy as np

from leastwise.diagnostics.findings import Ruling
from leastwise.diagnostics.question import Question
from leastwise.diagnostics.tests.analysis import ResidualAnalysis
from leastwise.diagnostics.tests.dispersion import Calibration, DispersionSums
from leastwise.diagnostics.verdicts.variance import by_robust_errors
from leastwise.document.formatting import number

# Fitted probabilities that miss by this much mislead, as do other means that miss by this share of the overall one.
MATERIAL_POINTS, MATERIAL_SHARE = 0.05, 0.1


def judge_dispersion(question: Question, analysis: ResidualAnalysis, sums: DispersionSums, significant: bool) -> Ruling:
    if not significant:
        return Ruling(
            "no evidence", f"The variance is {number(sums.ratio, 3)} times the model's, which chance can explain."
        )
    name = "overdispersion" if sums.ratio > 1 else "underdispersion"
    fault = f"There is {name}: the variance is {number(sums.ratio, 3)} times the model's"
    ruling = by_robust_errors(question, analysis, fault, clear=True)
    return ruling if ruling.verdict == "handled" else ruling._replace(cause=name)


def judge_calibration(question: Question, found: Calibration, significant: bool) -> Ruling:
    """It is about predictions. What a wrong form does to an average effect is judged under linearity."""
    if not significant:
        return Ruling("no evidence", "From the lowest fitted values to the highest, they agree with the outcomes.")
    fit, (rows, fitted, observed) = question.fit, found.bands
    worst = int(np.argmax(np.abs(observed - fitted)))
    binary = bool(fit.estimator.likelihood and fit.estimator.likelihood.binary)
    large = abs(observed[worst] - fitted[worst]) >= (
        MATERIAL_POINTS if binary else MATERIAL_SHARE * rows @ observed / rows.sum()
    )
    fault = (
        f"The fitted values are off in some ranges: in {rows[worst]:,.0f} rows they average "
        f"{number(fitted[worst], 3)}, and the outcomes {number(observed[worst], 3)}"
    )
    if not large:
        return Ruling("minor", f"{fault}, which is little.")
    if fit.focus:
        return Ruling("minor", f"{fault}. That matters for predictions; for the focus, see the verdict on linearity.")
    return Ruling("problem", f"{fault}. Mend any curve, or try another link, before using the predictions.")
