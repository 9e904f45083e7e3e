"""The estimators that `refit` and the command line can name."""

from leastwise.errors import LeastwiseError, suggestion
from leastwise.estimators.did.estimator import DifferenceInDifferences
from leastwise.estimators.estimator import Estimator
from leastwise.estimators.glm import Logit, Poisson, Probit
from leastwise.estimators.gls import GeneralisedLeastSquares
from leastwise.estimators.lasso import Lasso
from leastwise.estimators.least_squares import LeastSquares
from leastwise.estimators.liml import LimitedInformation
from leastwise.estimators.measurement_error import ErrorsInVariables
from leastwise.estimators.quantile import QuantileRegression
from leastwise.estimators.ridge import Ridge

_ALL: tuple[type[Estimator], ...] = (
    LeastSquares,
    LimitedInformation,
    GeneralisedLeastSquares,
    Ridge,
    Lasso,
    QuantileRegression,
    ErrorsInVariables,
    Logit,
    Probit,
    Poisson,
    DifferenceInDifferences,
)
ESTIMATORS = {family.name: family for family in _ALL}
DEFAULT_ESTIMATOR = LeastSquares


def estimator_named(name: object) -> type[Estimator]:
    if not isinstance(name, str) or name not in ESTIMATORS:
        raise LeastwiseError(f"Unknown estimator {name!r}. {suggestion(str(name), ESTIMATORS)}")
    return ESTIMATORS[name]
