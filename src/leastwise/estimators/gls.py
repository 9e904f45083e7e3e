"""Generalised least squares: the choice among its forms."""

from abc import ABC
from collections.abc import Mapping
from typing import Any

from leastwise.errors import LeastwiseError
from leastwise.estimators.estimated_weights import EstimatedWeights
from leastwise.estimators.estimator import Estimator, Option
from leastwise.estimators.known_covariance import KnownCovariance
from leastwise.estimators.prais_winsten import PraisWinsten
from leastwise.estimators.random_effects import RandomEffects
from leastwise.estimators.whitened import WhitenedLeastSquares
from leastwise.formula.terms import Formula
from leastwise.hints import keyword


class GeneralisedLeastSquares(WhitenedLeastSquares, ABC):
    options = (
        Option(
            "errors",
            "matrix",
            "ar1|hetero|random|FILE",
            "GLS. FILE has the errors' covariances or variances.",
            words=("ar1", "hetero", "random"),
            example="ar1, --errors hetero, --errors random or --errors FILE",
        ),
    )
    summary = "Generalised least squares."
    examples = (
        'example:macro "inflation ~ unemployment" --errors ar1 --time quarter',
        'example:wages "wage ~ education + tenure" --errors hetero',
        'example:airfares "log(fare) ~ concentration + C(year)" --errors random --panel route',
    )

    @classmethod
    def of(cls, formula: Formula, options: Mapping[str, Any]) -> Estimator:
        if not isinstance(errors := options.get("errors", ""), str):
            if "weights" in options or "freq" in options:
                raise LeastwiseError("A known error covariance already weighs the rows. Leave out weights and freq.")
            return KnownCovariance(errors)
        if errors == "hetero":
            return EstimatedWeights()
        if errors == "random":
            if "panel" not in options:
                raise LeastwiseError(keyword("errors", "random") + " needs " + keyword("panel") + ", the unit.")
            return RandomEffects()
        if errors != "ar1":
            raise LeastwiseError(
                "gls needs "
                + keyword("errors", "ar1")
                + ", "
                + keyword("errors", "hetero")
                + ", "
                + keyword("errors", "random")
                + ", or the errors' covariance matrix."
            )
        if "time" not in options or "freq" in options:
            raise LeastwiseError(
                keyword("errors", "ar1") + " needs " + keyword("time") + ", with one row per time (so no freq)."
            )
        return PraisWinsten()
