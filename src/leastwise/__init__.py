"""Linear regression from a data file to a conclusion you can defend: fit, check, remedy, explain, report."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Imported now, to know this process from the children that it may fork.
from leastwise.data import forking  # noqa: F401
from leastwise.errors import LeastwiseError, LeastwiseWarning

if TYPE_CHECKING:
    from leastwise import diagnostics
    from leastwise.causal import Dag
    from leastwise.data.examples import example
    from leastwise.data.reading import read
    from leastwise.diagnostics import check
    from leastwise.effects import describe, explain, omitted_variable_bias, sensitivity, slopes
    from leastwise.inference.records import Test
    from leastwise.model.fit import Fit
    from leastwise.model.fitting import eiv, gls, lad, ols, ridge
    from leastwise.model.groups import ols_by
    from leastwise.model.hypothesis_tests import compare, wald
    from leastwise.reporting.page import report
    from leastwise.reporting.plots import plot
    from leastwise.reporting.tables import table

__version__ = "0.2.0"

# Each name is imported on first use, so that a plain fit loads neither plots nor graphs.
_HOMES = {
    "Dag": "causal",
    "Fit": "model.fit",
    "Test": "inference.records",
    "check": "diagnostics",
    "compare": "model.hypothesis_tests",
    "describe": "effects",
    "eiv": "model.fitting",
    "example": "data.examples",
    "explain": "effects",
    "gls": "model.fitting",
    "lad": "model.fitting",
    "ols": "model.fitting",
    "ols_by": "model.groups",
    "omitted_variable_bias": "effects",
    "plot": "reporting.plots",
    "read": "data.reading",
    "report": "reporting.page",
    "ridge": "model.fitting",
    "sensitivity": "effects",
    "slopes": "effects",
    "table": "reporting.tables",
    "wald": "model.hypothesis_tests",
}

__all__ = [
    "Dag",
    "Fit",
    "LeastwiseError",
    "LeastwiseWarning",
    "Test",
    "check",
    "compare",
    "describe",
    "diagnostics",
    "eiv",
    "example",
    "explain",
    "gls",
    "lad",
    "ols",
    "ols_by",
    "omitted_variable_bias",
    "plot",
    "read",
    "report",
    "ridge",
    "sensitivity",
    "slopes",
    "table",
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
