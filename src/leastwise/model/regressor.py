"""`Regressor`: a fit as an estimator of scikit-learn."""

from copy import deepcopy
from typing import Any, Literal, Self

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.errors import LeastwiseError, listing
from leastwise.estimators.catalog import estimator_named
from leastwise.formula.expressions import Name, columns_of
from leastwise.formula.parser import parse
from leastwise.io.frames import library_of
from leastwise.model.fit import require_rows, run
from leastwise.model.held_out import is_logged, own_units
from leastwise.model.specification import Specification

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
except ImportError:
    raise ImportError("lw.Regressor needs scikit-learn. Install it with: pip install 'leastwise[sklearn]'") from None


class Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A regression for scikit-learn's pipelines and searches. A level that it has not seen counts as the average one.

    Args:
        formula: Such as `"log(price) ~ area + C(zone)"`, or its right side alone. By default every column of X enters.
            The outcome's column is `y`, and predictions are in its units. An array's columns are x0, x1 and so on.
        estimator: "ols", "ridge", "lasso", "lad", "poisson" or another that needs no further option.
        penalty, mix, quantile, impute: As for that estimator.

    Attributes:
        fit_: The `Fit`.
        coef_, intercept_: The estimates, in the formula's order, with 0 for a term that was dropped.

    Example:
        >>> round(lw.Regressor().fit([[1], [2], [3]], [2, 4, 6]).predict([[2.5]])[0].item(), 6)
        5.0
    """

    def __init__(
        self,
        formula: str | None = None,
        estimator: str = "ols",
        *,
        penalty: float | None = None,
        mix: float | None = None,
        quantile: float | None = None,
        impute: Literal["indicator"] | None = None,
    ) -> None:
        self.formula, self.estimator = formula, estimator
        self.penalty, self.mix, self.quantile, self.impute = penalty, mix, quantile, impute

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.impute is not None
        return tags

    def _columns(self, X: Any, *, reset: bool) -> dict[str, Any]:
        """A frame keeps its text and dates. A fit reads its data again later, so it gets a copy."""
        if library_of(X) in ("pandas", "polars") and all(isinstance(name, str) for name in getattr(X, "columns", [0])):
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = deepcopy(X) if reset else X
            return {name: frame[name] for name in X.columns}
        finite = "allow-nan" if self.impute else True
        values = validate_data(self, X, reset=reset, copy=reset, ensure_all_finite=finite, ensure_min_samples=1 + reset)
        names = getattr(self, "feature_names_in_", [f"x{at}" for at in range(values.shape[1])])
        return dict(zip(names, values.T, strict=True))

    def fit(self, X: Any, y: Any) -> Self:
        columns = self._columns(X, reset=True)
        if y is None:
            raise LeastwiseError("Regressor requires y to be passed, but the target y is None.")
        outcome = column_or_1d(check_array(y, ensure_2d=False, input_name="y"), warn=True)
        formula = self.formula or "."
        if "~" not in formula:
            formula = f"{'y' + '_' * max(map(len, columns)) if 'y' in columns else 'y'} ~ {formula}"
        if len(names := columns_of(parse(formula).outcome.expression)) != 1:
            raise LeastwiseError(f"y is one column, but the formula's outcome has {listing(names)}.")
        options = {name: getattr(self, name) for name in ("penalty", "mix", "quantile", "impute")}
        data = columns | {names[0]: outcome.astype(np.float64)}
        fit = require_rows(run(Specification.of(estimator_named(self.estimator), formula, data, options)), "Regressor")
        if own_units(fit) != Name(names[0]):
            raise LeastwiseError(f"Predictions of {fit.design.names[-1]} are not in the units of y. Use y or its log.")
        self.fit_, self.intercept_ = fit, fit.coef.get("Intercept", 0.0)
        self.coef_ = fit.solution.coef_by_column[1:-1]
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        columns = self._columns(X, reset=False)
        found = self.fit_.predict(columns, original_units=is_logged(self.fit_), unseen="average")
        return np.array(found["fit"].to_numpy())
