"""How much each variable moves the predictions."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.products import cross
from leastwise.engine.rows import Rows
from leastwise.engine.slopes import Slopes
from leastwise.formula.expressions import columns_of
from leastwise.model.absorbed import AbsorbedEffect
from leastwise.model.estimation import Estimation


def _products(combinations: Array, rows: Rows) -> Array:
    return cross(rows.matrix.combine(combinations))


def importance(fit: Estimation, effects: Sequence[AbsorbedEffect]) -> dict[str, float]:
    """For each column, largest first, the standard deviation of the sum of the terms that it enters."""
    solution, design = fit.solution, fit.solution.design
    sums, coef = dict[str, Array](), solution.coef_by_column
    for term in (term for term in design.terms if term.role != "instrument"):
        for name in dict.fromkeys(name for variable in term.term for name in columns_of(variable.expression)):
            sums.setdefault(name, np.zeros(design.width))[term.span] = coef[term.span]
    combinations = np.array([np.eye(1, design.width)[0], *sums.values()])
    if (shift := solution.factor.moments.shift) is not None:
        combinations[1:, 0] -= combinations[1:] @ shift[: design.width]
    gram = fit.sample.raw().fold(partial(_products, combinations))
    variances = dict(zip(sums, (gram.diagonal() / gram[0, 0] - (gram[0] / gram[0, 0]) ** 2)[1:], strict=True))
    absorbed = {effect.key.name: effect.average[1] for effect in effects if not isinstance(effect.key, Slopes)}
    found = {name: float(np.sqrt(max(variance, 0.0))) for name, variance in (absorbed | variances).items()}
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))
