"""Regression from a data file to a conclusion you can defend: fit, check, remedy, explain, report."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Imported now, to know this process from the children that it may fork.
from leastwise.blocks import forking  # noqa: F401
from leastwise.errors import LeastwiseError, LeastwiseWarning
from leastwise.version import __version__ as __version__

if TYPE_CHECKING:
    from leastwise import diagnostics
    from leastwise.causal import Dag
    from leastwise.diagnostics import check
    from leastwise.io.examples import example
    from leastwise.io.reading import read
    from leastwise.margins.balance import balance
    from leastwise.margins.description import describe
    from leastwise.margins.explanation import explain
    from leastwise.margins.omitted import omitted_variable_bias
    from leastwise.margins.sensitivity import sensitivity
    from leastwise.margins.slopes import slopes
    from leastwise.model.comparison import compare
    from leastwise.model.fit import Fit
    from leastwise.model.fitting import eiv, gls, lad, liml, ols
    from leastwise.model.fitting_did import did
    from leastwise.model.fitting_glm import logit, poisson, probit
    from leastwise.model.fitting_penalised import lasso, ridge
    from leastwise.model.groups import ols_by
    from leastwise.model.hypothesis_tests import wald
    from leastwise.model.loading import load
    from leastwise.model.regressor import Regressor as Regressor
    from leastwise.model.validation import validate
    from leastwise.output.page import report
    from leastwise.output.plots import plot
    from leastwise.output.tables import table
    from leastwise.vcov.records import Test

# Each name is imported on first use, so that a plain fit loads neither plots nor graphs.
_HOMES = {
    "Dag": "causal",
    "Fit": "model.fit",
    "Regressor": "model.regressor",
    "Test": "vcov.records",
    "balance": "margins.balance",
    "check": "diagnostics",
    "compare": "model.comparison",
    "describe": "margins.description",
    "did": "model.fitting_did",
    "eiv": "model.fitting",
    "example": "io.examples",
    "explain": "margins.explanation",
    "gls": "model.fitting",
    "lad": "model.fitting",
    "load": "model.loading",
    "logit": "model.fitting_glm",
    "poisson": "model.fitting_glm",
    "probit": "model.fitting_glm",
    "ols": "model.fitting",
    "ols_by": "model.groups",
    "omitted_variable_bias": "margins.omitted",
    "plot": "output.plots",
    "read": "io.reading",
    "report": "output.page",
    "ridge": "model.fitting_penalised",
    "lasso": "model.fitting_penalised",
    "liml": "model.fitting",
    "sensitivity": "margins.sensitivity",
    "slopes": "margins.slopes",
    "table": "output.tables",
    "validate": "model.validation",
    "wald": "model.hypothesis_tests",
}

# `Regressor` is left out, since `import *` would then need scikit-learn.
__all__ = [
    "Dag",
    "Fit",
    "LeastwiseError",
    "LeastwiseWarning",
    "Test",
    "balance",
    "check",
    "compare",
    "describe",
    "diagnostics",
    "did",
    "eiv",
    "example",
    "explain",
    "gls",
    "lad",
    "lasso",
    "liml",
    "load",
    "logit",
    "ols",
    "ols_by",
    "omitted_variable_bias",
    "plot",
    "poisson",
    "probit",
    "read",
    "report",
    "ridge",
    "sensitivity",
    "slopes",
    "table",
    "validate",
    "wald",
]


def __getattr__(name: str) -> Any:
    if name == "diagnostics":
        return import_module("leastwise.diagnostics")
    if name not in _HOMES:
        raise AttributeError(f"module 'leastwise' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"leastwise.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__]
