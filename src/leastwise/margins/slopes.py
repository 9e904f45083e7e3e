"""Average marginal effects."""

import warnings

import numpy as np

from leastwise.errors import LeastwiseWarning
from leastwise.hints import function
from leastwise.io.frames import Frame
from leastwise.margins.contrasts import answer, average_difference, average_slope
from leastwise.margins.profile import SampleProfile
from leastwise.model.fit import Fit, require_linear
from leastwise.model.results import tidy_columns
from leastwise.vcov.wald import Inference


def slopes(fit: Fit) -> Frame:
    """The average slope of each variable, in the columns of `tidy()`.

    It is g'β with variance g'Vg, where g is the exact derivative of the design row, averaged over the rows used.
    It is per unit of the variable itself, on the scale of the formula's left-hand side.
    A category gives the average difference of each level from the reference.

    Args:
        fit: Any fit of a linear model.

    Returns:
        A frame with a row for each variable or level.

    Example:
        >>> list(lw.slopes(lw.ols("wage ~ tenure + tenure^2", lw.example("wages")))["term"])
        ['tenure']
    """
    profile = SampleProfile.of(require_linear(fit, "slopes"), logs=False)
    contrasts = {}
    for focal in profile.jacobian.focals.values():
        if focal.levels is None:
            contrasts[focal.name] = average_slope(profile, focal)
            continue
        for level in focal.compared:
            contrasts[focal.level_term(level)] = average_difference(profile, focal, level, focal.reference)
    for name in (name for name, contrast in contrasts.items() if np.isinf(contrast.weights).any()):
        message = (
            f"The slope of {name} is infinite in some rows, so it has no average. "
            + function("explain")
            + " gives it at the mean."
        )
        warnings.warn(message, LeastwiseWarning, stacklevel=2)
    answers = answer(fit, list(contrasts.values()))
    table = np.array([answers[contrast][:7] for contrast in contrasts.values()], dtype=float).reshape(-1, 7)
    return fit.specification.frame(tidy_columns(list(contrasts), Inference(*table.T)))
