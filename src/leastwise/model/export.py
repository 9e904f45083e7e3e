"""A fit as plain values that strict JSON can hold."""

from typing import Any

from leastwise.document.plain import plain, records
from leastwise.model.results import Results, tidy_columns

_MEMBERS = ("formula", "method", "vcov", "level", "nobs", "df_resid", "r2", "adj_r2", "r2_within", "sigma", "ssr")
_MORE_MEMBERS = ("aic", "bic", "f", "dropped_terms", "dropped_rows", "notes")


def fit_record(fit: Results) -> dict[str, Any]:
    inference = fit.statistics.inference
    record = {name: getattr(fit, name) for name in (*_MEMBERS, *_MORE_MEMBERS)}
    record["coefficients"] = records(tidy_columns(list(fit.terms), inference) | {"df": inference.df})
    record["standard_errors"] = fit.variance.label
    record |= fit.statistics.deviance._asdict() if fit.estimator.likelihood else {}
    optional = {
        "instruments": fit.statistics.instruments,
        "absorbed": fit.statistics.absorbed_groups,
        "focus": fit.focus,
        "pretrend": fit.pretrend,
    }
    return dict(
        plain(record | fit.solution.extras.statistics() | {name: part for name, part in optional.items() if part})
    )
