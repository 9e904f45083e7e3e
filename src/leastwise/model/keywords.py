"""The keywords of the public calls: their types, and how they are gathered."""

from collections.abc import Callable, Mapping
from functools import wraps
from inspect import signature
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from leastwise.errors import LeastwiseError, suggestion

Vcov: TypeAlias = Literal[
    "iid",
    "HC0",
    "HC1",
    "HC2",
    "HC2-BM",
    "HC3",
    "CR1",
    "CR2",
    "CR2-bound",
    "CR3",
    "NW",
    "NW-PW",
    "DK",
    "bootstrap",
    "HC2-BM+inverted",
    "CR2+inverted",
    "CR2-bound+inverted",
    "NW-PW+inverted",
]
EstimatorName: TypeAlias = Literal[
    "ols", "liml", "gls", "ridge", "lasso", "lad", "eiv", "logit", "probit", "poisson", "did"
]
Errors: TypeAlias = Literal["ar1", "hetero", "random"] | ArrayLike

P = ParamSpec("P")
R = TypeVar("R")


class _Kept:
    def __repr__(self) -> str:
        return "<as before>"


# The default of an option that a changed call keeps, where None would remove it.
KEPT: Any = _Kept()


def given_keywords(arguments: Mapping[str, Any], *apart_from: str) -> dict[str, Any]:
    """A function's options, from its `locals()`."""
    return {name: value for name, value in arguments.items() if value is not KEPT and name not in apart_from}


def checks_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """A misspelt option is the user's mistake, so it gets a `LeastwiseError` with the nearest name."""
    known = dict.fromkeys(name for name in signature(function).parameters if name != "self")

    @wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
        for name in keywords.keys() - known:
            options = [other for other in known if other not in ("formula", "data")]
            raise LeastwiseError(f"{function.__name__} has no option {name!r}. {suggestion(name, options)}")
        return function(*arguments, **keywords)

    return checked
