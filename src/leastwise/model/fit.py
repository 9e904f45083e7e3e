"""What every estimator returns: its results, joined to the sample for as long as that is at hand."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from leastwise.document.parts import Displayed, Part
from leastwise.engine.sample import Sample
from leastwise.errors import DataLeftBehind, LeastwiseError
from leastwise.io.frames import Data, Frame, Series
from leastwise.model.display import fit_parts
from leastwise.model.estimation import Estimation, estimate
from leastwise.model.export import fit_record
from leastwise.model.instrumented import first_stage_specifications
from leastwise.model.keywords import KEPT, Errors, EstimatorName, Vcov, checks_keywords, given_keywords
from leastwise.model.prediction import Asked, predict
from leastwise.model.refitting import with_other_covariance
from leastwise.model.residuals import aligned
from leastwise.model.results import Results, chosen_focus
from leastwise.model.specification import Specification
from leastwise.model.statistics import Statistics

_STATSMODELS_NAMES = {
    "summary": "print(fit)",
    "params": "fit.coef",
    "bse": "fit.se",
    "tvalues": "fit.t",
    "pvalues": "fit.p",
    "conf_int": "fit.ci_low and fit.ci_high",
    "rsquared": "fit.r2",
    "rsquared_adj": "fit.adj_r2",
    "resid": "fit.residuals()",
    "fittedvalues": "fit.fitted()",
}


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Results, Displayed):
    """A fitted model. It is immutable, and refers to its data without copying it.

    `coef`, `se`, `t`, `df`, `p`, `ci_low` and `ci_high` map each term to a float, in the formula's order.
    A saved or pickled fit keeps its results and can predict, but leaves the data behind.

    Example:
        >>> fit = lw.ols("wage ~ education", lw.example("wages"))
        >>> round(fit.coef["education"], 3), round(fit.se["education"], 3), fit.nobs
        (0.541, 0.061, 526)
    """

    _sample: Sample | None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sample": None}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            hint = f" Use {_STATSMODELS_NAMES[name]}." if name in _STATSMODELS_NAMES else ""
            raise AttributeError(f"'Fit' object has no attribute {name!r}.{hint}", name=name, obj=self)

    def __copy__(self) -> "Fit":
        return self

    def __deepcopy__(self, memo: Any) -> "Fit":
        return self

    def _parts(self) -> list[Part]:
        return fit_parts(self)

    @property
    def sample(self) -> Sample:
        """The rows, for a further pass. It is a part for the library's own layers."""
        if self._sample is None:
            raise DataLeftBehind
        return self._sample

    @property
    def first_stages(self) -> Mapping[str, "Fit"]:
        """For each endogenous term, its regression on the instruments and exogenous terms, on the same rows."""
        stages = first_stage_specifications(self.specification, self.solution, self.variance.kind.name)
        return {term: run(stage) for term, stage in stages.items()}

    def residuals(self) -> Series:
        """The outcome less the fitted value, unweighted.

        Returns:
            A series with a value for every input row, missing where the row was dropped.

        Example:
            >>> len(lw.ols("wage ~ education", lw.example("wages")).residuals())
            526
        """
        return aligned(require_rows(self, "residuals"), self.sample, "residual")

    def fitted(self) -> Series:
        """The fitted values, on the scale of the formula's left-hand side.

        Returns:
            A series with a value for every input row, missing where the row was dropped.

        Example:
            >>> round(lw.ols("wage ~ education", lw.example("wages")).fitted().mean(), 2)
            5.9
        """
        return aligned(require_rows(self, "fitted"), self.sample, "fitted")

    @overload
    def predict(
        self,
        new: Data | None = None,
        interval: Literal["confidence", "prediction"] | None = None,
        *,
        level: float | None = None,
        original_units: bool = False,
        unseen: Literal["average"] | None = None,
        output: None = None,
    ) -> Frame: ...

    @overload
    def predict(
        self,
        new: Data | None = None,
        interval: Literal["confidence", "prediction"] | None = None,
        *,
        level: float | None = None,
        original_units: bool = False,
        unseen: Literal["average"] | None = None,
        output: str | PathLike[str],
    ) -> Path: ...

    def predict(
        self,
        new: Data | None = None,
        interval: Literal["confidence", "prediction"] | None = None,
        *,
        level: float | None = None,
        original_units: bool = False,
        unseen: Literal["average"] | None = None,
        output: str | PathLike[str] | None = None,
    ) -> Frame | Path:
        """Predictions, with intervals for the mean or for one new outcome.

        The mean's is ± t·√(x'Vx). A new outcome's follows the size and shape of the fit's leave-one-out errors in rows
        like it. With `vcov="iid"` it is the textbook's ± t·√(x'Vx + σ²/w).

        Args:
            new: Any kind of data; the fit's own if not given. In a dict, a single value stands for every row.
            interval: `"confidence"` for the mean, or `"prediction"` for one new outcome.
            level: Of the interval; the fit's own if not given.
            original_units: For a log outcome, undo the log. The mean gets Duan's (1983) smearing correction, for
                errors of the row's own size.
            unseen: `"average"` takes a level or group that the fit has not seen for the average one.
            output: A CSV or Parquet path to stream the predictions to.

        Returns:
            A frame of `fit`, and with an interval also `low` and `high`, for each row of `new`; or else the `output`.

        Example:
            >>> fit = lw.ols("wage ~ education", lw.example("wages"))
            >>> round(fit.predict({"education": 12}, interval="confidence")["fit"][0], 2)
            5.59
        """
        return predict(self, new, Asked(interval, level, original_units, unseen), output)

    @checks_keywords
    def with_vcov(
        self,
        vcov: Vcov | None = None,
        *,
        cluster: str | Sequence[str] | None = KEPT,
        time: str | None = KEPT,
        panel: str | None = KEPT,
        lags: int | None = KEPT,
        level: float | None = KEPT,
        draws: int | None = KEPT,
        seed: int | None = KEPT,
    ) -> "Fit":
        """The same estimates with other standard errors.

        Args:
            vcov: As for `ols`. If it is not given, the default follows from the other options.
            cluster, time, panel, level: As for `ols`. Each stays as it was unless it is given; None removes it.
            lags, draws, seed: As for `ols`. They belong to the old covariance, and so are not carried over.

        Returns:
            A new `Fit`.

        Example:
            >>> lw.ols("wage ~ education", lw.example("wages")).with_vcov("CR1", cluster="occupation").vcov
            'CR1'
        """
        options = given_keywords(locals(), "self", *([] if vcov else ["vcov"]))
        return _fit_of(with_other_covariance(self, self.sample, options))

    @checks_keywords
    def refit(
        self,
        formula: str | None = None,
        *,
        estimator: EstimatorName | None = None,
        vcov: Vcov | None = KEPT,
        cluster: str | Sequence[str] | None = KEPT,
        weights: str | None = KEPT,
        freq: str | None = KEPT,
        time: str | None = KEPT,
        panel: str | None = KEPT,
        lags: int | None = KEPT,
        level: float | None = KEPT,
        draws: int | None = KEPT,
        seed: int | None = KEPT,
        exclude: Iterable[int] | None = KEPT,
        where: str | None = KEPT,
        focus: str | Sequence[str] | None = KEPT,
        impute: Literal["indicator"] | None = KEPT,
        errors: Errors | None = KEPT,
        penalty: float | None = KEPT,
        mix: float | None = KEPT,
        quantile: float | None = KEPT,
        reliability: Mapping[str, float] | None = KEPT,
        offset: str | None = KEPT,
        correction: Literal["none"] | None = KEPT,
        method: Literal["imputation", "cohort"] | None = KEPT,
        window: int | tuple[int, int] | None = KEPT,
        anticipation: int | None = KEPT,
    ) -> "Fit":
        """The same call on the same data, with these changes.

        Args:
            formula, estimator: The new ones, if they change. Options that the new estimator lacks are left out.
            vcov, cluster, weights, freq, time, panel, lags, level, draws, seed, exclude, where, focus,
                impute: As for `ols`. Each stays as it was unless it is given, and None removes it.
            errors, penalty, mix, quantile, reliability: Likewise, for `gls`, `ridge`, `lasso`, `lad` and `eiv`.
            offset, correction: Likewise, for `logit`, `probit` and `poisson`.
            method, window, anticipation: Likewise, for `did`.

        Returns:
            A new `Fit`.

        Example:
            >>> lw.ols("wage ~ education", lw.example("wages")).refit(estimator="lad", quantile=0.9).method
            'lad'
        """
        return run(self.specification.changed(**given_keywords(locals(), "self")))

    def forecast(self, steps: int, new: Data | None = None, *, level: float | None = None) -> Frame:
        """The next periods after the last one fitted, in the outcome's own units, with any `diff` and `log` undone.

        Lags of the outcome are fed the forecasts. The intervals come from simulated paths, which allow for errors that
        build up or persist, and for error in the coefficients. After a log the forecast is the median, not the mean.

        Args:
            steps: How many periods, up to 2,000.
            new: Later values of regressors that do not follow from the time. Without a time column, its rows are the
                steps. A loaded fit with lags needs the last fitted rows here too.
            level: Of the intervals; the fit's own if not given.

        Returns:
            A frame of the time column, `fit`, `low` and `high`.

        Example:
            >>> lw.ols("inflation ~ lag(inflation)", lw.example("macro"), time="quarter").forecast(4).shape
            (4, 4)
        """
        from leastwise.model.forecasting import forecast

        return forecast(self, self._sample, steps, new, level).frame(self)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the fit as strict JSON, for `lw.load`. The file holds no rows of the data, and no labels of clusters.

        Args:
            path: The file to write, such as "model.json".

        Returns:
            The path.

        Example:
            >>> lw.ols("wage ~ education", lw.example("wages")).save("model.json").name
            'model.json'
        """
        from leastwise.model.stored.file import write_model

        return write_model(self, path)

    def to_dict(self) -> dict[str, Any]:
        """The results as plain values that strict JSON can hold.

        Example:
            >>> lw.ols("wage ~ education", lw.example("wages")).to_dict()["coefficients"][1]["term"]
            'education'
        """
        return fit_record(self)


def _fit_of(done: Estimation) -> Fit:
    return Fit(done.specification, done.estimator, done.solution, done.variance, Statistics(done), done.sample)


def run(specification: Specification) -> Fit:
    return _fit_of(estimate(specification))


def with_focus(fit: Fit, given: Any) -> Fit:
    """The same fit under the focus that a later call gives, if it gives one."""
    if (names := chosen_focus(fit, given)) == fit.focus:
        return fit
    options = {name: value for name, value in fit.specification.options.items() if name != "focus"}
    options |= {"focus": names[0] if len(names) == 1 else list(names)} if names else {}
    return replace(fit, specification=replace(fit.specification, options=options))


def require_fit(fit: Any, what: str) -> Fit:
    if not isinstance(fit, Fit):
        raise LeastwiseError(f"{what} takes a fit, such as the result of lw.ols; not {type(fit).__name__}.")
    return fit


def require_rows(fit: Fit, what: str) -> Fit:
    """For work that needs a fitted value for each row."""
    if not (estimator := require_fit(fit, what).estimator).fits_rows:
        raise LeastwiseError(f"{what} needs a model of every row, and {estimator.name} estimates only average effects.")
    return fit


def require_average_effects(fit: Fit, what: str) -> Fit:
    """For work that needs the derivatives of the mean."""
    if not ((estimator := require_fit(fit, what).estimator).linear or estimator.likelihood):
        raise LeastwiseError(f"{what} is for linear models, and does not apply to {estimator.description}.")
    return fit
