"""The specification of a fit: the record of a call, which can be checked, changed and repeated."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from leastwise.blocks.arrays import Array
from leastwise.blocks.chunks import Block
from leastwise.design.design import Design
from leastwise.errors import DataLeftBehind, LeastwiseError, suggestion
from leastwise.estimators.catalog import estimator_named
from leastwise.estimators.estimator import Estimator
from leastwise.formula.arithmetic import parse_option
from leastwise.formula.expressions import Expression, Name, columns_of
from leastwise.formula.parser import parse
from leastwise.formula.terms import Formula
from leastwise.hints import keyword
from leastwise.io.frames import build_frame
from leastwise.io.inputs import Input
from leastwise.io.origin import Origin
from leastwise.model.focus import focus_names
from leastwise.vcov.catalog import covariance_named
from leastwise.vcov.covariance import Covariance
from leastwise.vcov.distributions import checked_level

COMMON_OPTIONS = (
    "vcov",
    "cluster",
    "weights",
    "freq",
    "time",
    "panel",
    "lags",
    "level",
    "draws",
    "seed",
    "exclude",
    "where",
    "focus",
    "impute",
)
MAX_EXCLUDED = 5_000_000
_WHOLE = {"lags": (0, 10**8), "draws": (99, 1_000_000), "seed": (0, 2**63 - 1)}


def names_in(value: Any, option: str) -> tuple[str, ...]:
    """One column name or a list of them."""
    names = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise LeastwiseError(f"{option} takes the name of a column, not {type(value).__name__}. Add it to the data.")
    return tuple(dict.fromkeys(names))


def _row_numbers(value: Any) -> list[int]:
    rows = list(islice(value, MAX_EXCLUDED + 1)) if hasattr(value, "__iter__") else [value]
    if len(rows) > MAX_EXCLUDED:
        raise LeastwiseError(
            f"exclude takes at most {MAX_EXCLUDED:,} rows. Mark them in a column, and use " + keyword("where") + "."
        )
    kinds = set(map(type, rows))
    whole = bool not in kinds and all(issubclass(kind, Integral) for kind in kinds)
    if not whole or min(rows, default=0) < 0 or max(rows, default=0) >= 2**62:
        raise LeastwiseError("exclude takes row numbers, counted from 0, and not a mask.")
    return list(map(int, rows))


def option_names(family: type[Estimator]) -> tuple[str, ...]:
    return (*COMMON_OPTIONS, *(option.name for option in family.options))


def _checked(family: type[Estimator], name: str, value: Any) -> Any:
    if name not in COMMON_OPTIONS:
        return _checked_own(family, name, value)
    if name == "vcov":
        return covariance_named(value).spelling
    if name in ("cluster", "weights", "freq", "time", "panel"):
        names = names_in(value, name)
        if len(names) > (2 if name == "cluster" else 1):
            raise LeastwiseError(f"{name} takes {'at most two columns' if name == 'cluster' else 'one column'}.")
        return list(names) if len(names) == 2 else names[0] if names else None
    if name == "focus":
        names = focus_names(value)
        return list(names) if len(names) > 1 else names[0] if names else None
    if name == "impute" and value != "indicator":
        raise LeastwiseError(f"impute can be 'indicator', which fills in the mean; not {value!r:.60}.")
    if name == "where" and not isinstance(value, str):
        raise LeastwiseError(f"where takes a condition as text, such as 'age >= 18'; not {type(value).__name__}.")
    if name in _WHOLE:
        low, high = _WHOLE[name]
        if not isinstance(value, Integral) or not low <= int(value) <= high:
            raise LeastwiseError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}.")
        return int(value)
    if name == "exclude":
        return _row_numbers(value)
    return checked_level(value) if name == "level" else value


def _checked_own(family: type[Estimator], name: str, value: Any) -> Any:
    """The estimator checks the value itself, once a matrix has become an array."""
    option = next((option for option in family.options if option.name == name), None)
    if option is None:
        raise LeastwiseError(f"{family.name} has no option {name!r}. {suggestion(name, option_names(family))}")
    if option.kind == "text" and not isinstance(value, str):
        raise LeastwiseError(f"{name} takes text, such as the name of a column; not {type(value).__name__}.")
    if option.kind == "range" and isinstance(value, list):
        return tuple(value)
    if option.kind != "matrix" or isinstance(value, str):
        return value
    try:
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        words = "".join(f"{word!r}, " for word in option.words)
        raise LeastwiseError(f"{name} must be {words}or a dense matrix of numbers.") from None


@dataclass(frozen=True, eq=False)
class Specification:
    """`options` holds only what was given. `data` is None once saved, and `library` is the one that its frame had.

    With `within`, only rows that this other design can use are fitted. Rows that are `held_out` are not.
    """

    family: type[Estimator]
    formula: str
    data: Input | None
    options: Mapping[str, Any]
    library: str
    within: Design | None = None
    held_out: Callable[[Block], Array] | None = None

    @classmethod
    def of(cls, family: type[Estimator], formula: Any, data: Any, options: Mapping[str, Any]) -> "Specification":
        if not isinstance(formula, str):
            raise LeastwiseError(f"The first argument is a formula such as 'y ~ x', not {type(formula).__name__}.")
        checked = {name: _checked(family, name, value) for name, value in options.items() if value is not None}
        given = Input.of(data)
        return cls(family, formula, given, {k: v for k, v in checked.items() if v is not None}, given.library)

    def changed(self, formula: str | None = None, estimator: str | None = None, **options: Any) -> "Specification":
        """An option set to None is removed, as are those that the new estimator lacks."""
        family = estimator_named(estimator) if estimator else self.family
        kept = {name: value for name, value in self.options.items() if name in option_names(family)}
        other = Specification.of(family, formula or self.formula, self.input, kept | options)
        data = self.input.including([*parse(other.formula).columns, *other.option_columns])
        return replace(other, data=data, within=self.within)

    def estimator(self, formula: Formula) -> Estimator:
        """The family's member for this call, if it can fit the formula."""
        estimator = self.family.of(formula, self.options)
        if formula.endogenous and not estimator.instrumented:
            raise LeastwiseError(f"{estimator.name} does not take instruments. Use ols for two-stage least squares.")
        if formula.effects and not estimator.absorbs_effects:
            raise LeastwiseError(
                f"{estimator.name} does not absorb effects. Add them as a category, as in 'y ~ x + C(firm)'."
            )
        if formula.filled and (formula.endogenous or not estimator.fits_rows):
            raise LeastwiseError(
                keyword("impute") + " is for prediction, and would bias the estimate of an effect here."
            )
        if formula.slopes and not estimator.absorbs_slopes:
            raise LeastwiseError(
                f"Slopes cannot be absorbed in {estimator.description}. Add them as terms, as in C(state):year."
            )
        return estimator

    @property
    def covariance(self) -> Covariance | None:
        """The one that the call names, before its clusters are known."""
        return covariance_named(self.options["vcov"]) if "vcov" in self.options else None

    @property
    def level(self) -> float:
        return float(self.options.get("level", 0.95))

    @property
    def origin(self) -> Origin:
        """Where the data came from. A saved fit knows only the columns that its formula names."""
        return self.data.origin if self.data else Origin(columns=frozenset(parse(self.formula).columns))

    def frame(self, columns: Mapping[str, Any]) -> Any:
        """A frame of the kind that the data came in."""
        return build_frame(self.library, columns)

    @property
    def input(self) -> Input:
        if self.data is None:
            raise DataLeftBehind
        return self.data

    def grouping(self, name: str) -> tuple[str, ...]:
        """The columns of a cluster or panel, which may be a combination such as state^year."""
        return (name,) if "^" not in name or self.input.find(name) else tuple(map(str.strip, name.split("^")))

    @property
    def clusters(self) -> list[tuple[str, ...]]:
        return [self.grouping(name) for name in names_in(self.options.get("cluster", ()), "cluster")]

    @property
    def panel(self) -> tuple[str, ...]:
        return self.grouping(self.options["panel"]) if "panel" in self.options else ()

    def expression(self, option: str) -> Expression | None:
        """`weights`, `where` or `offset`: the column of that name or, if there is none, what the text computes."""
        if (text := self.options.get(option)) is None:
            return None
        if not re.search(r"[-+*/^<>=!&|(`]", text) or self.input.find(text):
            return Name(text)
        return parse_option(option, text)

    @property
    def key_columns(self) -> list[str]:
        """The columns that say when each row was observed, and with which others it belongs."""
        time = [self.options["time"]] if "time" in self.options else []
        return [*time, *self.panel, *(name for cluster in self.clusters for name in cluster)]

    @property
    def option_columns(self) -> list[str]:
        freq = [self.options["freq"]] if "freq" in self.options else []
        computed = filter(None, map(self.expression, ("weights", "where", "offset")))
        return [*(name for expression in computed for name in columns_of(expression)), *freq, *self.key_columns]

    def parsed(self, reserved: tuple[str, ...] = ()) -> Formula:
        """'.' stands for the columns that have no other role in the call."""
        formula = parse(self.formula)
        if formula.has_dot:
            # A column may choose the rows, or enter the weights, and still be a regressor.
            roles = [self.options.get("weights"), self.options.get("freq"), *self.key_columns, *reserved]
            roles += columns_of(offset) if (offset := self.expression("offset")) else []
            taken = {self.input.find(name) for name in (*replace(formula, terms=()).columns, *roles) if name}
            spelled = {self.input.find(name): name for name in (*formula.columns, *formula.removed)}
            others = (spelled.get(name, name) for name in self.input.columns if name not in taken)
            formula = parse(self.formula, tuple(others))
        self.input.require(formula.removed)
        return replace(formula, filled=True) if "impute" in self.options else formula

    def __getstate__(self) -> dict[str, Any]:
        options = {name: "a matrix" if isinstance(value, np.ndarray) else value for name, value in self.options.items()}
        return {**self.__dict__, "data": None, "options": options}
