"""The only classes that a saved model can hold. Their names and fields are the format.

To rename one, or to add a field that has no default, raise the version and convert the older files as they are read.
"""

from importlib import import_module
from typing import Any

_BY_MODULE = {
    "blocks.accumulators": "RunningVariance",
    "blocks.calendar": "Packing",
    "blocks.levels": "GroupIndex Levels",
    "design.coding": "CodedTerm Part",
    "design.design": "Design",
    "design.selection": "Cause",
    "design.transforms": "Filled Fourier Polynomial Powers Spline Standardised",
    "engine.clock": "Clock Example",
    "engine.factor": "Factor",
    "engine.moments": "Moments",
    "engine.slopes": "Slopes",
    "estimators.confidence_set": "ConfidenceSet",
    "estimators.did.estimator": "Cohort DifferenceInDifferences Imputation Rollout",
    "estimators.estimated_weights": "EstimatedWeights VarianceFunction",
    "estimators.event_path": "EventPath",
    "estimators.glm": "LikelihoodResults Logit Poisson Probit",
    "estimators.gls": "GeneralisedLeastSquares",
    "estimators.instruments": "TwoStageLeastSquares",
    "estimators.known_covariance": "KnownCovariance",
    "estimators.lasso": "Lasso",
    "estimators.least_squares": "LeastSquares",
    "estimators.liml": "KClass LimitedInformation",
    "estimators.measurement_error": "CorrectedEstimate ErrorsInVariables MeasurementError",
    "estimators.penalised": "PenaltyPath",
    "estimators.prais_winsten": "Autocorrelation PraisWinsten",
    "estimators.quantile": "CheckLoss QuantileRegression",
    "estimators.quantile_estimate": "QuantileEstimate",
    "estimators.random_effects": "RandomEffects VarianceComponents",
    "estimators.reduced_form": "ReducedForm ReducedMoments",
    "estimators.ridge": "Ridge",
    "estimators.sign_test": "ScoreCurve SignTests",
    "estimators.solution": "Extras Solution",
    "estimators.weak_instruments": "RobustToWeakness",
    "formula.expressions": "Call Constant Name Operation",
    "formula.terms": "Formula Slope Variable",
    "model.absorbed": "AbsorbedEffect",
    "model.deviance": "Deviance",
    "model.event_study": "EventStudy",
    "model.event_terms": "EventTerm",
    "model.fitted_range": "FittedRange",
    "model.goodness": "Goodness",
    "model.instrumented": "InstrumentSummary",
    "model.new_errors": "NewErrors Smearing",
    "model.other_reference": "OtherReference",
    "model.series_end": "SeriesEnd",
    "model.specification": "Specification",
    "model.spread": "Line Spread",
    "model.statistics": "NewRows Statistics",
    "vcov.bootstrap": "SavedDraws WildBootstrap",
    "vcov.classical": "Classical",
    "vcov.cluster_leverage": "ClusterLeverageAdjusted",
    "vcov.cluster_parts": "ShareDegrees",
    "vcov.clustered": "Clustered",
    "vcov.covariance": "CovarianceEstimate",
    "vcov.degrees": "BoundedDegrees FewestDegrees",
    "vcov.estimate": "Estimate",
    "vcov.heteroskedastic": "Heteroskedastic",
    "vcov.prewhitened": "Prewhitened",
    "vcov.records": "Test",
    "vcov.reference": "Reference",
    "vcov.second_lag": "SecondLag",
    "vcov.serial": "DriscollKraay NeweyWest",
    "vcov.tabulated_degrees": "TabulatedDegrees",
    "vcov.wald": "Inference",
    "vcov.window_degrees": "TabulatedWindow",
}
HOMES = {name: module for module, names in _BY_MODULE.items() for name in names.split()}

# Results that took a pass over the data, and are kept beside the fields.
COMPUTED = {"EventStudy": ("df", "pretrend", "drift", "average"), "SignTests": ("_of_terms",)}


def record_named(name: str) -> Any:
    return getattr(import_module(f"leastwise.{HOMES[name]}"), name)
