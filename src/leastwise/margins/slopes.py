"""Average marginal effects."""

import warnings
from typing import Any

import numpy as np

from leastwise.errors import LeastwiseWarning
from leastwise.margins.contrasts import answer, average_difference, average_slope
from leastwise.margins.profile import Survey
from leastwise.model.fit import Fit, tidy_columns
from leastwise.model.hypothesis_tests import require_fit
from leastwise.vcov.wald import Inference


def slopes(fit: Fit) -> Any:
    """The average slope of each variable, in the columns of `tidy()`.

    It is g'β with variance g'Vg, where g is the exact derivative of the design row, averaged over the rows used.
    It is per unit of the variable itself, on the scale of the formula's left-hand side.
    A category gives the average difference of each level from the reference.
    """
    survey = Survey.of(require_fit(fit, "slopes"), logs=False)
    contrasts = {}
    for lever in survey.surface.levers.values():
        if lever.levels is None:
            contrasts[lever.name] = average_slope(survey, lever)
            continue
        for level in lever.compared:
            contrasts[lever.level_term(level)] = average_difference(survey, lever, level, lever.reference)
    for name in (name for name, contrast in contrasts.items() if np.isinf(contrast.weights).any()):
        message = (
            f"The slope of {name} is infinite in some rows, so it has no average. lw.explain gives it at the mean."
        )
        warnings.warn(message, LeastwiseWarning, stacklevel=2)
    answers = answer(fit, list(contrasts.values()))
    table = np.array([answers[contrast][:7] for contrast in contrasts.values()], dtype=float).reshape(-1, 7)
    return fit.frame(tidy_columns(list(contrasts), Inference(*table.T)))
