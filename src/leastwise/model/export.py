"""Results as plain values that strict JSON can hold."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from leastwise.model.fit import Fit


def plain(value: Any) -> Any:
    """Dataclasses become dicts, and numbers that are not finite become None."""
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def records(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One dict per row."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*map(plain, columns.values()), strict=True)]


def fit_record(fit: "Fit") -> dict[str, Any]:
    from leastwise.model.fit import tidy_columns

    always = ("formula", "method", "vcov", "level", "nobs", "df_resid", "r2", "adj_r2", "r2_within", "sigma", "ssr")
    record = {
        name: getattr(fit, name) for name in (*always, "aic", "bic", "f", "dropped_terms", "dropped_rows", "notes")
    }
    record["coefficients"] = records(tidy_columns(list(fit.terms), fit.inference) | {"df": fit.inference.df})
    record["standard_errors"] = fit.spread.label
    optional = {name: getattr(fit, name) for name in ("rho", "penalty", "effective_df", "objective")}
    optional |= {"instruments": fit.instrument_summary, "absorbed": fit.absorbed_groups or None}
    result: dict[str, Any] = plain(record | {name: value for name, value in optional.items() if value is not None})
    return result
